"""How Python calls a kernel's function, and how that function finds its arguments and tasks."""

from array import array
from collections.abc import Callable, Mapping, Sequence

from xdsl.ir import BlockArgument, SSAValue

from hfusion_py.analysis.loop_nest import LoopNest
from hfusion_py.backends.native import casts, memory
from hfusion_py.backends.native.ir import INDEX, POINTER, Function, Module, Value
from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.cpu import Path, Specialization
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.targets.cpu import CACHE_LINE

ENTRY = "run"
"""The name of a kernel's function, whose signature is `pool.TASKS`.

Its data are the tuple of arrays, the plan and the workspace array.

The workspace has each thread's blocks, and then a region for each thread, or for each tile if
threads share them.
"""

_FIELDS = (
    *("stage", "shares", "pieces"),
    *("all_threads", "slot_bytes", "region_bytes", "rows_ahead", "columns_ahead"),
    *("blocks", "block_rows", "block_columns", "pitch", "block_bytes"),
)
"""A plan's first words. Then come the sizes, the extents, the counts, the indices, and the size
of each argument's private copies."""
SIZES, EXTENTS, COUNTS, INDICES = range(4)

# Asking Python for an array's address costs more than a small kernel. numpy's ABI fixes its place.
ARRAY_DATA = object.__basicsize__
TUPLE_ITEMS = tuple.__basicsize__


def plan(chosen: Specialization, threads: int, stage: int, shares: int) -> bytes:
    """Packs the numbers that the code reads at run time. Each tile is `shares` tasks."""
    code, tasks, scratch = chosen
    sizes = [resolve(size, tasks.indices) for size in code.kernel.sizes]
    words = [stage, shares, tasks.pieces, threads, scratch.slot_bytes]
    words += [scratch.slots * scratch.slot_bytes, tasks.rows_ahead, tasks.columns_ahead]
    words += [scratch.blocks, scratch.block_rows, scratch.block_columns, scratch.pitch]
    words += [scratch.block_bytes, *sizes, *tasks.extents, *tasks.counts, *tasks.indices]
    return array("q", [*words, *scratch.copy_bytes]).tobytes()


def runs(nest: LoopNest, chosen: Specialization, threads: int) -> list[tuple[int, int, int]]:
    """Lists each call of the function, as (stage, threads, tasks for each tile)."""
    if not chosen.code.variant.is_split:
        return [(0, threads, 1)]
    return [
        (number, threads, chosen.tasks.pieces) if stage.sweep else (number, 1, 1)
        for number, stage in enumerate(nest.stages)
        if stage.ops or number
    ]


