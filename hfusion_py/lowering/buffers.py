"""Gives tile values their slots, reusing a slot once its value is dead."""

from bisect import bisect, insort
from collections.abc import Callable, Iterable
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.dialect import vec


class Lifetime(NamedTuple):
    """The live interval of a value, both ends included. Op n reads at 2n and writes at 2n + 1."""

    start: int
    end: int
    needs: vec.Slot
    ops: tuple[vec.TileOp, ...]
    """The ops whose results share this interval. There are several only for a chain of FMAs."""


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
    """The live interval of each value that `needs` a slot.

    If its last user `may_overwrite` it, the interval ends at that op's read, so that the op's
    result can take the same slot.
    """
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

    `fits(life, tenants)` says whether a value may use the slot of `tenants`. The first tenant sets
    a slot's size.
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
