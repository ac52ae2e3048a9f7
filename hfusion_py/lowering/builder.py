"""Builds `vec` ops, folding constants."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Self

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.builder import Builder
from hfusion_py.numerics.elements import Array, Element
from hfusion_py.numerics.emitter import CastRule, Emitter
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.functions import FUNCTIONS

_FOLDER = ArrayEmitter()


def constant_of(value: SSAValue) -> Array | None:
    return value.owner.array if isinstance(value.owner, vec.ConstantOp) else None


def value_where_off(value: SSAValue, indices: Sequence[SSAValue], depth: int = 8) -> Array | None:
    """The constant that `value` has in lanes where one of `indices` is out of range, if known.

    A gather gives 0 there, so `exp(gather)` gives 1, and a select of that against 1 is redundant.
    """
    op = value.owner
    if isinstance(op, vec.GatherOp) and set(op.index_tiles).issuperset(indices):
        return _FOLDER.constant(0, op.tile.element)
    if not depth or not isinstance(op, vec.MapOp | vec.CastOp):
        return constant_of(value)
    arrays = []
    for operand in op.operands:
        if (array := value_where_off(operand, indices, depth - 1)) is None:
            return None
        arrays.append(array)
    if isinstance(op, vec.CastOp):
        return _FOLDER.cast(arrays[0], op.tile.element, op.rule)
    return _FOLDER.apply(op.function, *arrays) if FUNCTIONS[op.function].exact else None


class FoldingEmitter(Emitter[SSAValue]):
    """Computes a step at once if its operands are constants. A subclass builds the others."""

    @abstractmethod
    def array(self, value: Array) -> SSAValue: ...

    @abstractmethod
    def _apply(self, function: str, operands: Sequence[SSAValue]) -> SSAValue: ...

    @abstractmethod
    def _cast(self, value: SSAValue, to: Element, rule: CastRule) -> SSAValue: ...

    @abstractmethod
    def _bitcast(self, value: SSAValue, to: Element) -> SSAValue: ...

    def element(self, value: SSAValue) -> Element:
        return vec.tile_of(value).element

    def constant(self, number: int | float, element: Element) -> SSAValue:
        return self.array(_FOLDER.constant(number, element))

    def apply(self, function: str, *operands: SSAValue) -> SSAValue:
        arrays = [array for array in map(constant_of, operands) if array is not None]
        if len(arrays) == len(operands):
            return self.array(_FOLDER.apply(function, *arrays))
        return self._apply(function, operands)

    def cast(self, value: SSAValue, to: Element, rule: CastRule) -> SSAValue:
        if (array := constant_of(value)) is not None:
            return self.array(_FOLDER.cast(array, to, rule))
        return self._cast(value, to, rule)

    def bitcast(self, value: SSAValue, to: Element) -> SSAValue:
        if self.element(value) == to:
            return value
        if (array := constant_of(value)) is not None:
            return self.array(_FOLDER.bitcast(array, to))
        return self._bitcast(value, to)


class VecBuilder(Builder, FoldingEmitter):
    """The `Emitter` of a kernel's body."""

    @classmethod
    def at(cls, op: Operation) -> Self:
        """Builds ahead of `op`, at its location."""
        assert op.parent is not None
        builder = cls(op.parent)
        builder.before, builder.location = op, op.location
        return builder

    def array(self, value: Array) -> SSAValue:
        return self.add(vec.ConstantOp(value, _FOLDER.element(value)))

    def _apply(self, function: str, operands: Sequence[SSAValue]) -> SSAValue:
        return self.add(vec.MapOp(function, operands))

    def _cast(self, value: SSAValue, to: Element, rule: CastRule) -> SSAValue:
        source = self.element(value)
        if source.is_int and to.is_int and not rule.saturate:
            if source == to:
                return value
            if isinstance(value.owner, vec.IotaOp) and 1 < to.bits < source.bits:
                return self.iota(to, value.owner.view)
        return self.add(vec.CastOp(value, to, rule))

    def convert(self, value: SSAValue, to: Element) -> SSAValue:
        return value if self.element(value) == to else self.cast(value, to, CastRule())

    def _bitcast(self, value: SSAValue, to: Element) -> SSAValue:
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
