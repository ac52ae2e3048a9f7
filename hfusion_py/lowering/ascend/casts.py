"""Recipes for casts. Each rounds once, and wraps or saturates as its rule says."""

import math
from dataclasses import replace

from xdsl.ir import SSAValue

from hfusion_py.dialect import vec
from hfusion_py.lowering.ascend.floats import with_sign_of
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.lowering.builder import constant_of
from hfusion_py.numerics.casts import cast, float_format, int_range
from hfusion_py.numerics.elements import BF16, F16, F32, I8, I16, I32, I64, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.terms import select

_SATURATING = CastRule(saturate=True)
_CHOOSING = ("abs", "relu", "maxf", "minf", "select")


def convert(x: Lanes, to: Element, rule: CastRule) -> Lanes:
    source = x.element
    if source.is_bool:
        if to == I8:
            return x.builder.to_bytes(x).bits_as(I8)
        return x if to.is_bool else select(x, x.builder.number(1, to), 0)
    if to.is_bool:
        return ~(x.to(I32, saturate=True) if source == I64 else x).equals(0)
    rule = CastRule(
        rule.mode if source.is_float or to.is_float else RoundMode.RINT,
        rule.saturate and to.is_int,
        rule.from_unsigned and source.is_int,
        rule.to_unsigned and to.is_int and (rule.saturate or source.is_float),
    )
    if source.is_float and to == F32 != source and (wide := _before_idle_rounding(x)):
        return wide
    if source != to and x.builder.has_cast(source, to, rule):
        return x.builder.chip_cast(x, to, rule)
    if I64 in (source, to) and not x.builder.has_cast(I32, I64, CastRule()):
        x.builder.require(source.is_int and to.is_int, "cast between i64 and a float")
        return x.builder.build(vec.CastOp(x.value, to, rule), scalar_loop=True)
    if source.is_float:
        return _float_to_float(x, to, rule.mode) if to.is_float else _float_to_int(x, to, rule)
    return _int_to_float(x, to, rule) if to.is_float else _int_to_int(x, to, rule)


def _before_idle_rounding(x: Lanes) -> Lanes | None:
    """The f32 that `x` was rounded from, if that changed nothing, as after a `relu` of bf16."""
    op = x.value.owner
    if isinstance(op, vec.CastOp) and vec.tile_of(op.source).element == F32:
        return Lanes(x.builder, op.source) if _is_held(x.element, op.source) else None
    return None


def _is_held(element: Element, value: SSAValue, depth: int = 6) -> bool:
    """Whether the 16-bit float type `element` holds every lane of `value` exactly."""
    match op := value.owner:
        case vec.ConstantOp():
            return bool(cast(op.array, element, CastRule()).astype(op.array.dtype) == op.array)
        case vec.CastOp() if depth:
            source = vec.tile_of(op.source).element
            is_copy = source.is_float and source.bits < op.tile.element.bits
            is_whole = source == op.tile.element  # Rounding to a whole number adds no digits.
            if source in (element, I8):
                return True
            return (is_copy or is_whole) and _is_held(element, op.source, depth - 1)
        case vec.MapOp() if depth and op.element.is_float:
            negates = op.function == "mul" and constant_of(op.ins[-1]) == -1
            return (negates or op.function in _CHOOSING) and all(
                _is_held(element, x, depth - 1) for x in op.ins[op.function == "select" :]
            )
    return False


def _made_odd(truncated: Lanes, is_exact: Lanes) -> Lanes:
    return select(is_exact, truncated, (truncated.as_ints() | 1).bits_as(truncated.element))


def _float_to_float(x: Lanes, to: Element, mode: RoundMode) -> Lanes:
    if BF16 in (x.element, to):
        x.builder.require(x.builder.has_cast(BF16, F32, CastRule()), "cast of bf16")
    wide = x.to(F32)
    if to == x.element:
        if mode is not RoundMode.ODD:
            return with_sign_of(wide.whole(mode).to(to), x)
        below = wide.whole(RoundMode.FLOOR)
        return select(below.equals(wide), wide, (below * 0.5).whole(RoundMode.FLOOR) * 2 + 1).to(to)
    if x.element != F32:
        return wide.to(to, mode)
    x.builder.require(to == BF16, f"cast to {to} in the mode {mode}")
    truncated = x.to(BF16, RoundMode.TRUNC)
    return _made_odd(truncated, truncated.to(F32).equals(x))


