"""Windows that slide along axes, and padding that repeats elements.

A pool or a depthwise convolution reduces the *taps* of each window. Its gradient reduces, for each
element, the windows that hold it, which `transposed` describes as windows too.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size
from hfusion_py.dialect import hfusion
from hfusion_py.frontend.builder.function import FunctionBuilder
from hfusion_py.frontend.builder.indexing import gather
from hfusion_py.frontend.builder.types import DType
from hfusion_py.frontend.builder.values import Value, iota, size_value
from hfusion_py.frontend.builder.windows import pad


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
    sizes = dict(zip(axes, value.shape, strict=True))
    return value.reshape(tuple(sizes.get(axis, 1) for axis in range(rank))) if axes else value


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

    def positions(self, counter: Counter) -> Value:
        starts = counter.up_to(self.count, self.stride, 0 - self.before)
        return along(starts, 2, 0) + counter.up_to(self.size, self.dilation)

    def transposed(self, counter: Counter) -> Sliding | Listed:
        """With a stride of 1 they slide too, and their taps are ours in reverse."""
        reach = (self.size - 1) * self.dilation
        if self.stride == 1:
            after = self.extent + self.before - self.count
            return Sliding(
                self.count, self.extent, self.size, 1, self.dilation, reach - self.before, after
            )
        padded = along(counter.up_to(self.extent, 1, self.before), 2, 0)
        if self.dilation == 1:
            most = counter.builder.floor_divide(reach + self.stride, self.stride)
            windows = counter.quotient(padded, self.stride) - counter.up_to(most)
            taps = padded - windows * counter.number(self.stride)
            holds = taps < counter.number(self.size)
        else:
            taps = along(counter.up_to(self.size), 2, 1)
            start = padded - taps * counter.number(self.dilation)
            windows = counter.quotient(start, self.stride)
            holds = (windows * counter.number(self.stride)).equals(start)
        return Listed(self.count, holds.select(windows, -1), taps)


@dataclass(frozen=True)
class Listed:
    """Windows whose elements are listed, a row for each. One outside the axis is padding."""

    extent: Size
    listed: Value
    taps: Value | None = None
    """If these are the transpose of other windows: at which tap of each the element lies."""

    def positions(self, counter: Counter) -> Value:
        return self.listed


Windows = Sliding | Listed


def adaptive_bounds(counter: Counter, extent: Size, count: Size) -> tuple[Value, Value]:
    """Window `i` goes from `i * extent / count` to the start of the next, rounded outwards."""
    starts, ends = (counter.up_to(count, extent, start) for start in (0, extent + count - 1))
    return counter.quotient(starts, count), counter.quotient(ends, count)


def adaptive(counter: Counter, extent: Size, count: Size) -> Windows:
    """Their transpose is `adaptive(counter, count, extent)`."""
    builder = counter.builder
    if count == 1 or extent == count:
        return Sliding(extent, count, extent if count == 1 else 1)
    whole = builder.floor_divide(extent, count)
    if (rest := extent - whole * count) == 0:
        return Sliding(extent, count, whole, whole)
    starts, ends = (along(one, 2, 0) for one in adaptive_bounds(counter, extent, count))
    positions = starts + counter.up_to(whole + builder.minimum(rest, 2))
    return Listed(extent, (positions < ends).select(positions, -1))


def taps_of(value: Value, windows: Mapping[int, Windows], filler: Value | float = 0) -> Value:
    """Each of these axes now counts windows, and has a new axis at the end for their taps."""
    filler, axes = value.like(filler), range(len(value.shape))
    sliding = {axis: one for axis, one in windows.items() if isinstance(one, Sliding)}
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
            continue
        count, size = one.listed.shape
        table = value.reshape((*value.shape, 1))
        value = _taken(table, along(one.listed, rank + 1, axis, rank), axis, filler)
        assert value.shape == (*before, count, *after, size)
    return value


def at_taps(value: Value, axis: int, windows: Windows, element: int, window: int) -> Value:
    """Picks from the taps along `axis`, which keeps a size of 1, the one that each element is.

    `windows` are transposed ones. The axis `window` counts those that hold each `element`.
    """
    rank, size = len(value.shape), value.shape[axis]
    if isinstance(windows, Listed):
        assert windows.taps is not None
        return _taken(value, along(windows.taps, rank, element, window), axis, value.like(0))
    shape = [*value.shape]
    shape[axis], shape[window] = 1, size
    strides: list[dict[int, Size]] = [{dim: int(n != 1)} for dim, n in enumerate(value.shape)]
    strides[axis] = {window: -1}
    return view(value, tuple(shape), strides, {axis: size - 1})


def _taken(table: Value, indices: Value, axis: int, filler: Value) -> Value:
    return gather(table, indices, axis, "keep", filler)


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
    return _taken(value, along(at, len(value.shape), axis), axis, value.like(0))
