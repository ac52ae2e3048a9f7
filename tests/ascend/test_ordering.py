"""Loads and stores keep their order where kernels share a launch or write their own inputs."""

import re

import numpy as np
import pytest

import hfusion_py as hf
from hfusion_py.lowering.tile import TilePass
from hfusion_py.pipeline.table import pipeline_for

A2, P310 = "ascend910b", "ascend310p"
pytestmark = pytest.mark.filterwarnings("ignore::hfusion_py.errors.HFusionWarning")


def numbers(*shape, dtype=np.float32):
    return np.random.default_rng(0).integers(-9, 9, shape).astype(dtype)


def check(function, *args, target=A2):
    """Compares results and written arguments with numpy's, and gives the printed files."""
    module, theirs = hf.jit(function).trace(*args), [x.copy() for x in args]
    actual = hf.compile(module, backend="ascendc-sim", target=target)(*args)
    if (expected := function(*theirs)) is not None:
        np.testing.assert_equal(actual, expected)
    np.testing.assert_equal(list(args), theirs)
    return "".join(hf.emit_ascendc(module, target=target).values())


@pytest.mark.parametrize("target", [A2, P310])
def test_a_kernel_drains_its_stores_before_the_next_takes_its_ub(target):
    printed = check(lambda x, y: (x + 1, y * 2), numbers(5000), numbers(40, 64), target=target)
    before = re.findall(r"(\S+;).*\n *pipe\.Reset\(\);", printed)
    assert set(before) == {"AscendC::PipeBarrier<PIPE_ALL>();"}


def test_the_scalar_cache_is_invalidated_only_for_indices_that_kernels_write():
    def twice(table, index):
        first = table[index]
        index[...] = 3 - index
        return first, table[index[::-1]][:, :5]

    call, args = "CACHE>(indexGm);", (numbers(9, 64), np.int32([0, 3, 1, 2, 2]))
    assert call in check(twice, *args)
    assert call not in check(lambda table, index: table[index], *args)


def test_a_scatter_that_overwrites_its_indices():
    def step(out, index, rows):
        out[index] = rows
        index += 1

    check(step, numbers(50, 900), np.abs(numbers(40, dtype=np.int32)), numbers(40, 900))


def test_windows_of_one_array_do_not_share_a_launch_on_the_310p():
    def join(x, y):
        return np.concatenate([x + 1, y * 2], 1)

    args = numbers(400, 3), numbers(400, 900)
    check(join, *args, target=P310)
    module = hf.jit(join).trace(*args)
    launches = [hf.explain(module, target=chip).to_dict()["launches"] for chip in (A2, P310)]
    assert launches == [1, 2]


@pytest.mark.parametrize(
    "function", [lambda x, y: x * y, lambda x, y: np.where(x > 0, x, y)], ids=["strided", "spread"]
)
def test_halves_are_broadcast_along_rows_on_the_310p(function):
    """Every tile is full, so Brcb's overrun needs room of its own."""
    x, y = numbers(2048, 16, dtype="f2"), numbers(2048, 1, dtype="f2")
    module = hf.run_passes(hf.jit(function).trace(x, y), pipeline_for(P310, TilePass(2048)))
    run = hf.compile(module, backend="ascendc-sim", target=P310)
    np.testing.assert_equal(run(x, y), function(x, y))
