"""Compiles a host function with control flow: its loops, its scalars and its accesses.

Its kernels are the usual ones, as functions of plain pointers that it calls on its own thread.
"""

from hfusion_py.backends.native.host.executable import CompiledFunction

__all__ = ["CompiledFunction"]
