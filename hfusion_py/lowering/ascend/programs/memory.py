"""Shares UB among a program's arrays, queues, tables and the scratch space of its kernels."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from xdsl.ir import Operation

from hfusion_py.analysis.control import root_of, written_roots
from hfusion_py.dialect import tile, vec
from hfusion_py.dialect.locations import error_at
from hfusion_py.lowering.ascend.programs.arrays import Array, Arrays, Group, Interval, first_fit
from hfusion_py.lowering.ascend.programs.boxes import is_fixed
from hfusion_py.lowering.ascend.programs.kernels import FEW_LANES, Layout, LocalKernel
from hfusion_py.numerics.counts import round_up
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import REPEAT_BYTES

OVERFLOW = "UB overflow"
"""How the refusal of a program that does not fit starts."""
_TILES = 1 << 20, 4096, 2048, 1024, 512, 256
"""The sizes to try for a kernel's tile. A smaller one takes less scratch, and more calls."""
_LEAST_QUEUED_TILE = 1024
_MOST_BUFFERS = 6
"""Of a queue. Each holds an event while it is free, and other flags need some too."""
_LEAST_TEMP, _LEAST_TABLE, _AMPLE_TABLE = 1 << 10, 2 << 10, 68 << 10
_MOST_TABLES = 16


class Queue(NamedTuple):
    bytes: int
    buffers: int


class Plan(NamedTuple):
    layouts: dict[vec.LaunchOp, Layout]
    sizes: dict[Array, int]
    groups: list[Group]
    queues: dict[vec.Role, Queue]
    offsets: dict[object, int]
    """In the arena, of each array that has no queue, and of each launch's scratch."""
    arena: int
    temp: int
    tables: dict[tile.LoadOp, int]

    @property
    def bytes(self) -> int:
        queued = sum(queue.bytes * queue.buffers for queue in self.queues.values())
        return queued + self.arena + self.temp + sum(self.tables.values())


def plan_memory(
    function: Operation, arrays: Arrays, kernels: Sequence[LocalKernel], target: AscendTarget
) -> Plan:
    """Takes the first plan that fits. It gives up large tiles, then queues, and last the tables.

    UB that is left over makes the tables larger and the queues deeper.
    """
    gathers = list(_gathers(arrays, target))[:_MOST_TABLES]
    queued = product([n for n in _TILES if n >= _LEAST_QUEUED_TILE], [arrays.groups])
    tries = [*queued, *product(_TILES, [list[Group]()])]
    for tables, (most, groups) in product([gathers, []][: 1 + bool(gathers)], tries):
        plan = _plan(arrays, kernels, most, groups, tables, target)
        if plan.bytes <= target.fast_memory:
            return _filled(plan, target.fast_memory)
    largest = max(arrays.all, key=lambda array: array.bytes).values[0]
    raise error_at(
        largest.owner if isinstance(largest.owner, Operation) else function,
        f"{OVERFLOW}: this function needs {plan.bytes:,} bytes, and {target.name} has "
        f"{target.fast_memory:,}; its largest tensor is this {largest.type}",
        "use smaller blocks, or loop over parts of each block",
    )


def _gathers(arrays: Arrays, target: AscendTarget) -> Iterator[tile.LoadOp]:
    """The loads that get a table. It would go stale if its array were written, or chosen anew."""
    written = written_roots(op for op in arrays.start if isinstance(op, tile.WriteOp))
    for op in arrays.start:
        if isinstance(op, tile.LoadOp) and op.indices and is_fixed(root := root_of(op.memory)):
            array = arrays.of[op.result]
            has_call = target.call("pick", array.element.name)
            if has_call and array.length > FEW_LANES and root not in written:
                yield op


def _plan(
    arrays: Arrays,
    kernels: Sequence[LocalKernel],
    most: int,
    groups: list[Group],
    gathers: list[tile.LoadOp],
    target: AscendTarget,
) -> Plan:
    layouts = {kernel.launch: kernel.laid_out(most) for kernel in kernels}
    sizes = {array: array.bytes for array in arrays.all}
    for array, size in (pair for layout in layouts.values() for pair in layout.reach.items()):
        sizes[array] = max(sizes[array], size)
    queues = {}
    for role in dict.fromkeys(group.role for group in groups):
        own = [group for group in groups if group.role is role]
        queues[role] = Queue(max(group.offsets(sizes)[-1] for group in own), 2 * arrays.held(own))
    in_queues = {array for group in groups for array in group.arrays}
    intervals = [Interval(a, a.first, a.last, n) for a, n in sizes.items() if a not in in_queues]
    for launch, layout in layouts.items():
        intervals.append(Interval(launch, arrays.start[launch], arrays.end[launch], layout.scratch))
    temps, tables = [_LEAST_TEMP, *(layout.temp for layout in layouts.values())], {}
    for op in gathers:
        array = arrays.of[op.result]
        call = target.call("pick", array.element.name)
        words = round_up(4 * array.length, REPEAT_BYTES)
        assert call is not None and call.temp is not None
        temps.append(words + call.temp.per_lane * words // 4 + call.temp.extra + 4 * REPEAT_BYTES)
        tables[op] = words + _LEAST_TABLE
    return Plan(layouts, sizes, groups, queues, *first_fit(intervals), max(temps), tables)


def _filled(plan: Plan, usable: int) -> Plan:
    more = min(_AMPLE_TABLE, (usable - plan.bytes) * 3 // 4 // max(len(plan.tables), 1))
    for op in plan.tables:
        plan.tables[op] += more - more % REPEAT_BYTES
    for _, role in product(range(_MOST_BUFFERS), plan.queues):
        size, buffers = plan.queues[role]
        if buffers < _MOST_BUFFERS and plan.bytes + size <= usable:
            plan.queues[role] = Queue(size, buffers + 1)
    return plan
