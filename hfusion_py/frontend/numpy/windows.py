"""Traces the numpy functions that slide windows, pad, or walk diagonals."""

import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.sliding import Counter, Sliding, diagonal, repeating_pad, taps_of
from hfusion_py.frontend.builder.types import index_dtype
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.builder.windows import assembled, pad
from hfusion_py.frontend.numpy.scalars import fixed
from hfusion_py.frontend.numpy.shapes import shape_from
from hfusion_py.frontend.numpy.tracer import Tracer, handles
from hfusion_py.frontend.trees import is_sequence

_REPEATING = ("edge", "reflect", "symmetric", "wrap")


@handles(np.lib.stride_tricks.sliding_window_view)
def _sliding_window_view(x: Tracer, window_shape: Any, axis: Any = None) -> Tracer:
    sizes = shape_from(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(fixed(axis), x.ndim, None, True)
    if len(sizes) != len(axes):
        raise HFusionError(f"the window has {len(sizes)} sizes, for {len(axes)} axes")

    def read(value: Value) -> Value:
        value = assembled(value)
        for axis, size in zip(axes, sizes, strict=True):
            extent, fault = value.shape[axis], "the window is larger than the array"
            if isinstance(room := extent - size, int) and room < 0:
                raise HFusionError(fault)
            value.builder.require(size, extent, fault)
            value = taps_of(value, {axis: Sliding(extent, room + 1, size)})
        return value

    return x.viewed(read)


@handles(np.diagonal)
def _diagonal(a: Tracer, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Tracer:
    axes, start = normalize_axis_tuple(fixed((axis1, axis2)), a.ndim), operator.index(offset)
    return a.viewed(lambda old: diagonal(assembled(old), start, *axes))


def _sizes_in(given: Any) -> Any:
    is_list = is_sequence(given) or (type(given) is np.ndarray and given.ndim)
    return list(map(_sizes_in, given)) if is_list else shape_from(given)[0]


@handles(np.pad)
def _pad(array: Tracer, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Tracer:
    value, filler = array.value, array.owner.value(constant_values, array.dtype)
    if mode not in ("constant", *_REPEATING) or filler.shape:
        message = f"np.pad takes one constant value, or the modes {', '.join(_REPEATING)}"
        raise HFusionError(message, hint="join slices with np.concatenate")
    if not array.ndim:
        return Tracer(array.owner, value)
    pairs = np.broadcast_to(np.array(_sizes_in(pad_width), object), (array.ndim, 2))
    low, high = pairs.T.tolist()
    builder = value.builder
    for width in (*low, *high):
        builder.require(0, width, "np.pad cannot add a negative number of elements")
    if mode == "constant":
        return Tracer(array.owner, pad(value, low, high, filler))
    for axis, (before, size, after) in enumerate(zip(low, value.shape, high, strict=True)):
        fault = f"np.pad cannot repeat the elements of the empty axis {axis}"
        if size == 0 != before + after:
            raise HFusionError(fault)
        builder.require(builder.minimum(before + after, 1), size, fault)
        counter = Counter(builder, index_dtype(before + 2 * size + after))
        value = repeating_pad(counter, value, axis, before, after, mode)
    return Tracer(array.owner, value)
