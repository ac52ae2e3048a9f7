"""Views whose elements lie a few apart. The DMA moves their whole span, and UB rearranges it.

Those that share a span are a group, with a lane each; its first member does the transfer.
"""

from typing import TypeVar

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, tile_of
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.lowering.ascend.halos import halo_group
from hfusion_py.lowering.ascend.sums import is_summed
from hfusion_py.targets.ascend import BLOCK_BYTES

Access = TypeVar("Access", vec.LoadOp, vec.StoreOp)
_WIDEST_STORE = 4


def stride_of(op: vec.MemoryOp) -> int | None:
    """None unless the span takes no more UB than a block for each element would."""
    stride, width = op.view.strides[-1], buffer_element(op.buffer).bytes
    return stride if isinstance(stride, int) and 1 < stride <= BLOCK_BYTES // width else None


def group_of(op: Access) -> list[tuple[Access, int]]:
    """The members in the order of their lanes, each with its lane."""
    stride, group = stride_of(op), list[tuple[Access, int]]()
    if stride is None or not isinstance(op.view.offset, int):
        return [(op, 0)]
    alike = [
        (offset, other)
        for other in op.parent.ops  # type: ignore[union-attr]
        if isinstance(other, type(op))
        and vec.ADDRESS not in other.attributes
        and (other.buffer, other.view.strides) == (op.buffer, op.view.strides)
        and isinstance(offset := other.view.offset, int)
    ]
    start = None
    for offset, other in sorted(alike, key=lambda pair: pair[0]):
        if start is None or offset >= start + stride:
            if any(member is op for member, _ in group):
                break
            start, group = offset, []
        group.append((other, offset - start))
    return group


def filling_stores(op: vec.StoreOp) -> list[vec.StoreOp]:
    """The group, if it writes every element of its span once. Otherwise none."""
    stride = stride_of(op)
    if stride is None or stride > _WIDEST_STORE or op.view.shape is not vec.Shape.FULL:
        return []
    stores, lanes = zip(*group_of(op), strict=True)
    is_filled = list(lanes) == list(range(stride)) and not any(one.combiner for one in stores)
    return list(stores) if is_filled else []


def is_interleaved(op: Operation) -> bool:
    """Of a load or a store: whether its group is moved as one span."""
    if isinstance(op, vec.StoreOp):
        stores = filling_stores(op)
        return bool(stores) and tile_of(stores[0].value).packing is Packing.INTERLEAVED
    return isinstance(op, vec.LoadOp) and op.tile.packing is Packing.INTERLEAVED


def loads_with(op: Operation) -> list[Operation]:
    """The loads that share a transfer with this one, by lanes or by rows. Mostly there are none."""
    if isinstance(op, vec.LoadOp) and is_interleaved(op):
        return [load for load, _ in group_of(op)]
    return halo_group(op)


def mover_of(op: Operation) -> Operation:
    """The op whose transfer serves this one: mostly, itself."""
    if loads := loads_with(op):
        return loads[0]
    return filling_stores(op)[0] if isinstance(op, vec.StoreOp) and is_interleaved(op) else op


def has_transfer(op: Operation) -> bool:
    return isinstance(op, vec.MemoryOp) and mover_of(op) is op and not is_summed(op)


def access_of(span: SSAValue) -> vec.LoadOp | vec.StoreOp:
    """The load that gives an interleaved tile, or the store that takes it."""
    ops = (span.owner, *(use.operation for use in span.uses))
    return next(op for op in ops if isinstance(op, vec.LoadOp | vec.StoreOp))


def lane_of(op: vec.LoadOp) -> int:
    return next(lane for member, lane in group_of(op) if member is op)


def planes_of(op: Operation) -> list[SSAValue]:
    """What a copy interleaves: its own source, and the values of the group's other stores."""
    if not isinstance(op, vec.CopyOp) or op.tile.packing is not Packing.INTERLEAVED:
        return []
    store = access_of(op.result)
    assert isinstance(store, vec.StoreOp)
    return [op.source, *(other.value for other in filling_stores(store)[1:])]
