"""Once sizes are known: which variant of native code to run, and how to cut the space into tasks.

Nothing here depends on the number of threads, so neither does the order of a reduction.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.lowering.cpu.collisions import Collisions, Private, collisions_of
from hfusion_py.lowering.cpu.streams import Access, Stages, cost, element_bytes
from hfusion_py.numerics.counts import ceil_div, round_up
from hfusion_py.targets.cpu import CACHE_LINE

MOST_LANES = 64
_TASK = 1 << 15
"""About how many points of the space one task takes."""
_LEAST_TASK, _FEW_TASKS = 1 << 12, 16
"""A small space is cut finer, so that a thread that joins late still finds work."""
_SCRATCH = 1 << 19
"""About the most bytes that one tile sets aside."""

_FEW_TILES = 32
"""With fewer than this to share out, the reduced axes are cut too."""
_MOST_PIECES = 128
_STRIP = 4096
"""The most columns that are reduced side by side."""
_SHORT_SUM = 32
"""An f32 sum with no more terms in a lane than this stays in f32."""

SQUARE = 8
"""The side of what is transposed in registers."""
_BLOCK_ROWS, _BLOCK_COLUMNS = 128, 512

_LARGE = 12 << 20
"""With more bytes than this in its streams, a kernel's data is taken to be in main memory."""
_BYPASS_FROM = 16 << 20
"""So many bytes of output would push everything else out of the cache."""
_BITS_PER_COST = 100
"""For each 100 bits of its vectors, a core does about one unit of cost while a byte arrives."""
_POLYNOMIAL_MARGIN = 2.5
"""Below 512 bits, a transcendental takes about so much longer than its cost says."""
_STREAMED_ROW = 1 << 11
_LONG_ROW = 1 << 13
"""In a shorter row, what to fetch ahead is a later row."""
_FETCH_COLUMNS, _FETCH_POINTS = 128, 1024
_CACHED_ROW = 1 << 16
_SHORT_ROW, _LEAST_BATCH, _COSTLY_ROW = 256, 4, 4
_WORTH_WIDENING = 1 << 22
"""From this much work, a vector is two registers, so that their latencies overlap."""
_CHEAP_KERNEL, _WORTH_WIDENING_TWICE = 64, 1 << 24
"""Up to this cost it may be four, which also lets narrow types fill whole lines."""
_WORTH_WIDENING_THRICE = 1 << 27
"""With AVX2, eight gain up to a tenth where arithmetic is the limit, and take longer to build."""


class Variant(NamedTuple):
    """All that a kernel's code assumes about its sizes. Few variants serve every size."""

    lanes: int
    is_narrow: bool
    """The columns fit one vector."""
    is_split: bool
    """Several tasks share each reduction, so every stage is a run of its own."""
    has_long_sums: bool
    is_empty: bool
    """There is nothing to reduce."""
    is_row_cached: bool
    """The sweeps after the first find their row in cache."""
    keeps: bool
    """Costly values wait in scratch for the next sweep."""
    batches_rows: bool
    """Short rows go through each stage together, and their row ops share a vector."""
    transposes: bool
    """Transposed views pass through scratch."""
    is_large: bool
    """Streams are fetched ahead."""
    is_streaming: bool
    """Its rows are long too, so they are walked in the way that suits main memory."""
    bypasses_cache: bool
    has_copies: bool
    """Each chunk of the colliding axes combines into buffers of its own."""
    has_long_rows: bool
    """A position along the reduced axis needs 64 bits."""
    units: frozenset[int]
    """The index arguments that are strides of 1."""

    def __str__(self) -> str:
        flags = [name.removeprefix("is_") for name, on in self._asdict().items() if on is True]
        return ", ".join([f"{self.lanes} lanes", *flags]).replace("_", " ")


class Block(NamedTuple):
    """The part of a transposed view that scratch holds at a time."""

    views: int = 0
    """How many views have one."""
    rows: int = 0
    columns: int = 0
    pitch: int = 0
    """The elements from one of its rows to the next."""
    bytes: int = 0


class Schedule(NamedTuple):
    variant: Variant
    sizes: list[int]
    extents: list[int]
    """Those of a task's box."""
    counts: list[int]
    """How many boxes each axis is cut into."""
    tiles: int
    """How many boxes the parallel axes are cut into."""
    pieces: int
    """How many the reduced axes are."""
    ahead: tuple[int, int]
    """How many rows and columns ahead to fetch."""
    block: Block
    slot_bytes: int
    """The scratch for one value of one tile."""
    region_bytes: int
    """The scratch for one tile."""
    private: Sequence[Private]
    copy_bytes: Sequence[int]
    """For each data argument, if any is private."""


