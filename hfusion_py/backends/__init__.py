"""The backends, which run or print lowered IR.

Start with `registry.py`, which names them. `numpy/` is the simplest. The interface that a CPU
backend implements is in `runtime/launches.py`.
"""
