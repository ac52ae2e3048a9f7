"""`hfusion-fit-programs`: rewrites a program's accesses as those that Ascend's DMA can make."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce
from math import inf, isnan, prod

from xdsl.dialects.builtin import ModuleOp, UnitAttr
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from hfusion_py.analysis.control import (
    PROGRAM,
    blocks_under,
    is_imperative,
    is_kernel,
    ops_under,
    root_of,
)
from hfusion_py.analysis.producers import splat_of
from hfusion_py.dialect import hfusion, tile
from hfusion_py.dialect.base.elementwise import ElementwiseOp, function_of
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.ops_by_function import reduce_op
from hfusion_py.dialect.types import (
    INDEX,
    element_of,
    is_shaped,
    is_tensor,
    scalar_type,
    shape_of,
    tensor_type,
)
from hfusion_py.dialect.upstream import cf, linalg, memref, scf, tensor
from hfusion_py.dialect.upstream.arith_casts import IndexCastOp
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.upstream.linalg_matmuls import ContractionOp
from hfusion_py.lowering.ascend.programs.atomics import expand_atomic
from hfusion_py.lowering.ascend.programs.boxes import Axis, Box, box_of, folded, static_shape
from hfusion_py.lowering.ascend.programs.scalars import lift, sink_extracts
from hfusion_py.lowering.host import LowerHostPass
from hfusion_py.numerics.counts import round_up
from hfusion_py.numerics.elements import I1, I32, I64
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.checks import CheckSupportPass
from hfusion_py.passes.convert.assertions import assert_everywhere
from hfusion_py.passes.modules import functions_of, target_of
from hfusion_py.passes.rewrite import Rewriter, Rule, replace, rewrite
from hfusion_py.passes.tensorize.emitter import TensorEmitter
from hfusion_py.targets import AscendTarget

_MOST_SPREAD = 1024
"""The most elements that a load or a store may give a block of UB each."""
_IGNORING_NAN = {"maxnumf": ("maxf", -inf), "minnumf": ("minf", inf)}
"""The function that propagates NaN instead, and the value that NaN can then be replaced by."""


@dataclass(frozen=True)
class FitProgramsPass(Pass):
    """Mark the functions with loops or views as programs, and fit their accesses to the DMA.

    The DMA moves runs of adjacent elements, and starts each on a block of UB. Any other tile is
    moved as a padded or transposed one, and the kernels beside it rearrange that:

                                              %p = tile.load %view -> tensor<8x16xf32>
        %t = tile.load %view            ==>   %t = tensor.extract_slice %p[0, 0] [8, 10] [1, 1]
               -> tensor<8x10xf32>

    Indices become i32, a mask like `offsets < n` on them a count of lanes, and an atomic that the
    DMA lacks a load and a store. Scalar ops that the scalar unit lacks become ops on tensors.
    """

    name = "hfusion-fit-programs"
    LEVEL, NEEDS = Level.TENSOR, (CheckSupportPass,)

    def applies_to(self, module: ModuleOp) -> bool:
        is_ascend = isinstance(target_of(module), AscendTarget)
        return is_ascend and any(map(is_imperative, functions_of(module)))

    def run(self, module: ModuleOp) -> None:
        target = target_of(module)
        functions = filter(is_imperative, functions_of(module))
        for function in [one for one in functions if PROGRAM not in one.attributes]:
            assert isinstance(target, AscendTarget)
            function.attributes[PROGRAM] = UnitAttr()
            _rewrite_all(function, _expand)
            LowerHostPass().run(module)
            _rewrite_all(function, partial(expand_atomic, function, target))
            for op in list(ops_under(function.body.block)):
                if isinstance(op, tile.AccessOp):
                    _fit(op)
            for block in blocks_under(function.body.block):
                sink_extracts(block)
                rewrite(block, _place_values)
            erase_dead(function.body.block)


def _rewrite_all(function: FuncOp, rule: Rule) -> None:
    for block in blocks_under(function.body.block):
        rewrite(block, rule)


def _expand(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    """Leaves loads and stores of tensors as the only ops on memory."""
    match op:
        case ContractionOp():
            message = f"'{op.name}' needs the cube unit, and only vector kernels are emitted"
            raise error_at(op, message, "the CPU backends run it")
        case hfusion.AssertOp() if is_tensor(op.condition.type):
            emit = TensorEmitter(builder, builder.sizes(op.condition))
            holds = emit.cast(op.condition, I1, CastRule())
            assert_everywhere(cf.AssertOp(holds, op.msg.data), holds, emit)
            return ()
        case linalg.ReduceOp() if op.combiner in _IGNORING_NAN and len(op.results) == 1:
            # `tl.max` starts from -inf, so a row of NaNs needs no second reduction to find it.
            if (start := splat_of(op.inits[0])) is not None and not isnan(start):
                (strict, neutral), (x,) = _IGNORING_NAN[op.combiner], op.ins
                emit = TensorEmitter(builder, builder.sizes(x))
                other = emit.constant(neutral, element_of(x.type))
                x = emit.apply("select", emit.apply("veq", x, x), x, other)
                return [builder.add(reduce_op(strict, x, op.inits[0], op.dimensions))]
        case tensor.ReshapeOp() if op.sizes is None:
            sizes = static_shape(op.result, op)
            if prod(sizes) == prod(static_shape(op.source, op)):
                return [builder.unflattened(builder.flattened(op.source), sizes)]
        case memref.CopyOp():
            type = tensor_type(_most_lanes(op, op.source, op.dest), scalar_type(op.source.type))
            load = builder.insert(tile.LoadOp(op.source, type))
            for access in load, builder.insert(tile.StoreOp(load.result, op.dest)):
                tile.set_speculative(access, tile.is_speculative(op))
            return ()
        case memref.AllocOp():
            emit = TensorEmitter(builder, static_shape(op.result, op))
            new = builder.insert(op.clone()).result
            if not _is_overwritten(op):  # It lies in the workspace, which holds anything.
                zero = emit.constant(0, element_of(new.type))
                builder.insert(tile.StoreOp(emit.whole(zero), new))
            return [new]
        case tile.WriteOp() if not is_shaped(op.value.type):
            emit = TensorEmitter(builder, _most_lanes(op, op.indices or op.memory))
            op.operands[0] = emit.whole(op.value)
        case tile.LoadOp() if None in shape_of(op.result.type):
            static_shape(op.result, op)
    return None


def _is_overwritten(alloc: memref.AllocOp) -> bool:
    op = alloc.next_op
    while op is not None and not any(alloc.result in inner.operands for inner in op.walk()):
        op = op.next_op
    return isinstance(op, tile.StoreOp) and not (op.indices or op.mask)


def _most_lanes(user: Operation, *views: SSAValue) -> list[int]:
    """The sizes of a tile that holds the lanes of these views, which have equal shapes."""
    bounds = [min(each) for each in zip(*map(_bounds, views), strict=True)]
    if inf in bounds:
        static_shape(views[0], user)
    return list(map(int, bounds))


def _bounds(view: SSAValue) -> list[float]:
    op, shape = view.owner, shape_of(view.type)
    bounds = [inf if size is None else size for size in shape]
    if isinstance(op, memref.SubviewOp | memref.ReinterpretCastOp):
        is_part = isinstance(op, memref.SubviewOp)
        whole = _bounds(root_of(view))
        around = _bounds(op.source) if is_part else [prod(whole)] * len(shape)
        dropped = op.dropped_dims if isinstance(op, memref.SubviewOp) else ()
        own = [min(_most(size), most) for size, most in zip(op.sizes, around, strict=True)]
        return list(map(min, bounds, (n for axis, n in enumerate(own) if axis not in dropped)))
    return bounds


def _most(index: Mixed, depth: int = 6) -> float:
    """An upper bound, such as 64 for `min(n, 64)`."""
    if isinstance(index := folded(index), int):
        return index
    op = index.owner
    if depth and isinstance(op, ElementwiseOp):
        function, bounds = function_of(op), [_most(x, depth - 1) for x in op.ins[-2:]]
        if function in ("min_signed", "max_signed", "select"):
            return min(bounds) if function == "min_signed" else max(bounds)
    return inf


def _fit(op: tile.AccessOp) -> None:
    value = op.value if isinstance(op, tile.WriteOp) else op.results[0]
    if not is_shaped(value.type):
        return
    shape, builder = static_shape(value, op), Rewriter.ahead_of(op)
    for other in filter(None, (op.indices, op.mask)):
        if is_shaped(other.type) and static_shape(other, op) != shape:
            raise error_at(op, f"on Ascend, {other.type} must have the shape of {value.type}")
    if op.indices:
        _fit_indices(op, op.indices, TensorEmitter(builder, shape))
    elif 0 not in shape and not (op.mask and is_shaped(op.mask.type)):
        box = box_of(op.memory, shape, op).merged()
        if not box.suits_dma:
            _stage(op, box, shape, builder)


def _replace(
    op: tile.AccessOp,
    builder: Rewriter,
    lanes: tuple[SSAValue, SSAValue | None, SSAValue | None],
    value: SSAValue | Attribute,
    padding: SSAValue | None = None,
) -> Operation:
    """A copy of the access with another memref, indices and mask, and another value or type."""
    memory, indices, mask = lanes
    new: Operation
    if isinstance(value, Attribute):
        new = tile.LoadOp(memory, value, indices, padding, mask)
    elif isinstance(op, tile.AtomicOp):
        new = tile.AtomicOp(op.fun.data, value, memory, indices, mask)
    else:
        new = tile.StoreOp(value, memory, indices, mask)
    tile.set_speculative(new, tile.is_speculative(op))
    return builder.insert(new)


def _stage(op: tile.AccessOp, box: Box, shape: list[int], builder: Rewriter) -> None:
    """Moves a tile whose last axis is the one with adjacent elements, padded to whole blocks."""
    axes, extents, order = box.axes, box.extents, list(range(len(box.axes)))
    runs = [n for n in order if axes[n].stride == 1 and axes[n].extent > 1]
    if runs:
        order.append(order.pop(runs[-1]))
    elif prod(extents) > _MOST_SPREAD:
        return
    axes = [axes[n] for n in order] + [Axis(1, 1, 1)] * (not runs)
    sizes = [builder.compute("mul", axis.count, axis.factor) for axis in axes]
    strides, inner = [axis.stride for axis in axes], [axis.extent for axis in axes]
    padded = [*inner[:-1], round_up(inner[-1], box.block_lanes)]
    element = scalar_type(box.root.type)
    view = builder.strided_view(box.root, box.offset, sizes, strides)
    lanes, window = (view, None, op.mask), ([0] * len(axes), inner, [1] * len(axes))
    value: SSAValue
    if isinstance(op, tile.LoadOp):
        value = _replace(op, builder, lanes, tensor_type(padded, element), op.padding).results[0]
        value = builder.add(tensor.ExtractSliceOp(value, *window)) if padded != inner else value
        if runs:
            value = builder.transposed(value, list(map(order.index, range(len(order)))))
        replace(op, [builder.reshaped(value, shape)])
        return
    assert isinstance(op, tile.WriteOp)
    value = builder.transposed(builder.reshaped(op.value, extents), order)
    emit = TensorEmitter(builder, padded)
    if not runs:
        value = emit.spread(value, order)
    elif padded != inner:
        zeros = emit.whole(emit.constant(0, element_of(element)))
        value = builder.add(tensor.InsertSliceOp(value, zeros, *window))
    _replace(op, builder, lanes, value)
    replace(op, [])


def _fit_indices(op: tile.AccessOp, indices: SSAValue, emit: TensorEmitter) -> None:
    builder, mask = emit.builder, op.mask
    padding = op.padding if isinstance(op, tile.LoadOp) else None
    if element_of(indices.type) != I32:  # No array that is indexed is as long as an i32 counts.
        indices = emit.cast(indices, I32, CastRule(saturate=True))
    if mask and is_kernel(op) and (count := _lanes_on(mask, builder)):
        indices, mask = builder.add(tile.LeadingOp(indices, count)), None
        user = op.results[0].get_user_of_unique_use() if op.results else None
        if isinstance(user, ElementwiseOp) and function_of(user) == "select":
            other = splat_of(user.ins[2])
            if tuple(user.ins[:2]) == (op.mask, op.results[0]) and other is not None:
                padding = builder.constant(other, scalar_type(op.memory.type))
                replace(user, op.results)
    elif mask and isinstance(op, tile.LoadOp):
        indices = emit.apply("select", mask, indices, emit.constant(0, I32))
    value = op.value if isinstance(op, tile.WriteOp) else op.results[0].type
    replace(op, _replace(op, builder, (op.memory, indices, mask), value, padding).results)


def _lanes_on(mask: SSAValue, builder: Rewriter) -> SSAValue | None:
    """For a mask `start + arange < n`, the count `n - start`. Triton's offsets do not wrap."""
    op = mask.owner
    if len(shape_of(mask.type)) != 1 or not isinstance(op, ElementwiseOp):
        return None
    if function_of(op) != "vlt" or not element_of(op.ins[0].type).is_int:
        return None
    line, terms = op.ins[0], [_scalar_in(op.ins[1])]
    while isinstance(op := line.owner, ElementwiseOp) and element_of(line.type) in (I32, I64):
        if isinstance(op, hfusion.CastOp) and element_of(op.ins[0].type) in (I32, I64):
            line = op.ins[0]
            if op.rule.from_unsigned or op.rule.saturate:
                return None
        elif function_of(op) == "add":
            line, start = sorted(op.ins, key=lambda x: _scalar_in(x) is not None)
            terms.append(_scalar_in(start))
        else:
            return None
    is_range = isinstance(op, hfusion.ArangeOp) and [*map(folded, op.strides)] == [1]
    if not is_range or None in terms or element_of(line.type) not in (I32, I64):
        return None
    assert isinstance(op, hfusion.ArangeOp)
    numbers = filter(None, [*terms, op.offset])
    wide = [x if x.type == INDEX else builder.add(IndexCastOp(x, INDEX)) for x in numbers]
    return reduce(lambda a, b: builder.index(builder.compute("sub", a, b)), wide)


def _scalar_in(value: SSAValue) -> SSAValue | None:
    """The integer that all lanes hold."""
    if isinstance(value.owner, linalg.FillOp):
        (scalar,) = value.owner.ins
        value = scalar if scalar.type == scalar_type(value.type) else value
    return None if is_shaped(value.type) else value


def _place_values(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    """Inserts the copies that allocation needs, and lifts scalar ops to the vector unit.

    A tensor that is stored as it was loaded is copied, so that each DMA has its own queue. So is
    a block argument that is yielded: in `yield %b, %a`, assigning `%a` would clobber a source.
    """
    for number, value in enumerate(op.operands):
        is_stored = isinstance(op, tile.WriteOp) and not number
        is_swapped = isinstance(op, scf.YieldOp) and isinstance(value, BlockArgument)
        if is_tensor(value.type) and (
            is_swapped or (is_stored and isinstance(value.owner, tile.LoadOp))
        ):
            emit = TensorEmitter(builder, builder.sizes(value))
            op.operands[number] = emit.copy(value, emit.init(scalar_type(value.type)))
    return lift(op, builder) if isinstance(op, ElementwiseOp) and op.results else None
