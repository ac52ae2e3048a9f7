"""What makes `vec` legal for a chip: each op is one instruction of its table, or a scalar loop.

An op's *step* is the key that it looks up in that table: a function, a type and an operand form.
"""

from itertools import groupby
from typing import NamedTuple

from xdsl.dialects.builtin import StringAttr, UnitAttr
from xdsl.ir import BlockArgument, Operation, SSAValue

from hfusion_py.analysis.stages import Stage, stages_of
from hfusion_py.dialect import vec
from hfusion_py.dialect.locations import error_at, location_of
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.errors import HFusionError, Location
from hfusion_py.lowering.ascend.shared_transfers import access_of, stride_of
from hfusion_py.numerics.elements import BF16, F32, I64, Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.instructions import C_TYPES, Feature, Form, Instruction, mnemonic, type_hint

CALL = "call"
"""The attribute that makes an op an instruction: its name, a colon, and its mnemonic."""
SCALAR_LOOP = "scalar_loop"
"""The attribute of an op that the scalar unit does, one lane at a time."""
SHARED = "shared"
"""The attribute of a hoisted op, whose result is reused by consecutive tiles."""
STAGE = "stage"
"""The attribute that numbers an op's stage, where arrays take turns in one queue."""
LOADS = vec.LoadOp, vec.GatherOp, vec.LoadBoxOp
ORIGIN = "origin"
"""The attribute that names the user's op from which a recipe made this one."""
CONTRACTED = "contracted"
"""The attribute of an `fma` that may round its product too."""
HIGH_PRECISION = "high_precision"
"""The attribute of a `powf` that asks the 950 for its slower algorithm."""

_REDUCED = {Shape.ROW: Form.TENSORS, Shape.COLUMN: Form.OVER_ROWS, Shape.SCALAR: Form.OVER_BOTH}
_REDUCED[Shape.FULL] = Form.OVER_STEPS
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


def vector_ops(kernel: vec.KernelOp) -> list[Operation]:
    """The kernel's ops, except those with which the scalar unit forms addresses."""
    return [op for op in kernel.body_ops() if vec.ADDRESS not in op.attributes]


def queued_stages(kernel: vec.KernelOp) -> list[Stage]:
    """The kernel's stages, each a CopyIn, a Compute and a CopyOut. Shared ops form their own.

    Constants are in none, and an address is formed by each op that uses it.
    """
    stages = []
    for sweep, ops in stages_of(kernel):
        formed = (op for op in ops if vec.ADDRESS not in op.attributes or is_lone_check(op))
        running = (op for op in formed if not isinstance(op, vec.ConstantOp))
        runs = groupby(running, lambda op: (SHARED in op.attributes, op.attributes.get(STAGE)))
        stages += [Stage(sweep, list(run)) for _, run in runs] or [Stage(sweep, [])] * bool(sweep)
    return stages


def is_lone_check(op: Operation) -> bool:
    """An index that addresses nothing is still checked, in a loop of its own."""
    return isinstance(op, vec.IndexOp) and vec.ADDRESS in op.attributes and not op.result.first_use


def origin_of(op: Operation) -> str:
    origin = op.attributes.get(ORIGIN)
    return origin.data if isinstance(origin, StringAttr) else op.name.removeprefix("vec.")


def type_name(tile: vec.TileType) -> str:
    return "mask" if tile.packing is Packing.MASK else tile.element.name


def cast_step(source: Element, to: Element, rule: CastRule) -> Step:
    """The table key of a cast. From f32 to f32, `Cast` may lose the sign of a zero."""
    before, after = (
        element.name.replace("i", "u") if unsigned else element.name
        for element, unsigned in ((source, rule.from_unsigned), (to, rule.to_unsigned))
    )
    if to.is_int and (source.is_float or to.bits < source.bits) and not rule.saturate:
        return Step(f"wrap to {after}", before)
    return Step(f"{rule.mode} to {after}", before)


def form_of(op: vec.MapOp) -> Form:
    shape = op.tile.shape
    tiles = list(map(tile_of, op.ins))
    if (shape, tiles[-1].shape, tiles[-1].packing) == (Shape.FULL, Shape.ROW, Packing.DENSE):
        return Form.SCALAR_EACH_ROW
    if any(t.packing is Packing.BLOCKS or t.shape not in (shape, Shape.SCALAR) for t in tiles):
        return Form.STRIDED
    scalars = [is_register(value) or tile_of(value).shape is not shape for value in op.operands]
    if len(scalars) > 1 and scalars[-1]:
        return Form.SCALAR_LAST
    return Form.SCALAR_FIRST if scalars[0] else Form.TENSORS


