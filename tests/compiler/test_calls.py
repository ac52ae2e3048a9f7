"""Calling a compiled program: arguments, sizes, memrefs, `out=` and overlaps."""

import tracemalloc
from itertools import permutations
from pathlib import Path

import numpy as np
import pytest
from support.programs import Dim, Writer

import hfusion_py as hf
from hfusion_py.runtime.copies import copy_into

ADD = """
func.func @add(%x: tensor<?x?xf32>, %y: tensor<?x?xf32>) -> tensor<?x?xf32> {
  %sum = arith.addf %x, %y : tensor<?x?xf32>
  return %sum : tensor<?x?xf32>
}"""
SWAP = """
!m = memref<?xi32>
func.func @swap(%a: !m, %b: !m) {
  %c0 = arith.constant 0 : index
  %n = memref.dim %a, %c0 : !m
  %t = memref.alloc(%n) : !m
  linalg.copy ins(%a : !m) outs(%t : !m)
  linalg.copy ins(%b : !m) outs(%a : !m)
  linalg.copy ins(%t : !m) outs(%b : !m)
  return
}"""
TRANSPOSE_IN_PLACE = """
!m = memref<300x300xf32>
func.func @turn(%a: !m) {
  %t = memref.alloc() : !m
  linalg.transpose ins(%a : !m) outs(%t : !m) permutation = [1, 0]
  linalg.copy ins(%t : !m) outs(%a : !m)
  return
}"""
ACCUMULATE = """
func.func @accumulate(%x: memref<8xf32>, %total: memref<8xf32>) {
  hfusion.store {atomic_kind = #hfusion.atomic_kind<add>}
      ins(%x : memref<8xf32>) outs(%total : memref<8xf32>)
  return
}"""
LATE_SLICE = """
func.func @late(%m: memref<4xi32>, %x: tensor<4xi32>) -> tensor<?xi32> {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  linalg.fill ins(%one : i32) outs(%m : memref<4xi32>)
  %doubled = arith.addi %x, %x : tensor<4xi32>
  %first = tensor.extract %doubled[%c0] : tensor<4xi32>
  %n = arith.index_cast %first : i32 to index
  %head = tensor.extract_slice %x[0] [%n] [1] : tensor<4xi32> to tensor<?xi32>
  return %head : tensor<?xi32>
}"""


@pytest.fixture(params=["reference", "numpy", "native"])
def build(request):
    if request.param == "native":
        pytest.importorskip("llvmlite")
    return lambda text: hf.compile(text, backend=request.param)


def matrix(rows=3, columns=4):
    return np.arange(rows * columns, dtype=np.float32).reshape(rows, columns)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([matrix()], "takes 2 argument"),
        ([matrix(), matrix().astype(np.float64)], r"argument 1 \(%y\) has dtype float64"),
        ([matrix()[0], matrix()], r"argument 0 \(%x\) has shape \(4,\)"),
        ([matrix(), [[1.0]]], "argument 1 .* is a list"),
        ([np.ma.array(matrix()), matrix()], "masked"),
        ([matrix(), matrix(3, 5)], "<string>:3:.*5"),
        ([matrix(), matrix(1, 4)], "<string>:3:"),
    ],
)
def test_a_wrong_argument_is_refused_and_nothing_is_written(build, args, message):
    out = np.zeros((3, 4), np.float32)
    with pytest.raises(hf.HFusionError, match=message):
        build(ADD)(*args, out=out)
    assert not out.any()


def unaligned(array):
    copy = np.zeros(array.nbytes + 1, np.uint8)[1:].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@pytest.mark.parametrize(
    "relay",
    [
        np.asfortranarray,
        lambda a: a.astype(">f4"),
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        unaligned,
    ],
)
@pytest.mark.parametrize("shape", [(3, 4), (301, 517)])
def test_any_layout_goes_in_and_out(build, relay, shape):
    x = matrix(*shape)
    out = relay(np.zeros_like(x))
    assert build(ADD)(relay(x), x, out=out) is out
    np.testing.assert_array_equal(out, 2 * x)


@pytest.mark.parametrize("order", list(permutations(range(3))))
@pytest.mark.parametrize("shape", [(3, 601, 523), (301, 2, 259), (131, 67, 41)])
@pytest.mark.parametrize("dtype", ["i1", ">i4"])
def test_a_copy_turns_any_order_of_axes(order, shape, dtype):
    values = np.random.default_rng(0).integers(-128, 128, shape).astype(dtype)
    for source in values.transpose(order), values[::-1, :, ::-1].transpose(order):
        dest = np.zeros(source.shape, np.dtype(dtype).newbyteorder("="))
        copy_into(dest, source, threads=2)
        np.testing.assert_array_equal(dest, source)


