"""Common subexpressions and dead code."""

from collections.abc import Hashable, Sequence
from functools import cache

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import arith, bufferization, hfusion, memref
from hfusion_py.dialect.annotation import MarkOp
from hfusion_py.dialect.bodies import TerminatorOp
from hfusion_py.dialect.func import CallOp
from hfusion_py.dialect.structured import StructuredOp
from hfusion_py.dialect.types import is_memref
from hfusion_py.passes.rewrite import Builder, blocks_in, erase, is_unused
from hfusion_py.reference.handlers import handler_for


@cache
def _may_be_pure(op_class: type[Operation]) -> bool:
    """An op that the reference does not know may do anything."""
    return handler_for(op_class) is not None and op_class is not CallOp


def is_pure(op: Operation) -> bool:
    """Whether the results depend on the operands alone, and are all that the op does."""
    if not op.results or not _may_be_pure(type(op)):
        return False
    if isinstance(op, StructuredOp):
        return not (isinstance(op, hfusion.StoreOp) and op.combiner)
    if not isinstance(op, memref.DimOp) and any(
        is_memref(value.type) for value in (*op.operands, *op.results)
    ):
        return False
    return all(
        isinstance(inner, TerminatorOp) or is_pure(inner)
        for region in op.regions
        for inner in region.ops
    )


def is_marked(op: Operation) -> bool:
    """A mark belongs to one value, and may change how it is computed."""
    return any(type(use.operation) is MarkOp for result in op.results for use in result.uses)


def erase_dead(module: Operation) -> None:
    for block in reversed(blocks_in(module)):
        for op in reversed(block.ops):
            if is_unused(op) and (is_pure(op) or isinstance(op, bufferization.ToTensorOp)):
                erase(op)


class Merger:
    def __init__(self) -> None:
        self._seen: dict[Hashable, Operation] = {}

    def merge(self, op: Operation, builder: Builder) -> Sequence[SSAValue] | None:
        if not is_pure(op) or is_marked(op):
            if op.name.startswith("vec."):  # a launch writes tensors in place
                self._seen.clear()
            return None
        first = self._seen.setdefault(_key(op, {}), op)
        return None if first is op else first.results


def _key(op: Operation, inside: dict[SSAValue, int]) -> Hashable:
    """`inside` numbers the values that the bodies of the outermost op define."""
    if isinstance(op, arith.ConstantOp):  # by its bits: as numbers, the two zeros are equal
        return op.results[0].type, op.array.tobytes()
    operands = tuple([inside.get(value, value) for value in op.operands])
    types = () if isinstance(op, StructuredOp) else tuple(op.result_types)
    body = []
    for region in op.regions:
        inside.update({value: len(inside) + n for n, value in enumerate(region.block.args)})
        for inner in region.ops:
            body.append(_key(inner, inside))
            inside.update({value: len(inside) + n for n, value in enumerate(inner.results)})
    settings = frozenset(op.properties.items()), frozenset(op.attributes.items())
    return type(op), operands, types, settings, tuple(body)
