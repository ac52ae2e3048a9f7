"""`vec.kernel`: an iteration space, and what is done for each tile of it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Self

from xdsl.dialects.builtin import (
    ArrayAttr,
    DenseArrayBase,
    IndexType,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    i64,
)
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.irdl import IRDLOperation, irdl_op_definition, prop_def, region_def, traits_def
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, NoTerminator, SymbolOpInterface

from hfusion_py.dialect.base.syntax import int_array, ints_in
from hfusion_py.dialect.interfaces import ByAncestry
from hfusion_py.dialect.types import static_sizes
from hfusion_py.dialect.vec import syntax
from hfusion_py.dialect.vec.body import BodyOp, ReductionOp, SweepOp, TileOp, ViewOp, WriteOp
from hfusion_py.dialect.vec.boxes import verify_boxes
from hfusion_py.dialect.vec.marks import ON_KERNELS, ON_OPS, Progress, ProgressAttr, verify_marks
from hfusion_py.dialect.vec.rows import ArgReduceOp, RowOp, ScanOp
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.dialect.vec.types import BufferType, Index, Shape, Slot, SlotAttr, TileType
from hfusion_py.dialect.walk import walk

TARGET = "vec.target"
"""The module attribute that names the target."""
SLIDES = "slides"
"""The attribute of a kernel that reduces only loops, each the taps of a window. For each of them it
has the axis that slides the window, or -1."""
ROUTINE = "routine"
"""The attribute of a kernel that Ascend runs by a class of its headers, and not tile by tile."""
LOCAL = "local"
"""The attribute of a kernel whose buffers are in Ascend's UB, since a core runs its caller too."""
STANDS_IN = "stands_in"
"""The attribute of an empty kernel that stands for an `ascend.kernel` with its own loops. It lists
the arguments that that one writes."""


