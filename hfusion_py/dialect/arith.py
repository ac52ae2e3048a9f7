"""The `arith` dialect, on scalars and on tensors."""

from collections.abc import Sequence
from typing import ClassVar, Self

from numpy.typing import ArrayLike
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, i1, i64
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import Pure

from hfusion_py.dialect.arith_base import (
    FASTMATH,
    FLOAT,
    INT,
    OVERFLOW,
    ArithOp,
    FloatOp,
    IntOp,
    Kind,
    verify_type,
)
from hfusion_py.dialect.arith_casts import BitcastOp as BitcastOp
from hfusion_py.dialect.arith_casts import ExtFOp as ExtFOp
from hfusion_py.dialect.arith_casts import ExtSIOp as ExtSIOp
from hfusion_py.dialect.arith_casts import ExtUIOp as ExtUIOp
from hfusion_py.dialect.arith_casts import FPToSIOp as FPToSIOp
from hfusion_py.dialect.arith_casts import FPToUIOp as FPToUIOp
from hfusion_py.dialect.arith_casts import IndexCastOp as IndexCastOp
from hfusion_py.dialect.arith_casts import IndexCastUIOp as IndexCastUIOp
from hfusion_py.dialect.arith_casts import SIToFPOp as SIToFPOp
from hfusion_py.dialect.arith_casts import TruncFOp as TruncFOp
from hfusion_py.dialect.arith_casts import TruncIOp as TruncIOp
from hfusion_py.dialect.arith_casts import UIToFPOp as UIToFPOp
from hfusion_py.dialect.attributes import FastMathAttr, OverflowAttr, words
from hfusion_py.dialect.constants import DenseAttr, constant_array, constant_attr, from_stock_dense
from hfusion_py.dialect.elementwise import V
from hfusion_py.dialect.faults import Invalid, Unreadable
from hfusion_py.dialect.structured import verify_signless
from hfusion_py.dialect.syntax import dialect_of
from hfusion_py.dialect.types import as_type, is_memref, is_shaped, with_element
from hfusion_py.errors import did_you_mean
from hfusion_py.numerics.elements import Array, Element
from hfusion_py.numerics.emitter import Emitter


class ConstantOp(Operation):
    name = "arith.constant"
    traits = traits_def(Pure())

    def __init__(self, value: Attribute) -> None:
        if isinstance(value, DenseIntOrFPElementsAttr):
            value = from_stock_dense(value)
        super().__init__(result_types=[_type_of(value)], properties={"value": value})

    @classmethod
    def of(cls, value: ArrayLike, type: Element | Attribute) -> Self:
        """A scalar, a splat or a whole tensor."""
        return cls(constant_attr(value, as_type(type)))

    @property
    def value(self) -> Attribute:
        return self.properties["value"]

    @property
    def array(self) -> Array:
        """The exact bits; 0-d for a scalar or a splat. Not to be written."""
        return constant_array(self.value)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        op = cls(parser.parse_attribute())
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        printer.print_op_attributes(self.attributes)
        printer.print_string(" ")
        printer.print_attribute(self.value)

    def verify_(self) -> None:
        if self.operands or self.regions or len(self.results) != 1:
            raise Invalid("has one result, and no operands or regions")
        if self.properties.keys() != {"value"}:
            raise Invalid("needs the one property 'value'")
        type = _type_of(self.value)
        verify_type(self.results[0].type, type)
        verify_signless(type)


def _type_of(value: Attribute) -> Attribute:
    if not isinstance(value, DenseAttr | IntegerAttr | FloatAttr):
        raise Invalid(f"a constant must be a number or dense<...>, not {value}")
    return value.type


class _FloatBinaryOp(FloatOp):
    ARITY = 2


class _IntBinaryOp(IntOp):
    ARITY = 2


class AddfOp(_FloatBinaryOp):
    name, function = "arith.addf", "add"


class SubfOp(_FloatBinaryOp):
    name, function = "arith.subf", "sub"


class MulfOp(_FloatBinaryOp):
    name, function = "arith.mulf", "mul"


