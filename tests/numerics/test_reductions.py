import functools

import numpy as np
import pytest
from support import accuracy
from support.accuracy import FUNCTION_CASES, assert_same

from hfusion_py.numerics.elements import BF16, F8E5M2, F16, F32, F64, I8
from hfusion_py.numerics.functions import evaluate
from hfusion_py.numerics.reductions import REDUCERS, accumulator, identity, reduce

pytestmark = pytest.mark.filterwarnings("error")

CASES = [case for case in FUNCTION_CASES if case[0] in REDUCERS]


@pytest.mark.parametrize(("name", "element"), CASES, ids=str)
def test_the_identity_changes_nothing(name, element):
    values = accuracy.special_values(element)
    if name == "add" and element.is_float:
        values = np.delete(values, 1)  # -0.0
    assert_same(evaluate(name, values, identity(name, element)), values, values)
    empty = reduce(name, np.zeros((2, 0), element.dtype), (1,))
    assert_same(empty, np.full(2, identity(name, accumulator(name, element))))


@pytest.mark.parametrize(("name", "element"), CASES, ids=str)
def test_reduce_equals_combining_in_turn(name, element):
    rng = np.random.default_rng(0)
    values = accuracy.special_values(element)
    if name in ("add", "mul") and element.is_float:  # values that no order rounds
        values = np.array([1, -1, 2, 0.5], element.dtype)
    array = rng.choice(values, (3, 20, 3))
    held = array.astype(accumulator(name, element).dtype)
    parts = [held[i, :, k] for i in range(3) for k in range(3)]
    assert_same(
        reduce(name, array, (0, 2)), functools.reduce(functools.partial(evaluate, name), parts)
    )


def test_only_rounding_reductions_of_narrow_floats_widen():
    assert {accumulator(name, e) for name in ("add", "mul") for e in (F16, BF16, F8E5M2)} == {F32}
    assert [accumulator(*case) for case in (("maxf", F16), ("add", I8), ("add", F64))] == [
        F16,
        I8,
        F64,
    ]


@pytest.mark.parametrize("element", [F16, F32, F64], ids=str)
def test_a_long_column_sum_is_accurate(element):
    column = np.full((1_000_003, 2), 0.1, element.dtype)
    total = reduce("add", column, (0,))
    expected = float(column[0, 0]) * len(column)
    np.testing.assert_allclose(total, expected, rtol=4 * np.finfo(total.dtype).eps)
