"""Rewrites each op on memrefs as loads, an op on tensors, and stores."""

from collections.abc import Sequence

from xdsl.dialects.builtin import MemRefType, NoneAttr, StridedLayoutAttr
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import blocks_under, ops_under, root_of, written_roots
from hfusion_py.dialect import (
    arith,
    debugging,
    gpu,
    hfusion,
    linalg,
    llvm,
    memref,
    shaped,
    tensor,
    tile,
)
from hfusion_py.dialect.bufferization import MaterializeInDestinationOp, ToMemrefOp, ToTensorOp
from hfusion_py.dialect.cf import AssertOp
from hfusion_py.dialect.effects import erase, erase_dead
from hfusion_py.dialect.elementwise import ElementwiseOp
from hfusion_py.dialect.interfaces import Mixed, destinations
from hfusion_py.dialect.syntax import known
from hfusion_py.dialect.types import is_memref, scalar_type, shape_of, static_sizes, tensor_type
from hfusion_py.passes.convert.memrefs import on_tensors
from hfusion_py.passes.memory.values import splat_of
from hfusion_py.passes.rewrite import Rewriter, constant_index, rewrite

_WITHOUT_EFFECT = (gpu.BarrierOp, llvm.AssumeOp, debugging.BarrierOp, memref.DeallocOp)
_STRUCTURED = (ElementwiseOp, hfusion.ArangeOp, hfusion.ArgReduceOp, hfusion.GatherOp)


def form_accesses(body: Block) -> None:
    rule = _Former(written_roots(ops_under(body))).rewrite
    for block in blocks_under(body):
        rewrite(block, rule)
    erase_dead(body)
    for block in blocks_under(body):
        rewrite(block, _buffer_for)


def corner_of(value: SSAValue) -> SSAValue | None:
    """The tile of static sizes whose leading corner the value is."""
    op = value.owner
    if not isinstance(op, shaped.ViewingOp) or isinstance(op, memref.ReinterpretCastOp):
        return None
    starts = {n if isinstance(n, int) else constant_index(n) for n in op.offsets}
    is_corner = starts <= {0} and set(op.strides) <= {1} and not op.dropped_dims
    return op.source if is_corner and None not in shape_of(op.source.type) else None


def _buffer_for(op: Operation, builder: Rewriter) -> list[SSAValue] | None:
    if not isinstance(op, ToMemrefOp):
        return None
    if op.result.first_use is None:
        erase(op)
        return None
    alloc = memref.AllocOp(builder.sizes(op.source), scalar_type(op.source.type))
    memory = builder.insert(alloc).result
    builder.insert(tile.StoreOp(op.source, memory))
    return [builder.add(memref.CastOp(memory, op.result.type))]


class _Former:
    def __init__(self, written: set[SSAValue]) -> None:
        self._written = written

    def rewrite(self, op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
        if isinstance(op, _WITHOUT_EFFECT):
            return ()
        if not any(is_memref(type) for type in op.operand_types):
            return None
        match op:
            case ToTensorOp():
                for user in [use.operation for use in op.result.uses]:
                    if isinstance(user, ToMemrefOp):  # That is the memref itself.
                        same = builder.add(memref.CastOp(op.source, user.result.type))
                        user.result.replace_all_uses_with(same)
                return [self._contents(op.source, builder)]
            case memref.LoadOp():
                view = _element(op.source, op.indices, builder)
                return [builder.insert(tile.LoadOp(view, op.result.type)).result]
            case memref.StoreOp():
                builder.insert(tile.StoreOp(op.scalar, _element(op.dest, op.indices, builder)))
            case MaterializeInDestinationOp():
                builder.insert(tile.StoreOp(_fitted(op.source, op.dest, builder), op.dest))
            case tile.AtomicOp() if not op.indices:
                op.operands = [
                    _fitted(value, op.memory, builder)
                    if value in (op.value, op.expected)
                    else value
                    for value in op.operands
                ]
                return None
            case _:
                return self._structured(op, builder)
        return ()

    def _contents(self, memory: SSAValue, builder: Rewriter) -> SSAValue:
        op, whole = memory.owner, corner_of(memory)
        if isinstance(op, ToMemrefOp) and memory not in self._written:
            return op.source
        is_local = whole and isinstance(whole.owner, memref.AllocOp | ToMemrefOp)
        if whole and is_local and isinstance(op, memref.SubviewOp):
            contents = self._contents(whole, builder)
            return builder.add(tensor.ExtractSliceOp(contents, op.offsets, op.sizes, op.strides))
        type = tensor_type(shape_of(memory.type), scalar_type(memory.type))
        return builder.insert(tile.LoadOp(memory, type)).result

    def _structured(self, op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
        outs = destinations(op)
        is_structured = isinstance(op, _STRUCTURED) or op.dialect_name() == "linalg"
        if op.results or not is_structured:
            return None
        if isinstance(op, linalg.FillOp) and op.ins[0].type == scalar_type(op.init.type):
            builder.insert(tile.StoreOp(op.ins[0], op.init))
            return ()
        inputs = op.operands[: -len(outs)]
        ins = [self._contents(v, builder) if is_memref(v.type) else v for v in inputs]
        if isinstance(op, ElementwiseOp):
            inits = [builder.empty(builder.sizes(out), scalar_type(out.type)) for out in outs]
        else:
            inits = [self._contents(out, builder) for out in outs]
        if isinstance(op, hfusion.StoreOp) and op.combiner:
            value = ins[0]
            if value.type != inits[0].type:
                value = builder.add(hfusion.LoadOp(value, inits[0]))
            builder.insert(tile.AtomicOp(op.combiner, _fitted(value, op.init, builder), op.init))
            return ()
        results = builder.insert(on_tensors(op, [*ins, *inits])).results
        for result, out in zip(results, outs, strict=True):
            builder.insert(tile.StoreOp(result, out))
        return ()


def _element(memory: SSAValue, indices: Sequence[SSAValue], builder: Rewriter) -> SSAValue:
    is_single = set(shape_of(memory.type)) <= {1} and all(constant_index(n) == 0 for n in indices)
    if is_single and root_of(memory) is not memory:
        return memory
    ones = [1] * len(indices)
    return builder.add(subview(memory, indices, ones, ones))


def subview(
    memory: SSAValue, offsets: Sequence[Mixed], sizes: Sequence[Mixed], strides: Sequence[Mixed]
) -> memref.SubviewOp:
    layout = StridedLayoutAttr([NoneAttr()] * len(sizes), NoneAttr())
    type = MemRefType(scalar_type(memory.type), static_sizes(known(sizes)), layout)
    return memref.SubviewOp(memory, offsets, sizes, strides, type)


def _fitted(value: SSAValue, memory: SSAValue, builder: Rewriter) -> SSAValue:
    """What to store in place of a tensor that must have the memref's sizes."""
    if not shape_of(value.type):
        return splat_of(value) or value
    for dim, pair in enumerate(zip(builder.sizes(value), builder.sizes(memory), strict=True)):
        if builder.shapes.index(pair[0]) != builder.shapes.index(pair[1]):
            same = builder.add(arith.CmpiOp(builder.index(pair[0]), builder.index(pair[1]), "eq"))
            builder.insert(AssertOp(same, f"the value and its memref differ in dimension {dim}"))
    value = corner_of(value) or value
    return splat_of(value) or value
