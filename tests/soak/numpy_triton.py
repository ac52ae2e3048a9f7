"""As much of `triton.language` as the random kernels use, on numpy arrays of int32."""

import sys
from typing import NamedTuple

import numpy as np

_program = [0]
where, minimum, abs, max, reshape = np.where, np.minimum, np.abs, np.max, np.reshape


class OutOfBounds(Exception):
    pass


class Pointer:
    __array_ufunc__ = None

    def __init__(self, array, offsets):
        self.array, self.offsets = array, np.asarray(offsets, np.int64)

    def __add__(self, step):
        return Pointer(self.array, self.offsets + step)

    def lanes(self, mask):
        """The addresses of the lanes that are on, and which those are."""
        on = np.broadcast_to(mask, self.offsets.shape)
        if ((self.offsets[on] < 0) | (self.offsets[on] >= self.array.size)).any():
            raise OutOfBounds
        return self.offsets[on], on


class make_block_ptr(NamedTuple):
    base: Pointer
    shape: tuple
    strides: tuple
    starts: tuple
    sizes: tuple
    order: tuple

    def lanes(self, checked):
        if any(self.starts[axis] < 0 for axis in checked):
            raise OutOfBounds
        at = [
            index + start for index, start in zip(np.indices(self.sizes), self.starts, strict=True)
        ]
        mask = np.all([at[axis] < self.shape[axis] for axis in checked], 0)
        return self.base + (at[0] * self.strides[0] + at[1] * self.strides[1]), mask


def advance(block, steps):
    return block._replace(starts=tuple(np.add(block.starts, steps)))


def program_id(axis):
    return np.int32(_program[0])


def arange(start, end):
    return np.arange(start, end, dtype=np.int32)


def trans(tile):
    return Pointer(tile.array, tile.offsets.T) if isinstance(tile, Pointer) else tile.T


def load(pointer, mask=True, other=0, boundary_check=None, padding_option=None):
    if boundary_check:
        pointer, mask = pointer.lanes(boundary_check)
    (at, on), tile = pointer.lanes(mask), np.full(pointer.offsets.shape, other, np.int32)
    tile[on] = pointer.array[at]
    return tile[()]


def store(pointer, value, mask=True, boundary_check=None):
    if boundary_check:
        pointer, mask = pointer.lanes(boundary_check)
    at, on = pointer.lanes(mask)
    pointer.array[at] = np.broadcast_to(value, on.shape)[on]


def _atomic(function):
    def update(pointer, value, mask=True):
        at, on = pointer.lanes(mask)
        function.at(pointer.array, at, np.broadcast_to(value, on.shape)[on])

    return update


atomic_add, atomic_max, atomic_xor = map(_atomic, (np.add, np.maximum, np.bitwise_xor))


def atomic_cas(pointer, expected, new):
    store(pointer, new, load(pointer) == expected)


def umulhi(a, b):
    a, b = (np.asarray(value).astype(np.uint32).astype(np.uint64) for value in (a, b))
    return (a * b >> np.uint64(32)).astype(np.int32)


def sum(tile, axis):
    return np.sum(tile, axis, np.int32)


def argmax(tile, axis):
    return np.argmax(tile, axis).astype(np.int32)


def argmin(tile, axis):
    return np.argmin(tile, axis).astype(np.int32)


def associative_scan(tiles, axis, combine, reverse=False):
    results = [np.array(tile) for tile in tiles]
    rows = [np.moveaxis(result, axis, 0)[:: -1 if reverse else 1] for result in results]
    for n in range(1, len(rows[0])):
        combined = combine(*(row[n - 1] for row in rows), *(row[n] for row in rows))
        for row, value in zip(rows, combined, strict=True):
            row[n] = value
    return results


def cumsum(tile, axis, reverse):
    return associative_scan([tile], axis, lambda a, b: [a + b], reverse)[0]


def reduce(tile, axis, combine):
    return associative_scan([tile], axis, lambda a, b: [combine(a, b)])[0].take(-1, axis)


def launch(source, programs, arrays, starts, scalars):
    """Runs the function `kernel` on the arrays. False if it goes out of bounds."""
    names = {"tl": sys.modules[__name__], "jit": lambda function: function, "rem": np.fmod}
    names |= {"div": lambda a, b: (a - np.fmod(a, b)) // b, "wide": np.int64}
    exec(source, names)
    for _program[0] in range(programs):
        try:
            with np.errstate(over="ignore"):
                names["kernel"](*map(Pointer, arrays, starts), *map(np.int32, scalars))
        except OutOfBounds:
            return False
    return True
