"""Arrays in the function being built. Their operators are the dialect's own, with no promotion."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import arith, hfusion, linalg, tensor
from hfusion_py.dialect.build import SCALAR_OPS, function_op, reduce_op
from hfusion_py.dialect.types import is_shaped, tensor_type
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder import Builder
from hfusion_py.frontend.sizes import Shape, Size, broadcast_shapes, product, quotient, static
from hfusion_py.frontend.specs import DType, as_dtype, element_for
from hfusion_py.numerics import casts, reductions
from hfusion_py.numerics.elements import I64, Array, Element
from hfusion_py.numerics.emitter import CastRule, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS, evaluate

BOOL, FLOAT32 = np.dtype(np.bool_), np.dtype(np.float32)

_ON_UNSIGNED = {
    "vlt": "vult",
    "vle": "vule",
    "vgt": "vugt",
    "vge": "vuge",
    "max_signed": "max_unsigned",
    "min_signed": "min_unsigned",
    "floordivsi": "div_unsigned",
    "mod": "modui",
    "shrsi": "shrui",
}
_ON_BOOLS = {"add": "vor", "mul": "vand", "max_signed": "vor", "min_signed": "vand"}
_ON_FLOATS = {"max_signed": "maxf", "min_signed": "minf"}
_VARIANTS = {"u": _ON_UNSIGNED, "b": _ON_BOOLS, "i": {}}


def _operator(name: str) -> Callable[..., Value]:
    return lambda self, *others: self.apply(name, *others)


@dataclass(frozen=True, eq=False)
class Value:
    builder: Builder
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

    __add__, __sub__, __mul__, __truediv__ = map(_operator, ("add", "sub", "mul", "div"))
    __and__, __or__, __xor__, __invert__ = map(_operator, ("vand", "vor", "vxor", "vnot"))
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("vlt", "vle", "vgt", "vge"))
    equals, differs, __neg__, __abs__ = map(_operator, ("veq", "vne", "negf", "abs"))

    @staticmethod
    def constant(builder: Builder, array: Array) -> Value:
        dtype = as_dtype(array.dtype)
        element = element_for(dtype)
        bits = np.array(array, dtype, order="C").view(element.dtype)
        if not bits.ndim:
            return Value(builder, builder.scalar(bits, element), dtype, (), bits)
        op = arith.ConstantOp.of(bits, tensor_type(bits.shape, element))
        return Value(builder, builder.add(op), dtype, bits.shape)

    @property
    def element(self) -> Element:
        return element_for(self.dtype)

    @property
    def number(self) -> Any:
        """A scalar constant as a Python number, and otherwise None."""
        return None if self.known is None else self.known.view(self.dtype).item()

    def like(self, other: Value | float) -> Value:
        """A number as a constant of this value's dtype."""
        if isinstance(other, Value):
            return other
        return self._folded(casts.scalar(other, self.element), self.dtype)

    def variant(self, name: str) -> str:
        """The function that does on this dtype what `name` does on signed integers."""
        return _VARIANTS.get(self.dtype.kind, _ON_FLOATS).get(name, name)

    def apply(self, name: str, *others: Value | float) -> Value:
        """A row of the function table, on operands of one dtype."""
        name = self.variant(name)
        dtype = BOOL if FUNCTIONS[name].is_compare else self.dtype
        return self._map(name, [self, *map(self.like, others)], dtype)

    def select(self, chosen: Value | float, other: Value | float) -> Value:
        typed = chosen if isinstance(chosen, Value) else other
        assert isinstance(typed, Value)
        pair = typed.like(chosen), typed.like(other)
        if self.known is not None:
            shape = broadcast_shapes(value.shape for value in pair)
            return pair[not self.known].broadcast_to(shape)
        return self._map("select", [self, *pair], typed.dtype)

    def _map(self, name: str, operands: Sequence[Value], dtype: DType) -> Value:
        constants = [value.known for value in operands if value.known is not None]
        if len(constants) == len(operands):
            return self._folded(evaluate(name, *constants), dtype)
        shape = broadcast_shapes(value.shape for value in operands)
        ins = [value._spread(shape) if value.shape else value.ssa for value in operands]
        has_op = name == "select" or dtype == BOOL or (name, False) in SCALAR_OPS
        if has_op and operands[-1].element == I64 and not any(is_shaped(v.type) for v in ins):
            # The host can work these out before any kernel, and so check them or use them as sizes.
            return Value(self.builder, self.builder.add(_on_integers(name, ins)), dtype, ())
        op = function_op(name, ins, self.builder.empty(shape, element_for(dtype)))
        return Value(self.builder, self.builder.add(op), dtype, shape)

    def _folded(self, bits: Array, dtype: DType) -> Value:
        return Value.constant(self.builder, bits.view(dtype))

    def astype(self, dtype: DType) -> Value:
        """numpy's conversion."""
        element = element_for(dtype)
        if element == self.element:
            return self.bitcast(dtype)
        if _rounds_twice(self.dtype, dtype):
            return self.astype(FLOAT32).astype(dtype)
        truncates = self.element.is_float and dtype.kind in "iu"
        return self.cast(dtype, RoundMode.TRUNC if truncates else RoundMode.RINT)

    def cast(self, dtype: DType, mode: RoundMode, saturate: bool = False) -> Value:
        """`hfusion.cast`, under which a float cast to its own type becomes a whole number."""
        element = element_for(dtype)
        rule = CastRule(mode, saturate, self.dtype.kind == "u", dtype.kind == "u")
        if element.is_float and casts.cast_fault(self.element, element, rule):
            return self.astype(FLOAT32).cast(dtype, mode)
        if self.known is not None:
            return self._folded(casts.cast(self.known, element, rule), dtype)
        op = hfusion.CastOp(self.ssa, self.builder.empty(self.shape, element), rule)
        return Value(self.builder, self.builder.add(op), dtype, self.shape)

    def bitcast(self, dtype: DType) -> Value:
        element = element_for(dtype)
        if self.known is not None:
            return self._folded(self.known, dtype)
        if element == self.element:
            return (
                self
                if dtype == self.dtype
                else replace(self, dtype=dtype, origin=None, written=None)
            )
        op = hfusion.BitcastOp(self.ssa, self.builder.empty(self.shape, element))
        return Value(self.builder, self.builder.add(op), dtype, self.shape)

    def reduce(self, name: str, axes: Sequence[int]) -> Value:
        if not axes:
            return self
        shape = tuple(size for axis, size in enumerate(self.shape) if axis not in axes)
        init = self.identity(name).broadcast_to(shape).tensor
        op = reduce_op(self.variant(name), self.ssa, init, sorted(axes))
        return self.with_shape(self.builder.add(op), shape)

    def identity(self, name: str) -> Value:
        return self._folded(reductions.identity(self.variant(name), self.element), self.dtype)

    def with_shape(self, ssa: SSAValue, shape: Shape) -> Value:
        return Value(self.builder, ssa, self.dtype, shape)

    @property
    def tensor(self) -> SSAValue:
        return self.ssa if is_shaped(self.ssa.type) else self._spread(())

    @property
    def scalar(self) -> SSAValue:
        is_tensor = is_shaped(self.ssa.type)
        return self.builder.add(tensor.ExtractOp(self.ssa, [])) if is_tensor else self.ssa

    def broadcast_to(self, shape: Shape) -> Value:
        if shape == self.shape:
            return self
        joined = broadcast_shapes([shape, self.shape])
        if len(joined) > len(shape) or any(a == 1 != b for a, b in zip(shape, joined, strict=True)):
            raise HFusionError(f"cannot broadcast the shape {self.shape} to {shape}")
        ssa, type = self._spread(shape), tensor_type(static(shape), self.element)
        if ssa.type != type:
            ssa = self.builder.add(tensor.CastOp(ssa, type))
        return self.with_shape(ssa, shape)

    def _spread(self, shape: Shape) -> SSAValue:
        """A tensor of `shape`, except that it keeps its own sizes where it is not repeated."""
        builder, element = self.builder, self.element
        if not is_shaped(self.ssa.type):
            return builder.add(linalg.FillOp(self.ssa, builder.empty(shape, element)))
        own = dict(enumerate(self.shape, len(shape) - len(self.shape)))
        kept = {axis: size for axis, size in own.items() if size != 1 or shape[axis] == 1}
        if len(kept) == len(shape):
            return self.ssa
        source = self.reshape(tuple(kept.values())).tensor
        full = tuple(kept.get(axis, size) for axis, size in enumerate(shape))
        added = tuple(axis for axis in range(len(shape)) if axis not in kept)
        return builder.shared(
            (source, full, added),
            lambda: linalg.BroadcastOp(source, builder.empty(full, element), added),
        )

    def reshape(self, shape: Shape) -> Value:
        if shape == self.shape:
            return self
        source = self.origin or self
        if shape == source.shape:
            return source
        if 0 in shape:
            return self.like(0).broadcast_to(shape)
        builder, ssa = self.builder, source.tensor
        if (groups := _groups(source.shape, shape)) is not None:
            ssa = builder.add(tensor.CollapseShapeOp(ssa, groups))
        else:
            if (groups := _groups(shape, source.shape)) is None:
                ssa = source.reshape((product(source.shape),)).tensor
                ssa = self._as_dynamic_as(ssa, product(shape))
                groups = [list(range(len(shape)))] if shape else []
            if len(shape) != 1 or not source.shape:
                op = tensor.ExpandShapeOp(ssa, groups, builder.mixed(shape))
                ssa = builder.add(op if shape else tensor.CollapseShapeOp(ssa, groups))
        return Value(builder, ssa, self.dtype, shape, origin=source)

    def _as_dynamic_as(self, flat: SSAValue, size: Size) -> SSAValue:
        type = tensor_type(static((size,)), self.element)
        return flat if flat.type == type else self.builder.add(tensor.CastOp(flat, type))


