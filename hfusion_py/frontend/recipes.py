"""Each ufunc in the dialect's functions, on operands that already have the dtypes of its loop.

Only functions that the vendor's released tools read are used: not sign, copysign, cosh or
nearbyint.
"""

import math
from collections.abc import Callable
from functools import wraps

import numpy as np

from hfusion_py.frontend.values import BOOL, FLOAT32, Value
from hfusion_py.numerics.emitter import RoundMode

Recipe = Callable[..., Value | tuple[Value, ...]]


def _row(name: str, on_ints: str | None = None) -> Callable[..., Value]:
    return lambda x, *others: x.apply(on_ints if on_ints and x.element.is_int else name, *others)


def _in_f32(recipe: Callable[..., Value]) -> Callable[..., Value]:
    """numpy computes narrower floats in f32, and rounds once at the end."""

    @wraps(recipe)
    def widened(x: Value, *others: Value) -> Value:
        if x.element.is_int or x.element.bits >= 32:
            return recipe(x, *others)
        return recipe(*(value.astype(FLOAT32) for value in (x, *others))).astype(x.dtype)

    return widened


def _whole(recipe: Callable[[Value], Value]) -> Recipe:
    return lambda x: x if x.element.is_int else recipe(x)


def _bits(x: Value) -> Value:
    return x.bitcast(np.dtype(f"i{x.element.bytes}"))


def _copysign(x: Value, y: Value) -> Value:
    sign = _bits(y) & 1 << y.element.bits - 1
    return (sign if x.number == 0 else _bits(abs(x)) | sign).bitcast(x.dtype)


def _absolute(x: Value) -> Value:
    return x if x.dtype.kind in "ub" else x.apply("absi" if x.element.is_int else "abs")


def _sign(x: Value) -> Value:
    if x.element.is_int:
        signs = x.apply("min_signed", 1)
        return signs if x.dtype.kind == "u" else signs.apply("max_signed", -1)
    # NaN stays. So does -0.0 in ml_dtypes, where numpy's own types give +0.0.
    rest = x if x.dtype.type.__module__ == "ml_dtypes" else abs(x)
    return (x > 0).select(1, (x < 0).select(-1, rest))


def _maximum(x: Value, y: Value) -> Value:
    if x.element.is_float and y.known is not None and not any(y.known.tobytes()):
        return x.apply("relu")
    return x.apply("max_signed", y)


def _reciprocal(x: Value) -> Value:
    if x.element.is_float:
        return x.apply("rec")
    return _absolute(x).equals(1).select(x, 0)


def _fmod(x: Value, y: Value) -> Value:
    rest = x.apply("mod", y)
    return rest if x.element.is_float else y.equals(0).select(0, rest)


def _overshoots(rest: Value, y: Value) -> Value:
    """Whether division toward zero, which left `rest`, gave one more than the floor."""
    return (y < 0).select(rest > 0, rest < 0)


@_in_f32
def _remainder(x: Value, y: Value) -> Value:
    rest = _fmod(x, y)
    if x.dtype.kind == "u":
        return rest
    rest = _overshoots(rest, y).select(rest + y, rest)
    return rest if x.element.is_int else rest.equals(0).select(_copysign(x.like(0), y), rest)


@_in_f32
def _floor_divide(x: Value, y: Value) -> Value:
    if x.element.is_int:
        return y.equals(0).select(0, x.apply("floordivsi", y))
    # floor(x / y) would be one too many where the quotient rounds up to a whole number.
    rest = x.apply("mod", y)
    near = (x - rest) / y
    near = _overshoots(rest, y).select(near - 1, near)
    whole = near.apply("floor")
    whole = (near - whole > 0.5).select(whole + 1, whole)
    plain = x / y
    return y.equals(0).select(plain, near.equals(0).select(_copysign(x.like(0), plain), whole))


def _power(x: Value, y: Value) -> Value:
    match y.number:
        case 1:
            return x
        case 2:
            return x * x
        case -1 if x.element.is_float:
            return x.apply("rec")
    if x.element.is_int and x.number == 2:
        return x.like(1).apply("shli", y)
    if x.dtype.kind == "u":
        # powi reads the top bit as a sign. Powers repeat every 2^(bits - 2), so step back.
        period = 1 << x.element.bits - 2
        y = (y >= 2 * period).select(y & (period - 1) | period, y)
    return x.apply("powi" if x.element.is_int else "powf", y)


def _compare(name: str, on_negative_x: bool, on_negative_y: bool) -> Recipe:
    """numpy compares int64 with uint64 exactly, where a negative number is the lesser."""

    def compare(x: Value, y: Value) -> Value:
        if x.dtype == y.dtype:
            return x.apply(name, y)
        signed, unsigned, answer = (
            (x, y, on_negative_x) if x.dtype.kind == "i" else (y, x, on_negative_y)
        )
        same = x.bitcast(unsigned.dtype).apply(name, y.bitcast(unsigned.dtype))
        return same | (signed < 0) if answer else same & (signed >= 0)

    return compare


def _is_nan(x: Value) -> Value:
    return x.differs(x)


