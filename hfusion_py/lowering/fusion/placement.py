"""The legality of fusion: whether a kernel can compute an op where it reads the result.

`Placer.obstacle` gives the reason why not, which `explain` shows. If there is none, `Placer.place`
extends the kernel's iteration space as the op needs, and says where its operands are read.
"""

from collections.abc import Sequence
from typing import NamedTuple

from xdsl.ir import Operation, OpResult, SSAValue

from hfusion_py.analysis import views
from hfusion_py.analysis.access import (
    Access,
    Affine,
    Axis,
    Digit,
    IndirectAxis,
    Unprovable,
    flatten,
    new_axes,
    over,
    regroup,
)
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import Size, estimate, is_nonnegative, product, value_at
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.hfusion.ordering import MAY_BE_EMPTY
from hfusion_py.dialect.interfaces import Pattern, TensorOp, pattern_of
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.dialect.upstream.arith_casts import ConversionOp
from hfusion_py.lowering.cpu.tiles import LARGEST_TILE
from hfusion_py.lowering.fusion import merge
from hfusion_py.lowering.fusion.costs import Costs, is_integer_arithmetic
from hfusion_py.lowering.fusion.graph import Kernel, Read, Write, result_of
from hfusion_py.numerics.elements import I32, I64
from hfusion_py.targets import Target
from hfusion_py.targets.cpu import MOST_LANES, top_k_fits

UNPROVABLE = "its user's access does not line up with its dimensions after a reshape"
_BROADCAST = "it is too costly to compute again for every row of a broadcast"
_OVERLAP = "it is too costly to compute again for every window that overlaps it"
_LOOKED_UP = "its user reads it by index or under a mask"
_ADDRESS = "it is an index, and the scalar unit reads those from memory"
_WITH_ROWS = "its user runs on one core, and the kernel that reduces its rows on many"
_FEW = "its user needs only the start of each sorted row, and would compute on all of it"
_ROW = "its user does not walk its rows whole and in order"

MOST_IN_BLOCK = 1024
"""The most points along the reduced axes of a kernel that reduces different ones of them."""
_LARGE_SORT, _FEW_OPS = 1 << 22, 8
"""Rather than store so many sorted elements, a kernel of so few ops computes on all of them."""
_IN_BLOCKS = ("add", "maxf", "minf", "max_signed", "min_signed")


class Placement(NamedTuple):
    """The operands that an op reads inside a kernel, and the access for each."""

    values: Sequence[SSAValue]
    accesses: Sequence[Access]
    lookups: Sequence[IndirectAxis] = ()
    reduced: Sequence[Axis] = ()


