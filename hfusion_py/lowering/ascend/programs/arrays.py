"""A program's tensors as arrays in UB: which values share one, when it is live, and its place."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from math import prod
from sys import maxsize
from typing import NamedTuple

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import inner_blocks, root_of
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.dialect import tile, vec
from hfusion_py.dialect.types import element_of, is_tensor
from hfusion_py.dialect.upstream import scf
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.lowering.ascend.programs.boxes import static_shape
from hfusion_py.numerics.counts import round_up
from hfusion_py.numerics.elements import Element
from hfusion_py.targets.ascend import REPEAT_BYTES

_MOST_HELD = 3
"""The most buffers of one queue that a program holds at once."""


@dataclass(eq=False)
class Array:
    name: str
    element: Element
    length: int
    values: list[SSAValue] = field(default_factory=list)
    first: int = maxsize
    last: int = -1
    """The times of its first and last use, counted in ops."""

    @property
    def bytes(self) -> int:
        return round_up(max(self.length, 1) * self.element.bytes, REPEAT_BYTES)


class Group(NamedTuple):
    """Arrays that lie in one buffer of a queue, which is held from op `start` to op `end`."""

    role: vec.Role
    arrays: list[Array]
    start: Operation
    last_transfer: Operation
    end: Operation

    def offsets(self, sizes: Mapping[Array, int]) -> list[int]:
        """Of each array, and then of the end."""
        return list(accumulate((sizes[array] for array in self.arrays), initial=0))


def is_loop(op: Operation | None) -> bool:
    return isinstance(op, scf.ForOp | scf.WhileOp)


def is_transfer(op: Operation | None) -> bool:
    """Whether it moves a tensor as a plain box."""
    if not isinstance(op, tile.AccessOp) or op.indices or (op.mask and is_tensor(op.mask.type)):
        return False
    return is_tensor((op.results or op.operands)[0].type)


class Arrays:
    def __init__(self, function: FuncOp, kernels: Mapping[str, vec.KernelOp]) -> None:
        self._kernels, self._body = kernels, function.body.block
        self.of: dict[SSAValue, Array] = {}
        self.start: dict[Operation, int] = {}
        self.end: dict[Operation, int] = {}
        """The time of each op, and of the last op inside it."""
        self._number(self._body)
        for argument in function.args:
            if is_tensor(argument.type) and argument.first_use:
                self._add(argument, function).first = -1
        for op in self.start:
            self._visit(op)
        self.all = list(dict.fromkeys(self.of.values()))
        self.groups = [*self._few(self._loaded()), *self._few(self._stored())]

    def _number(self, block: Block) -> None:
        for op in block.ops:
            self.start[op] = len(self.start)
            for inner in inner_blocks(op):
                self._number(inner)
            self.end[op] = len(self.start) - 1

    def _add(self, value: SSAValue, op: Operation, array: Array | None = None) -> Array:
        if value not in self.of:
            name = root_of(op.memory).name_hint if isinstance(op, tile.LoadOp) else value.name_hint
            element = element_of(value.type)
            array = array or Array(name or "tile", element, prod(static_shape(value, op)))
            array.values.append(value)
            self.of[value] = array
        return self.of[value]

    def _touch(self, value: SSAValue, op: Operation) -> None:
        """Extends the array's live range to this use, and over each loop that captures it."""
        array, first, last = self.of[value], self.start[op], self.start[op]
        home = value.owner if isinstance(value.owner, Block) else value.owner.parent
        while op.parent is not home and (around := op.parent_op()):
            op = around
            first, last = (self.start[op], self.end[op]) if is_loop(op) else (first, last)
        array.first, array.last = min(array.first, first), max(array.last, last)

    def _visit(self, op: Operation) -> None:
        if isinstance(op, tile.LeadingOp):
            self._add(op.result, op, self.of[op.source])
        for value in (value for value in op.operands if is_tensor(value.type)):
            self._touch(value, op)
        if isinstance(op, scf.ForOp):
            self._carry(op)
        if isinstance(op, scf.WhileOp):
            for result, argument in zip(op.results, op.after_region.block.args, strict=True):
                if is_tensor(result.type):
                    self._add(argument, op, self._add(result, op))
        results = [value for value in op.results if is_tensor(value.type)]
        for value in (*results, *(x for block in inner_blocks(op) for x in block.args)):
            if is_tensor(value.type):
                array = self._add(value, op)
                if not isinstance(op, vec.AllocOp):
                    array.first = min(array.first, self.start[op])
                    array.last = max(array.last, self.end[op])
        for block in inner_blocks(op) if isinstance(op, scf.IfOp) and results else ():
            for result, value in zip(op.results, yielded_by(block), strict=True):
                if self._is_fresh(value, block):
                    self._add(value, op, self.of[result])

    def _is_fresh(self, value: SSAValue, block: Block) -> bool:
        """Whether kernels of this block compute it, and one op at most passes it on."""
        is_new = isinstance(value.owner, vec.AllocOp) and value.owner.parent is block
        passing = (use for use in value.uses if use.operation.dialect_name() == "scf")
        return is_new and len(list(passing)) <= 1

    def _users(self, value: SSAValue, block: Block) -> list[Operation]:
        found = {block.find_ancestor_op_in_block(use.operation) for use in value.uses}
        return sorted(filter(None, found), key=self.start.__getitem__)

    def _carry(self, loop: scf.ForOp) -> None:
        """A carried tensor takes over its initial value's array, and is updated in place."""
        block, outer = loop.body.block, loop.parent
        assert outer is not None
        carried = zip(loop.iter_args, block.args[1:], yielded_by(block), strict=True)
        for result, (init, old, new) in zip(loop.results, carried, strict=True):
            if not is_tensor(old.type):
                continue
            is_last = all(
                use.operation is loop or self.start[use.operation] < self.start[loop]
                for use in init.uses
            )
            is_spare = self._is_fresh(init, outer) and is_last and len(self.of[init].values) == 1
            array = self._add(old, loop, self.of[init] if is_spare else None)
            self._add(result, loop, array)
            if self._is_fresh(new, block) and self._may_replace(old, new, block):
                self._add(new, loop, array)

    def _may_replace(self, old: SSAValue, new: SSAValue, block: Block) -> bool:
        """Whether `new` can be computed in `old`'s array without clobbering a later read of it."""
        writer, readers = self._users(new, block)[0], self._users(old, block)
        if any(isinstance(use.operation, tile.LeadingOp) for use in old.uses):
            return False
        if not readers or self.start[readers[-1]] < self.start[writer]:
            return True
        if readers[-1] is not writer or not isinstance(writer, vec.LaunchOp):
            return False
        kernel = self._kernels[writer.kernel_names[0]]
        passed = dict[SSAValue, SSAValue](
            zip(kernel.body.block.args, writer.arguments, strict=True)
        )
        ops = [
            op for op in kernel.body_ops() if any(passed.get(x) in (old, new) for x in op.operands)
        ]
        *loads, store = ops
        if not isinstance(store, vec.StoreOp) or passed[store.buffer] is not new:
            return False
        strides = enumerate(zip(kernel.sizes, store.view.strides, strict=True))
        is_once = all(n == 1 or step != 0 or axis in kernel.reduced for axis, (n, step) in strides)
        return is_once and all(
            isinstance(op, vec.LoadOp)
            and op.view == store.view
            and vec.ADDRESS not in op.attributes
            for op in loads
        )

    # Queues.

    def _span(self, array: Array, block: Block) -> list[Operation]:
        """The ops of the block during which the array is live, or none if it can have no queue."""
        ops = [
            op for op in block.ops if self.end[op] >= array.first and self.start[op] <= array.last
        ]
        is_plain = not any(is_loop(inner) for op in ops for inner in op.walk())
        is_own = all(isinstance(value.owner, tile.LeadingOp) for value in array.values[1:])
        return ops if is_plain and is_own and block.last_op not in ops else []

    def _loaded(self) -> list[Group]:
        """Loads with only scalar work between them share a buffer."""
        groups: list[Group] = []
        is_open = False
        for op in self.start:
            if isinstance(op, tile.LoadOp) and is_transfer(op) and op.parent:
                if span := self._span(array := self.of[op.result], op.parent):
                    group = groups.pop() if is_open else Group(vec.Role.IN, [], op, op, op)
                    end = max(group.end, span[-1], key=self.start.__getitem__)
                    arrays = [*group.arrays, array]
                    groups.append(group._replace(arrays=arrays, last_transfer=op, end=end))
                is_open = bool(span)
            elif op.dialect_name() == "scf" or any(map(is_tensor, op.operand_types)):
                is_open = False
        return groups

    def _stored(self) -> list[Group]:
        groups = []
        for op in self.start:
            if isinstance(op, tile.WriteOp) and is_transfer(op) and op.parent:
                span = self._span(array := self.of[op.value], op.parent)
                others = [use.operation for use in op.value.uses if use.operation is not op]
                is_computed = all(isinstance(other, vec.LaunchOp) for other in others)
                if self._is_fresh(op.value, op.parent) and is_computed and span[-1:] == [op]:
                    groups.append(Group(vec.Role.OUT, [array], span[0], op, op))
        return sorted(groups, key=lambda group: self.start[group.start])

    def _few(self, groups: list[Group]) -> list[Group]:
        kept: list[Group] = []
        for group in groups:
            kept += [group] * (self.held([*kept, group]) <= _MOST_HELD)
        return kept

    def held(self, groups: Sequence[Group]) -> int:
        """The most of these groups that are live at once."""
        spans = [(self.start[group.start], self.end[group.end]) for group in groups]
        return max((sum(a <= time <= b for a, b in spans) for time, _ in spans), default=0)


class Interval(NamedTuple):
    key: object
    first: int
    last: int
    bytes: int


def first_fit(intervals: Iterable[Interval]) -> tuple[dict[object, int], int]:
    """An offset for each interval, largest first, and the bytes that they take together."""
    offsets: dict[object, int] = {}
    placed: list[tuple[int, Interval]] = []
    for one in sorted(intervals, key=lambda one: -one.bytes):
        offset = 0
        for start, other in placed:
            is_live = other.first <= one.last and one.first <= other.last
            if is_live and start < offset + one.bytes:
                offset = max(offset, start + other.bytes)
        offsets[one.key] = offset
        placed = sorted([*placed, (offset, one)], key=lambda pair: pair[0])
    return offsets, max((start + one.bytes for start, one in placed), default=0)