def _is_inf(x: Value) -> Value:
    return _is_nan(x) if x.element.is_int else abs(x).equals(math.inf)


def _is_finite(x: Value) -> Value:
    return (x - x).equals(0) if x.element.is_float else x.equals(x)


@_in_f32
def _hypot(x: Value, y: Value) -> Value:
    large, small = abs(x).apply("maxf", abs(y)), abs(x).apply("minf", abs(y))
    ratio = large.equals(0).select(0, small / large)
    return (_is_inf(x) | _is_inf(y)).select(math.inf, large * (ratio * ratio + 1).apply("sqrt"))


def _log_add(power: str, log_of_e: float) -> Recipe:
    @_in_f32
    def log_add(x: Value, y: Value) -> Value:
        gap = x.equals(y).select(0, -abs(x - y))  # Infinities of one sign are no distance apart.
        return x.apply("maxf", y) + gap.apply(power).apply("log1p") * log_of_e

    return log_add


@_in_f32
def _cbrt(x: Value) -> Value:
    rough = abs(x).apply("powf", 1 / 3)
    better = rough - (rough - abs(x) / (rough * rough)) / 3  # A third is not exact: Newton's step.
    return _copysign(_is_nan(better).select(rough, better), x)


def _ldexp(x: Value, exponent: Value) -> Value:
    wide = x if x.element.bits >= 32 else x.astype(FLOAT32)
    return wide.apply("ldexp", exponent.astype(wide.dtype)).astype(x.dtype)


def _modf(x: Value) -> tuple[Value, Value]:
    whole = x.cast(x.dtype, RoundMode.TRUNC)
    return _copysign(_is_inf(x).select(0, x - whole), x), whole


def _heaviside(x: Value, at_zero: Value) -> Value:
    return x.equals(0).select(at_zero, (x > 0).select(1, (x < 0).select(0, x)))


def _logical(name: str) -> Recipe:
    return lambda x, *others: x.astype(BOOL).apply(name, *(y.astype(BOOL) for y in others))


def _degrees(x: Value) -> Value:
    return x * (x.like(180) / math.pi)


def _radians(x: Value) -> Value:
    return x * (x.like(math.pi) / 180)


_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh tanh"
_INVERSES = "sin cos tan tan2 sinh cosh tanh"

RECIPES: dict[str, Recipe] = {
    **{name: _row(name) for name in _SAME_NAME.split()},
    **{f"arc{name}": _row(f"a{name}") for name in _INVERSES.split()},
    "add": _row("add"),
    "subtract": _row("sub"),
    "multiply": _row("mul"),
    "divide": _row("div"),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "divmod": lambda x, y: (_floor_divide(x, y), _remainder(x, y)),
    "fmod": _fmod,
    "power": _power,
    "float_power": _power,
    "square": lambda x: x * x,
    "reciprocal": _reciprocal,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "negative": lambda x: -x if x.element.is_float else x.like(0) - x,
    "absolute": _absolute,
    "fabs": _absolute,
    "sign": _sign,
    "signbit": lambda x: _bits(x) < 0,
    "copysign": _copysign,
    "heaviside": _heaviside,
    "maximum": _maximum,
    "minimum": _row("min_signed"),
    "fmax": _row("maxnumf", "max_signed"),
    "fmin": _row("minnumf", "min_signed"),
    "floor": _whole(_row("floor")),
    "ceil": _whole(_row("ceil")),
    "rint": _whole(lambda x: x.cast(x.dtype, RoundMode.RINT)),
    "trunc": _whole(lambda x: x.cast(x.dtype, RoundMode.TRUNC)),
    "modf": _modf,
    "ldexp": _ldexp,
    "cosh": _in_f32(lambda x: abs(x).apply("sinh") + (-abs(x)).apply("exp")),
    "cbrt": _cbrt,
    "hypot": _hypot,
    "logaddexp": _log_add("exp", 1),
    "logaddexp2": _log_add("exp2", math.log2(math.e)),
    **dict.fromkeys(("degrees", "rad2deg"), _in_f32(_degrees)),
    **dict.fromkeys(("radians", "deg2rad"), _in_f32(_radians)),
    "isnan": _is_nan,
    "isinf": _is_inf,
    "isfinite": _is_finite,
    "equal": _compare("veq", False, False),
    "not_equal": _compare("vne", True, True),
    "less": _compare("vlt", True, False),
    "less_equal": _compare("vle", True, False),
    "greater": _compare("vgt", False, True),
    "greater_equal": _compare("vge", False, True),
    "logical_and": _logical("vand"),
    "logical_or": _logical("vor"),
    "logical_xor": _logical("vxor"),
    "logical_not": _logical("vnot"),
    "bitwise_and": _row("vand"),
    "bitwise_or": _row("vor"),
    "bitwise_xor": _row("vxor"),
    "invert": _row("vnot"),
    "left_shift": _row("shli"),
    "right_shift": _row("shrsi"),
}
"""By the names of numpy's ufuncs."""

SCIPY_RECIPES: dict[str, Recipe] = {
    "erf": _row("erf"),
    "expit": lambda x: ((-x).apply("exp") + 1).apply("rec"),
}
"""By their names in scipy.special."""
