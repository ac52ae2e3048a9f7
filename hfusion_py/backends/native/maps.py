"""The function table, as instructions."""

import operator
from collections.abc import Callable
from functools import partial

from hfusion_py.backends.native import exponentials, floats, integers, powers, trigonometry
from hfusion_py.backends.native.casts import narrow, widen
from hfusion_py.backends.native.ir import Value, select
from hfusion_py.numerics.elements import Element
from hfusion_py.numerics.emitter import RoundMode
from hfusion_py.numerics.functions import FUNCTIONS

Formula = Callable[..., Value]


def _intrinsic(name: str) -> Formula:
    return lambda x, *others: x.intrinsic(name, *others)


def _extreme(wins: Formula, merge_zeros: Formula, nan_wins: bool) -> Formula:
    def formula(x: Value, y: Value) -> Value:
        if x.known is not None:
            x, y = y, x
        # Neither a zero nor a NaN, so one comparison decides. But for Arm, LLVM makes that an
        # instruction in which a signalling NaN wins.
        if y.known and (nan_wins or not x.code.cpu.is_arm):
            return select(wins(y, x), y, x) if nan_wins else select(wins(x, y), x, y)
        keeps_x = wins(x, y) | floats.is_nan(x if nan_wins else y)
        merged = merge_zeros(x.as_ints(), y.as_ints()).as_floats()
        return select(x.equals(y), merged, select(keeps_x, x, y))

    return formula


_ON_BOTH: dict[str, Formula] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "sign": lambda x: select(x > 0, 1, select(x < 0, x.like(-1), 0)),
    "relu": lambda x: select(x <= 0, 0, x),
    "veq": Value.equals,
    "vne": Value.differs,
    "vlt": operator.lt,
    "vle": operator.le,
    "vgt": operator.gt,
    "vge": operator.ge,
}

ON_FLOATS: dict[str, Formula] = {
    **_ON_BOTH,
    "div": operator.truediv,
    "divfhp": operator.truediv,
    "rec": lambda x: 1 / x,
    "mod": floats.remainder,
    "fma": _intrinsic("fma"),
    "sqrt": _intrinsic("sqrt"),
    "rsqrt": lambda x: 1 / x.intrinsic("sqrt"),
    "square": lambda x: x * x,
    "negf": operator.neg,
    "abs": abs,
    "copysign": floats.copysign,
    "maxf": _extreme(operator.gt, operator.and_, nan_wins=True),
    "minf": _extreme(operator.lt, operator.or_, nan_wins=True),
    "maxnumf": _extreme(operator.gt, operator.and_, nan_wins=False),
    "minnumf": _extreme(operator.lt, operator.or_, nan_wins=False),
    "ceil": partial(floats.round_whole, mode=RoundMode.CEIL),
    "floor": partial(floats.round_whole, mode=RoundMode.FLOOR),
    "nearbyint": partial(floats.round_whole, mode=RoundMode.RINT),
    "round": partial(floats.round_whole, mode=RoundMode.ROUND),
    "ilogb": exponentials.ilogb,
    "exp": exponentials.exp,
    "exp2": exponentials.exp2,
    "expm1": exponentials.expm1,
    "log": exponentials.log,
    "log2": partial(exponentials.log, base=2),
    "log10": partial(exponentials.log, base=10),
    "log1p": exponentials.log1p,
    "powf": powers.power,
    "ldexp": exponentials.ldexp,
    "sin": trigonometry.sin,
    "cos": trigonometry.cos,
    "tan": trigonometry.tan,
    "asin": trigonometry.asin,
    "acos": trigonometry.acos,
    "atan": trigonometry.atan,
    "atan2": trigonometry.atan2,
    "sinh": exponentials.sinh,
    "cosh": exponentials.cosh,
    "tanh": exponentials.tanh,
    "asinh": exponentials.asinh,
    "acosh": exponentials.acosh,
    "atanh": exponentials.atanh,
    "erf": exponentials.erf,
    "lgamma": partial(floats.libm, "lgamma"),
}

ON_INTS: dict[str, Formula] = {
    **_ON_BOTH,
    "div": integers.divide,
    "rec": lambda x: select(x.equals(0), -1, select(abs(x).equals(1), x, 0)),
    "mod": integers.remainder,
    "absi": abs,
    "max_signed": _intrinsic("smax"),
    "min_signed": _intrinsic("smin"),
    "max_unsigned": _intrinsic("umax"),
    "min_unsigned": _intrinsic("umin"),
    "div_unsigned": partial(integers.divide, unsigned=True),
    "floordivsi": integers.floor_divide,
    "ceildivsi": integers.ceil_divide,
    "ceildivui": partial(integers.ceil_divide, unsigned=True),
    "modui": partial(integers.remainder, unsigned=True),
    "powi": integers.power,
    "gcd": integers.gcd,
    "vnot": operator.invert,
    "vand": operator.and_,
    "vor": operator.or_,
    "vxor": operator.xor,
    "shli": partial(integers.shift, "shl"),
    "shrsi": partial(integers.shift, "ashr"),
    "shrui": partial(integers.shift, "lshr"),
    "vult": Value.below,
    "vule": lambda x, y: x.apply("vule", y),
    "vugt": lambda x, y: y.below(x),
    "vuge": lambda x, y: y.apply("vule", x),
}

_ON_BOOLS = {"add": "vor", "mul": "vand", "vand": "vand", "vor": "vor", "vxor": "vxor"}
"""The functions that are one bitwise instruction on i1. The others go through bytes."""


def has_formula(function: str, element: Element) -> bool:
    return function == "select" or function in (ON_FLOATS if element.is_float else ON_INTS)


def apply(function: str, element: Element, *operands: Value) -> Value:
    if function == "select":
        return select(*operands)
    if element.is_float:
        result = ON_FLOATS[function](*(widen(operand, element) for operand in operands))
        return result if FUNCTIONS[function].is_compare else narrow(result, element)
    if not element.is_bool:
        return ON_INTS[function](*operands)
    if function in _ON_BOOLS:
        return ON_INTS[_ON_BOOLS[function]](*operands)
    return ON_INTS[function](*(x.resize(8, unsigned=True) for x in operands)).resize(1)
