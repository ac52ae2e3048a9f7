"""Kernels whose short axes are unrolled, beside numpy."""

import ml_dtypes
import numpy as np
import pytest

import hfusion_py as hf

PROGRAMS = {
    "transpose": lambda x: x.T.copy(),
    "to_planes": lambda x: (x.reshape(-1, x.shape[1]).T + 1, x[:, ::-1] - 1),
    "repeat": lambda x: np.repeat(x[:, 0], x.shape[1]),
    "reductions": lambda x: (x.max(1), x.argmin(1), x - x.min(1, keepdims=True)),
    "scan": lambda x: np.maximum.accumulate(x, 1),
    "sort": lambda x: (np.sort(x, 1, stable=True), np.argsort(x, 1, stable=True)),
}


def draw(dtype, shape):
    rng = np.random.default_rng(shape)
    values = [0, 1, 2, -1, 7] + [np.nan, -0.0, np.inf] * (np.dtype(dtype).kind == "f")
    return rng.choice(values, shape).astype(dtype)


@pytest.mark.parametrize(
    ("name", "dtype", "columns"),
    [
        *(("transpose", "i1", 3), ("transpose", "f4", 12), ("to_planes", "f2", 5)),
        *(("repeat", "i8", 6), ("reductions", "f4", 7), ("reductions", "i2", 2)),
        *(("scan", "f8", 3), ("sort", "f4", 16), ("sort", "f8", 5), ("sort", "?", 2)),
    ],
)
def test_whole_vectors_and_tails(cpu, tune, name, dtype, columns):
    tune(unrolled_points=0)
    function, x = PROGRAMS[name], draw(dtype, (83, columns))
    got, expected = hf.jit(function, backend="native")(x), function(x)
    np.testing.assert_equal(np.asarray(got[0]).dtype, expected[0].dtype)
    if name == "sort":
        assert [a.tobytes() for a in got] == [a.tobytes() for a in expected]
    elif name in ("reductions", "scan"):  # numpy leaves the sign of a zero to the CPU.
        np.testing.assert_equal([a + 0 for a in got], [a + 0 for a in expected])
    else:
        np.testing.assert_equal(got, expected)


def test_a_sum_of_halves_accumulates_in_f32(tune):
    tune(unrolled_points=0)
    x = np.tile(np.array([256, 1, 1, 1, 1], ml_dtypes.bfloat16), (20, 1))
    assert (hf.jit(lambda x: x.sum(1), backend="native")(x) == 260).all()


def test_a_softmax_of_seven_has_full_vectors_and_no_reduced_axis():
    def softmax(x):
        e = np.exp(x - x.max(1, keepdims=True))
        return e / e.sum(1, keepdims=True)

    module = hf.jit(softmax).trace("f32[n, 7]")
    text = hf.to_text(
        hf.run_passes(module, "hfusion-to-vec,vec-tile,vec-specialize{size=9999 vector-bits=256}")
    )
    variant = text[text.index("cpu.variant") : text.index("func.func")]
    assert "<lanes = 8" in variant and "reduced" not in variant
    assert variant.count("interleaved") == 14 and variant.count("cpu.across") == 2
    x = np.random.default_rng(0).standard_normal((3001, 7), np.float32)
    np.testing.assert_allclose(hf.compile(text)(x), softmax(x), rtol=1e-6)
