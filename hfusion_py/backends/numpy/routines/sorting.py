"""Sorts along the last axis with numpy's vectorized sort, in the order of `numerics/ordering.py`.

That sort is not stable, and may alter the sign of a zero or the bits of a NaN. So each routine here
mends the ties afterwards. Only the `wanted` columns of a result are in order.
"""

from itertools import pairwise
from math import isqrt

import numpy as np

from hfusion_py.numerics.elements import BY_DTYPE, Array
from hfusion_py.numerics.ordering import ranks
from hfusion_py.runtime.pool import run_tasks

_LEAST_PIECE = 1 << 16
"""A thread gets no shorter piece of a row."""
_SAMPLE = 1 << 12
"""A pivot is chosen among about so many elements."""
_SIFTS = 4
"""Sifting a row for a top-k pays if a sample, and what passes, are so many times smaller."""
_CHUNK = 1 << 18
"""Temporaries are made for this many columns at a time."""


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
    """A step of quicksort, in which each half of the row is partitioned by a thread of its own."""
    sample = np.sort(row[:: len(row) // _SAMPLE])
    pivot = sample[len(sample) * shares[0] // sum(shares)]
    halves, lows = np.array_split(row, 2), [0, 0]

    def partition(n: int) -> None:
        lows[n] = sum(int(np.count_nonzero(chunk < pivot)) for chunk in _chunks(halves[n]))
        if lows[n] < len(halves[n]):
            halves[n].partition(lows[n])

    run_tasks(2, partition, 2)
    highs = halves[0][lows[0] :][: lows[1]]
    others = halves[1][lows[1] - len(highs) : lows[1]]
    for ours, theirs in zip(_chunks(highs), _chunks(others), strict=True):
        ours[...], theirs[...] = theirs, ours.copy()
    pieces = np.split(row, [sum(lows)])
    run_tasks(2, lambda n: _sort(pieces[n], range(len(pieces[n])), shares[n]), 2)


def _chunks(array: Array) -> list[Array]:
    edges = [*range(0, array.shape[-1], _CHUNK), None]
    return [array[..., start:stop] for start, stop in pairwise(edges)]


def _flip_negatives(bits: Array) -> None:
    """Turns the bits of floats into integers of the same order, and back."""
    for chunk in _chunks(bits):
        chunk ^= chunk >> 8 * bits.itemsize - 1 & np.iinfo(bits.dtype).max


def sort_values(rows: Array, out: Array, descending: bool, wanted: range, threads: int) -> None:
    """`out` does not overlap `rows`."""
    element, bits = BY_DTYPE[rows.dtype], out.view(f"i{rows.itemsize}")
    reverse = np.negative if element.is_float else np.invert
    limits, is_wide = np.iinfo(bits.dtype), element.bytes >= 4
    if element.is_float and is_wide and not descending and len(wanted) == rows.shape[-1]:
        _sort_floats(rows, out, threads)
        return
    sources, dests = _chunks(rows), _chunks(out)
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
    sources, dests = _chunks(rows), _chunks(out)
    run_tasks(len(sources), lambda n: np.copyto(dests[n], sources[n]), threads)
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
    if rows.dtype.kind in "bi" and rows.itemsize == 1 and rows.size <= 4 * _CHUNK:
        order[...] = (~rows if descending else rows).argsort(kind="stable")  # A radix sort.
        return
    length = rows.shape[-1]
    count = min(wanted.stop, length - wanted.start)
    from_end = count < wanted.stop
    if (is_kept := _sifted(rows, count, descending == from_end)) is None:
        _sort_keys(rows, order, descending, wanted, threads)
        return
    # What is left of all rows is sorted as one, and then grouped by row again.
    row, column = np.divmod(kept := np.flatnonzero(is_kept), length)
    best = np.empty_like(row)
    values = rows[np.unravel_index(kept, rows.shape)]
    _sort_keys(values, best, descending, range(len(best)), threads)
    best = best[np.argsort(row[best].astype(np.min_scalar_type(row[-1])), kind="stable")]
    starts = np.searchsorted(row, np.arange(row[-1] + 1) + from_end) - length * from_end
    order[...] = 0
    places = starts.reshape(*rows.shape[:-1], 1) + np.arange(wanted.start, wanted.stop)
    order[..., wanted.start : wanted.stop] = column[best[places]]


def _sifted(rows: Array, count: int, takes_least: bool) -> Array | None:
    """Marks what may be among a row's best `count`: all that so many of a sample do not beat.

    None unless that leaves few.
    """
    if rows.itemsize < 4 or (step := isqrt(rows.shape[-1] // (4 * count))) < _SIFTS:
        return None
    is_beaten, kth = (np.greater, count - 1) if takes_least else (np.less, -count)
    is_kept: Array = ~is_beaten(rows, np.partition(rows[..., ::step], kth)[..., kth, None])
    return is_kept if _SIFTS * np.count_nonzero(is_kept) <= rows.size else None


def _sort_keys(rows: Array, order: Array, descending: bool, wanted: range, threads: int) -> None:
    """With its position in its low bits no key ties, so any sort of the keys is stable."""
    length = rows.shape[-1]
    spare = length.bit_length()
    for chunk, keys in zip(_chunks(rows), _chunks(order), strict=True):
        np.copyto(keys, ~ranks(chunk) if descending else ranks(chunk))
    # Wider keys lose their low bits. Those that then tie are sorted again.
    lost = 0
    if 8 * rows.itemsize + spare > 64:
        span = max(int(order.max()), ~int(order.min()))
        lost = max(span.bit_length() + spare - 63, 0)
        order >>= lost
    order <<= spare
    for start, keys in zip(range(0, length, _CHUNK), _chunks(order), strict=True):
        keys |= np.arange(start, start + keys.shape[-1])
    _sort(order, range(length) if lost else wanted, threads)
    ties = _ties(order, spare) if lost else []
    order &= (1 << spare) - 1
    if any(chunk.any() for chunk in ties):
        _mend(rows, order, np.concatenate(ties, -1), descending)


def _ties(keys: Array, spare: int) -> list[Array]:
    """In chunks, whether each key equals the one before it, apart from its `spare` low bits."""
    neighbours = zip(_chunks(keys[..., 1:]), _chunks(keys[..., :-1]), strict=True)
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
    for dest, places in zip(_chunks(out[..., part]), _chunks(order[..., part]), strict=True):
        dest[...] = np.take_along_axis(rows, places, -1)
