"""The table from each op that is not canonical to the rule that rewrites it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.support import Checker
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import ElementwiseOp
from hfusion_py.dialect.base.two_results import TwoResultOp
from hfusion_py.dialect.dispatch import look_up
from hfusion_py.dialect.hfusion.debugging import BarrierOp
from hfusion_py.dialect.hfusion.indirect import ScatterStoreOp
from hfusion_py.dialect.scalar_emitter import ScalarEmitter
from hfusion_py.dialect.types import INDEX, is_tensor, scalar_type
from hfusion_py.dialect.upstream import (
    affine,
    arith,
    bufferization,
    linalg,
    linalg_ext,
    math,
    tensor,
)
from hfusion_py.dialect.upstream.arith_casts import ConversionOp
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.passes.convert import assembly, composite_ops
from hfusion_py.passes.convert.linalg_ext import convert_scan, convert_scatter, convert_sort
from hfusion_py.passes.convert.nests import convert_nest
from hfusion_py.passes.rewrite import Rewriter, rewrite
from hfusion_py.passes.tensorize.addresses import convert_indirect
from hfusion_py.passes.tensorize.bodies import affine_to_arith
from hfusion_py.passes.tensorize.emitter import TensorEmitter

_Rule = Callable[[Any, Rewriter], Sequence[SSAValue] | None]

_CANONICAL = (
    linalg.ElemwiseUnaryOp,
    linalg.ElemwiseBinaryOp,
    linalg.FillOp,
    math.FmaOp,
    hfusion.ElemwiseUnaryOp,
    hfusion.ElemwiseBinaryOp,
    hfusion.CompareOp,
    hfusion.SelectOp,
    hfusion.CastOp,
    hfusion.BitcastOp,
    hfusion.LoadOp,
    hfusion.StoreOp,
)


def convert_ops(block: Block, checker: Checker, functions: dict[str, FuncOp]) -> None:
    rules: dict[type[Operation], _Rule | None] = {
        **dict.fromkeys(_CANONICAL),
        ElementwiseOp: _elementwise,
        ScatterStoreOp: lambda op, builder: convert_indirect(op, builder, {}),
        TwoResultOp: _pair,
        affine.AffineOp: lambda op, builder: [affine_to_arith(op, op.arguments, builder)],
        arith.ConstantOp: _constant,
        bufferization.AllocTensorOp: _alloc_tensor,
        bufferization.MaterializeInDestinationOp: _materialize,
        hfusion.ArgReduceOp: composite_ops.convert_arg_reduce,
        hfusion.ScanOp: composite_ops.convert_scan,
        linalg.GenericOp: partial(convert_nest, functions=functions),
        linalg.MapOp: partial(convert_nest, functions=functions),
        linalg.ReduceOp: partial(convert_nest, functions=functions),
        linalg.SoftmaxOp: composite_ops.convert_softmax,
        linalg_ext.ScanOp: convert_scan,
        linalg_ext.ScatterOp: convert_scatter,
        linalg_ext.SortOp: partial(convert_sort, functions=functions),
        hfusion.DeinterleaveOp: composite_ops.convert_deinterleave,
        hfusion.FlipOp: composite_ops.convert_flip,
        hfusion.GatherMaskOp: composite_ops.convert_gather_mask,
        hfusion.HistogramOp: composite_ops.convert_histogram,
        hfusion.InterleaveOp: composite_ops.convert_interleave,
        tensor.ConcatOp: assembly.convert_concat,
        tensor.FromElementsOp: assembly.convert_from_elements,
        tensor.InsertOp: assembly.convert_insert,
        tensor.PadOp: partial(assembly.convert_pad, functions=functions),
        tensor.SplatOp: _splat,
    }

    def convert(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
        if isinstance(op, BarrierOp):
            return ()  # kernels run in order anyway
        rule = look_up(rules, op)
        if rule is None or not op.results:
            return None
        if not is_tensor(op.results[0].type) and not isinstance(op, affine.AffineOp | TwoResultOp):
            return None
        if _is_only_a_shape(op) or not checker.accepts(op):
            return None
        return rule(op, builder)

    rewrite(block, convert)


def _is_only_a_shape(op: Operation) -> bool:
    if not isinstance(op, arith.ConstantOp | tensor.FromElementsOp):
        return False
    uses = op.results[0].uses
    return bool(uses) and all(isinstance(u.operation, tensor.ReshapeOp) and u.index for u in uses)


def _elementwise(op: ElementwiseOp, builder: Rewriter) -> list[SSAValue] | None:
    if isinstance(op, ConversionOp) and scalar_type(op.results[0].type) == INDEX:
        return None  # no named op casts to index
    model = op.init or op.ins[-1]
    emit = TensorEmitter(builder, builder.sizes(model))
    init = op.init or emit.init(scalar_type(op.results[0].type))
    return [emit.into(op.expand(emit, op.ins), init)]


def _pair(op: TwoResultOp, builder: Rewriter) -> list[SSAValue] | None:
    if scalar_type((first := op.operands[0]).type) == INDEX:
        return None
    if not is_tensor(first.type):
        return op.expand(ScalarEmitter(builder.add), op.operands)
    emit = TensorEmitter(builder, builder.sizes(first))
    return op.expand(emit, op.operands)


def _constant(op: arith.ConstantOp, builder: Rewriter) -> list[SSAValue] | None:
    if op.array.ndim:
        return None
    element = scalar_type(op.results[0].type)
    value = builder.constant(op.array, element)
    return [builder.add(linalg.FillOp(value, builder.empty(builder.sizes(op.results[0]), element)))]


def _splat(op: tensor.SplatOp, builder: Rewriter) -> list[SSAValue]:
    return [builder.add(linalg.FillOp(op.scalar, builder.empty(op.sizes, op.scalar.type)))]


def _alloc_tensor(op: bufferization.AllocTensorOp, builder: Rewriter) -> list[SSAValue]:
    empty = builder.empty(
        builder.sizes(op.copy) if op.copy else op.sizes, scalar_type(op.result.type)
    )
    return [builder.add(hfusion.LoadOp(op.copy, empty)) if op.copy else empty]


def _materialize(op: bufferization.MaterializeInDestinationOp, builder: Rewriter) -> list[SSAValue]:
    return [builder.add(hfusion.LoadOp(op.source, op.dest))]
