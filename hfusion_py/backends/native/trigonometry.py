"""The circular functions and their inverses, on vectors of f32 or f64."""

import math
from collections.abc import Sequence

from hfusion_py.backends.native import coefficients
from hfusion_py.backends.native.floats import (
    copysign,
    is_nan,
    is_negative,
    libm,
    nearest_multiple,
)
from hfusion_py.backends.native.ir import Value, select


def _odd_series(r: Value, terms: Sequence[float]) -> Value:
    square = r * r
    return (r * square).multiply_add(square.polynomial(terms), r)


def _minus_half_turns(x: Value, count: Value) -> Value:
    """`x - count * pi`, with full relative accuracy however much cancels."""
    bits = x.type.bits
    if x.code.cpu.has_fma:
        parts = coefficients.PI[bits]
    else:
        x, count, parts = x.resize(64), count.resize(64), coefficients.PI_IN_SHORT_PARTS
    for part in parts:
        x = count.multiply_add(-part, x)
    return x.resize(bits)


def _flip_if_odd(x: Value, count_bits: Value) -> Value:
    return (x.as_ints() ^ (count_bits << x.type.bits - 1)).as_floats()


def _with_huge_arguments(name: str, x: Value, result: Value) -> Value:
    return x.code.rarely(abs(x) > coefficients.TURNS_LIMIT, lambda: libm(name, x), result)


def _times_sign(x: Value, sign: Value) -> Value:
    return (x.as_ints() ^ (sign.as_ints() & 1 << x.type.bits - 1)).as_floats()


def sin(x: Value) -> Value:
    size = abs(x)
    count, bits = nearest_multiple(size, 1 / math.pi)
    result = _odd_series(_minus_half_turns(size, count), coefficients.SIN[x.type.bits])
    return _with_huge_arguments("sin", x, _times_sign(_flip_if_odd(result, bits), x))


def cos(x: Value) -> Value:
    size = abs(x)
    count, bits = nearest_multiple(size.multiply_add(1 / math.pi, 0.5), 1)
    result = _odd_series(_minus_half_turns(size, count - 0.5), coefficients.SIN[x.type.bits])
    return _with_huge_arguments("cos", x, _flip_if_odd(result, bits))


def tan(x: Value) -> Value:
    size = abs(x)
    count, bits = nearest_multiple(size, 2 / math.pi)
    result = _odd_series(_minus_half_turns(size, count * 0.5), coefficients.TAN[x.type.bits])
    result = select((bits & 1).equals(0), result, -1 / result)
    return _with_huge_arguments("tan", x, _times_sign(result, x))


def _first_quadrant(y: Value, x: Value) -> Value:
    """The angle of a point whose coordinates are not negative, nor both zero or infinite."""
    is_steep = y > x
    ratio = select(is_steep, x, y) / select(is_steep, y, x)
    angle = _odd_series(ratio, coefficients.ATAN[x.type.bits])
    return select(is_steep, math.pi / 2 - angle, angle)


def atan(x: Value) -> Value:
    return copysign(_first_quadrant(abs(x), x.like(1)), x)


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    angle = select(rise.equals(run), math.pi / 4, _first_quadrant(rise, run))
    angle = select(rise.equals(0) & ~is_nan(x), 0, angle)
    return copysign(select(is_negative(x), math.pi - angle, angle), y)


def _folded_asin(x: Value) -> tuple[Value, Value]:
    """Where `abs(x)` is over a half, half its acos; elsewhere its asin."""
    size = abs(x)
    is_large = size > 0.5
    square = select(is_large, size.multiply_add(-0.5, 0.5), x * x)
    r = select(is_large, square.intrinsic("sqrt"), size)
    series = square.polynomial(coefficients.ASIN[x.type.bits])
    return is_large, (r * square).multiply_add(series, r)


def asin(x: Value) -> Value:
    is_large, angle = _folded_asin(x)
    return copysign(select(is_large, angle.multiply_add(-2, math.pi / 2), angle), x)


def acos(x: Value) -> Value:
    is_large, angle = _folded_asin(x)
    near_axis = select(x < 0, angle.multiply_add(-2, math.pi), angle + angle)
    return select(is_large, near_axis, math.pi / 2 - copysign(angle, x))
