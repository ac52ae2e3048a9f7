"""The emitter whose steps are the scalar ops of arith and math."""

from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import IntegerAttr, UnregisteredOp, i32
from xdsl.ir import Attribute, Operation, SSAValue

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.arith_style import UniformOp
from hfusion_py.dialect.ops_by_function import SCALAR_OPS
from hfusion_py.dialect.types import INDEX, element_of, mlir_type
from hfusion_py.dialect.upstream import arith, math
from hfusion_py.dialect.upstream.arith_casts import ROUNDING_MODES
from hfusion_py.numerics.elements import I64, Element
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode

_ROUNDING_OPS: dict[RoundMode, type[UniformOp]] = {
    RoundMode.RINT: math.RoundEvenOp,
    RoundMode.ROUND: math.RoundOp,
    RoundMode.FLOOR: math.FloorOp,
    RoundMode.CEIL: math.CeilOp,
    RoundMode.TRUNC: math.TruncOp,
}
_ON_BITS = {"add": "vor", "max_signed": "vor", "min_signed": "vand"}


class ScalarEmitter(Emitter[SSAValue]):
    def __init__(self, add: Callable[[Operation], SSAValue]) -> None:
        """`add` puts an op in its place, and gives its result."""
        self.add = add

    def element(self, value: SSAValue) -> Element:
        return element_of(value.type)

    def constant(self, number: int | float, element: Element) -> SSAValue:
        return self.add(arith.ConstantOp.of(number, element))

    def bitcast(self, value: SSAValue, to: Element) -> SSAValue:
        return self.add(arith.BitcastOp(value, mlir_type(to)))

    def apply(self, function: str, *operands: SSAValue) -> SSAValue:
        if function == "select":
            return self.add(arith.SelectOp(*operands))
        operands = tuple(map(self._sized, operands))
        element = self.element(operands[0])
        if element.is_bool:
            function = _ON_BITS.get(function, function)
        if op_type := SCALAR_OPS.get((function, element.is_float)):
            return self.add(op_type(*operands))
        if function in hfusion.CompareFnAttr.CHOICES:
            return self._compare(function[1:], element, *operands)
        return self._compose(function, element, operands)

    def _sized(self, value: SSAValue) -> SSAValue:
        return self.add(arith.IndexCastOp(value, mlir_type(I64))) if value.type == INDEX else value

    def _compare(self, relation: str, element: Element, a: SSAValue, b: SSAValue) -> SSAValue:
        if element.is_float:
            return self.add(arith.CmpfOp(a, b, "une" if relation == "ne" else f"o{relation}"))
        if relation not in arith.CmpiOp.PREDICATES:
            relation = ("u" if element.is_bool else "s") + relation
        return self.add(arith.CmpiOp(a, b, relation))

    def _compose(self, function: str, element: Element, operands: Sequence[SSAValue]) -> SSAValue:
        """The functions that have no op of their own in arith or math."""
        apply, x, y = self.apply, operands[0], operands[-1]

        def number(value: int) -> SSAValue:
            return self.constant(value, element)

        def sign() -> SSAValue:
            negative = apply("select", apply("vlt", x, number(0)), number(-1), number(0))
            return apply("select", apply("vgt", x, number(0)), number(1), negative)

        recipes: dict[str, Callable[[], SSAValue]] = {
            "relu": lambda: apply("maxf" if element.is_float else "max_signed", x, number(0)),
            "rec": lambda: apply("div", number(1), x),
            "vnot": lambda: apply("vxor", x, number(-1)),
            "square": lambda: apply("mul", x, x),
            "divfhp": lambda: apply("div", x, y),
            "nearbyint": lambda: self.add(math.RoundEvenOp(x)),
            "ilogb": lambda: apply("floor", apply("log2", apply("abs", x))),
            "ldexp": lambda: apply("mul", x, apply("exp2", y)),
            "sign": sign,
        }
        if function in recipes:
            return recipes[function]()
        vendor_op = UnregisteredOp.with_name(f"mathExt.{function}")
        return self.add(vendor_op.create(operands=operands, result_types=[x.type]))

    def cast(self, value: SSAValue, to: Element, rule: CastRule) -> SSAValue:
        value, source, type = self._sized(value), self.element(value), mlir_type(to)
        if to.is_bool and not source.is_bool:
            return self.apply("vne", value, self.constant(0, source))
        if source.is_float and (to.is_int or to == source) and rule.mode in _ROUNDING_OPS:
            value = self.add(_ROUNDING_OPS[rule.mode](value))
        if to == source:
            return value
        unsigned = rule.from_unsigned or rule.to_unsigned or source.is_bool
        conversion = _conversion(source, to, unsigned)(value, type)
        modes = list(ROUNDING_MODES.values())
        if isinstance(conversion, arith.TruncFOp) and rule.mode in modes[1:]:
            conversion.properties["roundingmode"] = IntegerAttr(modes.index(rule.mode), i32)
        return self.add(conversion)


def _conversion(
    source: Element, to: Element, unsigned: bool
) -> Callable[[SSAValue, Attribute], Operation]:
    if source.is_float and to.is_float:
        return arith.ExtFOp if to.bits > source.bits else arith.TruncFOp
    if source.is_float:
        return arith.FPToUIOp if unsigned else arith.FPToSIOp
    if to.is_float:
        return arith.UIToFPOp if unsigned else arith.SIToFPOp
    if to.bits < source.bits:
        return arith.TruncIOp
    return arith.ExtUIOp if unsigned else arith.ExtSIOp
