"""The graph that the planner builds: kernels and host ops, and the dependences between them."""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Self

from xdsl.ir import Operation, OpResult, SSAValue

from hfusion_py.analysis.access import Access, Affine, Axis, IndirectAxis, current_axes, flatten


@dataclass(eq=False, kw_only=True)
class Unit:
    """A node of the graph. Merging is a union-find: `current` is its representative."""

    position: int
    """Its place in the function, which breaks ties in the final order."""
    depth: int = 0
    """Greater than the depth of each successor, which prunes the search for cycles."""
    later: dict[Unit, bool] = field(default_factory=dict)
    """The successors. True marks one that may not be merged with this unit."""
    earlier: list[Unit] = field(default_factory=list)
    merged_into: Self | None = None

    @property
    def current(self) -> Self:
        unit = self
        while unit.merged_into is not None:
            unit = unit.merged_into
        if unit is not self:
            self.merged_into = unit
        return unit

    def successors(self) -> Iterator[Unit]:
        return (unit.current for unit in self.later if unit.current is not self)

    def precede(self, unit: Unit, *, apart: bool = True) -> None:
        unit = unit.current
        self.later[unit] = apart or self.later.get(unit, False)
        unit.earlier.append(self)
        self.deepen(unit.depth + 1)

    def deepen(self, depth: int) -> None:
        pending: list[tuple[Unit, int]] = [(self, depth)]
        while pending:
            unit, depth = pending.pop()
            if unit.depth < depth:
                unit.depth = depth
                waiting = (other.current for other in unit.earlier)
                pending += [(other, depth + 1) for other in waiting if other is not unit]

    def must_stay_before(self, other: Unit) -> bool:
        """Whether merging the two units would make a cycle, or break an `apart` edge."""
        if self.depth <= other.depth:
            return False
        if any(apart and unit.current is other for unit, apart in self.later.items()):
            return True
        return _reaches(self.successors(), other)

    def leads_to(self, other: Unit) -> bool:
        return _reaches([self], other)


def _reaches(starts: Iterable[Unit], goal: Unit) -> bool:
    """Whether a path of one step or more leads from any start to the goal."""
    seen = {unit for unit in starts if unit.depth > goal.depth}
    pending = list(seen)
    while pending:
        for unit in pending.pop().successors():
            if unit is goal:
                return True
            if unit.depth > goal.depth and unit not in seen:
                seen.add(unit)
                pending.append(unit)
    return False


@dataclass(eq=False, kw_only=True)
class HostOp(Unit):
    op: Operation


@dataclass(eq=False, slots=True)
class Read:
    """A use of a value by a kernel, at an access."""

    value: SSAValue
    access: Access
    kernel: Kernel
    source: Instance | None = None
    """The op that computes the value in the kernel; None if it is loaded or passed in."""
    is_address: bool = False
    """Whether the value feeds the address of a gather or a scatter."""

    @property
    def index(self) -> Affine:
        return flatten(self.access)


@dataclass(eq=False, slots=True)
class Instance:
    """An op, computed in one kernel at one access."""

    op: Operation
    access: Access
    operands: list[Read]
    lookups: Sequence[IndirectAxis] = ()
    """For a gather, the axis that its indices walk. For an insert, the windows that mask it."""
    reduced: Sequence[Axis] = ()
    """The axes that a reduction reduces. A top-k may later turn one into a masked prefix."""


@dataclass(eq=False)
class Write:
    """A store of the value of `read` into the buffer of `target`, which comes from `op`."""

    op: Operation
    target: SSAValue
    access: Access
    read: Read
    combiner: str | None = None
    """The function that combines it with the old contents; None overwrites them."""
    indices: tuple[IndirectAxis, Read] | None = None
    """For a scatter, the indexed axis and the read of the indices."""
    collides: bool = False
    """Whether a stride of 0 sends several points to one address. The last one wins."""
    partition: int | None = None
    """Writes with the same number are pieces of one concat, and so are disjoint."""

    @property
    def reads(self) -> list[Read]:
        return [self.indices[1], self.read] if self.indices else [self.read]


@dataclass(eq=False, kw_only=True)
class Kernel(Unit):
    space: list[Axis]
    streams: frozenset[SSAValue]
    """The arrays that it reads."""
    writes: list[Write] = field(default_factory=list)
    reductions: int = 0
    checks_indices: bool = False
    is_block: bool = False
    """Whether its reductions are along different axes, which one tile must then hold."""

    @property
    def axes(self) -> list[Axis]:
        self.space = current_axes(self.space)
        return self.space

    @property
    def reduced(self) -> list[Axis]:
        return [axis for axis in self.axes if axis.reduced]

    def axes_outside(self, index: Affine) -> list[Axis]:
        used = set(index.current().axes)
        return [axis for axis in self.axes if axis not in used]

    def absorb(self, other: Kernel) -> None:
        """Takes over `other`, whose axes have been replaced by ours."""
        other.merged_into = self
        self.writes += other.writes
        self.streams |= other.streams
        self.reductions += other.reductions
        self.checks_indices |= other.checks_indices
        self.is_block |= other.is_block
        self.position = max(self.position, other.position)
        self.earlier += other.earlier
        for unit, apart in other.later.items():
            self.later[unit] = apart or self.later.get(unit, False)
        depth, self.depth = max(self.depth, other.depth), min(self.depth, other.depth)
        self.deepen(depth)

    def instances(self) -> list[Instance]:
        """The kernel's ops in post-order, which keeps each value's live range short."""
        done: dict[Instance, None] = {}
        pending = [(read.source, False) for write in self.writes for read in write.reads][::-1]
        while pending:
            instance, ready = pending.pop()
            if instance is None or instance in done:
                continue
            if ready:
                done[instance] = None
            else:
                pending.append((instance, True))
                pending += [(read.source, False) for read in reversed(instance.operands)]
        return list(done)

    def inputs(self, instances: Iterable[Instance]) -> list[Read]:
        """The reads that the kernel does not compute: its loads and scalar arguments."""
        reads = [read for instance in instances for read in instance.operands]
        reads += [read for write in self.writes for read in write.reads]
        return [read for read in reads if read.source is None]


def in_order(units: Iterable[Unit]) -> list[Unit]:
    """A topological order of the units, with host ops as early as possible."""
    waiting = {unit: 0 for unit in units if unit.merged_into is None}
    for unit in waiting:
        for successor in unit.successors():
            waiting[successor] += 1
    by_rank = sorted(waiting, key=lambda unit: (isinstance(unit, Kernel), unit.position))
    rank = {unit: number for number, unit in enumerate(by_rank)}
    ready = [rank[unit] for unit in by_rank if not waiting[unit]]
    order: list[Unit] = []
    while ready:
        order.append(by_rank[heapq.heappop(ready)])
        for successor in order[-1].successors():
            waiting[successor] -= 1
            if not waiting[successor]:
                heapq.heappush(ready, rank[successor])
    assert len(order) == len(waiting), "fusion made a cycle"
    return order


def result_of(op: Operation) -> OpResult:
    """The op's used result. `prepare` has cloned each fusible op that had several in use."""
    if len(op.results) == 1:
        return op.results[0]
    return next((result for result in op.results if result.first_use), op.results[0])
