"""Legal `vec`: each op is one call of the target's table, or is marked as a scalar loop."""

from dataclasses import replace
from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import BlockArgument, Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.errors import Location
from hfusion_py.numerics.elements import F32, I32, I64, Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.calls import C_TYPES, HIGH_PRECISION_POWER, PRECISE_POWER_CAVEAT, Call, Form

LEGAL = "legal"
"""The attribute of a kernel that has been legalized."""
SCALAR_LOOP = "scalar_loop"
"""The attribute of an op that the scalar unit does, one lane at a time."""
ORIGIN = "origin"
"""The attribute that names the step of the program that an op is a part of."""
HIGH_PRECISION = "high_precision"
"""The attribute of a `powf` that asks the 950 for its slower algorithm."""

ATOMIC_KINDS = {
    "add": "Add",
    "maxf": "Max",
    "minf": "Min",
    "max_signed": "Max",
    "min_signed": "Min",
}


class Step(NamedTuple):
    """The row of the target's table that an op needs."""

    function: str
    element: str
    form: Form = Form.TENSORS


def is_register(value: SSAValue) -> bool:
    """Whether the scalar unit holds the value, and not UB."""
    return isinstance(value, BlockArgument) or isinstance(value.owner, vec.ConstantOp)


def origin_of(op: Operation) -> str:
    origin = op.attributes.get(ORIGIN)
    return origin.data if isinstance(origin, StringAttr) else op.name.removeprefix("vec.")


def type_name(tile: vec.TileType) -> str:
    return "mask" if tile.packing is Packing.MASK else tile.element.name


def c_type(element: Element, *, unsigned: bool = False) -> str:
    return "u" * (unsigned and element.is_int and not element.is_bool) + C_TYPES[element.name]


def cast_types(source: Element, to: Element, rule: CastRule) -> tuple[str, str]:
    return c_type(source, unsigned=rule.from_unsigned), c_type(to, unsigned=rule.to_unsigned)


def has_cast(target: AscendTarget, source: Element, to: Element, rule: CastRule) -> bool:
    """Whether one `Cast` does it. From f32 to f32 that is so only up to the sign of a zero."""
    modes = target.casts.get(cast_types(source, to, rule), frozenset())
    narrows = to.is_int and (source.is_float or to.bits < source.bits)
    return (modes is None or rule.mode in modes) and (rule.saturate or not narrows)


def form_of(op: vec.MapOp) -> Form:
    shape = op.tile.shape
    scalars = [is_register(value) or tile_of(value).shape is not shape for value in op.operands]
    if len(scalars) > 1 and scalars[-1]:
        return Form.SCALAR_LAST
    return Form.SCALAR_FIRST if scalars[0] else Form.TENSORS


def step_of(op: vec.TileOp, target: AscendTarget) -> Step | None:
    """None for an op that takes no row of the table of calls."""
    element = op.tile.element.name
    match op:
        case vec.MapOp():
            step = Step(op.function, type_name(tile_of(op.operands[-1])), form_of(op))
            # One lane in UB also serves as a scalar.
            if step.form is Form.TENSORS and op.tile.shape is Shape.SCALAR:
                return step if target.call(*step) else step._replace(form=Form.SCALAR_LAST)
            return step
        case vec.CastOp() if tile_of(op.source).element == I64 and op.tile.element == I32:
            return None if op.rule.saturate else Step("low words", "i64")
        case vec.BroadcastOp():
            steps = {Shape.SCALAR: "fill", Shape.ROW: "repeat column", Shape.COLUMN: "repeat row"}
            return Step(steps.get(tile_of(op.source).shape, "copy"), element)
        case vec.CopyOp():
            return Step(_copy_step(op), element)
        case vec.IotaOp():
            return Step("fill" if op.tile.shape is Shape.SCALAR else "iota", element)
        case vec.ReduceOp():
            return Step(f"reduce {op.function}", element)
    return None


def _copy_step(op: vec.CopyOp) -> str:
    packings = tile_of(op.source).packing, op.tile.packing
    if Packing.TRANSPOSED in packings:
        return "transpose"
    if Packing.BLOCKS in packings:
        return "from blocks" if packings[0] is Packing.BLOCKS else "to blocks"
    return "fill" if is_register(op.source) else "copy"


def call_of(op: Operation, target: AscendTarget) -> Call | None:
    """None for a scalar loop, and for what is no vector call."""
    if not isinstance(op, vec.TileOp) or SCALAR_LOOP in op.attributes:
        return None
    if step := step_of(op, target):
        call = target.call(*step)
        if call and HIGH_PRECISION in op.attributes:
            return replace(call, config=HIGH_PRECISION_POWER, caveat=PRECISE_POWER_CAVEAT)
        return call
    return Call("Cast", apart=True) if isinstance(op, vec.CastOp) else None


def scalar_loops(kernel: vec.KernelOp) -> list[tuple[Location | None, str]]:
    """The steps of the program that need any, each with its place."""
    looping = (op for op in kernel.body_ops() if SCALAR_LOOP in op.attributes)
    return list(dict.fromkeys((location_of(op), _describe_loop(op)) for op in looping))


