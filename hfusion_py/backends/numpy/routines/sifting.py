"""Floyd and Rivest's selection: a sample gives two bounds, and only what lies between is kept."""

from math import ceil, inf, sqrt
from typing import NamedTuple

import numpy as np

from hfusion_py.backends.numpy.routines.chunks import CHUNK, chunks
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.pool import run_tasks

_KEPT_COST = 24
"""The time that a kept element takes, over that of one in the sample."""
_DEVIATIONS = 4
"""How far a bound lies from where the sample puts the band. About one row in 10^4 is missed."""


class Sample(NamedTuple):
    """Of every `step`th column. Its elements of rank `low` and `high` are the bounds."""

    step: int
    low: int
    high: int
    cost: float
    """The time of the selection, over that of partitioning the row."""


def _most_kept(size: int) -> int:
    """Each kept element takes some tens of bytes."""
    return min(size // 4, 1 << 19)


def best_sample(length: int, band: range) -> Sample:
    """For the columns `band` of an ascending sort. The whole row gives exact bounds."""
    depth = min(band.stop, length - band.start)

    def sample(step: int) -> Sample:
        deviation = sqrt(depth / step * (1 - depth / length) + 1) * (step > 1)
        margin = ceil(_DEVIATIONS * deviation)
        low, high = band.start // step - margin, band[-1] // step + margin
        kept = min((high + 1) * step, length) - max(low * step, 0)
        cost = 1 / step + _KEPT_COST * kept / length
        return Sample(step, low, high, cost if kept <= _most_kept(length) else inf)

    # The two costs balance here. An odd step is less likely to meet a period of the data.
    balance = (2 * length / (_KEPT_COST * _DEVIATIONS * sqrt(depth))) ** (2 / 3)
    return min(sample(1), sample(int(balance) | 1), key=lambda one: one.cost)


def _bounds(rows: Array, sample: Sample) -> tuple[Array | None, Array | None]:
    """None stands for a bound that the sample does not reach."""
    rest, low, high = rows[:, :: sample.step].copy(), None, None
    if sample.high < rest.shape[-1] - 1:
        rest.partition(sample.high)
        rest, high = rest[:, : sample.high + 1], rest[:, sample.high, None].copy()
    if sample.low > 0:
        if high is None or sample.low < sample.high:
            rest.partition(sample.low)
        low = rest[:, sample.low, None].copy()
    return low, high


def sift(rows: Array, band: range, sample: Sample, threads: int) -> tuple[Array, Array] | None:
    """Keeps at least the elements of each of these rows that a sort would put in `band`.

    Gives their flat positions in order, and how many of each row are less. None if ties or a
    misleading sample spoil that.
    """
    count, length = rows.shape
    low, high = _bounds(rows, sample)
    parts, most = chunks(rows), _most_kept(rows.size)
    places: list[Array] = []
    below: list[list[int]] = []
    sizes: list[int] = []

    def look(n: int) -> None:
        """NaN compares false, and so counts as above both bounds."""
        chunk = parts[n]
        if low is None:
            is_kept = chunk <= high
        elif high is None:
            is_kept = ~(chunk < low)
        else:
            below.append(list(map(np.count_nonzero, is_low := chunk < low)))
            is_kept = (chunk <= high) > is_low
        sizes.append(int(np.count_nonzero(is_kept)))
        if sum(sizes) <= most:
            kept, width = np.flatnonzero(is_kept), chunk.shape[-1]
            places.append(kept + kept // width * (length - width) + n * CHUNK)

    run_tasks(len(parts), look, threads)
    if sum(sizes) > most:
        return None
    kept = np.sort(np.concatenate(places), kind="stable")
    counts = np.diff(kept.searchsorted(np.arange(count + 1) * length))
    skipped = np.sum(below, 0) if below else (length - counts) * (high is None)
    holds_band = skipped.max() <= band.start and (skipped + counts).min() >= band.stop
    return (kept, skipped) if holds_band else None
