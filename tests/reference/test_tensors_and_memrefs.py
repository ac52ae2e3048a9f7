"""Views, assembled tensors, memrefs and marks, before and after convert."""

import numpy as np
import pytest
from support.stages import assert_gives, assert_refused

import hfusion_py as hf

f32 = np.float32
X = np.arange(6, dtype=f32)
V, M = "tensor<?xf32>", "tensor<?x?xf32>"


def program(arguments, result, *lines):
    """The last of `lines` defines %r. The first is line 2."""
    body = "\n".join(lines)
    return f"func.func @f({arguments}) -> {result} {{\n{body}\nreturn %r : {result}\n}}"


SLICE = program(
    f"%x: {V}, %o: index, %n: index, %s: index",
    V,
    f"%r = tensor.extract_slice %x[%o] [%n] [%s] : {V} to {V}",
)
INSERT_SLICE = program(
    f"%x: {V}, %y: {V}, %n: index",
    V,
    f"%r = tensor.insert_slice %y into %x[1] [%n] [2] : {V} into {V}",
)
INSERT = program(f"%x: {V}, %v: f32, %i: index", V, f"%r = tensor.insert %v into %x[%i] : {V}")
CONCAT = program(
    f"%x: {M}, %y: tensor<?x2xf32>",
    "tensor<?x5xf32>",
    f"%r = tensor.concat dim(1) %x, %y : ({M}, tensor<?x2xf32>) -> tensor<?x5xf32>",
)
PAD = program(
    f"%x: {V}, %low: index, %high: index",
    V,
    "%r = tensor.pad %x low[%low] high[%high] { ^bb0(%i: index):",
    "  %n = arith.index_cast %i : index to i32",
    "  %v = arith.sitofp %n : i32 to f32",
    "  %w = arith.negf %v : f32",
    f"  tensor.yield %w : f32 }} : {V} to {V}",
)
EXPAND = program(
    f"%x: {V}, %m: index, %n: index",
    M,
    f"%r = tensor.expand_shape %x [[0, 1]] output_shape [%m, %n] : {V} into {M}",
)
RESHAPE = program(
    f"%x: {V}, %m: index, %n: index",
    M,
    "%s = tensor.from_elements %m, %n : tensor<2xindex>",
    f"%r = tensor.reshape %x(%s) : ({V}, tensor<2xindex>) -> {M}",
)
EMPTY = program("%n: index", V, f"%r = tensor.empty(%n) : {V}")
CAST = program(f"%x: {V}", "tensor<6xf32>", f"%r = tensor.cast %x : {V} to tensor<6xf32>")
TIMES_ONE = program(
    f"%x: {V}, %o: {V}",
    V,
    "%one = arith.constant 1.0 : f32",
    f"%r = linalg.mul ins(%x, %one : {V}, f32) outs(%o : {V}) -> {V}",
)
ARITH = program(f"%x: {V}, %y: {V}", V, f"%r = arith.addf %x, %y : {V}")
BROADCAST = program(
    f"%x: {V}, %o: {M}", M, f"%r = linalg.broadcast ins(%x : {V}) outs(%o : {M}) dimensions = [0]"
)
TRANSPOSE = program(
    f"%x: {M}, %o: {M}",
    M,
    f"%r = linalg.transpose ins(%x : {M}) outs(%o : {M}) permutation = [1, 0]",
)
FROM_ELEMENTS = program(
    "%a: f32, %b: f32",
    "tensor<2x2xf32>",
    "%r = tensor.from_elements %a, %b, %b, %b : tensor<2x2xf32>",
)
ROWS = X.reshape(2, 3)


