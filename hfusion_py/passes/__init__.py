"""The passes from tensor IR to tensor IR, and the tools that all passes are written with.

To write a pass, start with `base.py` and the driver in `rewrite.py`; `matmuls.py` is a short
example. `pipeline/table.py` has the order in which passes run.
"""
