"""Gives tile values their slots, reusing a slot once its value is dead."""

from bisect import bisect, insort
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from xdsl.dialects.builtin import UnitAttr
from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec


class Lifetime(NamedTuple):
    """Op n reads at time 2n and writes at 2n + 1. Both ends count."""

    start: int
    end: int
    needs: vec.Slot
    ops: tuple[vec.TileOp, ...]
    """Those whose results take turns in the slot. Mostly there is one."""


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


def lifetimes(
    ops: list[Operation],
    needs: Callable[[vec.TileOp], vec.Slot | None],
    may_overwrite: Callable[[Operation, SSAValue], bool],
) -> dict[SSAValue, Lifetime]:
    """Of each value that `needs` room. One that its last user `may_overwrite` dies earlier."""
    time, last = {op: 2 * number for number, op in enumerate(ops)}, _last_uses(ops)
    lives: dict[SSAValue, Lifetime] = {}
    for op in ops:
        op.attributes.pop("slot", None)
        if not isinstance(op, vec.TileOp) or isinstance(op, vec.ConstantOp | vec.ReinterpretOp):
            continue
        if slot := needs(op):
            value, sweep, start = op.results[0], op.parent_op(), time[op] + 1
            user = last.get(value, op)
            end = max(start, time[user] + (not may_overwrite(user, value)))
            if isinstance(op, vec.ReductionOp) and isinstance(sweep, vec.SweepOp):
                start = time[sweep]  # An accumulator lives from the start of its sweep.
            lives[value] = Lifetime(start, end, slot, (op,))
    return lives


def assign_slots(
    kernel: vec.KernelOp,
    lives: Iterable[Lifetime],
    fits: Callable[[Lifetime, list[Lifetime]], bool],
) -> None:
    """First fit, in the order given. An operand's slot is tried first, to compute in place.

    `fits` says whether a value may join those in a slot, the first of which set its size.
    """
    tenants: list[list[Lifetime]] = []
    spans: list[list[tuple[int, int]]] = []
    placed: dict[SSAValue, int] = {}

    def takes(number: int, life: Lifetime) -> bool:
        after = bisect(spans[number], (life.start, life.end))
        near = spans[number][max(after - 1, 0) : after + 1]
        is_free = all(end < life.start or life.end < start for start, end in near)
        return is_free and fits(life, tenants[number])

    for life in lives:
        operands = [placed[x] for x in map(storage_of, life.ops[0].operands) if x in placed]
        fitting = (n for n in (*operands, *range(len(tenants))) if takes(n, life))
        if (number := next(fitting, len(tenants))) == len(tenants):
            tenants.append([])
            spans.append([])
        tenants[number].append(life)
        insort(spans[number], (life.start, life.end))
        for op in life.ops:
            op.slot = placed[op.results[0]] = number
    kernel.slots = [first.needs for first, *_ in tenants]


def _last_uses(ops: list[Operation]) -> dict[SSAValue, Operation]:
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
