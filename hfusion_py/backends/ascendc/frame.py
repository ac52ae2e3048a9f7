"""What the printers of one kernel share: its names, and where its current tile lies."""

from xdsl.ir import BlockArgument, SSAValue

from hfusion_py.backends.ascendc import text
from hfusion_py.backends.ascendc.names import TileNames
from hfusion_py.backends.ascendc.program import Launch
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Shape
from hfusion_py.lowering.ascend.halos import halo_of
from hfusion_py.lowering.ascend.slots import Memory
from hfusion_py.lowering.ascend.tiles import Geometry, tile_of
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import BLOCK_BYTES


class Frame:
    """A kernel with one row is *flat*, and is printed with no word of rows."""

    def __init__(self, kernel: vec.KernelOp, launch: Launch, target: AscendTarget) -> None:
        self.kernel, self.target = kernel, target
        self.tile, self.geometry = tile_of(kernel), Geometry(kernel, target)
        self.memory = Memory(kernel, target)
        self._names: dict[SSAValue, str] = dict(
            zip(kernel.body.block.args, launch.names, strict=True)
        )
        self.tiles = TileNames(kernel, self._names)
        self.buffers = self.tiles.renamed(self.memory.buffers(self.tile))
        self.buffer_of = {slot: buffer for buffer in self.buffers for slot in buffer.offsets}
        self.is_flat = kernel.sizes[-2] == 1
        self.rows = "1" if self.is_flat else "rows"
        self.pitch = "PadTo(columns, ALIGNMENT)" if self.is_flat else "pitch"
        self.count = "columns" if self.is_flat else "count"
        self.starts = [*(f"loop{axis}" for axis in range(len(kernel.sizes) - 2)), "row", "column"]
        """For each axis, the member that holds the tile's first index."""

    def name(self, argument: SSAValue) -> str:
        assert isinstance(argument, BlockArgument)
        return self._names[argument]

    def index(self, index: vec.Index) -> str:
        return text.integer(index) if isinstance(index, int) else f"tiling.{self.name(index)}"

    def moves_along(self, axis: int) -> bool:
        return self.kernel.sizes[axis] != 1 or axis == len(self.starts) - 1

    def terms(self, view: vec.View) -> list[tuple[str, str]]:
        pairs = enumerate(zip(self.starts, view.strides, strict=True))
        return [(start, self.index(by)) for axis, (start, by) in pairs if self.moves_along(axis)]

    def offset(self, view: vec.View) -> str:
        """Of the tile's first element."""
        return text.affine(self.index(view.offset), self.terms(view))

    def lanes(self, shape: Shape) -> str:
        return text.lanes_of(shape, self.rows, "columns", self.count)

    def rows_moved(self, op: vec.MemoryOp) -> str:
        return f"rows + {halo}" if (halo := halo_of(op)) else "rows"

    def transposed_pitch(self, tile: vec.TileType) -> str:
        return f"PadTo(rows, {BLOCK_BYTES // tile.element.bytes})"

    def position(self, tile: vec.TileType) -> str:
        """Where lane (r, c) of a scalar loop lies."""
        if tile.packing is Packing.TRANSPOSED:
            return f"c * {self.transposed_pitch(tile)} + r"
        row, full = ("0", "c") if self.is_flat else ("r", "r * pitch + c")
        lane = "0" if tile.shape is Shape.SCALAR else text.lanes_of(tile.shape, row, "c", full)
        if tile.packing is Packing.BLOCKS:
            return f"({lane}) * {BLOCK_BYTES // tile.element.bytes}"
        return lane
