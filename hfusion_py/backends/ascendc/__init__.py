"""Prints the `ascend` dialect as an Ascend C operator project.

Start with `project.py`, which lists the files. `kernel.py` and `statements.py` print the device
code, and `plan.py` the tiling function. The fixed C++ is in `support/`. `runner.py` runs the result
on the CPU model, which is in `hfusion_py/simulator/`.
"""
