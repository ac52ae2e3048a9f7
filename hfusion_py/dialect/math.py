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
from hfusion_py.dialect.syntax import dialect_of, parse_two_types
from hfusion_py.dialect.types import scalar_type, with_element
from hfusion_py.numerics.elements import F64
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode


class _UnaryOp(FloatOp):
    ARITY = 1


class AbsFOp(_UnaryOp):
    name, function = "math.absf", "abs"


class AcosOp(_UnaryOp):
    name, function = "math.acos", "acos"


class AcoshOp(_UnaryOp):
    name, function = "math.acosh", "acosh"


class AsinOp(_UnaryOp):
    name, function = "math.asin", "asin"


class AsinhOp(_UnaryOp):
    name, function = "math.asinh", "asinh"


class AtanOp(_UnaryOp):
    name, function = "math.atan", "atan"


class AtanhOp(_UnaryOp):
    name, function = "math.atanh", "atanh"


class CeilOp(_UnaryOp):
    name, function = "math.ceil", "ceil"


class CosOp(_UnaryOp):
    name, function = "math.cos", "cos"


class CoshOp(_UnaryOp):
    name, function = "math.cosh", "cosh"


class ErfOp(_UnaryOp):
    name, function = "math.erf", "erf"


class ExpOp(_UnaryOp):
    name, function = "math.exp", "exp"


class Exp2Op(_UnaryOp):
    name, function = "math.exp2", "exp2"


class ExpM1Op(_UnaryOp):
    name, function = "math.expm1", "expm1"


class FloorOp(_UnaryOp):
    name, function = "math.floor", "floor"


class LogOp(_UnaryOp):
    name, function = "math.log", "log"


class Log10Op(_UnaryOp):
    name, function = "math.log10", "log10"


class Log1pOp(_UnaryOp):
    name, function = "math.log1p", "log1p"


class Log2Op(_UnaryOp):
    name, function = "math.log2", "log2"


class RoundOp(_UnaryOp):
    name, function = "math.round", "round"


class RsqrtOp(_UnaryOp):
    name, function = "math.rsqrt", "rsqrt"


class SinOp(_UnaryOp):
    name, function = "math.sin", "sin"


class SinhOp(_UnaryOp):
    name, function = "math.sinh", "sinh"


class SqrtOp(_UnaryOp):
    name, function = "math.sqrt", "sqrt"


class TanOp(_UnaryOp):
    name, function = "math.tan", "tan"


class TanhOp(_UnaryOp):
    name, function = "math.tanh", "tanh"


class Atan2Op(FloatOp):
    name, function = "math.atan2", "atan2"
    ARITY = 2


class CopySignOp(FloatOp):
    name, function = "math.copysign", "copysign"
    ARITY = 2


class PowFOp(FloatOp):
    name, function = "math.powf", "powf"
    ARITY = 2


class AbsIOp(IntOp):
    name, function = "math.absi", "absi"
    ARITY = 1


class IPowIOp(IntOp):
    name, function = "math.ipowi", "powi"
    ARITY = 2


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
