"""What the compiler did with a program."""

from dataclasses import asdict, dataclass
from math import prod
from typing import Any

from xdsl.dialects.builtin import ModuleOp, StringAttr
from xdsl.ir import Operation

from hfusion_py.dialect import arith, bufferization, memref, tensor, vec
from hfusion_py.dialect.func import FuncOp, ReturnOp
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.types import is_shaped
from hfusion_py.lowering.to_vec import BOUNDARY
from hfusion_py.passes.modules import target_of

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


@dataclass
class KernelReport:
    name: str
    ops: list[str]
    tile_elements: int
    scratch_bytes: int
    bytes_read: int | None
    bytes_written: int | None
    scalar_loops: int


@dataclass
class Boundary:
    location: str
    reason: str


@dataclass
class Report:
    entry: str
    target: str
    kernels: list[KernelReport]
    boundaries: list[Boundary]
    host_ops: list[str]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


def make_report(module: ModuleOp, entry: FuncOp) -> Report:
    """`module` is tiled `vec`."""
    kernels, host = vec.kernels_of(module), list(entry.body.block.ops)
    launched = [kernels[op.kernel_names[0]] for op in host if isinstance(op, vec.LaunchOp)]
    boundaries = [
        Boundary(str(location_of(op)), reason.data)
        for kernel in launched
        for op in kernel.body_ops()
        if isinstance(reason := op.attributes.get(BOUNDARY), StringAttr)
    ]
    return Report(
        entry.sym_name.data,
        target_of(module).name,
        [_describe(kernel) for kernel in launched],
        boundaries,
        [op.name for op in host if touches_data(op)],
    )


def touches_data(op: Operation) -> bool:
    shaped = any(map(is_shaped, (*op.operand_types, *op.result_types)))
    return shaped and not isinstance(op, _MOVE_NO_DATA)


def _describe(kernel: vec.KernelOp) -> KernelReport:
    ops, elements = list(kernel.body_ops()), kernel.tile_elements or 0
    full = [slot for slot in kernel.slots or () if slot.shape is vec.Shape.FULL]
    return KernelReport(
        name=kernel.sym_name.data,
        ops=[
            op.function if isinstance(op, vec.MapOp) else op.name.removeprefix("vec.")
            for op in ops
            if isinstance(op, vec.MapOp | vec.CastOp | vec.ReduceOp | vec.IotaOp)
        ],
        tile_elements=elements,
        scratch_bytes=elements * sum(slot.element_bytes for slot in full),
        bytes_read=_traffic(kernel, [op for op in ops if isinstance(op, vec.LoadOp)]),
        bytes_written=_traffic(kernel, [op for op in ops if isinstance(op, vec.StoreOp)]),
        scalar_loops=0,
    )


def _traffic(kernel: vec.KernelOp, ops: list[vec.LoadOp] | list[vec.StoreOp]) -> int | None:
    total = 0
    for op in ops:
        sizes = [n for n, stride in zip(kernel.sizes, op.view.strides, strict=True) if stride != 0]
        static = [size for size in sizes if isinstance(size, int)]
        if static != sizes:
            return None
        assert isinstance(op.buffer.type, vec.BufferType)
        total += prod(static) * op.buffer.type.data.bytes
    return total
