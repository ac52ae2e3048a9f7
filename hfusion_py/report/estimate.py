"""An Ascend kernel's cores, DMA bursts and time, worked out from its sizes without running it.

The costs are the profiler's. Every step is taken to be the average one.
"""

from collections.abc import Callable, Mapping
from math import prod
from typing import NamedTuple

from xdsl.ir import Operation

from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.errors import Location
from hfusion_py.lowering.ascend import split, steps
from hfusion_py.lowering.ascend.tiles import Geometry, tile_of
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.simulator.profile import FEW_BURSTS, TINY_BURST_BYTES
from hfusion_py.simulator.timeline import Span
from hfusion_py.simulator.timing import TIMINGS, Timing
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import BLOCK_BYTES, REPEAT_BYTES, SPLIT_BYTES

_SECTOR_BYTES = 128
_DRAWN_STEPS = 12
_SCALAR_ACCESSES = 3
"""For each lane of a scalar loop."""


class Estimate(NamedTuple):
    cores: int
    microseconds: float
    tiny_bursts: list[tuple[Location | None, str]]
    timeline: list[Span]


class _Grid(NamedTuple):
    rows: int
    columns: int
    """Of a tile."""
    is_dense: bool
    """Whether a tile has whole rows, and no padding between them."""
    cores: int
    steps: int
    """Of the busiest core, in one sweep."""
    launches: int


def fits(kernel: vec.KernelOp, sizes: list[int]) -> bool:
    """Whether the host may choose this variant: a resident one must hold its reduced axes."""
    tile, last = tile_of(kernel), len(kernel.sizes) - 1
    limits = {last - 1: tile.rows, last: tile.columns}
    held = (sizes[axis] <= limits.get(axis, 1) for axis in kernel.reduced)
    return not kernel.is_resident or all(held)


def estimate(
    kernel: vec.KernelOp,
    target: AscendTarget,
    value: Callable[[vec.Index], int],
    moved: Mapping[vec.MemoryOp, int],
    shares_launch: bool,
) -> Estimate:
    """`value` gives each size and stride, and `moved` the bytes of each load and store."""
    timing, sizes = TIMINGS[target.name], list(map(value, kernel.sizes))
    if not prod(sizes):
        return Estimate(0, 0, [], [])
    grid = _grid(kernel, target, sizes)
    bursts = {op: _burst_bytes(op, grid, value) for op in moved}
    fits_l2 = sum(moved.values()) <= timing.l2_bytes
    busy = {"load": 0.0, "vector": _vector_us(kernel, target, grid, timing), "store": 0.0}
    from_memory = 0.0
    for op, size in moved.items():
        count, stores = size / bursts[op] / grid.cores / grid.steps, isinstance(op, vec.WriteOp)
        busy["store" if stores else "load"] += timing.dma_us(count, bursts[op])
        served = count * grid.cores * round_up(bursts[op], _SECTOR_BYTES)
        # Short bursts mostly find their sector in L2.
        missed = 0 if stores and fits_l2 else min(served, 4 * size / grid.steps)
        from_memory += max(missed / timing.memory_bytes_per_us, served / timing.l2_bytes_per_us)
    busy["load"] = max(busy["load"], from_memory)
    timeline, time = _overlap(busy, grid.steps, tile_of(kernel).depth, timing)
    launch = timing.launch_us + timing.launch_us_per_core * grid.cores
    tiny = [
        (location_of(op), f"the {op.name.removeprefix('vec.')} moves {size} bytes at a time")
        for op, size in bursts.items()
        if size < TINY_BURST_BYTES and moved[op] > FEW_BURSTS * grid.cores * size
    ]
    return Estimate(grid.cores, (grid.launches - shares_launch) * launch + time, tiny, timeline)


