"""Translates a host function to LLVM, so that its loops and a grid's programs need no Python.

`writer.py` walks the ops, with the rules of `control.py`, `memrefs.py` and `tensors.py`. Kernels
become ordinary functions, which the host code calls on its own thread. `executable.py` runs the
result, and `workspace.py` is how the compiled code calls back into Python.
"""

from hfusion_py.backends.native.host.executable import CompiledFunction

__all__ = ["CompiledFunction"]
