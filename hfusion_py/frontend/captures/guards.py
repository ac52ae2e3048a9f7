"""Guards: quick tests that a variable, container, array, iterator or generator is unchanged."""

import ctypes
import gc
import io
import mmap
import operator
import os
import queue
import random
import threading
from array import array as TypedArray
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import chain
from types import BuiltinMethodType
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from hfusion_py.frontend.trees import map_leaves
from hfusion_py.numerics.elements import Array

Test = Callable[[Any], bool]

BUFFERS = (
    *(bytearray, TypedArray, memoryview, mmap.mmap, np.void),
    *(ctypes.Array, ctypes.Structure, ctypes._SimpleCData),
)
QUEUES = (queue.Queue, queue.SimpleQueue)

_MISSING = object()
_snapshots: WeakValueDictionary[object, Array] = WeakValueDictionary()


class Guard(NamedTuple):
    """The state is unchanged for as long as `read() is seen`."""

    path: str
    read: Callable[[], object]
    seen: object = True
    undo: Callable[[], object] = bool
    """Puts the old state back, where that is possible."""
    undo_where: Callable[[Test], object] = bool
    """Takes out only the new values that pass a test, and keeps any other change."""

    def holds(self) -> bool:
        return self.read() is self.seen


def of_variable(path: str, owner: Any, name: str) -> Guard:
    """`owner` is a namespace's dict, a class, a cell, a thread's locals or an object with slots."""
    if issubclass(type(owner), threading.local):  # Each thread has a dict of its own.
        guard = of_variable(path, vars(owner), name)
        return guard._replace(read=lambda: vars(owner).get(name, _MISSING))
    if type(owner) is dict or isinstance(owner, type):
        read = partial((owner if type(owner) is dict else vars(owner)).get, name, _MISSING)
    else:
        read = partial(_slot, owner, name)
    undo = partial(_put, owner, name, seen := read())
    return Guard(path, read, seen, undo, lambda test: test(read()) and undo())


def _slot(owner: Any, name: str) -> Any:
    with suppress(AttributeError, ValueError):
        return object.__getattribute__(owner, name)
    return _MISSING


def _put(owner: Any, name: str, value: Any) -> None:
    base: Any = type if isinstance(owner, type) else object
    if value is _MISSING:
        (dict.__delitem__ if type(owner) is dict else base.__delattr__)(owner, name)
    else:
        (dict.__setitem__ if type(owner) is dict else base.__setattr__)(owner, name, value)


def of_container(path: str, base: Any, container: Any) -> Guard:
    """`base` is the built-in class, whose methods run none of the user's code."""
    count, items = base.__len__(container), list(items_of(base, container))
    is_dict = issubclass(base, dict)

    def is_same() -> bool:
        is_as_long = base.__len__(container) == count
        return is_as_long and all(map(operator.is_, items_of(base, container), items))

    def old_items() -> Iterator[tuple[Any, Any]]:
        return zip(items[:count], items[count:], strict=True) if is_dict else enumerate(items)

    def undo() -> None:
        base.clear(container)
        fill = getattr(base, "extend", None) or base.update
        fill(container, old_items() if is_dict else items)

    def undo_where(test: Test) -> None:
        old = dict(old_items()) if is_dict or base.__len__(container) == count else {}
        new = base.items(container) if is_dict else enumerate(base.__iter__(container))
        for key, item in reversed(list(new)) if base is not set else ():
            if test(item) and key in old:
                base.__setitem__(container, key, old[key])
            elif test(item):
                base.__delitem__(container, key)

    return Guard(path, is_same, True, undo, undo_where)


def items_of(base: Any, container: Any) -> Iterator[Any]:
    return chain(base.__iter__(container), base.values(container) if issubclass(base, dict) else ())


def in_memory_order(array: Array) -> tuple[Array, list[int]]:
    """A view with broadcast axes cut to size 1 and the rest sorted by stride; and that order."""
    array = array[(*(slice(None if stride else 1) for stride in array.strides), ...)]
    order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    return array.transpose(order), order


def of_array(path: str, array: Array, keeps_copy: bool) -> Guard:
    """Compares bits, so a NaN equals itself and -0.0 is not 0.0. With no copy, a digest does."""
    array, _ = in_memory_order(array)
    if not keeps_copy:
        digest = _digest(array)
        return Guard(path, lambda: _digest(array) == digest)
    copy: Any = snapshot(array)

    def is_same_in_pieces() -> bool:
        pieces = _contiguous_pieces(array)
        return all(copy.base.startswith(one, pieces.iterindex * array.itemsize) for one in pieces)

    read = partial(copy.base.startswith, array) if array.flags.c_contiguous else is_same_in_pieces
    return Guard(
        path, read, True, partial(np.copyto, array, copy) if array.flags.writeable else bool
    )


def _contiguous_pieces(array: Array) -> Any:
    flags: Any = ["external_loop", "buffered", "grow_inner"], ["readonly", "contig"]
    return np.nditer(array, flags[0], flags[1], order="C")


def _digest(array: Array) -> bytes:
    digest = sha256()
    for piece in _contiguous_pieces(array):
        digest.update(piece.view(np.uint8))
    return digest.digest()


def of_layout(path: str, array: Array) -> Guard:
    """An array can be reshaped in place, which comparing its bytes does not show."""
    return of_state(path, partial(operator.attrgetter("shape", "strides", "dtype"), array))


