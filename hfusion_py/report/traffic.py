"""The bytes that pass through main memory. None where a size is dynamic."""

from collections.abc import Iterable
from math import prod

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import arith, bufferization, memref, tensor, vec
from hfusion_py.dialect.func import ReturnOp
from hfusion_py.dialect.types import element_of, is_shaped, shape_of
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.lowering.kinds import RESHAPES, Kind, data_operands, kind_of

_MOVE_NO_DATA = (
    ReturnOp,
    arith.ConstantOp,
    bufferization.ToTensorOp,
    memref.AllocOp,
    memref.DimOp,
    tensor.DimOp,
    tensor.EmptyOp,
    vec.AllocOp,
    vec.LaunchOp,
)


def touches_data(op: Operation) -> bool:
    shaped = any(map(is_shaped, (*op.operand_types, *op.result_types)))
    return shaped and not isinstance(op, _MOVE_NO_DATA)


def total(counts: Iterable[int | None]) -> int | None:
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))


def of_op(op: Operation) -> int | None:
    """What the op moves if it runs alone."""
    if not touches_data(op) or isinstance(
        op, (*RESHAPES, bufferization.MaterializeInDestinationOp)
    ):
        return 0
    if isinstance(op, tensor.ExtractOp):
        return element_of(op.results[0].type).bytes
    if isinstance(op, tensor.ExtractSliceOp | tensor.InsertSliceOp):
        window = op.source if isinstance(op, tensor.InsertSliceOp) else op.results[0]
        return total(map(_bytes, (window, window)))
    operands = op.operands if kind_of(op) is Kind.HOST else data_operands(op)
    read = {value for value in operands if not isinstance(value.owner, tensor.EmptyOp)}
    return total(map(_bytes, (*read, *op.results)))


def read_by(kernel: vec.KernelOp) -> int | None:
    return total(_viewed(kernel, op) for op in kernel.body_ops() if isinstance(op, vec.LoadOp))


def written_by(kernel: vec.KernelOp) -> int | None:
    return total(_viewed(kernel, op) for op in kernel.body_ops() if isinstance(op, vec.StoreOp))


def _bytes(value: SSAValue) -> int | None:
    if not is_shaped(value.type):
        return 0
    return _product([*shape_of(value.type), element_of(value.type).bytes])


def _viewed(kernel: vec.KernelOp, op: vec.LoadOp | vec.StoreOp) -> int | None:
    sizes = [n for n, stride in zip(kernel.sizes, op.view.strides, strict=True) if stride != 0]
    return _product([*sizes, buffer_element(op.buffer).bytes])


def _product(sizes: list[int | None] | list[vec.Index]) -> int | None:
    static = [size for size in sizes if isinstance(size, int)]
    return prod(static) if len(static) == len(sizes) else None
