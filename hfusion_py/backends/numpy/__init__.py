"""The numpy backend: each `vec` op is one routine call on a tile."""

from hfusion_py.backends.numpy.executor import compile_launch

__all__ = ["compile_launch"]
