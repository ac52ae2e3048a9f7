"""Arguments and traces that could never finish are refused."""

import pickle
from functools import reduce

import numpy as np
import pytest

import hfusion_py as hf

X = np.arange(8.0)


def cycle():
    tree = {"scale": 2}
    tree["left"] = tree["right"] = tree
    return tree


@pytest.mark.parametrize(
    "make",
    [
        cycle,
        lambda: reduce(lambda tree, _: [tree], range(5000), 1),
        lambda: [[[None] * 2000] * 2000] * 2000,
    ],
)
def test_endless_trees(make):
    first = hf.jit(lambda x, tree: x)
    for call in (
        lambda: first(X, make()),
        lambda: first.trace(X, tree=make()),
        lambda: first(X, None, out=make()),
        lambda: hf.jit(lambda x: (x, make()))(X),
    ):
        with pytest.raises(hf.HFusionError, match="contains itself"):
            call()


@pytest.mark.parametrize("first", [[], [1]])
def test_a_formulas_list_that_contains_itself(first):
    first += [first, first]
    with pytest.raises(hf.HFusionError):
        hf.evaluate("x + 1", {"x": first})


def test_a_captured_cycle_is_no_argument():
    tree = cycle()
    assert hf.jit(lambda x: x * tree["left"]["scale"])(X)[1] == 2


def count_up(x, steps=10**9):
    for _ in range(steps):
        x = x + 1
    return x


def recurse(x):
    return recurse(x)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: np.diff(x, 10**8), "more arrays than"),
        (lambda x: np.split(x[:0], 10**8), "more arrays than"),
        (lambda x: sum(np.broadcast_to(x, (10**8, 8))), "more arrays than"),
        (recurse, "recursion limit"),
    ],
)
def test_hopeless_traces(function, words):
    with pytest.raises(hf.HFusionError, match=words) as caught:
        hf.jit(function)(X)
    assert caught.value.location.file == __file__


def test_endless_arithmetic_on_a_number(monkeypatch):
    monkeypatch.setattr("hfusion_py.frontend.numpy.scalars.MAX_OPS", 1000)
    with pytest.raises(hf.HFusionError, match="more arithmetic than"):
        hf.jit(count_up)(1.0)


def test_the_limit_on_arrays_can_be_set():
    function = pickle.loads(pickle.dumps(hf.jit(count_up, max_arrays=20)))
    assert function(X, 19)[0] == 19
    for run in (function, function.trace):
        with pytest.raises(hf.HFusionError, match="may hold, 20"):
            run(X, 20)
