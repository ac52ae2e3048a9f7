"""Chooses the routine for a cast."""

from functools import lru_cache, partial

import numpy as np

from hfusion_py.backends.numpy.routines import floats, halves
from hfusion_py.backends.numpy.routines.routine import Routine, allocating, chain, constant, convert
from hfusion_py.backends.numpy.routines.tables import tabulated
from hfusion_py.numerics.casts import cast, float_format, int_range
from hfusion_py.numerics.elements import BF16, F16, F32, F64, I32, Array, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode


@lru_cache(maxsize=128)  # shares the tables between kernels
def cast_routine(source: Element, to: Element, rule: CastRule) -> Routine:
    reference = partial(cast, to=to, rule=rule)
    if fast := (_from_int if source.is_int else _from_float)(source, to, rule):
        return fast
    return tabulated(reference, source) if source.bits in (8, 16) else allocating(reference)


def _from_int(source: Element, to: Element, rule: CastRule) -> Routine | None:
    held = source.unsigned_dtype if rule.from_unsigned and not source.is_bool else source.dtype
    as_numpy = Routine(lambda x, out: convert(x.view(held), out))
    if to.is_bool:
        return as_numpy
    if to.is_int:
        least, greatest = int_range(source, rule.from_unsigned)
        low, high = int_range(to, rule.to_unsigned)
        if not rule.saturate or (low <= least and greatest <= high):
            return as_numpy
        bounds = constant(max(low, least), held), constant(min(high, greatest), held)

        def saturate(x: Array, out: Array, clamped: Array) -> None:
            convert(x.view(held).clip(*bounds, clamped), out)

        return Routine(saturate, (held,))
    if to in (F32, F64):
        is_exact = source.bits <= float_format(to).digits
        return as_numpy if is_exact or rule.mode is RoundMode.RINT else None
    # An integer that f32 would round is out of the range of f16 and f8 either way.
    if source.bits not in (8, 16) and (to != BF16 or source.is_bool):
        return chain(as_numpy, F32.dtype, cast_routine(F32, to, CastRule(rule.mode)))
    return None


def _from_float(source: Element, to: Element, rule: CastRule) -> Routine | None:
    if source not in (F32, F64):
        return halves.TO_F32.get(source) if to == F32 else None
    if to.is_bool:
        zero = constant(0, source.dtype)
        return Routine(lambda x, out: np.not_equal(x, zero, out))
    if to.is_int:
        return _float_to_int(source, to, rule)
    if to == source:
        return floats.round_whole(source, rule.mode)
    if to == F64 or (to in (F32, F16) and source == F64 and rule.mode is RoundMode.RINT):
        return Routine(convert)
    if source == F64:
        return None
    if to.bits == 8:  # rounding to odd, with digits to spare, leaves a second rounding right
        return chain(halves.F32_TO_ODD_BF16, BF16.dtype, cast_routine(BF16, to, rule))
    if to == BF16 and rule.mode is RoundMode.ODD:
        return halves.F32_TO_ODD_BF16
    return halves.FROM_F32[to] if rule.mode is RoundMode.RINT else None


def _float_to_int(source: Element, to: Element, rule: CastRule) -> Routine | None:
    rounding = floats.round_whole(source, rule.mode)
    if rounding is None:
        return None
    round_whole = rounding.call
    held = to.unsigned_dtype if rule.to_unsigned else to.dtype
    low, high = int_range(to, rule.to_unsigned)

    bottom, top = constant(low, source.dtype), constant(high, source.dtype)

    def clamp(x: Array, out: Array, whole: Array, *temps: Array) -> None:
        x.clip(bottom, top, whole)
        if np.isnan(whole.max()):
            np.copyto(whole, 0, where=np.isnan(whole))
        round_whole(whole, whole, *temps)
        convert(whole, out.view(held))

    if rule.saturate and to.bits <= float_format(source).digits:
        return Routine(clamp, (source.dtype, *rounding.temps))

    # C defines the conversion only in range, so a narrow type wraps by way of i32.
    wraps_i32 = not rule.saturate and to.bits < I32.bits
    if wraps_i32:
        low, high = int_range(I32, unsigned=False)

    def if_in_range(x: Array, out: Array, whole: Array, narrow: Array, *temps: Array) -> None:
        round_whole(x, whole, *temps)
        if not (low <= float(whole.min()) and float(whole.max()) <= high):
            np.copyto(out, cast(x, to, rule))
        elif wraps_i32:
            convert(whole, narrow)
            convert(narrow, out)
        else:
            convert(whole, out.view(held))

    return Routine(if_in_range, (source.dtype, I32.dtype, *rounding.temps))
