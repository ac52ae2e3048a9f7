"""How the host cuts a call on Ascend into tiles, and shares them among the cores.

This is the one statement of it. `explain` runs it, and `scripts/update_ascend_tiling.py` translates
it to the second half of `hfusion_split.h`. So it keeps to what that script takes: integers that are
not negative, `if`, `while`, and comments as docstrings.
"""

from dataclasses import dataclass
from typing import NamedTuple

from hfusion_py.numerics.counts import ceil_div

LINE_BLOCKS = 16
"""Cores that touch one line of global memory wait for each other."""
FEW_CORES = 16
"""It takes about this many to keep global memory busy."""
WINDOW = 2048
"""The most elements of its destination that a scatter holds at a time."""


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


def cores_for(grid: TileGrid, most: TileLimits, cores: int) -> int:
    """Starting n cores takes n units of time and the work w / n, so the best n is the root of w."""
    short_rows = grid.elements // max(grid.columns, 1) // 32
    work = grid.elements // most.core_elements + 2 * grid.tiles * grid.steps + short_rows
    count = min(cores, FEW_CORES)
    while count < cores and count * count < work:
        count += 1
    return count


def split_into_tiles(space: Space, most: TileLimits, cores: int) -> TileGrid:
    """Takes the largest tiles that fit, and shrinks them until each core has as many as any."""
    rows = max(min(space.rows, most.rows), 1)
    columns = max(min(space.columns, most.columns), 1)
    if most.keeps_rows_whole:
        widest = room_beside(rows, most.row_alignment, most.column_alignment, most.elements)
        columns = min(columns, widest)
    else:
        tallest = room_beside(columns, most.column_alignment, most.row_alignment, most.elements)
        rows = min(rows, tallest)
    grid = grid_of(space, rows, columns)
    wanted = cores_for(grid, most, cores)
    if grid.elements > 0:
        even = ceil_div(grid.tiles, wanted) * wanted
        grid = refined(grid, space, most, False, min(even, grid.elements // most.least_elements))
    grid.cores = min(ceil_div(grid.tiles, max(grid.tiles // wanted, 1)), cores)
    return grid


def split_with_sums(space: Space, most: TileLimits, cores: int) -> TileGrid:
    """For a kernel that sums columns: a second phase adds the cores' sums."""
    grid = split_into_tiles(space, most, cores)
    grid.phases = 1 + min(grid.cores, 1)
    return grid


def split_into_parts(space: Space, most: TileLimits, limits: PartLimits, cores: int) -> TileGrid:
    """The parts and their steps do not depend on `cores`, so the order of a sum does not."""
    grid = split_into_tiles(space, most, limits.most)
    work = grid.elements // max(grid.tiles, 1) // most.least_elements
    parts = min(cores_for(grid, most, limits.most) // max(grid.tiles, 1), work)
    if parts < 2 or (limits.phases > 1 and work - work // parts < limits.least_saving):
        return split_into_tiles(space, most, cores)
    grid = refined(grid, space, most, True, ceil_div(grid.steps, parts) * parts)
    grid.parts = min(parts, grid.steps)
    if grid.parts > 1:
        grid.phases = limits.phases
    grid.cores = min(grid.tiles * grid.parts, cores)
    return grid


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
