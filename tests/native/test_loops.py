"""Each variant that a kernel's loops take, against numpy, with every array beside a guard page."""

import ctypes
import mmap
import sys
from random import Random

import numpy as np
import pytest
from support.programs import Dim, Writer
from support.random_programs import RandomProgram

import hfusion_py as hf
from hfusion_py.numerics.elements import ELEMENTS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="guard pages need mprotect")
RNG = np.random.default_rng(0)


def guarded(array, *, at_end):
    """A copy whose last byte, or first, lies next to a page that faults when touched."""
    page = mmap.PAGESIZE
    room = -(-array.nbytes // page) * page
    memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
    for start in 0, room + page:
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    start = page + (room - array.nbytes) * at_end
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def check(program, args, *expected, rtol=0.0):
    for at_end in True, False:
        outs = [guarded(np.full_like(want, 99), at_end=at_end) for want in expected]
        program(*(guarded(arg, at_end=at_end) for arg in args), out=outs)
        for got, want in zip(outs, expected, strict=True):
            assert np.allclose(got, want, rtol, 0) if rtol else np.array_equal(got, want)


def whole_numbers(shape, element="f32"):
    return RNG.integers(-4, 5, shape, np.int8).astype(ELEMENTS[element].dtype)


def native(writer, *results, threads=3):
    return hf.compile(writer.text(*results), backend="native", threads=threads)


@pytest.fixture(autouse=True)
def always_threaded(tune):
    tune(work_per_thread=1)


@pytest.fixture
def all_large(tune):
    """Treats every kernel as one whose data is in main memory."""
    tune(large_bytes=0, bypass_bytes=0, bits_per_cost=1e-3)


@pytest.mark.parametrize("element", ["i1", "i8", "f16", "f32", "i64"])
def test_a_tail_stays_inside_its_array(cpu, element):
    w = Writer()
    x, y = (w.arg(element, (1,), [True]) for _ in range(2))
    program = native(w, w.apply("mul", x, y))
    for size in 0, 1, 3, 4, 7, 15, 16, 17, 63, 1025, 70_001:
        a, b = whole_numbers(size, element), whole_numbers(size, element)
        check(program, [a, b], a * b)


@pytest.mark.parametrize("shape", [(1, 2048), (1, 100_003), (5, 2501), (300, 70)])
@pytest.mark.usefixtures("all_large")
def test_streams_are_right_wherever_their_outputs_start(cpu, shape):
    w = Writer()
    x, bias = w.arg("f32", shape), w.arg("f32", shape[1:])
    total = w.apply("add", x, w.broadcast(bias, w.dims(x), [0]))
    program = native(w, total, w.cast(total, "i8"), w.apply("vgt", total, x))
    a, b = whole_numbers(shape), whole_numbers(shape[1:])
    check(program, [a, b], a + b, (a + b).astype("i1"), a + b > a)


@pytest.mark.parametrize("columns", [33, 110])
@pytest.mark.usefixtures("all_large")
def test_a_stencil_of_several_blocks_is_one_stream(cpu, tune, columns):
    def depthwise(x, w):
        rows, taps = x.shape[1] - 4, np.ndindex(5, 5)
        return sum(x[:, i : i + rows, j : j + columns] * w[:, i, j, None, None] for i, j in taps)

    tune(two_registers_work=0, two_registers_points=0)
    x, w = whole_numbers((3, 20, columns + 4)), whole_numbers((3, 5, 5))
    module = hf.jit(depthwise).trace(x, w)
    check(hf.compile(module, backend="native"), [x, w], depthwise(x, w))
    code = str(hf.run_passes(module, "lower-to-cpu,vec-specialize"))
    assert code.count("cpu.prefetch") == 2  # Of `x`, and of the result.


@pytest.mark.parametrize("element", ["i8", "f32"])
@pytest.mark.parametrize("step", [2, 3, 9, -1, -2])
def test_a_strided_view_touches_only_its_own_span(element, step):
    count = 70
    length, first = (count - 1) * abs(step) + 1, (count - 1) * max(-step, 0)
    w = Writer()
    x, y = w.arg(element, (length,)), w.arg(element, (length,))
    part = w.slice(x, [first], [Dim(count)], [step])
    program = native(w, w.insert(w.apply("add", part, part), y, [first], [step]))
    a, b = whole_numbers(length, element), whole_numbers(length, element)
    expected = b.copy()
    expected[::step] = 2 * a[::step]
    check(program, [a, b], expected)


@pytest.mark.parametrize("element", ["i8", "f32", "f64"])
def test_transposed_loads_and_stores(cpu, element):
    w = Writer()
    x, y = (w.arg(element, (2, 3, 3), [False, True, True]) for _ in range(2))
    transposed = w.transpose(x, [0, 2, 1])
    loading = native(w, w.apply("sub", transposed, y))
    storing = native(w, w.transpose(w.apply("sub", x, y), [0, 2, 1]))
    for rows, columns in (3, 50), (9, 13), (531, 139):
        a, b = (whole_numbers((2, rows, columns), element) for _ in range(2))
        check(loading, [a, b.mT.copy()], (a - b).mT)
        check(storing, [a, b], (a - b).mT)


@pytest.mark.parametrize("axes", [(2,), (1,), (1, 2), (0, 2)])
def test_reductions_with_a_transposed_operand_and_result(axes):
    w = Writer()
    x, y, z = (w.arg("f32", (2, 3, 3), [True] * 3) for _ in range(3))
    product = w.apply("mul", w.transpose(x, [0, 2, 1]), w.apply("mul", y, z))
    total = w.reduce("addf", product, axes)
    centred = w.apply("sub", product, w.broadcast(total, w.dims(y), axes))
    program = native(w, total, w.transpose(centred, [0, 2, 1]), centred)
    for shape in (2, 9, 13), (1, 139, 1031), (40, 131, 67), (2, 9, 20_001):
        a, b = whole_numbers(shape), whole_numbers(shape)
        rest = a * b * b - (a * b * b).sum(axes, keepdims=True)
        check(program, [a.mT.copy(), b, b], (a * b * b).sum(axes), rest.mT.copy(), rest)


def test_threads_that_share_a_reduction_transpose_apart():
    w = Writer()
    x, y = (w.arg("f32", (2048, 2048)) for _ in range(2))
    program = native(w, w.reduce("addf", w.apply("mul", w.transpose(x, [1, 0]), y), [0, 1]))
    a, b = whole_numbers(x.shape), whole_numbers(y.shape)
    check(program, [a, b], np.array((a.T * b).sum(dtype="f8"), "f4"))


@pytest.mark.parametrize("element", ["i1", "f16", "f64"])
def test_large_arguments_and_results_in_other_layouts(element):
    w = Writer()
    x = w.arg(element, (2, 2, 2), [True] * 3)
    program = native(w, w.apply("mul", x, x))
    a = guarded(whole_numbers((3, 701, 503), element), at_end=True)
    for view in a.T, a.mT[::-1], a.transpose(2, 0, 1)[:, :, ::-1], a.T[::-1]:
        out = np.empty(view.shape, a.dtype, order="F")
        assert np.array_equal(program(view, out=out), view * view)


SHAPES = [
    (0, 3, 5),
    (2, 3, 0),
    (2, 0, 5),
    (3, 500, 8),
    (2, 3, 70_001),
    (3, 45, 5003),
    (2, 40_000, 3),
]


@pytest.mark.parametrize("axes", [(2,), (1,), (0, 2), (0, 1), (0, 1, 2)])
@pytest.mark.parametrize("large", [False, True])
def test_reductions_over_any_axes(axes, large, request):
    if large:
        request.getfixturevalue("all_large")
    w = Writer()
    x = w.arg("f32", (2, 2, 2), [True] * 3)
    total = w.reduce("addf", x, axes)
    centred = w.apply("sub", x, w.broadcast(total, w.dims(x), axes))
    program = native(w, total, centred, w.reduce("maximumf", centred, axes))
    for shape in SHAPES:
        a = whole_numbers(shape)
        rest = a - a.sum(axes, keepdims=True)
        check(program, [a], a.sum(axes), rest, rest.max(axes, initial=-np.inf))


def softmax_program(**options):
    w = Writer()
    x = w.arg("f32", (2, 2), [True, True])

    def spread(combiner, value):
        return w.broadcast(w.reduce(combiner, value, [1]), w.dims(x), [1])

    e = w.apply("exp", w.apply("sub", x, spread("maximumf", x)))
    return native(w, w.apply("div", e, spread("addf", e)), **options)


@pytest.mark.parametrize("large", [False, True])
def test_softmax_at_every_row_length(cpu, large, request):
    if large:
        request.getfixturevalue("all_large")
    program = softmax_program()
    for shape in (100, 3), (50, 8), (7, 100), (40, 4099), (2, 200_003):
        x = RNG.standard_normal(shape, np.float32)
        e = np.exp((x - x.max(1, keepdims=True)).astype("f8"))
        check(program, [x], (e / e.sum(1, keepdims=True)).astype("f4"), rtol=1e-6)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("columns", [12, 300])
def test_a_running_sum_of_exponentials_down_the_columns(cpu, dtype, columns):
    def sums(x):
        return np.exp(x - x.max(0)).sum(0)

    x = np.random.default_rng(0).standard_normal((3001, columns)).astype(dtype)
    x[:, 0], x[:, 1], x[:, 2] = np.sort(x[:, 0]), x[:, 1] * 1000, -np.inf
    x[:2000, 3], x[1500, 4], x[1500, 5], x[:, 6] = -np.inf, np.inf, np.nan, np.finfo(dtype).min
    x[:, 7], x[-1, 7] = np.finfo(dtype).min, np.finfo(dtype).max
    module = hf.jit(sums).trace(x)
    assert "vec.exp_sum" in str(hf.run_passes(module, "lower-to-cpu"))
    with np.errstate(all="ignore"):
        expected = sums(x.astype(np.float64))
    found = hf.compile(module, backend="native")(x)
    np.testing.assert_allclose(found, expected, 30 * np.finfo(dtype).eps)


def test_softmax_computes_exp_once_where_a_row_fits_the_cache(monkeypatch):
    from hfusion_py.backends.native import maps

    exp, calls = maps.ON_FLOATS["exp"], []
    monkeypatch.setitem(maps.ON_FLOATS, "exp", lambda x: calls.append(x) or exp(x))
    softmax_program()(np.zeros((1, 4096), np.float32))
    assert len(calls) == 1


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1)])
def test_long_sums_are_accurate_and_the_same_on_any_number_of_threads(axes):
    x = RNG.random((3, 1_200_007), np.float32)
    x = x.reshape(-1, 3) if axes == (0,) else x
    w = Writer()
    total = w.reduce("addf", w.arg("f32", x.shape), axes)
    one, *others = (native(w, total, threads=threads)(x) for threads in (1, 2, 7))
    assert np.allclose(one, x.sum(axes, np.float64), 2e-7, 0)
    assert all(np.array_equal(one, other) for other in others)


