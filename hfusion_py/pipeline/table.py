"""Our passes, and the names that stand for several of them."""

from dataclasses import dataclass
from typing import NamedTuple

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from hfusion_py.passes.convert import ConvertPass
from hfusion_py.passes.extensions import ExpandExtensionsPass
from hfusion_py.passes.fuse import FusePass
from hfusion_py.passes.legalize import LegalizePass
from hfusion_py.passes.lower import ToVecPass
from hfusion_py.passes.modules import set_target
from hfusion_py.passes.simplify import CanonicalizePass, CsePass, SimplifyPass
from hfusion_py.passes.tile import BuffersPass, TilePass
from hfusion_py.targets import TARGETS, target_named


@dataclass(frozen=True)
class SetTargetPass(ModulePass):
    """Record the target that later passes compile for."""

    name = "hfusion-set-target"

    target: str = "cpu"

    def __post_init__(self) -> None:
        target_named(self.target)

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        set_target(op, target_named(self.target))


ON_TENSORS: tuple[type[ModulePass], ...] = (ConvertPass, SimplifyPass)
"""The road before fusion."""
ON_VEC: tuple[type[ModulePass], ...] = (LegalizePass, BuffersPass, TilePass)
"""The road after the lowering to `vec`."""

_ALL: tuple[type[ModulePass], ...] = (
    SetTargetPass,
    *ON_TENSORS,
    CsePass,
    CanonicalizePass,
    ExpandExtensionsPass,
    FusePass,
    ToVecPass,
    *ON_VEC,
)
PASSES = {one.name: one for one in _ALL}


class Pipeline(NamedTuple):
    summary: str
    passes: tuple[ModulePass, ...]


def _pipelines() -> dict[str, Pipeline]:
    schedule = (ToVecPass(), *(one() for one in ON_VEC))
    road = (*(one() for one in ON_TENSORS), FusePass(), *schedule)
    conversions = [f"convert-{name}-to-hfusion" for name in ("arith", "linalg", "math", "tensor")]
    return {
        "lower-hfusion-pipeline": Pipeline("The whole road, for the module's target.", road),
        **{
            f"lower-to-{name}": Pipeline(f"The whole road to {name}.", (SetTargetPass(name), *road))
            for name in TARGETS
        },
        "hfusion-auto-schedule": Pipeline("From fused functions to tiled kernels.", schedule),
        "hfusion-normalize-ops": Pipeline(
            "Lower to vec, and rewrite what the target lacks.", (ToVecPass(), LegalizePass())
        ),
        "hfusion-simplify-ops": _alias(SimplifyPass),
        "hfusion-convert-generic-to-named": _alias(ConvertPass),
        **dict.fromkeys(conversions, _alias(ConvertPass)),
    }


def _alias(one: type[ModulePass]) -> Pipeline:
    return Pipeline(f"The vendor's name for {one.name}.", (one(),))


PIPELINES = _pipelines()
