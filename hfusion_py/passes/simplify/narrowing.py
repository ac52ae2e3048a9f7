"""Computes in f32 what a program computes in f64, wherever that gives the same bits.

Exporters widen an f32 to compare it with a constant, or for one step of arithmetic. Each f64 value
gets a twin in f32 if it can, and an op that leaves f64 takes the twins instead.
"""

from collections.abc import Sequence
from math import nan
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import f32, f64
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.marks import is_marked
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.effects import is_pure
from hfusion_py.dialect.ops_by_function import reduce_op
from hfusion_py.dialect.scalar_emitter import ScalarEmitter
from hfusion_py.dialect.types import INDEX, find_element, is_shaped, scalar_type, with_element
from hfusion_py.dialect.upstream import arith, linalg, tensor
from hfusion_py.dialect.upstream.tensor_and_memref import AliasingOp
from hfusion_py.numerics.casts import cast, scalar
from hfusion_py.numerics.compare import same_bits
from hfusion_py.numerics.elements import F32, F64, Array, Element
from hfusion_py.numerics.emitter import CastRule, Emitter, RoundMode
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.passes.rewrite import Rewriter, rewrite
from hfusion_py.passes.tensorize.emitter import TensorEmitter

_EXTREMES = ("maxf", "minf", "maxnumf", "minnumf")
_COMMUTING = (*_EXTREMES, "select", "abs", "negf", "relu", "copysign")
"""Rounding before these gives what rounding after them does."""
_EXACT = ("floor", "ceil", "round", "nearbyint", "sign", "mod")
"""These map f32 values to f32 values exactly."""
_ROUNDED_ONCE = ("add", "sub", "mul", "div", "sqrt", "square", "rec")
"""For f32 operands, rounding these to f64 and then to f32 equals rounding them to f32."""
_ROUNDS_UP = {"vlt": True, "vge": True, "vgt": False, "vle": False}
"""Which way a constant on the right of a compare may be rounded."""
_MOVING = (
    *(AliasingOp, linalg.BroadcastOp, linalg.TransposeOp, hfusion.GatherOp),
    *(tensor.EmptyOp, tensor.ExtractOp, tensor.InsertSliceOp),
)


class _Twin(NamedTuple):
    """The f32 stand-in for an f64 value. A value of any other type stands for itself."""

    element: Element
    value: SSAValue
    is_exact: bool = True
    """Whether the twin equals the f64 value. If not, it is that value rounded to nearest."""
    constant: Array | None = None


class _NeedsF64(Exception):
    pass


def narrow_f64(block: Block) -> bool:
    """Narrows the block's f64 ops, and returns whether anything changed."""
    if not any(scalar_type(result.type) == f64 for op in block.ops for result in op.results):
        return False
    narrower = _Narrower()
    rewrite(block, narrower.visit)
    return narrower.changed


def _is_f64(value: SSAValue) -> bool:
    return scalar_type(value.type) == f64