def test_a_kernel_of_thousands_of_ops():
    w = Writer()
    x = value = w.arg("f32", (1001,))
    for number in range(1000):
        value = w.apply("add", w.apply("mul", value, 0.5, init=x), x, init=x)
        value = w.apply("tanh", value, init=x) if number % 10 == 0 else value
    a = RNG.standard_normal(1001, np.float32)
    check(native(w, value), [a], hf.compile(w.text(value), backend="numpy")(a), rtol=1e-5)


@pytest.mark.parametrize("long_kernel", [0, 10**9])
@pytest.mark.usefixtures("all_large")
def test_random_programs_in_the_forms_that_large_sizes_take(cpu, long_kernel, tune):
    tune(task_points=16, streamed_row=9, block_rows=8, block_columns=64, outlined_cost=long_kernel)
    for number in range(10):
        program = RandomProgram(Random(f"{cpu} {long_kernel} {number}"), steps=16)
        expected = program.outcome(hf.compile(program.text, backend="reference"))
        program.assert_same(hf.compile(program.text, backend="native", threads=3), expected)


def traced(function, *specs):
    return hf.compile(hf.jit(function).trace(*specs), backend="native")


def test_batches_of_short_rows(cpu):
    def rows(x, scale):
        top = x.max(1) * np.sqrt(scale)
        steps = (x - top[:, None]) / 2 + 1
        return steps * steps.sum(1, keepdims=True), top, top > 3

    program = traced(rows, "f32[?, ?]", "f32[?]")
    for shape in (4, 3), (37, 8), (33, 17), (101, 128), (700, 256):
        args = whole_numbers(shape), whole_numbers(shape[:1]) ** 2
        check(program, args, *rows(*args))


