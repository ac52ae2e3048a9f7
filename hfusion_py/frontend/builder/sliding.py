"""Windows that slide along axes, and padding that repeats elements.

A pool or a depthwise convolution reduces the *taps* of each window. Its gradient reduces, for each
element, the windows that hold it, which `transposed` describes as windows too.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from operator import mul

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size
from hfusion_py.dialect import hfusion
from hfusion_py.frontend.builder.function import FunctionBuilder
from hfusion_py.frontend.builder.indexing import gather
from hfusion_py.frontend.builder.types import DType
from hfusion_py.frontend.builder.values import Value, iota, size_value
from hfusion_py.frontend.builder.windows import Run, pad, read


def view(
    value: Value, shape: Shape, strides: list[dict[int, Size]], offsets: Mapping[int, Size] = {}
) -> Value:
    """For each axis of `value`, `strides` has the step that each axis of the result takes on it."""
    if 0 in shape:
        return value.like(0).broadcast_to(shape)
    mixed = value.builder.mixed
    starts = [mixed(offsets.get(axis, 0)) for axis in range(len(strides))]
    rows = [[mixed(row.get(dim, 0)) for dim in range(len(shape))] for row in strides]
    return value.derive(hfusion.ViewOp(value.tensor, starts, [*map(mixed, shape)], rows), shape)


def diagonal(value: Value, offset: int, first: int, second: int) -> Value:
    """The diagonal becomes the last axis."""
    builder, offsets = value.builder, {first: max(-offset, 0), second: max(offset, 0)}
    length = builder.minimum(*(value.shape[axis] - start for axis, start in offsets.items()))
    kept = [axis for axis in range(len(value.shape)) if axis not in offsets]
    shape = (*(value.shape[axis] for axis in kept), builder.maximum(length, 0))
    dims = [len(kept) if axis in offsets else kept.index(axis) for axis in range(len(value.shape))]
    return view(value, shape, [{dim: 1} for dim in dims], offsets)


def along(value: Value, rank: int, *axes: int) -> Value:
    """A reshape that puts the axes of `value` at these places, and gives the others size 1."""
    sizes = dict(zip(axes, value.shape, strict=False))
    return value.reshape(tuple(sizes.get(axis, 1) for axis in range(rank))) if sizes else value


@dataclass(frozen=True)
class Counter:
    """Builds positions in one integer dtype."""

    builder: FunctionBuilder
    dtype: DType

    def number(self, size: Size) -> Value:
        return size_value(self.builder, size, self.dtype)

    def up_to(self, count: Size, step: Size = 1, start: Size = 0) -> Value:
        steps = iota(self.builder, count, self.dtype)
        steps = steps if step == 1 else steps * self.number(step)
        return steps if start == 0 else steps + self.number(start)

    def quotient(self, value: Value, divisor: Size) -> Value:
        return value if divisor == 1 else value.apply("floordivsi", self.number(divisor))


@dataclass(frozen=True)
class Sliding:
    """Tap `j` of window `i` is element `i * stride + j * dilation - before` of an axis."""

    extent: Size
    count: Size
    size: Size
    stride: Size = 1
    dilation: Size = 1
    before: Size = 0
    after: Size = 0
    """Padding at the far end, which must be enough for the last window."""
    spread: Size = 1
    repeats: bool = False
    """Each element first becomes `spread` elements: itself and padding, or else its `repeats`."""

    @property
    def reach(self) -> Size:
        return (self.size - 1) * self.dilation

    def starts(self, counter: Counter) -> Value:
        return counter.up_to(self.count, self.stride, 0 - self.before)

    def lengths(self, counter: Counter) -> Value:
        return counter.number(self.size)

    def transposed(self) -> Sliding:
        """Our taps in reverse, over our windows spaced out with padding."""
        before = self.reach - self.before
        after = self.extent + self.before - self.count * self.stride
        return Sliding(
            self.count, self.extent, self.size, 1, self.dilation, before, after, self.stride
        )

    def nearby(self, builder: FunctionBuilder) -> Sliding:
        """Like `transposed`, but with one tap for each window that may hold the element.

        With no dilation and a size that the stride divides, all of them do.
        """
        if self.stride == 1:
            return self.transposed()
        earlier = builder.floor_divide(self.reach, self.stride)
        spaced = replace(self, size=earlier + 1, dilation=self.stride).transposed()
        return replace(spaced, repeats=True)

    def places(self, counter: Counter) -> tuple[Value, Value]:
        """The windows that hold each element, a row for each tap, and at which of their taps.

        Where there are fewer, the window is out of range.
        """
        padded = counter.up_to(self.extent, 1, self.before)
        if self.dilation == 1:
            earlier = counter.up_to(self.nearby(counter.builder).size)
            windows = counter.quotient(padded, self.stride) - along(earlier, 2, 0)
            taps = padded - windows * counter.number(self.stride)
            return (taps < counter.number(self.size)).select(windows, -1), taps
        taps = along(counter.up_to(self.size), 2, 0)
        starts = padded - taps * counter.number(self.dilation)
        windows = counter.quotient(starts, self.stride)
        return (windows * counter.number(self.stride)).equals(starts).select(windows, -1), taps


@dataclass(frozen=True)
class Listed:
    """Windows whose elements are listed, a row for each tap. One outside the axis is padding."""

    extent: Size
    listed: Value
    dilation: Size = 1
    before: Size = 0

    @property
    def size(self) -> Size:
        return self.listed.shape[0]

    def _row(self, number: Size) -> Value:
        count = self.listed.shape[1]
        return read(self.listed, [Run(number, 1), Run(0, count)]).reshape((count,))

    def starts(self, counter: Counter) -> Value:
        return self._row(0)

    def lengths(self, counter: Counter) -> Value:
        """Of adaptive windows, in which only the last two taps can be padding, which is -1."""
        rows = self.size - 1, counter.builder.maximum(self.size - 2, 0)
        last, before = (self._row(number).apply("minf", 0) for number in rows)
        return last + before + counter.number(self.size)


Windows = Sliding | Listed


def adaptive(counter: Counter, extent: Size, count: Size, *, divides: bool = False) -> Windows:
    """Their transpose is `adaptive(counter, count, extent)`.

    `divides` says that `extent` is a multiple of `count`, where the sizes do not show it.
    """
    builder = counter.builder
    if count == 1 or extent == count:
        return Sliding(extent, count, extent if count == 1 else 1)
    whole = builder.floor_divide(extent, count)
    if (rest := extent - whole * count) == 0 or divides:
        return Sliding(extent, count, whole, whole)
    # Window `i` goes from `i * extent / count` to the start of the next, rounded outwards.
    shape = whole + builder.minimum(rest, 2), count
    scaled = counter.up_to(count, extent).broadcast_to(shape)
    positions = counter.quotient(scaled, count) + along(counter.up_to(shape[0]), 2, 0)
    is_inside = positions * counter.number(count) < scaled + counter.number(extent)
    return Listed(extent, is_inside.select(positions, -1))


def taps_of(value: Value, windows: Mapping[int, Windows], filler: Value | float = 0) -> Value:
    """Each of these axes now counts windows, and has a new axis at the end for their taps."""
    filler, axes = value.like(filler), range(len(value.shape))
    sliding = {axis: one for axis, one in windows.items() if isinstance(one, Sliding)}
    value = _spread(value, {a: one for a, one in sliding.items() if one.spread != 1}, filler)
    low = [sliding[axis].before if axis in sliding else 0 for axis in axes]
    high = [sliding[axis].after if axis in sliding else 0 for axis in axes]
    if any(size != 0 for size in (*low, *high)):
        value = pad(value, low, high, filler)
    for axis, one in windows.items():
        before, after, rank = value.shape[:axis], value.shape[axis + 1 :], len(value.shape)
        if isinstance(one, Sliding):
            strides: list[dict[int, Size]] = [{dim: 1} for dim in range(rank)]
            strides[axis] = {axis: one.stride, rank: one.dilation}
            value = view(value, (*before, one.count, *after, one.size), strides)
        else:
            indices = along(one.listed.transpose([1, 0]), rank + 1, axis, rank)
            value = gather(value.reshape((*value.shape, 1)), indices, axis, "keep", filler)
    return value


def _spread(value: Value, windows: Mapping[int, Sliding], filler: Value) -> Value:
    if not windows:
        return value
    spreads = [windows[axis].spread if axis in windows else 1 for axis in range(len(value.shape))]
    shape = tuple(map(mul, value.shape, spreads))
    whole = tuple(chain(*zip(value.shape, spreads, strict=True)))
    value = value.reshape(tuple(chain(*((size, 1) for size in value.shape))))
    gaps: list[Size] = [0] * len(whole)
    for axis, one in windows.items():
        gaps[2 * axis + 1] = 0 if one.repeats else one.spread - 1
    if any(gap != 0 for gap in gaps):
        value = pad(value, [0] * len(whole), gaps, filler)
    return value.broadcast_to(whole).reshape(shape)


def folded(
    value: Value, axis: int, taps: int, windows: Sliding, counter: Counter, dtype: DType
) -> Value:
    """The transpose of `taps_of`: sums the taps that each element is. `taps` keeps a size of 1."""
    rank, shape = len(value.shape), [*value.shape]
    shape[axis], shape[taps] = windows.extent, 1
    if windows.stride == 1:  # Window `i + m` holds element `i` as its tap `m` from the end.
        terms = taps_of(value, {axis: windows.transposed()})
        strides: list[dict[int, Size]] = [{dim: 1} for dim in range(rank + 1)]
        strides[taps] = {rank: -1}
        terms = view(terms, (*shape, windows.size), strides, {taps: windows.size - 1})
        return terms.convert(dtype).reduce("add", [rank])
    # One index then serves for both axes, which merge at the place of the later.
    (first, last), at = (
        sorted((axis, taps)),
        dict(zip((axis, taps), windows.places(counter), strict=True)),
    )
    is_window = (at[axis] >= 0) & (at[axis] < counter.number(windows.count))
    indices = is_window.select(at[first] * counter.number(value.shape[last]) + at[last], -1)
    others = [dim for dim in range(rank) if dim != first]
    order = [*others[: last - 1], first, *others[last - 1 :]]
    merged = [value.shape[dim] for dim in others]
    merged[last - 1] = windows.count * windows.size
    table = value.transpose(order).reshape(tuple(merged))
    terms = taps_of(table, {last - 1: Listed(merged[last - 1], indices)})
    total = terms.convert(dtype).reduce("add", [rank - 1])
    spread = [1 if dim == taps else shape[dim] for dim in order]
    return total.reshape(tuple(spread)).untranspose(order)


def repeating_pad(
    counter: Counter, value: Value, axis: int, low: Size, high: Size, mode: str
) -> Value:
    """`np.pad` of one axis, in the mode "edge", "reflect", "symmetric" or "wrap"."""
    if low == 0 == high:
        return value
    builder, size = counter.builder, value.shape[axis]
    at, last = counter.up_to(low + size + high, 1, 0 - low), counter.number(size - 1)
    period = {"reflect": 2 * size - 2, "symmetric": 2 * size}.get(mode, size)
    if mode == "edge":
        at = at.apply("maxf", 0).apply("minf", last)
    else:
        period = builder.maximum(period, 1)
        at = at - counter.quotient(at, period) * counter.number(period)
    if mode in ("reflect", "symmetric"):
        at = at.apply("minf", counter.number(period - (mode == "symmetric")) - at)
    return gather(value, along(at, len(value.shape), axis), axis, "keep", value.like(0))
