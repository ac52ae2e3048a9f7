"""Recipes for the integer functions. Each is exact, even if Div is off by a few ulp."""

from collections.abc import Callable
from functools import partial

from hfusion_py.dialect.vec import Shape
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.numerics.elements import F16, F32, I8, I16, I32, I64
from hfusion_py.numerics.emitter import RoundMode
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.numerics.terms import select
from hfusion_py.targets.instructions import Form

_SIGNED_COMPARE = {"vult": "vlt", "vule": "vle", "vugt": "vgt", "vuge": "vge"}
_UNSIGNED = {"div_unsigned", "ceildivui", "modui", "shrui", "max_unsigned", "min_unsigned"}
_MARGIN = 2.0**-20
"""A relative error that three roundings in f32 stay well below."""


def through_wider(function: str, *operands: Lanes) -> Lanes | None:
    first, element = operands[0], operands[0].element
    if FUNCTIONS[function].is_compare:
        if element not in (I8, I16) or first.builder.has("vlt", element):
            return None
        unsigned = function in _SIGNED_COMPARE
        x, y = (x.to(F16 if element == I8 else F32, unsigned=unsigned) for x in operands)
        return x.apply(_SIGNED_COMPARE.get(function, function), y)
    if element == I8 and function != "gcd":
        first, *rest = (x.to(I16, unsigned=function in _UNSIGNED) for x in operands)
        return first.apply(function, *rest).to(element)
    return None


def flip_sign(x: Lanes) -> Lanes:
    """Flips the sign bit, which maps unsigned order to signed order and back."""
    return x + (1 << x.element.bits - 1)


def _unsigned_compare(function: str, x: Lanes, y: Lanes) -> Lanes:
    return flip_sign(x).apply(function, flip_sign(y))


def _unsigned_extreme(function: str, x: Lanes, y: Lanes) -> Lanes:
    return flip_sign(_unsigned_compare(function, x, y))


def _shift(function: str, x: Lanes, count: Lanes) -> Lanes:
    """Shifts by `count`, clamped to the width, which gives the right result for any count."""
    width = x.element.bits
    count = count.apply("min_unsigned", width)
    form = Form.SCALAR_LAST if count.shape is Shape.SCALAR else Form.TENSORS
    if x.builder.has(function, x.element, form):
        return x.call(function, count)
    if count.constant is not None:
        return _shift_by_arithmetic(function, x, int(count.constant))
    count = count.to(I32, saturate=True)
    if function == "shli":
        return x * select(count.equals(32), 0, -_minus_two_to(count)).to(x.element)
    if x.element == I16:
        scaled = x.to(I32, unsigned=function == "shrui") * -_minus_two_to(-count + 16)
        return scaled.apply(function, 16).to(I16)
    # Up to 16 places, each half is shifted by a multiplication.
    is_long = count > 16
    x = select(is_long, x.apply(function, 16), x)
    factor = -_minus_two_to(select(is_long, count.like(32), 16) - count)
    return x.apply(function, 16) * factor + ((x & 0xFFFF) * factor).apply("shrui", 16)


def _shift_by_arithmetic(function: str, x: Lanes, count: int) -> Lanes:
    """A right shift drops bits, and then scales the 24 or fewer that are left as a float."""
    if function == "shli" or count == 0:
        return x * (1 << count)
    if x.element == I16:
        wide = x.to(I32, unsigned=function == "shrui")
        return _shift_by_arithmetic("shrsi", wide, count).to(I16, saturate=True)
    if function == "shrui":
        return (x >> count) & ((1 << 32 - count) - 1)

    def scaled(part: Lanes) -> Lanes:
        return (part.to(F32) * 2.0**-count).to(I32, RoundMode.FLOOR, saturate=True)

    return scaled(x & -256) + scaled(x & 255) if count < 8 else scaled(x & -256)


def _minus_two_to(count: Lanes) -> Lanes:
    """Computes -(2^count) for a count up to 31, by building the bits of an f32."""
    return ((count + (256 + 127)) << 23).bits_as(F32).to(I32, saturate=True)


def _powi(x: Lanes, y: Lanes) -> Lanes:
    """Squares and multiplies. A2's Power takes a step for each unit of its largest exponent."""
    power = x.like(1)
    for above in range(1, x.element.bits):
        power = power * power
        power = select(y << above < 0, power * x, power)
    return select((y < 0) & ~abs(x).equals(1), 0, power)


def _truncated(x: Lanes) -> Lanes:
    return x.to(I32, RoundMode.TRUNC, saturate=True)


def _short_quotient(x: Lanes, y: Lanes, *, unsigned: bool) -> Lanes:
    """Divides i16 in f32. The margin lifts an exact quotient, and no other, past truncation."""
    dividend = x.to(F32, unsigned=unsigned) * (1 + _MARGIN)
    return _truncated(dividend / y.to(F32, unsigned=unsigned)).to(I16)


