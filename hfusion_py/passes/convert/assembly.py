"""Rewrites the ops that assemble a tensor from parts as chains of `tensor.insert_slice`.

Fusion then has one op to know, and each part can be computed straight into its place.

    %r = tensor.concat dim(0) %a, %b         %e = tensor.empty() : tensor<5xf32>
        : (tensor<2xf32>, tensor<3xf32>)     %0 = tensor.insert_slice %a into %e[0] [2] [1]
        -> tensor<5xf32>                     %r = tensor.insert_slice %b into %0[2] [3] [1]
"""

from collections.abc import Sequence

import numpy as np
from xdsl.ir import SSAValue

from hfusion_py.analysis.nests import yielded_by
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import scalar_type, shape_of
from hfusion_py.dialect.upstream import arith, linalg, tensor
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.passes.rewrite import Rewriter
from hfusion_py.passes.tensorize.bodies import Body, Inexact, assertions_in
from hfusion_py.passes.tensorize.emitter import TensorEmitter


def _insert(
    part: SSAValue,
    whole: SSAValue,
    offsets: Sequence[Mixed],
    sizes: Sequence[Mixed],
    builder: Rewriter,
) -> SSAValue:
    part = builder.with_sizes(part, sizes)
    return builder.add(tensor.InsertSliceOp(part, whole, offsets, sizes, [1] * len(sizes)))


def _insert_scalar(
    scalar: SSAValue, whole: SSAValue, indices: Sequence[Mixed], builder: Rewriter
) -> SSAValue:
    if not indices:
        return builder.add(linalg.FillOp(scalar, whole))
    ones = [1] * len(indices)
    part = builder.add(linalg.FillOp(scalar, builder.empty(ones, scalar.type)))
    return _insert(part, whole, indices, ones, builder)


def convert_insert(op: tensor.InsertOp, builder: Rewriter) -> list[SSAValue]:
    return [_insert_scalar(op.scalar, op.dest, op.indices, builder)]


def convert_from_elements(op: tensor.FromElementsOp, builder: Rewriter) -> list[SSAValue]:
    type = op.result.type
    shape = [size for size in shape_of(type) if size is not None]
    constants = [e.owner.array for e in op.elements if isinstance(e.owner, arith.ConstantOp)]
    if len(constants) == len(op.elements) and len({c.tobytes() for c in constants}) > 1:
        return [builder.constant(np.array(constants).reshape(shape), type)]
    whole = builder.empty(shape, scalar_type(type))
    for indices, scalar in zip(np.ndindex(*shape), op.elements, strict=True):
        whole = _insert_scalar(scalar, whole, indices, builder)
    return [whole]


def convert_concat(op: tensor.ConcatOp, builder: Rewriter) -> list[SSAValue]:
    shapes = [builder.sizes(value) for value in op.inputs]
    # Every part is inserted with the same sizes but one, so that the insert checks them.
    sizes = [
        next((size for size in found if isinstance(size, int)), found[0])
        for found in zip(*shapes, strict=True)
    ]
    ends: list[Mixed] = [0]
    for shape in shapes:
        ends.append(builder.compute("add", ends[-1], shape[op.dim]))
    sizes[op.dim] = ends[-1]
    whole = builder.empty(sizes, scalar_type(op.result.type))
    for part, shape, start in zip(op.inputs, shapes, ends, strict=False):
        offsets: list[Mixed] = [0] * len(sizes)
        offsets[op.dim], sizes[op.dim] = start, shape[op.dim]
        whole = _insert(part, whole, offsets, sizes, builder)
    return [whole]


def convert_pad(
    op: tensor.PadOp, builder: Rewriter, functions: dict[str, FuncOp]
) -> list[SSAValue] | None:
    """A negative amount cuts elements off."""
    compute, source, block = builder.compute, op.source, op.body.block
    own = builder.sizes(source)
    sizes, kept = [], []
    for low, size, high in zip(op.low, own, op.high, strict=True):
        sizes.append(compute("add", compute("add", size, low), high))
        cut = compute("add", compute("min_signed", low, 0), compute("min_signed", high, 0))
        kept.append(compute("add", size, cut))
    if assertions_in(block) or any(isinstance(size, int) and size < 0 for size in kept):
        return None  # no type can say so; the reference refuses it
    if kept != own:
        starts = [compute("sub", 0, compute("min_signed", low, 0)) for low in op.low]
        source = builder.add(tensor.ExtractSliceOp(source, starts, kept, [1] * len(kept)))
    reads = any(isinstance(inner, tensor.ExtractOp) for inner in block.ops)
    if reads and any(index.first_use for index in block.args):
        return None  # its reads may be out of bounds where the source lies
    emit = TensorEmitter(builder, sizes)
    indices = zip(block.args, map(emit.indices, range(len(sizes))), strict=True)
    body = Body(emit, functions, dict(indices), emit.indices)
    try:
        (padding,) = body.evaluate(block, yielded_by(block))
    except Inexact:
        return None
    whole = emit.copy(padding, emit.init(scalar_type(source.type)))
    offsets = [compute("max_signed", low, 0) for low in op.low]
    return [_insert(source, whole, offsets, kept, builder)]
