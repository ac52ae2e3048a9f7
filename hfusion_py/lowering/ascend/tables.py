"""Gathers inside UB, for indices that change from lane to lane.

The *table* of such a gather is what a tile's indices can reach. `hfusion_table.h` loads it and
picks from it with `Gather`, so the indices are computed, and checked, on the vector unit in i32.
"""

from collections.abc import Hashable
from math import inf

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Shape, tile_of
from hfusion_py.lowering.ascend.addresses import reach_of
from hfusion_py.numerics.counts import round_up
from hfusion_py.targets import AscendTarget
from hfusion_py.targets.ascend import BLOCK_BYTES
from hfusion_py.targets.instructions import Feature

LONGEST_AXIS = 1 << 30
"""The longest dynamic axis whose positions are computed in i32. The host checks the size."""
TOO_LONG = f"positions are counted in 32 bits here, so an axis holds at most {LONGEST_AXIS}"

_LEAST_BYTES = 1 << 10
_AMPLE_BYTES = 68 << 10
"""A table of 64 KiB fits in this, with its zeros. Tables may take it however small the tile is."""
_BYTES_PER_LANE = 64
_NARROW_REACH = 128 << 10
"""The 950's Gather reaches this far for elements of 16 bits."""


def lane_lookup(kernel: vec.KernelOp, op: Operation, target: AscendTarget) -> vec.Lookup | None:
    """The lookup that picks from the table, if `op` is a gather that is to have one.

    That is so where the DMA would move single elements, but can move the table in lines.
    """
    if not isinstance(op, vec.GatherOp) or Feature.PADDED_DMA not in target.features:
        return None
    if vec.LOCAL in kernel.attributes:
        return None
    if not op.tile.shape.has_columns or reach_of(kernel, op).packing is not Packing.BLOCKS:
        return None
    if any(isinstance(one.extent, int) and one.extent > LONGEST_AXIS for one in op.lookups):
        return None
    varying = [one for one in op.lookups if tile_of(one.index).shape.has_columns]
    varying = varying or [one for one in op.lookups if one.stride == 1]
    if len(varying) != 1:
        return None
    (lookup,) = varying
    return lookup if lookup.stride == 1 or op.view.strides[-1] in (0, 1) else None


def picks_by(kernel: vec.KernelOp, index: SSAValue, target: AscendTarget) -> bool:
    """Whether `index` addresses memory, and only through tables."""
    users = (use.operation for use in index.uses)
    moving = [op for op in users if isinstance(op, vec.MemoryOp) and index in op.index_tiles]
    return bool(moving) and all(lane_lookup(kernel, op, target) for op in moving)


def tables_of(kernel: vec.KernelOp) -> list[list[vec.PickOp]]:
    """The kernel's picks, grouped by the table that they share."""
    groups: dict[Hashable, list[vec.PickOp]] = {}
    for op in kernel.body_ops():
        if isinstance(op, vec.PickOp):
            lane, *rows = op.lookups
            key = op.buffer, op.view, lane.stride, lane.extent, *rows
            groups.setdefault(key, []).append(op)
    return list(groups.values())


def slow_axes(kernel: vec.KernelOp) -> set[int]:
    """The tiled axis that should change last, so that consecutive tiles share their tables."""
    strides = (first.view.strides[-2:] for first, *_ in tables_of(kernel))
    is_by_column = any(per_row == 0 and per_column != 0 for per_row, per_column in strides)
    return {*range(len(kernel.sizes))} - {len(kernel.sizes) - 2} if is_by_column else set()


def table_bytes(
    tables: list[list[vec.PickOp]], target: AscendTarget, elements: int, rows: int, columns: int
) -> list[int]:
    """The UB for each table: all that a tile can reach, or else a share that grows with it."""
    sizes = []
    for op, *_ in tables:
        most = max(elements * _BYTES_PER_LANE, _AMPLE_BYTES) // len(tables)
        if len(op.lookups) > 1:  # With an index for each row, as in a resize, most of it is picked.
            most //= 4
        if Feature.ALL_INTEGERS in target.features and op.tile.element.bytes <= 2:
            most = min(most, _NARROW_REACH)
        sizes.append(round_up(max(int(min(most, _reach(op, rows, columns))), _LEAST_BYTES), 256))
    return sizes


def _reach(op: vec.PickOp, rows: int, columns: int) -> float:
    (lane, *others), (per_row, per_column) = op.lookups, op.view.strides[-2:]
    if not isinstance(lane.extent, int):
        return inf
    size, width = op.tile.element.bytes, 1 if per_column == 0 else columns
    lines, length = (width, lane.extent + 1) if lane.stride == 1 else (lane.extent + 1, width)
    is_by_row = per_row != 0 or any(tile_of(one.index).shape is Shape.ROW for one in others)
    return lines * round_up(length * size, BLOCK_BYTES) * (rows if is_by_row else 1)
