"""Which sizes of a variant's tensors must be equal, by its size checks and by its guard."""

import ast
from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from hfusion_py.backends.ascendc.expressions import parse
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.types import shape_of
from hfusion_py.dialect.upstream import arith, memref, tensor

Axis = tuple[SSAValue, int]
"""A dynamic size of an argument."""


class Ties:
    def __init__(
        self,
        tensors: Sequence[tuple[str, SSAValue]],
        ops: Sequence[Operation],
        guard: Sequence[str],
    ) -> None:
        """`tensors` has each argument with the expression that it is bound to."""
        self._tensors = dict(tensors)
        self.first: dict[Axis, Axis] = {
            (value, axis): (value, axis)
            for _, value in tensors
            for axis, size in enumerate(shape_of(value.type))
            if size is None
        }
        """For each size, the first of those that it must equal."""
        checks = (op for op in ops if isinstance(op, vec.CheckOp) and op.relation.data == "equal")
        self.checks = {op for op in checks if self._tie(*map(_axis_of, op.indices))}
        """Those that say no more than this."""
        self.other_clauses = [clause for clause in guard if not self._tie(*self._sides(clause))]

    def _tie(self, a: Axis | None, b: Axis | None) -> bool:
        if a is None or b is None or a not in self.first or b not in self.first:
            return False
        early, late = sorted((self.first[a], self.first[b]), key=list(self.first).index)
        self.first = {axis: early if own == late else own for axis, own in self.first.items()}
        return True

    def _sides(self, clause: str) -> tuple[Axis | None, Axis | None]:
        match parse(clause):
            case ast.Compare(left, [ast.Eq()], [right]):
                return self._written(left), self._written(right)
        return None, None

    def _written(self, node: ast.expr) -> Axis | None:
        match node:
            case ast.Subscript(ast.Attribute(owner, "shape"), ast.Constant(int(axis))):
                value = self._tensors.get(ast.unparse(owner))
                return None if value is None else (value, axis)
        return None


def _axis_of(index: vec.Index) -> Axis | None:
    op = None if isinstance(index, int) else index.owner
    if isinstance(op, tensor.DimOp | memref.DimOp) and isinstance(op.index.owner, arith.ConstantOp):
        return ascend.array_behind(op.source), int(op.index.owner.array)
    return None
