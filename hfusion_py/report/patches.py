"""What the taps of a halo cost, if its patch fits UB."""

from collections.abc import Callable
from math import prod
from typing import NamedTuple

from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.vec.taps import Way, coordinate_of
from hfusion_py.numerics.counts import ceil_div
from hfusion_py.targets.ascend import BLOCK_BYTES, REPEAT_BYTES
from hfusion_py.targets.tiling import TileGrid


class TapCost(NamedTuple):
    bytes: float
    """What its halo loads, over the whole kernel."""
    burst_bytes: int
    cycles: float
    """Of one read, on average."""


def cost_of(
    op: ascend.TapOp,
    kernel: ascend.KernelOp,
    grid: TileGrid,
    value: Callable[[vec.Index], int],
    call_cycles: float,
) -> TapCost:
    tile, (across, down, along) = ascend.tile_in(op.source), op.lines(kernel.sizes)
    rows = ceil_div(grid.rows, grid.row_tiles) if tile.shape.has_rows else 1
    columns = ceil_div(grid.columns, grid.column_tiles) if tile.shape.has_columns else 1
    rows, columns = (rows, columns) if tile.shape.has_columns else (1, rows)
    height = down.length(rows, value, is_row=False)
    width, size = along.length(columns, value, is_row=True), tile.element.bytes
    burst = (min(width, value(along.lookup.extent)) if along.lookup else width) * size
    moved = across.length(1, value, is_row=False) * height * burst

    views = [op.view, *map(coordinate_of, op.lookups)]
    counts = [*map(value, kernel.sizes[:-2]), grid.row_tiles, grid.column_tiles]
    ways, rank = ascend.numbers(op.ways), len(counts)
    # The patch is loaded again whenever an axis moves that is not one of its taps.
    moving = [
        axis
        for axis in range(rank)
        if any(view.strides[axis] != 0 for view in views)
        and (axis >= rank - 2 or ways[axis] == Way.NONE)
    ]
    loads = max(prod(counts[axis] for axis in moving), grid.cores)
    is_dense = height > 1 and not burst % BLOCK_BYTES
    stride = value(down.step) * (value(down.lookup.stride) if down.lookup else 1)
    burst *= height if is_dense and width * size == burst and not stride % width else 1

    step, reach = value(along.step), along.length(1, value, is_row=True) - 1
    repeats = rows * ceil_div(((columns - 1) * step + 1 + reach // 2) * size, REPEAT_BYTES)
    if step > 1 or reach:
        cycles = call_cycles + 2 * repeats * (1 if step > 1 else 1 - 0.5 / (reach + 1))
    else:
        is_alike = down.length(2, value, is_row=False) == down.length(1, value, is_row=False) + 1
        cycles = 0 if op.may_alias and (rows == 1 or is_alike) else call_cycles + repeats
    return TapCost(moved * loads, burst, cycles)