def of_objects(path: str, array: Array) -> Guard:
    copy = array.copy()
    undo = partial(np.copyto, array, copy)
    return Guard(path, lambda: all(map(operator.is_, array.flat, copy.flat)), True, undo)


def snapshot(array: Array) -> Array:
    """A read-only copy, shared between all callers that ask for the same contents."""
    data = array.tobytes()
    key = array.dtype, array.shape, sha256(data).digest()
    return _snapshots.setdefault(key, np.ndarray(array.shape, array.dtype, data))


def of_state(path: str, get: Callable[[], Any]) -> Guard:
    state = get()
    return Guard(path, lambda: get() == state)


def of_buffer(path: str, buffer: Any) -> Guard:
    """For `BUFFERS`, which could be neither resized nor closed while an array viewed them."""
    guard = of_state(path, partial(_or_none, bytes, buffer))
    if not isinstance(buffer, bytearray | TypedArray):
        return guard
    return guard._replace(undo=partial(buffer.__setitem__, slice(None), buffer[:]))


def of_reference(path: str, get: Callable[[], object]) -> Guard:
    """For what a weak reference or a context variable stands for."""
    read = partial(_or_none, get)
    return Guard(path, read, read())


def _or_none(function: Callable[..., object], *args: object) -> object:
    with suppress(ValueError, LookupError):  # A file may be closed, and a variable unset.
        return function(*args)
    return None


def cached_results(function: Any) -> list[Any]:
    """What an `lru_cache` holds. Only the garbage collector can list that."""
    parts = [part for part in gc.get_referents(function) if part is not vars(function)]
    table = next(part for part in reversed(parts) if type(part) is dict)
    return [*table.values(), *(part for part in parts if part is not table)]


def of_cache(path: str, function: Any) -> Guard:
    """The cache may gain results, but not lose any."""
    kept = {id(result): result for result in cached_results(function)}
    return Guard(path, lambda: kept.keys() <= set(map(id, cached_results(function))))


def of_random_generator(path: str, value: Any) -> Guard | None:
    """None if `value` is not a random generator of Python, numpy or torch that has a state."""
    # By name, so that neither numpy.random nor torch is imported.
    kinds = {f"{str(k.__module__).partition('.')[0]}.{k.__name__}" for k in type(value).__mro__}
    if "random.Random" in kinds and not isinstance(value, random.SystemRandom):
        get, put = value.getstate, value.setstate
    elif "numpy.RandomState" in kinds:
        get, put = partial(value.get_state, legacy=False), value.set_state
    elif "torch.Generator" in kinds:
        get, put = value.get_state, value.set_state
    elif "numpy.SeedSequence" in kinds:
        return of_state(path, lambda: value.n_children_spawned)
    elif kinds & {"numpy.Generator", "numpy.BitGenerator"}:
        bits = getattr(value, "bit_generator", value)

        def get() -> Any:
            return bits.state, getattr(bits.seed_seq, "n_children_spawned", None)

        def put(state: Any) -> None:
            bits.state = state[0]
    else:
        return None
    guard = of_state(path, lambda: map_leaves(lambda leaf: np.asarray(leaf).tolist(), get()))
    return guard._replace(undo=partial(put, get()))


def of_iterator(path: str, iterator: Any) -> Guard:
    """Tests the position of an iterator, a file or a queue. A generator needs the `Observer`."""
    if isinstance(iterator, QUEUES):
        size = iterator.qsize()
        return Guard(path, lambda: iterator.qsize() >= size)
    if isinstance(iterator, io.IOBase):
        is_log = _or_none(_is_log, iterator)
        return of_state(path, partial(_or_none, _read_position, iterator, is_log))
    if isinstance(iterator, np.nditer):
        return of_state(path, lambda: iterator.finished or (_fields(iterator), iterator.iterindex))
    attributes = getattr(iterator, "__dict__", {})
    # Holding the parts keeps `itertools.product` from reusing its tuple, which would hide a step.
    parts = gc.get_referents(iterator)
    # `re.finditer` calls a method of a scanner, which has the position.
    methods = [part for part in parts if issubclass(type(part), BuiltinMethodType)]

    def position() -> object:
        structs = [iterator, *(method.__self__ for method in methods)]
        return parts, [*map(_fields, structs)], [*map(id, attributes.values())]

    return of_state(path, position)


def _fields(value: object) -> bytes:
    """The bytes of an object's C struct. Python has no way to ask an iterator where it is."""
    header = object.__basicsize__
    return ctypes.string_at(id(value) + header, type(value).__basicsize__ - header)


def _is_log(file: Any) -> bool:
    """Whether a file is open for writing, with nothing left to read."""
    size = 0
    if isinstance(file, io.TextIOWrapper | io.BufferedRandom | io.FileIO) and file.readable():
        with suppress(OSError):
            size = os.fstat(file.fileno()).st_size
    with suppress(OSError):  # A text file cannot tell while its lines are being iterated over.
        return bool(file.writable() and (not size or file.tell() >= size))
    return False


def _read_position(file: Any, is_log: bool) -> object:
    """Changes when a file is read, but not when a log is appended to it."""
    if isinstance(file, io.StringIO | io.BytesIO):
        return len(file.getvalue()) - file.tell()
    # A buffer's position is in its struct, a raw file's in the OS.
    is_raw = isinstance(file, io.FileIO) and file.seekable()
    return is_log or (_fields(file), is_raw and file.tell())
