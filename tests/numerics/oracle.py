"""What functions and casts should give, from Python's own numbers, `math` and mpmath."""

import math
import operator
from fractions import Fraction
from functools import cache

import mpmath
import numpy as np

from hfusion_py.numerics.elements import F64
from hfusion_py.numerics.emitter import RoundMode

NAN, INF = math.nan, math.inf

# name: digits, exponent of the least normal number, greatest number
FORMATS = {
    "f8E4M3FN": (4, -6, 448),
    "f8E5M2": (3, -14, 57344),
    "f16": (11, -14, 65504),
    "bf16": (8, -126, 2**128 - 2**120),
    "f32": (24, -126, 2**128 - 2**104),
    "f64": (53, -1022, 2**1024 - 2**971),
}

TO_WHOLE = {
    RoundMode.RINT: round,
    RoundMode.ROUND: lambda x: int(x + Fraction(1 if x > 0 else -1, 2)),
    RoundMode.FLOOR: math.floor,
    RoundMode.CEIL: math.ceil,
    RoundMode.TRUNC: math.trunc,
    RoundMode.ODD: lambda x: int(x) if x == int(x) else math.floor(x) | 1,
}


def to_python(array):
    with np.errstate(invalid="ignore"):
        return array.tolist() if array.dtype.kind in "biu" else (array.astype(float) * 1).tolist()


def from_python(numbers, element):
    """Integers keep their low bits. Floats must be values of the type."""
    if element.is_float:
        return np.array(numbers, float).astype(element.dtype)
    low_bits = [number % 2**element.bits for number in numbers]
    return np.array(low_bits, element.unsigned_dtype).view(element.dtype)


def round_exactly(number, element, mode=RoundMode.RINT):
    """An int, float or Fraction, rounded to a float type."""
    if number == 0 or (isinstance(number, float) and not math.isfinite(number)):
        return float(number)
    digits, least_exponent, greatest = FORMATS[element.name]
    exact, sign = Fraction(number), 1 if number > 0 else -1
    exponent = exact.numerator.bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, least_exponent) - digits + 1)
    magnitude = abs(TO_WHOLE[mode](exact / step)) * step
    if magnitude > greatest:
        outward = RoundMode.CEIL if sign > 0 else RoundMode.FLOOR
        magnitude = INF if mode in (RoundMode.RINT, RoundMode.ROUND, outward) else greatest
    return sign * float(magnitude)


def nearest(numbers, element):
    """Many Python floats, rounded to a float type by search among all its values."""
    wide = np.array(numbers, float)
    with np.errstate(all="ignore"):
        if element.bits >= 32:
            return wide.astype(element.dtype)
        midpoints = _midpoints(element)
        place = np.searchsorted(midpoints, np.abs(wide))
        place += np.isin(np.abs(wide), midpoints) & (place % 2 == 1)
    bits = place | np.signbit(wide).astype(int) << element.bits - 1
    result = bits.astype(element.unsigned_dtype).view(element.dtype)
    result[np.isnan(wide)] = NAN
    return result


@cache
def _midpoints(element):
    patterns = np.arange(1 << element.bits - 1, dtype=element.unsigned_dtype)
    values = [value for value in to_python(patterns.view(element.dtype)) if math.isfinite(value)]
    values = np.array([*values, 2 * values[-1] - values[-2]])
    return (values[1:] + values[:-1]) / 2


def whole(x, mode):
    return math.copysign(TO_WHOLE[mode](Fraction(x)), x) if abs(x) < 2**53 else x


def _as_in_c(function, poles=None, overflow=lambda *_: INF):
    """`math` raises where C returns a value."""

    def total(*operands):
        try:
            return function(*operands)
        except OverflowError:
            return overflow(*operands)
        except ValueError:
            return (poles or {}).get(operands[0], NAN)

    return total


def _divide(x, y):
    return x / y if y else x * math.copysign(INF, y)


def _power(x, y):
    try:
        return math.pow(x, y)
    except (OverflowError, ValueError):
        if x < 0 and y % 1:
            return NAN
        return math.copysign(INF, x) if y % 2 == 1 else INF


def _ldexp(x, y):
    if not math.isfinite(y):
        return x * 2**y
    if x == 0 or not math.isfinite(x):
        return x
    return math.copysign(float(x * mpmath.mpf(2) ** max(-3000, min(y, 3000))), x)


def _fma(x, y, z):
    if not (x and y and math.isfinite(x) and math.isfinite(y)):
        return x * y + z
    if not math.isfinite(z):
        return z
    return round_exactly(Fraction(x) * Fraction(y) + Fraction(z), F64)


def _lgamma(x):
    return INF if x <= 0 and x % 1 == 0 else math.lgamma(x)


def _extreme(choose, nan_wins):
    def function(*operands):
        numbers = [x for x in operands if not math.isnan(x)]
        if len(numbers) < (2 if nan_wins else 1):
            return NAN
        return choose(numbers, key=lambda x: (x, math.copysign(1, x)))

    return function


def _sign(x):
    return (x > 0) - (x < 0)