class _Narrower:
    def __init__(self) -> None:
        self.twins: dict[SSAValue, _Twin] = {}
        self.changed = False

    def visit(self, op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
        values = (*op.operands, *op.results)
        if (
            len(op.results) != 1
            or not any(map(_is_f64, values))
            or not is_pure(op)
            or is_marked(op)
        ):
            return None
        if not all(find_element(value.type) for value in values):
            return None
        try:
            twin = self.twin_of(op, builder)
        except _NeedsF64:
            return None
        if _is_f64(op.results[0]):
            self.twins[op.results[0]] = twin
            return None
        self.changed = True
        return [twin.value]

    def operands(self, values: Sequence[SSAValue]) -> list[_Twin]:
        if any(_is_f64(value) and value not in self.twins for value in values):
            raise _NeedsF64
        return [self.twins.get(v) or _Twin(find_element(v.type) or F32, v) for v in values]

    def twin_of(self, op: Operation, builder: Rewriter) -> _Twin:
        type = op.results[0].type
        if isinstance(op, arith.ConstantOp):
            rounded = cast(op.array, F32, CastRule())
            return _constant(op.array, builder.constant(rounded, with_element(type, f32)))
        if isinstance(op, ElementwiseOp) and scalar_type(type) != INDEX:
            if not is_shaped(type):
                return op.expand(_Steps(ScalarEmitter(builder.add)), self.operands(op.ins))
            emit = TensorEmitter(builder, builder.sizes(op.init or op.results[0]))
            twin = op.expand(_Steps(emit), self.operands(op.ins))
            return twin._replace(
                value=emit.into(twin.value, emit.init(scalar_type(twin.value.type)))
            )
        twins = self.operands(op.operands)
        operands = [twin.value for twin in twins]
        if isinstance(op, linalg.ReduceOp) and (combiner := op.combiner or "") in _EXTREMES:
            moved = reduce_op(combiner, operands[0], operands[1], op.dimensions)
        elif isinstance(op, _MOVING):
            types = [with_element(type, f32)]
            moved = op.create(
                operands=operands,
                result_types=types,
                properties=op.properties,
                attributes=op.attributes,
            )
        else:
            raise _NeedsF64
        return _Twin(F64, builder.add(moved), all(twin.is_exact for twin in twins))


def _constant(array: Array, rounded: SSAValue) -> _Twin:
    is_exact = same_bits(cast(array, F32, CastRule()).astype(np.float64), array)
    return _Twin(F64, rounded, is_exact, None if array.ndim else array)


class _Steps(Emitter[_Twin]):
    def __init__(self, emit: Emitter[SSAValue]) -> None:
        self.emit = emit

    def element(self, value: _Twin) -> Element:
        return value.element

    def constant(self, number: int | float, element: Element) -> _Twin:
        if element != F64:
            return _Twin(element, self.emit.constant(number, element))
        return _constant(scalar(number, F64), self.emit.constant(number, F32))

    def bitcast(self, value: _Twin, to: Element) -> _Twin:
        if F64 in (value.element, to):
            raise _NeedsF64
        return _Twin(to, self.emit.bitcast(value.value, to))

    def cast(self, value: _Twin, to: Element, rule: CastRule) -> _Twin:
        source = value.element
        if source == F64 and to == F32 and (value.is_exact or rule.mode is RoundMode.RINT):
            return _Twin(F32, value.value)
        if not value.is_exact or (to == F64 and source.is_int and source.bits > 32):
            raise _NeedsF64
        if to != F64:
            return _Twin(to, self.emit.cast(value.value, to, rule))
        if source != F64:
            rule = CastRule(from_unsigned=rule.from_unsigned)
        narrow = value.value if source == F32 else self.emit.cast(value.value, F32, rule)
        return _Twin(F64, narrow, source.is_float or source.bits < 32)

    def apply(self, function: str, *operands: _Twin) -> _Twin:
        element, row = operands[-1].element, FUNCTIONS[function]
        if row.is_compare:
            a, b = operands
            operands = self.compared(a, function, left=True), self.compared(b, function, left=False)
            if not (a.is_exact or b.is_exact):
                raise _NeedsF64
        is_exact = all(operand.is_exact for operand in operands)
        if element == F64 and function not in _COMMUTING:
            if not is_exact or not (row.is_compare or function in _EXACT + _ROUNDED_ONCE):
                raise _NeedsF64
            is_exact = function not in _ROUNDED_ONCE
        value = self.emit.apply(function, *(operand.value for operand in operands))
        return _Twin(row.result(element), value, is_exact)

    def compared(self, twin: _Twin, function: str, *, left: bool) -> _Twin:
        """Replaces a constant that f32 cannot hold by an f32 that compares in the same way."""
        if twin.is_exact or twin.constant is None:
            return twin
        number = nan
        if function in _ROUNDS_UP:
            mode = RoundMode.CEIL if _ROUNDS_UP[function] != left else RoundMode.FLOOR
            number = float(cast(twin.constant, F32, CastRule(mode)))
        return _Twin(F64, self.emit.constant(number, F32))
