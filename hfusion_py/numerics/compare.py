"""How far apart two results are."""

from typing import NamedTuple

import numpy as np

from hfusion_py.numerics.elements import (
    BF16,
    BY_DTYPE,
    F8E4M3FN,
    F8E5M2,
    F16,
    F32,
    F64,
    Array,
    Element,
)


class Tolerance(NamedTuple):
    """A result passes if `abs(actual - expected) <= atol + rtol * abs(expected)`."""

    rtol: float
    atol: float


_TOLERANCES = {
    F64: Tolerance(1e-12, 1e-12),
    F32: Tolerance(1e-4, 1e-5),
    F16: Tolerance(4e-3, 1e-3),
    BF16: Tolerance(3e-2, 1e-2),
    F8E4M3FN: Tolerance(0.125, 2.0**-9),
    F8E5M2: Tolerance(0.25, 2.0**-16),
}


def default_tolerance(element: Element) -> Tolerance:
    """What a whole program's result is held to. Integers must be equal."""
    return _TOLERANCES.get(element, Tolerance(0.0, 0.0))


def ulp_distance(a: Array, b: Array) -> Array:
    """The steps from each value of `a` to that of `b` among their type's values, as f64.

    The two zeros are no step apart, nor are two NaNs; a lone NaN is infinitely far.
    """
    (a_rank, a_nan), (b_rank, b_nan) = _rank(a), _rank(b)
    high, low = np.maximum(a_rank, b_rank), np.minimum(a_rank, b_rank)
    steps = np.subtract(high.astype(np.uint64), low.astype(np.uint64)).astype(np.float64)
    return np.where(a_nan | b_nan, np.where(a_nan & b_nan, 0.0, np.inf), steps)


def same_bits(a: Array, b: Array) -> bool:
    """Whether type, shape and every bit agree. All NaNs count as one value."""
    if a.dtype != b.dtype or a.shape != b.shape:
        return False
    bits = BY_DTYPE[a.dtype].unsigned_dtype
    return bool(np.all((a.view(bits) == b.view(bits)) | (_is_nan(a) & _is_nan(b))))


def _is_nan(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return np.asarray(np.isnan(array))


def _rank(array: Array) -> tuple[Array, Array]:
    """Each value's place in the order of its type, and where the NaNs are."""
    element = BY_DTYPE[array.dtype]
    if element.is_int:
        return array.astype(np.int64), _is_nan(array)
    bits = array.view(f"i{element.bytes}").astype(np.int64)
    magnitude = bits & ((1 << element.bits - 1) - 1)
    return np.where(bits < 0, -magnitude, magnitude), _is_nan(array)
