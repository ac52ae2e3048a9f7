"""Translates a `cpu.variant` to one LLVM function, which runs a range of tasks.

A task is a box in the iteration space. Every axis is a loop, and the last one is the lanes of a
vector. Values live in registers, unless the variant spills them.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.loop_nest import Access, LoopNest, element_bytes, kept_columns
from hfusion_py.analysis.stages import Stage, is_product
from hfusion_py.backends.native import casts, fast_math, maps, memory, reductions
from hfusion_py.backends.native.across import across
from hfusion_py.backends.native.batches import Batch
from hfusion_py.backends.native.frame import CallFrame
from hfusion_py.backends.native.indexed import Indexer
from hfusion_py.backends.native.ir import Module, Type, Value, select
from hfusion_py.backends.native.reductions import Accumulator, State
from hfusion_py.backends.native.top_k import TopK
from hfusion_py.backends.native.transposes import Transposer
from hfusion_py.backends.native.walk import Carried, LoopBody, Walk
from hfusion_py.dialect import cpu, vec
from hfusion_py.dialect.cpu import Path
from hfusion_py.dialect.dispatch import dispatch
from hfusion_py.dialect.locations import error_at
from hfusion_py.numerics.elements import F32, Element
from hfusion_py.numerics.reductions import identity
from hfusion_py.targets.cpu import MOST_LANES, Cpu

VectorStep = Callable[[Sequence[Operation], Carried], Carried]

_BLOCK = 64
"""The most ops in one of LLVM's blocks."""


def write_kernel(nest: LoopNest, source: cpu.VariantOp, target: Cpu) -> Module:
    """Translates a variant to an LLVM module. `nest` describes the variant's kernel."""
    return write_tasks(CallFrame(Module(target), nest, source), nest, source)


def write_tasks(frame: CallFrame, nest: LoopNest, source: cpu.VariantOp) -> Module:
    writer = _Writer(frame, nest, source)
    frame.take_tasks(writer.task)
    if writer.nontemporal:
        frame.code.do("fence seq_cst")
    return frame.code.module


