"""Translates a kernel into routine calls on numbered registers, each of which holds one array."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.stages import Axes, colliding_axes, is_product, moving_axes, stages_of
from hfusion_py.backends.numpy.routines import (
    UNKNOWN_SCALAR,
    Routine,
    boxes,
    cast_routine,
    indexed,
    map_routine,
    reduce_routine,
    rows,
    sorting,
)
from hfusion_py.dialect import vec
from hfusion_py.dialect.dispatch import dispatch
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.lowering.builder import constant_of
from hfusion_py.numerics.elements import I64, Array, Element
from hfusion_py.numerics.reductions import identity, product
from hfusion_py.runtime.launches import bad_index

Window = Sequence[slice]

WINDOW, INDICES, TILE, RUN = range(4)
"""The registers that hold the tile's slice of each axis, the kernel's index arguments, the
`TileState`, and the number of the run of a sweep's steps."""


@dataclass
class TileState:
    """What the steps of one tile share."""

    buffers: Sequence[Array]
    threads: int
    """How many may work on this one tile."""
    carries: dict[Operation, Array] = field(default_factory=dict)
    folds: dict[tuple[Hashable, int], rows.State] = field(default_factory=dict)
    """Each fold's state, by its key and the number of the run."""


@dataclass(frozen=True)
class Scratch:
    slot: tuple[str, int]
    """A slot, or one of the temporaries that every routine may use."""
    dtype: np.dtype[Any]
    axes: Axes


@dataclass(frozen=True)
class Memory:
    argument: int
    view: vec.View
    dtype: np.dtype[Any]
    axes: Axes


@dataclass(frozen=True)
class Alias:
    """Another register's array, viewed as another type."""

    source: int
    dtype: np.dtype[Any]
    axes: Axes


Register = Scratch | Memory | Alias | Array


class Call(NamedTuple):
    call: Callable[..., object]
    operands: Callable[[list[Any]], Sequence[Any]]


class SweepTotal(NamedTuple):
    """In a sweep, each step reduces its tile into `part`, and the executor combines the parts."""

    function: str
    element: Element
    combine: Routine
    part: int
    total: int


@dataclass
class StageCode:
    """Ops that run together on one tile: a sweep's body, or a run of ops between sweeps."""

    is_sweep: bool
    steps: list[Call] = field(default_factory=list)
    reductions: list[SweepTotal] = field(default_factory=list)
    is_ordered: bool = False
    """Whether each step of the sweep needs the one before."""
    own: range = range(0)
    """The registers that this stage defines."""


def _direct_outputs(kernel: vec.KernelOp) -> dict[object, vec.StoreOp]:
    """For each op that computes straight into an output, the store that names it."""
    outputs: dict[object, vec.StoreOp] = {}
    for op in reversed(list(kernel.body_ops())):
        if isinstance(op, vec.StoreOp) and op.DIRECT in op.attributes:
            outputs[op.value.owner] = op
        elif op in outputs and isinstance(op, vec.TileOp) and op.slot is None:
            outputs.update({v.owner: outputs[op] for v in op.operands if v.has_one_use()})
    return outputs


