"""Chooses the routine for a row of the function table."""

from functools import lru_cache, partial

import numpy as np

from hfusion_py.backends.numpy.routines import bits, floats, halves, integers
from hfusion_py.backends.numpy.routines.routine import Routine, Scalars, allocating, share_temps
from hfusion_py.backends.numpy.routines.tables import tabulated
from hfusion_py.numerics.elements import F32, Array, Element
from hfusion_py.numerics.functions import FUNCTIONS, evaluate


def map_routine(function: str, element: Element, scalars: Scalars) -> Routine:
    """The routine for operands of type `element` (for select: its two values)."""
    if function in bits.BUILDERS:
        routine = bits.BUILDERS[function](element, scalars)
    elif element.is_bool:
        ufunc = integers.BOOL_UFUNCS.get(function)
        routine = None if ufunc is None else Routine(ufunc)
    elif element.is_float and element.bits < F32.bits and function != "fma":
        routine = _narrow_float(function, element, scalars)
    else:
        build = (integers if element.is_int else floats).BUILDERS.get(function)
        routine = None if build is None else build(element, scalars)
    return routine or allocating(partial(evaluate, function))


def _narrow_float(function: str, element: Element, scalars: Scalars) -> Routine:
    if len(scalars) * element.bits <= 16:
        return _table(function, element)
    for place, known in enumerate(scalars):
        if isinstance(known, np.ndarray):
            return _table_with_constant(function, element, place, known.tobytes())
    return _through_f32(function, element, scalars)


@lru_cache(maxsize=128)
def _table(function: str, element: Element) -> Routine:
    return tabulated(partial(evaluate, function), element, FUNCTIONS[function].arity)


@lru_cache(maxsize=128)
def _table_with_constant(function: str, element: Element, place: int, raw: bytes) -> Routine:
    known = np.frombuffer(raw, element.dtype).reshape(())
    lookup = tabulated(
        lambda x: evaluate(function, *((x, known) if place else (known, x))), element
    )
    return Routine(lambda x, y, *rest: lookup.call(x if place else y, *rest), lookup.temps)


def _through_f32(function: str, element: Element, scalars: Scalars) -> Routine:
    """A binary function on 16-bit floats. f32 has the digits to make rounding twice harmless."""
    widen = halves.TO_F32[element].call
    temps, (compute, narrow) = share_temps(
        map_routine(function, F32, scalars), halves.FROM_F32[element]
    )
    is_compare = FUNCTIONS[function].is_compare

    def widened(operand: Array, wide: Array) -> Array:
        if operand.size == 1:
            return operand.astype(F32.dtype)
        widen(operand, wide)
        return wide

    def call(x: Array, y: Array, out: Array, wide_x: Array, wide_y: Array, *shared: Array) -> None:
        x, y = widened(x, wide_x), widened(y, wide_y)
        if is_compare:
            compute(shared, x, y, out)
        else:
            compute(shared, x, y, wide_x)
            narrow(shared, wide_x, out)

    return Routine(call, (F32.dtype, F32.dtype, *temps))
