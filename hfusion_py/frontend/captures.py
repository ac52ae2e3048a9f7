"""What a function can reach outside itself. Calls watch that, and a trace must not change it."""

import dis
import gc
import sys
import types
from argparse import Namespace
from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Sequence, Set
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.errors import HFusionError, Location, warn_at
from hfusion_py.frontend import probes
from hfusion_py.frontend.probes import Probe
from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.dlpack import from_dlpack

MAX_VALUES = 100_000
MAX_ARRAY_BYTES = 16 << 20
MAX_TOTAL_BYTES = 256 << 20

OWN_PACKAGES: set[str] = set()
"""Those that call `jit`. They are the user's own code even where they are installed."""

Named = Iterable[tuple[str, Any]]


@lru_cache(256)
def _instructions(code: types.CodeType, identity: int) -> list[dis.Instruction]:
    """By identity, since code from two files can be equal."""
    return [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]


_LIBRARIES = {"hfusion_py", "numpy", *sys.stdlib_module_names}
_PLAIN = {type(None), bool, int, float, complex, str, bytes}
_CONTAINERS = (OrderedDict, dict, list, set, deque, bytearray)
_DESCRIPTORS = (property, staticmethod, classmethod)
_WRAPPERS = (tuple, frozenset, types.MappingProxyType, types.MethodType, partial, *_DESCRIPTORS)
_ADDING = ("append", "extend", "add")
_COMPUTING_NAMES = {"getattr", "setattr", "vars", "__dict__", "asdict", "astuple"}
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
_NOT_IMPLIED = {*_CONSTRUCTORS, "__repr__", "__str__", "__eq__", "__hash__"}
"""Syntax may call any other special method of an object. These would name all its attributes."""


def watch(function: Any, arguments: Named, place: Location) -> list[Probe]:
    walk = _Walk(function, arguments, is_guard=False)
    for path in walk.too_large[:1]:
        message = f"'{path}' is too large to watch, so a change to it will not be seen"
        warn_at(place, message, "pass it as an argument, or make it read-only")
    return walk.probes


@contextmanager
def unchanged(function: Any, arguments: Named, is_traced: Callable[[Any], bool]) -> Iterator[None]:
    """Refuses and undoes a change to what the function reads, or a traced value left behind."""
    walk = _Walk(function, arguments, is_guard=True)
    try:
        yield
    finally:
        faults = [probe.path for probe in walk.probes if probe.read() is not probe.seen]
        if faults := faults or [probe.path for probe in walk.unread if is_traced(probe.read())]:
            for probe in (*walk.probes, *walk.unread):
                if probe.read() is not probe.seen:
                    probe.undo()
            raise HFusionError(
                f"the function changes '{faults[0]}', which a compiled call would not do again",
                walk.places.get(faults[0].rpartition(".")[2]),
                "pass it in as an argument and return its new value, leaving the old one as it is",
            ) from None


def _is_own(module: object) -> bool:
    package = str(module).partition(".")[0]
    file = str(getattr(sys.modules.get(str(module)), "__file__", ""))
    is_installed = "site-packages" in file or "dist-packages" in file
    return package not in _LIBRARIES and (package in OWN_PACKAGES or not is_installed)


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
    """Whether code that computes names is taken to read them all."""
    done: set[str]


