"""Builds scalar computations as ops on whole tensors. Several passes share these tools.

Start with `emitter.py`, which builds one op. `bodies.py` converts a whole scalar body with it.
"""