class DivfOp(_FloatBinaryOp):
    name, function = "arith.divf", "div"


class RemfOp(_FloatBinaryOp):
    name, function = "arith.remf", "mod"


class MaximumfOp(_FloatBinaryOp):
    name, function = "arith.maximumf", "maxf"


class MinimumfOp(_FloatBinaryOp):
    name, function = "arith.minimumf", "minf"


class MaxnumfOp(_FloatBinaryOp):
    name, function = "arith.maxnumf", "maxnumf"


class MinnumfOp(_FloatBinaryOp):
    name, function = "arith.minnumf", "minnumf"


class NegfOp(FloatOp):
    name, function = "arith.negf", "negf"
    ARITY = 1


class AddiOp(_IntBinaryOp):
    name, function = "arith.addi", "add"
    on_bits = "vxor"
    on_reduced_bits = "vor"
    PROPERTIES = OVERFLOW


class SubiOp(_IntBinaryOp):
    name, function = "arith.subi", "sub"
    on_bits = "vxor"
    PROPERTIES = OVERFLOW


class MuliOp(_IntBinaryOp):
    name, function = "arith.muli", "mul"
    on_bits = "vand"
    PROPERTIES = OVERFLOW


class DivSIOp(_IntBinaryOp):
    name, function = "arith.divsi", "div"


class DivUIOp(_IntBinaryOp):
    name, function = "arith.divui", "div_unsigned"
    UNSIGNED = True


class CeilDivSIOp(_IntBinaryOp):
    name, function = "arith.ceildivsi", "ceildivsi"


class CeilDivUIOp(_IntBinaryOp):
    name, function = "arith.ceildivui", "ceildivui"
    UNSIGNED = True


class FloorDivSIOp(_IntBinaryOp):
    name, function = "arith.floordivsi", "floordivsi"


class RemSIOp(_IntBinaryOp):
    name, function = "arith.remsi", "mod"


class RemUIOp(_IntBinaryOp):
    name, function = "arith.remui", "modui"
    UNSIGNED = True


class MaxSIOp(_IntBinaryOp):
    name, function = "arith.maxsi", "max_signed"
    on_bits = "vand"
    on_reduced_bits = "vor"


class MinSIOp(_IntBinaryOp):
    name, function = "arith.minsi", "min_signed"
    on_bits = "vor"
    on_reduced_bits = "vand"


class MaxUIOp(_IntBinaryOp):
    name, function = "arith.maxui", "max_unsigned"
    on_bits = "vor"


class MinUIOp(_IntBinaryOp):
    name, function = "arith.minui", "min_unsigned"
    on_bits = "vand"


class AndIOp(_IntBinaryOp):
    name, function = "arith.andi", "vand"
    on_bits = "vand"


class OrIOp(_IntBinaryOp):
    name, function = "arith.ori", "vor"
    on_bits = "vor"


class XOrIOp(_IntBinaryOp):
    name, function = "arith.xori", "vxor"
    on_bits = "vxor"


class ShLIOp(_IntBinaryOp):
    name, function = "arith.shli", "shli"
    PROPERTIES = OVERFLOW


class ShRSIOp(_IntBinaryOp):
    name, function = "arith.shrsi", "shrsi"


class ShRUIOp(_IntBinaryOp):
    name, function = "arith.shrui", "shrui"
    UNSIGNED = True