@pytest.mark.parametrize(
    ("count", "element"),
    [
        (2, "f16"),
        (3, "f32"),
        (4, "i8"),
        (4, "f32"),
        (6, "f64"),
        (8, "i16"),
        (16, "i8"),
        (16, "f32"),
    ],
)
def test_interleaved_loads_and_stores(cpu, count, element):
    def rotate(x):
        return np.stack([x[..., (n + 1) % count] * (n + 1) for n in range(count)], -1)

    program = traced(rotate, f"{element}[?, {count}]")
    for rows in 1, 5, 64, 1003:
        x = whole_numbers((rows, count), element)
        check(program, [x], rotate(x))


@pytest.mark.parametrize("size", [16, 100, 240, 256])
def test_a_table_of_bytes(cpu, tune, size):
    tune(two_registers_work=0, two_registers_points=0, four_registers_work=0)
    look_up = hf.jit(lambda t, at: np.take_along_axis(t, at, 1), backend="native")
    rng = np.random.default_rng(0)
    tables, at = rng.integers(0, 256, (3, size), "u1"), rng.integers(-size, size, (3, 1031))
    np.testing.assert_array_equal(look_up(tables, at), np.take_along_axis(tables, at, 1))
    at[-1, -1] = size
    with pytest.raises(hf.HFusionError, match=f"index {size} is out of bounds"):
        look_up(tables, at)
