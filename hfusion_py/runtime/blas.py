"""The steps of a host function that call BLAS, or reshape its operands."""

from collections.abc import Callable, Sequence
from math import prod

import numpy as np
from xdsl.ir import Operation

from hfusion_py.analysis.blas import RESHAPES, is_blas_call
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.upstream import bufferization, tensor
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.numerics.contractions import contract
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.memory import allocator, require_memory


def is_blas_step(op: Operation) -> bool:
    """A BLAS call, or an op that only presents its operands: a reshape, its `outs`, a memref."""
    if isinstance(op, tensor.EmptyOp):
        return all(is_blas_call(use.operation) and use.index == 2 for use in op.result.uses)
    if isinstance(op, bufferization.ToTensorOp):
        return all(is_blas_step(use.operation) for use in op.result.uses)
    return isinstance(op, RESHAPES) or is_blas_call(op)


def plan_step(
    op: Operation, operands: Sequence[Array]
) -> tuple[tuple[int, ...], Callable[..., Array]]:
    """Gives the result's shape, and a function `compute(out, *operands)`, where `out` may be None.

    Of the tensors among `operands`, only the shapes are read.
    """
    if isinstance(op, tensor.EmptyOp | tensor.ExpandShapeOp):
        given = dict(zip(op.operands, operands, strict=True))
        shape = tuple(n if isinstance(n, int) else int(given[n]) for n in op.sizes)
    elif isinstance(op, tensor.CollapseShapeOp):
        shape = tuple(op.joined(operands[0].shape))
    else:
        shape = operands[-1].shape
    if isinstance(op, tensor.EmptyOp):
        zeros = np.broadcast_to(np.zeros((), element_of(op.result.type).dtype), shape)
        return shape, lambda *_: zeros
    if not isinstance(op, ContractionOp):
        return shape, lambda _, source, *sizes: source.reshape(shape)
    element, loops = element_of(op.init.type), op.loops
    require_memory(prod(shape) * element.bytes, "this tensor", location_of(op))
    empty = allocator(prod(shape) * element.bytes)

    def multiply(out: Array | None, lhs: Array, rhs: Array, _: Array) -> Array:
        out = empty(shape, element.dtype) if out is None else out
        contract(lhs, rhs, out, loops)
        return out

    return shape, multiply
