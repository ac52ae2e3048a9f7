"""Sliding windows as torch describes them, and the rules of the ops that only view them."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import torch

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size, product
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.sliding import Counter, Sliding, Windows, diagonal, folded, taps_of
from hfusion_py.frontend.builder.types import INT32, INT64, DType
from hfusion_py.frontend.builder.values import Value
from hfusion_py.torch.dtypes import widened
from hfusion_py.torch.nodes import example_of
from hfusion_py.torch.rules.table import Call, Kind, rule
from hfusion_py.torch.symbols import hint

_FEW_TAPS = 27
_NARROW = 1 << 29
"""Positions below this, and sums of a few, are counted in 32 bits."""


def counter_for(call: Call, *extents: Any) -> Counter:
    """For positions up to the product of these, which are sizes as torch has them."""
    if prod(map(hint, extents)) > _NARROW // 64:  # Later calls may be larger.
        return Counter(call.builder, INT64)
    largest = product(map(call.size, extents))
    call.builder.require(largest, _NARROW, "an axis is far longer than those compiled for")
    return Counter(call.builder, INT32)


def last_axes(shape: Sequence[Any], rank: int) -> range:
    return range(len(shape) - rank, len(shape))


def _each(call: Call, sizes: Any, rank: int) -> Shape:
    """One number stands for all the axes."""
    listed = list(sizes) if isinstance(sizes, list | tuple) else [sizes]
    return tuple(map(call.size, listed * (rank // len(listed))))


def sliding_over(
    call: Call, source: Shape, counts: Shape, *steps: Any, ceil_mode: bool = False
) -> dict[int, Sliding]:
    """Along the last axes of `source`. `steps` are the sizes, strides, dilations and paddings."""
    axes = last_axes(source, len(counts))
    columns = [one if type(one) is BuilderSizes else _each(call, one, len(axes)) for one in steps]
    return {
        axis: Sliding(source[axis], count, size, stride, step, low, low + ceil_mode * (stride - 1))
        for axis, count, size, stride, step, low in zip(axes, counts, *columns, strict=True)
    }


class BuilderSizes(tuple[Size, ...]):
    """Sizes that are the builder's already."""


def over_taps(name: str, taps: Value, windows: Mapping[int, Windows]) -> Value:
    return taps.reduce(name, last_axes(taps.shape, len(windows)))


def reduce_windows(name: str, x: Value, windows: Mapping[int, Windows], dtype: DType) -> Value:
    """A large window is reduced an axis at a time, which takes k + k steps and not k * k."""
    taps = product(one.size for one in windows.values())
    counts = {one.count if isinstance(one, Sliding) else None for one in windows.values()}
    is_one = counts == {1} or (isinstance(taps, int) and taps <= _FEW_TAPS and None not in counts)
    for part in [windows] if is_one else ({axis: one} for axis, one in windows.items()):
        x = over_taps(name, taps_of(x, part, x.identity(name)).convert(dtype), part)
    return x


def sum_windows(call: Call, x: Value, windows: Mapping[int, Windows]) -> Value:
    return reduce_windows("add", x, windows, widened(call.dtype))


def require_floats(x: Value) -> None:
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
    counter, taps = counter_for(call, 2 * sizes[axis], size), len(call.shape)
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
    return sliding_over(
        call, tuple(map(call.size, image)), counts, kernel, stride, dilation, padding
    )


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
        counter_for(call, *image[-2:], *kernel),
    )
    for axis, one in windows.items():
        x = folded(x, axis + 2, axis, one, counter, widened(call.dtype))
    return x.reshape(call.shape)
