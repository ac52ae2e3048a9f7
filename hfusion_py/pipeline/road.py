"""Running passes, and the road that `compile`, `emit` and `explain` take."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from hfusion_py.dialect.context import make_context
from hfusion_py.dialect.func import FuncOp
from hfusion_py.passes.lower import lower
from hfusion_py.passes.modules import is_lowered, set_target
from hfusion_py.pipeline.table import ON_TENSORS, ON_VEC
from hfusion_py.reference import check_runnable
from hfusion_py.targets import Target


def apply_passes(module: ModuleOp, passes: Sequence[ModulePass]) -> None:
    context = make_context()
    for one in passes:
        one.apply(context, module)


def simplify_for(module: ModuleOp, entry: FuncOp, target: Target) -> None:
    """Takes `module` to the tensor IR that fusion sees, unless it is past that."""
    set_target(module, target)
    if not is_lowered(module):
        check_runnable(entry)
        apply_passes(module, [one() for one in ON_TENSORS])


def lower_for(
    module: ModuleOp, entry: FuncOp, target: Target, configured: Sequence[ModulePass] = ()
) -> None:
    """Takes `module`, from whatever stage it is at, to tiled `vec`.

    Each of the `configured` passes runs in place of the one of its kind.
    """
    simplify_for(module, entry, target)
    if not is_lowered(module):
        # Outlining kernels only to bring them back would give the same plan, later.
        lower(module)
    chosen = {type(one): one for one in configured}
    apply_passes(module, [chosen.get(one) or one() for one in ON_VEC])
