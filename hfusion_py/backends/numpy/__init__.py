"""The numpy backend: each `vec` op is one routine call on a tile.

Start with `steps.py`, which translates a kernel to calls of `routines/`. `executor.py` runs those
over the tiles.
"""

from hfusion_py.backends.numpy.executor import compile_launch

__all__ = ["compile_launch"]
