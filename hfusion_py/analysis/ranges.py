"""Bounds on the values of a kernel. A float may be NaN as well."""

import math
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

from xdsl.ir import SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec.boxes import MOST_COUNTED
from hfusion_py.numerics.casts import float_format, int_range
from hfusion_py.numerics.elements import Array, Element


class Range(NamedTuple):
    low: float
    high: float

    @staticmethod
    def of_type(element: Element, *, unsigned: bool = False) -> "Range":
        return Range(*int_range(element, unsigned)) if element.is_int else _ANY

    @staticmethod
    def of_array(array: Array) -> "Range":
        numbers = array[array == array]
        return Range(numbers.min().item(), numbers.max().item()) if numbers.size else _ANY

    @property
    def magnitude(self) -> float:
        return max(-self.low, self.high)

    def within(self, other: "Range") -> bool:
        return other.low <= self.low and self.high <= other.high


_ANY = Range(-math.inf, math.inf)


def _spanning(numbers: Iterable[float]) -> Range:
    ordered = sorted(numbers)
    return Range(ordered[0], ordered[-1])


def _corners(formula: Callable[[float, float], float]) -> Callable[[Range, Range], Range]:
    """The range rule of a function that is monotonic in each operand."""
    return lambda x, y: _spanning(formula(a, b) for a in x for b in y)


def _masked(x: Range, y: Range) -> Range:
    return Range(0, min((one.high for one in (x, y) if one.low >= 0), default=math.inf))


def _shrunk(x: Range, y: Range) -> Range:
    """The range of `x` after a division or a right shift by `y`."""
    return Range(min(x.low, 0), max(x.high, 0)) if y.low > 0 else _ANY


_ON_FLOATS: dict[str, Callable[..., Range]] = {
    "maxf": _corners(max),
    "minf": _corners(min),
    "negf": lambda x: Range(-x.high, -x.low),
    "abs": lambda x: Range(0, x.magnitude),
    "relu": lambda x: Range(max(x.low, 0), max(x.high, 0)),
    "select": lambda _, x, y: _spanning([*x, *y]),
    **dict.fromkeys(("floor", "ceil", "nearbyint", "round"), lambda x: _whole(x)),
}
_ON_INTS: dict[str, Callable[..., Range]] = {
    "add": _corners(lambda a, b: a + b),
    "sub": _corners(lambda a, b: a - b),
    "mul": _corners(lambda a, b: a * b),
    "max_signed": _corners(max),
    "min_signed": _corners(min),
    "absi": lambda x: Range(0, x.magnitude),
    "select": _ON_FLOATS["select"],
    "vand": _masked,
    "gcd": lambda x, y: Range(0, max(x.magnitude, y.magnitude)),
    "mod": lambda x, y: Range(0 if x.low >= 0 else 1 - y.high, y.high - 1) if y.low > 0 else _ANY,
    **dict.fromkeys(("div", "floordivsi", "ceildivsi", "shrsi"), _shrunk),
}


def _quotient(x: Range, y: Range) -> Range:
    return _ANY if y.low <= 0 <= y.high else _corners(operator.truediv)(x, y)


def _power(x: Range, y: Range) -> Range:
    if x.low <= 0:
        return _ANY
    return _exponential(_corners(lambda base, exponent: math.log(base) * exponent)(x, y))


def _exponential(x: Range) -> Range:
    return Range(*map(math.exp, x)) if x.high < 700 else _ANY


_ROUNDED: dict[str, Callable[..., Range]] = {
    **{name: _ON_INTS[name] for name in ("add", "sub", "mul")},
    "div": _quotient,
    "rec": lambda x: _quotient(Range(1, 1), x),
    "exp": _exponential,
    "powf": _power,
}
"""Float functions of finite operands (`exp` takes any), before the result is rounded."""
_BOUNDED = {
    **dict.fromkeys(("sin", "cos", "tanh", "erf"), Range(-1, 1)),
    **dict.fromkeys(("asin", "acos", "atan", "atan2"), Range(-math.pi, math.pi)),
}
"""Float functions with these bounds for any operands, before the result is rounded."""


def _is_finite(x: Range) -> bool:
    return all(map(math.isfinite, x))


def _rounded(exact: Range, element: Element, ulps: int = 1) -> Range:
    """Widens the bounds of an exact result by its rounding error, which may be an underflow."""
    digits, least_exponent, greatest = float_format(element)
    low, high = (
        end + sign * (abs(end) * ulps * 2.0 ** (1 - digits) + 2.0**least_exponent)
        for end, sign in zip(exact, (-1, 1), strict=True)
    )
    return Range(low, high) if -greatest <= low and high <= greatest else _ANY


