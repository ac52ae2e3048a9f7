"""Sorts along the last axis with numpy's vectorized sort, in the order of `numerics/ordering.py`.

That sort is not stable, and may alter the sign of a zero or the bits of a NaN. So each routine here
mends the ties afterwards. Only the `wanted` columns of a result are in order.
"""

from math import sqrt

import numpy as np

from hfusion_py.backends.numpy.routines.chunks import CHUNK, chunks
from hfusion_py.backends.numpy.routines.sifting import best_sample, sift
from hfusion_py.numerics.elements import BY_DTYPE, Array
from hfusion_py.numerics.ordering import ranks
from hfusion_py.runtime.pool import run_tasks

_LEAST_PIECE = 1 << 16
"""A thread gets no shorter piece of a row."""
_SAMPLE = 1 << 12
"""The share of negative elements is estimated from about so many."""


def _sort(keys: Array, wanted: range, threads: int) -> None:
    """In place. A selection goes first, and a long row is cut into a piece for each thread."""
    length = keys.shape[-1]
    if 2 * len(wanted) < length:
        _select(keys, wanted, threads)
    elif keys.itemsize == 1:
        keys.sort(kind="stable")  # A radix sort.
    elif threads > 1 and length >= 2 * _LEAST_PIECE:
        shares = threads // 2, threads - threads // 2
        for place in np.ndindex(keys.shape[:-1]):
            _sort_in_two(keys[place], shares)
    else:
        keys.sort()


def _select(keys: Array, wanted: range, threads: int) -> None:
    """Cuts off the larger of the two ends that are not wanted."""
    if wanted.start > keys.shape[-1] - wanted.stop:
        keys.partition(wanted.start)
        rest, left = keys[..., wanted.start + 1 :], range(len(wanted) - 1)
    else:
        keys.partition(wanted[-1])
        rest, left = keys[..., : wanted[-1]], wanted[:-1]
    if left:
        _sort(rest, left, threads)


