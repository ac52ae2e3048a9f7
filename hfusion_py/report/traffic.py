"""The bytes that pass through main memory. Dynamic sizes stay symbolic."""

from collections.abc import Callable, Iterable

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.concats import is_reshape
from hfusion_py.analysis.shapes import Shapes
from hfusion_py.analysis.sizes import Size, divide, product
from hfusion_py.analysis.stages import moving_axes, varying_axes
from hfusion_py.dialect import ascend, vec
from hfusion_py.dialect.interfaces import Pattern, data_operands, pattern_of
from hfusion_py.dialect.types import element_of, is_shaped
from hfusion_py.dialect.upstream import arith, bufferization, memref, tensor
from hfusion_py.dialect.upstream.func import ReturnOp
from hfusion_py.dialect.vec.body import buffer_element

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
    vec.LayoutOp,
)


def touches_data(op: Operation) -> bool:
    shaped = any(map(is_shaped, (*op.operand_types, *op.result_types)))
    return shaped and not isinstance(op, _MOVE_NO_DATA)


def total(counts: Iterable[Size]) -> Size:
    result: Size = 0
    for count in counts:
        result = result + count
    return result


def static(count: Size) -> int | None:
    return count if isinstance(count, int) else None


def of_op(op: Operation, shapes: Shapes) -> Size:
    """What the op moves if it runs alone."""
    if (
        not touches_data(op)
        or is_reshape(op)
        or isinstance(op, bufferization.MaterializeInDestinationOp)
    ):
        return 0
    if isinstance(op, tensor.ExtractOp):
        return element_of(op.results[0].type).bytes
    moved: list[SSAValue]
    if isinstance(op, tensor.ExtractSliceOp | tensor.InsertSliceOp):
        moved = [op.source if isinstance(op, tensor.InsertSliceOp) else op.results[0]] * 2
    else:
        operands = op.operands if pattern_of(op) is Pattern.HOST else data_operands(op)
        moved = [*{v for v in operands if not isinstance(v.owner, tensor.EmptyOp)}, *op.results]
    return total(shapes.count(v) * element_of(v.type).bytes for v in moved if is_shaped(v.type))


def index_values(
    launch: vec.LaunchOp, kernel: vec.KernelOp | ascend.KernelOp, shapes: Shapes
) -> Callable[[vec.Index], Size]:
    """Gives the kernel's sizes and strides in terms of the call's."""
    passed: dict[vec.Index, SSAValue] = dict(
        zip(kernel.body.block.args, launch.arguments, strict=False)
    )
    return lambda index: shapes.solved(passed.get(index, index))


def of_kernel(kernel: vec.KernelOp, value: Callable[[vec.Index], Size]) -> dict[vec.AccessOp, Size]:
    """What each load and store moves."""
    sizes = list(map(value, kernel.sizes))
    axes, halos = varying_axes(kernel), dict[int, vec.TapOp]()

    def moved(op: vec.AccessOp) -> Size:
        along = moving_axes(op.view).union(*(axes[index] for index in op.index_tiles))
        extents = {axis: sizes[axis] for axis in along}
        if isinstance(op, vec.BoxOp):
            axes_of_box = zip(op.box.sizes, op.box.strides, strict=True)
            extents = dict(enumerate(value(size) for size, stride in axes_of_box if stride != 0))
        if isinstance(op, vec.TapOp):
            if halos.setdefault(op.number("halo"), op) is not op:
                return 0
            for lanes, line in zip((-2, -1), op.lines(kernel.sizes)[1:], strict=True):
                extents = {
                    a: n for a, n in extents.items() if a not in [s.axis for s in line.shifts]
                }
                if lanes + len(sizes) in extents and line.lookup:
                    extents[lanes + len(sizes)] = value(line.lookup.extent)
                elif lanes + len(sizes) in extents:
                    unit = value(line.shifts[0].dilation if line.shifts else line.step)
                    extents[lanes + len(sizes)] *= divide(value(line.step), unit) or 1
        for lookup in op.lookups:
            window = vec.window_of(lookup)
            if window and len(masked := moving_axes(window)) == 1:
                extents[min(masked)] = value(lookup.extent)
        return product(extents.values()) * buffer_element(op.buffer).bytes

    return {op: moved(op) for op in kernel.body_ops() if isinstance(op, vec.AccessOp)}
