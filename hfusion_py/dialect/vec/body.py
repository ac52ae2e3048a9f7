"""The ops inside a kernel. Operands of smaller shapes are broadcast, unless legalized away."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import ClassVar, Self

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, DenseArrayBase, IntegerAttr, StringAttr, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsTerminator, MemoryWriteEffect, NoMemoryEffect

from hfusion_py.dialect.base.checks import verify_reducer
from hfusion_py.dialect.base.syntax import ints_in, parse_value_or_int, write
from hfusion_py.dialect.effects import OperandEffects
from hfusion_py.dialect.interfaces import ByAncestry
from hfusion_py.dialect.vec import syntax
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.dialect.vec.types import (
    BufferType,
    Index,
    Lookup,
    Packing,
    Shape,
    TileType,
    View,
    tile_of,
)
from hfusion_py.numerics.casts import cast_fault
from hfusion_py.numerics.elements import I1, Array, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS

_CAST_FLAGS = ("saturate", "from_unsigned", "to_unsigned")


@cache
def _slot_number(number: int) -> IntegerAttr:
    return IntegerAttr(number, i64)


class BodyOp(IRDLOperation, metaclass=ByAncestry):
    """Written `vec.op "label"(operands) at offset strides [...] {attributes} : type`."""

    LABEL: ClassVar[str] = ""
    """The string property that is printed after the op's name."""

    def _make(
        self, operands: Sequence[SSAValue], results: Sequence[TileType], **properties: Attribute
    ) -> None:
        """In place of IRDL's own constructor, which takes twice as long."""
        Operation.__init__(self, operands=operands, result_types=results, properties=properties)

    def __post_init__(self) -> None:
        """IRDL would look for defaults here, and these ops have none."""

    def print(self, printer: Printer) -> None:
        label = self.properties.get(self.LABEL)
        if isinstance(label, StringAttr):
            printer.print_string(" ")
            printer.print_identifier_or_string_literal(label)
        write(printer, "(", self.data_operands, ")")
        if isinstance(self, ViewOp):
            self.print_view(printer)
        syntax.print_tail(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        properties: dict[str, Attribute] = {}
        if cls.LABEL and (label := parser.parse_optional_identifier_or_str_literal()) is not None:
            properties[cls.LABEL] = StringAttr(label)
        operands = syntax.parse_operands(parser)
        if issubclass(cls, ViewOp):
            properties["layout"], dynamic = cls.parse_view(parser)
            operands += dynamic
        attributes = parser.parse_optional_attr_dict()
        types = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return cls.create(
            operands=operands, result_types=types, properties=properties, attributes=attributes
        )

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        """The operands that are not indices."""
        return [v for v in self._operands if isinstance(v.type, TileType | BufferType)]


class TileOp(BodyOp):
    """An op that gives one tile value. A kernel loads nothing that it has stored."""

    traits = traits_def(NoMemoryEffect())

    @property
    def tile(self) -> TileType:
        return tile_of(self.results[0])

    @property
    def slot(self) -> int | None:
        """Which of the kernel's slots holds the result; None if it needs no room."""
        number = self.attributes.get("slot")
        return number.value.data if isinstance(number, IntegerAttr) else None

    @slot.setter
    def slot(self, number: int) -> None:
        self.attributes["slot"] = _slot_number(number)


class ViewOp(BodyOp):
    """An op with an offset and a stride for each axis of its kernel."""

    layout = prop_def(DenseArrayBase)

    @property
    def index_tiles(self) -> Sequence[SSAValue]:
        return ()

    @property
    def view(self) -> View:
        indices = self._indices
        end = len(indices) - 2 * len(self.index_tiles)
        require(end >= 3, "a view has an offset and at least two strides")
        return View(indices[0], indices[1:end])

    @property
    def lookups(self) -> list[Lookup]:
        tiles = self.index_tiles
        rest = self._indices[-2 * len(tiles) :] if tiles else ()
        return list(map(Lookup, tiles, rest[::2], rest[1::2]))

    @property
    def _indices(self) -> tuple[Index, ...]:
        numbers = ints_in(self.layout)
        if DYNAMIC_INDEX not in numbers:
            return numbers
        return syntax.join_indices(self.layout, self.operands[len(self.data_operands) :])

    def _build(
        self,
        data: list[SSAValue],
        view: View,
        results: list[TileType],
        lookups: Sequence[Lookup] = (),
    ) -> None:
        layout, rest = self.layout_of(view, lookups)
        self._make([*data, *rest], results, layout=layout)

    @staticmethod
    def layout_of(view: View, lookups: Sequence[Lookup]) -> tuple[DenseArrayBase, list[SSAValue]]:
        """The `layout` property, and the operands that go with it."""
        bounds = [n for lookup in lookups for n in (lookup.stride, lookup.extent)]
        layout, dynamic = syntax.split_indices([view.offset, *view.strides, *bounds])
        return layout, [*(lookup.index for lookup in lookups), *dynamic]

    def print_view(self, printer: Printer) -> None:
        write(printer, " at ", self.view.offset, " strides [", self.view.strides, "]")
        if bounds := [n for lookup in self.lookups for n in (lookup.stride, lookup.extent)]:
            write(printer, " lookups [", bounds, "]")

    @staticmethod
    def parse_view(parser: Parser) -> tuple[DenseArrayBase, list[SSAValue]]:
        parser.parse_keyword("at")
        offset = parse_value_or_int(parser)
        parser.parse_keyword("strides")
        indices = [offset, *syntax.parse_indices(parser)]
        if parser.parse_optional_keyword("lookups"):
            indices += syntax.parse_indices(parser)
        return syntax.split_indices(indices)


class MemoryOp(ViewOp):
    """An op whose view is of a buffer."""

    buffer = operand_def(BufferType)


class WriteOp(MemoryOp):
    """With `atomic`, memory becomes that function of its old value and the stored one."""

    LABEL: ClassVar[str] = "atomic"
    PARTITION: ClassVar[str] = "partition"
    """The attribute whose number is shared by writes that never touch the same element."""

    value = operand_def(TileType)
    buffer = operand_def(BufferType)
    indices = var_operand_def()
    atomic = opt_prop_def(StringAttr)

    traits = traits_def(MemoryWriteEffect())

    @property
    def combiner(self) -> str | None:
        return None if self.atomic is None else self.atomic.data

    def verify_(self) -> None:
        element = tile_of(self.value).element
        require(element == buffer_element(self.buffer), "a store does not convert")
        if self.combiner is not None:
            verify_reducer(self.combiner, element)


def buffer_element(buffer: SSAValue) -> Element:
    assert isinstance(buffer.type, BufferType)
    return buffer.type.data


@irdl_op_definition
class ConstantOp(TileOp):
    """A scalar. A float is written in decimal, or as its bits where it is not finite."""

    name = "vec.constant"
    LABEL: ClassVar[str] = "literal"
    literal = prop_def(StringAttr)
    result = result_def(TileType)

    def __init__(self, value: Array, element: Element) -> None:
        if element.is_int:
            literal = str(int(value))
        elif np.isfinite(number := float(value)):
            literal = repr(number)
        else:
            literal = hex(int(value.view(element.unsigned_dtype)))
        self._make([], [TileType.of(element, Shape.SCALAR)], literal=StringAttr(literal))

    @property
    def array(self) -> Array:
        literal, element = self.literal.data, self.tile.element
        if literal.startswith("0x"):
            return np.array(int(literal, 16), element.unsigned_dtype).view(element.dtype)
        return np.array(int(literal) if element.is_int else float(literal), element.dtype)

    def verify_(self) -> None:
        require(self.tile.shape is Shape.SCALAR, "a constant is a scalar")
        try:
            _ = self.array
        except (ValueError, OverflowError):
            require(False, f"'{self.literal.data}' is not a value of type {self.tile.element}")


@irdl_op_definition
class LoadOp(MemoryOp, TileOp):
    name = "vec.load"
    buffer = operand_def(BufferType)
    indices = var_operand_def()
    result = result_def(TileType)

    def __init__(self, buffer: SSAValue, view: View, packing: Packing = Packing.DENSE) -> None:
        self._build([buffer], view, [TileType.of(buffer_element(buffer), view.shape, packing)])

    def verify_(self) -> None:
        expected = TileType.of(buffer_element(self.buffer), self.view.shape)
        require(self.tile.dense == expected, f"this view of the buffer is a {expected}")


@irdl_op_definition
class IotaOp(ViewOp, TileOp):
    """The element numbers that the view would address, wrapped to the integer result type."""

    name = "vec.iota"
    indices = var_operand_def()
    result = result_def(TileType)

    def __init__(self, element: Element, view: View) -> None:
        self._build([], view, [TileType.of(element, view.shape)])

    def verify_(self) -> None:
        element = self.tile.element
        require(element.is_int and not element.is_bool, "an iota counts in integers")
        require(self.tile.shape is self.view.shape, f"this view is {self.view.shape}")


@irdl_op_definition
class StoreOp(WriteOp):
    name = "vec.store"
    DIRECT: ClassVar[str] = "direct"
    """The attribute of a store whose value has no slot, and is computed straight into memory.

    So are the values without a slot that are used only to compute it.
    """

    def __init__(
        self, value: SSAValue, buffer: SSAValue, view: View, combiner: str | None = None
    ) -> None:
        self._build([value, buffer], view, [])
        if combiner is not None:
            self.atomic = StringAttr(combiner)

    def verify_(self) -> None:
        super().verify_()
        shape = self.view.shape
        require(
            Shape.covering([tile_of(self.value).shape, shape]) is shape, f"the view is only {shape}"
        )


@irdl_op_definition
class MapOp(TileOp):
    """A row of the function table, lane by lane: arithmetic, a comparison or `select`."""

    name = "vec.map"
    CONTRACT: ClassVar[str] = "contract"
    """The attribute of a product and a sum that may become one multiply-add, if both have it."""
    LABEL: ClassVar[str] = "fun"
    fun = prop_def(StringAttr)
    ins = var_operand_def(TileType)
    result = result_def(TileType)

    def __init__(
        self, function: str, ins: Sequence[SSAValue], packing: Packing = Packing.DENSE
    ) -> None:
        result = self._result_type(function, ins)
        tile = TileType.of(result.element, result.shape, packing)
        self._make(ins, [tile], fun=StringAttr(function))

    @staticmethod
    def _result_type(function: str, ins: Sequence[SSAValue]) -> TileType:
        element = FUNCTIONS[function].result(tile_of(ins[-1]).element)
        return TileType.of(element, Shape.covering(tile_of(value).shape for value in ins))

    @property
    def function(self) -> str:
        return self.fun.data

    @property
    def element(self) -> Element:
        """The type that the function is computed in."""
        return tile_of(self.operands[-1]).element

    def verify_(self) -> None:
        require(self.function in FUNCTIONS, f"there is no function '{self.function}'")
        row = FUNCTIONS[self.function]
        require(len(self.ins) == row.arity, f"'{row.name}' takes {row.arity} operands")
        require(row.accepts(self.element), f"'{row.name}' does not take {self.element}")
        expected = [self.element] * row.arity
        if self.function == "select":
            expected[0] = I1
        require([tile_of(v).element for v in self.ins] == expected, "the operand types differ")
        result = self._result_type(self.function, self.ins)
        require(self.tile.dense == result, f"the result is a {result}")


@irdl_op_definition
class CastOp(TileOp):
    name = "vec.cast"
    LABEL: ClassVar[str] = "how"
    how = prop_def(StringAttr)
    source = operand_def(TileType)
    result = result_def(TileType)

    def __init__(self, source: SSAValue, to: Element, rule: CastRule) -> None:
        words = [rule.mode, *(flag for flag in _CAST_FLAGS if getattr(rule, flag))]
        tile = TileType.of(to, tile_of(source).shape)
        self._make([source], [tile], how=StringAttr(" ".join(words)))

    @property
    def rule(self) -> CastRule:
        mode, *flags = self.how.data.split(" ")
        require(mode in list(RoundMode), f"there is no round mode '{mode}'")
        require(set(flags) <= set(_CAST_FLAGS), f"the flags are {', '.join(_CAST_FLAGS)}")
        return CastRule(RoundMode(mode), **dict.fromkeys(flags, True))

    def verify_(self) -> None:
        source = tile_of(self.source)
        require(source.shape is self.tile.shape, "a cast keeps the shape")
        fault = cast_fault(source.element, self.tile.element, self.rule)
        require(fault is None, fault or "")


@irdl_op_definition
class ReinterpretOp(TileOp):
    """The same bits as another type of that width. It shares its source's slot."""

    name = "vec.reinterpret"
    source = operand_def(TileType)
    result = result_def(TileType)

    def __init__(self, source: SSAValue, to: Element) -> None:
        self._make([source], [TileType.of(to, tile_of(source).shape)])

    def verify_(self) -> None:
        source = tile_of(self.source)
        require(source.shape is self.tile.shape, "a reinterpret keeps the shape")
        require(source.element.bytes == self.tile.element.bytes, "a reinterpret keeps the width")


@irdl_op_definition
class CopyOp(TileOp):
    """The same value in a slot of its own, and perhaps packed another way."""

    name = "vec.copy"
    source = operand_def(TileType)
    result = result_def(TileType)

    def __init__(self, source: SSAValue, packing: Packing = Packing.DENSE) -> None:
        tile = tile_of(source)
        self._make([source], [TileType.of(tile.element, tile.shape, packing)])

    def verify_(self) -> None:
        require(tile_of(self.source).dense == self.tile.dense, "a copy keeps the type and shape")


@irdl_op_definition
class BroadcastOp(TileOp):
    """A copy of the source, repeated to fill the result's shape."""

    name = "vec.broadcast"
    source = operand_def(TileType)
    result = result_def(TileType)

    def __init__(self, source: SSAValue, shape: Shape) -> None:
        self._make([source], [TileType.of(tile_of(source).element, shape)])

    def verify_(self) -> None:
        source, shape = tile_of(self.source), self.tile.shape
        require(source.element == self.tile.element, "a broadcast does not convert")
        require(Shape.covering([source.shape, shape]) is shape, "a broadcast does not shrink")


class ReductionOp(TileOp):
    """Combines a full tile over all the kernel's reduced axes.

    In a sweep it accumulates over every step, so only the sweep's yield may use it.
    """

    source = operand_def(TileType)
    result = result_def(TileType)

    def verify_(self) -> None:
        expected = TileType.of(tile_of(self.source).element, Shape.FULL)
        require(self.source.type == expected, f"the source must be a {expected}")


@irdl_op_definition
class ReduceOp(ReductionOp):
    """With one reducer, from its identity."""

    name = "vec.reduce"
    LABEL: ClassVar[str] = "fun"

    fun = prop_def(StringAttr)

    def __init__(self, function: str, source: SSAValue, shape: Shape) -> None:
        tile = TileType.of(tile_of(source).element, shape)
        self._make([source], [tile], fun=StringAttr(function))

    @property
    def function(self) -> str:
        return self.fun.data

    def verify_(self) -> None:
        super().verify_()
        require(tile_of(self.source).element == self.tile.element, "a reduction does not convert")
        verify_reducer(self.function, self.tile.element)


@irdl_op_definition
class YieldOp(BodyOp):
    name = "vec.yield"
    values = var_operand_def(TileType)
    traits = traits_def(IsTerminator())

    def __init__(self, values: Sequence[SSAValue] = ()) -> None:
        super().__init__(operands=[values])


@irdl_op_definition
class SweepOp(IRDLOperation, metaclass=ByAncestry):
    """One pass over the reduced axes, a tile at a time. It gives the values that it reduced."""

    name = "vec.sweep"
    reduced = var_result_def(TileType)
    body = region_def("single_block")

    traits = traits_def(OperandEffects())

    def __init__(self, block: Block) -> None:
        assert isinstance(block.last_op, YieldOp)
        super().__init__(result_types=[block.last_op.operand_types], regions=[Region(block)])

    @property
    def reductions(self) -> list[ReductionOp]:
        """The op behind each result."""
        end = self.body.block.last_op
        require(isinstance(end, YieldOp), "a sweep ends in vec.yield")
        owners = [value.owner for value in end.operands] if end else []
        return [op for op in owners if isinstance(op, ReductionOp) and op.parent is self.body.block]

    def verify_(self) -> None:
        inside = [op for op in self.body.block.ops if isinstance(op, ReductionOp)]
        require(
            self.reductions == inside and all(op.result.has_one_use() for op in inside),
            "a sweep yields each of its reductions, in order, and uses them nowhere else",
        )
        require([op.tile for op in inside] == list(self.result_types), "the result types differ")

    def print(self, printer: Printer) -> None:
        printer.print_string(" ")
        printer.print_region(self.body)
        syntax.print_tail(printer, self)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        body, attributes = parser.parse_region(), parser.parse_optional_attr_dict()
        types = []
        if parser.parse_optional_punctuation(":"):
            types = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        return cls.create(result_types=types, regions=[body], attributes=attributes)