def _sort_in_two(row: Array, shares: tuple[int, int]) -> None:
    """A step of quicksort, after which each piece has its share of the threads."""
    pieces = np.split(row, [_partition_near(row, len(row) * shares[0] // sum(shares))])
    run_tasks(2, lambda n: _sort(pieces[n], range(len(pieces[n])), shares[n]), 2)


def _partition_near(row: Array, place: int) -> int:
    """Partitions the row at this place or a little later, and says where.

    numpy partitions integers twice as fast as floats. The bits of floats will do, if all the
    negative ones end up in the first piece and none of them is a NaN.
    """
    if row.dtype.kind == "f":
        bits = row.view(f"i{row.itemsize}")
        negatives = np.mean(bits[:: len(row) // _SAMPLE] < 0) + 2 / sqrt(_SAMPLE)  # At most.
        if (later := max(place, int(negatives * len(row)))) <= place + place // 8:
            bits.partition(later)
            if bits[later] >= 0 and not np.isnan(row[:later].max()):
                return later
    row.partition(place)
    return place


def _copy(rows: Array, out: Array, threads: int) -> None:
    sources, dests = chunks(rows), chunks(out)
    run_tasks(len(sources), lambda n: np.copyto(dests[n], sources[n]), threads)


def _flip_negatives(bits: Array) -> None:
    """Turns the bits of floats into integers of the same order, and back."""
    for chunk in chunks(bits):
        chunk ^= chunk >> 8 * bits.itemsize - 1 & np.iinfo(bits.dtype).max


def sort_values(rows: Array, out: Array, descending: bool, wanted: range, threads: int) -> None:
    """`out` does not overlap `rows`."""
    element, bits = BY_DTYPE[rows.dtype], out.view(f"i{rows.itemsize}")
    reverse = np.negative if element.is_float else np.invert
    limits, is_wide = np.iinfo(bits.dtype), element.bytes >= 4
    if element.is_float and is_wide and not descending and len(wanted) == rows.shape[-1]:
        _sort_floats(rows, out, threads)
        return
    budget = 0.4 if rows.shape[-1] > CHUNK else 0  # Only then do threads share a sift.
    if (best := _selected(rows, descending, wanted, threads, budget)) is not None:
        _copy(rows, out, threads)  # Later ops compute on every column, so none may hold stale bits.
        out[..., wanted.start : wanted.stop] = np.take_along_axis(rows, best, -1)
        return
    sources, dests = chunks(rows), chunks(out)
    found = np.zeros((len(sources), 2), bool)

    def copy(n: int) -> None:
        """Looks at each chunk while it is in the cache."""
        source, dest = sources[n], dests[n]
        if descending:
            reverse(source, dest)
        else:
            np.copyto(dest, source)
        if element.is_float:
            found[n, 0] = np.isnan(dest.max() if is_wide else dest).any()
            found[n, 1] = source.view(bits.dtype).min() == limits.min

    run_tasks(len(sources), copy, threads)
    has_nan, has_minus_zero = found[:, 0].any(), found[:, 1].any()
    if element.is_int or (is_wide and not has_nan):
        _sort(out, wanted, threads)
    else:  # numpy's sort of float16 is slow, and with AVX-512 it can be wrong.
        _flip_negatives(bits)
        if has_nan:
            bits[np.isnan(rows)] = limits.min if descending else limits.max
        _sort(bits, wanted, threads)
        _flip_negatives(bits)
    if descending:
        reverse(out, out)
    _restore_ties(rows, out, zeros=has_minus_zero, nans=has_nan)


def _sort_floats(rows: Array, out: Array, threads: int) -> None:
    """The usual sort is numpy's as it is. The sorted rows then show quickly what needs mending."""
    _copy(rows, out, threads)
    _sort(out, range(length := out.shape[-1]), threads)
    zeros = length < _LEAST_PIECE or any(
        (row := out[place])[row[:-1].searchsorted(row.dtype.type(0))] == 0
        for place in np.ndindex(out.shape[:-1])
    )
    bits = rows.view(f"i{rows.itemsize}")
    zeros = zeros and bits.min() == np.iinfo(bits.dtype).min
    _restore_ties(rows, out, zeros=zeros, nans=np.isnan(out[..., -1]).any())


def _restore_ties(rows: Array, out: Array, *, zeros: object, nans: object) -> None:
    """Gives the sorted zeros their signs back, and the NaNs their bits."""
    if zeros:
        out[out == 0] = rows[rows == 0]
    if nans:
        out[np.isnan(out)] = rows[np.isnan(rows)]


def sort_positions(
    rows: Array, order: Array, descending: bool, wanted: range, threads: int
) -> None:
    """Writes a stable argsort to `order`, which is i64."""
    if rows.dtype.kind in "bi" and rows.itemsize == 1 and rows.size <= 4 * CHUNK:
        order[...] = (~rows if descending else rows).argsort(kind="stable")  # A radix sort.
        return
    budget = 1 if rows.itemsize == 4 else 4  # Wide keys lose bits, and have to be sorted whole.
    if (found := _selected(rows, descending, wanted, threads, budget)) is None:
        _sort_keys(rows, order, descending, wanted, threads)
    else:
        order[...] = 0
        order[..., wanted.start : wanted.stop] = found


def _selected(
    rows: Array, descending: bool, wanted: range, threads: int, budget: float
) -> Array | None:
    """The wanted columns of an argsort, if a sift takes less than `budget` partitions' time."""
    *outer, length = rows.shape
    band = range(length - wanted.stop, length - wanted.start) if descending else wanted
    if not budget or rows.itemsize < 4 or (sample := best_sample(length, band)).cost > budget:
        return None
    rows = rows.reshape(-1, length)
    if (sifted := sift(rows, band, sample, threads)) is None:
        return None
    # What is left of all rows is sorted as one, and then grouped by row again.
    kept, skipped = sifted
    row, best = kept // length, np.empty_like(kept)
    column, edges = kept - row * length, row.searchsorted(np.arange(len(rows) + 1))
    _sort_keys(rows[row, column], best, descending, range(len(best)), threads)
    if len(rows) > 1:
        best = best[np.argsort(row[best].astype(np.min_scalar_type(len(rows))), kind="stable")]
    starts = edges[1:] + skipped - length if descending else edges[:-1] - skipped
    found: Array = column[best[starts.reshape(*outer, 1) + np.arange(wanted.start, wanted.stop)]]
    return found


def _sort_keys(rows: Array, order: Array, descending: bool, wanted: range, threads: int) -> None:
    """With its position in its low bits no key ties, so any sort of the keys is stable."""
    length = rows.shape[-1]
    spare, keys = (length - 1).bit_length(), order
    if 8 * rows.itemsize + spare <= 32 and order.strides[-1] == order.itemsize:
        keys = order.view(np.int32)[..., length:]  # These sort twice as fast.
    sources, parts, lost = chunks(rows), chunks(keys), 0

    def rank(n: int) -> None:
        np.copyto(parts[n], ~ranks(sources[n]) if descending else ranks(sources[n]))

    def add_positions(n: int) -> None:
        parts[n] <<= spare
        parts[n] |= np.arange(n * CHUNK, n * CHUNK + parts[n].shape[-1], dtype=keys.dtype)

    run_tasks(len(parts), rank, threads)
    if 8 * rows.itemsize + spare > 64:  # They lose low bits. Those that then tie are sorted again.
        span = max(int(keys.max()), ~int(keys.min()))
        lost = max(span.bit_length() + spare - 63, 0)
        keys >>= lost
    run_tasks(len(parts), add_positions, threads)
    _sort(keys, range(length) if lost else wanted, threads)
    ties = _ties(keys, spare) if lost else []
    # From first to last, so that narrow keys are read before positions overwrite them.
    for chunk, positions in zip(parts, chunks(order), strict=True):
        np.bitwise_and(chunk, (1 << spare) - 1, positions)
    if any(chunk.any() for chunk in ties):
        _mend(rows, order, np.concatenate(ties, -1), descending)


def _ties(keys: Array, spare: int) -> list[Array]:
    """In chunks, whether each key equals the one before it, apart from its `spare` low bits."""
    neighbours = zip(chunks(keys[..., 1:]), chunks(keys[..., :-1]), strict=True)
    return [(right ^ left) >> spare == 0 for right, left in neighbours]


def _mend(rows: Array, order: Array, ties: Array, descending: bool) -> None:
    """Sorts by the whole key where `ties` says that neighbours had the same high bits."""
    is_tied = np.zeros(order.shape, bool)
    is_tied[..., 1:] = ties
    is_tied[..., :-1] |= ties
    *outer, _ = places = is_tied.nonzero()
    positions = order[places]
    keys = ranks(rows[*outer, positions])
    order[places] = positions[np.lexsort((~keys if descending else keys, *outer[::-1]))]


def take_values(
    rows: Array, order: Array, out: Array, descending: bool, wanted: range, threads: int
) -> None:
    """The sorted values, given their positions."""
    part = slice(wanted.start, wanted.stop)
    out[...] = rows  # Later ops compute on every column, so none may hold stale bits.
    for dest, places in zip(chunks(out[..., part]), chunks(order[..., part]), strict=True):
        dest[...] = np.take_along_axis(rows, places, -1)