@pytest.mark.parametrize(
    ("text", "args", "expected"),
    [
        (SLICE, [X, 1, 3, 2], [1, 3, 5]),
        (SLICE, [X, 4, 3, -2], [4, 2, 0]),
        (SLICE, [X, 6, 0, 1], []),
        (INSERT_SLICE, [X, -X[1:3], 2], [0, -1, 2, -2, 4, 5]),
        (INSERT, [X[:3], f32(9), 2], [0, 1, 9]),
        (CONCAT, [ROWS, ROWS[:, :2]], [[0, 1, 2, 0, 1], [3, 4, 5, 3, 4]]),
        (PAD, [X[4:], 2, 1], [-0.0, -1, 4, 5, -4]),
        (PAD, [X, -4, 1], [4, 5, -2]),
        (PAD, [X, 0, -5], [0]),
        (EXPAND, [X, 2, 3], ROWS),
        (RESHAPE, [X, 2, 3], ROWS),
        (EMPTY, [2], [0, 0]),
        (TIMES_ONE, [X, X], X),
        (BROADCAST, [X[:3], ROWS], [[0, 1, 2]] * 2),
        (TRANSPOSE, [ROWS, ROWS.T], ROWS.T),
        (FROM_ELEMENTS, [f32(1), f32(2)], [[1, 2], [2, 2]]),
    ],
    ids=lambda value: value.split(" = ")[-1].split()[0] if isinstance(value, str) else "",
)
def test_values(text, args, expected):
    assert_gives(text, args, [np.array(expected, f32)])