def test_an_out_that_overlaps_an_argument_acts_as_if_it_did_not(build):
    memory = matrix(401, 500)
    expected = 2 * memory[:-1]
    np.testing.assert_array_equal(build(ADD)(memory[:-1], memory[:-1], out=memory[1:]), expected)


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (matrix(4, 3), r"out\[0\] has shape \(4, 3\)"),
        (matrix(3, 4).astype(np.int32), r"out\[0\] has dtype"),
        (np.broadcast_to(np.float32(0), (3, 4)), "read-only"),
        ((matrix(), matrix()), "out= has 2"),
    ],
)
def test_a_wrong_out_is_refused(build, out, message):
    with pytest.raises(hf.HFusionError, match=message):
        build(ADD)(matrix(), matrix(), out=out)


def test_results_alias_nothing(build):
    writer = Writer()
    x, constant = writer.arg("f32", (3, 4)), writer.constant(2, "f32")
    table = writer.define("f32", (2,), "arith.constant dense<[1.0, 2.0]> : TYPE", (False,))
    e = writer.apply("abs", x)
    program, given = (
        build(writer.text(x, writer.collapse(x, [[0, 1]]), e, e, table, constant)),
        matrix(),
    )
    arrays = [given, *program(given), *program(given)]
    assert all(array.flags.writeable for array in arrays)
    assert not any(np.shares_memory(a, b) for n, a in enumerate(arrays) for b in arrays[:n])


@pytest.mark.parametrize(
    ("element", "given", "expected"),
    [
        ("i8", -113, -113),
        ("i8", 200, -56),
        ("i8", np.uint8(255), -1),
        ("f16", 3, 3),
        ("i1", True, 1),
    ],
)
def test_a_scalar_is_a_number(build, element, given, expected):
    writer = Writer()
    text = writer.text(writer.fill(writer.arg(element, None), [Dim(2)]))
    assert build(text)(given).tolist() == [expected] * 2


@pytest.mark.parametrize("given", [256, -129, 1.5, "1", np.zeros(1, np.int8)])
def test_a_scalar_that_does_not_fit_is_refused(given):
    writer = Writer()
    with pytest.raises(hf.HFusionError, match="argument 0"):
        hf.compile(writer.text(writer.fill(writer.arg("i8", None), [Dim(2)])))(given)


def test_unsigned_arrays_are_taken_as_the_same_bits(build):
    writer = Writer()
    text = writer.text(writer.apply("absi", writer.arg("i16", (1,))))
    assert build(text)(np.array([65535], np.uint16)).tolist() == [1]


@pytest.mark.parametrize("size", [5, 300_001])
def test_two_memrefs_swap(build, size):
    a, b = np.arange(size, dtype=np.int32), np.full(2 * size, 7, np.int32)
    assert build(SWAP)(a, b[::2]) is None
    assert (a == 7).all()
    assert (b[1::2] == 7).all()
    np.testing.assert_array_equal(b[::2], np.arange(size))


def test_written_memrefs_that_overlap_are_refused(build):
    memory = np.arange(6, dtype=np.int32)
    with pytest.raises(hf.HFusionError, match="overlaps"):
        build(SWAP)(memory[:4], memory[2:])
    assert memory.tolist() == list(range(6))


def test_a_memref_is_transposed_in_place(build):
    build(TRANSPOSE_IN_PLACE)(a := matrix(300, 300))
    np.testing.assert_array_equal(a, matrix(300, 300).T)


def test_an_atomic_store_goes_straight_to_its_memref(build):
    memory = np.arange(9, dtype=np.float32)
    source = memory[:8]
    source.flags.writeable = False
    build(ACCUMULATE)(source, memory[1:])
    assert memory.tolist() == [0, 1, 3, 5, 7, 9, 11, 13, 15]
    (kernel,) = hf.explain(ACCUMULATE).to_dict()["kernels"]
    assert kernel["bytes_written"] == 32


def test_a_size_from_data_is_checked_before_any_write(build):
    program, memory = build(LATE_SLICE), np.zeros(4, np.int32)
    with pytest.raises(hf.HFusionError, match="<string>:9:"):
        program(memory, np.int32([3, 0, 0, 0]))
    assert not memory.any()
    assert program(memory, np.int32([1, 5, 6, 7])).tolist() == [1, 5]
    assert memory.all()


