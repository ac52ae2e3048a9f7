"""Sizes the buffers in UB behind the slots of a kernel."""

from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from math import ceil
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Role, Shape
from hfusion_py.lowering.ascend.banks import in_second_half
from hfusion_py.lowering.ascend.boxes import BoxView, run_bytes, views_of
from hfusion_py.lowering.ascend.patches import PATTERN_BYTES, Patch, halos_of
from hfusion_py.lowering.ascend.shared_transfers import mover_of, planes_of
from hfusion_py.lowering.ascend.split import SPLIT, totals_of
from hfusion_py.lowering.ascend.steps import call_of, queued_stages
from hfusion_py.lowering.ascend.sums import sum_bytes, sums_of
from hfusion_py.lowering.ascend.tables import table_bytes, tables_of
from hfusion_py.lowering.buffers import storage_of
from hfusion_py.numerics.counts import round_up
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import PIPE_BUFFERS, QUEUE_BUFFERS, REPEAT_BYTES, SPLIT_BYTES
from hfusion_py.targets.instructions import Temp

TEMP_BUFFER = "sharedTmpBuffer"
PART_BUFFER = "partBuffer"
"""Holds what one step of a sweep has reduced, until it joins the total."""

_AMPLE_TEMP = 32 << 10
"""The most temporary bytes for a call that can loop. Looping costs less than a smaller tile."""
_WORTH_STAGGERING = 1024
"""In a smaller tile, starting a call takes longer than a bank conflict."""
_LOADED_PARTS = 4 << 10
_OFFSET_TABLE = 2 * 256 * 4
"""The bytes that `PrepareInterleave` needs for each plane."""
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
    op = mover_of(op) if isinstance(op, Operation) else op
    assert isinstance(op, vec.TileOp) and op.slot is not None
    return op.slot


def slot_bytes(slot: vec.Slot, tile: Tile) -> int:
    """The bytes of a slot, rounded up to whole repeats because `Compare` requires that."""
    lanes = tile.lanes(slot.shape)
    if slot.element_bytes in (8, 16):  # It may hold pairs, each half of which starts on a repeat.
        lanes = round_up(lanes, 64)
    return round_up(lanes * slot.element_bytes or ceil(lanes / 8), REPEAT_BYTES)


def _read_together(kernel: vec.KernelOp, target: AscendTarget) -> Iterator[tuple[int, int]]:
    """The slots of the two whole tiles that a call reads, if reading is what limits its rate."""
    for op in kernel.body_ops() if target.staggers_banks else ():
        if isinstance(op, vec.MapOp) and (call := call_of(op, target)) and call.cycles == 1:
            tiles = [x for x in op.ins if vec.tile_of(x).shape is Shape.FULL]
            slots = [slot_of(x) for x in tiles if not vec.tile_of(x).element.is_bool]
            if len(slots) > 1:
                yield slots[0], slots[1]


def _is_by_lane(op: vec.TileOp) -> bool:
    """Whether it reduces only loops, so that each step goes straight into the total."""
    return isinstance(op, vec.ReduceOp) and op.tile.shape is Shape.FULL


def run_lanes(view: BoxView, tile: Tile) -> int:
    """The elements that fit the slot of a view's runs."""
    slot = vec.Slot(view.role, view.tile.shape, run_bytes(view.tile))
    return slot_bytes(slot, tile) // view.tile.element.bytes


def offsets_bytes(view: BoxView, tile: Tile) -> int:
    """The bytes of a view's table, which has an offset for each word that it gathers."""
    lanes = run_lanes(view, tile) if view.role is Role.OUT else tile.lanes(view.tile.shape)
    return round_up(lanes * max(view.tile.element.bytes, 4), REPEAT_BYTES)


