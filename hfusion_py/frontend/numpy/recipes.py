"""Each ufunc in the dialect's functions, on operands that already have the dtypes of its loop."""

import math
import operator
from collections.abc import Callable
from functools import cache

import numpy as np

from hfusion_py.frontend.builder.formulas import on_values
from hfusion_py.frontend.builder.types import BOOL, FLOAT32, INT32, DType, element_for
from hfusion_py.frontend.builder.values import Value
from hfusion_py.numerics import formulas
from hfusion_py.numerics.casts import float_format
from hfusion_py.numerics.emitter import RoundMode

Recipe = Callable[..., Value | tuple[Value, ...]]


def astype(value: Value, dtype: DType) -> Value:
    return (value.convert(FLOAT32) if _rounds_twice(value.dtype, dtype) else value).convert(dtype)


@cache
def _rounds_twice(source: DType, to: DType) -> bool:
    """Some releases of ml_dtypes convert by way of f32, which turns a near tie into a tie."""
    if to.type.__module__ != "ml_dtypes" or source.itemsize < 4 or source == FLOAT32:
        return False
    whole = 1 if source.kind == "f" else 1 << 30
    tie = whole * (1 + 2.0 ** -float_format(element_for(to)).digits)
    above = np.array([tie + whole * 2.0**-30]).astype(source)
    with np.errstate(all="ignore"):
        return above.astype(to).tobytes() == above.astype(FLOAT32).astype(to).tobytes()


def _row(name: str) -> Callable[..., Value]:
    return lambda x, *others: x.apply(name, *others)


def _in_f32(recipe: Callable[..., Value]) -> Callable[..., Value]:
    """numpy computes narrower floats in f32, and rounds once at the end."""

    def widened(x: Value, *others: Value) -> Value:
        if x.element.is_int or x.element.bits >= 32:
            return recipe(x, *others)
        return recipe(*(value.convert(FLOAT32) for value in (x, *others))).convert(x.dtype)

    return widened


def _rounding(mode: RoundMode) -> Recipe:
    return lambda x: x if x.element.is_int else x.cast(x.dtype, mode)


def _bits(x: Value) -> Value:
    return x.bitcast(np.dtype(f"i{x.element.bytes}"))


def _signed_zero(x: Value) -> Value:
    return (_bits(x) & 1 << x.element.bits - 1).bitcast(x.dtype)


def _sign(x: Value) -> Value:
    if x.element.is_int:
        signs = x.apply("minf", 1)
        return signs if x.dtype.kind == "u" else signs.apply("maxf", -1)
    # NaN stays. So does -0.0 in ml_dtypes, where numpy's own types give +0.0.
    rest = x if x.dtype.type.__module__ == "ml_dtypes" else abs(x)
    return (x > 0).select(1, (x < 0).select(-1, rest))


def _maximum(x: Value, y: Value) -> Value:
    if x.element.is_float and y.known is not None and not any(y.known.tobytes()):
        return x.apply("relu")
    return x.apply("maxf", y)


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
    return rest if x.element.is_int else rest.equals(0).select(_signed_zero(y), rest)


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
    return y.equals(0).select(plain, near.equals(0).select(_signed_zero(plain), whole))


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
    return x.apply("powf", y)


def _gcd(x: Value, y: Value) -> Value:
    if x.dtype.kind != "u":
        return x.apply("gcd", y)
    if x.element.bits < 32:
        return x.convert(INT32).apply("gcd", y.convert(INT32)).convert(x.dtype)
    # The function reads the top bit as a sign. Two of Euclid's steps clear it.
    most, least = x.apply("maxf", y), x.apply("minf", y)
    rest = most % least
    common = rest.apply("gcd", least % rest)
    return least.equals(0).select(most, rest.equals(0).select(least, common))


def _lcm(x: Value, y: Value) -> Value:
    """It wraps. A divisor of 0 leaves a quotient that is then multiplied by 0."""
    quotient = x.apply("div_unsigned" if x.dtype.kind == "u" else "div", _gcd(x, y))
    return abs(quotient) * abs(y)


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