def _on_integers(name: str, ins: Sequence[SSAValue]) -> Operation:
    if FUNCTIONS[name].is_compare:
        predicate = name[1:] if name[1:] in arith.CmpiOp.PREDICATES else f"s{name[1:]}"
        return arith.CmpiOp(ins[0], ins[1], predicate)
    return arith.SelectOp(*ins) if name == "select" else SCALAR_OPS[name, False](*ins)


@cache
def _rounds_twice(source: DType, to: DType) -> bool:
    """Some releases of ml_dtypes convert by way of f32, which turns a near tie into a tie."""
    if to.type.__module__ != "ml_dtypes" or source.itemsize < 4 or source == FLOAT32:
        return False
    whole = 1 if source.kind == "f" else 1 << 30
    tie = whole * (1 + 2.0 ** -casts.float_format(element_for(to)).digits)
    above = np.array([tie + whole * 2.0**-30]).astype(source)
    with np.errstate(all="ignore"):
        return above.astype(to).tobytes() == above.astype(FLOAT32).astype(to).tobytes()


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
            left = quotient(left, fine[axis])
            axis += 1
        groups.append(list(range(start, axis)))
    if any(size != 1 for size in fine[axis:]):
        return None
    if groups:
        groups[-1] += range(axis, len(fine))
    return groups
