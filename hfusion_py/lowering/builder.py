"""Builds `vec` ops, folding constants and never building the same value twice."""

from collections.abc import Hashable

from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.numerics.elements import Array, Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.evaluator import ArrayEmitter

_FOLDER = ArrayEmitter()


def constant_of(value: SSAValue) -> Array | None:
    return value.owner.array if isinstance(value.owner, vec.ConstantOp) else None


class VecBuilder:
    """An `Emitter` that appends to a block. New ops get `location`."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.location: LocationAttr = UnknownLoc()
        self._built: dict[Hashable, SSAValue] = {}

    def add(self, op: Operation) -> None:
        op.location = self.location
        self.block.add_op(op)

    def _remember(self, key: Hashable, op: Operation) -> SSAValue:
        self.add(op)
        self._built[key] = op.results[0]
        return op.results[0]

    def element(self, value: SSAValue) -> Element:
        return vec.tile_of(value).element

    def constant(self, number: int | float, element: Element) -> SSAValue:
        return self.array(_FOLDER.constant(number, element))

    def array(self, value: Array) -> SSAValue:
        element = _FOLDER.element(value)
        key = element.name, value.tobytes()
        return self._built.get(key) or self._remember(key, vec.ConstantOp(value, element))

    def apply(self, function: str, *operands: SSAValue) -> SSAValue:
        if all(isinstance(value.owner, vec.ConstantOp) for value in operands):
            arrays = [array for array in map(constant_of, operands) if array is not None]
            return self.array(_FOLDER.apply(function, *arrays))
        key = function, operands
        return self._built.get(key) or self._remember(key, vec.MapOp(function, operands))

    def cast(self, value: SSAValue, to: Element, rule: CastRule) -> SSAValue:
        if (array := constant_of(value)) is not None:
            return self.array(_FOLDER.cast(array, to, rule))
        source = self.element(value)
        if source.is_int and to.is_int and not rule.saturate:
            if source == to:
                return value
            if isinstance(value.owner, vec.IotaOp) and 1 < to.bits < source.bits:
                return self.iota(to, value.owner.view)
        key = value, to.name, rule
        return self._built.get(key) or self._remember(key, vec.CastOp(value, to, rule))

    def bitcast(self, value: SSAValue, to: Element) -> SSAValue:
        if self.element(value) == to:
            return value
        if (array := constant_of(value)) is not None:
            return self.array(_FOLDER.bitcast(array, to))
        key = value, to.name
        return self._built.get(key) or self._remember(key, vec.ReinterpretOp(value, to))

    def broadcast(self, value: SSAValue, shape: vec.Shape) -> SSAValue:
        if vec.tile_of(value).shape is shape:
            return value
        key = "broadcast", value, shape
        return self._built.get(key) or self._remember(key, vec.BroadcastOp(value, shape))

    def load(self, buffer: SSAValue, view: vec.View) -> SSAValue:
        key = "load", buffer, view
        return self._built.get(key) or self._remember(key, vec.LoadOp(buffer, view))

    def iota(self, element: Element, view: vec.View) -> SSAValue:
        key = "iota", element.name, view
        return self._built.get(key) or self._remember(key, vec.IotaOp(element, view))

    def reduce(self, function: str, value: SSAValue, shape: vec.Shape) -> SSAValue:
        value = self.broadcast(value, vec.Shape.FULL)
        key = "reduce", function, value
        return self._built.get(key) or self._remember(key, vec.ReduceOp(function, value, shape))


def erase_unused_tiles(block: Block) -> None:
    for op in reversed(list(block.ops)):
        if isinstance(op, vec.TileOp) and op.results[0].first_use is None:
            block.erase_op(op)
