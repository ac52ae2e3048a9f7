"""The integer functions, on numpy's signed types. Each is defined for every operand."""

from collections.abc import Callable

import numpy as np

from hfusion_py.numerics.elements import Array

Binary = Callable[[Array, Array], Array]


def unsigned(function: Binary) -> Binary:
    """`function`, reading the bits of both operands as unsigned."""

    def on_unsigned(x: Array, y: Array) -> Array:
        dtype = np.dtype(f"u{x.itemsize}")
        return function(x.view(dtype), y.view(dtype))

    return on_unsigned


def floor_divide(x: Array, y: Array) -> Array:
    return _all_ones_where_zero(y, x // y)


def ceil_divide(x: Array, y: Array) -> Array:
    return _all_ones_where_zero(y, x // y + (x % y != 0))


def divide(x: Array, y: Array) -> Array:
    """Rounds toward zero."""
    return np.where((x < 0) == (y < 0), floor_divide(x, y), ceil_divide(x, y))


def remainder(x: Array, y: Array) -> Array:
    """Has the sign of the dividend."""
    return _all_ones_where_zero(y, x - divide(x, y) * y)


def reciprocal(x: Array) -> Array:
    return divide(np.ones_like(x), x)


def power(x: Array, y: Array) -> Array:
    # 1 and -1 are their own inverses, so only the parity of a negative exponent counts.
    inverse = np.where(np.abs(x) == 1, np.power(x, y & 1), 0)
    return np.where(y < 0, inverse, np.power(x, np.maximum(y, 0)))


def shift_left(x: Array, count: Array) -> Array:
    return np.where(_within_width(count), x << count, 0)


def shift_right(x: Array, count: Array) -> Array:
    """Shifts in the sign, or zeros if `x` is unsigned."""
    return np.where(_within_width(count), x >> count, -(x < 0).astype(x.dtype))


def _within_width(count: Array) -> Array:
    return (count >= 0) & (count < 8 * count.itemsize)


def _all_ones_where_zero(divisor: Array, result: Array) -> Array:
    return np.where(divisor == 0, ~np.zeros((), result.dtype), result)
