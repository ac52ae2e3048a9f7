"""Our passes, and the names that stand for several of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from hfusion_py.lowering.ascend.barriers import PlaceBarriersPass
from hfusion_py.lowering.ascend.contraction import ContractPass
from hfusion_py.lowering.ascend.convert.kernel import ToAscendPass
from hfusion_py.lowering.ascend.decompose import DecomposePass
from hfusion_py.lowering.ascend.halos import MergeHalosPass
from hfusion_py.lowering.ascend.launches import GroupLaunchesPass
from hfusion_py.lowering.ascend.operands import PlaceOperandsPass
from hfusion_py.lowering.ascend.programs.convert import ProgramsToAscendPass
from hfusion_py.lowering.ascend.programs.fit import FitProgramsPass
from hfusion_py.lowering.ascend.routines import OutlineRoutinesPass
from hfusion_py.lowering.ascend.select import LegalizePass, SelectPass
from hfusion_py.lowering.ascend.stages import FormStagesPass
from hfusion_py.lowering.ascend.sums import SumColumnsPass
from hfusion_py.lowering.cpu.specialize import NativeVariantPass, SpecializePass
from hfusion_py.lowering.fast_math import FastMathPass
from hfusion_py.lowering.fusion.fuse import FusePass
from hfusion_py.lowering.fusion.outline import OutlinePass
from hfusion_py.lowering.fusion.sink import SinkPass
from hfusion_py.lowering.host import LowerHostPass
from hfusion_py.lowering.tile import BuffersPass, TilePass
from hfusion_py.passes.base import Pass
from hfusion_py.passes.bufferize import BufferizePass, PromotePass
from hfusion_py.passes.checks import CheckSizesPass, CheckSupportPass
from hfusion_py.passes.convert import ConvertPass
from hfusion_py.passes.desugar import DesugarPass
from hfusion_py.passes.device import MoveToDevicePass
from hfusion_py.passes.downgrade import DowngradeF64Pass
from hfusion_py.passes.extensions import ExpandExtensionsPass
from hfusion_py.passes.inline import InlinePass
from hfusion_py.passes.matmuls import SplitMatmulsPass
from hfusion_py.passes.modules import set_target
from hfusion_py.passes.rematerialize import RematerializePass
from hfusion_py.passes.simplify import CanonicalizePass, CsePass, SimplifyPass
from hfusion_py.passes.sorts import ExpandSortsPass
from hfusion_py.passes.triton import ImportTritonPass
from hfusion_py.targets import TARGETS, target_named


@dataclass(frozen=True)
class SetTargetPass(Pass):
    """Record the target that later passes compile for.

    module {   ==>   module attributes {vec.target = "ascend910b"} {
    """

    name = "hfusion-set-target"

    target: str = "cpu"

    def __post_init__(self) -> None:
        target_named(self.target)

    def run(self, module: ModuleOp) -> None:
        set_target(module, target_named(self.target))


PIPELINE: tuple[type[Pass], ...] = (
    ImportTritonPass,
    InlinePass,
    BufferizePass,
    ExpandSortsPass,
    RematerializePass,
    ConvertPass,
    SimplifyPass,
    CheckSupportPass,
    FitProgramsPass,
    SplitMatmulsPass,
    MoveToDevicePass,
    CheckSizesPass,
    SinkPass,
    FusePass,
    LowerHostPass,
    FastMathPass,
    OutlineRoutinesPass,
    MergeHalosPass,
    DecomposePass,
    SumColumnsPass,
    ContractPass,
    PlaceOperandsPass,
    FormStagesPass,
    SelectPass,
    BuffersPass,
    TilePass,
    ToAscendPass,
    ProgramsToAscendPass,
    GroupLaunchesPass,
    PlaceBarriersPass,
)
"""What `compile`, `emit`, `explain` and the `lower-*` pipelines run."""

_ALL: tuple[type[Pass], ...] = (
    SetTargetPass,
    DesugarPass,
    *PIPELINE,
    PromotePass,
    LegalizePass,
    CsePass,
    CanonicalizePass,
    DowngradeF64Pass,
    ExpandExtensionsPass,
    OutlinePass,
    SpecializePass,
    NativeVariantPass,
)
PASSES = {one.name: one for one in _ALL}


def pipeline_for(target: str, *configured: Pass, until: type[Pass] | None = None) -> list[Pass]:
    """The pipeline for `target`, up to and including the pass `until`.

    A `configured` pass, such as `TilePass(elements=64)`, replaces the default one of its class.
    """
    listed = PIPELINE[: PIPELINE.index(until) + 1] if until else PIPELINE
    chosen = {type(one): one for one in configured}
    return [SetTargetPass(target), *(chosen.get(one) or one() for one in listed)]


class Pipeline(NamedTuple):
    summary: str
    passes: Sequence[ModulePass]


def _pipelines() -> dict[str, Pipeline]:
    whole = tuple(one() for one in PIPELINE)
    schedule = whole[PIPELINE.index(CheckSupportPass) : PIPELINE.index(TilePass) + 1]
    conversions = [f"convert-{name}-to-hfusion" for name in ("arith", "linalg", "math", "tensor")]
    return {
        "lower-hfusion-pipeline": Pipeline("Every step, for the module's target.", whole),
        **{
            f"lower-to-{name}": Pipeline(f"Every step, for {name}.", pipeline_for(name))
            for name in TARGETS
        },
        "hfusion-to-vec": Pipeline("hfusion-fuse, and the passes that it needs.", (FusePass(),)),
        "hfusion-auto-schedule": Pipeline("From tensor IR to tiled kernels.", schedule),
        "hfusion-normalize-ops": Pipeline(
            "Lower to vec, and rewrite what the target lacks.", (FusePass(), SelectPass())
        ),
        "hfusion-form-accesses": Pipeline(
            "Another name for hfusion-bufferize.", (BufferizePass(),)
        ),
        "hfusion-simplify-ops": _alias(SimplifyPass),
        "hfusion-convert-generic-to-named": _alias(ConvertPass),
        **dict.fromkeys(conversions, _alias(ConvertPass)),
    }


def _alias(one: type[ModulePass]) -> Pipeline:
    return Pipeline(f"The vendor's name for {one.name}.", (one(),))


PIPELINES = _pipelines()
