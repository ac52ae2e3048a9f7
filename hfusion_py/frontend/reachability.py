"""Finds the objects that only a cache keeps alive.

Weak references would not do: a guard has to hold an object's dicts and lists, which may refer back
to the object, and many objects take no weak reference at all. So this does what Python's cycle
collector does. An object is in use if its reference count is higher than the references that the
cache's own graph accounts for, or if an object in use refers to it.
"""

import gc
import sys
from collections import Counter
from itertools import chain
from types import ModuleType

import numpy as np

_MAX_OBJECTS = 100_000
"""Whatever lies beyond these is taken to be in use."""


def only_held_by(roots: list[object]) -> set[int]:
    """The ids of the objects that would be garbage without `roots`."""
    objects, edges = _graph(roots)
    known = Counter(chain.from_iterable(edges.values()))
    unused = objects.keys() - set(map(id, roots))
    # Two of an object's references are `objects` and the argument of getrefcount.
    pending = [one for one in unused if sys.getrefcount(objects[one]) - 2 > known[one]]
    while pending:
        if (one := pending.pop()) in unused:
            unused.remove(one)
            pending += edges.get(one, ())
    return unused


def _graph(roots: list[object]) -> tuple[dict[int, object], dict[int, list[int]]]:
    """The objects that `roots` reach, by id, and what each refers to. It stops at modules."""
    objects, edges = {id(root): root for root in roots}, {}
    pending = list(objects.values())
    for node in pending:
        kind = type(node)
        is_globals = kind is dict and "__builtins__" in node  # type: ignore[operator]
        if is_globals or issubclass(kind, type | ModuleType) or _is_ours(kind):
            continue
        referents = gc.get_referents(node)
        if type(node) is np.ndarray and node.base is not None:  # The collector knows no arrays.
            referents.append(node.base)
        if len(objects) + len(referents) <= _MAX_OBJECTS:
            edges[id(node)] = list(map(id, referents))
            fresh = {id(one): one for one in referents if id(one) not in objects}
            objects |= fresh
            pending += fresh.values()
    return objects, edges


def _is_ours(kind: type) -> bool:
    """A program leads only to its IR. A jitted method and its guards lead back to their object."""
    module = str(kind.__module__)
    leads_back = ".captures." in module or module.endswith(".frontend.jit")
    return module.startswith("hfusion_py.") and not leads_back
