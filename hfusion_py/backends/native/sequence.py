"""Runs all the launches of a call in one step from Python, on raw addresses.

Between two matmuls of a small model, the Python around a kernel takes longer than the kernel. So a
`Listing` becomes a table of words, which one native function walks.
"""

import ctypes
from array import array
from collections.abc import Sequence
from functools import cache
from struct import Struct

from hfusion_py.backends.native import frame
from hfusion_py.backends.native.ir import INDEX, POINTER, Function, Module, Value
from hfusion_py.backends.native.jit import MachineCode, address_of
from hfusion_py.backends.native.launch import Call
from hfusion_py.backends.native.pool import OpenMP
from hfusion_py.runtime.launches import Listing
from hfusion_py.targets import cpu as cpus

_MOST_SCRATCH = 4 << 20
"""All temporaries are alive at once here. With more, the time in Python does not matter."""
_MOST_OPERANDS, _MOST_CHECKS = 256, 32
_STEP = ("entry", "plan", "threads", "tasks", "checks", "operands")
"""A step's first words. Then comes each operand's place among the addresses."""


def _write_walk(module: Module) -> None:
    """Takes the table, the addresses, and where to note that an index was out of bounds."""
    code = Function(module, "walk", [POINTER] * 3)
    table, addresses, has_failed = code.arguments
    team, parallel, thread_number = (table.offset(n, 8).load(POINTER) for n in range(3))
    end, workspace = (table.offset(n, 8).load(INDEX) for n in (3, 4))
    items, faults, to_faults = (
        code.emit(POINTER, f"alloca i64, i64 {words}")
        for words in (_MOST_OPERANDS + 1, 3 * _MOST_CHECKS, 1)
    )
    to_faults.store(faults)

    # A kernel takes a tuple of arrays, but reads only the address in each.
    arrays = items.offset(-frame.TUPLE_ITEMS)

    def as_array(place: Value) -> Value:
        return addresses.offset(place, 8).offset(-frame.ARRAY_DATA)

    def step(state: list[Value]) -> list[Value]:
        words = table.offset(state[0], 8)
        entry, plan = (words.offset(n, 8).load(POINTER) for n in (0, 1))
        threads, tasks, checks, count = (words.offset(n, 8).load(INDEX) for n in range(2, 6))

        def fill(number: Value, _: list[Value]) -> list[Value]:
            place = words.offset(number + len(_STEP), 8).load(INDEX)
            items.offset(number, 8).store(as_array(place))
            return []

        def clear(check: Value, _: list[Value]) -> list[Value]:
            faults.offset(check * 3, 8).store(code.index(0))
            return []

        def gather(check: Value, flags: list[Value]) -> list[Value]:
            return [flags[0] | faults.offset(check * 3, 8).load(INDEX)]

        code.loop(0, count, fill)
        items.offset(count, 8).store(to_faults.offset(-frame.ARRAY_DATA))
        code.loop(0, checks, clear)
        data, zero = (arrays, plan, as_array(workspace)), code.index(0)
        code.choose(
            threads.equals(1),
            lambda: code.call_void(entry, *data, zero, zero, tasks),
            lambda: code.call_void(team, parallel, thread_number, entry, *data, threads, tasks),
        )
        (flags,) = code.loop(0, checks, gather, [zero])
        has_failed.store(flags)
        code.return_unless(flags.equals(0))
        return [state[0] + count + len(_STEP)]

    code.repeat([code.index(5)], lambda state: state[0] < end, step)


@cache
def _walker() -> MachineCode:
    _write_walk(module := Module(cpus.host_cpu()))
    return MachineCode(module, "walk")


_WALK = ctypes.CFUNCTYPE(None, *[ctypes.c_char_p] * 2, ctypes.POINTER(ctypes.c_int64))


class LaunchSequence:
    """Takes the addresses of the tensors, then of the results, and then of the `scratch`."""

    def __init__(self, listing: Listing, calls: Sequence[Call], threads: OpenMP) -> None:
        self._kept = listing, calls, threads  # The table points into them.
        workspace = max((call.workspace_bytes for call in calls), default=0)
        self.scratch = [*listing.temporaries.values(), *[workspace] * bool(workspace)]
        """The bytes of each buffer that a call needs besides."""
        given = [*listing.given, *listing.temporaries, *[None] * bool(workspace)]
        places = {value: place for place, value in enumerate([*given, *listing.constants])}
        words = array("q", [*threads.addresses, 0, places.get(None, 0)])
        for call, (_, operands) in zip(calls, listing.launches, strict=True):
            for plan, workers, tasks in call.runs:
                words.extend(
                    [call.code.address, address_of(plan), workers, tasks, len(call.checks)]
                )
                words.extend([len(operands), *(places[value] for value in operands)])
        words[3] = len(words)
        self._table, self._walk = words.tobytes(), _WALK(_walker().address)
        self._constants = [one.ctypes.data for one in listing.constants.values()]
        self._pack = Struct(f"{len(places)}q").pack

    @staticmethod
    def of(listing: Listing) -> "LaunchSequence | None":
        """None unless all launches are native code, on the threads of an OpenMP library."""
        calls = [run for run, _ in listing.launches if isinstance(run, Call)]
        is_native = calls and len(calls) == len(listing.launches)
        if not (is_native and isinstance(threads := calls[0].share, OpenMP)):
            return None
        checks = max(len(call.checks) for call in calls)
        if checks > _MOST_CHECKS or max(len(x) for _, x in listing.launches) > _MOST_OPERANDS:
            return None
        sequence = LaunchSequence(listing, calls, threads)
        return sequence if sum(sequence.scratch) <= _MOST_SCRATCH else None

    def run(self, addresses: Sequence[int]) -> bool:
        """False if an index was out of bounds. No argument has been written then."""
        has_failed = ctypes.c_int64()
        self._walk(self._table, self._pack(*addresses, *self._constants), has_failed)
        return not has_failed
