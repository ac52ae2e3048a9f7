"""The cache key of a call: everything about the arguments that a trace is specialised on."""

from collections.abc import Hashable, Iterator
from types import MethodType
from typing import Any

import numpy as np

from hfusion_py.frontend.numpy.tracing import as_array
from hfusion_py.frontend.trees import MAX_DEPTH, MAX_NODES, is_sequence, too_large

_SIMPLE = (str, bool, int, type(None))


def describe(
    items: Any, key: list[Any], arrays: list[Any], numbers: list[Any], depth: int = 0
) -> None:
    """Appends the structure and types of `items` to `key`, and their data to the other two."""
    for given in items:
        kind = type(given)
        if kind is np.ndarray:
            arrays.append(given)
            key.append((given.dtype, given.shape))
        elif kind is float or kind is int:
            numbers.append(given)
            key.append(kind)
        elif kind is dict or is_sequence(given):
            if depth >= MAX_DEPTH or len(key) + len(given) > MAX_NODES:
                raise too_large()
            key.append((kind, len(given)))
            if kind is dict:
                key += [name if type(name) is str else _exactly(name) for name in given]
            describe(given.values() if kind is dict else given, key, arrays, numbers, depth + 1)
        elif (array := as_array(given)) is not None:
            arrays.append(np.asarray(array))
            key.append((kind, array.dtype, array.shape))
        else:
            key.append(_exactly(given))


def _identity(value: object) -> Hashable:
    """A key for an unhashable object: a bound method compares its `__self__` by identity."""
    return MethodType(id, value)


def _exactly(value: Any, depth: int = 8) -> object:
    """A key for any object. It tells `C(2)` from `C(2.0)`, which Python takes as equal."""
    kind: Any = type(value)
    try:
        hash(value)
    except (TypeError, RecursionError):
        return _identity(value)
    if kind.__eq__ is object.__eq__ or kind in _SIMPLE or isinstance(value, np.dtype):
        return value, kind
    if kind is MethodType or not depth:
        return value if depth else _identity(value)
    state: Any = object.__getstate__(value)
    fields = [*value] if isinstance(value, tuple | frozenset) else []
    for part in state if type(state) is tuple else [state]:
        fields += (part or {}).values()
    return value, kind, *([_exactly(field, depth - 1) for field in fields] or [repr(value)])


def identities(key: object) -> Iterator[int]:
    """The ids of the objects that `key` compares by identity. No call can match without them."""
    kind: Any = type(key)
    if kind is tuple:
        for part in key:  # type: ignore[attr-defined]
            yield from identities(part)
    elif isinstance(key, MethodType):
        yield id(key.__self__)
    elif kind.__eq__ is object.__eq__ and key is not None and not isinstance(key, type):
        yield id(key)
