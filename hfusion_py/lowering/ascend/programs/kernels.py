"""A program's local kernels: the tile of each, and how its loads and stores reach the arrays.

A load or a store that lies in its array as a tile does costs nothing, since the calls work on the
array itself. Any other is a copy by rows, a `Gather`, or at worst a scalar loop.
"""

from collections.abc import Mapping
from enum import Enum, auto
from math import gcd, prod

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.base.elementwise import ElementwiseOp, function_of
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.tile import LeadingOp
from hfusion_py.dialect.vec import Shape
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.allocate import ub_lifetimes
from hfusion_py.lowering.ascend.programs.arrays import Array
from hfusion_py.lowering.ascend.programs.boxes import folded
from hfusion_py.lowering.ascend.slots import TEMP_BUFFER, Memory, Tile, slot_bytes
from hfusion_py.lowering.ascend.tiles import Geometry
from hfusion_py.lowering.buffers import Lifetime, assign_slots, storage_of
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import BLOCK_BYTES, REPEAT_BYTES

FEW_LANES = 8
"""Up to this many lanes, the scalar unit is quicker than a `Gather` and its table of offsets."""
_DIGITS_BYTES = 4 << 10
"""Making such a table takes this much, beside the table."""
_MOST_GATHERED = 1 << 16
"""The 950 numbers narrow elements in 16 bits."""


class Way(Enum):
    """How a load or a store reaches its array, fastest first."""

    IN_PLACE = auto()
    ROWS = auto()
    GATHER = auto()
    LANES = auto()


