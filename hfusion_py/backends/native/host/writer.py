"""Translates a host function op by op. An op with no rule becomes a call back into Python."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from typing import Any, cast

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import GRID_ARGUMENTS, is_kernel, root_of
from hfusion_py.analysis.nests import yielded_by
from hfusion_py.backends.native.dispenser import take_tasks
from hfusion_py.backends.native.host import accesses
from hfusion_py.backends.native.host.values import (
    Held,
    Scalar,
    ScalarEmitter,
    Strided,
    every,
    from_words,
    to_words,
    word_count,
)
from hfusion_py.backends.native.host.workspace import Workspace
from hfusion_py.backends.native.ir import INDEX, POINTER, Function, Module, Value
from hfusion_py.dialect import vec
from hfusion_py.dialect.dispatch import look_up
from hfusion_py.dialect.effects import captured
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import element_of, is_memref, is_tensor, shape_of
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.lowering.cpu.placement import Placement
from hfusion_py.numerics.elements import I32, Array
from hfusion_py.targets.cpu import Cpu

ENTRY = "run"
_FETCHED_ROW = 1 << 11
"""The bytes from which a tile's row is worth prefetching."""
LONGEST_MOVE = 1 << 30
"""A native copy cannot see Ctrl-C, so Python does those of more elements than this."""

Results = Sequence[Held]
Rules = Mapping[type[Operation], Callable[["HostWriter", Any], Results]]


class NotNative(Exception):
    """A rule raises this, before it has emitted any code, to leave its op to Python."""


