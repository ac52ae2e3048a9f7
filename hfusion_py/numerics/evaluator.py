"""The emitter that computes at once, with numpy."""

from hfusion_py.numerics import casts
from hfusion_py.numerics.elements import BY_DTYPE, Array, Element
from hfusion_py.numerics.emitter import CastRule, Emitter
from hfusion_py.numerics.functions import evaluate


class ArrayEmitter(Emitter[Array]):
    """Values are arrays that broadcast together; a scalar is a 0-d array."""

    def element(self, value: Array) -> Element:
        return BY_DTYPE[value.dtype]

    def constant(self, number: int | float, element: Element) -> Array:
        return casts.scalar(number, element)

    def apply(self, function: str, *operands: Array) -> Array:
        return evaluate(function, *operands)

    def cast(self, value: Array, to: Element, rule: CastRule) -> Array:
        return casts.cast(value, to, rule)

    def bitcast(self, value: Array, to: Element) -> Array:
        return casts.bitcast(value, to)
