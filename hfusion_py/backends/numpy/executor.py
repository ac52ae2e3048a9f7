"""Runs a kernel's steps over its tiles, on threads."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from math import prod
from operator import itemgetter
from typing import Any

import numpy as np

from hfusion_py.analysis.stages import Axes
from hfusion_py.backends.numpy import scratch
from hfusion_py.backends.numpy.partials import combine_copies, new_copies
from hfusion_py.backends.numpy.routines import Routine, reduce_routine
from hfusion_py.backends.numpy.steps import (
    INDICES,
    RUN,
    TILE,
    WINDOW,
    Alias,
    Code,
    Memory,
    Scratch,
    StageCode,
    TileState,
)
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.lowering.cpu import tiles as cpu_tiles
from hfusion_py.lowering.cpu.collisions import collisions_of
from hfusion_py.lowering.cpu.slots import assign_cpu_slots
from hfusion_py.lowering.cpu.unroll import loops_left, unrolled
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.numerics.elements import Array
from hfusion_py.numerics.reductions import identity
from hfusion_py.runtime.launches import Bind, Run
from hfusion_py.runtime.pool import run_tasks, share
from hfusion_py.targets import CPU
from hfusion_py.targets.cpu import CACHE_LINE, SQUARE, Tuning

_THREADS_PAY_FROM = 1 << 16
_TASKS_PER_THREAD = 8
"""Enough to balance the load, but few, so that threads seldom fault in the same page."""
_PARTIAL_RESULTS = 16
"""A sweep's steps are combined in this many fixed runs, whatever the number of threads."""
_TUNING = Tuning()
_WHOLE = slice(None)

Window = list[slice]
Registers = list[Any]


def compile_launch(variants: Sequence[vec.KernelOp], threads: int) -> Bind:
    first = variants[0]
    may_unroll = first.slots is None and not first.reduced  # A given plan is run as it is.
    codes = list(map(_translated, variants))

    @cache
    def across_the_batch() -> Code | None:
        """A ufunc is slow over short rows, so they are unrolled."""
        loops = loops_left(first)
        return _translated(unrolled(first, loops)) if loops else None

    def bind(indices: tuple[int, ...]) -> Run:
        sizes = [resolve(size, indices) for size in first.sizes]
        fits = cpu_tiles.is_worth_holding(sizes, first.reduced, first.tile_elements or 0)
        code, points = codes[0 if fits else -1], prod(sizes)
        if may_unroll and points >= _TUNING.unrolled_points and sizes[-1] <= SQUARE:
            code = across_the_batch() or code
            sizes = [resolve(size, indices) for size in code.kernel.sizes]
        transposing = cpu_tiles.is_transposing(code.kernel)
        extents = cpu_tiles.extents(code.kernel, sizes, transposing=transposing)
        workers = threads if points >= _THREADS_PAY_FROM else 1
        return _TiledKernel(code, indices, sizes, extents, workers).run

    return bind


def _translated(kernel: vec.KernelOp) -> Code:
    if kernel.slots is None:
        assign_cpu_slots(kernel)
        cpu_tiles.choose_tile(kernel, CPU, None)
    return Code(kernel)


class _Grid:
    """The tiles along some of the axes, numbered in row-major order."""

    def __init__(self, axes: Sequence[int], sizes: Sequence[int], extents: Sequence[int]) -> None:
        self._axes = [
            (a, sizes[a], extents[a], ceil_div(sizes[a], extents[a])) for a in reversed(axes)
        ]
        self.count = prod(count for *_, count in self._axes)

    def window(self, number: int, around: Window) -> Window:
        window = around.copy()
        for axis, size, extent, count in self._axes:
            number, place = divmod(number, count)
            window[axis] = slice(place * extent, min((place + 1) * extent, size))
        return window


