"""The passes by name, and the road that a program takes through them."""

from collections.abc import Sequence

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from hfusion_py.dialect.context import make_context
from hfusion_py.dialect.func import FuncOp
from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.passes.convert import ConvertPass
from hfusion_py.passes.extensions import ExpandExtensionsPass
from hfusion_py.passes.fuse import FusePass
from hfusion_py.passes.lower import ToVecPass, lower
from hfusion_py.passes.modules import is_lowered, set_target
from hfusion_py.passes.simplify import CanonicalizePass, CsePass, SimplifyPass
from hfusion_py.passes.tile import BuffersPass, TilePass
from hfusion_py.reference import check_runnable
from hfusion_py.targets import Target

PASSES: dict[str, type[ModulePass]] = {
    one.name: one
    for one in (
        ConvertPass,
        SimplifyPass,
        CsePass,
        CanonicalizePass,
        ExpandExtensionsPass,
        FusePass,
        ToVecPass,
        BuffersPass,
        TilePass,
    )
}


def parse_pipeline(text: str) -> list[ModulePass]:
    passes = []
    for name in filter(None, map(str.strip, text.split(","))):
        if name not in PASSES:
            raise HFusionError(f"there is no pass '{name}'", hint=did_you_mean(name, PASSES))
        passes.append(PASSES[name]())
    return passes


def apply_passes(module: ModuleOp, passes: Sequence[ModulePass]) -> None:
    context = make_context()
    for one in passes:
        one.apply(context, module)


def lower_for(module: ModuleOp, entry: FuncOp, target: Target) -> None:
    """Takes `module`, from whatever stage it is at, to tiled `vec`."""
    set_target(module, target)
    if not is_lowered(module):
        check_runnable(entry)
        apply_passes(module, [ConvertPass(), SimplifyPass()])
        # Outlining kernels only to bring them back would give the same plan, later.
        lower(module)
    apply_passes(module, [BuffersPass(), TilePass()])