class _Walk:
    """Goes breadth first, so that what is nearest to the function is within the limits.

    A guard also probes what the code only writes, and leaves out what libraries fill in lazily.
    """

    def __init__(self, function: Any, arguments: Named, is_guard: bool) -> None:
        self.probes, self.unread = list[Probe](), list[Probe]()
        self.too_large: list[str] = []
        self.places: dict[str, Location] = {}
        self._is_guard, self._values, self._bytes = is_guard, MAX_VALUES, MAX_TOTAL_BYTES
        self._pending: deque[tuple[str, Any]] = deque()
        self._seen: dict[object, Any] = {}
        self._names = _Names()
        """Of attributes. An object may be handed to any function, so all apply to it."""
        self._objects: list[_Attributes] = []
        for path, value in (("self", function), *arguments):
            self._add(path, [value])
        while self._pending:
            self._settled = len(self._objects)
            while self._pending:
                self._visit(*self._pending.popleft())
            for attributes in self._objects[self._settled :]:
                self._follow(attributes)
        for path, owner, held, _, done in self._objects:
            names = self._names
            if is_guard:
                for name in sorted((names.stored | (held.keys() & names.added_to)) - done):
                    self._variable(f"{path}.{name}", owner, name, names)
            elif absent := names.read - held.keys():  # One may come to hide a class's default.
                self.probes.append(Probe(path, partial(held.keys().isdisjoint, absent)))

    def _add(self, path: str, values: Iterable[Any]) -> None:
        for value in values:
            if type(value) not in _PLAIN and id(value) not in self._seen:
                self._seen[id(value)] = value
                self._pending.append((path[-80:], value))

    def _add_object(self, path: str, owner: Any, held: Any = None, is_open: bool = False) -> None:
        self._objects.append(
            _Attributes(path, owner, owner if held is None else held, is_open, set())
        )

    def _fits(self, path: str, count: int) -> bool:
        if count > self._values:
            self.too_large.append(path)
            return False
        self._values -= count
        return True

    def _visit(self, path: str, value: Any) -> None:
        kind = type(value)
        if issubclass(kind, np.ndarray):
            self._array(path, np.asarray(value))
        elif kind is types.FunctionType:
            self._function(value)
        elif issubclass(kind, type):
            self._class(value)
            self._add(path, [getattr(value, name, None) for name in _CONSTRUCTORS])
        elif issubclass(kind, types.ModuleType):
            if not self._is_guard or _is_own(value.__name__):
                self._add_object(path, vars(value))
        elif str(kind.__module__).startswith("hfusion_py."):
            self._add(path, [getattr(value, "__wrapped__", None)])
        else:
            self._contents(path, value, kind)
            self._instance(path, value, kind)

    def _contents(self, path: str, value: Any, kind: type) -> None:
        if kind is types.BuiltinMethodType:
            is_bound = type(value.__self__) is not types.ModuleType
            self._add(path, [value.__self__] * (is_bound and value.__name__ not in _ADDING))
        elif issubclass(kind, (*_WRAPPERS, MappingView)):
            if self._fits(path, len(items := gc.get_referents(value))):
                self._add(path, items)
        elif base := next((base for base in _CONTAINERS if issubclass(kind, base)), None):
            if self._fits(path, base.__len__(value)):
                self.probes.append(probes.of_container(path, base, value))
                self._add(path, probes.items_of(base, value))
        elif hasattr(kind, "__dlpack__"):
            with suppress(HFusionError):
                self._array(path, from_dlpack(value.detach() if hasattr(kind, "detach") else value))

    def _array(self, path: str, array: Array) -> None:
        if array.dtype == object:
            if self._fits(path, array.size):
                self.probes.append(probes.of_objects(path, array))
                self._add(path, array.flat)
        elif array.nbytes > min(self._bytes, MAX_ARRAY_BYTES):
            self.too_large += [path] * array.flags.writeable
        elif array.size and not array.dtype.hasobject:
            self._bytes -= array.nbytes
            self.probes.append(probes.of_array(path, array))

    def _instance(self, path: str, value: Any, kind: type) -> None:
        self._class(kind)
        is_open = _is_own(kind.__module__) or issubclass(kind, types.SimpleNamespace | Namespace)
        for base in (vars(base) for base in kind.__mro__ if "__slots__" in vars(base)):
            if slots := {
                name: None for name in base if type(base[name]) is types.MemberDescriptorType
            }:
                self._add_object(path, value, slots, is_open)
        if type(held := getattr(value, "__dict__", None)) is not dict:
            return
        self._add_object(path, held, is_open=is_open)
        # A library's code is not read, but it may call the user's, or serve items and attributes.
        if not is_open:
            self._add(path, filter(callable, held.values()))
        hooks = ["__iter__"] * issubclass(kind, Mapping | Sequence | Set)
        for hook in (
            getattr(kind, name, None) for name in hooks + ["__getattr__"] * (not self._is_guard)
        ):
            if type(hook) is types.FunctionType and not _is_own(hook.__module__):
                self._add(path, [held])

    def _class(self, kind: type) -> None:
        for base in kind.__mro__:
            if base not in self._seen and _is_own(base.__module__):
                self._seen[base] = base
                self._add_object(base.__name__, base, vars(base))
                special = (n for n in vars(base) if n.endswith("__") and n not in _NOT_IMPLIED)
                self._add(base.__name__, filter(callable, map(vars(base).get, special)))

    def _function(self, function: types.FunctionType) -> None:
        code = function.__code__
        cells = dict(zip(code.co_freevars, function.__closure__ or (), strict=True))
        if not _is_own(function.__globals__.get("__name__")):
            held = (*gc.get_referents(*cells.values()), *vars(function).values())
            self._add("self", filter(callable, held))
            return
        outer, free = _Names(), _Names()
        self._scan(code, {"GLOBAL": outer, "NAME": outer, "DEREF": free})
        self._names.read |= outer.read & _COMPUTING_NAMES
        self._settled = 0
        for name in sorted(outer.read | outer.stored | outer.added_to):
            self._variable(name, function.__globals__, name, outer)
        for name, cell in cells.items():
            self._variable(name, cell, "cell_contents", free)
        positional = code.co_varnames[: code.co_argcount]
        defaults = zip(positional[::-1], (function.__defaults__ or ())[::-1], strict=False)
        for name, value in (*defaults, *(function.__kwdefaults__ or {}).items()):
            self._add(name, [value])
        if self._is_guard or vars(function):
            self._add_object(code.co_name, vars(function))

    def _scan(self, code: types.CodeType, scopes: dict[str, _Names]) -> None:
        for step, following in pairwise(_instructions(code, id(code))):
            name, (verb, _, what) = step.argval, step.opname.partition("_")
            if isinstance(name, types.CodeType):
                self._scan(name, scopes)
            elif what == "CONST" or step.opname == "IMPORT_FROM":  # As in hasattr(self, "bias").
                words = name if isinstance(name, tuple) else [name]
                self._names.read.update(word for word in words if isinstance(word, str))
            elif step.opname == "IMPORT_NAME":
                self._add(name, map(sys.modules.get, (name, name.partition(".")[0])))
            elif names := self._names if what.endswith(("ATTR", "METHOD")) else scopes.get(what):
                adds = following.opcode in dis.hasname and following.argval in _ADDING
                (names.stored if verb != "LOAD" else names.added_to if adds else names.read).add(
                    name
                )
                if step.positions and (verb != "LOAD" or name not in self.places):
                    line, _, column, _ = step.positions
                    self.places[name] = Location(code.co_filename, line or 1, (column or 0) + 1)

    def _follow(self, attributes: _Attributes) -> None:
        (path, owner, held, is_open, done), names = attributes, self._names
        if is_open and names.read & _COMPUTING_NAMES:
            names.read |= held.keys() - names.added_to
        for name in sorted(held.keys() & (names.read | names.added_to) - done):
            if names.reads(name, held[name]):
                done.add(name)
                self._variable(f"{path}.{name}", owner, name, names)

    def _variable(self, path: str, owner: Any, key: str, names: _Names) -> None:
        probe, name = probes.of_variable(path, owner, key), path.rpartition(".")[2]
        if not self._fits(path, 1):
            return
        if names.reads(name, probe.seen):
            self.probes.append(probe)
            self._add(path, [probe.seen])
        elif self._is_guard and (name in names.stored or names is self._names):
            self.unread.append(probe)
            if type(probe.seen) is list:
                self.unread.append(probes.of_container(path, list, probe.seen))