class _TiledKernel:
    def __init__(
        self,
        code: Code,
        indices: tuple[int, ...],
        sizes: list[int],
        extents: list[int],
        threads: int,
    ) -> None:
        self.code, self.indices, self.sizes, self.threads = code, indices, sizes, threads
        self.collisions = collisions_of(code.kernel, indices, _TUNING)
        parallel = [axis for axis in range(code.rank) if axis not in code.reduced]
        # The tiles that must take turns have consecutive numbers.
        parallel.sort(key=self.collisions.axes.__contains__)
        self.turns = max(_Grid(sorted(self.collisions.axes), sizes, extents).count, 1)
        self.tiles, self.steps = (
            _Grid(parallel, sizes, extents),
            _Grid(code.reduced, sizes, extents),
        )
        whole = code.kernel.is_resident
        self.origin = [slice(0, size if whole else min(size, 1)) for size in sizes]
        self.key = object()

        needs: dict[tuple[str, int], int] = {}
        for register in code.registers:
            if isinstance(register, Scratch):
                size = prod(extents[axis] for axis in register.axes) * register.dtype.itemsize
                needs[register.slot] = max(needs.get(register.slot, 0), size)
        self.offsets, self.scratch_bytes = {}, 0
        for slot, size in needs.items():
            self.offsets[slot] = self.scratch_bytes
            self.scratch_bytes += round_up(size, CACHE_LINE)

        self.views = {
            number: self._geometry(register)
            for number, register in enumerate(code.registers)
            if isinstance(register, Memory)
        }
        self.windowed = {id(stage): self._by_axes(stage) for stage in code.stages}
        self.aliases = {
            id(stage): [(n, r) for n in stage.own if isinstance(r := code.registers[n], Alias)]
            for stage in code.stages
        }

    def _by_axes(self, stage: StageCode) -> list[tuple[Callable[[Window], Any], list[int]]]:
        """Groups the stage's views by their axes, each group with a getter for its slices.

        Setting a tile up holds the GIL, so as much as possible is precomputed here.
        """
        groups: dict[Axes, list[int]] = {}
        for number in stage.own:
            if isinstance(register := self.code.registers[number], Memory):
                groups.setdefault(register.axes, []).append(number)

        def picker(axes: Axes) -> Callable[[Window], Any]:
            places = [axis if axis in axes else -1 for axis in range(self.code.rank)]
            return itemgetter(*places) if axes else lambda window: ...

        return [(picker(axes), numbers) for axes, numbers in groups.items()]

    def _shape(self, axes: Axes, extents: Sequence[int]) -> tuple[int, ...]:
        return tuple(n if axis in axes else 1 for axis, n in enumerate(extents)) if axes else ()

    def _geometry(self, memory: Memory) -> tuple[Memory, tuple[int, ...], int, tuple[int, ...]]:
        width, shape = memory.dtype.itemsize, self._shape(memory.axes, self.sizes)
        strides = [resolve(stride, self.indices) * width for stride in memory.view.strides]
        steps = tuple(
            stride if size > 1 else 0 for stride, size in zip(strides, shape, strict=False)
        )
        return memory, shape, resolve(memory.view.offset, self.indices) * width, steps

    def run(self, *args: Array) -> None:
        if not self.tiles.count:
            return
        arrays: dict[int, Array] = {}
        for number, (memory, shape, offset, strides) in self.views.items():
            buffer = args[memory.argument]
            if 0 in shape or not buffer.size:
                arrays[number] = np.empty(shape, memory.dtype)
            else:
                raw = buffer.reshape(-1).view(np.uint8)
                arrays[number] = np.ndarray(shape, memory.dtype, raw, offset, strides)

        # With too few tiles to go round, the threads share each sweep instead.
        count = self.tiles.count
        share_sweeps = self.code.kernel.is_streamed and count < min(
            4 * self.threads, self.steps.count
        )
        outer, inner = (1, self.threads) if share_sweeps else (self.threads, 1)
        groups, turns, private = count // self.turns, self.turns, self.collisions.private
        tasks, chunks = min(groups, outer * _TASKS_PER_THREAD), min(self.collisions.chunks, turns)
        spare = max(self.threads // (tasks * chunks), 1)
        copies = {one.argument: new_copies(one, chunks) for one in private}

        def run_tiles(task: int) -> None:
            task, chunk = divmod(task, chunks)
            buffers = [copies[n][chunk] if n in copies else one for n, one in enumerate(args)]
            with _ufunc_settings():
                for group in share(groups, tasks, task):
                    for turn in share(turns, chunks, chunk):
                        window = self.tiles.window(group * turns + turn, self.origin)
                        self._run_tile(arrays, window, TileState(buffers, spare), inner)

        run_tasks(tasks * chunks, run_tiles, outer)
        for one in private:
            combine_copies(one, copies[one.argument], args[one.argument])

    def _registers(self, window: Window) -> Registers:
        extents = tuple([piece.stop - piece.start for piece in window])

        def carve(memory: Array) -> Registers:
            registers: Registers = list(self.code.registers)
            for number, register in enumerate(registers):
                if isinstance(register, Scratch):
                    shape = self._shape(register.axes, extents)
                    registers[number] = np.ndarray(
                        shape, register.dtype, memory, self.offsets[register.slot]
                    )
            registers[INDICES] = self.indices
            return registers

        return scratch.carved((self.key, extents), self.scratch_bytes, carve)

    def _run_stage(
        self, stage: StageCode, arrays: dict[int, Array], window: Window, registers: Registers
    ) -> None:
        registers[WINDOW] = window
        slices = [*window, _WHOLE]
        for pick, numbers in self.windowed[id(stage)]:
            index = pick(slices)
            for number in numbers:
                registers[number] = arrays[number][index]
        for number, alias in self.aliases[id(stage)]:
            registers[number] = registers[alias.source].view(alias.dtype)
        for call, operands in stage.steps:
            call(*operands(registers))

    def _run_tile(
        self, arrays: dict[int, Array], window: Window, state: TileState, threads: int
    ) -> None:
        registers = self._registers(window)
        registers[TILE], registers[RUN] = state, 0
        for stage in self.code.stages:
            if stage.is_sweep:
                self._sweep(stage, arrays, window, registers, threads)
            else:
                self._run_stage(stage, arrays, window, registers)

    def _sweep(
        self,
        stage: StageCode,
        arrays: dict[int, Array],
        around: Window,
        outer: Registers,
        threads: int,
    ) -> None:
        runs = min(self.steps.count, 1 if stage.is_ordered else _PARTIAL_RESULTS)
        before = stage.own.start
        totals = [outer[reduction.total] for reduction in stage.reductions]
        partials = [t[None] if runs == 1 else np.empty((runs, *t.shape), t.dtype) for t in totals]

        def run_steps(run: int) -> None:
            steps = share(self.steps.count, runs, run)
            with _ufunc_settings():
                for step in steps:
                    window = self.steps.window(step, around)
                    registers = self._registers(window)
                    registers[:before] = outer[:before]
                    registers[RUN] = run
                    for reduction, partial in zip(stage.reductions, partials, strict=True):
                        if step == steps.start:
                            registers[reduction.part] = partial[run, ...]
                    self._run_stage(stage, arrays, window, registers)
                    for reduction, partial in zip(stage.reductions, partials, strict=True):
                        if step != steps.start:
                            total, part = partial[run : run + 1], registers[reduction.part][None]
                            _call(reduction.combine, total, part, total, like=total)

        run_tasks(runs, run_steps, threads)
        for reduction, partial, total in zip(stage.reductions, partials, totals, strict=True):
            if runs == 0:
                np.copyto(total, identity(reduction.function, reduction.element))
            elif runs > 1:
                routine = reduce_routine(reduction.function, reduction.element)
                _call(routine, partial, (0,), total[None], like=partial)


@contextmanager
def _ufunc_settings() -> Iterator[None]:
    with np.errstate(all="ignore"):
        # With its default buffer, numpy copies a broadcast operand even where rows are long.
        np.setbufsize(1024)
        yield


def _call(routine: Routine, *operands: object, like: Array) -> None:
    routine.call(*operands, *(np.empty(like.shape, dtype) for dtype in routine.temps))
