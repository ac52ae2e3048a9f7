"""The operators of recipes mean the same over every emitter."""

import numpy as np
import pytest

from hfusion_py.backends.native.ir import Value as LlvmValue
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.terms import Operators, Term, select


@pytest.mark.parametrize(
    ("recipe", "expected"),
    [
        (lambda x: x >> 1, [-4, 1]),
        (lambda x: x.apply("shrui", 28), [15, 0]),
        (lambda x: x / 2, [-3, 1]),
        (lambda x: x % 2, [-1, 1]),
        (lambda x: 1 - abs(-x), [-6, -2]),
        (lambda x: x.at_least(-1).at_most(2), [-1, 2]),
        (lambda x: x.polynomial([1, 10, 100]), [4831, 931]),
        (lambda x: select(x < 0, 0, x).unless(x.equals(3), 9), [0, 9]),
    ],
)
def test_what_the_operators_mean(recipe, expected):
    assert recipe(Term(ArrayEmitter(), np.int32([-7, 3]))).value.tolist() == expected


@pytest.mark.parametrize("kind", [Term, Lanes, LlvmValue])
def test_no_target_redefines_an_operator(kind):
    assert issubclass(kind, Operators)
    for name, defined in vars(Operators).items():
        if name.startswith("__") and callable(defined):
            assert getattr(kind, name) is defined, name
