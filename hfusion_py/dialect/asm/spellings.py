"""The spellings of other versions of MLIR, as the ops of MLIR 19 that mean the same."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr
from xdsl.ir import Operation, Region
from xdsl.ir.affine import AffineMap

from hfusion_py.dialect.asm.implied_regions import implied_region
from hfusion_py.dialect.attributes import ElementwiseKindAttr, LinalgUnaryFnAttr
from hfusion_py.dialect.base.faults import Invalid
from hfusion_py.dialect.base.ins_outs import StructuredOp
from hfusion_py.dialect.types import scalar_type, shape_of
from hfusion_py.dialect.upstream import linalg
from hfusion_py.dialect.upstream.linalg import ElementwiseKindOp

OTHER_NAMES = {
    "bufferization.to_buffer": "bufferization.to_memref",
    "arith.maxf": "arith.maximumf",
    "arith.minf": "arith.minimumf",
}


def in_mlir_19(op: Operation) -> Operation:
    if (rule := _RULES.get(type(op))) is None or (older := rule(op)) is op:
        return op
    older.attributes = op.attributes
    op.drop_all_references()
    return older


def _generic(op: Operation, maps: Sequence[AffineMap], body: Region) -> Operation:
    *ins, init = op.operands
    generic = linalg.GenericOp(ins, [init], maps, ["parallel"] * len(shape_of(init.type)), body)
    if generic.result_types != op.result_types:
        raise Invalid(f"the result of {op.name} must have the type of outs")
    return generic


def _elementwise(op: ElementwiseKindOp) -> Operation:
    settings = {key: op.attributes.pop(key, None) for key in ("kind", "indexing_maps")}
    kind, maps = (op.properties.get(key, given) for key, given in settings.items())
    if not isinstance(kind, ElementwiseKindAttr) or not op.operands:
        raise Invalid(f"{op.name} needs a kind, as in kind=#linalg.elementwise_kind<add>, and outs")
    named: StructuredOp
    if kind.data == "select":
        named = linalg.SelectOp.create(operands=op.operands, result_types=op.result_types)
    else:
        is_unary = kind.data in LinalgUnaryFnAttr.CHOICES
        older = linalg.ElemwiseUnaryOp if is_unary else linalg.ElemwiseBinaryOp
        fun = older.keywords({"fun": kind.data})
        named = older.create(operands=op.operands, result_types=op.result_types, properties=fun)
    if maps is None:
        return named
    listed = (
        [m.data for m in maps if isinstance(m, AffineMapAttr)]
        if isinstance(maps, ArrayAttr)
        else []
    )
    if len(listed) != len(op.operands) or len(named.ins) != named.ARITY:
        raise Invalid(f"'{kind.data}' takes {named.ARITY} inputs, and a map for each and for outs")
    if all(map == AffineMap.identity(map.num_dims) for map in listed):
        return named
    *ins, out = map(scalar_type, op.operand_types)
    named.verify_elements(ins, out)
    body = implied_region(named)
    named.drop_all_references()
    return _generic(op, listed, body)


def _map(op: linalg.MapOp) -> Operation:
    """Its body has gained an argument for the element of `outs`."""
    if len(op.regions) != 1 or not (block := op.regions[0].first_block) or not op.operands:
        return op
    if len(block.args) != len(op.operands) or block.args[-1].type != scalar_type(op.init.type):
        return op
    if block.args[-1].first_use is None:
        block.erase_arg(block.args[-1])
        return op
    maps = [AffineMap.identity(len(shape_of(op.init.type)))] * len(op.operands)
    return _generic(op, maps, op.detach_region(op.regions[0]))


_RULES: dict[type[Operation], Callable[[Any], Operation]] = {
    ElementwiseKindOp: _elementwise,
    linalg.MapOp: _map,
}
