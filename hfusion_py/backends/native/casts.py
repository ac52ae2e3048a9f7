"""Conversions between element types.

A float of 16 or 8 bits is held as its bit pattern. LLVM never sees such a type unless the CPU
converts it, since it would call helper routines that a process may not have.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from hfusion_py.backends.native import floats
from hfusion_py.backends.native.ir import Function, Type, Value, select
from hfusion_py.numerics.casts import float_format, int_range
from hfusion_py.numerics.elements import BF16, F8E5M2, F16, F32, F64, Array, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    greatest: int
    """The bits of the greatest finite number. The next is infinity, or NaN if the type has none."""


@cache
def _format(element: Element) -> _Format:
    digits, least_exponent, greatest = float_format(element)
    bits = np.array(greatest, element.dtype).view(element.unsigned_dtype)
    return _Format(digits - 1, 1 - least_exponent, int(bits))


def held_as(element: Element, lanes: int) -> Type:
    return Type("f" if element in (F32, F64) else "i", element.bits, lanes)


def constant(code: Function, value: Array, element: Element, lanes: int) -> Value:
    type = held_as(element, lanes)
    if type.kind == "f" and not math.isnan(value):
        return code.constant(type, float(value))
    bits = code.constant(type.ints(), int(value.view(element.unsigned_dtype)))
    return bits.convert("bitcast", type)


def widen(x: Value, element: Element) -> Value:
    """A float's exact value in f32, or in f64 if that is its type."""
    if x.is_float:
        return x
    if x.known is not None:
        number = np.array(x.known, f"i{element.bytes}").view(element.dtype)
        if not math.isnan(number):
            return x.code.constant(x.type.floats(32), float(number))
    if element == BF16:
        return (x.resize(32, unsigned=True) << 16).as_floats()
    if element == F8E5M2:
        return widen(x.resize(16, unsigned=True) << 8, F16)
    if element == F16 and x.code.cpu.converts_f16:
        return x.as_floats().resize(32)
    places, bias, greatest = _format(element)
    magnitude = x.resize(32, unsigned=True) & (1 << element.bits - 1) - 1
    normal = ((magnitude << 23 - places) + (127 - bias << 23)).as_floats()
    subnormal = floats.to_float(magnitude) * 2.0 ** (1 - bias - places)
    size = select(magnitude < 1 << places, subnormal, normal)
    size = select(magnitude > greatest, math.nan, size)
    if element == F16:
        size = select(magnitude.equals(greatest + 1), math.inf, size)
    return floats.copysign(size, x.resize(32).as_floats())


def _shift_rounding(magnitude: Value, count: Value, mode: RoundMode, negative: Value) -> Value:
    """An unsigned `magnitude / 2^count`, rounded as the magnitude of a number with that sign."""
    kept, mask = magnitude.op("lshr", count), (1 << count) - 1
    lost = magnitude & mask
    match mode:
        case RoundMode.TRUNC:
            return kept
        case RoundMode.ODD:
            return select(lost.equals(0), kept, kept | 1)
        case RoundMode.RINT:
            nudge = (mask + (kept & 1)) >> 1 & mask
        case RoundMode.ROUND:
            nudge = (mask + 1) >> 1
        case RoundMode.FLOOR:
            nudge = select(negative, mask, 0)
        case RoundMode.CEIL:
            nudge = select(negative, 0, mask)
    return kept + ((lost + nudge) >> count)


def narrow(x: Value, to: Element, mode: RoundMode = RoundMode.RINT) -> Value:
    """An f32 or f64, rounded once to a float type."""
    if to.bits >= x.type.bits or (to == F32 and mode is RoundMode.RINT):
        return x.resize(to.bits)
    if x.type.bits == 32 and mode is RoundMode.RINT:
        if to == F16 and x.code.cpu.converts_f16:
            return x.resize(16).as_ints()
        if to == BF16:
            bits = x.as_ints()
            rounded = bits + 0x7FFF + (bits.op("lshr", 16) & 1)
            return select(floats.is_nan(x), 0x7FC00000, rounded).op("lshr", 16).resize(16)
    return _narrow_by_bits(x, to, mode).convert("bitcast", held_as(to, x.type.lanes))


