"""Recipes for the float functions that a chip lacks, or gets wrong for some inputs.

`RECIPES`, at the end, is the table. A capitalised name such as `Tanh` is Ascend C's instruction,
and a recipe's docstring says where that falls short. `x.call(f)` is the bare instruction, and
`x.apply(f)` is the right function, by a recipe if need be.
"""

import math
from collections.abc import Callable
from functools import partial

from hfusion_py.dialect.vec import Shape
from hfusion_py.lowering.ascend import trigonometry
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.numerics import polynomials
from hfusion_py.numerics.elements import BF16, F16, F32, I32
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.numerics.terms import select
from hfusion_py.targets.instructions import Feature

_INF, _NAN, _LN2 = math.inf, math.nan, math.log(2)
_LARGE = 2.0**12
"""From here on, x * x + 1 and x * x - 1 round to about x * x."""
_LEAST_NORMAL = 2.0**-126
ROUNDING = {
    "floor": RoundMode.FLOOR,
    "ceil": RoundMode.CEIL,
    "nearbyint": RoundMode.RINT,
    "round": RoundMode.ROUND,
}
_IN_OWN_WIDTH = {
    F16: {"negf", "square", "rec", "divfhp", "copysign", "vne", "maxnumf", "minnumf", "mod"},
    BF16: {"copysign"},
}
_TO_16_BITS: dict[str, Callable[[Lanes], Lanes]] = {
    "exp2": lambda x: (x * _LN2).apply("exp"),
    "expm1": lambda x: select(abs(x) < 2.0**-7, x * (x * 0.5 + 1), x.apply("exp") - 1),
    "tanh": lambda x: select(abs(x) < 2.0**-8, x, x.call("tanh")),
}
"""Shorter recipes in f32, good to about 2^-15, for results that are then rounded to 16 bits."""


def through_wider(function: str, *operands: Lanes) -> Lanes | None:
    """Computes a 16-bit function in f32, or returns None if its recipe works in its own type.

    f32 has over twice as many digits, so for + - * / and sqrt, rounding twice changes nothing.
    """
    element = operands[0].element
    if element == F32 or function in _IN_OWN_WIDTH[element]:
        return None
    first, *rest = (x.to(F32) for x in operands)
    if function in _TO_16_BITS and not (function == "tanh" and first.builder.fast_math):
        return _TO_16_BITS[function](first).to(element)
    result = first.apply(function, *rest)
    return result if FUNCTIONS[function].is_compare else result.to(element)


def with_sign_of(magnitude: Lanes, signed: Lanes) -> Lanes:
    """ORs the sign bit of `signed` into `magnitude`, which must not have the opposite sign."""
    sign = signed.as_ints() & (1 << signed.element.bits - 1)
    return (magnitude.as_ints() | sign).bits_as(magnitude.element)


def _copysign(x: Lanes, y: Lanes) -> Lanes:
    magnitude = (
        x.as_ints() & ((1 << x.element.bits - 1) - 1) if x.element == BF16 else abs(x).as_ints()
    )
    return with_sign_of(magnitude.bits_as(x.element), y)


def _rounded(mode: RoundMode, x: Lanes) -> Lanes:
    return x.cast(x.element, CastRule(mode))


def _ignoring_nan(function: str, x: Lanes, y: Lanes) -> Lanes:
    return select(x.is_number, x, y).apply(function, select(y.is_number, y, x))


def _fma(x: Lanes, y: Lanes, z: Lanes) -> Lanes:
    """FusedMulAdd is not documented to round once. This adds back what the product lost."""
    y_is_finite = abs(y) < _INF
    keeps_z = abs(z).equals(_INF) & (abs(x) < _INF) & y_is_finite
    scale = select((abs(x * y) > 2.0**126) & y_is_finite, x.like(0.25), 1)
    x = x * scale
    x_high, y_high = ((factor.as_ints() & -(1 << 12)).bits_as(F32) for factor in (x, y))
    x_low, y_low, product = x - x_high, y - y_high, x * y
    lost = x_high * y_high - product + x_high * y_low + x_low * y_high + x_low * y_low
    total = product + z * scale
    counts = (abs(lost) > 0) & (abs(lost) < _INF)
    return select(keeps_z, z, select(counts, total + lost, total) / scale)


def _tanh(x: Lanes) -> Lanes:
    """Tanh subtracts 1 from e^2x, which cancels near 0."""
    square = x * x
    series = x * square.polynomial((1, *polynomials.TANH_SMALL.coefficients))
    return select(square < 1 / 16, series, x.call("tanh"))


def _expm1(x: Lanes) -> Lanes:
    series = x * x.polynomial((1, *polynomials.EXPM1_SMALL.coefficients))
    return select(abs(x) < 0.41, series, x.apply("exp") - 1)


def _log1p(x: Lanes) -> Lanes:
    """log(1 + x), plus what rounding that sum took from x. Beyond the clamp, that is negligible.

    The differences are in the order that keeps the sign of a zero.
    """
    small = x.at_most(1.25)
    return small - ((small + 1) - 1 - (x + 1).apply("log"))


