"""Takes the scatters of single elements out of a kernel."""

from typing import NamedTuple

from xdsl.ir import SSAValue

from hfusion_py.analysis.stages import colliding_axes, moving_axes, varying_axes
from hfusion_py.dialect import vec
from hfusion_py.dialect.effects import erase
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.vec import Packing, tile_of
from hfusion_py.lowering.ascend import steps
from hfusion_py.lowering.ascend.addresses import reach_of, unwidened
from hfusion_py.lowering.ascend.routines.drafts import Draft, Host, launch
from hfusion_py.lowering.ascend.tables import LONGEST_AXIS
from hfusion_py.lowering.builder import VecBuilder
from hfusion_py.numerics.elements import I64
from hfusion_py.passes.modules import detach
from hfusion_py.targets import AscendTarget

Axes = list[list[int]]
"""For each axis of the routine, those of the kernel that it stands for."""


class _Array(NamedTuple):
    """The host's values for an array, and for a view of it along the routine's axes."""

    value: SSAValue
    offset: Mixed
    strides: list[Mixed]


def outline_scatters(old: vec.LaunchOp, forms: list[vec.KernelOp], target: AscendTarget) -> None:
    scatters = [[op for op in form.body_ops() if isinstance(op, vec.ScatterOp)] for form in forms]
    chosen = [ops for ops in zip(*scatters, strict=True) if _is_by_element(forms[0], ops[0])]
    if not chosen:
        return
    steps.check_types(forms[0], target)
    host = Host(old)
    drafts = [Draft(form, old.arguments, host) for form in forms]
    written = {drafts[0].passed[buffer] for buffer in forms[0].written()}
    routines = [_outline(drafts, ops, written) for ops in chosen]
    is_needed = launch(drafts, forms[0])
    for routine in routines:
        launch([routine], forms[0], "scatter")
    host.block.erase_op(old)
    for form in () if is_needed else forms:
        detach(form)


def _is_by_element(kernel: vec.KernelOp, op: vec.ScatterOp) -> bool:
    if len(op.lookups) != 1 or vec.window_of(lookup := op.lookups[0]):
        return False
    is_short = not isinstance(lookup.extent, int) or lookup.extent <= LONGEST_AXIS
    return is_short and reach_of(kernel, op).packing is Packing.BLOCKS


def _axes_of(kernel: vec.KernelOp, op: vec.ScatterOp) -> Axes:
    """The routine ends with the axis of the indices and the side, the one last that is adjacent."""
    (lookup,), strides = op.lookups, op.view.strides
    apart = [axis for axis in sorted(moving_axes(op.view)) if kernel.sizes[axis] != 1]
    listed = colliding_axes(kernel, op) | varying_axes(kernel)[lookup.index]
    along = [axis for axis in sorted(listed) if axis not in apart and kernel.sizes[axis] != 1]
    side = (apart if lookup.stride == 1 else [axis for axis in apart if strides[axis] == 1])[-1:]
    loops = [[axis] for axis in apart if axis not in side]
    return [*loops, side, along] if lookup.stride == 1 else [*loops, along, side]


def _outline(drafts: list[Draft], ops: tuple[vec.ScatterOp, ...], written: set[SSAValue]) -> Draft:
    """Replaces the scatter, in each form of its kernel, by stores of what the routine reads."""
    first, op, host = drafts[0], ops[0], drafts[0].host
    (lookup,), axes = op.lookups, _axes_of(first.kernel, op)
    sizes = [host.product([first.outside(first.kernel.sizes[a]) for a in one]) for one in axes]
    check = lookup.index.owner if isinstance(lookup.index.owner, vec.IndexOp) else None
    indices = [_unchecked(one.index_tiles[0]) for one in ops]
    index, update = (
        _loaded(first, values[0], axes, written) or _stored(drafts, ops, values, axes, sizes)
        for values in (indices, [one.value for one in ops])
    )
    dest = _array(first, op, axes)
    extent, stride = first.outside(lookup.extent), first.outside(lookup.stride)
    host.require_short(extent)

    routine, builder = first.routine(sizes, [])
    builder.location = check.location if check else op.location
    number, value = (
        builder.load(routine.buffer(one.value), routine.view(one.offset, one.strides))
        for one in (index, update)
    )
    if check:
        size = builder.iota(I64, routine.view(extent, [0] * len(sizes)))
        number = builder.insert(vec.IndexOp(number, size, check.mode.data)).result
    builder.location = op.location
    view = routine.view(dest.offset, dest.strides)
    place = vec.Lookup(number, routine.inside(stride), routine.inside(extent))
    builder.insert(vec.ScatterOp(value, routine.buffer(dest.value), view, [place], op.combiner))
    for one in ops:
        erase(one)
    return routine


def _unchecked(index: SSAValue) -> SSAValue:
    return unwidened(index.owner.source if isinstance(index.owner, vec.IndexOp) else index)


def _array(draft: Draft, op: vec.MemoryOp, axes: Axes) -> _Array:
    strides = [draft.outside(op.view.strides[one[-1]]) if one else 0 for one in axes]
    return _Array(draft.passed[op.buffer], draft.outside(op.view.offset), strides)


def _loaded(draft: Draft, value: SSAValue, axes: Axes, written: set[SSAValue]) -> _Array | None:
    """Where `value` is, if it is only loaded, in rows, from an array that stays as it is."""
    if not isinstance(load := value.owner, vec.LoadOp) or any(len(one) > 1 for one in axes):
        return None
    array = _array(draft, load, axes)
    is_in_rows = array.strides[-1] == 1 or not axes[-1]
    return array if is_in_rows and array.value not in written else None


def _stored(
    drafts: list[Draft],
    ops: tuple[vec.ScatterOp, ...],
    values: list[SSAValue],
    axes: Axes,
    sizes: list[Mixed],
) -> _Array:
    """Has each form of the kernel store its value in a new, dense array."""
    first, host, order = drafts[0], drafts[0].host, [axis for one in axes for axis in one]
    own = list(map(first.outside, first.kernel.sizes))
    steps = dict(zip(order, host.dense_strides([own[axis] for axis in order]), strict=True))
    array = host.array(host.product(sizes), tile_of(values[0]).element)
    for draft, op, value in zip(drafts, ops, values, strict=True):
        strides = [steps.get(axis, 0) for axis in range(len(own))]
        shape = tile_of(value).shape  # An axis of size 1 has whatever stride the value needs.
        for axis, is_spanned in (-2, shape.has_rows), (-1, shape.has_columns):
            strides[axis] = 1 if is_spanned and own[axis] == 1 else strides[axis]
        VecBuilder.at(op).insert(vec.StoreOp(value, draft.buffer(array), draft.view(0, strides)))
    return _Array(array, 0, host.dense_strides(sizes))
