"""Functions whose library call has a limited domain are right outside it too."""

import re
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.lowering.ascend.trigonometry import _TURNS_PER_RADIAN
from hfusion_py.numerics.compare import ulp_distance

A2, A950, A310P = CHIPS = "ascend910b", "ascend950", "ascend310p"


def circular(x):
    return np.sin(x), np.cos(x), np.tan(x)


def hardest_angles():
    """For each exponent, the f32 nearest to a multiple of π/2, from a continued fraction."""
    for exponent in range(-23, 105):
        quarters = Fraction(4 * _TURNS_PER_RADIAN, 2**224) * Fraction(2) ** exponent
        yield quarters.limit_denominator(2**24 - 1).denominator * 2.0**exponent


def angles(count):
    rng = np.random.default_rng(0)
    edges = np.float32([*hardest_angles(), *2.0 ** np.arange(-2, 128), 65504]).view(np.int32)
    sizes = [edges - 1, edges, edges + 1, rng.integers(0, 0x7F800000, count, np.int32)]
    sizes = [np.concatenate(sizes).view(np.float32), rng.uniform(0, 9, count), [0, np.inf, np.nan]]
    x = np.concatenate(sizes, dtype=np.float32)
    return np.concatenate([x, -x])


def assert_circular(results, x, bounds):
    with np.errstate(invalid="ignore"):
        truths = [truth.astype(x.dtype) for truth in circular(x.astype(np.float64))]
    for result, truth, bound in zip(results, truths, bounds, strict=True):
        errors = ulp_distance(result, truth)
        assert errors.max() <= bound, x[errors.argmax()]
        assert (np.signbit(result) == np.signbit(truth))[truth == 0].all()
    assert not (np.abs(np.float32(results[:2])) > 1).any()


@pytest.mark.parametrize("target", CHIPS)
def test_any_angle_on_the_model(target):
    x = angles(1000)
    assert_circular(hf.jit(circular, backend="ascendc-sim", target=target)(x), x, (3, 3, 6))


@pytest.mark.parametrize("fast_math", [False, True])
def test_many_angles(fast_math):
    x, run = angles(300_000), hf.jit(circular, backend="numpy", target=A2, fast_math=fast_math)
    assert_circular(run(x), x, (3, 3, 6))


def test_every_bf16_angle():
    x = np.arange(1 << 16, dtype=np.uint16).view(ml_dtypes.bfloat16)
    assert_circular(hf.jit(circular, backend="numpy", target=A2)(x), x, (1, 1, 1))


def positions(x, step=1):
    return np.arange(len(x), like=x, dtype=np.float32) * np.float32(step)


# For an array of 60000: the angle, and whether it is known to be small.
ANGLES = {
    "positions": (positions, True),
    "larger positions": (lambda x: positions(x, 1.1), False),
    "negative positions": (lambda x: 1000 - positions(x) - 7000, False),
    "frequencies": (lambda x: 4096 / 10000 ** (positions(x) / 60000), True),
    "a quotient by almost 0": (lambda x: 1 / (positions(x) - 0.00001), False),
    "a clamp": (lambda x: np.clip(x, -9, 9) * 2, True),
    "half a clamp": (lambda x: np.minimum(x, 9), False),
    "f16": (lambda x: x.astype(np.float16).astype(np.float32), True),
    "twice an f16": (lambda x: x.astype(np.float16).astype(np.float32) * 2, False),
    "a bounded function": (lambda x: np.tanh(x) * 3, True),
}


@pytest.mark.parametrize("name", ANGLES)
def test_only_an_angle_known_to_be_small_goes_to_the_library(name):
    angle, is_small = ANGLES[name]
    module = hf.jit(lambda x: np.cos(angle(x)) + x).trace(np.ones(60000, np.float32))
    printed = "".join(hf.emit_ascendc(module, target=A2).values())
    assert bool(re.search(r"\bCos\(", printed)) == is_small


def test_the_library_holds_to_its_stated_bounds_for_small_angles():
    x = np.float32([35814.156, 1.0659276, 52516.434, -0.0, 1e-40, 3, -59999])
    run = hf.jit(lambda x: circular(np.clip(x, -6e4, 6e4)), backend="ascendc-sim", target=A2)
    assert_circular(run(x), x, (21000, 6, 240))


@pytest.mark.parametrize("target", CHIPS)
def test_powers_with_huge_exponents_and_subnormals(target):
    bases = [0.5, -0.5, 1, -1, -2, 1 + 2**-23, 1 - 2**-24, 1e-40, -1e-40, 1e-20, -1e-13, 0]
    exponents = [2.0**31, -(2.0**31), 3e38, np.inf, -np.inf, 0, 0.5, 1, 2, 3]
    x, y = (side.ravel() for side in np.meshgrid(np.float32(bases), np.float32(exponents)))
    result = hf.jit(lambda x, y: x**y, backend="ascendc-sim", target=target)(x, y)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(result, x**y, rtol=2e-5, atol=2e-45)
