"""The native backend: each `vec` kernel is one SIMD loop nest, compiled by LLVM in this process."""

from hfusion_py.backends.native.copies import copy_into
from hfusion_py.backends.native.launch import compile_launch

__all__ = ["compile_launch", "copy_into"]
