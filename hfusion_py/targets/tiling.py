"""How the host cuts a call on Ascend into tiles, and shares them among the cores.

This is the one statement of it. `explain` runs it, and `scripts/update_ascend_tiling.py` translates
it to the second half of `hfusion_split.h`. So it keeps to what that script takes: integers that are
not negative where they are divided, lists of one for each axis, `if`, `while`, `for` over a range,
and comments as docstrings.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from hfusion_py.numerics.counts import ceil_div

LINE_BLOCKS = 16
"""Cores that touch one line of global memory wait for each other."""
FEW_CORES = 16
"""It takes about this many to keep global memory busy."""
LAUNCH_STARTS = 8
"""A launch takes as long as starting this many cores in it."""
SHARES = 64
"""Columns that are swept down are cut for so many cores, whatever the device has."""
WINDOW = 2048
"""The most elements of its destination that a scatter holds at a time."""
MOST_AXES: int = 6
"""Of a box. As in `hfusion_grid.h`."""


def _zeros() -> list[int]:
    return [0] * MOST_AXES


@dataclass
class TileGrid:
    """As in `hfusion_grid.h`."""

    rows: int
    columns: int
    tile_rows: int
    tile_columns: int
    row_tiles: int = 0
    column_tiles: int = 0
    tiles: int = 0
    steps: int = 0
    parts: int = 0
    phases: int = 0
    elements: int = 0
    cores: int = 0
    idle_last: int = 0


@dataclass
class BoxGrid:
    """As in `hfusion_grid.h`."""

    rank: int
    row_axes: int
    sizes: list[int] = field(default_factory=_zeros)
    extents: list[int] = field(default_factory=_zeros)


@dataclass
class BoxLayout:
    """As in `hfusion_grid.h`."""

    strides: list[int] = field(default_factory=_zeros)
    order: list[int] = field(default_factory=_zeros)
    steps: list[int] = field(default_factory=_zeros)
    axes: int = 0
    run_axes: int = 0
    lanes: int = 0


class BoxAccess(NamedTuple):
    """How an array lies in a box, and the room that its runs have in UB."""

    strides: list[int]
    block_lanes: int
    most_lanes: int
    reads_gaps: bool


class Space(NamedTuple):
    """The two tiled axes, and the products of the sizes of the others."""

    rows: int
    columns: int
    parallel_loops: int
    reduced_loops: int
    reduces_rows: bool
    reduces_columns: bool


class TileLimits(NamedTuple):
    """What a kernel's buffers hold. Extents are padded to the alignments."""

    elements: int
    rows: int
    columns: int
    row_alignment: int
    column_alignment: int
    keeps_rows_whole: bool
    least_elements: int
    """Fewer are not worth starting a core for."""
    core_elements: int
    """So many take a core about as long as its start delays a launch."""


class PartLimits(NamedTuple):
    """For a kernel that can share its sweeps among the cores."""

    most: int
    """Of all the tiles together."""
    least_saving: int
    """For each core, in tiles of the least elements."""
    phases: int
    ends_in_join: bool
    """Whether the last phase has work for only the first part of each tile."""


def room_beside(other: int, other_alignment: int, alignment: int, elements: int) -> int:
    """The most lanes along one axis that fit beside `other` lanes along the other."""
    return elements // (ceil_div(other, other_alignment) * other_alignment) // alignment * alignment


