"""What the interpreter and the passes must read alike in an op."""

from collections.abc import Callable, Sequence
from functools import reduce

from xdsl.dialects.builtin import IntegerAttr, StringAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import V
from hfusion_py.dialect.types import find_element, is_tensor, scalar_type
from hfusion_py.dialect.upstream import (
    affine,
    arith,
    arith_casts,
    bufferization,
    linalg,
    memref,
    tensor,
)
from hfusion_py.dialect.upstream.annotation import MarkOp
from hfusion_py.dialect.upstream.tensor_and_memref import AliasingOp
from hfusion_py.numerics.elements import Array
from hfusion_py.numerics.emitter import CastRule, RoundMode

VIEWS = (AliasingOp, bufferization.ToTensorOp)
"""The result of these is unwritten if their first operand is."""

_NARROWING = (arith_casts.TruncIOp, arith_casts.FPToSIOp, arith_casts.FPToUIOp)


def allocates(op: Operation) -> bool:
    """Whether the result is unwritten: zeros, but a reduction into it starts from its identity."""
    if isinstance(op, bufferization.AllocTensorOp):
        return op.copy is None
    return isinstance(op, tensor.EmptyOp | memref.AllocOp)


def aliased_memref(op: Operation) -> SSAValue | None:
    """`to_memref(to_tensor(m))` is `m` itself. Any other `to_memref` is a copy."""
    if not isinstance(op, bufferization.ToMemrefOp):
        return None
    before = op.source.owner
    return before.source if isinstance(before, bufferization.ToTensorOp) else None


def viewed(value: SSAValue) -> SSAValue:
    """The value that `value` is a view of, or else itself."""
    while isinstance(value.owner, VIEWS):
        value = value.owner.operands[0]
    return value


def constant_of(value: SSAValue) -> Array | None:
    """0-d for a scalar, a splat or a fill."""
    op = value.owner
    if isinstance(op, linalg.FillOp) and op.ins[0].type == scalar_type(value.type):
        op = op.ins[0].owner
    return op.array if isinstance(op, arith.ConstantOp) and find_element(value.type) else None


def splat_of(value: SSAValue) -> Array | None:
    return None if (array := constant_of(value)) is None or array.ndim else array


def is_marked(op: Operation) -> bool:
    """A mark belongs to one value, and may change how it is computed."""
    return any(type(use.operation) is MarkOp for result in op.results for use in result.uses)


def marks_on(value: SSAValue) -> dict[str, Attribute]:
    return {
        key: attr
        for use in value.uses
        if isinstance(use.operation, MarkOp) and use.index == 0
        for key, attr in use.operation.attributes.items()
    }


def marked_rule(op: Operation) -> CastRule | None:
    """The rule of a cast under a saturate mark. Triton marks arith's casts of tensors too."""
    if isinstance(op, hfusion.CastOp):
        written = op.results[0] if op.results else op.init
        return op.rule if marks_on(written) else None
    if not isinstance(op, _NARROWING) or not is_tensor(op.results[0].type) or op.element.is_bool:
        return None
    marks, true = marks_on(op.results[0]), IntegerAttr.from_bool(True)
    if marks.get("overflow_mode") != StringAttr("saturate"):
        return None
    between_ints = isinstance(op, arith_casts.TruncIOp)
    return CastRule(
        RoundMode.TRUNC,
        saturate=True,
        from_unsigned=between_ints and marks.get("saturate_src_unsigned") == true,
        to_unsigned=op.UNSIGNED or (between_ints and marks.get("saturate_dst_unsigned") == true),
    )


_AFFINE_FUNCTIONS = {
    AffineBinaryOpKind.Add: "add",
    AffineBinaryOpKind.Mul: "mul",
    AffineBinaryOpKind.FloorDiv: "floordivsi",
    AffineBinaryOpKind.CeilDiv: "ceildivsi",
}


def affine_value(
    expr: AffineExpr,
    dims: Sequence[V],
    symbols: Sequence[V],
    constant: Callable[[int], V],
    apply: Callable[[str, V, V], V],
) -> V:
    """`expr` in terms of the function table."""
    if isinstance(expr, AffineDimExpr | AffineSymExpr):
        return (dims if isinstance(expr, AffineDimExpr) else symbols)[expr.position]
    if isinstance(expr, AffineConstantExpr):
        return constant(expr.value)
    assert isinstance(expr, AffineBinaryOpExpr)
    a, b = (affine_value(side, dims, symbols, constant, apply) for side in (expr.lhs, expr.rhs))
    if expr.kind is AffineBinaryOpKind.Mod:
        return apply("sub", a, apply("mul", apply("floordivsi", a, b), b))
    return apply(_AFFINE_FUNCTIONS[expr.kind], a, b)


def affine_result(
    op: affine.AffineOp,
    operands: Sequence[V],
    constant: Callable[[int], V],
    apply: Callable[[str, V, V], V],
) -> V:
    dims, symbols = operands[: op.map.num_dims], operands[op.map.num_dims :]
    results = [affine_value(expr, dims, symbols, constant, apply) for expr in op.map.results]
    choice = "min_signed" if isinstance(op, affine.MinOp) else "max_signed"
    return reduce(lambda a, b: apply(choice, a, b), results)
