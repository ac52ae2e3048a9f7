"""Loads of one array that lie a few rows apart, as in a convolution, share one taller transfer."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Operation

from hfusion_py.dialect import vec
from hfusion_py.lowering.ascend.base import KernelPass
from hfusion_py.lowering.ascend.shared_transfers import ROWS_BELOW, halo_place
from hfusion_py.lowering.ascend.stages import FormStagesPass
from hfusion_py.targets import AscendTarget

_TALLEST = 8


@dataclass(frozen=True)
class MergeHalosPass(KernelPass):
    """Load overlapping windows of one array once, as a tile with a few more rows.

    Each load is marked with how far below the first it starts, and reads its rows from there.

        %a = vec.load(%x) at 0 strides [64, 1]     ==>  ... {rows_below = 0}
        %b = vec.load(%x) at 128 strides [64, 1]   ==>  ... {rows_below = 2}
    """

    name = "vec-merge-halos"
    REACHES, NEEDS = vec.Progress.MERGED, (FormStagesPass,)

    def rewrite(self, kernel: vec.KernelOp, target: AscendTarget) -> None:
        alike: dict[Hashable, dict[int, Operation]] = defaultdict(dict)
        for op in kernel.body_ops() if kernel.sizes[-2] != 1 else ():
            if place := halo_place(op):
                alike[place[0]].setdefault(place[1], op)
        for loads in alike.values():
            first = min(loads)
            group = {row - first: op for row, op in loads.items() if row - first <= _TALLEST}
            for below, op in group.items() if len(group) > 1 else ():
                op.attributes[ROWS_BELOW] = IntegerAttr(below, i64)
