"""Threads that share the tasks of a launch, with no Python between a call and their first task.

The caller offers seats and starts at once. A helper takes a seat if one is still open when it
wakes, so a late helper costs nothing, and the caller waits only for tasks that have begun.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from typing import Any

from hfusion_py.backends.native.dispenser import take_tasks
from hfusion_py.backends.native.ir import INDEX, INT32, POINTER, Function, Module, Value
from hfusion_py.backends.native.jit import MachineCode, address_of
from hfusion_py.runtime.pool import MAX_THREADS
from hfusion_py.targets import cpu as cpus
from hfusion_py.targets.cpu import CACHE_LINE, Cpu

_DATA = ctypes.py_object, ctypes.c_char_p, ctypes.py_object
TASKS = ctypes.CFUNCTYPE(None, *_DATA, *[ctypes.c_int64] * 3)
"""What the pool runs. After its data come the thread's number, a first task and an end."""
SHARE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, *_DATA, *[ctypes.c_int64] * 2)
"""Takes the pool, a `TASKS` and its data, and the numbers of threads and of tasks."""

_SPINS = 2000
"""Some tens of microseconds: enough to span the gap between two launches of one call."""

# The pool's memory, in words. What different threads write lies in different cache lines.
_LINE = CACHE_LINE // 8
_BUSY, _ACQUIRE, _RELEASE = range(3)
_SEATS, _JOB, _DONE, _THREADS = _LINE, _LINE + 1, 2 * _LINE, 3 * _LINE
_ASLEEP, _LOCK, _POOL, _CLAIMED, _PER_THREAD = 0, 1, 2, _LINE, 2 * _LINE


def _word(record: Value, number: Value | int) -> Value:
    return record.offset(number, 8)


def _thread(pool: Value, number: Value | int) -> Value:
    return _word(pool, number * _PER_THREAD + _THREADS)


def _read(word: Value) -> Value:
    return word.code.emit(INDEX, f"load atomic i64, {word} seq_cst, align 8")


def _update(word: Value, how: str, value: Value | int) -> Value:
    """An atomic read-modify-write, which returns the old value."""
    return word.code.emit(INDEX, f"atomicrmw {how} {word}, {word.code.index(value)} seq_cst")


def _pause(code: Function) -> None:
    if code.cpu.is_x86:
        code.call_void("llvm.x86.sse2.pause")
    elif code.cpu.is_arm:
        code.call_void("llvm.aarch64.isb", code.constant(INT32, 15))


def _wait(pool: Value, thread: Value, is_ready: Callable[[], Value]) -> list[Value]:
    """Spins and then sleeps until `is_ready`. It may wake spuriously."""
    code, asleep = pool.code, _word(thread, _ASLEEP)

    def spin(state: list[Value]) -> list[Value]:
        _pause(code)
        return [state[0] + 1]

    def block() -> None:
        acquire, lock = _word(pool, _ACQUIRE).load(POINTER), _word(thread, _LOCK).load(POINTER)
        code.call_void(acquire, lock, code.constant(INT32, 1))

    def get_up() -> None:
        """Cancels the sleep. If a waker got there first, takes the lock that it released."""
        code.choose(_update(asleep, "xchg", 0).equals(0), block)

    def sleep() -> None:
        _update(asleep, "xchg", 1)
        code.choose(is_ready(), get_up, block)

    code.repeat([code.index(0)], lambda state: (state[0] < _SPINS) & ~is_ready(), spin)
    return code.choose(is_ready(), list, sleep)


def _wake(pool: Value, thread: Value) -> None:
    pool.code.choose(
        _update(_word(thread, _ASLEEP), "xchg", 0).equals(1),
        lambda: pool.code.call_void(
            _word(pool, _RELEASE).load(POINTER), _word(thread, _LOCK).load(POINTER)
        ),
    )


def _write_work(module: Module) -> None:
    code = Function(module, "work", [POINTER, INDEX])
    pool, seat = code.arguments
    entry, *data = (_word(pool, _JOB + number).load(POINTER) for number in range(4))
    threads, tasks = (_word(pool, _JOB + number).load(INDEX) for number in (4, 5))

    take_tasks(
        lambda owner: _word(_thread(pool, owner), _CLAIMED),
        *(seat, threads, tasks),
        lambda task: code.call_void(entry, *data, seat, task, task + 1),
    )


def _write_serve(module: Module) -> None:
    code = Function(module, "serve", [POINTER])
    (thread,) = code.arguments
    pool = _word(thread, _POOL).load(POINTER)

    def help_once(_: list[Value]) -> list[Value]:
        _wait(pool, thread, lambda: _read(_word(pool, _SEATS)) > 0)
        seat = _update(_word(pool, _SEATS), "sub", 1)

        def work() -> None:
            code.call_void("work", pool, seat)
            _update(_word(pool, _DONE), "add", 1)
            _wake(pool, _thread(pool, 0))

        return code.choose(seat > 0, work)

    code.repeat([], lambda _: code.index(0).equals(0), help_once)


