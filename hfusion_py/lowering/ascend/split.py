"""Shares a long reduction with few results among the cores, as two kernels.

The first reduces equal parts of one axis, and the second reduces what the parts gave.
"""

from collections.abc import Container, Sequence
from math import prod

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import erase_dead
from hfusion_py.dialect.syntax import int_array
from hfusion_py.dialect.types import tensor_type
from hfusion_py.dialect.vec import Shape, syntax
from hfusion_py.lowering.to_vec.kernel import BOUNDARY
from hfusion_py.numerics.counts import ceil_div
from hfusion_py.targets import AscendTarget

_LEAST_PART = 1 << 13
"""With fewer elements for each core, the second launch costs more than the split saves."""
_FEW_ROWS, _FEW_COLUMNS = 8, 1024
"""Up to this many results would leave most cores with no tile."""


def split_reduction(
    launch: vec.LaunchOp, kernel: vec.KernelOp, target: AscendTarget, taken: Container[str]
) -> None:
    """Does nothing unless it pays, and static sizes allow it. `taken` holds the names in use."""
    sweeps = [op for op in kernel.body.block.ops if isinstance(op, vec.SweepOp)]
    sizes = [size for size in kernel.sizes if isinstance(size, int)]
    name = f"{kernel.sym_name.data}_parts"
    if len(sweeps) != 1 or len(sizes) < len(kernel.sizes) or name in taken:
        return
    (sweep,) = sweeps
    if not (choice := _choose(kernel, sweep, sizes, target.cores)):
        return
    axis, parts = choice
    whole = [parts if a == axis else 1 if a in kernel.reduced else n for a, n in enumerate(sizes)]
    strides = [prod(whole[a + 1 :]) for a in range(len(whole))]
    elements = [op.tile.element for op in sweep.reductions]
    block = kernel.body.block
    partials = [block.insert_arg(vec.BufferType(element), len(block.args)) for element in elements]

    first = _first_kernel(kernel, name, [parts, *sizes], axis, strides)
    _reduce_partials(sweep, partials, vec.View(0, tuple(strides)))
    kernel.static_sizes = int_array(whole)
    erase_dead(block)

    allocs = [vec.AllocOp(whole, tensor_type(whole, element)) for element in elements]
    arguments = [*launch.arguments, *(alloc.result for alloc in allocs)]
    new = [*allocs, *(_launch(one, arguments) for one in (first, kernel))]
    for op in new:
        op.location = launch.location
    assert launch.parent is not None and kernel.parent is not None
    kernel.parent.insert_op_before(first, kernel)
    launch.parent.insert_ops_before(new, launch)
    launch.parent.erase_op(launch)


def _choose(
    kernel: vec.KernelOp, sweep: vec.SweepOp, sizes: list[int], cores: int
) -> tuple[int, int] | None:
    """The axis, and the number of parts that keeps the cores busiest."""
    shape, reduced = kernel.reduced_shape, kernel.reduced
    results = prod(size for axis, size in enumerate(sizes) if axis not in reduced)
    if not sweep.results or results > (_FEW_COLUMNS if shape is Shape.COLUMN else _FEW_ROWS):
        return None
    # Each row's result is stored apart from the next, which takes a vector call of its width.
    if shape is Shape.ROW and any(op.tile.element.bytes not in (2, 4) for op in sweep.reductions):
        return None
    views = [op.view for op in sweep.walk() if isinstance(op, vec.ViewOp)]
    choices = [
        (axis, parts)
        for axis in reduced
        if all(isinstance(view.strides[axis], int) for view in views)
        for parts in range(cores // 3, min(4 * cores, prod(sizes) // _LEAST_PART) + 1)
        if sizes[axis] % parts == 0
    ]
    return max(choices, key=lambda choice: choice[1] / ceil_div(choice[1], cores), default=None)


def _first_kernel(
    kernel: vec.KernelOp, name: str, sizes: list[int], axis: int, strides: list[int]
) -> vec.KernelOp:
    """A copy with a new outer axis over the parts, which ends by storing its totals."""
    block = kernel.body.clone().detach_block(0)
    sizes[axis + 1] //= sizes[0]
    sweep = next(op for op in block.ops if isinstance(op, vec.SweepOp))
    for op in reversed(list(block.ops)):
        if op is sweep:
            break
        block.erase_op(op)
    for op in block.walk():
        if isinstance(op, vec.ViewOp):
            offset, steps = op.view
            along = steps[axis]
            assert isinstance(along, int)
            op.layout = syntax.split_indices([offset, along * sizes[axis + 1], *steps])[0]
    kept = [0 if a in kernel.reduced else stride for a, stride in enumerate(strides)]
    partials = block.args[-len(sweep.results) :]
    for total, partial, op in zip(sweep.results, partials, sweep.reductions, strict=True):
        store = vec.StoreOp(total, partial, vec.View(0, (strides[axis], *kept)))
        store.attributes[BOUNDARY] = StringAttr("the cores each reduce a part of it first")
        store.location = op.location
        block.add_op(store)
    erase_dead(block)
    first = vec.KernelOp(name, sizes, [a + 1 for a in kernel.reduced], block)
    first.location = kernel.location
    return first


def _reduce_partials(sweep: vec.SweepOp, partials: Sequence[SSAValue], view: vec.View) -> None:
    body, reductions = sweep.body.block, sweep.reductions
    old = [op for op in body.ops if not isinstance(op, vec.ReduceOp | vec.YieldOp)]
    for reduction, partial in zip(reductions, partials, strict=True):
        load = vec.LoadOp(partial, view)
        load.location = reduction.location
        body.insert_op_before(load, reduction)
        reduction.operands[0] = load.result
    for op in reversed(old):
        body.erase_op(op)


def _launch(kernel: vec.KernelOp, arguments: Sequence[SSAValue]) -> Operation:
    """Drops the arguments that the kernel no longer uses."""
    block, passed = kernel.body.block, []
    for parameter, argument in zip(tuple(block.args), arguments, strict=True):
        if parameter.first_use is None:
            block.erase_arg(parameter)
        else:
            passed.append(argument)
    return vec.LaunchOp([kernel.sym_name.data], passed)
