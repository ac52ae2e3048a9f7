"""A kernel seen as a loop nest whose innermost loop, over the columns, is vectorized."""

from collections.abc import Iterable, Sequence

from xdsl.ir import Operation

from hfusion_py.analysis.stages import Axes, Stage, colliding_axes, stages_of, varying_axes
from hfusion_py.dialect import cpu, vec

Access = vec.LoadOp | vec.StoreOp


def element_bytes(op: vec.MemoryOp | cpu.PrefetchOp) -> int:
    assert isinstance(op.buffer.type, vec.BufferType)
    return op.buffer.type.data.bytes


class LoopNest:
    """Facts about a kernel that reduces only in sweeps. None depends on its sizes or the CPU."""

    def __init__(self, kernel: vec.KernelOp) -> None:
        self.kernel, self.sizes, self.reduced = kernel, kernel.sizes, sorted(set(kernel.reduced))
        last = len(self.sizes) - 1
        self.parallel = [axis for axis in range(last + 1) if axis not in self.reduced]
        self.reduces_columns = last in self.reduced
        self.stages = [
            Stage(sweep, [op for op in ops if not isinstance(op, cpu.PrefetchOp | cpu.SpillOp)])
            for sweep, ops in stages_of(kernel)
        ]
        """The kernel's stages, without their prefetches and spills."""
        self.sweeps = self.stages[1::2]
        self.ops: list[Operation] = [op for stage in self.stages for op in stage.ops]
        self.views = {op: op.view for op in kernel.body_ops() if isinstance(op, vec.ViewOp)}
        self.checks = [op for op in self.ops if isinstance(op, vec.IndexOp)]
        scatters = [op for op in self.ops if isinstance(op, vec.ScatterOp)]
        self.colliding = Axes().union(*(colliding_axes(kernel, op) for op in scatters))
        self.by_column = {value for value, axes in varying_axes(kernel).items() if last in axes}
        """The values that change from one column to the next."""
        self.along_columns = {
            op
            for op in self.ops
            if (isinstance(op, vec.ViewOp) and self.views[op].strides[-1] != 0)
            or not self.by_column.isdisjoint((*op._operands, *op.results))
            or (isinstance(op, vec.ScatterOp) and last in self.colliding)
        }
        """The ops of the innermost loop. The others are hoisted out of it."""

    def distinct(self, accesses: Iterable[Access]) -> list[Access]:
        """One access for each view of each buffer."""
        return list({(op.buffer, self.views[op]): op for op in accesses}.values())


def kept_columns(ops: Sequence[Operation]) -> range | None:
    """The ops write nothing outside these columns, as after a top-k. None if that is unknown."""
    if any(isinstance(op, vec.IndexOp) for op in ops):
        return None
    ends: list[int] = []
    for op in (op for op in ops if isinstance(op, vec.WriteOp)):
        for lookup in op.lookups:
            match vec.window_of(lookup), lookup.extent:
                case vec.View(int(first), (*outer, 1)), int(extent) if not any(outer):
                    ends += -first, extent - first
                    break
        else:
            return None
    return range(min(ends), max(ends)) if ends else None
