"""The functions that `numerics` writes as formulas on the function table."""

from collections.abc import Callable

from hfusion_py.frontend.builder.function import FunctionBuilder
from hfusion_py.frontend.builder.values import Value, constant
from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.elements import Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.terms import Term


class _ValueEmitter:
    def __init__(self, builder: FunctionBuilder) -> None:
        self._builder = builder

    def element(self, value: Value) -> Element:
        return value.element

    def constant(self, number: float, element: Element) -> Value:
        return constant(self._builder, scalar(number, element))

    def apply(self, function: str, *operands: Value) -> Value:
        return operands[0].apply(function, *operands[1:])

    def cast(self, value: Value, to: Element, rule: CastRule) -> Value:
        source = value.bitcast(value.element.unsigned_dtype) if rule.from_unsigned else value
        dtype = to.unsigned_dtype if rule.to_unsigned else to.dtype
        return source.cast(dtype, rule.mode, rule.saturate).bitcast(to.dtype)

    def bitcast(self, value: Value, to: Element) -> Value:
        return value.bitcast(to.dtype)


def on_values(formula: Callable[..., Term]) -> Callable[..., Value]:
    """The formula as a function of values, which must not be unsigned."""

    def applied(*operands: Value) -> Value:
        emitter = _ValueEmitter(operands[0].builder)
        result: Value = formula(*(Term(emitter, operand) for operand in operands)).value
        return result

    return applied
