"""The rules of element-wise ops."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.types import BOOL
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.numpy.recipes import RECIPES, SCIPY_RECIPES
from hfusion_py.numerics.emitter import RoundMode
from hfusion_py.torch.dtypes import is_float, widened
from hfusion_py.torch.rules.table import Call, Kind, is_exactly, rule


def _sign(x: Value) -> Value:
    """Unlike numpy's, it gives 0 for NaN."""
    return x if x.dtype == BOOL else (x > 0).select(1, (x < 0).select(x.like(-1), 0))


def _whole(mode: RoundMode, x: Value) -> Value:
    return x.cast(x.dtype, mode) if is_float(x.dtype) else x


_AS_NUMPYS = {
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "sqrt")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "floor", "ceil")},
    **{name: name for name in ("trunc", "hypot", "copysign", "maximum", "minimum")},
    **{name: name for name in ("fmax", "fmin", "bitwise_and", "bitwise_or", "bitwise_xor")},
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "abs": "absolute",
    "neg": "negative",
    "fmod": "fmod",
    "gcd.default": "gcd",
    "remainder": "remainder",
    "bitwise_not": "invert",
    "bitwise_left_shift __lshift__": "left_shift",
    "bitwise_right_shift __rshift__": "right_shift",
}
_FORMULAS: dict[str, Callable[..., Any]] = {
    **{names: RECIPES[ufunc] for names, ufunc in _AS_NUMPYS.items()},
    **{name: SCIPY_RECIPES[name] for name in ("erf", "erfc", "erfinv", "i0")},
    "lgamma": lambda x: x.apply("lgamma"),
    "rsqrt": lambda x: x.apply("rsqrt"),
    "relu": lambda x: x if x.dtype.kind == "u" else x.apply("relu"),
    "round.default": partial(_whole, RoundMode.RINT),
    "sign": _sign,
}
"""On operands in the dtype of the result. Each rounds once, so 16-bit floats need no widening."""


def _formula(formula: Callable[..., Any], call: Call, /, *operands: Any) -> Any:
    return formula(*map(call.cast, operands))


for _names, _function in _FORMULAS.items():
    rule(_names)(partial(_formula, _function))
rule("prims.fma")(lambda call, x, y, z: call.wide(x) * call.wide(y) + call.wide(z))
rule("reciprocal")(lambda call, x: call.wide(x).apply("rec"))


def _scaled(combine: Callable[..., Any], call: Call, x: Any, y: Any, alpha: Any = 1) -> Any:
    if is_exactly(alpha, 1):
        return _formula(combine, call, x, y)
    return combine(call.wide(x), call.wide(y) * call.wide(alpha))


rule("add")(partial(_scaled, operator.add))
rule("sub")(partial(_scaled, operator.sub))


def _is_single(operand: Any) -> bool:
    return not isinstance(operand, Value) or all(size == 1 for size in operand.shape)


def _is_held(call: Call, operand: Any) -> bool:
    """Whether the dtype of the result is known to hold the operand exactly."""
    if isinstance(operand, Value):
        return operand.dtype == call.dtype
    return isinstance(operand, int | float) and call.cast(operand).number == operand


@rule("mul")
def _mul(call: Call, x: Any, y: Any) -> Any:
    """Only for the second operand of `mul` and `div` does eager keep a number's precision."""
    if _is_single(y) and not _is_held(call, y):
        return call.wide(x) * call.unrounded(y)
    return _formula(operator.mul, call, x, y)


@rule("div")
def _div(call: Call, x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    dividend, divisor = call.wide(x), call.unrounded(y) if _is_single(y) else call.wide(y)
    if rounding_mode == "floor" or dividend.dtype.kind == "u":
        return RECIPES["floor_divide"](dividend, divisor)
    quotient = dividend / divisor
    if rounding_mode is None:
        return quotient
    # Eager rounds a quotient of two 16-bit tensors before it truncates, but not one by a number.
    return _whole(RoundMode.TRUNC, quotient if _is_single(y) else call.cast(quotient))


_POWERS: dict[float, Callable[[Value], Value]] = {
    3: lambda x: x * x * x,
    0.5: lambda x: x.apply("sqrt"),
    -0.5: lambda x: x.apply("rsqrt"),
    -2: lambda x: (x * x).apply("rec"),
}
"""Beside those of numpy, the exponents for which torch does not call `pow`."""


@rule("pow")
def _pow(call: Call, x: Any, exponent: Any) -> Any:
    if call.dtype == BOOL:
        return call.cast(x) | ~call.cast(exponent)
    if isinstance(exponent, int) and exponent < 0 and not is_float(call.dtype):
        raise HFusionError("torch refuses a negative power of integers")
    if isinstance(exponent, int | float) and exponent in _POWERS and is_float(call.dtype):
        return _POWERS[exponent](call.wide(x))
    return RECIPES["power"](call.wide(x), call.wide(exponent))


@rule("lcm")
def _lcm(call: Call, x: Any, y: Any) -> Any:
    """Eager takes the magnitude of a product that has wrapped, unless C widened it to `int`."""
    multiple = _formula(RECIPES["lcm"], call, x, y)
    return abs(multiple) if call.dtype.itemsize >= 4 else multiple


@rule("clamp")
def _clamp(call: Call, x: Any, min: Any = None, max: Any = None) -> Any:
    x = call.cast(x)
    for name, bound in (("maxf", min), ("minf", max)):
        x = x if bound is None else x.apply(name, call.cast(bound))
    return x


def _compare(name: str, call: Call, x: Any, y: Any) -> Value:
    dtype = call.promoted()
    return call.cast(x, dtype).apply(name, call.cast(y, dtype))


def _logical(name: str, call: Call, /, *operands: Any) -> Value:
    first, *others = map(call.cast, operands)
    return first.apply(name, *others)


for _names in ("eq", "ne", "lt", "le", "gt", "ge"):
    rule(_names)(partial(_compare, f"v{_names}"))
for _names in ("and", "or", "xor", "not"):
    rule(f"logical_{_names}")(partial(_logical, f"v{_names}"))


def _predicate(name: str, call: Call, x: Any) -> Any:
    x = call.tensor(x).reshape(call.shape)
    if is_float(x.dtype):
        return RECIPES[name](x.convert(widened(x.dtype)))
    return x < 0 if name == "signbit" and x.dtype.kind == "i" else call.cast(False)


for _names in ("isnan", "isinf", "signbit"):
    rule(_names)(partial(_predicate, _names))


@rule("where.self")
def _where(call: Call, condition: Any, x: Any, y: Any) -> Value:
    return call.cast(condition, BOOL).select(call.cast(x), call.cast(y))


@rule("clone lift_fresh_copy _to_copy prims.convert_element_type")
def _convert(call: Call, x: Any, dtype: Any = None) -> Value:
    return call.cast(x)


@rule("copy copy_.default", Kind.OVERWRITE)
def _copy(call: Call, old: None, new: Any, non_blocking: bool = False) -> Value:
    if isinstance(new, Value) and len(new.shape) > len(call.shape):
        raise HFusionError("the source has more dimensions than the destination")
    return call.cast(new)
