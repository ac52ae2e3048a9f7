"""The rules of activations and their gradients.

torch's own formulas add 1 to a `tanh` or an `erf`, which cancels for negative inputs. These divide
by `1 + exp(...)` instead, which does not cancel, and takes fewer steps.
"""

import math
from typing import Any

from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.numpy.recipes import SCIPY_RECIPES
from hfusion_py.numerics.polynomials import NORMAL_LOGIT
from hfusion_py.torch.dtypes import FLOAT64
from hfusion_py.torch.rules.table import Call, is_exactly, rule

_TANH_LOGIT = tuple(2 * math.sqrt(2 / math.pi) * term for term in (1, 0.044715))
"""As `NORMAL_LOGIT`, for tanh-GELU: `(1 + tanh(u)) / 2` is the sigmoid of `2u`."""
_SATURATED = 20
"""From here on `tanh(softplus(x))` rounds to 1, even in f64."""

_sigmoid: Any = SCIPY_RECIPES["expit"]

rule("sigmoid")(lambda call, x: _sigmoid(call.wide(x)))


@rule("silu")
def _silu(call: Call, x: Any) -> Any:
    x = call.wide(x)
    return x / ((-x).apply("exp") + 1)


@rule("leaky_relu")
def _leaky_relu(call: Call, x: Any, negative_slope: Any = 0.01) -> Any:
    x, slope = call.wide(x), call.unrounded(negative_slope)
    is_shallow = slope.number is not None and 0 < slope.number <= 1
    return x.at_least(x * slope) if is_shallow else (x > 0).select(x, x * slope)


def _odds_against(x: Value, logit: tuple[float, ...]) -> Value:
    """`exp(-z)`, where `z` is the odd polynomial of `x` with the coefficients `logit`."""
    return (x * (x * x).polynomial([-term for term in logit])).apply("exp")


def _keeps_erf(call: Call) -> bool:
    """The fit is too coarse for f64, and a CPU's own `erf` is quicker than it."""
    return call.has_f64 or call.dtype == FLOAT64


def _normal_cdf(call: Call, x: Value) -> Value:
    if _keeps_erf(call):
        return ((x * math.sqrt(0.5)).apply("erf") + 1) * 0.5
    return (_odds_against(x, NORMAL_LOGIT) + 1).apply("rec")


@rule("gelu")
def _gelu(call: Call, x: Any, approximate: str = "none") -> Any:
    x = call.wide(x)
    if approximate == "none" and _keeps_erf(call):
        return x * _normal_cdf(call, x)
    return x / (_odds_against(x, _TANH_LOGIT if approximate == "tanh" else NORMAL_LOGIT) + 1)


@rule("gelu_backward")
def _gelu_backward(call: Call, grad: Any, x: Any, approximate: str = "none") -> Any:
    grad, x = call.wide(grad), call.wide(x)
    if approximate == "none":
        density = (x * x * -0.5).apply("exp") * (1 / math.sqrt(2 * math.pi))
        return grad * (_normal_cdf(call, x) + x * density)
    odds, (linear, cubic) = _odds_against(x, _TANH_LOGIT), _TANH_LOGIT
    # The sigmoid's slope is s * (1 - s), whose second factor would cancel.
    slope = x / (odds + odds.apply("rec") + 2) * (x * x).polynomial([linear, 3 * cubic])
    return grad * ((odds + 1).apply("rec") + slope)


def _mish_terms(x: Value) -> tuple[Value, Value]:
    """`e = exp(x)`, and `n = e * (e + 2)`, for which `tanh(log(1 + e))` is `n / (n + 2)`."""
    e = x.at_most(_SATURATED).apply("exp")
    return e, e * (e + 2)


@rule("mish")
def _mish(call: Call, x: Any) -> Any:
    x = call.wide(x)
    _, n = _mish_terms(x)
    return x * (n / (n + 2))


@rule("mish_backward")
def _mish_backward(call: Call, grad: Any, x: Any) -> Any:
    grad, x = call.wide(grad), call.wide(x)
    e, n = _mish_terms(x)
    # sigmoid * (1 - tanh^2), with no difference to cancel.
    slope = e * 4 / (n + 2) * ((e + 1) / (n + 2))
    return grad * (n / (n + 2) + x * (x < _SATURATED).select(slope, 0))


@rule("softplus")
def _softplus(call: Call, x: Any, beta: Any = 1, threshold: Any = 20) -> Any:
    x, factor = call.wide(x), None if is_exactly(beta, 1) else call.unrounded(beta)
    scaled = x if factor is None else x * factor
    smooth = scaled.apply("exp").apply("log1p")
    smooth = smooth if factor is None else smooth / factor
    return (scaled > call.unrounded(threshold)).select(x, smooth)
