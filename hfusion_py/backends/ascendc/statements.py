"""Prints each computing op of legal `vec` as the call that the target's table names."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

from xdsl.ir import SSAValue

from hfusion_py.backends.ascendc import scalar, text
from hfusion_py.backends.ascendc.frame import Frame
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.barriers import BARRIER
from hfusion_py.lowering.ascend.slots import PART_BUFFER, TEMP_BUFFER, slot_of
from hfusion_py.lowering.ascend.steps import c_type
from hfusion_py.lowering.builder import constant_of
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.numerics.reductions import identity
from hfusion_py.targets.ascend import REPEAT_BYTES
from hfusion_py.targets.calls import Call, Form


def config_name(config: str) -> str:
    return config.replace("::", "_").upper()


class Tensors:
    """The local tensors of one function. Each is declared when first asked for."""

    def __init__(self, frame: Frame, known: Mapping[int, tuple[str, str]]) -> None:
        self._frame, self._locals = frame, dict(known)
        self.declarations: dict[str, str] = {}

    def of(self, value: SSAValue, view: str | None = None) -> str:
        wanted, slot = view or c_type(tile_of(value).element), slot_of(value)
        if slot not in self._locals:
            buffer = self._frame.buffer_of[slot]
            name, get = buffer.name.replace("Buffer", ""), f"Get<{wanted}>()"
            if len(buffer.offsets) > 1:
                name = f"work{slot}"
                get = f"Get<uint8_t>()[{buffer.offsets[slot]}].ReinterpretCast<{wanted}>()"
            self._locals[slot] = self.declare(name, wanted, f"{buffer.name}.{get}"), wanted
        name, declared = self._locals[slot]
        return name if declared == wanted else f"{name}.ReinterpretCast<{wanted}>()"

    def declare(self, name: str, type: str, source: str) -> str:
        self.declarations[name] = f"LocalTensor<{type}> {name} = {source};"
        return name

    @property
    def tmp(self) -> str:
        return self.declare("tmp", "uint8_t", f"{TEMP_BUFFER}.Get<uint8_t>()")


class Statements:
    def __init__(self, frame: Frame, tensors: Tensors, *, in_sweep: bool) -> None:
        self.frame, self.tensors, self.in_sweep = frame, tensors, in_sweep
        self.out = text.Lines()
        self._comment, self._has_shape = "", False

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
        elif isinstance(op, vec.MapOp):
            self._map(op, call)
        elif isinstance(op, vec.CastOp) and call.name == "Cast":
            self._cast(op)
        elif isinstance(op, vec.ReduceOp):
            self._reduce(op, call)
        else:
            self._emit(call.name, self.tensors.of(op.results[0]), *self._arguments(op, call))

    def _emit(self, name: str, *arguments: str) -> None:
        self.out.add(f"{name}({', '.join(arguments)});")

    def _scalar(self, value: SSAValue) -> str:
        element = tile_of(value).element
        if (constant := constant_of(value)) is not None:
            return text.literal(constant, element)
        if not steps.is_register(value):
            return f"ReadScalar({self.tensors.of(value)})"
        field = f"tiling.{self.frame.name(value)}"
        return text.from_float(field, element) if element.is_float else field

    def _count(self, tile: vec.TileType, view: str | None = None) -> str:
        lanes = self.frame.lanes(tile.shape)
        bits = 1 if tile.packing is Packing.MASK else 8 * tile.element.bytes
        if view != "uint16_t" or bits == 16:
            return lanes
        return (
            f"{bits // 16} * {lanes}"
            if bits > 16
            else f"({lanes} + {16 // bits - 1}) / {16 // bits}"
        )

    def _map(self, op: vec.MapOp, call: Call) -> None:
        function, result, ins = op.function, op.result, op.ins
        step = steps.step_of(op, self.frame.target)
        assert step is not None
        tile, view, last = tile_of(ins[-1]), call.view, len(ins) - 1
        scalar_at = {Form.SCALAR_FIRST: 0, Form.SCALAR_LAST: last}.get(step.form)
        arguments = [self.tensors.of(result, view)]
        for number, value in enumerate(ins):
            if number == scalar_at:
                arguments.append(self._viewed_scalar(value, view))
            else:
                # A mask to select by, and the counts of a shift, keep their own types.
                own = number == (
                    0 if function == "select" else last if function[:2] == "sh" else None
                )
                arguments.append(self.tensors.of(value, None if own else view))
        count = self._count(tile_of(result), view)
        if FUNCTIONS[function].is_compare:
            count = f"PadTo({count}, {REPEAT_BYTES // tile.element.bytes})"
            arguments.append(f"CMPMODE::{function[1:].upper()}")
        elif function == "select":
            arguments.append(
                f"SELMODE::VSEL_TENSOR_{'TENSOR' if scalar_at is None else 'SCALAR'}_MODE"
            )
        if call.temp:
            arguments.append(self.tensors.tmp)
        name = call.name
        if call.config:
            reuse = "false, " * bool(call.temp)
            name += f"<{c_type(tile.element)}, {reuse}{config_name(call.config)}>"
        self._emit(name, *arguments, count)

    def _viewed_scalar(self, value: SSAValue, view: str | None) -> str:
        constant = constant_of(value)
        if view and constant is not None:
            return f"{view}({int(constant)})"
        return f"{view}({self._scalar(value)})" if view else self._scalar(value)

    def _arguments(self, op: vec.TileOp, call: Call) -> list[str]:
        """Of a move, after its destination."""
        frame, tensors, count = self.frame, self.tensors, self._count(op.tile)
        if isinstance(op, vec.IotaOp):
            return [f"static_cast<{c_type(op.tile.element)}>({frame.offset(op.view)})", count]
        (source,) = op.operands
        step = steps.step_of(op, frame.target)
        assert step is not None
        if step.function == "fill":
            return [self._scalar(source), count]
        extents = [count]
        if step.function.startswith("repeat"):
            extents = [frame.rows, frame.pitch]
        elif op.tile.packing is Packing.TRANSPOSED:
            extents = ["columns", "rows", frame.transposed_pitch(op.tile), "pitch"]
        elif step.function == "transpose":
            extents = ["rows", "columns", "pitch", frame.transposed_pitch(op.tile)]
        return [tensors.of(source), *([tensors.tmp] if call.temp else []), *extents]

    def _cast(self, op: vec.CastOp) -> None:
        types = steps.cast_types(tile_of(op.source).element, op.tile.element, op.rule)
        mode = op.rule.mode.upper() if self.frame.target.casts[types] else "NONE"
        source, result = self.tensors.of(op.source, types[0]), self.tensors.of(op.result, types[1])
        self._emit("Cast", result, source, f"RoundMode::CAST_{mode}", self._count(op.tile))

    def start(self, op: vec.ReduceOp) -> None:
        fill = self.frame.target.call("fill", op.tile.element.name)
        assert fill is not None
        self.out.add("PipeBarrier<PIPE_V>();")
        self._emit(fill.name, self.tensors.of(op.result), self._identity(op), self._count(op.tile))

    def _identity(self, op: vec.ReduceOp) -> str:
        return text.literal(identity(op.function, op.tile.element), op.tile.element)

    def _reduce(self, op: vec.ReduceOp, call: Call) -> None:
        frame, tensors, geometry = self.frame, self.tensors, self.frame.geometry
        type, source = c_type(op.tile.element), tensors.of(op.source)
        extents = frame.rows, "columns", frame.pitch
        total = part = tensors.of(op.result)
        if self.in_sweep:
            part = tensors.declare(f"{op.tile.element}Part", type, f"{PART_BUFFER}.Get<{type}>()")
        if call.name.startswith("Fold"):
            over = [str(flag).lower() for flag in (geometry.reduces_rows, geometry.reduces_columns)]
            self._emit(call.name, part, source, tensors.tmp, *extents, *over)
            combiner = call.name.removeprefix("Fold")
        else:
            shape = f"{frame.rows}, {frame.pitch}"
            if geometry.reduces_columns:
                self._emit("FillPadding", source, self._identity(op), *extents)
                shape = "1, count" if geometry.reduces_rows and not frame.is_flat else shape
            if not self._has_shape:
                self.out.add(f"const uint32_t shape[] = {{{shape}}};")
                self._has_shape = True
            pattern = f"Pattern::Reduce::{'AR' if geometry.reduces_columns else 'RA'}"
            self._emit(
                f"{call.name}<{type}, {pattern}>", part, source, tensors.tmp, "shape", "true"
            )
            combiner = f"<Combiner::{op.function[:3].upper()}>"
        if self.in_sweep:
            self._emit(f"CombineInto{combiner}", total, part, self._count(op.tile))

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
            return self._scalar(value)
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
            elif isinstance(op, vec.IotaOp):
                inside = {"row": "(row + r)", "column": "(column + c)"}
                terms = [(inside.get(start, start), by) for start, by in frame.terms(op.view)]
                lane = text.affine(frame.index(op.view.offset), terms)
            else:
                lane = self._lane(op.operands[0])
            value = f"static_cast<{c_type(op.tile.element)}>({lane})"
            self.out.add(f"{self.tensors.of(result)}.SetValue({frame.position(op.tile)}, {value});")
        self.out.add("Synchronize<HardEvent::S_V>();")