def step_of(op: Operation, target: AscendTarget) -> Step | None:
    """The op's key in the instruction table, or None if it needs no instruction."""
    if not isinstance(op, vec.TileOp):
        return None
    element = op.tile.element.name
    match op:
        case vec.MapOp():
            function = "precise " * (HIGH_PRECISION in op.attributes) + op.function
            function = "contracted " * (CONTRACTED in op.attributes) + function
            step = Step(function, type_name(tile_of(op.operands[-1])), form_of(op))
            # One lane in UB also serves as a scalar.
            if step.form is Form.TENSORS and op.tile.shape is Shape.SCALAR:
                return step if target.call(*step) else step._replace(form=Form.SCALAR_LAST)
            return step
        case vec.CastOp():
            return cast_step(tile_of(op.source).element, op.tile.element, op.rule)
        case vec.BroadcastOp():
            steps = {Shape.SCALAR: "fill", Shape.ROW: "repeat column", Shape.COLUMN: "repeat row"}
            return Step(steps.get(tile_of(op.source).shape, "copy"), element)
        case vec.CopyOp() if is_register(op.source):
            return Step("fill block" if op.tile.packing is Packing.BLOCKS else "fill", element)
        case vec.CopyOp() if tile_of(op.source).packing is Packing.INTERLEAVED:
            by_pattern = Step("from pairs or fours", element)
            has_pattern = stride_of(access_of(op.source)) in (2, 4) and target.call(*by_pattern)
            return by_pattern if has_pattern else Step("from interleaved", element)
        case vec.CopyOp():
            for way, tile in ("from", tile_of(op.source)), ("to", op.tile):
                if tile.packing is not Packing.DENSE:
                    return Step(f"{way} {tile.packing}", element)
            return Step("copy", element)
        case vec.IotaOp():
            return Step("fill" if op.tile.shape is Shape.SCALAR else "iota", element)
        case vec.TapOp():
            return Step("tap", element)
        case vec.PickOp():
            return Step("pick", element)
        case vec.IndexOp() if vec.ADDRESS not in op.attributes:
            return Step("bound", tile_of(op.source).element.name)
        case vec.SortOp():
            return Step(f"sort {op.how.data.split()[0]}", tile_of(op.source).element.name)
        case vec.PermuteOp():
            return Step("permute", element)
        case vec.ReduceOp():
            step = Step(f"reduce {op.function}", element, _REDUCED[op.tile.shape])
            in_place = step._replace(function=f"{step.function} in place")
            return in_place if _consumes(op) and target.call(*in_place) else step
        case vec.ArgReduceOp():
            return Step(f"arg {op.how.data}", tile_of(op.source).element.name)
        case vec.IotaBoxOp():
            return Step("iota box", element)
        case vec.AllReduceOp():
            return Step(f"all reduce {op.function}", element)
        case vec.ExpSumOp():
            return Step("exp_sum", element)
        case vec.ScanOp():
            carried = "carried " * isinstance(op.parent_op(), vec.SweepOp)
            return Step(f"{carried}scan {op.function}", element)
    return None


def _consumes(op: vec.ReduceOp) -> bool:
    """Whether the reduction is its source's only user, and so may clobber it."""
    source = op.source.owner
    if not isinstance(source, vec.TileOp) or isinstance(source, vec.ReinterpretOp):
        return False
    return (
        op.source.has_one_use() and source.parent is op.parent and SHARED not in source.attributes
    )


def call_of(op: Operation, target: AscendTarget) -> Instruction | None:
    """What `vec-select` chose. None for a scalar loop, and for what is no vector call."""
    return target.instructions.get(mnemonic_of(op))


def mnemonic_of(op: Operation) -> str:
    chosen = op.attributes.get(CALL)
    return chosen.data.partition(": ")[2] if isinstance(chosen, StringAttr) else ""


def is_pair(op: Operation, target: AscendTarget) -> bool:
    call = call_of(op, target)
    return call.is_pair if call else isinstance(op, vec.ArgReduceOp)


def scalar_loops(kernel: vec.KernelOp) -> list[tuple[Location | None, str]]:
    """The location and description of each of the user's ops that runs as a scalar loop."""
    looping = (op for op in vector_ops(kernel) if is_scalar_loop(op))
    return list(dict.fromkeys((location_of(op), describe_loop(op)) for op in looping))


def is_scalar_loop(op: Operation) -> bool:
    return SCALAR_LOOP in op.attributes or _by_element(op)


def _by_element(op: Operation) -> bool:
    """Whether it takes a transfer for each element of a full tile."""
    if not isinstance(op, vec.GatherOp | vec.ScatterOp):
        return False
    tile = tile_of(op.value if isinstance(op, vec.ScatterOp) else op.result)
    return tile.packing is Packing.BLOCKS and tile.shape is Shape.FULL


