"""Views, broadcasts, reductions and sizes: printed, built, and held to the reference."""

import random

import numpy as np
import pytest
from support.programs import Dim, Writer
from support.random_programs import ASCEND_TYPES, RandomProgram
from support.vec_programs import Checked, compile_quietly, draw, tiled

import hfusion_py as hf
from hfusion_py.errors import HFusionError

pytestmark = pytest.mark.filterwarnings("ignore::hfusion_py.errors.HFusionWarning")
A2, A5 = "ascend910b", "ascend950"


@pytest.mark.parametrize("seed", range(16))
def test_a_random_program(seed):
    chance = random.Random(seed)
    program = RandomProgram(chance, ASCEND_TYPES, steps=12)
    text = tiled(program.text, chance.choice([A2, A2, A5]), chance.choice([None, 1, 200]))
    assert hf.to_text(hf.run_passes(text, "vec-legalize,vec-tile")) == text
    expected = program.outcome(hf.compile(program.text, backend="reference"))
    for backend in "numpy", "ascendc-sim":
        program.assert_same(hf.compile(text, backend=backend), expected)


@pytest.mark.parametrize("target", [A2, A5])
def test_every_reduction_over_every_pair_of_axes(target):
    w = Writer()
    combiners = {
        "f32": ["addf", "mulf", "maxnumf"],
        "bf16": ["minimumf"],
        "i32": ["addi", "minui", "xori"],
        "i8": ["maxsi", "andi"],
        "i64": ["addi"],
        "i1": ["ori", "xori"],
    }
    results = []
    for element, names in combiners.items():
        x = w.arg(element, (4, 70), (True, True))
        # The slice keeps the two axes from collapsing into one.
        rows, columns = w.dims(x)
        half = w.arithmetic("divsi", columns, Dim(2), 35)
        x = w.slice(x, [Dim(0), Dim(0)], [rows, half], [Dim(1), Dim(1)])
        results += [w.reduce(name, x, axes) for name in names for axes in ([0], [1], [0, 1])]
    check = Checked(w, results, target, tile=512)
    for shape in (3, 10), (300, 6), (5, 1400), (0, 8), (4, 0):
        args = [draw(element, shape) for element in combiners]
        args[0] = np.sign(args[0] + 0.5)  # So that products stay exact too.
        check(*args)


@pytest.mark.parametrize("axes", [[1], [0], [0, 1]], ids=str)
def test_a_reduction_is_read_once_if_it_fits_and_streamed_if_not(axes):
    w = Writer()
    x = w.arg("f32", (8, 9), (True, True))
    shifted = w.apply("sub", x, w.broadcast(w.reduce("maximumf", x, axes), w.dims(x), axes))
    total = w.broadcast(w.reduce("addf", shifted, axes), w.dims(x), axes)
    check = Checked(w, [w.apply("mul", shifted, total)], tile=1024)
    small, large = draw("f32", (13, 21)), draw("f32", (1100, 3) if axes == [0] else (3, 1100))
    assert check(small).bytes_read == small.nbytes
    assert check(large).bytes_read == 3 * large.nbytes
    assert check(draw("f32", (0, 0))).bytes_written == 0


@pytest.mark.parametrize("target", [A2, A5])
def test_strided_and_broadcast_views_of_every_width(target):
    w, results = Writer(), []
    for element in "i1", "f16", "i32", "i64":
        x, row, column = w.arg(element, (45, 70)), w.arg(element, (70,)), w.arg(element, (45,))
        sparse = w.slice(x, [Dim(1), Dim(2)], [Dim(15), Dim(23)], [Dim(3), Dim(3)])
        backwards = w.slice(x, [Dim(44), Dim(69)], [Dim(45), Dim(70)], [Dim(-1), Dim(-1)])
        spread = [w.broadcast(v, w.dims(x), [axis]) for axis, v in enumerate((row, column))]
        results += [w.transpose(x, [1, 0]), backwards, w.apply("mul", *spread)]
        results.append(w.insert(sparse, w.apply("mul", x, x), [Dim(0), Dim(1)], [Dim(2), Dim(2)]))
    Checked(w, results, target, tile=1024)()


def test_short_rows_are_tiled_many_at_a_time():
    w = Writer()
    x, bias = w.arg("f32", (5000, 3)), w.arg("f32", (3,))
    total = w.reduce("addf", w.apply("add", x, w.broadcast(bias, w.dims(x), [0])), [1])
    counters = Checked(w, [total])()
    assert counters.scalar_accesses == 0
    assert counters.bytes_read <= 5000 * 12 + 48 * 12  # Each core reads the bias once.


def test_more_inputs_and_outputs_than_queues():
    w = Writer()
    xs = [w.arg("f16" if n % 2 else "f32", (3000,)) for n in range(9)]
    wide = [w.cast(x, "f32") if x.element == "f16" else x for x in xs]
    sums = [wide[0]]
    for x in wide[1:]:
        sums.append(w.apply("add", sums[-1], x))
    assert Checked(w, sums[-6:], tile=512)().launches == 1


def test_atomics_with_and_without_the_hardware():
    w, results = Writer(), []
    for element, kinds in (
        ("f16", ["min", "add"]),
        ("i8", ["max"]),
        ("i32", ["add", "xor"]),
        ("i64", ["umax"]),
    ):
        x, total = w.arg(element, (700,)), w.arg(element, (700,))
        for kind in kinds:
            total = w.store(x, total, kind)
        results.append(total)
    memory = w.arg("f32", (700,), memref=True)
    w.write(w.store(w.arg("f32", (700,)), memory, "add"), w.args[-2])
    Checked(w, results, tile=256)()


