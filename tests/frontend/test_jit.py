"""Calls, the cache, `trace` and errors."""

import math
import numbers
from collections import namedtuple
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from support.like_numpy import BACKENDS, assert_same, check, sample

import hfusion_py as hf
from hfusion_py.dialect.locations import location_of
from hfusion_py.frontend.trees import map_leaves

X = sample("f4", (3, 4))
Pair = namedtuple("Pair", "low high")


def counted(function):
    """A jitted function, and the list that grows each time it is traced."""
    traces = []

    @hf.jit
    def wrapper(*args, **kwargs):
        traces.append(args)
        return function(*args, **kwargs)

    return wrapper, traces


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.transpose(2, 0, 1) * 2,
        lambda x: np.where(x.T > 0, x.T, 1).astype("u1").swapaxes(0, 1) + 1,
        lambda x: x.T + np.ones((5, 4, 3), "f4"),
        lambda x: (x.T * 2).copy(),
    ],
)
def test_a_result_has_numpys_order_in_memory(function):
    x = np.arange(60, dtype="f4").reshape(3, 4, 5)
    got, wanted = hf.jit(function)(x), function(x)
    assert_same(got, wanted)
    assert got.strides == wanted.strides
    assert_same(hf.jit(function)(x, out=np.empty(wanted.shape, wanted.dtype)), wanted)


@pytest.mark.parametrize("out_first", [False, True])
@pytest.mark.parametrize(("plain", "count"), [(lambda x: x * 2, 1), (lambda x: x.T * 2, 2)])
def test_out_takes_a_trace_of_its_own_only_for_a_transposed_result(plain, count, out_first):
    x = np.arange(12, dtype="f4").reshape(3, 4)
    (function, traces), wanted = counted(plain), plain(x)
    for has_out in [out_first, not out_first] * 2:
        got = function(x, out=np.empty(wanted.shape, "f4")) if has_out else function(x)
        assert_same(got, wanted)
        assert has_out or got.strides == wanted.strides
    assert len(traces) == count


def test_one_trace_for_each_dtype_and_shape():
    function, traces = counted(lambda x: x + 1)
    for x in [X, X + 1, X[::-1], X.astype("i2"), X[0], X, X.astype("i2")]:
        assert_same(function(x), x + 1)
    assert len(traces) == 3


def test_python_numbers_need_no_new_trace():
    def step(x, rate, beta, t):
        assert isinstance(rate, float)
        return x * (rate / (1 - beta**t)) + np.sqrt(rate) * t, t + 1

    function, traces = counted(step)
    for t in range(1, 6):
        assert_same(function(X, 0.1 / t, beta=0.9, t=t), step(X, 0.1 / t, 0.9, t))
    assert len(traces) == 1


def test_a_branch_on_a_number_is_traced_once_each_way():
    def scale(x, by):
        return x * (1 / by) if by != 0 else x

    function, traces = counted(scale)
    for by in (2.0, 0.0, 3.0, -0.0, math.nan):
        assert_same(function(X, by), scale(X, by))
    assert len(traces) == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda x, n: x.sum(axis=n),
        lambda x, n: x[n:] * math.exp(n),
        lambda x, n: x.astype("i1") * 2**n,
        lambda x, n: x.astype("u1") > n * 300,
        lambda x, n: np.clip(x.astype("i1"), n * 2, 200 * n + 400),
        lambda x, n: x * np.float16(n) + np.where(X > 0, X, n) + X * n,
        lambda x, n: abs(x) ** (n / 2),
    ],
)
def test_each_value_of_a_number_gives_its_own_result(function):
    jitted = hf.jit(function)
    for n in (1, 0, -1, 1):
        with np.errstate(all="ignore"):
            assert_same(jitted(X, n), function(X, n), ulps=2)


def test_an_int_that_stops_fitting_is_refused():
    add = hf.jit(lambda x, n: x + n)
    assert_same(add(np.uint8([1]), 200), np.uint8([201]))
    with pytest.raises(hf.HFusionError, match="300 out of bounds for uint8"):
        add(np.uint8([1]), 300)


