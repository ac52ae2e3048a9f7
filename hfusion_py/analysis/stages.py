"""The stages of a kernel (each sweep, and the ops around them), and what varies where."""

from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec

Axes = frozenset[int]


class Stage(NamedTuple):
    """Ops that run together on one tile: a sweep's body, or those between two sweeps."""

    sweep: vec.SweepOp | None
    ops: list[Operation]


def stages_of(kernel: vec.KernelOp) -> list[Stage]:
    """Sweeps are at the odd places, so a stage between them may be empty."""
    stages = [Stage(None, [])]
    for op in kernel.body.block.ops:
        if isinstance(op, vec.SweepOp):
            stages += [Stage(op, list(op.body.block.ops)[:-1]), Stage(None, [])]
        else:
            stages[-1].ops.append(op)
    return stages


def moving_axes(view: vec.View) -> Axes:
    return Axes(axis for axis, stride in enumerate(view.strides) if stride != 0)


def varying_axes(kernel: vec.KernelOp) -> dict[SSAValue, Axes]:
    """For each value, the axes along which it changes or has been broadcast."""
    rank = len(kernel.sizes)
    kept = Axes(range(rank)).difference(kernel.reduced)
    axes: dict[SSAValue, Axes] = dict.fromkeys(kernel.body.block.args, Axes())
    for op in kernel.body_ops():
        own = Axes().union(*(axes[value] for value in op.operands))
        if isinstance(op, vec.ReduceOp | vec.SweepOp):
            own = kept
        elif isinstance(op, vec.ViewOp):
            own |= moving_axes(op.view)
        elif isinstance(op, vec.BroadcastOp):
            shape = op.tile.shape
            own |= {*[rank - 2] * shape.has_rows, *[rank - 1] * shape.has_columns}
        axes.update(dict.fromkeys(op.results, own))
    return axes
