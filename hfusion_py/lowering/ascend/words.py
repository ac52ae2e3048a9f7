"""Recipes for i64 on a chip that can only cast it and mask it: each value becomes two i32.

The arithmetic is built on one step, `x - q * y` for a small `q`, whose carry is estimated in f32.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from hfusion_py.dialect.vec import Shape
from hfusion_py.lowering.ascend import integers
from hfusion_py.lowering.ascend.integers import euclid, euclid_steps
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.numerics.elements import F32, I32, I64
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.terms import select

_WORD, _DIGIT = 2**32, 2**16
_LARGEST_FACTOR = 2**20
"""Up to this factor, f32 has the product with a word to well within 2^31."""


class Words(NamedTuple):
    """`high * 2^32 + low`, modulo 2^64. Both are signed, so that `estimate` does not cancel."""

    high: Lanes
    low: Lanes

    @staticmethod
    def of_halves(top: Lanes, low: Lanes) -> Words:
        return Words(top - (low >> 31), low)

    @staticmethod
    def of(x: Lanes) -> Words:
        """Each 16-bit field of the upper half goes through f32, which holds it exactly."""
        if known := x.builder.words.get(x):
            return Words(*known)
        upper, lower = (
            ((x & mask).to(F32) * (1 / _WORD)).to(I32, saturate=True)
            for mask in (0xFFFF << 48, 0xFFFF << 32)
        )
        return Words.of_halves(upper + lower, x.to(I32))

    def joined(self) -> Lanes:
        """The i64. If only other recipes of this file use it, it is dead code."""
        upper, lower = (
            ((self.top & mask).to(F32) * _WORD).to(I64, saturate=True)
            for mask in (0xFFFF << 16, 0xFFFF)
        )
        x = upper | lower | self.low.to(I64, unsigned=True)
        x.builder.words[x] = self
        return x

    @property
    def top(self) -> Lanes:
        """The upper 32 bits."""
        return self.high + (self.low >> 31)

    @property
    def estimate(self) -> Lanes:
        """The value in f32. Within 2^31 of the greatest i64 it has the wrong sign."""
        return self.high.to(F32) * _WORD + self.low.to(F32)

    @property
    def zero(self) -> Words:
        return Words(self.low.like(0), self.low.like(0))

    def minus(self, factor: Lanes, other: Words) -> Words:
        """`self - factor * other`, for an i32 of at most `_LARGEST_FACTOR`."""
        low = self.low - factor * other.low
        lost = self.low.to(F32) - factor.to(F32) * other.low.to(F32) - low.to(F32)
        carry = (lost * (1 / _WORD)).to(I32, saturate=True)
        return Words(self.high - factor * other.high + carry, low)

    def times(self, factor: Lanes | int) -> Words:
        return self.zero.minus(-self.low.like(factor), self)

    def shifted(self, digits: int) -> Words:
        """Times `_DIGIT ** digits`."""
        moved = self.times(_DIGIT) if digits % 2 else self
        return Words(moved.low, moved.low.like(0)) if digits > 1 else moved

    def unless(self, condition: Lanes, instead: Words) -> Words:
        return Words(*map(select, [condition] * 2, instead, self))


def _sign(estimate: Lanes) -> Lanes:
    return estimate.to(I32, saturate=True).at_least(-1).at_most(1)


def _minus_magnitude(x: Lanes) -> tuple[Words, Lanes]:
    """`-|x|`, which never overflows and has a good estimate; and the sign of `x`."""
    sign = _sign(x.to(F32))
    return Words.of(x).times(-sign), sign


def _long_division(a: Words, b: Words, digits: int) -> tuple[Words, Words]:
    """The nearest quotient, or the one beside it near a tie, and what it leaves of `a`.

    The quotient must fit so many digits. If `b` is 0, all of `a` is left.
    """
    quotient = a.zero
    for place in reversed(range(digits)):
        # Only the last digit is rounded, since an overshoot in the first could overflow.
        ratio = a.estimate / (b.estimate * _DIGIT**place)
        digit = ratio.to(I32, RoundMode.TRUNC if place else RoundMode.RINT, saturate=True)
        a = a.minus(digit, b.shifted(place))
        quotient = Words(digit.like(0), digit).minus(digit.like(-_DIGIT), quotient)
    return quotient, a


def _divide(x: Lanes, y: Lanes) -> Lanes:
    (a, x_sign), (b, y_sign) = _minus_magnitude(x), _minus_magnitude(y)
    quotient, rest = _long_division(a, b, digits=4)
    overshoot = _sign(rest.estimate).at_least(0)
    quotient = quotient.minus(overshoot, Words(overshoot.like(0), overshoot.like(1)))
    all_ones = Words(y_sign.like(0), y_sign.like(-1))
    return quotient.times(x_sign * y_sign).unless(y_sign.equals(0), all_ones).joined()


def _multiply(x: Lanes, y: Lanes) -> Lanes:
    a, b = Words.of(x), Words.of(y)
    if y.constant is not None and abs(int(y.constant)) <= _LARGEST_FACTOR:
        return a.times(b.low).joined()
    upper = Words(b.high * a.low, a.low.like(0))
    return upper.minus(-(b.low >> 16), a.shifted(1)).minus(-(b.low & 0xFFFF), a).joined()


def _gcd(x: Lanes, y: Lanes) -> Lanes:
    """Euclid's algorithm, in two rounds that bring the operands down to one word.

    A round's steps shrink the lesser operand by `ratio`, unless a quotient is too large for them.
    Then it is that much smaller already. A long division brings the other one down to it.
    """
    (a, _), (b, _) = _minus_magnitude(x), _minus_magnitude(y)
    for ratio, digits in (_LARGEST_FACTOR, 4), (2**13, 3):
        for _ in range(euclid_steps(ratio)):
            factor = (a.estimate / b.estimate).to(I32, saturate=True)
            a, b = b, a.minus(factor.at_least(-_LARGEST_FACTOR).at_most(_LARGEST_FACTOR), b)
        is_swapped = abs(a.estimate) < abs(b.estimate)
        greater, a = a.unless(is_swapped, b), b.unless(is_swapped, a)
        _, b = _long_division(greater, a, digits)
    # Only a lane that has finished, with 0 in `a`, can still have a high word.
    common = Words(b.high, euclid(a.low, b.low, 2**30))
    return common.times(_sign(common.estimate)).joined()


def _is_less(x: Lanes, y: Lanes) -> Lanes:
    a, b = Words.of(x), Words.of(y)
    return (a.top < b.top) | (a.top.equals(b.top) & a.low.apply("vult", b.low))


def _equals(x: Lanes, y: Lanes) -> Lanes:
    a, b = Words.of(x), Words.of(y)
    return a.high.equals(b.high) & a.low.equals(b.low)


def _shift(function: str, x: Lanes, count: Lanes) -> Lanes:
    """Bits leave one half and enter the other. Either half may be shifted by any count."""
    a, places = Words.of(x), count.to(I32, saturate=True).apply("min_unsigned", 64)
    is_left = function == "shli"
    left, entered = (a.low, a.top) if is_left else (a.top, a.low)
    forward, backward = ("shli", "shrui") if is_left else ("shrui", "shli")
    near = entered.apply(forward, places) | left.apply(backward, 32 - places)
    entered = select(places < 32, near, left.apply(function, places - 32))
    left = left.apply(function, places)
    return Words.of_halves(*((entered, left) if is_left else (left, entered))).joined()


def _sum(factor: int, x: Lanes, y: Lanes) -> Lanes:
    a = Words.of(x)
    return a.minus(a.low.like(-factor), Words.of(y)).joined()


_RECIPES: dict[str, Callable[..., Lanes]] = {
    **{name: recipe for name, recipe in integers.RECIPES.items() if name not in ("powi", "gcd")},
    "add": partial(_sum, 1),
    "sub": partial(_sum, -1),
    "mul": _multiply,
    "div": _divide,
    "absi": lambda x: Words.of(x).times(_sign(x.to(F32))).joined(),
    "veq": _equals,
    "vlt": _is_less,
    "vgt": lambda x, y: y < x,
    "vle": lambda x, y: ~(y < x),
    "vge": lambda x, y: ~(x < y),
    "max_signed": lambda x, y: select(x < y, y, x),
    "min_signed": lambda x, y: select(x < y, x, y),
    "select": lambda condition, x, y: Words.of(y).unless(condition, Words.of(x)).joined(),
    **{name: partial(_shift, name) for name in ("shli", "shrsi", "shrui")},
}


def apply(function: str, *operands: Lanes) -> Lanes:
    """Computes a function of i64. A single value is left to the scalar unit, which is quicker."""
    builder = operands[0].builder
    can_split = builder.has_cast(I32, I64, CastRule())
    if function == "gcd":  # It has no scalar form.
        builder.require(can_split, "cast between i64 and a float")
        return _gcd(*operands)
    if function not in _RECIPES or not can_split or all(x.shape is Shape.SCALAR for x in operands):
        return builder.scalar_loop(function, *operands)
    return _RECIPES[function](*operands)
