"""Unrolls a kernel's short axes, so that vectors run across the batch and no lane is idle.

    sizes [1000, 3] reduced [1]           sizes [1, 1000]
    %x = vec.load(%in) at 0, [3, 1]       %x0 = vec.load(%in) at 0, [3000, 3]    (and %x1, %x2)
    %sum = vec.reduce add(%x)        ==>  %sum = cpu.across "reduce add"(%x0, %x1, %x2)
    %y = vec.map div(%x, %sum)            %y0 = vec.map div(%x0, %sum)           (and %y1, %y2)

The strided accesses that this leaves fill each other's gaps, so they become whole vectors and
shuffles. That serves short reductions and sorts, transposes with a short side, repeats, and
whatever is done to the channels of a pixel.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import product
from math import inf, prod
from typing import cast

import numpy as np
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.loop_nest import element_bytes
from hfusion_py.analysis.stages import moving_axes, varying_axes
from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.names import hint_name
from hfusion_py.lowering.builder import VecBuilder, constant_of
from hfusion_py.numerics.elements import I64
from hfusion_py.targets.cpu import MOST_UNROLLED, SQUARE

_MOST_OPS = 192
"""A kernel that would grow past this takes too long to compile."""
_FULL_BYTES = 32
"""Columns of this many bytes keep the lanes busy enough."""
_AlongRows = vec.ReduceOp | vec.ScanOp | vec.ArgReduceOp | vec.SortOp
_UNROLLABLE = (
    *(vec.LoadOp, vec.StoreOp, vec.IotaOp, vec.ConstantOp, vec.MapOp, vec.CastOp),
    *(vec.ReinterpretOp, vec.BroadcastOp, vec.GatherOp, vec.IndexOp),
    *(vec.SweepOp, vec.YieldOp, _AlongRows),
)


def loops_left(kernel: vec.KernelOp) -> list[int]:
    """The axes that stay loops, in their new order. It is empty if the kernel is best as it is.

    The columns become the longest axis along which every access takes short steps. The short axes
    that lie inside those steps are unrolled, and so are the reduced ones.
    """
    sizes, last = kernel.sizes, len(kernel.sizes) - 1
    short = {a: n for a, n in enumerate(sizes) if isinstance(n, int) and 1 < n <= MOST_UNROLLED}
    if not short or not all(map(_is_unrollable, ops := list(kernel.body_ops()))):
        return []
    walks = {op: _strides_in_memory(op) for op in ops if isinstance(op, vec.MemoryOp)}
    if not (stored := [walks[op] for op in walks if isinstance(op, vec.StoreOp)]):
        return []
    enough = max(SQUARE, _FULL_BYTES // max(map(element_bytes, walks)))
    parallel = [axis for axis in range(last, -1, -1) if axis not in kernel.reduced]
    for columns in sorted(parallel, key=lambda a: min(_static(sizes[a]), enough), reverse=True):
        if any(strides[columns] > MOST_UNROLLED for strides in walks.values()):
            continue
        axes = {
            axis
            for (axis, size), strides in product(short.items(), walks.values())
            if 0 < strides[axis] * (size - 1) < strides[columns]
        }
        outer = [a for a in range(last + 1) if a not in (*axes, *kernel.reduced, columns)]
        loops = [*sorted(outer, key=stored[0].__getitem__, reverse=True), columns]
        if columns == last and not axes:
            # Nothing to unroll. But rows this short share cache lines, and must go in order.
            is_plain = not kernel.reduced and all(
                vec.window_of(one) for op in walks for one in op.lookups
            )
            if not (last in short and is_plain) or loops == sorted(loops):
                return []
        # A launch passes the dynamic sizes in the order of their axes.
        dynamic = [axis for axis in loops if not isinstance(sizes[axis], int)]
        if dynamic == sorted(dynamic) and _can_unroll(kernel, axes.union(kernel.reduced)):
            return loops
    return []


def _is_unrollable(op: Operation) -> bool:
    return isinstance(op, _UNROLLABLE) and not (isinstance(op, vec.StoreOp) and op.combiner)


def _static(number: vec.Index) -> float:
    return number if isinstance(number, int) else inf


def _strides_in_memory(op: vec.MemoryOp) -> list[float]:
    """Without their signs. A gather's windows add their own strides to its view's."""
    strides = list(map(_static, op.view.strides))
    for lookup in op.lookups:
        if window := vec.window_of(lookup):
            for axis in moving_axes(window):
                strides[axis] += _static(window.strides[axis]) * _static(lookup.stride)
    return list(map(abs, strides))


def _can_unroll(kernel: vec.KernelOp, axes: Collection[int]) -> bool:
    def copies(along: Iterable[int]) -> float:
        return prod(_static(kernel.sizes[axis]) for axis in along if axis in axes)

    numbers = [
        number
        for op in kernel.body_ops()
        if isinstance(op, vec.ViewOp) and any(steps := [op.view.strides[a] for a in axes])
        for number in (op.view.offset, *steps)
    ]
    return (
        0 < copies(axes) <= MOST_UNROLLED
        and all(isinstance(number, int) for number in numbers)
        and sum(n for n in map(copies, varying_axes(kernel).values()) if n > 1) <= _MOST_OPS
    )


def unrolled(kernel: vec.KernelOp, loops: Sequence[int]) -> vec.KernelOp:
    """The kernel with only the axes from `loops_left`. None of them is reduced."""
    return _Unroller(kernel, loops).run()


class _Unroller:
    def __init__(self, kernel: vec.KernelOp, loops: Sequence[int]) -> None:
        self.kernel, self.loops = kernel, loops
        axes = (axis for axis in range(len(kernel.sizes)) if axis not in loops)
        self.axes = sorted(axes, key=kernel.reduced.__contains__)
        """The reduced ones come last, so that the points of a row are neighbours."""
        self.points = list(product(*(range(cast(int, kernel.sizes[a])) for a in self.axes)))
        self.checks: dict[tuple[Operation, SSAValue], SSAValue] = {}
        self.sizes = [known(kernel.sizes)[axis] for axis in self.loops]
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
            elif isinstance(op, _AlongRows):
                self.copies[op.result] = [*self._across(op)]
            elif isinstance(op, vec.TileOp):
                self.copies[op.results[0]] = [self._copy(op, n) for n in range(len(self.points))]
        erase_dead(self.builder.block)
        sizes = [1] * (len(self.sizes) == 1) + self.sizes
        kernel = vec.KernelOp(self.kernel.sym_name.data, sizes, [], self.builder.block)
        kernel.location = self.kernel.location
        return kernel

    def _across(self, op: _AlongRows) -> Iterator[SSAValue]:
        sources, sizes = self.copies[op.source], self.kernel.sizes
        length = prod(cast(int, sizes[axis]) for axis in set(self.kernel.reduced))
        for start in range(0, len(sources), length):
            across = self.builder.insert(cpu.AcrossOp(op, sources[start : start + length])).results
            yield from [*across] * (length // len(across))

    def _index(self, index: vec.Index) -> vec.Index:
        return index if isinstance(index, int) else self.copies[index][0]

    def _view(self, op: vec.ViewOp, point: int) -> vec.View:
        offset, *strides = map(self._index, (op.view.offset, *op.view.strides))
        steps = zip(self.axes, self.points[point], strict=True)
        if shift := sum(cast(int, strides[axis]) * index for axis, index in steps):
            offset = cast(int, offset) + shift
        strides = [strides[axis] for axis in self.loops]
        if len(strides) == 1:  # A unit row follows the columns, as in any flat kernel.
            strides.insert(0, cast(int, strides[0]) * (self.sizes[0] or 1))
        return vec.View(offset, tuple(strides))

    def _copy(self, op: vec.TileOp, point: int) -> SSAValue:
        builder, operands = self.builder, [self.copies[value][point] for value in op.operands]
        match op:
            case vec.LoadOp():
                return builder.load(operands[0], self._view(op, point))
            case vec.GatherOp():
                return self._gather(op, point)
            case vec.IndexOp():
                if (key := (op, operands[0])) not in self.checks:
                    check = vec.IndexOp(operands[0], operands[1], op.mode.data, op.tile.element)
                    self.checks[key] = builder.insert(check).result
                return self.checks[key]
            case vec.IotaOp():
                view = self._view(op, point)
                if moving_axes(view) or not isinstance(view.offset, int):
                    return builder.iota(op.tile.element, view)
                return builder.convert(builder.constant(view.offset, I64), op.tile.element)
            case vec.ConstantOp():
                return builder.array(op.array)
            case vec.CastOp():
                return builder.add(vec.CastOp(operands[0], op.tile.element, op.rule))
            case vec.ReinterpretOp():
                return builder.add(vec.ReinterpretOp(operands[0], op.tile.element))
            case vec.MapOp():
                if op.function == "select" and (choice := constant_of(operands[0])) is not None:
                    return operands[1 if choice else 2]
                if op.CONTRACT not in op.attributes:
                    return builder.apply(op.function, *operands)
                copy = vec.MapOp(op.function, operands)
                copy.attributes[op.CONTRACT] = op.attributes[op.CONTRACT]
                return builder.add(copy)
        return operands[0]  # A broadcast.

    def _gather(self, op: vec.GatherOp, point: int) -> SSAValue:
        """An index that has become a constant either moves the view, or turns every lane off."""
        (offset, strides), lookups = self._view(op, point), []
        for old, *numbers in op.lookups:
            index, (stride, extent) = self.copies[old][point], map(self._index, numbers)
            match constant_of(index), offset, stride, extent:
                case np.ndarray() as at, int(start), int(step), int(end):
                    if not 0 <= at < end:
                        return self.builder.constant(0, op.tile.element)
                    offset = start + int(at) * step
                case _:
                    lookups.append(vec.Lookup(index, stride, extent))
        buffer, view = self.copies[op.buffer][0], vec.View(offset, strides)
        load = vec.GatherOp(buffer, view, lookups) if lookups else vec.LoadOp(buffer, view)
        return self.builder.add(load)

    def _store(self, op: vec.StoreOp) -> None:
        views = [self._view(op, point) for point in range(len(self.points))]
        for view, value in dict(zip(views, self.copies[op.value], strict=True)).items():
            self.builder.insert(vec.StoreOp(value, self.copies[op.buffer][0], view))
