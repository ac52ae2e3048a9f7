"""Index arrays, masks, scans, sorts, and writes through views and into arguments."""

import math
import re

import numpy as np
import pytest
from support.like_numpy import BACKENDS, BF16, assert_same, check, edge_values, sample

import hfusion_py as hf

X = np.random.default_rng(0).permutation(60).astype(np.float32).reshape(4, 5, 3) - 20
INDICES = np.array([[2, -1, 0], [2, 2, -3]])

# Each takes X and INDICES.
READS = {
    "rows": lambda x, i: (x[i], x[:, i[0]], x[..., i], x[i[0, 1]], x[[3, 0]], x[[]]),
    "pairs": lambda x, i: (x[i, i[0]], x[i, :, i], x[1, :, i], x[None, :, i, 1], x[i, i, i]),
    "unsigned": lambda x, i: tuple(x[abs(i).astype(dtype)] for dtype in ("u1", "i2", "u4", "u8")),
    "labels": lambda x, i: x[np.arange(x.shape[0], like=x), x[..., 0].argmax(1)],
    "counted": lambda x, i: (
        x[i[:, :, None], np.arange(5, like=x), i[:, :, None]],
        x[i[0, :, None], :, np.arange(3, like=x)[:, None]],
        x[:, np.arange(x.shape[1], like=x)[:, None], x[0].argsort()],
    ),
    "take": lambda x, i: (x.take(i), np.take(x, i, 1), np.take(x, i * 9, 0, mode="wrap")),
    "clip": lambda x, i: (np.take(x, i * 9, -1, mode="clip"), np.asarray([5, 6, 7], like=i)[i]),
    "along": lambda x, i: (np.take_along_axis(x, i[None], 1), np.take_along_axis(x, i[0], None)),
    "scans": lambda x, i: (x.cumsum(), x.cumsum(1), i.cumprod(0), np.maximum.accumulate(x)),
    "initial": lambda x, i: np.cumulative_sum(x > 0, axis=1, include_initial=True),
    "sorts": lambda x, i: (np.sort(x, 0), x.argsort(), np.sort(x, None), np.argsort(-x, 1)[:, :2]),
    "partition": lambda x, i: (np.partition(x, 2, 1)[:, 2], x.argpartition(-1)[..., -1]),
    "tile": lambda x, i: (np.tile(x, 2), np.tile(i, (2, 1, 3)), np.tril(x), np.triu(x, 1)),
    "halves": lambda x, i: (np.multiply(*np.split(x, 2)), np.concatenate(np.split(x, 4)[::-1])),
    "made": lambda x, i: (
        np.ones(x.shape, like=x),
        np.zeros(2, like=x),
        np.array([x[0], x[1]], "i4", like=x),
    ),
    "matmul": lambda x, i: (x @ i.T, x.mT @ x, x[:, None] @ x.mT, x[0, 0] @ x.mT, x @ x[0, 0]),
    "dot": lambda x, i: (x.dot(x.mT), np.inner(i, x), np.vecdot(x, x[0]), (i > 0) @ (i < 0).T),
    "tensordot": lambda x, i: (
        np.tensordot(x, x, ([0, 2], [0, 2])),
        np.dot(x, 2),
        np.vdot(x, x) * i,
    ),
    "einsum": lambda x, i: (np.einsum("abc,kc,ade->kd", x, i, x), np.einsum("...c,kc", x, i)),
    "selected": lambda x, i: (
        x[x > 0].sum() + (x[x > 0] * x[x > 0]).max() + x[x[:, 0, 0] < 9].min() * i
    ),
}


def rows(x, i):
    x[i[0, :2]] = x[:2] * 2


def pairs(x, i):
    x[i, :, i[0]] = x[0, :, 0]


def gathered(x, i):
    x[:, i] += 1


def at(x, i):
    np.add.at(x, i, 1.5)
    np.subtract.at(x, (i, i[0]), x[0, 0])
    np.maximum.at(x, (slice(None), i[1]), x[:, :3] * 2)


def put(x, i):
    np.put_along_axis(x, x.argmax(1, keepdims=True), -1, 1)
    np.copyto(x, 7, where=x > 30)


def slices(x, i):
    x[1:] += x[:-1]
    x[::2, 1] *= 2
    return x.sum(0)


