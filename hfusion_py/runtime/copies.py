"""Dense copies of arrays in other layouts."""

from collections.abc import Callable
from itertools import product
from math import prod
from typing import Any

import numpy as np

from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.pool import run_tasks, share
from hfusion_py.targets.cpu import CACHE_LINE

_BLOCK = 1 << 17
_STRETCH = 256
_TASKS_PER_THREAD = 4
_SMALL = 1 << 16

Copy = Callable[[Array, Array], None]
"""Takes the destination and the source, which do not overlap."""


def copy_into(dest: Array, source: Array, threads: int) -> None:
    """Copies on several threads, in blocks that fit the cache, which makes a transpose fast."""
    if dest.size < _SMALL:
        np.copyto(dest, source)
        return
    across, along = finest_axis(source), finest_axis(dest)
    extents = _block_extents(dest, across)
    cuts = [
        [slice(start, start + extent) for start in range(0, size, extent)]
        for size, extent in zip(dest.shape, extents, strict=True)
    ]
    windows = list(product(*cuts))
    turns = across != along and extents[across] * source.itemsize >= 2 * CACHE_LINE
    tasks = min(len(windows), _TASKS_PER_THREAD * threads)

    def copy_blocks(task: int) -> None:
        staging = _staging(extents, across, source.dtype) if turns else None
        for number in share(len(windows), tasks, task):
            block = source[windows[number]]
            if staging is not None:
                block, original = staging[tuple(map(slice, block.shape))], block
                np.copyto(block, original)
            np.copyto(dest[windows[number]], block)

    run_tasks(tasks, copy_blocks, threads)


def _block_extents(dest: Array, across: int) -> list[int]:
    """A stretch of the source's finest axis, and then as much of the destination's as fits."""
    extents = [1] * dest.ndim
    extents[across] = min(dest.shape[across], _STRETCH)
    for axis in sorted(range(dest.ndim), key=lambda axis: abs(dest.strides[axis])):
        extents[axis] = min(dest.shape[axis], _BLOCK * extents[axis] // prod(extents))
    return extents


def _staging(extents: list[int], across: int, dtype: np.dtype[Any]) -> Array:
    """Room for a block that is contiguous along `across`.

    Its rows are padded, since at a stride of 2^n a whole column falls into one set of the cache.
    """
    rows = [*extents[:across], *extents[across + 1 :]]
    padded = np.empty((*rows, extents[across] + CACHE_LINE // dtype.itemsize), dtype)
    return np.moveaxis(padded[..., : extents[across]], -1, across)


def finest_axis(array: Array) -> int:
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.strides[axis]]
    return min(moving, key=lambda axis: abs(array.strides[axis]), default=array.ndim - 1)
