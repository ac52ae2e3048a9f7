"""Leaner orders of a kernel's ops, for a row that UB would otherwise not hold.

A row that does not fit is read again in every sweep, which costs more than any of these savings.
Taking turns also serves a kernel of many inputs, whose queues would leave it a tiny tile.
"""

from enum import IntEnum

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Operation

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Shape
from hfusion_py.lowering.ascend.allocate import assign_ub_slots
from hfusion_py.lowering.ascend.shared_transfers import is_summed
from hfusion_py.lowering.ascend.slots import Memory
from hfusion_py.lowering.ascend.steps import SHARED, STAGE, choose, vector_ops
from hfusion_py.lowering.ascend.tiles import Geometry
from hfusion_py.numerics.counts import round_up
from hfusion_py.targets import AscendTarget

_LONG_ROW = 2048
_MANY_INPUTS = 12


class Thrift(IntEnum):
    """What a kernel gives up. Each includes those before it."""

    NONE = 0
    WIDE_WEIGHTS = 1
    """Weights are kept as they are loaded, and each row converts them again."""
    OWN_QUEUES = 2
    """Arrays take turns in one queue in and one out."""
    KEPT_WEIGHTS = 3
    """Each row loads the weights again."""


def may_be_thrifty(kernel: vec.KernelOp, target: AscendTarget) -> bool:
    """Whether the kernel holds a long static row, and moves it with plain transfers."""
    columns = kernel.sizes[-1]
    if not isinstance(columns, int) or not _LONG_ROW <= columns <= target.fast_memory // 8:
        return False
    is_by_row = kernel.is_resident and list(kernel.reduced) == [len(kernel.sizes) - 1]
    return is_by_row and all(map(_is_plain, kernel.body_ops()))


def is_crowded(kernel: vec.KernelOp) -> bool:
    """Whether it has so many inputs, and so much to do with each, that starting calls dominates."""
    ops, written = vector_ops(kernel), kernel.written()
    reads = [op for op in kernel.body_ops() if isinstance(op, vec.LoadOp | vec.GatherOp)]
    inputs = sum(op.tile.shape is Shape.FULL for op in reads)
    if kernel.reduced or inputs < _MANY_INPUTS or len(ops) < 4 * inputs:
        return False
    is_apart = all(op.tile.packing in (Packing.DENSE, Packing.BLOCKS) for op in reads)
    is_apart &= not any(op.buffer in written for op in reads)
    return is_apart and all(op in reads or _is_plain(op) for op in ops)


def _is_plain(op: Operation) -> bool:
    if isinstance(op, vec.LoadOp | vec.StoreOp):
        tile = op.tile if isinstance(op, vec.LoadOp) else vec.tile_of(op.value)
        return tile.packing is Packing.DENSE and vec.ADDRESS not in op.attributes
    computes = vec.MapOp | vec.CastOp | vec.CopyOp | vec.BroadcastOp | vec.ReinterpretOp
    others = vec.ConstantOp | vec.IotaOp | vec.ReductionOp
    return is_summed(op) or (isinstance(op, computes | others) and vec.ADDRESS not in op.attributes)


def holds_row(trial: vec.KernelOp, target: AscendTarget) -> bool:
    """Whether one row fits UB. This changes `trial`, a copy of a kernel that has its stages."""
    for op in trial.body_ops():
        choose(op, target)
    assign_ub_slots(trial, target)
    geometry, columns = Geometry(trial, target), trial.sizes[-1]
    assert isinstance(columns, int)
    tile = geometry.tile(round_up(columns, geometry.granule), 1)
    return Memory(trial, target).total(tile) <= target.fast_memory


def take_turns(kernel: vec.KernelOp) -> None:
    """Loads each array as late and stores it as early as can be, and gives each a stage."""
    block = kernel.body.block
    ops = _by_demand(kernel)
    for op in ops:
        block.add_op(block.detach_op(op))
    stage, has_load, has_store = 0, False, False
    for op in ops:
        loads = isinstance(op, vec.LoadOp | vec.GatherOp) and op.tile.shape.has_columns
        if has_store or (loads and has_load):
            stage, has_load = stage + 1, False
        has_load |= loads
        has_store = isinstance(op, vec.WriteOp) and vec.tile_of(op.value).shape.has_columns
        op.attributes[STAGE] = IntegerAttr(stage, i64)


def _by_demand(kernel: vec.KernelOp) -> list[Operation]:
    """Each op just before its first user. No store passes a load that it might overwrite."""
    ops = [op for op in vector_ops(kernel) if not isinstance(op, vec.ConstantOp)]
    needs, depth, written = {}, dict[Operation, int](), kernel.written()
    for op in ops:
        owners = [x.owner for x in op.operands if isinstance(x.owner, Operation)]
        needs[op] = sorted((one for one in owners if one in depth), key=depth.__getitem__)
        depth[op] = 1 + max(map(depth.__getitem__, needs[op]), default=0)
    early = [
        op
        for op in ops
        if isinstance(op, vec.LoadOp) and (op.tile.shape is Shape.FULL or op.buffer in written)
    ]
    writes = [op for op in ops if isinstance(op, vec.WriteOp)]
    if len(written) == len(writes):
        writes.sort(key=depth.__getitem__)
    roots = [op for op in ops if SHARED in op.attributes]
    roots += [*(one for op in writes[:1] for one in needs[op]), *early, *writes, *ops]
    placed: dict[Operation, None] = {}
    pending = roots[::-1]
    while pending:  # The deepest operand goes first, so that the others are not held meanwhile.
        if missing := [one for one in needs[pending[-1]] if one not in placed]:
            pending.append(missing[-1])
        else:
            placed[pending.pop()] = None
    return list(placed)
