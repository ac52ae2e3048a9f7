"""Computes on scalars where Triton has wrapped them in tensors of one element.

Each such op would otherwise be a kernel launch, and the store of its result a store of a tile.

    %t = tensor.insert %a into %empty[%c0]       %sum = arith.addf %a, %b : f32
    %u = arith.addf %t, %splat_of_b         ==>  %u = linalg.fill ins(%sum)
"""

from collections.abc import Sequence

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import blocks_under
from hfusion_py.dialect.base.arith_style import ArithOp
from hfusion_py.dialect.types import is_tensor, scalar_type, shape_of
from hfusion_py.dialect.upstream import linalg, tensor
from hfusion_py.passes.rewrite import Rewriter, constant_index, rewrite


def splat_of(value: SSAValue) -> SSAValue | None:
    """The scalar that every element equals."""
    if not is_tensor(value.type):
        return value
    op = value.owner
    is_splat = isinstance(op, linalg.FillOp) and op.ins[0].type == scalar_type(value.type)
    return op.operands[0] if is_splat and isinstance(op, Operation) else None


def scalarize(body: Block) -> None:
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
