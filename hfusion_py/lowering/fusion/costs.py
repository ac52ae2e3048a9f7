"""The cost model of fusion: when a value is recomputed in each kernel that reads it, or stored.

Costs are in additions for each element. `numerics/functions.py` has the cost of each function.

Two rules decide. `is_worth_repeating` is for a value that is read at several places, as `e` is in
`e + transpose(e)`. `is_cheap` is for one read that visits each element many times, as a broadcast
does. A value that is read once, element by element, is fused without asking either.
"""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.access import IndirectAxis
from hfusion_py.analysis.concats import maskable_chain
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import Size, estimate, product
from hfusion_py.analysis.views import reduced_dims
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.interfaces import Pattern, data_operands
from hfusion_py.dialect.types import element_of, is_shaped
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.lowering.fusion.graph import Read, result_of
from hfusion_py.lowering.fusion.prepare import is_atomic
from hfusion_py.numerics.elements import Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.targets import AscendTarget, Target

MEMORY_PASS = 4
"""Reading or writing a tensor once costs as much as this many additions on it."""
MAX_COPIES = 8
"""The most times that one op is recomputed."""

_PICK = 12
"""What it costs Ascend's vector unit to gather a single element."""
_COMPUTED = (Pattern.MAP, Pattern.REDUCE, Pattern.SCAN)
_NOTHING: frozenset[SSAValue] = frozenset()


class _Tally:
    """An emitter that only adds up the costs of the steps."""

    def __init__(self) -> None:
        self.cost = 0

    def element(self, value: Element) -> Element:
        return value

    def constant(self, number: int | float, element: Element) -> Element:
        return element

    def apply(self, function: str, *operands: Element) -> Element:
        self.cost += FUNCTIONS[function].cost
        return FUNCTIONS[function].result(operands[-1])

    def cast(self, value: Element, to: Element, rule: CastRule) -> Element:
        self.cost += 1
        return to

    def bitcast(self, value: Element, to: Element) -> Element:
        return to


