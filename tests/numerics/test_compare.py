import numpy as np
import pytest
from support.accuracy import assert_accurate

from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.compare import default_tolerance, same_bits, ulp_distance
from hfusion_py.numerics.elements import ELEMENTS, F32, I32

pytestmark = pytest.mark.filterwarnings("error")

FLOATS = [element for element in ELEMENTS.values() if element.is_float]


@pytest.mark.parametrize("element", FLOATS, ids=str)
def test_ulp_distance(element):
    def step(number, count):
        bits = scalar(number, element).view(element.unsigned_dtype).reshape(1)
        return (bits + count).view(element.dtype)

    assert ulp_distance(step(1.0, 0), step(1.0, 3)) == 3
    assert ulp_distance(step(-0.0, 1), step(0.0, 2)) == 3
    assert ulp_distance(step(-0.0, 0), step(0.0, 0)) == 0
    assert ulp_distance(step(np.nan, 0), step(-np.nan, 0)) == 0
    assert ulp_distance(step(np.nan, 0), step(1.0, 0)) == np.inf


def test_distance_across_the_whole_range_does_not_wrap():
    assert ulp_distance(np.array(-(2**63)), np.array(2**63 - 1)) == 2.0**64
    assert ulp_distance(np.array(-np.inf), np.array(np.inf)) > 2.0**63


def test_same_bits():
    assert same_bits(np.float32([np.nan, 1]), np.float32([-np.nan, 1]))
    assert not same_bits(np.float32([0.0]), np.float32([-0.0]))
    assert not same_bits(np.float32([0]), np.int32([0]))
    assert not same_bits(np.float32([0]), np.float32([0, 0]))


@pytest.mark.parametrize("element", FLOATS, ids=str)
def test_the_default_tolerance_admits_a_last_place(element):
    next_up = (scalar(1, element).view(element.unsigned_dtype) + 1).view(element.dtype)
    assert float(next_up) - 1 <= default_tolerance(element).rtol <= 0.25
    assert default_tolerance(I32) == (0, 0)


@pytest.mark.parametrize(
    ("name", "actual", "expected"),
    [
        ("exp", 1 + 5 * 2**-23, 1),
        ("add", 1 + 2**-23, 1),
        ("sin", 0.0, -0.0),
        ("relu", -0.0, 0.0),
        ("log", np.nan, 1),
        ("lgamma", 2**-19, 0),
    ],
)
def test_the_accuracy_check_catches(name, actual, expected):
    with pytest.raises(AssertionError, match="1 of 1 wrong"):
        assert_accurate(name, np.array([actual], F32.dtype), np.array([expected], F32.dtype))
