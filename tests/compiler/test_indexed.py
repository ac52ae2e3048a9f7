"""Gathers, scatters, scans, sorts and concats in kernels: numpy's values, in few passes."""

import numpy as np
import pytest
from support.like_numpy import assert_same, sample
from support.programs import Dim, Writer

import hfusion_py as hf

pytestmark = pytest.mark.filterwarnings("ignore::hfusion_py.errors.HFusionWarning")
RUNS = [("numpy", "cpu"), ("native", "cpu"), ("ascendc-sim", "ascend910b")]
RNG = np.random.default_rng(0)


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def rotate(x, cos):
    a, b = np.split(x, 2, -1)
    return np.concatenate([a * cos - b, b * cos + a], -1) * 2


def top_three(x):
    scaled = x - x.max(-1, keepdims=True)
    best = np.argsort(-scaled, -1, stable=True)[:, :3]
    taken = np.take_along_axis(scaled, best, -1)
    return taken - taken.sum(-1, keepdims=True), best


def shifted_sum(x):
    padded = np.pad(x, ((2, 0), (1, 3)))
    return padded[2:, 4:] + padded[:-2, :-4]


def rows(*shape, dtype=np.float32):
    return sample(dtype, shape, seed=len(shape))


def indices(bound, *shape):
    return RNG.integers(-bound, bound, shape)


