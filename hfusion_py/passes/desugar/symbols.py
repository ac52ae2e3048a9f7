"""Gives each `symbol.symbolic_int` a value, from the first shape that is bound to it.

%n = symbol.symbolic_int @n ...                    %d = tensor.dim %x, %c0
symbol.bind_symbolic_shape %x, [%n],               %n = arith.divsi %d, %c2
    affine_map<()[s0] -> (s0 * 2)>                 %e = tensor.empty(%n)
%e = tensor.empty(%n)
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import ArrayAttr
from xdsl.ir import Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineSymExpr,
)

from hfusion_py.dialect.effects import erase, erase_dead
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import is_memref, shape_of
from hfusion_py.dialect.upstream import affine, arith, memref, tensor
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.upstream.symbol import BindShapeOp, SymbolicIntOp
from hfusion_py.passes.rewrite import Rewriter, replace

_INVERSES = {AffineBinaryOpKind.Add: "sub", AffineBinaryOpKind.Mul: "div"}
_SIZE_OPS = (arith.IndexCastOp, affine.ApplyOp)


class _Solution(NamedTuple):
    """The symbol is dimension `dim` of `shaped`, after each step: a function and its constant."""

    shaped: SSAValue
    dim: int
    steps: list[tuple[str, int]]

    def build(self, builder: Rewriter) -> SSAValue:
        dim_op = memref.DimOp if is_memref(self.shaped.type) else tensor.DimOp
        size = builder.add(dim_op(self.shaped, builder.index(self.dim)))
        for function, constant in self.steps:
            size = builder.index(builder.compute(function, size, constant))
        return size


def resolve(function: FuncOp) -> None:
    solutions: dict[object, list[_Solution]] = defaultdict(list)
    for argument in function.args:  # The vendor also binds by encodings: `tensor<?xf32, [@n]>`.
        if isinstance(names := getattr(argument.type, "encoding", None), ArrayAttr):
            for dim, name in enumerate(names.data[: len(shape_of(argument.type))]):
                solutions[name].append(_Solution(argument, dim, []))
    for op in list(function.walk()):
        if isinstance(op, SymbolicIntOp) and op.formula:
            replace(op, [Rewriter.ahead_of(op).add(affine.ApplyOp(op.formula, op.symbols))])
        elif isinstance(op, BindShapeOp):
            for symbol, solution in _solve(op):
                solutions[symbol.symbol_name].append(solution)
            erase(op)
    order = {op: n for n, op in enumerate(function.walk())}
    # The casts between a symbol and its bindings are now dead, and need no value.
    erase_dead(function.body.block, [op for op in order if isinstance(op, _SIZE_OPS)])
    for symbol in [op for op in order if isinstance(op, SymbolicIntOp)]:
        for use in list(symbol.result.uses):
            known = solutions[symbol.symbol_name]
            usable = (one for one in known if _dominates(one.shaped, use.operation, order))
            if (chosen := next(usable, None)) is None:
                message = f"no shape gives {symbol.symbol_name} a value before this op uses it"
                hint = "bind it to a size of an argument, with symbol.bind_symbolic_shape"
                raise error_at(use.operation, message, hint)
            use.operation.operands[use.index] = chosen.build(Rewriter.ahead_of(use.operation))
        erase(symbol)


def _solve(binding: BindShapeOp) -> Iterator[tuple[SymbolicIntOp, _Solution]]:
    """Solves each size that is one symbol, times and plus constants."""
    for dim, expr in enumerate(binding.shape_expressions.data.results):
        steps = []
        while (
            isinstance(expr, AffineBinaryOpExpr)
            and expr.kind in _INVERSES
            and isinstance(expr.rhs, AffineConstantExpr)
            and expr.rhs.value
        ):
            steps.append((_INVERSES[expr.kind], expr.rhs.value))
            expr = expr.lhs
        if isinstance(expr, AffineSymExpr):
            symbol = binding.symbols[expr.position].owner
            while isinstance(symbol, arith.IndexCastOp):  # torch's integers are i64
                symbol = symbol.ins[0].owner
            if isinstance(symbol, SymbolicIntOp):
                yield symbol, _Solution(binding.shaped, dim, steps)


def _dominates(value: SSAValue, user: Operation, order: dict[Operation, int]) -> bool:
    owner = value.owner
    block = owner.parent if isinstance(owner, Operation) else owner
    if block is None or (beside := block.find_ancestor_op_in_block(user)) is None:
        return False
    return not isinstance(owner, Operation) or order[owner] < order[beside]
