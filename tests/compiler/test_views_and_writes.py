"""Where views meet writes, sorts and indices. Each result and each argument must be numpy's."""

import numpy as np
import pytest
from support.like_numpy import BACKENDS, assert_same

import hfusion_py as hf

EVERY_BACKEND = [*BACKENDS, "ascendc-sim"]


def check(function, shape, backend):
    ours = np.random.default_rng(0).integers(-99, 99, shape).astype(np.float32)
    theirs = ours.copy()
    assert_same((hf.jit(function, backend=backend)(ours), ours), (function(theirs), theirs))


def column_to_column(a):
    a[:, 0] = a[:, 1]


def odd_to_even(a):
    a[:, ::2] = a[:, 1::2]


def row_to_rows(a):
    a[1:] = a[0]


def one_row_twice_from_a_reversed_view(a):
    a[[0, 0]] = a[::-2]


@pytest.mark.parametrize("backend", EVERY_BACKEND)
@pytest.mark.parametrize(
    "function", [column_to_column, odd_to_even, row_to_rows, one_row_twice_from_a_reversed_view]
)
def test_a_copy_within_one_array(function, backend):
    check(function, (3, 202), backend)


def test_a_copy_of_a_window_onto_itself_launches_nothing():
    def same(a):
        a[:, 0] = a[:, :2][:, 0]

    lowered = hf.run_passes(hf.jit(same).trace("f32[3, 4]"), "lower-to-cpu")
    assert "vec.launch" not in hf.to_text(lowered)


def prefix_and_whole(x):
    ordered = np.sort(x)
    return ordered[:, :5], ordered


def two_prefixes(x):
    ordered = np.sort(x)
    return ordered[:, 0], ordered[:, :5].sum(-1)


def prefix_scanned_and_returned(x):
    least = np.sort(x)[:, :5]
    return least, np.cumsum(least, -1)


@pytest.mark.parametrize("backend", EVERY_BACKEND)
@pytest.mark.parametrize("function", [prefix_and_whole, two_prefixes, prefix_scanned_and_returned])
def test_a_prefix_that_divides_the_sorted_row(function, backend):
    check(function, (4, 50), backend)


@pytest.mark.parametrize(
    "function", [lambda x: x[:1, :0], lambda x: np.zeros_like(x[-1:]), lambda x: x[0, :0]]
)
def test_a_missing_row_is_refused_even_if_no_element_of_it_is_read(function):
    program = hf.compile(hf.jit(function).trace("f32[n, 3]"))
    x = np.ones((2, 3), np.float32)
    assert_same(program(x), function(x))
    with pytest.raises(hf.HFusionError, match="out of bounds"):
        program(x[:0])


def assigned(x, y):
    copy = np.zeros_like(x)
    copy[:] = y
    return copy


@pytest.mark.parametrize(
    "function",
    [
        assigned,
        lambda x, y: np.broadcast_to(y, x.shape).sum(keepdims=True),
        lambda x, y: np.broadcast_to(y, (3, *x.shape)),
        lambda x, y: np.zeros_like(y + x),
        lambda x, y: np.where(True, y, x),
        lambda x, y: y.reshape(x.shape),
        lambda x, y: np.zeros_like(np.stack([y, x])),
    ],
)
def test_sizes_that_no_op_compares_are_still_checked(function):
    program = hf.compile(hf.jit(function).trace("f32[?]", "f32[?]"))
    x = np.ones(4, np.float32)
    assert_same(program(x, x), function(x, x))
    for length in 1, 2:
        with pytest.raises(hf.HFusionError, match="must be equal"):
            program(x, x[:length])


def test_sizes_that_an_op_compares_need_no_assertion():
    assert "cf.assert" not in hf.to_text(hf.jit(np.add).trace("f32[?]", "f32[?]"))


def test_a_plain_array_is_written_through_asarray_only_if_nothing_else_holds_it():
    def temporary(x):
        total = np.asarray(np.ones(4, np.float32), like=x)
        total += x
        return total

    def held(x):
        plain = np.ones(4, np.float32)
        np.asarray(plain, like=x)[1:] = x[1:]
        return x + plain

    check(temporary, (4,), "numpy")
    with pytest.raises(hf.HFusionError, match="view of a plain numpy array"):
        check(held, (4,), "numpy")