class _ComparisonOp(ArithOp):
    ARITY = 2
    KIND: ClassVar[Kind]
    PREDICATES: ClassVar[tuple[str, ...]]
    """In the order of MLIR's numbers for them."""

    def __init__(self, lhs: SSAValue, rhs: SSAValue, predicate: str) -> None:
        super().__init__(
            operands=(lhs, rhs),
            result_types=[with_element(lhs.type, i1)],
            properties={"predicate": IntegerAttr(self.PREDICATES.index(predicate), i64)},
        )

    @property
    def predicate(self) -> str:
        number = self.properties.get("predicate")
        if not isinstance(number, IntegerAttr) or not 0 <= number.value.data < len(self.PREDICATES):
            raise Invalid(f"needs a predicate from 0 to {len(self.PREDICATES) - 1}")
        return self.PREDICATES[number.value.data]

    @classmethod
    def parse_operands(
        cls, parser: Parser, properties: dict[str, Attribute]
    ) -> list[UnresolvedOperand]:
        span = parser._current_token.span
        word = parser.parse_optional_str_literal() or parser.parse_identifier()
        if word not in cls.PREDICATES:
            hint = did_you_mean(word, cls.PREDICATES) or f"use one of {', '.join(cls.PREDICATES)}"
            raise Unreadable(span, f"{cls.name} has no predicate '{word}'", hint)
        properties["predicate"] = IntegerAttr(cls.PREDICATES.index(word), i64)
        parser.parse_punctuation(",")
        return super().parse_operands(parser, properties)

    @classmethod
    def parse_types(cls, parser: Parser) -> Sequence[Attribute]:
        type = super().parse_types(parser)[0]
        return type, type, with_element(type, i1)

    def print_operands(self, printer: Printer) -> None:
        printer.print_string(f"{self.predicate}, ")
        super().print_operands(printer)

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        self.KIND.verify(ins[0], f"'{self.predicate}' compares {self.KIND.description}")
        verify_type(ins[1], ins[0])
        verify_type(result, with_element(ins[0], i1))


class CmpiOp(_ComparisonOp):
    name = "arith.cmpi"
    KIND, PROPERTIES = INT, {"predicate": IntegerAttr}
    PREDICATES = words("eq ne slt sle sgt sge ult ule ugt uge")

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        predicate = self.predicate
        if emit.element(ins[0]).is_bool:
            # The table's i1 is 0 or 1. As a signed number it is 0 or -1, in the other order.
            ordered = ins[::-1] if predicate.startswith("s") else ins
            return emit.apply(f"v{predicate[-2:]}", *ordered)
        return emit.apply(f"v{predicate.removeprefix('s')}", *ins)


class CmpfOp(_ComparisonOp):
    name = "arith.cmpf"
    KIND, PROPERTIES = FLOAT, {"predicate": IntegerAttr, **FASTMATH}
    PREDICATES = words("false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true")

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return self._compare(emit, self.predicate, *ins)

    def _compare(self, emit: Emitter[V], predicate: str, a: V, b: V) -> V:
        match predicate:
            case "oeq" | "ogt" | "oge" | "olt" | "ole" | "une":
                return emit.apply(f"v{predicate[1:]}", a, b)
            case "false":
                return emit.apply("vlt", a, a)
            case "one":
                return emit.apply("vor", emit.apply("vlt", a, b), emit.apply("vgt", a, b))
            case "ord":
                return emit.apply("vand", emit.apply("veq", a, a), emit.apply("veq", b, b))
        return emit.apply("vnot", self._compare(emit, _OPPOSITES[predicate], a, b))


_OPPOSITES = {
    "ueq": "one",
    "ugt": "ole",
    "uge": "olt",
    "ult": "oge",
    "ule": "ogt",
    "uno": "ord",
    "true": "false",
}


class SelectOp(ArithOp):
    name = "arith.select"
    ARITY = 3

    def __init__(self, condition: SSAValue, if_true: SSAValue, if_false: SSAValue) -> None:
        super().__init__(operands=(condition, if_true, if_false), result_types=[if_true.type])

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return emit.apply("select", *ins)

    @classmethod
    def parse_types(cls, parser: Parser) -> Sequence[Attribute]:
        first = super().parse_types(parser)[0]
        if parser.parse_optional_punctuation(","):
            return first, *[parser.parse_type()] * 3
        return i1, first, first, first

    def print_types(self, printer: Printer) -> None:
        types = self.operand_types
        printer.print_string(" : ")
        printer.print_list(types[:2] if is_shaped(types[0]) else types[2:], printer.print_attribute)

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        super().verify_types(ins[1:], result)
        if ins[0] != i1:
            verify_type(ins[0], i1 if is_memref(result) else with_element(result, i1))


Arith = dialect_of("arith", globals(), FastMathAttr, OverflowAttr)