class Placer:
    def __init__(self, shapes: Shapes, costs: Costs, target: Target, blocks: bool) -> None:
        """With `blocks`, a kernel may reduce along different axes if they are all short."""
        self.shapes, self.costs, self.target, self.blocks = shapes, costs, target, blocks

    def obstacle(self, op: Operation, group: Sequence[Read]) -> str | None:
        """Why the kernel that makes these reads cannot compute `op` itself; None if it can."""
        read, is_address = group[0], any(read.is_address for read in group)
        if is_address and self.target.scalar_addresses and not is_integer_arithmetic(op):
            return _ADDRESS
        kernel, result, index = read.kernel.current, result_of(op), read.index
        pattern = pattern_of(op)
        if result in self.costs.cuts:
            return merge.STREAMS
        try:
            if pattern is not Pattern.MAP or isinstance(op, hfusion.GatherOp):
                regroup(read.access, self.shapes.of(result))
            if pattern is Pattern.REDUCE:
                return _LOOKED_UP if index.lookups else self._reduction_obstacle(op, read)
            if pattern is Pattern.SCAN:
                return self._row_obstacle(op, read)
        except Unprovable:
            return UNPROVABLE
        is_masked = any(lookup.mode == "keep" for lookup in index.lookups)
        if is_masked and isinstance(op, hfusion.GatherOp) and self.mode_of(op) in _CHECKED:
            return _LOOKED_UP  # The index in a masked-off lane might fail the bounds check.
        if result in self.costs.reduced_count and not all(one.window for one in index.lookups):
            return _LOOKED_UP  # Its reduction is stored anyway, and that kernel can compute it.
        if self._is_better_with_rows(op, read):
            return _WITH_ROWS
        if result not in self.costs.reduced_count:
            used, axes = index.axes, kernel.axes
            repeats = len(used) < len(axes) and axes[-1] in used
            if (repeats or self.costs.gathers_more(read)) and not self.costs.is_cheap(result):
                return _BROADCAST
        if not self.costs.is_cheap_in_windows(read):
            return _OVERLAP
        return None

    def _is_better_with_rows(self, op: Operation, read: Read) -> bool:
        """A loss picks one element of each normalised row, and sums them all on a single core."""
        if not (isinstance(op, hfusion.GatherOp) and self.target.scalar_addresses):
            return False
        kernel, row = read.kernel.current, self.shapes.of(op.source)[op.axis]
        is_serial = kernel.axes and kernel.reduced == kernel.axes
        picks_one = self.shapes.of(op.results[0])[op.axis] == 1
        return bool(is_serial) and picks_one and self.costs.last_reduced.get(op.source) == row

    def _reduction_obstacle(self, op: Operation, read: Read) -> str | None:
        kernel, count = read.kernel.current, self.costs.reduced_count[result_of(op)]
        if count == 1:
            return None
        obstacle = merge.reduction_obstacle(kernel, read.index, count)
        if obstacle and not (self.blocks and _fits_block(op, read, count)):
            return obstacle
        if rest := kernel.axes_outside(read.index):
            if isinstance(op, hfusion.ArgReduceOp):
                return None if _is_row(rest, count, 1) else _ROW
            self._reduced_sources(op, read.access, rest)
        return None

    def _row_obstacle(self, op: Operation, read: Read) -> str | None:
        """A scan or a sort needs one axis that walks each row in order; a top-k only a prefix."""
        kernel, count = read.kernel.current, self.costs.reduced_count[result_of(op)]
        if count == 1:
            return None
        if kernel.reductions >= merge.MAX_REDUCTIONS:
            return merge.REDUCTIONS
        axis, direction = self._row_axis(op, read.access)
        if axis is None or any(
            not lookup.window or lookup.window.current() != _along(axis)
            for lookup in read.index.lookups
        ):
            return _ROW
        walked = read.index.walked
        if any(other not in walked for other in kernel.axes):
            return _BROADCAST
        if _is_row([axis], count, direction) and kernel.reduced in ([], [axis]):
            return None
        is_plain = not (kernel.checks_indices or axis.direction or axis.collides)
        is_plain = is_plain and kernel.reduced in ([], [axis])
        is_prefix = isinstance(op, hfusion.SortOp) and direction == 1 and axis in kernel.axes
        if not (self.target.masks and is_prefix and is_plain):
            return _ROW
        if self.target.sorts_any_prefix or (isinstance(count, int) and count <= MOST_LANES):
            return None
        if top_k_fits(axis.size, count, element_of(op.operands[0].type).bits):
            return None
        is_cheap = len(kernel.instances()) <= _FEW_OPS
        return None if is_cheap and self._is_too_large_to_store(op) else _FEW

    def _is_too_large_to_store(self, sort: Operation) -> bool:
        """Whether the results of a sort of many short rows would outweigh its large source."""
        source = sort.operands[0]
        sorts = (use.operation for use in source.uses if isinstance(use.operation, hfusion.SortOp))
        stored = sum(element_of(result_of(one).type).bytes for one in sorts)
        return (
            stored > element_of(source.type).bytes
            and estimate(self.shapes.count(source)) >= _LARGE_SORT
            and estimate(self.shapes.of(source)[-1]) <= LARGEST_TILE
        )

    def _row_axis(self, op: Operation, access: Access) -> tuple[Axis | None, int]:
        """The axis that walks the op's rows from their start, and which way it must be walked."""
        (dim,), shape = views.reduced_dims(op), self.shapes.of(op.results[0])
        others = [flatten(group) for group in regroup(access, shape)]
        if len((at := others.pop(dim)).terms) != 1:
            return None, 0
        ((axis, stride),) = at.terms
        if any(one in at.walked for other in others for one in other.walked):
            return None, 0  # A diagonal goes on to another row at each step.
        if isinstance(axis, IndirectAxis) and axis.window and isinstance(op, hfusion.SortOp):
            walked = axis.window.current().axes  # The kernel holds a top-k of this row already.
            if len(walked) == 1 and axis.window.current() == _along(walked[0]):
                axis = walked[0]
        forward = -1 if isinstance(op, hfusion.ScanOp) and op.reverse else 1
        if (at.offset, stride) == (0, 1):
            return axis, forward
        is_flipped = (at.offset, stride) == (shape[dim] - 1, -1) and isinstance(op, hfusion.ScanOp)
        return (axis, -forward) if is_flipped else (None, 0)

    def keep_rows_whole(self, op: TensorOp, access: Access) -> None:
        """Pins the axis that a sort or a scan will walk, so that no merge splits it first."""
        if op.pattern is Pattern.SCAN:
            axis, direction = self._row_axis(op, access)
            if axis is not None:
                axis.direction = direction

    def place(self, op: TensorOp, access: Access, kernel: Kernel) -> Placement:
        """Adds the axes that `op` needs to the kernel. `obstacle` must have allowed it."""
        shapes = self.shapes
        if op.pattern is Pattern.REDUCE:
            return self._place_reduction(op, access, kernel)
        if op.pattern is Pattern.SCAN and self.costs.reduced_count[result_of(op)] != 1:
            return Placement(op.data_operands, [self._place_row(op, access, kernel)])
        if isinstance(op, tensor.InsertSliceOp):
            inside, windows = views.inserted_from(op, access, shapes)
            return Placement([op.source, op.dest], [inside, access], windows)
        if isinstance(op, hfusion.GatherOp):
            lookup = self.lookup_of(op, kernel)
            source = views.with_coordinate(access, shapes.of(op.results[0]), op.axis, lookup)
            values = [op.indices, op.source, op.init][: len(op.data_operands)]
            return Placement(values, [access, source, access][: len(values)], [lookup])
        return Placement(op.data_operands, views.operand_accesses(op, access, shapes))

    def place_collisions(self, op: TensorOp, write: Write, access: Access, is_piece: bool) -> None:
        """Fills in the write of a scatter or an accumulated reduction, whose points may collide."""
        assert isinstance(op, hfusion.ScatterOp | linalg.ReduceOp)
        shape, kernel = self.shapes.of(op.operands[0]), write.read.kernel
        dims = [op.axis] if isinstance(op, hfusion.ScatterOp) else op.dimensions
        groups = regroup(access, shape)
        axes = [axis for dim in dims for axis in flatten(groups[dim]).axes]
        if is_piece and product(axis.size for axis in axes) != shape[dims[0]]:
            raise Unprovable  # Pieces that collide with each other could not run in any order.
        for axis in axes:
            axis.collides, axis.direction = True, int(isinstance(op, hfusion.ScatterOp))
        write.combiner = op.combiner
        write.access = tuple(d for n, group in enumerate(groups) if n not in dims for d in group)
        if isinstance(op, hfusion.ScatterOp):
            lookup = self.lookup_of(op, kernel)
            write.access = views.with_coordinate(access, shape, op.axis, lookup)
            write.indices = lookup, Read(op.indices, access, kernel, is_address=True)

    def lookup_of(self, op: hfusion.AlongAxisOp, kernel: Kernel) -> IndirectAxis:
        mode = self.mode_of(op)
        kernel.checks_indices |= mode in _CHECKED
        extent = self.shapes.of(op.sides[0])[op.axis]
        return IndirectAxis(extent, mode=mode, points=self.shapes.count(op.indices))

    def permutes(self, op: hfusion.GatherOp) -> bool:
        """Whether the gather only permutes each row by an argsort, which Ascend does inside UB."""
        index, shape = op.indices, self.shapes.of(op.indices)
        while isinstance(index, OpResult) and _keeps_indices(index.op):
            is_moved = isinstance(index.op, linalg.TransposeOp | linalg.BroadcastOp)
            index = index.op.operands[0]
            if is_moved or self.shapes.of(index)[:-1] != shape[:-1]:
                return False
        is_sorted = isinstance(index.owner, hfusion.SortOp) and self.mode_of(op) == "never"
        return is_sorted and op.axis == len(shape) - 1

    def mode_of(self, op: hfusion.AlongAxisOp) -> str:
        """What an out-of-range index does. It is "never" if the indices are positions that a sort
        or an arg-reduction found in a row of the same length, so that they need no check."""
        index = op.indices
        while isinstance(index, OpResult) and _keeps_indices(index.op):
            index = index.op.operands[0]
        finder = index.owner
        if isinstance(finder, hfusion.SortOp | hfusion.ArgReduceOp) and index is finder.results[-1]:
            is_position = len(finder.results) == 2 and MAY_BE_EMPTY not in finder.attributes
            if (
                is_position
                and self.costs.reduced_count[index] == self.shapes.of(op.sides[0])[op.axis]
            ):
                return "never"
        return op.out_of_range

    def _place_reduction(self, op: TensorOp, access: Access, kernel: Kernel) -> Placement:
        trivial = self.costs.reduced_count[result_of(op)] == 1
        axes = [] if trivial else kernel.axes_outside(flatten(access))
        if not axes:
            source = self.shapes.of(op.operands[0])
            axes = new_axes(source[dim] for dim in views.reduced_dims(op))
            kernel.space = [*kernel.space, *axes]
        kernel.is_block |= self.blocks and bool(axes) and kernel.reduced not in ([], axes)
        merge.mark_reduced(axes)
        kernel.reductions += 1
        sources = self._reduced_sources(op, access, axes)
        if isinstance(op, linalg.ReduceOp):
            return Placement(
                [*[op.ins[0]] * len(sources), op.inits[0]], [*sources, access], (), axes
            )
        for axis in axes:
            axis.direction = 1
        return Placement(op.data_operands, sources)

    def _reduced_sources(self, op: Operation, access: Access, axes: list[Axis]) -> list[Access]:
        """Where a reduction reads its input. If `axes` cover only 1/n of a row, as when a kernel
        works on its two halves, there are n accesses."""
        shares = merge.shares_of(axes, self.costs.reduced_count[result_of(op)]) or 1
        walks = [
            (Digit(shares, Affine(number)),) * (shares > 1) + over(axes) for number in range(shares)
        ]
        return [views.reduced_source(op, access, along, self.shapes) for along in walks]

    def _place_row(self, op: TensorOp, access: Access, kernel: Kernel) -> Access:
        (dim,), shape = views.reduced_dims(op), self.shapes.of(op.results[0])
        axis, direction = self._row_axis(op, access)
        assert axis is not None
        if axis.size != shape[dim]:
            # A top-k. The kernel now walks whole rows, and masks its other work to the first k.
            first, axis = axis, Axis(shape[dim])
            kernel.space = [axis if other is first else other for other in kernel.axes]
            first.parts = (IndirectAxis(first.size, window=_along(axis)),)
        axis.reduced, axis.direction = True, direction
        kernel.reductions += 1
        is_sort = isinstance(op, hfusion.SortOp)
        return views.with_coordinate(access, shape, dim, axis) if is_sort else access

    def sorted_count(self, op: hfusion.SortOp, reads: Sequence[Read]) -> int | None:
        """k if only the first k of each sorted row are read, -k if only the last k; else None."""
        shape, firsts, lasts = self.shapes.of(op.source), list[Size](), list[Size]()
        for read in reads:
            try:
                at = flatten(regroup(read.access, shape)[-1])
            except Unprovable:
                return None
            if not all(isinstance(stride, int) for _, stride in at.terms):
                return None
            spans = [(axis.size - 1, stride) for axis, stride in at.terms]
            firsts.append(at.offset + 1 + sum(n * s for n, s in spans if is_nonnegative(s)))
            lasts.append(
                shape[-1] - at.offset - sum(n * s for n, s in spans if not is_nonnegative(s))
            )
        options = [
            sign * max(n for n in counts if isinstance(n, int))
            for sign, counts in ((1, firsts), (-1, lasts))
            if counts and all(isinstance(n, int) and 0 < n != shape[-1] for n in counts)
        ]
        return min(options, key=abs, default=None)


