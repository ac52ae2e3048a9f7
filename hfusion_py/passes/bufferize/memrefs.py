"""Rewrites each op on memrefs as reads, the same op on tensors, and writes.

A read of a promoted buffer is the tensor that was last written to it. Any other read or write is a
`tile.load` or a `tile.store`.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import MemRefType, NoneAttr, StridedLayoutAttr
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from hfusion_py.analysis.control import blocks_under, ops_under, root_of, written_roots
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.analysis.producers import aliased_memref
from hfusion_py.dialect import hfusion, tile
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.effects import erase, erase_dead
from hfusion_py.dialect.hfusion.atomics import AtomicOp
from hfusion_py.dialect.hfusion.indirect import IndirectOp
from hfusion_py.dialect.interfaces import Mixed, destinations
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import is_memref, scalar_type, shape_of, static_sizes, tensor_type
from hfusion_py.dialect.upstream import arith, gpu, linalg, llvm, memref, tensor
from hfusion_py.dialect.upstream.bufferization import (
    MaterializeInDestinationOp,
    ToMemrefOp,
    ToTensorOp,
)
from hfusion_py.dialect.upstream.cf import AssertOp
from hfusion_py.dialect.upstream.func import FuncOp, ReturnOp
from hfusion_py.dialect.upstream.tensor_and_memref import ViewingOp
from hfusion_py.passes.bufferize.promotion import promotable_buffers
from hfusion_py.passes.bufferize.scalars import splat_of
from hfusion_py.passes.rewrite import Rewriter, constant_index, replace, rewrite
from hfusion_py.passes.tensorize.addresses import convert_atomic, convert_indirect

_WITHOUT_EFFECT = (gpu.BarrierOp, llvm.AssumeOp, hfusion.BarrierOp, memref.DeallocOp)
_STRUCTURED = (ElementwiseOp, hfusion.ArangeOp, hfusion.ArgReduceOp, hfusion.GatherOp)


def remove_memrefs(function: FuncOp, in_tiles: bool, promotes: bool) -> None:
    """Rewrites the function's ops on memrefs. Without `in_tiles` it must have no views or loops."""
    body = function.body.block
    conversions = [op for op in ops_under(body) if isinstance(op, ToMemrefOp)]
    for op in conversions:
        if memory := aliased_memref(op):
            _replace_conversion(op, memory, in_tiles)
    promoted = promotable_buffers(function, in_tiles) if promotes else set()
    rule = _Memory(function, promoted).rewrite
    for block in blocks_under(body):
        rewrite(block, rule)
    erase_dead(body)
    for op in (op for op in conversions if op.parent is not None):
        if op.result.first_use is None:
            erase(op)
            continue
        builder = Rewriter.ahead_of(op)  # It is viewed or returned, so it needs a real buffer.
        own = builder.add(memref.AllocOp(builder.sizes(op.source), scalar_type(op.source.type)))
        if op.result not in promoted:
            builder.insert(tile.StoreOp(op.source, own))
        _replace_conversion(op, own, in_tiles)
    erase_dead(body)


def _replace_conversion(op: ToMemrefOp, memory: SSAValue, in_tiles: bool) -> None:
    if memory.type != op.result.type:
        if in_tiles:
            memory = Rewriter.ahead_of(op).add(memref.CastOp(memory, op.result.type))
        elif any(isinstance(use.operation, ReturnOp) for use in op.result.uses):
            raise error_at(op, f"{op.name} cannot change the layout of a memref that is returned")
    replace(op, [memory])


