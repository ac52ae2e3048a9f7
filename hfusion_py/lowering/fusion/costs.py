"""What fusing a value would cost: streams of memory, and work done more than once."""

from collections.abc import Mapping, Sequence

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.access import Affine
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import Size, estimate, product
from hfusion_py.dialect import linalg
from hfusion_py.dialect.elementwise import ElementwiseOp
from hfusion_py.dialect.interfaces import Pattern, data_operands
from hfusion_py.dialect.types import element_of, is_shaped
from hfusion_py.lowering.fusion.prepare import is_atomic
from hfusion_py.numerics.elements import Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.functions import FUNCTIONS

MEMORY_PASS = 4
"""Reading or writing a tensor once costs as much as this many additions on it."""
MAX_COPIES = 8
"""The most times that one op is recomputed."""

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
    def __init__(
        self, patterns: Mapping[Operation, Pattern], shapes: Shapes, max_streams: int
    ) -> None:
        self._patterns, self._shapes = patterns, shapes
        self._viewed: dict[SSAValue, SSAValue] = {}
        self._streams: dict[SSAValue, frozenset[SSAValue]] = {}
        self.cuts: set[SSAValue] = set()
        """Values to store, so that no kernel reads more arrays than the target likes."""
        self.reduced_count: dict[SSAValue, Size] = {}
        """For a value made from a reduction, how many elements went into each of its own."""
        for op, pattern in patterns.items():
            if pattern not in (Pattern.HOST, Pattern.INSERT):
                self._visit(op, pattern, max_streams - 1)

    def streams(self, value: SSAValue) -> frozenset[SSAValue]:
        """The arrays that are read to compute `value` with everything fused."""
        value = self._viewed.get(value, value)
        if value in self._streams and value not in self.cuts:
            return self._streams[value]
        return frozenset([value]) if is_shaped(value.type) else _NOTHING

    def own_streams(self, value: SSAValue) -> frozenset[SSAValue]:
        """The same, for the kernel that stores `value`."""
        return self._streams[value] if value in self._streams else self.streams(value)

    def _visit(self, op: Operation, pattern: Pattern, limit: int) -> None:
        result, operands = op.results[0], data_operands(op)
        if isinstance(op, linalg.ReduceOp):
            source = self._shapes.of(operands[0])
            self.reduced_count[result] = product(source[dim] for dim in op.dimensions)
        elif self.reduced_count and not isinstance(op, linalg.BroadcastOp):
            for value in operands:
                if value in self.reduced_count:
                    self.reduced_count[result] = self.reduced_count[value]
        if pattern is Pattern.VIEW and operands:
            self._viewed[result] = self._viewed.get(operands[0], operands[0])
            return
        while len(streams := _NOTHING.union(*map(self.streams, operands))) > max(limit, 3):
            widest = max(operands, key=lambda value: len(self.streams(value)))
            self.cuts.add(self._viewed.get(widest, widest))
        self._streams[result] = streams

    def is_worth_repeating(self, value: SSAValue, indices: Sequence[Affine]) -> bool:
        """Whether computing `value` anew at each index beats one store and a load for each."""
        visited = sum(estimate(product(axis.size for axis in index.axes)) for index in indices)
        extra = visited / max(estimate(self._shapes.count(value)), 1) - 1
        budget = MEMORY_PASS * (1 + len(indices)) / max(extra, 0.05)
        reads = MEMORY_PASS * len(self.own_streams(value))
        return len(indices) <= MAX_COPIES and self._costs_at_most(value, budget - reads)

    def is_cheap(self, value: SSAValue) -> bool:
        """Whether a broadcast of `value` may compute it again for every row."""
        return self._costs_at_most(value, 3 * MEMORY_PASS)

    def _costs_at_most(self, value: SSAValue, budget: float) -> bool:
        tally, seen, pending = _Tally(), {value}, [value]
        while pending and tally.cost <= budget:
            op = pending.pop().owner
            if not isinstance(op, Operation) or self._patterns[op] not in (
                Pattern.MAP,
                Pattern.REDUCE,
            ):
                continue
            if not isinstance(op, ElementwiseOp) or is_atomic(op):
                return False
            before = tally.cost
            op.expand(tally, [element_of(operand.type) for operand in op.ins])
            tally.cost = max(tally.cost, before + 1)
            producers = {self._viewed.get(operand, operand) for operand in op.ins}
            pending += producers - seen - self.cuts
            seen |= producers
        return tally.cost <= budget
