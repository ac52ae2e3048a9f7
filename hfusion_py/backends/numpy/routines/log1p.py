"""log(1 + x) in f32, for the CPUs on which numpy calls the C library for each element."""

import math
from functools import cache

import numpy as np
from numpy.lib.introspect import opt_func_info

from hfusion_py.backends.numpy.routines.routine import Routine, constant
from hfusion_py.numerics.elements import F32, I32, Array

_ONE, _TWO = (constant(number, F32.dtype) for number in (1, 2))
_LEAST_MANTISSA = constant(math.sqrt(0.5), F32.dtype).view(I32.dtype)
_EXPONENT, _SIGN = (constant(-1 << bits, I32.dtype) for bits in (23, 31))
_PER_UNIT = constant(math.log(2) / (1 << 23), F32.dtype)
_SERIES = [constant(2 / n, F32.dtype) for n in (9, 7, 5, 3)]
_GREATEST = 2.0**100


@cache
def numpy_has_simd() -> bool:
    loops = opt_func_info("^log1p$", "^float32$").get("log1p", {})
    return any(not loop["current"].startswith("baseline") for loop in loops.values())


def _series(x: Array, out: Array, f: Array, s: Array, t: Array, u: Array, exponent: Array) -> None:
    """With 1 + x = 2^e * (1 + f), log(1 + f) is 2 * atanh(f / (2 + f))."""
    np.add(x, _ONE, f)
    np.subtract(x, np.subtract(f, _ONE, t), t)  # What the sum lost.
    np.subtract(f.view(I32.dtype), _LEAST_MANTISSA, exponent)
    np.bitwise_and(exponent, _EXPONENT, exponent)
    np.subtract(_ONE.view(I32.dtype), exponent, s.view(I32.dtype))  # 2^-e
    np.subtract(np.multiply(f, s, f), _ONE, f)
    np.add(f, np.multiply(t, s, t), f)
    np.divide(f, np.add(f, _TWO, s), s)
    np.square(s, t)
    np.multiply(t, _SERIES[0], u)
    for coefficient in _SERIES[1:]:
        np.multiply(np.add(u, coefficient, u), t, u)
    np.subtract(f, np.multiply(np.subtract(f, u, u), s, u), f)
    np.copyto(t, exponent, "unsafe")
    np.add(f, np.multiply(t, _PER_UNIT, t), f)
    np.bitwise_and(x.view(I32.dtype), _SIGN, exponent)  # For -0.0.
    np.bitwise_or(f.view(I32.dtype), exponent, out.view(I32.dtype))


def _log1p(x: Array, out: Array, *temps: Array) -> None:
    if x.min(initial=0) > -1 and x.max(initial=0) < _GREATEST:
        _series(x, out, *temps)
        return
    usual, rest = (x > -1) & (x < _GREATEST), np.log1p(x)
    _series(x, out, *temps)
    np.copyto(out, rest, where=~usual)


LOG1P = Routine(_log1p, (*[F32.dtype] * 4, I32.dtype))
