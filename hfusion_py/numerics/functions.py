"""The function table: the one meaning of every element-wise function.

A float function is computed in f64 and rounded once to the element type. For add, sub, mul, div
and sqrt that equals rounding the exact result, since f64 has over twice the digits of the others.
An integer function reads i1 as 0 or 1 and keeps the low bit of its result.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial

import numpy as np

from hfusion_py.numerics import floats, integers
from hfusion_py.numerics.casts import round_float, round_whole
from hfusion_py.numerics.elements import BY_DTYPE, I1, Array, Element
from hfusion_py.numerics.emitter import RoundMode
from hfusion_py.numerics.integers import unsigned

Formula = Callable[..., Array]


@dataclass(frozen=True)
class Function:
    """A row of the table. It accepts the kinds of element for which it has a formula."""

    name: str
    arity: int
    summary: str
    on_floats: Formula | None = None
    on_ints: Formula | None = None
    _: KW_ONLY
    on_bools: Formula | None = None  # where the low bit of `on_ints` is not the meaning
    exact: bool = True  # every CPU backend gives the same bits
    commutative: bool = False
    is_compare: bool = False
    cost: int = 1  # relative time per element

    def accepts(self, element: Element) -> bool:
        """Whether the operands (for select: the two values) may have this type."""
        return (self.on_ints if element.is_int else self.on_floats) is not None

    def result(self, element: Element) -> Element:
        return I1 if self.is_compare else element


def _libm(name: str, summary: str, formula: Formula, arity: int = 1) -> Function:
    return Function(name, arity, summary, formula, exact=False, cost=8)


def _symmetric(
    name: str, summary: str, on_floats: Formula | None = None, on_ints: Formula | None = None
) -> Function:
    return Function(name, 2, summary, on_floats, on_ints, commutative=True)


def _on_ints(name: str, summary: str, formula: Formula, cost: int = 1) -> Function:
    return Function(name, 2, summary, on_ints=formula, cost=cost)


def _compare(name: str, summary: str, test: Formula, commutative: bool = False) -> Function:
    return Function(name, 2, summary, test, test, is_compare=True, commutative=commutative)


def _compare_unsigned(name: str, summary: str, test: Formula) -> Function:
    return Function(name, 2, summary, on_ints=unsigned(test), is_compare=True)


_ROWS = (
    # Arithmetic
    Function("add", 2, "x + y; or on i1", np.add, np.add, on_bools=np.logical_or, commutative=True),
    Function("sub", 2, "x - y; xor on i1", np.subtract, np.subtract),
    _symmetric("mul", "x * y; and on i1", np.multiply, np.multiply),
    Function("div", 2, "x / y; integers round toward zero", np.divide, integers.divide, cost=2),
    Function("divfhp", 2, "x / y", np.divide, cost=2),
    Function("rec", 1, "1 / x, as `div` gives it", np.reciprocal, integers.reciprocal, cost=2),
    Function("mod", 2, "Remainder with the sign of x", np.fmod, integers.remainder, cost=8),
    Function("sqrt", 1, "Square root", np.sqrt, cost=2),
    Function("rsqrt", 1, "1 / sqrt(x)", lambda x: 1 / np.sqrt(x), exact=False, cost=2),
    Function("fma", 3, "x * y + z, with no rounding between", floats.multiply_add, exact=False),
    Function("square", 1, "x * x", np.square),
    # Signs
    Function("negf", 1, "-x", np.negative),
    Function("abs", 1, "Absolute value", np.abs),
    Function("absi", 1, "Absolute value; the most negative value stays", on_ints=np.abs),
    Function("copysign", 2, "The magnitude of x with the sign of y", np.copysign),
    Function("sign", 1, "-1, 0 or 1; NaN and -0.0 give +0", floats.sign, np.sign),
    Function(
        "relu",
        1,
        "max(x, 0); NaN stays, -0.0 gives +0.0",
        lambda x: floats.maximum(x, np.zeros(())),
        lambda x: np.maximum(x, 0),
    ),
    # Extremes
    _symmetric("maxf", "The greater; NaN wins, -0.0 < +0.0", floats.maximum),
    _symmetric("minf", "The lesser; NaN wins, -0.0 < +0.0", floats.minimum),
    _symmetric("maxnumf", "The greater; a lone NaN loses, -0.0 < +0.0", floats.maximum_number),
    _symmetric("minnumf", "The lesser; a lone NaN loses, -0.0 < +0.0", floats.minimum_number),
    _symmetric("max_signed", "The greater", on_ints=np.maximum),
    _symmetric("min_signed", "The lesser", on_ints=np.minimum),
    _symmetric("max_unsigned", "The greater, unsigned", on_ints=unsigned(np.maximum)),
    _symmetric("min_unsigned", "The lesser, unsigned", on_ints=unsigned(np.minimum)),
    # Whole numbers
    Function("ceil", 1, "Round toward +inf", np.ceil),
    Function("floor", 1, "Round toward -inf", np.floor),
    Function("nearbyint", 1, "Round to nearest, ties to even", np.rint),
    Function(
        "round", 1, "Round to nearest, ties away from 0", partial(round_whole, mode=RoundMode.ROUND)
    ),
    Function("ilogb", 1, "floor(log2(abs(x))) as a float; 0 gives -inf", floats.ilogb, cost=2),
    # Transcendentals
    _libm("exp", "e^x", np.exp),
    _libm("exp2", "2^x", np.exp2),
    _libm("expm1", "e^x - 1", np.expm1),
    _libm("log", "Natural logarithm", np.log),
    _libm("log2", "Base-2 logarithm", np.log2),
    _libm("log10", "Base-10 logarithm", np.log10),
    _libm("log1p", "log(1 + x)", np.log1p),
    _libm("powf", "x^y as in C: x^0 and 1^y are 1, even for NaN", floats.power, arity=2),
    _libm("ldexp", "x * 2^y; y need not be whole", floats.ldexp, arity=2),
    _libm("sin", "Sine", np.sin),
    _libm("cos", "Cosine", np.cos),
    _libm("tan", "Tangent", np.tan),
    _libm("asin", "Inverse sine", np.arcsin),
    _libm("acos", "Inverse cosine", np.arccos),
    _libm("atan", "Inverse tangent", np.arctan),
    _libm("atan2", "Inverse tangent of x / y, in the quadrant of both", np.arctan2, arity=2),
    _libm("sinh", "Hyperbolic sine", np.sinh),
    _libm("cosh", "Hyperbolic cosine", np.cosh),
    _libm("tanh", "Hyperbolic tangent", np.tanh),
    _libm("asinh", "Inverse hyperbolic sine", np.arcsinh),
    _libm("acosh", "Inverse hyperbolic cosine", np.arccosh),
    _libm("atanh", "Inverse hyperbolic tangent", np.arctanh),
    _libm("erf", "Error function", floats.erf),
    _libm("lgamma", "log(abs(gamma(x)))", floats.lgamma),
    # Integer division and powers
    _on_ints("div_unsigned", "x / y, unsigned", unsigned(integers.floor_divide), cost=8),
    _on_ints("floordivsi", "x / y, rounded toward -inf", integers.floor_divide, cost=8),
    _on_ints("ceildivsi", "x / y, rounded toward +inf", integers.ceil_divide, cost=8),
    _on_ints("ceildivui", "x / y, unsigned, rounded up", unsigned(integers.ceil_divide), cost=8),
    _on_ints("modui", "Remainder, unsigned", unsigned(integers.remainder), cost=8),
    _on_ints("powi", "x^y; for y < 0 it is 0 unless x is 1 or -1", integers.power, cost=8),
    _on_ints("gcd", "Greatest common divisor of the magnitudes; gcd(0, 0) is 0", np.gcd, cost=8),
    # Bits
    Function("vnot", 1, "Flip every bit", on_ints=np.invert),
    _symmetric("vand", "Bitwise and", on_ints=np.bitwise_and),
    _symmetric("vor", "Bitwise or", on_ints=np.bitwise_or),
    _symmetric("vxor", "Bitwise exclusive or", on_ints=np.bitwise_xor),
    _on_ints("shli", "Shift left", integers.shift_left),
    _on_ints("shrsi", "Shift right, filling with the sign", integers.shift_right),
    _on_ints("shrui", "Shift right, filling with zeros", unsigned(integers.shift_right)),
    # Compare and select
    _compare("veq", "x == y; -0.0 equals +0.0", np.equal, commutative=True),
    _compare("vne", "x != y; the only compare that a NaN passes", np.not_equal, commutative=True),
    _compare("vlt", "x < y", np.less),
    _compare("vle", "x <= y", np.less_equal),
    _compare("vgt", "x > y", np.greater),
    _compare("vge", "x >= y", np.greater_equal),
    _compare_unsigned("vult", "x < y, unsigned", np.less),
    _compare_unsigned("vule", "x <= y, unsigned", np.less_equal),
    _compare_unsigned("vugt", "x > y, unsigned", np.greater),
    _compare_unsigned("vuge", "x >= y, unsigned", np.greater_equal),
    Function("select", 3, "y where the i1 x is true, else z", np.where, np.where, cost=2),
)

FUNCTIONS: dict[str, Function] = {row.name: row for row in _ROWS}


def evaluate(name: str, *arrays: Array) -> Array:
    """Applies a function to arrays that broadcast together. The result is a fresh array."""
    function = FUNCTIONS[name]
    element = BY_DTYPE[arrays[-1].dtype]
    formula = function.on_ints if element.is_int else function.on_floats
    if formula is None:
        raise TypeError(f"{name} is not defined on {element}")
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    # Flat and contiguous: numpy turns 0-d results into scalars, and picks its loops by stride.
    operands = [np.broadcast_to(array, shape).ravel() for array in arrays]
    with np.errstate(all="ignore"):
        if name == "select":  # moves bits, so that a NaN keeps its payload
            result = formula(*operands)
        elif element.is_float:
            result = formula(*(operand.astype(np.float64) for operand in operands))
            result = result if function.is_compare else round_float(result, element)
        elif element.is_bool:
            formula = function.on_bools or formula
            result = formula(*(operand.astype(np.int8) for operand in operands)) & 1
        else:
            result = formula(*operands)
    return result.astype(function.result(element).dtype, copy=False).reshape(shape)
