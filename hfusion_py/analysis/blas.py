"""Recognises calls of BLAS, and the reshapes around them that the host can do with no copy."""

from xdsl.ir import Block, Operation

from hfusion_py.dialect.interfaces import Pattern, pattern_of
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.upstream import tensor
from hfusion_py.dialect.upstream.func import ReturnOp
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.numerics.reductions import accumulator

RESHAPES = (tensor.CollapseShapeOp, tensor.ExpandShapeOp, tensor.CastOp)


def is_blas_call(op: Operation | Block) -> bool:
    """Whether `op` is a bare GEMM: a matmul in one element type, with no init to add to."""
    if not isinstance(op, ContractionOp) or not isinstance(op.init.owner, tensor.EmptyOp):
        return False
    element = element_of(op.init.type)
    return {element_of(type) for type in op.operand_types} == {accumulator("add", element)}


def is_blas_reshape(op: Operation) -> bool:
    """Whether the op reshapes what is in memory anyway, on its way to or from BLAS."""
    source: Operation | Block = op
    is_sole_user = True
    while isinstance(source, RESHAPES):
        is_sole_user = is_sole_user and source.source.has_one_use()
        source = source.source.owner
    is_product = is_blas_call(source)
    if source is op or not (
        is_product or isinstance(source, Block) or pattern_of(source) is Pattern.HOST
    ):
        return False
    if isinstance(op.results[0].get_user_of_unique_use(), ReturnOp):
        return is_product and is_sole_user
    return all(is_blas_call(use.operation) for use in op.results[0].uses)
