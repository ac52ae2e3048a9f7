"""A walk for the passes that go over a kernel many times."""

from collections.abc import Iterator

from xdsl.ir import Block, Operation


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
