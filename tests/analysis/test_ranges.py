"""Ascend's casts saturate, and are used bare only where the range analysis rules overflow out."""

import operator
from itertools import product

import numpy as np
import pytest

import hfusion_py as hf

BOUNDS = [(0, 11), (100, 120), (-120, -100)]


@pytest.mark.parametrize(("first", "second"), list(product(BOUNDS, repeat=2)))
@pytest.mark.parametrize("function", [operator.add, operator.sub, operator.mul])
def test_a_bounded_integer_still_wraps(function, first, second):
    def narrowed(x, y):
        return function(x.clip(*first), y.clip(*second)).astype(np.int8)

    x, y = np.meshgrid(*[np.int32([-500, -110, 1, 110, 500])] * 2)
    got = hf.jit(narrowed, backend="numpy", target="ascend910b")(x, y)
    np.testing.assert_array_equal(got, narrowed(x, y))