def _long_quotient(x: Lanes, y: Lanes) -> Lanes:
    """Divides i32 magnitudes up to 2^31: two f32 underestimates, then a correction of 0 or 1."""
    scale = abs(y.to(F32)).apply("rec") * (1 - _MARGIN)
    quotient = _truncated(abs(x.to(F32)) * scale)
    rest = x - quotient * y
    more = _truncated(abs(rest.to(F32)) * scale)
    return quotient + more + ((rest - more * y - y) >> 31) + 1


def _quotient(x: Lanes, y: Lanes) -> Lanes:
    """Signed division, rounded toward zero. The result is unspecified where y is 0."""
    if x.builder.has("div", x.element):
        negates = y.equals(-1)
        return select(negates, -x, x.call("div", select(negates | y.equals(0), 1, y)))
    if x.element == I64:
        return x / y
    if x.element == I16:
        return _short_quotient(x, y, unsigned=False)
    return _long_quotient(abs(x), abs(y)) * (((x ^ y) >> 31) * 2 + 1)


def _unsigned_quotient(x: Lanes, y: Lanes) -> Lanes:
    if x.element == I16:
        return _short_quotient(x, y, unsigned=True)
    # Half the dividend is not negative, and twice its quotient is at most one too small.
    of_half = _quotient if x.element == I64 or x.builder.has("div", I32) else _long_quotient
    quotient = select(y < 0, 0, of_half(x.apply("shrui", 1), y) * 2)
    return select((x - quotient * y).apply("vuge", y), quotient + 1, quotient)


def _floored(x: Lanes, y: Lanes, quotient: Lanes) -> Lanes:
    return select(~(quotient * y).equals(x) & ((x < 0) ^ (y < 0)), quotient - 1, quotient)


def _ceiled(x: Lanes, y: Lanes, quotient: Lanes) -> Lanes:
    return select((quotient * y).equals(x) | ((x < 0) ^ (y < 0)), quotient, quotient + 1)


def _division(
    divide: Callable[[Lanes, Lanes], Lanes], finish: Callable[[Lanes, Lanes, Lanes], Lanes]
) -> Callable[[Lanes, Lanes], Lanes]:
    return lambda x, y: select(y.equals(0), -1, finish(x, y, divide(x, y)))


def euclid_steps(ratio: float) -> int:
    """How many of Euclid's steps take a divisor below 1 / `ratio` of itself.

    With the nearest multiple taken each time, the Pell numbers 1, 2, 5, 12... shrink slowest.
    """
    steps, previous, pell = 0, 0, 1
    while pell <= ratio * 1.001:  # A quotient near a tie may be rounded the wrong way.
        steps, previous, pell = steps + 1, pell, 2 * pell + previous
    return steps


def euclid(a: Lanes, b: Lanes, magnitude: float) -> Lanes:
    """The gcd or its negative, for operands up to `magnitude`, in a fixed number of steps.

    Any quotient keeps the gcd, so an estimate in f32 serves, even that of a division by zero. One
    that is too large for f32 wastes a step, but saves many more. In the end one operand is 0.
    """
    for _ in range(euclid_steps(magnitude)):
        a, b = b, a - (a.to(F32) / b.to(F32)).to(a.element, saturate=True) * b
    return a + b


def _gcd(x: Lanes, y: Lanes) -> Lanes:
    magnitude = max(x.range.magnitude, y.range.magnitude)
    wide = I32 if magnitude < 2**31 else x.element
    a, b = (one.to(wide, saturate=True) for one in (x, y))
    return abs(euclid(a, b, magnitude)).to(x.element)


RECIPES: dict[str, Callable[..., Lanes]] = {
    "absi": lambda x: x.at_least(-x),
    "relu": lambda x: x.at_least(0),
    "sign": lambda x: x.at_least(-1).at_most(1),
    "rec": lambda x: select(x.equals(0), -1, select(abs(x).equals(1), x, 0)),
    "max_unsigned": partial(_unsigned_extreme, "max_signed"),
    "min_unsigned": partial(_unsigned_extreme, "min_signed"),
    "veq": lambda x, y: (x - y).to(F32).equals(0),
    "vne": lambda x, y: ~x.equals(y),
    # A2 compares i32 only for equality.
    "vle": lambda x, y: x.at_most(y).equals(x),
    "vge": lambda x, y: x.at_least(y).equals(x),
    "vlt": lambda x, y: ~(x >= y),
    "vgt": lambda x, y: ~(x <= y),
    **{name: partial(_unsigned_compare, signed) for name, signed in _SIGNED_COMPARE.items()},
    **{name: partial(_shift, name) for name in ("shli", "shrsi", "shrui")},
    "powi": _powi,
    "gcd": _gcd,
    "div": _division(_quotient, lambda x, y, quotient: quotient),
    "mod": _division(_quotient, lambda x, y, quotient: x - quotient * y),
    "floordivsi": _division(_quotient, _floored),
    "ceildivsi": _division(_quotient, _ceiled),
    "div_unsigned": _division(_unsigned_quotient, lambda x, y, quotient: quotient),
    "modui": _division(_unsigned_quotient, lambda x, y, quotient: x - quotient * y),
    "ceildivui": _division(_unsigned_quotient, lambda x, y, q: select((q * y).equals(x), q, q + 1)),
}
