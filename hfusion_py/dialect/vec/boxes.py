"""The ops of a *boxed* kernel, whose tile spans more than two axes of the arrays.

Its sizes are [rows, columns], and each of the two numbers the points of several axes, in row-major
order. The rows are the reduced axes, so short reductions run side by side along the columns. Only
the ops here know the axes: `rows [4, %m] by [%m, 1] columns [%n] by [%s]` gives sizes and strides.
"""

from collections.abc import Sequence
from typing import ClassVar, NamedTuple

from xdsl.dialects.builtin import DenseArrayBase, StringAttr
from xdsl.ir import Block, Operation, SSAValue
from xdsl.irdl import irdl_op_definition, operand_def, prop_def, result_def, var_operand_def
from xdsl.parser import Parser
from xdsl.printer import Printer

from hfusion_py.dialect.base.checks import verify_reducer
from hfusion_py.dialect.base.syntax import parse_value_or_int, write
from hfusion_py.dialect.vec import syntax
from hfusion_py.dialect.vec.body import MemoryOp, TileOp, ViewOp, WriteOp, buffer_element
from hfusion_py.dialect.vec.rows import RowOp
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.dialect.vec.types import BufferType, Index, Shape, TileType, View, tile_of
from hfusion_py.dialect.walk import walk
from hfusion_py.numerics.elements import I32
from hfusion_py.targets.tiling import MOST_AXES

MOST_COUNTED = 1 << 30
"""No number that `vec.iota_box` gives is further from 0."""


class Box(NamedTuple):
    """A view of the axes of a boxed kernel. The first `row_axes` of them make up its rows."""

    offset: Index
    sizes: tuple[Index, ...]
    strides: tuple[Index, ...]
    row_axes: int
    within: Index = 0
    """Unless it is 0, the buffer's length. A lane outside the buffer is then not read, and is 0."""

    @property
    def shape(self) -> Shape:
        """With no row axes there is one row, and every tile that is not a scalar is full."""
        rows, columns = self.strides[: self.row_axes], self.strides[self.row_axes :]
        return Shape.of(any(s != 0 for s in rows or columns), any(s != 0 for s in columns))

    def split(self) -> tuple[DenseArrayBase, list[SSAValue]]:
        """The `layout` property, and the operands that go with it."""
        head = self.offset, self.within, self.row_axes
        return syntax.split_indices([*head, *self.sizes, *self.strides])


class BoxOp(ViewOp):
    """An op with a box. Its `view` says only whether it moves along the rows and the columns."""

    @property
    def box(self) -> Box:
        indices = self._indices
        require(len(indices) % 2 and 5 <= len(indices) <= 3 + 2 * MOST_AXES, "not a box's axes")
        offset, within, row_axes, *axes = indices
        rank = len(axes) // 2
        require(isinstance(row_axes, int) and 0 <= row_axes < rank, "a box has columns")
        assert isinstance(row_axes, int)
        return Box(offset, tuple(axes[:rank]), tuple(axes[rank:]), row_axes, within)

    @property
    def shape(self) -> Shape:
        return self.box.shape

    @property
    def view(self) -> View:
        return View(self.box.offset, (int(self.shape.has_rows), int(self.shape.has_columns)))

    def _build_box(self, data: list[SSAValue], box: Box, results: list[TileType]) -> None:
        layout, rest = box.split()
        self._make([*data, *rest], results, layout=layout)

    def print_view(self, printer: Printer) -> None:
        offset, sizes, strides, n, within = self.box
        write(printer, " at ", offset, " rows [", sizes[:n], "] by [", strides[:n], "]")
        write(printer, " columns [", sizes[n:], "] by [", strides[n:], "]")
        if within != 0:
            write(printer, " within ", within)

    @staticmethod
    def parse_view(parser: Parser) -> tuple[DenseArrayBase, list[SSAValue]]:
        def listed(word: str) -> list[Index]:
            parser.parse_keyword(word)
            return syntax.parse_indices(parser)

        parser.parse_keyword("at")
        offset = parse_value_or_int(parser)
        rows, down, columns, along = map(listed, ("rows", "by", "columns", "by"))
        if (len(rows), len(columns)) != (len(down), len(along)):
            parser.raise_error("each axis of a box has a size and a stride")
        within = parse_value_or_int(parser) if parser.parse_optional_keyword("within") else 0
        return Box(offset, (*rows, *columns), (*down, *along), len(rows), within).split()


