"""Solves for the largest tile whose buffers fit UB.

No constant sets the size: `choose_tile` bisects on it, against the chip's `fast_memory`. `Geometry`
shapes a tile of a given size, and `slots.Memory` adds up its buffers.
"""

from bisect import bisect_right
from collections.abc import Iterable
from itertools import filterfalse
from math import ceil, isqrt, prod

from xdsl.dialects.builtin import IntegerAttr, UnitAttr, i64
from xdsl.ir import Operation

from hfusion_py.analysis.stages import serial_axes
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.vec import Packing
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.lowering.ascend.addresses import reach_of, turns_of
from hfusion_py.lowering.ascend.patches import Patch, halos_of
from hfusion_py.lowering.ascend.shared_transfers import has_transfer
from hfusion_py.lowering.ascend.slots import Memory, Tile
from hfusion_py.lowering.ascend.sorting import SORTED_RUN
from hfusion_py.lowering.ascend.split import SPLIT, may_split
from hfusion_py.lowering.ascend.steps import SHARED, call_of, is_scalar_loop, vector_ops
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import BLOCK_BYTES, REPEAT_BYTES, SPLIT_BYTES, TRANSPOSED_LANES

_ATTRIBUTES = ("tile_elements", "tile_rows", "tile_columns", "queue_depth")
_LANE_BY_LANE = vec.MapOp | vec.CastOp | vec.ReinterpretOp | vec.BroadcastOp | vec.CopyOp
_UNBOUNDED = 1 << 62
_LEAST_BYTES = 4 << 10
"""The least traffic for which starting another core pays."""
_CALL_CYCLES, _SCALAR_CYCLES = 22, 22
"""To start a vector call, and for each element of a scalar loop."""
_SCANNED_LANES = 64
"""A scan is quickest along rows that are padded to a multiple of this."""
_FEW_ROWS, _BOXED_ROWS = 4, 256
_SHORT_ROW = 32
"""Dynamic rows shorter than this do not fill a tile, since each row also has values of its own."""


def _alignment(kernel: vec.KernelOp) -> int:
    """The lanes that a row is padded to, so that it starts on a block in every type.

    A short static row stays unpadded if it is already aligned for every op that works row by row.
    The other ops see the tile as one flat vector.
    """

    def lanes(ops: Iterable[Operation]) -> int:
        tiles = (tile for op in ops for tile in _tiles(op) if tile.shape.has_columns)
        widths = (tile.element.bytes for tile in tiles if tile.packing is not Packing.MASK)
        return BLOCK_BYTES // min(widths, default=4)

    def is_flat(op: Operation) -> bool:
        if any(tile.packing not in (Packing.DENSE, Packing.MASK) for tile in _tiles(op)):
            return False
        if isinstance(op, vec.LoadOp | vec.StoreOp):
            return op.view.shape is not vec.Shape.FULL or op.view.strides[-2] == columns
        shapes = {tile.shape for tile in _tiles(op)} - {vec.Shape.SCALAR}
        return isinstance(op, _LANE_BY_LANE) and len(shapes) <= 1

    columns, padded = kernel.sizes[-1], lanes(vector_ops(kernel))
    if not isinstance(columns, int) or not 0 < columns < padded:
        return padded
    return padded if columns % lanes(filterfalse(is_flat, vector_ops(kernel))) else columns


def _tiles(op: Operation) -> list[vec.TileType]:
    indices = op.index_tiles if isinstance(op, vec.ViewOp) else ()
    types = [value.type for value in (*op.operands, *op.results) if value not in indices]
    return [one for one in types if isinstance(one, vec.TileType)]


