"""Which values need a slot of scratch on the numpy backend."""

from collections.abc import Iterator

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec
from hfusion_py.lowering.buffers import assign_slots, lifetimes, storage_of


def assign_cpu_slots(kernel: vec.KernelOp) -> None:
    """Gives slots to intermediates. Most loads and stores need none: they use arrays in place."""
    written, direct = kernel.written(), _mark_direct_stores(kernel)

    def needs(op: vec.TileOp) -> vec.Slot | None:
        in_place = op in direct or (isinstance(op, vec.LoadOp) and op.buffer not in written)
        return None if in_place else vec.Slot(vec.Role.TEMP, op.tile.shape, op.tile.element.bytes)

    def may_overwrite(op: Operation, _: SSAValue) -> bool:
        if not isinstance(op, vec.MapOp):
            return False
        rivals = (value for value in op.operands if _is_room(value, op))
        return all(storage_of(value).type == value.type == op.tile for value in rivals)

    lives = lifetimes(list(kernel.body_ops()), needs, may_overwrite).values()
    by_start = sorted(lives, key=lambda life: life.start)
    assign_slots(kernel, by_start, lambda life, tenants: life.needs == tenants[0].needs)


def _mark_direct_stores(kernel: vec.KernelOp) -> set[Operation]:
    """Marks the stores whose producer can write straight into the output; returns the producers."""
    stores = [op for op in kernel.body_ops() if isinstance(op, vec.StoreOp)]
    reread = {op.buffer for op in kernel.body_ops() if isinstance(op, vec.LoadOp | vec.GatherOp)}
    reread.update(store.buffer for store in stores if store.combiner is not None)
    direct: set[Operation] = set()
    for store in stores:
        op = store.value.owner
        if (
            isinstance(op, vec.MapOp | vec.CastOp | vec.IotaOp | vec.BroadcastOp | vec.SortOp)
            and (store.view.strides[-1] == 1 or not isinstance(op, vec.SortOp))
            and op not in direct
            and op.parent is store.parent
            and op.tile.shape is store.view.shape
            and store.buffer not in reread
        ):
            store.attributes[vec.StoreOp.DIRECT] = UnitAttr()
            direct.add(op)
            if store.view.strides[-1] == 1:
                direct.update(_updated_in_place(op))
    return direct


def _updated_in_place(op: vec.TileOp) -> Iterator[Operation]:
    """The chain of single-use producers of `op`, which can all compute in `op`'s destination."""
    while isinstance(op, vec.MapOp):
        earlier = [
            producer
            for value in op.ins
            if isinstance(producer := value.owner, vec.MapOp | vec.CastOp | vec.SortOp)
            and value.has_one_use()
            and (producer.tile, producer.parent) == (op.tile, op.parent)
        ]
        if not earlier:
            return
        yield (op := earlier[0])


def _is_room(operand: SSAValue, op: vec.TileOp) -> bool:
    """Whether `op`'s result could get this operand's slot."""
    tile = operand.type
    return (
        isinstance(tile, vec.TileType)
        and tile.shape is op.tile.shape
        and tile.element.bytes == op.tile.element.bytes
    )
