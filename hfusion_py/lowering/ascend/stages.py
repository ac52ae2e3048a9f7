"""Orders a kernel's ops into stages, each one round of CopyIn, Compute and CopyOut."""

from dataclasses import dataclass
from itertools import pairwise

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.stages import varying_axes
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.syntax import known
from hfusion_py.lowering.ascend.base import KernelPass
from hfusion_py.lowering.ascend.long_rows import (
    Thrift,
    holds_row,
    is_crowded,
    may_be_thrifty,
    take_turns,
)
from hfusion_py.lowering.ascend.operands import PlaceOperandsPass
from hfusion_py.lowering.ascend.steps import LOADS, SHARED, STAGE, is_lone_check, queued_stages
from hfusion_py.lowering.buffers import storage_of
from hfusion_py.targets import AscendTarget

_SMALL_TILE = 8192
"""A tile of this many elements fits UB in nearly every kernel."""


@dataclass(frozen=True)
class FormStagesPass(KernelPass):
    """Order each stage as loads, calls and stores, and hoist what many tiles share.

    A stage holds its queue buffers only while it runs. So what it loads is copied if a later stage
    needs it, and it computes everything that it stores. A bias is loaded once for a run of tiles:

        %x = vec.load(%xs)                  %l = vec.load(%bias) {shared}
        %b = vec.load(%bias)          ==>   %b = vec.copy(%l) {shared}
        %y = vec.map add(%x, %b)            %x = vec.load(%xs)
                                            %y = vec.map add(%x, %b)

    Where a static row fits UB only if less is hoisted, or with more stages, it gets those.
    """

    name = "vec-form-stages"
    REACHES, NEEDS = vec.Progress.STAGED, (PlaceOperandsPass,)

    def rewrite(self, kernel: vec.KernelOp, target: AscendTarget) -> None:
        if vec.LOCAL in kernel.attributes:  # It has no DMA.
            return
        _staged(kernel, _thrift_for(kernel, target))


def _thrift_for(kernel: vec.KernelOp, target: AscendTarget) -> Thrift:
    """The least with which UB holds a row. If nothing helps, the streamed form will run."""
    if is_crowded(kernel):
        return Thrift.OWN_QUEUES
    options = Thrift if may_be_thrifty(kernel, target) else ()
    fitting = (one for one in options if holds_row(_staged(kernel.clone(), one), target))
    return next(fitting, Thrift.NONE)


def _staged(kernel: vec.KernelOp, thrift: Thrift) -> vec.KernelOp:
    if not kernel.is_streamed and thrift < Thrift.KEPT_WEIGHTS:
        _share(kernel, widens=thrift < Thrift.WIDE_WEIGHTS)
    if thrift >= Thrift.OWN_QUEUES:
        take_turns(kernel)
    stages = queued_stages(kernel)
    stage_of = {op: number for number, stage in enumerate(stages) for op in stage.ops}
    for number, stage in enumerate(stages):
        for op in stage.ops:
            if isinstance(op, LOADS) and _outlives(op.result, stage_of, number):
                copy = _copy(op.result, op)
                op.result.replace_all_uses_with(copy.result)
                copy.operands[0] = op.result
                _block_of(op).insert_op_after(copy, op)
                stage_of[copy] = number
    for number, stage in enumerate(stages):
        for op in stage.ops:
            if isinstance(op, vec.WriteOp):
                held = storage_of(op.value)
                is_own = isinstance(held.owner, Operation) and stage_of.get(held.owner) == number
                is_computed = is_own and not isinstance(held.owner, LOADS)
                if not is_computed or _outlives(held, stage_of, number):
                    copy = _copy(op.value, op)
                    _block_of(op).insert_op_before(copy, op)
                    op.operands[0] = copy.result
    for stage in queued_stages(kernel):
        _order(stage.ops)
    return kernel


def _block_of(op: Operation) -> Block:
    assert op.parent is not None
    return op.parent


