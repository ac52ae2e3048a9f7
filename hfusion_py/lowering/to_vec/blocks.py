"""Lowers a function block by block: the body of a loop or a branch is fused as a function is."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from xdsl.ir import Block

from hfusion_py.analysis.control import inner_blocks
from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import captured
from hfusion_py.dialect.types import is_tensor
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.lowering.fusion.function import plan_function
from hfusion_py.lowering.to_vec.host import lower_function
from hfusion_py.targets import Target


def lower_blocks(block: Block, target: Target, new_name: Callable[[], str]) -> list[vec.KernelOp]:
    kernels = []
    is_entry = isinstance(block.parent_op(), FuncOp)
    if is_entry or any(is_tensor(type) for op in block.ops for type in op.result_types):
        with _isolated(block):
            kernels = lower_function(block, plan_function(block, target), new_name)
    for inner in [inner for op in block.ops for inner in inner_blocks(op)]:
        kernels += lower_blocks(inner, target, new_name)
    return kernels


@contextmanager
def _isolated(block: Block) -> Iterator[None]:
    """Meanwhile the values from outside are arguments, so that no kernel reaches past them."""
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
