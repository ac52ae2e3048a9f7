"""What a kernel costs, how it walks memory, and which values its stages share or recompute."""

from collections import Counter
from collections.abc import Container, Hashable, Iterator, Sequence

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.interleaving import filling
from hfusion_py.analysis.loop_nest import Access, LoopNest
from hfusion_py.analysis.stages import Stage, is_product
from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.effects import live_ops, value_number
from hfusion_py.lowering.cpu.top_k import with_top_k
from hfusion_py.lowering.cpu.unroll import unrolled
from hfusion_py.lowering.fusion.to_vec.sweeps import streamed
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.targets.cpu import MOST_UNROLLED, NEAR_STRIDE

_TRANSCENDENTAL = 8
"""The least cost of a transcendental in the function table."""
_STENCIL_REACH = 7
"""The most rows or columns between two taps that count as one stream."""
_BATCHED = (
    *(vec.LoadOp, vec.StoreOp, vec.IotaOp, vec.ConstantOp),
    *(vec.MapOp, vec.CastOp, vec.ReinterpretOp),
)
_STATE_VECTORS: dict[type[Operation], int] = {
    vec.ReduceOp: 1,
    vec.ScanOp: 1,
    vec.ExpSumOp: 2,
    cpu.TopKOp: 2,
    vec.ArgReduceOp: 3,
}
"""The most vectors that each op carries from one step of a sweep to the next."""


def cost(op: Operation) -> int:
    if isinstance(op, vec.MapOp):
        return FUNCTIONS[op.function].cost
    if isinstance(op, vec.ExpSumOp | cpu.TopKOp):
        return _TRANSCENDENTAL
    if isinstance(op, cpu.AcrossOp):
        return len(op.operands) ** (2 if op.how.data.startswith("sort") else 1)
    if isinstance(op, vec.ScanOp | vec.ArgReduceOp | vec.GatherOp | vec.ScatterOp):
        return 3
    return 0 if isinstance(op, vec.ConstantOp | vec.BroadcastOp | vec.ReinterpretOp) else 1


