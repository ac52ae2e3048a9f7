"""The `math` dialect, on scalars and on tensors.

As in `arith`, these are not xDSL's classes: each states its meaning through `expand`.
"""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import i1
from xdsl.ir import Attribute, Dialect
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from hfusion_py.dialect.base.arith_style import FASTMATH, FloatOp, FormulaOp, IntOp
from hfusion_py.dialect.base.checks import FLOAT, INT, verify_type
from hfusion_py.dialect.base.elementwise import V
from hfusion_py.dialect.base.syntax import declare, parse_two_types, write
from hfusion_py.dialect.base.two_results import TwoResultOp
from hfusion_py.dialect.types import scalar_type, with_element
from hfusion_py.dialect.upstream.arith import ConstantOp
from hfusion_py.numerics import formulas
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode
from hfusion_py.numerics.terms import Term


class _UnaryOp(FloatOp):
    ARITY = 1


AbsFOp = declare(_UnaryOp, "AbsFOp", "math.absf", function="abs")
AcosOp = declare(_UnaryOp, "AcosOp", "math.acos", function="acos")
AcoshOp = declare(_UnaryOp, "AcoshOp", "math.acosh", function="acosh")
AsinOp = declare(_UnaryOp, "AsinOp", "math.asin", function="asin")
AsinhOp = declare(_UnaryOp, "AsinhOp", "math.asinh", function="asinh")
AtanOp = declare(_UnaryOp, "AtanOp", "math.atan", function="atan")
AtanhOp = declare(_UnaryOp, "AtanhOp", "math.atanh", function="atanh")
CeilOp = declare(_UnaryOp, "CeilOp", "math.ceil", function="ceil")
CosOp = declare(_UnaryOp, "CosOp", "math.cos", function="cos")
CoshOp = declare(_UnaryOp, "CoshOp", "math.cosh", function="cosh")
ErfOp = declare(_UnaryOp, "ErfOp", "math.erf", function="erf")
ExpOp = declare(_UnaryOp, "ExpOp", "math.exp", function="exp")
Exp2Op = declare(_UnaryOp, "Exp2Op", "math.exp2", function="exp2")
ExpM1Op = declare(_UnaryOp, "ExpM1Op", "math.expm1", function="expm1")
FloorOp = declare(_UnaryOp, "FloorOp", "math.floor", function="floor")
LogOp = declare(_UnaryOp, "LogOp", "math.log", function="log")
Log10Op = declare(_UnaryOp, "Log10Op", "math.log10", function="log10")
Log1pOp = declare(_UnaryOp, "Log1pOp", "math.log1p", function="log1p")
Log2Op = declare(_UnaryOp, "Log2Op", "math.log2", function="log2")
RoundOp = declare(_UnaryOp, "RoundOp", "math.round", function="round")
RsqrtOp = declare(_UnaryOp, "RsqrtOp", "math.rsqrt", function="rsqrt")
SinOp = declare(_UnaryOp, "SinOp", "math.sin", function="sin")
SinhOp = declare(_UnaryOp, "SinhOp", "math.sinh", function="sinh")
SqrtOp = declare(_UnaryOp, "SqrtOp", "math.sqrt", function="sqrt")
TanOp = declare(_UnaryOp, "TanOp", "math.tan", function="tan")
TanhOp = declare(_UnaryOp, "TanhOp", "math.tanh", function="tanh")
Atan2Op = declare(FloatOp, "Atan2Op", "math.atan2", function="atan2", ARITY=2)
CopySignOp = declare(FloatOp, "CopySignOp", "math.copysign", function="copysign", ARITY=2)
PowFOp = declare(FloatOp, "PowFOp", "math.powf", function="powf", ARITY=2)
FmaOp = declare(FloatOp, "FmaOp", "math.fma", function="fma", ARITY=3)
AbsIOp = declare(IntOp, "AbsIOp", "math.absi", function="absi", ARITY=1)
IPowIOp = declare(IntOp, "IPowIOp", "math.ipowi", function="powi", ARITY=2)


class _RoundingOp(_UnaryOp):
    MODE: ClassVar[RoundMode]

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        return emit.cast(ins[0], self.element, CastRule(self.MODE))


class RoundEvenOp(_RoundingOp):
    name, MODE = "math.roundeven", RoundMode.RINT