def _log_add(power: str, log_of_e: float) -> Recipe:
    @_in_f32
    def log_add(x: Value, y: Value) -> Value:
        gap = x.equals(y).select(0, -abs(x - y))  # Infinities of one sign are no distance apart.
        return x.apply("maxf", y) + gap.apply(power).apply("log1p") * log_of_e

    return log_add


def _ldexp(x: Value, exponent: Value) -> Value:
    wide = x if x.element.bits >= 32 else x.convert(FLOAT32)
    return wide.apply("ldexp", exponent.convert(wide.dtype)).convert(x.dtype)


def _modf(x: Value) -> tuple[Value, Value]:
    whole = x.cast(x.dtype, RoundMode.TRUNC)
    return _is_inf(x).select(0, x - whole).apply("copysign", x), whole


def _logical(name: str) -> Recipe:
    return lambda x, *others: x.convert(BOOL).apply(name, *(y.convert(BOOL) for y in others))


_SAME_NAME = "exp exp2 expm1 log log2 log10 log1p sqrt sin cos tan sinh cosh tanh copysign add"
_ROWS = {
    **{name: name for name in _SAME_NAME.split()},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    **{f"bitwise_{name}": f"v{name}" for name in ("and", "or", "xor")},
    "subtract": "sub",
    "multiply": "mul",
    "divide": "div",
    "minimum": "minf",
    "fmax": "maxnumf",
    "fmin": "minnumf",
    "invert": "vnot",
    "left_shift": "shli",
    "right_shift": "shrsi",
}

RECIPES: dict[str, Recipe] = {
    **{name: _row(function) for name, function in _ROWS.items()},
    **{f"logical_{name}": _logical(f"v{name}") for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(("power", "float_power"), _power),
    **dict.fromkeys(("positive", "conjugate"), lambda x: x),
    **dict.fromkeys(("absolute", "fabs"), abs),
    **dict.fromkeys(("degrees", "rad2deg"), _in_f32(lambda x: x * (x.like(180) / math.pi))),
    **dict.fromkeys(("radians", "deg2rad"), _in_f32(lambda x: x * (x.like(math.pi) / 180))),
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "divmod": lambda x, y: (_floor_divide(x, y), _remainder(x, y)),
    "fmod": _fmod,
    "gcd": _gcd,
    "lcm": _lcm,
    "square": lambda x: x * x,
    "reciprocal": lambda x: x.apply("rec") if x.element.is_float else abs(x).equals(1).select(x, 0),
    "negative": operator.neg,
    "sign": _sign,
    "signbit": lambda x: _bits(x) < 0,
    "heaviside": lambda x, y: x.equals(0).select(y, (x > 0).select(1, (x < 0).select(0, x))),
    "maximum": _maximum,
    "floor": lambda x: x if x.element.is_int else x.apply("floor"),
    "ceil": lambda x: x if x.element.is_int else x.apply("ceil"),
    "rint": _rounding(RoundMode.RINT),
    "trunc": _rounding(RoundMode.TRUNC),
    "modf": _modf,
    "ldexp": _ldexp,
    "cbrt": on_values(formulas.cbrt),
    "hypot": on_values(formulas.hypot),
    "logaddexp": _log_add("exp", 1),
    "logaddexp2": _log_add("exp2", math.log2(math.e)),
    "isnan": _is_nan,
    "isinf": _is_inf,
    "isfinite": lambda x: (x - x).equals(0) if x.element.is_float else x.equals(x),
    "equal": _compare("veq", False, False),
    "not_equal": _compare("vne", True, True),
    "less": _compare("vlt", True, False),
    "less_equal": _compare("vle", True, False),
    "greater": _compare("vgt", False, True),
    "greater_equal": _compare("vge", False, True),
}
"""By the names of numpy's ufuncs."""

SCIPY_RECIPES: dict[str, Recipe] = {
    "erf": _row("erf"),
    "erfc": on_values(formulas.erfc),
    "erfinv": on_values(formulas.erfinv),
    "i0": on_values(formulas.bessel_i0),
    "expit": lambda x: ((-x).apply("exp") + 1).apply("rec"),
}
"""By their names in scipy.special."""
