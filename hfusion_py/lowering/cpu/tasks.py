"""Cuts a kernel's space into boxes, one for each task.

Nothing here depends on the number of threads, so neither does the order of a reduction.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from hfusion_py.analysis.loop_nest import element_bytes
from hfusion_py.lowering.cpu.collisions import Collisions
from hfusion_py.lowering.cpu.profile import KernelProfile
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.targets.cpu import MOST_LANES, SQUARE, Tuning


class TransposeBlock(NamedTuple):
    """The part of a transposed view that scratch holds at a time."""

    views: int = 0
    """How many views get such a block."""
    rows: int = 0
    columns: int = 0
    pitch: int = 0
    bytes: int = 0


def count_boxes(sizes: Sequence[int], axes: Sequence[int], extents: Sequence[int]) -> int:
    return prod(ceil_div(sizes[axis], extents[axis]) for axis in axes)


def choose_block(kernel: KernelProfile, sizes: Sequence[int], tuning: Tuning) -> TransposeBlock:
    views = kernel.distinct(kernel.transposed)
    if not views or kernel.colliding or min(sizes[-2:]) < SQUARE:
        return TransposeBlock()
    if kernel.has_product and len(kernel.reduced) > 1:  # Blocks would change its order.
        return TransposeBlock()
    columns = min(sizes[-1], tuning.block_columns)
    if kernel.reduced and len(sizes) - 2 in kernel.parallel:
        # Each row goes through all its sweeps at once, so the block must hold the whole of it.
        # It is filled outside them, and so cannot follow an outer reduced axis.
        if min(kernel.reduced) < len(sizes) - 1:
            return TransposeBlock()
        columns = sizes[-1]
    # A pitch that is a power of two would crowd a few cache sets.
    pitch, width = round_up(columns, MOST_LANES) + 16, max(map(element_bytes, views))
    fitting = 2 * tuning.task_scratch_bytes // (len(views) * pitch * width)
    rows = min(fitting, tuning.block_rows, round_up(sizes[-2], SQUARE))
    rows &= -SQUARE if rows < 2 * SQUARE else -2 * SQUARE
    return (
        TransposeBlock(len(views), rows, columns, pitch, rows * pitch * width)
        if rows
        else TransposeBlock()
    )


def choose_extents(
    kernel: KernelProfile,
    sizes: Sequence[int],
    block: TransposeBlock,
    collisions: Collisions,
    tuning: Tuning,
) -> list[int]:
    """The extent of a box along each axis."""
    extents, last = [max(size, 1) for size in sizes], len(sizes) - 1

    def cut(axes: Sequence[int], room: int) -> None:
        """Gives the axes extents whose product is about `room`, the last axis first."""
        for axis in reversed(axes):
            extent = ceil_div(extents[axis], ceil_div(extents[axis], max(room, 1)))
            if axis == last and extent < sizes[axis]:
                extent = round_up(extent, MOST_LANES)
            extents[axis] = extent
            room //= extent

    reduced, most = kernel.reduced, tuning.task_points
    parallel = [axis for axis in kernel.parallel if axis not in collisions.axes]
    if collisions.private:
        axis = min(collisions.axes)
        extents[axis] = ceil_div(extents[axis], collisions.chunks)
        extents[axis] = round_up(extents[axis], MOST_LANES if axis == last else 1)
    task = min(max(prod(sizes) // tuning.few_tasks, tuning.least_task_points), most)
    task //= prod(extents[axis] for axis in collisions.axes)
    if block.views and last - 1 in parallel:
        extents[-2:] = min(sizes[-2], block.rows), block.columns
        cut(parallel[:-2], most // (extents[-1] * extents[-2]))
    elif not reduced:
        cut(parallel, max(task, tuning.least_task_points // 8))
    else:
        terms, totals, strip = prod(sizes[axis] for axis in reduced), max(kernel.most_totals, 1), 1
        if last in parallel:
            widest = tuning.task_scratch_bytes // 8 // (len(kernel.shared) + totals)
            cut([last], max(min(block.columns or tuning.strip_columns, widest), MOST_LANES))
            strip = extents[last]
        cut([axis for axis in parallel if axis != last], task // max(terms * strip, 1))
        tiles = count_boxes(sizes, parallel, extents)
        may_split = not (kernel.has_whole_rows or collisions.axes)
        if 0 < tiles < tuning.few_tiles and terms * strip >= 2 * most and may_split:
            # Partial results take memory and are combined by one thread, so wide ones are few.
            affordable = tuning.few_tiles * tuning.strip_columns // strip // totals
            pieces = min(tuning.most_pieces, affordable) // tiles
            cut(reduced, max(ceil_div(terms, max(pieces, 1)), most // strip, MOST_LANES))
    return extents
