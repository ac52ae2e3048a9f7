"""Gathers, sorts and scatters inside UB: their values on the model, and what they cost."""

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.errors import HFusionError

RANDOM = np.random.default_rng(0)


def floats(*shape):
    """With many ties."""
    return RANDOM.integers(-3000, 3000, shape).astype(np.float32)


def indices(extent, *shape):
    return RANDOM.integers(-extent, extent, shape, np.int32)


def take_columns(x, at):
    return np.take_along_axis(x, at, 0)


def take(x, at):
    return x[at]


def top(x, like):
    order = np.argsort(x, axis=-1, kind="stable")[:, : like.shape[0]]
    return np.take_along_axis(x, order, -1), order


def put_columns(x, at, updates):
    x = x.copy()
    np.put_along_axis(x, at, updates, 0)
    return x


def multiply_at(x, at, updates):
    x = x.copy()
    np.multiply.at(x, at, updates)
    return x


def with_nans(x):
    x[:, ::1000], x[:, 1::1000], x[:, 2::1000] = np.nan, -0.0, np.inf
    return x


CALLS = {
    take_columns: [(floats(n, 300), indices(n, 500, 300)) for n in (256, 1, 3000)],
    take: [
        (floats(n), indices(n, count)) for n, count in ((60_000, 90_000), (900_000, 99), (7, 0))
    ],
    top: [
        (floats(2, 150_000), floats(50)),
        (floats(40, 900), floats(7)),
        (with_nans(floats(1, 600_000) // 2000), floats(40)),
        (with_nans(floats(2, 9001)), floats(9001)),
    ],
    put_columns: [
        (floats(n, 200), indices(n, m, 200), floats(m, 200)) for n, m in ((500, 400), (3, 2))
    ],
    multiply_at: [
        (floats(n), indices(n, count), 1 + floats(count) / 9000)
        for n, count in ((9000, 30_000), (500_000, 300), (2, 3000))
    ],
}


def dynamic(function):
    specs = (hf.Spec(x.dtype, [None] * x.ndim) for x in CALLS[function][0])
    return hf.jit(function).trace(*specs)


@pytest.mark.parametrize("function", CALLS)
def test_the_values_are_numpys_to_the_bit(function):
    compiled = hf.compile(dynamic(function), backend="ascendc-sim")
    for call in CALLS[function]:
        got, expected = compiled(*call), function(*call)
        for ours, theirs in (
            zip(got, expected, strict=True) if function is top else [(got, expected)]
        ):
            assert ours.tobytes() == theirs.tobytes()


@pytest.mark.parametrize("function", [take, put_columns])
def test_a_bad_index_is_refused(function):
    x, at, *rest = CALLS[function][0]
    at = at.copy()
    at.flat[-5] = len(x)
    with pytest.raises(HFusionError, match=str(len(x))):
        hf.compile(dynamic(function), backend="ascendc-sim")(x, at, *rest)


@pytest.mark.parametrize("function", CALLS)
def test_explain_agrees_with_the_profile(function):
    call = CALLS[function][0]
    kernels = hf.explain(hf.jit(function).trace(*call), target="ascend910b").to_dict()["kernels"]
    profile = hf.profile(dynamic(function), *call).to_dict()  # The tests above have built this.
    estimate = sum(kernel["estimated_microseconds"] for kernel in kernels)
    assert estimate == pytest.approx(profile["time_us"], rel=0.25)
    assert profile["scalar_accesses"] < call[-2].size / 10


def test_the_profile_counts_the_indices_of_rows():
    x, at = floats(50, 64), indices(50, 200)
    profile = hf.profile(hf.jit(take).trace(x, at), x, at).to_dict()
    assert profile["bytes_read"] == take(x, at).nbytes + at.nbytes


def test_a_reversed_row_that_all_rows_share_is_reversed_once():
    def function(x):
        return x[:, x[0, ::-1]]

    x = indices(7, 24, 7)
    np.testing.assert_array_equal(hf.jit(function, backend="ascendc-sim")(x), function(x))


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted(side):
    edges, x = np.sort(with_nans(floats(1, 1500))[0]), with_nans(floats(2, 2000))
    found = hf.jit(lambda edges, x: np.searchsorted(edges, x, side), backend="numpy")(edges, x)
    np.testing.assert_array_equal(found, np.searchsorted(edges, x, side))


def test_an_index_that_is_bounded_on_a_tile_builds_with_no_table():
    def updated(x):
        padded = np.pad(x, [[0, 0], [0, 0], [1, 20]], constant_values=2)
        left, right = padded[:, :, :-2], padded[:, :, 2:]
        y = np.maximum(right, right) - np.minimum(left, right)
        y[49::-1, :, -96] -= y[1:51, :, 265]
        return y

    x = indices(100, 257, 2, 100).T
    np.testing.assert_array_equal(hf.jit(updated, backend="ascendc-sim")(x), updated(x))
