"""The streamed variant of a kernel, for when its reduced axes do not fit one tile."""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.stages import moving_axes, varying_axes
from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import live_ops
from hfusion_py.dialect.names import hint_name
from hfusion_py.dialect.syntax import known


def streamed(kernel: vec.KernelOp, name: str) -> vec.KernelOp:
    """One sweep for each round of dependent reductions. Each recomputes what it needs."""
    ops, reduced = list(kernel.body.block.ops), kernel.reduced
    axes = varying_axes(kernel)
    varying: set[Operation] = set()
    rounds: dict[Operation, int] = {}
    for op in ops:
        producers = [value.owner for value in op.operands if isinstance(value.owner, Operation)]
        rounds[op] = max((rounds[producer] for producer in producers), default=0)
        if isinstance(op, vec.ReduceOp):
            rounds[op] += 1
        elif not isinstance(op, vec.StoreOp):
            if not axes[op.results[0]].isdisjoint(reduced):
                varying.add(op)
        elif not (axes[op.value] | moving_axes(op.view)).isdisjoint(reduced):
            varying.add(op)

    count = max(rounds.values())
    sweeps: list[list[Operation]] = [
        [op for op in ops if isinstance(op, vec.ReduceOp) and rounds[op] == number + 1]
        for number in range(count)
    ]
    # Stores go in the last sweep, since an earlier one may still load what they overwrite.
    stores = [op for op in ops if isinstance(op, vec.StoreOp) and op in varying]
    if not sweeps or any(rounds[op] == count for op in stores):
        sweeps.append([])
    sweeps[-1] += stores

    old = kernel.body.block
    block = Block(arg_types=old.arg_types)
    values: dict[SSAValue, SSAValue] = dict(zip(old.args, block.args, strict=True))
    for before, after in zip(old.args, block.args, strict=True):
        hint_name(after, before.name_hint)
    fixed = [op for op in ops if op not in varying and not isinstance(op, vec.ReduceOp)]
    for number in range(count + 1):
        ready = [op for op in fixed if rounds[op] == number and not isinstance(op, vec.StoreOp)]
        block.add_ops(op.clone(values) for op in ready)
        if number < len(sweeps):
            block.add_op(_sweep(sweeps[number], ops, varying, values))
    block.add_ops(op.clone(values) for op in fixed if isinstance(op, vec.StoreOp))

    sizes = known(kernel.sizes)
    result = vec.KernelOp(name, sizes, reduced, block)
    result.location = kernel.location
    return result


def _sweep(
    goals: Sequence[Operation],
    ops: Sequence[Operation],
    varying: set[Operation],
    values: dict[SSAValue, SSAValue],
) -> vec.SweepOp:
    inner, own = dict(values), [op for op in ops if op in goals or (op in varying and op.results)]
    wanted = [result for op in goals for result in op.results]
    body = Block([op.clone(inner) for op in live_ops(own, wanted)])
    reductions = [op.result for op in goals if isinstance(op, vec.ReduceOp)]
    end = vec.YieldOp([inner[value] for value in reductions])
    body.add_op(end)
    sweep = vec.SweepOp(body)
    sweep.location = end.location = (goals or ops)[0].location
    values.update(zip(reductions, sweep.results, strict=True))
    return sweep
