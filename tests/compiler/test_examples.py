"""Each example against a plain numpy formula, as one kernel."""

import math
from pathlib import Path

import numpy as np
import pytest

import hfusion_py as hf

EXAMPLES = Path(__file__).parents[2] / "examples"


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(sum(shape)).standard_normal(shape).astype(dtype)


def swiglu(gate, up):
    gate = gate.astype(np.float32)
    return (gate / (1 + np.exp(-gate)) * up).astype(np.float16)


def softmax(x):
    e = np.exp(x.astype(np.float64) - x.max(1, keepdims=True, initial=-np.inf))
    return (e / e.sum(1, keepdims=True)).astype(np.float32)


def layernorm(x, gamma, beta):
    mean, scale = x.mean(1), 1 / np.sqrt(x.var(1) + 1e-5)
    return (x - mean[:, None]) * scale[:, None] * gamma + beta, mean, scale


def quantize_rows(x):
    scale = np.abs(x).max(1) / 127
    return np.rint(x / scale[:, None]).astype(np.int8), scale


def rotary(x, cos, sin):
    low, high, cos, sin = x[..., :64], x[..., 64:], cos[:, None], sin[:, None]
    return np.concatenate([low * cos - high * sin, high * cos + low * sin], axis=2)


def halves(*shape):
    return [*normal(2, *shape, dtype=np.float16)]


CASES = {
    "swiglu": (swiglu, lambda: halves(1024, 4096)),
    "gelu": (
        lambda x: np.float32([0.5 * v * (1 + math.erf(v / math.sqrt(2))) for v in x]),
        lambda: [normal(1009)],
    ),
    "quantize": (
        lambda x, scale: np.clip(np.rint(x * scale), -128, 127).astype(np.int8),
        lambda: [normal(1024, 4096), 50.0],
    ),
    "sign": (
        lambda x: np.float32([-1, -1, 0, 0, 0, 0, 1, 1]),
        lambda: [np.float32([-np.inf, -2, -0.0, 0, np.nan, -np.nan, 2, np.inf])],
    ),
    "power": (
        lambda base, exponent: (base**exponent, base**4, 2**exponent),
        lambda: [np.arange(2, 10, dtype=np.float32), np.float32([4, 3, 2, 1] * 2)],
    ),
    "atomic_min": (lambda a, b: np.minimum(abs(a), abs(b)), lambda: halves(256)),
    "guide_unary": (lambda x: np.sqrt(x.astype(np.float32)), lambda: [abs(halves(128, 256)[0])]),
    "guide_binary": (np.add, lambda: halves(128, 256)),
    "guide_compare": (np.greater, lambda: [*normal(2, 128, 256)]),
    "guide_cast": (lambda x: np.floor(x).astype(np.int8), lambda: [normal(128, 256) * 20]),
    "bias_relu": (
        lambda x, bias: np.maximum(x + bias, 0),
        lambda: [halves(301, 1024)[0], halves(1024)[0]],
    ),
    "softmax": (softmax, lambda: [normal(301, 1009)]),
    "rmsnorm": (
        lambda x, weight: x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * weight,
        lambda: [normal(67, 4096), normal(4096)],
    ),
    "layernorm": (layernorm, lambda: [normal(67, 4096) + 3, *normal(2, 4096)]),
    "quantize_rows": (quantize_rows, lambda: [normal(301, 1024)]),
    "rotary": (rotary, lambda: [normal(301, 8, 128), *normal(2, 301, 64)]),
}


def assert_close(got, want):
    pairs = zip(got, want, strict=True) if isinstance(want, tuple) else [(got, want)]
    for one, other in pairs:
        tolerance = {"e": 2e-3, "f": 1e-5}.get(other.dtype.char, 0)
        np.testing.assert_allclose(one, other, rtol=tolerance, atol=tolerance / 5, strict=True)


def test_every_example_has_a_formula():
    assert {path.stem for path in EXAMPLES.glob("*.mlir")} == set(CASES)


@pytest.mark.parametrize("backend", ["reference", "numpy"])
@pytest.mark.parametrize("name", CASES)
def test_example_gives_its_formula(name, backend):
    formula, inputs = CASES[name]
    program = hf.compile(hf.load(EXAMPLES / f"{name}.mlir"), backend=backend)
    assert_close(program(*inputs()), formula(*inputs()))


@pytest.mark.parametrize("name", CASES)
def test_example_is_one_kernel(name):
    plan = hf.explain(hf.load(EXAMPLES / f"{name}.mlir")).to_dict()
    assert (len(plan["kernels"]), plan["boundaries"], plan["host_ops"]) == (1, [], [])


@pytest.mark.parametrize(
    "shape", [(0, 5), (5, 0), (1, 1), (100_003, 8), (3, 131_073), (2, 3_000_017), (40, 70_001)]
)
def test_one_softmax_serves_every_size_on_any_number_of_threads(shape):
    module, x = hf.load(EXAMPLES / "softmax.mlir"), normal(*shape)
    alone, shared = (hf.compile(module, backend="numpy", threads=threads)(x) for threads in (1, 3))
    np.testing.assert_allclose(alone, softmax(x), rtol=1e-5)
    np.testing.assert_array_equal(alone, shared)
