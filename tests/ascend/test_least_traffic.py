"""Programs that could move an array twice, and do not."""

import ml_dtypes
import numpy as np
import pytest

import hfusion_py as hf

DTYPES = {"f32": np.float32, "bf16": ml_dtypes.bfloat16}


def moved(function, specs, *shapes, target="ascend910b"):
    """Holds the model to numpy, and gives its launches and the bytes that it moves."""
    rng, module = np.random.default_rng(0), hf.jit(function).trace(*specs)
    dtype = DTYPES[specs[0].partition("[")[0]]
    ours = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
    theirs = [array.copy() for array in ours]
    program = hf.compile(module, backend="ascendc-sim", target=target)
    got, wanted = program(*ours) or (), function(*theirs) or ()
    slack = 1e-4 if dtype is np.float32 else 2e-2
    for one, other in zip([*got, *ours], [*wanted, *theirs], strict=True):
        np.testing.assert_allclose(one.astype("f4"), other.astype("f4"), rtol=slack, atol=slack)
    profile = hf.profile(module, *ours, target=target).to_dict()
    return profile["launches"], profile["bytes_read"] + profile["bytes_written"]


def normalised(x):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6)


@pytest.mark.parametrize(
    ("element", "columns", "passes"), [("bf16", 8192, 4), ("f32", 8192, 4), ("f32", 10240, 6)]
)
def test_a_long_row_with_two_weights_is_read_once(element, columns, passes):
    def f(x, residual, scale, bias):
        total = x.astype("f4") + residual
        return (normalised(total) * scale + bias).astype(x.dtype), total.astype(x.dtype)

    specs = [f"{element}[R, {columns}]"] * 2 + [f"{element}[{columns}]"] * 2
    launches, traffic = moved(f, specs, *[(96, columns)] * 2, *[(columns,)] * 2)
    weights = 2 * 48 * (passes == 4)  # Each core keeps them, if there is room.
    assert launches == 1
    assert traffic == (96 * passes + weights) * columns * np.dtype(DTYPES[element]).itemsize


def test_a_concat_that_is_reduced_and_returned():
    def f(a, b):
        joined = np.concatenate([a, b * 2], 1)
        return joined, normalised(joined)

    assert moved(f, ["f32[R, 200]", "f32[R, 72]"], (9, 200), (9, 72)) == (1, 3 * 9 * 272 * 4)


def test_a_slice_that_stays_as_it_is():
    def copied(x):
        y = x.copy()
        y[:, 8:40] *= 2
        y[:, 100:120] = -x[:, :20]
        return y, x[0, :8] + 1

    def in_place(x):
        x[:] = np.concatenate([x[:, :16], x[:, 16:48] * 2, x[:, 48:]], 1)

    assert moved(copied, ["f32[R, 256]"], (9, 256)) == (1, 2 * (9 * 256 + 8) * 4)
    assert moved(in_place, ["f32[R, 256]"], (9, 256)) == (1, 2 * 9 * 32 * 4)


def test_column_sums_of_a_long_row_load_only_the_totals_of_the_rows():
    def backward(g, x):
        unit = normalised(x - x.mean(1, keepdims=True))
        return g - unit * (g * unit).mean(1, keepdims=True), (g * unit).sum(0), g.sum(0)

    launches, traffic = moved(backward, ["f32[R, 8192]"] * 2, *[(64, 8192)] * 2)
    assert launches == 2 and traffic < 5.1 * 64 * 8192 * 4