def _copy(value: SSAValue, beside: Operation) -> vec.CopyOp:
    copy = vec.CopyOp(value)
    copy.location = beside.location
    copy.attributes.update({k: v for k, v in beside.attributes.items() if k in (SHARED, STAGE)})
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
    loads = [op for op in ops if isinstance(op, LOADS)]
    stores = [op for op in ops if isinstance(op, vec.WriteOp)]
    # A scatter reads its indices from memory, which a plain store may be about to overwrite.
    stores.sort(key=lambda op: isinstance(op, vec.StoreOp))
    between = [op for op in ops if not (isinstance(op, vec.MemoryOp) or is_lone_check(op))]
    if between:
        block = _block_of(between[0])
        for moved in (*loads, *stores):
            block.detach_op(moved)
        block.insert_ops_before(loads, between[0])
        block.insert_ops_after(stores, between[-1])
    # Unpacking makes the scalar unit wait, which any later would delay the next tile's DMA.
    for op in [op for op in between[1:] if _unpacks_rows(op) and op.operands[0].owner in loads]:
        _block_of(op).insert_op_before(_block_of(op).detach_op(op), between[0])
        between.insert(0, between.pop(between.index(op)))
    # Move a cast or a copy that is only stored above the last other use of its source. That use can
    # then compute in place.
    place = {op: number for number, op in enumerate(between)}
    for op in between:
        is_stored = all(use.operation in stores for value in op.results for use in value.uses)
        if isinstance(op, vec.CastOp | vec.CopyOp) and is_stored:
            users = [use.operation for use in op.source.uses]
            earlier = [one for one in users if place.get(one, len(place)) < place[op]]
            if earlier:
                block = _block_of(op)
                block.insert_op_before(block.detach_op(op), max(earlier, key=place.__getitem__))


def _unpacks_rows(op: Operation) -> bool:
    """Whether it gathers one value for each row from the blocks that a DMA put them in."""
    is_copy = isinstance(op, vec.CopyOp) and op.tile.shape is vec.Shape.ROW
    return is_copy and vec.tile_of(op.operands[0]).packing is vec.Packing.BLOCKS


def is_read_once(kernel: vec.KernelOp, buffer: SSAValue) -> bool:
    """Whether each element of `buffer` is loaded at most once, so that it may bypass L2."""
    users, columns = [use.operation for use in buffer.uses], kernel.sizes[-1]
    views = [op.view for op in users if isinstance(op, vec.LoadOp) and 0 not in op.view.strides]
    if any(vec.ADDRESS in op.attributes for op in users):
        return False
    if len(views) < len(users) or len({op.parent for op in users}) != 1:
        return False
    if len(views) == 1:
        return views[0].strides[-1] == 1
    offsets = sorted(view.offset for view in views if isinstance(view.offset, int))
    per_row, per_column = views[0].strides[-2:]
    if not (len(offsets) == len(views) and isinstance(columns, int) and isinstance(per_row, int)):
        return False
    ends = pairwise([*offsets, offsets[0] + per_row])
    return per_column == 1 and all(first + columns <= second for first, second in ends)


def _share(kernel: vec.KernelOp, *, widens: bool) -> None:
    """Hoists the ops that are invariant along the innermost tile loop, and marks them `shared`."""
    rank, sizes, block = len(kernel.sizes), kernel.sizes, kernel.body.block
    tiled = [a for a in (rank - 2, rank - 1) if a not in kernel.reduced and sizes[a] != 1]
    if not tiled:
        return
    rows, columns = known(sizes[-2:])
    # Where one tile spans both axes, the next tile is at the next step of a loop.
    is_small = rows is not None and columns is not None and rows * columns <= _SMALL_TILE
    fastest = {tiled[0], *(range(rank - 2) if is_small else ())}
    axes, written = varying_axes(kernel), kernel.written()
    shared: dict[Operation, None] = {}
    for op in block.ops:
        owners = [value.owner for value in op.operands if isinstance(value.owner, Operation)]
        if (
            isinstance(op, vec.TileOp)
            and not isinstance(op, vec.ReduceOp)
            and (widens or isinstance(op, vec.LoadOp) or not op.tile.shape.has_columns)
            and fastest.isdisjoint(axes[op.results[0]])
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