class TruncOp(_RoundingOp):
    name, MODE = "math.trunc", RoundMode.TRUNC


class FPowIOp(FloatOp):
    name = "math.fpowi"
    ARITY = 2

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        exponent: Term | int = Term(emit, ins[1])
        if isinstance(given := self.ins[1].owner, ConstantOp) and not given.array.ndim:
            exponent = -int(given.array) if given.array.dtype == bool else int(given.array)
        power: V = formulas.whole_power(Term(emit, ins[0]), exponent).value
        return power

    @classmethod
    def parse_types(cls, parser: Parser) -> Sequence[Attribute]:
        base, exponent = parse_two_types(parser, ",")
        return base, exponent, base

    def print_types(self, printer: Printer) -> None:
        write(printer, " : ", self.operand_types)

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        super().verify_types(ins[:1], result)
        INT.verify(ins[1])
        verify_type(ins[1], with_element(result, scalar_type(ins[1])))


def _formula_op(
    class_name: str, name: str, formula: formulas.Formula, **members: object
) -> type[FormulaOp]:
    flags = {} if "KIND" in members else FASTMATH
    return declare(FormulaOp, class_name, name, FORMULA=formula, PROPERTIES=flags, **members)


CbrtOp = _formula_op("CbrtOp", "math.cbrt", formulas.cbrt)
ErfcOp = _formula_op("ErfcOp", "math.erfc", formulas.erfc)
IsNanOp = _formula_op("IsNanOp", "math.isnan", formulas.is_nan, RESULTS=(i1,))
IsInfOp = _formula_op("IsInfOp", "math.isinf", formulas.is_inf, RESULTS=(i1,))
IsFiniteOp = _formula_op("IsFiniteOp", "math.isfinite", formulas.is_finite, RESULTS=(i1,))
IsNormalOp = _formula_op("IsNormalOp", "math.isnormal", formulas.is_normal, RESULTS=(i1,))
CtPopOp = _formula_op("CtPopOp", "math.ctpop", formulas.count_ones, KIND=INT)
CountLeadingZerosOp = _formula_op(
    "CountLeadingZerosOp", "math.ctlz", formulas.count_leading_zeros, KIND=INT
)
CountTrailingZerosOp = _formula_op(
    "CountTrailingZerosOp", "math.cttz", formulas.count_trailing_zeros, KIND=INT
)


class ClampFOp(FormulaOp):
    """`math.clampf %x to [%low, %high] : type`"""

    name, FORMULA, ARITY, PROPERTIES = "math.clampf", formulas.clamp, 3, FASTMATH

    @classmethod
    def parse_operands(
        cls, parser: Parser, properties: dict[str, Attribute]
    ) -> list[UnresolvedOperand]:
        name, square = parser.parse_unresolved_operand(), parser.Delimiter.SQUARE
        parser.parse_keyword("to")
        return [name, *parser.parse_comma_separated_list(square, parser.parse_unresolved_operand)]

    def print_operands(self, printer: Printer) -> None:
        write(printer, self.ins[0], " to [", self.ins[1:], "]")


class SinCosOp(TwoResultOp):
    name, ARITY, KIND = "math.sincos", 1, FLOAT

    def formula(self, *ins: Term) -> tuple[Term, Term]:
        return ins[0].apply("sin"), ins[0].apply("cos")


Math = Dialect(
    "math",
    [
        *(AbsFOp, AbsIOp, AcosOp, AcoshOp, AsinOp, AsinhOp, Atan2Op, AtanOp, AtanhOp, CbrtOp),
        *(CeilOp, ClampFOp, CopySignOp, CosOp, CoshOp, CountLeadingZerosOp, CountTrailingZerosOp),
        *(CtPopOp, ErfOp, ErfcOp, Exp2Op, ExpM1Op, ExpOp, FPowIOp, FloorOp, FmaOp, IPowIOp),
        *(IsFiniteOp, IsInfOp, IsNanOp, IsNormalOp, Log10Op, Log1pOp, Log2Op, LogOp, PowFOp),
        *(RoundEvenOp, RoundOp, RsqrtOp, SinCosOp, SinOp, SinhOp, SqrtOp, TanOp, TanhOp, TruncOp),
    ],
)
