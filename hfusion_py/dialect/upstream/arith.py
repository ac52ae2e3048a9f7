"""The `arith` dialect, on scalars and on tensors.

These are not xDSL's classes. Each is an `ElementwiseOp`, which states its meaning through `expand`
and is several times quicker to import, build and verify. Our constants also keep a NaN's bits.
"""

from collections.abc import Sequence
from typing import ClassVar, Self

from numpy.typing import ArrayLike
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr, i1, i64
from xdsl.ir import Attribute, Dialect, Operation, SSAValue
from xdsl.irdl import traits_def
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer
from xdsl.traits import MemoryAllocEffect, MemoryEffect

from hfusion_py.dialect.attributes import FastMathAttr, OverflowAttr, words
from hfusion_py.dialect.base.arith_style import EXACT, FASTMATH, OVERFLOW, ArithOp, FloatOp, IntOp
from hfusion_py.dialect.base.checks import FLOAT, INT, TypeFamily, verify_signless, verify_type
from hfusion_py.dialect.base.elementwise import V
from hfusion_py.dialect.base.faults import Invalid, Unreadable
from hfusion_py.dialect.base.syntax import declare, write
from hfusion_py.dialect.base.two_results import TwoResultOp, WideProductOp
from hfusion_py.dialect.constants import DenseAttr, constant_array, constant_attr, from_stock_dense
from hfusion_py.dialect.effects import Effects
from hfusion_py.dialect.interfaces import Pattern, TensorOp
from hfusion_py.dialect.types import as_type, is_memref, is_shaped, with_element
from hfusion_py.dialect.upstream.arith_casts import (
    BitcastOp,
    ExtFOp,
    ExtSIOp,
    ExtUIOp,
    FPToSIOp,
    FPToUIOp,
    IndexCastOp,
    IndexCastUIOp,
    SIToFPOp,
    TruncFOp,
    TruncIOp,
    UIToFPOp,
)
from hfusion_py.errors import did_you_mean
from hfusion_py.numerics.elements import Array, Element
from hfusion_py.numerics.emitter import Emitter
from hfusion_py.numerics.terms import Term


class _ConstantEffects(MemoryEffect):
    """The vendor's tests have constant memrefs, each of which is new memory."""

    @classmethod
    def get_effects(cls, op: Operation) -> Effects:
        return MemoryAllocEffect.get_effects(op) if is_memref(op.results[0].type) else frozenset()


class ConstantOp(TensorOp):
    name = "arith.constant"
    traits = traits_def(_ConstantEffects())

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

    @property
    def pattern(self) -> Pattern:
        return Pattern.HOST if self.array.ndim else Pattern.SCALAR

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        attributes = parser.parse_optional_attr_dict()
        op = cls(parser.parse_attribute())
        op.attributes = attributes
        return op

    def print(self, printer: Printer) -> None:
        write(printer, self.attributes, " ", self.value)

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


