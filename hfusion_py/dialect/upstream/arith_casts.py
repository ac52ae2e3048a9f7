"""The conversions of the `arith` dialect."""

import operator
from collections.abc import Callable, Sequence
from typing import ClassVar

from xdsl.dialects.builtin import FixedBitwidthType, IntegerAttr, i32
from xdsl.ir import Attribute, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from hfusion_py.dialect.base import syntax
from hfusion_py.dialect.base.arith_style import FASTMATH, NONNEGATIVE, ArithOp
from hfusion_py.dialect.base.checks import FLOAT, INT, SIZED, SIZED_INT, TypeFamily
from hfusion_py.dialect.base.elementwise import V, convert
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.types import INDEX, is_shaped, scalar_type, shape_of
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode

_WIDTHS: dict[str, Callable[[int, int], bool]] = {
    "wider than": operator.gt,
    "narrower than": operator.lt,
    "as wide as": operator.eq,
}

ROUNDING_MODES = {
    "to_nearest_even": RoundMode.RINT,
    "downward": RoundMode.FLOOR,
    "upward": RoundMode.CEIL,
    "toward_zero": RoundMode.TRUNC,
    "to_nearest_away": RoundMode.ROUND,
}
"""In the order of MLIR's numbers for them."""


class ConversionOp(ArithOp):
    """`name %source : type to type`"""

    ARITY = 1
    FROM: ClassVar[TypeFamily]
    TO: ClassVar[TypeFamily]
    WIDTH: ClassVar[str | None] = None
    """How the result's width must compare with the source's."""
    UNSIGNED: ClassVar[bool] = False

    def __init__(self, source: SSAValue, type: Attribute) -> None:
        super().__init__(operands=[source], result_types=[type])

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return convert(emit, ins[0], self.element, unsigned=self.UNSIGNED)

    @classmethod
    def parse_types(cls, parser: Parser) -> Sequence[Attribute]:
        return syntax.parse_two_types(parser, "to")

    def print_types(self, printer: Printer) -> None:
        syntax.write(printer, " : ", self.ins[0].type, " to ", self.results[0].type)

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        (source,) = ins
        self.FROM.verify(source)
        self.TO.verify(result)
        if is_shaped(source) != is_shaped(result) or shape_of(source) != shape_of(result):
            raise Invalid(f"the shapes of {source} and {result} differ")
        if self.WIDTH and not _WIDTHS[self.WIDTH](_width(result), _width(source)):
            raise Invalid(f"the result, {result}, must be {self.WIDTH} the operand, {source}")


def _width(type: Attribute) -> int:
    scalar = scalar_type(type)
    assert isinstance(scalar, FixedBitwidthType)
    return scalar.bitwidth


class ExtSIOp(ConversionOp):
    name = "arith.extsi"
    FROM, TO, WIDTH = SIZED_INT, SIZED_INT, "wider than"


class ExtUIOp(ConversionOp):
    name, PROMISES = "arith.extui", NONNEGATIVE
    FROM, TO, WIDTH, UNSIGNED = SIZED_INT, SIZED_INT, "wider than", True


class TruncIOp(ConversionOp):
    name, PROMISES = "arith.trunci", {"overflow": "overflowFlags"}
    FROM, TO, WIDTH = SIZED_INT, SIZED_INT, "narrower than"


class SIToFPOp(ConversionOp):
    name = "arith.sitofp"
    FROM, TO = SIZED_INT, FLOAT


class UIToFPOp(ConversionOp):
    name, PROMISES = "arith.uitofp", NONNEGATIVE
    FROM, TO, UNSIGNED = SIZED_INT, FLOAT, True


class FPToSIOp(ConversionOp):
    name = "arith.fptosi"
    FROM, TO = FLOAT, SIZED_INT


class FPToUIOp(ConversionOp):
    name = "arith.fptoui"
    FROM, TO, UNSIGNED = FLOAT, SIZED_INT, True


class ExtFOp(ConversionOp):
    name = "arith.extf"
    FROM, TO, WIDTH, PROPERTIES = FLOAT, FLOAT, "wider than", FASTMATH


class TruncFOp(ConversionOp):
    name = "arith.truncf"
    FROM, TO, WIDTH = FLOAT, FLOAT, "narrower than"
    PROPERTIES = {"roundingmode": IntegerAttr, **FASTMATH}

    @property
    def rounding(self) -> str | None:
        number = self.properties.get("roundingmode")
        if not isinstance(number, IntegerAttr):
            return None
        return dict(enumerate(ROUNDING_MODES)).get(number.value.data)

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        mode = ROUNDING_MODES[self.rounding or "to_nearest_even"]
        return emit.cast(ins[0], self.element, CastRule(mode))

    @classmethod
    def parse_operands(
        cls, parser: Parser, properties: dict[str, Attribute]
    ) -> list[UnresolvedOperand]:
        names = super().parse_operands(parser, properties)
        for number, keyword in enumerate(ROUNDING_MODES):
            if parser.parse_optional_keyword(keyword):
                properties["roundingmode"] = IntegerAttr(number, i32)
        return names

    def print_operands(self, printer: Printer) -> None:
        super().print_operands(printer)
        if self.rounding:
            printer.print_string(f" {self.rounding}")

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        super().verify_types(ins, result)
        if "roundingmode" in self.properties and self.rounding is None:
            raise Invalid(f"roundingmode must be from 0 to {len(ROUNDING_MODES) - 1}")


class BitcastOp(ConversionOp):
    name = "arith.bitcast"
    FROM, TO, WIDTH = SIZED, SIZED, "as wide as"

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return emit.bitcast(ins[0], self.element)


class _IndexConversionOp(ConversionOp):
    FROM, TO = INT, INT

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        super().verify_types(ins, result)
        if (scalar_type(ins[0]) == INDEX) == (scalar_type(result) == INDEX):
            raise Invalid("converts between index and an integer type")


class IndexCastOp(_IndexConversionOp):
    name = "arith.index_cast"


class IndexCastUIOp(_IndexConversionOp):
    name, UNSIGNED, PROMISES = "arith.index_castui", True, NONNEGATIVE
