"""Functions of i1, on masks; and `select`."""

import numpy as np

from hfusion_py.dialect import vec
from hfusion_py.lowering.ascend import words
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.numerics.elements import F16, I8, I32, I64
from hfusion_py.numerics.emitter import RoundMode
from hfusion_py.numerics.functions import evaluate
from hfusion_py.numerics.terms import select
from hfusion_py.targets.instructions import Form

_BOTH = np.array([False, True])


def logic(function: str, x: Lanes, y: Lanes | None = None) -> Lanes:
    """Builds any function of one or two masks from And, Or, Xor and Not, by its truth table."""
    if y is None:
        return _of_one(x, *evaluate(function, _BOTH))
    if x.constant is not None:
        return _of_one(y, *evaluate(function, x.constant, _BOTH))
    if y.constant is not None:
        return _of_one(x, *evaluate(function, _BOTH, y.constant))
    table = evaluate(function, _BOTH[:, None], _BOTH)
    if np.array_equal(table[0], table[1]):
        return _of_one(y, *table[0])
    if np.array_equal(table[:, 0], table[:, 1]):
        return _of_one(x, *table[:, 0])
    if table.sum() == 2:
        return _not(x.call("vxor", y)) if table[0, 0] else x.call("vxor", y)
    # One pair of inputs differs from the other three.
    is_and = table.sum() == 1
    ((x_there, y_there),) = np.argwhere(table == is_and)
    left, right = (v if there == is_and else _not(v) for v, there in ((x, x_there), (y, y_there)))
    return left.call("vand" if is_and else "vor", right)


def _of_one(x: Lanes, if_false: bool, if_true: bool) -> Lanes:
    if if_false == if_true:
        return x.like(int(if_true))
    return x if if_true else _not(x)


def _negated(mask: Lanes) -> Lanes | None:
    op = mask.value.owner
    is_not = isinstance(op, vec.MapOp) and op.function == "vnot"
    return Lanes(mask.builder, op.operands[0]) if isinstance(op, vec.MapOp) and is_not else None


def _not(mask: Lanes) -> Lanes:
    return _negated(mask) or mask.call("vnot")


def selection(condition: Lanes, chosen: Lanes, otherwise: Lanes) -> Lanes:
    builder, element = condition.builder, chosen.element
    if condition.constant is not None:
        return chosen if condition.constant else otherwise
    if chosen == otherwise:
        return chosen
    # Select takes a scalar only on the false side, and negating a mask costs next to nothing.
    scalars = [x.shape is vec.Shape.SCALAR for x in (chosen, otherwise)]
    if scalars[0] != scalars[1] and builder.has("select", element, Form.SCALAR_LAST):
        if scalars[0]:
            return selection(_not(condition), otherwise, chosen)
    elif opposite := _negated(condition):
        return selection(opposite, otherwise, chosen)
    if element.is_bool:
        return (condition & chosen) | (~condition & otherwise)
    if builder.has("select", element):
        return builder.call("select", condition, chosen, otherwise)
    if element == I8:
        return select(condition, chosen.to(F16), otherwise.to(F16)).to(
            I8, RoundMode.TRUNC, saturate=True
        )
    if all(x.constant is not None and abs(int(x.constant)) < 2**31 for x in (chosen, otherwise)):
        return select(condition, chosen.to(I32), otherwise.to(I32)).to(I64)
    return words.apply("select", condition, chosen, otherwise)
