"""The rule of `grid_sample`: a gather for each corner around a point, from the flattened input."""

import operator
from functools import reduce
from itertools import product as pairs
from typing import Any, NamedTuple

from hfusion_py.analysis.sizes import Size, product
from hfusion_py.frontend.builder.indexing import gather
from hfusion_py.frontend.builder.types import INT32
from hfusion_py.frontend.builder.values import Value, size_value
from hfusion_py.frontend.builder.windows import Run, all_of, concat, read
from hfusion_py.torch.rules.table import Call, rule

_LINEAR, _NEAREST, _CUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)
_OUTSIDE = -(1 << 29)
"""The offset of a tap that is outside its axis. Its sum with any others is still negative."""


class _Tap(NamedTuple):
    offset: Value
    weight: Value | None


class _Axis(NamedTuple):
    size: Size
    stride: Size
    padding: int
    align_corners: bool

    def source(self, x: Value) -> Value:
        """From -1 and 1 at the edges to a position in elements."""
        size = size_value(x.builder, self.size, x.dtype)
        return (x + 1) / 2 * (size - 1) if self.align_corners else ((x + 1) * size - 1) / 2

    def padded(self, x: Value) -> Value:
        """Moves a position to where the padding takes its element from. NaN goes to the start."""
        size = size_value(x.builder, self.size, x.dtype)
        if self.padding == _ZEROS:  # Further out it makes no difference, and might not fit i32.
            return x.apply("maxnumf", -3).apply("minf", size + 2)
        if self.padding == _REFLECTION:
            start, span = (0.0, size - 1) if self.align_corners else (-0.5, size)
            x = abs(x - start)
            rest = x - (x / (span * 2)).apply("floor") * (span * 2)
            x = (rest > span).select(span * 2 - rest, rest) + start
        return x.apply("maxnumf", 0).apply("minf", size - 1)

    def offset(self, index: Value) -> Value:
        size, stride = (size_value(index.builder, n, INT32) for n in (self.size, self.stride))
        return ((index >= 0) & (index < size)).select(index * stride, _OUTSIDE)

    def split(self, x: Value, mode: int) -> tuple[Value, Value]:
        """The whole position that the taps start from, and how far beyond it the point is."""
        x = self.source(x) if mode == _CUBIC else self.padded(self.source(x))
        below = x.apply("nearbyint" if mode == _NEAREST else "floor")
        return below, x - below

    def taps(self, below: Value, t: Value, mode: int) -> list[_Tap]:
        shape = t.shape
        if mode == _CUBIC:
            places = (self.padded(below + step).convert(INT32) for step in range(-1, 3))
            weights = _far(t + 1), _near(t), _near(1 - t), _far(2 - t)
            offsets = (self.offset(place).broadcast_to(shape) for place in places)
            return list(map(_Tap, offsets, weights))
        index = below.convert(INT32).broadcast_to(shape)
        if mode == _NEAREST:
            return [_Tap(self.offset(index), None)]
        return [_Tap(self.offset(index), 1 - t), _Tap(self.offset(index + 1), t)]


def _near(t: Value) -> Value:
    """Keys' cubic with a = -0.75, within one element of the point."""
    return (t * 1.25 - 2.25) * t * t + 1


def _far(t: Value) -> Value:
    return ((t * -0.75 + 3.75) * t - 6) * t + 3


@rule("grid_sampler_2d grid_sampler_3d")
def _grid_sampler(
    call: Call, x: Any, grid: Any, mode: int, padding: int, align_corners: bool
) -> Value:
    x, grid = call.tensor(x), call.unrounded(grid)
    (batch, channels, *sizes), points = x.shape, product(grid.shape[1:-1])
    x.builder.require(product(sizes), -_OUTSIDE, "a channel has over 2^29 elements")
    table = x.reshape((batch, channels, product(sizes)))
    grid, axes, parts = grid.reshape((batch, points, len(sizes))), [], []
    for axis, size in enumerate(sizes):
        own = read(grid, [*all_of(grid)[:-1], Run(len(sizes) - 1 - axis, 1)])
        axes.append(_Axis(size, product(sizes[axis + 1 :]), padding, align_corners))
        parts.append(axes[-1].split(own.reshape((batch, 1, points)), mode))
    # The fractions are stored together, and all that follows them fuses with the gathers. That
    # kernel then reads two arrays for each axis, and not two for each corner.
    fractions, taps = concat([t for _, t in parts], 1), []
    for axis, (one, (below, _)) in enumerate(zip(axes, parts, strict=True)):
        t = read(fractions, [Run(0, batch), Run(axis, 1), Run(0, points)])
        taps.append(one.taps(below, t.broadcast_to((batch, channels, points)), mode))

    def term(corner: tuple[_Tap, ...]) -> Value:
        offset = reduce(operator.add, (tap.offset for tap in corner))
        found = gather(table, offset, 2, "keep", table.like(0))
        weights = [tap.weight for tap in reversed(corner) if tap.weight is not None]
        return call.unrounded(found) * reduce(operator.mul, weights) if weights else found

    return reduce(operator.add, map(term, pairs(*taps))).reshape(call.shape)
