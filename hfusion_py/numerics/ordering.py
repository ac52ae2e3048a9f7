"""The one order in which sorts and arg-reductions put values."""

import numpy as np

from hfusion_py.numerics.elements import BY_DTYPE, Array


def ranks(array: Array, *, unsigned: bool = False, nan_is_least: bool = False) -> Array:
    """Integers in the order of the values, which `~` reverses. Zeros tie, and so do NaNs."""
    element = BY_DTYPE[array.dtype]
    if element.is_int:
        return array.view(element.unsigned_dtype) if unsigned else array
    bits = array.view(f"i{element.bytes}")
    greatest = np.iinfo(bits.dtype).max
    keys, sign = np.asarray(bits & greatest), bits >> element.bits - 1
    with np.errstate(invalid="ignore"):
        is_nan = np.isnan(array)
    keys ^= sign  # With the next line, this negates the negative ones.
    keys -= sign
    keys[is_nan] = ~greatest if nan_is_least else greatest
    return keys


def sorting_order(array: Array, descending: bool) -> Array:
    """The stable order of the last axis. NaN is the largest value."""
    keys = ranks(array)
    return np.argsort(~keys if descending else keys, axis=-1, kind="stable")


def extreme_position(function: str, array: Array, axis: int, keeps_first: bool) -> Array:
    """Where along `axis` the reducer `function` has its value. NaN beats every number."""
    is_min = function.startswith("min")
    keys = ranks(array, unsigned=function.endswith("unsigned"), nan_is_least=is_min)
    find = np.argmin if is_min else np.argmax
    if keeps_first:
        return np.asarray(find(keys, axis))
    return np.asarray(array.shape[axis] - 1 - find(np.flip(keys, axis), axis))
