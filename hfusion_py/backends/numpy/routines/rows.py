"""Scans, and the reductions whose partial result is several values."""

from typing import NamedTuple, Protocol

import numpy as np

from hfusion_py.backends.numpy.routines.reductions import UFUNCS
from hfusion_py.numerics import reductions
from hfusion_py.numerics.elements import BY_DTYPE, Array
from hfusion_py.numerics.functions import evaluate
from hfusion_py.numerics.ordering import extreme_position

State = tuple[Array, ...]
_WIDE_ROW = 256


class Fold(Protocol):
    def of_tile(self, tile: Array, axes: tuple[int, ...], start: int) -> State:
        """`start` is where the tile begins along the last of `axes`."""

    def merged(self, earlier: State, later: State) -> State: ...


class ArgReduce(NamedTuple):
    """Its state is the value and the position."""

    function: str
    keeps_first: bool

    def _position(self, tile: Array, axis: int) -> Array:
        if tile.dtype.kind not in "fi" or tile.itemsize < 4 or self.function.endswith("unsigned"):
            return extreme_position(self.function, tile, axis, self.keeps_first)
        find = np.argmin if self.function.startswith("min") else np.argmax
        if self.keeps_first:
            return np.asarray(find(tile, axis))
        return np.asarray(tile.shape[axis] - 1 - find(np.flip(tile, axis), axis))

    def of_tile(self, tile: Array, axes: tuple[int, ...], start: int) -> State:
        position = np.expand_dims(self._position(tile, axes[-1]), axes[-1])
        return np.take_along_axis(tile, position, axes[-1]), position + start

    def merged(self, earlier: State, later: State) -> State:
        takes_later = self._position(np.stack([earlier[0], later[0]]), 0) == 1
        return tuple(np.where(takes_later, b, a) for a, b in zip(earlier, later, strict=True))


class ExpSum:
    """Its state is the sum, and the maximum that it is scaled by."""

    def of_tile(self, tile: Array, axes: tuple[int, ...], start: int) -> State:
        top = tile.max(axes, keepdims=True, initial=np.finfo(tile.dtype).min)
        terms = np.subtract(tile, top)
        return np.exp(terms, terms).sum(axes, keepdims=True).astype(np.float64), top

    def merged(self, earlier: State, later: State) -> State:
        top = np.maximum(earlier[1], later[1])
        scaled = [total * np.exp(own.astype(np.float64) - top) for total, own in (earlier, later)]
        return scaled[0] + scaled[1], top


def scan(function: str, tile: Array, axis: int, carry: Array | None, out: Array) -> Array:
    """Scans one tile into `out`, and returns the carry for the next tile."""
    element = BY_DTYPE[tile.dtype]
    if carry is not None and reductions.is_ordered(function, element):
        np.copyto(out, tile)
        out[tuple(map(slice, carry.shape))] *= carry
        tile, carry = out, None
    is_extreme = element.is_float and function.startswith(("max", "min"))
    # numpy leaves the sign of a zero to the CPU, and has other rules for NaN and unsigned types.
    if (
        function.endswith(("numf", "unsigned"))
        or tile.dtype.kind not in "fi"
        or (is_extreme and not (tile.all() and (carry is None or carry.all())))
    ):
        np.copyto(out, reductions.scan(function, tile, axis))
        if carry is not None:
            np.copyto(out, evaluate(function, carry, out))
    else:
        ufunc = UFUNCS[function]
        if axis < tile.ndim - 1 and tile.shape[-1] >= _WIDE_ROW:
            rows, totals = np.moveaxis(tile, axis, 0), np.moveaxis(out, axis, 0)
            totals[0] = rows[0]
            for number in range(1, len(rows)):
                ufunc(totals[number - 1], rows[number], out=totals[number])
        else:
            ufunc.accumulate(tile, axis, tile.dtype, out)
        if carry is not None:
            ufunc(carry, out, out=out)
    return np.take(out, [-1], axis)
