"""How a reduction holds and combines its partial results."""

from dataclasses import dataclass

from hfusion_py.backends.native import casts, floats, maps
from hfusion_py.backends.native.ir import Function, Value, select
from hfusion_py.numerics.elements import Element
from hfusion_py.numerics.reductions import identity

_EXTREMES = {
    "maxf": ("smax", True),
    "minf": ("smin", False),
    "maxnumf": ("smax", False),
    "minnumf": ("smin", True),
}
"""For each, what combines integers that are ordered as the floats are, and whether NaN is last."""


def _ordered(bits: Value) -> Value:
    """Turns a float's bits into an integer of the same order, and back."""
    return bits ^ (bits >> bits.type.bits - 1).op("lshr", 1)


@dataclass(frozen=True)
class Accumulator:
    function: str
    element: Element
    is_long: bool
    """Whether a float sum or product has so many terms that it is held in f64."""

    def start(self, code: Function, lanes: int) -> Value:
        value = identity(self.function, self.element)
        return self.enter(casts.constant(code, value, self.element, lanes))

    def enter(self, x: Value) -> Value:
        """An element as a partial result."""
        if self.element.is_int:
            return x
        x = casts.widen(x, self.element)
        if self.function not in _EXTREMES:
            return x.resize(64) if self.is_long or self.function == "mul" else x
        least = 1 << x.type.bits - 1
        nan = least - 1 if _EXTREMES[self.function][1] else least
        return select(floats.is_nan(x), nan, _ordered(x.as_ints()))

    def combine(self, x: Value, y: Value) -> Value:
        if self.element.is_int:
            return maps.apply(self.function, self.element, x, y)
        if self.function in _EXTREMES:
            return x.intrinsic(_EXTREMES[self.function][0], y)
        return maps.ON_FLOATS[self.function](x, y)

    def across_lanes(self, x: Value) -> Value:
        """Leaves the combination of all lanes in each."""
        distance = lanes = x.type.lanes
        while distance := distance // 2:
            x = self.combine(x, x.shuffle([lane ^ distance for lane in range(lanes)]))
        return x

    def leave(self, x: Value) -> Value:
        """A result as an element."""
        if self.element.is_int:
            return x
        x = _ordered(x).as_floats() if self.function in _EXTREMES else x
        return casts.narrow(x, self.element)
