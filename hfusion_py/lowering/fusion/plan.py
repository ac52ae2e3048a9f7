"""Decides which ops share a kernel, and which values go through memory.

The planner visits ops from last to first, so on reaching an op it knows every use of the result:
each is a `Read` by some kernel, or a need of the host's. It then does one of two things.

- `compute`: every reading kernel can compute the op itself (`placement.py`), and doing so is no
  dearer than a store (`costs.py`). The op joins them all, and its operands become their reads.
- `store`: a new kernel writes the result to memory. It merges with a reader where it can
  (`merge.py`), and the reason for the store is kept for `explain`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis import views
from hfusion_py.analysis.access import Access, Affine, Unprovable, flatten, new_axes, over
from hfusion_py.analysis.blas import is_blas_reshape
from hfusion_py.analysis.concats import Chain, chain_from, concat_behind, is_reshape
from hfusion_py.analysis.shapes import Shapes, is_data_dependent
from hfusion_py.dialect import hfusion, vec
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.effects import captured, is_pure
from hfusion_py.dialect.interfaces import Pattern, TensorOp, pattern_of
from hfusion_py.dialect.types import is_shaped
from hfusion_py.dialect.upstream import bufferization, linalg, tensor
from hfusion_py.dialect.walk import ops_of
from hfusion_py.lowering.fusion import merge
from hfusion_py.lowering.fusion.costs import Costs
from hfusion_py.lowering.fusion.graph import (
    HostOp,
    Instance,
    Kernel,
    Read,
    Unit,
    Write,
    in_order,
    result_of,
)
from hfusion_py.lowering.fusion.placement import UNPROVABLE, Placement, Placer
from hfusion_py.passes.blocks import tail_of
from hfusion_py.targets import Target
from hfusion_py.targets.cpu import SQUARE

_CANDIDATES = 4
"""How many merge candidates a kernel tries. The bound keeps planning linear on wide graphs."""

_REPEATED = "it is read at several places, and computing it again costs more than storing it"
_ASSEMBLED = "it is assembled in memory, a window at a time"
_OVERWRITTEN = "it is read from a memref that a scatter then updates in place"

Groups = list[list[Read]]
"""Reads of one value, grouped by kernel and index."""


@dataclass
class Plan:
    shapes: Shapes
    target: Target
    units: list[Unit]
    """The kernels and host ops, in execution order. `tail` follows them."""
    tail: list[Operation]
    """The final writes of memrefs, and the return."""
    boundaries: dict[Operation, str]
    """Why the op's result goes through memory on its way to another op."""
    aliases: set[Operation]
    """The reshapes that need no kernel, because their result shares its operand's buffer."""
    in_place: dict[SSAValue, SSAValue] = field(default_factory=dict)
    """For the destination of an insert or a scatter, the result that takes over its buffer."""
    sorted_counts: dict[Operation, int | None] = field(default_factory=dict)
    """For a sort that is only a top-k, its k. See `Placer.sorted_count`."""

    @property
    def kernels(self) -> list[Kernel]:
        return [unit for unit in self.units if isinstance(unit, Kernel)]

    @property
    def running(self) -> list[Unit]:
        """The units that do anything at run time."""
        return [u for u in self.units if not (isinstance(u, HostOp) and u.op in self.aliases)]


def make_plan(
    block: Block,
    shapes: Shapes,
    target: Target,
    accumulated: Container[Operation] = (),
    *,
    whole_ops: bool = False,
    blocks: bool = False,
) -> Plan:
    """Plans a block that has been through `prepare`.

    The `accumulated` reductions are planned as scatter-adds, which leaves their kernel free to
    reduce other axes. With `whole_ops` no insert is split into the pieces of its source, so that
    each op can be outlined as it stands. For `blocks`, see `blocks.py`.
    """
    return _Planner(block, shapes, target, accumulated, whole_ops, blocks).run()


