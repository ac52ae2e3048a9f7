"""The rewrite driver. An op that a rule builds inherits the location of the op it replaces."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from numpy.typing import ArrayLike
from xdsl.dialects.builtin import MemRefType, ModuleOp, NoneAttr, StridedLayoutAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue

from hfusion_py.analysis.control import blocks_under
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.size_builder import SizeBuilder
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.builder import Op
from hfusion_py.dialect.effects import erase, erase_dead
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import scalar_type, shape_of, static_sizes, tensor_type
from hfusion_py.dialect.upstream import arith, linalg, memref, tensor
from hfusion_py.dialect.upstream.tensor_and_memref import collapsed_shape
from hfusion_py.passes.modules import functions_of

Rule = Callable[[Operation, "Rewriter"], Sequence[SSAValue] | None]
"""Gives the values that replace an op's results, or None to leave the op."""


def rewrite(block: Block, rule: Rule) -> None:
    """Offers each op of `block` to `rule` once, in order."""
    builder = Rewriter(block)
    for op in block.ops:
        builder.before, builder.location = op, op.location
        values = rule(op, builder)
        if values is not None:
            casts = [builder.as_type(v, r.type) for v, r in zip(values, op.results, strict=True)]
            replace(op, casts)
    erase_dead(block, builder.made)


def replace(op: Operation, values: Sequence[SSAValue]) -> None:
    for result, value in zip(op.results, values, strict=True):
        if isinstance(value, OpResult) and value.name_hint is None:
            value.name_hint = result.name_hint
        for use in tuple(result.uses):
            use.operation.operands[use.index] = value
    erase(op)


def blocks_in(module: ModuleOp) -> list[Block]:
    """The bodies of functions and of control flow, each before those inside it."""
    return [block for func in functions_of(module) for block in blocks_under(func.body.block)]


def constant_index(value: SSAValue) -> int | None:
    return int(value.owner.array) if isinstance(value.owner, arith.ConstantOp) else None


class Rewriter(SizeBuilder):
    """Builds ahead of the op that a rule is offered, at its location."""

    def __init__(self, block: Block) -> None:
        self.shapes = Shapes()
        super().__init__(block, self.shapes.holders)
        self.made: list[Operation] = []

    @classmethod
    def ahead_of(cls, op: Operation) -> "Rewriter":
        assert op.parent is not None
        builder = cls(op.parent)
        builder.before, builder.location = op, op.location
        return builder

    def nested(self, argument_types: Sequence[Attribute] = ()) -> "Rewriter":
        """The builder of a new block, at the same location."""
        builder = Rewriter(Block(arg_types=argument_types))
        builder.location = self.location
        return builder

    def insert(self, op: Op) -> Op:
        self.made.append(super().insert(op))
        return op

    def constant(self, value: ArrayLike, type: Attribute) -> SSAValue:
        return self.add(arith.ConstantOp.of(value, type))

    def empty(self, sizes: Sequence[Mixed], element: Attribute) -> SSAValue:
        return self.add(tensor.EmptyOp(sizes, element))

    def as_type(self, value: SSAValue, type: Attribute) -> SSAValue:
        """Casts a tensor to a type that knows more of its sizes, or fewer."""
        if value.type is type or value.type == type:
            return value
        return self.add(tensor.CastOp(value, type))

    def with_sizes(self, value: SSAValue, sizes: Sequence[Mixed | None]) -> SSAValue:
        """Casts a tensor to the type whose static sizes are the integers among `sizes`."""
        shape = [size if isinstance(size, int) else None for size in sizes]
        if tuple(shape) == shape_of(value.type):
            return value
        return self.as_type(value, tensor_type(shape, scalar_type(value.type)))

    def sizes(self, value: SSAValue) -> list[Mixed]:
        return self.sizes_for(value.type, self.shapes.shape(value))

    def transposed(self, value: SSAValue, order: Sequence[int]) -> SSAValue:
        if list(order) == sorted(order):
            return value
        sizes = self.sizes(value)
        init = self.empty([sizes[axis] for axis in order], scalar_type(value.type))
        return self.add(linalg.TransposeOp(value, init, order))

    def strided_view(
        self, base: SSAValue, at: Mixed, sizes: Sequence[Mixed], strides: Sequence[Mixed]
    ) -> SSAValue:
        layout = StridedLayoutAttr(known(strides), at if isinstance(at, int) else NoneAttr())
        type = MemRefType(scalar_type(base.type), static_sizes(known(sizes)), layout)
        return self.add(memref.ReinterpretCastOp(base, [at], sizes, strides, type))

    def reshaped(self, value: SSAValue, sizes: Sequence[int]) -> SSAValue:
        if shape_of(value.type) == tuple(sizes):
            return value
        return self.unflattened(self.flattened(value), sizes)

    def flattened(self, value: SSAValue, start: int = 0, stop: int | None = None) -> SSAValue:
        """Collapses the axes from `start` up to `stop` into one."""
        if not (rank := len(shape_of(value.type))):
            return self.add(tensor.ExpandShapeOp(value, [], [1]))
        groups = _groups(rank, start, stop)
        return value if len(groups) == rank else self.add(tensor.CollapseShapeOp(value, groups))

    def unflattened(
        self, value: SSAValue, sizes: Sequence[Mixed], start: int = 0, stop: int | None = None
    ) -> SSAValue:
        """Undoes `flattened` of a tensor of these sizes."""
        if not sizes:
            return self.add(tensor.CollapseShapeOp(self.with_sizes(value, [1]), []))
        groups = _groups(len(sizes), start, stop) if shape_of(value.type) else []
        value = self.with_sizes(value, collapsed_shape(known(sizes), groups))
        if len(groups) == len(sizes):
            return value
        return self.add(tensor.ExpandShapeOp(value, groups, sizes))


def _groups(rank: int, start: int, stop: int | None) -> list[Sequence[int]]:
    bounds = [*range(start + 1), *range(rank if stop is None else stop, rank + 1)]
    return [range(*pair) for pair in pairwise(bounds)]
