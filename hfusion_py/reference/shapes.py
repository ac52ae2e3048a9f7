"""Reshapes, slices and their size checks, on arrays. The interpreter gives each error its place."""

from collections.abc import Iterable, Sequence
from math import prod
from operator import mul

import numpy as np

from hfusion_py.dialect.limits import MAX_ELEMENTS
from hfusion_py.dialect.types import shape_text, shapes_agree
from hfusion_py.dialect.upstream.tensor_and_memref import Groups
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import Array


def show(shape: Iterable[int | None]) -> str:
    return shape_text(tuple(shape))


def require_shape(what: str, actual: Sequence[int], wanted: Sequence[int | None]) -> None:
    """In `wanted`, None matches any size."""
    if not shapes_agree(tuple(actual), tuple(wanted)):
        raise HFusionError(f"sizes disagree: {what} is {show(actual)}, not {show(wanted)}")


def loop_sizes(
    arrays: Sequence[Array], loops: Iterable[Iterable[tuple[int, int]]]
) -> dict[int, int]:
    """`loops` has the pairs (axis, loop) of each array."""
    sizes: dict[int, int] = {}
    for array, pairs in zip(arrays, loops, strict=True):
        for axis, loop in pairs:
            if sizes.setdefault(loop, array.shape[axis]) != array.shape[axis]:
                listed = ", ".join(show(operand.shape) for operand in arrays)
                raise HFusionError(
                    f"sizes disagree: loop {loop} is both {sizes[loop]} and {array.shape[axis]} "
                    f"long, the operands being {listed}"
                )
    return sizes


def require_valid(shape: Sequence[int]) -> None:
    if any(size < 0 for size in shape):
        raise HFusionError(f"a size is negative: {show(shape)}")
    if prod(max(size, 1) for size in shape) > MAX_ELEMENTS:
        raise HFusionError(f"the shape {show(shape)} is too large")


def reshape(array: Array, shape: Sequence[int]) -> Array:
    require_valid(shape)
    if prod(shape) != array.size:
        raise HFusionError(f"cannot reshape {show(array.shape)} to {show(shape)}")
    return array.reshape(shape)


def merged(shape: Sequence[int], groups: Groups) -> list[int]:
    return [prod(shape[axis] for axis in group) for group in groups]


def expand(array: Array, groups: Groups, shape: Sequence[int]) -> Array:
    if merged(shape, groups) != list(array.shape):
        raise HFusionError(f"cannot expand {show(array.shape)} to {show(shape)}")
    return reshape(array, shape)


def require_window(
    shape: Sequence[int], offsets: Sequence[int], sizes: Sequence[int], strides: Sequence[int]
) -> None:
    require_valid(sizes)
    for axis, (offset, size, stride, extent) in enumerate(
        zip(offsets, sizes, strides, shape, strict=True)
    ):
        if size and not (0 <= offset < extent and 0 <= offset + (size - 1) * stride < extent):
            raise HFusionError(
                f"the slice is out of bounds: offset {offset}, size {size} and stride {stride} "
                f"in dimension {axis} of {show(shape)}"
            )


def window(
    array: Array, offsets: Sequence[int], sizes: Sequence[int], strides: Sequence[int]
) -> Array:
    """A view of a slice of `array`. A stride may be negative or zero."""
    require_window(array.shape, offsets, sizes, strides)
    return _strided(array, offsets, sizes, map(mul, array.strides, strides))


def view(
    array: Array, offsets: Sequence[int], sizes: Sequence[int], strides: Sequence[Sequence[int]]
) -> Array:
    """As `hfusion.view`: each axis of `array` has an offset, and a stride for each of `sizes`."""
    require_valid(sizes)
    for axis, (offset, row) in enumerate(zip(offsets, strides, strict=True)):
        spans = [(n - 1) * step if n else None for n, step in zip(sizes, row, strict=True) if step]
        for way in (min, max) if None not in spans else ():
            if not 0 <= (end := offset + sum(way(n or 0, 0) for n in spans)) < array.shape[axis]:
                raise out_of_bounds(end, axis, array.shape)
    columns = ([row[dim] for row in strides] for dim in range(len(sizes)))
    return _strided(array, offsets, sizes, (sum(map(mul, array.strides, one)) for one in columns))


def _strided(
    array: Array, offsets: Sequence[int], sizes: Sequence[int], byte_strides: Iterable[int]
) -> Array:
    if 0 in sizes:
        return np.empty(sizes, array.dtype)
    corner = array[tuple(slice(offset, None) for offset in offsets) or ...]
    steps = [step * (size > 1) for step, size in zip(byte_strides, sizes, strict=True)]
    # Through plain bytes: as_strided does not keep the types that ml_dtypes adds.
    raw = corner.view(f"V{array.itemsize}")
    return np.lib.stride_tricks.as_strided(raw, sizes, steps).view(array.dtype)


def require_inside(array: Array, indices: Sequence[Array]) -> None:
    """Each of `indices` holds positions along one axis."""
    for axis, (index, extent) in enumerate(zip(indices, array.shape, strict=True)):
        outside = index[(index < 0) | (index >= extent)]
        if outside.size:
            raise out_of_bounds(outside[0], axis, array.shape)


def out_of_bounds(index: int, axis: int, shape: Sequence[int]) -> HFusionError:
    return HFusionError(f"index {index} is out of bounds in dimension {axis} of {show(shape)}")


def gather(array: Array, indices: Sequence[Array]) -> Array:
    require_inside(array, indices)
    return np.asarray(array[tuple(indices)])


def scatter(array: Array, indices: Sequence[Array], values: Array) -> None:
    require_inside(array, indices)
    shape = np.broadcast_shapes(*(index.shape for index in indices))
    array[tuple(indices)] = values if shape else values.reshape(())
