"""Exponentials, logarithms and what is built from them, on vectors of f32 or f64."""

import math

from hfusion_py.backends.native import coefficients
from hfusion_py.backends.native.floats import (
    bias,
    clamp,
    copysign,
    fraction_bits,
    libm,
    nearest_multiple,
    nearest_power,
    power_of_two,
    scale,
    split,
    split_normal,
    to_float,
    with_log_limits,
)
from hfusion_py.backends.native.ir import Value, select

_LN2 = math.log(2)
SQRT_HALF = math.sqrt(0.5)


def exponent_reach(x: Value) -> int:
    """An n, with a margin, for which 2^n overflows and 2^-n underflows to zero."""
    return bias(x) + 3 * fraction_bits(x)


def _digits_reach(x: Value) -> float:
    """The x above which 1 + e^-x rounds to 1."""
    return (fraction_bits(x) + 3) * _LN2


def _reduce(x: Value) -> tuple[Value, Value, Value]:
    """Range reduction: `x = n * log(2) + r`. Returns n, 2^n (valid only if normal) and r."""
    whole, power = nearest_power(x, 1 / _LN2)
    for part in coefficients.LN2[x.type.bits]:
        x = whole.multiply_add(-part, x)
    return whole, power, x


def _small_expm1(r: Value) -> Value:
    return (r * r).multiply_add(r.polynomial(coefficients.EXP[r.type.bits]), r)


def small_exp2(r: Value) -> Value:
    return r.polynomial((1, *coefficients.EXP2[r.type.bits]))


def _modest_expm1(x: Value) -> Value:
    """e^x - 1, for an `x` whose exponential is a normal number."""
    _, power, r = _reduce(x)
    return power.multiply_add(_small_expm1(r), power - 1)


def _exp_parts(x: Value) -> tuple[Value, Value]:
    reach = exponent_reach(x) * _LN2
    whole, _, r = _reduce(clamp(x, -reach, reach))
    return r.polynomial((1, 1, *coefficients.EXP[x.type.bits])), whole


def exp(x: Value) -> Value:
    return scale(*_exp_parts(x))


def decay(x: Value) -> Value:
    """e^x for x <= 0, as a term of a sum of at least 1: a subnormal one may become 0."""
    least = -bias(x) * _LN2  # The bits of this power of two are those of 0.
    _, power, r = _reduce(select(x < least, least, x))
    return r.polynomial((1, 1, *coefficients.EXP[x.type.bits])) * power


def exp2(x: Value) -> Value:
    x = clamp(x, -exponent_reach(x), exponent_reach(x))
    whole, _ = nearest_multiple(x, 1)
    return scale(small_exp2(x - whole), whole)


def expm1(x: Value) -> Value:
    limit = (bias(x) - 1) * _LN2
    result = copysign(_modest_expm1(clamp(x, -_digits_reach(x), limit)), x)
    return x.code.rarely(x > limit, lambda: exp(x), result)


def tanh(x: Value) -> Value:
    size = abs(x)
    grown = _modest_expm1((size + size).at_most(_digits_reach(x)))
    return copysign(grown / (grown + 2), x)


def _half_exp(x: Value) -> Value:
    mantissa, whole = _exp_parts(x)
    return scale(mantissa, whole - 1)


def sinh(x: Value) -> Value:
    size, limit = abs(x), (bias(x) - 1) * _LN2
    grown = _modest_expm1(size.at_most(limit))
    result = (grown + grown / (grown + 1)) * 0.5
    return copysign(x.code.rarely(size > limit, lambda: _half_exp(size), result), x)


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def erf(x: Value) -> Value:
    """`1 - e^-(x + x * P(x))`, which keeps its relative accuracy near zero."""
    if x.type.bits == 64:
        return libm("erf", x)
    size = abs(x).at_most(coefficients.ERF_LIMIT)
    exponent = size.multiply_add(size.polynomial(coefficients.ERF[32]), size)
    # One part of log(2) is enough: what it lacks is scaled down by the power.
    whole, power = nearest_power(exponent, -1 / _LN2)
    size = (-power).multiply_add(_small_expm1(whole.multiply_add(-_LN2, -exponent)), 1 - power)
    return (size.as_ints() | x.as_ints() & 1 << 31).as_floats()


def _small_log1p(f: Value) -> Value:
    return (f * f).multiply_add(f.polynomial(coefficients.LOG[f.type.bits]), f)


def log(x: Value, base: float = math.e) -> Value:
    exponent, mantissa = split(x, SQRT_HALF)
    rest = _small_log1p(mantissa - 1)
    if base != math.e:
        rest = rest * (math.log2(math.e) if base == 2 else math.log10(math.e))
    per_exponent = math.log10(2) if base == 10 else math.log(2, base)
    return with_log_limits(x, exponent.multiply_add(per_exponent, rest))


def log1p(x: Value) -> Value:
    rounded = x + 1
    exponent, mantissa = split_normal(rounded, SQRT_HALF)
    # What the sum lost is put back, at the scale of the mantissa.
    shrink = power_of_two(-exponent.intrinsic("smin", 2 * fraction_bits(x)))
    f = (x - (rounded - 1)).multiply_add(shrink, mantissa - 1)
    result = to_float(exponent).multiply_add(_LN2, _small_log1p(f))
    return with_log_limits(rounded, copysign(result, x))


def _inverse_hyperbolic(size: Value, excess: Value) -> Value:
    """`log1p(excess)`; or `log(2 * size)`, where the square in `excess` may have overflowed."""
    is_huge = size > 2.0 ** (fraction_bits(size) // 2 + 2)
    return size.code.rarely(is_huge, lambda: log(size) + _LN2, log1p(excess))


def asinh(x: Value) -> Value:
    size, square = abs(x), x * x
    excess = size + square / (1 + (square + 1).intrinsic("sqrt"))
    return copysign(_inverse_hyperbolic(size, excess), x)


def acosh(x: Value) -> Value:
    over = select(x < 1, math.nan, x - 1)
    return _inverse_hyperbolic(x, over + over.multiply_add(over, over + over).intrinsic("sqrt"))


def atanh(x: Value) -> Value:
    size = abs(x)
    return copysign(log1p((size + size) / (1 - size)) * 0.5, x)


def ilogb(x: Value) -> Value:
    size = abs(x)
    return with_log_limits(size, split(size, 1)[0])


def ldexp(x: Value, y: Value) -> Value:
    reach = 4 * bias(x)
    bounded = clamp(y, -reach, reach)
    whole, _ = nearest_multiple(bounded, 1)
    size = abs(x)
    exponent, mantissa = split(size, 1)
    total = clamp(exponent + whole, -exponent_reach(x), exponent_reach(x))
    result = copysign(scale(mantissa * small_exp2(bounded - whole), total), x)
    result = select((size > 0) & (size < math.inf), result, x)
    return select(abs(y) < math.inf, result, x * select(y < 0, 0, y))
