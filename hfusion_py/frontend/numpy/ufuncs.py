"""Traces ufuncs. numpy itself is asked for every dtype."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import BOOL, DType
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.numpy.lookups import ufunc_at
from hfusion_py.frontend.numpy.ordering import accumulate
from hfusion_py.frontend.numpy.products import generalized
from hfusion_py.frontend.numpy.recipes import RECIPES, SCIPY_RECIPES, Recipe
from hfusion_py.frontend.numpy.reductions import reduce_ufunc
from hfusion_py.frontend.numpy.refusals import unsupported
from hfusion_py.frontend.numpy.scalars import Number, fixed
from hfusion_py.frontend.numpy.tracer import (
    Trace,
    Tracer,
    deliver,
    dtype_of,
    handles,
    stand_in,
    trace_of,
)

_COMPARISONS = (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
_ALONG_AN_AXIS: dict[str, Callable[..., Tracer]] = {
    "reduce": reduce_ufunc,
    "accumulate": accumulate,
}
_SPECIAL_EXPONENTS = (2, 0.5, 1, -1)


@handles(np.ufunc)
def _ufunc(ufunc: np.ufunc, method: str, inputs: Sequence[Any], options: dict[str, Any]) -> Any:
    name = ufunc.__name__
    trace = trace_of(inputs, options)
    if method in _ALONG_AN_AXIS:
        (out,) = options.pop("out", (None,))
        options = {"axis": 0, **options, "out": out}
        return _ALONG_AN_AXIS[method](ufunc, trace.array(inputs[0]), **options)
    if method == "at":
        return ufunc_at(ufunc, *inputs)
    if method == "outer":
        first, second = map(trace.array, inputs)
        return ufunc(first[(..., *[None] * second.ndim)], second, **options)
    if method != "__call__":
        raise unsupported(method, f"np.{name}.{method}")
    if ufunc in (np.matmul, np.vecdot):
        return generalized(ufunc, *inputs, **options)
    return _call(trace, ufunc, inputs, **options)


def _recipe(ufunc: np.ufunc) -> Recipe:
    name = ufunc.__name__
    for module, recipes in ((np, RECIPES), (sys.modules.get("scipy.special"), SCIPY_RECIPES)):
        if name in recipes and getattr(module, name, None) is ufunc:
            return recipes[name]
    raise unsupported(name, f"np.{name}" if hasattr(np, name) else f"the ufunc {name}")


def _call(
    trace: Trace,
    ufunc: np.ufunc,
    inputs: Sequence[Any],
    *,
    out: Sequence[Any] | None = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    recipe = _recipe(ufunc)
    outs = out or [None] * ufunc.nout
    if ufunc in _COMPARISONS:
        inputs = _comparable(trace, *_comparable(trace, *inputs)[::-1])[::-1]
    signature = (None,) * ufunc.nin + (None if dtype is None else np.dtype(dtype),) * ufunc.nout
    dtypes = ufunc.resolve_dtypes(
        (*map(_promoted_as, inputs), *[None] * ufunc.nout), signature=signature, casting=casting
    )
    if ufunc is np.power:
        made: Any = _power(trace, np.power, inputs[0], inputs[1], dtypes[-1])
    else:
        made = recipe(*map(trace.value, inputs, dtypes[: ufunc.nin]))
    results = []
    for value, target in zip(made if ufunc.nout > 1 else [made], outs, strict=True):
        result = trace.result(value).laid_out_like(*inputs)
        if where is not True:
            if target is None:
                hint = "write np.where(condition, a, b), or give out="
                raise HFusionError("where= without out= leaves elements undefined", hint=hint)
            kept = trace.value(target, target.dtype)
            if np.can_cast(value.dtype, kept.dtype, casting):
                chosen = trace.value(where, BOOL).select(trace.value(result, kept.dtype), kept)
                result = trace.result(chosen)
        results.append(deliver(result, target, casting))
    return tuple(results) if ufunc.nout > 1 else results[0]


def _promoted_as(operand: Any) -> Any:
    """A dtype, or for a Python number its type, which numpy takes as weak."""
    kind = type(stand_in(operand))
    return kind if kind in (int, float) else dtype_of(operand)


def _comparable(trace: Trace, operand: Any, other: Any) -> Sequence[Any]:
    """numpy compares integers with any Python int, even one that their type cannot hold."""
    if type(stand_in(operand)) is not int or dtype_of(other).kind not in "iu":
        return operand, other
    if type(operand) is Number and trace.tape.standalone:
        return trace.array(operand), other
    limits = np.iinfo(dtype_of(other))
    if limits.min <= operand <= limits.max:
        return operand, other
    return 1 if operand > 0 else -1, np.zeros_like(trace.array(other), np.int8)


@handles(operator.pow)
def _power_operator(base: Any, exponent: Any) -> Tracer:
    """`**` is not quite np.power: it has short cuts of its own."""
    trace = trace_of(base, exponent)
    exponent = _fixed_if_special(trace, exponent)
    with np.errstate(all="ignore"):
        dtype = (stand_in(base) ** stand_in(exponent)).dtype
    return trace.result(_power(trace, operator.pow, base, exponent, dtype)).laid_out_like(base)


def _fixed_if_special(trace: Trace, exponent: Any) -> Any:
    if type(exponent) is Number and not trace.tape.standalone:
        is_special = trace.tape.record(_SPECIAL_EXPONENTS.__contains__, exponent)
        return fixed(exponent) if is_special else exponent
    return exponent


def _power(
    trace: Trace, spelling: Callable[[Any, Any], Any], base: Any, exponent: Any, dtype: DType
) -> Value:
    exponent = _fixed_if_special(trace, exponent)
    x, y = trace.value(base, dtype), trace.value(exponent, dtype)
    result = RECIPES["power"](x, y)
    assert isinstance(result, Value)
    if dtype.kind == "i":
        _refuse_negative(trace, exponent, y)
    # A call's numbers have been checked for 0.5 already.
    may_be_half = y.number in (None, 0.5) and (
        type(exponent) is not Number or trace.tape.standalone
    )
    if x.element.is_float and not y.shape and may_be_half and _takes_root(spelling, base, exponent):
        return y.equals(0.5).select(x.apply("sqrt"), result)
    return result


def _takes_root(spelling: Callable[[Any, Any], Any], base: Any, exponent: Any) -> bool:
    """Whether numpy computes this power of 0.5 by sqrt, which differs at -0.0 and -inf."""
    zero, half = stand_in(base), stand_in(exponent)
    zero, half = (
        np.full_like(old, new) if isinstance(old, np.ndarray) else type(old)(new)
        for old, new in ((zero, -0.0), (half, 0.5))
    )
    return bool(np.signbit(spelling(zero, half)).any())


def _refuse_negative(trace: Trace, exponent: Any, y: Value) -> None:
    error = HFusionError(
        "numpy allows no negative power of an integer",
        trace.builder.locate(),
        "make the base a float first, with .astype(np.float32)",
    )
    # Each call brings a module's numbers, and a jitted function's captured arrays.
    brought = Number if trace.tape.standalone else np.ndarray
    if not issubclass(type(exponent), Tracer | brought):
        if exponent < 0 if type(exponent) is Number else np.any(np.less(fixed(exponent), 0)):
            raise error
    elif dtype_of(exponent).kind == "i" and not trace.tape.standalone:
        trace.require(
            (y >= 0).reduce("vand", range(len(y.shape))), f"{error.message}: {error.hint}"
        )