class Code:
    def __init__(self, kernel: vec.KernelOp) -> None:
        self.kernel = kernel
        self.rank, self.reduced = len(kernel.sizes), kernel.reduced
        self.registers: list[Register | None] = [None] * (RUN + 1)
        self.stages: list[StageCode] = []
        self._of: dict[SSAValue, int] = {}
        self._temps: dict[Scratch, int] = {}
        self._arguments = {value: number for number, value in enumerate(kernel.data_args)}
        self._outputs = _direct_outputs(kernel)
        self._stored: dict[vec.StoreOp, int] = {}
        self._after_sweep: list[Call] = []
        self._shared: dict[Hashable, int] = {}
        """The work that the value and the position of one sort, or arg-reduction, share."""
        self._done: set[Operation] = set()
        """The ops whose work an earlier step has done."""
        self._sorts = any(isinstance(op, vec.SortOp) for op in kernel.body_ops())
        self._all = frozenset(range(self.rank))
        for value, number in self._arguments.items():
            if isinstance(value.type, vec.TileType):
                still = vec.View(0, (0,) * self.rank)
                self._of[value] = self._new(Memory(number, still, value.type.element.dtype, Axes()))
        start = RUN + 1
        for sweep, ops in stages_of(kernel):
            self.stages.append(stage := StageCode(is_sweep=sweep is not None))
            self._temps, stage.steps, self._after_sweep = {}, self._after_sweep, []
            for op in ops:
                dispatch(_TRANSLATIONS, op, "the numpy backend")(self, op)
            stage.own, start = range(start, len(self.registers)), len(self.registers)
            for result, op in zip(sweep.results, sweep.reductions, strict=True) if sweep else ():
                self._of[result] = self._of[op.result]

    def _new(self, register: Register) -> int:
        self.registers.append(register)
        return len(self.registers) - 1

    def _axes(self, registers: Iterable[int]) -> Axes:
        found = (self.registers[number] for number in registers)
        return Axes().union(*(r.axes for r in found if isinstance(r, Scratch | Memory | Alias)))

    def _memory(self, op: vec.LoadOp | vec.StoreOp) -> int:
        assert isinstance(op.buffer.type, vec.BufferType)
        view, dtype = op.view, op.buffer.type.data.dtype
        return self._new(Memory(self._arguments[op.buffer], view, dtype, moving_axes(view)))

    def _result(self, op: vec.TileOp, axes: Axes) -> int:
        """Where `op` puts its result: its slot, or the output that it goes straight to."""
        if op.slot is not None:
            register = self._new(Scratch(("slot", op.slot), op.tile.element.dtype, axes))
        elif vec.ADDRESS in op.attributes:
            slot = "address", len(self.registers)
            register = self._new(Scratch(slot, op.tile.element.dtype, axes))
        elif isinstance(op, vec.GatherOp) and op not in self._outputs:  # It shares another's DMA.
            register = self._new(Scratch(("own", len(self.registers)), op.tile.element.dtype, axes))
        else:
            if op not in self._outputs:
                raise error_at(op, "this value has no slot", "run vec-assign-buffers")
            store = self._outputs[op]
            if store not in self._stored:
                self._stored[store] = self._memory(store)
            register = self._stored[store]
        self._of[op.results[0]] = register
        return register

    def _call(self, routine: Routine, operands: Sequence[int], axes: Axes) -> None:
        temps = [
            Scratch(("temp", n), np.dtype(dtype), axes) for n, dtype in enumerate(routine.temps)
        ]
        for temp in temps:
            if temp not in self._temps:
                self._temps[temp] = self._new(temp)
        numbers = [*operands, *(self._temps[temp] for temp in temps)]
        call, result = routine.call, len(operands) - 1
        if self._sorts:  # It has no streamed form, so it also gets the empty rows.
            call = lambda *tiles: tiles[result].size and routine.call(*tiles)  # noqa: E731
        self.stages[-1].steps.append(Call(call, itemgetter(*numbers)))

    def _copy(self, dest: int, source: int) -> None:
        self.stages[-1].steps.append(Call(np.copyto, itemgetter(dest, source)))

    def _compute(self, op: vec.TileOp, routine: Routine) -> None:
        operands = [self._of[value] for value in op.operands]
        result = self._result(op, self._axes(operands))
        self._call(routine, [*operands, result], self._axes([result]))

    def _scalar_kind(self, value: SSAValue) -> Any:
        if (constant := constant_of(value)) is not None:
            return constant
        return None if self._axes([self._of[value]]) else UNKNOWN_SCALAR

    def _constant(self, op: vec.ConstantOp) -> None:
        self._of[op.result] = self._new(op.array)

    def _load(self, op: vec.LoadOp) -> None:
        memory = self._of[op.result] = self._memory(op)
        if op.slot is not None:
            self._copy(self._result(op, moving_axes(op.view)), memory)

    def _store(self, op: vec.StoreOp) -> None:
        if op.DIRECT in op.attributes:
            return
        memory, value = self._memory(op), self._of[op.value]
        if op.combiner is None:
            self._copy(memory, value)
        else:
            scalars = [
                None if self._axes([memory]) else UNKNOWN_SCALAR,
                self._scalar_kind(op.value),
            ]
            routine = map_routine(op.combiner, vec.tile_of(op.value).element, tuple(scalars))
            self._call(routine, [memory, value, memory], self._axes([memory]))

    def _iota(self, op: vec.IotaOp) -> None:
        view = op.view

        def count(window: Sequence[slice], indices: Sequence[int], out: Array) -> None:
            total: Array = np.array(resolve(view.offset, indices), np.int64)
            for axis, stride in enumerate(view.strides):
                if stride != 0:
                    along = np.arange(window[axis].start, window[axis].stop, dtype=np.int64)
                    along = along.reshape(-1, *[1] * (len(window) - 1 - axis))
                    total = total + along * np.int64(resolve(stride, indices))
            np.copyto(out, total, casting="unsafe")

        result = self._result(op, moving_axes(view))
        self.stages[-1].steps.append(Call(count, itemgetter(WINDOW, INDICES, result)))

    def _map(self, op: vec.MapOp) -> None:
        scalars = tuple(self._scalar_kind(value) for value in op.ins)
        self._compute(op, map_routine(op.function, op.element, scalars))

    def _cast(self, op: vec.CastOp) -> None:
        if op not in self._done:
            source = vec.tile_of(op.source).element
            self._compute(op, cast_routine(source, op.tile.element, op.rule))

    def _reinterpret(self, op: vec.ReinterpretOp) -> None:
        source = self._of[op.source]
        self._of[op.result] = self._new(Alias(source, op.tile.element.dtype, self._axes([source])))

    def _repack(self, op: vec.CopyOp) -> None:
        source = self._of[op.source]
        self._copy(self._result(op, self._axes([source])), source)

    def _broadcast(self, op: vec.BroadcastOp) -> None:
        source, shape = self._of[op.source], op.tile.shape
        tiled = [self.rank - 2] * shape.has_rows + [self.rank - 1] * shape.has_columns
        self._copy(self._result(op, self._axes([source]).union(tiled)), source)

    def _product(self, op: vec.ReduceOp) -> None:
        """Each step of a sweep goes on from the product of the steps before."""
        reduced, stage = self.reduced, self.stages[-1]
        stage.is_ordered = True

        def step(window: Window, state: TileState, tile: Array) -> None:
            tile = np.broadcast_to(tile, [piece.stop - piece.start for piece in window])
            state.carries[op] = product(tile, reduced, state.carries.get(op))

        def finish(state: TileState, out: Array) -> None:
            out[...] = state.carries[op].reshape(out.shape) if op in state.carries else 1

        self._step(step, WINDOW, TILE, self._of[op.source])
        self._finish(op, finish)

    def _finish(self, op: vec.ReductionOp, call: Callable[[TileState, Array], None]) -> None:
        """`call` writes the result of `op`, once it has seen every step."""
        last = Call(call, itemgetter(TILE, self._result(op, self._all.difference(self.reduced))))
        (self._after_sweep if self.stages[-1].is_sweep else self.stages[-1].steps).append(last)

    def _reduce(self, op: vec.ReduceOp) -> None:
        element, reduced = op.tile.element, self.reduced
        routine, start = reduce_routine(op.function, element), identity(op.function, element)
        kept = self._all.difference(reduced)

        def combine(window: Sequence[slice], tile: Array, out: Array, *temps: Array) -> None:
            shape = tuple(piece.stop - piece.start for piece in window)
            if 0 in shape:
                np.copyto(out, start)
                return
            # A value that is the same along a loop axis still counts at each of its steps.
            whole = tile if tile.shape == shape else np.broadcast_to(tile, shape)
            routine.call(whole, reduced, out if kept else out.reshape([1] * len(shape)), *temps)

        result = self._result(op, kept)
        if (stage := self.stages[-1]).is_sweep:
            part = self._new(Scratch(("part", len(stage.reductions)), element.dtype, kept))
            pairwise = map_routine(op.function, element, (None, None))
            stage.reductions.append(SweepTotal(op.function, element, pairwise, part, result))
            result = part
        self._call(
            Routine(combine, routine.temps), [WINDOW, self._of[op.source], result], self._all
        )

    def _step(self, call: Callable[..., object], *registers: int) -> None:
        self.stages[-1].steps.append(Call(call, itemgetter(*registers)))

    def _addressing(self, op: vec.AccessOp, axes: Axes) -> tuple[Callable[..., Any], list[int]]:
        """What finds the op's place in memory, and the registers that it takes."""
        addressing, argument = indexed.Addressing(op, axes), self._arguments[op.buffer]

        def place(window: Window, indices: Sequence[int], tile: TileState, *numbers: Array) -> Any:
            return addressing.place(tile.buffers[argument], window, indices, numbers)

        numbers = [self._of[lookup.index] for lookup in addressing.lookups]
        return place, [WINDOW, INDICES, TILE, *numbers]

    def _lookup_axes(self, op: vec.AccessOp) -> Axes:
        return moving_axes(op.view) | self._axes(self._of[index] for index in op.index_tiles)

    def _gather(self, op: vec.GatherOp | vec.PickOp | vec.TapOp) -> None:
        place, taken = self._addressing(op, axes := self._lookup_axes(op))
        windows, argument = list(map(vec.window_of, op.lookups)), self._arguments[op.buffer]
        overlaps = all(windows) and any(len(moving_axes(one)) > 1 for one in windows if one)

        def gather(out: Array, window: Window, indices: Any, tile: TileState, *rest: Array) -> None:
            buffer = tile.buffers[argument]
            if not (
                overlaps and out.size and indexed.gather_windows(op, buffer, window, indices, out)
            ):
                indexed.gather(place(window, indices, tile, *rest), out)

        self._step(gather, self._result(op, axes), *taken)

    def _tap(self, op: vec.TapOp) -> None:
        def pad(indices: Sequence[int], out: Array, *numbers: Array) -> None:
            for lookup, number in zip(op.lookups, numbers, strict=True):
                is_off = (number < 0) | (number >= resolve(lookup.extent, indices))
                np.copyto(out.view(f"u{out.itemsize}"), op.number("fill"), where=is_off)

        self._gather(op)
        self._step(pad, INDICES, *(self._of[value] for value in (op.result, *op.index_tiles)))

    def _scatter(self, op: vec.ScatterOp) -> None:
        value, combiner = self._of[op.value], op.combiner
        axes = self._lookup_axes(op) | self._axes([value]) | colliding_axes(self.kernel, op)
        place, taken = self._addressing(op, axes)
        self._step(lambda x, *rest: indexed.scatter(place(*rest), x, combiner), value, *taken)

    def _index(self, op: vec.IndexOp) -> None:
        wraps = op.wraps

        def keep(index: Array, extent: Array, out: Array) -> None:
            np.copyto(out, np.where((index < 0) | (index > extent), extent, index))

        def check(index: Array, extent: Array, out: Array) -> None:
            size, least, most = int(extent), int(index.min(initial=0)), int(index.max(initial=-1))
            if least < -size * wraps or most >= size:
                raise bad_index(op, most if most >= size else least, size)
            np.copyto(out, index if least >= 0 else np.where(index < 0, index + size, index))

        source = self._of[op.source]
        result = self._result(op, self._axes([source]))
        self._step(keep if op.mode.data == "keep" else check, source, self._of[op.extent], result)

    def _scan(self, op: vec.ScanOp) -> None:
        axis, function = self.reduced[-1], op.function
        self.stages[-1].is_ordered = True

        def scan(window: Window, state: TileState, tile: Array, out: Array) -> None:
            if out.size:
                carry = state.carries[op] if window[axis].start else None
                state.carries[op] = rows.scan(
                    function, np.broadcast_to(tile, out.shape), axis, carry, out
                )

        source = self._of[op.source]
        self._step(scan, WINDOW, TILE, source, self._result(op, self._axes([source]) | {axis}))

    def _sort(self, op: vec.SortOp) -> None:
        axis, source = self.reduced[-1], self._of[op.source]
        axes, how = self._axes([source]) | {axis}, (op.descending, op.wanted)

        def along_rows(routine: Callable[..., None], *registers: int) -> None:
            def step(state: TileState, *tiles: Array) -> None:
                if (out := tiles[-1]).size:
                    tiles = (*(np.broadcast_to(tile, out.shape) for tile in tiles[:-1]), out)
                    wanted = (columns := range(out.shape[axis]))[slice(*op.wanted)] or columns
                    rows = (tile.swapaxes(axis, -1) for tile in tiles)
                    routine(*rows, op.descending, wanted, state.threads)

            self._step(step, TILE, *registers)

        sorts = (use.operation for use in op.source.uses if isinstance(use.operation, vec.SortOp))
        argsorts = [x for x in sorts if x.gives_position and (x.descending, x.wanted) == how]
        if not argsorts:
            return along_rows(sorting.sort_values, source, self._result(op, axes))
        if (key := (op.source, *how)) not in self._shared:
            self._shared[key] = self._order_register(argsorts[0], axes)
            along_rows(sorting.sort_positions, source, self._shared[key])
        order = self._shared[key]
        if not op.gives_position:
            along_rows(sorting.take_values, source, order, self._result(op, axes))
        elif op not in self._done:
            self._step(partial(np.copyto, casting="unsafe"), self._result(op, axes), order)
        return None

    def _order_register(self, op: vec.SortOp, axes: Axes) -> int:
        """Positions are sorted as i64. If they are only returned as that, the output holds them."""
        cast = op.result.get_user_of_unique_use()
        if isinstance(cast, vec.CastOp) and cast.tile.element == I64 and cast in self._outputs:
            view, is_last = self._outputs[cast].view, self._outputs[cast].value is cast.result
            if is_last and view.strides[self.reduced[-1]] == 1 and moving_axes(view) == axes:
                self._done.update((op, cast))
                return self._result(cast, axes)
        return self._new(Scratch(("order", len(self._shared)), I64.dtype, axes))

    def _permute(self, op: vec.PermuteOp) -> None:
        axis, operands = self.reduced[-1], [self._of[op.source], self._of[op.positions]]

        def permute(tile: Array, positions: Array, out: Array) -> None:
            np.copyto(out, np.take_along_axis(np.broadcast_to(tile, out.shape), positions, axis))

        self._step(permute, *operands, self._result(op, self._axes(operands)))

    def _from_box(self, op: vec.LoadBoxOp | vec.IotaBoxOp) -> None:
        box, axes = op.box, moving_axes(op.view)
        argument = self._arguments[op.buffer] if isinstance(op, vec.LoadBoxOp) else None

        def step(window: Window, indices: Sequence[int], tile: TileState, out: Array) -> None:
            numbers = boxes.addresses(box, axes, window, indices)
            out[...] = numbers if argument is None else boxes.take(tile.buffers[argument], numbers)

        self._step(step, WINDOW, INDICES, TILE, self._result(op, axes))

    def _store_box(self, op: vec.StoreBoxOp) -> None:
        box, axes, argument = op.box, moving_axes(op.view), self._arguments[op.buffer]

        def step(window: Window, indices: Sequence[int], tile: TileState, value: Array) -> None:
            tile.buffers[argument].reshape(-1)[boxes.addresses(box, axes, window, indices)] = value

        self._step(step, WINDOW, INDICES, TILE, self._of[op.value])

    def _all_reduce(self, op: vec.AllReduceOp) -> None:
        box, routine = (
            vec.box_in(self.kernel.body.block),
            reduce_routine(op.function, op.tile.element),
        )
        assert box is not None
        sizes, axis = box.sizes[: box.row_axes], op.axis

        def step(indices: Sequence[int], tile: Array, out: Array) -> None:
            shape = *(resolve(size, indices) for size in sizes), out.shape[-1]
            block = np.broadcast_to(tile, out.shape).reshape(shape)
            total = np.empty_like(block.take([0], axis))
            routine.call(block, (axis,), total, *(np.empty(shape, one) for one in routine.temps))
            out.reshape(shape)[...] = total

        self._step(step, INDICES, self._of[op.source], self._result(op, self._all))

    def _fold(self, op: vec.ReductionOp, fold: rows.Fold, part: int) -> None:
        key, reduced = (op.source, op.name, fold if isinstance(fold, tuple) else None), self.reduced

        def step(window: Window, state: TileState, run: int, tile: Array) -> None:
            tile = np.broadcast_to(tile, [piece.stop - piece.start for piece in window])
            if tile.size:
                new = fold.of_tile(tile, reduced, window[reduced[-1]].start)
                earlier = state.folds.get((key, run))
                state.folds[key, run] = new if earlier is None else fold.merged(earlier, new)

        def finish(state: TileState, out: Array) -> None:
            runs = sorted(run for other, run in state.folds if other == key)
            states = [state.folds[key, run] for run in runs]
            out[...] = reduce(fold.merged, states)[part].reshape(out.shape) if runs else 0

        if key not in self._shared:
            self._shared[key] = 0
            self._step(step, WINDOW, TILE, RUN, self._of[op.source])
        self._finish(op, finish)


