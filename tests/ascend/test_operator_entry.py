"""The custom operator runs on the model, and the model stops it without each of its waits."""

import numpy as np
import pytest
from operator_entry import use_operator_entry

import hfusion_py as hf

A2, A310P = "ascend910b", "ascend310p"


def side_by_side(x, index):
    return index + 1, x * 2


def in_turn(x, index):
    return x - x.max()


def rewrites_indices(x, index):
    first = x[index]
    index[...] = 3 - index
    return first, x[index[::-1]][:, :5]


# The function, the chip, a statement that it needs, and what the model says without that.
CASES = [
    (side_by_side, A2, r"(AscendC::)?PipeBarrier<PIPE_ALL>\(\);", "Reset is no barrier"),
    (side_by_side, A310P, r"(AscendC::)?PipeBarrier<PIPE_ALL>\(\);", "Reset is no barrier"),
    (in_turn, A2, r"(AscendC::)?SyncAll\(\);", "races|uninitialised|Reset is no barrier"),
    (rewrites_indices, A2, r"DataCacheCleanAndInvalid<.*;", "data cache may hold"),
]


@pytest.mark.parametrize(("function", "target", "needed", "says"), CASES)
def test_each_wait_is_needed_and_enough(function, target, needed, says, monkeypatch):
    def arguments():
        return np.arange(90 * 1024, dtype=np.float32).reshape(90, -1), np.int32([0, 3, 1, 2] * 2)

    def run():
        return hf.jit(function, backend="ascendc-sim", target=target)(*arguments())

    use_operator_entry(monkeypatch)
    np.testing.assert_equal(run(), function(*arguments()))
    use_operator_entry(monkeypatch, without=needed)
    with pytest.raises(hf.HFusionError, match=says):
        run()