def _atanh(x: Lanes) -> Lanes:
    """Atanh takes only magnitudes from 0.001 to 0.99."""
    size = abs(x)
    return with_sign_of((size * 2 / (-size + 1)).apply("log1p") * 0.5, x)


def _sinh(x: Lanes) -> Lanes:
    """Sinh subtracts two exponentials, which cancel near 0."""
    size = abs(x)
    series = size * (x * x).polynomial([1 / math.factorial(n) for n in range(1, 11, 2)])
    return with_sign_of(select(size < 1, series, size.call("sinh")), x)


def _asinh(x: Lanes) -> Lanes:
    """Asinh, like Acosh, takes the logarithm of a sum that has lost its digits to a 1."""
    size, square = abs(x), x * x
    near = (size + square / ((square + 1).apply("sqrt") + 1)).apply("log1p")
    return with_sign_of(select(size < _LARGE, near, size.apply("log") + _LN2), x)


def _acosh(x: Lanes) -> Lanes:
    near = (x - 1 + ((x - 1).apply("sqrt") * (x + 1).apply("sqrt"))).apply("log1p")
    return select(x < _LARGE, near, x.apply("log") + _LN2)


def _reduced_asin(x: Lanes) -> tuple[Lanes, Lanes]:
    """Returns the mask |x| <= 1/2, and asin(|x|) where it is set, else acos(|x|) / 2.

    Asin and Acos take their series as far as 0.707, where it is 940 ulp off.
    """
    size = abs(x)
    is_small = size <= 0.5
    square = select(is_small, x * x, size * -0.5 + 0.5)
    terms = [math.comb(2 * n, n) / 4**n / (2 * n + 1) for n in range(10)]
    return is_small, select(is_small, size, square.apply("sqrt")) * square.polynomial(terms)


def _asin(x: Lanes) -> Lanes:
    is_small, angle = _reduced_asin(x)
    return with_sign_of(select(is_small, angle, angle * -2 + math.pi / 2), x)


def _acos(x: Lanes) -> Lanes:
    is_small, angle = _reduced_asin(x)
    far = select(x < 0, angle * -2 + math.pi, angle * 2)
    return select(is_small, -with_sign_of(angle, x) + math.pi / 2, far)


def _atan(x: Lanes) -> Lanes:
    """A series about 0, 1 or infinity. Atan clips at 10000, and is 165 ulp off at 0.414."""
    size = abs(x)
    is_low, is_high = size < math.sqrt(2) - 1, size > math.sqrt(2) + 1
    rest = select(is_low, size, select(is_high, -1, size - 1) / select(is_high, size, size + 1))
    angle = rest * (rest * rest).polynomial([(-1) ** n / (2 * n + 1) for n in range(9)])
    start = select(is_high, x.like(math.pi / 2), math.pi / 4)
    return with_sign_of(select(is_low, angle, angle + start), x)


def _atan2(y: Lanes, x: Lanes) -> Lanes:
    rise, run = abs(y), abs(x)
    # Two zeros give 0, and two infinities an eighth of a turn.
    slope = select(rise.equals(run), select(rise > 0, rise.like(1), 0), rise / run)
    angle = slope.apply("atan")
    return with_sign_of(select(x.as_ints() < 0, -angle + math.pi, angle), y)


def _power_of_two(exponent: Lanes) -> Lanes:
    return ((exponent + 127) << 23).bits_as(F32)


def _ldexp(x: Lanes, y: Lanes) -> Lanes:
    """The whole part goes in as three factors, since 2^y alone may be out of range."""
    bounded = y.at_least(-300).at_most(300)
    whole = bounded.whole(RoundMode.TRUNC)
    third = (whole * (1 / 3)).to(I32, RoundMode.TRUNC, saturate=True)
    factor = _power_of_two(third)
    rest = _power_of_two(whole.to(I32, saturate=True) - third * 2)
    fraction = select(abs(y) < _INF, bounded - whole, y)
    return x * factor * factor * rest * (fraction * _LN2).apply("exp")


def _exp2(x: Lanes) -> Lanes:
    bounded = x.at_least(-200).at_most(200)
    whole = bounded.to(I32, saturate=True)
    half = whole >> 1
    fraction = ((bounded - whole.to(F32)) * _LN2).apply("exp")
    return fraction * _power_of_two(half) * _power_of_two(whole - half)


def _ilogb(x: Lanes) -> Lanes:
    size = abs(x)
    is_small = size < 1
    # Scaled so that a subnormal has its exponent in the exponent field.
    field = (select(is_small, size * 2.0**24, size).as_ints() >> 23).to(F32)
    exponent = field - select(is_small, x.like(127 + 24), 127)
    return select((size > 0) & (size < _INF), exponent, size.apply("log"))