class _Planner:
    def __init__(
        self,
        block: Block,
        shapes: Shapes,
        target: Target,
        accumulated: Container[Operation],
        whole_ops: bool,
        blocks: bool,
    ) -> None:
        self.block, self.shapes, self.whole_ops = block, shapes, whole_ops
        self.max_streams = target.max_streams
        self.patterns = {
            op: Pattern.INSERT if op in accumulated else pattern_of(op) for op in ops_of(block)
        }
        self.costs = Costs(self.patterns, shapes, target)
        self.placer = Placer(shapes, self.costs, target, blocks)
        self.reads: dict[SSAValue, list[Read]] = defaultdict(list)
        self.needed_by: dict[SSAValue, list[Unit]] = defaultdict(list)
        """For each value, the units that need it materialised in the host function."""
        self.units: list[Unit] = []
        self.plan = Plan(shapes, target, [], tail_of(block), {}, set())
        self.position = len(self.patterns)
        self.next_effect: Unit | None = None
        self.partitions: dict[Operation, int] = {}
        """Each insert of a concat, with the position of the concat's first insert as its id."""
        self.interleaved: dict[int | None, Write] = {}
        self.written_through: set[Operation] = set()
        scatters = (op for op in self.patterns if isinstance(op, hfusion.ScatterOp))
        self.scattered_into = {_memref_behind(op.init) for op in scatters} - {None}
        for position, op in enumerate(self.patterns):
            if isinstance(op, tensor.InsertSliceOp) and isinstance(op.dest.owner, tensor.EmptyOp):
                self.partitions.update(dict.fromkeys(chain_from(op), position))

    def run(self) -> Plan:
        tail = self.plan.tail
        end = HostOp(position=self.position, op=tail[-1])
        for op in tail:
            for value in op.operands:
                self.needed_by[value].append(end)
        for op in reversed(list(self.patterns)[: -len(tail)]):
            self.position -= 1
            if op not in self.written_through:
                _VISITS[self.patterns[op]](self, op)
        for argument in self.block.args:
            self.merge_readers(argument, self.reads[argument])
        self.plan.units = [unit for unit in in_order([*self.units, end]) if unit is not end]
        for unit in self.plan.units:
            if isinstance(unit, Kernel):
                unit.writes.reverse()
                for write in unit.writes:
                    users = {user.current for user in self.needed_by[write.target]} - {unit}
                    if any(isinstance(user, Kernel) for user in users):
                        self.plan.boundaries.setdefault(write.op, _ASSEMBLED)
        return self.plan

    def visit_host(self, op: Operation) -> None:
        unit = HostOp(position=self.position, op=op)
        self.units.append(unit)
        for result in op.results:
            self.publish(unit, result, self.reads[result])
        # A check waits for nothing but its sizes, so that it precedes the kernels that trust it.
        if not (is_pure(op) or isinstance(op, vec.CheckOp)):
            if self.next_effect is not None:
                unit.precede(self.next_effect)
            self.next_effect = unit
        for value in captured(op):
            self.needed_by[value].append(unit)

    def visit_scalar(self, op: TensorOp) -> None:
        result = op.results[0]
        if self.plan.target.is_local and isinstance(op, ElementwiseOp):
            self.visit_host(op)
            return
        for group in _grouped(self.reads.pop(result, [])):
            self.compute(op, group)
        if self.needed_by[result]:
            self.visit_host(op)

    def visit_view(self, op: TensorOp) -> None:
        result = op.results[0]
        if is_blas_reshape(op):
            self.visit_host(op)
            return
        if self.is_alias(op):
            self.plan.aliases.add(op)
            self.visit_host(op)
            return
        try:
            placed = [(group, self.place(op, group)) for group in _grouped(self.reads[result])]
        except Unprovable:
            self.store(op, self.reads[result], [], UNPROVABLE)
            return
        for group, placement in placed:
            self.compute(op, group, placement)
        if self.needed_by[result]:
            self.store(op, [], [], None)

    def visit_compute(self, op: TensorOp) -> None:
        result = result_of(op)
        reads, reason = self.reads[result], None
        if isinstance(op, hfusion.SortOp) and not self.needed_by[result]:
            self.plan.sorted_counts[op] = self.placer.sorted_count(op, reads)
        if isinstance(op, hfusion.GatherOp) and _memref_behind(op.source) in self.scattered_into:
            self.store(op, reads, [], _OVERWRITTEN)
            return
        willing: Groups = []
        for group in _grouped(reads):
            obstacle = self.placer.obstacle(op, group)
            reason = reason or obstacle
            if obstacle is None:
                willing.append(group)
        apart = None
        if len(willing) > 1:
            apart = self.merge_groups(result, willing)
            willing = _grouped([read for group in willing for read in group])
            # Kernels that have become one may have lost the room for `op`.
            obstacles = [(self.placer.obstacle(op, group), group) for group in willing]
            reason = reason or next((why for why, _ in obstacles if why), None)
            willing = [group for why, group in obstacles if why is None]
        if reason is None and not self.needed_by[result]:
            firsts = [group[0] for group in willing]
            if len(firsts) < 2 or self.costs.is_worth_repeating(result, firsts):
                for group in willing:
                    self.compute(op, group)
                return
            reason = apart or _REPEATED
        self.store(op, reads, willing, reason)

    def visit_insert(self, op: TensorOp) -> None:
        (result,), dest = op.results, op.operands[1 if isinstance(op, tensor.InsertSliceOp) else -1]
        try:
            splits = not (self.whole_ops or isinstance(op, linalg.ReduceOp))
            pieces = self.pieces_of(op, op.operands[0], [], splits)
        except Unprovable:
            pieces = self.pieces_of(op, op.operands[0], [], False)
        following = result.get_user_of_unique_use()
        goes_on = isinstance(following, tensor.InsertSliceOp) and following.dest is result
        for write, inserts in pieces:
            self.add_write(write)
            kernel = write.read.kernel
            write.partition = self.partitions.get(op, self.position if inserts else None)
            for insert in inserts:
                self.written_through.add(insert)
                self.need_others(insert, kernel, insert.operands[:2])
            if isinstance(op, linalg.ReduceOp):
                self.start_from(op, dest).precede(kernel)
            else:
                self.need_others(op, kernel, op.operands[: len(write.reads)])
            # Windows that partition their buffer may be written in any order.
            is_apart = not goes_on or op not in self.partitions
            for user in {*self.needed_by[result], *(read.kernel for read in self.reads[result])}:
                kernel.precede(user, apart=is_apart)
            if isinstance(op, tensor.InsertSliceOp) and write.partition is not None:
                self.merge_interleaved(op, write)
        self.merge_readers(result, self.reads[result])
        if not isinstance(op, linalg.ReduceOp) and not isinstance(dest.owner, tensor.EmptyOp):
            self.plan.in_place[dest] = result
        if self.reads[result] or any(map(self.is_real_host_op, self.needed_by[result])):
            self.plan.boundaries[op] = _ASSEMBLED

    def merge_interleaved(self, op: tensor.InsertSliceOp, write: Write) -> None:
        """Puts the pieces of an interleave in one kernel, which can then store whole vectors.

        In registers, that pays too if the pieces take turns a few elements at a time.
        """
        if not (terms := flatten(write.access).terms):
            return
        axis, stride = terms[-1]
        is_short = self.plan.target.registers and axis.size in range(SQUARE)
        if (stride != 1 or is_short) and op in self.partitions:
            other = self.interleaved.setdefault(write.partition, write).read
            is_alike = self.shapes.of(other.value) == self.shapes.of(write.read.value)
            if is_alike and other.kernel.current is not write.read.kernel.current:
                self.merge(op.result, other, write.read)

    def pieces_of(
        self, op: TensorOp, value: SSAValue, inserts: Chain, splits: bool
    ) -> list[tuple[Write, Chain]]:
        """The writes with which `op` stores `value`, each with the inserts that it stands for.

        If `value` is a concat, it is never assembled: each piece goes straight to its final place.
        """
        if splits and (chain := concat_behind(value, self.shapes)):
            return [
                piece
                for insert in chain
                for piece in self.pieces_of(op, insert.source, [insert, *inserts], splits)
            ]
        space = new_axes(self.shapes.of(value))
        kernel = Kernel(position=self.position, space=space, streams=self.costs.own_streams(value))
        access = over(space)
        for insert in inserts:
            access = views.inserted_at(insert, access, self.shapes)
        write = Write(op, op.results[0], (), Read(value, over(space), kernel))
        if isinstance(op, tensor.InsertSliceOp):
            write.access = views.inserted_at(op, access, self.shapes)
            for axis in kernel.axes_outside(flatten(write.access)):  # By a stride of 0.
                axis.collides, axis.direction, write.collides = True, 1, True
        else:
            self.placer.place_collisions(op, write, access, is_piece=bool(inserts))
        return [(write, inserts)]

    def add_write(self, write: Write) -> None:
        kernel = write.read.kernel
        self.units.append(kernel)
        self.reads[write.read.value].append(write.read)
        kernel.writes.append(write)
        if write.indices:
            self.reads[write.indices[1].value].append(write.indices[1])

    def start_from(self, op: Operation, init: SSAValue) -> Kernel:
        """The kernel that copies `init` into the result of an accumulated reduction."""
        kernel = self.new_kernel(op, init)
        read = self.read(init, over(kernel.space), kernel)
        kernel.writes.append(Write(op, op.results[0], read.access, read))
        return kernel

    def is_alias(self, op: Operation) -> bool:
        """Whether `op` reshapes a tensor that is assembled in memory, and so needs no kernel."""
        if not is_reshape(op) or not self.needed_by[op.results[0]]:
            return False
        source: Operation | Block = op
        while is_reshape(source) and source.operands[0].has_one_use():
            source = source.operands[0].owner
        early = not any(map(is_data_dependent, self.shapes.of(op.results[0])))
        return early and isinstance(source, Operation) and self.patterns[source] is Pattern.INSERT

    def place(self, op: TensorOp, group: Sequence[Read]) -> Placement:
        return self.placer.place(op, group[0].access, group[0].kernel.current)

    def compute(self, op: TensorOp, group: Sequence[Read], placed: Placement | None = None) -> None:
        """Fuses `op` into the kernel that makes these reads, which are all at one index."""
        kernel, access = group[0].kernel.current, group[0].access
        values, accesses, lookups, reduced = placed or self.place(op, group)
        operands = [self.read(v, a, kernel) for v, a in zip(values, accesses, strict=True)]
        for operand in operands:
            operand.is_address = any(read.is_address for read in group)
        if isinstance(op, hfusion.GatherOp):
            operands[0].is_address |= not self.placer.permutes(op)
        instance = Instance(op, access, operands, lookups, reduced)
        for read in group:
            read.source = instance
        self.need_others(op, kernel, values)

    def store(self, op: TensorOp, reads: list[Read], willing: Groups, reason: str | None) -> None:
        """Stores `op`'s result, from the kernel of a `willing` reader if one can be merged."""
        result = result_of(op)
        kernel = self.new_kernel(op, result)
        own = Read(result, over(kernel.space), kernel)
        kernel.writes.append(Write(op, result, own.access, own))
        self.placer.keep_rows_whole(op, own.access)
        joined: list[Read] = []
        willing = sorted(willing, key=lambda group: -group[0].kernel.current.depth)
        for group in willing[:_CANDIDATES]:
            reader, members = group[0].kernel.current, set(group)
            others = [read.kernel for read in reads if read not in members]
            waiting = {unit.current for unit in (*others, *self.needed_by[result])}
            if reader in waiting or any(unit.leads_to(reader) for unit in waiting):
                apart: str | None = merge.CYCLE
            else:
                apart = self.merge(result, group[0], own)
            if apart is None:
                joined = group
                break
            reason = reason or apart
        self.compute(op, [*joined, own])
        loading = [read for read in reads if read.source is None]
        self.publish(kernel.current, result, loading)
        if loading:
            self.plan.boundaries[op] = reason or _REPEATED
        elif user := next(filter(self.is_real_host_op, self.needed_by[result]), None):
            assert isinstance(user, HostOp)
            self.plan.boundaries[op] = f"its user '{user.op.name}' runs on the host"

    def is_real_host_op(self, unit: Unit) -> bool:
        if not isinstance(unit, HostOp):
            return False
        return unit.op is not self.plan.tail[-1] and unit.op not in self.plan.aliases

    def publish(self, unit: Unit, value: SSAValue, loading: list[Read]) -> None:
        """Orders `unit`, which puts `value` in memory, before all that use it there."""
        for user in {*self.needed_by[value], *(read.kernel for read in loading)}:
            unit.precede(user)
        self.merge_readers(value, loading)

    def merge_readers(self, value: SSAValue, reads: list[Read]) -> None:
        """Horizontal fusion: kernels that load the same elements become one."""
        if len(reads) > 1 and is_shaped(value.type):
            self.merge_groups(value, [group for group in _grouped(reads) if group[0].index.terms])

    def merge_groups(self, value: SSAValue, groups: Groups) -> str | None:
        """Merges as many of the readers as it can. Gives the reason if some stay apart."""
        reason = None
        leaders: list[Read] = []
        for read in sorted((g[0] for g in groups), key=lambda read: read.kernel.current.depth):
            for leader in reversed(leaders[-_CANDIDATES:]):
                if leader.kernel.current is not read.kernel.current:
                    if (apart := self.merge(value, leader, read)) is None:
                        break
                    reason = reason or apart
            else:
                leaders.append(read)
        return reason

    def merge(self, value: SSAValue, ours: Read, theirs: Read) -> str | None:
        count = self.costs.reduced_count.get(value)
        kernels = ours.kernel.current, theirs.kernel.current
        return merge.merge(
            kernels[0], ours.index, kernels[1], theirs.index, count, self.max_streams
        )

    def new_kernel(self, op: Operation, value: SSAValue) -> Kernel:
        kernel = Kernel(
            position=self.position,
            space=new_axes(self.shapes.of(value)),
            streams=self.costs.own_streams(value),
        )
        self.units.append(kernel)
        return kernel

    def read(self, value: SSAValue, access: Access, kernel: Kernel) -> Read:
        read = Read(value, access, kernel)
        self.reads[value].append(read)
        return read

    def need_others(self, op: Operation, kernel: Kernel, data: Sequence[SSAValue]) -> None:
        """Has the host supply the operands that are not `data`: sizes, offsets, destinations."""
        others = captured(op)
        for value in data:
            if value in others:
                others.remove(value)
        for value in others:
            users = self.needed_by[value]
            if not users or users[-1] is not kernel:
                users.append(kernel)


def _memref_behind(value: SSAValue) -> SSAValue | None:
    """The memref from which `value` is loaded, looking through copies, reshapes and slices."""
    while is_reshape(op := value.owner) or isinstance(op, hfusion.LoadOp | tensor.ExtractSliceOp):
        value = op.operands[0]
    return op.source if isinstance(op, bufferization.ToTensorOp) else None


def _grouped(reads: list[Read]) -> Groups:
    if len(reads) < 2:
        return [reads] if reads else []
    groups: dict[tuple[Kernel, Affine], list[Read]] = defaultdict(list)
    for read in reads:
        groups[read.kernel.current, read.index].append(read)
    return list(groups.values())


_VISITS: dict[Pattern, Callable[[_Planner, Any], None]] = {
    Pattern.HOST: _Planner.visit_host,
    Pattern.SCALAR: _Planner.visit_scalar,
    Pattern.VIEW: _Planner.visit_view,
    Pattern.MAP: _Planner.visit_compute,
    Pattern.REDUCE: _Planner.visit_compute,
    Pattern.SCAN: _Planner.visit_compute,
    Pattern.INSERT: _Planner.visit_insert,
}
