"""Dense copies of arrays in other layouts."""

from collections.abc import Callable

import numpy as np

from hfusion_py.numerics.elements import Array
from hfusion_py.runtime.pool import run_tasks

_BLOCK = 128
_SMALL = 1 << 16

Copy = Callable[[Array, Array], None]
"""Takes the destination and the source, which do not overlap."""


def dense_copy(array: Array, copy: Copy) -> Array:
    result = np.empty(array.shape, array.dtype.newbyteorder("="))
    copy(result, array)
    return result


def copy_into(dest: Array, source: Array, threads: int) -> None:
    """Where the two are contiguous along different axes, it copies blocks that fit the cache."""
    if dest.size < _SMALL:
        np.copyto(dest, source)
        return
    across, along = finest_axis(source), finest_axis(dest)
    cut = across if across != along else int(np.argmax(dest.shape))
    step = _BLOCK if across != along else -(-dest.shape[cut] // (4 * threads))
    width = (
        dest.shape[along]
        if across == along
        else max(_BLOCK, _SMALL * dest.shape[along] // dest.size)
    )

    def copy_band(number: int) -> None:
        window = [slice(None)] * dest.ndim
        for start in range(0, dest.shape[along], width):
            window[along] = slice(start, start + width)
            window[cut] = slice(number * step, (number + 1) * step)
            np.copyto(dest[tuple(window)], source[tuple(window)])

    run_tasks(-(-dest.shape[cut] // step), copy_band, threads)


def finest_axis(array: Array) -> int:
    moving = [axis for axis in range(array.ndim) if array.shape[axis] > 1 and array.strides[axis]]
    return min(moving, key=lambda axis: abs(array.strides[axis]), default=array.ndim - 1)
