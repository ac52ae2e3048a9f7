"""The interpreter's state: a frame holds the values of one block, and executes its ops."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

from xdsl.ir import Block, Operation, SSAValue

from hfusion_py.analysis.control import is_kernel
from hfusion_py.analysis.nests import ops_for, yielded_by
from hfusion_py.analysis.producers import VIEWS, aliased_memref, allocates
from hfusion_py.dialect.dispatch import dispatch
from hfusion_py.dialect.effects import captured, functions_beside
from hfusion_py.dialect.interfaces import Mixed, destinations
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import is_memref, is_shaped, shape_of
from hfusion_py.dialect.upstream.func import FuncOp
from hfusion_py.dialect.upstream.tensor_and_memref import WindowOp
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import Array
from hfusion_py.reference.shapes import require_shape
from hfusion_py.reference.views import MemRefView

Held = Array | MemRefView
"""A memref is an array until something takes a view of it."""

Handler = Callable[[Any, "Frame"], Sequence[Held]]
"""Gives an op's results; before them, the new contents of each memref among its destinations,
unless it has written those itself."""

Observer = Callable[[Operation, Sequence[Array]], None]


@dataclass
class Run:
    """What all the frames of one call share."""

    root: Operation
    handlers: Mapping[type[Operation], Handler]
    unwritten: WeakValueDictionary[int, Held] = field(default_factory=WeakValueDictionary)
    """The uninitialized arrays. They are keyed by `id`, so the mark survives calls and aliases."""
    schedules: dict[Block, "Schedule"] = field(default_factory=dict)

    @cached_property
    def is_kernel(self) -> bool:
        return is_kernel(self.root)

    @cached_property
    def functions(self) -> dict[str, FuncOp]:
        return functions_beside(self.root)


@dataclass
class Frame:
    """In the body of a loop, a scalar is an array over all the iterations that run at once."""

    run: Run
    values: dict[SSAValue, Held]
    outer: Callable[[SSAValue], Held] | None = None
    observe: Observer | None = None
    indices: Sequence[Array] = ()
    """The indices of the loops around this body."""

    def held(self, value: SSAValue) -> Held:
        return self.values[value] if value in self.values or not self.outer else self.outer(value)

    def __getitem__(self, value: SSAValue) -> Array:
        return as_array(self.held(value))

    def view(self, memory: SSAValue) -> MemRefView:
        return MemRefView.of(self.held(memory), self.run.is_kernel)

    def window_sizes(self, op: WindowOp) -> list[int]:
        """In a Triton kernel, a mask that ends before it starts is empty."""
        sizes = self.ints(op.sizes)
        return [max(size, 0) for size in sizes] if self.run.is_kernel else sizes

    def all(self, values: Iterable[SSAValue]) -> list[Array]:
        return [self[value] for value in values]

    def ints(self, values: Iterable[Mixed]) -> list[int]:
        return [value if isinstance(value, int) else int(self[value]) for value in values]

    def is_unwritten(self, value: SSAValue) -> bool:
        return id(self.held(value)) in self.run.unwritten

    def inner(self, values: Mapping[SSAValue, Held], indices: Sequence[Array] = ()) -> "Frame":
        return Frame(self.run, dict(values), self.held, indices=indices)

    def enter(self, block: Block, arguments: Sequence[Held]) -> list[Held]:
        """Runs a block of control flow."""
        return self.inner(dict(zip(block.args, arguments, strict=True))).run_block(block)

    def run_block(self, block: Block) -> list[Held]:
        """Gives what the block returns. Each value is let go after its last use."""
        if (schedule := self.run.schedules.get(block)) is None:
            schedule = self.run.schedules[block] = _schedule(block)
        for op, last_used in schedule:
            self.execute(op)
            for value in last_used:
                self.values.pop(value, None)
        return [self.held(value) for value in yielded_by(block)]

    def execute(self, op: Operation) -> list[Held]:
        handler = dispatch(self.run.handlers, op, "the reference")
        try:
            results = self._deliver(op, handler(op, self))
        except HFusionError as error:
            if error.location is not None:
                raise
            raise error_at(op, f"{op.name}: {error.message}", error.hint) from None
        except MemoryError as error:
            raise error_at(op, f"{op.name}: out of memory: {error}") from None
        if results and isinstance(results[0], MemRefView):
            for value in op.operands[:1]:  # What is written through a view goes unnoticed.
                self.run.unwritten.pop(id(self.held(value)), None)
        elif allocates(op) or (isinstance(op, VIEWS) and self.is_unwritten(op.operands[0])):
            self.run.unwritten[id(results[0])] = results[0]
        self.values.update(zip(op.results, results, strict=True))
        if self.observe:
            self.observe(op, self.all(op.results))
        return results

    def _deliver(self, op: Operation, arrays: Sequence[Held]) -> list[Held]:
        written = [value for value in destinations(op) if is_memref(value.type)]
        for buffer in map(self.held, written):
            self.run.unwritten.pop(id(buffer), None)
        for buffer, contents in zip(map(self.held, written), arrays, strict=False):
            if isinstance(buffer, MemRefView):
                buffer.write(as_array(contents))
            else:
                buffer[...] = contents
        arrays = arrays[len(written) :]
        for result, array in zip(op.results, arrays, strict=True):
            if is_shaped(result.type):
                require_shape("the result", array.shape, shape_of(result.type))
        return list(arrays)


def as_array(held: Held) -> Array:
    return held.read() if isinstance(held, MemRefView) else held


Schedule = list[tuple[Operation, set[SSAValue]]]


def _schedule(block: Block) -> Schedule:
    """The ops to run, each with the values that nothing needs after it.

    Dead ops are left out, as they are from compiled code: their sizes cannot refuse a call.
    """
    needed, steps = set(yielded_by(block)), []
    for op in reversed(ops_for(block, needed)):
        used = [*captured(op), *filter(None, [aliased_memref(op)])]
        steps.append((op, {*used, *op.results} - needed))
        needed.update(used)
    return steps[::-1]
