"""Prints an `ascend.call`: the text in its instruction's record, with the `{fields}` filled in."""

from dataclasses import dataclass, replace

from xdsl.ir import SSAValue

from hfusion_py.backends.ascendc.frame import Frame, c_type
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.vec import Packing, Shape
from hfusion_py.numerics.elements import ELEMENTS
from hfusion_py.targets.ascend import REPEAT_BYTES

_REPEATED = {
    Shape.FULL: "Whole",
    Shape.COLUMN: "PerColumn",
    Shape.ROW: "PerRow",
    Shape.SCALAR: "Everywhere",
}


def config_name(config: str) -> str:
    return config.replace("::", "_").upper()


@dataclass(frozen=True)
class _Operand:
    """`{x}` is a tensor and `{x.scalar}` a number. `{x:TYPE}` views either as a C type, or as the
    `unsigned` or `floating` type of its width."""

    frame: Frame
    value: SSAValue
    is_scalar: bool = False

    @property
    def scalar(self) -> "_Operand":
        return replace(self, is_scalar=True)

    @property
    def strided(self) -> str:
        """With the strides that repeat it over the tile."""
        shape = ascend.tile_in(self.value).shape
        return f"{_REPEATED[shape]}({self}{f', {self.frame.pitch}' * (shape is Shape.FULL)})"

    def __format__(self, view: str) -> str:
        frame, value = self.frame, self.value
        in_ub = isinstance(value.type, ascend.TensorType)
        if view in ("unsigned", "floating"):
            element = (ascend.tile_in if in_ub else vec.tile_of)(value).element
            floating = "half" if element.bytes == 2 else "float"
            view = floating if view == "floating" else c_type(element, unsigned=True)
        if in_ub and not self.is_scalar:
            return frame.tensor(value, view)
        if isinstance(value.owner, vec.ConstantOp) and view:
            return f"{view}({int(value.owner.array)})"
        number = f"ReadScalar({frame.tensor(value)})" if in_ub else frame.scalar(value)
        if isinstance(value.owner, ascend.PositionOp):
            number = f"static_cast<{c_type(value.owner.result.type.element)}>({number})"
        return f"{view}({number})" if view else number


def print_call(frame: Frame, op: ascend.CallOp) -> list[str]:
    instruction, operands = op.instruction, op.named_operands
    over = [str(flag).lower() for flag in (frame.reduces_rows, frame.reduces_columns)]
    fields: dict[str, object] = {name: _Operand(frame, value) for name, value in operands.items()}
    fields.update(
        name=instruction.name,
        config=config_name(instruction.config or ""),
        stride=ascend.number(op.stride),
        lane=ascend.number(op.lane),
        plane_bytes=ascend.number(op.plane_bytes),
        axis=ascend.number(op.axis),
        rows=frame.rows,
        pitch=frame.pitch,
        over_rows=over[0],
        extents=f"{{{frame.rows}, columns, {frame.pitch}, {', '.join(over)}}}",
        results=frame.lanes(frame.reduced_shape),
        position="column" if frame.reduces_columns else "row",
        if_first="if (isFirstStep) " * bool(op.enclosing(ascend.StepsOp)),
    )
    if result := operands.get("out") or operands.get("total"):
        tile = ascend.tile_in(result)
        count = frame.lanes(tile.shape)
        if instruction.step.endswith("reversed") and not tile.shape.has_rows:
            fields["rows"] = 1
        bits = 1 if tile.packing is Packing.MASK else 8 * tile.element.bytes
        halves = f"{bits // 16} * {count}".removeprefix("1 * ")
        fields.update(
            count=count,
            own_rows=frame.rows if tile.shape.has_rows else "1",
            halves=halves if bits >= 16 else f"({count} + {16 // bits - 1}) / {16 // bits}",
            transposed_pitch=frame.transposed_pitch(tile),
        )
    if element := ELEMENTS.get(op.mnemonic.data.removeprefix(instruction.step).split()[0]):
        whole_repeats = f"PadTo({fields.get('count')}, {REPEAT_BYTES // element.bytes})"
        fields.update(T=c_type(element), whole_repeats=whole_repeats)
    return instruction.text_of(op.which).format_map(fields).split("\n")
