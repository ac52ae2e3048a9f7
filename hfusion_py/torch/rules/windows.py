"""The rules of pooling, depthwise convolution, `unfold` and repeating pads, with gradients."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from math import prod
from operator import add, mul
from typing import Any

import torch
from torch.fx import Node

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size, divide, product
from hfusion_py.dialect.upstream.cf import AssertOp
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.indexing import scatter
from hfusion_py.frontend.builder.sliding import (
    Counter,
    Listed,
    Sliding,
    Windows,
    adaptive,
    along,
    diagonal,
    folded,
    repeating_pad,
    taps_of,
)
from hfusion_py.frontend.builder.types import INT32, INT64, DType
from hfusion_py.frontend.builder.values import Value, size_value
from hfusion_py.frontend.builder.windows import Run, all_of, pad, read, sliced
from hfusion_py.numerics.emitter import RoundMode
from hfusion_py.torch.dtypes import widened
from hfusion_py.torch.nodes import example_of
from hfusion_py.torch.rules.table import Call, Kind, is_exactly, rule
from hfusion_py.torch.symbols import hint, usual

_FEW_TAPS = 27
_NARROW = 1 << 29
"""Positions below this, and sums of a few, are counted in 32 bits."""


def _counter(call: Call, *extents: Any) -> Counter:
    """For positions up to the product of these, which are sizes as torch has them."""
    if prod(map(hint, extents)) > _NARROW // 64:  # Later calls may be larger.
        return Counter(call.builder, INT64)
    largest = product(map(call.size, extents))
    call.builder.require(largest, _NARROW, "an axis is far longer than those compiled for")
    return Counter(call.builder, INT32)


def _spatial(shape: Sequence[Any], rank: int) -> range:
    return range(len(shape) - rank, len(shape))


def _each(call: Call, sizes: Any, rank: int) -> Shape:
    """One number stands for all the axes."""
    listed = list(sizes) if isinstance(sizes, list | tuple) else [sizes]
    return tuple(map(call.size, listed * (rank // len(listed))))


def _sliding(
    call: Call, source: Shape, counts: Shape, *steps: Any, ceil_mode: bool = False
) -> dict[int, Sliding]:
    """Along the last axes of `source`. `steps` are the sizes, strides, dilations and paddings."""
    axes = _spatial(source, len(counts))
    columns = [one if type(one) is _Sizes else _each(call, one, len(axes)) for one in steps]
    return {
        axis: Sliding(source[axis], count, size, stride, step, low, low + ceil_mode * (stride - 1))
        for axis, count, size, stride, step, low in zip(axes, counts, *columns, strict=True)
    }


class _Sizes(tuple[Size, ...]):
    """Sizes that are the builder's already."""


def _over_taps(name: str, taps: Value, windows: Mapping[int, Windows]) -> Value:
    return taps.reduce(name, _spatial(taps.shape, len(windows)))


def _pooled(name: str, x: Value, windows: Mapping[int, Windows], dtype: DType) -> Value:
    """A large window is reduced an axis at a time, which takes k + k steps and not k * k."""
    taps = product(one.size for one in windows.values())
    counts = {one.count if isinstance(one, Sliding) else None for one in windows.values()}
    is_one = counts == {1} or (isinstance(taps, int) and taps <= _FEW_TAPS and None not in counts)
    for part in [windows] if is_one else ({axis: one} for axis, one in windows.items()):
        x = _over_taps(name, taps_of(x, part, x.identity(name)).convert(dtype), part)
    return x


def _summed(call: Call, x: Value, windows: Mapping[int, Windows]) -> Value:
    return _pooled("add", x, windows, widened(call.dtype))


def _require_floats(x: Value) -> None:
    if not x.is_float:
        raise HFusionError("it takes integers")


# Views


@rule("unfold", Kind.VIEW)
def _unfold(call: Call, x: Any, dim: int, size: Any, step: Any) -> Value:
    x = call.tensor(x)
    axis = dim % len(x.shape)
    count = call.shape[axis] if len(call.shape) > 1 else 1
    windows = {axis: Sliding(x.shape[axis], count, call.size(size), call.size(step))}
    return taps_of(x, windows).reshape(call.shape)


