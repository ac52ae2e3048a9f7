"""Captured arrays: never stale, taken by reference where that is safe, and aliased by arguments."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from support.like_numpy import assert_same

import hfusion_py as hf
from hfusion_py.frontend.captures import session

jit = partial(hf.jit, backend="numpy")
X = np.arange(64, dtype=np.float32).reshape(8, 8)
W, HALF, ROW = np.ones((8, 8), "f4"), np.ones((8, 8), "f2"), np.ones(8, "f4")
WIDE, INDICES = np.broadcast_to(ROW, (8, 8)), np.ones(8, "i8")
PARAMS = {"w": np.ones((8, 8), "f4"), "bias": np.ones(8, "f4"), "scale": 2}
LAYERS = [np.ones((8, 8), "f4") for _ in range(2)]
MODEL = SimpleNamespace(weight=np.ones((8, 8), "f4"))
ALL = W, HALF, ROW, INDICES, PARAMS["w"], PARAMS["bias"], *LAYERS, MODEL.weight
EXPONENTS = np.ones(8, "i8")


@pytest.fixture(autouse=True)
def every_array_is_large(monkeypatch):
    monkeypatch.setattr(session, "BY_REFERENCE_BYTES", 1)


def traces_while_arrays_change(function):
    traces = []
    jitted = jit(lambda x: (traces.append(1), function(x))[1])
    for seed in range(3):
        for array in ALL:
            array[...] = np.random.default_rng(seed).integers(0, 8, array.shape)
        assert_same(jitted(X), function(X))
    return len(traces)


def through_layers(x):
    for number in range(len(LAYERS)):
        x = x @ LAYERS[number]
    return x


def times_w(v):
    return v * W


def via_a_variable(x):
    w = W
    return x * w + w.max()


def in_a_thread(x):
    with ThreadPoolExecutor(1) as pool:
        return x * W + pool.submit(lambda: W.max(0)).result()


inner = jit(times_w)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + W,
        lambda x: W @ (x + 1) - x @ W.T,
        lambda x: x[:4] * W[::2] + W[3] - W.reshape(2, 4, 8)[1],
        lambda x: x * HALF + WIDE,
        lambda x: np.where(x > 9, x, W) / W.shape[0] * len(W) * (W is not None),
        lambda x: np.asarray(W, like=x)[x[0].astype(int)],
        lambda x: x[INDICES],
        lambda x: x @ PARAMS["w"] * PARAMS["scale"] + PARAMS["bias"],
        lambda x: x @ MODEL.weight,
        through_layers,
    ],
)
def test_an_array_that_goes_straight_to_the_tracer_is_passed_by_reference(function):
    assert traces_while_arrays_change(function) == 1


@pytest.mark.parametrize("has_copies", [True, False])
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + W * 2,
        lambda x: x * W + W.sum(),
        lambda x: x * W + W[0, 0],
        lambda x: x * WIDE.cumsum(0),
        lambda x: x * W if W[0].sum() > 24 else x - W,
        lambda x: np.clip(x, W, W.max()),
        lambda x: np.where(x > 9, W[:1], W[[1]]),
        lambda x: x * W + W.nonzero()[0].size,
        lambda x: times_w(x) + times_w(X),
        lambda x: sum(v * W for v in (X, x)),
        lambda x: inner(x) + inner(X),
        lambda x: x * PARAMS["w"] + sum(np.sum(one) for one in PARAMS.values()),
        lambda x: x * LAYERS[0] + np.stack(LAYERS).sum(0),
        lambda x: x * MODEL.weight + vars(MODEL)["wei" + "ght"[: x.ndim + 1]].sum(),
        lambda x, w=W: x * W + w.sum(),
        lambda x: x * W[::2, ::3].sum(),
        lambda x: (x * W, W),
        via_a_variable,
        in_a_thread,
    ],
)
def test_an_array_that_plain_numpy_reads_is_compared(function, has_copies, monkeypatch):
    monkeypatch.setattr(session, "MAX_COPIED_BYTES", has_copies << 20)
    assert traces_while_arrays_change(function) == 3


def test_a_scratch_array_is_read_as_it_was_at_the_time():
    def function(x):
        before = x + scratch
        scratch[:] = 1
        during = x + scratch
        scratch[:] = 0
        return before * during

    scratch = np.zeros(8, "f4")
    assert_same(jit(function)(X), function(X))


def test_a_referenced_array_is_still_checked():
    power = jit(lambda x: x**EXPONENTS)
    power(INDICES)
    EXPONENTS[0] = -1
    with pytest.raises(hf.HFusionError, match="negative power"):
        power(INDICES)
    column = np.arange(8, dtype="f4")
    add = jit(lambda x: x + column)
    add(X)
    column.resize((8, 1), refcheck=False)
    assert_same(add(X), X + column)


def read_after(w, x):
    w -= x
    return x * W


def reduced_after(w, x):
    w -= x
    return x * W.sum()


def viewed_before(w, x):
    view = np.asarray(W, like=x)
    w -= x
    return x * view


def read_before(w, x):
    w -= x * W[0] * PARAMS["scale"]


@pytest.mark.parametrize("step", [read_after, reduced_after, viewed_before])
@pytest.mark.parametrize("is_cached", [False, True])
def test_a_written_argument_may_not_overlap_what_is_read_later(step, is_cached, monkeypatch):
    monkeypatch.undo()
    function, before = jit(step), W.copy()
    if is_cached:
        function(np.ones(8, "f4"), X[1])
    with pytest.raises(hf.HFusionError, match="'w' is written, and overlaps 'W'"):
        function(W[2], X[1])
    assert_same(W, before)


@pytest.mark.parametrize("threshold", [1, 1 << 20])
def test_it_may_overlap_what_is_only_read_before(threshold, monkeypatch):
    monkeypatch.setattr(session, "BY_REFERENCE_BYTES", threshold)
    function = jit(read_before)
    for w in (np.ones((8, 8), "f4"), W, W, PARAMS["w"]):
        read_before(expected := w.copy(), X)
        function(w, X)
        assert_same(w, expected)
