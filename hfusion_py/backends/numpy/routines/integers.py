"""Routines for the integer types."""

from functools import partial

import numpy as np

from hfusion_py.backends.numpy.routines.extremes import extreme_by_value
from hfusion_py.backends.numpy.routines.floats import COMPARES
from hfusion_py.backends.numpy.routines.routine import (
    Chooser,
    DType,
    Routine,
    Scalars,
    constant,
    convert,
    plain,
)
from hfusion_py.numerics.casts import int_range
from hfusion_py.numerics.elements import F64, I1, I64, Array, Element
from hfusion_py.numerics.functions import evaluate


def _held(element: Element, unsigned: bool) -> DType:
    return element.unsigned_dtype if unsigned else element.dtype


def _unsigned(ufunc: np.ufunc, is_compare: bool = False) -> Chooser:
    def build(element: Element, scalars: Scalars) -> Routine:
        bits = element.unsigned_dtype
        result = I1.dtype if is_compare else bits
        return Routine(lambda x, y, out: ufunc(x.view(bits), y.view(bits), out.view(result)))

    return build


def _extreme(element: Element, scalars: Scalars, *, greater: bool, unsigned: bool) -> Routine:
    held = _held(element, unsigned)
    bounds = [constant(bound, held) for bound in int_range(element, unsigned)]
    by_value = extreme_by_value(greater, scalars, *bounds)
    return Routine(lambda x, y, out: by_value(x.view(held), y.view(held), out.view(held)))


def _relu(element: Element, scalars: Scalars) -> Routine:
    zero = constant(0, element.dtype)
    greatest = constant(int_range(element, unsigned=False)[1], element.dtype)
    return Routine(lambda x, out: x.clip(zero, greatest, out))


def _power(x: Array, y: Array, out: Array) -> None:
    if y.min() < 0:
        np.copyto(out, evaluate("powi", x, y))
    else:
        np.power(x, y, out)


# name: how the quotient is rounded, and whether the operands are unsigned
_DIVISIONS = {
    "div": (np.trunc, False),
    "mod": (np.trunc, False),
    "floordivsi": (np.floor, False),
    "ceildivsi": (np.ceil, False),
    "div_unsigned": (np.floor, True),
    "modui": (np.floor, True),
    "ceildivui": (np.ceil, True),
}


def _division(name: str, element: Element, scalars: Scalars) -> Routine:
    rounding, unsigned = _DIVISIONS[name]
    held = _held(element, unsigned)
    # numpy vectorises integer division only by a scalar.
    by_floats = scalars[1] is None and element != I64
    divide = _divide_as_floats if by_floats else _divide_as_ints
    gives_remainder = name in ("mod", "modui")

    def call(x: Array, y: Array, out: Array, quotient: Array, *temps: Array) -> None:
        if not y.all():
            np.copyto(out, evaluate(name, x, y))
            return
        x, y, out = x.view(held), y.view(held), out.view(held)
        divide(rounding, x, y, quotient, *temps)
        if gives_remainder:
            np.subtract(x, np.multiply(quotient, y, quotient), out)
        else:
            np.copyto(out, quotient)

    temps = (F64.dtype, I64.dtype) if by_floats else (held, I1.dtype, I1.dtype)
    return Routine(call, (held, *temps))


def _divide_as_floats(
    rounding: np.ufunc, x: Array, y: Array, quotient: Array, ratio: Array, whole: Array
) -> None:
    """f64 never rounds a ratio of 32-bit integers to a whole number that it is not."""
    rounding(np.divide(x, y, ratio, dtype=F64.dtype), ratio)
    convert(ratio, whole)  # through i64, since the least integer over -1 must wrap
    convert(whole, quotient)


def _divide_as_ints(
    rounding: np.ufunc, x: Array, y: Array, quotient: Array, work: Array, up: Array, negative: Array
) -> None:
    np.floor_divide(x, y, quotient)
    if rounding is np.floor:
        return
    np.not_equal(np.multiply(quotient, y, work), x, up)
    if rounding is np.trunc:
        np.logical_and(up, np.less(quotient, 0, negative), up)
    np.add(quotient, up, quotient)


_BITWISE: dict[str, np.ufunc] = {
    "vnot": np.invert,
    "vand": np.bitwise_and,
    "vor": np.bitwise_or,
    "vxor": np.bitwise_xor,
}

_UNSIGNED_COMPARES = {f"vu{order}": COMPARES[f"v{order}"] for order in ("lt", "le", "gt", "ge")}

# numpy's shifts treat a count outside the width just as the function table does.
_SIGNED: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "absi": np.abs,
    "sign": np.sign,
    "gcd": np.gcd,
    "shli": np.left_shift,
    "shrsi": np.right_shift,
}

BUILDERS: dict[str, Chooser] = {
    **{name: plain(ufunc) for name, ufunc in (_SIGNED | _BITWISE | COMPARES).items()},
    **{name: _unsigned(ufunc, is_compare=True) for name, ufunc in _UNSIGNED_COMPARES.items()},
    **{name: partial(_division, name) for name in _DIVISIONS},
    "shrui": _unsigned(np.right_shift),
    "max_signed": partial(_extreme, greater=True, unsigned=False),
    "min_signed": partial(_extreme, greater=False, unsigned=False),
    "max_unsigned": partial(_extreme, greater=True, unsigned=True),
    "min_unsigned": partial(_extreme, greater=False, unsigned=True),
    "relu": _relu,
    "powi": lambda *_: Routine(_power),
}

BOOL_UFUNCS: dict[str, np.ufunc] = {
    **_BITWISE,
    **COMPARES,
    **_UNSIGNED_COMPARES,
    **dict.fromkeys(("add", "max_signed", "max_unsigned"), np.logical_or),
    **dict.fromkeys(("mul", "min_signed", "min_unsigned"), np.logical_and),
    "sub": np.logical_xor,
}
