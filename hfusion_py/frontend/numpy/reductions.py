"""Traces numpy's reductions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from hfusion_py.analysis.sizes import product
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import BOOL, FLOAT32, DType
from hfusion_py.frontend.numpy.refusals import unsupported
from hfusion_py.frontend.numpy.scalars import fixed
from hfusion_py.frontend.numpy.tracer import Tracer, deliver, handles, stand_in
from hfusion_py.frontend.specs import as_dtype

_EXTREMES = {"maximum": "maxf", "minimum": "minf", "fmax": "maxnumf", "fmin": "minnumf"}
COMBINERS = {
    **{f"{kind}_{op}": f"v{op}" for kind in ("logical", "bitwise") for op in ("and", "or", "xor")},
    **_EXTREMES,
    "add": "add",
    "multiply": "mul",
}


def _axes(a: Tracer, axis: Any) -> tuple[int, ...]:
    return tuple(range(a.ndim)) if axis is None else normalize_axis_tuple(fixed(axis), a.ndim)


def reduce_ufunc(
    ufunc: np.ufunc,
    a: Tracer,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Tracer:
    name = ufunc.__name__
    if (combiner := COMBINERS.get(name)) is None:
        raise unsupported(name, f"np.{name}.reduce")
    trace, shape = a.owner, a.value.shape
    # numpy lets a scalar be reduced along its first or last axis.
    axes = () if not shape and fixed(axis) in (0, -1) else _axes(a, axis)
    is_empty = where is not True or any(shape[axis] == 0 for axis in axes)
    if is_empty and initial is None and name in _EXTREMES:
        raise HFusionError(f"the {name} of no elements is undefined", hint="give initial=")
    if dtype is None and out is not None:
        raise HFusionError("out= changes the type that numpy reduces in", hint="give dtype= too")
    value = trace.value(a, ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype)
    if where is not True:
        mask = trace.value(where, BOOL).broadcast_to(shape)
        value = mask.select(value, value.identity(combiner))
    start = None if initial is None else trace.value(initial, value.dtype)
    return deliver(trace.result(value.reduce(combiner, axes, keepdims, start)), out)


def _without_dtype(ufunc: np.ufunc) -> Callable[..., Tracer]:
    def reduction(a: Tracer, axis: Any = None, out: Any = None, *args: Any, **options: Any) -> Any:
        return deliver(reduce_ufunc(ufunc, a, axis, None, None, *args, **options), out)

    return reduction


handles(np.sum)(partial(reduce_ufunc, np.add))
handles(np.prod)(partial(reduce_ufunc, np.multiply))
handles(np.max, np.amax)(_without_dtype(np.maximum))
handles(np.min, np.amin)(_without_dtype(np.minimum))
handles(np.nanmax)(_without_dtype(np.fmax))
handles(np.nanmin)(_without_dtype(np.fmin))
handles(np.any)(_without_dtype(np.logical_or))
handles(np.all)(_without_dtype(np.logical_and))


def _count(a: Tracer, axis: Any, keepdims: bool, where: Any) -> Any:
    if where is True:
        return a.owner.tape.size(product(a.value.shape[axis] for axis in _axes(a, axis)))
    mask = a.owner.value(where, BOOL).broadcast_to(a.value.shape)
    return a.owner.result(mask).sum(axis, keepdims=keepdims)


def _dtypes(function: Callable[..., Any], a: Tracer, dtype: Any) -> tuple[DType, DType]:
    """That of a statistic, and that in which it is worked out."""
    result = as_dtype(function(stand_in(a), dtype=dtype).dtype)
    return result, FLOAT32 if result.kind not in "biu" and result.itemsize < 4 else result


def _divided(total: Tracer, count: Any) -> Any:
    return total / (count.astype(total.dtype) if type(count) is Tracer else count)


@handles(np.mean)
def _mean(
    a: Tracer,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Tracer:
    result, wide = _dtypes(np.mean, a, dtype)
    total = a.sum(axis, wide, keepdims=keepdims, where=where)
    return deliver(_divided(total, _count(a, axis, keepdims, where)).astype(result), out)


@handles(np.var)
def _var(
    a: Tracer,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: bool = False,
    *,
    where: Any = True,
) -> Tracer:
    result, wide = _dtypes(np.var, a, dtype)
    gaps = a - a.mean(axis, wide, keepdims=True, where=where)
    total = (gaps * gaps).sum(axis, wide, keepdims=keepdims, where=where)
    count = _count(a, axis, keepdims, where)
    if type(ddof) is not int or ddof:
        count = a.owner.result(a.owner.value(count, wide) - a.owner.value(ddof, wide)).clip(0)
    return deliver(_divided(total, count).astype(result), out)


@handles(np.std)
def _std(
    a: Tracer, axis: Any = None, dtype: Any = None, out: Any = None, *args: Any, **options: Any
) -> Tracer:
    variance = _var(a, axis, dtype, None, *args, **options)
    return deliver(np.sqrt(variance).astype(variance.dtype), out)


@handles(np.nansum)
def _nansum(a: Any, *args: Any, **options: Any) -> Any:
    return np.where(np.isnan(a), np.zeros((), a.dtype), a).sum(*args, **options)


@handles(np.nanmean)
def _nanmean(a: Any, *args: Any, where: Any = True, **options: Any) -> Any:
    is_counted = ~np.isnan(a) if where is True else np.logical_and(~np.isnan(a), where)
    return a.mean(*args, **options, where=is_counted)


@handles(np.count_nonzero)
def _count_nonzero(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.astype(BOOL).sum(axis, keepdims=keepdims)


@handles(np.ptp)
def _ptp(a: Tracer, axis: Any = None, *, keepdims: bool = False) -> Any:
    return a.max(axis=axis, keepdims=keepdims) - a.min(axis=axis, keepdims=keepdims)


@handles(np.linalg.norm)
def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    if ord is not None and (ord != 2 or len(_axes(x, axis)) != 1):
        hint = "write it out, as in abs(x).sum(axis)"
        raise HFusionError("np.linalg.norm is supported only as the Euclidean norm", hint=hint)
    x = x.astype(np.linalg.norm(stand_in(x)).dtype)
    # With no axis numpy takes a dot product, which does not round each square.
    wide = x.astype(_dtypes(np.mean, x, None)[1]) if axis is None else x
    return np.sqrt((wide * wide).sum(axis, keepdims=keepdims).astype(x.dtype))
