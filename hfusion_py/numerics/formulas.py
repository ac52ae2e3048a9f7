"""The rarer functions, in terms of the function table, so that every backend has them.

None computes in f64 unless its operands are f64, since no Ascend chip can.
"""

import math
import operator
from collections.abc import Callable
from functools import reduce, wraps

from hfusion_py.numerics import polynomials
from hfusion_py.numerics.casts import float_format
from hfusion_py.numerics.elements import F32, F64, I8, I64, INT_OF_WIDTH
from hfusion_py.numerics.terms import Term, select

Formula = Callable[..., Term]

_LARGEST_MULTIPLIED_POWER = 4


def _in_f32(formula: Formula) -> Formula:
    """A narrower float is rounded once, at the end."""

    @wraps(formula)
    def widened(*operands: Term | int) -> Term:
        first = operands[0]
        assert isinstance(first, Term)
        if first.element.bits >= F32.bits:
            return formula(*operands)
        wide = (x.to(F32) if isinstance(x, Term) and x.element.is_float else x for x in operands)
        return formula(*wide).to(first.element)

    return widened


def _fitted(fit: polynomials.Fit, x: Term) -> Term:
    return (x - fit.center).polynomial(fit.coefficients)


# Classes of floats. Not every type has an infinity, so they compare with the largest finite value.


def is_nan(x: Term) -> Term:
    return x.differs(x)


def is_inf(x: Term) -> Term:
    return abs(x) > float_format(x.element).greatest


def is_finite(x: Term) -> Term:
    return abs(x) <= float_format(x.element).greatest


def is_normal(x: Term) -> Term:
    return is_finite(x) & (abs(x) >= 2.0 ** float_format(x.element).least_exponent)


def sign_bit(x: Term) -> Term:
    return x.as_ints() < 0


def next_after(x: Term, toward: Term) -> Term:
    integer = INT_OF_WIDTH[x.element.bits]
    bits = x.bits_as(integer)
    stepped = select((x < toward) ^ (bits < 0), bits + 1, bits - 1)
    least = toward.bits_as(integer) & 1 << integer.bits - 1 | 1
    moved = stepped.unless(x.equals(0), least).bits_as(x.element)
    return moved.unless(x.equals(toward), toward).unless(is_nan(x) | is_nan(toward), math.nan)


def clamp(x: Term, low: Term, high: Term) -> Term:
    return x.at_most(high).at_least(low)


# Roots and powers


@_in_f32
def cbrt(x: Term) -> Term:
    """One step of Newton's from the logarithm."""
    size = abs(x)
    guess = (size.apply("log") * (1 / 3)).apply("exp")
    root = guess - (guess - size / (guess * guess)) * (1 / 3)
    return select((size > 0) & is_finite(x), root.unless(x < 0, -root), x)


@_in_f32
def hypot(*sides: Term) -> Term:
    """A power of two keeps the squares in range."""
    largest = reduce(lambda a, b: a.apply("maxnumf", b), map(abs, sides))
    reach = -float_format(largest.element).least_exponent
    scale = largest.like(1).unless(largest > 2.0 ** (reach // 2 - 3), 2.0 ** -(reach * 3 // 4))
    scale = scale.unless(largest < 2.0 ** -(reach // 2 - 13), 2.0 ** (reach * 3 // 4))
    squares = [(scaled := side * scale) * scaled for side in sides]
    return (reduce(operator.add, squares).apply("sqrt") / scale).unless(is_inf(largest), math.inf)


@_in_f32
def whole_power(x: Term, exponent: Term | int) -> Term:
    digits = float_format(x.element).digits
    if isinstance(exponent, int):
        if 1 <= exponent <= _LARGEST_MULTIPLIED_POWER:
            half = x if exponent < 4 else x * x
            return x if exponent == 1 else half * half * x if exponent == 3 else half * half
        if abs(exponent) < 1 << digits:
            return x.apply("powf", exponent)
        exponent = Term(x.emit, x.emit.constant(exponent, I64))
    if exponent.element.is_bool:
        exponent = 0 - exponent.to(I8)
    if exponent.element.bits <= digits:
        return x.apply("powf", exponent.to(x.element))
    # A long exponent is no float. Its parts are, wherever the result is in range.
    low = (exponent & 2047).unless(exponent < 0, 0 - (0 - exponent & 2047))
    return x.apply("powf", (exponent - low).to(x.element)) * x.apply("powf", low.to(x.element))


# Special functions


@_in_f32
def erfinv(x: Term) -> Term:
    w = -((1 - x) * (1 + x)).apply("log")
    tail = _fitted(polynomials.ERFINV_TAIL, w.apply("sqrt"))
    ratio = select(w < 5, _fitted(polynomials.ERFINV_CENTER, w), tail)
    return ratio.unless(abs(x).equals(1), math.inf) * x


@_in_f32
def erfc(x: Term) -> Term:
    fit, end = (polynomials.ERFC_F64, 30) if x.element == F64 else (polynomials.ERFC_F32, 14)
    bounded = x.at_most(end)
    # The square of the head is exact, which the exponential needs.
    head = (bounded * 128).apply("floor") * (1 / 128)
    ratio = _fitted(fit, 1 / (bounded + 1))
    ratio = ratio + ratio * ((head - bounded) * (head + bounded)).apply("expm1")
    tail = ratio / (bounded + 1) * (-(head * head)).apply("exp")
    return tail.unless(x < 0.5, 1 - x.apply("erf"))


@_in_f32
def bessel_i0(x: Term) -> Term:
    size = abs(x).at_most(100)
    series = (size * size).polynomial([4**-k / math.factorial(k) ** 2 for k in range(11)])
    # e^x overflows before the result does.
    is_large = size > 64
    growth = size.unless(is_large, size - 17).apply("exp")
    tail = growth * (_fitted(polynomials.I0_TAIL, 1 / size) / size.apply("sqrt"))
    return select(size < 4, series, tail.unless(is_large, tail * math.exp(17)))


# Integers


def _shifted_down(x: Term, places: int) -> Term:
    """Fills with zeros."""
    return x.apply("shrui", places)


def count_ones(x: Term) -> Term:
    """Adds neighbouring fields of bits, which double in width."""
    width, bits = 1, x.element.bits
    while width < bits:
        mask = ((1 << bits) - 1) // ((1 << width) + 1)
        x, width = (x & mask) + (_shifted_down(x, width) & mask), 2 * width
    return x


def count_leading_zeros(x: Term) -> Term:
    for step in range(x.element.bits.bit_length() - 1):
        x = x | _shifted_down(x, 1 << step)
    return count_ones(~x)


def count_trailing_zeros(x: Term) -> Term:
    return ~x if x.element.is_bool else count_ones(~x & x - 1)


def high_product(x: Term, y: Term, *, unsigned: bool) -> Term:
    """The upper half of the exact product."""
    element = x.element
    if element.is_bool:
        return x ^ x
    if element != I64:
        wide = INT_OF_WIDTH[2 * element.bits]
        product = x.to(wide, unsigned=unsigned) * y.to(wide, unsigned=unsigned)
        return _shifted_down(product, element.bits).to(element)

    def halves(term: Term) -> tuple[Term, Term]:
        return _shifted_down(term, 32), term & (1 << 32) - 1

    (x_high, x_low), (y_high, y_low) = halves(x), halves(y)
    middle_high, middle_low = halves(x_high * y_low + _shifted_down(x_low * y_low, 32))
    high = x_high * y_high + middle_high + _shifted_down(x_low * y_high + middle_low, 32)
    return high if unsigned else high - select(x < 0, y, 0) - select(y < 0, x, 0)