class _Memory:
    def __init__(self, function: FuncOp, promoted: set[SSAValue]) -> None:
        body = function.body.block
        self._promoted, self._returned = promoted, yielded_by(body)
        self._unread = [value for value in function.args if value in promoted]
        self._written = written_roots(ops_under(body))
        self._held: dict[SSAValue, SSAValue] = {}
        """The tensor that each promoted buffer holds at this point."""
        self._writers: dict[SSAValue, Operation] = {}

    def rewrite(self, op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
        while self._unread:
            argument = self._unread.pop(0)
            self._held[argument] = builder.add(ToTensorOp(argument, restrict=True))
        if isinstance(op, _WITHOUT_EFFECT):
            return ()
        if isinstance(op, ReturnOp):
            self._write_back(builder)
        elif op.results and op.results[0] in self._promoted:
            self._held[op.results[0]] = _first_contents(op, builder)
            if isinstance(op, ToMemrefOp):
                self._writers[op.result] = op
        elif isinstance(op, ToTensorOp):
            return [self._read(op.source, builder)]
        elif not self._promoted.isdisjoint(op.operands):
            return self._on_tensors(op, builder)
        elif any(map(is_memref, op.operand_types)):
            return self._in_memory(op, builder)
        return None

    def _read(self, memory: SSAValue, builder: Rewriter) -> SSAValue:
        op, whole = memory.owner, corner_of(memory)
        if memory in self._promoted:
            return self._held[memory]
        if isinstance(op, ToMemrefOp) and memory not in self._written:
            return op.source
        is_local = whole and isinstance(whole.owner, memref.AllocOp | ToMemrefOp)
        if whole and is_local and isinstance(op, memref.SubviewOp):  # Keep the tile's sizes static.
            contents = self._read(whole, builder)
            return builder.add(tensor.ExtractSliceOp(contents, op.offsets, op.sizes, op.strides))
        return builder.insert(tile.LoadOp(memory, _tensor_like(memory))).result

    def _write_back(self, builder: Rewriter) -> None:
        for buffer, contents in self._held.items():
            is_visible = isinstance(buffer, BlockArgument) or buffer in self._returned
            if is_visible and (writer := self._writers.get(buffer)):
                write = builder.insert(MaterializeInDestinationOp(contents, buffer))
                write.location = writer.location

    def _in_memory(self, op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
        """Rewrites an op with no promoted operand. Views, copies and control flow stay."""
        match op:
            case memref.LoadOp():
                view = _element(op.source, op.indices, builder)
                return [builder.insert(tile.LoadOp(view, op.result.type)).result]
            case memref.StoreOp():
                builder.insert(tile.StoreOp(op.scalar, _element(op.dest, op.indices, builder)))
            case MaterializeInDestinationOp():
                builder.insert(tile.StoreOp(_fitted(op.source, op.dest, builder), op.dest))
            case linalg.FillOp() if not op.results and op.ins[0].type == scalar_type(op.init.type):
                builder.insert(tile.StoreOp(op.ins[0], op.init))
            case tile.AtomicOp() if not op.indices:
                given = op.value, op.expected
                op.operands = [_cheapest(v) if v in given else v for v in op.operands]
                return None
            case _:
                is_structured = isinstance(op, _STRUCTURED) or op.dialect_name() == "linalg"
                return self._on_tensors(op, builder) if is_structured and not op.results else None
        return ()

    def _on_tensors(self, op: Operation, builder: Rewriter) -> Sequence[SSAValue]:
        outs = [value for value in destinations(op) if is_memref(value.type)]
        inputs = op.operands[: len(op.operands) - len(outs)]
        contents: dict[SSAValue, SSAValue] = {}
        for memory in dict.fromkeys(value for value in op.operands if is_memref(value.type)):
            is_overwritten = isinstance(op, ElementwiseOp | memref.CopyOp) and memory not in inputs
            if is_overwritten and memory not in self._promoted:
                contents[memory] = builder.empty(builder.sizes(memory), scalar_type(memory.type))
            else:
                contents[memory] = self._read(memory, builder)
        operands = [contents.get(value, value) for value in op.operands]
        results: Sequence[SSAValue]
        if isinstance(op, hfusion.StoreOp) and op.combiner and self._stays_in_memory(op.init):
            value, init = operands
            value = value if value.type == init.type else builder.add(hfusion.LoadOp(value, init))
            builder.insert(tile.AtomicOp(op.combiner, _fitted(value, op.init, builder), op.init))
            return ()
        if isinstance(op, AtomicOp):
            results = convert_atomic(op, builder, contents)
        elif isinstance(op, IndirectOp):
            results = convert_indirect(op, builder, contents)
        else:
            results = builder.insert(_tensor_op(op, operands)).results
        for memory, result in zip(outs, results, strict=False):
            if memory in self._promoted:
                self._held[memory] = builder.as_type(result, self._held[memory].type)
                self._writers[memory] = op
            else:
                builder.insert(tile.StoreOp(result, memory))
        return results[len(outs) :]

    def _stays_in_memory(self, value: SSAValue) -> bool:
        return is_memref(value.type) and value not in self._promoted


def _tensor_like(memory: SSAValue) -> Attribute:
    return tensor_type(shape_of(memory.type), scalar_type(memory.type))


def _first_contents(op: Operation, builder: Rewriter) -> SSAValue:
    if isinstance(op, memref.AllocOp):
        return builder.add(tensor.EmptyOp(op.sizes, scalar_type(op.result.type)))
    if isinstance(op, arith.ConstantOp):
        return builder.constant(op.array, _tensor_like(op.results[0]))
    return op.operands[0]


def _tensor_op(op: Operation, operands: Sequence[SSAValue]) -> Operation:
    """The same op on tensors, with a result for each destination. It takes the regions of `op`."""
    match op:
        case memref.DimOp():
            return tensor.DimOp(*operands)
        case memref.LoadOp():
            return tensor.ExtractOp(operands[0], operands[1:])
        case memref.StoreOp():
            return tensor.InsertOp(operands[0], operands[1], operands[2:])
        case memref.CopyOp() | MaterializeInDestinationOp():
            return hfusion.LoadOp(*operands)
    return op.create(
        operands=operands,
        result_types=op.result_types
        or [value.type for value in operands[len(operands) - len(destinations(op)) :]],
        properties=op.properties,
        attributes=op.attributes,
        regions=[op.detach_region(region) for region in op.regions],
    )


def corner_of(value: SSAValue) -> SSAValue | None:
    """If the value is the leading corner of a tile with static sizes, that tile.

    Triton writes a masked access as a slice of this kind.
    """
    op = value.owner
    if not isinstance(op, ViewingOp) or isinstance(op, memref.ReinterpretCastOp):
        return None
    starts = {n if isinstance(n, int) else constant_index(n) for n in op.offsets}
    is_corner = starts <= {0} and set(op.strides) <= {1} and not op.dropped_dims
    return op.source if is_corner and None not in shape_of(op.source.type) else None


def _element(memory: SSAValue, indices: Sequence[SSAValue], builder: Rewriter) -> SSAValue:
    """A view of just that element."""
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
    """Checks that the tensor has the memref's sizes, and gives what to store for it."""
    for dim, pair in enumerate(zip(builder.sizes(value), builder.sizes(memory), strict=False)):
        if builder.shapes.index(pair[0]) != builder.shapes.index(pair[1]):
            same = builder.add(arith.CmpiOp(builder.index(pair[0]), builder.index(pair[1]), "eq"))
            builder.insert(AssertOp(same, f"the value and its memref differ in dimension {dim}"))
    return _cheapest(value)


def _cheapest(value: SSAValue) -> SSAValue:
    """Simplifies a stored value: a corner becomes its whole tile, and a splat its scalar."""
    value = corner_of(value) or value
    return splat_of(value) or value
