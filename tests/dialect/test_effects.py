"""One account of effects serves the reference, the passes and xDSL's own queries."""

from pathlib import Path

import numpy as np
from xdsl.traits import get_effects

import hfusion_py as hf
from hfusion_py.analysis.support import is_supported
from hfusion_py.dialect.context import DIALECTS, load_dialect
from hfusion_py.dialect.effects import effects_of, is_pure, is_removable
from hfusion_py.dialect.upstream import scf
from hfusion_py.passes.desugar import SUGAR
from hfusion_py.reference import run_function
from hfusion_py.reference.handlers import HANDLERS

LOOPS = """
func.func @f(%m: memref<4xf32>, %x: f32) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  scf.for %i = %c0 to %c1 step %c1 {
    memref.store %x, %m[%i] : memref<4xf32>
  }
  scf.for %i = %c0 to %c1 step %c1 {
    %unused = memref.load %m[%i] : memref<4xf32>
  }
  return
}"""


def test_xdsl_sees_the_same_effects():
    module = hf.load(Path(__file__).with_name("every_op.mlir"))
    for op in module.walk():
        if not any(inner.name == "func.call" for inner in op.walk()):
            assert effects_of(op) == get_effects(op), op.name


def test_a_loop_has_the_effects_of_its_body():
    stores, loads = [op for op in hf.parse(LOOPS).walk() if isinstance(op, scf.ForOp)]
    assert not is_removable(stores) and is_removable(loads) and not is_pure(loads)
    simplified = hf.to_text(hf.run_passes(LOOPS, "hfusion-simplify"))
    assert "memref.store" in simplified and "memref.load" not in simplified


def test_the_reference_runs_a_loop_that_only_stores():
    memory = np.zeros(4, np.float32)
    run_function(hf.parse(LOOPS).ops.first, [memory, np.array(7, np.float32)])
    assert memory.tolist() == [7, 0, 0, 0]


def test_the_reference_has_a_handler_for_every_supported_op():
    for op in (op for name in DIALECTS for op in load_dialect(name).operations):
        if is_supported(op) and not op.name.endswith(("yield", "return", "condition")):
            assert op.name in SUGAR or HANDLERS.keys() & set(op.__mro__), op.name
