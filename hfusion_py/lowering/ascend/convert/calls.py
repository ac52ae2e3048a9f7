"""Converts each computing op to its instruction, or to a loop of the scalar unit."""

from xdsl.ir import SSAValue

from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.ascend import Condition
from hfusion_py.dialect.vec import Shape, tile_of
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.boxes import view_of
from hfusion_py.lowering.ascend.convert.builder import AscendBuilder, scalar_type
from hfusion_py.lowering.ascend.convert.transfers import on_scalars
from hfusion_py.lowering.ascend.shared_transfers import (
    is_interleaved,
    lane_of,
    planes_of,
    stride_of,
)
from hfusion_py.lowering.ascend.slots import PART_BUFFER, TEMP_BUFFER, slot_of
from hfusion_py.numerics import casts
from hfusion_py.numerics.elements import I64
from hfusion_py.numerics.reductions import identity, neutral
from hfusion_py.targets.ascend import BLOCK_BYTES
from hfusion_py.targets.instructions import Part, mnemonic


class Calls:
    def __init__(self, builder: AscendBuilder) -> None:
        self.builder, self.kernel, self.target = builder, builder.source, builder.target

    def compute(self, op: vec.TileOp) -> None:
        builder, call = self.builder, steps.call_of(op, self.target)
        builder.location = op.location
        if steps.SCALAR_LOOP in op.attributes:
            self._scalar_loop(op)
        elif call and call.joins and isinstance(op, vec.ReductionOp) and _is_in_sweep(op):
            total, spare = self.total(op), builder.reserved[PART_BUFFER]
            step = builder.value(ascend.StepResultOp(total, spare, result=total.type), "stepLocal")
            self.call(op, Part.CALL, out=step)
            with builder.inside(ascend.IfOp(condition=Condition.LATER_STEP)):
                self.call(op, Part.JOIN, out=step)
        elif call:
            self.call(op, Part.CALL)

    def call(self, op: vec.TileOp, part: Part, **given: SSAValue) -> None:
        """Emits one `part` of the op's instruction. `given` overrides operands by name."""
        instruction = self.target.instructions[key := steps.mnemonic_of(op)]
        text, names = instruction.text_of(part), instruction.operands(part)
        operands = [given.get(name) or self._operand(op, name) for name in names]
        layout = {name: n for name, n in self._layout(op).items() if f"{{{name}}}" in text}
        call = ascend.CallOp(
            *operands,
            result=None,
            arguments=(),
            mnemonic=key,
            part=None if part is Part.CALL else part,
            origin=steps.origin_of(op) if part is Part.CALL else None,
            **layout,
        )
        self.builder.add(call)

    def total(self, op: vec.TileOp) -> SSAValue:
        """The accumulator that the op carries from one step of its sweep to the next."""
        if not isinstance(op, vec.ScanOp):
            return self.builder.tensor(op.results[0])
        name = self.builder.memory.carry_name(op)
        tile = vec.TileType.of(op.tile.element, self.kernel.reduced_shape)
        return self.builder.whole(f"{name}Buffer", f"{name}Local", ascend.TensorType(tile))

    def start(self, op: vec.TileOp) -> None:
        """Gives a total its value before the first step."""
        self.builder.location = op.location
        if (call := steps.call_of(op, self.target)) and call.starts:
            self.call(op, Part.START)
            return
        fills = [(self.total(op), self._operand(op, "identity"))]
        if isinstance(op, vec.ArgReduceOp):
            value, position = self._pair(op)
            fills = [
                (value, fills[0][1]),
                (position, self.builder.constant(casts.scalar(0, I64), I64)),
            ]
        for tensor, number in fills:
            fill = mnemonic("fill", op.tile.element.name)
            self.builder.add(ascend.CallOp(tensor, number, mnemonic=fill))

    def _operand(self, op: vec.TileOp, name: str) -> SSAValue:
        builder = self.builder
        match name:
            case "out":
                return builder.tensor(op.results[0])
            case "total":
                return self.total(op)
            case "tmp":
                return builder.whole(TEMP_BUFFER, "tmpLocal")
            case "view":
                return builder.views[view_of(op)]
            case "planes":
                buffer = builder.buffer_of[slot_of(op.operands[0])].name
                return builder.value(ascend.ViewOp(builder.reserved[buffer], result=ascend.BYTES))
            case "identity":
                assert isinstance(op, vec.ReduceOp | vec.ArgReduceOp | vec.ScanOp)
                start = neutral if isinstance(op, vec.ScanOp) else identity
                element = tile_of(op.source).element
                return builder.constant(start(op.function, element), element)
        if isinstance(op, vec.IotaOp):
            return builder.position(op.view, op.tile.element)
        if isinstance(op, vec.IotaBoxOp):
            return builder.position(vec.View(op.box.offset, (0, 0)), op.tile.element)
        value = op.operands["xyz".index(name)]
        if isinstance(value.owner, vec.IotaOp) and vec.ADDRESS in value.owner.attributes:
            return builder.position(value.owner.view, I64)
        return builder.register(value) if steps.is_register(value) else builder.tensor(value)

    def _layout(self, op: vec.TileOp) -> dict[str, int]:
        """For a copy that packs or unpacks: how far apart the elements are, and the first."""
        if isinstance(op, vec.AllReduceOp):
            return {"axis": op.axis}
        if not isinstance(op, vec.CopyOp):
            return {}
        if isinstance(load := op.source.owner, vec.LoadOp) and is_interleaved(load):
            return {"stride": stride_of(load) or 1, "lane": lane_of(load)}
        if planes := planes_of(op):
            second = slot_of(planes[1])
            plane_bytes = self.builder.buffer_of[second].offsets[second]
            return {"stride": len(planes), "plane_bytes": plane_bytes}
        return {"stride": BLOCK_BYTES // op.tile.element.bytes, "lane": 0}

    def _scalar_loop(self, op: vec.TileOp) -> None:
        builder, reduces = self.builder, isinstance(op, vec.ReductionOp)
        if reduces and not _is_in_sweep(op):
            self.start(op)
        shape = Shape.FULL if reduces else op.tile.shape
        with builder.inside(ascend.LanesOp(shape=shape, slow=steps.describe_loop(op))):
            if isinstance(op, vec.ArgReduceOp):
                self._choose_lane(op)
                return
            out, lane = builder.tensor(op.results[0]), self._compute_lane(op)
            builder.add(ascend.SetOp(out, lane))
            if isinstance(op, vec.ScanOp) and _is_in_sweep(op):
                builder.add(ascend.SetOp(self.total(op), lane))

    def _get(self, tensor: SSAValue, *first: SSAValue) -> SSAValue:
        type = scalar_type(ascend.tile_in(tensor).element)
        return self.builder.value(ascend.GetOp(tensor, *first, result=type), "lane")

    def _lane(self, value: SSAValue) -> SSAValue:
        if steps.is_register(value):
            return self.builder.register(value)
        return self._get(self.builder.tensor(value))

    def _compute_lane(self, op: vec.TileOp) -> SSAValue:
        builder = self.builder
        if isinstance(op, vec.IotaOp):
            return builder.position(op.view, op.tile.element, "lane")
        if isinstance(op, vec.ReduceOp | vec.ScanOp):
            if isinstance(op, vec.ReduceOp) or _is_in_sweep(op):
                before = self._get(self.total(op))
            else:
                before = self._get(builder.tensor(op.result), self._operand(op, "identity"))
            return builder.value(vec.MapOp(op.function, [before, self._lane(op.source)]), "lane")
        lanes = list(map(self._lane, op.operands))
        is_move = isinstance(op, vec.CopyOp | vec.BroadcastOp)
        return lanes[0] if is_move else builder.value(on_scalars(op, lanes), "lane")

    def _pair(self, op: vec.ArgReduceOp) -> tuple[SSAValue, SSAValue]:
        """The best values so far, and their positions. The op's result is the first half."""
        first = self.total(op)
        second = self.builder.value(ascend.ViewOp(first, second=True, result=first.type))
        return (second, first) if op.gives_position else (first, second)

    def _choose_lane(self, op: vec.ArgReduceOp) -> None:
        builder, (value, position), lane = self.builder, self._pair(op), self._lane(op.source)
        beats = ("vl" if op.function.startswith("min") else "vg") + ("t" if op.keeps_first else "e")
        is_better = builder.value(vec.MapOp(beats, [lane, self._get(value)]), "lane")
        with builder.inside(ascend.IfOp(is_better, condition=Condition.TRUE)):
            axis, axes = max(self.kernel.reduced), range(len(self.kernel.sizes))
            along = vec.View(0, tuple(int(one == axis) for one in axes))
            builder.add(ascend.SetOp(value, lane))
            builder.add(ascend.SetOp(position, builder.position(along, I64)))


def _is_in_sweep(op: vec.TileOp) -> bool:
    return isinstance(op.parent_op(), vec.SweepOp)
