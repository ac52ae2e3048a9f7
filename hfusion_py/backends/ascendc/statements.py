"""Prints the ops of an `ascend` kernel, each as a statement or two."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from xdsl.ir import Operation, SSAValue

from hfusion_py.backends.ascendc import scalar, text
from hfusion_py.backends.ascendc.calls import print_call
from hfusion_py.backends.ascendc.frame import Frame, Tensor, c_type, tensor_type
from hfusion_py.backends.ascendc.picks import print_bound, print_pick
from hfusion_py.backends.ascendc.routines import UB, print_scatter, print_sort
from hfusion_py.backends.ascendc.taps import print_tap
from hfusion_py.backends.ascendc.transfers import print_read, print_transfer
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend import Condition, Pipe, number, numbers
from hfusion_py.dialect.dispatch import dispatch
from hfusion_py.dialect.locations import assertion_of, error_at, location_of
from hfusion_py.numerics.elements import I64

BAD_INDEX = "is out of bounds for a dimension of size"
"""The message of a failed index check, which `runner.py` recognises."""
PIPES = {Pipe.SCALAR: "S", Pipe.VECTOR: "V", Pipe.LOAD: "MTE2", Pipe.STORE: "MTE3", Pipe.ALL: "ALL"}
_QUEUE_VERBS: dict[type[Operation], str] = {
    ascend.AllocOp: "AllocTensor",
    ascend.EnqueueOp: "EnQue",
    ascend.DequeueOp: "DeQue",
    ascend.FreeOp: "FreeTensor",
}
_CONDITIONS = {
    Condition.TRUE: "{}",
    Condition.FOREIGN: "!IsOwn(grid, {}, column)",
    Condition.HAS_TILES: "begin < end",
    Condition.FIRST_TILE: "tile == begin",
    Condition.NO_STEPS: "grid.steps == 0",
    Condition.LATER_STEP: "!isFirstStep",
    Condition.SPLIT: "grid.parts > 1",
    Condition.FIRST_PART: "part == 0",
    Condition.LATER_PART: "part != 0",
    Condition.IN_PHASE: "phase == {}",
    Condition.UNTIL_PHASE: "phase <= {}",
}
_REASONS = {
    Condition.FOREIGN: "// Each address has one core, so that repeated indices keep their order.",
    Condition.FIRST_TILE: "// These values serve a run of tiles.",
}


def blame(op: vec.IndexOp) -> str:
    why = f"{text.harmless(message)}: " if (message := assertion_of(op)) else ""
    return (text.place(location_of(op)) + why).replace("%", "_") + "index "


class Statements:
    """Prints one kernel. `functions` collects its private member functions, by signature."""

    def __init__(self, frame: Frame) -> None:
        self.frame, self.tiling = frame, frame.kernel.tiling
        self.functions: dict[str, list[str]] = {}
        self.members: list[str] = []
        self.setup: list[str] = []
        """What a routine adds to `Init`."""
        self.out, self._comment, self._scalars = text.Lines(), "", 0

    def body(self, ops: Iterable[Operation]) -> list[str]:
        """Prints `ops` as the body of a new function, with a fresh scope of names."""
        outer = self.out, self._comment, self._scalars, self.frame.taken
        self.out, self._comment, self._scalars = text.Lines(), "", 0
        self.frame.taken = {*self.frame.names.values()}
        self.print(ops)
        lines = self.out.lines
        self.out, self._comment, self._scalars, self.frame.taken = outer
        return lines

    def print(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            self._introduce(op)
            if lines := dispatch(_PRINTERS, op, "Ascend C")(self, op):
                self.out.add(*[lines] if isinstance(lines, str) else lines)

    def _introduce(self, op: Operation) -> None:
        """Prints a comment with the source line of the next calls. The profiler reads it."""
        if isinstance(op, ascend.GiveOp) and self._comment:
            self.out.add("")
            self._comment = ""
        if isinstance(op, ascend.BarrierOp | ascend.FlagOp) and op.pipe.data is not Pipe.STORE:
            is_before = isinstance(op, ascend.BarrierOp) or op.pipe.data is Pipe.SCALAR
            op = (is_before and op.next_op) or op
        if isinstance(op, ascend.CallOp) and op.origin:
            what = op.origin.data
        elif isinstance(op, ascend.LanesOp) and op.slow:
            what = f"{op.slow.data}, as a scalar loop"
        elif isinstance(op, ascend.TapOp):
            what = "window"
        elif isinstance(op, ascend.SumColumnsOp):
            what = "sum of columns"
        elif isinstance(op, ascend.RoutineOp):
            what = op.name.removeprefix("ascend.")
        elif isinstance(op, ascend.PickOp | ascend.BoundOp):
            what = "gather" if isinstance(op, ascend.PickOp) else "check of the indices"
        else:
            return
        if (comment := f"// {text.place(location_of(op))}{text.harmless(what)}") != self._comment:
            self.out.add(*[""] * bool(self.out.lines and not self._comment), comment)
            self._comment = comment

    # Control.

    def tiles(self, op: ascend.TilesOp) -> None:
        frame, out, is_split = self.frame, self.out, bool(self.tiling.most_parts)
        whole = frame.kernel.reduced * frame.kernel.is_resident
        self._locate("LocateTile", "tile", numbers(op.axes), whole)
        if any(op.find(ascend.StepsOp)):
            reduced = [axis for axis in sorted({*frame.kernel.reduced}) if frame.moves_along(axis)]
            self._locate("LocateStep", "step", reduced, ())
        begin, end = "FirstTile(grid)", "FirstTile(grid, 1)"
        if op.all_cores:
            begin, end = "0", "grid.tiles"
        elif ordered := numbers(op.ordered):
            out.add("// Tiles that may store to one address go to one core, in order.")
            out.add(f"const int64_t turns = {' * '.join(map(self._tile_count, ordered))};")
            begin, end = f"RoundedUp({begin}, turns)", f"RoundedUp({end}, turns)"
        out.add(f"const int64_t begin = {begin};", f"const int64_t end = {end};")
        with out.block("for (int64_t tile = begin; tile < end; ++tile)"):
            out.add(*["const int64_t part = tile % grid.parts;"] * is_split)
            out.add(f"LocateTile(tile{' / grid.parts' * is_split});")
            self.print(op.body.ops)

    def steps(self, op: ascend.StepsOp) -> None:
        parted = "FirstStep(grid, part)", "FirstStep(grid, part + 1)"
        first, end = parted if self.tiling.most_parts else ("0", "grid.steps")
        with self.out.block(f"for (int64_t step = {first}; step < {end}; ++step)"):
            self.out.add(f"isFirstStep = step == {first};", "LocateStep(step);")
            self.print(op.body.ops)

    def _tile_count(self, axis: int) -> str:
        if axis < len(self.frame.sizes) - 2:
            return self.frame.index(self.frame.sizes[axis])
        return f"grid.{self.frame.starts[axis]}Tiles"

    def _locate(self, name: str, counter: str, axes: Iterable[int], whole: Iterable[int]) -> None:
        """`counter` numbers the tiles along `axes`. The tile spans the `whole` axes."""
        frame, lines, axes = self.frame, [], list(axes)
        if frame.kernel.box_views and axes:
            start = frame.starts[axes.pop()]
            first = "box.starts[0]" if start == "row" else counter
            lines += [f"{start}s = box.{name}({counter});", f"{start} = {first};"]
        for axis in reversed(axes):
            start, is_last, count = frame.starts[axis], axis == axes[0], self._tile_count(axis)
            position = counter if is_last else f"{counter} % {count}"
            if axis < len(frame.sizes) - 2:
                lines.append(f"{start} = {position};")
            else:
                extent = f"grid.tile{start.title()}s"
                lines.append(f"{start} = {position} * {extent};")
                lines.append(f"{start}s = AtMost(grid.{start}s - {start}, {extent});")
            lines += [f"{counter} /= {count};"] * (not is_last)
        lines += [f"{(s := frame.starts[a])}s = grid.{s}s;" for a in whole if frame.moves_along(a)]
        if not frame.is_flat:
            lines += ["pitch = PadTo(columns, ALIGNMENT);", "count = rows * pitch;"]
        self.functions[f"{name}(int64_t {counter})"] = lines

    def lanes(self, op: ascend.LanesOp) -> None:
        frame, shape, outer = self.frame, op.shape.data, self.frame.walked
        starts = ["row"] * (shape.has_rows and not frame.is_flat) + ["column"] * shape.has_columns
        frame.walked = outer | {*starts}
        with ExitStack() as stack:
            for start in starts:
                head = f"for (uint32_t {start[0]} = 0; {start[0]} < {start}s; ++{start[0]})"
                stack.enter_context(self.out.block(head))
            self.print(op.body.ops)
        frame.walked = outer

    def branch(self, op: ascend.IfOp) -> None:
        condition, given = op.condition.data, numbers(op.given)
        test = _CONDITIONS[condition].format(*map(self.frame.scalar, op.operands), *given)
        if condition is Condition.FIRST_TILE and given:
            at_start = " && ".join(f"{self.frame.starts[axis]} == 0" for axis in given)
            test += f" || ({at_start})" if len(given) > 1 else f" || {at_start}"
        self.out.add(*filter(None, [_REASONS.get(condition)]))
        with self.out.block(f"if ({test})"):
            self.print(op.body.ops)

    def stage(self, op: ascend.StageOp) -> str:
        """A stage that stands in two places is printed once."""
        passed = ["tile"] * any(op.find(ascend.RecordOp)) + ["part"] * any(
            op.find(ascend.EachPartOp)
        )
        parameters = ", ".join(f"int64_t {name}" for name in passed)
        name, body = op.title.data, self.body(op.body.ops)
        while self.functions.setdefault(f"{name}({parameters})", body) != body:
            name += "Again"
        return f"{name}({', '.join(passed)});"

    def barrier(self, op: ascend.BarrierOp) -> str:
        why = "  // Stores to one address may overtake each other." * (op.pipe.data is Pipe.STORE)
        return f"PipeBarrier<PIPE_{PIPES[op.pipe.data]}>();{why}"

    def flag(self, op: ascend.FlagOp) -> str:
        return f"Synchronize<HardEvent::{PIPES[op.after.data]}_{PIPES[op.pipe.data]}>();"

    # UB.

    def reserve(self, op: ascend.QueueOp | ascend.BufferOp) -> str:
        is_queue = isinstance(op, ascend.QueueOp)
        name = self.frame.new_name(op.result, "Queue" if is_queue else "Buffer")
        self.frame.names[op.result] = name
        if isinstance(op, ascend.QueueOp):
            self.members.append(f"TQue<TPosition::VEC{op.role.data.upper()}, 1> {name};")
        else:
            self.members.append(f"TBuf<TPosition::VECCALC> {name};")
        width, rest = divmod(op.bytes.data, self.tiling.elements.data)
        size = op.bytes.data if rest or width > 32 else f"TILE_ELEMENTS * {width}"
        count = number(op.buffers) if isinstance(op, ascend.QueueOp) else 0
        buffers = f"{count or 'BUFFER_NUM'}, "
        return f"pipe.InitBuffer({name}, {buffers * is_queue}{size});"

    def box_view(self, op: ascend.BoxViewOp) -> list[str]:
        number, type = self.frame.kernel.box_views.index(op), tensor_type(op.result)
        name, shape = f"view{number}", ascend.tile_in(op.result).shape
        self.frame.tensors[op.result] = Tensor(name, type)
        flags = f"{shape.has_rows}, {shape.has_columns}".lower()
        self.members += [*["BoxTile box;"] * (not number), f"BoxView<{type}, {flags}> {name};"]
        start = f"{name}.Init(pipe, box, tiling.layouts[{number}], {op.bytes.data});"
        return [*["box.Init(tiling.box);"] * (not number), start]

    def _declare(self, value: SSAValue, source: str) -> str:
        name, type = self.frame.new_name(value, "Local"), tensor_type(value)
        self.frame.tensors[value] = Tensor(name, type)
        return f"LocalTensor<{type}> {name} = {source};"

    def take(self, op: ascend.TakeOp) -> str:
        call = f"{_QUEUE_VERBS[type(op)]}<{tensor_type(op.result)}>()"
        return self._declare(op.result, f"{self.frame.names[op.queue]}.{call}")

    def give(self, op: ascend.GiveOp) -> str:
        taken = op.tensor.owner
        assert isinstance(taken, ascend.TakeOp)
        queue, tensor = self.frame.names[taken.queue], self.frame.tensor(op.tensor)
        return f"{queue}.{_QUEUE_VERBS[type(op)]}({tensor});"

    def view(self, op: ascend.ViewOp) -> str | None:
        """A view that has a name is a variable. Any other is written out where it is used."""
        frame, wanted = self.frame, tensor_type(op.result)
        if op.source in frame.tensors:
            source, type = frame.tensors[op.source]
        else:
            type = "uint8_t" if op.offset else wanted
            source = f"{frame.names[op.source]}.Get<{type}>()"
        source += f"[{number(op.offset)}]" * bool(op.offset)
        if op.second:
            source += f"[PairStride({frame.lanes(ascend.tile_in(op.source).shape)})]"
        frame.tensors[op.result] = tensor = Tensor(source, type)
        return self._declare(op.result, tensor.viewed(wanted)) if op.result.name_hint else None

    def step_result(self, op: ascend.StepResultOp) -> str:
        type = tensor_type(op.result)
        total, spare = self.frame.tensor(op.total, type), self.frame.names[op.spare]
        return self._declare(op.result, f"isFirstStep ? {total} : {spare}.Get<{type}>()")

    # Totals that cores exchange.

    def parts(self, op: ascend.PartsOp) -> str:
        self.members.append("Parts parts;")
        record = number(self.tiling.record_bytes)
        return f"parts.Init(pipe, records, {record}, {op.bytes.data}, {op.saved.data});"

    def _field(self, op: ascend.RecordOp) -> str:
        lanes = self.frame.lanes(self.frame.kernel.reduced_shape)
        return f"{{{op.offset.data}, {lanes}, {1 + bool(op.pair)}}}"

    def save_part(self, op: ascend.SavePartOp) -> str:
        return f"parts.Save({self.frame.tensor(op.total)}, tile, {self._field(op)});"

    def each_part(self, op: ascend.EachPartOp) -> None:
        (total,), count = op.body.block.args, "part" if op.earlier else "grid.parts"
        with self.out.block(f"for (uint32_t number = 0; number < {count}; ++number)"):
            arguments = f"tile - part, number, {count}, {self._field(op)}"
            self.out.add(self._declare(total, f"parts.Load<{tensor_type(total)}>({arguments})"))
            self.print(op.body.ops)

    def sums(self, op: ascend.SumsOp) -> str:
        name = self.frame.names[op.result] = f"sums{op.offset.data // max(op.bytes.data, 1)}"
        self.members.append(f"ColumnSums {name};")
        return f"{name}.Init(pipe, {sum_records(op)}, {self.frame.index(self.frame.sizes[-1])});"

    def sum_columns(self, op: ascend.SumColumnsOp) -> str:
        sums, tensor = self.frame.names[op.sums], self.frame.tensor(op.tensor)
        return f"{sums}.Take({tensor}, column, rows, columns, pitch);"

    def table(self, op: ascend.TableOp) -> str:
        name = self.frame.names[op.result] = self.frame.new_name(op.result, "table")
        self.members.append(f"Table {name};")
        return f"{name}.Init(pipe, {op.bytes.data});"

    def halo(self, op: ascend.HaloOp) -> str:
        name = self.frame.names[op.result] = self.frame.new_name(op.result, "Halo")
        type, picks = c_type(vec.tile_of(op.fill).element), str(bool(op.patterns)).lower()
        self.members.append(f"Halo<{type}, {picks}> {name};")
        return f"{name}.Init(pipe, BUFFER_NUM, {op.bytes.data}, {self.frame.scalar(op.fill)});"

    def bound(self, op: ascend.BoundOp) -> str:
        call = print_bound(self.frame, op)
        return self._define(op, call) if op.result.first_use else f"{call};"

    def routine(self, op: ascend.SortOp | ascend.ScatterOp) -> list[str]:
        self.members.append(f"TBuf<TPosition::VECIN> {UB};")
        self.setup.append(f"pipe.InitBuffer({UB}, {op.bytes.data});")
        with self.out.block("if (GetBlockIdx() >= grid.cores)"):
            self.out.add("return;")
        if isinstance(op, ascend.SortOp):
            self.members.append("GM_ADDR workspace;")
            self.setup.append("workspace = records;")
            return print_sort(self.frame, op)
        lines, call = print_scatter(self.frame, op)
        return [*lines, self._define(op, call) if op.result.first_use else f"{call};"]

    # Global memory.

    def atomic(self, op: ascend.AtomicOp) -> str:
        type = tensor_type(next(op.find(ascend.StoreOp)).tensor)
        self.out.add(f"SetAtomic{op.kind.data.title()}<{type}>();", f"SetAtomicType<{type}>();")
        self.print(op.body.ops)
        return "DisableDmaAtomic();"

    def bypass(self, op: ascend.BypassOp) -> None:
        with self.out.block(f"if (grid.elements > {op.above.data})"):
            hint = ".SetL2CacheHint(CacheMode::CACHE_MODE_DISABLE);  // Read once."
            self.out.add(*(self.frame.array(array) + hint for array in op.arrays))

    def invalidate(self, op: ascend.InvalidateOp) -> str:
        type, array = c_type(vec.body.buffer_element(op.array)), self.frame.array(op.array)
        return f"DataCacheCleanAndInvalid<{type}, CacheLine::ENTIRE_DATA_CACHE>({array});"

    # Scalars.

    def _define(self, op: Operation, expression: str) -> str:
        (value,), self._scalars = op.results, self._scalars + 1
        name = f"{'lane' if value.name_hint == 'lane' else 'index'}{self._scalars - 1}"
        self.frame.scalars[value], element = name, vec.tile_of(value).element
        expression = f"({expression}) != 0" if element.is_bool else expression
        return f"const {c_type(element)} {name} = {expression};"

    def position(self, op: ascend.PositionOp) -> str | None:
        """Prints a position as a variable if it must wrap or feeds arithmetic, and else inline."""
        users = [use.operation for use in op.result.uses]
        is_exact = op.result.type.element == I64 or all(isinstance(u, ascend.CallOp) for u in users)
        if not is_exact or any(isinstance(user, vec.TileOp) for user in users):
            return self._define(op, self.frame.offset(op.view))
        self.frame.scalars[op.result] = self.frame.offset(op.view)
        return None

    def get(self, op: ascend.GetOp) -> str:
        frame, tensor = self.frame, self.frame.tensor(op.tensor)
        lane = frame.lane(ascend.tile_in(op.tensor))
        if op.first is None:
            return self._define(op, f"{tensor}.GetValue({lane})")
        counter, step = ("c", "1") if frame.reduces_columns else ("r", "pitch")
        before = f"{tensor}.GetValue({lane} - {step})"
        return self._define(op, f"{counter} == 0 ? {frame.scalar(op.first)} : {before}")

    def set(self, op: ascend.SetOp) -> str:
        lane, value = self.frame.lane(ascend.tile_in(op.tensor)), self.frame.scalar(op.value)
        return f"{self.frame.tensor(op.tensor)}.SetValue({lane}, {value});"

    def map(self, op: vec.MapOp) -> str:
        operands = [f"({x})" if x[0] == "-" else x for x in map(self.frame.scalar, op.ins)]
        if expression := scalar.expression(op.function, op.element, *operands, on_device=True):
            return self._define(op, expression)
        raise error_at(op, f"Ascend C has no scalar form of {op.function} on {op.element}")

    def cast(self, op: vec.CastOp) -> str:
        source, element = self.frame.scalar(op.source), vec.tile_of(op.source).element
        return self._define(op, scalar.cast(source, element, op.tile.element, op.rule))

    def index(self, op: vec.IndexOp) -> list[str]:
        index, extent = (self.frame.scalar(value) for value in op.operands)
        wrapped = self._define(
            op, f"{index} < 0 ? {index} + {extent} : {index}" if op.wraps else index
        )
        check = f"ascendc_assert(IsBelow({self.frame.scalar(op.result)}, {extent}),"
        return [wrapped, check, f'    "{blame(op)}%d {BAD_INDEX} %d\\n", {index}, {extent});']


def sum_records(op: ascend.SumsOp) -> str:
    """Where the first core's sums lie, and the bytes from there to the next core's."""
    kernel = op.enclosing(ascend.KernelOp)
    assert kernel is not None
    return f"records + {op.offset.data}, {number(kernel.tiling.record_bytes)}"


_PRINTERS: dict[type[Operation], Callable[[Statements, Any], str | list[str] | None]] = {
    ascend.TilingOp: lambda self, op: None,
    ascend.TilesOp: Statements.tiles,
    ascend.StepsOp: Statements.steps,
    ascend.LanesOp: Statements.lanes,
    ascend.IfOp: Statements.branch,
    ascend.NextTileOp: lambda self, op: "continue;",
    ascend.StageOp: Statements.stage,
    ascend.BarrierOp: Statements.barrier,
    ascend.FlagOp: Statements.flag,
    ascend.QueueOp: Statements.reserve,
    ascend.BufferOp: Statements.reserve,
    ascend.BoxViewOp: Statements.box_view,
    ascend.AllocOp: Statements.take,
    ascend.DequeueOp: Statements.take,
    ascend.EnqueueOp: Statements.give,
    ascend.FreeOp: Statements.give,
    ascend.ViewOp: Statements.view,
    ascend.StepResultOp: Statements.step_result,
    ascend.PartsOp: Statements.parts,
    ascend.SavePartOp: Statements.save_part,
    ascend.EachPartOp: Statements.each_part,
    ascend.SumsOp: Statements.sums,
    ascend.SumColumnsOp: Statements.sum_columns,
    ascend.SaveSumsOp: lambda self, op: f"{self.frame.names[op.sums]}.Save();",
    ascend.RoutineOp: Statements.routine,
    ascend.TableOp: Statements.table,
    ascend.BoundOp: Statements.bound,
    ascend.HaloOp: Statements.halo,
    ascend.TapOp: lambda self, op: print_tap(self.frame, op),
    ascend.ReleaseOp: lambda self, op: f"{self.frame.names[op.halo]}.Release();",
    ascend.PickOp: lambda self, op: print_pick(self.frame, op),
    ascend.LoadOp: lambda self, op: print_transfer(self.frame, op),
    ascend.StoreOp: lambda self, op: print_transfer(self.frame, op),
    ascend.AtomicOp: Statements.atomic,
    ascend.BypassOp: Statements.bypass,
    ascend.InvalidateOp: Statements.invalidate,
    ascend.CallOp: lambda self, op: print_call(self.frame, op),
    ascend.PositionOp: Statements.position,
    ascend.ReadOp: lambda self, op: self._define(op, print_read(self.frame, op)),
    ascend.GetOp: Statements.get,
    ascend.SetOp: Statements.set,
    vec.ConstantOp: lambda self, op: None,
    vec.MapOp: Statements.map,
    vec.CastOp: Statements.cast,
    vec.ReinterpretOp: lambda self, op: self._define(op, self.frame.scalar(op.source)),
    vec.IndexOp: Statements.index,
}
