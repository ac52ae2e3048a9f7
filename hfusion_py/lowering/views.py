"""For each op: where it reads its operands, given where its result is read."""

from collections.abc import Callable, Sequence
from typing import Any

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import bufferization, hfusion, linalg, tensor
from hfusion_py.dialect.layouts import strided_layout, strides_at
from hfusion_py.lowering.access import Access, Affine, Axis, Digit, flatten, over, regroup
from hfusion_py.lowering.kinds import RESHAPES, data_operands
from hfusion_py.lowering.shapes import Shapes


def operand_accesses(op: Operation, access: Access, shapes: Shapes) -> list[Access]:
    """One access for each of `data_operands(op)`. Raises `Unprovable`."""
    if (rule := _SOURCE_ACCESS.get(type(op))) is not None:
        return [rule(op, access, shapes)]
    if isinstance(op, hfusion.ArangeOp):
        counted(op, access, shapes)
    return [access if shapes.written(value) else () for value in data_operands(op)]


def counted(op: hfusion.ArangeOp, access: Access, shapes: Shapes) -> Affine:
    """The values of an arange."""
    total = Affine(0 if op.offset is None else shapes.index(op.offset))
    for stride, digits in zip(op.strides, _coordinates(op, access, shapes), strict=False):
        total = total.plus(flatten(digits).scaled(shapes.index(stride)))
    return total


def reduced_source(
    op: linalg.ReduceOp, access: Access, axes: Sequence[Axis], shapes: Shapes
) -> Access:
    """Where a reduction reads its input, if `axes` walk the dimensions that it reduces."""
    source = shapes.of(op.ins[0])
    sizes = [source[dim] for dim in op.dimensions]
    if 0 in sizes:
        walked = [over([axis]) for axis in axes]
        reduced = iter([() if size == 1 else walked.pop(0) for size in sizes])
    else:
        reduced = iter(regroup(over(axes), sizes))
    kept = iter(_coordinates(op, access, shapes))
    return _joined([next(reduced if dim in op.dimensions else kept) for dim in range(len(source))])


def inserted_at(op: tensor.InsertSliceOp, access: Access, shapes: Shapes) -> Access:
    """Where in the destination the source's elements go."""
    return _window(op, regroup(access, shapes.of(op.source)), shapes, shapes.of(op.dest))


def addressed(memory: SSAValue, access: Access, shapes: Shapes) -> Access:
    """Where these elements lie in a memref's layout."""
    if (declared := strided_layout(memory.type)) is None:
        return access
    shape, index, span = shapes.of(memory), Affine(), 1
    for size, stride, digits in zip(
        shape, strides_at(declared, shape), regroup(access, shape), strict=True
    ):
        index, span = index.plus(flatten(digits).scaled(stride)), span + stride * (size - 1)
    return (Digit(span, index),)


def _coordinates(op: Operation, access: Access, shapes: Shapes) -> list[Access]:
    return regroup(access, shapes.of(op.results[0]))


def _joined(groups: Sequence[Access]) -> Access:
    return tuple(digit for group in groups for digit in group)


def _broadcast(op: linalg.BroadcastOp, access: Access, shapes: Shapes) -> Access:
    if shapes.count(op.source) == 1:
        return ()
    groups = _coordinates(op, access, shapes)
    return _joined([group for dim, group in enumerate(groups) if dim not in op.dimensions])


def _transpose(op: linalg.TransposeOp, access: Access, shapes: Shapes) -> Access:
    groups = dict(zip(op.permutation, _coordinates(op, access, shapes), strict=True))
    return _joined([groups[dim] for dim in range(len(groups))])


def _window(
    op: tensor.ExtractSliceOp | tensor.InsertSliceOp,
    coordinates: Sequence[Access],
    shapes: Shapes,
    whole: Sequence[Any],
) -> Access:
    inner, dropped = iter(coordinates), op.dropped_dims
    groups: list[Access] = []
    for dim, (offset, size, stride) in enumerate(
        zip(op.offsets, op.sizes, op.strides, strict=True)
    ):
        digits = () if dim in dropped else next(inner)
        start, step = shapes.index(offset), shapes.index(stride)
        if (start, shapes.index(size), step) != (0, whole[dim], 1):
            digits = (Digit(whole[dim], flatten(digits).scaled(step, plus=start)),)
        groups.append(digits)
    return _joined(groups)


def _slice(op: tensor.ExtractSliceOp, access: Access, shapes: Shapes) -> Access:
    return _window(op, _coordinates(op, access, shapes), shapes, shapes.of(op.source))


def _extract(op: tensor.ExtractOp, _: Access, shapes: Shapes) -> Access:
    places = zip(shapes.of(op.source), op.indices, strict=True)
    return tuple(Digit(size, Affine(shapes.index(index))) for size, index in places)


_SOURCE_ACCESS: dict[type[Operation], Callable[[Any, Access, Shapes], Access]] = {
    bufferization.ToTensorOp: lambda op, access, shapes: addressed(op.source, access, shapes),
    linalg.BroadcastOp: _broadcast,
    linalg.TransposeOp: _transpose,
    tensor.ExtractOp: _extract,
    tensor.ExtractSliceOp: _slice,
    **dict.fromkeys(RESHAPES, lambda op, access, shapes: access),
}
