"""The types and attributes of `vec`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple, cast

from xdsl.ir import BlockArgument, Data, SSAValue, TypeAttribute
from xdsl.irdl import irdl_attr_definition
from xdsl.parser import AttrParser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from hfusion_py.dialect.interfaces import ByAncestry
from hfusion_py.numerics.elements import ELEMENTS, Element

Index = int | SSAValue
"""A size, offset or stride: static, or an `index` argument that the host computes."""


class Shape(StrEnum):
    """Which of the two tiled axes a value varies along."""

    SCALAR = "scalar"
    ROW = "row"  # one value for each row
    COLUMN = "column"  # one value for each column
    FULL = "full"

    @staticmethod
    def of(rows: bool, columns: bool) -> Shape:
        if rows:
            return Shape.FULL if columns else Shape.ROW
        return Shape.COLUMN if columns else Shape.SCALAR

    @staticmethod
    def covering(shapes: Iterable[Shape]) -> Shape:
        present = set(shapes)
        return Shape.of(any(s.has_rows for s in present), any(s.has_columns for s in present))

    @property
    def has_rows(self) -> bool:
        return self in (Shape.ROW, Shape.FULL)

    @property
    def has_columns(self) -> bool:
        return self in (Shape.COLUMN, Shape.FULL)


class Packing(StrEnum):
    """How a tile lies in fast memory. Only legalization for Ascend leaves the first."""

    DENSE = "dense"
    MASK = "mask"  # an i1 in each bit
    BLOCKS = "blocks"  # an element in each 32 bytes, which is the least that a DMA fills
    TRANSPOSED = "transposed"
    REVERSED = "reversed"  # each row from its last element to its first
    INTERLEAVED = "interleaved"  # with the elements that lie between, as in memory
    BOXED = "boxed"  # as the runs in which the DMA moves a box


class View(NamedTuple):
    """Point (i, j, ...) of the iteration space is element `offset + i * strides[0] + ...`."""

    offset: Index
    strides: tuple[Index, ...]

    @property
    def shape(self) -> Shape:
        return Shape.of(self.strides[-2] != 0, self.strides[-1] != 0)


class Lookup(NamedTuple):
    """Adds `index * stride` to a view. A lane whose index is not in `range(extent)` is off."""

    index: SSAValue  # type: ignore[assignment]
    stride: Index
    extent: Index


class Role(StrEnum):
    IN = "in"
    OUT = "out"
    TEMP = "temp"


class Slot(NamedTuple):
    """Room in fast memory for one tile value at a time."""

    role: Role
    shape: Shape
    element_bytes: int
    """0 for a mask."""


def _parse_element(parser: AttrParser) -> Element:
    name = parser.parse_identifier()
    if name not in ELEMENTS:
        parser.raise_error(f"'{name}' is not an element type")
    return ELEMENTS[name]


@irdl_attr_definition
class BufferType(Data[Element], TypeAttribute, metaclass=ByAncestry):
    """A dense array in main memory, addressed by element."""

    name = "vec.buffer"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Element:
        with parser.in_angle_brackets():
            return _parse_element(parser)

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{self.data}>")


@irdl_attr_definition
class TileType(Data[tuple[Element, Shape, Packing]], TypeAttribute, metaclass=ByAncestry):
    """The part of a value that lies in the current tile."""

    name = "vec.tile"

    @staticmethod
    @cache
    def of(element: Element, shape: Shape, packing: Packing = Packing.DENSE) -> TileType:
        return TileType((element, shape, packing))

    @property
    def element(self) -> Element:
        return self.data[0]

    @property
    def shape(self) -> Shape:
        return self.data[1]

    @property
    def packing(self) -> Packing:
        return self.data[2]

    @property
    def dense(self) -> TileType:
        return TileType.of(self.element, self.shape)

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> tuple[Element, Shape, Packing]:
        with parser.in_angle_brackets():
            element = _parse_element(parser)
            parser.parse_punctuation(",")
            shape, packing = parser.parse_str_enum(Shape), Packing.DENSE
            if parser.parse_optional_punctuation(","):
                packing = parser.parse_str_enum(Packing)
            if packing is Packing.MASK and not element.is_bool:
                parser.raise_error("only i1 can be packed as a mask")
            return element, shape, packing

    def print_parameter(self, printer: Printer) -> None:
        packing = "" if self.packing is Packing.DENSE else f", {self.packing}"
        printer.print_string(f"<{self.element}, {self.shape}{packing}>")


@irdl_attr_definition
class SlotAttr(Data[Slot]):
    name = "vec.slot"

    @classmethod
    def parse_parameter(cls, parser: AttrParser) -> Slot:
        with parser.in_angle_brackets():
            role = parser.parse_str_enum(Role)
            parser.parse_punctuation(",")
            shape = parser.parse_str_enum(Shape)
            parser.parse_punctuation(",")
            return Slot(role, shape, parser.parse_integer(allow_negative=False))

    def print_parameter(self, printer: Printer) -> None:
        printer.print_string(f"<{', '.join(map(str, self.data))}>")


def tile_of(value: SSAValue) -> TileType:
    if not isinstance(tile := value.type, TileType):
        raise VerifyException(f"expected a tile, not {tile}")
    return tile


def resolve(index: Index, indices: Sequence[int]) -> int:
    """The value of a size, offset or stride, given its kernel's index arguments."""
    return index if isinstance(index, int) else indices[cast(BlockArgument, index).index]
