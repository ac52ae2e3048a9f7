"""The element-wise `hfusion` ops beyond the core: tests of floats, special functions and fma."""

from collections.abc import Sequence

from xdsl.dialects.builtin import f64, i1, i8
from xdsl.ir import Attribute, Operation
from xdsl.parser import Parser, UnresolvedOperand
from xdsl.printer import Printer

from hfusion_py.dialect.attributes import TernaryFnAttr, TypeFnAttr
from hfusion_py.dialect.base.arith_style import FormulaOp
from hfusion_py.dialect.base.checks import FLOAT, TypeFamily, verify_condition
from hfusion_py.dialect.base.elementwise import V
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import FunctionOp
from hfusion_py.dialect.base.syntax import declare, write
from hfusion_py.dialect.base.two_results import WideProductOp
from hfusion_py.numerics import formulas
from hfusion_py.numerics.emitter import Emitter

NARROW_FLOAT = TypeFamily("floats of up to 32 bits", lambda t: FLOAT.holds(t) and t != f64)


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
        write(printer, " : ", self.operand_types, " -> ", self.results[0].type)


IsNanOp = declare(ArrowOp, "IsNanOp", "hfusion.isnan", FORMULA=formulas.is_nan, RESULTS=(i1,))
IsInfOp = declare(ArrowOp, "IsInfOp", "hfusion.isinf", FORMULA=formulas.is_inf, RESULTS=(i1,))
IsFiniteOp = declare(
    ArrowOp, "IsFiniteOp", "hfusion.isfinite", FORMULA=formulas.is_finite, RESULTS=(i1,)
)
ErfInvOp = declare(
    ArrowOp, "ErfInvOp", "hfusion.erfinv", FORMULA=formulas.erfinv, KIND=NARROW_FLOAT
)
BesselI0Op = declare(
    ArrowOp, "BesselI0Op", "hfusion.cyl_bessel_i0", FORMULA=formulas.bessel_i0, KIND=NARROW_FLOAT
)
NextAfterOp = declare(
    ArrowOp, "NextAfterOp", "hfusion.nextafter", FORMULA=formulas.next_after, ARITY=2
)
MulExtOp = declare(WideProductOp, "MulExtOp", "hfusion.mulext", UNSIGNED=False)
MulExtUIOp = declare(WideProductOp, "MulExtUIOp", "hfusion.mulextui", UNSIGNED=True)


class SignBitOp(ArrowOp):
    """The vendor's tools read only its generic form."""

    name, FORMULA, RESULTS = "hfusion.signbit", formulas.sign_bit, (i1, i8)
    print = Operation.print


class HypotOp(ArrowOp):
    name, FORMULA = "hfusion.hypot", formulas.hypot

    def verify_arity(self) -> None:
        if len(self.ins) not in (2, 3):
            raise Invalid(f"takes 2 or 3 inputs, not {len(self.ins)}")


class ElemwiseTernaryOp(FunctionOp):
    """`fma` is `x * y + z`, rounded once. `select` is `x ? y : z`, and does not convert `x`."""

    name = "hfusion.elemwise_ternary"
    ARITY = 3
    PROPERTIES = {"fun": TernaryFnAttr, "cast": TypeFnAttr}
    DEFAULTS = {"fun": "fma", "cast": "cast_signed"}
    ALIASES = {"ternary_fn": "fun"}

    def expand(self, emit: Emitter[V], ins: Sequence[V]) -> V:
        if self.fun == "select" and not self.element.is_bool:
            return emit.apply("select", ins[0], *self.converted(emit, ins[1:]))
        return super().expand(emit, ins)

    def verify_elements(self, ins: Sequence[Attribute], out: Attribute) -> None:
        if self.fun == "select" and out != i1:
            verify_condition(ins[0])
            ins = ins[1:]
        super().verify_elements(ins, out)
