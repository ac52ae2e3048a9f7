"""The float functions that numpy lacks, or gets wrong on a special value. All work in f64."""

import math
from collections.abc import Callable

import numpy as np

from hfusion_py.numerics.elements import Array

# Scaling by this power of two takes every finite f64 out of range.
_BEYOND_ANY_EXPONENT = 4096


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


def erf(x: Array) -> Array:
    return _each(math.erf, x)


def lgamma(x: Array) -> Array:
    return _each(_lgamma, x)


def _lgamma(x: float) -> float:
    try:
        return math.lgamma(x)
    except (ValueError, OverflowError):  # a pole, or beyond f64
        return math.inf


def _each(function: Callable[[float], float], x: Array) -> Array:
    return np.fromiter(map(function, x.flat), np.float64, x.size).reshape(x.shape)