@rule("diagonal.default", Kind.VIEW)
def _diagonal(call: Call, x: Value, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Value:
    return diagonal(x, offset, dim1 % len(x.shape), dim2 % len(x.shape))


@rule("unfold_backward")
def _unfold_backward(call: Call, grad: Value, sizes: Any, dim: int, size: Any, step: Any) -> Value:
    if not call.shape or 0 in grad.shape:
        return call.cast(0) if 0 in grad.shape else grad.reshape(())
    axis = dim % len(call.shape)
    windows = Sliding(call.shape[axis], grad.shape[axis], call.size(size), call.size(step))
    counter, taps = _counter(call, 2 * sizes[axis], size), len(call.shape)
    return folded(grad, axis, taps, windows, counter, widened(call.dtype)).reshape(call.shape)


def _patches(call: Call, image: Any, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Any:
    """torch has the windows on one axis. Where a view splits that again, take its two sizes.

    The view is then known to undo the merge, however the program computed them.
    """
    columns = ((list(one) * 2)[:2] for one in (kernel, dilation, padding, stride))
    own = [
        (extent + 2 * low - step * (size - 1) + each - 1) // each
        for extent, size, step, low, each in zip(image[-2:], *columns, strict=True)
    ]
    counts = tuple(map(call.size, own))
    views = (one for one in call.node.users if one.target is torch.ops.aten.view.default)
    for split in (list(example_of(one).shape[-2:]) for one in views):
        if list(map(hint, split)) == list(map(hint, own)) and split == own:
            call.builder.require_equal(counts, counts := tuple(map(call.size, split)))
    return _sliding(call, tuple(map(call.size, image)), counts, kernel, stride, dilation, padding)


@rule("im2col")
def _im2col(call: Call, x: Value, kernel: Any, dilation: Any, padding: Any, stride: Any) -> Value:
    windows = _patches(call, call.example().shape, kernel, dilation, padding, stride)
    *batch, rows, columns = range(rank := len(x.shape))
    return (
        taps_of(x, windows).transpose([*batch, rank, rank + 1, rows, columns]).reshape(call.shape)
    )


@rule("col2im")
def _col2im(
    call: Call, x: Value, size: Any, kernel: Any, dilation: Any, padding: Any, stride: Any
) -> Value:
    image = call.results[0].shape
    windows = _patches(call, image, kernel, dilation, padding, stride)
    sizes, counts = zip(*((one.size, one.count) for one in windows.values()), strict=True)
    x, counter = (
        x.reshape((*call.shape[:-2], *sizes, *counts)),
        _counter(call, *image[-2:], *kernel),
    )
    for axis, one in windows.items():
        x = folded(x, axis + 2, axis, one, counter, widened(call.dtype))
    return x.reshape(call.shape)


# Max pooling


def _plane_steps(extents: Sequence[Size]) -> list[Size]:
    return [product(extents[number + 1 :]) for number in range(len(extents))]


def _in_plane(counter: Counter, rank: int, windows: Mapping[int, Windows], parts: Any) -> Value:
    """Numbers the elements of a plane, from a coordinate for each of the last axes of `rank`."""
    steps = _plane_steps([one.extent for one in windows.values()])
    scaled = (part * counter.number(step) for part, step in zip(parts, steps, strict=True))
    return reduce(add, (along(x, rank, a) for a, x in enumerate(scaled, rank - len(windows))))


def _largest(call: Call, x: Value, windows: Mapping[int, Windows], counter: Counter) -> list[Value]:
    """The index is that of the first maximum, or of the last NaN."""
    rank, lowest, each = len(x.shape), x.identity("maxf"), windows.values()
    taps, best = taps_of(x, windows, lowest), _pooled("maxf", x, windows, x.dtype)
    within = (counter.up_to(one.size, one.dilation) for one in each)
    distances = _in_plane(counter, len(taps.shape), windows, within)
    is_best = taps.equals(best.reshape((*best.shape, *[1] * len(windows))))
    keys = is_best.select(distances, distances.identity("minf"))
    keys = taps.equals(taps).select(keys, -1 - distances) if x.is_float else keys
    key = _over_taps("minf", keys, windows)
    starts = [one.starts(counter) for one in each]
    index = key.apply("maxf", -1 - key) + _in_plane(counter, rank, windows, starts)
    if all(one.before == 0 for one in each):
        return [best, index]
    # The padding ties with the lowest value, so then it is the first tap past the padding.
    inside = (
        start.apply("maxf", start - counter.quotient(start, step) * counter.number(step))
        for start, step in zip(starts, (one.dilation for one in each), strict=True)
    )
    return [best, best.equals(lowest).select(_in_plane(counter, rank, windows, inside), index)]


def _require_in_windows(counter: Counter, indices: Value, windows: Mapping[int, Windows]) -> None:
    rank, holds = len(indices.shape), []
    steps = _plane_steps([one.extent for one in windows.values()])
    for (axis, one), step in zip(windows.items(), steps, strict=True):
        at = counter.quotient(indices, step)
        indices = indices - at * counter.number(step)
        apart = at - along(one.starts(counter), rank, axis)
        tap = counter.quotient(apart, one.dilation)
        size = along(one.lengths(counter), rank, axis)
        margins = at, counter.number(one.extent - 1) - at, tap, size - 1 - tap
        holds += [*margins, tap * counter.number(one.dilation) - apart]
    least = reduce(lambda a, b: a.apply("minf", b), holds).reduce("minf", range(rank))
    message = "an index of max pooling is outside its window"
    counter.builder.insert(AssertOp((least >= 0).scalar, message))


def _to_largest(
    call: Call,
    grad: Value,
    indices: Value,
    windows: Mapping[int, Windows],
    holders: Any,
    counter: Counter,
) -> Value:
    """Each element looks for its own number among the indices of the windows that hold it.

    That takes no scatter, which a vector unit is slow at. A CPU scatters.
    """
    rank, extents = len(call.shape), [one.extent for one in windows.values()]
    if call.has_f64:
        planes = call.shape[: -len(windows)]
        terms = call.unrounded(grad).reshape((*planes, product(grad.shape[len(planes) :])))
        zeros = terms.like(0).broadcast_to((*planes, product(extents)))
        sums = scatter(zeros, indices.reshape(terms.shape), terms, len(planes), "add", "error")
        return sums.reshape(call.shape)
    indices = indices.cast(counter.dtype, RoundMode.RINT, saturate=True)
    _require_in_windows(counter, indices, windows)
    own = _in_plane(counter, rank, windows, map(counter.up_to, extents))
    is_largest = taps_of(indices, holders).equals(own.reshape((*own.shape, *[1] * len(windows))))
    terms = taps_of(grad, holders).convert(widened(call.dtype))
    return _over_taps("add", is_largest.select(terms, 0), holders)


def _max_pool(
    rank: int,
    call: Call,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> list[Value]:
    steps = size, stride or size, dilation, padding
    windows = _sliding(call, x.shape, call.shape[-rank:], *steps, ceil_mode=ceil_mode)
    return _largest(call, x, windows, _counter(call, *call.example().shape[-rank:]))


def _max_pool_backward(
    rank: int,
    call: Call,
    grad: Value,
    x: Value,
    size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: bool,
    indices: Value,
) -> Value:
    steps = size, stride or size, dilation, padding
    windows = _sliding(call, call.shape, grad.shape[-rank:], *steps, ceil_mode=ceil_mode)
    counter = _counter(call, *call.results[0].shape[-rank:])
    holders = {axis: one.nearby(call.builder) for axis, one in windows.items()}
    return _to_largest(call, grad, indices, windows, holders, counter)


def _adaptive(
    counter: Counter, source: Shape, result: Shape, rank: int, divides: bool = False
) -> dict[int, Windows]:
    axes = _spatial(source, rank)
    return {a: adaptive(counter, source[a], result[a], divides=divides) for a in axes}


def _divides(call: Call, rank: int) -> bool:
    """Whether all windows are alike. An exported operator gets a variant for that."""
    pairs = zip(call.example().shape[-rank:], call.results[0].shape[-rank:], strict=True)
    return is_exactly(usual(sum(n % torch.sym_max(count, 1) for n, count in pairs), (0,)), 0)


def _adaptive_counter(call: Call, rank: int, *, numbers_planes: bool = False) -> Counter:
    """A window's bounds are products of an axis's two sizes."""
    pairs = list(zip(call.example().shape[-rank:], call.results[0].shape[-rank:], strict=True))
    planes = list(zip(*pairs, strict=True)) * numbers_planes
    counters = [_counter(call, *sizes) for sizes in (*pairs, *planes)]
    return max(counters, key=lambda counter: counter.dtype.itemsize)


def _adaptive_max_pool(rank: int, call: Call, x: Value, size: Any) -> list[Value]:
    counter = _adaptive_counter(call, rank, numbers_planes=True)
    windows = _adaptive(counter, x.shape, call.shape, rank, _divides(call, rank))
    return _largest(call, x, windows, counter)


def _adaptive_max_pool_backward(
    rank: int, call: Call, grad: Value, x: Any, indices: Value
) -> Value:
    counter = _adaptive_counter(call, rank, numbers_planes=True)
    windows = _adaptive(counter, call.shape, grad.shape, rank)
    holders = _adaptive(counter, grad.shape, call.shape, rank)
    return _to_largest(call, grad, indices, windows, holders, counter)


# Average pooling


def _divisor(
    call: Call, windows: Mapping[int, Sliding], counter: Counter, with_pad: bool, override: Any
) -> Value:
    dtype, factors = widened(call.dtype), []
    for axis, one in windows.items():
        if one.after == one.before and (with_pad or one.before == 0):
            factors.append(size_value(call.builder, one.size, dtype))
            continue
        starts = one.starts(counter)
        limit = counter.number(one.extent + with_pad * one.before)
        ends = (starts + counter.number(one.size)).apply("minf", limit)
        lengths = ends - (starts if with_pad else starts.apply("maxf", 0))
        factors.append(along(lengths.convert(dtype), len(call.shape), axis))
    return reduce(mul, factors) if override is None else call.unrounded(override)


def _avg_pool(
    rank: int,
    call: Call,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: Any = None,
) -> Value:
    _require_floats(x)
    steps = size, stride or size, 1, padding
    windows = _sliding(call, x.shape, call.shape[-rank:], *steps, ceil_mode=ceil_mode)
    counter = _counter(call, *call.example().shape[-rank:])
    divisor = _divisor(call, windows, counter, count_include_pad, divisor_override)
    return _summed(call, x, windows) / divisor


def _avg_pool_backward(
    rank: int,
    call: Call,
    grad: Value,
    x: Value,
    size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: Any,
) -> Value:
    _require_floats(grad)
    steps = size, stride or size, 1, padding
    windows = _sliding(call, call.shape, grad.shape[-rank:], *steps, ceil_mode=ceil_mode)
    counter = _counter(call, *call.results[0].shape[-rank:])
    divisor = _divisor(call, windows, counter, count_include_pad, divisor_override)
    holders = {
        axis: one.nearby(call.builder) if divide(one.size, one.stride) else one.transposed()
        for axis, one in windows.items()
    }
    if not divisor.shape:
        return _summed(call, grad, holders) / divisor
    return _summed(call, call.unrounded(grad) / divisor, holders)


def _adaptive_avg_pool(rank: int, is_backward: bool, call: Call, x: Value, _: Any) -> Value:
    """The last axis, which is the hardest, is reduced where the tensor is smallest."""
    _require_floats(x)
    counter, dtype = _adaptive_counter(call, rank), widened(call.dtype)
    shapes = x.shape, call.shape
    windows = _adaptive(counter, *shapes, rank, not is_backward and _divides(call, rank))
    pooled = _adaptive(counter, *shapes[::-1], rank) if is_backward else windows
    is_even = all(isinstance(one, Sliding) for one in windows.values())
    parts = [list(windows)] if is_even else [[axis] for axis in windows]
    for axes in reversed(parts) if is_backward else parts:
        lengths = (along(pooled[axis].lengths(counter), len(x.shape), axis) for axis in axes)
        divisor, part = reduce(mul, lengths).convert(dtype), {a: windows[a] for a in axes}
        if is_backward:
            x = _summed(call, x.convert(dtype) / divisor, part)
        else:
            x = _summed(call, x, part) / divisor
    return x


for _rank in 2, 3:
    rule(f"max_pool{_rank}d_with_indices")(partial(_max_pool, _rank))
    rule(f"max_pool{_rank}d_with_indices_backward")(partial(_max_pool_backward, _rank))
    rule(f"adaptive_max_pool{_rank}d")(partial(_adaptive_max_pool, _rank))
    rule(f"adaptive_max_pool{_rank}d_backward")(partial(_adaptive_max_pool_backward, _rank))
    rule(f"avg_pool{_rank}d")(partial(_avg_pool, _rank))
    rule(f"avg_pool{_rank}d_backward")(partial(_avg_pool_backward, _rank))
    rule(f"_adaptive_avg_pool{_rank}d")(partial(_adaptive_avg_pool, _rank, False))
    rule(f"_adaptive_avg_pool{_rank}d_backward")(partial(_adaptive_avg_pool, _rank, True))


# Depthwise convolution


def is_depthwise(node: Node) -> bool:
    """Whether it is a convolution, or the gradient of one, that mixes no channels.

    One that makes many channels of an image's only one is a matmul, and does not count.
    """
    place = {"aten.convolution.default": 1, "aten.convolution_backward.default": 2}
    if (number := place.get(str(node.target))) is None:
        return False
    weight: Any = node.args[number]
    channels, each = map(hint, example_of(weight).shape[:2])
    groups = node.args[-number]
    groups = hint(example_of(groups) if isinstance(groups, Node) else groups)
    return each == 1 and (groups > 1 or channels == 1)


class _Depthwise:
    """Between an `image` [n, c, ...] and a `pooled` [n, c * m, ...], with weights [c * m, 1, ...].

    Its products have the axes n, c and m, then one for each of the image's, then the taps.
    """

    def __init__(self, call: Call, image: Any, pooled: Any, weight: Value, *steps: Any) -> None:
        _require_floats(weight)
        self.call, self.dtype, self.rank = call, widened(call.dtype), len(image) - 2
        (n, c, *extents), counts = map(call.size, image), tuple(map(call.size, pooled[2:]))
        # torch guards on this, so that the usual case has no axis m.
        m = 1 if pooled[1] == image[1] else call.builder.floor_divide(call.size(pooled[1]), c)
        self.image, self.pooled = (n, c, 1, *extents), (n, c, m, *counts)
        self.weight = weight.reshape((1, c, m, *[1] * self.rank, *weight.shape[2:]))
        self.windows = _sliding(call, self.image, counts, _Sizes(weight.shape[2:]), *steps)

    def _taps(self, image: Value) -> Value:
        return taps_of(image.reshape(self.image), self.windows).convert(self.dtype)

    def forward(self, image: Value) -> Value:
        return _over_taps("add", self._taps(image) * self.weight.convert(self.dtype), self.windows)

    def backward(self, pooled: Value) -> Value:
        holders = {axis: one.transposed() for axis, one in self.windows.items()}
        terms = taps_of(pooled.reshape(self.pooled), holders).convert(self.dtype)
        window, taps = all_of(self.weight), _spatial(terms.shape, self.rank)
        window[-self.rank :] = (Run(n - 1, n, -1) for n in self.weight.shape[-self.rank :])
        return (terms * read(self.weight, window).convert(self.dtype)).reduce("add", [2, *taps])

    def of_weight(self, image: Value, pooled: Value) -> Value:
        pooled = pooled.reshape((*self.pooled, *[1] * self.rank)).convert(self.dtype)
        return (self._taps(image) * pooled).reduce("add", [0, *self.windows])


@rule("convolution")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
) -> Value:
    shapes = (call.example().shape, call.results[0].shape)[:: -1 if transposed else 1]
    depthwise = _Depthwise(call, shapes[0], shapes[1], weight, stride, dilation, padding)
    y = (depthwise.backward if transposed else depthwise.forward)(x).reshape(call.shape)
    return y if bias is None else y + along(bias.convert(y.dtype), len(y.shape), 1)


@rule("convolution_backward")
def _convolution_backward(
    call: Call,
    grad: Value,
    x: Value,
    weight: Value,
    bias_sizes: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: bool,
    output_padding: Any,
    groups: Any,
    wanted: list[bool],
) -> list[Value]:
    order = -1 if transposed else 1
    shapes = (call.example(1).shape, call.example().shape)[::order]
    depthwise = _Depthwise(call, shapes[0], shapes[1], weight, stride, dilation, padding)
    gradients = (
        (depthwise.forward if transposed else depthwise.backward)(grad).reshape(x.shape),
        depthwise.of_weight(*(x, grad)[::order]).reshape(weight.shape),
        grad.convert(depthwise.dtype).reduce("add", [0, *range(2, len(grad.shape))]),
    )
    examples = call.node.meta["val"]
    return [one for one, example in zip(gradients, examples, strict=True) if example is not None]


# Pads that repeat elements


def _repeating_pad(mode: str, call: Call, x: Value, widths: list[Any]) -> Value:
    for number, (low, high) in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis = len(x.shape) - 1 - number
        counter = _counter(call, call.example().shape[axis] + call.results[0].shape[axis])
        x = repeating_pad(counter, x, axis, call.size(low), call.size(high), mode)
    return x


def _reflection_pad_backward(call: Call, grad: Value, x: Any, widths: list[Any]) -> Value:
    """Each element sums its own place and its images about the two ends, which have none."""
    for number, low in enumerate(widths[::2]):
        axis = len(grad.shape) - 1 - number
        counter = _counter(call, call.example().shape[axis] + call.results[0].shape[axis])
        at, last = counter.up_to(call.shape[axis]), counter.number(call.shape[axis] - 1)
        image = along(counter.up_to(3), 2, 0)
        mirror = (image - 1) * last
        places = image.equals(0).select(at, mirror + mirror - at) + counter.number(call.size(low))
        places = (at.equals(mirror) & (image > 0)).select(-1, places)
        grad = _summed(call, grad, {axis: Listed(grad.shape[axis], places)})
    return grad


def _edge_pad_backward(call: Call, grad: Value, x: Any, widths: list[Any]) -> Value:
    """Cuts the padding off, and adds its sums to the first and last elements."""
    grad, rank = call.unrounded(grad), len(grad.shape)
    for number, pair in enumerate(zip(widths[::2], widths[1::2], strict=True)):
        axis, builder = rank - 1 - number, call.builder
        (low, high), size = map(call.size, pair), call.shape[axis]
        at = along(_counter(call, call.results[0].shape[axis]).up_to(size), rank, axis)
        cuts = ([0 - width * (dim == axis) for dim in range(rank)] for width in (low, high))
        inner, window = pad(grad, next(cuts), next(cuts), grad.like(0)), all_of(grad)
        start, end = builder.maximum(low, 0), builder.maximum(low + size, 0)
        for edge, ends in (0, (0, start)), (size - 1, (end, None)):
            window[axis] = sliced(builder, grad.shape[axis], *ends)
            total = read(grad, window).reduce("add", [axis], keepdims=True)
            inner = at.equals(size_value(builder, edge, at.dtype)).select(inner + total, inner)
        grad = inner
    return grad


for _rank in 1, 2, 3:
    rule(f"reflection_pad{_rank}d")(partial(_repeating_pad, "reflect"))
    rule(f"replication_pad{_rank}d")(partial(_repeating_pad, "edge"))
    rule(f"reflection_pad{_rank}d_backward")(_reflection_pad_backward)
    rule(f"replication_pad{_rank}d_backward")(_edge_pad_backward)
