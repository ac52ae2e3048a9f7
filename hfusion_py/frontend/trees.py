"""Trees: arguments and results that are nested in tuples, lists and dicts."""

from collections.abc import Callable
from typing import Any

from hfusion_py.errors import HFusionError

MAX_DEPTH = 200
MAX_NODES = 200_000


def is_sequence(tree: object) -> bool:
    kind = type(tree)
    return kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_make"))


def map_leaves(function: Callable[[Any], Any], tree: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise too_large()
    if is_sequence(tree):
        make = getattr(tree, "_make", type(tree))
        return make([map_leaves(function, item, depth + 1) for item in tree])
    if type(tree) is dict:
        return {key: map_leaves(function, item, depth + 1) for key, item in tree.items()}
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(found.append, tree)
    return found


def check_size(tree: Any) -> None:
    """Repeating `t = [t, t]` takes little memory, but makes a tree that no walk would finish."""
    nodes = [tree]
    for node in nodes:
        if type(node) is dict or is_sequence(node):
            nodes += node.values() if type(node) is dict else node
            if len(nodes) > MAX_NODES:
                raise too_large()


def too_large() -> HFusionError:
    limits = f"nested deeper than {MAX_DEPTH} or has more than {MAX_NODES:,} items"
    hint = "pass only the parts that the function needs, and many numbers as one array"
    return HFusionError(f"a tuple, list or dict contains itself, is {limits}", hint=hint)