_CHECKED = ("error", "wrap")


def _along(axis: Axis) -> Affine:
    return Affine(0, ((axis, 1),))


def reduces_in_blocks(op: Operation) -> bool:
    """Whether the vector unit does this reduction along any axis of a block."""
    element = element_of(op.results[0].type)
    is_plain = isinstance(op, linalg.ReduceOp) and op.combiner in _IN_BLOCKS
    return is_plain and (element.is_float or element == I32)


def _fits_block(op: Operation, read: Read, count: Size) -> bool:
    """Whether the kernel could hold the axes that it reduces already, together with the op's."""
    kernel = read.kernel.current
    rest = kernel.axes_outside(read.index)
    held = {*kernel.reduced, *rest}
    size = product(axis.size for axis in held) * (1 if rest else count)
    is_mixed = kernel.is_block or kernel.reduced not in ([], rest)
    is_whole = not rest or product(axis.size for axis in rest) == count
    is_small = isinstance(size, int) or len(held) < len(kernel.axes)  # Or else there is no batch.
    return (
        all((reduces_in_blocks(op), is_mixed, is_whole, is_small))
        and value_at(size, 1) <= MOST_IN_BLOCK
        and not any(axis.direction or axis.collides for axis in kernel.axes)
    )


def _is_row(axes: list[Axis], count: Size, direction: int) -> bool:
    """Whether `axes` is a single axis of `count` elements that can be walked in `direction`."""
    axis = axes[0]
    is_free = not (axis.collides or isinstance(axis, IndirectAxis)) and axis.direction in (
        0,
        direction,
    )
    return len(axes) == 1 and axis.size == count and is_free


def _keeps_indices(op: Operation) -> bool:
    if isinstance(op, hfusion.CastOp | hfusion.LoadOp | ConversionOp):
        return {element_of(value.type) for value in (op.ins[0], *op.results)} <= {I32, I64}
    return pattern_of(op) is Pattern.VIEW and not isinstance(op, hfusion.ArangeOp | linalg.FillOp)
