"""What a boxed kernel keeps in UB for each way in which arrays lie in its box."""

from typing import NamedTuple

from xdsl.ir import Operation

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Packing, Role, Shape, tile_of
from hfusion_py.targets.ascend import BLOCK_BYTES


class BoxView(NamedTuple):
    """Loads, stores or counts that differ only in their array and offset. They share a table."""

    role: Role
    tile: vec.TileType
    box: vec.Box
    reads_gaps: bool
    """Whether a load may also read what lies between its elements, which no core is writing."""


def view_of(op: Operation) -> BoxView:
    """The view of an op with a box, or of the copy that packs or unpacks its tile."""
    if isinstance(op, vec.CopyOp):
        packs = op.tile.packing is Packing.BOXED
        mover = next(iter(op.result.uses)).operation if packs else op.source.owner
        assert isinstance(mover, vec.BoxOp)
        op = mover
    assert isinstance(op, vec.BoxOp)
    box = op.box._replace(offset=0)
    if isinstance(op, vec.StoreBoxOp):
        return BoxView(Role.OUT, tile_of(op.value), box, False)
    if isinstance(op, vec.LoadBoxOp):
        is_written = any(isinstance(use.operation, vec.WriteOp) for use in op.buffer.uses)
        return BoxView(Role.IN, op.tile, box, not is_written)
    return BoxView(Role.TEMP, tile_of(op.results[0]), box, False)


def views_of(kernel: vec.KernelOp) -> list[BoxView]:
    return list(dict.fromkeys(view_of(op) for op in kernel.body_ops() if isinstance(op, vec.BoxOp)))


def run_bytes(tile: vec.TileType) -> int:
    """The room that each lane has among the runs.

    The host shrinks the columns until the runs fit. That does not help a tile without columns,
    which therefore has a block for each lane: the most that a run of one element takes.
    """
    return BLOCK_BYTES if tile.shape is Shape.ROW else tile.element.bytes
