"""`vec-lower-host`: reduces the host function to the few ops that every backend translates.

`dialect/vec/host.py` lists them. Python, LLVM and C++ then need not each know how views compose,
or what a view requires of its source.

    %row = memref.subview %m[%i, 0] [1, 8] [1, 1]       vec.check inside [%i, 1, 1, 4] "..."
        : memref<4x8xf32> to memref<8xf32, ...>    ==>  %0 = arith.muli %i, %c8
                                                        %row = memref.reinterpret_cast %m to
                                                          offset: [%0], sizes: [8], strides: [1]

Affine maps become arithmetic, a `dim` gets a constant axis, and a scalar assertion is `cf.assert`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, NamedTuple

from xdsl.dialects.builtin import ModuleOp, i1
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.control import is_kernel
from hfusion_py.dialect import hfusion, vec
from hfusion_py.dialect.dispatch import look_up
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.hfusion.debugging import CHECKED
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.layouts import strided_layout
from hfusion_py.dialect.types import shape_of
from hfusion_py.dialect.upstream import affine, arith, cf, memref
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.upstream.tensor_and_memref import SizeOp
from hfusion_py.dialect.vec.host import RELATIONS
from hfusion_py.passes.base import Level, Pass
from hfusion_py.passes.rewrite import Rewriter, blocks_in, constant_index, rewrite
from hfusion_py.passes.tensorize.bodies import affine_to_arith


@dataclass(frozen=True)
class LowerHostPass(Pass):
    """Reduce the host function to scalars, control flow, allocations, checks and launches."""

    name = "vec-lower-host"
    LEVEL = Level.VEC

    def run(self, module: ModuleOp) -> None:
        changed = [b for b in blocks_in(module) if any(look_up(_RULES, op) for op in b.ops)]
        for block in changed:
            rewrite(block, _lower)
        for block in reversed(changed):  # A view that only other views used is now dead.
            erase_dead(block)


def _lower(op: Operation, builder: Rewriter) -> Sequence[SSAValue] | None:
    return rule(op, builder) if (rule := look_up(_RULES, op)) else None


def _check(builder: Rewriter, relation: str, sizes: Sequence[Mixed], message: str) -> None:
    is_static = all(isinstance(size, int) for size in sizes)
    if not (is_static and RELATIONS[relation].holds(*sizes)):
        builder.insert(vec.CheckOp(relation, sizes, message))


def _compare(builder: Rewriter, a: Mixed, predicate: str, b: Mixed) -> SSAValue:
    return builder.add(arith.CmpiOp(builder.index(a), builder.index(b), predicate))


def _select(builder: Rewriter, condition: SSAValue, a: Mixed, b: Mixed) -> SSAValue:
    return builder.add(arith.SelectOp(condition, builder.index(a), builder.index(b)))


def _sizes(value: SSAValue, builder: Rewriter, dim: type[SizeOp] = memref.DimOp) -> list[Mixed]:
    return [
        builder.add(dim(value, builder.index(axis))) if size is None else size
        for axis, size in enumerate(shape_of(value.type))
    ]


def _dim(op: SizeOp, builder: Rewriter) -> list[SSAValue] | None:
    rank = len(shape_of(op.source.type))
    if constant_index(op.index) in range(rank):
        return None
    _check(builder, "inside", [op.index, 1, 1, rank], f"in '{op.name}', there is no such dimension")
    size: Mixed = 0
    for axis, own in enumerate(_sizes(op.source, builder, type(op))):
        size = _select(builder, _compare(builder, op.index, "eq", axis), own, size)
    return [builder.index(size)]


def _assert(op: hfusion.AssertOp, builder: Rewriter) -> Sequence[SSAValue] | None:
    if op.condition.type == i1:
        builder.insert(cf.AssertOp(op.condition, op.msg.data))
    # An assert marked CHECKED only kept its checking kernel alive through fusion.
    return () if op.condition.type == i1 or CHECKED in op.attributes else None


# Views


class _View(NamedTuple):
    """The operands of a `memref.reinterpret_cast`."""

    buffer: SSAValue
    offset: Mixed
    sizes: Sequence[Mixed]
    strides: Sequence[Mixed]


def _view_of(memory: SSAValue, builder: Rewriter) -> _View:
    op, sizes = memory.owner, _sizes(memory, builder)
    if isinstance(op, memref.ReinterpretCastOp):
        return _View(op.source, op.offsets[0], sizes, op.strides)
    is_argument = not isinstance(op, Operation) and isinstance(op.parent_op(), FuncOp)
    if isinstance(op, memref.AllocOp) or (is_argument and not strided_layout(memory.type)):
        return _View(memory, 0, sizes, _dense_strides(sizes, 1, builder))
    offset, *strides = builder.insert(vec.LayoutOp(memory)).results
    return _View(memory, offset, sizes, strides)


def _product(sizes: Sequence[Mixed], first: Mixed, builder: Rewriter) -> Mixed:
    return reduce(partial(builder.compute, "mul"), sizes, first)


def _dense_strides(sizes: Sequence[Mixed], innermost: Mixed, builder: Rewriter) -> list[Mixed]:
    return [_product(sizes[axis + 1 :], innermost, builder) for axis in range(len(sizes))]


def _subview(op: memref.SubviewOp, source: _View, builder: Rewriter) -> _View:
    offset, sizes, strides = source.offset, [], []
    for axis, (start, size, step) in enumerate(zip(op.offsets, op.sizes, op.strides, strict=True)):
        if not is_kernel(op):  # There a view may leave its source, as masked lanes do.
            message = f"in '{op.name}', the slice is out of bounds in dimension {axis}"
            _check(builder, "inside", [start, size, step, source.sizes[axis]], message)
        if start != 0:
            skipped = builder.compute("mul", start, source.strides[axis])
            offset = builder.compute("add", offset, skipped)
        if axis not in op.dropped_dims:
            sizes.append(size)
            strides.append(builder.compute("mul", step, source.strides[axis]))
    return _View(source.buffer, offset, sizes, strides)


def _expand(op: memref.ExpandShapeOp, source: _View, builder: Rewriter) -> _View:
    strides: list[Mixed] = []
    for axis, group in enumerate(op.groups):
        sizes = [op.sizes[inner] for inner in group]
        for size in sizes:
            _check(builder, "nonnegative", [size], f"in '{op.name}', a size is negative")
        message = f"in '{op.name}', the new sizes do not multiply to that of dimension {axis}"
        _check(builder, "equal", [_product(sizes, 1, builder), source.sizes[axis]], message)
        strides += _dense_strides(sizes, source.strides[axis], builder)
    return source._replace(sizes=op.sizes, strides=strides or [1] * len(op.sizes))


def _collapse(op: memref.CollapseShapeOp, source: _View, builder: Rewriter) -> _View:
    """Axes merge from the innermost outwards. The stride of an axis of size 1 means nothing."""
    sizes, strides, index = [], [], builder.shapes.index
    for *outer, last in op.groups:
        size, stride = source.sizes[last], source.strides[last]
        for axis in reversed(outer):
            count, step = source.sizes[axis], source.strides[axis]
            if count != 1 and index(step) != index(stride) * index(size):
                _require_contiguous(source, axis, size, stride, builder)
                stride = _select(builder, _compare(builder, size, "eq", 1), step, stride)
            size = builder.compute("mul", count, size)
        sizes.append(size)
        strides.append(stride)
    return source._replace(sizes=sizes, strides=strides)


def _require_contiguous(
    view: _View, axis: int, size: Mixed, stride: Mixed, builder: Rewriter
) -> None:
    """Asserts that `axis` has stride `size * stride`, unless a size of 0 or 1 makes that moot."""
    steps = [builder.compute("sub", count, 1) for count in (view.sizes[axis], size)]
    fewest = reduce(partial(builder.compute, "min_signed"), [*steps, *view.sizes])
    follows = _compare(builder, view.strides[axis], "eq", builder.compute("mul", stride, size))
    holds = builder.add(arith.OrIOp(follows, _compare(builder, fewest, "sle", 0)))
    builder.insert(cf.AssertOp(holds, f"dimensions {axis} and {axis + 1} are not contiguous"))


def _flatten(
    rule: Callable[[Any, _View, Rewriter], _View], op: Operation, builder: Rewriter
) -> list[SSAValue]:
    buffer, offset, sizes, strides = rule(op, _view_of(op.operands[0], builder), builder)
    cast = memref.ReinterpretCastOp(buffer, [offset], sizes, strides, op.results[0].type)
    return [builder.insert(cast).result]


_RULES: dict[type[Operation], Callable[[Any, Rewriter], Sequence[SSAValue] | None]] = {
    SizeOp: _dim,
    affine.AffineOp: lambda op, builder: [affine_to_arith(op, op.arguments, builder)],
    hfusion.AssertOp: _assert,
    memref.CastOp: partial(_flatten, lambda op, source, builder: source),
    memref.CollapseShapeOp: partial(_flatten, _collapse),
    memref.ExpandShapeOp: partial(_flatten, _expand),
    memref.MemorySpaceCastOp: partial(_flatten, lambda op, source, builder: source),
    memref.SubviewOp: partial(_flatten, _subview),
}
