"""Column sums that a kernel accumulates beside its other work, such as a weight's gradient."""

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Shape
from hfusion_py.lowering.ascend.base import KernelPass
from hfusion_py.lowering.ascend.decompose import DecomposePass
from hfusion_py.lowering.ascend.shared_transfers import SUMMED, is_summed
from hfusion_py.numerics.counts import round_up
from hfusion_py.numerics.elements import F32
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import SPLIT_BYTES


@dataclass(frozen=True)
class SumColumnsPass(KernelPass):
    """Keep sums of columns in UB, in place of an atomic store for each row.

    Each core sums its own tiles. A second phase adds the cores' sums in order, and only then
    touches the result, which is therefore the same on every run.

        vec.scatter add(%0, %sums) at 0 strides [0, 1]
        ==> vec.scatter add(%0, %sums) at 0 strides [0, 1] {summed_in_ub}
    """

    name = "vec-sum-columns"
    REACHES, NEEDS = vec.Progress.SUMMED, (DecomposePass,)

    def rewrite(self, kernel: vec.KernelOp, target: AscendTarget) -> None:
        scatters = [op for op in kernel.body_ops() if isinstance(op, vec.ScatterOp)]
        columns = kernel.sizes[-1]
        if not isinstance(columns, int) or not 0 < columns * len(scatters) <= (
            target.most_sums or 0
        ):
            return
        if all(map(_is_sum, scatters)) and kernel.sizes[-2] != 1:
            for op in scatters:
                op.attributes[SUMMED] = UnitAttr()


def _is_sum(op: vec.ScatterOp) -> bool:
    *others, along = op.view.strides
    is_row = along == 1 and not any(others) and isinstance(op.view.offset, int) and not op.lookups
    is_tile = op.value.type == vec.TileType.of(F32, Shape.FULL)
    return op.combiner == "add" and is_row and is_tile and op.buffer.has_one_use()


def sums_of(kernel: vec.KernelOp) -> list[vec.ScatterOp]:
    return [op for op in kernel.body_ops() if isinstance(op, vec.ScatterOp) and is_summed(op)]


def sum_bytes(kernel: vec.KernelOp) -> int:
    """The bytes of one row of column sums, both in UB and in the record that a core saves."""
    columns = kernel.sizes[-1]
    return round_up(columns * F32.bytes, SPLIT_BYTES) if isinstance(columns, int) else 0
