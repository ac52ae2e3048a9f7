"""Gathers inside UB: a table, the check of a tile of indices, and the pick by them."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import IndexType, StringAttr, UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    base,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.base import AscendOp, Effects, number
from hfusion_py.dialect.ascend.memory import ReserveOp
from hfusion_py.dialect.ascend.transfers import AddressOp
from hfusion_py.dialect.ascend.types import Pipe, TableType, TensorType, tile_in
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.dialect.vec.indexed import verify_pick
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.numerics.elements import I32, I64


@irdl_op_definition
class TableOp(ReserveOp):
    """The UB into which `ascend.pick` loads. What it holds may serve the next tile too."""

    name = "ascend.table"
    result = result_def(TableType)

    def check(self) -> None:
        require(self.bytes.data >= 1024, "a table has at least 1024 bytes")


@irdl_op_definition
class BoundOp(AscendOp):
    """`vec.index` on a tile. It gives an index that the mode refuses, or else 0."""

    name = "ascend.bound"
    LABEL: ClassVar[str] = "mode"
    mode = prop_def(StringAttr)
    out = operand_def(TensorType)
    source = operand_def(TensorType)
    extent = operand_def(vec.TileType)
    tmp = operand_def(TensorType)
    result = result_def(vec.TileType)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.VECTOR, [self.source], [self.out, self.tmp], waits=True)

    def check(self) -> None:
        require(self.mode.data in vec.IndexOp.MODES, "the mode is error, wrap or keep")
        is_index = tile_in(self.source).element in (I32, I64)
        require(is_index and tile_in(self.out).element == I32, "it takes indices, and gives i32")


@irdl_op_definition
class PickOp(AddressOp):
    """`vec.pick`. It is `again` if the table's last pick was for this tile too."""

    name = "ascend.pick"
    out = operand_def(TensorType)
    array = operand_def(vec.BufferType)
    table = operand_def(TableType)
    tmp = operand_def(TensorType)
    indices = var_operand_def(base(TensorType) | base(IndexType))
    again = opt_prop_def(UnitAttr)

    @property
    def index_tiles(self) -> Sequence[SSAValue]:
        return self.data_operands[4:]

    @property
    def counts_along(self) -> bool:
        """Whether the index counts along the lines of the table, and not across them."""
        return self.lookups[0].stride == 1

    @property
    def is_by_row(self) -> bool:
        """Whether each row of the tile has a table of its own."""
        by_index = (tile_in(index).shape.has_rows for index in self.index_tiles[1:])
        return self.view.strides[-2] != 0 or any(by_index)

    @property
    def room(self) -> int:
        """The elements that its table holds."""
        assert isinstance(self.table.owner, TableOp)
        return number(self.table.owner.bytes) // buffer_element(self.array).bytes

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.VECTOR, self.index_tiles, [self.out, self.tmp], waits=True)

    def check(self) -> None:
        require(tile_in(self.out).element == buffer_element(self.array), "it does not convert")
        verify_pick(self, list(map(tile_in, self.index_tiles)))