def _write_share(module: Module) -> None:
    code = Function(module, "share", [*[POINTER] * 5, INDEX, INDEX])
    pool, *job = code.arguments
    entry, *data, threads, tasks = job
    seats, done, zero = _word(pool, _SEATS), _word(pool, _DONE), code.index(0)

    def for_threads(first: int, action: Callable[[Value], None]) -> None:
        def body(number: Value, _: list[Value]) -> list[Value]:
            action(_thread(pool, number))
            return []

        code.loop(first, threads, body)

    def lead() -> None:
        for number, value in enumerate(job, _JOB):
            _word(pool, number).store(value)
        done.store(zero)
        for_threads(0, lambda thread: _word(thread, _CLAIMED).store(zero))
        _update(seats, "xchg", threads - 1)
        for_threads(1, lambda thread: _wake(pool, thread))
        code.call_void("work", pool, zero)
        taken = threads - 1 - _update(seats, "xchg", 0).intrinsic("smax", 0)

        def is_done() -> Value:
            return _read(done).equals(taken)

        code.repeat([], lambda _: ~is_done(), lambda _: _wait(pool, _thread(pool, 0), is_done))
        _update(_word(pool, _BUSY), "xchg", 0)

    # While another caller has the pool, the cores are busy anyway.
    is_free = _update(_word(pool, _BUSY), "xchg", 1).equals(0)
    code.choose(is_free, lead, lambda: code.call_void(entry, *data, zero, zero, tasks))


def _write_team(module: Module) -> None:
    """`share` on OpenMP's threads. It first takes `GOMP_parallel` and `omp_get_thread_num`."""
    code = Function(module, "join", [POINTER])
    (pool,) = code.arguments
    number = code.call(_word(pool, _SEATS).load(POINTER), INT32)
    seat = code.emit(INDEX, f"zext {number} to i64")
    code.choose(
        seat < _word(pool, _JOB + 4).load(INDEX), lambda: code.call_void("work", pool, seat)
    )

    code = Function(module, "team", [*[POINTER] * 6, INDEX, INDEX])
    parallel, thread_number, *job = code.arguments
    pool = code.emit(POINTER, f"alloca i64, {job[4] * _PER_THREAD + _THREADS}, align {CACHE_LINE}")
    _word(pool, _SEATS).store(thread_number)
    for place, value in enumerate(job, _JOB):
        _word(pool, place).store(value)

    def clear(thread: Value, _: list[Value]) -> list[Value]:
        _word(_thread(pool, thread), _CLAIMED).store(code.index(0))
        return []

    code.loop(0, job[4], clear)
    # The whole team, since libgomp ends the threads that a smaller one leaves out.
    code.do(f"call void {parallel.name}(ptr @join, {pool}, i32 0, i32 0)")


def write_pool(cpu: Cpu) -> Module:
    module = Module(cpu)
    for write in _write_work, _write_serve, _write_share:
        write(module)
    return module


def _python(name: str, *arguments: Any) -> int:
    """Calls CPython's C API, whose threads and locks are portable and work without the GIL."""
    signature = ctypes.PYFUNCTYPE(ctypes.c_ssize_t, *[ctypes.c_ssize_t] * len(arguments))
    return int(signature((name, ctypes.pythonapi))(*arguments))


class Pool:
    def __init__(self) -> None:
        words = _THREADS + MAX_THREADS * _PER_THREAD
        # It is never freed, since a helper may outlive the interpreter.
        self.address = _python("PyMem_RawCalloc", words + _LINE, 8) + CACHE_LINE & -CACHE_LINE
        self._words = (ctypes.c_int64 * words).from_address(self.address)
        for number, verb in (_ACQUIRE, "acquire"), (_RELEASE, "release"):
            self._words[number] = address_of(ctypes.pythonapi[f"PyThread_{verb}_lock"])
        self._code = MachineCode(write_pool(cpus.host_cpu()), "share", "serve")
        self._growing, self.threads = threading.Lock(), 0
        self.share = SHARE(self._code.addresses["share"])

    def grow(self, threads: int) -> None:
        """The caller is thread 0. If the system refuses a helper, the others do its work."""
        with self._growing:
            for number in range(self.threads, threads):
                record, lock = _THREADS + number * _PER_THREAD, _python("PyThread_allocate_lock")
                _python("PyThread_acquire_lock", lock, 1)
                self._words[record + _LOCK], self._words[record + _POOL] = lock, self.address
                if number:
                    serve = self._code.addresses["serve"]
                    _python("PyThread_start_new_thread", serve, self.address + 8 * record)
                self.threads = number + 1


_pools: dict[int, Pool] = {}
"""One for each process, since a forked child has none of its parent's threads."""


def share(entry: int, data: tuple[Any, bytes, Any], threads: int, tasks: int) -> None:
    """Runs the `TASKS` at `entry` on up to `threads` threads, until all its tasks are done."""
    pool = _pools.get(os.getpid()) or _pools.setdefault(os.getpid(), Pool())
    if pool.threads < threads:
        pool.grow(threads)
    pool.share(pool.address, entry, *data, threads, tasks)


class OpenMP:
    """A `share` on a library's OpenMP threads, which spin when idle and would starve ours."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._functions = [*map(address_of, (library.GOMP_parallel, library.omp_get_thread_num))]
        module = Module(cpus.host_cpu())
        for write in _write_work, _write_team:
            write(module)
        self._code = MachineCode(module, "team")
        self.addresses = [self._code.address, *(one or 0 for one in self._functions)]
        """Of `team`, and its first two arguments."""
        types: list[Any] = [*[ctypes.c_void_p] * 3, *_DATA, *[ctypes.c_int64] * 2]
        self._team = ctypes.CFUNCTYPE(None, *types)(self._code.address)

    def __call__(self, entry: int, data: tuple[Any, bytes, Any], threads: int, tasks: int) -> None:
        self._team(*self._functions, entry, *data, threads, tasks)


Share = Callable[[int, tuple[Any, bytes, Any], int, int], None]
"""Runs tasks on some threads: `share`, or an `OpenMP`."""
