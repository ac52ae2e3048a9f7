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
from hfusion_py.frontend.builder.windows import Run, all_of, assembled, concat, tiled
from hfusion_py.frontend.numpy.indexing import Place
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
    a.owner.builder.require_equal((count,), (product(sizes),))
    return a if a.is_scalar and not sizes else a.reshaped(sizes)


@handles(np.ravel)
def _ravel(a: Tracer, order: Any = "C") -> Any:
    if order != "C":
        return _ravel(a.T) if order == "F" else _reshape(a, -1, order)
    return a.reshaped((product(a.value.shape),), needs_dense=True)


@handles(np.transpose)
def _transpose(a: Tracer, axes: Any = None) -> Tracer:
    order = _sample(a).transpose(fixed(axes)).strides
    if a.is_scalar:
        return a
    view = a.viewed(
        lambda old: assembled(old).transpose(order), lambda _, new: new.untranspose(order)
    )
    view.order = tuple(map(order.index, a.order))
    return view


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


def _stretched(a: Tracer, shape: Shape) -> Tracer:
    return a.viewed(lambda old: assembled(old).broadcast_to(shape))


@handles(np.broadcast_to)
def _broadcast_to(array: Tracer, shape: Any) -> Tracer:
    return _stretched(array, shape_from(shape))


@handles(np.broadcast_arrays)
def _broadcast_arrays(*args: Any) -> tuple[Tracer, ...]:
    arrays = list(map(trace_of(args).array, args))
    shape = broadcast_shapes(a.value.shape for a in arrays)
    return tuple(_stretched(a, shape) for a in arrays)


@handles(np.flip)
def _flip(m: Tracer, axis: Any = None) -> Any:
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


@handles(np.split)
def _split(ary: Tracer, indices_or_sections: Any, axis: Any = 0) -> list[Tracer]:
    axis, cuts = normalize_axis_index(operator.index(axis), ary.ndim), fixed(indices_or_sections)
    if np.ndim(cuts):
        return [ary[_along(axis, slice(*ends))] for ends in pairwise(chain([None], cuts, [None]))]
    builder, window = ary.owner.builder, all_of(ary.value)
    size, cuts = window[axis].size, operator.index(cuts)
    fault = f"an axis of size {size} does not split into {cuts} equal parts"
    if cuts <= 0 or (isinstance(size, int) and size % cuts):
        raise HFusionError(fault)
    ary.owner.expect_values(cuts)
    each, parts = builder.floor_divide(size, cuts), []
    builder.require(size, each * cuts, fault)
    for number in range(cuts):
        window = [*window[:axis], Run(each * number, each), *window[axis + 1 :]]
        place = Place(window, tuple(run.size for run in window))
        parts.append(ary.viewed(place.read, place.write))
    return parts


@handles(np.tile)
def _tile(A: Tracer, reps: Any) -> Tracer:
    return Tracer(A.owner, tiled(A.value, shape_from(reps)))


def _triangle(keeps: Any, m: Tracer, k: Any = 0) -> Any:
    rows, columns = (np.arange(size, dtype=np.int32, like=m) for size in (m.shape * 2)[-2:])
    return np.where(keeps(columns - rows[:, None], k), m, np.zeros((), m.dtype))


handles(np.tril)(partial(_triangle, operator.le))
handles(np.triu)(partial(_triangle, operator.ge))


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
    return a.copy("K")


@handles(np.diff)
def _diff(a: Any, n: Any = 1, axis: Any = -1) -> Any:
    axis = normalize_axis_index(operator.index(axis), a.ndim)
    if n < 0:
        raise HFusionError(f"the order of np.diff cannot be {n}")
    a.owner.expect_values(3 * operator.index(n))
    for _ in range(n):
        later, earlier = a[_along(axis, slice(1, None))], a[_along(axis, slice(-1))]
        a = later != earlier if a.dtype.kind == "b" else later - earlier
    return a


handles(np.outer)(lambda a, b: np.multiply.outer(np.ravel(a), np.ravel(b)))