def schedule(stages: Stages, indices: Sequence[int], vector_bits: int, calls: int = 1) -> Schedule:
    """`calls` is about how often the code runs, for what is worth compiling."""
    sizes = [resolve(size, indices) for size in stages.sizes]
    block = _block(stages, sizes)
    collisions = collisions_of(stages.kernel, indices) if stages.colliding else Collisions()
    extents = _extents(stages, sizes, block, collisions)
    counts = [ceil_div(size, extent) for size, extent in zip(sizes, extents, strict=True)]
    tiles = _count(sizes, stages.parallel, extents)
    pieces = max(_count(sizes, stages.reduced, extents), 1)
    variant = _variant(
        stages,
        indices,
        vector_bits,
        sizes,
        extents,
        block.views > 0,
        bool(collisions.private),
        calls,
    )

    ahead = 0, _FETCH_COLUMNS
    if extents[-1] < _LONG_ROW or variant.is_row_cached:
        ahead = ceil_div(_FETCH_POINTS, extents[-1]), 0
    # A vector may reach past either end of a row, and scratch takes all its lanes.
    columns = 0 if stages.reduces_columns and not variant.keeps else extents[-1]
    if variant.batches_rows:
        columns = variant.lanes * (columns + variant.lanes)
    slot_bytes = 8 * (round_up(columns, 8) + 2 * MOST_LANES) + CACHE_LINE
    slots = len(stages.kept) * variant.keeps
    if uses_scratch(stages, variant):
        slots = len(stages.shared) + pieces * stages.most_totals
    region_bytes = slots * slot_bytes
    sized = {one.argument: one.length * one.element.bytes for one in collisions.private}
    copy_bytes = [sized.get(n, 0) for n in range(len(stages.kernel.data_args))] if sized else []
    return Schedule(
        variant,
        sizes,
        extents,
        counts,
        tiles,
        pieces,
        ahead,
        block,
        slot_bytes,
        region_bytes,
        collisions.private,
        copy_bytes,
    )


def is_short(kernel: vec.KernelOp, indices: Sequence[int]) -> bool:
    return prod(resolve(kernel.sizes[axis], indices) for axis in kernel.reduced) <= _CACHED_ROW


def uses_scratch(stages: Stages, variant: Variant) -> bool:
    """Whether values pass from stage to stage through memory, and not in registers."""
    return variant.is_split or not (stages.reduces_columns or variant.is_narrow)


def _count(sizes: Sequence[int], axes: Sequence[int], extents: Sequence[int]) -> int:
    return prod(ceil_div(sizes[axis], extents[axis]) for axis in axes)


def _block(stages: Stages, sizes: Sequence[int]) -> Block:
    views = stages.distinct(stages.transposed)
    if not views or stages.colliding or min(sizes[-2:]) < SQUARE:
        return Block()
    if stages.has_product and len(stages.reduced) > 1:  # Blocks would change its order.
        return Block()
    columns = min(sizes[-1], _BLOCK_COLUMNS)
    if stages.reduced and len(sizes) - 2 in stages.parallel:
        # Each row goes through all its sweeps at once, so the block must hold the whole of it.
        if len(stages.reduced) > 1:
            return Block()
        columns = sizes[-1]
    # A pitch that is a power of two would crowd a few cache sets.
    pitch, width = round_up(columns, MOST_LANES) + 16, max(map(element_bytes, views))
    rows = min(
        2 * _SCRATCH // (len(views) * pitch * width), _BLOCK_ROWS, round_up(sizes[-2], SQUARE)
    )
    rows &= -SQUARE if rows < 2 * SQUARE else -2 * SQUARE
    return Block(len(views), rows, columns, pitch, rows * pitch * width) if rows else Block()


