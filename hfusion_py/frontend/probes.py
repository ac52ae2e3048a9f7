"""Quick tests that a variable, a container or an array is as it was, and how to put it back."""

import operator
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from hfusion_py.numerics.elements import Array

_MISSING = object()
_snapshots: WeakValueDictionary[object, Array] = WeakValueDictionary()


class Probe(NamedTuple):
    """Nothing has changed for as long as `read()` gives `seen` itself."""

    path: str
    read: Callable[[], object]
    seen: object = True
    undo: Callable[[], object] = bool


def of_variable(path: str, owner: Any, name: str) -> Probe:
    """`owner` is a namespace's dict, a class, a cell or an object with slots."""
    if type(owner) is dict or isinstance(owner, type):
        read = partial((owner if type(owner) is dict else vars(owner)).get, name, _MISSING)
    else:
        read = partial(_slot, owner, name)
    return Probe(path, read, read(), partial(_put, owner, name, read()))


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


def of_container(path: str, base: Any, container: Any) -> Probe:
    """`base` is the built-in class, whose methods run none of the user's code."""
    count, items = base.__len__(container), list(items_of(base, container))

    def is_same() -> bool:
        is_as_long = base.__len__(container) == count
        return is_as_long and all(map(operator.is_, items_of(base, container), items))

    def refill() -> None:
        base.clear(container)
        pairs = zip(items[:count], items[count:], strict=True)
        fill = getattr(base, "extend", None) or base.update
        fill(container, pairs if issubclass(base, dict) else items)

    return Probe(path, is_same, True, refill)


def items_of(base: Any, container: Any) -> Iterator[Any]:
    return chain(base.__iter__(container), base.values(container) if issubclass(base, dict) else ())


def of_array(path: str, array: Array) -> Probe:
    """Compares bits where they lie, so that a NaN is itself and -0.0 is not 0.0."""
    array = array.T if array.flags.f_contiguous else array
    copy: Any = snapshot(array)

    def is_same_in_pieces() -> bool:
        flags: Any = ["external_loop", "buffered"], ["readonly", "contig"]
        pieces = np.nditer(array, flags[0], flags[1], order="C")
        return all(copy.base.startswith(one, pieces.iterindex * array.itemsize) for one in pieces)

    read = partial(copy.base.startswith, array) if array.flags.c_contiguous else is_same_in_pieces
    return Probe(path, read, True, partial(np.copyto, array, copy))


def of_objects(path: str, array: Array) -> Probe:
    copy = array.copy()
    undo = partial(np.copyto, array, copy)
    return Probe(path, lambda: all(map(operator.is_, array.flat, copy.flat)), True, undo)


def snapshot(array: Array) -> Array:
    """A read-only copy, which all that ask for the same contents share."""
    data = array.tobytes()
    key = array.dtype, array.shape, sha256(data).digest()
    return _snapshots.setdefault(key, np.ndarray(array.shape, array.dtype, data))
