"""Traces the numpy functions in which the order along an axis counts."""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder import ordering
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.builder.windows import concat
from hfusion_py.frontend.numpy.reductions import COMBINERS
from hfusion_py.frontend.numpy.refusals import unsupported
from hfusion_py.frontend.numpy.scalars import fixed
from hfusion_py.frontend.numpy.tracer import Tracer, deliver, handles
from hfusion_py.numerics.reductions import LOG_ADD


def along(a: Tracer, axis: Any) -> tuple[Value, int]:
    """With no axis, or no dimension, numpy works along the flattened array."""
    value = a.value if axis is not None and a.ndim else a.ravel().value
    return value, normalize_axis_index(operator.index(axis or 0), len(value.shape))


def accumulate(
    ufunc: np.ufunc, a: Tracer, axis: Any = None, dtype: Any = None, out: Any = None
) -> Tracer:
    name = LOG_ADD if ufunc is np.logaddexp else COMBINERS.get(ufunc.__name__, "vxor")
    if dtype is None and out is not None:
        raise HFusionError("out= changes the type that numpy scans in", hint="give dtype= too")
    value, axis = along(a.astype(ufunc.accumulate(np.ones(1, a.dtype), dtype=dtype).dtype), axis)
    if name == "vxor" or (name in ("vand", "vor") and value.dtype.kind != "b"):
        raise unsupported("accumulate", f"np.{ufunc.__name__}.accumulate")
    return deliver(Tracer(a.owner, ordering.scan(value, name, axis)), out)


def _cumulative(
    ufunc: np.ufunc, x: Tracer, *, axis: Any = None, dtype: Any = None, include_initial: Any = False
) -> Tracer:
    if axis is None and x.ndim > 1:
        raise HFusionError("an array of several dimensions needs an axis")
    value, axis = along(accumulate(ufunc, x, axis, dtype), axis)
    if include_initial:
        first = value.identity(COMBINERS[ufunc.__name__])
        shape = (*value.shape[:axis], 1, *value.shape[axis + 1 :])
        value = concat([first.broadcast_to(shape), value], axis)
    return Tracer(x.owner, value)


def _skipping_nan(ufunc: np.ufunc, a: Any, *args: Any, **options: Any) -> Tracer:
    numbers: Any = np.where(np.isnan(a), np.array(ufunc.identity, a.dtype), a)
    return accumulate(ufunc, numbers, *args, **options)


for _ufunc, _plain, _standard, _nan in (
    (np.add, np.cumsum, np.cumulative_sum, np.nancumsum),
    (np.multiply, np.cumprod, np.cumulative_prod, np.nancumprod),
):
    handles(_plain)(partial(accumulate, _ufunc))
    handles(_standard)(partial(_cumulative, _ufunc))
    handles(_nan)(partial(_skipping_nan, _ufunc))


def _sorted(which: int, a: Tracer, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    """A stable sort is a right answer for every kind."""
    (np.sort, np.argsort)[which](np.ones((1,) * a.ndim), fixed(axis), kind, stable=stable)
    return Tracer(a.owner, ordering.sort(*along(a, axis))[which])


def _partitioned(which: int, a: Tracer, kth: Any, axis: Any = -1) -> Any:
    value, along_axis = along(a, axis)
    for k in np.ravel(fixed(kth)).tolist():
        a.owner.builder.require(
            max(k + 1, -k), value.shape[along_axis], f"kth {k} is out of bounds"
        )
    return _sorted(which, a, axis)


handles(np.sort)(partial(_sorted, 0))
handles(np.argsort)(partial(_sorted, 1))
handles(np.partition)(partial(_partitioned, 0))
handles(np.argpartition)(partial(_partitioned, 1))


def _place_of(
    name: str, a: Tracer, axis: Any = None, out: Any = None, *, keepdims: Any = False
) -> Any:
    value, along_axis = along(a, axis)
    if value.shape[along_axis] == 0:
        raise HFusionError(f"the arg{name[:3]} of no elements is undefined")
    _, place = ordering.arg_reduce(value, name, along_axis, keepdims)
    if keepdims and (axis is None or not a.ndim):
        place = place.reshape((1,) * a.ndim)
    return deliver(a.owner.result(place), out)


handles(np.argmax)(partial(_place_of, "maxf"))
handles(np.argmin)(partial(_place_of, "minf"))
