"""What `fast_math` may change, and what it must keep."""

import math
import pickle

import numpy as np
import pytest
from support.like_numpy import BF16

import hfusion_py as hf

RUNS = [("numpy", "cpu"), ("native", "cpu"), ("numpy", "ascend910b")]
RNG = np.random.default_rng(0)


def fast(function, run=("native", "cpu")):
    return hf.jit(function, backend=run[0], target=run[1], fast_math=True)


def ops(function, *specs, fast_math):
    (kernel,) = hf.explain(hf.jit(function).trace(*specs), fast_math=fast_math).to_dict()["kernels"]
    return kernel["ops"]


def test_it_is_off_by_default_and_then_turns_powers_and_shared_divisions_into_products():
    def function(x, y, z):
        return x**5 / y / z

    specs = "f32[8, 64]", "f32[8, 1]", "f32[8, 64]"
    assert ops(function, *specs, fast_math=False) == ["powf", "div", "div"]
    assert sorted(ops(function, *specs, fast_math=True)) == ["div"] * 2 + ["mul"] * 4


@pytest.mark.parametrize("run", RUNS, ids="-".join)
def test_nothing_rounds_between_16_bit_ops_but_a_cast_still_does(run):
    x, y = RNG.standard_normal((2, 1000)).astype(BF16)
    a, b = x.astype(np.float32), y.astype(np.float32)
    assert np.array_equal(fast(lambda x, y: x * y - x, run)(x, y), (a * b - a).astype(BF16))
    through = fast(lambda a: (a * a).astype(BF16).astype(np.float32), run)
    assert np.array_equal(through(a), (a * a).astype(BF16).astype(np.float32))


@pytest.mark.parametrize("run", RUNS, ids="-".join)
@pytest.mark.parametrize("columns", [100, 300_000])
def test_masks_nan_and_infinity_still_work(run, columns):
    def softmax(x):
        e = np.exp(x * 0.5 - (x * 0.5).max(-1, keepdims=True))
        return e / e.sum(-1, keepdims=True)

    x = RNG.standard_normal((3, columns), np.float32)
    x[0, 1::2], x[1, 5], x[2, 7] = -np.inf, np.nan, np.inf
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(fast(softmax, run)(x), softmax(x.astype(np.float64)), 1e-5)


@pytest.mark.parametrize(
    ("function", "exact"), [(np.exp, math.exp), (np.tanh, math.tanh), (hf.erf, math.erf)]
)
def test_native_functions_are_good_to_2e_6(function, exact):
    sizes = np.concatenate([np.linspace(0, 9, 50_000), np.geomspace(1e-30, 87, 20_000)])
    x = np.concatenate([sizes, -sizes, [np.inf, -np.inf, np.nan]]).astype(np.float32)
    got = pickle.loads(
        pickle.dumps(hf.compile(hf.jit(lambda x: function(x)).trace(x), fast_math=True))
    )(x)
    np.testing.assert_allclose(got, [exact(one) for one in x.tolist()], 2e-6)
    assert not np.array_equal(got, hf.jit(lambda x: function(x))(x), equal_nan=True)