def _lgamma(x: Lanes) -> Lanes:
    if Feature.REGISTER_LIBRARY in x.builder.target.features:  # It flushes subnormals.
        return select(abs(x) < _LEAST_NORMAL, -abs(x).apply("log"), x.call("lgamma"))
    # The 310P's Lgamma floors by way of i32. Every f32 this far down is a pole anyway.
    return x.at_least(-(2.0**24)).call("lgamma")


def _powf_with_subnormals(x: Lanes, y: Lanes) -> Lanes:
    """The 950's Power flushes a subnormal base or result. Its Exp and Ln can keep them."""
    power, size = x.call("powf", y), abs(x.to(F32))
    is_flushed = power.equals(0) | ((size < _LEAST_NORMAL) & (size > 0) & power.is_number)
    magnitude = (y.to(F32) * size.apply("log")).apply("exp").to(x.element)
    return select(is_flushed, with_sign_of(magnitude, power), power)


def _power_without_cases(x: Lanes, y: Lanes) -> Lanes | None:
    """Power's own formula, where the operands rule out the cases that it spends most steps on."""
    if x.constant is not None and 0 < x.constant < _INF and x.constant != 1:
        return (y * x.apply("log")).apply("exp")
    if y.constant is not None and 0 < abs(float(y.constant)) % 1 < 1:
        base = x if x.range.low > -_INF else x.unless(x.equals(-_INF), _INF)
        return (base.apply("log") * y).apply("exp")
    if x.is_magnitude:
        return (x.apply("log") * y).unless(x.equals(1) | y.equals(0), 0).apply("exp")
    return None


def _powf(x: Lanes, y: Lanes) -> Lanes:
    """A2's Power takes an exponent below 1e-8 for a whole number, and gives 1 for some NaNs."""
    features = x.builder.target.features
    if Feature.REGISTER_LIBRARY in features:
        return _powf_with_subnormals(x, y)
    if plain := _power_without_cases(x.to(F32), y.to(F32)):
        return plain.to(x.element)
    if Feature.ALL_CASTS not in features:
        # The 310P needs the exponent to fit an i32. Any larger one gives what this even one does.
        limit = 65504 if y.element == F16 else 2.0**31 - 128
        y = y.at_least(-limit).at_most(limit)
    is_whole = y.to(F32).whole(RoundMode.FLOOR).equals(y.to(F32))
    is_real = (is_whole & x.is_number) | (y.is_number & ((x >= 0) | x.equals(-_INF)))
    return select(is_real | x.equals(1) | y.equals(0), x.call("powf", y), _NAN)


def _mod(x: Lanes, y: Lanes) -> Lanes:
    """Fmod rounds its quotient. The range of f16 is short enough for exact long division."""
    builder = x.builder
    if x.element == F32:
        return builder.scalar_loop("mod", x, y)
    shape = Shape.covering([x.shape, y.shape])
    dividend, divisor = abs(x.to(F32)), builder.broadcast(abs(y.to(F32)), shape)
    rest = dividend
    for digits in 30, 20, 10, 0:
        step = divisor * 2.0**digits
        # No quotient is this close below a whole number, unless Div put it there.
        rest = rest - (rest / step + 2.0**-12).whole(RoundMode.FLOOR) * step
    kept = divisor.equals(_INF) & (dividend < _INF)
    return with_sign_of(select(kept, dividend, rest).to(F16), x)


RECIPES: dict[str, Callable[..., Lanes]] = {
    "negf": lambda x: x * -1,
    "square": lambda x: x * x,
    "fma": _fma,
    "divfhp": lambda x, y: x / y,
    # Reciprocal and Rsqrt are estimates.
    "rec": lambda x: 1 / x,
    "rsqrt": lambda x: x.like(1) / x.apply("sqrt"),
    "vne": lambda x, y: ~x.equals(y),
    "maxnumf": partial(_ignoring_nan, "maxf"),
    "minnumf": partial(_ignoring_nan, "minf"),
    **{function: partial(_rounded, mode) for function, mode in ROUNDING.items()},
    "copysign": _copysign,
    "mod": _mod,
    "ilogb": _ilogb,
    "ldexp": _ldexp,
    "exp2": _exp2,
    "expm1": _expm1,
    "log1p": _log1p,
    "log2": lambda x: x.apply("log") * (1 / _LN2),
    "log10": lambda x: x.apply("log") * (1 / math.log(10)),
    "powf": _powf,
    "tanh": _tanh,
    "sinh": _sinh,
    # For a negative input the 950 divides by e^x, which it has flushed to 0.
    "cosh": lambda x: abs(x).call("cosh"),
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    # The 950's Erf flushes subnormals.
    "erf": lambda x: select(abs(x) < _LEAST_NORMAL, x * (2 / math.sqrt(math.pi)), x.call("erf")),
    "lgamma": _lgamma,
    "asin": _asin,
    "acos": _acos,
    "atan": _atan,
    "atan2": _atan2,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": _atanh,
}
