"""Which program has read and written each element of the arguments, however they overlap.

Programs count from 1, and 0 is none.
"""

from collections.abc import Container, Iterator, Mapping
from math import gcd

import numpy as np

from hfusion_py.numerics.elements import Array

SEVERAL = -1


class Record:
    """For each cell, who has done one kind of thing to it, and the number of the last such op."""

    def __init__(self, cells: int) -> None:
        self.program, self.op = np.zeros(cells, np.int64), np.zeros(cells, np.int32)
        self.is_unreleased = np.zeros(cells, bool)
        """Whether a program did it after its last atomic, so no other can have waited for it."""

    def has_other(self, cells: Array, program: int, has_waited: bool = False) -> Array:
        found = self.program[cells]
        is_other = (found != 0) & (found != program)
        return np.asarray(is_other & self.is_unreleased[cells] if has_waited else is_other)

    def note(self, cells: Array, program: int, op: int = 0) -> None:
        self.program[cells] = np.where(self.has_other(cells, program), SEVERAL, program)
        self.op[cells] = op


class History:
    """Of one stretch of memory, in cells so small that each element is a whole number of them."""

    def __init__(self, buffers: list[Array]) -> None:
        self._start = min(map(address_of, buffers))
        self._cell = gcd(*(n for b in buffers for n in (b.itemsize, address_of(b) - self._start)))
        self._count = (max(address_of(b) + b.nbytes for b in buffers) - self._start) // self._cell
        self.changes = Record(self._count)
        """The writes that gave a cell another value. It outlasts `restart`."""
        self.restart()

    def restart(self) -> None:
        self.reads, self.stores, self.atomics = (Record(self._count) for _ in range(3))
        self.last_storer = np.zeros(self._count, np.int64)
        """If programs store one value, each may read it back."""

    def cells(self, buffer: Array, addresses: Array) -> Array:
        """It has one more axis, for the cells of an element."""
        each = buffer.itemsize // self._cell
        first = (address_of(buffer) - self._start) // self._cell
        return np.asarray((addresses * each + first)[..., None] + np.arange(each))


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
