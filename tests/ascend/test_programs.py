"""Triton kernels, and functions with loops, as Ascend C on the model."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from support.triton_text import Tile, block, kernel, lookup, owned_lanes, scale

import hfusion_py as hf
from hfusion_py.dialect.ascend import imperative

pytestmark = pytest.mark.filterwarnings("ignore:.*scalar loop")
WORKLOADS = Path(__file__).parents[2] / "benchmarks/workloads/triton"


def on_model(text, target="ascend910b"):
    return hf.compile(text, backend="ascendc-sim", target=target)


def line_of(text, words):
    return next(n for n, line in enumerate(text.splitlines(), 1) if words in line)


@pytest.mark.parametrize("target", ["ascend910b", "ascend950", "ascend310p"])
def test_loops_masks_and_a_reduction(target):
    x = np.random.default_rng(0).standard_normal((5, 2101), np.float32)
    out = np.full(x.size + 9, 77, np.float32)
    launch = on_model(hf.load(WORKLOADS / "rms_norm.mlir"), target)[5]
    profile = launch.profile(x, x[0], out, 2101).to_dict()
    wanted = x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-6) * x[0]
    np.testing.assert_allclose(out[: x.size], wanted.ravel(), 1e-5)
    assert (out[x.size :] == 77).all()
    if target != "ascend310p":
        assert (profile["cores"], profile["bytes_written"]) == (5, x.nbytes)
        assert profile["scalar_accesses"] == 0


def test_an_access_past_the_end_stops_at_its_line_and_writes_nothing():
    text, x, y = scale(), np.arange(40, dtype="f4"), np.zeros(39, "f4")
    with pytest.raises(hf.HFusionError, match="writes out of bounds of y: element 39 of 39") as e:
        on_model(text)[3](x, y, 40)
    assert e.value.location.line == line_of(text, "materialize_in_destination")
    assert not y.any()


def test_a_load_waits_for_a_store_through_another_pointer():
    x, y = (Tile(name, "i32", "%at", [8]) for name in ("%x", "%y"))
    text = kernel(
        "%x: memref<?xi32>, %y: memref<?xi32>",
        "%c8 = arith.constant 8 : index\n%c32 = arith.constant 32 : index",
        f"scf.for %at = %c0 to %c32 step %c8 {{\n{x}\n{y}",
        x.load("%v"),
        "%w = arith.addi %v, %v : tensor<8xi32>",
        y.store("%w") + "\n}",
    )
    memory = np.ones(40, "i4")
    on_model(text)[1](memory[:32], memory[8:])
    assert memory.tolist() == np.repeat([1, 2, 4, 8, 16], 8).tolist()


def test_a_gather_checks_its_indices_unless_they_are_masked():
    table, y = np.arange(30, dtype="f4"), np.zeros(20, "f4")
    index = np.arange(20, dtype="i4") * 2 - 1
    with pytest.raises(hf.HFusionError, match="reads out of bounds of table"):
        on_model(lookup())[1](table, index, y)
    masked = on_model(lookup(below=30))[1]
    masked(table, index, y)
    assert y.tolist() == np.where((index >= 0) & (index < 30), index, -1).tolist()
    masked(table[:0], index + 31, y)
    assert (y == -1).all()
    with pytest.raises(hf.HFusionError, match="reads out of bounds of table"):
        masked(table[:0], index, y)


def test_a_masked_store_leaves_the_lanes_of_other_cores():
    owner, y = np.arange(24, dtype="i4") % 5, np.zeros(24, "i4")
    on_model(owned_lanes(24))[4](owner, y)
    assert y.tolist() == np.where(owner < 4, owner + 1, 0).tolist()


@pytest.mark.parametrize(("op", "cores"), [("arith.addi", 7), ("arith.xori", 1)])
@pytest.mark.filterwarnings("ignore:.*one core runs all")
def test_an_atomic_is_the_dmas_or_else_one_cores(op, cores):
    x, y = Tile("%x", "i32", "%start", [16], mask=["%length"]), Tile("%y", "i32", 0, [16])
    text = kernel(
        "%x: memref<?xi32>, %y: memref<?xi32>, %n: i32",
        f"{block(16)}\n{x}\n{y}\n%zero = arith.constant 0 : i32",
        x.load("%v", "%zero"),
        y.atomic("%v", op),
    )
    values, total = np.arange(112, dtype="i4") ** 2, np.zeros(16, "i4")
    assert on_model(text)[7].profile(values, total, 100).to_dict()["cores"] == cores
    values[100:] = 0
    function = np.add if op == "arith.addi" else np.bitwise_xor
    assert total.tolist() == function.reduce(values.reshape(7, 16)).tolist()


@pytest.mark.filterwarnings("ignore:.*one core runs all")
def test_an_atomic_that_ignores_nan_replaces_one_that_is_in_memory():
    x, y = (Tile(name, "f32", 0, [4]) for name in ("%x", "%y"))
    steps = f"{x}\n{y}", x.load("%v"), y.atomic("%v", "arith.maxnumf")
    values, most = np.float32([[1, np.nan, 3, -4], [np.nan, 2, 0, np.nan]])
    on_model(kernel("%x: memref<?xf32>, %y: memref<?xf32>", *steps))[2](values, most)
    assert most.tolist() == [1, 2, 3, -4]


def test_a_branch_chooses_the_buffer_and_an_atomic_repeats_its_indices():
    text = """func.func @f(%a: !m, %b: !m, %c: i1, %at: !t, %v: !t) -> !t {
      %m = scf.if %c -> !m { scf.yield %a : !m } else { scf.yield %b : !m }
      %old = tile.atomic "vxor" %v : !t into %m : !m at %at : !t over %v : !t -> !t
      return %old : !t
    }""".replace("!m", "memref<?xi32>").replace("!t", "tensor<4xi32>")
    program, (a, b) = on_model(text), np.zeros((2, 3), "i4")
    at, values = np.array([[2, 0, 2, 2], [1, 2, 4, 8]], "i4")
    assert program(a, b, False, at, values).tolist() == [0, 0, 1, 5]
    assert (a.tolist(), b.tolist()) == ([0, 0, 0], [2, 0, 13])


SWAPS = """func.func @f(%a: tensor<3x5xf32>, %b: tensor<3x5xf32>, %n: i32) -> tensor<3x5xf32> {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %r:3 = scf.while (%x = %a, %y = %b, %i = %zero) : (!t, !t, i32) -> (!t, !t, i32) {
    %more = arith.cmpi slt, %i, %n : i32
    scf.condition(%more) %x, %y, %i : !t, !t, i32
  } do {
  ^bb0(%x: !t, %y: !t, %i: i32):
    %s:2 = scf.for %k = %zero to %i step %one iter_args(%p = %x, %q = %y) -> (!t, !t) : i32 {
      scf.yield %q, %p : !t, !t
    }
    %sum = arith.addf %s#0, %s#1 : !t
    %next = arith.addi %i, %one : i32
    scf.yield %s#1, %sum, %next : !t, !t, i32
  }
  return %r#1 : !t
}""".replace("!t", "tensor<3x5xf32>")


def test_loops_carry_and_swap_tensors_and_the_text_resumes():
    lowered = hf.to_text(hf.run_passes(SWAPS, "lower-to-ascend910b"))
    assert hf.to_text(hf.parse(lowered)) == lowered
    program, reference = on_model(lowered), hf.compile(SWAPS, backend="reference")
    a, b = np.arange(30, dtype="f4").reshape(2, 3, 5)
    for steps in 0, 1, 4:
        assert program(a, b, steps).tolist() == reference(a, b, steps).tolist()
    with pytest.raises(hf.HFusionError, match="only ascendc-sim runs"):
        hf.compile(lowered, backend="numpy")


PIECES = """func.func @f(%m: memref<?xi32>, %a: !t, %b: tensor<4x3xi32>, %n: index) -> (!t, !t) {
  %p = memref.extract_aligned_pointer_as_index %m : memref<?xi32> -> index
  %v = memref.load %m[%p] : memref<?xi32>
  %e = tensor.extract %a[%n, %n] : !t
  %s = arith.addi %v, %e : i32
  memref.store %s, %m[%n] : memref<?xi32>
  %empty = tensor.empty() : !t
  %u = linalg.transpose ins(%a : !t) outs(%empty : !t) permutation = [1, 0]
  %w = tensor.insert_slice %b into %a[0, 1] [4, 3] [1, 1] : tensor<4x3xi32> into !t
  %top = tensor.extract_slice %a[1, 0] [15, 16] [1, 1] : !t to tensor<15x16xi32>
  %twice = arith.addi %top, %top : tensor<15x16xi32>
  %x = tensor.insert_slice %twice into %u[0, 0] [15, 16] [1, 1] : tensor<15x16xi32> into !t
  return %x, %w : !t, !t
}""".replace("!t", "tensor<16x16xi32>")


def test_every_op_of_such_kernels_parses_back():
    sources = [SWAPS, PIECES, lookup(below=30), owned_lanes(24)]
    texts = [hf.to_text(hf.run_passes(source, "lower-to-ascend910b")) for source in sources]
    for text in texts:
        assert hf.to_text(hf.parse(hf.to_text(hf.parse(text), generic=True))) == text
    assert {op.name for op in imperative.OPS} <= set(re.findall(r"ascend\.\w+", "".join(texts)))


@pytest.mark.parametrize(
    ("size", "step", "message"),
    [
        (16, "linalg.matmul ins(%v, %v : !t, !t) outs(%v : !t) -> !t", "needs the cube unit"),
        (256, "arith.mulf %v, %v : !t", "UB overflow: this function needs"),
    ],
)
def test_the_rest_is_refused_at_its_line(size, step, message):
    x = Tile("%x", "f32", 0, [size, size], [size, 1])
    line = f"%w = {step}".replace("!t", f"tensor<{size}x{size}xf32>")
    text = kernel("%x: memref<?xf32>", str(x), x.load("%v"), line, x.store("%w"))
    with pytest.raises(hf.HFusionError, match=message) as caught:
        hf.emit_ascendc(text)
    assert line_of(text, "memref.copy") <= caught.value.location.line <= line_of(text, line)


def test_the_project_takes_the_grid_and_explain_shows_ub():
    files = hf.emit_ascendc(scale(), name="square")
    schema = "square(Tensor x, Tensor(a1!) y, int n, int grid_x, int grid_y=1, int grid_z=1)"
    assert schema in files["README.md"]
    assert "missing" in json.loads(files["test/cases.json"])["cases"][0]
    report = hf.explain(scale(), target="ascend910b")
    (described,) = report.to_dict()["kernels"]
    assert (described["ops"], described["tile_elements"]) == (["mul"], 16)
    assert "inQueue" in str(report) and "inQueue" in report.to_html()
