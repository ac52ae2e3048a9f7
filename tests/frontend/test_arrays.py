"""Shapes, indexing, reductions and writes in place, with static sizes and with dynamic ones."""

from itertools import product

import numpy as np
import pytest
from support.like_numpy import BACKENDS, BF16, DTYPES, assert_same, check, sample

import hfusion_py as hf

# Each takes an array of shape (4, 6, 2).
ON_ANY_SIZE = {
    "flatten": lambda x: (x.reshape(-1), x.ravel() + 1, x.flatten("F")),
    "merge": lambda x: x.reshape(x.shape[0] * x.shape[1], -1) + 1,
    "split": lambda x: x.reshape(x.shape[0], x.shape[1] // 2, 2, 2).sum(2),
    "regroup": lambda x: (x.reshape(-1, 3) * 2, x.reshape(6, 8), x.reshape(3, -1, order="F")),
    "transpose": lambda x: (x.T, x.mT + 1, x.transpose(1, 2, 0), np.moveaxis(x, 0, -1)),
    "swap": lambda x: x.swapaxes(0, 1).reshape(-1, 2) * 2,
    "new axes": lambda x: (x[None, ..., None], np.expand_dims(x, (0, 2)).squeeze(0), x[:, None]),
    "positions": lambda x: (x[1], x[-1, :, 0], x[..., -2], x[1, -2, 1] * x),
    "neighbours": lambda x: (x[1:] - x[:-1], np.diff(x, 2, axis=1)),
    "reverse": lambda x: (x[::-1, ::-2] + 1, np.flip(x), np.flip(x, 1) * x),
    "broadcast": lambda x: x[:, :1, 0] * x[0, :, 1] + x[:, :, 0].sum(0),
    "broadcast_to": lambda x: np.broadcast_to(x[:, None], (x.shape[0], 3, *x.shape[1:])),
    "join": lambda x: (np.concatenate([x, x[:2] * 0.5]), np.stack([x, -x], -1), np.hstack([x, x])),
    "repeat": lambda x: (x.repeat(2, 1), np.outer(x[0], x[1]), np.vstack([x[0, 0], x[1]])),
    "like": lambda x: (np.zeros_like(x), np.full_like(x, 3, np.int8), np.ones_like(x, shape=2)),
    "sums": lambda x: (x.sum((0, 2)), x - x.max(1, keepdims=True), x.sum(1) / x.shape[1]),
    "statistics": lambda x: (x.mean(0), x.var(0), x.std(-1, ddof=1), x / x.size**0.5),
    "places": lambda x: (x.argmax(1), np.argmin(x, 0, keepdims=True), x.argmax() + x),
    "pad": lambda x: (np.pad(x, 1), np.pad(x, [(0, 0), (2, 1), (0, 1)], constant_values=x.max())),
    "constant": lambda x: x * np.float32([2, 3]) + [1, 2],
}
ON_STATIC_SIZES = {
    "iterate": lambda x: [row * len(x) for row in x],
    "split": lambda x: (np.split(x, 2), np.split(x, [1, 9], axis=1)),
    "roll": lambda x: (np.roll(x, 5), np.roll(x, (1, -2), (0, 1))),
    "empty": lambda x: (x[3:1], x[:0].sum(0), x[:, 9:].T.reshape(0, 5), x[:0].max(1)),
    "0-d": lambda x: (x[0, 0, 0], x[0, 0, 0, ...], x[0, 0, :1].reshape(()), x.sum()[None]),
    "options": lambda x: (x.max(initial=9), x.sum(1, where=x > 0), np.add.reduce(x), x.sum(())),
    "others": lambda x: (np.ptp(x, 1), np.count_nonzero(x, 0), np.linalg.norm(x, axis=-1)),
}


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [*ON_ANY_SIZE.values(), *ON_STATIC_SIZES.values()])
def test_static_sizes(function, backend):
    check(function, sample("f4", (4, 6, 2)), backend=backend, ulps=2)


@pytest.mark.parametrize("backend", ["reference", "numpy"])
@pytest.mark.parametrize("name", ON_ANY_SIZE)
def test_dynamic_sizes(name, backend):
    function, x = ON_ANY_SIZE[name], sample("f4", (4, 6, 2))
    text = hf.to_text(hf.jit(function).trace(hf.Spec(np.float32, ("n", "m", 2))))
    assert "tensor<?x?x2xf32>" in text
    assert_same(hf.compile(text, backend=backend)(x), function(x), ulps=2)


@pytest.mark.parametrize("step", [None, 2, -1, -3])
def test_slices(step):
    def slices(x):
        return tuple(x[a:b:step] for a, b in product([None, 0, 2, -2, 9, -9], repeat=2))

    program = hf.compile(hf.jit(slices).trace("i32[n]"))
    for size in (0, 1, 5):
        x = np.arange(size, dtype=np.int32)
        assert_same(program(x), slices(x))
    check(slices, x)


@pytest.mark.parametrize("dtype", DTYPES)
def test_reductions(dtype):
    def reductions(x):
        exact = (np.sum, np.prod, np.max, np.min, np.any, np.all, np.argmax, np.argmin)
        return [f(x, axis=axis) for f in (*exact, np.mean) for axis in (None, -1)]

    x = sample(dtype, (2, 4))
    check(reductions, x)
    check(reductions, ~x if dtype.kind in "iub" else np.where(x == 2, dtype.type(np.nan), x))
    check(lambda x: (x.sum(0), x.prod(), x.all(), x.sum(dtype=np.float32)), x[:0])


