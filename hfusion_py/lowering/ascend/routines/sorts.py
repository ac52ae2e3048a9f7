"""Cuts a kernel at a sort whose rows may be too long for a tile."""

import warnings
from collections.abc import Iterator

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.stages import colliding_axes, moving_axes
from hfusion_py.dialect import vec
from hfusion_py.dialect.base.syntax import int_array
from hfusion_py.dialect.effects import live_ops
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.upstream import arith
from hfusion_py.errors import HFusionError
from hfusion_py.lowering.ascend import sorting, steps, tiles
from hfusion_py.lowering.ascend.routines.drafts import Draft, Host, launch
from hfusion_py.lowering.builder import VecBuilder
from hfusion_py.lowering.fusion.to_vec.kernel import forms_of
from hfusion_py.lowering.tile import TilePass
from hfusion_py.numerics.elements import I32, I64
from hfusion_py.passes.base import Pass
from hfusion_py.passes.modules import detach, set_target
from hfusion_py.targets import AscendTarget

_SURELY_HELD, _NEVER_HELD = 64, 8192


def outline_sorts(old: vec.LaunchOp, forms: list[vec.KernelOp], target: AscendTarget) -> None:
    kernel, columns = forms[0], forms[0].sizes[-1]
    if not _first_sort(kernel) or (isinstance(columns, int) and columns <= _SURELY_HELD):
        return
    steps.check_types(kernel, target)
    is_long = isinstance(columns, int) and columns > _NEVER_HELD
    held = 0 if is_long else _columns_held(kernel, target)
    if isinstance(columns, int) and columns <= held:
        return
    whole = Draft(kernel, old.arguments, host := Host(old))
    is_chosen = bool(held) and not isinstance(columns, int) and not old.guard
    if is_chosen:
        last = host.index(host.compute("sub", whole.outside(columns), 1))
        old.guard = vec.Guard(host.add(arith.CmpiOp(last, host.index(held), "ult")))
        host.guard = old.guard.opposite
    _cut(whole.copy(), kernel)
    if not is_chosen:
        host.block.erase_op(old)
        detach(kernel)


def _first_sort(kernel: vec.KernelOp) -> vec.SortOp | None:
    return next((op for op in kernel.body_ops() if isinstance(op, vec.SortOp)), None)


def _columns_held(kernel: vec.KernelOp, target: AscendTarget) -> int:
    """The longest row of the tile that the kernel would get. It finds out by lowering a copy."""

    def with_needs(one: type[Pass]) -> Iterator[type[Pass]]:
        for needed in one.NEEDS:
            yield from with_needs(needed)
        yield one

    module = ModuleOp([trial := kernel.clone()])
    set_target(module, target)
    try:
        with warnings.catch_warnings(action="ignore"):
            for one in dict.fromkeys(with_needs(TilePass)):
                one().run(module)
    except HFusionError:
        return 0
    return tiles.tile_of(trial).columns


