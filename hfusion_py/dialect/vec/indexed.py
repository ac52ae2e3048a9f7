"""Loads and stores whose addresses come from tiles. A mask is a lookup by a `vec.iota`."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryWriteEffect

from hfusion_py.dialect.vec.body import IotaOp, MemoryOp, TileOp, ViewOp, WriteOp, buffer_element
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.dialect.vec.types import BufferType, Lookup, Shape, TileType, View, tile_of
from hfusion_py.numerics.elements import I32, I64, Element

ADDRESS = "address"
"""The attribute of an op that a scalar unit does as it forms addresses. It has no slot."""


def _verify_index(index: SSAValue) -> None:
    require(tile_of(index).element in (I32, I64), "an index is i32 or i64")


def _shape(view: View, indices: Sequence[SSAValue]) -> Shape:
    return Shape.covering([view.shape, *(tile_of(index).shape for index in indices)])


def window_of(lookup: Lookup) -> View | None:
    """The index as a view, if it only counts. The lanes that are on then lie side by side."""
    op = lookup.index.owner
    return op.view if isinstance(op, IotaOp) and op.tile.element == I64 else None


class LookUpOp(ViewOp, TileOp):
    buffer = operand_def(BufferType)
    indices = var_operand_def()
    result = result_def(TileType)

    def __init__(self, buffer: SSAValue, view: View, lookups: Sequence[Lookup]) -> None:
        shape = _shape(view, [lookup.index for lookup in lookups])
        self._build([buffer], view, [TileType.of(buffer_element(buffer), shape)], lookups)

    @property
    def index_tiles(self) -> Sequence[SSAValue]:
        return self.data_operands[1:]

    def verify_(self) -> None:
        for index in self.index_tiles:
            _verify_index(index)
        expected = TileType.of(buffer_element(self.buffer), _shape(self.view, self.index_tiles))
        require(self.tile.dense == expected, f"this view of the buffer is a {expected}")


@irdl_op_definition
class GatherOp(LookUpOp, MemoryOp):
    """A lane that is off touches no memory, and gives 0."""

    name = "vec.gather"


@irdl_op_definition
class PickOp(LookUpOp):
    """A gather that Ascend's vector unit does, from a copy in UB of what the indices can reach.

    The first index is in `range(extent + 1)`, as `vec.index` leaves it. The others are the same
    along a row.
    """

    name = "vec.pick"

    def verify_(self) -> None:
        super().verify_()
        verify_pick(self, list(map(tile_of, self.index_tiles)))


AccessOp = MemoryOp | LookUpOp
"""Any op that reads or writes a buffer."""


def verify_pick(op: ViewOp, indices: Sequence[TileType]) -> None:
    require(indices and all(tile.element == I32 for tile in indices), "its indices are i32")
    varying = [tile.shape.has_columns for tile in indices]
    require(varying[0] and not any(varying[1:]), "only the first index changes along a row")
    is_in_lines = op.lookups[0].stride == 1 or op.view.strides[-1] in (0, 1)
    require(is_in_lines, "its table must be lines of adjacent elements")


@irdl_op_definition
class ScatterOp(WriteOp):
    """A lane that is off is not stored. Several points may have one address: without `atomic`
    the last in the kernel's order wins, and with it they are combined in any order.
    """

    name = "vec.scatter"

    def __init__(
        self,
        value: SSAValue,
        buffer: SSAValue,
        view: View,
        lookups: Sequence[Lookup],
        combiner: str | None = None,
    ) -> None:
        self._build([value, buffer], view, [], lookups)
        if combiner is not None:
            self.atomic = StringAttr(combiner)

    @property
    def index_tiles(self) -> Sequence[SSAValue]:
        return self.data_operands[2:]

    def verify_(self) -> None:
        super().verify_()
        for index in self.index_tiles:
            _verify_index(index)


@irdl_op_definition
class IndexOp(TileOp):
    """`source`, which refuses the call unless it is in `range(extent)`.

    If `mode` is `wrap`, `extent` is first added to a negative index. If it is `keep`, an index out
    of range refuses nothing, and becomes `extent`. The result may be i32, if that holds `extent`.
    """

    name = "vec.index"
    LABEL: ClassVar[str] = "mode"
    MODES: ClassVar[tuple[str, ...]] = ("error", "wrap", "keep")

    mode = prop_def(StringAttr)
    source = operand_def(TileType)
    extent = operand_def(TileType)
    result = result_def(TileType)

    traits = traits_def(MemoryWriteEffect())

    def __init__(
        self, source: SSAValue, extent: SSAValue, mode: str, to: Element | None = None
    ) -> None:
        tile = TileType.of(to or tile_of(source).element, tile_of(source).shape)
        self._make([source, extent], [tile], mode=StringAttr(mode))

    @property
    def wraps(self) -> bool:
        return self.mode.data == "wrap"

    def verify_(self) -> None:
        _verify_index(self.source)
        require(self.mode.data in self.MODES, "the mode is error, wrap or keep")
        require(self.extent.type == TileType.of(I64, Shape.SCALAR), "the extent is an i64 scalar")
        allowed = self.source.type, TileType.of(I32, tile_of(self.source).shape)
        require(self.tile in allowed, "the result has the type of the index, or is i32")
