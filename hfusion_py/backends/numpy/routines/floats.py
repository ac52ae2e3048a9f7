"""Routines for f32 and f64."""

from functools import partial

import numpy as np

from hfusion_py.backends.numpy.routines import extremes, log1p
from hfusion_py.backends.numpy.routines.bits import copysign, sign_masks
from hfusion_py.backends.numpy.routines.erf import erf
from hfusion_py.backends.numpy.routines.routine import (
    Chooser,
    Routine,
    Scalars,
    constant,
    convert,
    plain,
)
from hfusion_py.numerics.elements import F32, F64, I1, Array, Element
from hfusion_py.numerics.emitter import RoundMode
from hfusion_py.numerics.functions import evaluate

_ROUNDING_UFUNCS = {
    RoundMode.RINT: np.rint,
    RoundMode.FLOOR: np.floor,
    RoundMode.CEIL: np.ceil,
    RoundMode.TRUNC: np.trunc,
}
_NORMAL_EXPONENT_LIMIT = 1000  # 2^y is a normal f64 up to here


def round_whole(element: Element, mode: RoundMode) -> Routine | None:
    if mode is not RoundMode.ROUND:
        return Routine(_ROUNDING_UFUNCS[mode]) if mode in _ROUNDING_UFUNCS else None
    bits = element.unsigned_dtype
    sign, _ = sign_masks(element)
    # Adding 0.5 itself would carry the float just below 0.5 up to 1.
    below_half = constant(0.5, element.dtype).view(bits) - constant(1, bits)

    def ties_away(x: Array, out: Array, nudge: Array) -> None:
        np.bitwise_and(x.view(bits), sign, nudge)
        np.bitwise_or(nudge, below_half, nudge)
        np.add(x, nudge.view(element.dtype), out)
        np.trunc(out, out)

    return Routine(ties_away, (bits,))


def _libm(ufunc: np.ufunc) -> Chooser:
    """Calls a ufunc, but copies reversed views: numpy's loop for those rounds differently."""

    def call(*arrays: Array) -> None:
        if min([stride for array in arrays for stride in array.strides], default=0) < 0:
            np.copyto(arrays[-1], ufunc(*[array.copy() for array in arrays[:-1]]))
        else:
            ufunc(*arrays)

    return lambda element, scalars: Routine(call)


def _log1p(element: Element, scalars: Scalars) -> Routine | None:
    is_slow = element == F32 and not log1p.numpy_has_simd()
    return log1p.LOG1P if is_slow else _libm(np.log1p)(element, scalars)


def _power(element: Element, scalars: Scalars) -> Routine:
    exponent = scalars[1]
    if isinstance(exponent, np.ndarray) and exponent == 2:
        return Routine(lambda x, two, out: np.square(x, out))
    if isinstance(exponent, np.ndarray) and exponent == 3:
        return Routine(_cube, (element.dtype,))
    temps = (element.dtype, element.dtype)
    if exponent is None:
        return Routine(_any_power, temps)
    with_sign = copysign(element, scalars).call

    def by_scalar(x: Array, y: Array, out: Array, base: Array, spare: Array) -> None:
        """numpy is forty times slower on a negative base, which a whole exponent can avoid."""
        parity = y.item() % 2
        if parity == 0:
            _any_power(np.abs(x, base), y, out, base, spare)
        elif parity == 1:
            _any_power(np.abs(x, base), y, base, base, spare)
            with_sign(base, x, out, spare.view(element.unsigned_dtype))
        else:
            _any_power(x, y, out, base, spare)

    return Routine(by_scalar, temps)


def _cube(x: Array, three: Array, out: Array, square: Array) -> None:
    np.multiply(np.square(x, square), x, out)


def _any_power(x: Array, y: Array, out: Array, base: Array, exponent: Array) -> None:
    """Spreads both operands over whole tiles, with their NaNs quieted by a product with 1.

    numpy turns a lone or broadcast exponent of 0.5 into sqrt, which is wrong at -0.0 and -inf,
    and the C library does not give 1 for 1^y and x^0 on a signalling NaN.
    """
    if out.size == 1:
        out[...] = np.power(x.repeat(2) * 1, y.repeat(2) * 1)[0]
        return
    result = out if out.flags.c_contiguous else base
    np.multiply(y, 1, exponent)
    np.multiply(x, 1, result)
    np.power(result, exponent, result)
    if result is not out:
        np.copyto(out, result)


def _ldexp(x: Array, y: Array, out: Array, scale: Array) -> None:
    if not (y.min() > -_NORMAL_EXPONENT_LIMIT and y.max() < _NORMAL_EXPONENT_LIMIT):
        np.copyto(out, evaluate("ldexp", x, y))
        return
    np.copyto(scale, y)
    np.multiply(np.exp2(scale, scale), x, scale)
    convert(scale, out)


def _rsqrt(x: Array, out: Array) -> None:
    np.divide(1, np.sqrt(x, out), out)


def _sign(x: Array, out: Array, positive: Array, negative: Array) -> None:
    difference = np.greater(x, 0, positive).view(np.int8)
    np.subtract(difference, np.less(x, 0, negative).view(np.int8), difference)
    np.copyto(out, difference)


COMPARES: dict[str, np.ufunc] = {
    "veq": np.equal,
    "vne": np.not_equal,
    "vlt": np.less,
    "vle": np.less_equal,
    "vgt": np.greater,
    "vge": np.greater_equal,
}

_EXACT: dict[str, np.ufunc] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "divfhp": np.divide,
    "mod": np.fmod,
    "sqrt": np.sqrt,
    "square": np.square,
    "ceil": np.ceil,
    "floor": np.floor,
    "nearbyint": np.rint,
}

_LIBM: dict[str, np.ufunc] = {
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "atan2": np.arctan2,
    "sinh": np.sinh,
    "cosh": np.cosh,
    "tanh": np.tanh,
    "asinh": np.arcsinh,
    "acosh": np.arccosh,
    "atanh": np.arctanh,
}


def _fma(x: Array, y: Array, z: Array, out: Array, wide: Array) -> None:
    """The f32 `fma`, computed in f64, which holds the product exactly."""
    np.multiply(x, y, wide, dtype=F64.dtype)
    np.add(wide, z, wide)
    convert(wide, out)


BUILDERS: dict[str, Chooser] = {
    **{name: plain(ufunc) for name, ufunc in (_EXACT | COMPARES).items()},
    **{name: _libm(ufunc) for name, ufunc in _LIBM.items()},
    **extremes.BUILDERS,
    "erf": erf,
    "fma": lambda element, _: Routine(_fma, (F64.dtype,)) if element == F32 else None,
    "ldexp": lambda *_: Routine(_ldexp, (F64.dtype,)),
    "log1p": _log1p,
    "powf": _power,
    "rec": lambda element, _: Routine(partial(np.divide, constant(1, element.dtype))),
    "round": lambda element, _: round_whole(element, RoundMode.ROUND),
    "rsqrt": lambda *_: Routine(_rsqrt),
    "sign": lambda *_: Routine(_sign, (I1.dtype, I1.dtype)),
}