def _grid(kernel: vec.KernelOp, target: AscendTarget, sizes: list[int]) -> _Grid:
    """What hfusion_split.h does on the host."""
    geometry, tile = Geometry(kernel, target), tile_of(kernel)
    units = geometry.row_alignment, SPLIT_BYTES // BLOCK_BYTES * geometry.alignment
    columns = min(sizes[-1], tile.columns)
    rows = min(sizes[-2], tile.rows, max(tile.elements // round_up(columns, geometry.alignment), 1))
    work = prod(sizes) // geometry.least_elements

    def count(extents: list[int], reduced: bool) -> int:
        pieces = [*sizes[:-2], *map(ceil_div, sizes[-2:], extents)]
        return prod(n for axis, n in enumerate(pieces) if (axis in kernel.reduced) == reduced)

    def refined(extents: list[int], reduced: bool, most: int, at_most: int) -> list[int]:
        extents, wanted = extents[:], min(round_up(count(extents, reduced), most), at_most)
        for at, size in enumerate(sizes[-2:]):
            if (len(sizes) - 2 + at in kernel.reduced) == reduced:
                pieces = wanted // (count(extents, reduced) // ceil_div(size, extents[at]))
                extents[at] = min(extents[at], round_up(ceil_div(size, max(pieces, 1)), units[at]))
        return extents

    extents = refined([rows, columns], False, split.MOST_PARTS, work)
    each, phases = work // count(extents, False), split.phases_of(kernel)
    parts = min(split.MOST_PARTS // count(extents, False), each) * (
        split.SPLIT in kernel.attributes
    )
    if parts < 2 or (phases > 1 and each - each // parts < split.LEAST_SAVING):
        extents, parts = refined([rows, columns], False, target.cores, work), 1
    else:
        extents = refined(extents, True, parts, prod(sizes))
    parts = min(parts, count(extents, True))
    tiles = count(extents, False) * parts
    per_core = ceil_div(tiles, target.cores) * ceil_div(count(extents, True), parts)
    rows, columns = extents
    launches, is_dense = (
        phases if parts > 1 else 1,
        columns == sizes[-1] and not columns % geometry.alignment,
    )
    return _Grid(rows, columns, is_dense, min(tiles, target.cores), per_core, launches)


def _tiles(op: Operation) -> list[vec.TileType]:
    return [one for one in (*op.result_types, *op.operand_types) if isinstance(one, vec.TileType)]


def _burst_bytes(op: vec.MemoryOp, grid: _Grid, value: Callable[[vec.Index], int]) -> int:
    tile, size = _tiles(op)[0], buffer_element(op.buffer).bytes
    if tile.packing is vec.Packing.BLOCKS or tile.shape is vec.Shape.SCALAR:
        return size
    if tile.packing is vec.Packing.TRANSPOSED or not tile.shape.has_columns:
        return size * grid.rows
    row_stride, column_stride = map(value, op.view.strides[-2:])
    is_one_run = grid.is_dense and not op.index_tiles and row_stride == grid.columns * column_stride
    return size * grid.columns * (grid.rows if is_one_run else 1)


def _vector_us(kernel: vec.KernelOp, target: AscendTarget, grid: _Grid, timing: Timing) -> float:
    cycles = 0.0
    for op in kernel.body_ops():
        if not isinstance(op, vec.TileOp) or steps.SHARED in op.attributes:
            continue
        shape = vec.Shape.covering(tile.shape for tile in _tiles(op))
        lanes = grid.rows**shape.has_rows * grid.columns**shape.has_columns
        if steps.SCALAR_LOOP in op.attributes:
            cycles += lanes * _SCALAR_ACCESSES * timing.scalar_access_cycles
        elif call := steps.call_of(op, target):
            repeats = ceil_div(lanes * max(tile.element.bytes for tile in _tiles(op)), REPEAT_BYTES)
            cycles += repeats * call.cycles + timing.vector_call_cycles
    return cycles / timing.cycles_per_us


def _overlap(
    busy: Mapping[str, float], count: int, depth: int, timing: Timing
) -> tuple[list[Span], float]:
    """The first of `count` steps, and when the last ends. A queue has `depth` buffers."""
    spans: list[Span] = []
    ends: dict[str, list[float]] = {pipe: [0.0] * depth for pipe in busy}
    loaded, computed, stored = ends["load"], ends["vector"], ends["store"]

    def run(pipe: str, *after: float) -> None:
        start = max(ends[pipe][-1], *after)
        ends[pipe].append(start + busy[pipe])
        if busy[pipe]:
            spans.append(Span(pipe, f"tile {len(ends[pipe]) - depth}", start, ends[pipe][-1]))

    for _ in range(min(count, _DRAWN_STEPS)):
        run("load", computed[-depth])
        run("vector", loaded[-1] + timing.load_latency_us, stored[-depth])
        run("store", computed[-1])
    rest = (count - _DRAWN_STEPS) * (stored[-1] - stored[-3]) / 2 if count > _DRAWN_STEPS else 0
    return spans, stored[-1] + rest + timing.store_latency_us