def test_arguments_and_results_nest():
    def function(weights, pair, *, mode, shift=1):
        y = weights["w"] * pair.low + shift
        return {"y": y, "rest": [Pair(y.min(), mode), None, 3, np.arange(2), y]}

    check(function, {"w": X}, Pair(np.float16(2), np.array(1)), mode="max")
    check(lambda x: (x,), X)
    check(lambda x: None, X)
    check(lambda x, flag, dtype: (x + flag).astype(dtype), X.astype(">f4"), True, np.uint8)


def test_results_are_fresh():
    first, second = hf.jit(lambda x: (x, x[1:]))(X)
    assert not np.shares_memory(first, X)
    assert not np.shares_memory(second, X)


def test_out():
    function = hf.jit(lambda x, n: (x * n, (x > 0).astype(np.uint8)))
    outs = np.empty_like(X), np.empty(X.shape, np.uint8)
    results = function(X, 2, out=outs)
    assert all(result is out for result, out in zip(results, outs, strict=True))
    assert_same(outs, (X * 2, (X > 0).astype(np.uint8)))
    with pytest.raises(hf.HFusionError, match="has dtype int8, but the result is uint8"):
        function(X, 2, out=(outs[0], outs[1].view(np.int8)))


SCALE = 2.0


def test_changes_to_captured_values_are_seen(monkeypatch):
    bias, options, offset = np.ones(4, np.float32), {"power": 2}, 0

    def helper(x):
        return x * SCALE + bias * 2

    def function(x):
        return helper(x) ** options["power"] + offset

    jitted = hf.jit(function)
    assert_same(jitted(X), function(X))
    for change in (
        partial(monkeypatch.setitem, globals(), "SCALE", 3.0),
        partial(bias.fill, 5),
        partial(options.update, power=1),
    ):
        change()
        assert_same(jitted(X), function(X))
    offset = 1
    assert_same(jitted(X), function(X))


@pytest.mark.parametrize("slots", [False, True])
def test_methods_see_changes_to_their_object(slots):
    @dataclass(slots=slots)
    class Layer:
        gain: float

        @hf.jit
        def __call__(self, x):
            return x * self.gain

    layer = Layer(2.0)
    assert_same(layer(X), X * 2)
    layer.gain = 3.0
    assert_same(layer(X), X * 3)


def test_a_jitted_function_inside_another_is_inlined():
    inner = hf.jit(lambda x, n: x * n)
    outer = hf.jit(lambda x: inner(x, 2) + inner(X, 3))
    assert_same(outer(X), X * 5)
    assert len(hf.explain(outer.trace(X)).to_dict()["kernels"]) == 1


def signature_of(module):
    return str(module.body.block.first_op.function_type)


def test_trace_keeps_numbers_as_arguments():
    def blend(x, y, weight, gain, axis):
        return (x * weight + y * (1 - weight) * gain).sum(axis)

    module = hf.jit(blend).trace("f32[n, 4]", X[0], axis=1, gain=2.0, weight=0.5)
    assert signature_of(module) == "(tensor<?x4xf32>, tensor<4xf32>, f64, f32) -> tensor<?xf32>"
    assert_same(hf.compile(module)(X, X[1], 0.25, 3.0), blend(X, X[1], 0.25, 3.0, 1))


def test_anonymous_sizes_are_checked_by_the_call():
    add = hf.jit(np.add)
    program = hf.compile(add.trace("f32[?]", "f32[?]"))
    assert_same(program(X[0], X[1]), X[0] + X[1])
    with pytest.raises(hf.HFusionError, match="differ in dimension 0"):
        program(X[0], X[1, :3])
    with pytest.raises(hf.HFusionError, match=r"\(n,\) and \(m,\) do not broadcast"):
        add.trace("f32[n]", "f32[m]")
    with pytest.raises(hf.HFusionError, match="needs the value of a dynamic size"):
        hf.jit(lambda x: x if x.shape[0] > 1 else -x).trace("f32[n]")


