"""Chooses a kernel's loops for given sizes: the vector width, spills and memory access paths."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from hfusion_py.analysis.loop_nest import Access, element_bytes
from hfusion_py.dialect import vec
from hfusion_py.dialect.cpu import Variant
from hfusion_py.lowering.cpu.profile import KernelProfile, cost
from hfusion_py.lowering.cpu.tasks import count_boxes
from hfusion_py.numerics.counts import round_up
from hfusion_py.targets.cpu import Tuning


class Choices(NamedTuple):
    """Everything that the code depends on. Sizes that lead to equal choices share their code."""

    variant: Variant
    is_row_cached: bool
    """The sweeps after the first find their row in cache."""
    keeps: bool
    """Costly values are spilled to scratch, and reloaded by later sweeps."""
    prefetches: bool
    bypasses_cache: bool
    transposes: bool
    has_copies: bool
    """Each chunk of the colliding axes combines into buffers of its own."""


def choose_variant(
    kernel: KernelProfile,
    indices: Sequence[int],
    sizes: Sequence[int],
    extents: Sequence[int],
    tuning: Tuning,
    *,
    calls: int,
    transposes: bool,
    has_copies: bool,
) -> Choices:
    """`calls` is about how often the code will run, which decides what is worth compiling."""

    def bytes_moved(ops: Sequence[Access]) -> int:
        return prod(sizes) * sum(map(element_bytes, kernel.distinct(ops)))

    columns, terms = sizes[-1], prod(sizes[axis] for axis in kernel.reduced)
    is_split = count_boxes(sizes, kernel.reduced, extents) > 1
    is_outlined, streamed = kernel.cost >= tuning.outlined_cost, bytes_moved(kernel.streams)
    is_large = streamed >= tuning.large_bytes and not is_outlined
    has_any_order = not (transposes or kernel.is_ordered)
    is_streaming = is_large and extents[-1] >= tuning.streamed_row and has_any_order
    is_row_cached = len(kernel.sweeps) > 1 and kernel.reduces_columns and not is_split
    is_row_cached = is_row_cached and 0 < terms == columns <= tuning.cached_row

    work = prod(sizes) * kernel.cost
    # Memory time divided by compute time: above 1, the kernel is memory-bound.
    slack = streamed * tuning.vector_bits / tuning.bits_per_cost / max(1, work)
    lanes = _lanes(kernel, tuning, columns, extents[-1], prod(sizes) * calls, is_streaming, slack)
    waits_for_memory = slack >= (tuning.transcendental_margin if kernel.has_transcendentals else 1)
    has_whole_lines = columns % lanes == 0 and not (transposes or kernel.reduced or is_outlined)
    is_narrow = columns <= lanes and not is_streaming

    row_cost = sum(cost(op) for op in kernel.row_ops if not isinstance(op, vec.LoadOp))
    batches_rows = (
        0 < columns <= tuning.short_row
        and extents[-2] >= tuning.least_batch
        and not (transposes or is_split)
        and (bool(kernel.reduced) or row_cost >= tuning.costly_row)
        and kernel.can_batch_rows
    )
    kept_bytes = len(kernel.kept) * columns * 8 * (lanes if batches_rows else 1)
    bypasses_cache = (
        (is_streaming or has_whole_lines)
        and waits_for_memory
        and bytes_moved(kernel.write_only) >= tuning.bypass_bytes
    )
    has_tail = columns % lanes != 0 or not isinstance(kernel.sizes[-1], int)
    totals_in_a_row = min(lanes, columns) if kernel.reduces_columns else 1
    strides = {view.strides[-1] for view in kernel.views.values()}
    arguments = kernel.kernel.body.block.args
    variant = Variant(
        lanes=lanes,
        is_narrow=is_narrow,
        shifts_tail=has_tail
        and columns > lanes
        and kernel.is_idempotent
        and not (transposes or bypasses_cache),
        is_streaming=is_streaming,
        stretches=tuning.stretches * is_streaming,
        batches_rows=batches_rows,
        is_split=is_split,
        in_scratch=is_split or bool(kernel.reduced and not (kernel.reduces_columns or is_narrow)),
        is_empty=terms == 0,
        has_long_sums=terms > tuning.short_sum * totals_in_a_row,
        has_long_rows=terms >= 1 << 31,
        is_outlined=is_outlined,
        units=tuple(a.index for a in arguments if a in strides and indices[a.index] == 1),
    )
    return Choices(
        variant,
        is_row_cached,
        keeps=is_row_cached and 0 < kept_bytes <= tuning.task_scratch_bytes,
        prefetches=is_large,
        bypasses_cache=bypasses_cache,
        transposes=transposes,
        has_copies=has_copies,
    )


def _lanes(
    kernel: KernelProfile,
    tuning: Tuning,
    columns: int,
    extent: int,
    points: int,
    is_streaming: bool,
    slack: float,
) -> int:
    """A vector is as wide as a row, or else one to eight registers of f32."""
    if kernel.top_k:  # A wider network costs more for each element.
        return max(8, 1 << (kernel.top_k - 1).bit_length())
    register, work = tuning.vector_bits // 32, points * kernel.cost
    elements = (vec.tile_of(value).element for op in kernel.ops for value in op.results)
    if kernel.is_unrolled:  # Its copies of each op overlap their latencies already.
        stored = (element_bytes(op) for op in kernel.ops if isinstance(op, vec.StoreOp))
        is_cheap = kernel.cost <= tuning.four_registers_map_cost
        widest = max(stored if is_cheap else (element.bytes for element in elements), default=4)
        return min(4 * register // min(widest, 4), 1 << (max(columns, 8) - 1).bit_length())
    if extent >= tuning.two_registers_columns and all(one.bytes == 1 for one in elements):
        return 4 * register
    is_heavy, is_long = work >= tuning.four_registers_work, extent >= tuning.four_registers_columns
    is_cheap_map = kernel.cost <= tuning.four_registers_map_cost and not kernel.reduced
    if is_cheap_map and (is_streaming or (is_heavy and is_long)):
        least = tuning.eight_registers_work
        return register * (8 if least is not None and work >= least and slack < 1 else 4)
    if is_heavy and (is_long or extent % 128 == 0) and kernel.cost <= tuning.four_registers_cost:
        return register * 4
    repays = work >= tuning.two_registers_work and points >= tuning.two_registers_points
    idle_lanes = round_up(extent, 2 * register) - extent
    is_snug = not kernel.reduced and 8 * idle_lanes < extent
    if repays and (extent >= tuning.two_registers_columns or is_snug):
        return register * 2
    lanes = min(max(register, 8), max(4, 1 << (columns - 1).bit_length()))
    if columns == 2 * lanes and 4 * work >= tuning.two_registers_work:
        return columns  # A loop of two steps costs as much as its body.
    return lanes
