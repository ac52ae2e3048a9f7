"""Gives tile values their slots, reusing a slot once its value is dead."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec


class Need(NamedTuple):
    slot: vec.Slot
    may_overlap: bool
    """Whether the op may write where an operand that it reads for the last time lies."""


Policy = Callable[[vec.TileOp], Need | None]
"""What room an op's result takes on one target, if any."""


def storage_of(value: SSAValue) -> SSAValue:
    """The value whose slot holds `value`."""
    while True:
        op = value.owner
        if isinstance(op, vec.ReinterpretOp):
            value = op.source
        elif isinstance(op, vec.SweepOp):
            value = op.reductions[op.results.index(value)].result
        else:
            return value


def assign_slots(kernel: vec.KernelOp, policy: Policy) -> None:
    ops = list(kernel.body_ops())
    dying: dict[Operation, list[SSAValue]] = defaultdict(list)
    for value, op in last_uses(ops).items():
        dying[op].append(value)
    slots: list[vec.Slot] = []
    free: dict[vec.Slot, list[int]] = defaultdict(list)
    held: dict[SSAValue, int] = {}

    def take(op: vec.TileOp, slot: vec.Slot) -> None:
        if not free[slot]:
            free[slot].append(len(slots))
            slots.append(slot)
        op.slot = held[op.results[0]] = free[slot].pop()

    def release(op: Operation) -> None:
        for value in dying.pop(op, ()):
            if (number := held.pop(value, None)) is not None:
                free[slots[number]].append(number)

    for op in ops:
        # An accumulator lives from the start of its sweep.
        defined = op.reductions if isinstance(op, vec.SweepOp) else [op]
        for new in defined:
            if isinstance(new, vec.TileOp) and new.results[0] not in held:
                new.attributes.pop("slot", None)
                if need := policy(new):
                    if need.may_overlap and new is op:
                        release(op)
                    take(new, need.slot)
        release(op)
    kernel.slots = slots


def last_uses(ops: list[Operation]) -> dict[SSAValue, Operation]:
    last: dict[SSAValue, Operation] = {}
    for op in ops:
        block = op.parent
        assert block is not None and block.last_op is not None
        in_sweep = isinstance(block.parent_op(), vec.SweepOp)
        for value in map(storage_of, op.operands):
            if isinstance(value.owner, Operation):
                # What comes from outside a sweep is read again at its next step.
                outside = in_sweep and value.owner.parent is not block
                last[value] = block.last_op if outside else op
    return last


def assign_cpu_slots(kernel: vec.KernelOp) -> None:
    """A CPU reads and writes main memory in place, so only the values in between take room."""
    written, direct = kernel.written(), _mark_direct_stores(kernel)

    def need(op: vec.TileOp) -> Need | None:
        in_place = isinstance(op, vec.LoadOp) and op.buffer not in written
        if in_place or op in direct or isinstance(op, vec.ConstantOp | vec.ReinterpretOp):
            return None
        rivals = [value for value in op.operands if _is_room(value, op)]
        same_type = all(storage_of(value).type == value.type == op.tile for value in rivals)
        slot = vec.Slot(vec.Role.TEMP, op.tile.shape, op.tile.element.bytes)
        return Need(slot, may_overlap=isinstance(op, vec.MapOp) and same_type)

    assign_slots(kernel, need)


def _mark_direct_stores(kernel: vec.KernelOp) -> set[Operation]:
    """Lets an op put its result straight into the output, and gives the ops that do."""
    stores = [op for op in kernel.body_ops() if isinstance(op, vec.StoreOp)]
    reread = {op.buffer for op in kernel.body_ops() if isinstance(op, vec.LoadOp | vec.GatherOp)}
    reread.update(store.buffer for store in stores if store.combiner is not None)
    direct: set[Operation] = set()
    for store in stores:
        op = store.value.owner
        if (
            isinstance(op, vec.MapOp | vec.CastOp | vec.IotaOp | vec.BroadcastOp)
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
    """The chain of values that only lead to `op`'s, and so can take turns in its place."""
    while isinstance(op, vec.MapOp):
        earlier = [
            producer
            for value in op.ins
            if isinstance(producer := value.owner, vec.MapOp | vec.CastOp)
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
