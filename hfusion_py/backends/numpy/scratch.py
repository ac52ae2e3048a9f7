"""Each thread's scratch memory, which every kernel and every tile reuses."""

import threading
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.memory import aligned_empty

_KEPT_LAYOUTS = 256
_KEPT_BYTES = 16 << 20
"""Only a long row that is sorted needs more. That is freed with its call."""


class _Arena(threading.local):
    def __init__(self) -> None:
        self.memory: Array = np.empty(0, np.uint8)
        self.layouts: dict[Hashable, list[Any]] = {}


_arena = _Arena()


def carved(key: Hashable, size: int, carve: Callable[[Array], list[Any]]) -> list[Any]:
    """A new list of the arrays that `carve` cuts from `size` bytes of this thread's scratch."""
    if size > _KEPT_BYTES:
        return carve(aligned_empty((size,), _arena.memory.dtype))
    arrays = _arena.layouts.get(key)
    if arrays is None:
        if _arena.memory.size < size:
            _arena.layouts = {}
            _arena.memory = aligned_empty((size,), _arena.memory.dtype)
        elif len(_arena.layouts) >= _KEPT_LAYOUTS:
            _arena.layouts = {}
        arrays = _arena.layouts[key] = carve(_arena.memory)
    return arrays.copy()
