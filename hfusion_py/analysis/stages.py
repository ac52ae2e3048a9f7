"""The stages of a kernel (each sweep, and the ops around them), and what varies where."""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.dialect.walk import ops_of
from hfusion_py.numerics.reductions import is_ordered

Axes = frozenset[int]


class Stage(NamedTuple):
    """Ops that run together on one tile: a sweep's body, or those between two sweeps."""

    sweep: vec.SweepOp | None
    ops: list[Operation]


def stages_of(kernel: vec.KernelOp) -> list[Stage]:
    """The kernel's stages. Sweeps have the odd indices, and a stage between them may be empty."""
    stages = [Stage(None, [])]
    for op in ops_of(kernel.body.block):
        if isinstance(op, vec.SweepOp):
            stages += [Stage(op, ops_of(op.body.block)[:-1]), Stage(None, [])]
        else:
            stages[-1].ops.append(op)
    return stages


def is_product(op: Operation) -> bool:
    """Whether it is a product or running product of floats, whose terms are taken in order."""
    return isinstance(op, vec.ReduceOp | vec.ScanOp) and is_ordered(op.function, op.tile.element)


def moving_axes(view: vec.View) -> Axes:
    return Axes(axis for axis, stride in enumerate(view.strides) if stride != 0)


def varying_axes(kernel: vec.KernelOp) -> dict[SSAValue, Axes]:
    """For each value, the axes along which it changes or has been broadcast."""
    rank = len(kernel.sizes)
    kept = Axes(range(rank)).difference(kernel.reduced)
    axes: dict[SSAValue, Axes] = dict.fromkeys(kernel.body.block.args, Axes())
    for op in kernel.body_ops():
        own = Axes().union(*[axes[value] for value in op._operands])
        if isinstance(op, vec.ReductionOp | vec.SweepOp):
            own = kept
        elif isinstance(op, vec.ViewOp):
            own |= moving_axes(op.view)
        elif isinstance(op, vec.TileOp) and (
            isinstance(op, vec.BroadcastOp | vec.RowOp) or not op.operands
        ):
            shape = op.tile.shape
            own |= {*[rank - 2] * shape.has_rows, *[rank - 1] * shape.has_columns}
        axes.update(dict.fromkeys(op.results, own))
    return axes


def colliding_axes(kernel: vec.KernelOp, op: vec.ScatterOp) -> Axes:
    """The parallel axes along which two points may be stored at one address."""
    apart = moving_axes(op.view).union(kernel.reduced)
    for window in filter(None, map(vec.window_of, op.lookups)):
        apart |= {
            a for a, stride in enumerate(window.strides) if isinstance(stride, int) and stride
        }
    return Axes(axis for axis, size in enumerate(kernel.sizes) if size != 1) - apart


def serial_axes(kernel: vec.KernelOp) -> Axes:
    """The axes along which a point may load what an earlier one has scattered. A tile has one."""
    gathered = {(op.buffer, op.view) for op in kernel.body_ops() if isinstance(op, vec.GatherOp)}
    scatters = (op for op in kernel.body_ops() if isinstance(op, vec.ScatterOp))
    updating = (op for op in scatters if (op.buffer, op.view) in gathered)
    return Axes().union(*(colliding_axes(kernel, op) for op in updating))


def addresses(kernel: vec.KernelOp, op: vec.AccessOp, indices: Sequence[int]) -> range:
    """The range of addresses that `op` may touch, in elements."""
    steps = [
        (n, stride) for n, stride in zip(kernel.sizes, op.view.strides, strict=True) if stride != 0
    ]
    steps += [(lookup.extent, lookup.stride) for lookup in op.lookups]
    if isinstance(op, vec.BoxOp):
        if op.box.within != 0:
            return range(resolve(op.box.within, indices))
        steps = list(zip(op.box.sizes, op.box.strides, strict=True))
    moves = [(resolve(n, indices), resolve(stride, indices)) for n, stride in steps]
    if any(n <= 0 for n, _ in moves):
        return range(0)
    spans = [(n - 1) * stride for n, stride in moves]
    first = resolve(op.view.offset, indices) + sum(span for span in spans if span < 0)
    return range(first, first + sum(map(abs, spans)) + 1)