def table_columns(
    columns: int, rows: int, alignment: int, room: int, extent: int, is_shared: bool
) -> int:
    """Narrows a tile until a table that grows with it fits UB, unless little of it is picked."""
    fitting = max(room // (ceil_div(extent + 1, 32) * 32) // alignment, 1) * alignment
    picks = fitting
    if is_shared:
        picks *= rows
    if 2 * picks < extent:
        return columns
    return min(columns, fitting)


def grid_of(space: Space, rows: int, columns: int) -> TileGrid:
    grid = TileGrid(space.rows, space.columns, rows, columns)
    grid.elements = space.rows * space.columns * space.parallel_loops * space.reduced_loops
    grid.row_tiles = ceil_div(space.rows, rows)
    grid.column_tiles = ceil_div(space.columns, columns)
    grid.parts = grid.phases = 1
    grid.tiles = space.parallel_loops
    grid.steps = space.reduced_loops
    if space.reduces_rows:
        grid.steps *= grid.row_tiles
    else:
        grid.tiles *= grid.row_tiles
    if space.reduces_columns:
        grid.steps *= grid.column_tiles
    else:
        grid.tiles *= grid.column_tiles
    return grid


def shortened(extent: int, size: int, pieces: int, unit: int) -> int:
    """The extent, no longer than it was, that cuts an axis evenly into at most so many pieces."""
    return min(extent, ceil_div(ceil_div(size, max(pieces, 1)), unit) * unit)


def count_of(grid: TileGrid, reduced: bool) -> int:
    if reduced:
        return grid.steps
    return grid.tiles


def refined(
    coarse: TileGrid, space: Space, most: TileLimits, reduced: bool, wanted: int
) -> TileGrid:
    """Cuts the parallel axes, or the reduced ones, finer: into up to `wanted` tiles or steps."""
    rows = coarse.tile_rows
    if space.reduces_rows == reduced:
        row_pieces = wanted // (count_of(coarse, reduced) // coarse.row_tiles)
        rows = shortened(rows, space.rows, row_pieces, most.row_alignment)
    grid = grid_of(space, rows, coarse.tile_columns)
    if space.reduces_columns == reduced:
        pieces = wanted // (count_of(grid, reduced) // grid.column_tiles)
        line = LINE_BLOCKS * most.column_alignment
        return grid_of(space, rows, shortened(grid.tile_columns, space.columns, pieces, line))
    return grid


def cores_for(grid: TileGrid, most: TileLimits, bursts: int, cores: int) -> int:
    """Starting n cores takes n units of time and the work w / n, so the best n is the root of w."""
    work = grid.elements // most.core_elements + grid.tiles * grid.steps + bursts // 32
    count = min(cores, FEW_CORES)
    while count < cores and count * count < work:
        count += 1
    return count


def busy_cores(tiles: int, wanted: int, cores: int) -> int:
    """About `wanted` cores: the fewest that take the tiles in the same number of rounds."""
    rounds = min((tiles + wanted // 4) // wanted, tiles // min(wanted, FEW_CORES))
    return ceil_div(tiles, max(max(rounds, ceil_div(tiles, cores)), 1))


def split_into_tiles(space: Space, most: TileLimits, cores: int) -> TileGrid:
    """Takes the largest tiles that fit, and shrinks them until each core has as many as any."""
    rows = max(min(space.rows, most.rows), 1)
    columns = max(min(space.columns, most.columns), 1)
    if most.keeps_rows_whole:
        widest = room_beside(rows, most.row_alignment, most.column_alignment, most.elements)
        columns = min(columns, widest)
    else:
        if space.reduces_rows and not space.reduces_columns:
            pieces = SHARES // max(space.parallel_loops, 1)
            columns = shortened(
                columns, max(space.columns, 1), pieces, LINE_BLOCKS * most.column_alignment
            )
        tallest = room_beside(columns, most.column_alignment, most.row_alignment, most.elements)
        rows = min(rows, tallest)
    grid = grid_of(space, rows, columns)
    wanted = cores_for(grid, most, grid.elements // max(grid.columns, 1), cores)
    if grid.elements > 0:
        even = ceil_div(grid.tiles, wanted) * wanted
        grid = refined(grid, space, most, False, min(even, grid.elements // most.least_elements))
    grid.cores = busy_cores(grid.tiles, wanted, cores)
    return grid


def split_with_sums(space: Space, most: TileLimits, cores: int) -> TileGrid:
    """For a kernel that sums columns: a second phase adds the cores' sums."""
    grid = split_into_tiles(space, most, cores)
    grid.phases = 1 + min(grid.cores, 1)
    return grid


def time_of(grid: TileGrid, most: TileLimits, cores: int, phases: int) -> int:
    """About how long a call takes, in units of what starting a core costs."""
    moving = grid.elements // most.least_elements // 4 // min(cores, FEW_CORES)
    return phases * (LAUNCH_STARTS + cores) + max(
        grid.elements // most.core_elements // cores, moving
    )


def parts_for(grid: TileGrid, most: TileLimits, limits: PartLimits, bursts: int) -> int:
    """Into how many parts it pays to cut the steps of each tile."""
    work = grid.elements // max(grid.tiles, 1) // most.least_elements
    parts = min(cores_for(grid, most, bursts, limits.most) // max(grid.tiles, 1), work)
    if parts < 2 or (limits.phases > 1 and work - work // parts < limits.least_saving):
        return 1
    cores = grid.tiles * parts
    if 2 * grid.tiles >= FEW_CORES and time_of(grid, most, cores, limits.phases) > time_of(
        grid, most, grid.tiles, 1
    ):
        return 1
    return parts


def with_parts(tiled: TileGrid, limits: PartLimits, parts: int, cores: int) -> TileGrid:
    grid = tiled
    grid.parts = min(parts, grid.steps)
    grid.cores = min(grid.tiles * grid.parts, cores)
    if grid.parts > 1:
        grid.phases = limits.phases
        if limits.ends_in_join and grid.cores == grid.tiles * grid.parts:
            grid.idle_last = grid.parts - 1
    return grid


def split_into_parts(space: Space, most: TileLimits, limits: PartLimits, cores: int) -> TileGrid:
    """The parts and their steps do not depend on `cores`, so the order of a sum does not."""
    grid = split_into_tiles(space, most, limits.most)
    parts = parts_for(grid, most, limits, grid.elements // max(grid.columns, 1))
    if parts == 1:
        return split_into_tiles(space, most, cores)
    grid = refined(grid, space, most, True, ceil_div(grid.steps, parts) * parts)
    return with_parts(grid, limits, parts, cores)


def with_long_tail(extent: int, size: int, unit: int, least: int) -> int:
    """The longest extent up to this one whose last tile has `least` lanes, or 0 if none has."""
    while extent >= max(least, 1):
        if (size - 1) % extent + 1 >= least:
            return extent
        extent -= unit
    return 0


def with_whole_stores(
    first: TileGrid, space: Space, most: TileLimits, least_rows: int, least_columns: int
) -> TileGrid:
    """For a DMA of whole blocks. Cores can work side by side only if each piece that they store
    fills a block, so tiles shrink until the last one does too. Failing that, one core takes all.
    """
    rows = with_long_tail(first.tile_rows, space.rows, most.row_alignment, least_rows)
    columns = with_long_tail(
        first.tile_columns, space.columns, most.column_alignment, least_columns
    )
    grid = grid_of(space, first.tile_rows, first.tile_columns)
    grid.cores = min(first.cores, 1)
    if first.elements > 0 and rows > 0 and columns > 0:
        grid = grid_of(space, rows, columns)
        grid.cores = first.cores
    return grid


def split_for_sort(rows: int, columns: int, keep: int, piece: int, cores: int) -> TileGrid:
    """For `LongSorter`. A top-k cuts few rows into parts, but not so many that joining them takes
    longer than sorting one. Any other sort has a task for each piece, and a phase for each merge.
    """
    grid = TileGrid(rows, columns, 1, piece)
    grid.tiles = rows * min(keep, 1)
    grid.steps = ceil_div(columns, piece)
    grid.parts = max(grid.steps, 1)
    grid.phases = 1
    if 2 * keep <= piece:
        parts = max(cores // max(rows, 1), 1)
        while 4 * parts < grid.steps and 8 * ((cores - 1) * rows * parts % cores) > rows * parts:
            parts += 1
        while parts > 1 and (parts > grid.steps or parts * parts * max(keep, 32) > 4 * columns):
            parts -= 1
        grid.parts = parts
        grid.phases = min(parts, 2)
    else:
        run = piece
        while run < columns:
            run *= 2
            grid.phases += 1
    grid.cores = min(grid.tiles * grid.parts, cores)
    if 2 * keep <= piece and grid.phases > 1:
        grid.idle_last = max(grid.cores - rows, 0)
    return grid


def split_for_scatter(
    loops: int, side: int, extent: int, count: int, chunk: int, lanes: int, along: bool, cores: int
) -> TileGrid:
    """For `Scatterer`: cuts the destination into windows, with rows in multiples of `lanes`.

    One chunk should hold all `count` updates of a window, and each core should have a window.
    """
    cores = min(ceil_div(loops * side * count, 64), cores)
    grid = TileGrid(side, max(extent, 1), 1, WINDOW)
    grid.parts = grid.phases = 1
    if cores == 0:
        return grid
    unit = 1
    if along:
        unit = lanes
        most = min(WINDOW // ceil_div(grid.columns, lanes), chunk // ceil_div(count, lanes))
        grid.tile_rows = max(min(most // lanes, loops * side // cores), 1)
    else:
        width = min(max(WINDOW // grid.columns, 4 * lanes), chunk // count)
        grid.tile_rows = min(max(width // lanes, 1), ceil_div(side, lanes)) * lanes
        grid.tile_columns = WINDOW // grid.tile_rows
    grid.row_tiles = ceil_div(side, grid.tile_rows)
    if not along or grid.tile_rows == 1:
        pieces = cores // (loops * grid.row_tiles)
        grid.tile_columns = shortened(grid.tile_columns, grid.columns, pieces, unit)
    grid.column_tiles = ceil_div(grid.columns, grid.tile_columns)
    grid.tiles = loops * grid.row_tiles * grid.column_tiles
    grid.cores = min(grid.tiles, cores)
    return grid


def apart(access: BoxAccess, axis: int) -> int:
    return max(access.strides[axis], -access.strides[axis])


def lay_out(box: BoxGrid, access: BoxAccess) -> BoxLayout:
    """Joins axes into a run while they lie close together. An element takes a block at most."""
    layout = BoxLayout()
    for axis in range(box.rank):
        layout.strides[axis] = access.strides[axis]
        if box.extents[axis] > 1 and access.strides[axis] != 0:
            place = layout.axes
            while place > 0 and apart(access, layout.order[place - 1]) > apart(access, axis):
                layout.order[place] = layout.order[place - 1]
                place -= 1
            layout.order[place] = axis
            layout.axes += 1
    block = access.block_lanes
    lanes = 1
    points = 1
    for at in range(layout.axes):
        axis = layout.order[at]
        stride = apart(access, axis)
        reach = min(lanes + 2 * block, points * block)
        if layout.run_axes == at and (stride == lanes or (access.reads_gaps and stride <= reach)):
            layout.run_axes += 1
            layout.steps[axis] = stride
            lanes += (box.extents[axis] - 1) * stride
        else:
            layout.steps[axis] = ceil_div(lanes, block) * block
            lanes = layout.steps[axis] * box.extents[axis]
        points *= box.extents[axis]
    layout.lanes = ceil_div(lanes, block) * block
    return layout


def box_grid_of(box: BoxGrid) -> TileGrid:
    """The rows are the axes that are reduced."""
    grid = TileGrid(1, 1, 1, 1, 1, 1)
    for axis in range(box.rank):
        if axis < box.row_axes:
            grid.rows *= box.sizes[axis]
            grid.tile_rows *= box.extents[axis]
            grid.row_tiles *= ceil_div(box.sizes[axis], box.extents[axis])
        else:
            grid.columns *= box.sizes[axis]
            grid.tile_columns *= box.extents[axis]
            grid.column_tiles *= ceil_div(box.sizes[axis], box.extents[axis])
    grid.tiles = grid.column_tiles
    grid.steps = grid.row_tiles
    grid.parts = grid.phases = 1
    grid.elements = grid.rows * grid.columns
    return grid


def resize(
    box: BoxGrid,
    accesses: Sequence[BoxAccess],
    count: int,
    most: TileLimits,
    axis: int,
    extent: int,
) -> bool:
    """Gives an axis another extent, if the tile and the runs of every access then fit."""
    before = box.extents[axis]
    box.extents[axis] = min(extent, box.sizes[axis])
    grid = box_grid_of(box)
    widest = min(room_beside(grid.tile_rows, 1, most.column_alignment, most.elements), most.columns)
    fitting = 0
    while fitting < count and lay_out(box, accesses[fitting]).lanes <= accesses[fitting].most_lanes:
        fitting += 1
    if fitting < count or grid.tile_rows > most.rows or grid.tile_columns > widest:
        box.extents[axis] = before
    return box.extents[axis] != before


def lengthen(
    box: BoxGrid,
    accesses: Sequence[BoxAccess],
    count: int,
    most: TileLimits,
    own: BoxAccess,
    by: int,
) -> bool:
    """Adds 1 / `by` to the extent of the innermost axis of `own` that can still grow."""
    whole = BoxGrid(box.rank, box.row_axes)
    for axis in range(box.rank):
        whole.extents[axis] = box.sizes[axis]
    layout = lay_out(whole, own)
    for at in range(layout.axes):
        extent = box.extents[layout.order[at]]
        if resize(box, accesses, count, most, layout.order[at], extent + ceil_div(extent, by)):
            return True
    return False


def fill_box(box: BoxGrid, accesses: Sequence[BoxAccess], count: int, most: TileLimits) -> None:
    """Grows the tile for each access in turn, so that all of them have long runs."""
    for axis in range(box.rank):
        box.extents[axis] = 1
    for axis in range(box.row_axes):
        if most.keeps_rows_whole:
            box.extents[axis] = box.sizes[axis]
    if box_grid_of(box).tile_rows > most.rows:
        for axis in range(box.row_axes):
            box.extents[axis] = 1
    by = 1
    while by <= 8:
        grown = 0
        for number in range(count):
            grown += lengthen(box, accesses, count, most, accesses[number], by)
        if grown == 0:
            by *= 8


def share_box(
    box: BoxGrid, accesses: Sequence[BoxAccess], count: int, most: TileLimits, cores: int
) -> TileGrid:
    """Shrinks the tile, from its outermost columns inwards, until each core has as many."""
    grid = box_grid_of(box)
    wanted = cores_for(grid, most, 0, cores)
    tiles = min(ceil_div(grid.tiles, wanted) * wanted, grid.elements // most.least_elements)
    tiles = min(tiles, grid.columns // most.column_alignment)
    for axis in range(box.row_axes, box.rank):
        own = ceil_div(box.sizes[axis], box.extents[axis])
        pieces = max(tiles // (box_grid_of(box).tiles // own), own)
        resize(box, accesses, count, most, axis, ceil_div(box.sizes[axis], pieces))
    grid = box_grid_of(box)
    grid.cores = busy_cores(grid.tiles, wanted, cores)
    return grid


def split_box(
    box: BoxGrid,
    accesses: Sequence[BoxAccess],
    count: int,
    most: TileLimits,
    limits: PartLimits,
    cores: int,
) -> TileGrid:
    """Sets the extents of a box that is not empty. Those of its rows do not depend on `cores`."""
    fill_box(box, accesses, count, most)
    if 2 * ceil_div(box_grid_of(box).columns, most.column_alignment) > limits.most:
        return share_box(box, accesses, count, most, cores)
    grid = share_box(box, accesses, count, most, limits.most)
    return with_parts(grid, limits, parts_for(grid, most, limits, 0), cores)