@pytest.mark.parametrize(("offset", "size"), [(-1, 2), (3, 2), (0, 5), (0, -1)])
def test_a_slice_out_of_bounds_is_refused_at_the_call(build, offset, size):
    writer = Writer()
    x, start, count = writer.arg("f32", (4,)), writer.arg("index", None), writer.arg("index", None)
    program = build(writer.text(writer.slice(x, [start.name], [Dim(0, count.name)], [1])))
    assert program(matrix()[0], 1, 3).tolist() == [1, 2, 3]
    with pytest.raises(hf.HFusionError, match="<string>:2:"):
        program(matrix()[0], offset, size)


def test_sizes_are_checked_where_no_element_is_computed(build):
    text = """
    func.func @f(%x: tensor<?xf32>, %y: tensor<?xf32>) -> (tensor<0xf32>, tensor<?xf32>) {
      %none = tensor.cast %x : tensor<?xf32> to tensor<0xf32>
      %init = tensor.extract_slice %y[0] [2] [1] : tensor<?xf32> to tensor<2xf32>
      %any = tensor.cast %init : tensor<2xf32> to tensor<?xf32>
      %z = linalg.abs ins(%y : tensor<?xf32>) outs(%any : tensor<?xf32>) -> tensor<?xf32>
      return %none, %z : tensor<0xf32>, tensor<?xf32>
    }"""
    program, row = build(text), matrix()[0]
    assert program(row[:0], -row[:2])[1].tolist() == [0, 1]
    for x, y, line in (1, 2, 3), (0, 1, 4), (0, 3, 6):
        with pytest.raises(hf.HFusionError, match=f"<string>:{line}:"):
            program(row[:x], row[:y])


def test_a_run_too_large_for_memory_says_what_it_needs():
    writer = Writer()
    text = writer.text(writer.fill(writer.constant(1, "f32"), [Dim(1 << 22), Dim(1 << 22)]))
    with pytest.raises(hf.HFusionError, match=r"needs 64\.0 TiB"):
        hf.compile(text)()


def test_an_edited_kernel_cannot_leave_its_buffer(build):
    writer = Writer()
    module = hf.parse(writer.text(writer.apply("abs", writer.arg("f32", (8,)))))
    text = hf.to_text(hf.run_passes(module, "hfusion-to-vec")).replace("at 0", "at 1", 1)
    with pytest.raises(hf.HFusionError, match=r"leaves its 8 elements|already vec"):
        build(text)(np.zeros(8, np.float32))


def test_scratch_does_not_grow_with_the_rows():
    program = hf.compile(
        hf.load(Path(__file__).parents[2] / "examples" / "softmax.mlir"), threads=2
    )
    x = np.ones((16384, 1024), np.float32)
    out = np.empty_like(x)
    tracemalloc.start()
    program(x, out=out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 8


@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_a_long_argsort_holds_less_than_a_copy_of_its_row(dtype):
    x = np.random.default_rng(0).normal(0, 1e6, 1 << 22).astype(dtype)
    (compiled := hf.jit(lambda x: np.argsort(x)))(x)
    tracemalloc.start()
    got = compiled(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak - got.nbytes < x.nbytes
    np.testing.assert_equal(got, np.argsort(x, stable=True))


def test_the_ops_after_a_large_top_k_do_not_take_the_whole_row():
    x = np.random.default_rng(0).normal(size=1 << 21).astype(np.float32)
    (compiled := hf.jit(lambda x: np.exp(np.sort(x)[:1000]).astype(np.float64)))(x)
    tracemalloc.start()
    got = compiled(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * x.nbytes
    np.testing.assert_allclose(got, np.exp(np.sort(x)[:1000]), rtol=1e-6)


def test_the_entry_is_the_public_function_that_nothing_calls():
    caller = """
    func.func @twice(%x: tensor<?x?xf32>) -> tensor<?x?xf32> {
      %y = call @add(%x, %x) : (tensor<?x?xf32>, tensor<?x?xf32>) -> tensor<?x?xf32>
      return %y : tensor<?x?xf32>
    }"""
    np.testing.assert_array_equal(hf.compile(ADD + caller)(matrix()), 2 * matrix())
    assert hf.compile(ADD + caller, entry="add")(matrix(), -matrix()).sum() == 0
    with pytest.raises(hf.HFusionError, match="choose one of add, swap"):
        hf.compile(ADD + SWAP)
    with pytest.raises(hf.HFusionError, match="did you mean 'swap'"):
        hf.compile(ADD + SWAP, entry="swop")


def test_a_module_is_left_as_it_was():
    module = hf.parse(SWAP)
    before = hf.to_text(module)
    hf.compile(module), hf.explain(module), hf.run_passes(module, "hfusion-fuse-ops")
    assert hf.to_text(module) == before
