"""Notices when something that a traced function read from outside itself has changed."""

import operator
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

Watch = Callable[[], bool]
"""True while the thing watched is as it was."""

_LIBRARIES = {"hfusion_py", "numpy", "scipy", "ml_dtypes", *sys.stdlib_module_names}
_MISSING = object()


def watch(function: Any, arguments: Iterable[Any]) -> list[Watch]:
    """Follows the names in the function's code: globals, closures, attributes and containers."""
    walk = _Walk()
    for root in (function, *arguments):
        walk.add(root)
    return walk.run()


def _names_in(code: CodeType) -> set[str]:
    inner = (_names_in(const) for const in code.co_consts if isinstance(const, CodeType))
    return set(code.co_names).union(*inner)


def _is_library(module: object) -> bool:
    return str(module).partition(".")[0] in _LIBRARIES


def _contents(cell: CellType) -> Any:
    with suppress(ValueError):
        return cell.cell_contents
    return _MISSING


def _same_items(container: Any, items: list[Any]) -> bool:
    now = [*container, *container.values()] if isinstance(container, dict) else container
    return len(now) == len(items) and all(map(operator.is_, now, items))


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
            if name in namespace:
                self._entry(namespace, name, namespace[name])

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
            shape, data = value.shape, value.tobytes()
            self._watches.append(lambda: value.shape == shape and value.tobytes() == data)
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
        for item in inner:
            self.add(item)

    def _function(self, function: FunctionType) -> Iterable[Any]:
        if _is_library(function.__globals__.get("__name__")):
            return [getattr(function, "__wrapped__", None)]
        names = _names_in(function.__code__)
        self._names |= names
        self._entries(function.__globals__, names)
        for cell in function.__closure__ or ():
            self._cell(cell, _contents(cell))
        return *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
