"""Notices when something that a traced function read from outside itself has changed."""

import dis
import operator
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

Watch = Callable[[], bool]
"""True while the thing watched is as it was."""

MAX_COMPARED_BYTES = 16 << 20
"""A larger array, which may be a file that the function only takes a shape from, is not read."""

_LIBRARIES = {"hfusion_py", "numpy", "scipy", "ml_dtypes", *sys.stdlib_module_names}
_MISSING = object()


def watch(function: Any, arguments: Iterable[Any]) -> list[Watch]:
    """Follows the names in the function's code: globals, closures, attributes and containers."""
    walk = _Walk()
    for root in (function, *arguments):
        walk.add(root)
    return walk.run()


def _names_in(code: CodeType) -> Iterator[tuple[str, bool]]:
    """Each name that the code reads, and whether as a global. The others are attributes."""
    for instruction in dis.get_instructions(code):
        if isinstance(instruction.argval, CodeType):
            yield from _names_in(instruction.argval)
        elif instruction.opcode in dis.hasname and instruction.opname.startswith("LOAD"):
            yield instruction.argval, instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME")


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return _MISSING


def _same_items(container: Any, items: list[Any]) -> bool:
    now = [*container, *container.values()] if isinstance(container, dict) else container
    return len(now) == len(items) and all(map(operator.is_, now, items))


class _Slots:
    """The attributes of an object that has no `__dict__`, read as if it had."""

    def __init__(self, owner: object) -> None:
        self._owner = owner

    def get(self, name: str, default: object) -> object:
        is_slot = isinstance(getattr(type(self._owner), name, None), MemberDescriptorType)
        return getattr(self._owner, name, default) if is_slot else default


class _Walk:
    def __init__(self) -> None:
        self._watches: list[Watch] = []
        self._pending: list[Any] = []
        self._seen: dict[int, Any] = {}
        self._names: set[str] = set()
        self._namespaces: list[tuple[Any, set[str]]] = []
        """Each with the names already looked up in it."""

    def add(self, value: Any) -> None:
        if id(value) not in self._seen:
            self._seen[id(value)] = value
            self._pending.append(value)

    def run(self) -> list[Watch]:
        # An object may be handed to any of the functions, so all their names apply to it.
        while self._pending:
            while self._pending:
                self._visit(self._pending.pop())
            for namespace, done in self._namespaces:
                self._entries(namespace, self._names - done)
                done |= self._names
        return self._watches

    def _entries(self, namespace: Any, names: Iterable[str]) -> None:
        for name in names:
            if (value := namespace.get(name, _MISSING)) is not _MISSING:
                self._entry(namespace, name, value)

    def _entry(self, namespace: Any, name: str, value: Any) -> None:
        self.add(value)
        if not isinstance(value, ModuleType):
            self._watches.append(lambda: namespace.get(name, _MISSING) is value)

    def _cell(self, cell: CellType, value: Any) -> None:
        self.add(value)
        self._watches.append(lambda: _contents(cell) is value)

    def _visit(self, value: Any) -> None:
        inner: Iterable[Any] = ()
        if isinstance(value, np.ndarray):
            if value.nbytes <= MAX_COMPARED_BYTES:
                data = value.tobytes()
                self._watches.append(lambda: value.tobytes() == data)
        elif isinstance(value, list | dict):
            inner = [*value, *value.values()] if isinstance(value, dict) else list(value)
            self._watches.append(partial(_same_items, value, inner))
        elif isinstance(value, tuple):
            inner = value
        elif isinstance(value, FunctionType):
            inner = self._function(value)
        elif isinstance(value, MethodType):
            inner = value.__func__, value.__self__
        elif isinstance(value, partial):
            inner = value.func, value.args, value.keywords
        elif isinstance(value, property):
            inner = [value.fget]
        elif isinstance(value, ModuleType | type):
            owner = value.__module__ if isinstance(value, type) else value.__name__
            if not _is_library(owner):
                self._namespaces.append((vars(value), set()))
                inner = (*getattr(value, "__bases__", ()), vars(value).get("__call__"))
        elif isinstance(attributes := getattr(value, "__dict__", None), dict):
            self._namespaces.append((attributes, set()))
            inner = type(value), attributes.get("__wrapped__")
        elif hasattr(type(value), "__slots__") and not _is_library(type(value).__module__):
            self._namespaces.append((_Slots(value), set()))
            inner = [type(value)]
        for item in inner:
            self.add(item)

    def _function(self, function: FunctionType) -> Iterable[Any]:
        if _is_library(function.__globals__.get("__name__")):
            return [getattr(function, "__wrapped__", None)]
        names = set(_names_in(function.__code__))
        self._names |= {name for name, is_global in names if not is_global}
        self._entries(function.__globals__, [name for name, is_global in names if is_global])
        for cell in function.__closure__ or ():
            self._cell(cell, _contents(cell))
        return *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
