"""The `math` dialect, on scalars and on tensors."""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.ir import Attribute
from xdsl.parser import Parser
from xdsl.printer import Printer

from hfusion_py.dialect.arith_base import (
    FASTMATH,
    FLOAT,
    INT,
    FloatOp,
    IntOp,
    UniformOp,
    verify_type,
)
from hfusion_py.dialect.elementwise import V, convert
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.syntax import declare, dialect_of, parse_two_types
from hfusion_py.dialect.types import scalar_type, with_element
from hfusion_py.numerics.elements import F64
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode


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
        # The exponent must convert exactly, or a negative base would lose its sign.
        if emit.element(ins[1]).bits > 32:
            hint = "narrow the exponent to i32 with arith.trunci"
            raise error_at(self, f"{self.name} with a 64-bit exponent is not supported", hint)
        power = emit.apply("powf", *(convert(emit, value, F64) for value in ins))
        return convert(emit, power, self.element)

    @classmethod
    def parse_types(cls, parser: Parser) -> Sequence[Attribute]:
        base, exponent = parse_two_types(parser, ",")
        return base, exponent, base

    def print_types(self, printer: Printer) -> None:
        printer.print_string(" : ")
        printer.print_list(self.operand_types, printer.print_attribute)

    def verify_types(self, ins: Sequence[Attribute], result: Attribute) -> None:
        super().verify_types(ins[:1], result)
        INT.verify(ins[1])
        verify_type(ins[1], with_element(result, scalar_type(ins[1])))


class _UnsupportedOp(UniformOp):
    """Read and printed, but no sequence of primitive steps gives its exact value."""

    ARITY = 1
    INSTEAD: ClassVar[str | None] = None

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        raise error_at(self, f"{self.name} is not supported", self.INSTEAD)


class FmaOp(_UnsupportedOp):
    name = "math.fma"
    ARITY, KIND, PROPERTIES = 3, FLOAT, FASTMATH
    INSTEAD = "write arith.mulf and arith.addf, which round twice"


class CbrtOp(_UnsupportedOp):
    name = "math.cbrt"
    KIND, PROPERTIES = FLOAT, FASTMATH
    INSTEAD = "for positive values, write math.powf"


class CountLeadingZerosOp(_UnsupportedOp):
    name, KIND = "math.ctlz", INT


class CountTrailingZerosOp(_UnsupportedOp):
    name, KIND = "math.cttz", INT


class CtPopOp(_UnsupportedOp):
    name, KIND = "math.ctpop", INT


Math = dialect_of("math", globals())
