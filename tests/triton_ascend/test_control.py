"""Loops, branches and views in ordinary functions, on every CPU backend."""

import pickle

import numpy as np
import pytest
from support.triton_text import on_every_backend

import hfusion_py as hf

FIBONACCI = """func.func @f(%a: tensor<{0}xi32>, %b: tensor<{0}xi32>, %n: index, %step: index)
    -> (tensor<{0}xi32>, tensor<{0}xi32>) {{
  %c0 = arith.constant 0 : index
  %r:2 = scf.for %i = %c0 to %n step %step iter_args(%x = %a, %y = %b)
      -> (tensor<{0}xi32>, tensor<{0}xi32>) {{
    %sum = arith.addi %x, %y : tensor<{0}xi32>
    scf.yield %y, %sum : tensor<{0}xi32>, tensor<{0}xi32>
  }}
  return %r#0, %r#1 : tensor<{0}xi32>, tensor<{0}xi32>
}}"""

COLLATZ = """func.func @f(%start: i64, %x: tensor<3xf32>) -> (i64, tensor<3xf32>) {
  %c0 = arith.constant 0 : i64
  %c1 = arith.constant 1 : i64
  %c2 = arith.constant 2 : i64
  %c3 = arith.constant 3 : i64
  %r:3 = scf.while (%n = %start, %steps = %c0, %t = %x)
      : (i64, i64, tensor<3xf32>) -> (i64, i64, tensor<3xf32>) {
    %more = arith.cmpi ne, %n, %c1 : i64
    scf.condition(%more) %n, %steps, %t : i64, i64, tensor<3xf32>
  } do {
  ^bb0(%n: i64, %steps: i64, %t: tensor<3xf32>):
    %rest = arith.remsi %n, %c2 : i64
    %odd = arith.cmpi eq, %rest, %c1 : i64
    %next:2 = scf.if %odd -> (i64, tensor<3xf32>) {
      %triple = arith.muli %n, %c3 : i64
      %up = arith.addi %triple, %c1 : i64
      %more = arith.addf %t, %x : tensor<3xf32>
      scf.yield %up, %more : i64, tensor<3xf32>
    } else {
      %half = arith.divsi %n, %c2 : i64
      scf.yield %half, %t : i64, tensor<3xf32>
    }
    %counted = arith.addi %steps, %c1 : i64
    scf.yield %next#0, %counted, %next#1 : i64, i64, tensor<3xf32>
  }
  return %r#1, %r#2 : i64, tensor<3xf32>
}"""

NESTED = """func.func @f(%x: tensor<4x5xf32>, %n: index) -> tensor<4x5xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %doubled = arith.addf %x, %x : tensor<4x5xf32>
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%outer = %x) -> tensor<4x5xf32> {
    %row = tensor.extract_slice %outer[%i, 0] [1, 5] [1, 1] : tensor<4x5xf32> to tensor<5xf32>
    %power = scf.for %j = %c0 to %i step %c1 iter_args(%inner = %row) -> tensor<5xf32> {
      %next = arith.mulf %inner, %row : tensor<5xf32>
      scf.yield %next : tensor<5xf32>
    }
    %put = tensor.insert_slice %power into %doubled[%i, 0] [1, 5] [1, 1]
      : tensor<5xf32> into tensor<4x5xf32>
    %sum = arith.addf %put, %outer : tensor<4x5xf32>
    scf.yield %sum : tensor<4x5xf32>
  }
  return %r : tensor<4x5xf32>
}"""

VIEWS = """!row = memref<4xi32, strided<[1], offset: ?>>
func.func @f(%m: memref<3x4xi32>, %to: index) -> tensor<3xi32> {
  %flat = memref.collapse_shape %m [[0, 1]] : memref<3x4xi32> into memref<12xi32>
  %first = memref.subview %m[0, 0] [1, 4] [1, 1] : memref<3x4xi32> to !row
  linalg.add ins(%first, %first : !row, !row) outs(%first : !row)
  %shifted = memref.reinterpret_cast %flat to offset: [%to], sizes: [4], strides: [1]
    : memref<12xi32> to !row
  memref.copy %first, %shifted : !row to !row
  %pairs = memref.expand_shape %flat [[0, 1]] output_shape [6, 2]
    : memref<12xi32> into memref<6x2xi32>
  %odd = memref.subview %pairs[0, 1] [3, 1] [1, 1]
    : memref<6x2xi32> to memref<3xi32, strided<[2], offset: 1>>
  %r = bufferization.to_tensor %odd : memref<3xi32, strided<[2], offset: 1>>
  return %r : tensor<3xi32>
}"""

