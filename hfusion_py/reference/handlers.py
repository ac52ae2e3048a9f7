"""What each op computes: the table from op class to handler."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from xdsl.ir import Operation

from hfusion_py.analysis.affine_maps import affine_result
from hfusion_py.analysis.marks import marked_rule
from hfusion_py.analysis.producers import aliased_memref
from hfusion_py.dialect import hfusion, vec
from hfusion_py.dialect.base.elementwise import ElementwiseOp, convert
from hfusion_py.dialect.base.two_results import TwoResultOp
from hfusion_py.dialect.effects import callee_name
from hfusion_py.dialect.hfusion.atomics import AtomicOp
from hfusion_py.dialect.hfusion.indirect import IndirectOp
from hfusion_py.dialect.types import element_of, is_memref, is_shaped, shape_of
from hfusion_py.dialect.upstream import (
    affine,
    arith,
    bufferization,
    linalg,
    linalg_ext,
    memref,
    tensor,
)
from hfusion_py.dialect.upstream.annotation import MarkOp
from hfusion_py.dialect.upstream.cf import AssertOp
from hfusion_py.dialect.upstream.func import CallOp
from hfusion_py.dialect.upstream.globals import ReadGlobalOp
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.dialect.upstream.tensor_and_memref import AllocatingOp, SizeOp, WindowOp
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.casts import cast, scalar
from hfusion_py.numerics.elements import I64, Array
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.functions import evaluate
from hfusion_py.reference import accesses, composite_ops, control, indexing, memory, shapes
from hfusion_py.reference.contractions import run_contraction
from hfusion_py.reference.frame import Frame, Handler, Held
from hfusion_py.reference.linalg_ext import run_scan, run_scatter, run_sort
from hfusion_py.reference.loops import run_nest

_EMITTER = ArrayEmitter()


def _elementwise(op: ElementwiseOp, frame: Frame) -> list[Array]:
    ins = frame.all(op.ins)
    if op.init is None and not is_shaped(op.results[0].type):
        return [op.expand(_EMITTER, ins)]
    shape = frame[op.init].shape if op.init else max((array.shape for array in ins), key=len)
    for number, array in enumerate(ins):
        if array.ndim:
            shapes.require_shape(f"input {number}", array.shape, shape)
    rule = marked_rule(op)
    result = cast(ins[0], op.element, rule) if rule else op.expand(_EMITTER, ins)
    if isinstance(op, hfusion.StoreOp) and op.combiner:
        result = evaluate(op.combiner, frame[op.init], result)
    return [np.broadcast_to(result, shape)]


def _constant(op: arith.ConstantOp | ReadGlobalOp, frame: Frame) -> list[Array]:
    array = np.broadcast_to(op.array, _static_shape(op))
    return [array.copy() if is_memref(op.results[0].type) else array]


def _static_shape(op: Operation) -> list[int]:
    return [size for size in shape_of(op.results[0].type) if size is not None]


def _affine(op: affine.AffineOp, frame: Frame) -> list[Array]:
    return [affine_result(op, frame.all(op.arguments), partial(scalar, element=I64), evaluate)]


def _arange(op: hfusion.ArangeOp, frame: Frame) -> list[Array]:
    total = frame[op.offset] if op.offset else scalar(0, I64)
    indices: Sequence[Array] = np.indices(frame[op.init].shape, np.int64, sparse=True)
    for stride, index in zip(frame.all(op.strides), indices, strict=True):
        total = evaluate("add", total, evaluate("mul", stride, index))
    return [convert(_EMITTER, total, element_of(op.init.type))]


def _allocate(op: AllocatingOp | bufferization.AllocTensorOp, frame: Frame) -> list[Array]:
    shape, type = frame.ints(op.sizes), op.results[0].type
    shapes.require_valid(shape)
    if is_memref(type):
        return [np.zeros(shape, element_of(type).dtype)]
    value = frame[op.scalar] if isinstance(op, tensor.SplatOp) else scalar(0, element_of(type))
    return [np.broadcast_to(value, shape)]


def _alloc_tensor(op: bufferization.AllocTensorOp, frame: Frame) -> list[Array]:
    return [frame[op.copy].view()] if op.copy else _allocate(op, frame)


def _copy(op: bufferization.MaterializeInDestinationOp, frame: Frame) -> list[Array]:
    shapes.require_shape("the source", frame[op.source].shape, frame[op.dest].shape)
    return [frame[op.source].view()]


def _dim(op: SizeOp, frame: Frame) -> list[Array]:
    shape, axis = frame.held(op.source).shape, frame[op.index]
    if (outside := axis[(axis < 0) | (axis >= len(shape))]).size:
        raise HFusionError(f"{shapes.show(shape)} has no dimension {outside[0]}")
    return [np.asarray(np.array(shape, np.int64)[axis])]


def _broadcast(op: linalg.BroadcastOp, frame: Frame) -> list[Array]:
    source, shape = frame[op.source], frame[op.init].shape
    kept = [size for axis, size in enumerate(shape) if axis not in op.dimensions]
    shapes.require_shape("the input", source.shape, kept)
    return [np.broadcast_to(np.expand_dims(source, op.dimensions), shape)]


def _transpose(op: linalg.TransposeOp, frame: Frame) -> list[Array]:
    result = frame[op.source].transpose(op.permutation)
    shapes.require_shape("the transposed input", result.shape, frame[op.init].shape)
    return [result]


def _collapse(op: tensor.CollapseShapeOp, frame: Frame) -> list[Array]:
    source = frame[op.source]
    return [source.reshape(shapes.merged(source.shape, op.groups))]


def _expand(op: tensor.ExpandShapeOp, frame: Frame) -> list[Array]:
    return [shapes.expand(frame[op.source], op.groups, frame.ints(op.sizes))]


def _reshape(op: tensor.ReshapeOp, frame: Frame) -> list[Array]:
    return [shapes.reshape(frame[op.source], [int(size) for size in frame[op.shape]])]


def _window(op: WindowOp, array: Array, frame: Frame) -> Array:
    offsets, strides = frame.ints(op.offsets), frame.ints(op.strides)
    return shapes.window(array, offsets, frame.window_sizes(op), strides)


def _extract_slice(op: tensor.ExtractSliceOp, frame: Frame) -> list[Array]:
    return [_window(op, frame[op.source], frame).squeeze(op.dropped_dims)]


def _view(op: hfusion.ViewOp, frame: Frame) -> list[Array]:
    strides = [frame.ints(row) for row in op.strides]
    return [shapes.view(frame[op.source], frame.ints(op.offsets), frame.ints(op.sizes), strides)]


def _insert_slice(op: tensor.InsertSliceOp, frame: Frame) -> list[Array]:
    source, result = frame[op.source], frame[op.dest].copy()
    window = _window(op, result, frame).squeeze(op.dropped_dims)
    shapes.require_shape("the source", source.shape, window.shape)
    window[...] = source
    return [result]


def _extract(op: tensor.ExtractOp, frame: Frame) -> list[Array]:
    return [shapes.gather(frame[op.source], frame.all(op.indices))]


def _insert(op: tensor.InsertOp, frame: Frame) -> list[Array]:
    result = frame[op.dest].copy()
    shapes.scatter(result, frame.all(op.indices), frame[op.scalar])
    return [result]


def _from_elements(op: tensor.FromElementsOp, frame: Frame) -> list[Array]:
    flat = np.array(frame.all(op.elements), element_of(op.result.type).dtype)
    return [flat.reshape(_static_shape(op))]


def _concat(op: tensor.ConcatOp, frame: Frame) -> list[Array]:
    arrays = frame.all(op.inputs)
    others = [None if axis == op.dim else size for axis, size in enumerate(arrays[0].shape)]
    for number, array in enumerate(arrays):
        shapes.require_shape(f"input {number}", array.shape, others)
    return [np.concatenate(arrays, op.dim)]


def _pad(op: tensor.PadOp, frame: Frame) -> list[Array]:
    """A negative amount cuts elements off, as in the vendor's tools."""
    source, low, high = frame[op.source], frame.ints(op.low), frame.ints(op.high)
    amounts, ones = list(zip(low, source.shape, high, strict=True)), [1] * source.ndim
    shape = [before + size + after for before, size, after in amounts]
    kept = [min(before, 0) + size + min(after, 0) for before, size, after in amounts]
    shapes.require_valid(shape)
    source = shapes.window(source, [max(-before, 0) for before in low], kept, ones)
    result, is_padding = np.empty(shape, source.dtype), np.ones(shape, bool)
    offsets = [max(before, 0) for before in low]
    shapes.window(result, offsets, kept, ones)[...] = source
    shapes.window(is_padding, offsets, kept, ones)[...] = False
    block = op.body.block
    indices = np.nonzero(is_padding) if shape else ()
    (result[is_padding],) = frame.inner(dict(zip(block.args, indices, strict=True))).run_block(
        block
    )
    return [result]


