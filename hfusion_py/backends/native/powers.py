"""`powf` on vectors. The exponent magnifies any error of the logarithm, so that needs more digits.

For f32 they are those of f64. For f64 the logarithm is a double-double: the sum of two values,
of which the second holds what the first lacks.
"""

import math
from fractions import Fraction

from hfusion_py.backends.native import coefficients
from hfusion_py.backends.native.exponentials import SQRT_HALF, exponent_reach, small_exp2
from hfusion_py.backends.native.floats import (
    clamp,
    is_negative,
    libm,
    nearest_multiple,
    scale,
    split,
)
from hfusion_py.backends.native.ir import Operand, Value, select

Pair = tuple[Value, Value]

_TWO_THIRDS_LACKS = float(Fraction(2, 3) - Fraction(2 / 3))
_ATANH_TAIL = tuple(2 / n for n in range(5, 27, 2))
"""Of the series `2 * atanh(s)`, from the term of s^5 on. The next one is below 2^-70 of the sum."""


def power(x: Value, y: Value) -> Value:
    if y.known in (2, 3):
        return x * x if y.known == 2 else x * x * x
    if x.type.bits == 64 and not x.code.cpu.has_fma:
        # The C library gives NaN for these two if the other operand is a signalling NaN.
        return select(x.equals(1) | y.equals(0), 1, libm("pow", x, y))
    size = abs(x)
    result = (_in_f32 if x.type.bits == 32 else _in_f64)(*split(size, SQRT_HALF), y)

    def with_special_cases() -> Value:
        is_extreme = size.equals(0) | size.equals(math.inf) | abs(y).equals(math.inf)
        limit = select((size > 1) ^ (y < 0), x.like(math.inf), 0)
        value = select(size.equals(1), 1, select(is_extreme, limit, result))
        is_whole = y.intrinsic("trunc").equals(y)
        is_odd = is_whole & (y * 0.5).intrinsic("trunc").differs(y * 0.5)
        value = select(is_negative(x) & is_odd, -value, value)
        has_no_root = (x < 0) & (x > -math.inf) & ~is_whole
        value = select(has_no_root | x.differs(x) | y.differs(y), math.nan, value)
        return select(x.equals(1) | y.equals(0), 1, value)

    is_plain = (x > 0) & (x < math.inf) & (abs(y) < math.inf)
    return x.code.rarely(~is_plain, with_special_cases, result)


def _in_f32(exponent: Value, mantissa: Value, y: Value) -> Value:
    """`(mantissa * 2^exponent)^y`."""
    f = (mantissa - 1).resize(64)
    logarithm = f.multiply_add(f.polynomial(coefficients.POWER_LOG2[64]), exponent.resize(64))
    product = logarithm * y.resize(64)
    reach = exponent_reach(y)
    whole, _ = nearest_multiple(clamp(product.resize(32), -reach, reach), 1)
    r = clamp((product - whole.resize(64)).resize(32), -1, 1)
    return scale(small_exp2(r), whole)


def _in_f64(exponent: Value, mantissa: Value, y: Value) -> Value:
    """Its error before the last rounding is small, so a power that f64 can hold is exact."""
    high, low = _logarithm(exponent, mantissa)
    product, lost = _two_product(high, y)
    reach, (ln2, ln2_lacks) = exponent_reach(y) * math.log(2), coefficients.LN2[64]
    product, lost = clamp(product, -reach, reach), clamp(_fma(low, y, lost), -0.25, 0.25)
    whole, _ = nearest_multiple(product, 1 / math.log(2))
    r, r_low = _fast_two_sum(_fma(whole, -ln2, product), _fma(whole, -ln2_lacks, lost))
    head, rest = _fast_two_sum(r.like(1), r)
    rest = _fma(r * r, r.polynomial(coefficients.EXP[64]), _fma(r_low, head, rest))
    return scale(head + rest, whole)


def _logarithm(exponent: Value, mantissa: Value) -> Pair:
    """`exponent * log(2) + 2 * atanh(s)`, where s is `(mantissa - 1) / (mantissa + 1)`."""
    f, (divisor, divisor_low) = mantissa - 1, _fast_two_sum(mantissa.like(1), mantissa)
    inverse = 1 / divisor
    s = f * inverse
    s_low = _fma(-s, divisor_low, _fma(-s, divisor, f)) * inverse
    square, square_low = _two_product(s, s)
    cube, cube_low = _two_product(square, s)
    cube_low = _fma(square * 3, s_low, _fma(square_low, s, cube_low))
    second, low = _two_product(cube, 2 / 3)
    low = _fma(s_low + s_low, _fma(square, square, 1), low)
    low = _fma(cube, _TWO_THIRDS_LACKS, _fma(cube_low, 2 / 3, low))
    ln2, ln2_lacks = coefficients.LN2[64]
    high, first_lost = _fast_two_sum(exponent * ln2, s + s)
    high, second_lost = _fast_two_sum(high, second)
    low = _fma(exponent, ln2_lacks, low + first_lost + second_lost)
    return _fast_two_sum(high, _fma(cube * square, square.polynomial(_ATANH_TAIL), low))


def _fma(x: Value, factor: Operand, addend: Operand) -> Value:
    return x.intrinsic("fma", factor, addend)


def _two_product(x: Value, y: Operand) -> Pair:
    product = x * y
    return product, _fma(x, y, -product)


def _fast_two_sum(large: Value, small: Value) -> Pair:
    """Exact if `large` is zero, or has the greater exponent."""
    total = large + small
    return total, small - (total - large)
