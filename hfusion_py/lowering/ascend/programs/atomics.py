"""Expands each atomic that the DMA lacks into a load and a store, which one core must run."""

from collections.abc import Sequence
from functools import partial, reduce
from itertools import pairwise
from math import prod

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, Region, SSAValue

from hfusion_py.analysis.control import is_kernel
from hfusion_py.dialect import tile
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.types import INDEX, element_of, is_shaped
from hfusion_py.dialect.upstream import arith, cf, scf, tensor
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.errors import warn_at
from hfusion_py.lowering.ascend.programs.boxes import Axis, box_of, static_shape
from hfusion_py.lowering.ascend.steps import ATOMIC_KINDS
from hfusion_py.passes.rewrite import Rewriter, Rule, rewrite
from hfusion_py.passes.tensorize.emitter import TensorEmitter
from hfusion_py.targets import AscendTarget

ONE_CORE = "ascend.one_core"
"""The attribute of a program whose grid runs in order, on one core."""
_OVERLAPS = "the lanes of this atomic may share an address, which Ascend's DMA cannot order"


def expand_atomic(
    function: FuncOp, target: AscendTarget, op: Operation, builder: Rewriter
) -> Sequence[SSAValue] | None:
    if not isinstance(op, tile.AtomicOp):
        return None
    element, value, name = element_of(op.memory.type), op.value, op.function
    emit = TensorEmitter(builder, static_shape(value, op))
    gives_old = bool(op.result and op.result.first_use)
    # `maxnumf` and `minnumf` are not the DMA's, which would keep a NaN that is in memory.
    has_dma = (
        ATOMIC_KINDS.get(op.fun.data) in target.atomic_kinds and element.name in target.atomics
    )
    if has_dma and not gives_old and not op.expected:
        update = builder.insert(tile.AtomicOp(op.fun.data, value, op.memory, op.indices, op.mask))
        tile.set_speculative(update, tile.is_speculative(op))
        return [op.other] if op.other else []
    what = "whose old value is used" if has_dma else f"{op.fun.data} on {element}"
    if is_kernel(function) and ONE_CORE not in function.attributes:
        function.attributes[ONE_CORE] = UnitAttr()
        message = (
            f"{target.name}'s DMA cannot do an atomic {what}, so one core runs all the programs"
        )
        warn_at(location_of(op), message)
    if op.indices and prod(shape := static_shape(op.indices, op)) > 1:
        return _lane_by_lane(op, shape, builder, partial(expand_atomic, function, target))
    axes = [] if op.indices else box_of(op.memory, static_shape(value, op), op).axes
    _require_apart([axis for axis in axes if axis.extent > 1], builder)
    old = builder.insert(tile.LoadOp(op.memory, value.type, op.indices, None, op.mask))
    value = emit.apply(name, old.result, value) if name else value
    if op.expected:
        value = emit.apply("select", emit.apply("veq", old.result, op.expected), value, old.result)
    new = builder.insert(tile.StoreOp(value, op.memory, op.indices, op.mask))
    for access in old, new:
        tile.set_speculative(access, tile.is_speculative(op))
    if not op.other:
        return []
    tests = [
        emit.apply("vlt", emit.indices(n), builder.index(axis.count))
        for n, axis in enumerate(axes)
        if axis.count != axis.extent
    ] + [*filter(None, [op.mask])]
    if not tests:
        return [old.result]
    return [emit.apply("select", reduce(partial(emit.apply, "vand"), tests), old.result, op.other)]


def _lane_by_lane(
    op: tile.AtomicOp, shape: list[int], builder: Rewriter, expand: Rule
) -> list[SSAValue]:
    """Indices may repeat, so each lane must see what those before it stored."""
    carried = [builder.flattened(op.other)] if op.other else []
    body = builder.nested([INDEX, *(value.type for value in carried)])
    lane, *olds = body.block.args

    def own(value: SSAValue | None) -> SSAValue | None:
        if value is None or not is_shaped(value.type):
            return value
        return body.add(tensor.ExtractSliceOp(builder.flattened(value), [lane], [1], [1]))

    value, *rest = map(own, (op.value, op.indices, op.mask, op.expected, op.other))
    assert value is not None
    atomic = body.insert(tile.AtomicOp(op.fun.data, value, op.memory, *rest))
    tile.set_speculative(atomic, tile.is_speculative(op))
    inserts = (tensor.InsertSliceOp(atomic.results[0], old, [lane], [1], [1]) for old in olds)
    body.insert(scf.YieldOp(*map(body.add, inserts)))
    lower, upper, step = map(builder.index, (0, prod(shape), 1))
    loop = builder.insert(scf.ForOp(lower, upper, step, carried, Region(body.block)))
    rewrite(body.block, expand)
    return [builder.unflattened(result, shape) for result in loop.results]


def _require_apart(axes: list[Axis], builder: Rewriter) -> None:
    """Asserts that each axis steps over all that those inside it reach."""
    if all(isinstance(axis.stride, int) for axis in axes):
        axes = sorted(axes, key=lambda axis: known([axis.stride])[0] or 0, reverse=True)
    for outer, inner in pairwise([*axes, Axis(1, 1, 1)]):
        reach = builder.compute("mul", inner.stride, inner.count)
        if not (isinstance(outer.stride, int) and isinstance(reach, int) and outer.stride >= reach):
            tests = (outer.stride, reach, "sge"), (outer.count, 1, "sle")
            holds = (
                builder.add(arith.CmpiOp(builder.index(a), builder.index(b), how))
                for a, b, how in tests
            )
            builder.insert(cf.AssertOp(builder.add(arith.OrIOp(*holds)), _OVERLAPS))
