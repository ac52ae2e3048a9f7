"""An Ascend kernel's cores, DMA bursts and time, worked out from its `ascend` ops and its sizes.

The costs are the profiler's. Every step is taken to be the average one.
"""

from collections.abc import Callable, Iterator, Mapping
from math import prod
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.stages import Axes, moving_axes
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend import Condition
from hfusion_py.dialect.locations import location_of
from hfusion_py.errors import Location
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.report.indexed import IndexedCosts
from hfusion_py.report.patches import cost_of
from hfusion_py.simulator.profile import FEW_BURSTS, TINY_BURST_BYTES
from hfusion_py.simulator.timeline import Span
from hfusion_py.simulator.timing import TIMINGS, Timing
from hfusion_py.targets.ascend import REPEAT_BYTES
from hfusion_py.targets.tiling import TileGrid, lay_out

Values = Callable[[vec.Index], int]
"""Gives each size and stride of a kernel."""
_SECTOR_BYTES = 128
_DRAWN_STEPS = 12
_TABLE_CYCLES = 700
"""About what it takes to make the offsets of a box view."""


class Estimate(NamedTuple):
    cores: int
    microseconds: float
    tiny_bursts: list[tuple[Location | None, str]]
    timeline: list[Span]


def estimate(kernel: ascend.KernelOp, value: Values, shares_launch: bool) -> Estimate:
    timing, sizes = TIMINGS[ascend.chip_of(kernel).modelled_as], list(map(value, kernel.sizes))
    if not prod(sizes):
        return Estimate(0, 0, [], [])
    grid = kernel.grid(value)
    indexed = IndexedCosts(kernel, grid, value, timing)
    launch = timing.launch_us + timing.launch_us_per_core * grid.cores
    launches = (grid.phases - shares_launch) * launch - timing.launch_us_per_core * grid.idle_last
    if kernel.routine:
        cycles = indexed.of_routine(kernel.routine) if grid.cores else 0
        return Estimate(grid.cores, launches + cycles / timing.cycles_per_us, [], [])
    steps = indexed.own_tiles() * ceil_div(grid.steps, grid.parts)
    ops = list(_running(kernel, grid))
    transfers = [op for op in ops if isinstance(op, ascend.TransferOp)]
    moved: dict[ascend.AddressOp, int] = {op: _bytes(op, sizes, value) for op in transfers}
    layouts = _layouts(kernel, value)
    bursts: dict[ascend.AddressOp, int] = {
        op: layouts[op.box_view].run * _element_bytes(op, value)
        if op.box_view
        else _burst_bytes(op, kernel, grid, value)
        for op in transfers
    }
    call_cycles, cycles = timing.vector_call_cycles, 0.0
    halos: dict[SSAValue, ascend.TapOp] = {}
    for tap in (op for op in ops if isinstance(op, ascend.TapOp)):
        first, cost = (
            halos.setdefault(tap.halo, tap),
            cost_of(tap, kernel, grid, value, call_cycles),
        )
        moved[first], bursts[first] = round(cost.bytes), cost.burst_bytes
        cycles += cost.cycles * _share_of_steps(tap, grid)
    fits_l2 = sum(moved.values()) <= timing.l2_bytes
    copied: set[SSAValue] = {view.result for view, layout in layouts.items() if layout.is_in_order}
    cycles += _TABLE_CYCLES * (len(layouts) - len(copied)) / steps
    cycles += sum(_cycles(op, indexed, copied) * _share_of_steps(op, grid) for op in ops)
    busy, from_memory = {"load": 0.0, "vector": cycles / timing.cycles_per_us, "store": 0.0}, 0.0
    for op, size in moved.items():
        count, stores = size / bursts[op] / grid.cores / steps, isinstance(op, ascend.StoreOp)
        busy["store" if stores else "load"] += indexed.dma_us(op, count, bursts[op])
        served = count * grid.cores * round_up(bursts[op], _SECTOR_BYTES)
        # Short bursts mostly find their sector in L2.
        missed = 0 if stores and fits_l2 else min(served, 4 * size / steps)
        from_memory += max(missed / timing.memory_bytes_per_us, served / timing.l2_bytes_per_us)
    busy["load"] = max(busy["load"], from_memory, indexed.addressing_us())
    # A patch is loaded once for all the steps of its tile.
    joined = grid.steps if halos and kernel.reduced_shape is vec.Shape.FULL else 1
    busy = {pipe: each * joined for pipe, each in busy.items()}
    timeline, time = _overlap(busy, steps // joined, kernel.tiling.depth.data, timing)
    tiny = [
        (location_of(op), f"the {_noun(op)} moves {size} bytes at a time")
        for op, size in bursts.items()
        if size < TINY_BURST_BYTES and moved[op] > FEW_BURSTS * grid.cores * size
    ]
    return Estimate(grid.cores, launches + time, tiny, timeline)


class _Runs(NamedTuple):
    run: int
    """The elements that one burst moves."""
    is_in_order: bool
    """Whether the runs lie as the tile does, so that they need no Gather."""


def _layouts(kernel: ascend.KernelOp, value: Values) -> dict[ascend.BoxViewOp, _Runs]:
    if not kernel.box_views:
        return {}
    found, (_, box, accesses) = {}, kernel.box_grid(value)
    for view, access in zip(kernel.box_views, accesses, strict=True):
        layout = lay_out(box, access)
        axes = layout.order[: layout.run_axes]
        run = 1 + sum((box.extents[axis] - 1) * abs(access.strides[axis]) for axis in axes)
        tiled = [axis for axis in reversed(range(box.row_axes, box.rank)) if box.extents[axis] > 1]
        is_dense = run == prod(box.extents[box.row_axes :]) and axes == tiled
        found[view] = _Runs(run, is_dense and min(access.strides) >= 0)
    return found


def _running(around: ascend.RegionOp, grid: TileGrid) -> Iterator[Operation]:
    """The ops that run on this grid. If it is not split, those under a SPLIT condition do not."""
    for op in around.body.ops:
        yield op
        is_for_parts = isinstance(op, ascend.IfOp) and op.condition.data is Condition.SPLIT
        if isinstance(op, ascend.RegionOp) and (grid.parts > 1 or not is_for_parts):
            yield from _running(op, grid)


def _share_of_steps(op: Operation, grid: TileGrid) -> float:
    """An op outside the sweeps runs once for all the steps of a tile."""
    is_in_sweep = isinstance(op, ascend.AscendOp) and op.enclosing(ascend.StepsOp)
    return 1 if is_in_sweep else grid.parts / max(grid.steps, 1)


def _noun(op: ascend.AddressOp) -> str:
    if not isinstance(op, ascend.TransferOp):
        return "load"
    plain, indexed = ("load", "gather") if isinstance(op, ascend.LoadOp) else ("store", "scatter")
    return indexed if op.indexed else plain


def _axes_of(op: object) -> Axes:
    """The axes along which an address or a scalar varies."""
    own = moving_axes(op.view) if isinstance(op, ascend.AddressOp) else Axes()
    operands = op.operands if isinstance(op, Operation) else list[SSAValue]()
    return own.union(*(_axes_of(x.owner) for x in operands if isinstance(x.type, vec.TileType)))


def _element_bytes(op: ascend.TransferOp, value: Values) -> int:
    """The bytes moved for each element, including its neighbours in an interleaved tile."""
    tile = ascend.tile_in(op.tensor)
    is_span = tile.packing is vec.Packing.INTERLEAVED
    return tile.element.bytes * (value(op.view.strides[-1]) if is_span else 1)


def _bytes(op: ascend.TransferOp, sizes: list[int], value: Values) -> int:
    """The bytes that `op` moves over the whole kernel, counting each element once."""
    extents = {axis: sizes[axis] for axis in _axes_of(op)}
    if view := op.box_view:
        axes = zip(view.box.sizes, view.box.strides, strict=True)
        extents = dict(enumerate(value(size) for size, stride in axes if stride != 0))
    for axis in -2, -1:
        for window in op.windows_along(axis):
            extents[len(sizes) + axis] = min(sizes[axis], value(window.extent))
    return prod(extents.values()) * _element_bytes(op, value)


def _burst_bytes(
    op: ascend.TransferOp, kernel: ascend.KernelOp, grid: TileGrid, value: Values
) -> int:
    tile, size = ascend.tile_in(op.tensor), _element_bytes(op, value)
    if tile.packing is vec.Packing.BLOCKS or tile.shape is vec.Shape.SCALAR:
        return size
    if tile.packing is vec.Packing.TRANSPOSED or not tile.shape.has_columns:
        return size * grid.tile_rows
    row_stride, column_stride = map(value, op.view.strides[-2:])
    is_dense = grid.column_tiles == 1 and not grid.columns % kernel.tiling.alignment.data
    is_one_run = is_dense and not op.lookups and row_stride == grid.columns * column_stride
    return size * grid.tile_columns * (grid.tile_rows if is_one_run else 1)


def _cycles(op: Operation, indexed: IndexedCosts, copied: set[SSAValue]) -> float:
    """The cycles that `op` takes on the vector and scalar units in one step."""
    grid, timing = indexed.grid, indexed.timing
    if (cycles := indexed.of_step(op)) is not None:
        return cycles

    def lanes(shape: vec.Shape) -> int:
        return (grid.tile_rows if shape.has_rows else 1) * (
            grid.tile_columns if shape.has_columns else 1
        )

    if isinstance(op, ascend.GetOp | ascend.SetOp) and (loop := op.enclosing(ascend.LanesOp)):
        return lanes(loop.shape.data) * timing.scalar_access_cycles
    if not isinstance(op, ascend.CallOp) or op.part or not op.origin:
        return 0
    if (guard := op.enclosing(ascend.IfOp)) and guard.condition.data is Condition.FIRST_TILE:
        return 0
    types = (x.type for x in op.operands if isinstance(x.type, ascend.TensorType))
    tiles = [type.data for type in types if type.data]
    width = max(tile.element.bytes for tile in tiles)
    repeats = ceil_div(
        lanes(vec.Shape.covering(tile.shape for tile in tiles)) * width, REPEAT_BYTES
    )
    calls = 1 if op.axis is None else 6  # It folds and repeats an axis in halves.
    each = op.instruction.cycles if copied.isdisjoint(op.operands) else 1
    return repeats * each + calls * timing.vector_call_cycles


def _overlap(
    busy: Mapping[str, float], count: int, depth: int, timing: Timing
) -> tuple[list[Span], float]:
    """Simulates `count` pipelined steps. Returns the first steps' spans, and the total time."""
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
