"""What the op that produces a value says of it: that it is unwritten, a view or a constant."""

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect.types import find_element, scalar_type
from hfusion_py.dialect.upstream import (
    arith,
    bufferization,
    linalg,
    memref,
    tensor,
)
from hfusion_py.dialect.upstream.tensor_and_memref import AliasingOp
from hfusion_py.numerics.elements import Array

VIEWS = (AliasingOp, bufferization.ToTensorOp)
"""The result of such an op is uninitialized if its first operand is."""


def allocates(op: Operation) -> bool:
    """Whether `op` makes an unwritten buffer. It reads as zeros, or as a reduction's identity."""
    if isinstance(op, bufferization.AllocTensorOp):
        return op.copy is None
    return isinstance(op, tensor.EmptyOp | memref.AllocOp)


def aliased_memref(op: Operation) -> SSAValue | None:
    """`to_memref(to_tensor(m))` is `m` itself. Any other `to_memref` is a copy."""
    if not isinstance(op, bufferization.ToMemrefOp):
        return None
    before = op.source.owner
    return before.source if isinstance(before, bufferization.ToTensorOp) else None


def viewed(value: SSAValue) -> SSAValue:
    """The value that `value` is a view of, or else itself."""
    while isinstance(value.owner, VIEWS):
        value = value.owner.operands[0]
    return value


def constant_of(value: SSAValue) -> Array | None:
    """The constant that `value` is, or None. A scalar, a splat or a fill gives a 0-d array."""
    op = value.owner
    if isinstance(op, linalg.FillOp) and op.ins[0].type == scalar_type(value.type):
        op = op.ins[0].owner
    return op.array if isinstance(op, arith.ConstantOp) and find_element(value.type) else None


def splat_of(value: SSAValue) -> Array | None:
    return None if (array := constant_of(value)) is None or array.ndim else array
