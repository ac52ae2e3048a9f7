"""The parts of f32 and f64 values, and the steps that the functions on them are made of."""

import math
from functools import partial

from hfusion_py.backends.native.ir import INT32, Type, Value, select
from hfusion_py.numerics.emitter import RoundMode

_ROUNDING_INTRINSICS = {
    RoundMode.RINT: "rint",
    RoundMode.FLOOR: "floor",
    RoundMode.CEIL: "ceil",
    RoundMode.TRUNC: "trunc",
}
_CURRENT_ROUNDING = 4


def fraction_bits(x: Value) -> int:
    return 23 if x.type.bits == 32 else 52


def bias(x: Value) -> int:
    return 127 if x.type.bits == 32 else 1023


def is_nan(x: Value) -> Value:
    return x.differs(x)


def is_negative(x: Value) -> Value:
    """Whether the sign bit is set."""
    return x.as_ints() < 0


def copysign(x: Value, sign: Value) -> Value:
    return x.intrinsic("copysign", sign)


def clamp(x: Value, low: float, high: float) -> Value:
    """Clamps `x`, keeping NaN. Unlike `at_least`, it leaves -0.0 as it is for a `low` of 0."""
    return select(x < low, low, x).at_most(high)


def to_float(whole: Value) -> Value:
    """Converts an integer that fits 32 bits to a float, by way of i32, which is fast."""
    return whole.resize(32).convert("sitofp", whole.type.floats())


def round_whole(x: Value, mode: RoundMode) -> Value:
    if mode in _ROUNDING_INTRINSICS:
        return x.intrinsic(_ROUNDING_INTRINSICS[mode])
    if mode is RoundMode.ROUND:
        just_under_half = 0.5 - 2.0 ** -(fraction_bits(x) + 2)
        return (x + copysign(x.like(just_under_half), x)).intrinsic("trunc")
    odd = copysign((abs(x) * 0.5).intrinsic("floor") * 2 + 1, x)
    return select(x.intrinsic("trunc").equals(x), x, odd)


def nearest_multiple(x: Value, factor: float) -> tuple[Value, Value]:
    """The whole number nearest a modest `x * factor`, as a float and as an int's low bits."""
    shifter = 1.5 * 2.0 ** fraction_bits(x)
    shifted = x.multiply_add(factor, shifter)
    return shifted - shifter, shifted.as_ints()


def nearest_power(x: Value, factor: float) -> tuple[Value, Value]:
    """Returns n = round(x * factor) and 2^n, which must be a normal number."""
    shifter = 1.5 * 2.0 ** fraction_bits(x) + bias(x)
    shifted = x.multiply_add(factor, shifter)
    return shifted - shifter, (shifted.as_ints() << fraction_bits(x)).as_floats()


def power_of_two(exponent: Value) -> Value:
    """2^exponent, which must be a normal number. Only the low bits of `exponent` count."""
    return ((exponent + bias(exponent)) << fraction_bits(exponent)).as_floats()


def scale(x: Value, whole: Value) -> Value:
    """`x * 2^whole`, rounded once, for `x` near 1 and up to nearly twice the range of exponents."""
    if x.code.cpu.has_avx512 and x.type.bits * x.type.lanes >= 128:
        return _scale_avx512(x, whole)
    places = fraction_bits(x)
    both = (whole + (1.5 * 2.0**places + 2 * bias(x))).as_ints()  # Two exponents' fields.
    first = both << places - 1 & (2 * bias(x) + 1 << places)
    return x * first.as_floats() * ((both << places) - first).as_floats()


def _scale_avx512(x: Value, whole: Value) -> Value:
    code, (_, bits, lanes) = x.code, x.type
    if bits * lanes > 512:
        halves = range(lanes // 2), range(lanes // 2, lanes)
        low, high = (_scale_avx512(x.shuffle(half), whole.shuffle(half)) for half in halves)
        return low.shuffle(range(lanes), high)
    name = f"llvm.x86.avx512.mask.scalef.{'ps' if bits == 32 else 'pd'}.{bits * lanes}"
    every_lane = code.constant(Type("i", max(lanes, 8)), -1)
    rounding = [code.constant(INT32, _CURRENT_ROUNDING)] if bits * lanes == 512 else []
    return code.call(name, x.type, x, whole, x, every_lane, *rounding)


def split_normal(x: Value, least: float) -> tuple[Value, Value]:
    """The integer e and the m in [least, 2 * least) for which a normal `x > 0` is `m * 2^e`."""
    bits, places = x.as_ints(), fraction_bits(x)
    exponent = (bits - x.like(least).as_ints()) >> places
    return exponent, (bits - (exponent << places)).as_floats()


def split(x: Value, least: float) -> tuple[Value, Value]:
    """As `split_normal`, for subnormal numbers too, and with e as a float."""
    places = fraction_bits(x)
    is_tiny = x < 2.0 ** (1 - bias(x))
    exponent, mantissa = split_normal(select(is_tiny, x * 2.0**places, x), least)
    return to_float(select(is_tiny, exponent - places, exponent)), mantissa


def with_log_limits(x: Value, logarithm: Value) -> Value:
    """`logarithm` where `x` is positive and finite, and elsewhere what any logarithm gives."""
    limit = select(x.equals(0), x.like(-math.inf), math.nan)
    return select(x <= 0, limit, select(x < math.inf, logarithm, x))


def libm(name: str, *operands: Value) -> Value:
    """The C library's f64 function, a lane at a time."""

    def each_lane(*vectors: Value) -> Value:
        code, (_, bits, lanes) = vectors[0].code, vectors[0].type

        def one_lane(number: Value, results: list[Value]) -> list[Value]:
            scalars = [vector.lane(number).resize(64) for vector in vectors]
            result = code.call(name, scalars[0].type, *scalars)
            return [results[0].with_lane(number, result.resize(bits))]

        return code.loop(0, lanes, one_lane, vectors[:1])[0]

    return operands[0].code.outlined(f"libm.{name}", each_lane, *operands)


def remainder(x: Value, y: Value) -> Value:
    slowly = partial(libm, "fmod", x, y)
    if x.type.bits == 64:
        return slowly()
    # While the quotient is short, f64 holds it, its product with y and the difference exactly.
    wide_x, wide_y = x.resize(64), y.resize(64)
    quotient = (wide_x / wide_y).intrinsic("trunc")
    result = copysign((wide_x - quotient * wide_y).resize(32), x)
    return x.code.rarely((abs(quotient) >= 2.0**28) | abs(y).equals(math.inf), slowly, result)