class KernelProfile(LoopNest):
    """The facts that a schedule is chosen by. They hold for any sizes and any CPU."""

    def __init__(self, kernel: vec.KernelOp, loops_left: Sequence[int] = ()) -> None:
        self.source, self.is_unrolled = kernel, 0 < len(loops_left) < len(kernel.sizes)
        if loops_left:
            kernel = unrolled(kernel, loops_left)
        elif kernel.is_resident:  # Registers hold no row, so each round of reductions is a sweep.
            kernel = streamed(with_top_k(kernel), kernel.sym_name.data)
        super().__init__(kernel)
        ops, costs = self.ops, [cost(op) for op in self.ops]
        self.cost = sum(costs)
        self.has_transcendentals = any(
            one >= _TRANSCENDENTAL
            for op, one in zip(ops, costs, strict=True)
            if not isinstance(op, cpu.AcrossOp)
        )
        self.most_totals = max(
            sum(_STATE_VECTORS.get(type(op), 0) for op in stage.ops) for stage in self.stages
        )
        counts = (abs(op.count.value.data) for op in ops if isinstance(op, cpu.TopKOp))
        self.top_k = max(counts, default=0)
        """The greatest k of a top-k."""
        self.has_product = any(map(is_product, ops))
        self.has_whole_rows = self.has_product or any(
            isinstance(op, vec.ScanOp | cpu.TopKOp) for op in ops
        )
        """Whether one task must walk all of a row."""
        self.is_ordered = self.has_whole_rows or any(
            isinstance(op, vec.ScatterOp | vec.ArgReduceOp) for op in ops
        )
        """Whether the columns must be walked from first to last."""
        self.shared = self._shared()
        """The values from outside the sweeps that a later stage uses."""
        self.repeats = self._repeats()
        """For a costly value in a sweep, the equal one that an earlier sweep computes."""
        self.kept = list(dict.fromkeys(self.repeats.values()))
        self.interleaved = [*self._interleaved(), *self._gathered_rows()]
        """Groups of strided loads, of stores or of gathers, that fill each other's gaps."""
        self._classify([op for op in ops if isinstance(op, Access)])
        outside = (op for stage in self.stages[::2] for op in stage.ops)
        self.row_ops = [op for op in outside if op not in self.along_columns]
        """The ops that run once for each row."""
        self.can_batch_rows = self._can_batch_rows()
        """Whether `row_ops` can be vectorized across rows."""

    def _can_batch_rows(self) -> bool:
        views = (self.views[op] for op in self.row_ops if isinstance(op, vec.ViewOp))
        return (
            self.reduced in ([], [len(self.sizes) - 1])
            and not (self.colliding or self.top_k)
            and all(isinstance(op, _BATCHED) for op in self.row_ops)
            and all(view.strides[-2] in (0, 1) for view in views)
        )

    def _interleaved(self) -> Iterator[Sequence[Access]]:
        users = Counter(op.buffer for op in self.views if isinstance(op, vec.MemoryOp))
        seen = set[Operation]()
        for op in self.views:
            if op in seen:
                continue
            group: Sequence[Access] = ()
            if isinstance(op, vec.LoadOp):
                group = filling(op, MOST_UNROLLED)
            elif isinstance(op, vec.StoreOp) and users[op.buffer] == op.view.strides[-1]:
                group = filling(op, MOST_UNROLLED)  # No other access may come between them.
            if group:
                seen.update(group)
                yield group

    def _gathered_rows(self) -> Iterator[Sequence[vec.GatherOp]]:
        """Gathers whose lanes each take neighbouring elements, from a place of their own."""
        alike: dict[Hashable, dict[int, vec.GatherOp]] = {}
        for op in self.ops:
            if isinstance(op, vec.GatherOp) and isinstance(op.view.offset, int):
                own = [one for one in op.lookups if one.index in self.by_column]
                if not all(map(vec.window_of, own)) and op.buffer not in self.kernel.written():
                    key = op.parent, op.buffer, op.view.strides, *op.lookups
                    alike.setdefault(key, {})[op.view.offset] = op
        for group in alike.values():
            if 1 < len(group) == max(group) - min(group) + 1 <= MOST_UNROLLED:
                yield [group[offset] for offset in sorted(group)]

    def _classify(self, accesses: list[Access]) -> None:
        strides = {op: self.views[op].strides[-2:] for op in accesses}
        read = {op.buffer for op in accesses if isinstance(op, vec.LoadOp) or op.combiner}
        read |= {op.buffer for op in self.views if isinstance(op, vec.GatherOp | vec.ScatterOp)}
        summing = {op for s in self.sweeps if s.sweep and s.sweep.results for op in s.ops}
        moving = [op for op, (down, along) in strides.items() if down != 0 and along == 1]
        self.streams = _without_trailing_taps(moving)
        """The contiguous accesses that advance with the row, unlike a bias, which is reread."""
        self.write_only = [
            op
            for op in self.streams
            if op.buffer not in read
            and op not in summing
            and (op.parent_op() is not self.kernel or not self.reduced)
        ]
        """The stores that may be non-temporal, and whose loop may start at any column."""
        updated = read & self.kernel.written()
        self.is_idempotent = not (updated or self.reduced)
        """Whether a point may be computed twice."""
        blocks: dict[Hashable, int] = {}
        self.transposed = {
            op: blocks.setdefault((op.buffer, self.views[op]), len(blocks))
            for op, (down, along) in strides.items()
            if down == 1
            and not (isinstance(along, int) and abs(along) <= NEAR_STRIDE)
            and op.buffer not in updated
            and not any(op in group for group in self.interleaved)
        }
        """Maps each access that is contiguous down the rows to its view's scratch block."""

    def _shared(self) -> list[SSAValue]:
        home: dict[SSAValue, int] = {}
        shared: dict[SSAValue, None] = {}
        for number, stage in enumerate(self.stages):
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
            number = value_number(op, original, bare=True)
            earlier = original[value] = first.setdefault(number, value)
            if op in self.along_columns and (cost(op) > 1 or costly.intersection(op.operands)):
                costly.add(value)
                if isinstance(earlier.owner, Operation) and earlier.owner.parent is not op.parent:
                    repeats[value] = earlier
        needed = {op for stage in self.sweeps for op in needed_ops(stage, repeats)}
        repeats = {value: earlier for value, earlier in repeats.items() if value.owner in needed}
        # An edited kernel may repeat a value that its earlier sweep has no use for.
        return repeats if all(earlier.owner in needed for earlier in repeats.values()) else {}


def _without_trailing_taps(accesses: list[Access]) -> list[Access]:
    """A stencil's last tap fetches what the others read, a few rows and columns behind it."""
    taps: dict[Hashable, dict[Access, int]] = {}
    for op in accesses:
        if isinstance(op, vec.LoadOp) and isinstance(op.view.offset, int):
            taps.setdefault((op.buffer, op.view.strides), {})[op] = op.view.offset
    trailing = set[Access]()
    for offsets in taps.values():
        last = max(offsets.values())
        for op, offset in offsets.items():
            pitch = op.view.strides[-2]
            rows = [n * pitch for n in range(_STENCIL_REACH + 1)] if isinstance(pitch, int) else [0]
            if offset < last and any(abs(last - offset - row) <= _STENCIL_REACH for row in rows):
                trailing.add(op)
    return [op for op in accesses if op not in trailing]


def needed_ops(stage: Stage, given: Container[SSAValue]) -> list[Operation]:
    """The live ops of a sweep, if the `given` values are reloaded rather than computed."""
    totals = [op.result for op in stage.ops if isinstance(op, vec.ReductionOp)]
    live = live_ops(stage.ops, totals, given)
    used = {*live, *(value.owner for op in live for value in op.operands if value in given)}
    return [op for op in stage.ops if op in used]
