"""Lets a pass treat the body of a loop or a branch as it treats the body of a function."""

from collections.abc import Iterator
from contextlib import contextmanager

from xdsl.ir import Block, Operation

from hfusion_py.analysis.control import inner_blocks
from hfusion_py.dialect.effects import captured
from hfusion_py.dialect.types import is_tensor
from hfusion_py.dialect.upstream.bufferization import MaterializeInDestinationOp
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.walk import ops_of


def isolated_blocks(block: Block) -> Iterator[Block]:
    """Yields a function's body, and then each block under it that computes a tensor.

    While a block is being visited, the values that it captures become temporary block arguments, so
    that no analysis or kernel reaches past its boundary.
    """
    if isinstance(block.parent_op(), FuncOp):
        yield block
    elif any(is_tensor(type) for op in block.ops for type in op.result_types):
        with _captures_as_arguments(block):
            yield block
    for inner in [inner for op in ops_of(block) for inner in inner_blocks(op)]:
        yield from isolated_blocks(inner)


@contextmanager
def _captures_as_arguments(block: Block) -> Iterator[None]:
    own = {*block.args, *(result for op in block.ops for result in op.results)}
    outer = dict.fromkeys(value for op in block.ops for value in captured(op) if value not in own)
    arguments = {value: block.insert_arg(value.type, len(block.args)) for value in outer}
    for op in block.walk() if arguments else ():
        for number, value in enumerate(op.operands):
            if value in arguments:
                op.operands[number] = arguments[value]
    yield
    for value, argument in arguments.items():
        argument.replace_all_uses_with(value)
        block.erase_arg(argument)


def tail_of(block: Block) -> list[Operation]:
    """The ops that end a bufferized block: its final writes of memrefs, and its terminator."""
    assert block.last_op is not None
    tail = [block.last_op]
    while isinstance(op := tail[-1].prev_op, MaterializeInDestinationOp):
        tail.append(op)
    return tail[::-1]
