"""Element-wise ops whose meaning is one of `numerics.formulas`."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import f64, i1, i8
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from hfusion_py.dialect.arith_base import FLOAT, ArithOp, TypeFamily, verify_type
from hfusion_py.dialect.elementwise import V
from hfusion_py.dialect.faults import Invalid
from hfusion_py.dialect.types import scalar_type, with_element
from hfusion_py.numerics import formulas
from hfusion_py.numerics.emitter import Emitter
from hfusion_py.numerics.terms import Term

NARROW_FLOAT = TypeFamily("floats of up to 32 bits", lambda t: FLOAT.holds(t) and t != f64)


class FormulaOp(ArithOp):
    ARITY = 1
    KIND: ClassVar[TypeFamily] = FLOAT
    FORMULA: ClassVar[formulas.Formula]
    RESULTS: ClassVar[tuple[Attribute, ...]] = ()
    """The element types that the result may have, if not that of the operands."""

    def __init__(self, *ins: SSAValue) -> None:
        super().__init__(operands=ins, result_types=[self.usual_result(ins[0].type)])

    @classmethod
    def usual_result(cls, operand: Attribute) -> Attribute:
        return with_element(operand, cls.RESULTS[0]) if cls.RESULTS else operand

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        term = type(self).FORMULA(*(Term(emit, value) for value in ins))
        result: V = term.to(self.element).value
        return result

    @classmethod
    def parse_types(cls, parser: Parser) -> Sequence[Attribute]:
        *ins, result = super().parse_types(parser)
        return *ins, cls.usual_result(result)

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        self.KIND.verify(ins[0])
        super().verify_types(ins, ins[0])
        if (scalar := scalar_type(result)) in self.RESULTS:
            verify_type(result, with_element(ins[0], scalar))
        else:
            verify_type(result, self.usual_result(ins[0]))


class ArrowOp(FormulaOp):
    """`name %x, %y : type, type -> type`"""

    @classmethod
    def parse_operands(
        cls, parser: Parser, properties: dict[str, Attribute]
    ) -> list[UnresolvedOperand]:
        plain = parser.Delimiter.NONE
        return parser.parse_comma_separated_list(plain, parser.parse_unresolved_operand)

    @classmethod
    def parse_types(cls, parser: Parser) -> Sequence[Attribute]:
        parser.parse_punctuation(":")
        ins = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_type)
        parser.parse_punctuation("->")
        return *ins, parser.parse_type()

    def print_types(self, printer: Printer) -> None:
        printer.print_string(" : ")
        printer.print_list(self.operand_types, printer.print_attribute)
        printer.print_string(" -> ")
        printer.print_attribute(self.results[0].type)


class IsNanOp(ArrowOp):
    name, FORMULA, RESULTS = "hfusion.isnan", formulas.is_nan, (i1,)


class IsInfOp(ArrowOp):
    name, FORMULA, RESULTS = "hfusion.isinf", formulas.is_inf, (i1,)


class IsFiniteOp(ArrowOp):
    name, FORMULA, RESULTS = "hfusion.isfinite", formulas.is_finite, (i1,)


class SignBitOp(ArrowOp):
    """The vendor's tools read only its generic form."""

    name, FORMULA, RESULTS = "hfusion.signbit", formulas.sign_bit, (i1, i8)
    print = Operation.print


class ErfInvOp(ArrowOp):
    name, FORMULA, KIND = "hfusion.erfinv", formulas.erfinv, NARROW_FLOAT


class BesselI0Op(ArrowOp):
    name, FORMULA, KIND = "hfusion.cyl_bessel_i0", formulas.bessel_i0, NARROW_FLOAT


class NextAfterOp(ArrowOp):
    name, FORMULA, ARITY = "hfusion.nextafter", formulas.next_after, 2


class HypotOp(ArrowOp):
    name, FORMULA = "hfusion.hypot", formulas.hypot

    def verify_arity(self) -> None:
        if len(self.ins) not in (2, 3):
            raise Invalid(f"takes 2 or 3 inputs, not {len(self.ins)}")
