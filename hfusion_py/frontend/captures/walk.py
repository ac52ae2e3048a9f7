"""Finds the state that a function can reach, from the names in its bytecode.

The walk starts at the function and its arguments. It follows each global, closure variable and
attribute that the user's code names, and every item of a container, and makes a guard for each.
It does not read the code of libraries.
"""

import dis
import gc
import io
import mmap
import os
import re
import sys
import threading
import types
import weakref
from argparse import Namespace
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator, Mapping, MappingView, Sequence, Set
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import _lru_cache_wrapper, cached_property, partial, partialmethod
from itertools import pairwise
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.errors import HFusionError, Location
from hfusion_py.frontend.captures import guards
from hfusion_py.frontend.captures.bytecode import instructions
from hfusion_py.frontend.captures.guards import Guard
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.dlpack import from_dlpack

OWN_PACKAGES: set[str] = set()
"""The packages that call `jit`. They count as the user's own code even when installed."""

_LIBRARIES = {"hfusion_py", "numpy", *sys.stdlib_module_names}
_NEVER_RANDOM = {
    *("hfusion_py", "numpy", "ml_dtypes", "builtins", "math", "operator", "_operator", "abc"),
    *("array", "functools", "itertools", "collections", "types", "typing", "dataclasses", "enum"),
}
_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_CONTAINERS = (OrderedDict, dict, list, set, deque)
_DESCRIPTORS = (property, staticmethod, classmethod, partialmethod)
_WRAPPERS = (tuple, frozenset, types.MappingProxyType, types.MethodType, partial, *_DESCRIPTORS)
_ARCHIVES = ("NpzFile", "ZipFile", "TarFile")
"""Reading a member moves the position of their file, which no later read depends on."""
_ADDING = ("append", "extend", "add")
_REFLECTION = {"getattr", "setattr", "vars", "globals", "__dict__", "asdict", "astuple", "eval"}
"""Code that uses one of these can read an attribute without naming it."""
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_NOT_IMPLIED = {*_CONSTRUCTORS, "__repr__", "__str__", "__eq__", "__hash__"}
"""Syntax may call any special method, so all are read but these, which name every attribute."""


def is_own(module: object) -> bool:
    """Whether the module of this name is the user's code, and not a library."""
    package = str(module).partition(".")[0]
    file = str(getattr(sys.modules.get(str(module)), "__file__", ""))
    is_installed = "site-packages" in file or "dist-packages" in file
    return package not in _LIBRARIES and (package in OWN_PACKAGES or not is_installed)


@dataclass(frozen=True)
class Captured:
    """An array or a tensor that the function can reach."""

    identity: int
    path: str = field(compare=False)
    data: Array = field(compare=False)


class Route(NamedTuple):
    """How code gets to a value. For `params["w"][0]` it is `Route("params", "w", 2)`."""

    name: str
    key: object
    depth: int


_Holder = str | tuple[int, object] | None
"""A variable's name; or a container's id and a key; or None for anything else."""


class _Names:
    """How code uses the names of one kind. `log.append(...)` adds to a log without reading it."""

    def __init__(self) -> None:
        self.read, self.stored, self.added_to = set[str](), set[str](), set[str]()

    def reads(self, name: str, value: object) -> bool:
        is_log = type(value) in (list, set, deque)
        return name in self.read or (name in self.added_to and not is_log)


class _Attributes(NamedTuple):
    path: str
    owner: Any
    held: Mapping[str, Any]
    is_open: bool
    """Whether reflection, such as `getattr`, is taken to read all of them."""
    done: set[str]


