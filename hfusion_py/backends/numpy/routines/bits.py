"""Routines that only move bits, and so serve types of any kind."""

import numpy as np

from hfusion_py.backends.numpy.routines.routine import Chooser, Routine, Scalars, constant
from hfusion_py.numerics.elements import Array, Element


def sign_masks(element: Element) -> tuple[Array, Array]:
    """A float's sign bit, and all its other bits."""
    sign = 1 << element.bits - 1
    return constant(sign, element.unsigned_dtype), constant(sign - 1, element.unsigned_dtype)


def _masking(ufunc: np.ufunc, mask: Array) -> Routine:
    return Routine(lambda x, out: ufunc(x.view(mask.dtype), mask, out.view(mask.dtype)))


def copysign(element: Element, scalars: Scalars) -> Routine:
    bits = element.unsigned_dtype
    sign, magnitude = sign_masks(element)

    def call(x: Array, y: Array, out: Array, signs: Array) -> None:
        result = out.view(bits)
        np.bitwise_and(y.view(bits), sign, signs)
        np.bitwise_and(x.view(bits), magnitude, result)
        np.bitwise_or(result, signs, result)

    return Routine(call, (bits,))


def _select(element: Element, scalars: Scalars) -> Routine:
    """A branch-free select, since `np.where` mispredicts on every other random element."""
    bits = element.dtype if element.is_bool else element.unsigned_dtype

    def or_zero(condition: Array, x: Array, zero: Array, out: Array) -> None:
        np.multiply(x.view(bits), condition, out.view(bits))

    def call(condition: Array, x: Array, y: Array, out: Array, change: Array) -> None:
        otherwise = y.view(bits)
        np.bitwise_xor(x.view(bits), otherwise, change)
        np.multiply(change, condition, change)
        np.bitwise_xor(otherwise, change, out.view(bits))

    if isinstance(scalars[2], np.ndarray) and not scalars[2].view(bits):
        return Routine(or_zero)
    return Routine(call, (bits,))


BUILDERS: dict[str, Chooser] = {
    "abs": lambda element, _: _masking(np.bitwise_and, sign_masks(element)[1]),
    "negf": lambda element, _: _masking(np.bitwise_xor, sign_masks(element)[0]),
    "copysign": copysign,
    "select": _select,
}