def test_means_of_narrow_floats_do_not_overflow():
    check(np.mean, np.full(4, 60000, np.float16))
    assert hf.jit(np.sum)(np.ones(1000, BF16)) == 1000  # ml_dtypes itself stops at 256.


def test_mean_of_nothing_is_nan():
    assert np.isnan(hf.jit(np.mean)(np.ones(0, np.float32)))


def test_reductions_that_skip_nan():
    x = np.float32([[1, np.nan, 3], [4, 5, np.nan]])
    check(lambda x: [f(x, axis=1) for f in (np.nansum, np.nanmean, np.nanmax, np.nanmin)], x)


def test_writes_in_place():
    def function(x, n):
        y = x * 2
        alias = y
        y += n
        y **= 2
        y[y > 30] = -1
        y[1:, ::2] = x[0, :2]
        y[0] = 7
        total = before = y.sum()
        total += 1
        np.negative(y, out=y)
        return alias, total, before

    for backend in BACKENDS:
        check(function, sample("f2", (3, 4)), sample("i4", 4), backend=backend)


def test_nanmean_takes_a_mask():
    x = np.float32([[1, 100, np.nan], [4, 5, 100]])
    check(lambda x: (np.nanmean(x, where=x != 100), np.nanmean(x, 1, where=[True, False, True])), x)


def test_norms_of_f16_round_as_numpys_do():
    x = np.full((64, 64), 2.0**-13, np.float16)
    check(lambda x: [np.linalg.norm(x, axis=axis) for axis in (None, 1)], x)
    check(lambda x: (np.linalg.norm(x, 2), np.linalg.norm(x, keepdims=True)), x.ravel())


def test_transposes_of_the_highest_rank():
    x = sample("f4", (2, *[1] * 29, 3, 2))
    check(lambda x: (x.T, x.mT, x.swapaxes(0, -2), np.moveaxis(x, 0, -1)), x)


@pytest.mark.parametrize("dtype", ["f4", "i4", "bool"])
@pytest.mark.parametrize(
    "derive",
    [
        *(np.conj, np.real, np.copy, np.round, np.fix, np.nan_to_num, np.atleast_2d, np.ravel),
        lambda y: y.conj(),
        lambda y: y.conjugate(),
        lambda y: y.astype(y.dtype, copy=False),
        lambda y: y.astype(y.dtype),
        lambda y: y.sum(()),
        lambda y: np.diff(y, 0),
        lambda y: np.roll(y, 0),
        lambda y: np.pad(y, 0),
    ],
)
def test_a_result_shares_memory_just_where_numpys_does(derive, dtype):
    def function(x):
        y = x.copy()
        z = derive(y)
        y[...] = 1
        return z

    x = sample(dtype, (2, 3))
    try:
        check(function, x)
    except hf.HFusionError as error:
        assert "since been written" in error.message
        assert np.shares_memory(derive(x), x)


RECURRENCES = {
    "rows": lambda y, x, i: (i, y[i - 1] * 0.5 + x[i]),
    "in place": lambda y, x, i: (i, y[i] + y[i - 1]),
    "backwards": lambda y, x, i: (-1 - i, y[-i] - y[-1 - i]),
    "two rows": lambda y, x, i: (i, y[max(i - 2, 0) : i].max(0) + x[i]),
    "shifted": lambda y, x, i: ((i, slice(1, None)), y[i - 1, :-1] + y[i, 1:]),
    "elements": lambda y, x, i: ((i, i % 3), y[i - 1, (i - 1) % 3] + 1),
}


@pytest.mark.parametrize("name", RECURRENCES)
def test_a_recurrence_does_not_copy_the_array_at_each_step(name):
    def function(x):
        y = x * 2
        for i in range(1, len(x)):
            key, value = RECURRENCES[name](y, x, i)
            y[key] = value
        return y

    x = sample("f4", (24, 16))
    check(function, x)
    lowered = hf.to_text(hf.run_passes(hf.jit(function).trace(x), "lower-hfusion-pipeline"))
    assert lowered.count("vec.alloc [24, 16]") <= 2


@pytest.mark.parametrize("seed", range(20))
def test_random_reads_and_writes_of_windows(seed):
    def function(x):
        random, y, seen = np.random.default_rng(seed), x.copy(), []

        def entry():
            if random.random() < 0.4:
                return int(random.integers(-6, 6))
            steps = [1, 1, 1, 1, 2, -1]
            return slice(*sorted(random.integers(0, 7, 2)), int(random.choice(steps)))

        for _ in range(12):
            seen.append(y[entry(), entry()].copy())
            key = entry() if seed % 2 else (entry(), entry())
            y[key] = x[key] + seen[-1].sum()
        return y, *seen

    x = sample("i4", (6, 6))
    check(function, x)
    if seed % 4 == 1:
        module = hf.jit(function).trace("i32[6, n]")
        assert_same(hf.compile(module)(x)[0], function(x)[0])