def _cut(draft: Draft, beside: vec.KernelOp) -> None:
    """Launches what stores the rows, the routine that sorts them, and the rest of the kernel."""
    host, kernel = draft.host, draft.kernel
    if not (sort := _first_sort(kernel)):
        _finish(draft, beside, "after")
        return
    *outer, columns = map(draft.outside, kernel.sizes)
    needed = sorting.needed(kernel, sort)
    rows, keep = host.product(outer), draft.outside(needed)
    element = vec.tile_of(sort.source).element
    host.require_short(columns)
    source, offset, stride = _in_memory(draft, sort) or _stored(draft, sort, beside)
    values, positions = (host.array(host.product([rows, keep]), one) for one in (element, I32))

    routine, builder = draft.routine([rows, columns], [1])
    builder.location = sort.location
    results = list(map(routine.buffer, (values, positions)))
    row = builder.load(routine.buffer(source), routine.view(offset, [stride, 1]))
    prefix = vec.Lookup(builder.iota(I64, vec.View(0, (0, 1))), 1, routine.inside(keep))
    for result, position in zip(results, (None, I32), strict=True):
        full = builder.broadcast(row, vec.Shape.FULL)
        ordered = builder.add(vec.SortOp(full, sort.descending, position, None))
        builder.insert(vec.ScatterOp(ordered, result, routine.view(0, [keep, 0]), [prefix]))
    launch([routine], beside, "sort")

    ops = sorting.siblings(sort)
    sinks = filter(sorting.is_sink, live_ops(op for op in draft.block.ops if op not in ops))
    is_short = keep == columns or all(_is_within(op, needed) for op in sinks)
    if is_short and keep != columns:
        draft.set_columns(keep)
    *strides, _ = host.dense_strides([*outer, keep])
    for op in ops:
        builder = VecBuilder.at(op)
        array = draft.buffer(positions if op.gives_position else values)
        if is_short:
            loaded = builder.load(array, draft.view(0, [*strides, 1]))
        else:
            lane = builder.iota(I64, vec.View(0, (*[0] * len(outer), 1)))
            lookup = vec.Lookup(lane, 1, draft.inside(keep))
            loaded = builder.add(vec.GatherOp(array, draft.view(0, [*strides, 0]), [lookup]))
        loaded = builder.broadcast(builder.convert(loaded, op.tile.element), vec.Shape.FULL)
        op.result.replace_all_uses_with(loaded)
        draft.block.erase_op(op)
    _cut(draft, beside)


def _is_within(sink: Operation, prefix: vec.Index) -> bool:
    """Whether it does the same if the rows end after `prefix` columns."""
    if isinstance(sink, vec.StoreOp):
        return sink.view.strides[-1] == 0
    return sorting.prefix_of(sink) == prefix


def _in_memory(draft: Draft, sort: vec.SortOp) -> tuple[SSAValue, Mixed, Mixed] | None:
    """The array, offset and stride of the sort's rows, if they are only loaded."""
    load, sizes = sort.source.owner, draft.kernel.sizes
    outer = [axis for axis, size in enumerate(sizes[:-1]) if size != 1]
    if not isinstance(load, vec.LoadOp) or load.view.strides[-1] != 1 or len(outer) > 1:
        return None
    offset, stride = load.view.offset, load.view.strides[max(outer, default=0)]
    return draft.passed[load.buffer], draft.outside(offset), draft.outside(stride)


def _stored(draft: Draft, sort: vec.SortOp, beside: vec.KernelOp) -> tuple[SSAValue, Mixed, Mixed]:
    """Launches a kernel that stores the sort's rows, and gives where they then are."""
    host, before = draft.host, draft.copy()
    own, sizes = _first_sort(before.kernel), list(map(draft.outside, draft.kernel.sizes))
    assert own is not None
    rows = own.source
    array = host.array(host.product(sizes), vec.tile_of(rows).element)
    view = before.view(0, host.dense_strides(sizes))
    end = before.block.get_operation_index(own)
    for number, op in reversed(list(enumerate(before.block.ops))):
        if isinstance(op, vec.WriteOp) or number >= end:
            before.block.erase_op(op)
    builder = VecBuilder(before.block)
    builder.location = sort.location
    builder.insert(vec.StoreOp(rows, before.buffer(array), view))
    _finish(before, beside, "before")
    return array, 0, sizes[-1]


def _finish(draft: Draft, beside: vec.KernelOp, suffix: str) -> None:
    """Launches a kernel with no sort: tile by tile if it now reduces nothing, and else streamed."""
    kernel, last = draft.kernel, len(draft.kernel.sizes) - 1
    draft.prune()
    reduced, kernel.reduced_axes = kernel.reduced_axes, int_array([])
    if any(
        isinstance(op, vec.ReductionOp | vec.RowOp)
        or (isinstance(op, vec.StoreOp) and last not in moving_axes(op.view))
        or (isinstance(op, vec.ScatterOp) and last in colliding_axes(kernel, op))
        for op in kernel.body_ops()
    ):
        kernel.reduced_axes = reduced
    passed = [draft.passed[argument] for argument in draft.block.args]
    forms = forms_of(kernel, kernel.sym_name.data)
    for form in forms:
        form.attributes.update(kernel.attributes)
    launch([Draft(form, passed, draft.host) for form in forms], beside, suffix)