@irdl_op_definition
class KernelOp(IRDLOperation, metaclass=ByAncestry):
    """A kernel.

    The last two axes are the rows and columns of a tile, and the rest loop. If any axis is
    reduced, one of those two is, except on Ascend for the taps of a window. The arguments are the
    dynamic sizes in order, then the other indices, then buffers and scalars.

    The body runs once for each tile of the parallel axes. A *resident* kernel holds the whole of
    its reduced axes in that tile and has no sweeps. A *streamed* one walks them in `vec.sweep`s,
    and nothing outside a sweep varies along them.

    A store writes each element from one point of the space, and a kernel reads a buffer that it
    writes only through the same view and before the store.
    """

    name = "vec.kernel"
    sym_name = prop_def(StringAttr)
    static_sizes = prop_def(DenseArrayBase)
    reduced_axes = prop_def(DenseArrayBase)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove(), NoTerminator(), SymbolOpInterface())

    def __init__(
        self, name: str, sizes: Sequence[int | None], reduced: Sequence[int], block: Block
    ) -> None:
        properties = {
            "sym_name": StringAttr(name),
            "static_sizes": int_array(static_sizes(sizes)),
            "reduced_axes": int_array(reduced),
        }
        super().__init__(properties=properties, regions=[Region(block)])

    @property
    def sizes(self) -> tuple[Index, ...]:
        return syntax.join_indices(self.static_sizes, self.index_args)

    @property
    def reduced(self) -> tuple[int, ...]:
        return ints_in(self.reduced_axes)

    @property
    def reduced_shape(self) -> Shape:
        """The shape of a reduction's result."""
        rank, reduced = len(self.static_sizes), self.reduced
        return Shape.of(rank - 2 not in reduced, rank - 1 not in reduced)

    @property
    def index_args(self) -> list[SSAValue]:
        return [arg for arg in self.body.block.args if type(arg.type) is IndexType]

    @property
    def data_args(self) -> list[SSAValue]:
        """The buffers and scalars."""
        return [arg for arg in self.body.block.args if type(arg.type) is not IndexType]

    @property
    def is_streamed(self) -> bool:
        return any(isinstance(op, SweepOp) for op in self.body.block.ops)

    @property
    def is_resident(self) -> bool:
        return bool(self.reduced) and not self.is_streamed

    @property
    def fast_math(self) -> bool:
        """Whether a backend may contract, and take its cheaper functions."""
        return "fast_math" in self.attributes

    @property
    def progress(self) -> Progress | None:
        """How far it has been legalized for Ascend."""
        reached = self.attributes.get("progress")
        return reached.data if isinstance(reached, ProgressAttr) else None

    @progress.setter
    def progress(self, reached: Progress) -> None:
        self.attributes["progress"] = ProgressAttr(reached)

    def body_ops(self) -> Iterator[Operation]:
        """Every op in program order, a sweep before its contents."""
        return walk(self.body.block)

    def written(self) -> set[SSAValue]:
        if isinstance(listed := self.attributes.get(STANDS_IN), DenseArrayBase):
            return {arg for arg in self.body.block.args if arg.index in ints_in(listed)}
        return {op.buffer for op in self.body_ops() if isinstance(op, WriteOp)}

    @property
    def slots(self) -> list[Slot] | None:
        """Set by the `buffers` pass."""
        listed = self.attributes.get("slots")
        if not isinstance(listed, ArrayAttr):
            return None
        return [slot.data for slot in listed.data if isinstance(slot, SlotAttr)]

    @slots.setter
    def slots(self, slots: Sequence[Slot]) -> None:
        self.attributes["slots"] = ArrayAttr([SlotAttr(slot) for slot in slots])

    @property
    def tile_elements(self) -> int | None:
        """The most elements that a tile holds. Set by the `tile` pass."""
        number = self.attributes.get("tile_elements")
        return number.value.data if isinstance(number, IntegerAttr) else None

    @tile_elements.setter
    def tile_elements(self, number: int) -> None:
        self.attributes["tile_elements"] = IntegerAttr(number, i64)

    def verify_(self) -> None:
        sizes, reduced, args = self.sizes, self.reduced, self.body.block.args
        rank = len(sizes)
        require(rank >= 2, "a kernel has at least two axes")
        require(all(n >= 0 for n in sizes if isinstance(n, int)), "a size is negative")
        require(set(reduced) <= set(range(rank)), "a reduced axis does not exist")
        slides = not reduced or SLIDES in self.attributes
        require(slides or max(reduced) >= rank - 2, "a tiled axis must be reduced too")
        require(not self.is_resident or min(reduced) >= rank - 2, "a reduced loop needs a sweep")
        require(list(args) == [*self.index_args, *self.data_args], "index arguments come first")
        require(self.tile_elements is None or self.tile_elements > 0, "a tile cannot be empty")
        for arg in self.data_args:
            is_scalar = isinstance(arg.type, TileType) and arg.type.shape is Shape.SCALAR
            require(is_scalar or isinstance(arg.type, BufferType), f"cannot pass a {arg.type}")
        if "progress" in self.attributes:
            verify_marks(self, ON_KERNELS)
            for op in self.body_ops():
                verify_marks(op, ON_OPS)
        verify_boxes(list(self.body_ops()), rank, reduced)
        streamed, slots = self.is_streamed, len(self.slots or ())
        for op in self.body_ops():
            require(isinstance(op, BodyOp | SweepOp), f"'{op.name}' cannot be in a kernel")
            outside = op.parent is self.body.block
            if isinstance(op, TileOp) and op.slot is not None:
                require(0 <= op.slot < slots, f"there is no slot {op.slot}")
            if isinstance(op, RowOp | ArgReduceOp):
                walked = [axis for axis in reduced[:-1] if sizes[axis] != 1]
                require(not walked, f"'{op.name}' works along the last reduced axis alone")
            if isinstance(op, SweepOp):
                require(outside and reduced, "a sweep walks its kernel's reduced axes")
            elif isinstance(op, ReductionOp):
                require(reduced and outside != streamed, "this reduction needs a sweep")
                require(op.tile.shape is self.reduced_shape, "a reduction has the wrong shape")
            elif isinstance(op, RowOp):
                in_place = outside != streamed if isinstance(op, ScanOp) else not streamed
                require(reduced and in_place, f"'{op.name}' needs the whole of a reduced axis")
            elif isinstance(op, ViewOp):
                strides = op.view.strides
                require(len(strides) == rank, f"a view needs {rank} strides")
                moves = streamed and outside and any(strides[axis] != 0 for axis in reduced)
                require(not moves, "a view along a reduced axis must be in a sweep")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_symbol_name(self.sym_name)
        with printer.in_parens():
            printer.print_list(self.body.block.args, printer.print_block_argument)
        sizes = ", ".join(str(n) if isinstance(n, int) else "?" for n in self.sizes)
        printer.print_string(f" sizes [{sizes}]")
        if self.reduced:
            printer.print_string(f" reduced {list(self.reduced)}")
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" ")
        printer.print_region(self.body, print_entry_block_args=False, print_empty_block=False)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_size() -> int | None:
            if parser.parse_optional_punctuation("?"):
                return None
            return min(parser.parse_integer(allow_negative=False), 2**63 - 1)

        name = parser.parse_symbol_name().data
        arguments = parser.parse_comma_separated_list(parser.Delimiter.PAREN, parser.parse_argument)
        parser.parse_keyword("sizes")
        sizes = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parse_size)
        reduced = []
        if parser.parse_optional_keyword("reduced"):
            reduced = parser.parse_comma_separated_list(parser.Delimiter.SQUARE, parse_size)
        attributes = parser.parse_optional_attr_dict_with_keyword()
        body = parser.parse_region(arguments)
        if len(body.blocks) != 1 or None in reduced:
            parser.raise_error("a kernel has one block, and names its reduced axes by number")
        kernel = cls(name, sizes, [axis or 0 for axis in reduced], body.detach_block(0))
        kernel.attributes.update(attributes.data if attributes else {})
        return kernel


def kernels_of(module: ModuleOp) -> dict[str, KernelOp]:
    return {op.sym_name.data: op for op in module.ops if isinstance(op, KernelOp)}
