"""The error function, which numpy lacks."""

import math
from functools import cache

import numpy as np

from hfusion_py.backends.numpy.routines.routine import Routine, Scalars, constant, convert
from hfusion_py.numerics.elements import F32, F64, Array, Element

# From scripts/fit_erf.py, lowest power first. The polynomial keeps growing past the fitted
# range, where tanh gives 1, so x needs no clamp.
_COEFFICIENTS = tuple(
    constant(coefficient, F32.dtype)
    for coefficient in (
        0.12837924,
        0.102769926,
        -0.00019543817,
        -0.0006146945,
        8.4532294e-05,
        -4.780491e-06,
        2.6120288e-08,
        5.477315e-09,
    )
)

_NODES_PER_UNIT = 256
_TAYLOR_DEGREE = 5
_F64_LIMIT = 6  # from here on erf rounds to 1


def erf(element: Element, scalars: Scalars) -> Routine:
    if element == F32:
        return Routine(_erf_f32, (F32.dtype, F32.dtype))
    return Routine(_erf_f64, (F64.dtype, F64.dtype, F64.dtype, np.dtype(np.intp)))


def _erf_f32(x: Array, out: Array, square: Array, total: Array) -> None:
    """tanh(x + x * P(x^2)): one formula for the whole line, so there is nothing to select."""
    np.square(x, square)
    np.multiply(square, _COEFFICIENTS[-1], total)
    for coefficient in _COEFFICIENTS[-2:0:-1]:
        np.add(total, coefficient, total)
        np.multiply(total, square, total)
    np.add(total, _COEFFICIENTS[0], total)
    np.multiply(total, x, total)
    np.add(total, x, total)
    np.tanh(total, out)


def _erf_f64(x: Array, out: Array, offset: Array, total: Array, term: Array, node: Array) -> None:
    """Taylor's series around the nearest node of a grid."""
    np.abs(x, offset).clip(0, _F64_LIMIT, offset)
    np.rint(np.multiply(offset, _NODES_PER_UNIT, term), term)
    convert(term, node)  # a NaN picks any node, and stays in `offset`
    np.subtract(offset, np.multiply(term, 1 / _NODES_PER_UNIT, term), offset)
    highest, *others = _taylor_coefficients()
    highest.take(node, out=total, mode="clip")
    for coefficients in others:
        np.multiply(total, offset, total)
        np.add(total, coefficients.take(node, out=term, mode="clip"), total)
    np.copysign(total, x, out)


@cache
def _taylor_coefficients() -> list[Array]:
    """An array over the nodes for each power, highest first."""
    x = np.arange(_F64_LIMIT * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    terms = [np.array([math.erf(node) for node in x]), 2 / math.sqrt(math.pi) * np.exp(-x * x)]
    for k in range(2, _TAYLOR_DEGREE + 1):  # from erf'' = -2x erf'
        terms.append(-2 * ((k - 1) * x * terms[-1] + (k - 2) * terms[-2]) / (k * (k - 1)))
    return terms[::-1]
