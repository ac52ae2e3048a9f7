"""Loads and stores that have no DMA of their own.

Strided accesses such as `x[0::2]` and `x[1::2]` are an *interleaved span*, in which each has a
*lane*. The first makes one transfer for all. A sum of columns has no transfer: it stays in UB.
"""

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.interleaving import filling, span_of
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, tile_of
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.targets.ascend import BLOCK_BYTES

SUMMED = "summed_in_ub"
"""The attribute of a scatter whose rows are summed in UB."""
_WIDEST_STORE = 4
"""The most stores that are interleaved into one."""


def stride_of(op: vec.MemoryOp) -> int | None:
    """The stride along a row, if elements lie at most a block apart. Otherwise None."""
    stride, width = op.view.strides[-1], buffer_element(op.buffer).bytes
    return stride if isinstance(stride, int) and 1 < stride <= BLOCK_BYTES // width else None


def interleaved_stores(op: vec.StoreOp) -> list[vec.StoreOp]:
    """The stores that fill its span, if UB can interleave them. Otherwise none."""
    return filling(op, _WIDEST_STORE) if stride_of(op) and op.view.shape is vec.Shape.FULL else []


def is_interleaved(op: Operation) -> bool:
    """Whether `op` is a load or a store whose group is moved as one span."""
    if isinstance(op, vec.StoreOp):
        stores = interleaved_stores(op)
        return bool(stores) and tile_of(stores[0].value).packing is Packing.INTERLEAVED
    return isinstance(op, vec.LoadOp) and op.tile.packing is Packing.INTERLEAVED


def loads_with(op: Operation) -> list[Operation]:
    """The loads that share a transfer with this one. Mostly there are none."""
    if isinstance(op, vec.LoadOp) and is_interleaved(op):
        return [load for load, _ in span_of(op)]
    return []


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


def is_summed(op: Operation) -> bool:
    return SUMMED in op.attributes