@pytest.mark.parametrize("written", ["f33[4]", "f32[-1]", "f32[4", "f32[4,,2]", "complex64[2]"])
def test_bad_specs(written):
    with pytest.raises(hf.HFusionError):
        hf.Spec(written)


def test_ops_carry_their_line():
    def function(x):
        y = np.exp(x)
        return y.mean(axis=0)

    first = function.__code__.co_firstlineno
    places = {op.name: location_of(op) for op in hf.jit(function).trace(X).walk()}
    assert places["linalg.elemwise_unary"] == (__file__, first + 1, 13)
    assert places["linalg.reduce"] == (__file__, first + 2, 16)


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "np.where"),
        (lambda x: max(x[0, 0], 0), "np.maximum"),
        (lambda x: math.exp(x.sum()), "np.exp for math.exp"),
        (lambda x: np.asarray(x), "leave out np.asarray"),
        (lambda x: np.float32(x), "astype"),
        (lambda x: np.unique(x), "np.unique is not supported"),
        (lambda x: x.tobytes(), "outside the traced function"),
        (lambda x: np.subtract.accumulate(x), "np.subtract.accumulate"),
        (lambda x: x @ x, "cannot multiply"),
        (lambda x: x[x > 0], "np.where(mask"),
        (lambda x: x[x > 0] + x[x > 1], "would depend on data"),
        (lambda x: x[x > 0] + x[0], "would depend on data"),
        (lambda x: x[x], "must be integers"),
        (lambda x: np.arange(4)[x.argmax(1)], "like="),
        (lambda x: np.power.at(x, [0], 2), "np.power.at"),
        (lambda x: x[3], "out of bounds"),
        (lambda x: x[0, 0, 0], "too many indices"),
        (lambda x: x + x.T, "(3, 4) and (4, 3) do not broadcast"),
        (lambda x: x.reshape(5, -1), "cannot reshape"),
        (lambda x: x.sum(2), "axis 2 is out of bounds"),
        (lambda x: x[:0].max(), "initial="),
        (lambda x: x << 1, "left_shift"),
        (lambda x: x * 1j, "complex"),
        (lambda x: np.add(x, 1, order="F"), "'order' is not supported"),
        (lambda x: np.add(x, 1, where=x > 0), "give out="),
        (lambda x: np.broadcast_to(x, (2, 3, 4)).__iadd__(1), "through this view"),
        (lambda x: (x + 1).ravel().__iadd__(1), "through this view"),
        (lambda x: [y := x + 1, view := y.ravel(), y.__iadd__(1), view + 1], "since been written"),
        (lambda x: x.astype(int).__iadd__(0.5), "does not cast float64 to int64"),
        (lambda x: np.zeros((3, 4)).__iadd__(x), "np.zeros_like"),
        (lambda x: np.zeros(3).__setitem__(0, x.sum()), "like=x"),
        (lambda x: hf.cast(x, "i8", "flor"), "did you mean 'floor'"),
        (lambda x: hf.bitcast(x, "i8"), "same width"),
        (lambda x: object(), "cannot return"),
    ],
)
def test_refusals_name_the_line_and_the_fix(function, words):
    with pytest.raises(hf.HFusionError) as caught:
        hf.jit(function)(X)
    assert words in str(caught.value)
    assert caught.value.location[:2] == (__file__, function.__code__.co_firstlineno)


@pytest.mark.parametrize("given", [np.ma.array([1.0]), np.array(["a"]), hf.Spec("f32[2]")])
def test_arguments_that_cannot_be_traced(given):
    with pytest.raises(hf.HFusionError):
        hf.jit(np.negative)(given)


def test_the_functions_own_errors_pass_through():
    def function(x):
        raise ValueError("mine")

    with pytest.raises(ValueError, match="mine"):
        hf.jit(function)(X)


def test_a_value_cannot_outlive_its_trace():
    kept = []
    hf.jit(kept.append)(X)
    for use in (lambda: kept[0] + 1, lambda: hf.jit(lambda x: x + kept[0])(X)):
        with pytest.raises(hf.HFusionError, match="another trace"):
            use()


