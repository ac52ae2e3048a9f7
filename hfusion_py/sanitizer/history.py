"""Which program has read and written each element of the arguments, however they overlap.

Programs count from 1, and 0 is none.
"""

from collections.abc import Container, Iterator, Mapping
from math import gcd

import numpy as np

from hfusion_py.numerics.elements import Array

SEVERAL = -1


class History:
    """Of one stretch of memory, in cells so small that each element is a whole number of them."""

    def __init__(self, buffers: list[Array]) -> None:
        self._start = min(map(address_of, buffers))
        self._cell = gcd(*(n for b in buffers for n in (b.itemsize, address_of(b) - self._start)))
        self._count = (max(address_of(b) + b.nbytes for b in buffers) - self._start) // self._cell
        self.changer = np.zeros(self._count, np.int64)
        """Who gave the cell another value, unless an atomic ordered that. It outlasts `restart`."""
        self.change = np.zeros(self._count, np.int32)
        """The number of the op that did."""
        self.restart()

    def restart(self) -> None:
        self.reader, self.writer = np.zeros((2, self._count), np.int64)
        self.write = np.zeros(self._count, np.int32)
        """The number of the op that wrote last."""

    def cells(self, buffer: Array, addresses: Array) -> Array:
        """It has one more axis, for the cells of an element."""
        each, first = (
            buffer.itemsize // self._cell,
            (address_of(buffer) - self._start) // self._cell,
        )
        return np.asarray((addresses * each + first)[..., None] + np.arange(each))


def note(record: Array, cells: Array, program: int) -> None:
    record[cells] = np.where(is_other(record[cells], program), SEVERAL, program)


def is_other(programs: Array, program: int) -> Array:
    return np.asarray((programs != 0) & (programs != program))


def address_of(buffer: Array) -> int:
    return int(buffer.ctypes.data)


def histories_of(buffers: Mapping[int, Array], written: Container[int]) -> dict[int, History]:
    """For each argument that shares memory with one that is written."""
    histories: dict[int, History] = {}
    for group in _overlapping(buffers):
        if any(number in written for number in group):
            histories |= dict.fromkeys(group, History([buffers[number] for number in group]))
    return histories


def _overlapping(buffers: Mapping[int, Array]) -> Iterator[list[int]]:
    group, end = list[int](), 0
    for number in sorted(buffers, key=lambda number: address_of(buffers[number])):
        if address_of(buffers[number]) >= end:
            yield group
            group = []
        group.append(number)
        end = max(end, address_of(buffers[number]) + buffers[number].nbytes)
    yield group
