"""The addresses of a tile of a boxed kernel, which only Ascend's targets have."""

from collections.abc import Container, Sequence

import numpy as np

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.numerics.elements import Array


def addresses(
    box: vec.Box, moving: Container[int], window: Sequence[slice], indices: Sequence[int]
) -> Array:
    """They vary only along those of the rows (0) and the columns (1) that are `moving`."""
    total = np.full((1, 1), resolve(box.offset, indices), np.int64)
    axes = list(zip(box.sizes, box.strides, strict=True))
    for along, group in enumerate((axes[: box.row_axes], axes[box.row_axes :])):
        if along in moving:
            rest = np.expand_dims(np.arange(window[along].start, window[along].stop), 1 - along)
            for size, stride in reversed(group):
                rest, digit = np.divmod(rest, resolve(size, indices))
                total = total + digit * resolve(stride, indices)
    return total


def take(buffer: Array, numbers: Array) -> Array:
    """An address outside the buffer gives 0."""
    values, is_inside = (
        np.zeros(numbers.shape, buffer.dtype),
        (numbers >= 0) & (numbers < buffer.size),
    )
    values[is_inside] = buffer.reshape(-1)[numbers[is_inside]]
    return values
