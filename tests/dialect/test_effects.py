"""One account of effects serves the reference, the passes and xDSL's own queries."""

import sys
from pathlib import Path

import numpy as np
from xdsl.ir import Operation
from xdsl.traits import get_effects
from xdsl.transforms.convert_scf_to_cf import ConvertScfToCf

import hfusion_py as hf
from hfusion_py.analysis.support import is_supported
from hfusion_py.dialect.context import DIALECTS, load_dialect, make_context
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


def test_every_op_is_listed_in_its_dialect():
    listed = {op for name in DIALECTS for op in load_dialect(name).operations}
    modules = [m for name, m in sys.modules.items() if name.startswith("hfusion_py.dialect.")]
    for member in (member for module in modules for member in vars(module).values()):
        if isinstance(member, type) and issubclass(member, Operation) and hasattr(member, "name"):
            assert member in listed or member.__module__.startswith("xdsl."), member.name


def test_a_pass_of_xdsl_knows_our_loops():
    text = """func.func @f(%n: index, %x: f32) -> f32 {
      %c1 = arith.constant 1 : index
      %r = scf.for %i = %c1 to %n step %c1 iter_args(%y = %x) -> f32 {
        %z = arith.addf %y, %y : f32
        scf.yield %z : f32
      }
      return %r : f32
    }"""
    module = hf.parse(text)
    ConvertScfToCf().apply(make_context(), module)
    assert "cf.cond_br" in hf.to_text(module)
    assert hf.compile(module, backend="reference")(4, 1.0) == 8
