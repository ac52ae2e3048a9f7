"""The streamed form of a kernel, for rows that do not fit one tile.

It makes one `vec.sweep` over the row for each round of reductions, and recomputes the rest:

    %x = vec.load              %max = vec.sweep { load; reduce maxf }
    %max = reduce maxf(%x) ==> vec.sweep { load; store(sub(%x, %max)) }
    store(sub(%x, %max))
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.stages import moving_axes, varying_axes
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.effects import erase_dead, is_removable, live_ops
from hfusion_py.dialect.names import hint_name
from hfusion_py.dialect.walk import cloned, ops_of
from hfusion_py.lowering.builder import VecBuilder


class Rounds(NamedTuple):
    """A resident kernel's ops, by how many reductions must finish before each."""

    of: dict[Operation, int]
    varying: set[Operation]
    """The ops that change along a reduced axis."""
    sweeps: list[list[Operation]]
    """The reductions and the stores of each sweep."""


def rounds_of(kernel: vec.KernelOp) -> Rounds:
    ops, reduced, axes = ops_of(kernel.body.block), kernel.reduced, varying_axes(kernel)
    varying: set[Operation] = set()
    rounds: dict[Operation, int] = {}
    for op in ops:
        producers = [value.owner for value in op.operands if isinstance(value.owner, Operation)]
        rounds[op] = max((rounds[producer] for producer in producers), default=0)
        rounds[op] += isinstance(op, vec.ReductionOp)
        moves = [axes[value] for value in op.results or op.operands]
        moves += [moving_axes(op.view)] if isinstance(op, vec.WriteOp) else []
        if not all(along.isdisjoint(reduced) for along in moves):
            varying.add(op)

    count = max(rounds.values())
    sweeps: list[list[Operation]] = [
        [op for op in ops if isinstance(op, vec.ReductionOp) and rounds[op] == number + 1]
        for number in range(count)
    ]
    # Stores go in the last sweep, since an earlier one may still load what they overwrite.
    effects = [op for op in ops if op in varying and not is_removable(op)]
    if not sweeps or any(rounds[op] == count for op in effects):
        sweeps.append([])
    sweeps[-1] += effects
    return Rounds(rounds, varying, sweeps)


def streamed(kernel: vec.KernelOp, name: str, known_rounds: Rounds | None = None) -> vec.KernelOp:
    """One sweep for each round of dependent reductions. Each recomputes what it needs."""
    rounds, varying, sweeps = known_rounds or rounds_of(kernel)
    ops, count, old = list(rounds), max(rounds.values()), kernel.body.block
    block = Block(arg_types=old.arg_types)
    values: dict[SSAValue, SSAValue] = dict(zip(old.args, block.args, strict=True))
    for before, after in zip(old.args, block.args, strict=True):
        hint_name(after, before.name_hint)
    fixed = [op for op in ops if op not in varying and not isinstance(op, vec.ReductionOp)]
    for number in range(count + 1):
        block.add_ops(cloned(op, values) for op in fixed if rounds[op] == number and op.results)
        if number < len(sweeps):
            ready = {op for op in varying if op.results and rounds[op] <= number}
            members = [op for op in ops if op in ready or op in sweeps[number]]
            block.add_op(_sweep(members, sweeps[number], values, kernel.location))
    block.add_ops(cloned(op, values) for op in fixed if not op.results)

    result = vec.KernelOp(name, known(kernel.sizes), kernel.reduced, block)
    result.location = kernel.location
    return result


def _sweep(
    ops: Sequence[Operation],
    goals: Sequence[Operation],
    values: dict[SSAValue, SSAValue],
    location: LocationAttr,
) -> vec.SweepOp:
    inner = dict(values)
    reductions = [op.result for op in goals if isinstance(op, vec.ReductionOp)]
    body = Block([cloned(op, inner) for op in live_ops(ops, reductions)])
    body.add_op(end := vec.YieldOp([inner[value] for value in reductions]))
    sweep = vec.SweepOp(body)
    sweep.location = end.location = goals[0].location if goals else location
    values.update(zip(reductions, sweep.results, strict=True))
    return sweep


def _exp_sum_of(op: Operation) -> vec.ReduceOp | None:
    """The maximum, if `op` sums `exp(x - max(x))`."""
    if not isinstance(op, vec.ReduceOp) or op.function != "add":
        return None
    term = op.source
    for function in "exp", "sub":
        if not isinstance(step := term.owner, vec.MapOp) or step.function != function:
            return None
        term, top = step.ins[0], step.ins[-1].owner
    if not isinstance(top, vec.ReduceOp) or top.function != "maxf":
        return None
    return top if top.source is term else None


def online(kernel: vec.KernelOp) -> vec.KernelOp:
    """Online softmax: a sum of `exp(x - max(x))` is rescaled as it goes, which saves a sweep."""
    if not any(map(_exp_sum_of, ops_of(kernel.body.block))):
        return kernel
    kernel = cloned(kernel, {})
    builder = VecBuilder(kernel.body.block)
    for op in ops_of(kernel.body.block):
        if top := _exp_sum_of(op):
            builder.before, builder.location = op, op.location
            total = builder.add(vec.ExpSumOp(top.source, top.tile.shape))
            # An infinite maximum makes the true sum NaN. `max - max` is NaN just then, else 0.
            zero = builder.apply("sub", top.result, top.result)
            op.results[0].replace_all_uses_with(builder.apply("add", total, zero))
    erase_dead(kernel.body.block)
    return kernel
