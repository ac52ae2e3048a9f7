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


def variants(function, *specs):
    module = hf.jit(function).trace(*specs)
    passes = "hfusion-to-vec,vec-tile,vec-specialize{size=9999 vector-bits=256}"
    return hf.to_text(hf.run_passes(module, passes)).split("cpu.variant")[1:]


INDICES = np.random.default_rng(0).integers(-83, 83, 77)
PIXELS = {
    "upsample": lambda x: np.repeat(np.repeat(x, 2, 0), 2, 1),
    "upsample_by_8": lambda x: np.repeat(np.repeat(x[..., 0], 8, 0), 8, 1),
    "pool": lambda x: x[:, :82].reshape(3, 2, 41, 2, 3).max((1, 3)),
    "sorted_pairs": lambda x: np.sort(x[:, :82].reshape(-1, 2, 3), 1, stable=True) + 0,
    "zero_pad": lambda x: np.pad(x, ((1, 2), (2, 1), (0, 0))),
    "edge_pad": lambda x: np.pad(x, ((1, 2), (2, 1), (0, 0)), "edge"),
    "fourth_channel": lambda x: np.pad(x, ((0, 0), (0, 0), (0, 1)), constant_values=1),
    "rows": lambda x: x[0][INDICES],
    "resize": lambda x: x[:, INDICES],
    "channels": lambda x: x[..., [2, 0]],
}


@pytest.mark.parametrize("name", PIXELS)
def test_several_short_axes_and_gathers(cpu, tune, name):
    tune(unrolled_points=0)
    dtype = ["u1", "f4", "f8"][[*PIXELS].index(name) % 3]
    x = np.random.default_rng(0).integers(0, 200, (6, 83, 3)).astype(dtype)
    got = hf.jit(PIXELS[name], backend="native")(x)
    np.testing.assert_array_equal(got, PIXELS[name](x), strict=True)


@pytest.mark.parametrize("name", ["upsample", "edge_pad", "fourth_channel", "resize"])
def test_the_numpy_backend_unrolls_too(name):
    x = np.random.default_rng(0).integers(0, 200, (300, 83, 3)).astype("u1")
    np.testing.assert_array_equal(hf.jit(PIXELS[name], backend="numpy")(x), PIXELS[name](x))


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_bad_index_of_a_short_row_is_refused(backend):
    table, indices = np.ones((50, 3), "f4"), np.zeros(9001, "i4")
    indices[-1] = 50
    with pytest.raises(hf.HFusionError, match="index 50 is out of bounds"):
        hf.jit(lambda table, indices: table[indices], backend=backend)(table, indices)


def test_a_gathered_row_moves_whole_and_is_checked_once():
    (variant,) = variants(lambda table, at: table[at], "f32[256, 3]", "i32[n]")
    assert variant.count("vec.index") == 1 and variant.count("interleaved") == 6


def test_a_pad_of_the_channels_needs_no_mask():
    (variant,) = variants(lambda x: np.pad(x, ((0, 0), (0, 1)), constant_values=1), "f32[n, 3]")
    assert "vec.gather" not in variant and "select" not in variant


@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_a_few_columns_are_joined_in_one_kernel(backend):
    def with_length(x):
        length = np.abs(x).sum(1, keepdims=True)
        return np.concatenate([x * length, length], 1)

    assert len(variants(lambda a, b: np.concatenate([a, b], 1), "u8[n, 3]", "u8[n, 2]")) == 1
    x = np.random.default_rng(0).integers(-9, 9, (5001, 3)).astype("f4")
    np.testing.assert_array_equal(hf.jit(with_length, backend=backend)(x), with_length(x))


@pytest.mark.parametrize("columns", [17, 31, 100, 4100])
def test_a_shifted_tail_never_repeats_an_update(cpu, columns):
    def double(x, y):
        x *= 2
        return y[:, :columns] + 1

    x, y = np.ones((3, columns), "f4"), np.arange(3 * 5000, dtype="i4").reshape(3, -1)
    np.testing.assert_array_equal(hf.jit(double, backend="native")(x, y), y[:, :columns] + 1)
    assert (x == 2).all()