AddfOp = declare(_FloatBinaryOp, "AddfOp", "arith.addf", function="add")
SubfOp = declare(_FloatBinaryOp, "SubfOp", "arith.subf", function="sub")
MulfOp = declare(_FloatBinaryOp, "MulfOp", "arith.mulf", function="mul")
DivfOp = declare(_FloatBinaryOp, "DivfOp", "arith.divf", function="div")
RemfOp = declare(_FloatBinaryOp, "RemfOp", "arith.remf", function="mod")
MaximumfOp = declare(_FloatBinaryOp, "MaximumfOp", "arith.maximumf", function="maxf")
MinimumfOp = declare(_FloatBinaryOp, "MinimumfOp", "arith.minimumf", function="minf")
MaxnumfOp = declare(_FloatBinaryOp, "MaxnumfOp", "arith.maxnumf", function="maxnumf")
MinnumfOp = declare(_FloatBinaryOp, "MinnumfOp", "arith.minnumf", function="minnumf")
NegfOp = declare(FloatOp, "NegfOp", "arith.negf", function="negf", ARITY=1)
AddiOp = declare(_IntBinaryOp, "AddiOp", "arith.addi", function="add", PROPERTIES=OVERFLOW)
SubiOp = declare(_IntBinaryOp, "SubiOp", "arith.subi", function="sub", PROPERTIES=OVERFLOW)
MuliOp = declare(_IntBinaryOp, "MuliOp", "arith.muli", function="mul", PROPERTIES=OVERFLOW)
DivSIOp = declare(_IntBinaryOp, "DivSIOp", "arith.divsi", function="div", PROMISES=EXACT)
DivUIOp = declare(_IntBinaryOp, "DivUIOp", "arith.divui", function="div_unsigned", PROMISES=EXACT)
CeilDivSIOp = declare(_IntBinaryOp, "CeilDivSIOp", "arith.ceildivsi", function="ceildivsi")
CeilDivUIOp = declare(_IntBinaryOp, "CeilDivUIOp", "arith.ceildivui", function="ceildivui")
FloorDivSIOp = declare(_IntBinaryOp, "FloorDivSIOp", "arith.floordivsi", function="floordivsi")
RemSIOp = declare(_IntBinaryOp, "RemSIOp", "arith.remsi", function="mod")
RemUIOp = declare(_IntBinaryOp, "RemUIOp", "arith.remui", function="modui")
MaxSIOp = declare(_IntBinaryOp, "MaxSIOp", "arith.maxsi", function="max_signed")
MinSIOp = declare(_IntBinaryOp, "MinSIOp", "arith.minsi", function="min_signed")
MaxUIOp = declare(_IntBinaryOp, "MaxUIOp", "arith.maxui", function="max_unsigned")
MinUIOp = declare(_IntBinaryOp, "MinUIOp", "arith.minui", function="min_unsigned")
AndIOp = declare(_IntBinaryOp, "AndIOp", "arith.andi", function="vand")
OrIOp = declare(_IntBinaryOp, "OrIOp", "arith.ori", function="vor")
XOrIOp = declare(_IntBinaryOp, "XOrIOp", "arith.xori", function="vxor")
ShLIOp = declare(_IntBinaryOp, "ShLIOp", "arith.shli", function="shli", PROPERTIES=OVERFLOW)
ShRSIOp = declare(_IntBinaryOp, "ShRSIOp", "arith.shrsi", function="shrsi", PROMISES=EXACT)
ShRUIOp = declare(_IntBinaryOp, "ShRUIOp", "arith.shrui", function="shrui", PROMISES=EXACT)
MulSIExtendedOp = declare(WideProductOp, "MulSIExtendedOp", "arith.mulsi_extended", UNSIGNED=False)
MulUIExtendedOp = declare(WideProductOp, "MulUIExtendedOp", "arith.mului_extended", UNSIGNED=True)


class AddUIExtendedOp(TwoResultOp):
    """The sum, and its carry."""

    name, SECOND = "arith.addui_extended", i1

    def formula(self, *ins: Term) -> tuple[Term, Term]:
        x, y = ins
        if x.element.is_bool:
            return x ^ y, x & y
        return (total := x + y), total.apply("vult", x)


class _ComparisonOp(ArithOp):
    ARITY = 2
    KIND: ClassVar[TypeFamily]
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
        write(printer, " : ", types[:2] if is_shaped(types[0]) else types[2:])

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        super().verify_types(ins[1:], result)
        if ins[0] != i1:
            verify_type(ins[0], i1 if is_memref(result) else with_element(result, i1))


Arith = Dialect(
    "arith",
    [
        *(AddUIExtendedOp, AddfOp, AddiOp, AndIOp, BitcastOp, CeilDivSIOp, CeilDivUIOp, CmpfOp),
        *(CmpiOp, ConstantOp, DivSIOp, DivUIOp, DivfOp, ExtFOp, ExtSIOp, ExtUIOp, FPToSIOp),
        *(FPToUIOp, FloorDivSIOp, IndexCastOp, IndexCastUIOp, MaxSIOp, MaxUIOp, MaximumfOp),
        *(MaxnumfOp, MinSIOp, MinUIOp, MinimumfOp, MinnumfOp, MulSIExtendedOp, MulUIExtendedOp),
        *(MulfOp, MuliOp, NegfOp, OrIOp, RemSIOp, RemUIOp, RemfOp, SIToFPOp, SelectOp, ShLIOp),
        *(ShRSIOp, ShRUIOp, SubfOp, SubiOp, TruncFOp, TruncIOp, UIToFPOp, XOrIOp),
    ],
    [FastMathAttr, OverflowAttr],
)