def test_any_length_on_any_number_of_cores():
    w = Writer()
    check = Checked(w, [w.apply("vnot", w.arg("i8", (1,), (True,)))], tile=512)
    for check.program._executable.cores in 1, 40:
        for length in 1, 31, 33, 512, 513, 512 * 83 + 7:
            counters = check(draw("i8", (length,)))
            assert counters.bytes_read == counters.bytes_written == length
    assert check(draw("i8", (0,))).launches == 0


def test_a_constant_a_workspace_and_a_scalar_result():
    text = """
    func.func @f(%x: tensor<?x3xi32>, %k: i32) -> (tensor<?x3xi32>, index) {
      %zero = arith.constant 0 : index
      %n = tensor.dim %x, %zero : tensor<?x3xi32>
      %weights = arith.constant dense<[5, -6, 7]> : tensor<3xi32>
      %e = tensor.empty(%n) : tensor<?x3xi32>
      %e0 = tensor.empty() : tensor<3xi32>
      %sum = linalg.reduce { arith.addi } ins(%x : tensor<?x3xi32>) outs(%weights : tensor<3xi32>) dimensions = [0]
      %e1 = tensor.empty() : tensor<i32>
      %all = linalg.reduce { arith.maxsi } ins(%sum : tensor<3xi32>) outs(%e1 : tensor<i32>) dimensions = [0]
      %b = linalg.broadcast ins(%all : tensor<i32>) outs(%e : tensor<?x3xi32>) dimensions = [0, 1]
      %y = linalg.elemwise_binary {fun = #linalg.binary_fn<mul>} ins(%b, %k : tensor<?x3xi32>, i32) outs(%e : tensor<?x3xi32>) -> tensor<?x3xi32>
      %m = affine.apply affine_map<(d) -> ((d - 20) floordiv 3 + d mod 4)>(%n)
      return %y, %m : tensor<?x3xi32>, index
    }"""  # noqa: E501
    x = draw("i32", (10, 3))
    y, m = compile_quietly(text, A2)(x, -2)
    assert (y == -2 * (x.sum(0) + [5, -6, 7]).max()).all() and y.shape == x.shape  # noqa: RUF005
    assert m == -4 + 2


def test_sizes_that_disagree_are_refused_before_anything_is_written():
    w = Writer()
    x, y = (w.arg("f32", (4,), (True,)) for _ in range(2))
    program, out = compile_quietly(w.text(w.apply("add", x, y)), A2), np.full(4, 7, np.float32)
    with pytest.raises(HFusionError, match=r"<string>:\d+:\d+: error: .*(4 against 5|5 against 4)"):
        program(draw("f32", 4), draw("f32", 5), out=out)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("shape", "axes"), [((3 << 16,), [0]), ((3, 1 << 16), [1]), ((9600, 21), [0])], ids=str
)
def test_a_long_reduction_with_few_results_is_shared_among_the_cores(shape, axes):
    w = Writer()
    x, start = w.arg("f32", shape), w.arg("f32", tuple(np.delete(shape, axes)))
    square = w.apply("mul", x, x)
    results = [square, w.reduce("addf", square, axes, start), w.reduce("minimumf", x, axes)]
    counters = Checked(w, results)()
    assert counters.launches == 2
    assert counters.bytes_read < 1.05 * 4 * np.prod(shape)


def test_kernels_that_need_nothing_from_each_other_share_a_launch():
    def heads(q, k):
        return q - q.sum(0), k * 2, np.cos(q.sum(0)).max()

    def apart(q, k):
        return q + 1, k * 2

    args = draw("f32", (50, 96)), draw("f32", (7, 1000))
    for function, launches in (apart, 1), (heads, 2):
        module = hf.jit(function).trace(*args)
        assert hf.explain(module, target=A2).to_dict()["launches"] == launches
        assert hf.profile(module, *args).to_dict()["launches"] == launches
    q, k = hf.compile(hf.jit(apart).trace(*args), backend="ascendc-sim")(*args)
    assert (q == args[0] + 1).all() and (k == args[1] * 2).all()


def test_a_row_by_index_is_one_transfer():
    table, ids = draw("bf16", (300, 512)), np.arange(0, 300, 3)
    counts = hf.profile(hf.jit(lambda t, i: t[i]).trace(table, ids), table, ids).to_dict()
    assert counts["scalar_accesses"] == len(ids)
    assert counts["bursts"] <= 2 * len(ids)


def test_sources_that_are_read_together_lie_in_opposite_banks(monkeypatch):
    def polynomial(x):
        return ((x * 2 + 1) * x + 3) * x * x

    def microseconds():
        x, module = np.ones(1 << 20, np.float32), hf.jit(polynomial).trace("f32[1048576]")
        return hf.profile(module, x, target="ascend910b").to_dict()["time_us"]

    staggered = microseconds()
    monkeypatch.setattr("hfusion_py.lowering.ascend.slots.in_second_half", lambda pairs: {})
    assert staggered < microseconds()


@pytest.mark.parametrize("target", [A2, "ascend310p"])
def test_columns_of_a_static_height_may_be_any_number(target):
    def lifted(x):
        return x - x.min(0)

    program = hf.compile(hf.jit(lifted).trace("f32[64, n]"), backend="ascendc-sim", target=target)
    for width in 8, 5001:
        x = np.random.default_rng(0).random((64, width), np.float32)
        np.testing.assert_array_equal(program(x), lifted(x))