class Geometry:
    """How tiles lie in a kernel's iteration space."""

    def __init__(self, kernel: vec.KernelOp, target: AscendTarget) -> None:
        tiles = [op.tile for op in kernel.body_ops() if isinstance(op, vec.TileOp)]
        transposes = any(tile.packing is Packing.TRANSPOSED for tile in tiles)
        self.alignment = max(_alignment(kernel), TRANSPOSED_LANES * transposes)
        """Rows are padded to this many lanes."""
        self.row_alignment = self.alignment if transposes else 1
        if any(isinstance(op, vec.SortOp) for op in kernel.body_ops()):
            self.alignment = SORTED_RUN
        scans = any(isinstance(op, vec.ScanOp) for op in kernel.body_ops())
        is_long = (known(kernel.sizes)[-1] or _UNBOUNDED) > _SCANNED_LANES
        if scans and is_long and not kernel.reduced_shape.has_columns:
            self.alignment = max(self.alignment, _SCANNED_LANES)
        self.granule = self.alignment * self.row_alignment
        self.reduces_rows = not kernel.reduced_shape.has_rows
        self.reduces_columns = not kernel.reduced_shape.has_columns
        self._kernel, self._target, self._resident = kernel, target, kernel.is_resident
        self._is_boxed = vec.box_in(kernel.body.block) is not None
        self._has_row_values = any(tile.shape is vec.Shape.ROW for tile in tiles)
        self._sizes = known(kernel.sizes[-2:])
        self._picks = [op for op in kernel.body_ops() if isinstance(op, vec.PickOp)]
        self._gathers = any(
            isinstance(op, vec.GatherOp) and reach_of(kernel, op).by_row
            for op in vector_ops(kernel)
        )
        self._owner = owner = turns_of(kernel).owner
        is_serial = len(kernel.sizes) - 2 in serial_axes(kernel)
        is_by_row = is_serial or (owner and vec.tile_of(owner).shape.has_rows)
        self._most_rows = 1 if is_by_row else _UNBOUNDED
        taps = [op for op, *_ in halos_of(kernel)]
        moved: list[vec.AccessOp] = [
            op for op in vector_ops(kernel) if isinstance(op, vec.MemoryOp)
        ]
        self._moved = moved = moved + taps
        full = [op for op in moved if _tiles(op)[0].shape is vec.Shape.FULL] or moved
        self.traffic = max(sum(buffer_element(op.buffer).bytes for op in full), 1)
        """Bytes of global memory that each point moves."""
        self._halo = max((Patch(op, kernel.sizes).rows_below for op in taps), default=0)
        self.least_elements = ceil_div(_LEAST_BYTES, self.traffic)

    def core_elements(self, tile: Tile) -> int:
        """The points that a core computes in the time that its start costs a launch.

        The DMA does not count, since a few cores are enough to keep global memory busy.
        """
        if self._owner:  # Indices deal the rows out unevenly, and each waits for its DMA.
            return 1
        cycles = _CALL_CYCLES / tile.elements
        for op in vector_ops(self._kernel):
            widths = [tile.element.bytes for tile in _tiles(op) if tile.shape is vec.Shape.FULL]
            if widths and is_scalar_loop(op):
                cycles += _SCALAR_CYCLES
            elif call := call_of(op, self._target):
                cycles += call.cycles * max(widths, default=0) / REPEAT_BYTES
                cycles += _CALL_CYCLES / tile.elements
        # With weights that each core loads once, only a small call gives up cores. For all others
        # the traffic then grows with the rows alone.
        if any(SHARED in op.attributes for op in self._moved):
            cycles *= 4
        return ceil(self._target.start_cycles / cycles)

    def least_stored(self) -> tuple[int, int]:
        """The fewest rows and columns with which every store fills a block, as the 310P needs."""
        least = [0, 0]
        for op in self._kernel.body_ops():
            if isinstance(op, vec.WriteOp) and has_transfer(op):
                tile = vec.tile_of(op.value)
                is_run = tile.packing in (Packing.DENSE, Packing.INTERLEAVED, Packing.REVERSED)
                if not is_run or tile.shape is vec.Shape.SCALAR:
                    return _UNBOUNDED, _UNBOUNDED
                axis = int(tile.shape.has_columns)
                least[axis] = max(least[axis], BLOCK_BYTES // tile.element.bytes)
        return least[0], least[1]

    def tile(self, elements: int, depth: int) -> Tile:
        """The largest aligned tile within `elements`, clipped to the kernel's static sizes."""
        align, row_align = self.alignment, self.row_alignment
        elements = max(elements - elements % self.granule, self.granule)
        rows, columns = (
            _UNBOUNDED if size is None else round_up(max(size, 1), unit)
            for size, unit in zip(self._sizes, (row_align, align), strict=True)
        )
        if self._is_boxed:  # The host shapes it. These limits only size what is not a full tile.
            fewest = rows if self._resident and rows != _UNBOUNDED else min(rows, _FEW_ROWS)
            rows = min(rows, elements // align, _BOXED_ROWS if self._has_row_values else rows)
            columns = min(columns, max(elements // fewest // align, 1) * align)
            return Tile(min(elements, rows * columns), rows, columns, depth)
        widest = max(self._widest(elements, rows, columns) // align, 1) * align
        if columns > widest:
            line = SPLIT_BYTES // BLOCK_BYTES * align
            # A tile that loads a table gains more from its width than from whole lines.
            unit = line if widest >= line * (4 if self._picks else 1) else align
            pieces = ceil_div(columns, widest - widest % unit)
            columns = round_up(ceil_div(columns, pieces), unit)
        # The host narrows a tile whose table grows with its width, and makes it taller.
        is_narrowed = not self.reduces_columns and any(
            op.view.strides[-1] != 0 for op in self._picks
        )
        may_be_narrow = self._sizes[1] is None or is_narrowed
        tallest = elements // (align if may_be_narrow else columns)
        if may_be_narrow and not self.reduces_rows:
            tallest = max(min(tallest, elements // _SHORT_ROW), row_align)
        rows = min(rows, tallest - tallest % row_align, self._most_rows)
        return Tile(min(elements, rows * columns), rows, columns, depth)

    def _widest(self, elements: int, rows: int, columns: int) -> int:
        widest = elements // self.row_alignment
        if self._resident and self.reduces_columns:
            return widest
        if self._halo:  # Those rows are loaded again by the next tile.
            widest = min(widest, elements // min(rows, 8 * self._halo))
        if self._resident:
            widest = widest if rows == _UNBOUNDED else elements // rows
        elif self.row_alignment > 1 and not self._gathers:  # A gather takes a DMA for each row.
            widest = min(widest, max(isqrt(elements), elements // rows))
        if self.reduces_rows and not self.reduces_columns:
            # Only the columns can be shared among the cores.
            line = SPLIT_BYTES // BLOCK_BYTES * self.alignment
            cores = self._target.cores
            share = 4 * line if columns == _UNBOUNDED else round_up(columns // cores, line)
            widest = min(widest, max(share, line, elements // rows))
        return widest

    def holds(self, tile: Tile, *, always: bool) -> bool:
        """Whether the reduced axes fit the tile: at all dynamic sizes if `always`, or at some."""
        reduced = self.reduces_rows, self.reduces_columns
        return all(
            not always if size is None else 0 < size <= limit
            for size, limit, counts in zip(self._sizes, tile[1:3], reduced, strict=True)
            if counts
        )

    def is_single(self, tile: Tile) -> bool:
        """Whether one tile covers the whole iteration space."""
        *loops, rows, columns = (
            n if isinstance(n, int) else _UNBOUNDED for n in self._kernel.sizes
        )
        return prod(loops) <= 1 and rows <= tile.rows and columns <= tile.columns


def tile_of(kernel: vec.KernelOp) -> Tile:
    if (tile := _stated_tile(kernel)) is None:
        raise error_at(kernel, "this kernel has no tile yet", "run vec-tile")
    return tile


def _stated_tile(kernel: vec.KernelOp) -> Tile | None:
    numbers = [kernel.attributes.get(name) for name in _ATTRIBUTES]
    values = [number.value.data for number in numbers if isinstance(number, IntegerAttr)]
    return Tile(*values) if len(values) == len(numbers) else None


def choose_tile(kernel: vec.KernelOp, target: AscendTarget, forced: int | None = None) -> None:
    """Sets the kernel's tile, unless it has one and none is forced. Either way it must fit."""
    if vec.LOCAL in kernel.attributes:  # Its program cuts it smaller only if UB is short.
        kernel.tile_elements = prod(filter(None, known(kernel.sizes)))
    if vec.ROUTINE in kernel.attributes or vec.LOCAL in kernel.attributes:
        return
    geometry = Geometry(kernel, target)
    if not may_split(kernel, target, geometry.least_elements):
        kernel.attributes.pop(SPLIT, None)
    elif _stated_tile(kernel) is None:
        kernel.attributes[SPLIT] = UnitAttr()
    memory = Memory(kernel, target)

    def sized(elements: int, depth: int) -> Tile:
        tile = geometry.tile(elements, depth)
        return tile._replace(depth=1) if geometry.is_single(tile) else tile

    def largest(depth: int) -> Tile | None:
        choices = range(geometry.granule, target.fast_memory, geometry.granule)
        count = bisect_right(
            choices, target.fast_memory, key=lambda n: memory.total(geometry.tile(n, depth))
        )
        return sized(choices[count - 1], depth) if count else None

    best = largest(2)
    # Give up double buffering if the row then fits: one read beats a read in every sweep.
    if not best or (kernel.is_resident and not geometry.holds(best, always=False)):
        best = largest(1)
    tile = _stated_tile(kernel) if forced is None else sized(forced, 2)
    if tile is None:
        tile = sized(kernel.tile_elements, 2) if kernel.tile_elements else best or sized(1, 1)
    if min(tile) < 1 or tile.depth > 2:
        raise error_at(kernel, "a tile's extents must be positive, and its queue depth 1 or 2")
    if tile.elements < max(tile.rows * geometry.alignment, tile.columns * geometry.row_alignment):
        raise error_at(kernel, f"the tile's rows or columns do not fit a tile of {tile.elements}")
    if (needed := memory.total(tile)) > target.fast_memory:
        listed = ", ".join(f"{name} {size}" for name, size in memory.ub_map(tile)[:24])
        fitting = largest(tile.depth)
        raise error_at(
            kernel,
            f"a tile of {tile.elements} elements needs {needed} bytes of UB, and {target.name} "
            f"has {target.fast_memory} to use: {listed}",
            f"the largest tile that fits has {fitting.elements} elements"
            if fitting
            else "no tile fits; split the function, so that fewer values are live at once",
        )
    sort = next((op for op in kernel.body_ops() if isinstance(op, vec.SortOp)), None)
    if sort and (known(kernel.sizes)[-1] or 0) > tile.columns:
        message = (
            f"{target.name} sorts a row in UB, which holds {tile.columns} elements of this one"
        )
        raise error_at(sort, message, "run vec-outline-routines first, and force no tile")
    for name, number in zip(_ATTRIBUTES, tile, strict=True):
        kernel.attributes[name] = IntegerAttr(number, i64)
