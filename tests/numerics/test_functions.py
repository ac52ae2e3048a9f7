"""Every function, in the reference and in the numpy backend's routines, against the oracles."""

import math
import operator
from fractions import Fraction

import mpmath
import numpy as np
import pytest
from numerics import oracle
from numerics.tiles import run, tile_routine
from support import accuracy
from support.accuracy import FUNCTION_CASES, assert_accurate, assert_same

from hfusion_py.numerics.elements import BF16, F16, F32, F64, I1, I8, I32
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.functions import FUNCTIONS, evaluate

pytestmark = pytest.mark.filterwarnings("error")


def check(name, element, operands, expected):
    assert_accurate(name, evaluate(name, *operands), expected, *operands)
    actual = run(tile_routine(name, element), operands, FUNCTIONS[name].result(element))
    assert_accurate(name, actual, expected, *operands)


def each(function, operands):
    return list(map(function, *map(oracle.to_python, operands)))


def thinned(operands, count):
    """Some `count` elements, at an odd step so that all low bits occur."""
    return [operand[:: len(operand) // count | 1] for operand in operands]


@pytest.mark.parametrize(("name", "element"), [c for c in FUNCTION_CASES if c[1].is_int], ids=str)
def test_integer_functions_against_python_ints(name, element):
    for operands in accuracy.operand_sets(name, element, count=500):
        operands = thinned(operands, 2000)
        numbers = each(oracle.on_ints(element.bits)[name], operands)
        check(name, element, operands, oracle.from_python(numbers, FUNCTIONS[name].result(element)))


# math.lgamma is too coarse to judge f64.
SWEEPS = [case for case in FUNCTION_CASES if case[1].is_float and case != ("lgamma", F64)]


@pytest.mark.parametrize(("name", "element"), SWEEPS, ids=str)
def test_float_functions_against_python_floats(name, element):
    function = FUNCTIONS[name]
    for operands in accuracy.operand_sets(name, element):
        operands = operands if function.arity == 1 else thinned(operands, 2000)
        numbers = each(oracle.ON_FLOATS[name], operands)
        expected = np.array(numbers) if function.is_compare else oracle.nearest(numbers, element)
        check(name, element, operands, expected)


@pytest.mark.parametrize("name", [name for name, row in FUNCTIONS.items() if not row.exact])
@pytest.mark.parametrize("element", [F32, F64], ids=str)
def test_inexact_functions_against_mpmath(name, element):
    def true_value(*numbers):
        rough = oracle.ON_FLOATS[name](*numbers)
        if not all(number and math.isfinite(number) for number in (*numbers, rough)):
            return rough
        with mpmath.workprec(120):
            return float(oracle.IN_MPMATH[name](*map(mpmath.mpf, numbers)))

    for operands in accuracy.operand_sets(name, element, count=200):
        check(name, element, operands, oracle.nearest(each(true_value, operands), element))


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div"])
@pytest.mark.parametrize("element", [F16, BF16, F32], ids=str)
def test_arithmetic_rounds_once(name, element):
    exact = getattr(operator, name.replace("div", "truediv"))
    rng = np.random.default_rng(0)
    x, y = (accuracy.random_bits(element, 1000, rng) for _ in range(2))
    usable = each(lambda a, b: math.isfinite(a + b) and a * b != 0, [x, y])
    operands = [x[usable], y[usable]]
    numbers = each(
        lambda a, b: oracle.round_exactly(exact(Fraction(a), Fraction(b)), element), operands
    )
    check(name, element, operands, oracle.from_python(numbers, element))


@pytest.mark.parametrize(
    ("name", "element"), [c for c in FUNCTION_CASES if FUNCTIONS[c[0]].arity == 2], ids=str
)
def test_commutative_rows_commute(name, element):
    x, y = accuracy.operand_sets(name, element, count=1)[0]
    if FUNCTIONS[name].commutative:
        assert_same(evaluate(name, x, y), evaluate(name, y, x), x, y)
    assert evaluate(name, x[:3, None], y[:2]).shape == (3, 2)


def test_a_result_is_a_fresh_array_even_of_scalars():
    for name, element in FUNCTION_CASES:
        value = np.ones((), element.dtype)
        operands = [np.array(True), value, value][-FUNCTIONS[name].arity :]
        result = evaluate(name, *operands)
        assert isinstance(result, np.ndarray) and result.flags.writeable
        assert (result.shape, result.dtype) == ((), FUNCTIONS[name].result(element).dtype)
        assert not np.shares_memory(result, value)
        assert evaluate(name, *operands[:-1], np.ones((0, 2), element.dtype)).shape == (0, 2)


@pytest.mark.parametrize(
    ("name", "element"), [("sqrt", I32), ("vand", F32), ("abs", I8), ("max_signed", F16)], ids=str
)
def test_a_function_refuses_the_other_kind_of_type(name, element):
    assert not FUNCTIONS[name].accepts(element)
    with pytest.raises(TypeError, match=f"{name} is not defined on {element}"):
        evaluate(name, *[np.ones(2, element.dtype)] * FUNCTIONS[name].arity)


def test_the_array_emitter_computes():
    emitter = ArrayEmitter()
    scaled = emitter.apply("mul", np.float32([1, -3]), emitter.constant(0.5, F32))
    assert emitter.cast(scaled, I8, CastRule()).tolist() == [0, -2]
    assert emitter.bitcast(scaled, I32)[0] == 0x3F000000
    assert emitter.element(emitter.apply("vlt", scaled, scaled)) == I1
