"""A small top-k is compiled as a reduction, and gives what numpy's stable sort does."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import hfusion_py as hf

SPECIAL = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0]


@pytest.fixture(autouse=True)
def no_fallback(monkeypatch):
    monkeypatch.delattr("hfusion_py.backends.numpy.compile_launch")


def rows_with_ties(dtype, columns):
    random = np.random.default_rng(columns)
    if dtype in (np.int8, np.int32):
        choices = [np.iinfo(dtype).min, np.iinfo(dtype).max, *range(-9, 9)]
    else:
        choices = [0, 0, 0, 1] if dtype is bool else [*SPECIAL, *random.standard_normal(20)]
    x = random.choice(choices, (9, columns)).astype(dtype)
    x[0], x[1], x[2] = choices[0], choices[1], np.sort(x[2].astype(float))
    return x


@pytest.mark.parametrize("dtype", [np.float32, np.float16, bfloat16, np.int32, np.int8, bool])
@pytest.mark.parametrize(
    ("columns", "k"), [(5, 2), (64, 8), (77, 3), (13, 12), (300, 16), (70, 20)]
)
@pytest.mark.parametrize("takes_last", [False, True])
def test_positions_and_values(dtype, columns, k, takes_last):
    x, part = rows_with_ties(dtype, columns), slice(-k, None) if takes_last else slice(k)
    top = hf.jit(lambda x: (np.argsort(x, stable=True)[:, part], np.sort(x)[:, part]))
    positions, values = top(x)
    wanted = np.argsort(x.astype(float), stable=True)[:, part]
    np.testing.assert_array_equal(positions, wanted)
    assert values.tobytes() == np.take_along_axis(x, wanted, 1).tobytes()


def test_the_widest():
    x = rows_with_ties(np.float32, 1000)
    top = hf.jit(lambda x: np.argsort(x, stable=True)[:, -50:])
    np.testing.assert_array_equal(top(x), np.argsort(x, stable=True)[:, -50:])


@pytest.mark.parametrize("shape", [(1, 128), (700, 60), (100_003,), (40, 50, 3)])
def test_a_gate_of_experts(cpu, shape):
    axis = min(len(shape) - 1, 1)

    def gate(x):
        weights = x / np.abs(x).max(axis, keepdims=True)
        best = np.argsort(-weights, axis, stable=True)[(slice(None),) * axis + (slice(6),)]
        return np.take_along_axis(weights, best, axis), best

    x = np.random.default_rng(1).standard_normal(shape, np.float32)
    for got, want in zip(hf.jit(gate)(x), gate(x), strict=True):
        np.testing.assert_array_equal(got, want)
