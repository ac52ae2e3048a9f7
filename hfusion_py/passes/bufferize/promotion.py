"""Decides which buffers become chains of tensors, as mem2reg does for scalars."""

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.control import is_imperative_op, ops_under
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.dialect.types import is_memref
from hfusion_py.dialect.upstream import arith, memref
from hfusion_py.dialect.upstream.bufferization import (
    MaterializeInDestinationOp,
    ToMemrefOp,
    ToTensorOp,
)
from hfusion_py.dialect.upstream.func import FuncOp


def promotable_buffers(function: FuncOp, in_tiles: bool) -> set[SSAValue]:
    """The buffers to promote. Calls are inlined by now, so a buffer with no views has no alias.

    In a function with `tile` ops, the arguments and the returned buffers stay in memory.
    """
    body = function.body.block
    made = [op for op in ops_under(body) if _makes_buffer(op)]
    if not in_tiles:
        return {*(op.results[0] for op in made), *(v for v in body.args if is_memref(v.type))}
    whole: set[SSAValue] = {op.results[0] for op in made if _is_used_whole(op)}
    return whole.difference(yielded_by(body))


def _makes_buffer(op: Operation) -> bool:
    is_new = isinstance(op, memref.AllocOp | arith.ConstantOp | ToMemrefOp)
    return is_new and is_memref(op.results[0].type)


def _is_used_whole(maker: Operation) -> bool:
    users = (use.operation for use in maker.results[0].uses)
    return all(op.parent is maker.parent and not is_imperative_op(type(op)) for op in users)


def has_memref_ops(function: FuncOp) -> bool:
    """False if memrefs are only read at the top and written at the end, as after promotion."""
    block = function.body.block
    ops, returned = list(block.ops)[:-1], yielded_by(block)
    made = [op.results[0] for op in ops if _makes_buffer(op)]
    if any(buffer not in returned or isinstance(buffer.owner, ToMemrefOp) for buffer in made):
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
    buffers = [value for value in block.args if is_memref(value.type)] + made
    return any(use.operation not in allowed for buffer in buffers for use in buffer.uses)
