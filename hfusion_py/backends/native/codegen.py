"""Writes a kernel as one function, in which a thread takes tasks until none is left.

A task is a box in the iteration space. Every axis is a loop, and the last one is the lanes of a
vector. Tile values live in registers, so the kernel's slots and tile size play no part.
"""

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.ir import Operation, SSAValue

from hfusion_py.backends.native import casts, maps, memory
from hfusion_py.backends.native.frame import Frame
from hfusion_py.backends.native.ir import Cpu, Module, Type, Value, select
from hfusion_py.backends.native.reductions import Accumulator
from hfusion_py.backends.native.schedule import Form, uses_scratch
from hfusion_py.backends.native.stages import Stage, Stages, cost, needed_ops
from hfusion_py.dialect import vec

_LONG_KERNEL = 400
"""From this cost on, code is kept short: one loop also for the tail, and functions are called."""

Carried = list[Value]
Step = Callable[[Carried], Carried]


def write_kernel(stages: Stages, form: Form, cpu: Cpu) -> Module:
    frame = Frame(Module(cpu), stages, form)
    frame.take_tasks(_Writer(frame, stages, form).task)
    return frame.code.module


class _Writer:
    def __init__(self, frame: Frame, stages: Stages, form: Form) -> None:
        self.frame, self.code, self.stages, self.form = frame, frame.code, stages, form
        self.lanes, self.last = form.lanes, len(stages.sizes) - 1
        self.is_long = stages.cost >= _LONG_KERNEL
        self.values: dict[SSAValue, Value] = dict(frame.scalars)
        self.point = [self.code.index(0)] * len(stages.sizes)
        self.mask: Value | None = None

        self.in_scratch = uses_scratch(stages, form)
        self.repeats = stages.repeats if form.keeps else {}
        aside = stages.shared if self.in_scratch else dict.fromkeys(self.repeats.values())
        self.rooms = {value: number for number, value in enumerate(aside)}
        self.shared = set(stages.shared)
        self.totals: Carried = []

    def task(self) -> None:
        outer = [axis for axis in range(self.last) if axis not in self.stages.reduced]
        self._nest(outer, self._stages, [])

    def _stages(self, carried: Carried) -> Carried:
        previous = None
        for number, stage in enumerate(self.stages.all):
            write = (
                partial(self._sweep, stage)
                if stage.sweep
                else partial(self._between, stage, previous)
            )
            if self.form.is_split:
                self.code.when(self.frame.field("stage").equals(number), write)
            else:
                write()
            previous = stage.sweep
        return carried

    # Loops

    def _nest(self, axes: Sequence[int], inner: Step, carried: Carried) -> Carried:
        if not axes:
            return inner(carried)

        def body(index: Value, carried: Carried) -> Carried:
            self.point[axes[0]] = index
            return self._nest(axes[1:], inner, carried)

        return self.code.loop(*self.frame.box[axes[0]], body, carried)

    def _columns(self, step: Step, carried: Carried) -> Carried:
        """Runs `step` for each vector of the task's columns."""
        (start, stop), lanes, size = self.frame.box[-1], self.lanes, self.stages.sizes[-1]

        def body(column: Value, carried: Carried, left: Value | None = None) -> Carried:
            self.point[-1] = column
            self.mask = None if left is None else memory.first_lanes(left, lanes)
            return step(carried)

        def masked(column: Value, carried: Carried) -> Carried:
            return body(column, carried, stop - column)

        if isinstance(size, int) and size % lanes == 0:
            return self.code.loop(start, stop, body, carried, lanes)
        if self.form.is_narrow:
            return body(start, carried, stop)
        if self.is_long:
            return self.code.loop(start, stop, masked, carried, lanes)
        tail = stop & -lanes
        carried = self.code.loop(start, tail, body, carried, lanes)
        return self.code.loop(tail, stop, masked, carried, lanes)

    # Stages

    def _row(self, ops: Sequence[Operation], step: Step, carried: Carried) -> Carried:
        """Does once the ops that are the same in every column, and then `step` for each vector."""
        self.point[-1], self.mask = self.frame.box[-1][0], None
        self._run([op for op in ops if op not in self.stages.along_columns])
        return self._columns(step, carried)

    def _between(self, stage: Stage, sweep: vec.SweepOp | None) -> None:
        def step(carried: Carried) -> Carried:
            if sweep:
                self._finish(sweep)
            self._run(stage.ops)
            return carried

        if not self.stages.reduced:
            varying = [op for op in stage.ops if op in self.stages.along_columns]
            self._row(stage.ops, lambda _: self._run(varying) or [], [])
        elif self.stages.reduces_columns:
            self.mask = None
            step([])
        else:
            self._columns(step, [])

    def _accumulators(self, sweep: vec.SweepOp) -> list[Accumulator]:
        return [
            Accumulator(r.function, r.tile.element, self.form.is_long) for r in sweep.reductions
        ]

    def _sweep(self, stage: Stage) -> None:
        assert stage.sweep is not None
        accumulators, reductions = self._accumulators(stage.sweep), stage.sweep.reductions
        ops = [op for op in needed_ops(stage.ops, self.repeats) if not isinstance(op, vec.ReduceOp)]
        varying = [op for op in ops if op in self.stages.along_columns]
        starts = [accumulator.start(self.code, self.lanes) for accumulator in accumulators]
        in_registers = self.stages.reduces_columns or self.form.is_narrow

        def put(totals: Carried) -> Carried:
            for number, total in enumerate(totals):
                self._save(self._partial_room(self.frame.piece, number, len(totals)), total)
            return []

        def step(totals: Carried) -> Carried:
            self._run(varying)
            if not in_registers:
                totals = self._partials(self.frame.piece, starts)
            updated = []
            for accumulator, op, total in zip(accumulators, reductions, totals, strict=True):
                new = accumulator.combine(total, accumulator.enter(self._value(op.source)))
                updated.append(new if self.mask is None else select(self.mask, new, total))
            return updated if in_registers else put(updated)

        self.totals = starts
        if starts and not in_registers:
            self._columns(lambda _: put(starts), [])
        if not self.form.is_empty:
            axes = sorted(set(self.stages.reduced) - {self.last})
            self.totals = self._nest(axes, partial(self._row, ops, step), starts * in_registers)
        if in_registers and self.in_scratch:
            put(self.totals)

    def _finish(self, sweep: vec.SweepOp) -> None:
        """Gives a sweep's results their values."""
        accumulators, totals = self._accumulators(sweep), self.totals
        if self.in_scratch:
            starts = [accumulator.start(self.code, self.lanes) for accumulator in accumulators]

            def add_piece(piece: Value, totals: Carried) -> Carried:
                triples = zip(accumulators, totals, self._partials(piece, starts), strict=True)
                return [accumulator.combine(total, part) for accumulator, total, part in triples]

            pieces = self.frame.field("pieces") if self.form.is_split else 1
            totals = self.code.loop(0, pieces, add_piece, starts)
        for result, accumulator, total in zip(sweep.results, accumulators, totals, strict=True):
            if self.stages.reduces_columns:
                total = accumulator.across_lanes(total)
            self._define(result, accumulator.leave(total))

    # Scratch

    def _partial_room(self, piece: Value, number: int, count: int) -> Value:
        return piece * count + (len(self.rooms) + number)

    def _partials(self, piece: Value, models: Carried) -> Carried:
        rooms = (self._partial_room(piece, number, len(models)) for number in range(len(models)))
        return [self._restore(room, model.type) for room, model in zip(rooms, models, strict=True)]

    def _place(self, room: Value | int, type: Type) -> Value:
        address = self.frame.region.offset(self.frame.field("room_bytes") * room)
        if self.in_scratch and self.stages.reduces_columns:
            return address
        return address.offset(self.point[-1] - self.frame.box[-1][0], max(type.bits // 8, 1))

    def _save(self, room: Value | int, value: Value) -> None:
        memory.store(self._place(room, value.type), value, self.code.index(1), None)

    def _restore(self, room: Value | int, type: Type) -> Value:
        return memory.load(self._place(room, type), type, self.code.index(1), None)

    # Ops

    def _type(self, value: SSAValue) -> Type:
        return casts.held_as(vec.tile_of(value).element, self.lanes)

    def _value(self, value: SSAValue) -> Value:
        if isinstance(op := value.owner, vec.ConstantOp):
            return casts.constant(self.code, op.array, op.tile.element, self.lanes)
        if self.in_scratch and value in self.shared:
            return self._restore(self.rooms[value], self._type(value))
        return self.values[value]

    def _define(self, result: SSAValue, value: Value) -> None:
        self.values[result] = value
        if result in self.rooms:
            self._save(self.rooms[result], value)

    def _run(self, ops: Sequence[Operation]) -> None:
        for op in ops:
            if isinstance(op, vec.StoreOp):
                self._store(op)
            elif not isinstance(op, vec.ConstantOp):
                self._define(op.results[0], self._compute(op))

    def _compute(self, op: Operation) -> Value:
        result = op.results[0]
        if result in self.repeats:
            return self._restore(self.rooms[self.repeats[result]], self._type(result))
        if isinstance(op, vec.LoadOp):
            return memory.load(self._address(op), self._type(result), self._step(op), self.mask)
        if isinstance(op, vec.IotaOp):
            bits = op.tile.element.bits
            first, step = self._position(op).resize(bits), self._step(op).resize(bits)
            return first.splat(self.lanes) + memory.ramp(step, self.lanes)
        operands = [self._value(operand) for operand in op.operands]
        if isinstance(op, vec.MapOp):
            if self.is_long and cost(op) > 2:
                formula = lambda *values: maps.apply(op.function, op.element, values)
                return self.code.outlined(f"{op.function}.{op.element}", formula, *operands)
            return maps.apply(op.function, op.element, operands)
        if isinstance(op, vec.CastOp):
            return casts.cast(operands[0], vec.tile_of(op.source).element, op.tile.element, op.rule)
        return operands[0].convert("bitcast", self._type(result))

    def _store(self, op: vec.StoreOp) -> None:
        address, step, value = self._address(op), self._step(op), self._value(op.value)
        if op.combiner is not None:
            old = memory.load(address, value.type, step, self.mask)
            value = maps.apply(op.combiner, vec.tile_of(op.value).element, [old, value])
        memory.store(address, value, step, self.mask)

    def _step(self, op: vec.ViewOp) -> Value:
        return self.frame.index(self.stages.views[op].strides[-1])

    def _position(self, op: vec.ViewOp) -> Value:
        offset, strides = self.stages.views[op]
        position = self.frame.index(offset)
        for index, stride in zip(self.point, strides, strict=True):
            if stride != 0:
                position += index * self.frame.index(stride)
        return position

    def _address(self, op: vec.LoadOp | vec.StoreOp) -> Value:
        assert isinstance(op.buffer.type, vec.BufferType)
        return self.frame.buffers[op.buffer].offset(self._position(op), op.buffer.type.data.bytes)
