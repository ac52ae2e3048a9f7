"""A kernel as stages (each sweep, and the ops before, between and after them), and its traffic."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.stages import (
    Axes,
    Stage,
    colliding_axes,
    is_product,
    stages_of,
    varying_axes,
)
from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import live_ops, value_number
from hfusion_py.lowering.cpu.top_k import LeadersOp, with_leaders
from hfusion_py.lowering.to_vec.sweeps import streamed
from hfusion_py.numerics.functions import FUNCTIONS

Access = vec.LoadOp | vec.StoreOp

NEAR_STRIDE = 4
"""Up to this stride, reading every element and dropping some beats a gather."""
_TRANSCENDENTAL, _LONG_KERNEL = 8, 400
_BATCHED = (
    *(vec.LoadOp, vec.StoreOp, vec.IotaOp, vec.ConstantOp),
    *(vec.MapOp, vec.CastOp, vec.ReinterpretOp),
)


def element_bytes(op: vec.MemoryOp) -> int:
    assert isinstance(op.buffer.type, vec.BufferType)
    return op.buffer.type.data.bytes


def cost(op: Operation) -> int:
    if isinstance(op, vec.MapOp):
        return FUNCTIONS[op.function].cost
    if isinstance(op, vec.ExpSumOp | LeadersOp):
        return 8
    if isinstance(op, vec.ScanOp | vec.ArgReduceOp | vec.GatherOp | vec.ScatterOp):
        return 3
    return 0 if isinstance(op, vec.ConstantOp | vec.BroadcastOp | vec.ReinterpretOp) else 1


def state_size(op: Operation) -> int:
    """The most vectors that the op carries from one step of a sweep to the next."""
    sizes: dict[type, int] = {
        vec.ReduceOp: 1,
        vec.ScanOp: 1,
        vec.ExpSumOp: 2,
        LeadersOp: 2,
        vec.ArgReduceOp: 3,
    }
    return sizes.get(type(op), 0)


class Stages:
    def __init__(self, kernel: vec.KernelOp) -> None:
        self.fast_math = kernel.fast_math
        if kernel.is_resident:
            kernel = streamed(with_leaders(kernel), kernel.sym_name.data)
        self.kernel, self.sizes, self.reduced = kernel, kernel.sizes, sorted(set(kernel.reduced))
        self.parallel = [axis for axis in range(len(self.sizes)) if axis not in self.reduced]
        self.reduces_columns = len(self.sizes) - 1 in self.reduced
        self.all = stages_of(kernel)
        self.sweeps = self.all[1::2]
        self.most_totals = max(sum(map(state_size, stage.ops)) for stage in self.all)

        ops = [op for stage in self.all for op in stage.ops]
        self.views = {op: op.view for op in ops if isinstance(op, vec.ViewOp)}
        costs = [cost(op) for op in ops]
        self.cost = sum(costs)
        self.has_transcendentals = max(costs, default=0) >= _TRANSCENDENTAL
        self.is_long = self.cost >= _LONG_KERNEL
        """Then functions and casts are called and not written in place, to keep the code short."""
        last, axes = len(self.sizes) - 1, varying_axes(kernel)
        self.by_column = {value for value, along in axes.items() if last in along}
        self.checks = [op for op in ops if isinstance(op, vec.IndexOp)]
        scatters = [op for op in ops if isinstance(op, vec.ScatterOp)]
        self.colliding = Axes().union(*(colliding_axes(kernel, op) for op in scatters))
        self.leaders = max(
            (abs(op.count.value.data) for op in ops if isinstance(op, LeadersOp)), default=0
        )
        """The greatest k of a top-k."""
        self.has_product = any(map(is_product, ops))
        self.has_whole_rows = self.has_product or any(
            isinstance(op, vec.ScanOp | LeadersOp) for op in ops
        )
        """Whether one task must walk all of a row."""
        self.is_ordered = (
            self.has_whole_rows
            or bool(scatters)
            or any(isinstance(op, vec.ArgReduceOp) for op in ops)
        )
        """Whether the columns must be walked from first to last."""
        self.along_columns = {
            op
            for op in ops
            if (isinstance(op, vec.ViewOp) and self.views[op].strides[-1] != 0)
            or not self.by_column.isdisjoint((*op.operands, *op.results))
            or (op in scatters and last in self.colliding)
        }
        """The ops that change from one column to the next."""
        self.shared = self._shared()
        """The values from outside the sweeps that a later stage uses."""
        self.repeats = self._repeats()
        """For a costly value in a sweep, the equal one that an earlier sweep computes."""
        self.kept = list(dict.fromkeys(self.repeats.values()))
        self._sort_accesses([op for op in ops if isinstance(op, Access)])
        self.interleaved = {op: group for group in self._interleaved() for op in group}
        """For a strided store, all those that fill its gaps, in the order of their addresses."""
        outside = (op for stage in self.all[::2] for op in stage.ops)
        self.row_ops = [op for op in outside if op not in self.along_columns]
        """What is computed once for each row."""

    def can_batch_rows(self) -> bool:
        """Whether the row ops can run on a vector of several rows."""
        last, by_row = len(self.sizes) - 1, set(self.row_ops)
        return (
            self.reduced in ([], [last])
            and not (self.colliding or self.leaders)
            and all(isinstance(op, _BATCHED) for op in self.row_ops)
            and all(self.views[op].strides[-2] in (0, 1) for op in self.views if op in by_row)
        )

    def _interleaved(self) -> Iterator[list[vec.StoreOp]]:
        found: dict[Hashable, dict[int, vec.StoreOp]] = {}
        users = Counter(op.buffer for op in self.views if isinstance(op, vec.MemoryOp))
        for op, (offset, strides) in self.views.items():
            if isinstance(op, vec.StoreOp) and not op.combiner and isinstance(offset, int):
                found.setdefault((op.parent, op.buffer, strides), {})[offset] = op
        for stores in found.values():
            offsets, first = sorted(stores), stores[min(stores)]
            fills = offsets[-1] - offsets[0] + 1 == len(stores) == first.view.strides[-1]
            if fills and 1 < len(stores) == users[first.buffer] <= NEAR_STRIDE:
                yield [stores[offset] for offset in offsets]

    def distinct(self, accesses: Iterable[Access]) -> list[Access]:
        return list({(op.buffer, self.views[op]): op for op in accesses}.values())

    def _sort_accesses(self, accesses: list[Access]) -> None:
        strides = {op: self.views[op].strides[-2:] for op in accesses}
        read = {op.buffer for op in accesses if isinstance(op, vec.LoadOp) or op.combiner}
        read |= {op.buffer for op in self.views if isinstance(op, vec.GatherOp | vec.ScatterOp)}
        summing = {op for s in self.all if s.sweep and s.sweep.results for op in s.ops}
        self.streams = [op for op, (down, along) in strides.items() if down != 0 and along == 1]
        """The accesses that move on through memory, and not over one row again and again."""
        self.write_only = [
            op
            for op in self.streams
            if op.buffer not in read
            and op not in summing
            and (op.parent_op() is not self.kernel or not self.reduced)
        ]
        """The streams that need not pass through cache, and whose loop may start at any column."""
        updated = read & self.kernel.written()
        blocks: dict[Hashable, int] = {}
        self.transposed = {
            op: blocks.setdefault((op.buffer, self.views[op]), len(blocks))
            for op, (down, along) in strides.items()
            if down == 1
            and not (isinstance(along, int) and abs(along) <= NEAR_STRIDE)
            and op.buffer not in updated
        }
        """The accesses that are contiguous along the rows. Those of one view have one number."""

    def _shared(self) -> list[SSAValue]:
        home: dict[SSAValue, int] = {}
        shared: dict[SSAValue, None] = {}
        for number, stage in enumerate(self.all):
            for op in stage.ops:
                shared.update((v, None) for v in op.operands if home.get(v, number) != number)
                if not isinstance(op, vec.ConstantOp):
                    home.update(dict.fromkeys(op.results, number))
            if stage.sweep:
                home.update(dict.fromkeys(stage.sweep.results, number + 1))
        return list(shared)

    def _repeats(self) -> dict[SSAValue, SSAValue]:
        first: dict[Hashable, SSAValue] = {}
        original: dict[SSAValue, Hashable] = {}
        costly: set[SSAValue] = set()
        repeats: dict[SSAValue, SSAValue] = {}
        for op in (op for stage in self.sweeps for op in stage.ops):
            if isinstance(op, vec.WriteOp | vec.ReductionOp):
                continue
            (value,) = op.results
            earlier = original[value] = first.setdefault(
                value_number(op, original, bare=True), value
            )
            if op in self.along_columns and (cost(op) > 1 or costly.intersection(op.operands)):
                costly.add(value)
                if isinstance(earlier.owner, Operation) and earlier.owner.parent is not op.parent:
                    repeats[value] = earlier
        needed = {op for stage in self.sweeps for op in needed_ops(stage, repeats)}
        repeats = {value: earlier for value, earlier in repeats.items() if value.owner in needed}
        # An edited kernel may repeat a value that its earlier sweep has no use for.
        return repeats if all(earlier.owner in needed for earlier in repeats.values()) else {}


def needed_ops(stage: Stage, given: dict[SSAValue, SSAValue]) -> list[Operation]:
    """What a sweep's stores and reductions need, if the `given` values need no operands."""
    totals = [op.result for op in stage.ops if isinstance(op, vec.ReductionOp)]
    live = live_ops(stage.ops, totals, given)
    used = {*live, *(value.owner for op in live for value in op.operands if value in given)}
    return [op for op in stage.ops if op in used]
