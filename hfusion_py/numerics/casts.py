"""Conversions between element types. Every one rounds once, from the exact value."""

import math
from importlib import import_module
from typing import NamedTuple

import numpy as np

from hfusion_py.numerics.elements import BY_DTYPE, F32, F64, Array, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode


def cast_fault(source: Element, to: Element, rule: CastRule) -> str | None:
    """Why `hfusion.cast` refuses this conversion, or None."""
    if source.is_float and to.is_float and source != to and source.bits == to.bits:
        return f"cannot cast {source} to {to}, another format of the same width; go through f32"
    if source.is_float and to.is_int and not to.is_bool and rule.mode is RoundMode.ODD:
        return f"round mode 'odd' is not defined from {source} to {to}"
    return None


def cast(array: Array, to: Element, rule: CastRule) -> Array:
    """A fresh array of `array`'s values in the type `to`."""
    source = BY_DTYPE[array.dtype]
    values = array.reshape(-1)
    result: Array
    with np.errstate(all="ignore"):
        if to.is_bool:
            result = values.astype(np.float64) != 0
        elif source.is_bool:
            result = values.astype(np.int8).astype(to.dtype)
        elif source.is_int:
            values = values.view(source.unsigned_dtype) if rule.from_unsigned else values
            convert = _int_to_int if to.is_int else _int_to_float
            result = convert(values, to, rule)
        elif to.is_int:
            result = _whole_to_int(round_whole(values.astype(np.float64), rule.mode), to, rule)
        elif to == source:
            result = round_whole(values.astype(np.float64), rule.mode).astype(to.dtype)
        elif to.bits > source.bits:
            result = values.astype(np.float64).astype(to.dtype)
        else:
            result = round_float(values.astype(np.float64), to, rule.mode)
    return result.reshape(array.shape)


def bitcast(array: Array, to: Element) -> Array:
    """A fresh array of the same bits, read as `to`."""
    return np.array(array, order="C").view(to.dtype)


def scalar(number: int | float, element: Element) -> Array:
    """A 0-d array. An integer keeps its low bits; a float is rounded to nearest."""
    if isinstance(number, int | np.integer):
        if element.is_int:
            low_bits = int(number) % (1 << element.bits)
            return np.array(low_bits, element.unsigned_dtype).view(element.dtype)
        number = _big_int_to_f64(int(number), element)
    value = np.array(number, np.float64)
    return value if element == F64 else cast(value, element, CastRule())


def int_range(element: Element, unsigned: bool) -> tuple[int, int]:
    """The least and the greatest value of an integer type."""
    if unsigned or element.is_bool:
        return 0, (1 << element.bits) - 1
    return -(1 << element.bits - 1), (1 << element.bits - 1) - 1


class FloatFormat(NamedTuple):
    digits: int  # in the significand, with the leading one
    least_exponent: int  # of a normal number
    greatest: float  # finite value


def float_format(element: Element) -> FloatFormat:
    info = import_module(element.scalar.partition(".")[0]).finfo(element.dtype)
    return FloatFormat(info.nmant + 1, info.minexp, float(info.max))


def round_whole(values: Array, mode: RoundMode) -> Array:
    """Rounds f64 values to whole numbers, keeping the sign of a zero."""
    magnitude = np.abs(values)
    kept = np.floor(magnitude)
    is_odd = np.floor(kept / 2) * 2 != kept
    away = _rounds_away(mode, values < 0, is_odd, magnitude - kept, 0.5)
    return np.asarray(np.copysign(kept + away, values))


def round_float(values: Array, to: Element, mode: RoundMode = RoundMode.RINT) -> Array:
    """Rounds f64 values to a float type. Overflow follows IEEE 754 for the mode."""
    if to == F64 or (to == F32 and mode is RoundMode.RINT):
        return values.astype(to.dtype)
    digits, least_exponent, greatest = float_format(to)
    last_place = np.maximum(np.frexp(values)[1] - 1, least_exponent) - (digits - 1)
    rounded = np.ldexp(round_whole(np.ldexp(values, -last_place), mode), last_place)
    # Past the largest number, a mode that never rounds away from zero stays finite.
    to_infinity = _rounds_away(mode, values < 0, np.True_, np.float64(0.75), 0.5) | np.isinf(values)
    limit = np.copysign(np.where(to_infinity, np.inf, greatest), values)
    return np.where(np.abs(rounded) > greatest, limit, rounded).astype(to.dtype)


def _rounds_away(
    mode: RoundMode,
    negative: Array,
    is_odd: Array | np.bool_,
    lost: Array | np.float64,
    half: Array | float,
) -> Array:
    """Whether a magnitude, cut short by `lost`, takes one step away from zero."""
    match mode:
        case RoundMode.RINT:
            wanted = (lost > half) | ((lost == half) & is_odd)
        case RoundMode.ROUND:
            wanted = lost >= half
        case RoundMode.FLOOR:
            wanted = negative
        case RoundMode.CEIL:
            wanted = ~negative
        case RoundMode.TRUNC:
            wanted = np.False_
        case RoundMode.ODD:
            wanted = ~is_odd
    return np.asarray(wanted & (lost > 0))


def _int_to_int(values: Array, to: Element, rule: CastRule) -> Array:
    if rule.saturate:
        low, high = int_range(to, rule.to_unsigned)
        held = np.iinfo(values.dtype)
        values = np.clip(values, max(low, held.min), min(high, held.max))
    return values.astype(to.dtype)


def _int_to_float(values: Array, to: Element, rule: CastRule) -> Array:
    negative = values < 0
    bits = values.astype(np.uint64)
    magnitude = np.where(negative, -bits, bits)
    # f64 holds each half exactly, so frexp gives its length in bits.
    high, low = (magnitude >> 32).astype(np.float64), magnitude.astype(np.uint32).astype(np.float64)
    length = np.where(high > 0, np.frexp(high)[1] + 32, np.frexp(low)[1])
    dropped = np.maximum(length - float_format(to).digits, 0)
    step = np.uint64(1) << dropped.astype(np.uint64)
    kept, lost = np.divmod(magnitude, step)
    kept += _rounds_away(rule.mode, negative, kept % 2 == 1, lost, step // 2)
    rounded = np.ldexp(kept.astype(np.float64), dropped)
    return round_float(
        np.where(negative, -rounded, rounded), to, rule.mode
    )  # only overflow is left


def _whole_to_int(whole: Array, to: Element, rule: CastRule) -> Array:
    low, high = int_range(to, rule.to_unsigned)
    finite = np.isfinite(whole)
    magnitude = np.fmod(np.where(finite, np.abs(whole), 0), 2.0**64).astype(np.uint64)
    result = np.where(whole < 0, -magnitude, magnitude).astype(to.dtype)
    clamped = ~finite | rule.saturate
    result[clamped & (whole < float(low))] = scalar(low, to)
    result[clamped & (whole >= float(high + 1))] = scalar(high, to)
    return result


def _big_int_to_f64(number: int, element: Element) -> float:
    """An f64 that rounds to `element` as `number` itself does."""
    magnitude = abs(number)
    dropped = max(magnitude.bit_length() - 53, 0)
    if element != F64 and magnitude % (1 << dropped):
        magnitude = (magnitude >> dropped | 1) << dropped  # rounding to odd keeps a tie a tie
    try:
        value = float(magnitude)
    except OverflowError:
        value = math.inf
    return -value if number < 0 else value