@pytest.mark.parametrize(
    ("text", "args", "line", "message"),
    [
        (SLICE, [X, 2, 3, 2], 2, "offset 2, size 3 and stride 2 in dimension 0 of [6]"),
        (SLICE, [X, -1, 1, 1], 2, "out of bounds"),
        (SLICE, [X, 0, -1, 1], 2, "a size is negative: [-1]"),
        (INSERT_SLICE, [X, X[:1], 2], 2, "the source is [1], not [2]"),
        (INSERT_SLICE, [X, X[:4], 4], 2, "out of bounds"),
        (INSERT, [X, f32(9), 6], 2, "index 6 is out of bounds"),
        (INSERT, [X, f32(9), -1], 2, "index -1 is out of bounds"),
        (CONCAT, [ROWS, ROWS[:1, :2]], 2, "input 1 is [1, 2], not [2, ?]"),
        (CONCAT, [ROWS[:, :2], ROWS[:, :2]], 2, "the result is [2, 4], not [?, 5]"),
        (PAD, [X, -7, 3], 2, "negative"),
        (EXPAND, [X, 2, 2], 2, "cannot expand [6] to [2, 2]"),
        (EXPAND, [X, -2, -3], 2, "negative"),
        (RESHAPE, [X, 4, 2], 3, "cannot reshape [6] to [4, 2]"),
        (RESHAPE, [X, -1, 2], 3, "negative"),
        (EMPTY, [-1], 2, "negative"),
        (EMPTY, [2**62], 2, "too large"),
        (CAST, [X[:5]], 2, "the result is [5], not [6]"),
        (TIMES_ONE, [X[:1], X], 3, "input 0 is [1], not [6]"),
        (ARITH, [X, X[:1]], 2, "input 1 is [1], not [6]"),
        (BROADCAST, [X[:1], ROWS], 2, "the input is [1], not [3]"),
        (TRANSPOSE, [ROWS, ROWS], 2, "is [3, 2], not [2, 3]"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_bad_sizes(text, args, line, message):
    assert_refused(text, args, line, message)


def test_a_dead_op_refuses_nothing():
    text = program(f"%r: {V}, %y: {V}", V, f"%dead = arith.addf %r, %y : {V}")
    assert_gives(text, [X, X[:1]], [X])


def test_memrefs_are_read_and_written_in_order_under_every_name():
    text = """func.func @f(%a: memref<?xT>, %b: memref<?xT>) -> (tensor<?xT>, memref<?xT>) {
      %c0 = arith.constant 0 : index
      %n = memref.dim %a, %c0 : memref<?xT>
      %old = bufferization.to_tensor %a : memref<?xT>
      %t = memref.alloc(%n) : memref<?xT>
      %same = call @double(%a, %a) : (memref<?xT>, memref<?xT>) -> memref<?xT>
      hfusion.store {atomic_kind = #hfusion.atomic_kind<add>}
        ins(%same : memref<?xT>) outs(%b : memref<?xT>)
      memref.copy %b, %t : memref<?xT> to memref<?xT>
      %v = memref.load %a[%c0] : memref<?xT>
      memref.store %v, %t[%c0] : memref<?xT>
      bufferization.materialize_in_destination %old in writable %b
        : (tensor<?xT>, memref<?xT>) -> ()
      return %old, %t : tensor<?xT>, memref<?xT>
    }
    func.func private @double(%x: memref<?xT>, %y: memref<?xT>) -> memref<?xT> {
      linalg.add ins(%x, %x : memref<?xT>, memref<?xT>) outs(%y : memref<?xT>)
      linalg.add ins(%x, %x : memref<?xT>, memref<?xT>) outs(%y : memref<?xT>)
      return %x : memref<?xT>
    }""".replace("T", "f32")
    a, b = np.array([1, 2], f32), np.array([10, 20], f32)
    assert_gives(text, [a, b], [a, np.array([4, 28], f32), 4 * a, a])
    assert_refused(text, [a, b[:1]], 7, "sizes disagree")


@pytest.mark.parametrize(
    "narrow",
    [
        "hfusion.cast ins(%x : tensor<4xi16>) outs(%e : tensor<4xi8>) -> tensor<4xi8>",
        "arith.trunci %x : tensor<4xi16> to tensor<4xi8>",
    ],
    ids=["hfusion", "arith"],
)
@pytest.mark.parametrize(
    ("signs", "expected"),
    [
        ("", [-128, -1, 127, 127]),
        (", saturate_dst_unsigned = true", [0, 0, 200, 255]),
        (", saturate_src_unsigned = true", [127] * 4),
        (", saturate_src_unsigned = true, saturate_dst_unsigned = true", [255, 255, 200, 255]),
    ],
)
def test_a_saturate_mark_changes_only_its_own_cast(narrow, signs, expected):
    text = f"""func.func @f(%x: tensor<4xi16>) -> (tensor<4xi8>, tensor<4xi8>) {{
      %e = tensor.empty() : tensor<4xi8>
      %wraps = {narrow}
      %clamps = {narrow}
      annotation.mark %clamps {{overflow_mode = "saturate"{signs}}} : tensor<4xi8>
      return %wraps, %clamps : tensor<4xi8>, tensor<4xi8>
    }}"""
    x = np.array([-300, -1, 200, 300], np.int16)
    assert_gives(text, [x], [x.astype(np.int8), np.array(expected).astype(np.int8)])


@pytest.mark.parametrize("backend", ["reference", "numpy", "native"])
def test_ternary_converts_its_inputs_and_rounds_once(backend):
    text = """func.func @f(%x: tensor<2xf32>, %z: f16, %c: tensor<2xi1>, %m: memref<2xf32>,
        %n: memref<2xi8>) -> tensor<2xf32> {
      %0 = hfusion.elemwise_ternary ins(%x, %x, %z : tensor<2xf32>, tensor<2xf32>, f16)
          outs(%x : tensor<2xf32>) -> tensor<2xf32>
      %1 = hfusion.elemwise_ternary {fun = #hfusion.ternary_fn<select>}
          ins(%c, %0, %z : tensor<2xi1>, tensor<2xf32>, f16) outs(%x : tensor<2xf32>)
          -> tensor<2xf32>
      hfusion.elemwise_ternary {cast = #hfusion.type_fn<cast_unsigned>}
          ins(%n, %m, %z : memref<2xi8>, memref<2xf32>, f16) outs(%m : memref<2xf32>)
      return %1 : tensor<2xf32>
    }"""
    x, m = np.full(2, 1 + 2.0**-12, np.float32), np.float32([1, 2])
    got = hf.compile(text, backend=backend)(x, -1.0, np.array([True, False]), m, np.int8([-1, 3]))
    assert got.tolist() == [2.0**-11 + 2.0**-24, -1] and m.tolist() == [254, 5]
