"""The plugin under xdsl-opt, and the public op classes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from xdsl.dialects import arith as stock_arith
from xdsl.dialects.builtin import FloatAttr, ModuleOp, TensorType, f32, i32
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.transforms import get_all_passes
from xdsl.utils.exceptions import DiagnosticException
from xdsl.xdsl_opt_main import xDSLOptMain

import hfusion_py as hf
from hfusion_py import ir, plugin
from hfusion_py.pipeline.table import PASSES

EXAMPLES = Path(__file__).parents[2] / "examples"
STOCK = """
func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
  %0 = arith.addf %x, %x : tensor<4xf32>
  %1 = tensor.empty() : tensor<4xf32>
  %2 = hfusion.elemwise_unary {fun = #hfusion.unary_fn<relu>}
       ins(%0 : tensor<4xf32>) outs(%1 : tensor<4xf32>) -> tensor<4xf32>
  func.return %2 : tensor<4xf32>
}
"""


@pytest.fixture
def xdsl_opt(capsys):
    def run(*args):
        xDSLOptMain(args=list(map(str, args))).run()
        return capsys.readouterr().out

    return run


def test_every_pass_that_xdsl_lacks_is_exported():
    assert set(PASSES) - set(get_all_passes()) <= set(plugin.PASSES)
    for name, load in plugin.UNIVERSE.all_passes.items():
        assert load().name == name


@pytest.mark.parametrize("passes", ["cse", "hfusion-fuse-ops", "lower-hfusion-pipeline"])
@pytest.mark.parametrize("target", ["mlir", "hfusion"])
def test_reads_real_files_and_runs_our_passes(xdsl_opt, passes, target):
    path = EXAMPLES / "softmax.mlir"
    text = xdsl_opt(path, "-f", "hfusion", "-p", passes, "-t", target)
    assert ("vec.kernel" in text) == (passes == "lower-hfusion-pipeline")
    assert ("call @" in text) == (passes == "hfusion-fuse-ops")
    (function,) = hf.load(path).ops
    shape = [max(size, 3) for size in function.args[0].type.get_shape()]
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    np.testing.assert_array_equal(hf.compile(text)(x), hf.compile(hf.load(path))(x))


def test_our_passes_take_xdsls_own_ops(xdsl_opt, tmp_path):
    path = tmp_path / "stock.mlir"
    path.write_text(STOCK)
    assert "arith.addf" in xdsl_opt(path, "-p", "canonicalize")
    text = xdsl_opt(path, "-p", "hfusion-convert,hfusion-set-target{target=ascend910b}")
    assert "binary_fn<add>" in text
    assert "ascend910b" in text


def test_errors_are_xdsls_diagnostics(xdsl_opt, tmp_path):
    path = tmp_path / "bad.mlir"
    path.write_text(STOCK.replace("relu", "vnot"))
    with pytest.raises(DiagnosticException, match=r"bad\.mlir:5:8: error"):
        xdsl_opt(path, "-f", "hfusion")


def test_plain_xdsl_loads_none_of_the_compiler():
    program = """
import sys
from xdsl.universe import Universe
assert "hfusion" in Universe.get_multiverse().all_dialects
assert "hfusion_py.dialect" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_our_ops_mix_with_xdsls_own():
    types = TensorType(f32, [3]), TensorType(i32, [3])
    function = FuncOp("f", (types[:1], types[1:]))
    half = stock_arith.ConstantOp(FloatAttr(0.5, f32))
    floats, ints = (ir.tensor.EmptyOp([3], type.element_type) for type in types)
    halved = ir.function_op("mul", [function.args[0], half.result], floats.results[0])
    rounded = ir.hfusion.CastOp(*halved.results, *ints.results, ir.CastRule(ir.RoundMode.CEIL))
    function.body.block.add_ops([half, floats, ints, halved, rounded, ReturnOp(rounded)])
    assert hf.compile(ModuleOp([function]))(np.float32([1, 2, -3])).tolist() == [1, 1, -1]


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda op, v: ir.function_op("tahn", [v], v), "'tanh'"),
        (lambda op, v: ir.hfusion.ElemwiseUnaryOp("exp", [v], v), "write linalg.elemwise_unary"),
        (lambda op, v: ir.function_op("add", [v, op], v), "op.results[0]"),
        (lambda op, v: ir.function_op("add", [v, 2.0], v), "arith.ConstantOp.of"),
        (lambda op, v: ir.function_op("exp", v, v), "takes a list as 'ins'"),
        (lambda op, v: ir.hfusion.CastOp(v, op), "as 'init', not the op tensor.empty"),
        (lambda op, v: ir.tensor.DimOp(v, 0), "as 'index', not the int 0"),
        (lambda op, v: ir.tensor.ExtractSliceOp(v, [op], [1], [1]), "ints and values"),
        (lambda op, v: ir.arith.AddfOp(v, 1), "not the int 1"),
    ],
)
def test_misused_constructors_say_what_to_write(build, words):
    op = ir.tensor.EmptyOp([3], f32)
    with pytest.raises(hf.HFusionError) as caught:
        build(op, op.results[0])
    assert words in str(caught.value)
