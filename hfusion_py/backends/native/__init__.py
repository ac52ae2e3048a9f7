"""The native backend: each `vec` kernel is one SIMD loop nest, compiled by LLVM in this process.

Start with `launch.py`. It gets a variant from `lowering/cpu/specialize.py`, translates that with
`codegen.py`, and runs it on `pool.py`. `ir.py` writes LLVM's text, and `maps.py` has the formula
for each function.
"""

from hfusion_py.backends.native.copies import copy_into
from hfusion_py.backends.native.launch import compile_launch

__all__ = ["compile_launch", "copy_into"]
