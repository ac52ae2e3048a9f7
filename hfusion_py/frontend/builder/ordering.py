"""Scans, sorts and arg-reductions, along any axis and in any dtype."""

from collections.abc import Callable

import numpy as np
from xdsl.ir import Operation

from hfusion_py.analysis.shapes import Shape
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.ops_by_function import scan_op
from hfusion_py.frontend.builder.types import BOOL, INT32, INT64, DType, index_dtype
from hfusion_py.frontend.builder.values import Value, iota


def _as_signed(value: Value) -> tuple[Value, Callable[[Value], Value]]:
    """Values in the same order that the ops can compare, and the way back."""
    if value.dtype == BOOL:
        return value.convert(np.dtype(np.int8)), lambda keys: keys.convert(BOOL)
    if value.dtype.kind != "u":
        return value, lambda keys: keys
    top = 1 << value.element.bits - 1
    return (value ^ top).bitcast(value.element.dtype), lambda keys: keys.bitcast(value.dtype) ^ top


def _both(value: Value, op: Operation, shape: Shape, dtype: DType) -> tuple[Value, Value]:
    """The results of an op that gives values, and their positions in `dtype`."""
    found = value.derive(op, shape)
    kept = found.ssa.owner
    assert isinstance(kept, Operation)
    return found, Value(value.builder, kept.results[1], dtype, shape)


def scan(value: Value, name: str, axis: int, reverse: bool = False) -> Value:
    """The running `add`, `mul`, `logaddexp`, `maxf`, `minf`, `maxnumf` or `minnumf`."""
    if value.dtype == BOOL:
        name = "maxf" if value.variant(name) == "vor" else "minf"
    keys, back = (value, None) if name in ("add", "mul") else _as_signed(value)
    result = keys.derive(scan_op(keys.variant(name), keys.ssa, axis, reverse), keys.shape)
    return back(result) if back else result


def running_extreme(value: Value, name: str, axis: int) -> tuple[Value, Value]:
    """The running `maxf` or `minf`, and as i64 its last place so far. NaN beats every number."""
    best, count = scan(value, name, axis), value.shape[axis]
    is_best = value.equals(best) | value.differs(value) if value.is_float else value.equals(best)
    places = iota(value.builder, count, index_dtype(count))
    places = places.reshape((count, *[1] * (len(value.shape) - axis - 1)))
    return best, scan(is_best.select(places, 0), "maxf", axis).convert(INT64)


def sort(value: Value, axis: int, descending: bool = False) -> tuple[Value, Value]:
    """The values in order, stably and with NaN the largest, and as i64 where each one was."""
    order = [*(other for other in range(len(value.shape)) if other != axis), axis]
    keys, back = _as_signed(value.transpose(order))
    op = hfusion.SortOp(keys.ssa, descending, with_indices=True)
    keys, places = _both(keys, op, keys.shape, INT32)
    return back(keys).untranspose(order), places.convert(INT64).untranspose(order)


def arg_reduce(value: Value, name: str, axis: int, keepdims: bool = False) -> tuple[Value, Value]:
    """The `maxf` or `minf` along an axis, and as i64 its first place. NaN beats every number."""
    keys, back = _as_signed(value)
    builder, dtype = value.builder, index_dtype(value.shape[axis])
    builder.require(1, value.shape[axis], f"the arg{name[:3]} of no elements is undefined")
    shape = value.shape[:axis] + value.shape[axis + 1 :]
    inits = builder.empty(shape, keys.dtype), builder.empty(shape, dtype)
    op = hfusion.ArgReduceOp(keys.variant(name), keys.ssa, inits, axis)
    best, place = _both(keys, op, shape, dtype)
    shape = (*shape[:axis], 1, *shape[axis:]) if keepdims else shape
    return back(best).reshape(shape), place.convert(INT64).reshape(shape)
