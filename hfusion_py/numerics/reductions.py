"""The functions that a reduction may combine with, and what a reduction gives."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from hfusion_py.numerics.casts import float_format, int_range, round_float, scalar
from hfusion_py.numerics.elements import BY_DTYPE, F8E4M3FN, F32, Array, Element
from hfusion_py.numerics.functions import evaluate

LOG_ADD = "logaddexp"
"""log(e^x + e^y). Only a scan combines with it, so it is no row of the function table."""


def _greatest_float(element: Element) -> float:
    """Infinity, in every type that has it."""
    return float_format(element).greatest if element == F8E4M3FN else math.inf


_IDENTITIES: dict[str, Callable[[Element], int | float]] = {
    "add": lambda _: 0,
    "mul": lambda _: 1,
    "maxf": lambda element: -_greatest_float(element),
    "minf": _greatest_float,
    "maxnumf": lambda _: math.nan,
    "minnumf": lambda _: math.nan,
    "max_signed": lambda element: int_range(element, unsigned=False)[0],
    "min_signed": lambda element: int_range(element, unsigned=False)[1],
    "max_unsigned": lambda _: 0,
    "min_unsigned": lambda _: -1,
    "vand": lambda _: -1,
    "vor": lambda _: 0,
    "vxor": lambda _: 0,
    LOG_ADD: lambda _: -math.inf,
}

REDUCERS = tuple(name for name in _IDENTITIES if name != LOG_ADD)


def identity(name: str, element: Element) -> Array:
    """The value that leaves any other unchanged. A float sum starts at +0.0, as the vendor's."""
    return scalar(_IDENTITIES[name](element), element)


def neutral(name: str, element: Element) -> Array:
    """As `identity`, but it leaves even -0.0 unchanged."""
    return scalar(-0.0, element) if name == "add" and element.is_float else identity(name, element)


def accumulator(name: str, element: Element) -> Element:
    """The type in which partial results are held."""
    return F32 if _rounds(name, element) and element.bits < F32.bits else element


def is_ordered(name: str, element: Element) -> bool:
    """Whether the terms must be combined one by one, from first to last: a product of floats.

    In any other order a partial product can overflow where no prefix does, and 0 * inf is NaN.
    """
    return name == "mul" and element.is_float


def product(array: Array, axes: Sequence[int], start: Array | None = None) -> Array:
    """`start` times each float along `axes`, in row-major order. The axes are kept, with size 1."""
    dtype = accumulator("mul", BY_DTYPE[array.dtype]).dtype
    shape = [1 if axis in axes else size for axis, size in enumerate(array.shape)]
    terms = array.astype(dtype, order="C", copy=start is not None)
    with np.errstate(all="ignore"):
        if start is not None and not terms.size:
            return np.broadcast_to(start, shape).astype(dtype)
        if start is not None:
            terms[tuple(map(slice, shape))] *= start.astype(dtype)
        return np.asarray(np.multiply.reduce(terms, tuple(axes), keepdims=True))


def reduce(name: str, array: Array, axes: Sequence[int]) -> Array:
    """Combines `array` along `axes`, which are dropped. The result has the accumulator's type."""
    element = BY_DTYPE[array.dtype]
    if is_ordered(name, element):
        return product(array, axes).squeeze(tuple(axes))
    kept_shape = tuple(size for axis, size in enumerate(array.shape) if axis not in axes)
    count = math.prod(array.shape[axis] for axis in axes)
    rows = np.moveaxis(array, axes, range(len(axes))).reshape(count, math.prod(kept_shape))
    with np.errstate(all="ignore"):
        if _rounds(name, element):
            total = _fold(name, rows.astype(np.float64))
            return round_float(total, accumulator(name, element)).reshape(kept_shape)
    return _fold(name, rows).reshape(kept_shape)


def scan(name: str, array: Array, axis: int) -> Array:
    """Element k combines those up to k along `axis`. Each is rounded once to the type."""
    element, rows = BY_DTYPE[array.dtype], np.moveaxis(array, axis, 0)
    with np.errstate(all="ignore"):
        if not _rounds(name, element):
            return np.moveaxis(_prefixes(name, rows), 0, axis)
        wide = accumulator(name, element)
        if is_ordered(name, element):
            held = np.multiply.accumulate(rows.astype(wide.dtype))
        elif name == LOG_ADD:
            held = round_float(np.logaddexp.accumulate(rows.astype(np.float64)), wide)
        else:
            held = round_float(_prefixes(name, rows.astype(np.float64)), wide)
        return np.moveaxis(round_float(held.astype(np.float64), element), 0, axis)


def _prefixes(name: str, rows: Array) -> Array:
    result = rows.copy()
    if len(rows) > 1:
        result[1::2] = _prefixes(name, evaluate(name, rows[:-1:2], rows[1::2]))
        result[2::2] = evaluate(name, result[1:-1:2], rows[2::2])
    return result


def combine_at(name: str | None, flat: Array, addresses: Array, values: Array) -> None:
    """`flat[address] = f(flat[address], value)` for each pair in turn. With None the last wins."""
    if name and _rounds(name, BY_DTYPE[flat.dtype]):
        with np.errstate(all="ignore"):
            (np.add if name == "add" else np.multiply).at(flat, addresses, values)
        return
    order = np.argsort(addresses, kind="stable")
    addresses, values, reach = addresses[order], values[order], 1
    while name and (same := addresses[reach:] == addresses[:-reach]).any():
        values[reach:][same] = evaluate(name, values[:-reach][same], values[reach:][same])
        reach *= 2
    is_last = np.diff(addresses, append=-1) != 0
    addresses, values = addresses[is_last], values[is_last]
    flat[addresses] = evaluate(name, flat[addresses], values) if name else values


def _rounds(name: str, element: Element) -> bool:
    return element.is_float and name in ("add", "mul", LOG_ADD)


def _fold(name: str, rows: Array) -> Array:
    """Combines the rows in pairs, so that rounding error grows only with log(rows)."""
    result = np.full(rows.shape[1], identity(name, BY_DTYPE[rows.dtype]))
    while len(rows):
        half, odd = divmod(len(rows), 2)
        if odd:
            result = evaluate(name, result, rows[-1])
        rows = evaluate(name, rows[:half], rows[half : 2 * half])
    return result
