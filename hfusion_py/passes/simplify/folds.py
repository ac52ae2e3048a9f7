"""Constant folding, and the identities that hold for NaN, infinities and -0.0 too."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.marks import is_marked
from hfusion_py.analysis.producers import VIEWS, allocates, constant_of, viewed
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import ElementwiseOp, function_of
from hfusion_py.dialect.base.ins_outs import CopyingOp
from hfusion_py.dialect.dispatch import look_up
from hfusion_py.dialect.effects import callee_name, is_pure
from hfusion_py.dialect.types import find_element, is_shaped, scalar_type, shape_of
from hfusion_py.dialect.upstream import affine, linalg, tensor
from hfusion_py.dialect.upstream.func import CallOp, FuncOp
from hfusion_py.dialect.upstream.tensor_and_memref import ExpandingOp, RegroupingOp, SizeOp
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.elements import BY_DTYPE, Array
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.functions import FUNCTIONS
from hfusion_py.passes.rewrite import Rewriter, constant_index
from hfusion_py.reference import run_op

_LARGEST_FOLDED = 1024
"""The most elements in a folded constant, unless it is a splat."""

# The y for which f(x, y) is x. Adding +0.0 is none: it turns -0.0 into +0.0.
_RIGHT_IDENTITIES: dict[str, int | float] = {
    **dict.fromkeys(("sub", "vor", "vxor", "shli", "shrsi", "shrui"), 0),
    **dict.fromkeys(("mul", "div", "divfhp", "div_unsigned", "floordivsi", "ceildivsi"), 1),
    "add": -0.0,
    "vand": -1,
}
_IDEMPOTENT = ("vand", "vor", "max_signed", "min_signed", "max_unsigned", "min_unsigned")
_INVOLUTIONS = ("negf", "vnot")


class Folder:
    def __init__(self, module: Operation) -> None:
        self._module = module

    @cached_property
    def _called(self) -> set[str]:
        return {callee_name(op) for op in self._module.walk() if type(op) is CallOp}

    def fold(self, op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
        rule = look_up(_RULES, op)
        value = rule(op, builder) if rule and op.results else None
        if value is None or (not isinstance(op, VIEWS) and self._may_be_unwritten(value)):
            return None
        return [value]

    def _may_be_unwritten(self, value: SSAValue) -> bool:
        """A copy of `tensor.empty` must stay: a reduction into it starts at 0, not its identity."""
        if not is_shaped(value.type):
            return False
        owner = viewed(value).owner
        if isinstance(owner, Operation):
            return allocates(owner) or isinstance(owner, CallOp)
        func = owner.parent_op()
        return isinstance(func, FuncOp) and func.sym_name.data in self._called


def _constant_of(value: SSAValue) -> Array | None:
    array = constant_of(value)
    return array if array is not None and array.size <= _LARGEST_FOLDED else None


def _checks_nothing(op: ElementwiseOp, builder: Rewriter) -> bool:
    """Whether the sizes of the operands agree in every call."""
    shape = builder.shapes.shape(op.results[0])
    return all(builder.shapes.shape(value) in ((), shape) for value in op.operands)


def _replaceable(op: Operation) -> bool:
    types = (*op.operand_types, *op.result_types)
    return is_pure(op) and not is_marked(op) and all(map(find_element, types))


def _forward(op: Operation, value: SSAValue | None) -> SSAValue | None:
    """`value`, if it can stand for the result of `op`, which it equals."""
    fits = value is not None and value.type == op.results[0].type
    return value if fits and _replaceable(op) else None


def _elementwise(op: ElementwiseOp, builder: Rewriter) -> SSAValue | None:
    constants = [_constant_of(value) for value in op.ins]
    try:
        if len(known := [array for array in constants if array is not None]) == len(constants):
            return _fold_constants(op, known, builder)
        same = _forward(op, _same_as_result(op, constants, builder))
    except HFusionError:
        return None  # an op or a type that we only read and print
    if same is None or not _checks_nothing(op, builder):
        return None
    return None if op.init and op.init is not same and _is_checked(op.init) else same


def _is_checked(init: SSAValue) -> bool:
    """Whether the op that gives an `outs` may refuse a call, so that it has to stay alive."""
    op = init.owner
    return isinstance(op, Operation) and any(None in shape_of(type) for type in op.operand_types)


def _fold_constants(op: ElementwiseOp, ins: Sequence[Array], builder: Rewriter) -> SSAValue | None:
    type = op.results[0].type
    if isinstance(op, linalg.FillOp) and op.ins[0].type == scalar_type(type):
        return None
    if not _replaceable(op) or not _checks_nothing(op, builder):
        return None
    value = op.expand(ArrayEmitter(), ins)
    if op.init is not None and not value.ndim:
        return builder.add(linalg.FillOp(builder.constant(value, scalar_type(type)), op.init))
    return None if None in shape_of(type) else builder.constant(value, type)


def _same_as_result(
    op: ElementwiseOp, constants: Sequence[Array | None], builder: Rewriter
) -> SSAValue | None:
    ins = op.ins
    if len(ins) == 1:
        return _undone(op, builder)
    if ins[-1] is not ins[-2] and not any(map(_may_be_identity, constants)):
        return None  # as for most ops, so it is worth finding out cheaply
    function = function_of(op)
    if function == "select":
        condition = constants[0]
        if condition is not None and not condition.ndim:
            return ins[1] if condition else ins[2]
        return ins[1] if ins[1] is ins[2] else None
    if function in _IDEMPOTENT and ins[0] is ins[1]:
        return ins[0]
    if function is None or function not in _RIGHT_IDENTITIES:
        return None
    for side in (1, 0) if FUNCTIONS[function].commutative else (1,):
        if (array := constants[side]) is not None and _is(array, _RIGHT_IDENTITIES[function]):
            return ins[1 - side]
    return None


def _may_be_identity(array: Array | None) -> bool:
    return array is not None and not array.ndim and array.item() in (0, 1, -1)


def _is(array: Array, number: int | float) -> bool:
    element = BY_DTYPE[array.dtype]
    return array.tobytes() == scalar(int(number) if element.is_int else number, element).tobytes()


def _undone(op: ElementwiseOp, builder: Rewriter) -> SSAValue | None:
    """The value that `op` reproduces, if it is a copy or the inverse of its producer."""
    (source,) = op.ins
    before = source.owner
    if isinstance(op, CopyingOp | hfusion.CastOp) and source.type == op.results[0].type:
        rounds = isinstance(op, hfusion.CastOp) and (op.element.is_float or op.rule.saturate)
        return None if rounds else source
    if type(before) is not type(op) or not isinstance(before, ElementwiseOp):
        return None
    if not isinstance(op, hfusion.BitcastOp):
        if before.properties != op.properties or function_of(op) not in _INVOLUTIONS:
            return None
        if function_of(before) is None:
            return None
    if before.init and _is_checked(before.init):
        return None
    return before.ins[0] if _checks_nothing(before, builder) else None


def _on_constants(op: Operation, builder: Rewriter) -> SSAValue | None:
    """Folds an op with a scalar result, if its operands are small constants."""
    arrays = {}
    for value in op.operands:
        array, shape = _constant_of(value), shape_of(value.type)
        if array is None or None in shape:
            return None
        arrays[value] = np.broadcast_to(array, [size or 0 for size in shape])
    try:
        (result,) = run_op(op, arrays.__getitem__)
    except HFusionError:
        return None  # the call is refused, if it ever comes
    return builder.constant(result, op.results[0].type)


def _dim(op: SizeOp, builder: Rewriter) -> SSAValue | None:
    axis, shape = constant_index(op.index), shape_of(op.source.type)
    if axis is None or not 0 <= axis < len(shape):
        return None
    size = shape[axis]
    return None if size is None else builder.index(size)


def _regrouping(op: RegroupingOp, builder: Rewriter) -> SSAValue | None:
    before = op.source.owner
    sizes_are_checked = any(
        isinstance(reshape, ExpandingOp) and reshape.dynamic_sizes for reshape in (op, before)
    )
    if not isinstance(before, RegroupingOp) or sizes_are_checked:
        return None
    return None if None in shape_of(op.result.type) else _forward(op, before.source)


def _transpose(op: linalg.TransposeOp, builder: Rewriter) -> SSAValue | None:
    source, order = op.source, list(op.permutation)
    if None in shape_of(source.type) + shape_of(op.init.type) or _is_checked(op.init):
        return None
    if isinstance(before := source.owner, linalg.TransposeOp) and order != sorted(order):
        if None in shape_of(before.source.type) or _is_checked(before.init):
            return None
        source, order = before.source, [before.permutation[axis] for axis in order]
    return _forward(op, source) if order == sorted(order) else None


def _extract_slice(op: tensor.ExtractSliceOp, builder: Rewriter) -> SSAValue | None:
    from_start = all(offset == 0 for offset in op.offsets)
    is_whole = from_start and all(stride == 1 for stride in op.strides)
    return _forward(op, op.source) if is_whole and None not in shape_of(op.source.type) else None


_RULES: dict[type[Operation], Callable[[Any, Rewriter], SSAValue | None]] = {
    ElementwiseOp: _elementwise,
    affine.AffineOp: _on_constants,
    linalg.TransposeOp: _transpose,
    SizeOp: _dim,
    tensor.CastOp: lambda op, builder: _forward(op, op.source),
    tensor.CollapseShapeOp: _regrouping,
    tensor.ExpandShapeOp: _regrouping,
    tensor.ExtractOp: _on_constants,
    tensor.ExtractSliceOp: _extract_slice,
}
