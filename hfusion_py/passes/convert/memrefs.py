"""Rewrites ops on memrefs as ops on tensors, with one read at the top and one write at the end."""

from collections.abc import Sequence

from xdsl.ir import BlockArgument, Operation, SSAValue

from hfusion_py.analysis.meaning import aliased_memref
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.dialect import arith, hfusion, memref, tensor
from hfusion_py.dialect.atomics import AtomicOp
from hfusion_py.dialect.bufferization import MaterializeInDestinationOp, ToMemrefOp, ToTensorOp
from hfusion_py.dialect.effects import erase
from hfusion_py.dialect.func import FuncOp, ReturnOp
from hfusion_py.dialect.indirect import IndirectOp
from hfusion_py.dialect.interfaces import destinations
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import is_memref, scalar_type, shape_of, tensor_type
from hfusion_py.passes.rewrite import Rewriter, rewrite
from hfusion_py.passes.tensorize.addresses import convert_atomic, convert_indirect


def has_memref_ops(func: FuncOp) -> bool:
    """Whether memrefs are used anywhere but at the two ends of the function."""
    block = func.body.block
    ops, returned = list(block.ops)[:-1], yielded_by(block)
    allocated = [op.results[0] for op in ops if _makes_memref(op)]
    if any(buffer not in returned for buffer in allocated) or any(
        isinstance(op, ToMemrefOp) for op in ops
    ):
        return True
    allowed = {block.last_op, *(op for op in ops if isinstance(op, memref.DimOp))}
    for op in ops:
        if not isinstance(op, ToTensorOp):
            break
        allowed.add(op)
    written = set()
    while ops and isinstance(last := ops.pop(), MaterializeInDestinationOp):
        if last.dest in written:
            break
        written.add(last.dest)
        allowed.add(last)
    buffers = [value for value in block.args if is_memref(value.type)] + allocated
    return any(use.operation not in allowed for buffer in buffers for use in buffer.uses)


def _makes_memref(op: Operation) -> bool:
    return isinstance(op, memref.AllocOp | arith.ConstantOp) and is_memref(op.results[0].type)


def to_tensors(func: FuncOp) -> None:
    """The function has no calls left, so each memref has one name. Arguments never alias."""
    if any(isinstance(op, ToMemrefOp) for op in func.body.ops):
        rewrite(func.body.block, _without_to_memref)
    rewrite(func.body.block, _Contents(func).convert)


def _without_to_memref(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    if not isinstance(op, ToMemrefOp):
        return None
    if (buffer := aliased_memref(op)) is None:
        sizes = builder.sizes(op.source)
        buffer = builder.add(memref.AllocOp(sizes, scalar_type(op.source.type)))
        builder.insert(MaterializeInDestinationOp(op.source, buffer))
    if buffer.type != op.result.type and any(
        isinstance(u.operation, ReturnOp) for u in op.result.uses
    ):
        raise error_at(op, f"{op.name} cannot change the layout of a memref that is returned")
    op.result.replace_all_uses_with(buffer)
    erase(op)
    return None


def on_tensors(op: Operation, operands: Sequence[SSAValue]) -> Operation:
    """The same op, with a result for each destination. It takes the regions of `op`."""
    return op.create(
        operands=operands,
        result_types=op.result_types
        or [value.type for value in operands[len(operands) - len(destinations(op)) :]],
        properties=op.properties,
        attributes=op.attributes,
        regions=[op.detach_region(region) for region in op.regions],
    )


class _Contents:
    """Follows the tensor that each memref holds."""

    def __init__(self, func: FuncOp) -> None:
        self._unread = [value for value in func.args if is_memref(value.type)]
        self._returned = yielded_by(func.body.block)
        self._held: dict[SSAValue, SSAValue] = {}
        self._writers: dict[SSAValue, Operation] = {}

    def convert(self, op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
        while self._unread:
            argument = self._unread.pop(0)
            self._held[argument] = builder.add(ToTensorOp(argument, restrict=True))
        if isinstance(op, ReturnOp):
            self._write_back(builder)
            return None
        if isinstance(op, memref.AllocOp):
            empty = tensor.EmptyOp(op.sizes, scalar_type(op.result.type))
            self._held[op.result] = builder.add(empty)
            return None
        if isinstance(op, arith.ConstantOp) and _makes_memref(op):
            constant = op.results[0]
            type = tensor_type(shape_of(constant.type), scalar_type(constant.type))
            self._held[constant] = builder.constant(op.array, type)
            return None
        if not any(value in self._held for value in op.operands):
            return None
        if isinstance(op, memref.DeallocOp):
            return ()
        operands = [self._held.get(value, value) for value in op.operands]
        if isinstance(op, ToTensorOp):
            return operands
        results: Sequence[SSAValue]
        if isinstance(op, AtomicOp):
            results = convert_atomic(op, builder, self._held)
        elif isinstance(op, IndirectOp):
            results = convert_indirect(op, builder, self._held)
        else:
            results = builder.insert(self._on_tensors(op, operands)).results
        written = [buffer for buffer in destinations(op) if buffer in self._held]
        for buffer, result in zip(written, results, strict=False):
            self._held[buffer] = builder.as_type(result, self._held[buffer].type)
            self._writers[buffer] = op
        return results[len(written) :]

    def _on_tensors(self, op: Operation, operands: Sequence[SSAValue]) -> Operation:
        match op:
            case memref.DimOp():
                return tensor.DimOp(*operands)
            case memref.LoadOp():
                return tensor.ExtractOp(operands[0], operands[1:])
            case memref.StoreOp():
                return tensor.InsertOp(operands[0], operands[1], operands[2:])
            case memref.CopyOp() | MaterializeInDestinationOp():
                return hfusion.LoadOp(*operands)
        return on_tensors(op, operands)

    def _write_back(self, builder: Rewriter) -> None:
        for buffer, contents in self._held.items():
            if isinstance(buffer, BlockArgument) or buffer in self._returned:
                if writer := self._writers.get(buffer):
                    write = builder.insert(MaterializeInDestinationOp(contents, buffer))
                    write.location = writer.location
            elif isinstance(buffer.owner, Operation):
                erase(buffer.owner)
