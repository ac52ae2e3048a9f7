"""Memrefs: compiled code leaves in them what the reference does, however they overlap."""

from itertools import product
from math import prod

import numpy as np
import pytest
from support.memory_programs import MemoryProgram, outcome
from support.triton_text import on_every_backend

import hfusion_py as hf


@pytest.mark.parametrize(
    ("backend", "seed"), [("numpy", n) for n in range(30)] + [("native", n) for n in range(30, 40)]
)
def test_a_random_program(backend, seed):
    drawn = MemoryProgram(seed)
    reference, program = (hf.compile(drawn.text, backend=name) for name in ("reference", backend))
    for run in range(4):
        expected = outcome(reference, drawn.arguments(run))
        assert outcome(program, drawn.arguments(run)) == expected, drawn.text


@pytest.mark.filterwarnings("ignore:.*scalar loop")
@pytest.mark.parametrize("seed", range(40, 52))
def test_a_random_program_on_ascend(seed):
    drawn = MemoryProgram(seed)
    backend = "numpy" if seed % 3 else "ascendc-sim"
    drawn.assert_runs_on(backend, ["ascend910b", "ascend950"][seed % 2])


@on_every_backend
def test_a_returned_argument_is_read_before_out_overwrites_it(backend):
    text = """func.func @f(%m: memref<4xi32>) -> (tensor<4xi32>, memref<4xi32>) {
      %t = bufferization.to_tensor %m : memref<4xi32>
      %r = arith.addi %t, %t : tensor<4xi32>
      return %r, %m : tensor<4xi32>, memref<4xi32>
    }"""
    memory, old = np.arange(4, dtype="i4"), np.zeros(4, "i4")
    hf.compile(text, backend=backend)(memory, out=(memory, old))
    assert (memory.tolist(), old.tolist()) == ([0, 2, 4, 6], [0, 1, 2, 3])


@on_every_backend
def test_a_memref_made_in_a_callee_is_not_the_callers(backend):
    text = """func.func private @fill(%t: tensor<4xi32>) {
      %own = bufferization.to_memref %t : memref<4xi32>
      %seven = arith.constant 7 : i32
      linalg.fill ins(%seven : i32) outs(%own : memref<4xi32>)
      return
    }
    func.func @f(%m: memref<4xi32>) {
      %t = bufferization.to_tensor %m : memref<4xi32>
      func.call @fill(%t) : (tensor<4xi32>) -> ()
      return
    }"""
    hf.compile(text, backend=backend)(memory := np.arange(4, dtype="i4"))
    assert memory.tolist() == [0, 1, 2, 3]


@on_every_backend
def test_a_reduction_of_a_view_into_a_new_buffer_starts_from_its_identity(backend):
    text = """!part = memref<2x2xi32, strided<[4, 1]>>
    func.func @f(%m: memref<2x4xi32>) -> tensor<2xi32> {
      %part = memref.subview %m[0, 0] [2, 2] [1, 1] : memref<2x4xi32> to !part
      %most = memref.alloc() : memref<2xi32>
      linalg.reduce {arith.maxsi} ins(%part : !part) outs(%most : memref<2xi32>) dimensions = [1]
      %r = bufferization.to_tensor %most : memref<2xi32>
      return %r : tensor<2xi32>
    }"""
    negative = -1 - np.arange(8, dtype="i4").reshape(2, 4)
    assert hf.compile(text, backend=backend)(negative).tolist() == [-1, -5]


MERGED = """!any = memref<?x?x?xi32, strided<[?, ?, ?], offset: ?>>
!flat = memref<?xi32, strided<[?], offset: ?>>
!pairs = memref<?x2xi32, strided<[?, ?], offset: ?>>
func.func @f(%m: memref<3x2x4xi32>, %a: index, %b: index, %c: index, %half: index)
    -> tensor<?x2xi32> {
  %true = arith.cmpi sge, %half, %c : index
  %part = memref.subview %m[0, 0, 0] [%a, %b, %c] [1, 1, 1] : memref<3x2x4xi32> to !any
  %same = scf.if %true -> !any { scf.yield %part : !any } else { scf.yield %part : !any }
  %flat = memref.collapse_shape %same [[0, 1, 2]] : !any into !flat
  %pairs = memref.expand_shape %flat [[0, 1]] output_shape [%half, 2] : !flat into !pairs
  %r = bufferization.to_tensor %pairs : !pairs
  return %r : tensor<?x2xi32>
}"""


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_axes_merge_and_split_where_the_reference_lets_them(backend):
    reference, program = (hf.compile(MERGED, backend=name) for name in ("reference", backend))
    memory, refusals = np.arange(24, dtype="i4").reshape(3, 2, 4), set()
    for sizes in product(range(5), range(3), range(-1, 5)):
        arguments = [memory, *sizes, prod(sizes) // 2]
        expected = outcome(reference, arguments)
        assert outcome(program, arguments) == expected, sizes
        refusals.add(getattr(expected[0], "line", None))
    assert refusals == {None, 7, 9, 10}