def _extents(
    stages: Stages, sizes: Sequence[int], block: Block, collisions: Collisions
) -> list[int]:
    extents, last = [max(size, 1) for size in sizes], len(sizes) - 1

    def cut(axes: Sequence[int], room: int) -> None:
        """Gives the axes extents whose product is about `room`, the last axis first."""
        for axis in reversed(axes):
            extent = ceil_div(extents[axis], ceil_div(extents[axis], max(room, 1)))
            if axis == last and extent < sizes[axis]:
                extent = round_up(extent, MOST_LANES)
            extents[axis] = extent
            room //= extent

    reduced = stages.reduced
    parallel = [axis for axis in stages.parallel if axis not in collisions.axes]
    if collisions.private:
        axis = min(collisions.axes)
        extents[axis] = ceil_div(extents[axis], collisions.chunks)
        extents[axis] = round_up(extents[axis], MOST_LANES if axis == last else 1)
    task = min(max(prod(sizes) // _FEW_TASKS, _LEAST_TASK), _TASK)
    task //= prod(extents[axis] for axis in collisions.axes)
    if block.views and last - 1 in parallel:
        extents[-2:] = min(sizes[-2], block.rows), block.columns
        cut(parallel[:-2], _TASK // (extents[-1] * extents[-2]))
    elif not reduced:
        cut(parallel, max(task, _STRIP // 8))
    else:
        terms, totals, strip = prod(sizes[axis] for axis in reduced), max(stages.most_totals, 1), 1
        if last in parallel:
            widest = _SCRATCH // 8 // (len(stages.shared) + totals)
            cut([last], max(min(block.columns or _STRIP, widest), MOST_LANES))
            strip = extents[last]
        cut([axis for axis in parallel if axis != last], task // max(terms * strip, 1))
        tiles = _count(sizes, parallel, extents)
        may_split = not (stages.has_whole_rows or collisions.axes)
        if 0 < tiles < _FEW_TILES and terms * strip >= 2 * _TASK and may_split:
            # Partial results take memory and are combined by one thread, so wide ones are few.
            pieces = min(_MOST_PIECES, _FEW_TILES * _STRIP // strip // totals) // tiles
            cut(reduced, max(ceil_div(terms, max(pieces, 1)), _TASK // strip, MOST_LANES))
    return extents


def _lanes(
    stages: Stages,
    vector_bits: int,
    columns: int,
    extent: int,
    work: int,
    is_streaming: bool,
    slack: float,
) -> int:
    if stages.leaders:  # A wider network costs more for each element.
        return max(8, 1 << (stages.leaders - 1).bit_length())
    lanes = min(max(vector_bits // 32, 8), max(4, 1 << (columns - 1).bit_length()))
    is_heavy = work >= _WORTH_WIDENING_TWICE
    is_cheap_map = stages.cost <= _CHEAP_KERNEL and not stages.reduced
    if is_cheap_map and (is_streaming or (is_heavy and extent >= 1024)):
        takes_eight = vector_bits == 256 and slack < 1 and work >= _WORTH_WIDENING_THRICE
        return vector_bits // (4 if takes_eight else 8)
    # With AVX2 it takes four registers to hide latencies, in reductions and short rows too.
    fills_four = extent >= 1024 or extent % 128 == 0
    if vector_bits == 256 and is_heavy and fills_four and stages.cost <= 2 * _CHEAP_KERNEL:
        return vector_bits // 8
    if extent >= 256 and work >= _WORTH_WIDENING:
        return vector_bits // 16
    if columns == 2 * lanes and 4 * work >= _WORTH_WIDENING:
        return columns  # A loop of two steps costs as much as its body.
    return lanes


def _variant(
    stages: Stages,
    indices: Sequence[int],
    vector_bits: int,
    sizes: Sequence[int],
    extents: Sequence[int],
    transposes: bool,
    has_copies: bool,
    calls: int,
) -> Variant:
    def bytes_moved(ops: Sequence[Access]) -> int:
        return prod(sizes) * sum(map(element_bytes, stages.distinct(ops)))

    columns, terms = sizes[-1], prod(sizes[axis] for axis in stages.reduced)
    is_split = _count(sizes, stages.reduced, extents) > 1
    streamed = bytes_moved(stages.streams)
    is_large = streamed >= _LARGE and not stages.is_long
    is_streaming = (
        is_large and extents[-1] >= _STREAMED_ROW and not (transposes or stages.is_ordered)
    )
    is_row_cached = len(stages.sweeps) > 1 and stages.reduces_columns and not is_split
    is_row_cached = is_row_cached and 0 < terms == columns <= _CACHED_ROW

    work = prod(sizes) * stages.cost
    # The time that the data takes to arrive, over the time of the arithmetic.
    slack = streamed * vector_bits / _BITS_PER_COST / max(1, work)
    lanes = _lanes(stages, vector_bits, columns, extents[-1], work * calls, is_streaming, slack)
    is_undercounted = stages.has_transcendentals and vector_bits < 512
    waits_for_memory = slack >= (_POLYNOMIAL_MARGIN if is_undercounted else 1)
    has_whole_lines = columns % lanes == 0 and not (transposes or stages.reduced or stages.is_long)

    batches_rows = (
        0 < columns <= _SHORT_ROW
        and extents[-2] >= _LEAST_BATCH
        and not (transposes or is_split)
        and (bool(stages.reduced) or sum(map(cost, stages.row_ops)) >= _COSTLY_ROW)
        and stages.can_batch_rows()
    )
    kept_bytes = len(stages.kept) * columns * 8 * (lanes if batches_rows else 1)
    strides = {view.strides[-1] for view in stages.views.values()}
    arguments = stages.kernel.body.block.args
    return Variant(
        lanes=lanes,
        is_narrow=columns <= lanes and not is_streaming,
        is_split=is_split,
        has_long_sums=terms > _SHORT_SUM * (min(lanes, columns) if stages.reduces_columns else 1),
        is_empty=terms == 0,
        is_row_cached=is_row_cached,
        keeps=is_row_cached and 0 < kept_bytes <= _SCRATCH,
        batches_rows=batches_rows,
        transposes=transposes,
        is_large=is_large,
        has_copies=has_copies,
        has_long_rows=terms >= 1 << 31,
        is_streaming=is_streaming,
        bypasses_cache=(is_streaming or has_whole_lines)
        and waits_for_memory
        and bytes_moved(stages.write_only) >= _BYPASS_FROM,
        units=frozenset(a.index for a in arguments if a in strides and indices[a.index] == 1),
    )