def _narrow_by_bits(x: Value, to: Element, mode: RoundMode) -> Value:
    places, (to_places, to_bias, greatest) = floats.fraction_bits(x), _format(to)
    size, negative = abs(x), floats.is_negative(x)
    magnitude = size.as_ints()
    # Below the result's least normal exponent, each step down costs it one more digit.
    least = floats.bias(x) - to_bias + 1
    exponent = (magnitude >> places).intrinsic("smax", 1).intrinsic("smin", least)
    dropped = (least + places - to_places - exponent).intrinsic("smin", places + 2)
    rounded = _shift_rounding(magnitude - ((exponent - 1) << places), dropped, mode, negative)

    is_infinite = size.equals(math.inf)
    if mode in (RoundMode.RINT, RoundMode.ROUND):
        limit = magnitude.like(greatest + 1)
    else:
        if mode in (RoundMode.FLOOR, RoundMode.CEIL):
            is_infinite |= negative if mode is RoundMode.FLOOR else ~negative
        limit = select(is_infinite, magnitude.like(greatest + 1), greatest)
    sign = 1 << to.bits - 1
    result = select(floats.is_nan(x), sign - 1, rounded.intrinsic("smin", limit))
    return select(negative, result | sign, result).resize(to.bits)


def _int_to_int(x: Value, to: Element, rule: CastRule) -> Value:
    if rule.saturate:
        low, high = int_range(to, rule.to_unsigned)
        half = 1 << x.type.bits - 1
        if not rule.from_unsigned and low > -half:
            x = x.intrinsic("smax", low)
        if high < (2 * half if rule.from_unsigned else half) - 1:
            x = x.intrinsic("umin" if rule.from_unsigned else "smin", high)
    return x.resize(to.bits, unsigned=rule.from_unsigned)


def _int_to_float(x: Value, to: Element, rule: CastRule) -> Value:
    opcode = "uitofp" if rule.from_unsigned else "sitofp"
    if to in (F32, F64) and rule.mode is RoundMode.RINT:
        return x.convert(opcode, x.type.floats(to.bits))
    if x.type.bits <= 32:
        # An integer with too many digits for f32 is far past the end of f16 and the 8-bit types.
        needs_f64 = x.type.bits == 32 and to in (BF16, F32, F64)
        return narrow(x.convert(opcode, x.type.floats(64 if needs_f64 else 32)), to, rule.mode)
    negative = x.below(0) if rule.from_unsigned else x < 0
    magnitude = select(negative, -x, x)
    zeros = magnitude.intrinsic("ctlz", x.code.constant(Type("i", 1), 0))
    dropped = (64 - 53 - zeros).intrinsic("smax", 0)
    # Rounding to odd first leaves a second rounding with the same choice.
    kept = _shift_rounding(magnitude, dropped, rule.mode if to == F64 else RoundMode.ODD, negative)
    size = kept.convert("sitofp", x.type.floats()) * floats.power_of_two(dropped)
    return narrow(select(negative, -size, size), to, rule.mode)


def _saturated(x: Value, to: Element, unsigned: bool) -> Value:
    low, high = int_range(to, unsigned)
    x = select(floats.is_nan(x), 0, x)
    if to.bits < 32:
        return floats.clamp(x, low, high).convert("fptosi", x.type.ints(32)).resize(to.bits)
    inside = select(x < low, low, x)
    result = inside.convert("fptoui" if unsigned else "fptosi", x.type.ints(to.bits))
    return select(x >= float(high + 1), high, result)


def _wrapped(x: Value, to: Element, unsigned: bool) -> Value:
    width, places = max(to.bits, 32), floats.fraction_bits(x)

    def low_bits() -> Value:
        bits = abs(x).as_ints().resize(max(to.bits, x.type.bits))
        digits = bits & (1 << places) - 1 | 1 << places
        up = (bits >> places) - (floats.bias(x) + places)
        magnitude = select(up < 0, digits >> -up, select(up < to.bits, digits << up, 0))
        result = select(x < 0, -magnitude, magnitude).resize(to.bits)
        return select(abs(x) < math.inf, result, _saturated(x, to, unsigned))

    fits = abs(x) < 2.0 ** (width - 1)
    usual = x.convert("fptosi", x.type.ints(width)).resize(to.bits)
    return x.code.rarely(~fits, low_bits, usual)


def cast(source: Element, to: Element, rule: CastRule, x: Value) -> Value:
    if to.is_bool:
        return (x if source.is_int else widen(x, source)).differs(0)
    if source.is_bool:
        one = constant(x.code, np.ones((), to.dtype), to, x.type.lanes)
        return select(x, one, 0)
    if source.is_int:
        return (_int_to_int if to.is_int else _int_to_float)(x, to, rule)
    x = widen(x, source)
    if to.is_int:
        if rule.mode is not RoundMode.TRUNC:  # The conversion itself truncates.
            x = floats.round_whole(x, rule.mode)
        return (_saturated if rule.saturate else _wrapped)(x, to, rule.to_unsigned)
    if to == source:
        return narrow(floats.round_whole(x, rule.mode), to)
    return narrow(x, to, rule.mode if to.bits < source.bits else RoundMode.RINT)
