"""`hfusion-rematerialize`: recomputes cheap tensors in the loops and branches that use them.

Each block is fused alone, so a tensor from outside it must be stored and read back. A constant, a
splat, a range or a view costs less to make again inside the kernel that reads it.

    %ones = linalg.fill ins(%one)           scf.for ... {
    scf.for ... {                      ==>    %ones = linalg.fill ins(%one)
      arith.addf %x, %ones                    arith.addf %x, %ones
"""

from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import blocks_under
from hfusion_py.analysis.producers import allocates
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.interfaces import Pattern, pattern_of
from hfusion_py.dialect.types import is_memref
from hfusion_py.dialect.upstream import arith, linalg
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.modules import functions_of


@dataclass(frozen=True)
class RematerializePass(Pass):
    """Copy constants, splats and views into the loops and branches that use them."""

    name = "hfusion-rematerialize"
    LEVEL = Level.TENSOR

    def run(self, module: ModuleOp) -> None:
        for function in functions_of(module):
            body, *inner = blocks_under(function.body.block)
            for block in reversed(inner):
                _rematerialize(block)
            if inner:
                erase_dead(body)


def _rematerialize(block: Block) -> None:
    copies: dict[SSAValue, SSAValue] = {}
    for user in list(block.ops):
        pending = [user]
        for op in pending:
            for number, value in enumerate(op.operands):
                maker = value.owner
                if not isinstance(maker, Operation) or maker.parent is block:
                    continue
                if op is user and value in copies:
                    op.operands[number] = copies[value]
                elif _is_cheap(maker):
                    block.insert_op_before(copy := maker.clone(), op)
                    op.operands[number] = copies[value] = copy.results[0]
                    pending.append(copy)


def _is_cheap(op: Operation) -> bool:
    if any(is_memref(type) for type in (*op.operand_types, *op.result_types)):
        return False
    if isinstance(op, linalg.GenericOp):  # `tl.arange`
        return not op.ins and len(op.results) == 1 and len(op.body.ops) <= 4
    is_view = pattern_of(op) is Pattern.VIEW
    return is_view or allocates(op) or isinstance(op, arith.ConstantOp | linalg.FillOp)