def _of_floats(function: str, element: Element, operands: list[Range]) -> Range:
    if function in _ON_FLOATS:
        return _ON_FLOATS[function](*operands)
    ulps = 4 if function in ("add", "sub", "mul", "div") else 256  # A library's calls err more.
    if function in _ROUNDED and (function == "exp" or all(map(_is_finite, operands))):
        return _rounded(_ROUNDED[function](*operands), element, ulps)
    return _rounded(_BOUNDED[function], element, ulps) if function in _BOUNDED else _ANY


def _whole(x: Range) -> Range:
    low, high = x
    return Range(
        math.floor(low) if math.isfinite(low) else low,
        math.ceil(high) if math.isfinite(high) else high,
    )


def _counted_in(box: vec.Box) -> Range:
    low = high = box.offset if isinstance(box.offset, int) else math.nan
    for size, by in zip(box.sizes, box.strides, strict=True):
        steps = size - 1 if isinstance(size, int) else MOST_COUNTED
        span = steps * by if isinstance(by, int) else math.nan
        low, high = low + min(span, 0), high + max(span, 0)
    return Range(max(-MOST_COUNTED, low), min(MOST_COUNTED, high))  # NaN loses to the bound.


class Ranges:
    """`given` bounds what some buffers hold, and `longest` every dynamic size."""

    def __init__(
        self,
        kernel: vec.KernelOp,
        given: Mapping[SSAValue, Range] | None = None,
        longest: float = math.inf,
    ) -> None:
        self._sizes, self._known, self._longest = kernel.sizes, dict(given or {}), longest
        self.assumed: set[int] = set()
        """The axes whose size was taken to be at most `longest`."""

    def size(self, axis: int) -> float:
        if isinstance(size := self._sizes[axis], int):
            return size
        self.assumed.add(axis)
        return self._longest

    def of(self, value: SSAValue) -> Range:
        """The range of `value`. Callers ask in program order, which keeps the recursion shallow."""
        if value not in self._known:
            found, whole = self._exact(value), Range.of_type(vec.tile_of(value).element)
            self._known[value] = found if found.within(whole) else whole  # Or it may have wrapped.
        return self._known[value]

    def equate(self, new: SSAValue, old: SSAValue) -> None:
        """Gives the range of `old` to `new`, which computes the same by other ops."""
        self._known[new] = self.of(old)

    def _exact(self, value: SSAValue) -> Range:
        match op := value.owner:
            case vec.ConstantOp():
                return Range.of_array(op.array)
            case vec.LoadOp() | vec.LoadBoxOp(box=vec.Box(within=0)):
                return self._known.get(op.buffer, _ANY)
            case vec.BroadcastOp() | vec.CopyOp():
                return self.of(op.source)
            case vec.ScanOp() if op.function in ("maxf", "minf", "max_signed", "min_signed"):
                return self.of(op.source)
            case vec.IotaOp():
                return self._counted(op.view)
            case vec.IotaBoxOp():
                return _counted_in(op.box)
            case vec.CastOp():
                return self._cast(op)
            case vec.MapOp() if op.tile.element.is_float:
                return _of_floats(op.function, op.element, [*map(self.of, op.ins)])
            case vec.MapOp() if op.function in _ON_INTS and not op.tile.element.is_bool:
                return _ON_INTS[op.function](*map(self.of, op.ins))
        return _ANY

    def _counted(self, view: vec.View) -> Range:
        steps = [
            (axis, by) for axis, by in enumerate(view.strides) if by and self._sizes[axis] != 1
        ]
        spans = [max(self.size(axis) - 1, 0) * by for axis, by in steps if isinstance(by, int)]
        if len(spans) < len(steps) or not isinstance(view.offset, int):
            return _ANY
        return Range(*(view.offset + sum(end(span, 0) for span in spans) for end in (min, max)))

    def _cast(self, op: vec.CastOp) -> Range:
        source, to, x = vec.tile_of(op.source).element, op.tile.element, self.of(op.source)
        if to.is_bool:
            return _ANY
        if op.rule.from_unsigned and source.is_int and x.low < 0:
            x = Range.of_type(source, unsigned=True)
        if to.is_float and to != source:
            is_exact = source.is_float and to.bits > source.bits
            return x if is_exact else _rounded(x, to) if _is_finite(x) else _ANY
        if source.is_int:
            is_kept = x.low >= 0 or not op.rule.to_unsigned
            return x if is_kept else _ANY
        if to.is_int:  # NaN gives 0.
            return _ANY if op.rule.to_unsigned else _spanning([*_whole(x), 0])
        return _whole(x)