def test_tracers_pass_for_what_they_stand_for():
    def kinds(x, number):
        values = (x, x[0, 0], x[0, 0, ...], x.sum(), x.sum(dtype=float), x.argmax(), number)
        classes = (np.ndarray, np.generic, np.floating, float, numbers.Integral)
        return [[np.isscalar(v), *(isinstance(v, c) for c in classes)] for v in values]

    assert hf.jit(kinds)(X, np.float16(1)) == kinds(X, np.float16(1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.transpose(0, 1),
        lambda x: x.var(),
        lambda x: (x + 1).std(axis=0),
        lambda x: x.max(1)[0],
        lambda x: x.min(0),
        lambda x: x.repeat(2, 1),
    ],
)
def test_methods_that_differ_in_torch_are_refused_on_its_tensors(function):
    tensor, jitted = pytest.importorskip("torch").from_numpy(X), hf.jit(function)
    assert_same(jitted(X), function(X), ulps=2)
    with pytest.raises(hf.HFusionError, match="differs on a torch tensor"):
        jitted(tensor)


def test_numpys_own_spellings_work_on_torch_tensors():
    def function(x):
        x = x - x.max(axis=1, keepdims=True) + x.max() + np.ptp(x) + x.argmax(1)[:, None]
        return x.transpose(1, 0), x.T, np.var(x), x.std(ddof=1), x.repeat(2, axis=1), np.max(x, 1)

    assert_same(hf.jit(function)(pytest.importorskip("torch").from_numpy(X)), function(X), ulps=2)


@pytest.mark.parametrize("backend", ["reference", "numpy"])
@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "u8"])
@pytest.mark.parametrize(
    "function", [lambda x, n: x + n, lambda x, n: x + (n + 1) % 2**40 * (n // abs(n))]
)
def test_a_module_refuses_an_int_that_does_not_fit(function, dtype, backend):
    x = np.array([0, 1], dtype)
    program = hf.compile(hf.to_text(hf.jit(function).trace(x, 1)), backend=backend)
    for n in (1, -2, 126, 127, 128, 255, 256, -129, 2**31, 2**32):
        try:
            expected = function(x, n)
        except OverflowError:
            with pytest.raises(hf.HFusionError):
                program(x, n)
        else:
            assert_same(program(x, n).view(dtype), expected)


def test_a_module_refuses_a_size_that_does_not_fit():
    program = hf.compile(hf.jit(lambda x: x + x.shape[0]).trace("i8[n]"))
    assert program(np.zeros(127, np.int8))[0] == 127
    with pytest.raises(hf.HFusionError, match="out of bounds for int8"):
        program(np.zeros(128, np.int8))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("function", [np.argmax, partial(np.argmin, axis=1)])
def test_a_module_refuses_the_argmax_of_nothing(function, backend):
    program = hf.compile(hf.jit(function).trace("f32[n, m]"), backend=backend)
    assert np.array_equal(program(X), function(X))
    for shape in ((3, 0), (0, 0)):
        with pytest.raises(hf.HFusionError, match="of no elements is undefined"):
            program(np.zeros(shape, np.float32))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.var(-1, ddof=1),
        lambda x: x.std(ddof=1.5, where=x > 0),
        lambda x: x.var(0, ddof=1, where=x != 9),
        lambda x: (x.astype(np.int32) < 2**40, x.astype(np.int8) == -300),
    ],
)
def test_tracing_brings_in_no_f64(function):
    module = hf.jit(function).trace("f32[n, m]")
    assert "f64" not in hf.to_text(module)
    expected = map_leaves(np.asarray, function(X))
    assert_same(hf.compile(module)(X), expected, ulps=2)


def test_arguments_that_a_handler_lacks_are_named_as_numpys():
    with pytest.raises(hf.HFusionError, match=r"np\.ptp with these arguments is not supported"):
        hf.jit(lambda x: np.ptp(x, 0, None))(X)