class HostWriter:
    """Writes the function that each thread runs: a loop over a grid's programs, or just one.

    Its first argument points to words: the number of programs, how many make a task, the number of
    threads, this thread's number, and then each argument's. A memref has one more word, which says
    that no other argument aliases it with a write.
    """

    def __init__(
        self,
        function: FuncOp,
        variants: Mapping[vec.LaunchOp, Sequence[vec.KernelOp]],
        rules: Rules,
        cpu: Cpu,
        has_grid: bool,
    ) -> None:
        self.code = code = Function(Module(cpu), ENTRY, [POINTER] * 4)
        plan, self._counters, base, callback = code.arguments
        self.workspace = Workspace(base, callback)
        self.requests: list[Operation] = []
        """The ops that Python may be asked to run, by their numbers."""
        self.left_to_python: list[Operation] = []
        self.constants: list[Array] = []
        self.work = 0
        """The elements that one program handles, counting each loop's body once."""
        self._rules = rules
        self.variants, self.has_grid, self.is_kernel = variants, has_grid, is_kernel(function)
        self.mover, self.emit = accesses.Mover(code, self.workspace), ScalarEmitter(code)
        self.placement = Placement(function, variants)
        self.values: dict[SSAValue, Held] = {}
        self.homes: dict[SSAValue, Value] = {}
        """Where a buffer must be, for a loop to carry it without a copy."""
        self.upcoming: dict[SSAValue, Value] = {}
        self._is_alone: dict[SSAValue, Value] = {}

        words = (plan.offset(number, 8).load(INDEX) for number in range(1 << 30))
        total, share, threads, seat = (next(words) for _ in range(4))
        for argument in function.args:
            self.values[argument] = from_words(argument.type, words)
            if is_memref(argument.type):
                self._is_alone[argument] = next(words).differs(0)
        if has_grid:
            self._programs(function.body.block, total, share, threads, seat)
        else:
            self._program(function.body.block)
        self.workspace.close()

    def _programs(
        self, body: Block, total: Value, share: Value, threads: Value, seat: Value
    ) -> None:
        """A task is `share` programs in a row."""
        code, last = self.code, body.args[-GRID_ARGUMENTS:]

        def program(number: Value, _: list[Value]) -> list[Value]:
            for size, id in zip(last[2:0:-1], last[:3:-1], strict=True):
                extent = self.index(size)
                self.values[id] = Scalar((number % extent).resize(32), I32)
                number /= extent
            self.values[last[3]] = Scalar(number.resize(32), I32)
            self.counted(partial(self._program, body))
            return []

        def task(number: Value) -> None:
            first = number * share
            code.loop(first, (first + share).intrinsic("smin", total), program)

        tasks = (total + share - 1) / share
        take_tasks(lambda owner: self._counters.offset(owner, 8), seat, threads, tasks, task)

    def _program(self, body: Block) -> None:
        if self.block(body, ()) and body.last_op:
            self._ask(body.last_op)

    def counted(self, write: Callable[[], Any]) -> Any:
        """Emits a loop's body, and charges its work against the next poll for Ctrl-C."""
        before, result = self.work, write()
        self.workspace.spend(min(self.work - before + 16, LONGEST_MOVE))
        return result

    def block(self, block: Block, arguments: Results) -> list[Held]:
        self.values.update(zip(block.args, arguments, strict=False))
        for op in list(block.ops)[:-1]:
            tensors = [v.type for v in (*op.operands, *op.results) if is_tensor(v.type)]
            self.work += sum(prod(size or 1 for size in shape_of(type)) for type in tensors)
            try:
                if (rule := look_up(self._rules, op)) is None:
                    raise NotNative
                results = rule(self, op)
            except NotNative:
                self.left_to_python.append(op)
                results = self._ask(op)
            self.values.update(zip(op.results, results, strict=True))
        return [self.values[value] for value in yielded_by(block)]

    def scalar(self, value: SSAValue) -> Scalar:
        return cast(Scalar, self.values[value])

    def strided(self, value: SSAValue) -> Strided:
        return cast(Strided, self.values[value])

    def index(self, value: Mixed) -> Value:
        if isinstance(value, int):
            return self.code.index(value)
        return self.scalar(value).value.resize(64)

    def indices(self, values: Sequence[Mixed]) -> list[Value]:
        return [self.index(value) for value in values]

    def slot_for(self, value: SSAValue) -> Strided:
        shape, element = static_shape(value), element_of(value.type)
        pointer = self.homes.get(value) or self.workspace.slot(prod(shape) * element.bytes)
        return Strided.dense(pointer, self.indices(shape), element)

    def _ask(self, op: Operation) -> list[Held]:
        self.requests.append(op)
        operands = [word for value in operands_of(op) for word in to_words(self.values[value])]
        count = sum(map(word_count, op.result_types))
        words = iter(self.workspace.ask(len(self.requests) - 1, operands, count))
        return [from_words(type, words) for type in op.result_types]

    def either(
        self,
        op: Operation,
        condition: Value,
        then: Callable[[], Results],
        otherwise: Callable[[], Results],
    ) -> Results:
        def words(branch: Callable[[], Results]) -> list[Value]:
            return [word for held in branch() for word in to_words(held)]

        if condition.known is not None:
            return then() if condition.known else otherwise()
        joined = iter(self.code.choose(condition, partial(words, then), partial(words, otherwise)))
        return [from_words(type, joined) for type in op.result_types]

    def checked(
        self, op: Operation, tests: Sequence[Value], write: Callable[[], Results]
    ) -> Results:
        """If a test fails, Python runs the op, and so raises the reference's error."""
        return self.either(op, every(self.code, tests), write, partial(self._ask, op))

    def prefetch(self, value: SSAValue, view: Strided, tile: Strided) -> None:
        """Makes the first kernel that uses a long row prefetch the next, assuming a fixed step."""
        count = tile.length.known or 0
        if count * tile.element.bytes >= _FETCHED_ROW and tile.sizes[-1].known == count:
            last = self.workspace.slot(8)
            self.upcoming[value] = view.address(2 * view.offset - last.load(INDEX))
            last.store(view.offset)

    def can_stand_for(self, memory: SSAValue, tile: Strided) -> Value:
        """The run-time test of whether kernels may use the view in place of a copy of it."""
        is_alone = self._is_alone[root_of(memory)]
        return every(self.code, [is_alone, accesses.is_like(self.strided(memory), tile)])

    def optional(self, value: SSAValue | None) -> Any:
        return value and self.values[value]


def operands_of(op: Operation) -> list[SSAValue]:
    """The values that go to Python with a request to run the op."""
    return list(dict.fromkeys(captured(op)))


def static_shape(value: SSAValue) -> tuple[int, ...]:
    shape = shape_of(value.type)
    if None in shape:
        raise NotNative
    return tuple(size or 0 for size in shape)
