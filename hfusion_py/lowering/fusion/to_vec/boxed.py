"""The boxed form of a kernel, for short rows and small tiles on Ascend.

A plain tile spans two axes. If its rows are short, each takes a burst of the DMA and a repeat of
the vector unit; and if both axes are, it is too small to hide the DMA's latency. A boxed tile spans
every axis. It is moved as it lies in memory and rearranged in UB, with the reduced axes as its rows
and all the others as its columns. A softmax over 2 then works on two long rows:

    vec.kernel @f_0(...) sizes [?, 2] reduced [1] {
      %0 = vec.load(%x) at 0 strides [2, 1]
    ==>
    vec.kernel @f_0_boxed(...) sizes [2, ?] reduced [0] {
      %0 = vec.load_box(%x) at 0 rows [2] by [1] columns [%n] by [2]

Rearranging has a cost too, so the host chooses between the two forms by a call's sizes.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import SSAValue

from hfusion_py.analysis.access import Affine, IndirectAxis, current_axes, flatten
from hfusion_py.analysis.sizes import Size, product, value_at
from hfusion_py.dialect import hfusion, vec
from hfusion_py.dialect.interfaces import Pattern, pattern_of
from hfusion_py.dialect.layouts import strided_layout
from hfusion_py.dialect.types import element_of, is_shaped
from hfusion_py.dialect.upstream import linalg
from hfusion_py.dialect.vec.boxes import MOST_COUNTED
from hfusion_py.lowering.fusion.graph import Instance, Kernel, Read, Write
from hfusion_py.lowering.fusion.placement import MOST_IN_BLOCK
from hfusion_py.lowering.fusion.plan import Plan
from hfusion_py.lowering.fusion.prepare import is_atomic
from hfusion_py.lowering.fusion.to_vec.kernel import KernelLowering, Lowered, reach_of
from hfusion_py.lowering.fusion.to_vec.layout import Dimension, spread_windows
from hfusion_py.numerics.elements import I64
from hfusion_py.numerics.reductions import is_ordered
from hfusion_py.targets.ascend import BLOCK_BYTES
from hfusion_py.targets.tiling import MOST_AXES

Clause = Sequence[tuple[Size, Size]]
"""It holds if, in any of its pairs, the first size is at most the second."""

_GATHERED_PER_CYCLE = 4
"""`Gather` takes five lanes, but its tables leave less room for the tile."""
_BURST_CYCLES, _ROW_REDUCTION_CYCLES, _TILE_CYCLES = 8, 7, 500
"""What the plain form spends on each row that it moves, each that it reduces, and each tile."""
_LONGEST_ROW, _LARGEST_TILE = 64, 1024
_LEAST_POINTS, _LEAST_TILES = 2048, 32
"""Fewer points do not pay for making the tables of offsets, unless they save so many tiles."""
_MOST_VIEWS = 8


class Boxed(NamedTuple):
    lowered: Lowered
    clauses: list[Clause]
    """All of these hold at the sizes for which this form is to run."""


def lower_boxed(
    name: str, kernel: Kernel, plan: Plan, home: Callable[[SSAValue], SSAValue]
) -> Boxed | None:
    """Builds the boxed form, unless the kernel has none or no size would choose it."""
    if not plan.target.boxes or not can_box(kernel, home):
        return None
    lowering = _BoxLowering(kernel, plan, home)
    clauses: list[Clause] = []
    for clause in lowering.clauses():
        if not any(isinstance(room := b - a, int) and room >= 0 for a, b in clause):
            clauses.append([(a, b) for a, b in clause if not _exceeds(a, b)])
    if not all(clauses):
        return None
    lowered = lowering.run(f"{name}_boxed")
    return Boxed(lowered, clauses) if lowered.variants else None


def _exceeds(size: Size, bound: Size) -> bool:
    """Whether `size` is above `bound` even if each dynamic size is 1."""
    return isinstance(bound, int) and value_at(size, 1) > bound


def can_box(kernel: Kernel, home: Callable[[SSAValue], SSAValue]) -> bool:
    """Whether each of its accesses is strided, or for a load, strided under a mask."""
    instances, written = kernel.instances(), {home(write.target) for write in kernel.writes}
    for op in (instance.op for instance in instances):
        if isinstance(op, hfusion.SortOp | hfusion.GatherOp) or is_atomic(op):
            return False
        combiner = op.combiner if isinstance(op, linalg.ReduceOp) else None
        if (
            combiner
            and len(kernel.reduced) > 1
            and is_ordered(combiner, element_of(op.results[0].type))
        ):
            return False
    for write in kernel.writes:
        if write.combiner or write.collides or flatten(write.access).lookups:
            return False
    masked = {home(read.value) for read in kernel.inputs(instances) if read.index.lookups}
    return not any(value in written or strided_layout(value.type) for value in masked)


class _BoxLowering(KernelLowering):
    def arrange(self) -> list[Dimension]:
        axes = self.layout.outermost_first()
        self.rows = [dimension for dimension in axes if dimension.reduced]
        self.columns = [dimension for dimension in axes if not dimension.reduced]
        rows, columns = (product(d.size for d in group) for group in (self.rows, self.columns))
        return [Dimension(rows, bool(self.rows), None), Dimension(columns, False, None)]

    # When it runs

    def clauses(self) -> Iterator[Clause]:
        rows, columns = (dimension.size for dimension in self.dimensions)
        views = {(self.steps(index), element_of(value.type)) for value, index in self.moved()}
        yield [(len(self.rows) + max(len(self.columns), 1), MOST_AXES)]
        if self.kernel.is_block:
            yield from ([(rows, MOST_IN_BLOCK)], [(1, rows * columns)])
        else:
            yield from ([(len(views), _MOST_VIEWS)], [(1, len(self.columns))])
            loops = product(dimension.size for dimension in self.layout.dimensions[:-2])
            yield list(self.losses())
            yield [(_LEAST_POINTS, rows * columns), (_LEAST_TILES, loops)]
        windows = [one for instance in self.instances for one in instance.lookups]
        counted = (*self.counts.values(), *(one.window for one in windows if one.window))
        bounds = (*(reach_of(Affine(one.size)) for one in windows), *map(reach_of, counted))
        yield from ([(bound, MOST_COUNTED)] for bound in bounds)

    def moved(self) -> list[tuple[SSAValue, Affine]]:
        """The loads, and then the stores."""
        return [*self.loads, *((w.target, flatten(w.access)) for w in self.kernel.writes)]

    def steps(self, index: Affine) -> tuple[Size, ...]:
        """Its strides along the axes of the plain form."""
        return tuple(self.layout.view(spread_windows(index))[1])

    def losses(self) -> Iterator[tuple[Size, Size]]:
        """The sizes up to which the plain form loses more time than it takes to rearrange."""
        *loops, rows, columns = self.layout.dimensions
        if rows.innermost is None:
            return
        tiled = [self.steps(index)[-2:] for _, index in self.moved()]
        is_full = [0 not in steps for steps in tiled]
        loads, stores = sum(is_full[: len(self.loads)]), sum(is_full[len(self.loads) :])
        per_cycle = _GATHERED_PER_CYCLE / max(loads + stores, 1)
        patterns = [pattern_of(instance.op) for instance in self.instances if columns.reduced]
        passes = patterns.count(Pattern.REDUCE) + 2 * patterns.count(Pattern.SCAN)
        width = min(element_of(value.type).bytes for value, _ in self.moved())
        is_aligned = isinstance(columns.size, int) and not columns.size * width % BLOCK_BYTES
        bursts = 0 if is_aligned else max(loads, stores)  # Rows of whole blocks can share one.
        cycles = max(_BURST_CYCLES * bursts, _ROW_REDUCTION_CYCLES * passes)
        yield columns.size, min(int(cycles * per_cycle), _LONGEST_ROW)
        if any(down == 1 and along not in (0, 1) for down, along in tiled):
            yield rows.size, int(_BURST_CYCLES * per_cycle)
        if loops:
            yield rows.size * columns.size, min(int(_TILE_CYCLES * per_cycle), _LARGEST_TILE)

    def must_hold_rows(self) -> bool:
        """Its clauses bound the rows, unless the plain form has a reduced loop or reduced rows."""
        return self.kernel.is_block or self.rows == self.layout.dimensions[-1:]

    # Its ops

    def box(self, index: Affine, within: Size = 0) -> vec.Box:
        offset, strides = self.layout.view(spread_windows(index))
        step = dict(zip(self.layout.dimensions, strides, strict=True))
        axes = [(d.size, step[d]) for d in (*self.rows, *self.columns)]
        axes += [(1, 1)] * (not self.columns)
        sizes, steps = (tuple(map(self.index, numbers)) for numbers in zip(*axes, strict=True))
        return vec.Box(self.index(offset), sizes, steps, len(self.rows), self.index(within))

    def view(self, index: Affine, *, stored: bool = False) -> vec.View:
        assert not index.terms
        return vec.View(self.index(index.offset), (0, 0))

    def counted(self, index: Affine) -> SSAValue:
        if not (index := index.current()).terms:
            return super().counted(index)
        return self.builder.convert(self.builder.add(vec.IotaBoxOp(self.box(index))), I64)

    def fits_i32(self, lookup: IndirectAxis, number: SSAValue) -> bool:
        return True

    def value(self, read: Read) -> SSAValue:
        if read.source is not None or not is_shaped(read.value.type) or not read.index.terms:
            return super().value(read)
        within = self.shapes.count(self.home(read.value)) if read.index.lookups else 0
        box = self.box(read.index, within)
        return self.builder.add(vec.LoadBoxOp(self.argument(read.value), box))

    def reduced(self, function: str, terms: SSAValue, instance: Instance) -> SSAValue:
        own = current_axes(instance.reduced)
        axes: Sequence[int] = [n for n, row in enumerate(self.rows) if row.innermost in own]
        if len(axes) == len(self.rows):
            return super().reduced(function, terms, instance)
        for axis in axes:
            terms = self.builder.broadcast(terms, vec.Shape.FULL)
            terms = self.builder.add(vec.AllReduceOp(function, axis, terms))
        return terms

    def store_op(self, write: Write, value: SSAValue, combiner: str | None) -> vec.WriteOp | None:
        buffer, box, load = (
            self.argument(write.target),
            self.box(flatten(write.access)),
            value.owner,
        )
        is_same = isinstance(load, vec.LoadBoxOp) and (load.buffer, load.box) == (buffer, box)
        return None if is_same else vec.StoreBoxOp(value, buffer, box)
