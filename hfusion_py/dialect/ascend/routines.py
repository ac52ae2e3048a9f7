"""Routines: kernels that one class of the headers runs whole, with its own loops and use of UB."""

from collections.abc import Callable, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import IntAttr, StringAttr, UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.base import AscendOp, number
from hfusion_py.dialect.ascend.transfers import PositionOp
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.numerics.elements import I32, I64
from hfusion_py.targets import tiling
from hfusion_py.targets.ascend import BLOCK_BYTES

Split = tuple[Callable[..., tiling.TileGrid], list[Sequence[vec.Index]]]
"""A function of `tiling`, and but for the cores its arguments, each as the factors of a product."""

COMBINERS = {
    None: "NONE",
    "add": "ADD",
    "mul": "MUL",
    "vand": "AND",
    "vor": "OR",
    "vxor": "XOR",
    "maxf": "MAX",
    "max_signed": "MAX",
    "max_unsigned": "UMAX",
    "minf": "MIN",
    "min_signed": "MIN",
    "min_unsigned": "UMIN",
}


class RoutineOp(AscendOp):
    """It stands in place of a kernel's `ascend.tiles`, takes `bytes` of UB, and works through its
    input `piece` elements at a time. `slow` describes it if it runs as a scalar loop."""

    bytes = prop_def(IntAttr)
    piece = prop_def(IntAttr)
    slow = opt_prop_def(StringAttr)

    @property
    def arrays(self) -> Sequence[SSAValue]:
        return self.operands[:3]

    @property
    def numbers(self) -> list[vec.Index]:
        """Its other operands, each of which is the offset of an `ascend.position`."""
        owners = [value.owner for value in self.operands[3:]]
        require(all(isinstance(op, PositionOp) for op in owners), "its numbers are positions")
        return [op.view.offset for op in owners if isinstance(op, PositionOp)]

    @property
    def written(self) -> Sequence[SSAValue]:
        raise NotImplementedError

    @property
    def split(self) -> Split:
        raise NotImplementedError


@irdl_op_definition
class SortOp(RoutineOp):
    """The first `keep` of each sorted row of `source`, and their positions, as dense arrays.

    Its numbers are the rows, the columns, `keep`, and the source's offset and stride.
    """

    name = "ascend.sort"
    values = operand_def(vec.BufferType)
    positions = operand_def(vec.BufferType)
    source = operand_def(vec.BufferType)
    given = var_operand_def(vec.TileType)
    descending = opt_prop_def(UnitAttr)

    @property
    def written(self) -> Sequence[SSAValue]:
        return self.values, self.positions

    @property
    def split(self) -> Split:
        return tiling.split_for_sort, [[n] for n in (*self.numbers[:3], number(self.piece))]

    def check(self) -> None:
        is_typed = self.values.type == self.source.type and buffer_element(self.positions) == I32
        require(is_typed, "it gives elements of its source, and positions in i32")
        require(len(self.numbers) == 5, "it takes five numbers")


@irdl_op_definition
class ScatterOp(RoutineOp):
    """A scatter of single elements. It gives an index that its `mode` refuses, or else 0.

    Its numbers come in fours: a size, and the strides of the three arrays. They are the indexed
    extent with the offsets; the axis of the indices; the *side* axis; and any others. If the
    destination's stride along the indexed axis is 1, so are the others'. If not, all three have a
    stride of 1 along the side.
    """

    name = "ascend.scatter"
    LABEL: ClassVar[str] = "mode"
    mode = prop_def(StringAttr)
    dest = operand_def(vec.BufferType)
    indices = operand_def(vec.BufferType)
    updates = operand_def(vec.BufferType)
    given = var_operand_def(vec.TileType)
    combiner = opt_prop_def(StringAttr)
    result = result_def(vec.TileType)

    @property
    def written(self) -> Sequence[SSAValue]:
        return (self.dest,)

    @property
    def axes(self) -> list[list[vec.Index]]:
        numbers = self.numbers
        return [numbers[start : start + 4] for start in range(0, len(numbers), 4)]

    @property
    def counts_along(self) -> bool:
        return self.axes[1][1] == 1

    @property
    def split(self) -> Split:
        extent, count, side, *loops = (size for size, *_ in self.axes)
        alignment = max(BLOCK_BYTES // buffer_element(self.dest).bytes, 8)
        rest = number(self.piece), alignment, int(self.counts_along)
        return tiling.split_for_scatter, [loops, *([n] for n in (side, extent, count, *rest))]

    def check(self) -> None:
        require(self.mode.data in vec.IndexOp.MODES, "the mode is error, wrap or keep")
        require(not self.combiner or self.combiner.data in COMBINERS, "there is no such combiner")
        is_typed = self.dest.type == self.updates.type
        require(is_typed and buffer_element(self.indices) in (I32, I64), "its types do not fit")
        require(len(self.numbers) >= 12 and not len(self.numbers) % 4, "it takes numbers in fours")
