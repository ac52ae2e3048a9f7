"""From a converted function to the plan of its kernels, with the rewrites that let more fuse."""

from collections import Counter
from math import inf

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.access import flatten
from hfusion_py.dialect.interfaces import Pattern, pattern_of
from hfusion_py.dialect.types import element_of, shape_of
from hfusion_py.dialect.upstream import linalg
from hfusion_py.lowering.fusion.graph import Instance, Kernel
from hfusion_py.lowering.fusion.plan import Plan, make_plan
from hfusion_py.lowering.fusion.prepare import prepare
from hfusion_py.lowering.fusion.sinking import sink_into_pieces
from hfusion_py.numerics.elements import F32
from hfusion_py.numerics.reductions import accumulator, is_ordered
from hfusion_py.targets import Target


def plan_function(block: Block, target: Target) -> Plan:
    shapes = prepare(block, add_checks=True)
    while sink_into_pieces(block, shapes):
        shapes = prepare(block)
    plan = make_plan(block, shapes, target)
    reducing = [unit for unit in plan.units if isinstance(unit, Kernel) and unit.reduced]
    if len(reducing) < 2 or not target.accumulates:
        return plan
    # Where rows and columns of one input are reduced, the columns can be summed along the way.
    readers = Counter(value for kernel in reducing for value in _streams(kernel))
    sharing = (kernel for kernel in reducing if any(readers[v] > 1 for v in _streams(kernel)))
    accumulated = {op for kernel in sharing for op in _column_reductions(kernel)}
    if accumulated and (target.most_sums is None or _held(accumulated) <= target.most_sums):
        return min(plan, make_plan(block, shapes, target, accumulated), key=_passes)
    return plan


def _held(reductions: set[Operation]) -> float:
    """How many sums they keep; infinity unless each is of f32, into one static row."""
    total = 0.0
    for op in reductions:
        assert isinstance(op, linalg.ReduceOp)
        *others, columns = shape_of(op.results[0].type)
        is_sum = op.combiner == "add" and element_of(op.results[0].type) == F32
        total += columns if columns and is_sum and all(n == 1 for n in others) else inf
    return total


def _streams(kernel: Kernel) -> set[SSAValue]:
    """What the kernel loads a new element of at every point."""
    reads, rank = kernel.inputs(kernel.instances()), len(kernel.axes)
    return {read.value for read in reads if len(read.index.terms) >= rank > 1}


def _passes(plan: Plan) -> int:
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
