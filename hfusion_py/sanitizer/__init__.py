"""Runs a function on the reference, and watches for what a chip would get wrong in silence.

A lane that is padding, was read outside its buffer, or is written by another program is only
*tainted*: valid kernels have many. It is an error once it reaches memory, an address or a branch.
"""

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.analysis.control import is_imperative
from hfusion_py.analysis.support import check_runnable
from hfusion_py.backends.registry import BACKENDS
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.passes.bufferize import BufferizePass
from hfusion_py.passes.convert import ConvertPass
from hfusion_py.passes.modules import functions_of
from hfusion_py.pipeline.manager import apply_passes
from hfusion_py.runtime.program import Executable


class _KeepingAllocs(BufferizePass):
    """A promoted buffer would hide a read of what was never written."""

    KEEPS_ALLOCS = True


def _build(module: ModuleOp, entry: FuncOp, threads: int) -> Executable:
    from hfusion_py.sanitizer.function import SanitizedFunction

    if any(map(is_imperative, functions_of(module))):
        apply_passes(module, [_KeepingAllocs(), ConvertPass()])
    check_runnable(entry, imperative=True)
    return SanitizedFunction(entry)


SANITIZER = BACKENDS["reference"]._replace(build=_build)
