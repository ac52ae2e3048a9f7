"""Once sizes are known: which form of a kernel's code to run, and how to cut its space into tasks.

Nothing here depends on the number of threads, so neither does the order of a reduction.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from hfusion_py.backends.native.ir import Cpu
from hfusion_py.backends.native.stages import Stages
from hfusion_py.runtime.launches import resolve

CACHE_LINE = 64
_TASK = 1 << 15
"""About how many points of the space one task takes."""
_FEW_TILES = 32
"""With fewer than this to share out, the reduced axes are cut too."""
_PIECES = 128
_STRIP = 4096
"""The most columns that are reduced side by side."""
_SCRATCH = 1 << 19
"""The most bytes that one tile sets aside."""
_SHORT_SUM = 32
"""An f32 sum with no more terms in a lane than this stays in f32."""
_TRANSPOSED_EXTENT = 64


class Form(NamedTuple):
    """All that a kernel's code assumes about its sizes. Few forms serve every size."""

    lanes: int
    is_narrow: bool
    """The columns fit one vector."""
    is_split: bool
    """Several tasks share each reduction, so every stage is a run of its own."""
    is_long: bool
    is_empty: bool
    """There is nothing to reduce."""
    keeps: bool
    """Costly values wait in scratch for the next sweep."""
    units: frozenset[int]
    """The index arguments that are strides of 1."""


class Schedule(NamedTuple):
    form: Form
    sizes: list[int]
    extents: list[int]
    tiles: int
    """How many boxes the parallel axes are cut into."""
    pieces: int
    """How many the reduced axes are."""
    room_bytes: int
    """The scratch for one value of one tile."""
    region_bytes: int
    """The scratch for one tile."""


def _ceil_div(x: int, y: int) -> int:
    return -(-x // y)


def _lanes(stages: Stages, columns: int, cpu: Cpu) -> int:
    most = max(cpu.vector_bits // 32, 8)
    return min(most, max(4, 1 << (columns - 1).bit_length()))


def _cut(sizes: Sequence[int], axes: Sequence[int], room: int, extents: list[int]) -> None:
    """Gives the axes extents whose product is about `room`, the last axis first."""
    for axis in reversed(axes):
        size = max(sizes[axis], 1)
        extent = _ceil_div(size, _ceil_div(size, max(room, 1)))
        if axis == len(sizes) - 1 and extent < size:
            extent = _ceil_div(extent, CACHE_LINE) * CACHE_LINE
        extents[axis] = extent
        room //= extent


def _count(sizes: Sequence[int], axes: Sequence[int], extents: Sequence[int]) -> int:
    return prod(_ceil_div(sizes[axis], extents[axis]) for axis in axes)


def schedule(stages: Stages, indices: Sequence[int], cpu: Cpu) -> Schedule:
    sizes = [resolve(size, indices) for size in stages.sizes]
    last, reduced = len(sizes) - 1, sorted(set(stages.reduced))
    parallel = [axis for axis in range(len(sizes)) if axis not in reduced]
    terms, lanes = prod(sizes[axis] for axis in reduced), _lanes(stages, sizes[last], cpu)
    totals = max((len(s.sweep.results) for s in stages.all if s.sweep), default=0)
    extents, pieces = [max(size, 1) for size in sizes], 1

    if not reduced:
        _cut(sizes, parallel, _TASK, extents)
    else:
        outer = [axis for axis in parallel if axis != last]
        strip = 1
        if last in parallel:
            rooms = max(len(stages.shared) + totals, 1)
            _cut(sizes, [last], max(min(_STRIP, _SCRATCH // 8 // rooms), CACHE_LINE), extents)
            strip = extents[last]
        _cut(sizes, outer, _TASK // max(terms * strip, 1), extents)
        tiles = _count(sizes, parallel, extents)
        if 0 < tiles < _FEW_TILES and terms * strip >= 2 * _TASK:
            # Partial results take memory and are combined by one thread, so wide ones are few.
            wanted = min(_PIECES, _FEW_TILES * _STRIP // strip // max(totals, 1)) // tiles
            room = max(_ceil_div(terms, max(wanted, 1)), _TASK // strip, CACHE_LINE)
            _cut(sizes, reduced, room, extents)
            pieces = _count(sizes, reduced, extents)

    kept = len(set(stages.repeats.values()))
    keeps = last in reduced and pieces == 1 and terms == sizes[last]
    keeps = keeps and 0 < kept * terms * 8 <= 2 * _SCRATCH
    strides = {view.strides[-1] for view in stages.views.values()}
    form = Form(
        lanes=lanes,
        is_narrow=sizes[last] <= lanes,
        is_split=pieces > 1,
        is_long=terms > _SHORT_SUM * (min(lanes, sizes[last]) if last in reduced else 1),
        is_empty=terms == 0,
        keeps=keeps,
        units=frozenset(
            argument.index
            for argument in stages.kernel.body.block.args
            if argument in strides and indices[argument.index] == 1
        ),
    )
    columns = extents[last] if keeps or last in parallel else 1
    room_bytes = 8 * _ceil_div(columns, lanes) * lanes + CACHE_LINE
    rooms = kept if keeps else len(stages.shared) + pieces * totals
    if not (keeps or uses_scratch(stages, form)):
        rooms = 0
    tiles = _count(sizes, parallel, extents)
    return Schedule(form, sizes, extents, tiles, pieces, room_bytes, rooms * room_bytes)


def uses_scratch(stages: Stages, form: Form) -> bool:
    """Whether values pass from stage to stage through memory, and not in registers."""
    return form.is_split or not (stages.reduces_columns or form.is_narrow)