def box_in(block: Block) -> Box | None:
    """The box of the first op that has one. All have the same axes."""
    return next((op.box for op in walk(block) if isinstance(op, BoxOp)), None)


def verify_boxes(ops: Sequence[Operation], rank: int, reduced: Sequence[int]) -> None:
    axes = {(op.box.sizes, op.box.row_axes) for op in ops if isinstance(op, BoxOp)}
    require(len(axes) <= 1, "the boxes of a kernel have the same axes")
    row_axes = next((count for _, count in axes), 0)
    is_boxed = rank == 2 and list(reduced) == [0] * bool(row_axes)
    require(not axes or is_boxed, "a boxed kernel has rows, which it reduces, and columns")
    for op in ops:
        if isinstance(op, AllReduceOp):
            require(op.axis < row_axes, f"the kernel's rows have no axis {op.axis}")
        elif axes and isinstance(op, ViewOp) and not isinstance(op, BoxOp):
            moves = op.view.strides[-1] != 0 or (op.view.strides[0] != 0 and row_axes > 1)
            is_fixed = not isinstance(op, MemoryOp) or op.view.shape is Shape.SCALAR
            require(is_fixed and not moves, f"in a boxed kernel, this '{op.name}' needs a box")


@irdl_op_definition
class LoadBoxOp(BoxOp, MemoryOp, TileOp):
    name = "vec.load_box"
    buffer = operand_def(BufferType)
    indices = var_operand_def()
    result = result_def(TileType)

    def __init__(self, buffer: SSAValue, box: Box) -> None:
        self._build_box([buffer], box, [TileType.of(buffer_element(buffer), box.shape)])

    def verify_(self) -> None:
        expected = TileType.of(buffer_element(self.buffer), self.shape)
        require(self.tile.dense == expected, f"this box of the buffer is a {expected}")


@irdl_op_definition
class IotaBoxOp(BoxOp, TileOp):
    """The element numbers that the box would address."""

    name = "vec.iota_box"
    indices = var_operand_def()
    result = result_def(TileType)

    def __init__(self, box: Box) -> None:
        self._build_box([], box, [TileType.of(I32, box.shape)])

    def verify_(self) -> None:
        expected = TileType.of(I32, self.shape)
        require(self.tile == expected, f"this box is a {expected}")


@irdl_op_definition
class StoreBoxOp(BoxOp, WriteOp):
    """The value must not change along an axis whose stride is 0."""

    name = "vec.store_box"

    def __init__(self, value: SSAValue, buffer: SSAValue, box: Box) -> None:
        self._build_box([value, buffer], box, [])

    @property
    def shape(self) -> Shape:
        return Shape.covering([self.box.shape, tile_of(self.value).shape])

    def verify_(self) -> None:
        super().verify_()
        require(self.combiner is None and self.box.within == 0, "a box is stored whole, as it is")


@irdl_op_definition
class AllReduceOp(RowOp):
    """`"add 1"`: reduces along one of the axes of the rows, and repeats the result along it."""

    name = "vec.all_reduce"
    LABEL: ClassVar[str] = "how"

    how = prop_def(StringAttr)

    def __init__(self, function: str, axis: int, source: SSAValue) -> None:
        self._make([source], [tile_of(source)], how=StringAttr(f"{function} {axis}"))

    @property
    def function(self) -> str:
        return self.how.data.partition(" ")[0]

    @property
    def axis(self) -> int:
        number = self.how.data.partition(" ")[2]
        require(number in map(str, range(MOST_AXES)), "it takes a function and an axis")
        return int(number)

    def verify_(self) -> None:
        super().verify_()
        require(self.source.type == self.tile, "a reduction does not convert")
        verify_reducer(self.function, self.tile.element)
