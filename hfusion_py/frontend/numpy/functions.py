"""Traces the element-wise functions of numpy that are not ufuncs."""

from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import BOOL, DType
from hfusion_py.frontend.numpy.scalars import Number, fixed
from hfusion_py.frontend.numpy.tracer import Tracer, deliver, dtype_of, handles, stand_in, trace_of
from hfusion_py.frontend.trees import map_leaves

_PAST_ANY_FLOAT = 309
"""As a power of ten."""


@handles(np.where)
def _where(condition: Any, *choices: Any) -> Tracer:
    if len(choices) != 2:
        hint = "give both choices: np.where(condition, a, b)"
        raise HFusionError("the shape of np.where(condition) would depend on data", hint=hint)
    trace = trace_of(condition, choices)
    dtype = np.where(True, *map(stand_in, choices)).dtype
    first, second = (trace.value(_as_chosen(choice, dtype), dtype) for choice in choices)
    chosen = Tracer(trace, trace.value(condition, BOOL).select(first, second))
    return chosen.laid_out_like(condition, *choices)


def _as_chosen(choice: Any, dtype: DType) -> Any:
    """Unlike a ufunc, np.where may wrap a Python int that does not fit."""
    if type(stand_in(choice)) is not int or dtype.kind not in "iu":
        return choice

    def chosen(number: int) -> Any:
        return np.where(True, number, dtype.type(0))[()]

    if type(choice) is not Number:
        return chosen(choice)
    return choice if choice.tape.standalone else choice.tape.record(chosen, choice)


@handles(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Tracer:
    trace = trace_of(condlist, choicelist, default)
    dtype = np.select(
        list(map(stand_in, condlist)), list(map(stand_in, choicelist)), stand_in(default)
    ).dtype
    value = trace.value(default, dtype)
    for condition, choice in zip(condlist[::-1], choicelist[::-1], strict=True):
        value = trace.value(condition, BOOL).select(trace.value(choice, dtype), value)
    return Tracer(trace, value)


@handles(np.clip)
def _clip(
    a: Any,
    a_min: Any = None,
    a_max: Any = None,
    out: Any = None,
    *,
    min: Any = None,
    max: Any = None,
) -> Tracer:
    trace = trace_of(a, a_min, a_max, out, min, max)
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    dtype = np.clip(*map(stand_in, (a, low, high))).dtype
    if dtype_of(a).kind in "iu":
        # numpy drops a Python int that is too far out to matter.
        def is_int(bound: Any) -> bool:
            is_open = type(bound) is Number and trace.tape.standalone
            return type(stand_in(bound)) is int and not is_open

        limits = np.iinfo(dtype_of(a))
        low = None if is_int(low) and low <= limits.min else low
        high = None if is_int(high) and high >= limits.max else high
    value = trace.value(a, dtype)
    for name, bound in (("maxf", low), ("minf", high)):
        if bound is not None:
            value = value.apply(name, trace.value(bound, dtype))
    return deliver(trace.result(value).laid_out_like(a, low, high), out)


@handles(np.round, np.around)
def _round(a: Any, decimals: Any = 0, out: Any = None) -> Tracer:
    decimals = max(-_PAST_ANY_FLOAT, min(fixed(decimals), _PAST_ANY_FLOAT))
    with np.errstate(all="ignore"):
        dtype = np.round(stand_in(a), decimals).dtype
    if a.dtype.kind in "iu" and decimals >= 0:
        result = +a
    elif decimals == 0:
        result = np.rint(a)
    else:
        scale = 1.0
        for _ in range(abs(decimals)):  # numpy multiplies too, and rounds at each step.
            scale *= 10
        there, back = (np.multiply, np.divide)[:: 1 if decimals > 0 else -1]
        scaled = there(a, scale)
        result = back(np.rint(scaled if a.dtype.kind in "iu" else scaled.astype(dtype)), scale)
    return deliver(result.astype(dtype), out)


@handles(np.nan_to_num)
def _nan_to_num(x: Any, *, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    result = x.value
    if np.issubdtype(x.dtype, np.floating):
        limits = ml_dtypes.finfo(x.dtype)  # type: ignore[no-untyped-call]
        for found, number in (
            (np.isnan(x), nan),
            (x == np.inf, limits.max if posinf is None else posinf),
            (x == -np.inf, limits.min if neginf is None else neginf),
        ):
            result = found.value.select(x.owner.value(number, x.dtype), result)
    return x.owner.result(result)


@handles(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    if type(stand_in(b)) in (int, float, bool):
        b = b * 1.0
    else:
        b = trace_of(a, b, rtol, atol).array(b)
        b = b.astype(np.result_type(b.dtype, 1.0))
    close = (abs(a - b) <= atol + rtol * abs(b)) & np.isfinite(b) | (a == b)
    return close | np.isnan(a) & np.isnan(b) if equal_nan else close


handles(np.isposinf)(lambda x: np.isinf(x) & (x > 0))
handles(np.isneginf)(lambda x: np.isinf(x) & (x < 0))
handles(np.real)(lambda val: val)
handles(np.astype)(Tracer.astype)
handles(np.fix)(lambda x: np.trunc(x))
handles(np.copy)(lambda a, order="K": Tracer(a.owner, a.value, is_dense=order == "C"))


for _query in (np.result_type, np.iscomplexobj, np.isrealobj):
    handles(_query)(partial(lambda query, *args: query(*map_leaves(stand_in, args)), _query))
