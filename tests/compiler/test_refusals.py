"""A call that is refused has written nothing: no argument, and nothing of `out=`."""

from contextlib import contextmanager

import numpy as np
import pytest
from support.programs_in_text import returning

import hfusion_py as hf

ON_A_CPU = [("reference", None), ("numpy", None), ("native", None)]
on_a_cpu = pytest.mark.parametrize(("backend", "target"), ON_A_CPU)
anywhere = pytest.mark.parametrize(("backend", "target"), [*ON_A_CPU, ("numpy", "ascend910b")])


@contextmanager
def refused(message, *arrays):
    before = [array.copy() for array in arrays]
    with pytest.raises(hf.HFusionError, match=message) as caught:
        yield caught
    for array, contents in zip(arrays, before, strict=True):
        np.testing.assert_array_equal(array, contents)


def least_of_a_selection(y, a):
    y += 1
    return y * a[a > 5].min()


def power(y, a):
    y[1:] = y[:-1]
    return y ** (a - 2)


def lookup(y, a):
    y *= 2
    return y[5 - a]


def lookup_by_what_was_written(y, a):
    y[:] = a.max() - y * 8
    return a[y % 8 + 12 * (a.max() < 5)]


@anywhere
@pytest.mark.filterwarnings("ignore:.*scalar loop")
@pytest.mark.parametrize(
    ("function", "message"),
    [
        (least_of_a_selection, "min of no elements"),
        (power, "no negative power"),
        (lookup, "out of bounds"),
        (lookup_by_what_was_written, "out of bounds"),
    ],
)
def test_data_that_numpy_refuses(function, message, backend, target):
    jitted = hf.jit(function, backend=backend, target=target)
    y, out, good = np.arange(1, 9, dtype="i4"), np.zeros(8, "i4"), np.arange(2, 10, dtype="i4")
    for options in {}, {"out": out}:
        with refused(message, y, out) as caught:
            jitted(y, good - 9, **options)
        assert caught.value.location.line == function.__code__.co_firstlineno + 2
    expected = function(after := y.copy(), good)
    jitted(y, good, out=out)
    assert (y.tolist(), out.tolist()) == (after.tolist(), expected.tolist())


def test_the_model_refuses_an_empty_selection_and_only_that():
    jitted = hf.jit(least_of_a_selection, backend="ascendc-sim")
    y, a, out = np.ones(8, "f4"), np.arange(8, dtype="f4"), np.zeros(8, "f4")
    with refused("min of no elements", y, out):
        jitted(y, -a, out=out)
    for _ in range(20):
        np.zeros((), np.int32)  # What the next allocation finds must not decide the assertion.
        assert (jitted(np.ones(8, "f4"), a) == 12).all()


@on_a_cpu
def test_an_assertion_on_a_product(backend, target):
    type = "tensor<2x2xf32>"
    body = f"""%empty = tensor.empty() : {type}
      %r = linalg.matmul ins(%x, %x : {type}, {type}) outs(%empty : {type}) -> {type}
      %c0 = arith.constant 0 : index
      %corner = tensor.extract %r[%c0, %c0] : {type}
      %ok = arith.cmpf ord, %corner, %corner : f32
      cf.assert %ok, "not a number"
    """
    program, out = (
        hf.compile(returning(f"%x: {type}", body, type), backend=backend),
        np.eye(2, dtype="f4"),
    )
    with refused("not a number", out):
        program(np.full((2, 2), np.nan, "f4"), out=out)


FILLED = """func.func @f(%m: memref<4xi64>, %count: tensor<index>) -> tensor<?xi64> {
  %n = tensor.extract %count[] : tensor<index>
  %one = arith.constant 1 : i64
  linalg.fill ins(%one : i64) outs(%m : memref<4xi64>)
  %empty = tensor.empty(%n) : tensor<?xi64>
  %r = linalg.fill ins(%one : i64) outs(%empty : tensor<?xi64>) -> tensor<?xi64>
  return %r : tensor<?xi64>
}"""


@on_a_cpu
@pytest.mark.parametrize(
    ("count", "message"), [(2, r"out\[0\] has shape"), (-1, "negative"), (2**44, "memory|large")]
)
def test_a_size_that_comes_from_data(backend, target, count, message):
    program, memory, out = hf.compile(FILLED, backend=backend), *np.zeros((2, 4), np.int64)
    with refused(message, memory, out):
        program(memory, np.array(count), out=out)
    program(memory, np.array(4), out=out)
    assert memory.all() and out.all()
