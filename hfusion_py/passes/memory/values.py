"""Spares kernels the values that need none: those with one element, and those that cost nothing."""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import blocks_under
from hfusion_py.analysis.meaning import allocates
from hfusion_py.dialect import arith, linalg, tensor
from hfusion_py.dialect.arith_base import ArithOp
from hfusion_py.dialect.interfaces import Pattern, pattern_of
from hfusion_py.dialect.types import is_memref, is_tensor, scalar_type, shape_of
from hfusion_py.passes.rewrite import Rewriter, constant_index, rewrite


def splat_of(value: SSAValue) -> SSAValue | None:
    """The scalar that every element equals."""
    if not is_tensor(value.type):
        return value
    op = value.owner
    is_splat = isinstance(op, linalg.FillOp) and op.ins[0].type == scalar_type(value.type)
    return op.operands[0] if is_splat and isinstance(op, Operation) else None


def scalarize(body: Block) -> None:
    """Triton wraps each scalar that it computes on or stores in a tensor of one element."""
    for block in blocks_under(body):
        rewrite(block, _on_scalars)


def _is_only_element(whole: SSAValue, indices: Sequence[SSAValue]) -> bool:
    return set(shape_of(whole.type)) <= {1} and all(constant_index(n) == 0 for n in indices)


def _on_scalars(op: Operation, builder: Rewriter) -> list[SSAValue] | None:
    if isinstance(op, tensor.ExtractOp) and _is_only_element(op.source, op.indices):
        return [scalar] if (scalar := splat_of(op.source)) else None
    if isinstance(op, tensor.InsertOp) and _is_only_element(op.dest, op.indices):
        scalar = op.scalar
    elif isinstance(op, ArithOp) and set(shape_of(op.results[0].type)) == {1}:
        scalars = [scalar for value in op.operands if (scalar := splat_of(value))]
        if len(scalars) < len(op.operands):
            return None
        types = [scalar_type(op.results[0].type)]
        scalar = builder.add(
            op.create(operands=scalars, result_types=types, properties=dict(op.properties))
        )
    else:
        return None
    init = builder.empty(builder.sizes(op.results[0]), scalar.type)
    return [builder.add(linalg.FillOp(scalar, init))]


def _is_cheap(op: Operation) -> bool:
    if any(is_memref(type) for type in (*op.operand_types, *op.result_types)):
        return False
    if isinstance(op, linalg.GenericOp):  # `tl.arange`
        return not op.ins and len(op.results) == 1 and len(op.body.ops) <= 4
    is_view = pattern_of(op) is Pattern.VIEW
    return is_view or allocates(op) or isinstance(op, arith.ConstantOp | linalg.FillOp)


def sink_cheap_values(body: Block) -> None:
    """Gives each inner block its own constants, splats and views, for its kernels to fuse."""
    for block in blocks_under(body)[:0:-1]:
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
                        op.operands[number] = copy.results[0]
                        copies[value] = copy.results[0]
                        pending.append(copy)