ONE_KERNEL = {
    "rows by index": (lambda t, i: t[i] * 2, rows(50, 300), indices(50, 70)),
    "nested": (lambda t, i, j: t[i[j // 2] + 1], rows(50, 24), indices(49, 9), indices(18, 30)),
    "elements": (lambda x, i: np.take_along_axis(x, i, 1), rows(9, 40), indices(40, 9, 5)),
    "sum of gathered rows": (lambda t, i: t[i].sum(-1), rows(50, 300), indices(50, 70)),
    "arg-max": (lambda x: (abs(x).argmax(1), abs(x).max(1)), rows(9, 700)),
    "scan": (lambda x: np.cumsum(x * 2, 1) - x, rows(5, 700)),
    "top-k": (top_three, rows(37, 100)),
    "sort of integers": (lambda x: np.sort(x * 9_000_001), rows(5, 70, dtype=np.int32)),
    "concat": (rotate, rows(7, 4, 64), rows(32)),
    "interleave": (lambda x: np.stack([x, -x], -1).reshape(7, -1) + 1, rows(7, 48)),
    "stack": (lambda x, y: np.stack([x, y * 2], -1), rows(7, 48), rows(7, 48) + 1),
    "pad": (shifted_sum, rows(40, 37)),
    "sum of a concat": (lambda x, y: np.concatenate([x, y], 1).sum(1), rows(9, 5), rows(9, 30)),
}


def compiled(function, args, run):
    return hf.compile(hf.jit(function).trace(*args), backend=run[0], target=run[1])


@pytest.mark.parametrize("run", RUNS, ids="-".join)
@pytest.mark.parametrize("name", ONE_KERNEL)
def test_one_kernel_gives_numpys_values(name, run):
    function, *args = ONE_KERNEL[name]
    assert_same(compiled(function, args, run)(*args), function(*args))
    plan = hf.explain(hf.jit(function).trace(*args), target=run[1]).to_dict()
    assert (len(plan["kernels"]), plan["host_ops"]) == (1, [])


def write_rows(cache, slots, new):
    cache[slots] = new * 2


def add_rows(cache, slots, new):
    np.add.at(cache, slots, new)


def write_elements(cache, slots, new):
    cache[slots, slots % 7] = new[:, 0]


@pytest.mark.parametrize("run", RUNS, ids="-".join)
@pytest.mark.parametrize("function", [write_rows, add_rows, write_elements])
def test_repeated_indices_keep_numpys_order_and_a_bad_one_writes_nothing(function, run):
    cache, slots = rows(20, 500), indices(20, 150)
    new, expected = RNG.standard_normal((150, 500), np.float32), cache.copy()
    program = compiled(function, (cache, slots, new), run)
    program(cache, slots, new)
    function(expected, slots, new)
    assert_same(cache, expected)
    slots[-1] = 20
    with pytest.raises(hf.HFusionError, match="is out of bounds") as caught:
        program(cache, slots, new + 1)
    assert caught.value.location.line == function.__code__.co_firstlineno + 1
    assert_same(cache, expected)


@pytest.mark.parametrize("run", RUNS, ids="-".join)
@pytest.mark.parametrize("dtype", [np.float16, np.float32])
def test_a_sort_is_stable_with_nan_last(dtype, run):
    values = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1, np.finfo(dtype).max, np.finfo(dtype).min]
    x = RNG.choice(values, (3, 75)).astype(dtype)

    def order(x):
        return np.argsort(x, stable=True)

    assert_same(compiled(order, [x], run)(x), order(x))


def test_a_row_of_a_long_softmax_is_read_twice():
    x = RNG.standard_normal((2, 1 << 20), np.float32) * 20
    x[0, :300_000], x[1] = -np.inf, np.sort(x[1])
    (kernel,) = hf.explain(hf.jit(softmax).trace(x)).to_dict()["kernels"]
    assert kernel["bytes_read"] == 2 * x.nbytes
    for backend in "numpy", "native":
        got = hf.jit(softmax, backend=backend)(x)
        np.testing.assert_allclose(got, softmax(x.astype(np.float64)), 2e-5, 1e-37)


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_rows_and_columns_are_reduced_in_one_pass(backend):
    def both(x):
        return x.sum(0), x.max(1)

    x = rows(3000, 200)
    kernels = hf.explain(hf.jit(both).trace(x)).to_dict()["kernels"]
    assert sum(kernel["bytes_read"] for kernel in kernels) == x.nbytes
    assert_same(hf.jit(both, backend=backend)(x), both(x))


def test_a_sort_is_not_repeated_for_each_column_that_it_orders():
    module = hf.jit(lambda x, keys: x[np.argsort(keys)]).trace("f32[1000, 64]", "f32[1000]")
    sort, _ = hf.explain(module).to_dict()["kernels"]
    assert sort["sizes"] == [1, 1000]


def rotate_in_place(x, cos, cache, slots):
    x[..., 64:] = rotate(x[..., 64:], cos)


def cache_concat(x, cos, cache, slots):
    cache[slots] = np.concatenate([x[:, 0, :64] * 3, rotate(x[:, 1, 64:], cos)], -1)


def rotate_half(x, cos, cache, slots):
    x = x - x.max(-1, keepdims=True)
    return x * 2 + np.concatenate([-x[..., 64:], x[..., :64]], -1)


def partial_rotation(x, cos, cache, slots):
    return np.concatenate([x[..., :64], rotate(x[..., 64:], cos), x[..., :5]], -1)


@pytest.mark.parametrize("run", RUNS, ids="-".join)
@pytest.mark.parametrize("function", [rotate_in_place, cache_concat, rotate_half, partial_rotation])
def test_pieces_go_straight_to_their_places_in_one_launch(function, run):
    ours = [rows(9, 4, 128), rows(32), rows(6, 128), indices(6, 9)]
    theirs, module = [array.copy() for array in ours], hf.jit(function).trace(*ours)
    got = hf.compile(module, backend=run[0], target=run[1])(*ours)
    assert_same([got, *ours][got is None :], [function(*theirs), *theirs][got is None :])
    assert hf.explain(module, target="ascend910b").to_dict()["launches"] == 1


@pytest.mark.parametrize("run", RUNS, ids="-".join)
def test_the_last_row_wins_an_insert_whose_stride_is_0(run):
    w = Writer()
    piece, whole = w.arg("f32", (900, 300)), w.arg("f32", (3, 300))
    text = w.text(w.insert(piece, whole, [Dim(1), Dim(0)], [Dim(0), Dim(1)]))
    x, y = rows(900, 300), np.zeros((3, 300), np.float32)
    assert_same(
        hf.compile(text, backend=run[0], target=run[1])(x, y), np.stack([y[0], x[-1], y[2]])
    )


@pytest.mark.parametrize("backend", ["native", "numpy"])
@pytest.mark.parametrize("ufunc", [np.maximum, np.minimum])
def test_threads_share_a_scatter_of_extremes(backend, ufunc):
    rng = np.random.default_rng(0)
    at, values = rng.integers(0, 40, 200_000), rng.standard_normal(200_000, np.float32)
    values[at == 3], values[150_000] = -np.inf, np.nan
    ours = np.float32([np.nan, 9, -9, -np.inf, *range(40), np.nan])
    theirs = ours.copy()
    hf.jit(lambda *arrays: ufunc.at(*arrays), backend=backend, threads=3)(ours, at, values)
    with np.errstate(invalid="ignore"):
        ufunc.at(theirs, at, values)
    np.testing.assert_array_equal(ours, theirs)
