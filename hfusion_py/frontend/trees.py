"""Arguments and results may be nested in tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any


def is_sequence(tree: object) -> bool:
    kind = type(tree)
    return kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    if is_sequence(tree):
        make = getattr(tree, "_make", type(tree))
        return make([map_leaves(function, item) for item in tree])
    if type(tree) is dict:
        return {key: map_leaves(function, item) for key, item in tree.items()}
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found
