"""What the `{fields}` in the text of an instruction stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from types import SimpleNamespace

from xdsl.ir import SSAValue

from hfusion_py.backends.ascendc import text
from hfusion_py.backends.ascendc.frame import Frame
from hfusion_py.backends.ascendc.names import holder_of
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.lowering.ascend.halos import rows_below
from hfusion_py.lowering.ascend.interleaving import is_interleaved, lane_of, planes_of, stride_of
from hfusion_py.lowering.ascend.slots import TEMP_BUFFER, slot_of
from hfusion_py.lowering.ascend.steps import c_type, is_register
from hfusion_py.lowering.buffers import storage_of
from hfusion_py.lowering.builder import constant_of
from hfusion_py.numerics.reductions import identity, neutral
from hfusion_py.targets.ascend import BLOCK_BYTES, REPEAT_BYTES
from hfusion_py.targets.instructions import Instruction

_REPEATED = {
    Shape.FULL: "Whole",
    Shape.COLUMN: "PerColumn",
    Shape.ROW: "PerRow",
    Shape.SCALAR: "Everywhere",
}


def config_name(config: str) -> str:
    return config.replace("::", "_").upper()


def _viewed(tensor: str, declared: str, wanted: str) -> str:
    return tensor if declared == wanted else f"{tensor}.ReinterpretCast<{wanted}>()"


class Tensors:
    """The local tensors of one function. Each is declared when first asked for."""

    def __init__(self, frame: Frame, queued: Mapping[int, tuple[str, str]]) -> None:
        """`queued` has the name and C type of the tensor that each queue has given."""
        self.frame, self._queued = frame, queued
        self.declarations: dict[str, str] = {}

    def of(self, value: SSAValue, view: str | None = None) -> str:
        name, slot = self.frame.tiles.of(value), slot_of(value)
        declared, buffer = c_type(tile_of(holder_of(value)).element), self.frame.buffer_of[slot]
        if slot in self._queued:
            whole, type = self._queued[slot]
            if whole != name:
                self.declare(name, declared, _viewed(whole, type, declared))
        elif len(buffer.offsets) > 1:
            start = f"{buffer.name}.Get<uint8_t>()[{buffer.offsets[slot]}]"
            self.declare(name, declared, _viewed(start, "uint8_t", declared))
        else:
            self.declare(name, declared, f"{buffer.name}.Get<{declared}>()")
        if below := rows_below(storage_of(value).owner):
            name = f"{name}[{below} * pitch]"
        return _viewed(name, declared, view or c_type(tile_of(value).element))

    def carry(self, op: vec.ScanOp) -> str:
        name, type = self.frame.memory.carry_name(op), c_type(op.tile.element)
        return self.declare(name, type, f"{name}Buffer.Get<{type}>()")

    def declare(self, name: str, type: str, source: str) -> str:
        self.declarations[name] = f"LocalTensor<{type}> {name} = {source};"
        return name


@dataclass(frozen=True)
class Operand:
    """`{x}` is a tensor and `{x.scalar}` a number. `{x:TYPE}` views either as a C type, or as the
    `unsigned` or `floating` type of its width."""

    tensors: Tensors
    value: SSAValue
    is_scalar: bool = False

    @property
    def scalar(self) -> "Operand":
        return replace(self, is_scalar=True)

    @property
    def strided(self) -> str:
        """With the strides that repeat it over the tile."""
        pitch = f", {self.tensors.frame.pitch}" * (tile_of(self.value).shape is Shape.FULL)
        return f"{_REPEATED[tile_of(self.value).shape]}({self}{pitch})"

    def __format__(self, view: str) -> str:
        value, element = self.value, tile_of(self.value).element
        floating = "half" if element.bytes == 2 else "float"
        view = {"unsigned": c_type(element, unsigned=True), "floating": floating}.get(view, view)
        if not self.is_scalar:
            return self.tensors.of(value, view)
        if (constant := constant_of(value)) is not None:
            number = str(int(constant)) if view else text.literal(constant, element)
        elif is_register(value):
            number = f"tiling.{self.tensors.frame.name(value)}"
            number = text.from_float(number, element) if element.is_float else number
        else:
            number = f"ReadScalar({self.tensors.of(value)})"
        return f"{view}({number})" if view else number


class Fields(dict[str, object]):
    """Of one op. `x`, `y` and `z` are its operands."""

    def __init__(self, op: vec.TileOp, instruction: Instruction, tensors: Tensors) -> None:
        self._tensors, frame = tensors, tensors.frame
        super().__init__(zip("xyz", (Operand(tensors, x) for x in op.operands), strict=False))
        element = tile_of((op.data_operands or op.results)[-1]).element
        count, type = frame.lanes(op.tile.shape), c_type(element)
        bits = 1 if op.tile.packing is Packing.MASK else 8 * op.tile.element.bytes
        halves = f"{bits // 16} * {count}".removeprefix("1 * ")
        over = f"{frame.geometry.reduces_rows} {frame.geometry.reduces_columns}".lower().split()
        self["out"] = self["total"] = Operand(tensors, op.results[0])
        self.update(
            name=instruction.name,
            config=config_name(instruction.config or ""),
            T=type,
            rows=frame.rows,
            pitch=frame.pitch,
            count=count,
            halves=halves if bits >= 16 else f"({count} + {16 // bits - 1}) / {16 // bits}",
            whole_repeats=f"PadTo({count}, {REPEAT_BYTES // element.bytes})",
            transposed_pitch=frame.transposed_pitch(op.tile),
            over_rows=over[0],
            extents=f"{{{frame.rows}, columns, {frame.pitch}, {', '.join(over)}}}",
            results=frame.lanes(frame.kernel.reduced_shape),
            position="column" if frame.geometry.reduces_columns else "row",
            if_first="if (isFirstStep) " * isinstance(op.parent_op(), vec.SweepOp),
        )
        if isinstance(op, vec.IotaOp):
            self["x"] = SimpleNamespace(scalar=f"static_cast<{type}>({frame.offset(op.view)})")
        if isinstance(op, vec.ReduceOp | vec.ArgReduceOp | vec.ScanOp):
            start = neutral if isinstance(op, vec.ScanOp) else identity
            self["identity"] = text.literal(start(op.function, element), element)
        if isinstance(op, vec.ScanOp) and op in frame.memory.totals:
            self["total"] = tensors.carry(op)
        if isinstance(op, vec.CopyOp):
            self._add_layout(op)

    def _add_layout(self, op: vec.CopyOp) -> None:
        frame, load = self._tensors.frame, op.source.owner
        self.update(stride=BLOCK_BYTES // op.tile.element.bytes, lane=0)
        if isinstance(load, vec.LoadOp) and is_interleaved(load):
            self.update(stride=stride_of(load), lane=lane_of(load))
        elif planes := planes_of(op):
            buffer = frame.buffer_of[second := slot_of(planes[1])]
            whole = f"{buffer.name}.Get<uint8_t>()"
            self.update(stride=len(planes), planes=whole, plane_bytes=buffer.offsets[second])

    def __missing__(self, field: str) -> str:
        if field != "tmp":
            raise KeyError(field)
        return self._tensors.declare("tmp", "uint8_t", f"{TEMP_BUFFER}.Get<uint8_t>()")
