"""Builds a function with xDSL's Builder, and runs a pass of its own among the compiler's."""

from dataclasses import dataclass

import numpy as np
from xdsl.builder import Builder
from xdsl.dialects.builtin import ModuleOp, f32
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

import hfusion_py as hf
from hfusion_py.ir import arith, hfusion, linalg, tensor


def build(size):
    """x / sqrt(y + 1)"""
    empty = tensor.EmptyOp([size], f32)
    (type,) = empty.result_types
    function = FuncOp("normalize", ([type, type], [type]))
    builder = Builder(InsertPoint.at_end(function.body.block))

    def add(op):
        return builder.insert(op).results[0]

    x, y = function.args
    init, one = add(empty), add(arith.ConstantOp.of(1.0, f32))
    total = add(linalg.ElemwiseBinaryOp("add", [y, one], init))
    root = add(hfusion.ElemwiseUnaryOp("sqrt", [total], init))
    builder.insert(ReturnOp(add(linalg.ElemwiseBinaryOp("div", [x, root], init))))
    return ModuleOp([function])


@dataclass(frozen=True)
class UseRsqrt(ModulePass):
    """a / sqrt(b) becomes a * rsqrt(b). That can change the last bit, so no built-in pass does."""

    name = "use-rsqrt"

    def apply(self, ctx, op):
        for div in list(op.walk()):
            if isinstance(div, linalg.ElemwiseBinaryOp) and div.fun == "div":
                a, root = div.ins[0], div.ins[1].owner
                if isinstance(root, hfusion.ElemwiseUnaryOp) and root.fun == "sqrt":
                    rsqrt = hfusion.ElemwiseUnaryOp("rsqrt", root.ins, root.init)
                    mul = linalg.ElemwiseBinaryOp("mul", [a, *rsqrt.results], div.init)
                    rsqrt.location = mul.location = div.location
                    Rewriter.replace_op(div, [rsqrt, mul])


def main():
    module = hf.run_passes(build(4), ["hfusion-convert", UseRsqrt(), "hfusion-simplify"])
    print(hf.to_text(module))
    x = np.arange(4, dtype=np.float32)
    np.testing.assert_allclose(hf.compile(module)(x, x), x / np.sqrt(x + 1), rtol=1e-6)


if __name__ == "__main__":
    main()
