"""Prints the `ascend` dialect as an Ascend C operator project.

An operator is a signature and its variants (`signature.py`). `definition.py` gathers what they
share, and `project.py` lists the files. `kernel.py` and `statements.py` print the device code,
which `families.py` and `templates.py` share among variants. `plan.py` prints the tiling function,
`custom_op.py` the CANN operator around it, and `torch_op.py` the torch_npu one.
The fixed C++ is in `support/`. `runner.py` runs the result on the CPU model, which is in
`hfusion_py/simulator/`.
"""