class LocalKernel:
    """A fused kernel inside a program, with the facts that do not depend on its tile size."""

    def __init__(
        self,
        launch: vec.LaunchOp,
        kernel: vec.KernelOp,
        arrays: Mapping[SSAValue, Array],
        target: AscendTarget,
    ) -> None:
        self.launch, self.kernel, self.target = launch, kernel, target
        self.sizes = [size or 0 for size in known(kernel.sizes)]
        if not all(self.sizes) or kernel.is_streamed or launch.guard:
            why = (
                "reduces axes that are not adjacent" if kernel.is_streamed else "has no static size"
            )
            raise error_at(launch, f"this step {why}, which a function with loops cannot do")
        self.passed: dict[SSAValue, SSAValue] = dict(
            zip(kernel.body.block.args, launch.arguments, strict=True)
        )
        self.arrays = {own: arrays[value] for own, value in self.passed.items() if value in arrays}
        self.ops = steps.vector_ops(kernel)
        for op in self.ops:
            if isinstance(op, vec.ScatterOp) or (isinstance(op, vec.StoreOp) and op.combiner):
                raise error_at(op, "in a function with loops, Ascend cannot scatter into a tensor")
        self.alignment = Geometry(kernel, target).alignment
        self.memory = Memory(kernel, target)
        self.lives: dict[SSAValue, Lifetime] = {
            life.ops[0].results[0]: life for life in ub_lifetimes(kernel, target)
        }
        self.sole: set[Operation] = set()
        """The stores that alone define their tensor, and so may spoil its other lanes."""
        self._layouts: dict[Tile, Layout] = {}

    @property
    def stores(self) -> list[vec.StoreOp]:
        return [op for op in self.ops if isinstance(op, vec.StoreOp)]

    def laid_out(self, most: int) -> "Layout":
        """With a tile of at most so many lanes, if the reduced axes allow."""
        *_, rows, columns = self.sizes
        kept, unit = self.kernel.reduced_shape, max(self.alignment, REPEAT_BYTES)
        pitch = round_up(columns, self.alignment)
        if kept.has_rows:
            fewer = max(most // pitch, 1)
            rows = min(rows, fewer - fewer % BLOCK_BYTES or fewer)
        if kept.has_columns and rows * pitch > most:
            pitch = min(pitch, max(most // rows // unit, 1) * unit)
        tile = Tile(rows * pitch, rows, pitch, 1)
        if tile not in self._layouts:
            self._layouts[tile] = Layout(self, tile)
        return self._layouts[tile]

    def multiple_of(self, index: vec.Index) -> int:
        """A number that divides the index."""
        return index if isinstance(index, int) else _divisor(self.passed[index])


def _divisor(value: SSAValue, depth: int = 6) -> int:
    if isinstance(number := folded(value), int):
        return number
    op = value.owner
    function = function_of(op) if depth and isinstance(op, ElementwiseOp) else None
    if function not in ("add", "sub", "mul") or not isinstance(op, ElementwiseOp):
        return 1
    parts = [_divisor(x, depth - 1) for x in op.ins]
    return prod(parts) if function == "mul" else gcd(*parts)


class Layout:
    """A local kernel with its tile chosen."""

    def __init__(self, local: LocalKernel, tile: Tile) -> None:
        self.local, self.tile, sizes = local, tile, local.sizes
        self.steps = [*[1] * (len(sizes) - 2), tile.rows, min(tile.columns, sizes[-1])]
        self.is_single = self.steps == sizes
        self.ways: dict[vec.MemoryOp, Way] = {}
        self.windows: dict[SSAValue, vec.MemoryOp] = {}
        """For each value that lies in an array, the access that says where."""
        self.reach: dict[Array, int] = {}
        """The bytes of an array that calls touch, since they work on whole repeats."""
        buffers = local.memory.buffers(tile)
        self.temp = sum(buffer.bytes for buffer in buffers if buffer.name == TEMP_BUFFER)
        lives = dict(local.lives)
        for op in local.ops:
            if isinstance(op, vec.LoadOp) and self._reads_in_place(op):
                self._put_in_place(op, lives.pop(op.result))
        for op in local.stores:
            life = lives.get(storage_of(op.value))
            if life and self._writes_in_place(op, life):
                self._put_in_place(op, lives.pop(storage_of(op.value)))
        for op in local.ops:
            if isinstance(op, vec.MemoryOp) and op not in self.ways:
                self.ways[op] = self._way_of(op)
        ordered = sorted(lives.values(), key=lambda life: -self._bytes(life))
        assign_slots(local.kernel, ordered, lambda life, tenants: True)
        starts: dict[int | None, int] = {}
        self.offsets: dict[SSAValue, int] = {}
        self.scratch = 0
        for life in ordered:
            if life.ops[0].slot not in starts:
                starts[life.ops[0].slot] = self.scratch
                self.scratch += self._bytes(life)
            self.offsets.update({op.results[0]: starts[life.ops[0].slot] for op in life.ops})

    def _bytes(self, life: Lifetime) -> int:
        calls = filter(None, (steps.call_of(op, self.local.target) for op in life.ops))
        return slot_bytes(life.needs, self.tile) + max((call.overrun for call in calls), default=0)

    def _put_in_place(self, op: vec.MemoryOp, life: Lifetime) -> None:
        self.ways[op], array = Way.IN_PLACE, self.local.arrays[op.buffer]
        self.windows.update({maker.results[0]: op for maker in life.ops})
        offset, *strides = (n or 0 for n in known([op.view.offset, *op.view.strides]))
        axes = zip(self.local.sizes, self.steps, strides, strict=True)
        last = offset + sum((size - 1) // step * step * max(by, 0) for size, step, by in axes)
        end = round_up(last * array.element.bytes + self._bytes(life), REPEAT_BYTES)
        self.reach[array] = max(self.reach.get(array, 0), end)

    def _block_lanes(self, op: vec.MemoryOp) -> int:
        return BLOCK_BYTES // self.local.arrays[op.buffer].element.bytes

    def _starts_on_block(self, op: vec.MemoryOp) -> bool:
        local, view = self.local, op.view
        axes = zip(local.sizes, self.steps, view.strides, strict=True)
        moves = (step * local.multiple_of(stride) for size, step, stride in axes if step < size)
        return not gcd(local.multiple_of(view.offset), *moves) % self._block_lanes(op)

    def _strides(self, op: vec.MemoryOp) -> tuple[vec.Index | None, vec.Index]:
        """From row to row, or None for a tile that is one run of lanes; and from lane to lane."""
        shape, (per_row, per_column) = op.view.shape, op.view.strides[-2:]
        rows, columns = self.steps[-2:]
        if not shape.has_columns:
            return None, per_row if shape.has_rows and rows > 1 else 1
        per_column = per_column if columns > 1 else 1
        return (per_row if shape.has_rows and rows > 1 else None), per_column

    def is_joined(self, op: vec.MemoryOp) -> bool:
        """Whether the tile's rows follow each other with no gap, both in UB and in the array."""
        return (
            self._strides(op) == (self.tile.columns, 1)
            and self.local.sizes[-1] == self.tile.columns
        )

    def _lies_as_tile(self, op: vec.MemoryOp) -> bool:
        per_row, per_column = self._strides(op)
        is_whole = self.steps[-1] == self.local.sizes[-1]
        has_pitch = per_row is None or (per_row == self.tile.columns and is_whole)
        is_static = None not in known([op.view.offset, *op.view.strides])
        return is_static and per_column == 1 and has_pitch and self._starts_on_block(op)

    def _time(self, op: Operation) -> int:
        return 2 * self.local.ops.index(op)

    def _reads_in_place(self, op: vec.LoadOp) -> bool:
        local, array, life = self.local, self.local.arrays[op.buffer], self.local.lives[op.result]
        if not self._lies_as_tile(op) or len(life.ops) > 1:
            return False
        if any(local.arrays[x.buffer] is array and self._time(x) <= life.end for x in local.stores):
            return False
        # A reduction may write to its source's padding, which here could be other elements.
        if local.kernel.reduced and local.sizes[-1] % local.alignment and op.view.shape.has_columns:
            is_row = self.is_single and self._strides(op)[0] is None
            if not (is_row and op.view.offset == array.length - local.sizes[-1]):
                return False
        calls = (steps.call_of(use.operation, local.target) for use in op.result.uses)
        if not any(call and "in place" in call.step for call in calls):
            return True
        value = local.passed[op.buffer]
        is_here = isinstance(value.owner, Operation) and value.owner.parent is local.launch.parent
        users = [use.operation for use in value.uses if use.operation is not local.launch]
        is_dead = is_here and all(
            user.parent is local.launch.parent
            and user.is_before_in_block(local.launch)
            and not isinstance(user, LeadingOp)
            for user in users
        )
        return is_dead and self.is_single and op.buffer.has_one_use()

    def _writes_in_place(self, op: vec.StoreOp, life: Lifetime) -> bool:
        local, array, shape = self.local, self.local.arrays[op.buffer], op.view.shape
        if op not in local.sole or not self._lies_as_tile(op):
            return False
        if life.needs.element_bytes != array.element.bytes:  # A pair is twice as large.
            return False
        is_even = not any(size % step for size, step in zip(local.sizes, self.steps, strict=True))
        lanes = self.tile.lanes(shape) if self.steps[-1] == self.tile.columns else 0
        if not (self.is_single or (is_even and lanes * array.element.bytes == self._bytes(life))):
            return False
        for other in local.kernel.body_ops():
            if isinstance(other, vec.LoadOp) and local.arrays[other.buffer] is array:
                own = local.lives[other.result]
                if (own.end if other in self.ways else own.start) >= life.start:
                    return False
        return True

    def _way_of(self, op: vec.MemoryOp) -> Way:
        if not isinstance(op, vec.LoadOp | vec.StoreOp):
            return Way.LANES
        local, tile, shape = self.local, self.tile, op.view.shape
        array = local.arrays[op.buffer]
        (per_row, per_column), width = self._strides(op), array.element.bytes
        block, is_aligned = self._block_lanes(op), self._starts_on_block(op)
        rows, columns = self.steps[-2:]
        count = (rows if shape.has_rows else 1) * (columns if shape.has_columns else 1)
        per_row = None if self.is_joined(op) else per_row
        is_load, along = isinstance(op, vec.LoadOp), local.sizes[-1 if shape.has_columns else -2]
        has_rows = per_row is None or (
            isinstance(per_row, int) and per_row >= columns and not (per_row | tile.columns) % block
        )
        is_exact = is_load or width > 1 or (shape is not Shape.SCALAR and not along % 2)
        if is_aligned and per_column == 1 and has_rows and (is_exact or op in local.sole):
            return Way.ROWS
        words, lanes = ceil_div(width, 4), tile.lanes(shape)
        if count <= FEW_LANES or (per_row is not None and tile.columns * words % 8):
            return Way.LANES
        if width <= 2 and max(array.length, lanes) > _MOST_GATHERED:
            return Way.LANES
        is_run = (per_row, per_column) in ((local.sizes[-1], 1), (1, local.sizes[-2]))
        is_whole = columns == local.sizes[-1] if per_column == 1 else rows == local.sizes[-2]
        if not (is_load or (is_aligned and is_run and is_whole)):
            return Way.LANES
        widened = 2 * (max(array.length, lanes) + lanes) * (width == 1)
        self.temp = max(
            self.temp, round_up(4 * words * lanes + widened + _DIGITS_BYTES, REPEAT_BYTES)
        )
        return Way.GATHER
