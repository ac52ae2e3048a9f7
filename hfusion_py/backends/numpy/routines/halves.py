"""f16 and bf16 to and from f32 by bit operations, which numpy vectorises, unlike its casts."""

import numpy as np

from hfusion_py.backends.numpy.routines.routine import Routine, constant, convert
from hfusion_py.numerics.elements import BF16, F16, Array

_U16, _I16, _U32, _I32, _F32 = map(np.dtype, ("u2", "i2", "u4", "i4", "f4"))

_ONE = constant(1, _U32)
_HALF_WIDTH = constant(16, _U32)
_LOW_HALF = constant(0xFFFF, _U32)
_BELOW_A_TIE = constant(0x7FFF, _U32)

_F16_INFINITY, _F16_MINUS_INFINITY = 0x7C00, 0xFC00
_F16_OVERFLOW = 65520.0
_F16_SIGN = constant(0x8000, _U32)
_EXTRA_DIGITS = constant(13, _U32)  # that f32 has over f16
_WITHOUT_SIGN_COPIES = constant(0x8FFF_FFFF, _U32)
_REBIAS = constant(2.0 ** (127 - 15), _F32)

_FRACTION_WIDTH = constant(23, _U32)
# The f32 exponent fields of f16's least and greatest normal numbers.
_LEAST_EXPONENT, _GREATEST_EXPONENT = constant(113, _U32), constant(142, _U32)
_INTO_BOTH_EXPONENTS = constant((1 << 23) + (1 << 10), _U32)
_ROUNDER_OFFSET = constant((13 << 23) - (113 << 10), _U32)


def _f16_to_f32(x: Array, out: Array) -> None:
    signed = x.view(_I16)
    if signed.max(initial=0) >= _F16_INFINITY or x.view(_U16).max(initial=0) >= _F16_MINUS_INFINITY:
        convert(x, out)
        return
    # With the fields in f32's places only the bias is off, for subnormals too.
    bits = out.view(_U32)
    np.copyto(out.view(_I32), signed)
    np.left_shift(bits, _EXTRA_DIGITS, bits)
    np.bitwise_and(bits, _WITHOUT_SIGN_COPIES, bits)
    np.multiply(out, _REBIAS, out)


def _f32_to_f16(x: Array, out: Array, bits: Array, rounder: Array) -> None:
    """Rounds by adding to abs(x) a magic float, whose ulp is the f16 ulp of x.

    That float's own low bits hold x's exponent as f16 has it, so the sum's low half is the result.
    """
    magnitude = bits.view(_F32)
    np.abs(x, magnitude)
    if not magnitude.max() < _F16_OVERFLOW:
        convert(x, out)
        return
    np.right_shift(bits, _FRACTION_WIDTH, rounder)
    rounder.clip(_LEAST_EXPONENT, _GREATEST_EXPONENT, rounder)
    np.multiply(rounder, _INTO_BOTH_EXPONENTS, rounder)
    np.add(rounder, _ROUNDER_OFFSET, rounder)
    np.add(magnitude, rounder.view(_F32), magnitude)
    sign = np.right_shift(x.view(_U32), _HALF_WIDTH, rounder)
    np.bitwise_and(sign, _F16_SIGN, sign)
    np.bitwise_or(bits, sign, bits)
    convert(bits, out.view(_U16))


def _bf16_to_f32(x: Array, out: Array) -> None:
    bits = out.view(_U32)
    np.copyto(bits, x.view(_U16))
    np.left_shift(bits, _HALF_WIDTH, bits)


def _f32_to_bf16(x: Array, out: Array, rounded: Array) -> None:
    if np.isnan(x.max()):  # a carry would turn some NaNs into numbers
        convert(x, out)
        return
    bits = x.view(_U32)
    np.right_shift(bits, _HALF_WIDTH, rounded)
    np.bitwise_and(rounded, _ONE, rounded)  # a tie carries only into an odd result
    np.add(rounded, _BELOW_A_TIE, rounded)
    np.add(rounded, bits, rounded)
    np.right_shift(rounded, _HALF_WIDTH, rounded)
    convert(rounded, out.view(_U16))


def _f32_to_odd_bf16(x: Array, out: Array, rounded: Array) -> None:
    bits = x.view(_U32)
    np.bitwise_and(bits, _LOW_HALF, rounded)
    np.add(rounded, _LOW_HALF, rounded)  # carries if any bit is lost
    np.bitwise_or(rounded, bits, rounded)
    np.right_shift(rounded, _HALF_WIDTH, rounded)
    convert(rounded, out.view(_U16))


TO_F32 = {F16: Routine(_f16_to_f32), BF16: Routine(_bf16_to_f32)}
FROM_F32 = {F16: Routine(_f32_to_f16, (_U32, _U32)), BF16: Routine(_f32_to_bf16, (_U32,))}
F32_TO_ODD_BF16 = Routine(_f32_to_odd_bf16, (_U32,))
