"""The float functions that numpy lacks, or gets wrong on a special value. All work in f64."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from hfusion_py.numerics.elements import Array

# Scaling by this power of two takes every finite f64 out of range.
_BEYOND_ANY_EXPONENT = 4096
# Below this, math.lgamma loses several digits to cancellation.
_LGAMMA_SERIES_REACH = 40
_ONE_MINUS_EULER_GAMMA = 0.42278433509846713


def maximum(x: Array, y: Array) -> Array:
    return np.where(np.isnan(x) | (x > y) | ((x == y) & np.signbit(y)), x, y)


def minimum(x: Array, y: Array) -> Array:
    return np.where(np.isnan(x) | (x < y) | ((x == y) & np.signbit(x)), x, y)


def maximum_number(x: Array, y: Array) -> Array:
    return np.where(np.isnan(x), y, np.where(np.isnan(y), x, maximum(x, y)))


def minimum_number(x: Array, y: Array) -> Array:
    return np.where(np.isnan(x), y, np.where(np.isnan(y), x, minimum(x, y)))


def sign(x: Array) -> Array:
    return np.where(x > 0, 1.0, np.where(x < 0, -1.0, 0.0))


def power(x: Array, y: Array) -> Array:
    # np.power turns a scalar exponent of 0.5 into sqrt, which differs at -0.0 and -inf.
    return np.where((x == 1) | (y == 0), 1.0, np.float_power(x, y))


def ilogb(x: Array) -> Array:
    return np.where(np.isfinite(x) & (x != 0), np.frexp(x)[1] - 1, np.log2(np.abs(x)))


def ldexp(x: Array, y: Array) -> Array:
    """x * 2^y, also where 2^y alone is out of range."""
    fraction, exponent = np.frexp(x)
    bounded = np.clip(np.nan_to_num(y), -_BEYOND_ANY_EXPONENT, _BEYOND_ANY_EXPONENT)
    whole = np.trunc(bounded)
    scaled = np.ldexp(fraction * np.exp2(bounded - whole), exponent + whole.astype(np.int32))
    return np.where(np.isfinite(y), scaled, x * np.exp2(y))


def multiply_add(x: Array, y: Array, z: Array) -> Array:
    """x * y + z with no rounding between, by Dekker's product and Knuth's sum, at a safe scale."""
    (a, a_exponent), (b, b_exponent) = np.frexp(x), np.frexp(y)
    exponent = a_exponent + b_exponent
    c, product = np.ldexp(z, -exponent), a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    lost = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
    total = product + c
    c_kept = total - product
    lost += (product - (total - c_kept)) + (c - c_kept)
    fused = np.where(np.isinf(c), z, np.ldexp(total + lost, exponent))
    return np.where(np.isfinite(product) & (product != 0), fused, x * y + z)


def _halves(x: Array) -> tuple[Array, Array]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def erf(x: Array) -> Array:
    return _each(math.erf, x)


def lgamma(x: Array) -> Array:
    near = np.abs(x) < _LGAMMA_SERIES_REACH
    result = np.empty_like(x)
    result[near] = _lgamma_by_series(x[near])
    result[~near] = _each(_lgamma, x[~near])
    return result


def _lgamma_by_series(x: Array) -> Array:
    """Steps to within 0.5 of 2 by gamma(x + 1) = x * gamma(x), and sums Taylor's series there."""
    whole = np.rint(x)
    offset = x - whole
    product = np.ones_like(x)
    for step in range(int(whole.min(initial=2)), int(whole.max(initial=2))):
        between = (step >= whole) if step < 2 else (step < whole)
        product *= np.where(between, offset + step, 1)
    series = [(-1) ** k * _zeta_minus_one(k) / k for k in range(30, 1, -1)]
    around_two = np.polyval([*series, _ONE_MINUS_EULER_GAMMA, 0], offset)
    return np.asarray(around_two + np.sign(whole - 2) * np.log(np.abs(product)))


@cache
def _zeta_minus_one(k: int) -> float:
    """The sum of n^-k from n = 2, with Euler and Maclaurin's estimate of its tail."""
    end = 1000
    tail = end ** (1 - k) / (k - 1) + end**-k / 2 + k * end ** (-k - 1) / 12
    return math.fsum([*(n**-k for n in range(2, end)), tail])


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # a pole, or beyond f64
        return math.inf


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.flat), np.float64, x.size).reshape(x.shape)
