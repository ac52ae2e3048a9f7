"""Float max, min and relu. numpy's leave the sign of a zero to the CPU, and are slow on scalars."""

from collections.abc import Callable
from functools import partial

import numpy as np

from hfusion_py.backends.numpy.routines.bits import sign_masks
from hfusion_py.backends.numpy.routines.routine import Chooser, Routine, Scalars, constant
from hfusion_py.numerics.elements import Array, Element
from hfusion_py.numerics.functions import evaluate

Binary = Callable[[Array, Array, Array], object]


def extreme_by_value(greater: bool, scalars: Scalars, least: Array, greatest: Array) -> Binary:
    """max or min, but for the sign of a zero. A scalar is a bound to clip to, which is faster."""
    if scalars[0] is None and scalars[1] is None:
        ufunc = np.maximum if greater else np.minimum
        return lambda x, y, out: ufunc(x, y, out=out)

    def clip(x: Array, bound: Array, out: Array) -> None:
        x.clip(bound, greatest, out) if greater else x.clip(least, bound, out)

    return clip if scalars[1] is not None else lambda bound, x, out: clip(x, bound, out)


def _relu(element: Element, scalars: Scalars) -> Routine:
    zero, infinity = constant(0, element.dtype), constant(np.inf, element.dtype)

    def call(x: Array, out: Array) -> None:
        x.clip(zero, infinity, out)
        np.add(out, zero, out)  # -0.0 becomes +0.0

    return Routine(call)


def _nan_wins(greater: bool, element: Element, scalars: Scalars) -> Routine:
    infinities = constant(-np.inf, element.dtype), constant(np.inf, element.dtype)
    by_value = extreme_by_value(greater, scalars, *infinities)
    for place, known in enumerate(scalars):
        if isinstance(known, np.ndarray) and known != 0:
            return Routine(by_value)
        if isinstance(known, np.ndarray) and greater and not np.signbit(known):
            return _on_operand(1 - place, _relu(element, scalars))

    # The greater is negative only if both are; the lesser, if either is.
    bits = element.unsigned_dtype
    sign, magnitude = sign_masks(element)
    merge, isolate = (np.bitwise_and, np.bitwise_or) if greater else (np.bitwise_or, np.bitwise_and)
    mask = magnitude if greater else sign

    def call(x: Array, y: Array, out: Array, signs: Array) -> None:
        merge(x.view(bits), y.view(bits), signs)
        isolate(signs, mask, signs)
        by_value(x, y, out)
        merge(out.view(bits), signs, out.view(bits))

    return Routine(call, (bits,))


def _on_operand(place: int, unary: Routine) -> Routine:
    return Routine(lambda x, y, *rest: unary.call((x, y)[place], *rest), unary.temps)


def _nan_loses(greater: bool, element: Element, scalars: Scalars) -> Routine:
    without_nans = _nan_wins(greater, element, scalars)

    def call(x: Array, y: Array, out: Array, *temps: Array) -> None:
        if np.isnan(x.max()) or np.isnan(y.max()):
            np.copyto(out, evaluate("maxnumf" if greater else "minnumf", x, y))
        else:
            without_nans.call(x, y, out, *temps)

    return Routine(call, without_nans.temps)


BUILDERS: dict[str, Chooser] = {
    "relu": _relu,
    "maxf": partial(_nan_wins, True),
    "minf": partial(_nan_wins, False),
    "maxnumf": partial(_nan_loses, True),
    "minnumf": partial(_nan_loses, False),
}