class Costs:
    def __init__(self, patterns: dict[Operation, Pattern], shapes: Shapes, target: Target) -> None:
        self._patterns, self._shapes, self._target = patterns, shapes, target
        self._viewed: dict[SSAValue, SSAValue] = {}
        self._streams: dict[SSAValue, frozenset[SSAValue]] = {}
        self.cuts: set[SSAValue] = set()
        """The values that must be stored to keep each kernel within the target's array limit."""
        self.reduced_count: dict[SSAValue, Size] = {}
        """For a value that derives from a reduction, the length of the reduced rows."""
        self.last_reduced: dict[SSAValue, Size] = {}
        """The same, but through broadcasts too."""
        is_ascend = isinstance(target, AscendTarget)
        for op, pattern in patterns.items():
            if pattern not in (Pattern.HOST, Pattern.INSERT):
                self._visit(op, pattern, target.max_streams - 1)
            elif target.masks and (chain := maskable_chain(op, if_reduced=is_ascend)):
                self._mask_if_cheap(chain, target.max_streams - 1)

    def _mask_if_cheap(self, chain: list[tensor.InsertSliceOp], limit: int) -> None:
        """Treats a pad or a concat of cheap pieces as element-wise: compute all, then select."""
        if all(self.is_cheap(op.source) for op in chain):
            for op in chain:
                self._patterns[op] = Pattern.MAP
                self._visit(op, Pattern.MAP, limit)

    def streams(self, value: SSAValue) -> frozenset[SSAValue]:
        """The arrays that are read to compute `value` with everything fused."""
        value = self._viewed.get(value, value)
        if value in self._streams and value not in self.cuts:
            return self._streams[value]
        return frozenset([value]) if is_shaped(value.type) else _NOTHING

    def own_streams(self, value: SSAValue) -> frozenset[SSAValue]:
        """The arrays that the kernel which stores `value` reads."""
        return self._streams[value] if value in self._streams else self.streams(value)

    def _visit(self, op: Operation, pattern: Pattern, limit: int) -> None:
        result = result_of(op)
        operands = op.operands[:2] if isinstance(op, tensor.InsertSliceOp) else data_operands(op)
        if pattern in (Pattern.REDUCE, Pattern.SCAN):
            source = self._shapes.of(operands[0])
            self.reduced_count[result] = product(source[dim] for dim in reduced_dims(op))
        elif self.reduced_count and not isinstance(op, linalg.BroadcastOp):
            for value in operands:
                if value in self.reduced_count:
                    self.reduced_count[result] = self.reduced_count[value]
        behind = (self.last_reduced.get(value) for value in operands)
        if count := self.reduced_count.get(result) or next(filter(None, behind), None):
            self.last_reduced[result] = count
        if pattern is Pattern.VIEW and operands:
            self._viewed[result] = self._viewed.get(operands[0], operands[0])
            return
        while len(streams := _NOTHING.union(*map(self.streams, operands))) > max(limit, 3):
            widest = max(operands, key=lambda value: len(self.streams(value)))
            self.cuts.add(self._viewed.get(widest, widest))
        self._streams[result] = streams

    def is_worth_repeating(self, value: SSAValue, reads: Sequence[Read]) -> bool:
        """Whether recomputing `value` for each of `reads` beats storing it once and loading it."""
        in_one_kernel = len({read.kernel.current for read in reads}) == 1
        if self._target.registers and in_one_kernel and self._is_one_step(value):
            return True  # As the cast of an image under a stencil, whose taps are in cache.
        visited = sum(map(_points, reads))
        extra = visited / max(estimate(self._shapes.count(value)), 1) - 1
        budget = MEMORY_PASS * (1 + len(reads)) / max(extra, 0.05)
        if self._target.scalar_addresses and isinstance(op := value.owner, hfusion.GatherOp):
            budget -= _PICK * (op.axis == len(self._shapes.of(value)) - 1)
        loads = MEMORY_PASS * len(self.own_streams(value))
        shares_rows = extra <= 0 or in_one_kernel
        # A kernel that reduces the other way loads the totals, so it repeats no reduction either.
        ways = {frozenset(by for axis, by in read.index.terms if axis.reduced) for read in reads}
        shares_rows |= len(ways) > 1 and all(ways)
        return len(reads) <= MAX_COPIES and self._costs_at_most(value, budget - loads, shares_rows)

    def _is_one_step(self, value: SSAValue) -> bool:
        """Whether it is one cheap op, or a pad, on one array."""
        is_direct = not isinstance(value.owner, hfusion.GatherOp)
        return is_direct and len(self.own_streams(value)) == 1 and self._costs_at_most(value, 1)

    def gathers_more(self, read: Read) -> bool:
        """Whether a gather reads more than twice as many elements as its source has."""
        return bool(read.index.lookups) and _points(read) > 2 * estimate(
            self._shapes.count(read.value)
        )

    def is_cheap(self, value: SSAValue) -> bool:
        """Whether `value` is cheap enough to recompute for every row of a broadcast."""
        return self._costs_at_most(value, 3 * MEMORY_PASS)

    def is_cheap_in_windows(self, read: Read) -> bool:
        """Whether a value may be recomputed for each window that it lies in. A padded cast may."""
        axes = [axis for axis in read.index.walked if not isinstance(axis, IndirectAxis)]
        if not any(axis.slid_by for axis in axes):
            return True
        points = estimate(product(axis.size for axis in set(axes)))
        extra = points / max(estimate(self._shapes.count(read.value)), 1) - 1
        return extra <= 0 or self._costs_at_most(read.value, max(4 * MEMORY_PASS / extra, 3))

    def _costs_at_most(self, value: SSAValue, budget: float, shares_rows: bool = False) -> bool:
        """Whether recomputing `value`, with all the ops fused behind it, fits the budget.

        A reduction never fits, unless `shares_rows` says that all the copies share its result.
        """
        tally, seen, pending = _Tally(), {value}, [value]
        while pending and tally.cost <= budget:
            op = pending.pop().owner
            if not isinstance(op, Operation) or self._patterns[op] not in _COMPUTED:
                continue
            before, operands = tally.cost, data_operands(op)
            if isinstance(op, tensor.InsertSliceOp):
                operands, before = op.operands[:2], before - 1
            elif isinstance(op, ElementwiseOp) and not is_atomic(op):
                op.expand(tally, [element_of(operand.type) for operand in op.ins])
            elif not isinstance(op, hfusion.GatherOp):
                return False
            tally.cost = max(tally.cost, before + 1)
            producers = {self._viewed.get(operand, operand) for operand in operands}
            if shares_rows and value not in self.reduced_count:
                producers = {p for p in producers if not self._is_smaller_total(p, value)}
            pending += producers - seen - self.cuts
            seen |= producers
        return tally.cost <= budget

    def _is_smaller_total(self, total: SSAValue, value: SSAValue) -> bool:
        counts = [estimate(self._shapes.count(one)) for one in (total, value)]
        return total in self.reduced_count and counts[0] < counts[1]


def is_integer_arithmetic(op: Operation) -> bool:
    """Whether Ascend's scalar unit can compute `op` as part of an address."""
    if not isinstance(op, ElementwiseOp):
        return isinstance(op, hfusion.GatherOp | tensor.InsertSliceOp)
    return all(element_of(x.type).is_int for x in (*op.ins, *op.results)) and not is_atomic(op)


def _points(read: Read) -> int:
    """How often a value is computed for this read. An index may differ at every point."""
    if given := [lookup.points for lookup in read.index.lookups if lookup.window is None]:
        return min(map(estimate, (*given, product(a.size for a in read.kernel.current.axes))))
    return estimate(product(axis.size for axis in read.index.axes))
