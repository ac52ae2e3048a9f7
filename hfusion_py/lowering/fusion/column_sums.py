"""Saves a pass over memory where one input is reduced both along its rows and down its columns.

LayerNorm's backward pass is the usual case. A kernel reduces over only one set of axes, so the
first plan reads the input twice. In the second, the row kernel also adds each row into the column
sums in memory.
"""

from collections import Counter
from math import inf

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.access import flatten
from hfusion_py.dialect.interfaces import Pattern, pattern_of
from hfusion_py.dialect.types import element_of, shape_of
from hfusion_py.dialect.upstream import linalg
from hfusion_py.lowering.fusion.graph import Instance, Kernel
from hfusion_py.lowering.fusion.plan import Plan, make_plan
from hfusion_py.numerics.elements import F32
from hfusion_py.numerics.reductions import accumulator, is_ordered
from hfusion_py.targets import Target

_ROW_BYTES = 16
"""For each column, the least that a backward pass holds beside its sums: four tiles of f32."""


def plan_with_column_sums(block: Block, plan: Plan) -> Plan:
    """Replans with column sums accumulated in memory, and returns the plan with fewer passes."""
    shapes, target = plan.shapes, plan.target
    reducing = [unit for unit in plan.units if isinstance(unit, Kernel) and unit.reduced]
    if len(reducing) < 2 or not target.accumulates:
        return plan
    readers = Counter(value for kernel in reducing for value in _streams(kernel))
    sharing = (kernel for kernel in reducing if any(readers[v] > 1 for v in _streams(kernel)))
    accumulated = {op for kernel in sharing for op in _column_reductions(kernel)}
    if accumulated and _fit(accumulated, target):
        return min(plan, make_plan(block, shapes, target, accumulated), key=_passes)
    return plan


def _fit(reductions: set[Operation], target: Target) -> bool:
    """Whether the sums leave room for a row. One that is swept costs more than a second kernel."""
    if target.most_sums is None:
        return True
    held = _held(reductions)
    needed = F32.bytes * held + _ROW_BYTES * held / len(reductions)
    return held <= target.most_sums and needed <= target.fast_memory


def _held(reductions: set[Operation]) -> float:
    """How many running sums a core would hold; infinity unless each is one static row of f32."""
    total = 0.0
    for op in reductions:
        assert isinstance(op, linalg.ReduceOp)
        *others, columns = shape_of(op.results[0].type)
        is_sum = op.combiner == "add" and element_of(op.results[0].type) == F32
        total += columns if columns and is_sum and all(n == 1 for n in others) else inf
    return total


def _streams(kernel: Kernel) -> set[SSAValue]:
    """The arrays of which the kernel loads a new element at every point."""
    reads, rank = kernel.inputs(kernel.instances()), len(kernel.axes)
    return {read.value for read in reads if len(read.index.terms) >= rank > 1}


def _passes(plan: Plan) -> int:
    """How many whole arrays the plan loads or stores."""
    kernels = [unit for unit in plan.units if isinstance(unit, Kernel)]
    stores = [len(flatten(w.access).terms) >= len(k.axes) > 1 for k in kernels for w in k.writes]
    return sum(stores) + sum(len(_streams(kernel)) for kernel in kernels)


def _column_reductions(kernel: Kernel) -> list[Operation]:
    """The kernel's reductions, if all keep the last dimension and none is broadcast back."""
    found, after, reduced = list[Operation](), set[Instance](), set(kernel.reduced)
    for instance in kernel.instances():
        op = instance.op
        if any(read.source in after for read in instance.operands):
            if not reduced.isdisjoint(flatten(instance.access).axes):
                return []
            after.add(instance)
        if pattern_of(op) in (Pattern.REDUCE, Pattern.SCAN):
            if not isinstance(op, linalg.ReduceOp) or instance in after:
                return []
            element, last = element_of(op.ins[0].type), len(shape_of(op.ins[0].type)) - 1
            if is_ordered(op.combiner or "", element):
                return []
            if last in op.dimensions or accumulator(op.combiner or "", element) != element:
                return []
            found.append(op)
            after.add(instance)
    return found
