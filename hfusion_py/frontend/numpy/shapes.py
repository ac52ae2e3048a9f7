"""Traces the numpy functions that rearrange elements."""

import operator
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import product
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import broadcast_shapes, static
from hfusion_py.frontend.builder.windows import concat, pad
from hfusion_py.frontend.numpy.scalars import as_size, fixed
from hfusion_py.frontend.numpy.tracer import Tracer, handles, stand_in, trace_of
from hfusion_py.frontend.trees import is_sequence


def shape_from(given: Any, least: int = 0) -> Shape:
    is_list = is_sequence(given) or (type(given) is np.ndarray and given.ndim)
    shape = tuple(map(as_size, given if is_list else [given]))
    if any(isinstance(size, int) and size < least for size in shape):
        raise HFusionError(f"the shape {shape} has a negative size")
    return shape


def _along(axis: int, entry: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, entry)


def _sample(a: Tracer) -> Any:
    """An array whose stride along each axis is that axis's number."""
    return np.ndarray((1,) * a.ndim, bool, bytes(1), strides=range(a.ndim))


handles(np.shape)(lambda a: a.shape)
handles(np.ndim)(lambda a: a.ndim)
handles(np.size)(lambda a, axis=None: a.size if axis is None else a.shape[axis])


@handles(np.reshape)
def _reshape(a: Tracer, shape: Any, order: Any = "C") -> Any:
    sizes = given = shape_from(shape, least=-1)
    if order == "F":
        return a.T.reshape([a.owner.tape.size(size) for size in sizes[::-1]]).T
    if order != "C":
        raise HFusionError(f"order='{order}' depends on the memory layout", hint="use 'C' or 'F'")
    count = product(a.value.shape)
    if sizes.count(-1) == 1 and (known := product(n for n in sizes if n != -1)):
        sizes = tuple(a.owner.builder.floor_divide(count, known) if n == -1 else n for n in sizes)
    if -1 in sizes or (None not in static((count, product(sizes))) and count != product(sizes)):
        raise HFusionError(f"cannot reshape {a.value.shape} to {given}")
    value = a.value.reshape(sizes)
    return a if a.is_scalar and not sizes else a.viewed(value)


handles(np.ravel)(lambda a, order="C": _reshape(a, -1, order))


@handles(np.transpose)
def _transpose(a: Tracer, axes: Any = None) -> Tracer:
    value = a.value.transpose(_sample(a).transpose(fixed(axes)).strides)
    return a if a.is_scalar else a.viewed(value)


def _permuted(function: Any, a: Tracer, *args: Any, **options: Any) -> Any:
    return _transpose(a, function(_sample(a), *fixed(args), **fixed(options)).strides)


for _function in (np.swapaxes, np.moveaxis, np.matrix_transpose):
    handles(_function)(partial(_permuted, _function))


@handles(np.expand_dims)
def _expand_dims(a: Tracer, axis: Any) -> Any:
    added = fixed(axis if is_sequence(axis) else [axis])
    rank, sizes = a.ndim + len(added), iter(a.shape)
    axes = normalize_axis_tuple(added, rank)
    return a.reshape([1 if axis in axes else next(sizes) for axis in range(rank)])


@handles(np.squeeze)
def _squeeze(a: Tracer, axis: Any = None) -> Any:
    ones = [axis for axis, size in enumerate(a.value.shape) if size == 1]
    axes = ones if axis is None else normalize_axis_tuple(fixed(axis), a.ndim)
    if not set(axes) <= set(ones):
        raise HFusionError(f"cannot squeeze axis {axis} of {a.value.shape}: its size is not 1")
    return a.reshape([size for axis, size in enumerate(a.shape) if axis not in axes])


handles(np.atleast_1d)(lambda a: a if a.ndim else a[None])
handles(np.atleast_2d)(lambda a: a if a.ndim > 1 else a.reshape(1, a.size))


@handles(np.broadcast_to)
def _broadcast_to(array: Tracer, shape: Any) -> Tracer:
    return array.viewed(array.value.broadcast_to(shape_from(shape)))


