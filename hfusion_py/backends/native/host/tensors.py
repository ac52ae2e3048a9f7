"""Scalars, tensors and the launches of kernels."""

from math import prod

import numpy as np
from xdsl.ir import Operation

from hfusion_py.backends.native import casts
from hfusion_py.backends.native.host import products
from hfusion_py.backends.native.host.kernels import CalledKernel
from hfusion_py.backends.native.host.values import (
    Scalar,
    Strided,
)
from hfusion_py.backends.native.host.writer import (
    HostWriter,
    NotNative,
    Results,
    Rules,
    static_shape,
)
from hfusion_py.backends.native.ir import POINTER, select
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.types import element_of, is_memref, is_shaped
from hfusion_py.dialect.upstream import arith, tensor
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.dialect.upstream.tensor_and_memref import AliasingOp, SizeOp
from hfusion_py.lowering.cpu.specialize import specialize_inlined
from hfusion_py.numerics.elements import I64
from hfusion_py.runtime.memory import aligned_empty, require_memory


def _constant(host: HostWriter, op: Operation) -> Results:
    """Also translates `tensor.empty`, as zeros."""
    type, element = op.results[0].type, element_of(op.results[0].type)
    array = op.array if isinstance(op, arith.ConstantOp) else np.zeros((), element.dtype)
    if not is_shaped(type):
        return [Scalar(casts.constant(host.code, array, element, 0), element)]
    if is_memref(type):
        raise NotNative
    shape = static_shape(op.results[0])
    require_memory(prod(shape) * element.bytes, "this tensor", location_of(op))
    host.constants.append(aligned_empty(shape, element.dtype))
    host.constants[-1][...] = array
    pointer = host.code.index(host.constants[-1].ctypes.data).convert("inttoptr", POINTER)
    return [Strided.dense(pointer, host.indices(shape), element)]


def _elementwise(host: HostWriter, op: ElementwiseOp) -> Results:
    if not op.results or is_shaped(op.results[0].type):
        raise NotNative
    return [op.expand(host.emit, [host.scalar(value) for value in op.ins])]


def _dim(host: HostWriter, op: SizeOp) -> Results:
    return [Scalar(host.strided(op.source).sizes[int(host.index(op.index).known or 0)], I64)]


def _extract(host: HostWriter, op: tensor.ExtractOp) -> Results:
    source, point = host.strided(op.source), host.indices(op.indices)
    tests = [
        index.below(size)
        for index, size in zip(point, source.sizes, strict=True)
        if index.known is None or not 0 <= index.known < (size.known or 0)
    ]
    return host.checked(op, tests, lambda: [host.mover.read(source, point)])


def _reshape(host: HostWriter, op: AliasingOp) -> Results:
    source, shape = host.strided(op.operands[0]), static_shape(op.results[0])
    if source.length.known != prod(shape):
        raise NotNative
    return [Strided.dense(source.pointer, host.indices(shape), source.element)]


def _alloc(host: HostWriter, op: vec.AllocOp) -> Results:
    own, store = host.slot_for(op.result), host.placement.stored_by(op)
    if store is None or store.memory not in host.values:
        return [own]
    view = host.strided(store.memory)
    host.prefetch(op.result, view, own)
    is_direct = host.can_stand_for(store.memory, own)
    return [own._replace(pointer=select(is_direct, view.address(view.offset), own.pointer))]


def _launch(host: HostWriter, op: vec.LaunchOp) -> Results:
    variants = host.variants[op]
    count = len(variants[0].index_args)
    indices, values = host.indices(op.arguments[:count]), op.arguments[count:]
    inlined = specialize_inlined(
        *(
            op,
            variants,
            [None if x.known is None else int(x.known) for x in indices],
            host.code.cpu,
        ),
        in_grid=host.has_grid,
        tiled=frozenset(n for n, value in enumerate(values) if value in host.upcoming),
    )
    if inlined is None:
        raise NotNative
    kernel = CalledKernel(inlined[0])
    host.work += inlined[1]
    data = [host.values[value] for value in values]
    upcoming = {n: host.upcoming.pop(v) for n, v in enumerate(values) if v in host.upcoming}

    def call() -> Results:
        kernel.call(indices, data, upcoming, host.workspace)
        return ()

    return host.checked(op, [kernel.stays_inside(indices, data, host.code)], call)


def _product(host: HostWriter, op: ContractionOp) -> Results:
    """A matmul of tiles. Outside a grid Python calls BLAS, which is faster."""
    if not (host.has_grid and isinstance(op.init.owner, tensor.EmptyOp) and products.is_plain(op)):
        raise NotNative
    out = host.slot_for(op.results[0])
    products.multiply(out, host.strided(op.lhs), host.strided(op.rhs))
    host.work += prod(static_shape(op.lhs)) * static_shape(op.rhs)[-1] // 4
    return [out]


RULES: Rules = {
    ContractionOp: _product,
    ElementwiseOp: _elementwise,
    arith.ConstantOp: _constant,
    SizeOp: _dim,
    tensor.CastOp: _reshape,
    tensor.CollapseShapeOp: _reshape,
    tensor.EmptyOp: _constant,
    tensor.ExpandShapeOp: _reshape,
    tensor.ExtractOp: _extract,
    tensor.ReshapeOp: _reshape,
    vec.AllocOp: _alloc,
    vec.LaunchOp: _launch,
}
