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

from hfusion_py.dialect.vec.body import IotaOp, MemoryOp, TileOp, WriteOp, buffer_element
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.dialect.vec.types import BufferType, Lookup, Shape, TileType, View, tile_of
from hfusion_py.numerics.elements import I32, I64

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


@irdl_op_definition
class GatherOp(MemoryOp, TileOp):
    """A lane that is off touches no memory, and gives 0."""

    name = "vec.gather"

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

    If `mode` is `wrap`, `extent` is first added to a negative index.
    """

    name = "vec.index"
    LABEL: ClassVar[str] = "mode"

    mode = prop_def(StringAttr)
    source = operand_def(TileType)
    extent = operand_def(TileType)
    result = result_def(TileType)

    traits = traits_def(MemoryWriteEffect())

    def __init__(self, source: SSAValue, extent: SSAValue, mode: str) -> None:
        self._make([source, extent], [tile_of(source)], mode=StringAttr(mode))

    @property
    def wraps(self) -> bool:
        return self.mode.data == "wrap"

    def verify_(self) -> None:
        _verify_index(self.source)
        require(self.mode.data in ("error", "wrap"), "the mode is error or wrap")
        require(self.extent.type == TileType.of(I64, Shape.SCALAR), "the extent is an i64 scalar")
        require(self.source.type == self.tile, "the result has the type of the index")
