"""`hfusion-expand-sorts`: rewrites a Triton kernel's sorts as bitonic networks.

A `vec.sort` runs in numpy, so every program of a grid would have to call Python. A loop of gathers
runs natively.

    %y = hfusion.sort ins(%x)  ==>  %keys = (the rank of %x) << 32 | (its position)
                                    %order = scf.for ... iter_args(%own = %keys) {
                                      %other = hfusion.gather %own at (lane ^ partner)
                                      scf.yield (the lesser or the greater of the two)
                                    }
                                    %y = hfusion.gather %x at %order

Outside Triton kernels, it hands each sort to `selections.py`.
"""

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue

from hfusion_py.analysis.control import blocks_under, is_kernel
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import convert
from hfusion_py.dialect.types import (
    INDEX,
    element_of,
    mlir_type,
    scalar_type,
    shape_of,
    tensor_type,
)
from hfusion_py.dialect.upstream import scf, tensor
from hfusion_py.dialect.walk import ops_of
from hfusion_py.numerics.elements import F32, I32, I64
from hfusion_py.numerics.networks import sort_steps
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.modules import functions_of, target_of
from hfusion_py.passes.rewrite import Rewriter, rewrite
from hfusion_py.passes.selections import select
from hfusion_py.passes.tensorize.emitter import TensorEmitter
from hfusion_py.targets import AscendTarget

_LARGEST = (1 << 31) - 1


@dataclass(frozen=True)
class ExpandSortsPass(Pass):
    """Rewrite a Triton kernel's sorts as loops, and other sorts as selections if little is read."""

    name = "hfusion-expand-sorts"
    LEVEL = Level.TENSOR

    def run(self, module: ModuleOp) -> None:
        if isinstance(target_of(module), AscendTarget):
            return
        for function in functions_of(module):
            for block in blocks_under(function.body.block):
                if any(isinstance(op, hfusion.SortOp) for op in ops_of(block)):
                    rewrite(block, _expand if is_kernel(function) else select)


def _rank(emit: TensorEmitter, x: SSAValue) -> SSAValue:
    """An i32 in the order of `x`, in which NaN is the greatest and the two zeros tie."""
    if emit.element(x).is_int:
        return convert(emit, x, I32)
    bits = emit.bitcast(emit.apply("add", convert(emit, x, F32), emit.constant(0, F32)), I32)
    sign, largest = emit.apply("shrsi", bits, emit.constant(31, I32)), emit.constant(_LARGEST, I32)
    ordered = emit.apply("vxor", bits, emit.apply("vand", sign, largest))
    return emit.apply("select", emit.apply("veq", x, x), ordered, largest)


def _expand(op: Operation, builder: Rewriter) -> list[SSAValue] | None:
    if not isinstance(op, hfusion.SortOp) or op.with_indices:
        return None
    shape, element = shape_of(op.source.type), element_of(op.source.type)
    steps = sort_steps(shape[-1] or 0) if all(shape) else []
    if not steps or element.bits > 32 or element.is_bool:
        return None
    emit, axis = TensorEmitter(builder, builder.sizes(op.source)), len(shape) - 1
    rank = _rank(emit, op.source)
    rank = convert(emit, emit.apply("vnot", rank) if op.descending else rank, I64)
    # The position breaks ties, which makes the sort stable, and says where each value is.
    keys = emit.apply("vor", emit.apply("shli", rank, emit.constant(32, I64)), emit.indices(axis))

    table = builder.constant(np.array(steps, np.int64), tensor_type([len(steps)], mlir_type(I64)))
    block = Block(arg_types=[INDEX, keys.type])
    inner = TensorEmitter(Rewriter(block), emit.sizes)
    (counter, own), lane = block.args, inner.indices(axis)
    partner = inner.apply("vxor", lane, inner.builder.add(tensor.ExtractOp(table, [counter])))
    other = inner.builder.add(hfusion.GatherOp(own, partner, own, axis))
    extremes = (inner.apply(function, own, other) for function in ("min_signed", "max_signed"))
    block.add_op(scf.YieldOp(inner.apply("select", inner.apply("vlt", lane, partner), *extremes)))

    operands = [*map(builder.index, (0, len(steps), 1)), keys]
    loop = scf.ForOp.create(operands=operands, result_types=[keys.type], regions=[Region(block)])
    order, init = convert(emit, builder.add(loop), I32), emit.init(scalar_type(op.source.type))
    return [builder.add(hfusion.GatherOp(op.source, order, init, axis))]
