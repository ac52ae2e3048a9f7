"""Memrefs: compiled code leaves in them what the reference does, however they overlap."""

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
