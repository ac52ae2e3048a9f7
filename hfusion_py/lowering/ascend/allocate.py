"""Gives the values of a legal kernel their slots: the largest first, each in a gap if it finds one.

A queue's buffer also holds values in between, before it is filled or once it has been read.
"""

from bisect import bisect, insort
from dataclasses import dataclass, field
from sys import maxsize
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Role, Shape, Slot, tile_of
from hfusion_py.lowering.ascend.interleaving import (
    access_of,
    has_transfer,
    loads_with,
    planes_of,
    stride_of,
)
from hfusion_py.lowering.ascend.stages import stages_of
from hfusion_py.lowering.ascend.steps import SHARED, call_of, is_pair, vector_ops
from hfusion_py.lowering.buffers import last_uses, storage_of
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import BLOCK_BYTES

_BY_SIZE = [Shape.FULL, Shape.COLUMN, Shape.ROW, Shape.SCALAR]


class _Lifetime(NamedTuple):
    """Op n reads at 2n and writes at 2n + 1. Both ends count."""

    start: int
    end: int
    stage: int | None
    """None for a value that outlives its stage."""
    op: vec.TileOp
    needs: Slot
    tied: tuple[vec.TileOp, ...]
    """The earlier values that `op` accumulates onto."""


@dataclass
class _Place:
    slot: Slot
    spans: list[tuple[int, int]] = field(default_factory=list)
    stages: set[int | None] = field(default_factory=set)
    """Those in which the kernel holds the queue's buffer."""

    def takes(self, life: _Lifetime) -> bool:
        own, needs = self.slot, life.needs
        if needs.role is not own.role and not (
            needs.role is Role.TEMP and life.stage in self.stages
        ):
            return False
        covers = Shape.covering([own.shape, needs.shape]) is own.shape
        if not covers or own.shape.has_columns != needs.shape.has_columns:
            return False
        if own.element_bytes == BLOCK_BYTES > needs.element_bytes >= 8:  # Pairs take more padding.
            return False
        after = bisect(self.spans, (life.start, life.end))
        near = self.spans[max(after - 1, 0) : after + 1]
        is_free = all(end < life.start or life.end < start for start, end in near)
        return is_free and own.element_bytes >= needs.element_bytes


def assign_ub_slots(kernel: vec.KernelOp, target: AscendTarget) -> None:
    def rank(life: _Lifetime) -> tuple[bool, int, int]:
        role, shape, width = life.needs
        return role is Role.TEMP, _BY_SIZE.index(shape), -width

    places: list[_Place] = []
    placed: dict[SSAValue, int] = {}
    planes = {plane for op in kernel.body_ops() for plane in planes_of(op)}
    lives = [
        # Planes lie side by side, in a buffer of their own.
        life._replace(start=-1, end=maxsize, stage=None) if life.op.results[0] in planes else life
        for life in _lifetimes(kernel, target)
    ]
    for life in sorted(lives, key=rank):
        operands = [placed[x] for x in map(storage_of, life.op.operands) if x in placed]
        fitting = (n for n in (*operands, *range(len(places))) if places[n].takes(life))
        if (number := next(fitting, len(places))) == len(places):
            places.append(_Place(life.needs))
        insort(places[number].spans, (life.start, life.end))
        if life.needs.role is not Role.TEMP:
            places[number].stages.add(life.stage)
        for op in (life.op, *life.tied):
            op.slot = placed[op.results[0]] = number
    kernel.slots = [place.slot for place in places]


def _lifetimes(kernel: vec.KernelOp, target: AscendTarget) -> list[_Lifetime]:
    ops = vector_ops(kernel)
    time, last = {op: 2 * number for number, op in enumerate(ops)}, last_uses(ops)
    stage_of = {op: number for number, stage in enumerate(stages_of(kernel)) for op in stage.ops}
    stored = {
        storage_of(op.value) for op in ops if isinstance(op, vec.WriteOp) and has_transfer(op)
    }
    pinned = {
        held
        for op in ops
        if SHARED not in op.attributes
        for held in map(storage_of, op.operands)
        if isinstance(held.owner, Operation) and SHARED in held.owner.attributes
    }
    lives: dict[SSAValue, _Lifetime] = {}
    for op in ops:
        op.attributes.pop("slot", None)
        if not isinstance(op, vec.TileOp) or isinstance(op, vec.ConstantOp | vec.ReinterpretOp):
            continue
        value, sweep = op.results[0], op.parent_op()
        user = last.get(value, op)
        start, end = time[op] + 1, time[user] + (not _may_overwrite(user, value, target))
        stage = stage_of[op] if stage_of.get(user) == stage_of[op] else None
        if isinstance(op, vec.ReductionOp) and isinstance(sweep, vec.SweepOp):
            start, stage = time[sweep], None
        if value in pinned:
            end, stage = 2 * len(ops), None
        if loads := loads_with(op):
            if op is not loads[0]:
                continue
            end = max(time[last.get(one.results[0], one)] + 1 for one in loads)
        role = Role.OUT if value in stored else Role.TEMP
        role = Role.IN if isinstance(op, vec.MemoryOp) else role
        needs = Slot(role, op.tile.shape, _width(op, target))
        tied: tuple[vec.TileOp, ...] = ()
        if (call := call_of(op, target)) and call.accumulates:  # It prolongs the addend's life.
            addend = lives.pop(op.operands[-1])
            start, tied = addend.start, (addend.op, *addend.tied)
        lives[value] = _Lifetime(start, max(start, end), stage, op, needs, tied)
    return list(lives.values())


def _width(op: vec.TileOp, target: AscendTarget) -> int:
    width = op.tile.element.bytes
    if op.tile.packing is Packing.INTERLEAVED:
        return width * (stride_of(access_of(op.results[0])) or 1)
    widths = {Packing.MASK: 0, Packing.BLOCKS: BLOCK_BYTES}
    return widths.get(op.tile.packing, width * (1 + is_pair(op, target)))


def _may_overwrite(op: Operation, operand: SSAValue, target: AscendTarget) -> bool:
    """Whether each lane of the result may take the place of that lane of the operand."""
    if not isinstance(op, vec.TileOp) or not (call := call_of(op, target)):
        return False
    tile, result = tile_of(operand), op.tile
    is_alike = (tile.shape, tile.packing) == (result.shape, result.packing)
    return call.in_place and is_alike and tile.element.bytes == result.element.bytes
