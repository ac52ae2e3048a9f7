"""Runs a compiled host function on the shared threads, and answers its calls to Python."""

import ctypes
import threading
from array import array
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from math import prod

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from hfusion_py.analysis.control import is_kernel, ops_under, written_operands
from hfusion_py.backends.native.host import control, memrefs, tensors, workspace
from hfusion_py.backends.native.host.values import word_count
from hfusion_py.backends.native.host.workspace import POLL, Word
from hfusion_py.backends.native.host.writer import ENTRY, HostWriter, operands_of
from hfusion_py.backends.native.jit import MachineCode
from hfusion_py.backends.native.launch import compile_launch
from hfusion_py.backends.native.pool import Share
from hfusion_py.dialect import tile, vec
from hfusion_py.dialect.hfusion.debugging import PrintOp
from hfusion_py.dialect.locations import location_of
from hfusion_py.dialect.types import element_of, is_memref, is_shaped, shape_of
from hfusion_py.dialect.upstream import cf, scf
from hfusion_py.dialect.upstream.func import FuncOp, ReturnOp
from hfusion_py.numerics.elements import Array
from hfusion_py.reference.frame import Frame, Held, Run
from hfusion_py.reference.views import MemRefView
from hfusion_py.runtime.grid import Grid
from hfusion_py.runtime.host_ops import HostOps
from hfusion_py.runtime.interpreted import InterpretedFunction, with_grid
from hfusion_py.runtime.memory import aligned_empty, require_memory, restored_on_error
from hfusion_py.runtime.pool import run_tasks
from hfusion_py.targets import cpu as cpus

_RULES = {**control.RULES, **memrefs.RULES, **tensors.RULES}
_WORK_PER_THREAD = 1 << 19
_TRIPS = 64
"""A guess at how often a loop runs, which decides only whether to wake other threads."""
_SHARES_PER_THREAD = 16
_THREADS, _SEAT = 2, 3
"""The words of a plan that hold the number of threads, and the reading thread's number."""


class _Stopped(Exception):
    """Another thread has raised."""


class _Code:
    """The machine code of a function, for a plain call or for a grid."""

    def __init__(self, function: "CompiledFunction", has_grid: bool) -> None:
        writer = HostWriter(function.function, function.variants, _RULES, cpus.host_cpu(), has_grid)
        self.requests, self.size = writer.requests, writer.workspace.size
        self.left_to_python = writer.left_to_python
        self._kept = MachineCode(writer.code.module, ENTRY), writer.constants
        self.entry = workspace.SIGNATURE(self._kept[0].address)
        ops = list(ops_under(function.function.body.block))
        has_loops = any(isinstance(op, scf.ForOp | scf.WhileOp) for op in ops)
        self.work = (writer.work + 64) * (_TRIPS if has_loops else 1)
        self.may_refuse = bool(writer.left_to_python) or any(
            isinstance(op, cf.AssertOp | vec.CheckOp) and tile.BOUNDS_CHECK not in op.attributes
            for op in ops
        )
        # Python's ops on memory are not atomic, and what is printed should come in order.
        self.is_serial = any(
            written_operands(inner) or isinstance(inner, PrintOp)
            for op in writer.left_to_python
            for inner in op.walk()
        )


