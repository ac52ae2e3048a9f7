"""Sizes the buffers in UB behind the slots of a kernel."""

from math import ceil
from typing import NamedTuple

from xdsl.ir import SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Role, Shape
from hfusion_py.lowering.ascend.steps import call_of
from hfusion_py.lowering.buffers import storage_of
from hfusion_py.numerics.counts import round_up
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import PIPE_BUFFERS, QUEUE_BUFFERS, REPEAT_BYTES
from hfusion_py.targets.instructions import Temp

TEMP_BUFFER = "sharedTmpBuffer"
PART_BUFFER = "partBuffer"
"""Holds what one step of a sweep has reduced, until it joins the total."""

_AMPLE_TEMP = 32 << 10
"""A call that would like more loops over its tile, which costs less than a smaller tile."""
_NAMES = {Role.IN: "inQueue", Role.OUT: "outQueue", Role.TEMP: "workBuffer"}


class Tile(NamedTuple):
    """The most that a tile holds, padding included. The host picks its extents within these."""

    elements: int
    rows: int
    columns: int
    depth: int
    """Buffers in each queue: 2 to overlap copying with computing, or 1."""

    def lanes(self, shape: Shape) -> int:
        if shape.has_rows:
            return self.elements if shape.has_columns else self.rows
        return self.columns if shape.has_columns else 1


class Buffer(NamedTuple):
    """A queue, or for `Role.TEMP` a plain buffer."""

    name: str
    role: Role
    bytes: int
    depth: int
    offsets: dict[int, int]
    """Where each of its slots starts."""


def slot_of(value: SSAValue) -> int:
    op = storage_of(value).owner
    assert isinstance(op, vec.TileOp) and op.slot is not None
    return op.slot


def slot_bytes(slot: vec.Slot, tile: Tile) -> int:
    """Whole repeats, since Compare takes nothing less."""
    lanes = tile.lanes(slot.shape)
    return round_up(lanes * slot.element_bytes or ceil(lanes / 8), REPEAT_BYTES)


class Memory:
    """The buffers of a kernel that has its slots, for a tile of any size."""

    def __init__(self, kernel: vec.KernelOp, target: AscendTarget) -> None:
        self.slots = kernel.slots or []
        self._temps: set[tuple[Temp, Shape]] = set()
        self._parts: set[vec.Slot] = set()
        for op in kernel.body_ops():
            if not isinstance(op, vec.TileOp) or not (call := call_of(op, target)):
                continue
            if call.temp:
                shapes = (vec.tile_of(v).shape for v in (*op.data_operands, *op.results))
                self._temps.add((call.temp, Shape.covering(shapes)))
            if call.joins and kernel.is_streamed:
                self._parts.add(vec.Slot(Role.TEMP, op.tile.shape, op.tile.element.bytes))

    def buffers(self, tile: Tile) -> list[Buffer]:
        most = {
            Role.IN: QUEUE_BUFFERS // tile.depth,
            Role.OUT: QUEUE_BUFFERS // tile.depth,
            Role.TEMP: PIPE_BUFFERS - 2 * QUEUE_BUFFERS - 2,
        }
        buffers = []
        for role, name in _NAMES.items():
            numbers = [number for number, slot in enumerate(self.slots) if slot.role is role]
            # Where there are more slots than the chip has buffers, they share one.
            groups = [numbers] if len(numbers) > most[role] else [[number] for number in numbers]
            for index, group in enumerate(groups):
                offsets, size = {}, 0
                for number in group:
                    offsets[number] = size
                    size += slot_bytes(self.slots[number], tile)
                depth = 1 if role is Role.TEMP else tile.depth
                buffers.append(Buffer(f"{name}{index}", role, size, depth, offsets))
        extras = {
            TEMP_BUFFER: self._temp_bytes(tile),
            PART_BUFFER: max((slot_bytes(slot, tile) for slot in self._parts), default=0),
        }
        return buffers + [Buffer(name, Role.TEMP, n, 1, {}) for name, n in extras.items() if n]

    def ub_map(self, tile: Tile) -> list[tuple[str, int]]:
        return [(buffer.name, buffer.bytes * buffer.depth) for buffer in self.buffers(tile)]

    def total(self, tile: Tile) -> int:
        return sum(size for _, size in self.ub_map(tile))

    def _temp_bytes(self, tile: Tile) -> int:
        needs = []
        for temp, shape in self._temps:
            one_pass = temp.per_lane * round_up(tile.lanes(shape), 32)
            one_pass += temp.per_row * round_up(tile.rows, 32)
            one_pass += temp.per_column * round_up(tile.columns, 32)
            one_pass += temp.per_long_row * min(tile.rows, tile.elements // 64)
            needs.append(max(temp.least, min(one_pass, _AMPLE_TEMP) if temp.can_loop else one_pass))
        return round_up(max(needs, default=0), REPEAT_BYTES)
