"""Rewrites a planned block as allocations and launches, and decides which writes are in place."""

from collections.abc import Callable
from functools import reduce

from xdsl.dialects.builtin import MemRefType, i1
from xdsl.ir import Block, SSAValue

from hfusion_py.analysis.access import (
    Access,
    Affine,
    Unprovable,
    are_disjoint,
    flatten,
    new_axes,
    over,
)
from hfusion_py.analysis.size_builder import SizeBuilder
from hfusion_py.analysis.views import addressed
from hfusion_py.dialect import hfusion, vec
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.interfaces import Pattern
from hfusion_py.dialect.layouts import strided_layout
from hfusion_py.dialect.names import hint_name
from hfusion_py.dialect.upstream import arith, bufferization
from hfusion_py.dialect.vec.boxes import MOST_COUNTED
from hfusion_py.dialect.walk import ops_of
from hfusion_py.lowering.fusion.blocks import differences
from hfusion_py.lowering.fusion.graph import HostOp, Kernel, Read, Unit, Write
from hfusion_py.lowering.fusion.plan import Plan
from hfusion_py.lowering.fusion.to_vec.boxed import Boxed, Clause, lower_boxed
from hfusion_py.lowering.fusion.to_vec.kernel import KernelLowering, Lowered

_TOO_LONG = "positions are counted in 32 bits here, and this padded or joined axis is too long"


def lower_function(
    block: Block, plan: Plan, in_blocks: Plan | None, new_name: Callable[[], str]
) -> list[vec.KernelOp]:
    """Rewrites `block` in place, and gives the kernels that it now launches.

    The plan `in_blocks` runs in place of `plan` at the sizes that it can take.
    """
    return _HostLowering(block, plan, new_name).run(in_blocks)