class Walk:
    """With `finds_writes`, the guards are for checking that a trace changes nothing.

    They then include iterators, random generators and what the code only writes, and leave out
    what libraries fill in lazily.
    """

    def __init__(
        self, function: Any, arguments: Iterable[tuple[str, Any]], finds_writes: bool
    ) -> None:
        self.guards, self.unread = list[Guard](), list[Guard]()
        self.random, self.iterators = list[Guard](), list[Guard]()
        self.generators: dict[types.FrameType, str] = {}
        """The path of each generator object, by its frame."""
        self.sources: dict[int, str] = {}
        """The path of each iterator and random generator, by its id. Files are left out."""
        self.arrays: list[Captured] = []
        self.codes: list[types.CodeType] = []
        self.places: dict[str, Location] = {}
        """For each name, a line that stores it, or else one that reads it."""
        self.may_draw = False
        """Whether the function reaches a library that may draw random numbers."""
        self.has_caches = False
        """Whether it reaches a cache, in which it may leave something new."""
        self._finds_writes = finds_writes
        self._pending: deque[tuple[str, Any]] = deque()
        self._seen: dict[object, Any] = {}
        self._holders: dict[int, list[_Holder]] = {}
        self._names = _Names()
        """Of attributes. An object may be handed to any function, so all apply to every object."""
        self._strings: set[str] = set()
        self._objects: list[_Attributes] = []
        for path, value in (("self", function), *arguments):
            self._add(path, [value])
        while self._pending:
            self._settled = len(self._objects)
            while self._pending:
                self._visit(*self._pending.popleft())
            for attributes in self._objects[self._settled :]:
                self._follow(attributes)
        names = self._names
        self.may_draw |= "random" in names.read
        for path, owner, held, _, done in self._objects:
            if finds_writes:
                for name in sorted((names.stored | (held.keys() & names.added_to)) - done):
                    self._variable(f"{path}.{name}", owner, name, names)
            elif absent := names.read - held.keys():  # One may come to hide a class's default.
                self.guards.append(Guard(path, partial(held.keys().isdisjoint, absent)))

    def routes_to(self, captured: Captured) -> set[Route] | None:
        """Every way in which code can load the array; None if it can do so without a name."""
        routes: set[Route] = set()
        pending: list[tuple[int, object, int]] = [(captured.identity, None, 0)]
        for identity, key, depth in pending:
            for holder in self._holders[identity]:
                if holder is None or len(pending) > 100:  # The containers may form a cycle.
                    return None
                if isinstance(holder, str):
                    routes.add(Route(holder, key, depth))
                else:
                    pending.append((*holder, depth + 1))
        is_reflected = self._names.read & _REFLECTION or self._strings & {r.name for r in routes}
        return None if is_reflected else routes

    def _add(self, path: str, values: Iterable[Any], holder: _Holder = None) -> None:
        for value in values:
            if type(value) not in _PLAIN:
                self._holders.setdefault(id(value), []).append(holder)
                if id(value) not in self._seen:
                    self._seen[id(value)] = value
                    self._pending.append((path[-80:], value))

    def _add_object(self, path: str, owner: Any, held: Any = None, is_open: bool = False) -> None:
        self._objects.append(
            _Attributes(path, owner, owner if held is None else held, is_open, set())
        )

    def _note_module(self, name: object) -> None:
        is_pure = str(name).partition(".")[0] in _NEVER_RANDOM or is_own(name)
        self.may_draw |= not is_pure or str(name).startswith("numpy.random")

    def _visit(self, path: str, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            self._array(path, value, np.asarray(value))
            if kind is not np.ndarray:
                self._instance(path, value, kind)
        elif kind is types.FunctionType:
            self._function(value)
        elif issubclass(kind, type):
            self._class(value)
            self._class(kind)
            self._add(path, [getattr(value, name, None) for name in _CONSTRUCTORS])
        elif issubclass(kind, types.ModuleType):
            self._note_module(value.__name__)
            if not self._finds_writes or is_own(value.__name__):
                self._add_object(path, vars(value))
        elif str(kind.__module__).startswith("hfusion_py."):
            self._add(path, [getattr(value, "__wrapped__", None)])
        elif kind.__name__ not in _ARCHIVES or is_own(kind.__module__):
            self._contents(path, value, kind)
            self._instance(path, value, kind)
            if self._finds_writes:
                self._stream(path, value)

    def _contents(self, path: str, value: Any, kind: type) -> None:
        self.has_caches |= issubclass(kind, cached_property | _lru_cache_wrapper)
        base: Any = next((base for base in _CONTAINERS if issubclass(kind, base)), None)
        if base:
            self.guards.append(guards.of_container(path, base, value))
        if kind in (dict, OrderedDict, list, tuple):
            is_dict = isinstance(value, dict)
            self._add(path, list(value) if is_dict else ())
            for key, item in list(value.items() if is_dict else enumerate(value)):
                self._add(path, [item], (id(value), key))
        elif base:
            self._add(path, list(guards.items_of(base, value)))
        elif issubclass(kind, guards.BUFFERS):
            self.guards.append(guards.of_buffer(path, value))
        elif issubclass(kind, weakref.ref | ContextVar):
            guard = guards.of_reference(path, value.get if kind is ContextVar else value)
            self.guards.append(guard)
            self._add(path, [guard.seen])
        elif kind is _lru_cache_wrapper and is_own(value.__module__):
            self._add(path, guards.cached_results(value))
            self.guards += [] if self._finds_writes else [guards.of_cache(path, value)]
        elif kind in (attrgetter, methodcaller):
            self._strings.update(words := re.findall(r"\w+", repr(value)))
            self._names.read.update(words)
            self._settled = 0
        elif kind in (types.BuiltinMethodType, types.MethodWrapperType):
            if type(value.__self__) is types.ModuleType:
                self._note_module(value.__self__.__name__)
            elif value.__name__ not in _ADDING:
                self._add(path, [value.__self__])
        elif issubclass(kind, (*_WRAPPERS, MappingView, slice)):
            self._add(path, gc.get_referents(value))
        elif hasattr(kind, "__dlpack__"):
            with suppress(HFusionError):
                data = from_dlpack(value.detach() if hasattr(kind, "detach") else value)
                self._array(path, value, data)
                if hasattr(kind, "data_ptr"):  # torch's `tensor.data = other` swaps the memory.
                    layout = partial(lambda t: (t.data_ptr(), t.shape, t.stride()), value)
                    self.guards.append(guards.of_state(path, layout))
                    self._add_object(path, value, {"grad": None})

    def _array(self, path: str, value: Any, data: Array) -> None:
        if data.dtype == object:
            self.guards.append(guards.of_objects(path, data))
            self._add(path, data.flat)
        elif data.size and not data.dtype.hasobject:
            self.arrays.append(Captured(id(value), path, data))

    def _stream(self, path: str, value: Any) -> None:
        """Guards a random generator or an iterator. `map`, `zip` and the like step others."""
        if _is_stream(value) and not issubclass(type(value), (io.IOBase, *guards.QUEUES)):
            self.sources[id(value)] = path
        if guard := guards.of_random_generator(path, value):
            self.random.append(guard)
        elif type(value) is types.GeneratorType:
            if value.gi_frame and not value.gi_running:
                self.generators[value.gi_frame] = path
        elif type(value) is mmap.mmap or (_is_stream(value) and not is_own(type(value).__module__)):
            self.iterators.append(guards.of_iterator(path, value))
            parts = gc.get_referents(value)
            parts += [item for part in parts if type(part) is tuple for item in part]
            self._add(path, (part for part in parts if _is_stream(part) or callable(part)))

    def _instance(self, path: str, value: Any, kind: type) -> None:
        self._class(kind)
        is_open = is_own(kind.__module__) or issubclass(kind, types.SimpleNamespace | Namespace)
        for base in (vars(base) for base in kind.__mro__ if "__slots__" in vars(base)):
            if slots := {
                name: None for name in base if type(base[name]) is types.MemberDescriptorType
            }:
                self._add_object(path, value, slots, is_open)
        if type(held := getattr(value, "__dict__", None)) is not dict:
            return
        self._add_object(path, value if issubclass(kind, threading.local) else held, held, is_open)
        # A library's code is not read, but it may call the user's, or serve items and attributes.
        if not is_open:
            self._add(path, [part for part in held.values() if callable(part) or _is_stream(part)])
            for name, part in held.items() if not self._finds_writes else ():
                if issubclass(type(part), np.ndarray | np.generic):  # As in a sparse matrix.
                    self.guards.append(guards.of_variable(path, held, name))
                    self._add(f"{path}.{name}", [part])
        hooks = ["__iter__"] * issubclass(kind, Mapping | Sequence | Set)
        hooks += ["__getattr__"] * (not self._finds_writes)
        for hook in (getattr(kind, name, None) for name in hooks):
            if type(hook) is types.FunctionType and not is_own(hook.__module__):
                self._add(path, [held])

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if base in self._seen:
                continue
            self._seen[base] = base
            self._note_module(base.__module__)
            if is_own(base.__module__):
                self._add_object(base.__name__, base, vars(base))
                special = (n for n in vars(base) if n.endswith("__") and n not in _NOT_IMPLIED)
                self._add(base.__name__, filter(callable, map(vars(base).get, special)))

    def _function(self, function: types.FunctionType) -> None:
        code, module = function.__code__, function.__globals__.get("__name__")
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not is_own(module):
            self._note_module(module)
            own = {**vars(function), "_clear_cache": None}  # `singledispatch` fills that cache.
            held = (*gc.get_referents(*cells.values()), *own.values())
            self._add("self", (h for h in held if callable(h) or type(h) is types.MappingProxyType))
            for name in code.co_names:
                used = function.__globals__.get(name)
                if used is os.environ or guards.of_random_generator(name, used):
                    self._add(name, [used])
            return
        outer, free = _Names(), _Names()
        self._scan(code, {"GLOBAL": outer, "NAME": outer, "DEREF": free})
        self._names.read |= outer.read & _REFLECTION
        self._settled = 0
        if outer.read & {"globals", "eval"}:
            outer.read |= {name for name in function.__globals__ if name[0] != "_"} - outer.added_to
        for name in "__code__", "__defaults__":  # A notebook's autoreload replaces these.
            if part := getattr(function, name):
                self.guards.append(Guard(code.co_name, partial(getattr, function, name), part))
        for name in sorted(outer.read | outer.stored | outer.added_to):
            self._variable(name, function.__globals__, name, outer)
        for name, cell in cells.items():
            self._variable(name, cell, "cell_contents", free)
        positional = code.co_varnames[: code.co_argcount]
        defaults = zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False)
        for name, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._add(name, [value])
        if self._finds_writes or vars(function):
            self._add_object(code.co_name, vars(function))

    def _scan(self, code: types.CodeType, scopes: dict[str, _Names]) -> None:
        self.codes.append(code)
        for step, following in pairwise(instructions(code)):
            name, (verb, _, what) = step.argval, step.opname.partition("_")
            if isinstance(name, types.CodeType):
                self._scan(name, scopes)
            elif what == "CONST" or step.opname == "IMPORT_FROM":  # As in hasattr(self, "bias").
                words = name if isinstance(name, tuple) else [name]
                self._strings.update(strings := [w for w in words if isinstance(w, str)])
                self._names.read.update(strings)
            elif (
                step.opname == "MATCH_CLASS" and step.arg
            ):  # `case Point(x, y)` names no attribute.
                self._names.read.add("getattr")
            elif step.opname == "IMPORT_NAME":
                self._note_module(name)
                self._add(name, map(sys.modules.get, (name, name.partition(".")[0])))
            elif names := self._names if what.endswith(("ATTR", "METHOD")) else scopes.get(what):
                adds = following.opcode in dis.hasname and following.argval in _ADDING
                uses = names.stored if verb != "LOAD" else names.added_to if adds else names.read
                uses.add(name)
                if step.positions and (verb != "LOAD" or name not in self.places):
                    line, _, column, _ = step.positions
                    self.places[name] = Location(code.co_filename, line or 1, (column or 0) + 1)

    def _follow(self, attributes: _Attributes) -> None:
        (path, owner, held, is_open, done), names = attributes, self._names
        if is_open and names.read & _REFLECTION:
            names.read |= held.keys() - names.added_to
        for name in sorted(held.keys() & (names.read | names.added_to) - done):
            if names.reads(name, held[name]):
                done.add(name)
                self._variable(f"{path}.{name}", owner, name, names)

    def _variable(self, path: str, owner: Any, key: str, names: _Names) -> None:
        guard, name = guards.of_variable(path, owner, key), path.rpartition(".")[2]
        if names.reads(name, guard.seen):
            self.guards.append(guard)
            self._add(path, [guard.seen], name)
        elif self._finds_writes and (name in names.stored or names is self._names):
            self.unread.append(guard)
            if type(guard.seen) is list:
                self.unread.append(guards.of_container(path, list, guard.seen))


def _is_stream(value: object) -> bool:
    is_consumed = issubclass(type(value), (Iterator, *guards.QUEUES))
    return is_consumed or guards.of_random_generator("", value) is not None
