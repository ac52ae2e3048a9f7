"""`hfusion-downgrade-fp64`: turns every f64 into f32, since no Ascend chip computes in f64.

It changes values and signatures, so only a user adds it to a pipeline.

    %0 = arith.extf %x : f32 to f64
    %1 = arith.mulf %0, %0 : f64       ==>   %1 = arith.mulf %x, %x : f32
"""

from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import FloatAttr, FunctionType, MemRefType, ModuleOp, f32, f64
from xdsl.ir import Attribute, Operation
from xdsl.rewriter import Rewriter

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.ins_outs import StructuredOp
from hfusion_py.dialect.constants import DenseAttr, constant_array, constant_attr
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import scalar_type, with_element
from hfusion_py.dialect.upstream import arith
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.rewrite import replace


@dataclass(frozen=True)
class DowngradeF64Pass(Pass):
    """Turns every f64 into f32, in signatures too. Unlike the other passes, it changes values."""

    name = "hfusion-downgrade-fp64"
    LEVEL = Level.TENSOR

    def run(self, module: ModuleOp) -> None:
        for op in list(module.walk()):
            _drop_cast(op)
        for op in list(module.walk()):
            blocks = (block for region in op.regions for block in region.blocks)
            for value in (*op.results, *(value for block in blocks for value in block.args)):
                if scalar_type(value.type) == f64:
                    Rewriter.replace_value_with_new_type(value, _narrowed(value.type))
            op.properties = {key: _narrowed(attr) for key, attr in op.properties.items()}


def _drop_cast(op: Operation) -> None:
    """Removes a cast between f32 and f64, which as f32 to f32 would round to an integer."""
    types = {scalar_type(type) for type in (*op.operand_types, *op.result_types)}
    if f64 not in types:
        return
    keeps_bits = isinstance(op, StructuredOp) and op.word("cast", "") == "bitcast"
    if len(types) > 1 and (keeps_bits or isinstance(op, arith.BitcastOp | hfusion.BitcastOp)):
        raise error_at(op, f"{op.name} needs all 64 bits, so this f64 cannot become f32")
    if types == {f32, f64} and isinstance(op, arith.ExtFOp | arith.TruncFOp):
        replace(op, op.ins)
    elif types == {f32, f64} and isinstance(op, hfusion.CastOp):
        copy = hfusion.LoadOp(op.ins[0], op.init)
        copy.location = op.location
        assert op.parent is not None
        op.parent.insert_op_before(copy, op)
        replace(op, copy.results)


def _narrowed(attr: Attribute) -> Attribute:
    """Narrows a type or a constant to f32. A finite number is clamped, so it stays finite."""
    if isinstance(attr, FunctionType):
        ins, outs = (list(map(_narrowed, types)) for types in (attr.inputs, attr.outputs))
        return FunctionType.from_lists(ins, outs)
    if isinstance(attr, DenseAttr | FloatAttr) and scalar_type(attr.type) == f64:
        array, largest = constant_array(attr), np.finfo(np.float32).max
        array = np.where(np.isinf(array), array, array.clip(-largest, largest))
        return constant_attr(array, _narrowed(attr.type))
    if scalar_type(attr) != f64:
        return attr
    if isinstance(attr, MemRefType):
        return MemRefType(f32, attr.shape, attr.layout, attr.memory_space)
    return with_element(attr, f32)