class _Writer:
    def __init__(self, frame: CallFrame, nest: LoopNest, source: cpu.VariantOp) -> None:
        variant = source.variant
        self.frame, self.code, self.nest, self.variant = frame, frame.code, nest, variant
        self.lanes, self.last, self.in_scratch = (
            variant.lanes,
            len(nest.sizes) - 1,
            variant.in_scratch,
        )
        self.in_registers = nest.reduces_columns or variant.is_narrow
        """Whether a sweep keeps its partial results there, and not in a row of scratch."""
        self.values: dict[SSAValue, Value] = dict(frame.scalars)
        self.walk = Walk(frame, nest, variant)
        self.transposer = Transposer(frame, self.walk, nest, source)
        self.nontemporal: Collection[vec.StoreOp] = source.taking(Path.NONTEMPORAL)
        self.interleaved: dict[vec.MemoryOp, int] = source.taking(Path.INTERLEAVED)
        self.spans: dict[Hashable, list[Value]] = {}
        """The interleaved loads of the current vector, by where their span starts."""
        ops = list(nest.kernel.body_ops())
        self.slots = {op.value: op.scratch.value.data for op in ops if isinstance(op, cpu.SpillOp)}
        self.prefetches = [op for op in ops if isinstance(op, cpu.PrefetchOp)]
        self.totals: Carried = []
        self.indexer = Indexer(frame, self.walk, nest, variant.lanes, self._value)
        self.accumulators: dict[Operation, Accumulator] = {
            op: self._accumulator(op)
            for op in nest.ops
            if isinstance(op, vec.ReductionOp | vec.ScanOp)
        }
        self.states: dict[Operation, State] = {}
        """The state of each of the sweep's accumulators, at the current vector."""

    def task(self) -> None:
        outer = [axis for axis in self.nest.parallel if axis != self.last]
        if self.variant.batches_rows:
            batches = partial(self.walk.in_parts, -2, self.code.index(self.lanes), self._batch)
            self.walk.nest(outer[:-1], batches, [])
        else:
            self._loops(outer, self.nest.views, self._all_stages, [])

    def _loops(
        self, axes: list[int], ops: Collection[Operation], inner: LoopBody, carried: Carried
    ) -> Carried:
        if self.last - 1 in axes:
            axes, inner = axes[:-1], partial(self.transposer.rows, ops, inner)
        return self.walk.nest(axes, inner, carried)

    def _all_stages(self, carried: Carried) -> Carried:
        previous = None
        for number, stage in enumerate(self.nest.stages):
            write = (
                partial(self._sweep, stage)
                if stage.sweep
                else partial(self._between, stage, previous)
            )
            if self.variant.is_split:
                self.code.choose(self.frame.field("stage").equals(number), write)
            else:
                write()
            previous = stage if stage.sweep else None
        return carried

    def _batch(self, carried: Carried) -> Carried:
        batch, walk = Batch(self.code), self.walk

        def operands(ops: Sequence[Operation]) -> list[SSAValue]:
            return [value for op in ops for value in op.operands]

        def across_rows(ops: Sequence[Operation]) -> None:
            walk.across_rows()
            self.values |= batch.take(operands(ops))
            self._run(ops)
            for op in ops:
                if op.results and not isinstance(op, vec.ConstantOp):
                    batch.put(op.results[0], self.values[op.results[0]])

        def one_row(stage: Stage, carried: Carried) -> Carried:
            self.values |= batch.take(operands(stage.ops), row := walk.within_box(-2))
            if stage.sweep is None:
                return self._row(stage.ops, self._run, [])
            self._sweep(stage)
            self._finish(stage)
            for result in stage.sweep.results:
                batch.put_row(result, row, self.values[result])
            return carried

        for sweep, ops in self.nest.stages:
            if sweep is None:
                across_rows([op for op in ops if op not in self.nest.along_columns])
                ops = [op for op in ops if op in self.nest.along_columns]
            for result in sweep.results if sweep else ():
                batch.put(result, self.code.constant(self._type(result), 0))
            if ops:
                walk.nest([-2], partial(one_row, Stage(sweep, ops)), [])
        return carried

    # Stages

    def _row(
        self,
        ops: Sequence[Operation],
        step: VectorStep,
        carried: Carried,
        within: range | None = None,
    ) -> Carried:
        """Emits one row: the column-invariant ops once, then `step` on the rest for each vector."""
        fetched = [op for op in self.prefetches if ops and op.parent is ops[0].parent]
        start, stop = self.frame.box[-1]

        def vector(carried: Carried) -> Carried:
            for op in fetched:
                self._prefetch(op, 0, self.lanes)
            return step([op for op in ops if op in self.nest.along_columns], carried)

        with self.walk.row(ops):
            self._run([op for op in ops if op not in self.nest.along_columns])
            for op in fetched:  # An unaligned row ends in one more line, which no next row fetches.
                if op.view.strides[-2] != self.nest.sizes[-1]:
                    self._prefetch(op, stop - start - 1, 1)
            if not self.variant.is_streaming:
                return self.walk.columns(vector, carried, within)
            outputs = [op for op in self.nontemporal if op in ops]
            return self.walk.stream(vector, carried, max(outputs, key=element_bytes, default=None))

    def _prefetch(self, op: cpu.PrefetchOp, column: Value | int, count: int) -> None:
        width = element_bytes(op)
        level = 2 if op.is_for_next_tile else 1  # A tile's own scratch fills the first level.
        memory.prefetch(self._ahead(op).offset(column, width), count * width, level=level)

    def _ahead(self, op: Access | cpu.PrefetchOp) -> Value:
        if op.buffer in self.frame.upcoming:
            return self.frame.upcoming[op.buffer].offset(self.walk.position(op), element_bytes(op))
        distance = self.walk.step(op, -2) * self.frame.field("rows_ahead")
        distance += self.frame.field("columns_ahead")
        return self.walk.address(op).offset(distance, element_bytes(op))

    def _between(self, stage: Stage, sweep: Stage | None) -> None:
        def step(carried: Carried) -> Carried:
            if sweep:
                self._finish(sweep)
            self._run(stage.ops)
            return carried

        if not self.nest.reduced:
            self._row(stage.ops, self._run, [])
        elif self.nest.reduces_columns:
            self.walk.start_row()
            step([])
        else:
            self.walk.columns(step, [])

    def _accumulator(self, op: Operation) -> Accumulator:
        if isinstance(op, vec.ArgReduceOp):
            return reductions.ArgReduction(op, 64 if self.variant.has_long_rows else 32)
        if isinstance(op, vec.ExpSumOp):
            return reductions.ExpSum(op, is_short=not self.in_registers)
        if isinstance(op, cpu.TopKOp):
            return TopK(op, cast(int, self.nest.sizes[-1]))
        if isinstance(op, vec.ScanOp):
            scan = reductions.RunningProduct if is_product(op) else reductions.Scan
            return scan(op, is_long=False)
        assert isinstance(op, vec.ReduceOp)
        if is_product(op):
            kind = reductions.RowProduct if self.nest.reduces_columns else reductions.Total
            return kind(op, is_long=False)
        return reductions.Total(op, self.variant.has_long_sums)

    def _starts(self, stage: Stage) -> dict[Operation, State]:
        ops = [op for op in stage.ops if op in self.accumulators]
        return {op: self.accumulators[op].start(self.code, self.lanes) for op in ops}

    def _position(self, bits: int) -> Value:
        """The index of each lane along the last reduced axis."""
        first = self.walk.point[self.nest.reduced[-1]].resize(bits).splat(self.lanes)
        ramp = self.code.vector(first.type.times(0), range(self.lanes))
        return first + ramp if self.nest.reduces_columns else first

    def _sweep(self, stage: Stage) -> None:
        ops = [op for op in stage.ops if not isinstance(op, vec.ReductionOp)]
        models = self._starts(stage)
        starts = _joined(models)

        def put(totals: Carried) -> Carried:
            for number, total in enumerate(totals):
                self._save(self._partial_slot(self.frame.piece, number, len(totals)), total)
            return []

        def step(ops: Sequence[Operation], totals: Carried) -> Carried:
            if not self.in_registers:
                totals = self._partials(self.frame.piece, starts)
            self.states = states = _parted(totals, models)
            self._run(ops)
            for op in states:
                if isinstance(op, vec.ReductionOp):
                    x = self._value(op.source)
                    if isinstance(self.accumulators[op], reductions.RowProduct):
                        x = self._padded_with_ones(x, op.tile.element)
                    states[op] = self.accumulators[op].step(states[op], x, self._position)
            new = _joined(states)
            if not self.nest.reduces_columns or not new:
                return new if self.in_registers else put(new)
            olds = _parted(totals, models)
            olds |= {op: states[op] for op in states if self.accumulators[op].masks_itself}
            pairs = list(zip(new, _joined(olds), strict=True))
            return self.walk.guarded(
                lambda mask: [select(mask, *p) if mask else p[0] for p in pairs]
            )

        self.totals = starts
        if starts and not self.in_registers:
            self.walk.columns(lambda _: put(starts), [])
        if not self.variant.is_empty:
            axes = [axis for axis in self.nest.reduced if axis != self.last]
            within = kept_columns(ops) if stage is self.nest.sweeps[-1] and not starts else None
            row = partial(self._row, ops, step, within=within)
            self.totals = self._loops(axes, ops, row, starts * self.in_registers)
        if self.in_registers and self.in_scratch:
            put(self.totals)

    def _padded_with_ones(self, x: Value, element: Element) -> Value:
        """`x`, with 1 in the lanes past the end of the row."""
        padding = casts.constant(self.code, identity("mul", element), element, self.lanes)
        return self.walk.guarded(lambda mask: [select(mask, x, padding) if mask else x])[0]

    def _finish(self, stage: Stage) -> None:
        """Gives a sweep's results their values."""
        assert stage.sweep is not None
        models, totals = self._starts(stage), self.totals
        if self.in_scratch:
            starts = _joined(models)

            def add_piece(piece: Value, totals: Carried) -> Carried:
                ours, theirs = (
                    _parted(totals, models),
                    _parted(self._partials(piece, starts), models),
                )
                return _joined(
                    {op: self.accumulators[op].merge(ours[op], theirs[op]) for op in ours}
                )

            pieces = self.frame.field("pieces") if self.variant.is_split else 1
            totals = self.code.loop(0, pieces, add_piece, starts)
        states = _parted(totals, models)
        for result, op in zip(stage.sweep.results, stage.sweep.reductions, strict=True):
            accumulator, state = self.accumulators[op], states[op]
            if self.nest.reduces_columns:
                state = accumulator.across_lanes(state)
            self._define(result, accumulator.result(state))

    # Scratch

    def _partial_slot(self, piece: Value, number: int, count: int) -> Value:
        return piece * count + (len(self.slots) + number)

    def _partials(self, piece: Value, models: Carried) -> Carried:
        slots = (self._partial_slot(piece, number, len(models)) for number in range(len(models)))
        return [self._restore(slot, model.type) for slot, model in zip(slots, models, strict=True)]

    def _place(self, slot: Value | int, type: Type) -> Value:
        address = self.frame.slot(slot)
        if self.in_scratch and self.nest.reduces_columns:
            return address
        position = self.walk.within_box(-1) + MOST_LANES
        if self.variant.batches_rows:
            position += self.walk.within_box(-2) * (self.frame.box[-1][1] + self.lanes)
        return address.offset(position, max(type.bits // 8, 1))

    def _save(self, slot: Value | int, value: Value) -> None:
        memory.store(self._place(slot, value.type), value, self.code.index(1), None)

    def _restore(self, slot: Value | int, type: Type) -> Value:
        return memory.load(self._place(slot, type), type, self.code.index(1), None)

    # Ops

    def _type(self, value: SSAValue) -> Type:
        return casts.held_as(vec.tile_of(value).element, self.lanes)

    def _value(self, value: SSAValue) -> Value:
        if isinstance(op := value.owner, vec.ConstantOp):
            return casts.constant(self.code, op.array, op.tile.element, self.lanes)
        if self.in_scratch and value in self.slots:
            return self._restore(self.slots[value], self._type(value))
        return self.values[value]

    def _define(self, result: SSAValue, value: Value) -> None:
        self.values[result] = value
        if result in self.slots:
            self._save(self.slots[result], value)

    def _run(self, ops: Sequence[Operation], carried: Sequence[Value] = ()) -> Carried:
        self.spans = {}
        for number, op in enumerate(ops):
            if number and number % _BLOCK == 0:
                self.code.end_block(self._outliving(ops[number - _BLOCK : number]))
            if isinstance(op, vec.StoreOp):
                self._store(op)
            elif isinstance(op, vec.ScatterOp):
                self.indexer.scatter(op)
            elif isinstance(op, cpu.AcrossOp):
                results = across(op, [self._value(value) for value in op.row])
                self.values.update(zip(op.results, results, strict=True))
            elif not isinstance(op, vec.ConstantOp):
                self._define(op.results[0], self._compute(op))
        return list(carried)

    def _outliving(self, ops: Sequence[Operation]) -> list[Value]:
        """What their arithmetic leaves for later ops."""
        own, results = set(ops), (op.result for op in ops if isinstance(op, vec.MapOp))
        return [self.values[v] for v in results if any(u.operation not in own for u in v.uses)]

    def _compute(self, op: Operation) -> Value:
        return dispatch(_FORMULAS, op, "the native backend")(self, op)

    def _iota(self, op: vec.IotaOp) -> Value:
        bits = op.tile.element.bits
        first, step = self.walk.position(op).resize(bits), self.walk.step(op).resize(bits)
        return first.splat(self.lanes) + memory.ramp(step, self.lanes)

    def _scan(self, op: vec.ScanOp) -> Value:
        scan, state, x = self.accumulators[op], self.states[op], self._value(op.source)
        assert isinstance(scan, reductions.Scan)
        along = self.nest.reduces_columns
        self.states[op] = (
            scan.along_lanes(state, x) if along else scan.step(state, x, self._position)
        )
        return scan.result(self.states[op])

    def _same_bits(self, op: vec.BroadcastOp | vec.CopyOp | vec.ReinterpretOp) -> Value:
        return self._value(op.source).convert("bitcast", self._type(op.result))

    def _map(self, op: vec.MapOp) -> Value:
        if not maps.has_formula(op.function, op.element):
            message = f"the native backend has no formula for '{op.function}' on {op.element}"
            raise error_at(op, message, "use the numpy backend")
        cheaper = fast_math.CONTRACTING if op.CONTRACT in op.attributes else fast_math.FUNCTIONS
        if self.nest.kernel.fast_math and op.element == F32 and op.function in cheaper:
            return self._apply(op, f"fast.{op.function}", cheaper[op.function])
        return self._apply(op, op.function, partial(maps.apply, op.function, op.element))

    def _cast(self, op: vec.CastOp) -> Value:
        source, to = vec.tile_of(op.source).element, op.tile.element
        name = f"to.{to}.{op.how.data.replace(' ', '.')}"
        return self._apply(op, name, partial(casts.cast, source, to, op.rule))

    def _apply(self, op: Operation, name: str, formula: maps.Formula) -> Value:
        operands, source = map(self._value, op.operands), vec.tile_of(op.operands[-1]).element
        if self.variant.is_outlined:
            return self.code.outlined(f"{name}.{source}", formula, *operands)
        return formula(*operands)

    def _reach(self, op: Access) -> tuple[Value, Value]:
        """The address of the first lane, and the stride of the others."""
        if op in self.transposer.blocks:
            return self.transposer.place(op), self.code.index(1)
        return self.walk.address(op), self.walk.step(op)

    def _load(self, op: Access, type: Type) -> Value:
        if (place := self.interleaved.get(op)) is not None:
            if (key := self._span_of(op)) not in self.spans:
                start = self.walk.address(op).offset(-place, element_bytes(op))
                count = cast(int, op.view.strides[-1])
                self.spans[key] = memory.load_interleaved(start, type, count, self.walk.guarded)
            return self.spans[key][place]
        address, step = self._reach(op)
        return self.walk.guarded(lambda mask: [memory.load(address, type, step, mask)])[0]

    def _gather(self, op: vec.GatherOp) -> Value:
        if (place := self.interleaved.get(op)) is None:
            return self.indexer.gather(op, self._type(op.result))[0]
        if (key := self._span_of(op)) not in self.spans:
            count = max(n for one, n in self.interleaved.items() if self._span_of(one) == key) + 1
            places = range(-place, count - place)
            self.spans[key] = self.indexer.gather(op, self._type(op.result), places)
        return self.spans[key][place]

    def _span_of(self, op: vec.MemoryOp) -> Hashable:
        offset, strides = op.view
        return op.buffer, cast(int, offset) - self.interleaved[op], strides, *op.lookups

    def _store(self, op: vec.StoreOp) -> None:
        if op in self.interleaved:
            stores = (one for one in self.interleaved if isinstance(one, vec.StoreOp))
            group = [one for one in stores if one.buffer is op.buffer]
            if op is group[-1]:
                group.sort(key=self.interleaved.__getitem__)
                values = [self._value(one.value) for one in group]
                memory.store_interleaved(self.walk.address(group[0]), values, self.walk.guarded)
            return
        (address, step), value = self._reach(op), self._value(op.value)
        if op.combiner is not None:
            old = self._load(op, value.type)
            value = maps.apply(op.combiner, vec.tile_of(op.value).element, old, value)

        def write(mask: Value | None) -> Carried:
            if op in self.nontemporal and mask is None:
                memory.store_past_cache(address, value, self._ahead(op))
            else:
                memory.store(address, value, step, mask)
            return []

        self.walk.guarded(write)


def _joined(states: Mapping[Operation, State]) -> Carried:
    return [part for state in states.values() for part in state]


def _parted(parts: Carried, models: Mapping[Operation, State]) -> dict[Operation, State]:
    rest = iter(parts)
    return {op: [next(rest) for _ in model] for op, model in models.items()}


_FORMULAS: dict[type[Operation], Callable[[_Writer, Any], Value]] = {
    cpu.ReloadOp: lambda writer, op: writer._restore(
        op.scratch.value.data, writer._type(op.result)
    ),
    vec.CastOp: _Writer._cast,
    vec.GatherOp: _Writer._gather,
    vec.IndexOp: lambda writer, op: writer.indexer.check(op),
    vec.ScanOp: _Writer._scan,
    vec.IotaOp: _Writer._iota,
    vec.LoadOp: lambda writer, op: writer._load(op, writer._type(op.result)),
    vec.MapOp: _Writer._map,
    **dict.fromkeys((vec.BroadcastOp, vec.CopyOp, vec.ReinterpretOp), _Writer._same_bits),
}
