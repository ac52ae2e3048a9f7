"""A thread's own memory, through which its compiled code also calls Python.

Python is asked to run an op that has no native form, to raise the error of one whose check has
failed, and now and then to look for Ctrl-C. Whatever it raises, the compiled code returns at once.
"""

import ctypes
from collections.abc import Sequence
from enum import IntEnum
from functools import cache

from hfusion_py.backends.native.ir import INDEX, POINTER, Function, Module, Value
from hfusion_py.backends.native.jit import MachineCode, address_of
from hfusion_py.numerics.counts import round_up
from hfusion_py.targets import cpu as cpus
from hfusion_py.targets.cpu import CACHE_LINE

SIGNATURE = ctypes.PYFUNCTYPE(
    None, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.py_object
)
"""The entry's signature: the arguments' words, the task counters, the workspace, the callback.

It is entered and left with the GIL, so that ctypes raises what the callback has raised.
"""
POLL = -1
_WORK_BETWEEN_POLLS = 1 << 27
"""In elements that an op handles: some tens of milliseconds."""


class Word(IntEnum):
    """The first words of a workspace."""

    THREAD_STATE = 0
    CALLBACK = 1
    FUEL = 2
    ZERO = 3
    """An out-of-bounds load is redirected here, and reads 0."""
    SINK = 4
    """An out-of-bounds or masked store is redirected here."""
    REQUEST = 5
    MESSAGE = 6
    """The address of the operands' words, which the results then replace."""


def _c_api(name: str) -> int:
    return address_of(ctypes.pythonapi[name])


def _release_gil(base: Value) -> None:
    state = base.code.call(_c_api("PyEval_SaveThread"), POINTER)
    base.offset(Word.THREAD_STATE, 8).store(state)


def _take_gil(base: Value) -> None:
    state = base.offset(Word.THREAD_STATE, 8).load(POINTER)
    base.code.call_void(_c_api("PyEval_RestoreThread"), state)


@cache
def _python_caller() -> MachineCode:
    """Takes the workspace and a request. If Python raises, it keeps the GIL and zeroes REQUEST."""
    code = Function(Module(cpus.host_cpu()), "call", [POINTER, INDEX])
    base, request = code.arguments
    base.offset(Word.REQUEST, 8).store(request)
    base.offset(Word.FUEL, 8).store(code.index(_WORK_BETWEEN_POLLS))
    _take_gil(base)
    callback = base.offset(Word.CALLBACK, 8).load(POINTER)
    result = code.call(_c_api("PyObject_CallNoArgs"), POINTER, callback)

    def go_on() -> None:
        code.call_void(_c_api("Py_DecRef"), result)
        _release_gil(base)

    base.offset(Word.REQUEST, 8).store(result)
    code.choose(result.convert("ptrtoint", INDEX).differs(0), go_on)
    return MachineCode(code.module, code.name)


class Workspace:
    def __init__(self, base: Value, callback: Value) -> None:
        self._code, self._base, self.size = base.code, base, CACHE_LINE
        self.word(Word.CALLBACK).store(callback)
        self.word(Word.FUEL).store(self._code.index(_WORK_BETWEEN_POLLS))
        self.word(Word.ZERO).store(self._code.index(0))
        _release_gil(base)

    def close(self) -> None:
        _take_gil(self._base)

    def word(self, word: Word) -> Value:
        return self._base.offset(word, 8)

    def slot(self, size: int) -> Value:
        """Reserves `size` bytes. A spare line keeps tiles of 2^n bytes in separate cache sets."""
        start, self.size = self.size, self.size + round_up(size, CACHE_LINE) + CACHE_LINE
        return self._base.offset(start)

    def ask(self, request: int, operands: Sequence[Value] = (), results: int = 0) -> list[Value]:
        code = self._code
        if count := max(len(operands), results):
            message = self.slot(8 * count)
            self.word(Word.MESSAGE).store(message)
            for number, word in enumerate(operands):
                message.offset(number, 8).store(word)
        code.call_void(_python_caller().address, self._base, code.index(request))
        code.return_unless(self.word(Word.REQUEST).load(INDEX).differs(0))
        return [message.offset(number, 8).load(INDEX) for number in range(results)]

    def spend(self, work: Value | int) -> None:
        left = self.word(Word.FUEL).load(INDEX) - work
        self.word(Word.FUEL).store(left)
        self._code.choose(left > 0, list, lambda: self.ask(POLL))
