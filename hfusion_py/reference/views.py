"""A memref as MLIR has it: a buffer, and an offset, sizes and strides that may lead out of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from hfusion_py.dialect.layouts import strides_at
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import Array


def wrapped(number: int) -> int:
    """Addresses are 64-bit integers, which wrap."""
    return (number + 2**63) % 2**64 - 2**63


class Lanes(NamedTuple):
    """The elements of a flat buffer that an access goes to."""

    buffer: Array
    addresses: Array

    @property
    def inside(self) -> Array:
        return np.asarray((self.addresses >= 0) & (self.addresses < self.buffer.size))

    def read(self) -> Array:
        values, inside = np.zeros(self.addresses.shape, self.buffer.dtype), self.inside
        values[inside] = self.buffer[self.addresses[inside]]
        return values

    def write(self, values: Array, mask: Array | bool = True) -> None:
        on = self.inside & mask
        self.buffer[self.addresses[on]] = np.broadcast_to(values, on.shape)[on]

    def require_inside(self, mask: Array | bool = True) -> None:
        if (outside := self.addresses[~self.inside & mask]).size:
            raise HFusionError(
                f"element {outside[0]} is out of bounds in a buffer of {self.buffer.size}"
            )


@dataclass(frozen=True, eq=False)
class MemRefView:
    buffer: Array
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    is_lenient: bool = False
    """Whether an element outside the buffer reads 0 and is not written, or else is an error."""
    origin: int = 0
    """Where a kernel's pointer points in the buffer. Absolute offsets count from there."""
    is_own: Array | None = None
    """Of a kernel's argument that is a part of its buffer: which elements those are."""

    @staticmethod
    def of(memory: Array | MemRefView, is_lenient: bool = False) -> MemRefView:
        """The buffer of an array is all the memory from its first element to its last."""
        if isinstance(memory, MemRefView):
            return memory
        if memory.flags.c_contiguous:
            dense = strides_at((None,) * memory.ndim, memory.shape)
            return MemRefView(memory.reshape(-1), 0, memory.shape, tuple(dense), is_lenient)
        strides = tuple(stride // memory.itemsize for stride in memory.strides)
        if min(strides) < 0:
            raise HFusionError("a memref with a negative stride has no views")
        span = 1 + sum(s * (n - 1) for s, n in zip(strides, memory.shape, strict=True))
        # Through plain bytes: as_strided does not keep the types that ml_dtypes adds.
        raw = memory.view(f"V{memory.itemsize}")
        flat = np.lib.stride_tricks.as_strided(raw, (span,), (memory.itemsize,))
        return MemRefView(flat.view(memory.dtype), 0, memory.shape, strides, is_lenient)

    def viewed(self, offset: int, shape: Sequence[int], strides: Sequence[int]) -> MemRefView:
        strides = tuple(map(wrapped, strides))
        return MemRefView(
            self.buffer, wrapped(offset), tuple(shape), strides, self.is_lenient, self.origin
        )

    @cached_property
    def is_inside(self) -> bool:
        spans = [(size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True)]
        first = self.offset + sum(span for span in spans if span < 0)
        return 0 not in self.shape and 0 <= first < self.buffer.size - sum(map(abs, spans))

    @property
    def lanes(self) -> Lanes:
        addresses = np.full(self.shape, self.offset, np.int64)
        for index, stride in zip(np.indices(self.shape, sparse=True), self.strides, strict=True):
            addresses += index * stride
        return Lanes(self.buffer, addresses)

    @cached_property
    def _window(self) -> Array:
        width, memory = self.buffer.itemsize, self.buffer.view(np.uint8)
        steps = [s * width * (n > 1) for s, n in zip(self.strides, self.shape, strict=True)]
        return np.ndarray(self.shape, self.buffer.dtype, memory, self.offset * width, steps)

    def _checked_lanes(self) -> Lanes:
        lanes = self.lanes
        if not self.is_lenient:
            lanes.require_inside()
        return lanes

    def read(self) -> Array:
        """The memory itself, if all of the view is inside the buffer."""
        return self._window if self.is_inside else self._checked_lanes().read()

    def write(self, values: Array) -> None:
        if self.is_inside:
            self._window[...] = values
        else:
            self._checked_lanes().write(values)
