"""Loads and stores that have no DMA of their own.

Two kinds of group share one transfer, which the first member makes. An *interleaved span* is
strided accesses such as `x[0::2]` and `x[1::2]`, each of which has a *lane*. A *halo* is loads a
few rows apart, such as `x[:-1]` and `x[1:]`. A sum of columns has no transfer: it stays in UB.
"""

from collections.abc import Hashable

from xdsl.dialects.builtin import IntegerAttr
from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.interleaving import filling_stores, span_of
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, tile_of
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.targets.ascend import BLOCK_BYTES

ROWS_BELOW = "rows_below"
"""The attribute of a load in a halo: how far below the first of its group it starts."""
SUMMED = "summed_in_ub"
"""The attribute of a scatter whose rows are summed in UB."""


def stride_of(op: vec.MemoryOp) -> int | None:
    """The stride along a row, if elements lie at most a block apart. Otherwise None."""
    stride, width = op.view.strides[-1], buffer_element(op.buffer).bytes
    return stride if isinstance(stride, int) and 1 < stride <= BLOCK_BYTES // width else None


def interleaved_stores(op: vec.StoreOp) -> list[vec.StoreOp]:
    """The stores that fill its span, if UB can interleave them. Otherwise none."""
    return filling_stores(op) if stride_of(op) and op.view.shape is vec.Shape.FULL else []


def is_interleaved(op: Operation) -> bool:
    """Whether `op` is a load or a store whose group is moved as one span."""
    if isinstance(op, vec.StoreOp):
        stores = interleaved_stores(op)
        return bool(stores) and tile_of(stores[0].value).packing is Packing.INTERLEAVED
    return isinstance(op, vec.LoadOp) and op.tile.packing is Packing.INTERLEAVED


def loads_with(op: Operation) -> list[Operation]:
    """The loads that share a transfer with this one, by lanes or by rows. Mostly there are none."""
    if isinstance(op, vec.LoadOp) and is_interleaved(op):
        return [load for load, _ in span_of(op)]
    return halo_group(op)


def mover_of(op: Operation) -> Operation:
    """The op whose transfer serves this one: mostly, itself."""
    if loads := loads_with(op):
        return loads[0]
    return interleaved_stores(op)[0] if isinstance(op, vec.StoreOp) and is_interleaved(op) else op


def has_transfer(op: Operation) -> bool:
    return isinstance(op, vec.MemoryOp) and mover_of(op) is op and not is_summed(op)


def access_of(span: SSAValue) -> vec.LoadOp | vec.StoreOp:
    """The load that gives an interleaved tile, or the store that takes it."""
    ops = (span.owner, *(use.operation for use in span.uses))
    return next(op for op in ops if isinstance(op, vec.LoadOp | vec.StoreOp))


def lane_of(op: vec.LoadOp) -> int:
    return next(lane for member, lane in span_of(op) if member is op)


def planes_of(op: Operation) -> list[SSAValue]:
    """What a copy interleaves: its own source, and the values of the group's other stores."""
    if not isinstance(op, vec.CopyOp) or op.tile.packing is not Packing.INTERLEAVED:
        return []
    store = access_of(op.result)
    assert isinstance(store, vec.StoreOp)
    return [op.source, *(other.value for other in interleaved_stores(store)[1:])]


def halo_place(op: Operation) -> tuple[Hashable, int] | None:
    """Returns a key that the loads of one halo share, and the row at which `op` starts."""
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
    """How many rows below its halo's first load `op` starts, or None if it is in no halo."""
    below = op.attributes.get(ROWS_BELOW) if isinstance(op, Operation) else None
    return below.value.data if isinstance(below, IntegerAttr) else None


def halo_group(op: Operation) -> list[Operation]:
    """The loads of `op`'s halo from the top down, or none if it is in no halo."""
    if rows_below(op) is None or not (place := halo_place(op)):
        return []
    others = (use.operation for use in op.operands[0].uses if rows_below(use.operation) is not None)
    group = [other for other in others if (there := halo_place(other)) and there[0] == place[0]]
    return sorted(group, key=lambda other: rows_below(other) or 0)


def halo_of(op: Operation) -> int:
    """The rows that the group's transfer takes beyond the tile's."""
    return max((rows_below(other) or 0 for other in halo_group(op)), default=0)


def is_summed(op: Operation) -> bool:
    return SUMMED in op.attributes
