"""Recipes for sin, cos and tan.

The library's Sin, Cos and Tan give garbage beyond ±65504, except for the 950's Sin and Cos. Where
range analysis shows that the angle is smaller than that, `of_small_angle` calls them. Elsewhere
the angle is reduced exactly (Payne-Hanek), which about triples the work. The sine and the
cosine of one angle share the reduction.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.numerics.elements import F16, F32, I32
from hfusion_py.numerics.terms import select
from hfusion_py.targets.instructions import Feature

CIRCULAR = ("sin", "cos", "tan")
LIBRARY_LIMIT = 65504
"""The library takes angles below this. Sin and Cos also take the limit itself, so any f16."""

_TURNS_PER_RADIAN = 0x28BE60DB9391054A7F09D5F47D4D377036D8A5664F10E4107F9458EA
"""1 / 2π, in fixed point with 224 bits after the point."""
_WINDOW_EXPONENTS = range(0, 128, 26)
"""Angles from one of these binary exponents to the next use the same digits of 1 / 2π."""
_SINE = (-0.1666666, 0.0083330665, -0.00019809588, 2.6057464e-06)
"""A minimax fit of (sin r - r) / r³ in powers of r², for |r| <= π/2."""
_SIGN_BIT, _QUARTER_TURN = 1 << 31, 1 << 30
_FINE = 1 << 29
"""The fine units in one unit of phase. An error of up to 4 units then fits an i32."""


class _Phase(NamedTuple):
    """An angle as `whole + rest` units of 2^-32 turn. Whole turns vanish as the i32 wraps."""

    whole: Lanes
    rest: Lanes


def of_small_angle(function: str, x: Lanes, *, fast_math: bool = False) -> Lanes:
    """The library's call. Sin and Tan lose the sign of a zero, and on the 950 a subnormal."""
    angle = x if x.builder.has(function, x.element) else x.to(F32)
    result = angle.call(function)
    if function != "cos" and not fast_math:
        result = select(abs(angle) < 2.0**-12, angle, result)
    return result.to(x.element)


def sin(x: Lanes) -> Lanes:
    if x.element == F16 or Feature.REGISTER_LIBRARY in x.builder.target.features:
        return of_small_angle("sin", x)
    return (_shifted_sine(x, 0).as_ints() + (x.as_ints() & _SIGN_BIT)).bits_as(F32)


def cos(x: Lanes) -> Lanes:
    return _shifted_sine(x, 1)


def tan(x: Lanes) -> Lanes:
    return x.apply("sin") / x.apply("cos")


def _shifted_sine(x: Lanes, quarter_turns: int) -> Lanes:
    """sin(|x| + quarter_turns * π/2), for 0 or 1 quarter turns."""
    size = abs(x)
    whole, rest = _phase(size.at_least(1))
    whole += quarter_turns * _QUARTER_TURN
    # Take off the nearest half turn, which negates the sine. It is also an f32's sign bit.
    half_turn = (whole + _QUARTER_TURN) & _SIGN_BIT
    reduced = ((whole + half_turn).to(F32) + rest) * (math.tau / 2**32)
    r = select(size < 1, size - math.pi / 2 if quarter_turns else size, reduced)
    square = r * r
    series = square.polynomial(_SINE)
    return ((r + r * square * series).as_ints() + half_turn).bits_as(F32)


def _phase(size: Lanes) -> _Phase:
    """Multiplies an angle of at least 1 by 1 / 2π, modulo 1, to within 2^-56 turn.

    An f32 can come within 2^-32 turn of a zero of the sine or cosine, so all of that is needed.
    """
    # size = m * 2^shift * 2^(e - 23), where m has 24 bits and e is the start of a window.
    m = (size.as_ints() & 0x7FFFFF) + 0x800000
    scale = _by_window(size, [size.like(2.0**-e) for e in _WINDOW_EXPONENTS])
    two_to_shift = (size.as_ints() & 0x7F800000).bits_as(F32) * scale
    words, *fractions = zip(*map(_window, _WINDOW_EXPONENTS), strict=True)
    word = _by_window(size, [*map(m.like, words)])
    high, middle, low = (
        _by_window(size, [*map(size.like, digits)]) * two_to_shift for digits in fractions
    )
    # The phase is m * (units + high + middle + low), where only `units` is a whole number.
    carry = _nearest(high)
    units, high = word * _nearest(two_to_shift) + carry, high - carry.to(F32)
    # Floats give the leading bits of m * (high + middle), off by about one unit. An i32 product in
    # finer units wraps, so it gives the trailing bits exactly, and with them that error.
    estimate = _nearest(m.to(F32) * (high + middle))
    fine_middle = _nearest(middle * _FINE)
    error = m * (_nearest(high * _FINE) + fine_middle) + estimate * -_FINE
    low += middle + fine_middle.to(F32) * (-1 / _FINE)
    rest = error.to(F32) * (1 / _FINE) + m.to(F32) * low
    return _Phase(m * units + estimate, rest + size * 0)  # NaN, if the angle is infinite.


def _window(exponent: int) -> tuple[int, float, float, float]:
    """The phase of 2^(exponent - 23): its whole units, and three exact f32s that refine them."""
    point = 224 - 32 - (exponent - 23)
    left, parts = _TURNS_PER_RADIAN, []
    for place in point, point - 25, point - 50, point - 75:
        digits = (left + (1 << place - 1)) >> place
        left -= digits << place
        parts.append(digits)
    return parts[0] % 2**32, parts[1] / 2**25, parts[2] / 2**50, parts[3] / 2**75


def _by_window(size: Lanes, choices: Sequence[Lanes]) -> Lanes:
    """For each lane, the choice that belongs to its window."""
    chosen = choices[0]
    for exponent, choice in zip(_WINDOW_EXPONENTS[1:], choices[1:], strict=True):
        chosen = select(size < 2.0**exponent, chosen, choice)
    return chosen


def _nearest(x: Lanes) -> Lanes:
    return x.to(I32, saturate=True)