class CallFrame:
    box: list[tuple[Value, Value]]
    """Where the current task starts and stops along each axis."""
    piece: Value
    upcoming: Mapping[SSAValue, Value] = {}
    """For a buffer that is a tile of a larger array, where its next tile will likely lie."""
    _blocks: Value
    _region: Value

    def __init__(self, module: Module, nest: LoopNest, source: cpu.VariantOp) -> None:
        self.code = code = Function(module, ENTRY, [*[POINTER] * 3, *[INDEX] * 3])
        arrays, self._plan, workspace, self._thread, *self._tasks = code.arguments
        self._workspace = workspace.offset(ARRAY_DATA).load(POINTER)
        self._describe(nest, source)
        self._indices = [self._entry(INDICES, n) for n in range(len(nest.kernel.index_args))]
        if nest.checks:
            item = arrays.offset(TUPLE_ITEMS + 8 * len(nest.kernel.data_args)).load(POINTER)
            self._faults = item.offset(ARRAY_DATA).load(POINTER)

        self.buffers: dict[SSAValue, Value] = {}
        self.scalars: dict[SSAValue, Value] = {}
        for number, argument in enumerate(nest.kernel.data_args):
            item = arrays.offset(TUPLE_ITEMS + 8 * number).load(POINTER)
            data = self.buffers[argument] = item.offset(ARRAY_DATA).load(POINTER)
            if isinstance(argument.type, vec.TileType):
                type = casts.held_as(argument.type.element, source.variant.lanes)
                self.scalars[argument] = memory.load(data, type, code.index(0), None)

    def _describe(self, nest: LoopNest, source: cpu.VariantOp) -> None:
        self._nest, self._variant = nest, source.variant
        self._has_copies = bool(source.taking(Path.PRIVATE))
        spills = any(isinstance(op, cpu.SpillOp) for op in nest.kernel.body_ops())
        self._has_scratch = spills or self._variant.in_scratch or source.taking(Path.TRANSPOSED)

    def _word(self, number: int) -> Value:
        return self.code.word(self._plan, number)

    def _entry(self, which: int, number: int) -> Value:
        """An entry of one of the lists that follow the plan's fields."""
        return self._word(len(_FIELDS) + which * len(self._nest.sizes) + number)

    def field(self, name: str) -> Value:
        return self._word(_FIELDS.index(name))

    def note_fault(self, check: int, index: Value, extent: Value) -> None:
        """The array after the arguments has a flag, an index and an extent for each check."""
        for number, word in enumerate((self.code.index(1), index, extent), 3 * check):
            self._faults.offset(number, 8).store(word)

    def slot(self, number: Value | int) -> Value:
        """The current tile's scratch for one value."""
        return self._region.offset(self.field("slot_bytes") * number)

    def block(self, number: Value | int) -> Value:
        """This thread's scratch for one transposed view."""
        return self._blocks.offset(self.field("block_bytes") * number)

    def index(self, index: vec.Index) -> Value:
        if isinstance(index, int):
            return self.code.index(index)
        assert isinstance(index, BlockArgument)
        return (
            self.code.index(1) if index.index in self._variant.units else self._indices[index.index]
        )

    def take_tasks(self, write_task: Callable[[], None]) -> None:
        def task(number: Value, _: list[Value]) -> list[Value]:
            self._locate(number)
            write_task()
            return []

        self.code.loop(self._tasks[0], self._tasks[1], task)

    def _locate(self, task: Value) -> None:
        code, variant, nest = self.code, self._variant, self._nest
        tile, self.piece = task, code.index(0)
        if variant.is_split:
            tile, self.piece = task / self.field("shares"), task % self.field("shares")
        if self._has_scratch:
            self._find_scratch(tile if variant.is_split else self._thread)
        self.box = [(code.index(0), self.index(size)) for size in nest.sizes]
        self._cut(nest.parallel, tile)
        if self._has_copies:
            axis = min(nest.colliding)
            chunk = self.box[axis][0] / self._entry(EXTENTS, axis)
            for number, argument in enumerate(nest.kernel.data_args, len(self._indices)):
                size = self._entry(INDICES, number)
                self.buffers[argument] = self.buffers[argument].offset(chunk * size)
        if variant.is_split:
            self._cut(nest.reduced, self.piece)

    def _find_scratch(self, region: Value) -> None:
        code, threads = self.code, self.field("all_threads")
        scratch = self._workspace.offset(CACHE_LINE)
        aligned = code.call("llvm.ptrmask.p0.i64", POINTER, scratch, code.index(-CACHE_LINE))
        blocks_bytes = self.field("blocks") * self.field("block_bytes")
        self._blocks = aligned.offset(self._thread * blocks_bytes)
        self._region = aligned.offset(threads * blocks_bytes + region * self.field("region_bytes"))

    def _cut(self, axes: Sequence[int], number: Value) -> None:
        """Narrows the box to the one with this number, counting along the last axis first."""
        sizes = self._nest.sizes
        narrow = len(sizes) - 1 if self._variant.is_narrow else None
        axes = [axis for axis in axes if sizes[axis] != 1 and axis != narrow]
        for axis in reversed(axes):
            place = number
            if axis != axes[0]:
                count = self._entry(COUNTS, axis)
                number, place = number / count, number % count
            start = place * self._entry(EXTENTS, axis)
            # The size comes from the plan, so that other numbers of rows find this code cached.
            stop = (start + self._entry(EXTENTS, axis)).intrinsic("smin", self._entry(SIZES, axis))
            self.box[axis] = start, stop
