"""Allocates buffers, and refuses a run that cannot fit before the system kills it for that."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import addressof, c_char
from math import prod
from typing import Any

import numpy as np

from hfusion_py.errors import HFusionError, Location
from hfusion_py.numerics.elements import Array
from hfusion_py.targets.cpu import CACHE_LINE

_ALIGN_FROM = 1 << 18


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """Allocates on a cache line. At numpy's 16 bytes, many vector stores would straddle two."""
    block = np.empty(prod(shape) * dtype.itemsize + CACHE_LINE, np.uint8)
    address = addressof(c_char.from_buffer(block.data))  # Much quicker than `block.ctypes.data`.
    return np.ndarray(shape, dtype, block, -address % CACHE_LINE)


def allocator(size: int) -> Callable[[tuple[int, ...], np.dtype[Any]], Array]:
    """The quickest way to get, and then fill, an array of `size` bytes."""
    return aligned_empty if size >= _ALIGN_FROM else np.empty


def span_bytes(shape: Sequence[int], steps: Sequence[int], width: int) -> int:
    """The bytes from the start of a non-empty strided array to its end, gaps included."""
    return width + sum(step * (size - 1) for size, step in zip(shape, steps, strict=True))


def underlying(array: Array) -> Array:
    """The memory that an array with no negative stride covers, its gaps included."""
    if array.flags.c_contiguous:
        return array
    count = span_bytes(array.shape, array.strides, array.itemsize) // array.itemsize
    # Through plain bytes: as_strided does not keep the types that ml_dtypes adds.
    raw = array.view(f"V{array.itemsize}")
    return np.lib.stride_tricks.as_strided(raw, (count,), (array.itemsize,)).view(array.dtype)


@contextmanager
def restored_on_error(arrays: Sequence[Array]) -> Iterator[Callable[[], None]]:
    """Copies the arrays, and puts their contents back if the body raises, or asks for that."""
    saved = [array.copy() for array in arrays]

    def restore() -> None:
        for array, before in zip(arrays, saved, strict=True):
            array[...] = before

    try:
        yield restore
    except BaseException:
        restore()
        raise


def readable_bytes(count: int) -> str:
    for power, unit in (40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB"):
        if count >= 1 << power:
            return f"{count / (1 << power):.1f} {unit}"
    return f"{count} B"


def _limit() -> int:
    limit = 1 << 62
    with suppress(AttributeError, ValueError, OSError, ImportError):
        limit = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        import resource  # Not on Windows.

        cap = resource.getrlimit(resource.RLIMIT_AS)[0]
        limit = limit if cap == resource.RLIM_INFINITY else min(limit, cap)
    return limit


def require_memory(needed: int, what: str, location: Location | None = None) -> None:
    if needed > 1 << 26 and needed > (limit := _limit()):
        message = (
            f"{what} needs {readable_bytes(needed)} of memory, and there is {readable_bytes(limit)}"
        )
        raise HFusionError(message, location)
