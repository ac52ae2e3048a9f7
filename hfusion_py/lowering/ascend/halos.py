"""Loads of one array that lie a few rows apart, as in a convolution, share one taller transfer."""

from collections import defaultdict
from collections.abc import Hashable

from xdsl.dialects.builtin import IntegerAttr, i64
from xdsl.ir import Operation

from hfusion_py.dialect import vec

_BELOW = "rows_below"
"""The attribute of each such load: how far below the first of its group it starts."""
_TALLEST = 8


def mark_halos(kernel: vec.KernelOp) -> None:
    alike: dict[Hashable, dict[int, Operation]] = defaultdict(dict)
    for op in kernel.body_ops() if kernel.sizes[-2] != 1 else ():
        if place := _place(op):
            alike[place[0]].setdefault(place[1], op)
    for loads in alike.values():
        first = min(loads)
        group = {row - first: op for row, op in loads.items() if row - first <= _TALLEST}
        for below, op in group.items() if len(group) > 1 else ():
            op.attributes[_BELOW] = IntegerAttr(below, i64)


def _place(op: Operation) -> tuple[Hashable, int] | None:
    """What the members of a group have in common, and the row at which this one starts."""
    if not isinstance(op, vec.LoadOp | vec.GatherOp) or vec.ADDRESS in op.attributes:
        return None
    if op.tile != vec.TileType.of(op.tile.element, vec.Shape.FULL):
        return None
    offset, strides = op.view
    if isinstance(op, vec.LoadOp):
        if not (isinstance(offset, int) and isinstance(per_row := strides[-2], int)):
            return None
        return (op.parent, op.buffer, strides, offset % per_row), offset // per_row
    window = vec.window_of(op.lookups[0]) if len(op.lookups) == 1 else None
    if not window or window.strides[-2:] != (1, 0) or not isinstance(window.offset, int):
        return None
    return (op.parent, op.buffer, op.view, window.strides, op.lookups[0][1:]), window.offset


def rows_below(op: object) -> int | None:
    """None for an op that is in no group."""
    below = op.attributes.get(_BELOW) if isinstance(op, Operation) else None
    return below.value.data if isinstance(below, IntegerAttr) else None


def halo_group(op: Operation) -> list[Operation]:
    """From the top down. Empty for an op that is in no group."""
    if rows_below(op) is None or not (place := _place(op)):
        return []
    others = (use.operation for use in op.operands[0].uses if rows_below(use.operation) is not None)
    group = [other for other in others if (there := _place(other)) and there[0] == place[0]]
    return sorted(group, key=lambda other: rows_below(other) or 0)


def halo_of(op: Operation) -> int:
    """The rows that the group's transfer takes beyond the tile's."""
    return max((rows_below(other) or 0 for other in halo_group(op)), default=0)
