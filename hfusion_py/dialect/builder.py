"""The base of every IR builder: an insertion point, a source location, and CSE as it builds."""

from collections.abc import Hashable
from typing import TypeVar

from xdsl.dialects.builtin import LocationAttr, UnknownLoc
from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.dialect.effects import is_pure, value_number

Op = TypeVar("Op", bound=Operation)


class Builder:
    """Inserts ops ahead of `before`, or at the block's end. That point may only move forward."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.before: Operation | None = None
        self.location: LocationAttr = UnknownLoc()
        self._numbered: dict[Hashable, Operation] = {}

    def insert(self, op: Op) -> Op:
        """Inserts the op without CSE, so the caller may still change it."""
        op.location = self.location
        for region in op.regions:
            for inner in region.walk():
                if isinstance(inner.location, UnknownLoc):
                    inner.location = self.location
        self.place(op)
        return op

    def place(self, op: Operation) -> None:
        """Inserts an op that keeps its own location."""
        if self.before is None:
            self.block.add_op(op)
        else:
            self.block.insert_op_before(op, self.before)

    def add(self, op: Operation) -> SSAValue:
        """The op's result, or that of an equal op that was added before."""
        first = self.first_like(op) if self.may_merge(op) else op
        if first is op:
            self.insert(op)
        else:
            op.drop_all_references()
        return first.results[0]

    def may_merge(self, op: Operation) -> bool:
        return is_pure(op)

    def first_like(self, op: Operation) -> Operation:
        return self._numbered.setdefault(value_number(op), op)

    def forget(self) -> None:
        """Stops reusing the ops that were built so far."""
        self._numbered.clear()
