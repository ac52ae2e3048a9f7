"""Evaluates affine maps with rows of the function table, on arrays or on IR alike."""

from collections.abc import Callable, Sequence
from functools import reduce

from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)

from hfusion_py.dialect.base.elementwise import V
from hfusion_py.dialect.upstream import (
    affine,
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
