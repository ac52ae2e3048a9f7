"""Builds `vec` ops, folding constants."""

from xdsl.ir import SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.builder import Builder
from hfusion_py.numerics.elements import Array, Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.evaluator import ArrayEmitter

_FOLDER = ArrayEmitter()


def constant_of(value: SSAValue) -> Array | None:
    return value.owner.array if isinstance(value.owner, vec.ConstantOp) else None


class VecBuilder(Builder):
    """The `Emitter` of a kernel's body."""

    def element(self, value: SSAValue) -> Element:
        return vec.tile_of(value).element

    def constant(self, number: int | float, element: Element) -> SSAValue:
        return self.array(_FOLDER.constant(number, element))

    def array(self, value: Array) -> SSAValue:
        element = _FOLDER.element(value)
        return self.add(vec.ConstantOp(value, element))

    def apply(self, function: str, *operands: SSAValue) -> SSAValue:
        if all(isinstance(value.owner, vec.ConstantOp) for value in operands):
            arrays = [array for array in map(constant_of, operands) if array is not None]
            return self.array(_FOLDER.apply(function, *arrays))
        return self.add(vec.MapOp(function, operands))

    def cast(self, value: SSAValue, to: Element, rule: CastRule) -> SSAValue:
        if (array := constant_of(value)) is not None:
            return self.array(_FOLDER.cast(array, to, rule))
        source = self.element(value)
        if source.is_int and to.is_int and not rule.saturate:
            if source == to:
                return value
            if isinstance(value.owner, vec.IotaOp) and 1 < to.bits < source.bits:
                return self.iota(to, value.owner.view)
        return self.add(vec.CastOp(value, to, rule))

    def bitcast(self, value: SSAValue, to: Element) -> SSAValue:
        if self.element(value) == to:
            return value
        if (array := constant_of(value)) is not None:
            return self.array(_FOLDER.bitcast(array, to))
        return self.add(vec.ReinterpretOp(value, to))

    def broadcast(self, value: SSAValue, shape: vec.Shape) -> SSAValue:
        if vec.tile_of(value).shape is shape:
            return value
        return self.add(vec.BroadcastOp(value, shape))

    def load(self, buffer: SSAValue, view: vec.View) -> SSAValue:
        return self.add(vec.LoadOp(buffer, view))

    def iota(self, element: Element, view: vec.View) -> SSAValue:
        return self.add(vec.IotaOp(element, view))

    def reduce(self, function: str, value: SSAValue, shape: vec.Shape) -> SSAValue:
        value = self.broadcast(value, vec.Shape.FULL)
        return self.add(vec.ReduceOp(function, value, shape))