def _describe_loop(op: Operation) -> str:
    tiles = [
        type for type in (*op.result_types, *op.operand_types) if isinstance(type, vec.TileType)
    ]
    what = {vec.CopyOp: "a strided", vec.BroadcastOp: "a broadcast for"}.get(type(op))
    return f"{what or 'the'} {origin_of(op)} on {tiles[-1].element}"


def has_atomic(target: AscendTarget, store: vec.StoreOp) -> bool:
    return store.combiner in ATOMIC_KINDS and tile_of(store.value).element.name in target.atomics


def packing_for(view: vec.View, sizes: tuple[vec.Index, ...]) -> Packing:
    """How the DMA, which moves rows of adjacent elements, can bring a view's tile to UB."""

    def is_adjacent(axis: int) -> bool:
        return view.strides[axis] == 1 or sizes[axis] == 1

    shape = view.shape
    if shape is Shape.SCALAR or is_adjacent(-1 if shape.has_columns else -2):
        return Packing.DENSE
    if shape is Shape.FULL and view.strides[-2] == 1 and sizes[-2] != 1:
        return Packing.TRANSPOSED
    return Packing.BLOCKS


def check_types(kernel: vec.KernelOp, target: AscendTarget) -> None:
    for op in kernel.body_ops():
        for type in (*op.result_types, *op.operand_types):
            if isinstance(type, vec.TileType) and type.element.name not in C_TYPES:
                message = f"{target.name} cannot compute with {type.element}"
                raise error_at(op, message, "use f32, f16 or bf16")


def check_legal(kernel: vec.KernelOp, target: AscendTarget) -> None:
    check_types(kernel, target)
    for op in kernel.body_ops():
        if op is not kernel and (fault := _fault(op, kernel, target)):
            raise error_at(op, f"{target.name} cannot do this '{origin_of(op)}': {fault}")


def _fault(op: Operation, kernel: vec.KernelOp, target: AscendTarget) -> str | None:
    if isinstance(op, vec.LoadOp | vec.StoreOp):
        tile = op.tile if isinstance(op, vec.LoadOp) else tile_of(op.value)
        if (tile.shape, tile.packing) != (op.view.shape, packing_for(op.view, kernel.sizes)):
            return f"the DMA cannot move a {tile} through this view"
        if isinstance(op, vec.StoreOp) and op.combiner and not has_atomic(target, op):
            return f"it has no atomic {op.combiner} on {tile.element}"
        return None
    if not isinstance(op, vec.TileOp) or isinstance(op, vec.ConstantOp):
        return None
    if fault := _operand_fault(op):
        return fault
    if SCALAR_LOOP in op.attributes:
        return None if _can_loop(op) else "the scalar unit cannot do it"
    step = step_of(op, target)
    if step and not target.call(*step):
        return f"it has no call for {step.function} on {step.element} in this form"
    if isinstance(op, vec.IotaOp) and op.view.strides[-2:] not in ((0, 0), (0, 1), (1, 0)):
        return "CreateVecIndex counts along one axis, by one"
    if isinstance(op, vec.CastOp) and not step:
        source = tile_of(op.source).element
        if not has_cast(target, source, op.tile.element, op.rule):
            return f"it has no such cast from {source} to {op.tile.element}"
    return None


def _operand_fault(op: vec.TileOp) -> str | None:
    operands = list(op.data_operands)
    if isinstance(op, vec.CopyOp | vec.BroadcastOp):
        is_mask = tile_of(op.source).packing is Packing.MASK
        return "a mask cannot be moved" if is_mask else None
    if any(tile_of(v).packing in (Packing.BLOCKS, Packing.TRANSPOSED) for v in operands):
        return "only a copy can read a tile that is not dense"
    if isinstance(op, vec.MapOp):
        if SCALAR_LOOP in op.attributes:
            operands = [v for v in operands if tile_of(v).shape is not Shape.SCALAR]
        elif (form := form_of(op)) is not Form.TENSORS:
            scalar = operands.pop(-1 if form is Form.SCALAR_LAST else 0)
            if tile_of(scalar).shape is not Shape.SCALAR:
                return "an operand needs a broadcast"
        if any(tile_of(v).shape is not op.tile.shape for v in operands):
            return "an operand needs a broadcast"
        if SCALAR_LOOP not in op.attributes:
            tiles = [op.tile, *map(tile_of, op.ins)]
            if any(t.element.is_bool and t.packing is not Packing.MASK for t in tiles):
                return "an i1 must be a mask here"
    return "an operand is not in UB" if any(map(is_register, operands)) else None


def _can_loop(op: vec.TileOp) -> bool:
    if any(tile_of(v).packing is Packing.MASK for v in (*op.data_operands, *op.results)):
        return False
    if isinstance(op, vec.MapOp):
        is_number = op.element.is_int and not op.element.is_bool
        return is_number or (op.function, op.element) == ("mod", F32)
    if isinstance(op, vec.ReduceOp):
        return op.tile.element.is_int and FUNCTIONS[op.function].accepts(op.tile.element)
    return isinstance(op, vec.CopyOp | vec.BroadcastOp | vec.IotaOp)
