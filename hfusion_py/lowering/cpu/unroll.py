"""Unrolls a kernel's short axes, so that vectors run across the batch and no lane is idle.

    sizes [1000, 3] reduced [1]           sizes [1, 1000]
    %x = vec.load(%in) at 0, [3, 1]       %x0 = vec.load(%in) at 0, [3000, 3]    (and %x1, %x2)
    %sum = vec.reduce add(%x)        ==>  %sum = cpu.across "reduce add"(%x0, %x1, %x2)
    %y = vec.map div(%x, %sum)            %y0 = vec.map div(%x0, %sum)           (and %y1, %y2)

The strided accesses that this leaves fill each other's gaps, so they become whole vectors and
shuffles. That serves short reductions and sorts, transposes with a short side, and repeats.
"""

from collections.abc import Sequence
from itertools import product
from math import prod
from typing import cast

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.stages import varying_axes
from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.names import hint_name
from hfusion_py.lowering.builder import VecBuilder
from hfusion_py.targets.cpu import MOST_UNROLLED, SQUARE

_MOST_OPS = 192
"""A kernel that would grow past this takes too long to compile."""
_ALONG_ROWS = vec.ReduceOp | vec.ScanOp | vec.ArgReduceOp | vec.SortOp
_UNROLLABLE = (
    *(vec.LoadOp, vec.StoreOp, vec.IotaOp, vec.ConstantOp, vec.MapOp, vec.CastOp),
    *(vec.ReinterpretOp, vec.BroadcastOp, vec.SweepOp, vec.YieldOp, _ALONG_ROWS),
)


def short_axes(kernel: vec.KernelOp) -> list[int]:
    """The axes that are best unrolled: all the reduced ones, or one of the last two, or none."""
    ops, sizes = list(kernel.body_ops()), kernel.sizes
    if not all(isinstance(op, _UNROLLABLE) for op in ops):
        return []
    if any(isinstance(op, vec.StoreOp) and op.combiner for op in ops):
        return []
    views, last = [op.view for op in ops if isinstance(op, vec.ViewOp)], len(sizes) - 1

    def can_unroll(axes: Sequence[int]) -> bool:
        counts = [n if isinstance(n := sizes[axis], int) else 0 for axis in axes]
        rest = [axis for axis in range(last + 1) if axis not in axes]
        if not (rest and 1 < prod(counts) <= MOST_UNROLLED):
            return False
        numbers = [
            n
            for view in views
            if any(steps := [view.strides[axis] for axis in axes])
            for n in (view.offset, *steps)
        ]
        across = [view.strides[rest[-1]] for view in views]
        varying = sum(not along.isdisjoint(axes) for along in varying_axes(kernel).values())
        return (
            all(isinstance(n, int) for n in numbers)
            and all(isinstance(n, int) and abs(n) <= MOST_UNROLLED for n in across)
            and varying * prod(counts) <= _MOST_OPS
        )

    if reduced := sorted(set(kernel.reduced)):
        return reduced if last in reduced and can_unroll(reduced) else []
    rows, columns = sizes[-2:]
    is_transposing = any(view.strides[-1] not in (-1, 0, 1) for view in views)
    if (is_transposing or (isinstance(columns, int) and columns < SQUARE)) and can_unroll([last]):
        return [last]
    is_interleaved = any(view.strides[-2:] in ((1, rows), (-1, rows)) for view in views)
    return [last - 1] if is_interleaved and can_unroll([last - 1]) else []


def unrolled(kernel: vec.KernelOp, axes: Sequence[int]) -> vec.KernelOp:
    """The kernel without `axes`, which are from `short_axes`. It has no reduced axis."""
    return _Unroller(kernel, axes).run()


class _Unroller:
    def __init__(self, kernel: vec.KernelOp, axes: Sequence[int]) -> None:
        self.kernel, self.axes = kernel, axes
        self.points = list(product(*(range(cast(int, kernel.sizes[axis])) for axis in axes)))
        self.rest = [axis for axis in range(len(kernel.sizes)) if axis not in axes]
        self.sizes = [known(kernel.sizes)[axis] for axis in self.rest]
        old = kernel.body.block
        self.builder = VecBuilder(Block(arg_types=old.arg_types))
        self.copies: dict[SSAValue, Sequence[SSAValue]] = {}
        """What each value has become at each point of the unrolled axes."""
        for before, after in zip(old.args, self.builder.block.args, strict=True):
            hint_name(after, before.name_hint)
            self.copies[before] = [after] * len(self.points)

    def run(self) -> vec.KernelOp:
        for op in self.kernel.body_ops():
            self.builder.location = op.location
            if isinstance(op, vec.YieldOp):
                results = cast(Operation, op.parent_op()).results
                for result, value in zip(results, op.values, strict=True):
                    self.copies[result] = self.copies[value]
            elif isinstance(op, vec.StoreOp):
                self._store(op)
            elif isinstance(op, _ALONG_ROWS):
                across = self.builder.insert(cpu.AcrossOp(op, self.copies[op.source])).results
                self.copies[op.result] = [*across] * (len(self.points) // len(across))
            elif isinstance(op, vec.TileOp):
                self.copies[op.results[0]] = [self._copy(op, n) for n in range(len(self.points))]
        erase_dead(self.builder.block)
        sizes = [1] * (len(self.sizes) == 1) + self.sizes
        kernel = vec.KernelOp(self.kernel.sym_name.data, sizes, [], self.builder.block)
        kernel.location = self.kernel.location
        return kernel

    def _view(self, op: vec.ViewOp, point: int) -> vec.View:
        offset, *strides = (
            n if isinstance(n, int) else self.copies[n][0]
            for n in (op.view.offset, *op.view.strides)
        )
        steps = zip(self.axes, self.points[point], strict=True)
        if shift := sum(cast(int, strides[axis]) * index for axis, index in steps):
            offset = cast(int, offset) + shift
        strides = [strides[axis] for axis in self.rest]
        if len(strides) == 1:  # A unit row follows the columns, as in any flat kernel.
            strides.insert(0, cast(int, strides[0]) * (self.sizes[0] or 1))
        return vec.View(offset, tuple(strides))

    def _copy(self, op: vec.TileOp, point: int) -> SSAValue:
        builder, operands = self.builder, [self.copies[value][point] for value in op.operands]
        match op:
            case vec.LoadOp():
                return builder.load(operands[0], self._view(op, point))
            case vec.IotaOp():
                return builder.iota(op.tile.element, self._view(op, point))
            case vec.ConstantOp():
                return builder.array(op.array)
            case vec.CastOp():
                return builder.add(vec.CastOp(operands[0], op.tile.element, op.rule))
            case vec.ReinterpretOp():
                return builder.add(vec.ReinterpretOp(operands[0], op.tile.element))
            case vec.MapOp():
                copy = vec.MapOp(op.function, operands)
                if op.CONTRACT in op.attributes:
                    copy.attributes[op.CONTRACT] = op.attributes[op.CONTRACT]
                return builder.add(copy)
        return operands[0]  # A broadcast.

    def _store(self, op: vec.StoreOp) -> None:
        views = [self._view(op, point) for point in range(len(self.points))]
        for view, value in dict(zip(views, self.copies[op.value], strict=True)).items():
            self.builder.insert(vec.StoreOp(value, self.copies[op.buffer][0], view))