_TRANSLATIONS: dict[type[Operation], Callable[[Code, Any], None]] = {
    vec.AllReduceOp: Code._all_reduce,
    vec.IotaBoxOp: Code._from_box,
    vec.LoadBoxOp: Code._from_box,
    vec.StoreBoxOp: Code._store_box,
    vec.ArgReduceOp: lambda code, op: code._fold(
        op, rows.ArgReduce(op.function, op.keeps_first), op.gives_position
    ),
    vec.ExpSumOp: lambda code, op: code._fold(op, rows.ExpSum(), 0),
    vec.GatherOp: Code._gather,
    vec.IndexOp: Code._index,
    vec.PickOp: Code._gather,
    vec.TapOp: Code._tap,
    vec.PermuteOp: Code._permute,
    vec.ScanOp: Code._scan,
    vec.ScatterOp: Code._scatter,
    vec.SortOp: Code._sort,
    vec.BroadcastOp: Code._broadcast,
    vec.CastOp: Code._cast,
    vec.ConstantOp: Code._constant,
    vec.CopyOp: Code._repack,
    vec.IotaOp: Code._iota,
    vec.LoadOp: Code._load,
    vec.MapOp: Code._map,
    vec.ReduceOp: lambda code, op: code._product(op) if is_product(op) else code._reduce(op),
    vec.ReinterpretOp: Code._reinterpret,
    vec.StoreOp: Code._store,
}
