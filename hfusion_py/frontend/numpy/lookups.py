"""Traces the numpy functions that read or write by index."""

from typing import Any

import numpy as np

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.indexing import gather, scatter
from hfusion_py.frontend.builder.searching import search_sorted
from hfusion_py.frontend.builder.types import INT64
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.numpy.ordering import along
from hfusion_py.frontend.numpy.reductions import COMBINERS
from hfusion_py.frontend.numpy.refusals import depends_on_data, unsupported
from hfusion_py.frontend.numpy.tracer import Tracer, deliver, handles, stand_in, trace_of, written


def _in_range(indices: Any, extent: Any, mode: Any) -> Any:
    if mode not in ("raise", "wrap", "clip"):
        raise HFusionError(f"there is no mode {mode!r}", hint="use 'raise', 'wrap' or 'clip'")
    if mode == "raise" and indices.dtype.kind != "b":
        return indices
    wide = indices.astype(np.intp, casting="same_kind")
    return wide % extent if mode == "wrap" else wide.clip(0, extent - 1) if mode == "clip" else wide


@handles(np.take)
def _take(a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise") -> Any:
    trace = trace_of(a, indices, out)
    value, axis = along(trace.array(a), axis)
    table = Tracer(trace, value)
    indices = _in_range(trace.array(indices), table.shape[axis], mode)
    return deliver(table[(*[slice(None)] * axis, indices)].copy(), out)


def _paired(a: Tracer, indices: Any, axis: Any) -> tuple[Value, Value, int]:
    indices = a.owner.array(indices)
    value, axis = along(a, axis)
    if indices.dtype.kind not in "iu":
        raise HFusionError(f"the indices must be integers, not {indices.dtype}")
    if indices.ndim != len(value.shape):
        raise HFusionError("the indices and the array must have the same number of dimensions")
    return value, indices.value, axis


@handles(np.take_along_axis)
def _take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Tracer:
    trace = trace_of(arr, indices)
    return Tracer(trace, gather(*_paired(trace.array(arr), indices, axis)))


@handles(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: Any) -> None:
    table, places, axis = _paired(written(arr), indices, axis)
    updated = scatter(table, places, arr.owner.value(values, arr.dtype), axis)
    arr.assign(Tracer(arr.owner, updated.reshape(arr.value.shape)))


@handles(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Any:
    trace = trace_of(a, v, sorter)
    a, v = trace.array(a), trace.array(v)
    np.searchsorted(np.zeros((1,) * a.ndim), 0, side)
    a, dtype = a if sorter is None else a[sorter], np.promote_types(a.dtype, v.dtype)
    found = search_sorted(a.astype(dtype).value, v.astype(dtype).ravel().value, side == "right")
    return trace.result(found.convert(INT64).reshape(v.value.shape))


@handles(np.copyto)
def _copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    np.copyto(stand_in(written(dst))[...], stand_in(src), casting)
    source = Tracer(dst.owner, dst.owner.value(src, dst.dtype))
    dst[...] = source if where is True else np.where(where, source, dst)


def ufunc_at(ufunc: np.ufunc, a: Any, key: Any, *operands: Any) -> None:
    name, trace = ufunc.__name__, written(a).owner
    combiner = COMBINERS.get("add" if ufunc is np.subtract else name)
    if combiner in (None, "maxnumf", "minnumf"):
        raise unsupported("at", f"np.{name}.at")
    (operand,) = operands
    dtype = ufunc(stand_in(a), stand_in(operand)).dtype
    if dtype != a.dtype:
        hint = f"convert the operand with .astype(np.{a.dtype})"
        raise HFusionError(f"np.{name}.at would work in {dtype}, not in {a.dtype}", hint=hint)
    place, updates = a.place(key), trace.value(operand, dtype)
    if place.mask is not None:
        raise depends_on_data()
    updates = -updates if ufunc is np.subtract else updates
    a.assign(Tracer(trace, place.write(a.value, updates, combiner)))
