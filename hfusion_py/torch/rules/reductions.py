"""The rules of reductions, normalizations, scans and sorts."""

import math
from functools import partial
from typing import Any

from hfusion_py.analysis.sizes import product
from hfusion_py.frontend.builder import ordering
from hfusion_py.frontend.builder.types import BOOL, FLOAT32
from hfusion_py.frontend.builder.values import Value, size_value
from hfusion_py.frontend.builder.windows import Run, all_of, read
from hfusion_py.numerics.reductions import LOG_ADD
from hfusion_py.torch.dtypes import FLOAT64, widened
from hfusion_py.torch.rules.table import Call, is_exactly, rule


def _axes(x: Value, dim: Any) -> list[int]:
    """An empty list means them all, as None does."""
    dims = [dim] if isinstance(dim, int) else dim or range(len(x.shape))
    return [one % len(x.shape) for one in dims]


def _wide(call: Call, x: Any) -> Value:
    return call.wide(call.tensor(x))


def _count(x: Value, axes: list[int]) -> Value:
    return size_value(x.builder, product(x.shape[axis] for axis in axes), x.dtype)


def _mean_of(x: Value, axes: list[int]) -> Value:
    return x.reduce("add", axes, keepdims=True) / _count(x, axes)


def _reduce(name: str, call: Call, x: Any, dim: Any = None, keepdim: bool = False) -> Value:
    x = call.cast(call.tensor(x)) if name in ("maxf", "minf") else _wide(call, x)
    return Value.reduce(x, name, _axes(x, dim)).reshape(call.shape)


rule("sum")(partial(_reduce, "add"))
rule("prod")(partial(_reduce, "mul"))
rule("amax max.default")(partial(_reduce, "maxf"))
rule("amin min.default")(partial(_reduce, "minf"))


@rule("any")
def _any(call: Call, x: Any, dim: Any = None, keepdim: bool = False) -> Value:
    x = call.tensor(x).convert(BOOL)
    return Value.reduce(x, "vor", [] if dim == [] else _axes(x, dim)).reshape(call.shape)


@rule("mean")
def _mean(call: Call, x: Any, dim: Any = None, keepdim: bool = False) -> Value:
    x = call.tensor(x).convert(widened(call.dtype))
    return _mean_of(x, _axes(x, dim)).reshape(call.shape)


def _moments(x: Value, axes: list[int]) -> tuple[Value, Value]:
    """The mean, and the sum of squared deviations from it, by the corrected two-pass algorithm.

    The second pass also measures the rounding error of the first mean. A constant row then has
    exactly its value as the mean, as in eager; otherwise a norm would scale that error up to 1.
    """
    rough = _mean_of(x, axes)
    gaps = x - rough
    excess, squares = (one.reduce("add", axes, keepdims=True) for one in (gaps, gaps * gaps))
    error = excess / _count(x, axes)
    # Where the squares overflow, subtracting would turn their infinity into a NaN.
    spread = (squares < math.inf).select((squares - excess * error).apply("maxf", 0), squares)
    # In a row that is wider than its mean the gaps are rounded, by more than the first mean is.
    is_flat = (rough * rough * _count(x, axes) >= squares) & (abs(rough) < math.inf)
    return is_flat.select(rough + error, rough), spread


@rule("var.correction var_mean.correction")
def _var(call: Call, x: Any, dim: Any = None, correction: Any = None, keepdim: bool = False) -> Any:
    x = _wide(call, x)
    axes = _axes(x, dim)
    (mean, spread), count = _moments(x, axes), _count(x, axes)
    if not is_exactly(correction, 0):
        count = (count - call.unrounded(1 if correction is None else correction)).apply("maxf", 0)
    return [value.reshape(call.shape) for value in (spread / count, mean)[: len(call.results)]]


@rule("native_layer_norm")
def _layer_norm(call: Call, x: Any, shape: Any, weight: Any, bias: Any, eps: Any) -> Any:
    x = _wide(call, x)
    axes = _axes(x, range(-len(shape), 0))
    mean, spread = _moments(x, axes)
    scale = (spread / _count(x, axes) + call.unrounded(eps)).apply("rsqrt")
    y = (x - mean) * scale
    y = y if weight is None else y * weight.convert(x.dtype)
    return y if bias is None else y + bias.convert(x.dtype), mean, scale


def _shifted(call: Call, x: Any, dim: int) -> tuple[Value, list[int]]:
    x = _wide(call, x)
    axes = _axes(x, dim)
    return x - x.reduce("maxf", axes, keepdims=True), axes


@rule("_softmax")
def _softmax(call: Call, x: Any, dim: int, half_to_float: bool) -> Value:
    shifted, axes = _shifted(call, x, dim)
    powers = shifted.apply("exp")
    return (powers / powers.reduce("add", axes, keepdims=True)).reshape(call.shape)


@rule("_log_softmax")
def _log_softmax(call: Call, x: Any, dim: int, half_to_float: bool) -> Value:
    shifted, axes = _shifted(call, x, dim)
    total = shifted.apply("exp").reduce("add", axes, keepdims=True)
    return (shifted - total.apply("log")).reshape(call.shape)


def _extreme(name: str, call: Call, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    x = call.tensor(x)
    x = x.reshape((product(x.shape),)) if dim is None else x
    found = ordering.arg_reduce(x, name, _axes(x, dim)[0])
    return [value.reshape(call.shape) for value in found[-len(call.results) :]]


rule("argmax max.dim")(partial(_extreme, "maxf"))
rule("argmin min.dim")(partial(_extreme, "minf"))


def _scan(name: str, call: Call, x: Any, dim: int) -> Value:
    """On the CPU eager scans f32 in f64, so that a long scan does not drift."""
    x = _wide(call, x)
    x = x.convert(FLOAT64) if call.dtype == FLOAT32 and call.has_f64 else x
    return ordering.scan(x, name, dim % len(x.shape)).reshape(call.shape)


rule("cumsum")(partial(_scan, "add"))
rule("cumprod")(partial(_scan, "mul"))
rule("logcumsumexp")(partial(_scan, LOG_ADD))


def _running_extreme(name: str, call: Call, x: Any, dim: int) -> Any:
    x = call.tensor(x)
    return [
        one.reshape(call.shape) for one in ordering.running_extreme(x, name, dim % len(x.shape))
    ]


rule("cummax")(partial(_running_extreme, "maxf"))
rule("cummin")(partial(_running_extreme, "minf"))


@rule("sort.default sort.stable")
def _sort(call: Call, x: Any, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    x = call.tensor(x)
    return [value.reshape(call.shape) for value in ordering.sort(x, dim % len(x.shape), descending)]


@rule("topk")
def _topk(
    call: Call, x: Any, k: Any, dim: int = -1, largest: bool = True, sorted: bool = True
) -> Any:
    x = call.tensor(x)
    window, axis = all_of(x), dim % len(x.shape)
    window[axis] = Run(0, call.size(k) if call.shape else 1)
    return [read(value, window).reshape(call.shape) for value in ordering.sort(x, axis, largest)]
