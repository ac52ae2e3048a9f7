import gc
import weakref

import numpy as np
import pytest
from support.stages import entry

import hfusion_py as hf
from hfusion_py.analysis.combiners import combiner_of
from hfusion_py.analysis.support import check_runnable
from hfusion_py.reference import run_function, run_op

CHAIN = """func.func @f(%x: tensor<2xf32>, %s: f32) -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = arith.negf %x : tensor<2xf32>
  %1 = arith.mulf %0, %0 : tensor<2xf32>
  %2 = linalg.map ins(%1 : tensor<2xf32>) outs(%x : tensor<2xf32>) (%v: f32) {
    %sum = arith.addf %v, %s : f32
    linalg.yield %sum : f32
  }
  return %2, %2 : tensor<2xf32>, tensor<2xf32>
}"""
X, S = np.array([1, 2], np.float32), np.array(10, np.float32)


def test_observe_sees_each_op_and_dead_values_are_freed():
    seen, alive = [], []

    def observe(op, results):
        gc.collect(0)
        seen.append((op.name, results[0].tolist(), sum(ref() is not None for ref in alive)))
        alive.append(weakref.ref(results[0]))

    run_function(entry(hf.parse(CHAIN)), [X, S], observe)
    assert seen == [
        ("arith.negf", [-1, -2], 0),
        ("arith.mulf", [1, 4], 1),
        ("linalg.map", [11, 14], 1),
    ]


def test_results_are_writable_and_share_no_memory():
    first, second = run_function(entry(hf.parse(CHAIN)), [X, S])
    first[:] = 0
    assert second.tolist() == [11, 14]


def test_run_op_asks_for_captured_values():
    op = entry(hf.parse(CHAIN)).body.block.last_op.prev_op
    (result,) = run_op(op, lambda value: S if value.name_hint == "s" else X)
    assert result.tolist() == [11, 12]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("scf.for %i = %n to %n step %n { }", "scf.for is not supported"),
        ("%v = memref.subview %m[0] [2] [1] : memref<4xf32> to memref<2xf32>", "memref.subview"),
        ("call @outside() : () -> ()", "@outside has no body"),
        ("%v = arith.extf %x : f32 to f128", "f128 is not supported"),
    ],
)
def test_check_runnable_names_the_first_op_through_calls(line, message):
    text = f"""func.func private @outside()
    func.func private @inner(%m: memref<4xf32>, %n: index, %x: f32) {{
      {line}
      call @outside() : () -> ()
      return
    }}
    func.func @f(%m: memref<4xf32>, %n: index, %x: f32) {{
      call @inner(%m, %n, %x) : (memref<4xf32>, index, f32) -> ()
      return
    }}"""
    with pytest.raises(hf.HFusionError, match=f"<string>:3:.*{message}"):
        check_runnable(entry(hf.parse(text)))


@pytest.mark.parametrize(
    ("body", "combiner"),
    [
        ("%r = arith.addi %x, %a : i8", "add"),
        ("%r = arith.minui %a, %x : i8", "min_unsigned"),
        ("%r = arith.subi %a, %x : i8", None),
        ("%r = arith.addi %a, %a : i8", None),
        ("%t = arith.muli %x, %x : i8  %r = arith.addi %t, %a : i8", None),
    ],
)
def test_combiner_of(body, combiner):
    text = f"""func.func @f(%in: tensor<2xi8>, %out: tensor<i8>) {{
      %0 = linalg.reduce ins(%in : tensor<2xi8>) outs(%out : tensor<i8>) dimensions = [0]
        (%x: i8, %a: i8) {{ {body}  linalg.yield %r : i8 }}
      return
    }}"""
    assert combiner_of(entry(hf.parse(text)).body.block.first_op) == combiner
