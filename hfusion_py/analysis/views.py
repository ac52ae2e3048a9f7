"""Maps an access to an op's result back to accesses to its operands, or raises `Unprovable`."""

from collections.abc import Sequence

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.access import (
    Access,
    Affine,
    Axis,
    Digit,
    IndirectAxis,
    flatten,
    over,
    regroup,
)
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import TYPICAL_SIZE, Size
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.interfaces import Coordinate, TensorOp
from hfusion_py.dialect.layouts import strided_layout, strides_at
from hfusion_py.dialect.types import shape_of
from hfusion_py.dialect.upstream import linalg, tensor


def operand_accesses(op: TensorOp, access: Access, shapes: Shapes) -> list[Access]:
    """One access for each of the op's data operands."""
    if (coordinates := op.coordinates) is not None:
        return [_through(coordinates, access, op.results[0], op.operands[0], shapes)]
    if isinstance(op, hfusion.ViewOp):
        return [_viewed(op, access, shapes)]
    if isinstance(op, hfusion.ArangeOp):
        counted(op, access, shapes)
    return [addressed(v, access, shapes) if shapes.shape(v) else () for v in op.data_operands]


def inserted_at(op: tensor.InsertSliceOp, access: Access, shapes: Shapes) -> Access:
    """Where in the destination the source's elements go."""
    return _through(op.coordinates, access, op.source, op.dest, shapes)


def _through(
    coordinates: Sequence[Coordinate],
    access: Access,
    part: SSAValue,
    whole: SSAValue,
    shapes: Shapes,
) -> Access:
    """Maps an access to `part`, a slice, transpose or broadcast of `whole`, to one to `whole`."""
    if shapes.count(whole) == 1:
        return ()
    sizes = shapes.of(part)
    groups, digits = regroup(access, sizes), list[Digit]()
    for (dim, offset, stride), extent in zip(coordinates, shapes.of(whole), strict=True):
        own, size = ((), 1) if dim is None else (groups[dim], sizes[dim])
        start, step = shapes.solved(offset), shapes.solved(stride)
        if (start, size, step) != (0, extent, 1):
            own = (Digit(extent, flatten(own).scaled(step, plus=start)),)
        digits += own
    return tuple(digits)


def _viewed(op: hfusion.ViewOp, access: Access, shapes: Shapes) -> Access:
    """A coordinate that several dimensions move is a window: the longest slides it."""
    sizes, digits = shapes.of(op.result), list[Digit]()
    groups, lengths = regroup(access, sizes), [n if type(n) is int else TYPICAL_SIZE for n in sizes]
    for offset, row, extent in zip(op.offsets, op.strides, shapes.of(op.source), strict=True):
        at = Affine(shapes.solved(offset))
        steps = {dim: shapes.solved(n) for dim, n in enumerate(row) if n != 0 and sizes[dim] != 1}
        if [(at.offset, sizes[dim], step) for dim, step in steps.items()] == [(0, extent, 1)]:
            digits += groups[min(steps)]
            continue
        parts = {dim: flatten(groups[dim]) for dim in sorted(steps, key=lambda d: -lengths[d])}
        sliding, *taps = [index.axes for index in parts.values() if index.terms] or [[]]
        for axis in (axis for axes in taps for axis in axes):
            axis.slid_by = axis.slid_by or sliding[-1]
        for dim, step in steps.items():
            at = at.plus(parts[dim].scaled(step))
        digits += [Digit(extent, at)] * (extent != 1)
    return tuple(digits)


def counted(op: hfusion.ArangeOp, access: Access, shapes: Shapes) -> Affine:
    """The values of an arange."""
    total = Affine(0 if op.offset is None else shapes.solved(op.offset))
    for stride, digits in zip(op.strides, regroup(access, shapes.of(op.results[0])), strict=False):
        total = total.plus(flatten(digits).scaled(shapes.solved(stride)))
    return total


def reduced_dims(op: Operation) -> Sequence[int]:
    """The dimensions of its first operand along which an op combines or orders elements."""
    if isinstance(op, linalg.ReduceOp):
        return op.dimensions
    if isinstance(op, hfusion.ScanOp | hfusion.ArgReduceOp):
        return [op.dim]
    return [len(shape_of(op.operands[0].type)) - 1]


def reduced_source(op: Operation, access: Access, along: Access, shapes: Shapes) -> Access:
    """Where a reduction reads its input, if `along` walks the dimensions that it reduces."""
    source, dimensions = shapes.of(op.operands[0]), reduced_dims(op)
    sizes = [source[dim] for dim in dimensions]
    if 0 in sizes:
        walked: list[Access] = [(digit,) for digit in along]
        reduced = iter([walked.pop(0) if size != 1 else () for size in sizes])
    else:
        reduced = iter(regroup(along, sizes))
    kept = iter(regroup(access, shapes.of(op.results[0])))
    groups = [next(reduced if dim in dimensions else kept) for dim in range(len(source))]
    return tuple(digit for group in groups for digit in group)


def with_coordinate(access: Access, shape: Sequence[Size], dim: int, axis: Axis) -> Access:
    """`access`, with `axis` in place of one coordinate."""
    groups = regroup(access, shape)
    groups[dim] = over([axis])
    return tuple(digit for group in groups for digit in group)


def inserted_from(
    op: tensor.InsertSliceOp, access: Access, shapes: Shapes
) -> tuple[Access, list[IndirectAxis]]:
    """Maps an access to an insert's result to its source, with the windows that mask it."""
    whole, part = shapes.of(op.dest), shapes.of(op.source)
    digits, windows = list[Digit](), list[IndirectAxis]()
    for (dim, offset, _), own, extent in zip(
        op.coordinates, regroup(access, whole), whole, strict=True
    ):
        start, size = shapes.solved(offset), 1 if dim is None else part[dim]
        if (start, size) != (0, extent):
            windows.append(IndirectAxis(size, window=flatten(own).scaled(1, plus=0 - start)))
            own = over(windows[-1:])
        digits += own
    return tuple(digit for digit in digits if digit.extent != 1), windows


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