@handles(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Tracer, ...]:
    arrays = list(map(trace_of(args).array, args))
    shape = broadcast_shapes(a.value.shape for a in arrays)
    return tuple(a.viewed(a.value.broadcast_to(shape)) for a in arrays)


@handles(np.flip)
def _flip(m: Tracer, axis: Any = None) -> Tracer:
    axes = range(m.ndim) if axis is None else normalize_axis_tuple(fixed(axis), m.ndim)
    return m[tuple(slice(None, None, -1 if axis in axes else 1) for axis in range(m.ndim))]


@handles(np.concatenate)
def _concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Tracer:
    trace = trace_of(arrays)
    parts = [trace.array(a).ravel() if axis is None else trace.array(a) for a in arrays]
    dtype = np.concatenate(list(map(stand_in, parts)), dtype=dtype).dtype
    axis = normalize_axis_index(operator.index(0 if axis is None else axis), parts[0].ndim)
    return Tracer(trace, concat([trace.value(part, dtype) for part in parts], axis))


@handles(np.stack)
def _stack(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    trace = trace_of(arrays)
    return _concatenate([_expand_dims(trace.array(a), axis) for a in arrays], axis, dtype=dtype)


@handles(np.hstack)
def _hstack(tup: Any) -> Any:
    parts = [np.atleast_1d(a) for a in tup]
    return _concatenate(parts, min(parts[0].ndim - 1, 1))


handles(np.vstack)(lambda tup: _concatenate([np.atleast_2d(a) for a in tup]))


@handles(np.pad)
def _pad(array: Tracer, pad_width: Any, mode: Any = "constant", constant_values: Any = 0) -> Tracer:
    filler = array.owner.value(constant_values, array.dtype)
    if mode != "constant" or filler.shape:
        hint = "join slices with np.concatenate"
        raise HFusionError("np.pad is supported only with one constant value", hint=hint)
    widths = np.broadcast_to(fixed(pad_width), (array.ndim, 2)).tolist()
    if not widths:
        return Tracer(array.owner, array.value)
    low, high = map(shape_from, zip(*widths, strict=True))
    return Tracer(array.owner, pad(array.value, low, high, filler))


@handles(np.split)
def _split(ary: Tracer, indices_or_sections: Any, axis: Any = 0) -> list[Tracer]:
    axis, cuts = normalize_axis_index(operator.index(axis), ary.ndim), fixed(indices_or_sections)
    if np.ndim(cuts) == 0:
        size = operator.index(ary.shape[axis])
        if cuts <= 0 or size % cuts:
            raise HFusionError(f"an axis of size {size} does not split into {cuts} equal parts")
        cuts = map((size // cuts).__mul__, range(1, cuts))
    return [ary[_along(axis, slice(*ends))] for ends in pairwise(chain([None], cuts, [None]))]


@handles(np.repeat)
def _repeat(a: Tracer, repeats: Any, axis: Any = None) -> Any:
    if axis is None:
        a, axis = a.ravel(), 0
    axis = normalize_axis_index(operator.index(axis), a.ndim)
    count = shape_from([repeats])[0]
    before, size, after = a.value.shape[:axis], a.value.shape[axis], a.value.shape[axis + 1 :]
    spread = a.value.reshape((*before, size, 1, *after))
    spread = spread.broadcast_to((*before, size, count, *after))
    return Tracer(a.owner, spread.reshape((*before, size * count, *after)))


@handles(np.roll)
def _roll(a: Tracer, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return _roll(a.ravel(), shift, 0).reshape(a.shape).copy()
    for count, along in np.broadcast(fixed(shift), fixed(axis)):
        along = normalize_axis_index(along, a.ndim)
        cut = -count % (operator.index(a.shape[along]) or 1)
        a = _concatenate(_split(a, [cut], along)[::-1], along)
    return a


@handles(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    axis = normalize_axis_index(operator.index(axis), a.ndim)
    if n < 0:
        raise HFusionError(f"the order of np.diff cannot be {n}")
    for _ in range(n):
        later, earlier = a[_along(axis, slice(1, None))], a[_along(axis, slice(-1))]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


handles(np.outer)(lambda a, b: np.multiply.outer(np.ravel(a), np.ravel(b)))
