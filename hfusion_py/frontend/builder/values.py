"""Arrays in the function being built. Operands broadcast, and must have one dtype."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size, divide, product
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.ops_by_function import SCALAR_OPS, function_op, reduce_op
from hfusion_py.dialect.types import is_shaped, mlir_type, tensor_type
from hfusion_py.dialect.upstream import arith, linalg, tensor
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.function import FunctionBuilder
from hfusion_py.frontend.builder.types import BOOL, DType, broadcast_shapes, element_for, static
from hfusion_py.numerics import casts, reductions
from hfusion_py.numerics.elements import F32, I64, Array, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS, evaluate
from hfusion_py.numerics.terms import Operators

_GREATER, _LESSER = ("maxf", "maxnumf"), ("minf", "minnumf")
_VARIANTS = {
    "i": {
        **dict.fromkeys(_GREATER, "max_signed"),
        **dict.fromkeys(_LESSER, "min_signed"),
        "abs": "absi",
        "powf": "powi",
    },
    "u": {
        **dict.fromkeys(_GREATER, "max_unsigned"),
        **dict.fromkeys(_LESSER, "min_unsigned"),
        **{f"v{order}": f"vu{order}" for order in ("lt", "le", "gt", "ge")},
        "floordivsi": "div_unsigned",
        "mod": "modui",
        "shrsi": "shrui",
        "powf": "powi",
    },
    "b": dict.fromkeys(("add", *_GREATER), "vor") | dict.fromkeys(("mul", *_LESSER), "vand"),
}
"""By the kind of dtype: what does the job of a function on floats, or else on signed integers."""
_IN_MATH = ("cosh", "copysign")
"""The vendor's released tools read these only as `math` ops."""


