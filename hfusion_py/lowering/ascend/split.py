"""Which kernels may share their sweeps among the cores. The host decides by the call's sizes.

Each core sweeps one part of the reduced axes. Wherever the parts need each other's totals, a phase
ends, and the next is a launch of its own.
"""

from math import prod

from hfusion_py.analysis.stages import Stage
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.syntax import known
from hfusion_py.lowering.ascend.steps import LOADS, call_of, queued_stages
from hfusion_py.lowering.ascend.sums import sums_of
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import Feature

SPLIT = "split"
"""The attribute of a kernel that is printed with phases."""
MOST_PARTS = 32
"""The most parts, over all tiles. It ignores the number of cores, to fix the order of a sum."""
LEAST_SAVING = 16
"""The work, in smallest tiles, that a split must save each core to pay for another launch."""


def totals_of(stage: Stage) -> list[vec.TileOp]:
    """The ops that carry a value from each step of a sweep to the next."""
    carrying = [op for op in stage.ops if isinstance(op, vec.ReductionOp | vec.ScanOp)]
    return list(carrying) if stage.sweep else []


def phases_of(kernel: vec.KernelOp) -> int:
    is_split = SPLIT in kernel.attributes
    ends = sum(bool(totals_of(stage)) for stage in queued_stages(kernel) if is_split)
    return 1 + ends + bool(sums_of(kernel))


def ends_in_join(kernel: vec.KernelOp) -> bool:
    last = totals_of([stage for stage in queued_stages(kernel) if stage.sweep][-1])
    return bool(last) and not any(isinstance(op, vec.ScanOp) for op in last)


def may_split(kernel: vec.KernelOp, target: AscendTarget, least_elements: int) -> bool:
    has_means = Feature.PADDED_DMA | Feature.VECTOR_CORES in target.features
    return (
        has_means
        and kernel.is_streamed
        and _may_pay(kernel, least_elements)
        and _is_safe(kernel, target)
    )


def _may_pay(kernel: vec.KernelOp, least_elements: int) -> bool:
    """Whether the rows may be few enough to leave cores idle, and long enough to share."""
    sizes, last = known(kernel.sizes), len(kernel.sizes) - 1
    reduced = [sizes[axis] for axis in kernel.reduced]
    rows = [size or 1 for axis, size in enumerate(sizes[:-1]) if axis not in kernel.reduced]
    across = 1 if last in kernel.reduced else min(sizes[-1] or 512, 512)
    is_long = (
        None in reduced or across * prod(filter(None, reduced)) > LEAST_SAVING * least_elements
    )
    return is_long and 2 * prod(rows) <= MOST_PARTS


def _is_safe(kernel: vec.KernelOp, target: AscendTarget) -> bool:
    """Each phase reruns the kernel from its top, so no store may run twice or be read again."""
    stages, written = queued_stages(kernel), kernel.written()
    for number, stage in enumerate(stages):
        totals, is_sweep = totals_of(stage), stage.sweep is not None
        if not all((call := call_of(op, target)) and call.joins for op in totals):
            return False
        # A scan's part is swept twice, for its total first. So it must not start from another's.
        if any(isinstance(op, vec.ScanOp) for op in totals) and len(totals) > 1:
            return False
        # A sweep that reduces runs in one phase. Any other stage runs again in each later one.
        reduces = any(isinstance(op, vec.ReductionOp) for op in totals)
        later = stages[number + 1 :]
        runs_once = reduces or not (any(map(totals_of, later)) if is_sweep else later)
        for op in stage.ops:
            if isinstance(op, vec.ScatterOp) or (isinstance(op, vec.WriteOp) and not runs_once):
                return False
    outside = (op for op in kernel.body.block.ops if isinstance(op, LOADS))
    return not any(op.buffer in written for op in outside)