def describe_loop(op: Operation) -> str:
    tiles = [
        type for type in (*op.result_types, *op.operand_types) if isinstance(type, vec.TileType)
    ]
    tiles = tiles[:1] if isinstance(op, vec.MemoryOp) else tiles
    articles: dict[type, str] = {vec.CopyOp: "a strided", vec.BroadcastOp: "a broadcast for"}
    return f"{articles.get(type(op), 'the')} {origin_of(op)} on {tiles[-1].element}"


def has_atomic(target: AscendTarget, store: vec.WriteOp) -> bool:
    return (
        ATOMIC_KINDS.get(store.combiner or "") in target.atomic_kinds
        and tile_of(store.value).element.name in target.atomics
    )


def check_types(kernel: vec.KernelOp, target: AscendTarget) -> None:
    for op in kernel.body_ops():
        for type in (*op.result_types, *op.operand_types):
            if isinstance(type, vec.TileType) and type.element.name not in C_TYPES:
                message = f"{target.name} cannot compute with {type.element}"
                raise error_at(op, message, type_hint(type.element))
            is_bf16 = isinstance(type, vec.TileType) and type.element == BF16
            if is_bf16 and Feature.BF16 not in target.features:
                raise error_at(op, f"{target.name} cannot compute with bf16", "use f32 or f16")


def refusal(op: Operation, target: AscendTarget, why: str) -> HFusionError:
    return error_at(op, f"{target.name} cannot do this '{origin_of(op)}': {why}")


def fault_of(op: Operation, target: AscendTarget) -> str | None:
    """Why an op, with its operands in place, is not legal."""
    if isinstance(op, vec.WriteOp) and op.combiner and not has_atomic(target, op):
        return f"it has no atomic {op.combiner} on {tile_of(op.value).element}"
    if not isinstance(op, vec.TileOp) or isinstance(op, vec.ConstantOp | vec.MemoryOp):
        return None
    tiles = [type for type in op.operand_types if isinstance(type, vec.TileType)]
    packings, moves = {tile.packing for tile in tiles}, isinstance(op, vec.CopyOp | vec.BroadcastOp)
    if moves and Packing.MASK in packings:
        return "a mask cannot be moved"
    is_strided = isinstance(op, vec.MapOp) and CALL in op.attributes and form_of(op) is Form.STRIDED
    if not (isinstance(op, vec.CopyOp) or is_strided) and packings - {Packing.DENSE, Packing.MASK}:
        return "only a copy can read a tile that is not dense"
    if SCALAR_LOOP in op.attributes:
        return None if _can_loop(op) else "the scalar unit cannot do it"
    if isinstance(op, vec.MapOp) and any(type_name(tile) == "i1" for tile in (op.tile, *tiles)):
        return "an i1 must be a mask here"
    if isinstance(op, vec.IotaOp) and op.view.strides[-2:] not in ((0, 0), (0, 1), (1, 0)):
        return "CreateVecIndex counts along one axis, by one"
    if CALL in op.attributes or isinstance(op, vec.ReinterpretOp):
        return None
    step = step_of(op, target) or Step(op.name, op.tile.element.name)
    return f"it has no call for {step.function} on {step.element} in this form"


def _can_loop(op: vec.TileOp) -> bool:
    if any(tile_of(v).packing is Packing.MASK for v in (*op.data_operands, *op.results)):
        return False
    if isinstance(op, vec.MapOp):
        is_number = op.element.is_int and not op.element.is_bool
        return is_number or (op.function, op.element) == ("mod", F32)
    if isinstance(op, vec.CastOp):
        return op.tile.element.is_int and tile_of(op.source).element.is_int
    if isinstance(op, vec.ArgReduceOp):
        return tile_of(op.source).element == op.tile.element == I64
    if isinstance(op, vec.ReduceOp | vec.ScanOp):
        return op.tile.element.is_int and FUNCTIONS[op.function].accepts(op.tile.element)
    return isinstance(op, vec.CopyOp | vec.BroadcastOp | vec.IotaOp)


def choose(op: Operation, target: AscendTarget) -> None:
    """Names the op's instruction. Without one, any op but a map or a cast becomes a scalar loop."""
    op.attributes.pop(CALL, None)
    if SCALAR_LOOP not in op.attributes and (step := step_of(op, target)):
        if instruction := target.call(*step):
            op.attributes[CALL] = StringAttr(f"{instruction.name}: {mnemonic(*step)}")
        elif not isinstance(op, vec.MapOp | vec.CastOp):
            op.attributes[SCALAR_LOOP] = UnitAttr()
