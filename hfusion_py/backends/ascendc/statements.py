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
        if joins := call.joins * self.in_sweep:
            name, type = f"part{op.slot}", c_type(op.tile.element)
            source = f"isFirstStep ? {fields['total']} : {PART_BUFFER}.Get<{type}>()"
            fields["out"] = self.tensors.declare(name, type, source)
        self.out.add(*call.text.format_map(fields).split("\n"))
        if joins:
            with self.out.block("if (!isFirstStep)"):
                self.out.add(*joins.format_map(fields).split("\n"))

    def start(self, op: vec.ReductionOp) -> None:
        fill = self.frame.target.call("fill", op.tile.element.name)
        assert fill is not None
        line = fill.text.replace("{x.scalar}", "{identity}")
        self.out.add("PipeBarrier<PIPE_V>();", line.format_map(Fields(op, fill, self.tensors)))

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
        frame, (result,), reduces = self.frame, op.results, isinstance(op, vec.ReduceOp)
        if isinstance(op, vec.ReduceOp) and not self.in_sweep:
            self.start(op)
        self.out.add("// No vector call can do this here.", "Synchronize<HardEvent::V_S>();")
        with self._each_lane(Shape.FULL if reduces else op.tile.shape):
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
            else:
                lane = self._lane(op.operands[0])
            value = f"static_cast<{c_type(op.tile.element)}>({lane})"
            self.out.add(f"{self.tensors.of(result)}.SetValue({frame.position(op.tile)}, {value});")
        self.out.add("Synchronize<HardEvent::S_V>();")