def _pair(op: TwoResultOp, frame: Frame) -> list[Array]:
    ins = frame.all(op.operands)
    if is_shaped(op.results[0].type):
        shapes.require_shape("the second input", ins[-1].shape, ins[0].shape)
    return op.expand(_EMITTER, ins)


def _to_memref(op: bufferization.ToMemrefOp, frame: Frame) -> list[Held]:
    same = aliased_memref(op)
    return [frame.held(same) if same else np.array(frame[op.source], order="C")]


def _call(op: CallOp, frame: Frame) -> Sequence[Held]:
    block = frame.run.functions[callee_name(op)].body.block
    arguments = zip(block.args, map(frame.held, op.arguments), strict=True)
    return Frame(frame.run, dict(arguments), observe=frame.observe).run_block(block)


HANDLERS: dict[type[Operation], Handler] = {
    **control.HANDLERS,
    **accesses.HANDLERS,
    ElementwiseOp: _elementwise,
    AssertOp: memory.check,
    vec.CheckOp: memory.check_sizes,
    AtomicOp: memory.atomic,
    IndirectOp: memory.indirect,
    TwoResultOp: _pair,
    ReadGlobalOp: _constant,
    CallOp: _call,
    ContractionOp: run_contraction,
    MarkOp: lambda op, frame: [],
    affine.AffineOp: _affine,
    arith.ConstantOp: _constant,
    bufferization.AllocTensorOp: _alloc_tensor,
    bufferization.MaterializeInDestinationOp: _copy,
    bufferization.ToTensorOp: lambda op, frame: [frame[op.source].copy()],
    bufferization.ToMemrefOp: _to_memref,
    hfusion.AssertOp: memory.check,
    hfusion.BarrierOp: lambda op, frame: [],
    hfusion.PrintOp: memory.show,
    hfusion.ArangeOp: _arange,
    hfusion.ArgReduceOp: indexing.arg_reduce,
    hfusion.GatherOp: indexing.gather,
    hfusion.ScanOp: indexing.scan,
    hfusion.ScatterOp: indexing.scatter,
    hfusion.SortOp: indexing.sort,
    linalg.BroadcastOp: _broadcast,
    linalg.GenericOp: run_nest,
    linalg.IndexOp: lambda op, frame: [frame.indices[op.dim]],
    linalg.MapOp: run_nest,
    linalg.ReduceOp: run_nest,
    linalg.SoftmaxOp: composite_ops.softmax,
    linalg.TransposeOp: _transpose,
    linalg_ext.ScanOp: run_scan,
    linalg_ext.ScatterOp: run_scatter,
    linalg_ext.SortOp: run_sort,
    memref.AllocOp: _allocate,
    memref.DeallocOp: lambda op, frame: [],
    memref.DimOp: _dim,
    hfusion.DeinterleaveOp: composite_ops.deinterleave,
    hfusion.ViewOp: _view,
    hfusion.FlipOp: composite_ops.flip,
    hfusion.GatherMaskOp: composite_ops.gather_mask,
    hfusion.HistogramOp: composite_ops.histogram,
    hfusion.InterleaveOp: composite_ops.interleave,
    tensor.CastOp: lambda op, frame: [frame[op.source]],
    tensor.CollapseShapeOp: _collapse,
    tensor.ConcatOp: _concat,
    tensor.DimOp: _dim,
    tensor.EmptyOp: _allocate,
    tensor.ExpandShapeOp: _expand,
    tensor.ExtractOp: _extract,
    tensor.ExtractSliceOp: _extract_slice,
    tensor.FromElementsOp: _from_elements,
    tensor.InsertOp: _insert,
    tensor.InsertSliceOp: _insert_slice,
    tensor.PadOp: _pad,
    tensor.ReshapeOp: _reshape,
    tensor.SplatOp: _allocate,
}
