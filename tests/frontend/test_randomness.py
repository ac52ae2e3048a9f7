"""A trace may not draw random numbers or advance an iterator: calls would repeat its values."""

import io
import itertools
import os
import queue
import random
import re
import secrets
import tempfile
import uuid
from contextvars import ContextVar
from functools import cache, cached_property
from random import gauss

import numpy as np
import pytest
from numpy.random import default_rng, randn
from support.like_numpy import assert_same

import hfusion_py as hf

X = np.arange(4.0)


def forever():
    while True:
        yield 1


def started(iterator):
    next(iterator)
    return iterator


def filled(items):
    for number in range(3):
        items.put(number)
    return items


def passed_and_captured(source, use):
    yield lambda: hf.jit(lambda x, source: x * use(source))(X, source)
    yield lambda: hf.jit(lambda x: x * use(source))(X)
    yield lambda: hf.jit(lambda x, tree: x * use(tree["a"][0])).trace(X, {"a": [source]})


@pytest.mark.parametrize(
    ("source", "use"),
    [
        (default_rng(0), lambda rng: rng.random(4)),
        (default_rng(0), lambda rng: rng.spawn(1)[0].random()),
        (default_rng(0).normal, lambda draw: draw()),
        (np.random.RandomState(0), lambda rng: rng.rand()),
        (np.random.Philox(0), lambda bits: np.random.Generator(bits).random()),
        (np.random.SeedSequence(0), lambda seeds: default_rng(seeds.spawn(1)[0]).random()),
        (random.Random(0), lambda rng: rng.choice([1, 2])),
        (ContextVar("rng", default=default_rng(0)), lambda rng: rng.get().random()),  # noqa: B039
        (random.SystemRandom(), lambda rng: rng.random()),
        (map(random.Random(0).uniform, itertools.repeat(0), itertools.repeat(1)), next),
        (None, lambda _: np.random.rand(4)),
        (None, lambda _: randn()),
        (None, lambda _: random.random()),
        (None, lambda _: gauss(0, 1)),
        (None, lambda seed: default_rng(seed).random()),
        (None, lambda seed: np.random.RandomState(seed).rand()),
        (None, lambda seed: random.Random(seed).random()),
        (None, lambda _: os.urandom(1)[0]),
        (None, lambda _: secrets.randbelow(9)),
        (None, lambda _: uuid.uuid4().int % 9),
    ],
)
def test_a_draw_is_refused(source, use):
    for call in passed_and_captured(source, use):
        with pytest.raises(hf.HFusionError, match="draws random numbers") as caught:
            call()
        assert caught.value.location.file == __file__


def test_a_refused_draw_leaves_the_generator_as_it_was():
    rng = default_rng(0)
    with pytest.raises(hf.HFusionError, match="from 'rng'"):
        hf.jit(lambda x, rng: x * rng.random())(X, rng)
    assert rng.random() == default_rng(0).random()


def test_a_generator_in_a_cache_is_refused_from_the_call_that_makes_it():
    class Model:
        rng = cached_property(lambda self: default_rng(0))

    model, get_rng = Model(), cache(lambda: default_rng(0))
    for function in (lambda x: x * model.rng.random(), lambda x: x * get_rng().random()):
        for message in ("keeps a generator", "draws random numbers"):
            with pytest.raises(hf.HFusionError, match=message):
                hf.jit(function)(X)


def test_the_generators_of_libraries():
    stats = pytest.importorskip("scipy.stats")
    for use in (lambda _: stats.norm.rvs(), lambda frozen: frozen.rvs()):
        with pytest.raises(hf.HFusionError, match="draws random numbers"):
            hf.jit(lambda x, use, frozen: x * use(frozen))(X, use, stats.norm(1))


def test_the_generators_of_torch():
    torch = pytest.importorskip("torch")
    for own in (None, torch.Generator()):
        with pytest.raises(hf.HFusionError, match="draws random numbers"):
            hf.jit(lambda x, own: x * torch.rand(4, generator=own).numpy())(X, own)


@pytest.mark.parametrize(
    ("source", "use"),
    [
        *((iter(kind(range(9))), next) for kind in (list, tuple, set, dict.fromkeys, np.array)),
        *((one, next) for one in (iter(range(9)), itertools.count(), itertools.cycle([1, 2]))),
        *((one, next) for one in (forever(), (n for n in range(9)), map(abs, forever()))),
        *((one, next) for one in (itertools.chain(range(9)), np.nditer(X))),
        (zip(range(9), range(9), strict=True), lambda pairs: next(pairs)[0]),
        (started(itertools.product(range(9), range(9))), lambda pairs: sum(next(pairs))),
        (started(itertools.combinations(range(9), 2)), lambda pairs: sum(next(pairs))),
        (started(np.ndindex(9, 9)), lambda pairs: sum(next(pairs))),
        (re.finditer(".", "123"), lambda digits: int(next(digits)[0])),
        *((filled(kind()), lambda items: items.get()) for kind in (queue.Queue, queue.SimpleQueue)),
        (itertools.count().__next__, lambda step: step()),
        (io.StringIO("1\n2\n3\n"), lambda file: int(file.readline())),
    ],
)
def test_advancing_an_iterator_is_refused(source, use):
    for call in passed_and_captured(source, use):
        with pytest.raises(hf.HFusionError, match="advances the iterator"):
            call()


@pytest.mark.parametrize(
    "options", [{}, {"mode": "r+"}, {"mode": "rb"}, {"mode": "rb+", "buffering": 0}]
)
def test_reading_an_open_file_is_refused(tmp_path, options):
    (tmp_path / "numbers").write_text("1\n2\n3\n")
    with (tmp_path / "numbers").open(**options) as file:
        for call in passed_and_captured(file, lambda file: int(next(file))):
            with pytest.raises(hf.HFusionError, match="advances the iterator"):
                call()


def test_an_archive_may_be_read_and_a_log_written(tmp_path):
    np.savez(tmp_path / "weights.npz", w=X)
    with np.load(tmp_path / "weights.npz") as weights, (tmp_path / "log").open("w+") as log:
        assert_same(hf.jit(lambda x: x * weights["w"] * log.write("ok"))(X), X * X * 2)


def with_a_temporary_file(_):
    with tempfile.TemporaryDirectory():
        return 2


@pytest.mark.parametrize(
    ("source", "use"),
    [
        (default_rng(0), lambda rng: 2 if rng else rng.random()),
        (None, lambda given: np.random.rand() + os.urandom(1)[0] if given else 2),
        (forever(), lambda _: sum(n for n in range(3)) + next(iter([1]))),
        ("seed", lambda _: default_rng(1).random(4)),
        ("seed", lambda _: np.random.RandomState(1).rand(4)),
        ("seed", lambda _: random.Random(1).random()),
        (io.StringIO(), lambda log: log.write("traced")),
        (queue.Queue(), lambda log: log.put(1) or 2),
        (cache(lambda: default_rng(1).random(4)), lambda table: table()),
        (None, with_a_temporary_file),
    ],
)
def test_what_gives_the_same_numbers_each_time_is_traced(source, use):
    function = hf.jit(lambda x, source: x * use(source), backend="reference")
    assert_same(function(X, source), X * use(source))
