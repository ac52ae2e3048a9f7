"""The stages of a legal kernel. Each is one round of CopyIn, Compute and CopyOut.

A stage holds its queue buffers only while it runs. So what it loads is copied if a later stage
needs it, and it computes everything that it stores.
"""

from collections.abc import Iterable
from enum import Enum, auto
from itertools import groupby
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.stages import varying_axes
from hfusion_py.dialect import vec
from hfusion_py.lowering.buffers import storage_of

SHARED = "shared"
"""The attribute of an op whose result serves many tiles in a row."""


class When(Enum):
    SHARED = auto()
    EACH_TILE = auto()
    EACH_STEP = auto()
    """Of a sweep."""


class Stage(NamedTuple):
    when: When
    ops: list[Operation]


def stages_of(kernel: vec.KernelOp) -> list[Stage]:
    """Constants and yields are in none, since nothing runs for them."""

    def when(op: Operation) -> When:
        if isinstance(op, vec.SweepOp):
            return When.EACH_STEP
        return When.SHARED if SHARED in op.attributes else When.EACH_TILE

    def running(ops: Iterable[Operation]) -> list[Operation]:
        return [op for op in ops if not isinstance(op, vec.ConstantOp | vec.YieldOp)]

    stages = []
    for kind, ops in groupby(running(kernel.body.block.ops), when):
        if kind is When.EACH_STEP:
            stages += [Stage(kind, running(sweep.regions[0].block.ops)) for sweep in ops]
        else:
            stages.append(Stage(kind, list(ops)))
    return stages


def arrange(kernel: vec.KernelOp) -> None:
    """Forms the stages, with their loads first and their stores last."""
    if not kernel.is_streamed:
        _share(kernel)
    stages = stages_of(kernel)
    stage_of = {op: number for number, stage in enumerate(stages) for op in stage.ops}
    for number, stage in enumerate(stages):
        for op in stage.ops:
            if isinstance(op, vec.LoadOp) and _outlives(op.result, stage_of, number):
                copy = _copy(op.result, op)
                op.result.replace_all_uses_with(copy.result)
                copy.operands[0] = op.result
                _block_of(op).insert_op_after(copy, op)
                stage_of[copy] = number
    for number, stage in enumerate(stages):
        for op in stage.ops:
            if isinstance(op, vec.StoreOp):
                held = storage_of(op.value)
                is_own = isinstance(held.owner, Operation) and stage_of.get(held.owner) == number
                is_computed = is_own and not isinstance(held.owner, vec.LoadOp)
                if not is_computed or _outlives(held, stage_of, number):
                    copy = _copy(op.value, op)
                    _block_of(op).insert_op_before(copy, op)
                    op.operands[0] = copy.result
    for stage in stages_of(kernel):
        _order(stage.ops)


def _block_of(op: Operation) -> Block:
    assert op.parent is not None
    return op.parent


def _copy(value: SSAValue, beside: Operation) -> vec.CopyOp:
    copy = vec.CopyOp(value)
    copy.location = beside.location
    if SHARED in beside.attributes:
        copy.attributes[SHARED] = UnitAttr()
    return copy


def _outlives(value: SSAValue, stage_of: dict[Operation, int], stage: int) -> bool:
    return any(
        stage_of.get(use.operation, stage) != stage
        or (
            isinstance(use.operation, vec.ReinterpretOp)
            and _outlives(use.operation.result, stage_of, stage)
        )
        for use in value.uses
    )


def _order(ops: list[Operation]) -> None:
    loads = [op for op in ops if isinstance(op, vec.LoadOp)]
    stores = [op for op in ops if isinstance(op, vec.StoreOp)]
    between = [op for op in ops if not isinstance(op, vec.LoadOp | vec.StoreOp)]
    if between:
        block = _block_of(between[0])
        for op in (*loads, *stores):
            block.detach_op(op)
        block.insert_ops_before(loads, between[0])
        block.insert_ops_after(stores, between[-1])


def _share(kernel: vec.KernelOp) -> None:
    """Moves to the front what is the same for each tile along the axis that changes fastest."""
    rank, sizes, block = len(kernel.sizes), kernel.sizes, kernel.body.block
    tiled = [a for a in (rank - 2, rank - 1) if a not in kernel.reduced and sizes[a] != 1]
    if not tiled:
        return
    axes, written = varying_axes(kernel), kernel.written()
    shared: dict[Operation, None] = {}
    for op in block.ops:
        owners = [value.owner for value in op.operands if isinstance(value.owner, Operation)]
        if (
            isinstance(op, vec.TileOp)
            and not isinstance(op, vec.ReduceOp)
            and tiled[0] not in axes[op.results[0]]
            and written.isdisjoint(op.operands)
            and all(owner in shared for owner in owners)
        ):
            shared[op] = None
    rest = next((op for op in block.ops if op not in shared), None)
    if rest is None:
        return
    for op in shared:
        block.insert_op_before(block.detach_op(op), rest)
        if not isinstance(op, vec.ConstantOp):
            op.attributes[SHARED] = UnitAttr()
