"""How Python calls a kernel's function, and how that function finds its arguments and tasks."""

import ctypes
from collections.abc import Callable, Sequence

from xdsl.ir import BlockArgument, SSAValue

from hfusion_py.backends.native import casts, memory
from hfusion_py.backends.native.ir import INDEX, POINTER, Function, Module, Value, select
from hfusion_py.backends.native.schedule import CACHE_LINE, Form, Schedule
from hfusion_py.backends.native.stages import Stages
from hfusion_py.dialect import vec

ENTRY = "run"
SIGNATURE = ctypes.CFUNCTYPE(
    None, ctypes.py_object, ctypes.c_char_p, ctypes.py_object, ctypes.c_int64
)
"""The tuple of arrays, the plan, the workspace array and the thread's number; without the GIL.

The workspace starts with a cache line for each thread, which must be zero, and then has scratch.
"""

_FIELDS = (
    *("stage", "threads", "tasks", "shares", "pieces"),
    *("scratch_start", "room_bytes", "region_bytes", "rows_ahead", "columns_ahead"),
)
"""A plan's first words. An extent for each axis follows, and then the index arguments."""

# Asking Python for an array's address costs more than a small kernel. numpy's ABI fixes its place.
_ARRAY_DATA = object.__basicsize__
_TUPLE_ITEMS = tuple.__basicsize__


def plan(
    schedule: Schedule, indices: Sequence[int], threads: int, stage: int, workers: int, shares: int
) -> bytes:
    """`workers` of the launch's threads run this stage, in which each tile is `shares` tasks."""
    words = [stage, workers, schedule.tiles * shares, shares, schedule.pieces]
    words += [(threads + 1) * CACHE_LINE, schedule.room_bytes, schedule.region_bytes]
    words += [*schedule.ahead, *schedule.extents, *indices]
    return bytes((ctypes.c_int64 * len(words))(*words))


def workspace_bytes(schedule: Schedule, threads: int) -> int:
    regions = schedule.tiles if schedule.form.is_split else threads
    return (threads + 1) * CACHE_LINE + regions * schedule.region_bytes


class Frame:
    box: list[tuple[Value, Value]]
    """Where the current task starts and stops along each axis."""
    piece: Value
    _region: Value

    def __init__(self, module: Module, stages: Stages, form: Form) -> None:
        self.code = code = Function(module, ENTRY, [POINTER, POINTER, POINTER, INDEX])
        self._stages, self._form = stages, form
        arrays, words, workspace, self._thread = code.arguments
        self._workspace = workspace.offset(_ARRAY_DATA).load(POINTER)

        rank, count = len(stages.sizes), len(stages.kernel.index_args)
        read = [words.offset(n, 8).load(INDEX) for n in range(len(_FIELDS) + rank + count)]
        self._fields = dict(zip(_FIELDS, read, strict=False))
        self._extents, self._indices = read[len(_FIELDS) :][:rank], read[len(_FIELDS) + rank :]

        self.buffers: dict[SSAValue, Value] = {}
        self.scalars: dict[SSAValue, Value] = {}
        for number, argument in enumerate(stages.kernel.data_args):
            array = arrays.offset(_TUPLE_ITEMS + 8 * number).load(POINTER)
            data = self.buffers[argument] = array.offset(_ARRAY_DATA).load(POINTER)
            if isinstance(argument.type, vec.TileType):
                type = casts.held_as(argument.type.element, form.lanes)
                self.scalars[argument] = memory.load(data, type, code.index(0), None)

    def field(self, name: str) -> Value:
        return self._fields[name]

    def room(self, number: Value | int) -> Value:
        """One of the equal parts of the current tile's scratch."""
        return self._region.offset(self.field("room_bytes") * number)

    def index(self, index: vec.Index) -> Value:
        if isinstance(index, int):
            return self.code.index(index)
        assert isinstance(index, BlockArgument)
        return self.code.index(1) if index.index in self._form.units else self._indices[index.index]

    def take_tasks(self, write_task: Callable[[], None]) -> None:
        """Each thread has a stretch of the tasks, and helps with the others' when it is done.

        So two threads seldom fault in the same page of a fresh output.
        """
        code, threads, tasks = self.code, self.field("threads"), self.field("tasks")
        private = code.emit(POINTER, "alloca i64")
        private.store(code.index(0))

        def stretch(turn: Value, _: list[Value]) -> list[Value]:
            owner = (self._thread + turn) % threads
            first, end = tasks * owner / threads, tasks * (owner + 1) / threads
            counter = select(threads > 1, self._workspace.offset(owner * CACHE_LINE), private)

            def claim() -> Value:
                return first + code.emit(INDEX, f"atomicrmw add {counter}, i64 1 monotonic")

            def run(state: list[Value]) -> list[Value]:
                self._locate(state[0])
                write_task()
                return [claim()]

            code.repeat([claim()], lambda state: state[0] < end, run)
            return []

        code.loop(0, threads, stretch)
        if self._form.bypasses_cache:
            code.do("fence seq_cst")

    def _locate(self, task: Value) -> None:
        code, form, stages = self.code, self._form, self._stages
        tile, self.piece = task, code.index(0)
        if form.is_split:
            tile, self.piece = task / self.field("shares"), task % self.field("shares")
        scratch = self._workspace.offset(self.field("scratch_start"))
        aligned = code.call("llvm.ptrmask.p0.i64", POINTER, scratch, code.index(-CACHE_LINE))
        region = tile if form.is_split else self._thread
        self._region = aligned.offset(region * self.field("region_bytes"))

        self.box = []
        numbers = {False: tile, True: self.piece}
        for axis in reversed(range(len(stages.sizes))):
            size, is_reduced = self.index(stages.sizes[axis]), axis in stages.reduced
            is_narrow = form.is_narrow and axis == len(stages.sizes) - 1
            if is_narrow or size.known == 1 or (is_reduced and not form.is_split):
                self.box.insert(0, (code.index(0), size))
                continue
            extent = self._extents[axis]
            count = (size + extent - 1) / extent
            start = numbers[is_reduced] % count * extent
            numbers[is_reduced] /= count
            self.box.insert(0, (start, (start + extent).intrinsic("smin", size)))