def views(x, i):
    row, turned, flat = x[1], x.T, x.reshape(-1, 3)
    row[2:] = 0
    turned[0] -= row.sum()
    flat[i[0]] = 5
    x[i[0, 0]][0] = 3
    first, _ = np.split(x, 2)
    first.view(np.int32)[...] &= 0x7FFFFFFF
    return row + 1, turned * 2, flat - 1


def masked(x, i):
    x[x > 9] = np.sqrt(x[x > 9]).clip(0, 5) ** 2
    mask = x[..., 0] < 0
    x[mask] += [1, 2, 3]
    x[:, x[0, :, 0] > 0] = 1
    x[..., [True, False, True]] -= x[..., :2]


def made(x, i):
    y = np.zeros_like(x, shape=(x.shape[0], 3))
    y[i[0]] = x[0, :3]
    y[1:] += x[1:, 0]
    x.sort(1)
    return y


WRITES = (rows, pairs, gathered, at, put, slices, views, masked, made)


def compare(function, compiled):
    ours, theirs = X.copy(), X.copy()
    assert_same(compiled(ours, INDICES), function(theirs, INDICES), ulps=2)
    assert_same(ours, theirs, ulps=2)


@pytest.mark.parametrize(
    "function", [*READS.values(), *WRITES], ids=[*READS, *(f.__name__ for f in WRITES)]
)
def test_like_numpy(function):
    compare(function, hf.jit(function, backend="numpy"))
    text = hf.to_text(hf.jit(function).trace("f32[n, m, 3]", "i64[k, 3]"))
    assert ("memref" in text) == (function in WRITES)
    program = hf.compile(text, backend="reference" if function in READS.values() else BACKENDS[-1])
    compare(function, program)


@pytest.mark.parametrize("seed", range(4))
def test_random_keys(seed):
    random = np.random.default_rng(seed)
    entries = [slice(None), slice(None, None, -1), None, 1, -1, [0, -1], [[1], [0]], np.array(1)]

    def key():
        drawn = [entries[n] for n in random.integers(len(entries), size=random.integers(1, 4))]
        drawn[(place := random.integers(len(drawn) + 1)) : place] = [...] * random.integers(2)
        return tuple(drawn)

    def function(x):
        seen = []
        for one in keys:
            seen.append(x[one].copy())
            x[one] = seen[-1] * 2 + 1
        return seen

    keys, ours, theirs = [key() for _ in range(12)], X.copy(), X.copy()
    assert_same(hf.jit(function, backend="reference")(ours), function(theirs))
    assert_same(ours, theirs)


@pytest.mark.parametrize("dtype", ["bool", "u1", "i2", "u8", "f2", "f8"])
def test_orders_of_edge_values(dtype):
    def function(x):
        scans = [f.accumulate(x) for f in (np.maximum, np.fmin, np.logical_and)]
        return np.sort(x), np.argsort(x, stable=True), x.argmax(), x.argmin(), scans

    check(function, np.tile(edge_values(np.dtype(dtype)), 2)[::-1].copy(), backend="reference")


def test_empty_axes():
    check(lambda x, i: (x[i], x.cumsum(0), np.sort(x), x.argmax(1)), X[:0], INDICES[:0])


def test_argmax_is_one_op():
    text = hf.to_text(hf.jit(np.argmax).trace("f32[n, 8]"))
    assert text.count("reduce") == text.count("hfusion.reduce_with_index") == 1


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("bad", [5, -6, 2**40])
def test_a_bad_index_is_refused_and_nothing_is_written(bad, backend):
    def function(x, i, j):
        x[0, 0] = 1
        x[i, j] = 2

    x, line = X.copy(), function.__code__.co_firstlineno + 2
    with pytest.raises(hf.HFusionError, match="out of bounds") as caught:
        hf.jit(function, backend=backend)(x, np.array([0, 1]), np.array([1, bad]))
    assert caught.value.location[:2] == (__file__, line)
    assert_same(x, X)


def test_an_odd_axis_has_no_halves():
    program = hf.compile(hf.jit(lambda x: np.split(x, 2)[0]).trace("f32[n]"))
    with pytest.raises(hf.HFusionError, match="does not split into 2"):
        program(X[0, 0])


