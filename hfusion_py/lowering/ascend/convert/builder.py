"""Builds the ops of one `ascend` kernel, and finds the tensor that holds each `vec` value."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from xdsl.dialects.builtin import LocationAttr
from xdsl.ir import Attribute, Operation, SSAValue

from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.names import hint_name
from hfusion_py.dialect.vec import Role, tile_of
from hfusion_py.lowering.ascend.boxes import BoxView
from hfusion_py.lowering.ascend.convert.names import TileNames, holder_of
from hfusion_py.lowering.ascend.slots import Memory, offsets_bytes, run_lanes, slot_of
from hfusion_py.lowering.ascend.tiles import tile_of as chosen_tile
from hfusion_py.numerics.elements import Array, Element
from hfusion_py.targets import AscendTarget

Op = TypeVar("Op", bound=Operation)


class AscendBuilder:
    def __init__(self, source: vec.KernelOp, names: TileNames, target: AscendTarget) -> None:
        self.source, self.names, self.target = source, names, target
        self.tile, self.memory = chosen_tile(source), Memory(source, target)
        self.buffers = names.renamed(self.memory.buffers(self.tile))
        self.buffer_of = {slot: buffer for buffer in self.buffers for slot in buffer.offsets}
        self.reserved: dict[str, SSAValue] = {}
        """The value of each queue and buffer, by its name."""
        self.aliases: dict[SSAValue, SSAValue] = {}
        """The tensor of each tap that may have stayed in its patch."""
        self.views: dict[BoxView, SSAValue] = {}
        old = source.body.block
        self.kernel = ascend.KernelOp(
            arguments=old.arg_types,
            sym_name=source.sym_name,
            space=source.static_sizes,
            reduces=source.reduced or None,
        )
        self.block = self.kernel.body.block
        self.arguments: dict[SSAValue, SSAValue] = dict(zip(old.args, self.block.args, strict=True))
        for before, after in self.arguments.items():
            hint_name(after, before.name_hint)
        self.location: LocationAttr = source.location
        self.kernel.location = source.location
        self._constants: dict[tuple[Element, bytes], SSAValue] = {}
        self._held: dict[int, SSAValue] = {}
        """The tensor in each slot of the queue buffers that the current stage has taken."""
        self._declared: dict[str, SSAValue] = {}
        self._scope = self.block
        self._last_declared: Operation | None = None

    def add(self, op: Op, name: str | None = None) -> Op:
        op.location = self.location
        self.block.add_op(op)
        if name:
            hint_name(op.results[0], name)
        return op

    def value(self, op: Operation, name: str | None = None) -> SSAValue:
        return self.add(op, name).results[0]

    @contextmanager
    def inside(self, op: ascend.RegionOp) -> Iterator[None]:
        """Adds `op` and builds its body. The op is erased if its body stays empty."""
        outer, self.block = self.block, self.add(op).body.block
        yield
        if self.block.is_empty and not isinstance(op, ascend.TilesOp):
            outer.erase_op(op)
        self.block = outer

    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        self.location = self.source.location
        with self.inside(ascend.StageOp(title=title)):
            self._held, self._declared, self.aliases = {}, {}, {}
            self._scope, self._last_declared = self.block, None
            yield
        self.location = self.source.location

    def constant(self, number: Array, element: Element) -> SSAValue:
        if (key := (element, number.tobytes())) not in self._constants:
            op = vec.ConstantOp(number, element)
            op.location = self.source.location
            self.kernel.body.block.insert_op_after(op, self.kernel.tiling)
            self._constants[key] = op.result
        return self._constants[key]

    def register(self, value: SSAValue) -> SSAValue:
        """The scalar register that holds `value`, which is a constant or a scalar argument."""
        if isinstance(op := value.owner, vec.ConstantOp):
            return self.constant(op.array, op.tile.element)
        return self.arguments[value]

    def addressed(self, op: ascend.AddressOp, view: vec.View, *lookups: vec.Lookup) -> SSAValue:
        """Adds `op` with a view of the `vec` kernel. Returns its result, or else operand 0."""

        def new(index: vec.Index) -> vec.Index:
            return index if isinstance(index, int) else self.arguments[index]

        bounds = [vec.Lookup(index, new(stride), new(extent)) for index, stride, extent in lookups]
        op.set_view(vec.View(new(view.offset), tuple(map(new, view.strides))), bounds)
        return (self.add(op).results or op.operands)[0]

    def reserve_view(self, view: BoxView) -> None:
        def new(indices: Sequence[vec.Index]) -> tuple[vec.Index, ...]:
            return tuple(n if isinstance(n, int) else self.arguments[n] for n in indices)

        op = ascend.BoxViewOp(
            result=ascend.TensorType(view.tile),
            role=view.role,
            bytes=offsets_bytes(view, self.tile),
            lanes=2**63 - 1 if view.role is Role.TEMP else run_lanes(view, self.tile),
            gaps=view.reads_gaps,
        )
        box = view.box
        op.set_box(vec.Box(0, new(box.sizes), new(box.strides), box.row_axes, *new([box.within])))
        self.views[view] = self.value(op, f"view{len(self.views)}")

    def position(self, view: vec.View, element: Element, name: str | None = None) -> SSAValue:
        value = self.addressed(ascend.PositionOp(result=scalar_type(element)), view)
        hint_name(value, name)
        return value

    def take(self, verb: type[ascend.TakeOp], values: Sequence[SSAValue]) -> list[SSAValue]:
        """Takes the queue buffers in which `values` lie. A buffer may have several slots."""
        taken: dict[str, SSAValue] = {}
        for slot, value in {slot_of(value): value for value in values}.items():
            buffer, name = self.buffer_of[slot], self.names.of(value)
            queue, type = self.reserved[buffer.name], ascend.TensorType(tile_of(holder_of(value)))
            if len(buffer.offsets) == 1:
                self._held[slot] = taken[buffer.name] = self._declare(
                    name, verb(queue, result=type)
                )
                continue
            if buffer.name not in taken:
                whole = verb(queue, result=ascend.BYTES)
                taken[buffer.name] = self._declare(f"{buffer.role}TilesLocal", whole)
            view = ascend.ViewOp(taken[buffer.name], offset=buffer.offsets[slot], result=type)
            self._held[slot] = self._declare(name, view)
        return list(taken.values())

    def give(self, verb: type[ascend.GiveOp], tensors: list[SSAValue]) -> None:
        self.location = self.source.location
        for tensor in tensors:
            self.add(verb(tensor))

    def tensor(self, value: SSAValue) -> SSAValue:
        if value in self.aliases:
            return self.aliases[value]
        if (name := self.names.of(value)) not in self._declared:
            slot, type = slot_of(value), ascend.TensorType(tile_of(holder_of(value)))
            buffer = self.buffer_of[slot]
            assert slot in self._held or buffer.role is Role.TEMP
            has_offset = slot not in self._held and len(buffer.offsets) > 1
            source = self._held.get(slot) or self.reserved[buffer.name]
            offset = buffer.offsets[slot] if has_offset else None
            self._declare(name, ascend.ViewOp(source, offset=offset, result=type))
        if ascend.tile_in(whole := self._declared[name]) == value.type:
            return whole
        return self.value(ascend.ViewOp(whole, result=ascend.TensorType(tile_of(value))))

    def whole(self, buffer: str, name: str, type: Attribute = ascend.BYTES) -> SSAValue:
        """All of a plain buffer, as a tensor called `name`."""
        if name not in self._declared:
            self._declare(name, ascend.ViewOp(self.reserved[buffer], result=type))
        return self._declared[name]

    def _declare(self, name: str, op: Operation) -> SSAValue:
        """Named tensors stand together at the top of their stage."""
        op.location = self.source.location
        if self._last_declared:
            self._scope.insert_op_after(op, self._last_declared)
        elif self._scope.first_op:
            self._scope.insert_op_before(op, self._scope.first_op)
        else:
            self._scope.add_op(op)
        hint_name(op.results[0], name)
        self._last_declared, self._declared[name] = op, op.results[0]
        return op.results[0]


def scalar_type(element: Element) -> vec.TileType:
    return vec.TileType.of(element, vec.Shape.SCALAR)
