"""A row that does not fit a tile sums `exp(x - max)` in the same sweep as its maximum."""

import numpy as np
import pytest
from support.like_numpy import BACKENDS

import hfusion_py as hf


def softmax_denominator(x):
    return np.exp(x - x.max(-1, keepdims=True)).sum(-1)


@pytest.mark.parametrize("backend", [*BACKENDS, "ascendc-sim"])
def test_an_infinite_maximum_makes_the_sum_nan(backend):
    x = np.zeros((4, 300_000), np.float32)
    x[0, 7], x[1], x[2, 1:] = np.inf, -np.inf, -np.inf
    got = hf.jit(softmax_denominator, backend=backend)(x)
    np.testing.assert_allclose(got, [np.nan, np.nan, 1, 300_000], rtol=1e-6)