@pytest.mark.parametrize(
    "key",
    [
        lambda i: i % 4,
        lambda i: (1, i),
        lambda i: (i // 4, slice(None), i % 4),
        lambda i: (slice(None), i, slice(2, 6)),
        lambda i: (slice(1, None, 2), None, i, 3),
    ],
)
@pytest.mark.parametrize("reads", [False, True])
def test_a_scatter_into_an_argument_copies_nothing(key, reads):
    def function(cache, i, rows):
        cache[key(i)] = cache[key(i)] * 2 + rows if reads else rows

    cache, i = sample("f4", (4, 9, 8)), np.array([8, -2, 8])
    expected, rows = cache.copy(), sample("f4", cache[key(i)].shape, 1)
    module = hf.jit(function).trace(cache, i, rows)
    lowered = hf.to_text(hf.run_passes(module, "lower-hfusion-pipeline"))
    sizes = [math.prod(map(int, one.split(","))) for one in re.findall(r"alloc \[(.*?)\]", lowered)]
    assert max(sizes, default=0) <= rows.size
    hf.compile(module)(cache, i, rows), function(expected, i, rows)
    assert_same(cache, expected)


def add_into(y, x):
    y += x
    return y


def test_a_written_argument_is_returned_itself():
    y = np.ones(3, BF16)
    assert hf.jit(add_into)(y, y) is y
    assert_same(y, np.full(3, 2, BF16))


def test_strided_rows_are_written_in_place():
    whole = sample("f4", (4, 6))
    expected = whole.copy()
    spec = hf.Spec("f32[n, 2]", strides=(6, 1))
    for example in (whole[:, 2:4], spec):
        module = hf.jit(add_into).trace(example, "f32[2]")
        assert "strided<[6, 1]>" in hf.to_text(module)
        hf.compile(module)(whole[:, 2:4], X[0, 0, :2])
        add_into(expected[:, 2:4], X[0, 0, :2])
    assert_same(whole, expected)


def test_arrays_on_which_numpy_would_write_elsewhere_are_refused():
    def late(y, x):
        y += 1
        return x * 2

    def flat(y):
        y.reshape(-1)[0] = 1

    y = X.copy()
    with pytest.raises(hf.HFusionError, match="'y' is written, and overlaps 'x'"):
        hf.jit(late)(y, y[1:])
    with pytest.raises(hf.HFusionError, match="contiguous"):
        hf.jit(flat)(y.T)
    with pytest.raises(hf.HFusionError, match="read-only"):
        hf.jit(late)(np.broadcast_to(y, y.shape), X)
    assert_same(y, X)


def test_the_maximum_of_an_empty_selection_is_refused():
    with pytest.raises(hf.HFusionError, match="no elements"):
        hf.jit(lambda x: x[x > 99].max())(X)


def test_of_equal_indices_the_last_in_row_major_order_wins():
    def assign(x, places, values):
        x[places.T] = values

    x, places = np.zeros(2, "f4"), np.array([[0, 0], [1, 0], [0, 1]])
    hf.jit(assign)(x, places, np.arange(6, dtype="f4").reshape(2, 3))
    np.testing.assert_equal(x, [4, 5])


def test_a_write_that_would_stretch_a_dynamic_size_is_refused_at_its_own_line():
    def stretching(a, b):
        a[:, :] = b
        return a.reshape(-1, 3, 1)

    program = hf.compile(hf.jit(stretching).trace("f32[?, 3]", "f32[?, 3]"))
    with pytest.raises(hf.HFusionError, match="no dynamic size stretches") as raised:
        program(np.zeros((4, 3), np.float32), np.ones((1, 3), np.float32))
    assert raised.value.location.line == stretching.__code__.co_firstlineno + 1


@pytest.mark.parametrize("dtype", ["f4", "f2", "i1", "?"])
@pytest.mark.parametrize(
    ("batch", "depth", "is_blas"), [((), 4, 0), ((), 5, 1), ((2,), 8, 0), ((2,), 9, 1)]
)
def test_only_a_deep_product_goes_to_blas(dtype, batch, depth, is_blas):
    rng = np.random.default_rng(0)
    a, b = (
        rng.integers(-9, 9, (*batch, *shape)).astype(dtype) for shape in ((6, depth), (depth, 3))
    )
    product = hf.jit(lambda a, b: a @ b)
    np.testing.assert_array_equal(product(a, b), a @ b, strict=True)
    assert hf.to_text(product.trace(a, b)).count("matmul") == is_blas
