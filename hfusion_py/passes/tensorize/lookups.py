"""Reads a tensor at indices that vary: as a view where they are linear, and else by a gather."""

from collections.abc import Sequence

from xdsl.ir import SSAValue

from hfusion_py.analysis.linear_indices import LinearIndex, LinearIndices, copied_by
from hfusion_py.analysis.sizes import Size
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.syntax import known
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import element_of, scalar_type, tensor_type
from hfusion_py.dialect.upstream import arith, tensor
from hfusion_py.numerics.elements import I32, I64
from hfusion_py.numerics.terms import Term, select
from hfusion_py.passes.tensorize.emitter import TensorEmitter


def line_of(emit: TensorEmitter, value: SSAValue) -> LinearIndex | None:
    builder = emit.builder

    def choose(condition: SSAValue, first: Size, second: Size) -> Size:
        chosen = arith.SelectOp(condition, builder.index(first), builder.index(second))
        return builder.shapes.index(builder.add(chosen))

    if builder.sizes(value) not in ([], emit.sizes):
        return None
    return LinearIndices(builder.shapes, choose).of(value)


def look_up(
    emit: TensorEmitter, source: SSAValue, indices: Sequence[SSAValue], init: SSAValue | None = None
) -> SSAValue:
    """`source[indices]`. An index out of bounds gives the element of `init`, or else an error."""
    builder, own = emit.builder, emit.builder.sizes(source)
    lines = {
        axis: line
        for axis, index in enumerate(indices)
        if (line := line_of(emit, index))
        and not (isinstance(line.offset, int) and line.offset < 0)
        and (init is None or _is_whole(line, emit.sizes, own[axis]))
    }
    gathered = [axis for axis in range(len(own)) if axis not in lines]
    source, loops = _viewed(emit, source, lines, gathered)
    if not gathered:
        return emit.spread(source, loops)
    source = builder.flattened(source, len(loops))
    index = row_major(emit, [indices[axis] for axis in gathered], [own[axis] for axis in gathered])
    return _gather(emit, source, loops, index, init)


def _is_whole(line: LinearIndex, sizes: Sequence[Mixed], extent: Mixed) -> bool:
    steps = [(sizes[loop], stride) for loop, stride in line.strides.items()]
    return line.offset == 0 and steps == [(extent, 1)]


def _viewed(
    emit: TensorEmitter, source: SSAValue, lines: dict[int, LinearIndex], gathered: list[int]
) -> tuple[SSAValue, list[int]]:
    """The view of `source` that has the loops which `lines` follow, and then the other axes."""
    builder, own = emit.builder, emit.builder.sizes(source)
    axes, followed = range(len(own)), [(a, loop) for a in lines for loop in lines[a].strides]
    loops = list(dict.fromkeys(loop for _, loop in followed))
    offsets = [builder.mixed(lines[axis].offset) if axis in lines else 0 for axis in axes]
    steps = {(axis, loop): builder.mixed(lines[axis].strides[loop]) for axis, loop in followed}
    if not len(followed) == len(loops) == len(loop_of := dict(followed)):
        strides = [
            [*(steps.get((axis, loop), 0) for loop in loops), *(int(axis == a) for a in gathered)]
            for axis in axes
        ]
        sizes = [*(emit.sizes[loop] for loop in loops), *(own[axis] for axis in gathered)]
        return builder.add(hfusion.ViewOp(source, offsets, sizes, strides)), loops
    kept = sorted([*loop_of, *gathered])
    sizes = [emit.sizes[loop_of[a]] if a in loop_of else 1 if a in lines else own[a] for a in axes]
    window = offsets, sizes, [steps[a, loop_of[a]] if a in loop_of else 1 for a in axes]
    if window != ([0] * len(own), own, [1] * len(own)) or len(kept) < len(own):
        type = tensor_type([known(sizes)[axis] for axis in kept], scalar_type(source.type))
        source = builder.add(tensor.ExtractSliceOp(source, *window, type))
    return builder.transposed(source, [kept.index(axis) for axis in (*loop_of, *gathered)]), loops


def row_major(emit: TensorEmitter, indices: Sequence[SSAValue], sizes: Sequence[Mixed]) -> SSAValue:
    """Linearizes several indices. The result is out of bounds if any of them is."""
    if len(indices) == 1:
        return _narrowest(emit, emit.whole(indices[0]))
    terms = [Term(emit, index).to(I64) for index in indices]
    extents = [Term(emit, emit.builder.index(size)) for size in sizes]
    flat, inside = terms[0], terms[0].apply("vult", extents[0])
    for term, extent in zip(terms[1:], extents[1:], strict=True):
        flat, inside = flat * extent + term, inside & term.apply("vult", extent)
    return emit.whole(select(inside, flat, -1).value)


def _narrowest(emit: TensorEmitter, index: SSAValue) -> SSAValue:
    """Looks through widening casts of `index`, since i64 is slow on most vector units."""
    while (source := copied_by(index.owner)) is not None:
        if not I32.bits <= element_of(source.type).bits <= element_of(index.type).bits:
            break
        if emit.without_index(source) is not source or emit.builder.sizes(source) != emit.sizes:
            break
        index = source
    return emit.whole(index)


def _gather(
    emit: TensorEmitter, table: SSAValue, loops: list[int], index: SSAValue, init: SSAValue | None
) -> SSAValue:
    """The last axis of `table` is the one that `index` points into. The others follow `loops`."""
    builder, element, rank = emit.builder, scalar_type(table.type), len(emit.sizes)
    free = [loop for loop in range(rank) if loop not in loops]
    space = emit if free else TensorEmitter(builder, [*emit.sizes, 1])
    axis = free[-1] if free else rank

    def in_space(value: SSAValue) -> SSAValue:
        return value if free else builder.unflattened(value, space.sizes, max(rank - 1, 0))

    outs = space.init(element) if init is None else in_space(emit.whole(init))
    mode = "error" if init is None else "keep"
    table = space.spread(table, [*loops, axis])
    result = builder.add(hfusion.GatherOp(table, in_space(index), outs, axis, mode))
    if free:
        return result
    groups = [*([loop] for loop in range(rank - 1)), [rank - 1, rank]] if rank else []
    return builder.add(tensor.CollapseShapeOp(result, groups))