class _HostLowering(SizeBuilder):
    def __init__(self, block: Block, plan: Plan, new_name: Callable[[], str]) -> None:
        super().__init__(block)
        self.plan, self.shapes, self.new_name = plan, plan.shapes, new_name
        self.kernels: list[vec.KernelOp] = []
        self.homes: dict[SSAValue, SSAValue] = {}
        """For a tensor that shares another value's buffer, that value."""
        self.buffers: dict[SSAValue, SSAValue] = {}
        self.old_ops = ops_of(block)
        taken_over = {result: dest for dest, result in plan.in_place.items()}
        for op in reversed(self.old_ops):
            if op.results and op.results[0] in taken_over:
                self.homes[taken_over[op.results[0]]] = self.homes.get(op.results[0], op.results[0])
            elif op in plan.aliases:
                self.homes[op.operands[0]] = self.homes.get(op.results[0], op.results[0])
            elif isinstance(op, bufferization.ToTensorOp) and op.pattern is Pattern.HOST:
                self.homes[op.results[0]] = op.source

    def home(self, value: SSAValue) -> SSAValue:
        while value in self.homes:
            value = self.homes[value]
        return value

    def run(self, in_blocks: Plan | None) -> list[vec.KernelOp]:
        units = self.plan.running
        first = next((n for n, unit in enumerate(units) if isinstance(unit, Kernel)), len(units))
        copies = self.place_memref_writes(units[first:])

        for op in self.old_ops:
            self.block.detach_op(op)
        blocks = self.lower_blocks(in_blocks) if in_blocks else None
        for unit in units[:first] if blocks else (*units, *copies):
            if isinstance(unit, Kernel):
                self.launch_forms(unit)
            elif isinstance(unit, HostOp):
                self.block.add_op(unit.op)
        if in_blocks and blocks:
            self.launch_either(in_blocks, blocks)
        self.block.add_op(self.plan.tail[-1])

        for op in self.old_ops:
            if op.parent is None:
                op.drop_all_references()
        for value, buffer in self.buffers.items():
            value.replace_all_uses_with(buffer)
        erase_dead(self.block)
        return self.kernels

    def lower_blocks(self, plan: Plan) -> dict[Kernel, Boxed] | None:
        """The kernels that have only a boxed form, or None if one of them has none."""
        blocks = {}
        for kernel in (kernel for kernel in plan.kernels if kernel.is_block):
            if not (boxed := lower_boxed(self.new_name(), kernel, plan, self.home)):
                return None
            blocks[kernel] = boxed
        return blocks

    def launch_either(self, other: Plan, blocks: dict[Kernel, Boxed]) -> None:
        """Launches the kernels of both plans, and guards those that only one of them has."""
        self.location = next(iter(blocks)).writes[-1].op.location
        guard = self.guard([clause for boxed in blocks.values() for clause in boxed.clauses])
        for is_same, ours, theirs in differences(self.plan, other):
            for kernel in ours if is_same else ():
                self.launch_forms(kernel)
            for plan, kernels, own in (other, theirs, guard), (self.plan, ours, guard.opposite):
                for kernel in () if is_same else kernels:
                    self.allocate(kernel)
                    boxed = blocks.get(kernel)
                    lowered = boxed.lowered if boxed else self.lower(self.new_name(), kernel, plan)
                    self.launch(lowered, own)

    def launch_forms(self, kernel: Kernel) -> None:
        """Launches the kernel's plain form, its boxed form, or each at the sizes that suit it."""
        self.allocate(kernel)
        name, guard = self.new_name(), None
        if boxed := lower_boxed(name, kernel, self.plan, self.home):
            # Whether a tile holds its rows is known only later, so the plain form stays till then.
            if not boxed.clauses and not boxed.lowered.variants[-1].is_resident:
                self.launch(boxed.lowered, None)
                return
            self.launch(boxed.lowered, guard := self.guard(boxed.clauses))
        self.launch(self.lower(name, kernel, self.plan), guard and guard.opposite)

    def lower(self, name: str, kernel: Kernel, plan: Plan) -> Lowered:
        return KernelLowering(kernel, plan, self.home).run(name)

    def guard(self, clauses: list[Clause]) -> vec.Guard:
        def holds(clause: Clause) -> SSAValue:
            tests = (self.add(arith.CmpiOp(self.index(a), self.index(b), "sle")) for a, b in clause)
            return reduce(lambda a, b: self.add(arith.OrIOp(a, b)), tests)

        tests = list(dict.fromkeys(map(holds, clauses)))
        tests = tests or [self.insert(arith.ConstantOp.of(1, i1)).results[0]]
        condition = reduce(lambda a, b: self.add(arith.AndIOp(a, b)), tests)
        hint_name(condition, "boxed")
        return vec.Guard(condition)

    def allocate(self, kernel: Kernel) -> None:
        self.location = kernel.writes[-1].op.location
        for write in kernel.writes:
            home = self.home(write.target)
            if home not in self.buffers and not isinstance(home.type, MemRefType):
                alloc = vec.AllocOp([self.mixed(n) for n in self.shapes.of(home)], home.type)
                hint_name(alloc.result, home.name_hint)
                self.insert(alloc)
                self.buffers[home] = alloc.result

    def launch(self, lowered: Lowered, guard: vec.Guard | None) -> None:
        if lowered.variants:
            self.kernels += lowered.variants
            names = [variant.sym_name.data for variant in lowered.variants]
            indices = [self.index(size) for size in lowered.indices]
            data = [self.buffers.get(value, value) for value in lowered.data]
            for size in lowered.bounded:
                self.insert(
                    vec.CheckOp("inside", [0, self.index(size), 1, MOST_COUNTED], _TOO_LONG)
                )
            self.insert(vec.LaunchOp(names, indices + data, guard))

    def place_memref_writes(self, units: list[Unit]) -> list[Kernel]:
        """Redirects stores into the memrefs where that is safe. Gives copy kernels for the rest."""
        kernels = [unit for unit in units if isinstance(unit, Kernel)]
        # A host op among the kernels can still refuse the call, and nothing may be written then.
        direct = len(kernels) == len(units)
        writes = [
            op for op in self.plan.tail if isinstance(op, bufferization.MaterializeInDestinationOp)
        ]
        loads = [kernel.inputs(kernel.instances()) for kernel in kernels] if writes else []
        placed, copies = {}, []
        for op in writes:
            if 0 in self.shapes.shape(op.source):
                continue
            if direct and self.overwrite(op.dest, op.source, kernels, loads):
                placed[op.source] = op.dest
            else:
                copies.append(self.copy(op))
        self.homes.update(placed)
        return copies

    def overwrite(
        self, memory: SSAValue, value: SSAValue, kernels: list[Kernel], loads: list[list[Read]]
    ) -> bool:
        """Stores `value` straight into `memory`, unless that clobbers an element not yet read."""
        places: dict[Write, Access] = {}
        changed: list[Affine] = []
        for kernel, reads in zip(kernels, loads, strict=True):
            writes = [write for write in kernel.writes if self.home(write.target) is value]
            try:
                own = {write: addressed(memory, write.access, self.shapes) for write in writes}
            except Unprovable:
                return False
            if any(flatten(at).lookups != flatten(w.access).lookups for w, at in own.items()):
                return False  # Dropping a dimension of size 1 has lost its bounds mask.
            # A copy of the memref onto itself is left out, and changes nothing.
            stores = [flatten(at) for w, at in own.items() if not self.copies(w.read, memory, at)]
            for read in reads:
                home = self.home(read.value)
                # The stores of one kernel are windows that do not meet, and follow its loads.
                others = changed if read.index in stores else changed + stores
                if home is memory and not all(are_disjoint(read.index, one) for one in others):
                    return False
                if home is value and strided_layout(memory.type):
                    return False
            places, changed = places | own, changed + stores
        if not places or value in self.plan.tail[-1].operands:
            return False
        for write, access in places.items():
            write.access = access
        return True

    def copies(self, read: Read, memory: SSAValue, place: Access) -> bool:
        """Whether `read` gives just what `memory` already holds at `place`."""
        while read.source and isinstance(read.source.op, hfusion.LoadOp | bufferization.ToTensorOp):
            (read,) = read.source.operands
        return not read.source and self.home(read.value) is memory and read.index == flatten(place)

    def copy(self, op: bufferization.MaterializeInDestinationOp) -> Kernel:
        axes = new_axes(self.shapes.of(op.source))
        kernel = Kernel(position=0, space=axes, streams=frozenset())
        place = addressed(op.dest, over(axes), self.shapes)
        kernel.writes.append(Write(op, op.dest, place, Read(op.source, over(axes), kernel)))
        return kernel
