"""What gathers, sorts and scatters inside UB cost, in cycles of one core.

Each function follows the steps of a class in `hfusion_table.h`, `hfusion_sort.h` or
`hfusion_scatter.h`. Indices are taken to be spread evenly over their axis, and floats to hold no
NaN. The DMAs of these classes overlap nothing, so their time is counted in.
"""

from collections.abc import Callable
from math import exp, log2, prod, sqrt
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend.base import numbers
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.lowering.ascend.sorting import SORTED_RUN
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.numerics.elements import Element
from hfusion_py.simulator.timing import Timing
from hfusion_py.targets.ascend import BLOCK_BYTES
from hfusion_py.targets.tiling import WINDOW, TileGrid

_LANES, _GATHERED, _SORTED = 64, 5, 2
"""How many elements of 32 bits a plain call, a Gather and a sort take in each cycle."""
_SIEVED_ROW, _MOST_HITS = 768, 2560


class IndexedCosts(NamedTuple):
    kernel: ascend.KernelOp
    grid: TileGrid
    value: Callable[[vec.Index], int]
    timing: Timing

    def of_step(self, op: Operation) -> float | None:
        """The cycles of `op` in the average step, or None if it is an ordinary one."""
        if isinstance(op, ascend.PickOp):
            return self._pick(op)
        if isinstance(op, ascend.BoundOp):
            lanes, element = prod(self._extents(op.out)), ascend.tile_in(op.source).element
            guard = op.enclosing(ascend.IfOp)
            is_shared = guard and guard.condition.data is ascend.Condition.FIRST_TILE
            return 0 if is_shared else self._bound(lanes, element, op.mode.data)
        if not isinstance(op, ascend.CallOp) or op.instruction.header != "sort":
            return None
        named = op.named_operands
        source, kept = named["x"], named.get("z", named["y"])
        (rows, columns), element = self._extents(source), ascend.tile_in(source).element
        keep = min(self._number(kept) or columns, columns)
        if op.instruction.name == "PermuteRows":
            return self._calls(2, rows * columns) + rows * self._gather(keep, element)
        return self._sort(rows, columns, keep, element)

    def of_routine(self, op: ascend.RoutineOp) -> float:
        """The cycles of the busiest core, over all the phases."""
        return self._scatter(op) if isinstance(op, ascend.ScatterOp) else self._long_sort(op)

    def own_tiles(self) -> int:
        """The tiles of the busiest core, which takes all of them along the ordered axes."""
        turns = self._turns()
        return ceil_div(self.grid.tiles * self.grid.parts // turns, self.grid.cores) * turns

    def dma_us(self, op: ascend.AddressOp, bursts: float, burst_bytes: int) -> float:
        """For a transfer of so many bursts in the average step, were all cores at work."""
        timing, grid = self.timing, self.grid
        bursts *= max(grid.cores * self._turns() / (grid.tiles * grid.parts), 1)
        calls = max(bursts, 1) if op.enclosing(ascend.LanesOp) else 1
        waits = isinstance(op, ascend.StoreOp) and bool(op.collides)
        return calls * (
            timing.dma_us(bursts / calls, burst_bytes) + waits * timing.store_latency_us
        )

    def addressing_us(self) -> float:
        """What the scalar unit spends on indices, for each step that is its core's own."""
        reads, (loop,) = 0.0, self.kernel.find(ascend.TilesOp)
        for op in self.kernel.find(ascend.ReadOp):
            if lanes := op.enclosing(ascend.LanesOp):
                reads += prod(self._extents_of(lanes.shape.data))
            else:
                reads += self.grid.cores if loop.all_cores and op.parent is loop.body.block else 1
        written, loads = self.kernel.written(), self.kernel.find(ascend.LoadOp)
        waits = any(op.array in written and op.lookups for op in loads)  # For a row to combine.
        reading = reads * self.timing.scalar_access_cycles / self.timing.cycles_per_us
        return reading + waits * self.timing.load_latency_us

    def _turns(self) -> int:
        (loop,) = self.kernel.find(ascend.TilesOp)
        return 1 if loop.all_cores else prod(map(self._tiles_along, numbers(loop.ordered)))

    def _tiles_along(self, axis: int) -> int:
        tiled = self.grid.row_tiles, self.grid.column_tiles
        return [*map(self.value, self.kernel.sizes[:-2]), *tiled][axis]

    def _extents(self, tensor: SSAValue) -> tuple[int, int]:
        return self._extents_of(ascend.tile_in(tensor).shape)

    def _extents_of(self, shape: vec.Shape) -> tuple[int, int]:
        grid = self.grid
        rows = ceil_div(grid.rows, grid.row_tiles) if shape.has_rows else 1
        return rows, ceil_div(grid.columns, grid.column_tiles) if shape.has_columns else 1

    def _number(self, scalar: SSAValue) -> int | None:
        if isinstance(op := scalar.owner, vec.ConstantOp):
            return int(op.array)
        return self.value(op.view.offset) if isinstance(op, ascend.PositionOp) else None

    def _calls(self, count: float, lanes: float) -> float:
        return count * (self.timing.vector_call_cycles + lanes / _LANES)

    def _gather(self, lanes: float, element: Element) -> float:
        words, steps = {1: (1, 9), 8: (2, 6)}.get(element.bytes, (1, 0))
        return self._calls(1, 0) + words * lanes / _GATHERED + self._calls(steps, lanes)

    def _dma(self, bursts: float, burst_bytes: float, calls: float = 1) -> float:
        """From the start of some loads until their data is there. The other cores load too."""
        timing = self.timing
        own = calls * timing.dma_us(bursts, burst_bytes)
        shared = self.grid.cores * calls * bursts * burst_bytes / timing.l2_bytes_per_us
        return (max(own, shared) + timing.load_latency_us) * timing.cycles_per_us

    def _bound(self, lanes: int, element: Element, mode: str) -> float:
        steps = {"keep": 4, "error": 7, "wrap": 10}[mode]
        return self._calls(steps, lanes) + self._calls(element.bytes == 8, 2 * lanes)

    def _pick(self, op: ascend.PickOp) -> float:
        (rows, columns), element = self._extents(op.out), buffer_element(op.array)
        size, lanes, extent = element.bytes, rows * columns, self.value(op.lookups[0].extent)
        block, width = BLOCK_BYTES // size, 1 if op.view.strides[-1] == 0 else columns
        room = op.room // round_up(width, block)
        room = op.room // width // block * block if op.counts_along else room
        length = max(min(extent, room - 1), 1)
        lines, line = (width, length) if op.counts_along else (length, width)
        fitting = op.room // round_up(line + op.counts_along, block) // lines
        group = min(rows, max(fitting, 1)) if op.is_by_row else rows
        pieces, groups, tables = (
            ceil_div(extent, length),
            ceil_div(rows, group),
            (rows if op.is_by_row else 1),
        )
        search = self._calls(12, lanes / 4) * (pieces > 1)
        loading = pieces * groups * self._dma(tables * lines / groups, line * size)
        each = lanes * self.timing.dma_call_cycles
        if loading + pieces * lanes / 3 > each + self._dma(1, 0):
            return search + self._dma(1, 0, lanes) + self._calls(10, lanes) + lanes / _GATHERED
        if pieces * groups == 1:
            loading *= 0 if op.again else self._share_with_new_table(op)
        indices = lanes if ascend.tile_in(op.index_tiles[0]).shape.has_rows else columns
        steps = 1 + (width > 1) + 6 * (pieces > 1)
        offsets = self._calls(groups * (steps + 3 * (width > 1)), 0) + steps * indices / _LANES
        by_row = self._calls(min(rows - 1, 5 if columns < 256 else rows), 0)
        by_row *= op.is_by_row or indices < lanes
        return search + loading + pieces * (offsets + by_row + self._gather(lanes, element))

    def _share_with_new_table(self, op: ascend.PickOp) -> float:
        """A table serves the tiles that follow along the axes in which its place is the same."""
        (loop,), run = self.kernel.find(ascend.TilesOp), 1
        for axis in reversed([*numbers(loop.axes), *self.kernel.reduced]):
            if len(op.lookups) > 1 or (op.view.strides[axis] != 0 and self._tiles_along(axis) > 1):
                break
            run *= self._tiles_along(axis)
        own = ceil_div(self.grid.tiles * self.grid.steps, self.grid.cores)
        return min(1 / run + (1 - 1 / run) / own, 1)

    def _records(self, rows: int, count: int, keep: int) -> float:
        """`SortRecords`."""
        cycles, run = self._calls(1, 0) + rows * count / _SORTED, SORTED_RUN
        while run < count:
            whole, rest = divmod(count, run)
            if keep + 11 < run:
                merged, calls = whole * keep + min(rest, keep), rows * ceil_div(count, 4 * run)
            else:
                merged, calls = count, rows * (1 + (count > 4 * run)) if count % (4 * run) else 1
            cycles += self._calls(calls, 0) + rows * merged / _SORTED
            run *= 4
        return cycles

    def _sort(self, rows: int, columns: int, keep: int, element: Element) -> float:
        """`RowSorter`."""
        pitch, groups = round_up(columns, SORTED_RUN), round_up(2 * keep, SORTED_RUN)
        lanes, digits = rows * pitch, 1 if element.is_float else max(element.bytes // 2, 1)
        cycles = self._calls(7 + 3 * (rows > 1), lanes) + self._calls(8, 0)
        if digits > 1:
            lower = self._records(rows, pitch, pitch) + self._calls(10, lanes) + lanes / _GATHERED
            cycles += (digits - 1) * lower
        elif pitch >= max(4 * groups, _SIEVED_ROW):
            left = self._records(1, round_up(keep + keep // 2, SORTED_RUN), keep)
            sieve = self._calls(6, pitch) + self._calls(4, 0) + self._records(1, groups, keep)
            return cycles + rows * (sieve + left)
        if keep >= columns or pitch <= 4 * SORTED_RUN:
            return cycles + self._records(rows, pitch, pitch) + self._calls(1, 2 * lanes)
        return cycles + self._records(rows, pitch, keep) + self._calls(rows, 2 * keep)

    def _long_sort(self, op: ascend.RoutineOp) -> float:
        """`LongSorter`."""
        grid, element, keep = self.grid, buffer_element(op.arrays[0]), self.value(op.numbers[2])
        piece, store = grid.tile_columns, self.timing.store_latency_us * self.timing.cycles_per_us

        def permuted(count: int) -> float:
            return self._gather(count, element) + count / _GATHERED + self._calls(3, count)

        def stream(count: int, kept: int) -> float:
            steps = 1 if count <= piece else ceil_div(count - kept, piece - kept)
            each = min(ceil_div(count, steps) + kept * (steps > 1), piece)
            kept = min(kept, each)
            first = later = self._sort(1, each, kept, element)
            if element.is_float:  # Few of a later piece beat the best so far.
                later = self._calls(8, each / 2) + self._sort(1, 2 * kept, kept, element)
            step = self._dma(1, each * element.bytes) + self._calls(6, each / 4) + permuted(kept)
            return first + (steps - 1) * later + steps * step + store

        tasks = ceil_div(grid.rows * grid.parts, grid.cores)
        if 2 * keep <= piece:
            kept = round_up(keep, SORTED_RUN)
            joining = ceil_div(grid.rows, grid.cores) * stream(grid.parts * kept, kept)
            return tasks * stream(ceil_div(grid.columns, grid.parts), kept) + (
                joining * (grid.phases > 1)
            )
        length = min(grid.columns, piece)
        merge = self._calls(14, length) + 2 * length / _SORTED
        if not element.is_float and element.bytes > 2:
            merge = self._sort(1, length, length, element)
        merge += 4 * log2(grid.columns) * self.timing.scalar_access_cycles + permuted(length)
        merge += 2 * self._dma(1, 4 * length) + store + 8 * length / _LANES
        return tasks * (stream(length, length) + (grid.phases - 1) * merge)

    def _scatter(self, op: ascend.ScatterOp) -> float:
        """`Scatterer`. A core goes through all the updates once for each run of its windows."""
        grid, element, index = self.grid, buffer_element(op.dest), buffer_element(op.indices)
        count, width, along = self.value(op.axes[1][0]), grid.tile_rows, op.counts_along
        own = ceil_div(grid.tiles, grid.cores)
        runs = min(1 + (own - 1) / grid.column_tiles + (1 < own < grid.column_tiles) / 2, own)
        runs = own if grid.column_tiles == 1 else runs
        chunks = ceil_div(count * width, op.piece.data)
        lanes, windows = ceil_div(count, chunks) * width, own / runs
        lines, line = (width, lanes / width) if along else (lanes / width, width)
        chunk = self._dma(lines, line * index.bytes) + self._bound(lanes, index, op.mode.data)
        chunk += max(
            self._calls(14, lanes) + self._calls(8, 0), self._dma(lines, line * element.bytes)
        )
        places, hits = min(WINDOW, width * grid.tile_columns), lanes / grid.column_tiles
        sieve = self._calls(5, lanes)
        if op.slow or hits * 100 <= 1500 + places + lanes / 10 * (windows > 1):
            return (
                runs
                * chunks
                * (chunk + 2 * sieve + self._each(op, hits * windows, places * windows))
            )
        lines, line = (width, places / width) if along else (places / width, width)
        window = self._dma(lines, line * element.bytes)
        pairs = ceil_div(count, chunks) * grid.tile_columns
        if not along and element.bytes in (2, 4) and pairs * (66 + width / 12) < 1500 + 3 * places:
            window += self._calls(pairs * (3 + bool(op.combiner)), width * 0.8) + self._calls(
                3, places
            )
            return runs * chunks * (chunk + windows * window)
        slices = ceil_div(lanes, _MOST_HITS) if hits > _MOST_HITS else 1
        hits /= slices
        merged, sorted = hits + places, round_up(round(hits), SORTED_RUN)
        work = 1.4 * sieve / slices + self._records(1, sorted, sorted) + self._calls(8, merged)
        work += merged / _SORTED
        if op.combiner:
            rounds = hits / places + 3 * sqrt(hits / places) + 2
            work += self._calls(14, places) + merged / _GATHERED
            work += rounds * (self._calls(3, places) + self._gather(places, element))
        else:
            work += self._calls(5, places) + places / _GATHERED + self._gather(places, element)
        return runs * chunks * (chunk + windows * slices * max(work, window))

    def _each(self, op: ascend.ScatterOp, hits: float, places: float) -> float:
        """`Scatterer::ApplyEach`, which takes 64 places at a time."""
        timing, touched = self.timing, places * (1 - exp(-hits / places))
        reads = hits + 3 * touched + (2 * hits - touched) * bool(op.combiner)
        waits = timing.store_latency_us + timing.load_latency_us * bool(op.combiner)
        cycles = reads * timing.scalar_access_cycles + touched * timing.dma_call_cycles
        cycles += ceil_div(round(touched), 64) * waits * timing.cycles_per_us
        return cycles + self._records(1, round_up(round(hits), SORTED_RUN), round(hits))
