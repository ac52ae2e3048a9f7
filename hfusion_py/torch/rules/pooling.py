"""The rules of max, average and adaptive pooling, and of their gradients."""

from collections.abc import Mapping, Sequence
from functools import partial, reduce
from operator import add, mul
from typing import Any

import torch

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size, divide, product
from hfusion_py.dialect.upstream.cf import AssertOp
from hfusion_py.frontend.builder.indexing import scatter
from hfusion_py.frontend.builder.sliding import Counter, Sliding, Windows, adaptive, along, taps_of
from hfusion_py.frontend.builder.values import Value, size_value
from hfusion_py.numerics.emitter import RoundMode
from hfusion_py.torch.dtypes import widened
from hfusion_py.torch.rules.table import Call, is_exactly, rule
from hfusion_py.torch.rules.windows import (
    counter_for,
    last_axes,
    over_taps,
    reduce_windows,
    require_floats,
    sliding_over,
    sum_windows,
)
from hfusion_py.torch.symbols import usual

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
    taps, best = taps_of(x, windows, lowest), reduce_windows("maxf", x, windows, x.dtype)
    within = (counter.up_to(one.size, one.dilation) for one in each)
    distances = _in_plane(counter, len(taps.shape), windows, within)
    is_best = taps.equals(best.reshape((*best.shape, *[1] * len(windows))))
    keys = is_best.select(distances, distances.identity("minf"))
    keys = taps.equals(taps).select(keys, -1 - distances) if x.is_float else keys
    key = over_taps("minf", keys, windows)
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
    return over_taps("add", is_largest.select(terms, 0), holders)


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
    windows = sliding_over(call, x.shape, call.shape[-rank:], *steps, ceil_mode=ceil_mode)
    return _largest(call, x, windows, counter_for(call, *call.example().shape[-rank:]))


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
    windows = sliding_over(call, call.shape, grad.shape[-rank:], *steps, ceil_mode=ceil_mode)
    counter = counter_for(call, *call.results[0].shape[-rank:])
    holders = {axis: one.nearby(call.builder) for axis, one in windows.items()}
    return _to_largest(call, grad, indices, windows, holders, counter)


def _adaptive(
    counter: Counter, source: Shape, result: Shape, rank: int, divides: bool = False
) -> dict[int, Windows]:
    axes = last_axes(source, rank)
    return {a: adaptive(counter, source[a], result[a], divides=divides) for a in axes}


def _divides(call: Call, rank: int) -> bool:
    """Whether all windows are alike. An exported operator gets a variant for that."""
    pairs = zip(call.example().shape[-rank:], call.results[0].shape[-rank:], strict=True)
    return is_exactly(usual(sum(n % torch.sym_max(count, 1) for n, count in pairs), (0,)), 0)


def _adaptive_counter(call: Call, rank: int, *, numbers_planes: bool = False) -> Counter:
    """A window's bounds are products of an axis's two sizes."""
    pairs = list(zip(call.example().shape[-rank:], call.results[0].shape[-rank:], strict=True))
    planes = list(zip(*pairs, strict=True)) * numbers_planes
    counters = [counter_for(call, *sizes) for sizes in (*pairs, *planes)]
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
    require_floats(x)
    steps = size, stride or size, 1, padding
    windows = sliding_over(call, x.shape, call.shape[-rank:], *steps, ceil_mode=ceil_mode)
    counter = counter_for(call, *call.example().shape[-rank:])
    divisor = _divisor(call, windows, counter, count_include_pad, divisor_override)
    return sum_windows(call, x, windows) / divisor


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
    require_floats(grad)
    steps = size, stride or size, 1, padding
    windows = sliding_over(call, call.shape, grad.shape[-rank:], *steps, ceil_mode=ceil_mode)
    counter = counter_for(call, *call.results[0].shape[-rank:])
    divisor = _divisor(call, windows, counter, count_include_pad, divisor_override)
    holders = {
        axis: one.nearby(call.builder) if divide(one.size, one.stride) else one.transposed()
        for axis, one in windows.items()
    }
    if not divisor.shape:
        return sum_windows(call, grad, holders) / divisor
    return sum_windows(call, call.unrounded(grad) / divisor, holders)


def _adaptive_avg_pool(rank: int, is_backward: bool, call: Call, x: Value, _: Any) -> Value:
    """The last axis, which is the hardest, is reduced where the tensor is smallest."""
    require_floats(x)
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
            x = sum_windows(call, x.convert(dtype) / divisor, part)
        else:
            x = sum_windows(call, x, part) / divisor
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