def _int_to_float(x: Lanes, to: Element, rule: CastRule) -> Lanes:
    source, mode, unsigned = x.element, rule.mode, rule.from_unsigned
    if source == I8:
        return x.to(F16, unsigned=unsigned).to(F32).to(to)
    if (source, to, unsigned) == (I16, F32, False):  # An f16 holds either byte exactly.
        return (x & -256).to(F16).to(F32) + (x & 255).to(F16).to(F32)
    if (source, to) == (I16, F32):
        return x.to(I32, unsigned=True).to(F32)
    if (source, to, unsigned, mode) == (I32, F32, True, RoundMode.RINT):
        return x.apply("shrui", 16).to(F32) * 65536 + (x & 0xFFFF).to(F32)
    if unsigned and source == I32 and to != F16:
        return x.to(I64, unsigned=True).to(to, mode)
    if to != F32:
        # What f32 cannot hold overflows f16 anyway. For bf16, rounding to odd keeps a tie a tie.
        first = RoundMode.ODD if to == BF16 and source != I16 else RoundMode.RINT
        return x.to(F32, first, unsigned=unsigned).to(to, mode)
    if unsigned:
        halved = x.apply("shrui", 1) | (x & 1)
        return select(x.to(F32) < 0, halved.to(F32, mode) * 2, x.to(F32, mode))
    x.builder.require(
        x.builder.has_cast(source, F32, CastRule(RoundMode.FLOOR)), f"{mode} cast to f32"
    )
    is_exact = x.to(F32, RoundMode.FLOOR).equals(x.to(F32, RoundMode.CEIL))
    return _made_odd(x.to(F32, RoundMode.TRUNC), is_exact)


def _float_to_int(x: Lanes, to: Element, rule: CastRule) -> Lanes:
    builder, mode = x.builder, rule.mode
    if not rule.saturate and x.element == F16 and to.bits >= 32 and not rule.to_unsigned:
        return x.to(to, mode, saturate=True)
    if rule.saturate and to.bits < 32:
        is_direct = to == I8 and builder.has_cast(F32, I16, _SATURATING)
        whole = x.to(F32).to(I16 if is_direct else I32, mode, saturate=True)
        return whole.cast(to, replace(rule, mode=RoundMode.RINT))
    if rule.saturate and not rule.to_unsigned:
        return x.to(F32).to(to, mode, saturate=True)
    whole = x.to(F32).whole(mode)
    if rule.saturate:
        rest = select(whole < 2.0**to.bits, _low_bits(whole.at_least(0), to), -whole.at_most(1))
    elif rule.to_unsigned:
        rest = select(abs(whole) < math.inf, _low_bits(whole, to), -whole.at_least(0).at_most(1))
    else:
        rest = _low_bits(whole, to)
    return rest.to(to, saturate=True)


def _low_bits(whole: Lanes, to: Element) -> Lanes:
    """Wraps `whole` into the signed range of `to`, in f32. Infinities are left as they are."""
    greatest = float_format(F32).greatest
    halves = (whole * 2.0 ** (1 - to.bits)).whole(RoundMode.FLOOR)
    multiple = (halves * 0.5).whole(RoundMode.CEIL) * 2.0**to.bits
    return whole - multiple.at_most(greatest).at_least(-greatest)


def _int_to_int(x: Lanes, to: Element, rule: CastRule) -> Lanes:
    source = x.element
    if not rule.saturate:
        if to.bits >= source.bits:
            return _extended(x, to, unsigned=rule.from_unsigned)
        if source == I64:
            return x.to(I32).to(to)
        dropped = source.bits - to.bits
        return (x << dropped >> dropped).to(to, saturate=True)
    if to.bits < source.bits and not rule.from_unsigned:
        if source == I64 and to != I32:
            return x.to(I32, saturate=True).cast(to, rule)
        if to == I8:
            whole = x.to(I16, saturate=True).to(F16)
            return whole.cast(to, replace(rule, mode=RoundMode.TRUNC))
    low, high = int_range(to, rule.to_unsigned)
    least, greatest = int_range(source, rule.from_unsigned)
    if low > least:
        x = x.at_least(low)
    if high < greatest:
        x = x.apply("min_unsigned" if rule.from_unsigned else "min_signed", high)
    return x.to(to, unsigned=rule.from_unsigned)


def _extended(x: Lanes, to: Element, *, unsigned: bool) -> Lanes:
    source = x.element
    if to == source:
        return x
    if to == I64 and source != I32:
        return x.to(I32, unsigned=unsigned).to(I64)
    if unsigned and source != I8:
        return x.to(to) & ((1 << source.bits) - 1)
    exact = x.to(F16 if source == I8 else F32, unsigned=unsigned)
    return exact.cast(to, _SATURATING)
