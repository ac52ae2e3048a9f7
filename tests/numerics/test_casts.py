"""Casts against exact arithmetic."""

import math

import numpy as np
import pytest
from numerics import oracle
from numerics.tiles import run
from support import accuracy
from support.accuracy import TYPE_PAIRS, assert_same

from hfusion_py.backends.numpy.routines import cast_routine
from hfusion_py.numerics.casts import bitcast, cast, cast_fault, scalar
from hfusion_py.numerics.elements import (
    BF16,
    F8E4M3FN,
    F8E5M2,
    F16,
    F32,
    F64,
    I1,
    I8,
    I16,
    I32,
    I64,
)
from hfusion_py.numerics.emitter import CastRule, RoundMode

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(("source", "to"), TYPE_PAIRS, ids=str)
def test_cast_against_fractions(source, to):
    rng = np.random.default_rng(0)
    for rule in accuracy.cast_rules(source, to):
        samples = [rng.permutation(x)[:100] for x in accuracy.cast_inputs(source, count=200)]
        x = np.concatenate([accuracy.special_values(source), *samples])
        numbers = [oracle.cast(number, source, to, rule) for number in oracle.to_python(x)]
        expected = oracle.from_python(numbers, to)
        assert_same(cast(x, to, rule), expected, x)
        assert_same(run(cast_routine(source, to, rule), [x], to), expected, x)


@pytest.mark.parametrize(
    ("number", "source", "to", "expected"),
    [
        (1 + 2**-8 + 2**-40, F64, BF16, 1 + 2**-7),
        (1 + 2**-11 + 2**-40, F64, F16, 1 + 2**-10),
        (1 + 2**-4 + 2**-40, F64, F8E4M3FN, 1 + 2**-3),
        (2**60 + 2**36 + 1, I64, F32, 2**60 + 2**37),
        (2**60 + 2**52 + 1, I64, BF16, 2**60 + 2**53),
        (2**30 + 2**22 + 1, I32, BF16, 2**30 + 2**23),
    ],
    ids=str,
)
def test_a_value_just_past_a_tie_rounds_up(number, source, to, expected):
    assert float(cast(np.array(number, source.dtype), to, CastRule())) == expected
    assert float(scalar(number, to)) == expected


@pytest.mark.parametrize(
    ("number", "element", "expected"),
    [
        (200, I8, -56),
        (-1, I1, True),
        (2, I1, False),
        (2**64 - 1, I64, -1),
        (2**100 + 2**76 + 1, F32, 2**100 + 2**77),
        (-(10**400), F64, -math.inf),
        (65520.0, F16, math.inf),
        (464.0, F8E4M3FN, 448),
    ],
    ids=lambda value: str(value)[:12],
)
def test_scalar(number, element, expected):
    value = scalar(number, element)
    assert (value.shape, value.dtype, value.item()) == ((), element.dtype, expected)


def test_faults():
    odd = CastRule(RoundMode.ODD)
    assert "go through f32" in cast_fault(F16, BF16, CastRule())
    assert "go through f32" in cast_fault(F8E5M2, F8E4M3FN, CastRule())
    assert "odd" in cast_fault(F32, I32, odd)
    for source, to in ((F32, F16), (F16, F16), (I32, F32), (I32, I8), (F32, I1)):
        assert cast_fault(source, to, odd) is None


def test_results_are_fresh_and_keep_their_shape():
    for x in (np.int16([[1, 2], [3, 4]]).T, np.array(5, np.int16), np.zeros((0, 3), np.int16)):
        for result in (cast(x, I16, CastRule()), bitcast(bitcast(x, BF16), I16)):
            assert_same(result, x)
            assert not np.shares_memory(result, x)
