"""Prints each computing op of legal `vec`: the text of its instruction, or a scalar loop."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from xdsl.ir import SSAValue

from hfusion_py.backends.ascendc import scalar, text
from hfusion_py.backends.ascendc.fields import Fields, Operand, Tensors
from hfusion_py.backends.ascendc.frame import Frame
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.vec import Shape, tile_of
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.barriers import BARRIER
from hfusion_py.lowering.ascend.slots import PART_BUFFER
from hfusion_py.lowering.ascend.steps import c_type
from hfusion_py.lowering.ascend.sums import sums_of
from hfusion_py.numerics.reductions import neutral
from hfusion_py.targets.instructions import Instruction


class Statements:
    def __init__(self, frame: Frame, tensors: Tensors, *, in_sweep: bool) -> None:
        self.frame, self.tensors, self.in_sweep = frame, tensors, in_sweep
        self.out = text.Lines()
        self._comment = ""

    def add(self, op: vec.TileOp) -> None:
        call = steps.call_of(op, self.frame.target)
        if not call and steps.SCALAR_LOOP not in op.attributes:
            return
        comment = f"// {text.place(location_of(op))}{text.harmless(steps.origin_of(op))}"
        if comment != self._comment:
            self.out.add(comment)
            self._comment = comment
        if BARRIER in op.attributes:
            self.out.add("PipeBarrier<PIPE_V>();")
        if call is None:
            self._scalar_loop(op)
            return
        fields = Fields(op, call, self.tensors)
        if joins := call.joins * (self.in_sweep and isinstance(op, vec.ReductionOp)):
            name, type = f"part{op.slot}", c_type(op.tile.element)
            source = f"isFirstStep ? {fields['total']} : {PART_BUFFER}.Get<{type}>()"
            fields["out"] = self.tensors.declare(name, type, source)
        self.out.add(*call.text.format_map(fields).split("\n"))
        if joins:
            with self.out.block("if (!isFirstStep)"):
                self.out.add(*joins.format_map(fields).split("\n"))

    def take(self, op: vec.ScatterOp) -> None:
        sums, tile = f"sums{sums_of(self.frame.kernel).index(op)}", self.tensors.of(op.value)
        self.out.add(f"// {text.place(location_of(op))}sum of columns")
        self.out.add(f"{sums}.Take({tile}, column, rows, columns, pitch);")

    def start(self, op: vec.TileOp) -> None:
        """Gives a total its value before the first step."""
        call = steps.call_of(op, self.frame.target)
        fill = self.frame.target.call("fill", op.tile.element.name)
        assert fill is not None
        fields = Fields(op, fill, self.tensors)
        line = "{name}({total}, {identity}, {results});"
        if isinstance(op, vec.ArgReduceOp):  # As a scalar loop.
            value, position = ["{total}", "{total}[PairStride({count})]"][
                :: -1 if op.gives_position else 1
            ]
            line = (
                line.replace("{total}", value) + f"\n{{name}}({position}, int64_t(0), {{count}});"
            )
        self.out.add("PipeBarrier<PIPE_V>();")
        self.out.add(*((call and call.starts) or line).format_map(fields).split("\n"))

    def _field(self, op: vec.TileOp) -> str:
        frame = self.frame
        offset, lanes = (
            frame.memory.record(frame.tile)[0][op],
            frame.lanes(frame.kernel.reduced_shape),
        )
        return f"{{{offset}, {lanes}, {1 + steps.is_pair(op, frame.target)}}}"

    def _fields(self, op: vec.TileOp) -> tuple[Instruction, Fields]:
        call = steps.call_of(op, self.frame.target)
        assert call is not None
        return call, Fields(op, call, self.tensors)

    def save(self, op: vec.TileOp) -> None:
        self.out.add(f"parts.Save({self._fields(op)[1]['total']}, record, {self._field(op)});")

    def join(self, op: vec.TileOp) -> None:
        """The totals that `saved` parts have saved."""
        (call, fields), type = self._fields(op), c_type(op.tile.element)
        fields["out"] = "part"
        self.start(op)
        with self.out.block("for (uint32_t number = 0; number < saved; ++number)"):
            loaded = f"parts.Load<{type}>(first, number, saved, {self._field(op)})"
            self.out.add(f"LocalTensor<{type}> part = {loaded};", call.joins.format_map(fields))

    @contextmanager
    def _each_lane(self, shape: Shape) -> Iterator[None]:
        heads = ["for (uint32_t r = 0; r < rows; ++r)"] * (
            shape.has_rows and not self.frame.is_flat
        )
        heads += ["for (uint32_t c = 0; c < columns; ++c)"] * shape.has_columns
        with ExitStack() as stack:
            for head in heads or [""]:
                stack.enter_context(self.out.block(head))
            yield

    def _lane(self, value: SSAValue) -> str:
        if steps.is_register(value):
            return format(Operand(self.tensors, value).scalar)
        return f"{self.tensors.of(value)}.GetValue({self.frame.position(tile_of(value))})"

    def _scalar_loop(self, op: vec.TileOp) -> None:
        reduces = isinstance(op, vec.ReductionOp)
        if reduces and not self.in_sweep:
            self.start(op)
        self.out.add("// No vector call can do this here.", "Synchronize<HardEvent::V_S>();")
        with self._each_lane(Shape.FULL if reduces else op.tile.shape):
            if isinstance(op, vec.ArgReduceOp):
                self._choose_lane(op)
            elif isinstance(op, vec.ScanOp):
                self._scan_lane(op)
            else:
                self._compute_lane(op)
        self.out.add("Synchronize<HardEvent::S_V>();")

    def _choose_lane(self, op: vec.ArgReduceOp) -> None:
        frame, pair = self.frame, self.tensors.of(op.result)
        at, count = frame.position(op.tile), frame.lanes(op.tile.shape)
        value, position = [at, f"PairStride({count}) + {at}"][:: -1 if op.gives_position else 1]
        beats = ("<" if op.function.startswith("min") else ">") + "=" * (not op.keeps_first)
        index = "column + c" if frame.geometry.reduces_columns else "row + r"
        with self.out.block(f"if ({self._lane(op.source)} {beats} {pair}.GetValue({value}))"):
            self.out.add(f"{pair}.SetValue({value}, {self._lane(op.source)});")
            self.out.add(f"{pair}.SetValue({position}, {index});")

    def _scan_lane(self, op: vec.ScanOp) -> None:
        frame, element, out = self.frame, op.tile.element, self.tensors.of(op.result)
        at, type = frame.position(op.tile), c_type(element)
        index, step = ("c", "1") if frame.geometry.reduces_columns else ("r", "pitch")
        start = text.literal(neutral(op.function, element), element)
        if self.in_sweep:
            total = frame.position(vec.TileType.of(element, frame.kernel.reduced_shape))
            before = f"{self.tensors.carry(op)}.GetValue({total})"
        else:
            before = f"{index} == 0 ? {start} : {out}.GetValue({at} - {step})"
        lane = scalar.expression(op.function, element, "x", "y", on_device=True)
        self.out.add(f"const {type} x = {before};", f"const {type} y = {self._lane(op.source)};")
        self.out.add(f"{out}.SetValue({at}, static_cast<{type}>({lane}));")
        if self.in_sweep:
            self.out.add(f"{self.tensors.carry(op)}.SetValue({total}, {out}.GetValue({at}));")

    def _compute_lane(self, op: vec.TileOp) -> None:
        frame, (result,), reduces = self.frame, op.results, isinstance(op, vec.ReduceOp)
        if isinstance(op, vec.MapOp | vec.ReduceOp):
            ins = dict(zip("xyz", [*[result] * reduces, *op.operands], strict=False))
            for name, value in ins.items():
                self.out.add(
                    f"const {c_type(tile_of(value).element)} {name} = {self._lane(value)};"
                )
            element = tile_of(op.operands[-1]).element
            lane = scalar.expression(op.function, element, *ins, on_device=True)
            if lane is None:
                message = f"{frame.target.name} has no scalar form of {op.function}"
                raise error_at(op, f"{message} on {element}")
        elif isinstance(op, vec.IotaOp):
            inside = {"row": "(row + r)", "column": "(column + c)"}
            terms = [(inside.get(start, start), by) for start, by in frame.terms(op.view)]
            lane = text.affine(frame.index(op.view.offset), terms)
        elif isinstance(op, vec.CastOp):
            element = tile_of(op.source).element
            self.out.add(f"const {c_type(element)} x = {self._lane(op.source)};")
            lane = scalar.cast("x", element, op.tile.element, op.rule)
        else:
            lane = self._lane(op.operands[0])
        value = f"static_cast<{c_type(op.tile.element)}>({lane})"
        self.out.add(f"{self.tensors.of(result)}.SetValue({frame.position(op.tile)}, {value});")