@dataclass(frozen=True, eq=False)
class Value(Operators):
    builder: FunctionBuilder
    ssa: SSAValue
    """A tensor, or where the shape is () perhaps a scalar. Integers are signless."""
    dtype: DType
    shape: Shape
    known: Array | None = None
    """The bits of a scalar constant, in the element's dtype."""
    origin: Value | None = None
    """What this is a reshape of."""
    written: tuple[Value, Any, Value] | None = None
    """If this is another value with a window replaced: that value, the window, and the part."""

    def __abs__(self) -> Value:
        return self if self.dtype.kind in "ub" else self.apply("abs")

    @property
    def element(self) -> Element:
        return element_for(self.dtype)

    @property
    def is_float(self) -> bool:
        return self.element.is_float

    @property
    def number(self) -> Any:
        """A scalar constant as a Python number, and otherwise None."""
        return None if self.known is None else self.known.view(self.dtype).item()

    @property
    def tensor(self) -> SSAValue:
        return self.ssa if is_shaped(self.ssa.type) else self._spread(())

    @property
    def scalar(self) -> SSAValue:
        is_tensor = is_shaped(self.ssa.type)
        return self.builder.add(tensor.ExtractOp(self.ssa, [])) if is_tensor else self.ssa

    def as_size(self) -> Size:
        return self.builder.symbol(self.convert(I64.dtype).scalar, nonnegative=False)

    def derive(self, op: Operation, shape: Shape, dtype: DType | None = None) -> Value:
        """The result of `op`, by default in this value's dtype."""
        return Value(self.builder, self.builder.add(op), dtype or self.dtype, shape)

    def like(self, other: Value | float) -> Value:
        """A number as a constant of this value's dtype."""
        if isinstance(other, Value):
            return other
        return self._folded(casts.scalar(other, self.element), self.dtype)

    def _folded(self, bits: Array, dtype: DType) -> Value:
        return constant(self.builder, bits.view(dtype))

    def variant(self, name: str) -> str:
        return _VARIANTS.get(self.dtype.kind, {}).get(name, name)

    def apply(self, name: str, *others: Value | float) -> Value:
        """A row of the function table, or its like for this dtype: `maxf` also takes integers."""
        if name == "select":
            return self.select(*others)
        name = self.variant(name)
        dtype = BOOL if FUNCTIONS[name].is_compare else self.dtype
        return self._map(name, [self, *map(self.like, others)], dtype)

    def select(self, chosen: Value | float, other: Value | float) -> Value:
        typed = chosen if isinstance(chosen, Value) else other
        assert isinstance(typed, Value)
        pair = typed.like(chosen), typed.like(other)
        if self.known is not None:
            shape = broadcast_shapes(one.shape for one in pair)
            return [one.broadcast_to(shape) for one in pair][not self.known]
        return self._map("select", [self, *pair], typed.dtype)

    def _map(self, name: str, operands: Sequence[Value], dtype: DType) -> Value:
        constants = [value.known for value in operands if value.known is not None]
        if len(constants) == len(operands):
            return self._folded(evaluate(name, *constants), dtype)
        shape = broadcast_shapes(value.shape for value in operands)
        if name in _IN_MATH:
            ins = [value.broadcast_to(shape).tensor for value in operands]
            return self.derive(SCALAR_OPS[name, True](*ins), shape)
        ins = [value._spread(shape) if value.shape else value.ssa for value in operands]
        is_whole = operands[-1].element == I64 and not any(is_shaped(one.type) for one in ins)
        if not (is_whole and (op := _on_integers(name, ins))):
            op = function_op(name, ins, self.builder.empty(shape, dtype))
        return self.derive(op, shape, dtype)

    def convert(self, dtype: DType) -> Value:
        """As C converts: a float goes toward zero on its way to an integer."""
        if element_for(dtype) == self.element:
            return self.bitcast(dtype)
        truncates = self.element.is_float and dtype.kind in "iu"
        return self.cast(dtype, RoundMode.TRUNC if truncates else RoundMode.RINT)

    def cast(self, dtype: DType, mode: RoundMode, saturate: bool = False) -> Value:
        """`hfusion.cast`, under which a float cast to its own type becomes a whole number."""
        element = element_for(dtype)
        rule = CastRule(mode, saturate, self.dtype.kind == "u", dtype.kind == "u")
        if fault := casts.cast_fault(self.element, element, rule):
            if element.is_int:
                raise HFusionError(fault)
            return self.convert(F32.dtype).cast(dtype, mode)
        if saturate and {self.dtype.kind, dtype.kind} == {"i", "u"}:
            # The vendor's released tool cannot read a cast that saturates between the two.
            old, new = np.iinfo(self.dtype), np.iinfo(dtype)
            clamped = self.apply("maxf", 0) if old.min else self
            return (clamped.apply("minf", new.max) if old.max > new.max else clamped).convert(dtype)
        if self.known is not None:
            return self._folded(casts.cast(self.known, element, rule), dtype)
        op = hfusion.CastOp(self.ssa, self.builder.empty(self.shape, dtype), rule)
        return self.derive(op, self.shape, dtype)

    def bitcast(self, dtype: DType) -> Value:
        if self.known is not None:
            return self._folded(self.known, dtype)
        if element_for(dtype) == self.element:
            return self if dtype == self.dtype else Value(self.builder, self.ssa, dtype, self.shape)
        op = hfusion.BitcastOp(self.ssa, self.builder.empty(self.shape, dtype))
        return self.derive(op, self.shape, dtype)

    def reduce(
        self, name: str, axes: Sequence[int], keepdims: bool = False, start: Value | None = None
    ) -> Value:
        if not axes:
            return self if start is None else self.apply(name, start)
        shape = tuple(size for axis, size in enumerate(self.shape) if axis not in axes)
        init = (self.identity(name) if start is None else start).broadcast_to(shape).tensor
        result = self.derive(reduce_op(self.variant(name), self.ssa, init, sorted(axes)), shape)
        kept = tuple(1 if axis in axes else size for axis, size in enumerate(self.shape))
        return result.reshape(kept) if keepdims else result

    def identity(self, name: str) -> Value:
        return self._folded(reductions.identity(self.variant(name), self.element), self.dtype)

    def transpose(self, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return self
        shape = tuple(self.shape[axis] for axis in order)
        init = self.builder.empty(shape, self.dtype)
        return self.derive(linalg.TransposeOp(self.ssa, init, order), shape)

    def untranspose(self, order: Sequence[int]) -> Value:
        return self.transpose([order.index(axis) for axis in range(len(order))])

    def broadcast_to(self, shape: Shape) -> Value:
        if shape == self.shape:
            return self
        joined = broadcast_shapes([shape, self.shape])
        if len(joined) > len(shape) or any(a == 1 != b for a, b in zip(shape, joined, strict=True)):
            raise HFusionError(f"cannot broadcast the shape {self.shape} to {shape}")
        return Value(self.builder, self._typed(self._spread(shape), shape), self.dtype, shape)

    def _typed(self, ssa: SSAValue, shape: Shape) -> SSAValue:
        """A tensor that is static just where `shape` is."""
        type = tensor_type(static(shape), self.element)
        return ssa if ssa.type == type else self.builder.add(tensor.CastOp(ssa, type))

    def _spread(self, shape: Shape) -> SSAValue:
        """A tensor of `shape`, except that it keeps its own sizes where it is not repeated."""
        if not is_shaped(self.ssa.type):
            return self.builder.add(linalg.FillOp(self.ssa, self.builder.empty(shape, self.dtype)))
        own = dict(enumerate(self.shape, len(shape) - len(self.shape)))
        kept = {axis: size for axis, size in own.items() if size != 1 or shape[axis] == 1}
        full = tuple(kept.get(axis, size) for axis, size in enumerate(shape))
        self.builder.require_equal(full, shape)
        if len(kept) == len(shape):
            return self.ssa
        source = self.reshape(tuple(kept.values())).tensor
        added = [axis for axis in range(len(shape)) if axis not in kept]
        init = self.builder.empty(full, self.dtype)
        return self.builder.add(linalg.BroadcastOp(source, init, added))

    def reshape(self, shape: Shape) -> Value:
        source = self.origin or self
        if shape in (self.shape, source.shape):
            return self if shape == self.shape else source
        if 0 in shape:
            return self.like(0).broadcast_to(shape)
        builder, ssa = self.builder, source.tensor
        if (groups := _groups(source.shape, shape)) is not None:
            ssa = builder.add(tensor.CollapseShapeOp(ssa, groups))
        else:
            if (groups := _groups(shape, source.shape)) is None:
                ssa = self._typed(
                    source.reshape((product(source.shape),)).tensor, (product(shape),)
                )
                groups = [list(range(len(shape)))] if shape else []
            if not shape:
                ssa = builder.add(tensor.CollapseShapeOp(ssa, groups))
            elif len(shape) > 1 or not source.shape:
                ssa = builder.add(tensor.ExpandShapeOp(ssa, groups, [*map(builder.mixed, shape)]))
        return Value(builder, ssa, self.dtype, shape, origin=source)


def argument(
    builder: FunctionBuilder,
    dtype: DType,
    shape: Sequence[Size | str | None] | None,
    name: str | None = None,
    signed: bool | None = None,
) -> Value:
    """With no shape, a scalar. A dynamic size may be a name, or None if it has none."""
    element = element_for(dtype)
    type = mlir_type(element) if shape is None else tensor_type(static(shape), element)
    ssa = builder.argument(type, name, signed)
    sizes = [
        builder.symbol(ssa, dim, size) if size is None or isinstance(size, str) else size
        for dim, size in enumerate(shape or ())
    ]
    return Value(builder, ssa, dtype, tuple(sizes))


def constant(builder: FunctionBuilder, array: Array) -> Value:
    element = element_for(array.dtype)
    bits = np.array(array, order="C").view(element.dtype)
    op = arith.ConstantOp.of(bits, tensor_type(bits.shape, element) if bits.ndim else element)
    return Value(builder, builder.add(op), array.dtype, bits.shape, None if bits.ndim else bits)


def size_value(builder: FunctionBuilder, size: Size, dtype: DType = I64.dtype) -> Value:
    if isinstance(size, int):
        return constant(builder, np.array(size, I64.dtype)).convert(dtype)
    op = arith.IndexCastOp(builder.index(size), mlir_type(I64))
    return Value(builder, builder.add(op), I64.dtype, ()).convert(dtype)


def iota(builder: FunctionBuilder, size: Size, dtype: DType) -> Value:
    """0, 1, 2... in an integer dtype."""
    op = hfusion.ArangeOp([builder.index(1)], builder.empty((size,), dtype))
    return Value(builder, builder.add(op), dtype, (size,))


def _on_integers(name: str, ins: Sequence[SSAValue]) -> Operation | None:
    """An op that the host can run before any kernel, so its result may be checked, or a size."""
    if FUNCTIONS[name].is_compare:
        predicate = name[1:] if name[1:] in arith.CmpiOp.PREDICATES else f"s{name[1:]}"
        return arith.CmpiOp(ins[0], ins[1], predicate)
    op_class: Any = arith.SelectOp if name == "select" else SCALAR_OPS.get((name, False))
    return op_class(*ins) if op_class else None


def only_splits(old: Shape, new: Shape) -> bool:
    """Whether a reshape merges no axes, so that strides can express it in any layout."""
    return _groups(new, tuple(size for size in old if size != 1)) is not None


def _groups(fine: Shape, coarse: Shape) -> list[list[int]] | None:
    """The runs of dimensions of `fine` that make up each dimension of `coarse`, if there are."""
    groups: list[list[int]] = []
    axis = 0
    for size in coarse:
        left: Size | None = size
        start = axis
        while axis == start or left != 1:
            if left is None or axis == len(fine):
                return None
            left = divide(left, fine[axis])
            axis += 1
        groups.append(list(range(start, axis)))
    if any(size != 1 for size in fine[axis:]):
        return None
    if groups:
        groups[-1] += range(axis, len(fine))
    return groups