class CompiledFunction(InterpretedFunction):
    def __init__(
        self, module: ModuleOp, function: FuncOp, threads: int, lent: Share | None = None
    ) -> None:
        # The programs of a grid have the threads already.
        each = 1 if is_kernel(function) else threads
        host = HostOps(module, function, partial(compile_launch, threads=each, lent=lent))
        super().__init__(function, host.handlers, host.written)
        self.variants = {op: launch.variants for op, launch in host.launches.items()}
        self._threads = threads

    @cached_property
    def _plain(self) -> _Code:
        return _Code(self, has_grid=False)

    @cached_property
    def grid_code(self) -> _Code:
        return _Code(self, has_grid=True)

    def execute(self, args: Sequence[Held]) -> Sequence[Held]:
        return self._run(self._plain, args, 1)

    def launch(self, args: Sequence[Held], grid: Grid) -> None:
        code, given = self.grid_code, with_grid(args, grid, (0, 0, 0))
        with restored_on_error(self.written_buffers(args)) if code.may_refuse else nullcontext():
            self._run(code, given, prod(grid))

    def _run(self, code: _Code, args: Sequence[Held], programs: int) -> Sequence[Held]:
        useful = 1 if code.is_serial else programs * code.work // _WORK_PER_THREAD
        threads = max(min(self._threads, programs, useful), 1)
        require_memory(code.size * threads, "this run", location_of(self.function))
        share = max(programs // (threads * _SHARES_PER_THREAD), 1)
        call = _Call(
            self, code, args, array("q", [programs, share, threads, 0, *self._words(args)])
        )
        try:
            run_tasks(threads, call.work, threads)
        finally:
            call.stop()
        return call.results

    def _words(self, args: Sequence[Held]) -> Iterator[int]:
        pairs = zip(self.function.args, args, strict=True)
        words = [_to_words(argument.type, given) for argument, given in pairs]
        spans = {
            n: (words[n][0], words[n][0] + words[n][1] * element_of(argument.type).bytes)
            for n, argument in enumerate(self.function.args)
            if is_memref(argument.type)
        }
        for number, own in enumerate(words):
            yield from own
            if number in spans:
                start, stop = spans[number]
                others = spans if number in self.written else self.written
                yield not any(
                    n != number and spans[n][0] < stop and start < spans[n][1] for n in others
                )


class _Call:
    """What the threads of one call share."""

    def __init__(
        self, function: CompiledFunction, code: _Code, args: Sequence[Held], plan: "array[int]"
    ) -> None:
        self._function, self._code, self._args, self._plan = function, code, args, plan
        self._counters, self._is_stopped = (ctypes.c_int64 * plan[_THREADS])(), False
        self._working: list[threading.Lock] = []
        self.results: Sequence[Held] = ()

    def work(self, seat: int) -> None:
        plan = self._plan[:]
        plan[_SEAT] = seat
        memory = aligned_empty((self._code.size // 8,), np.dtype(np.int64))
        with (lock := threading.Lock()):
            self._working.append(lock)
            try:
                if not self._is_stopped:
                    answer = partial(self._answer, memory, {})
                    self._code.entry(plan.tobytes(), self._counters, memory.ctypes.data, answer)
            except _Stopped:
                pass
            except BaseException:
                self._is_stopped = True
                raise

    def stop(self) -> None:
        """Stops the other threads and waits for them, since Ctrl-C may have cut the wait short."""
        self._is_stopped = True
        for lock in self._working:
            with lock:
                pass

    def _result(self, value: SSAValue, frame: Frame) -> Held:
        if isinstance(value, BlockArgument) and is_memref(value.type):
            return self._args[value.index]
        return frame[value].copy()

    def _answer(self, memory: Array, kept: dict[Operation, Sequence[Held]]) -> None:
        """Runs the op that the compiled code asks for. `kept` keeps its results alive."""
        if self._is_stopped:
            raise _Stopped
        if (request := int(memory[Word.REQUEST])) == POLL:
            return
        op = self._code.requests[request]
        types = [value.type for value in operands_of(op)]
        message = memory[(int(memory[Word.MESSAGE]) - memory.ctypes.data) // 8 :]
        words = iter(message[: sum(map(word_count, types))].tolist())
        run = Run(op, self._function.handlers)
        frame = Frame(run, {v: _from_words(v.type, words, run.is_kernel) for v in operands_of(op)})
        if isinstance(op, ReturnOp):
            self.results = [self._result(value, frame) for value in op.operands]
            return
        pairs = zip(op.result_types, frame.execute(op), strict=True)
        kept[op] = [held if is_memref(type) else np.array(held, order="C") for type, held in pairs]
        if op.results:
            given = [
                word
                for pair in zip(op.result_types, kept[op], strict=True)
                for word in _to_words(*pair)
            ]
            message[: len(given)] = given


def _to_words(type: Attribute, held: Held) -> list[int]:
    if not is_shaped(type):
        assert isinstance(held, np.ndarray)
        return [int.from_bytes(held.tobytes(), "little", signed=True)]
    view = MemRefView.of(held)
    layout = *view.shape, *view.strides
    return [view.buffer.ctypes.data, view.buffer.size, view.origin, view.offset, *layout]


def _from_words(type: Attribute, words: Iterator[int], is_lenient: bool) -> Held:
    (first, *rest), dtype = (next(words) for _ in range(word_count(type))), element_of(type).dtype
    if not is_shaped(type):
        return np.array([first], np.int64).view(dtype)[:1].reshape(())
    (length, origin, offset, *rest), rank = rest, len(shape_of(type))
    raw = np.asarray((ctypes.c_uint8 * (length * dtype.itemsize)).from_address(first))
    if is_memref(type):
        shape, strides = tuple(rest[:rank]), tuple(rest[rank:])
        return MemRefView(raw.view(dtype), offset, shape, strides, is_lenient, origin)
    return raw.view(dtype).reshape(rest[:rank])