_sqrt = _as_in_c(math.sqrt)
_SAME_NAME = ["exp", "expm1", "sin", "cos", "tan", "asin", "acos", "atan", "atan2"]
_SAME_NAME += ["cosh", "tanh", "asinh", "acosh", "erf"]
_COMPARES = {f"v{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_RING = {"add": operator.add, "sub": operator.sub, "mul": operator.mul}

ON_FLOATS = {
    **{name: _as_in_c(getattr(math, name)) for name in [*_SAME_NAME, "exp2", "copysign"]},
    **{name: _as_in_c(getattr(math, name), {0: -INF}) for name in ("log", "log2", "log10")},
    **_COMPARES,
    **_RING,
    "log1p": _as_in_c(math.log1p, {-1: -INF}),
    "atanh": _as_in_c(math.atanh, {-1: -INF, 1: INF}),
    "sinh": _as_in_c(math.sinh, overflow=lambda x: x * INF),
    "lgamma": _as_in_c(_lgamma),
    "div": _divide,
    "divfhp": _divide,
    "fma": _fma,
    "rec": lambda x: _divide(1, x),
    "mod": _as_in_c(math.fmod),
    "sqrt": _sqrt,
    "rsqrt": lambda x: _divide(1, _sqrt(x)),
    "square": lambda x: x * x,
    "negf": operator.neg,
    "abs": abs,
    "sign": _sign,
    "relu": lambda x: 0.0 if x <= 0 else x,
    "maxf": _extreme(max, nan_wins=True),
    "minf": _extreme(min, nan_wins=True),
    "maxnumf": _extreme(max, nan_wins=False),
    "minnumf": _extreme(min, nan_wins=False),
    "ceil": lambda x: whole(x, RoundMode.CEIL),
    "floor": lambda x: whole(x, RoundMode.FLOOR),
    "nearbyint": lambda x: whole(x, RoundMode.RINT),
    "round": lambda x: whole(x, RoundMode.ROUND),
    "ilogb": lambda x: -INF if x == 0 else math.frexp(x)[1] - 1 if math.isfinite(x) else abs(x),
    "powf": _power,
    "ldexp": _ldexp,
    "select": lambda condition, x, y: x if condition else y,
}

IN_MPMATH = {
    "fma": lambda x, y, z: x * y + z,
    **{name: getattr(mpmath, name) for name in [*_SAME_NAME, "sinh", "atanh", "log", "log1p"]},
    "exp2": lambda x: 2**x,
    "log2": lambda x: mpmath.log(x, 2),
    "log10": mpmath.log10,
    "lgamma": lambda x: mpmath.loggamma(x).real,
    "rsqrt": lambda x: 1 / mpmath.sqrt(x),
    "powf": operator.pow,
    "ldexp": lambda x, y: x * 2**y,
}


def on_ints(bits):
    """The integer functions at one width, before the result is cut to that width."""

    def unsigned(function):
        return lambda x, y: function(x % 2**bits, y % 2**bits)

    def quotient(rounding):
        return lambda x, y: rounding(Fraction(x, y)) if y else -1

    def remainder(x, y):
        return x - math.trunc(Fraction(x, y)) * y if y else -1

    def power(x, y):
        return pow(x, abs(y), 2**bits) if y >= 0 or abs(x) == 1 else 0

    return {
        **_COMPARES,
        **{f"vu{name}": unsigned(_COMPARES[f"v{name}"]) for name in ("lt", "le", "gt", "ge")},
        **_RING,
        **({"add": operator.or_} if bits == 1 else {}),
        "div": quotient(math.trunc),
        "rec": lambda x: quotient(math.trunc)(1, x),
        "floordivsi": quotient(math.floor),
        "ceildivsi": quotient(math.ceil),
        "div_unsigned": unsigned(quotient(math.floor)),
        "ceildivui": unsigned(quotient(math.ceil)),
        "mod": remainder,
        "modui": unsigned(remainder),
        "powi": power,
        "gcd": math.gcd,
        "absi": abs,
        "sign": _sign,
        "relu": lambda x: max(x, 0),
        "max_signed": max,
        "min_signed": min,
        "max_unsigned": unsigned(max),
        "min_unsigned": unsigned(min),
        "vnot": lambda x: -1 - x,
        "vand": operator.and_,
        "vor": operator.or_,
        "vxor": operator.xor,
        "shli": lambda x, y: x << y if 0 <= y < bits else 0,
        "shrsi": lambda x, y: x >> (y if 0 <= y < bits else bits),
        "shrui": unsigned(lambda x, y: x >> min(y, bits)),
        "select": ON_FLOATS["select"],
    }


def cast(number, source, to, rule):
    if to.is_bool:
        return number != 0
    if source.is_int and rule.from_unsigned:
        number %= 2**source.bits
    if to.is_float:
        return whole(number, rule.mode) if to == source else round_exactly(number, to, rule.mode)
    low = 0 if rule.to_unsigned else -(2 ** (to.bits - 1))
    high = low + 2**to.bits - 1
    if not math.isfinite(number):
        return {INF: high, -INF: low}.get(number, 0)
    rounded = TO_WHOLE[rule.mode](Fraction(number))
    return max(low, min(rounded, high)) if rule.saturate else rounded
