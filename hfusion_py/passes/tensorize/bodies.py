"""Rewrites the scalar ops of a body as ops on the tensors of all its iterations."""

from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass
from functools import partial

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.affine_maps import affine_result
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.base.two_results import TwoResultOp
from hfusion_py.dialect.effects import callee_name, live_ops
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import is_shaped
from hfusion_py.dialect.upstream import affine, cf, linalg, tensor
from hfusion_py.dialect.upstream.func import CallOp, FuncOp
from hfusion_py.numerics.elements import I64
from hfusion_py.passes.rewrite import Rewriter
from hfusion_py.passes.tensorize.emitter import TensorEmitter
from hfusion_py.passes.tensorize.lookups import look_up


class Inexact(Exception):
    """Named ops cannot express this exactly. The driver erases what was built so far."""


def assertions_in(block: Block) -> list[cf.AssertOp]:
    return [op for op in block.ops if isinstance(op, cf.AssertOp)]


def computing(
    block: Block, wanted: Sequence[SSAValue], given: Container[SSAValue] = ()
) -> list[Operation]:
    """As `ops_for`, but without the block's assertions, and what only they need."""
    ops = [op for op in list(block.ops)[:-1] if not isinstance(op, cf.AssertOp)]
    return live_ops(ops, wanted, given)


def affine_to_arith(
    op: affine.AffineOp, operands: Sequence[SSAValue], builder: Rewriter
) -> SSAValue:
    indices: Sequence[Mixed] = operands
    result: Mixed = affine_result(op, indices, int, builder.compute)
    return builder.index(result)


@dataclass
class Body:
    emit: TensorEmitter
    functions: dict[str, FuncOp]
    values: dict[SSAValue, SSAValue]
    """Maps the block's arguments, and the results converted so far, to their tensors."""
    loop_index: Callable[[int], SSAValue]

    def evaluate(self, block: Block, wanted: Sequence[SSAValue]) -> list[SSAValue]:
        """Converts the ops that `wanted` needs. The block's assertions are left to the caller."""
        for op in computing(block, wanted, given=self.values):
            operands = [self.values.get(value, value) for value in op.operands]
            self.values.update(zip(op.results, self._convert(op, operands), strict=True))
        return [self.values.get(value, value) for value in wanted]

    def _convert(self, op: Operation, operands: list[SSAValue]) -> Sequence[SSAValue]:
        emit = self.emit
        if isinstance(op, linalg.IndexOp):
            return [self.loop_index(op.dim)]
        if isinstance(op, CallOp):
            block = self.functions[callee_name(op)].body.block
            if assertions_in(block):
                raise Inexact
            arguments = zip(block.args, operands, strict=True)
            callee = Body(emit, self.functions, dict(arguments), self.loop_index)
            return callee.evaluate(block, yielded_by(block))
        # Whatever varies between iterations has become a tensor.
        varies = any(
            is_shaped(new.type) and not is_shaped(old.type)
            for new, old in zip(operands, op.operands, strict=True)
        )
        if isinstance(op, affine.AffineOp):
            if not varies:
                return [affine_to_arith(op, operands, emit.builder)]
            return [affine_result(op, operands, partial(emit.constant, element=I64), emit.apply)]
        # In a linalg.reduce, arith on i1 means other things than it does outside.
        in_reduce = isinstance(op.parent_op(), linalg.ReduceOp)
        if isinstance(op, ElementwiseOp) and (varies or (in_reduce and op.element.is_bool)):
            return [op.expand(emit, operands)]
        if isinstance(op, TwoResultOp) and varies:
            return op.expand(emit, operands)
        if isinstance(op, tensor.ExtractOp) and varies:
            outer, emit.builder.location = emit.builder.location, op.location
            found = look_up(emit, operands[0], operands[1:])
            emit.builder.location = outer
            return [found]
        if varies:
            raise Inexact
        hoisted = op.clone(dict(zip(op.operands, operands, strict=True)))
        return emit.builder.insert(hoisted).results
