"""Assigns the values of a legal kernel to slots in UB, by liveness.

An intermediate may borrow a queue's buffer: an output's before it is filled, or an input's after
its last read.
"""

from functools import partial
from itertools import takewhile
from sys import maxsize

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Role, Shape, Slot, tile_of
from hfusion_py.lowering.ascend.boxes import run_bytes
from hfusion_py.lowering.ascend.shared_transfers import (
    access_of,
    has_transfer,
    loads_with,
    planes_of,
    stride_of,
)
from hfusion_py.lowering.ascend.steps import SHARED, call_of, is_pair, queued_stages, vector_ops
from hfusion_py.lowering.buffers import Lifetime, assign_slots, lifetimes, storage_of
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import BLOCK_BYTES

_BY_SIZE = [Shape.FULL, Shape.COLUMN, Shape.ROW, Shape.SCALAR]


def assign_ub_slots(kernel: vec.KernelOp, target: AscendTarget) -> None:
    """Allocates the queues' values first, then the rest by falling size, to fill the gaps."""

    def rank(life: Lifetime) -> tuple[bool, int, int]:
        role, shape, width = life.needs
        return role is Role.TEMP, _BY_SIZE.index(shape), -width

    stages = queued_stages(kernel)
    lives = ub_lifetimes(kernel, target)
    times = {op: 2 * number for number, op in enumerate(vector_ops(kernel))}
    spans = [[times[op] for op in stage.ops if op in times] for stage in stages]
    stage_at = {time + half: n for n, span in enumerate(spans) for time in span for half in (0, 1)}

    def stage_of(life: Lifetime) -> int | None:
        """The stage that holds the whole live interval, or None if there is none."""
        first = stage_at.get(life.start)
        return first if first == stage_at.get(life.end) else None

    def fits(life: Lifetime, tenants: list[Lifetime]) -> bool:
        own, needs = tenants[0].needs, life.needs
        if needs.role is not own.role:
            # A stage can borrow a queue's buffer only if it holds that buffer anyway.
            holders = map(stage_of, takewhile(lambda one: one.needs.role is own.role, tenants))
            if (
                needs.role is not Role.TEMP
                or stage_of(life) is None
                or stage_of(life) not in holders
            ):
                return False
        covers = Shape.covering([own.shape, needs.shape]) is own.shape
        if not covers or own.shape.has_columns != needs.shape.has_columns:
            return False
        if own.element_bytes == BLOCK_BYTES > needs.element_bytes >= 8:  # Pairs take more padding.
            return False
        return own.element_bytes >= needs.element_bytes

    assign_slots(kernel, sorted(lives, key=rank), fits)


def ub_lifetimes(kernel: vec.KernelOp, target: AscendTarget) -> list[Lifetime]:
    ops = vector_ops(kernel)
    writes = (op for op in ops if isinstance(op, vec.WriteOp) and has_transfer(op))
    stored = {storage_of(op.value) for op in writes}

    def needs(op: vec.TileOp) -> Slot:
        role = Role.OUT if op.results[0] in stored else Role.TEMP
        return Slot(
            Role.IN if isinstance(op, vec.MemoryOp) else role, op.tile.shape, _width(op, target)
        )

    lives = lifetimes(ops, needs, partial(_may_overwrite, target=target))
    for op in ops:
        # A value that is shared among tiles stays live to the end, for the next tile.
        for held in map(storage_of, () if SHARED in op.attributes else op.operands):
            if held in lives and SHARED in lives[held].ops[0].attributes:
                lives[held] = lives[held]._replace(end=2 * len(ops))
    for op in ops:
        # Loads that share a transfer share its slot, which nothing may overwrite in place.
        if (loads := loads_with(op)) and op is loads[0]:
            first, *others = (load.results[0] for load in loads)
            end = max([lives[first].end, *(lives.pop(other).end for other in others)])
            lives[first] = lives[first]._replace(end=end | 1)
        # A call that accumulates leaves its result in the slot of its addend.
        if (call := call_of(op, target)) and call.accumulates:
            addend, life = lives.pop(op.operands[-1]), lives[op.results[0]]
            lives[op.results[0]] = life._replace(start=addend.start, ops=life.ops + addend.ops)
    for plane in (plane for op in ops for plane in planes_of(op)):
        # Planes lie side by side, in a buffer of their own.
        lives[plane] = lives[plane]._replace(start=-1, end=maxsize)
    return list(lives.values())


def _width(op: vec.TileOp, target: AscendTarget) -> int:
    width = op.tile.element.bytes
    if op.tile.packing is Packing.INTERLEAVED:
        return width * (stride_of(access_of(op.results[0])) or 1)
    widths = {Packing.MASK: 0, Packing.BLOCKS: BLOCK_BYTES, Packing.BOXED: run_bytes(op.tile)}
    return widths.get(op.tile.packing, width * (1 + is_pair(op, target)))


def _may_overwrite(op: Operation, operand: SSAValue, target: AscendTarget) -> bool:
    """Whether each lane of the result may take the place of that lane of the operand."""
    if not isinstance(op, vec.TileOp) or not (call := call_of(op, target)):
        return False
    tile, result = tile_of(operand), op.tile
    is_alike = (tile.shape, tile.packing) == (result.shape, result.packing)
    return call.in_place and is_alike and tile.element.bytes == result.element.bytes
