"""A walk and a copy for the passes that go over a kernel many times."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from xdsl.ir import Block, Operation, Region, SSAValue

Op = TypeVar("Op", bound=Operation)


def ops_of(block: Block) -> list[Operation]:
    """As `list(block.ops)`, which goes over them twice, with two calls for each."""
    ops, op = [], block.first_op
    while op is not None:
        ops.append(op)
        op = op._next_op
    return ops


def walk(block: Block) -> Iterator[Operation]:
    """As xDSL's `Block.walk`, which is slower because it starts a generator for every op."""
    op = block.first_op
    while op is not None:
        following = op._next_op
        yield op
        for region in op.regions:
            for inner in region.blocks:
                yield from walk(inner)
        op = following


def cloned(op: Op, values: dict[SSAValue, SSAValue]) -> Op:
    """As xDSL's `clone`, in one pass, since nothing in a kernel branches or is used too early."""
    copy = op.__new__(type(op))
    Operation.__init__(
        copy,
        operands=[values.get(value, value) for value in op._operands],
        result_types=[result.type for result in op.results],
        properties=op.properties,
        attributes=op.attributes,
        location=op.location,
        regions=[Region(_cloned_block(region.block, values)) for region in op.regions],
    )
    _pair(op.results, copy.results, values)
    return copy


def _cloned_block(block: Block, values: dict[SSAValue, SSAValue]) -> Block:
    copy = Block(arg_types=block.arg_types)
    _pair(block.args, copy.args, values)
    copy.add_ops([cloned(op, values) for op in ops_of(block)])
    return copy


def _pair(
    olds: Sequence[SSAValue], news: Sequence[SSAValue], values: dict[SSAValue, SSAValue]
) -> None:
    for old, new in zip(olds, news, strict=True):
        values[old], new._name = new, old._name
