"""The formulas that `fast_math` allows in f32. The functions are good to 2e-6."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from hfusion_py.backends.native import coefficients, exponentials
from hfusion_py.backends.native.floats import (
    clamp,
    nearest_multiple,
    scale,
)
from hfusion_py.backends.native.ir import Value

_EXP_REACH = 110


def _exp(x: Value) -> Value:
    if not x.code.cpu.has_fma:  # One part of log(2) is enough only for an exact product.
        return exponentials.exp(x)
    x = clamp(x, -_EXP_REACH, _EXP_REACH)
    whole, _ = nearest_multiple(x, 1 / math.log(2))
    r = whole.multiply_add(-math.log(2), x)
    return scale(r.polynomial((1, 1, *coefficients.FAST_EXP[32])), whole)


def _saturating(limit: float, upper: Sequence[float], lower: Sequence[float], x: Value) -> Value:
    """A rational fit of tanh or erf. Past `limit` it grows linearly, and is clamped to 1."""
    square = (x * x).at_most(limit * limit)
    return clamp(x * square.polynomial(upper) / square.polynomial(lower), -1, 1)


def _contracting(opcode: str) -> Callable[[Value, Value], Value]:
    return lambda x, y: x.op(f"{opcode} contract", y)


CONTRACTING: dict[str, Callable[..., Value]] = {
    name: _contracting(f"f{name}") for name in ("add", "sub", "mul")
}
"""Arithmetic with LLVM's `contract` flag, for the ops that `vec-fast-math` has marked."""

FUNCTIONS: dict[str, Callable[..., Value]] = {
    "exp": _exp,
    "erf": partial(_saturating, *coefficients.FAST_ERF),
    "tanh": partial(_saturating, *coefficients.FAST_TANH),
}
