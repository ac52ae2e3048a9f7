"""Imports a kernel from Triton's own IR, which still has each access's pointers and mask.

triton-ascend's linalg IR has lost both, and is wrong for some kernels. So the hook runs this IR,
and asks the vendor's tools only what a chip would do differently.
"""

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.verify import verify_module
from hfusion_py.passes.triton import warn_of
from hfusion_py.triton.ttir.kernel import Kernel
from hfusion_py.triton.ttir.source import read_functions, setting
from hfusion_py.triton.ttir.traps import traps_in


def import_kernel(text: str, filename: str) -> tuple[ModuleOp, list[int]]:
    """Takes the generic form. Gives the module, and which of Triton's arguments each of its is."""
    functions = read_functions(text, filename)
    (source,) = (op for op in functions.values() if setting(op, "sym_visibility") == "public")
    kernel = Kernel(functions, source)
    verify_module(kernel.module)
    ops = (op for function in functions.values() for op in function.walk())
    for trap, place in dict.fromkeys((t, location_of(op)) for op in ops for t in traps_in(op)):
        warn_of(trap, place)
    return kernel.module, kernel.sources
