"""Traces the functions that make an array. numpy hands those over only when given `like=`."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import INT64
from hfusion_py.frontend.builder.values import Value, iota, size_value
from hfusion_py.frontend.numpy.scalars import as_size, fixed
from hfusion_py.frontend.numpy.shapes import shape_from
from hfusion_py.frontend.numpy.tracer import Tracer, dtype_of, handles, stand_in
from hfusion_py.frontend.specs import as_dtype
from hfusion_py.frontend.trees import is_sequence


@handles(np.full_like)
def _full_like(a: Tracer, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Tracer:
    value = a.owner.value(fill_value, a.dtype if dtype is None else as_dtype(dtype))
    return Tracer(a.owner, value.broadcast_to(shape_from(a.shape if shape is None else shape)))


def _filled_like(number: int, a: Tracer, dtype: Any = None, *, shape: Any = None) -> Any:
    return _full_like(a, number, dtype, shape=shape)


handles(np.zeros_like, np.empty_like)(partial(_filled_like, 0))
handles(np.ones_like)(partial(_filled_like, 1))


@handles(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C", *, like: Tracer) -> Any:
    dtype = dtype_of(fill_value) if dtype is None else dtype
    made = _full_like(like, fill_value, dtype, shape=shape)
    return made.copy(order)


def _filled(number: int, shape: Any, dtype: Any = None, order: Any = "C", *, like: Tracer) -> Any:
    return _full(shape, number, np.dtype(dtype), order, like=like)


handles(np.zeros, np.empty)(partial(_filled, 0))
handles(np.ones)(partial(_filled, 1))


@handles(np.arange)
def _arange(*bounds: Any, dtype: Any = None, like: Tracer) -> Tracer:
    trace, builder = like.owner, like.owner.builder
    if any(type(stand_in(bound)) is not int for bound in bounds) or len(bounds) not in (1, 2):
        return trace.array(np.arange(*fixed(bounds), dtype=dtype)).copy()
    start, stop = map(as_size, (0, *bounds)[-2:])
    counted = iota(builder, builder.maximum(stop - start, 0), INT64)
    counted = counted if start == 0 else counted + size_value(builder, start)
    return Tracer(trace, counted).astype(INT64 if dtype is None else dtype)


def _write_unless_shared(plain: Callable[[], object], _: Value, new: Value) -> Value:
    """numpy would write to the plain array itself, which matters only while someone holds it."""
    if plain() is not None:
        hint = "copy it, with np.array(a, like=x)"
        raise HFusionError("cannot write through this view of a plain numpy array", hint=hint)
    return new


def _array(copy: bool, a: Any, dtype: Any = None, *, like: Tracer) -> Any:
    if is_sequence(a) and a:
        a = np.stack([_array(False, item, dtype, like=like) for item in a])
    array = like.owner.array(a)
    if issubclass(type(a), np.ndarray):
        owner = weakref.ref(a.base if isinstance(a.base, np.ndarray) else a)
        array = array.viewed(lambda value: value, partial(_write_unless_shared, owner))
    array = Tracer(like.owner, array.value) if array.is_scalar else array
    return array.astype(array.dtype if dtype is None else dtype, copy=copy)


handles(np.asarray, np.asanyarray)(partial(_array, False))
handles(np.array)(partial(_array, True))