PING_PONG = """func.func @f(%a: memref<?xi32>, %b: memref<?xi32>, %n: index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %n step %c1 iter_args(%from = %a, %to = %b)
      -> (memref<?xi32>, memref<?xi32>) {
    linalg.add ins(%from, %from : memref<?xi32>, memref<?xi32>) outs(%to : memref<?xi32>)
    scf.yield %to, %from : memref<?xi32>, memref<?xi32>
  }
  return
}"""


@on_every_backend
@pytest.mark.parametrize("size", ["5", "?"])
def test_a_loop_carries_tensors_that_change_places(backend, size):
    program = hf.compile(FIBONACCI.format(size), backend=backend)
    a, b = np.zeros(5, np.int32), np.arange(5, dtype=np.int32)
    for trips, (x, y) in {0: (0, 1), 1: (1, 1), 2: (1, 2), 11: (89, 144)}.items():
        assert [r.tolist() for r in program(a, b, 2 * trips, 2)] == [list(b * x), list(b * y)]
    with pytest.raises(hf.HFusionError, match=r":4:.*step must be positive"):
        program(a, b, 1, 0)


@on_every_backend
def test_a_while_loop_around_a_branch(backend):
    program = pickle.loads(pickle.dumps(hf.compile(COLLATZ, backend=backend)))
    steps, total = program(27, np.float32([1, 2, 3]))
    assert (steps, total.tolist()) == (111, [42, 84, 126])


@on_every_backend
def test_an_insert_in_a_loop_leaves_the_tensor_from_outside_alone(backend):
    program, x = (
        hf.compile(NESTED, backend=backend),
        np.linspace(0, 1, 20, dtype="f4").reshape(4, 5),
    )
    want = x
    for i in range(4):
        put = x + x
        put[i] = want[i] ** (i + 1)
        want = put + want
    np.testing.assert_allclose(program(x, 4), want, 1e-5)
    with pytest.raises(hf.HFusionError, match=r":6:.*out of bounds"):
        program(x, 5)


@on_every_backend
def test_views_share_their_memory(backend):
    program = hf.compile(VIEWS, backend=backend)
    for to in (2, 8):
        memory, want = np.arange(12, dtype=np.int32).reshape(3, 4), np.arange(12)
        want[:4] *= 2
        want[to : to + 4] = want[:4].copy()
        assert program(memory, to).tolist() == want[1:6:2].tolist()
        assert memory.ravel().tolist() == want.tolist()


@on_every_backend
@pytest.mark.parametrize("to", [9, -1, 2**62])
def test_a_view_that_leaves_its_buffer_refuses_the_call(backend, to):
    memory = np.arange(12, dtype=np.int32).reshape(3, 4)
    with pytest.raises(hf.HFusionError, match=r":8:.*out of bounds in a buffer of 12"):
        hf.compile(VIEWS, backend=backend)(memory, to)
    assert memory.ravel().tolist() == list(range(12))


@on_every_backend
def test_a_loop_carries_memrefs(backend):
    a, b = np.int32([1, 2]), np.int32([0, 0])
    hf.compile(PING_PONG, backend=backend)(a, b, 3)
    assert (a.tolist(), b.tolist()) == ([4, 8], [8, 16])


def test_native_code_runs_static_loops_without_python(monkeypatch):
    program = hf.compile(COLLATZ, backend="native")
    monkeypatch.setattr("hfusion_py.reference.frame.Frame.execute", None)
    assert program(27, np.ones(3, np.float32))[0] == 111


def test_the_text_of_a_while_loop_is_a_fixed_point():
    once = hf.to_text(hf.parse(COLLATZ))
    assert "scf.condition(%more) %n, %steps, %t : i64, i64, tensor<3xf32>" in once
    assert hf.to_text(hf.parse(hf.to_text(hf.parse(once), generic=True))) == once


def test_views_share_their_memory_on_ascend():
    memory, want = (np.arange(12, dtype=np.int32).reshape(3, 4) for _ in range(2))
    result = hf.compile(VIEWS, backend="ascendc-sim")(memory, 2)
    assert result.tolist() == hf.compile(VIEWS, backend="reference")(want, 2).tolist()
    assert memory.tolist() == want.tolist()
