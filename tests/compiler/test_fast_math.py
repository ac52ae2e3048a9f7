"""What `fast_math` may change, and what it must keep."""

import math
import pickle

import numpy as np
import pytest
from support.like_numpy import BF16
from xdsl.dialects.builtin import UnitAttr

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
        return x**5 / np.sqrt(y) / z

    specs = "f32[8, 64]", "f32[8, 1]", "f32[8, 64]"
    assert ops(function, *specs, fast_math=False) == ["powf", "sqrt", "div", "div"]
    assert sorted(ops(function, *specs, fast_math=True)) == ["div"] * 2 + ["mul"] * 4 + ["sqrt"]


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


def shifted_exp(z, top):
    e = np.exp(z - top)
    return e / e.sum(-1, keepdims=True)


MASKED = {
    "divided": lambda x: shifted_exp(x / 0.7, (x / 0.7).max(-1, keepdims=True)),
    "scaled": lambda x: shifted_exp(x * 0.3, (x * 0.3).max(-1, keepdims=True)),
    "scaled_maximum": lambda x: shifted_exp(x * 0.3, x.max(-1, keepdims=True) * 0.3),
    "two_kernels": lambda x: np.exp(x * 0.3 + x - (x * 0.3 + x).max(0) - (x * 0).max(1)[:, None]),
}


@pytest.mark.parametrize("run", RUNS, ids="-".join)
@pytest.mark.parametrize("name", MASKED)
@pytest.mark.parametrize(("dtype", "columns"), [("f4", 100), ("f4", 70_000), (BF16, 100)])
def test_a_row_under_a_huge_finite_mask_has_a_finite_softmax(run, name, dtype, columns):
    x = RNG.standard_normal((4, columns))
    x[0], x[1, 9:], x[2], x[:, 3] = -1e30, -3e29, -1.1e10, -7e29
    x, function = x.astype(dtype), MASKED[name]
    want = hf.jit(function, backend="reference")(x).astype("f4")
    got = fast(function, run)(x).astype("f4")
    np.testing.assert_allclose(got, want, 1e-4 if dtype == "f4" else 5e-2)


@pytest.mark.parametrize("run", RUNS, ids="-".join)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_tiny_or_huge_divisor_gives_the_quotient(run, dtype):
    if dtype == "f8" and run[1] != "cpu":
        pytest.skip("Ascend has no f64")
    info = np.finfo(dtype)
    divisors = np.array([[info.smallest_subnormal * 4], [info.tiny / 8], [info.max], [3]], dtype)
    x = divisors * np.resize([0, 1, 0.5, -0.25], 64).astype(dtype)

    def function(x, d):
        return x / d, x / np.abs(x).max(-1, keepdims=True), x[:2] / divisors[1, 0]

    for got, want in zip(fast(function, run)(x, divisors), function(x, divisors), strict=True):
        np.testing.assert_array_equal(got, want)


def test_norms_and_softmax_still_multiply_by_a_reciprocal():
    def full_divisions(function):
        module = hf.jit(function).trace("f32[8, ?]")
        module.attributes["hfusion.fast_math"] = UnitAttr()
        text = hf.to_text(hf.run_passes(module, "lower-to-cpu"))
        return sum("vec.map div" in line and "full>" in line for line in text.splitlines())

    assert not full_divisions(MASKED["scaled"])
    assert not full_divisions(lambda x: x / (np.sqrt((x * x).sum(-1, keepdims=True)) + 1e-6))
    assert full_divisions(lambda x: x / x.sum(-1, keepdims=True))


@pytest.mark.parametrize("run", RUNS, ids="-".join)
@pytest.mark.parametrize("dtype", ["f4", BF16])
def test_a_difference_that_is_zero_has_a_root(run, dtype):
    x = RNG.uniform(1, 9, 200).astype(dtype)
    got = fast(lambda x, y, z: np.sqrt(x * y - z), run)(x, x, x * x)
    assert not got.astype("f4").any()


@pytest.mark.parametrize("run", RUNS, ids="-".join)
@pytest.mark.parametrize("dtype", ["f4", "f2", BF16])
def test_a_comparison_sees_its_operands_as_they_are_written(run, dtype):
    x, y = RNG.uniform(1, 9, (2, 8, 200)).astype(dtype)
    assert fast(lambda x, y, z: x * y + x == z, run)(x, y, x * y + x).all()
    is_top = fast(lambda x, y: x * y == (x * y).max(-1, keepdims=True), run)(x, y)
    assert np.array_equal(is_top, x * y == (x * y).max(-1, keepdims=True))


@pytest.mark.parametrize("backend", ["native", "ascendc-sim"])
def test_cheaper_functions_are_finite_where_the_exact_ones_are(backend):
    def function(x):
        return np.exp(x), np.tanh(x), hf.erf(x), np.sinh(x), shifted_exp(x * 0.3, (x * 0.3).max())

    x = np.array([0, 1e-44, 1e-30, 20, 88.72283, 89.4, 1e4, 1e30, 3e38], "f4")
    x = np.concatenate([x, -x])
    wanted = hf.jit(function, backend="reference")(x)
    for got, want in zip(hf.jit(function, backend=backend, fast_math=True)(x), wanted, strict=True):
        np.testing.assert_allclose(got, want, 1e-5, 1e-6)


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