class Memory:
    """The buffers of a kernel that has its slots, for a tile of any size."""

    def __init__(self, kernel: vec.KernelOp, target: AscendTarget) -> None:
        self.slots = kernel.slots or []
        self._tables, self._target = tables_of(kernel), target
        self.views = views_of(kernel)
        self._temps: set[tuple[Temp, Shape]] = set()
        self._planes = [list(map(slot_of, p)) for op in kernel.body_ops() if (p := planes_of(op))]
        self.totals = {
            op: self._total(op, kernel) for s in queued_stages(kernel) for op in totals_of(s)
        }
        """What each op carries from step to step of its sweep."""
        self._halves = in_second_half(_read_together(kernel, target))
        self._overruns = Counter[int]()
        self.patches = {
            op.number("halo"): (op, Patch(op, kernel.sizes)) for op, *_ in halos_of(kernel)
        }
        """For each halo, its first tap and its patch."""
        self._is_split = SPLIT in kernel.attributes and bool(self.totals)
        self.sums = {f"sums{n}": sum_bytes(kernel) for n in range(len(sums_of(kernel)))}
        for op in kernel.body_ops():
            if not isinstance(op, vec.TileOp) or not (call := call_of(op, target)):
                continue
            if call.overrun:
                self._overruns |= Counter({slot_of(op.results[0]): call.overrun})
            if call.temp:
                shapes = (
                    t.shape for t in (*op.operand_types, op.tile) if isinstance(t, vec.TileType)
                )
                self._temps.add((call.temp, Shape.covering(shapes)))

    def _total(self, op: vec.TileOp, kernel: vec.KernelOp) -> vec.Slot:
        if isinstance(op, vec.ScanOp):
            return vec.Slot(Role.TEMP, kernel.reduced_shape, op.tile.element.bytes)
        return self.slots[slot_of(op.results[0])]

    def carry_name(self, op: vec.TileOp) -> str:
        return f"carry{list(self.totals).index(op)}"

    def record(self, tile: Tile) -> tuple[dict[vec.TileOp, int], int]:
        """The layout of the record that a part saves: each total's offset, and the size."""
        *offsets, size = accumulate((slot_bytes(s, tile) for s in self.totals.values()), initial=0)
        return dict(zip(self.totals, offsets, strict=True)), round_up(size, SPLIT_BYTES)

    def exchange(self, tile: Tile) -> dict[str, int]:
        """The buffers through which parts load and save their totals."""
        largest = max((slot_bytes(slot, tile) for slot in self.totals.values()), default=0)
        return (
            {"loadedParts": max(largest, _LOADED_PARTS), "savedPart": largest}
            if self._is_split
            else {}
        )

    def buffers(self, tile: Tile) -> list[Buffer]:
        most = {
            Role.IN: QUEUE_BUFFERS // tile.depth - len(self.patches),
            Role.OUT: QUEUE_BUFFERS // tile.depth,
            Role.TEMP: PIPE_BUFFERS
            - 2 * QUEUE_BUFFERS
            - 5
            - len(self._planes)
            - len(self.totals)
            - len(self.sums)
            - len(self.patches)
            - len(self.views)
            - len(self._tables),
        }
        buffers = []
        for role, name in _NAMES.items():
            apart = {number for planes in self._planes for number in planes}
            numbers = [
                n for n, slot in enumerate(self.slots) if slot.role is role and n not in apart
            ]
            # Where there are more slots than the chip has buffers, they share one.
            groups = [numbers] if len(numbers) > most[role] else [[number] for number in numbers]
            for index, group in enumerate(groups + self._planes * (role is Role.TEMP)):
                offsets, size = {}, 0
                for number in group:
                    offsets[number] = size
                    size += slot_bytes(self.slots[number], tile) + self._overruns[number]
                size += _OFFSET_TABLE * len(group) * (group in self._planes)
                depth = 1 if role is Role.TEMP else tile.depth
                buffers.append(Buffer(f"{name}{index}", role, size, depth, offsets))
        partial = {op: slot for op, slot in self.totals.items() if not _is_by_lane(op)}
        sizes = {op: slot_bytes(slot, tile) for op, slot in partial.items()}
        carries = {op: size for op, size in sizes.items() if isinstance(op, vec.ScanOp)}
        extras = {
            TEMP_BUFFER: self._temp_bytes(tile),
            PART_BUFFER: max((size for op, size in sizes.items() if op not in carries), default=0),
            **{f"{self.carry_name(op)}Buffer": size for op, size in carries.items()},
        }
        buffers = self._staggered(buffers) if tile.elements >= _WORTH_STAGGERING else buffers
        return buffers + [Buffer(name, Role.TEMP, n, 1, {}) for name, n in extras.items() if n]

    def _staggered(self, buffers: list[Buffer]) -> list[Buffer]:
        """Orders and pads the buffers so that each starts in its half of the bank groups."""
        groups: dict[bool | None, list[Buffer]] = {False: [], True: [], None: []}
        for one in buffers:
            half = self._halves.get(min(one.offsets))
            size = one.bytes if half is None else round_up(one.bytes, 2 * REPEAT_BYTES)
            groups[half].append(one._replace(bytes=size))
        if not (groups[False] and groups[True]):
            return buffers
        spacer = Buffer("bankSpacer", Role.TEMP, REPEAT_BYTES, 1, {})
        return [*groups[False], spacer, *groups[True], *groups[None]]

    def ub_map(self, tile: Tile) -> list[tuple[str, int]]:
        listed = [(buffer.name, buffer.bytes * buffer.depth) for buffer in self.buffers(tile)]
        for number, (_, patch) in self.patches.items():
            size = patch.bytes(*tile[:3]) * tile.depth + PATTERN_BYTES * patch.picks
            listed.append((f"halo{number}", size))
        listed += [(f"view{n}", offsets_bytes(view, tile)) for n, view in enumerate(self.views)]
        return listed + list((self.exchange(tile) | self.sums | self.tables(tile)).items())

    def tables(self, tile: Tile) -> dict[str, int]:
        sizes = table_bytes(self._tables, self._target, *tile[:3])
        return {f"table{number}": size for number, size in enumerate(sizes)}

    def total(self, tile: Tile) -> int:
        return sum(size for _, size in self.ub_map(tile))

    def _temp_bytes(self, tile: Tile) -> int:
        needs = []
        for temp, shape in self._temps:
            one_pass = temp.per_lane * round_up(tile.lanes(shape), 32)
            one_pass += temp.per_row * round_up(tile.rows, 32)
            one_pass += temp.per_column * round_up(tile.columns, 32)
            one_pass += temp.per_long_row * min(tile.rows, tile.elements // 64)
            wanted = min(one_pass, _AMPLE_TEMP) if temp.can_loop else one_pass
            needs.append(max(temp.least, wanted) + temp.extra)
        return round_up(max(needs, default=0), REPEAT_BYTES)
