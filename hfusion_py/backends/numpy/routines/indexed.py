"""Gathers and scatters of one tile."""

from collections.abc import Sequence
from math import prod
from operator import mul
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.analysis.stages import moving_axes
from hfusion_py.backends.numpy.routines.maps import map_routine
from hfusion_py.backends.numpy.routines.reductions import UFUNCS, reduce_routine
from hfusion_py.dialect import vec
from hfusion_py.dialect.vec.types import resolve
from hfusion_py.numerics.counts import ceil_div
from hfusion_py.numerics.elements import BY_DTYPE, Array
from hfusion_py.numerics.reductions import combine_at, is_ordered, product

_SPARSE_BOX = 8


class _Addressed(NamedTuple):
    """`memory[numbers]` is the tile's lanes `part`, with the axes in `order`."""

    part: tuple[slice, ...]
    order: list[int]
    memory: Array
    numbers: tuple[Array, ...]
    is_on: Array | None
    """Over the axes that `numbers` cover, which come first. None if all are on."""


class Addressing:
    """Windows narrow the tile and become strides. Only the other lookups are index arrays."""

    def __init__(self, op: vec.AccessOp, shape_axes: frozenset[int]) -> None:
        self.view, self.axes = op.view, shape_axes
        self.windows: list[tuple[vec.View, vec.Lookup]] = []
        self.lookups: list[vec.Lookup] = []
        for lookup in op.lookups:
            window = vec.window_of(lookup)
            if window and len(moving_axes(window)) <= 1:
                self.windows.append((window, lookup))
            else:
                self.lookups.append(lookup)

    def place(
        self, buffer: Array, tile: Sequence[slice], indices: Sequence[int], numbers: Sequence[Array]
    ) -> _Addressed | None:
        """Where the tile's lanes lie in `buffer`, or None if every lane is masked off."""
        rank, offset = len(tile), resolve(self.view.offset, indices)
        strides = [resolve(stride, indices) for stride in self.view.strides]
        spans = [range(t.start, t.stop) if a in self.axes else range(1) for a, t in enumerate(tile)]
        starts = [span.start for span in spans]
        for window, (_, stride, extent) in self.windows:
            axis, first = min(moving_axes(window), default=0), resolve(window.offset, indices)
            step, stride = resolve(window.strides[axis], indices), resolve(stride, indices)
            spans[axis] = _inside(spans[axis], first, step, resolve(extent, indices))
            offset, strides[axis] = offset + first * stride, strides[axis] + step * stride
        extents = [resolve(lookup.extent, indices) for lookup in self.lookups]
        if not all(spans) or min(extents, default=1) <= 0:
            return None
        part = tuple(slice(s.start - at, s.stop - at) for s, at in zip(spans, starts, strict=True))
        offset += sum(span.start * stride for span, stride in zip(spans, strides, strict=True))

        numbers = [_cut(number.reshape(number.shape or (1,) * rank), part) for number in numbers]
        indexed = [a for a in range(rank) if any(number.shape[a] > 1 for number in numbers)]
        order = [*indexed, *(axis for axis in range(rank) if axis not in indexed)]
        numbers = [n.reshape([n.shape[axis] for axis in indexed] or 1) for n in numbers]
        is_on = None
        for place, (number, extent) in enumerate(zip(numbers, extents, strict=True)):
            if number.min() < 0 or number.max() >= extent:
                inside = (number >= 0) & (number < extent)
                numbers[place] = np.where(inside, number, 0)
                is_on = inside if is_on is None else is_on & inside
        steps = [*(resolve(lookup.stride, indices) for lookup in self.lookups)]
        shape = [*extents, *(len(spans[axis]) for axis in order)]
        steps += [strides[axis] for axis in order]
        steps = [
            step * buffer.itemsize * (size > 1) for step, size in zip(steps, shape, strict=True)
        ]
        raw = buffer.reshape(-1).view(np.uint8)
        memory: Array = np.ndarray(shape, buffer.dtype, raw, offset * buffer.itemsize, steps)
        grid = np.indices([len(spans[axis]) for axis in indexed], sparse=True)
        return _Addressed(part, order, memory, (*numbers, *grid), is_on)


def _inside(span: range, first: int, step: int, extent: int) -> range:
    """The part of `span` where `first + step * i` is in `range(extent)`."""
    if not step:
        return span if 0 <= first < extent else range(0)
    if step < 0:
        first, step = extent - 1 - first, -step
    return range(
        max(span.start, ceil_div(-first, step)), min(span.stop, ceil_div(extent - first, step))
    )


def _cut(array: Array, part: Sequence[slice]) -> Array:
    return array[
        tuple(p if size > 1 else slice(None) for p, size in zip(part, array.shape, strict=True))
    ]


def _leading(mask: Array, rank: int) -> Array:
    return mask.reshape(*mask.shape, *[1] * (rank - mask.ndim))


def gather_windows(
    op: vec.ViewOp, buffer: Array, tile: Sequence[slice], indices: Sequence[int], out: Array
) -> bool:
    """For overlapping windows: pads a copy of the box that they cover, and takes a view of that.

    Does nothing, and says so, if the box has far more elements than the tile.
    """
    shape = out.shape or (1,) * len(tile)
    strides = [resolve(stride, indices) for stride in op.view.strides]
    offset = resolve(op.view.offset, indices) + sum(map(mul, strides, (t.start for t in tile)))
    plain = [axis for axis, stride in enumerate(strides) if stride]
    box, inside, steps = [shape[a] for a in plain], [range(shape[a]) for a in plain], []
    moves, corner = (
        [[int(axis == a) for a in range(len(shape))] for axis in plain],
        [0] * len(plain),
    )
    for lookup in op.lookups:
        window = vec.window_of(lookup)
        assert window is not None
        moves.append([resolve(stride, indices) for stride in window.strides])
        spans = [(n - 1) * step for n, step in zip(shape, moves[-1], strict=True)]
        corner.append(-sum(span for span in spans if span < 0))
        low = resolve(window.offset, indices) - corner[-1]
        low += sum(map(mul, moves[-1], (t.start for t in tile)))
        box.append(sum(map(abs, spans)) + 1)
        inside.append(_inside(range(box[-1]), low, 1, resolve(lookup.extent, indices)))
        steps.append(resolve(lookup.stride, indices))
        offset += (low + inside[-1].start) * steps[-1]
    if prod(box) > _SPARSE_BOX * out.size:
        return False
    padded, width = np.zeros(box, out.dtype), out.itemsize
    if all(inside):
        steps = [step * width for step in (*(strides[axis] for axis in plain), *steps)]
        raw, sizes = buffer.reshape(-1).view(np.uint8), list(map(len, inside))
        part = tuple(slice(span.start, span.stop) for span in inside)
        padded[part] = np.ndarray(sizes, out.dtype, raw, offset * width, steps)
    steps = [sum(map(mul, column, padded.strides)) for column in zip(*moves, strict=True)]
    raw, first = padded.reshape(-1).view(np.uint8), sum(map(mul, corner, padded.strides))
    out[...] = np.ndarray(shape, out.dtype, raw, first, steps).reshape(out.shape)
    return True


def gather(place: _Addressed | None, out: Array) -> None:
    if place is None:
        out[...] = 0
        return
    out = out.reshape(out.shape or (1,) * len(place.order))
    if (part := out[place.part]).size < out.size:
        out[...] = 0
    part = part.transpose(place.order)
    part[...] = place.memory[place.numbers].reshape(part.shape)
    if place.is_on is not None:
        np.copyto(part, np.zeros((), out.dtype), where=_leading(~place.is_on, out.ndim))


def scatter(place: _Addressed | None, values: Array, combiner: str | None) -> None:
    if place is None:
        return
    memory, index = place.memory, place.numbers
    values = _cut(values.reshape(values.shape or (1,) * len(place.order)), place.part)
    if not index:
        _store(memory, np.broadcast_to(values.transpose(place.order), memory.shape), combiner)
        return
    shape = np.broadcast_shapes(*(number.shape for number in index))
    rest = memory.shape[len(index) :]
    values = np.broadcast_to(values.transpose(place.order), memory.shape[-len(place.order) :])
    values = values.reshape(*shape, *rest)
    if place.is_on is not None:
        index, values = _listed(place, shape, values)
    if combiner is None:
        # numpy assigns in the order that the values lie in memory, and the last lane must win.
        memory[index] = np.ascontiguousarray(values)
    elif _is_numpys(combiner, memory):
        UFUNCS[combiner].at(memory, index, values)
    else:
        _combine_exactly(memory, index, values, combiner)


def _is_numpys(function: str, array: Array) -> bool:
    if array.dtype.kind == "f":
        return function in ("add", "mul")
    return array.dtype.kind == "i" and not function.endswith("unsigned")


def _listed(
    place: _Addressed, shape: Sequence[int], values: Array
) -> tuple[tuple[Array, ...], Array]:
    """Only the lanes that are on, one after another."""
    is_on = np.broadcast_to(True if place.is_on is None else place.is_on, shape)
    return tuple(np.broadcast_to(number, shape)[is_on] for number in place.numbers), values[is_on]


def _combine_exactly(memory: Array, index: tuple[Any, ...], values: Array, function: str) -> None:
    """Combines by the reference's rule, on a compact copy of the addresses that are touched."""
    rest = np.indices(memory.shape[len(index) :], sparse=True)
    index = (*(_leading(number, values.ndim) for number in np.broadcast_arrays(*index)), *rest)
    index = tuple(np.broadcast_to(number, values.shape).ravel() for number in index)
    keys = sum(number * stride for number, stride in zip(index, memory.strides, strict=True))
    _, firsts, slots = np.unique(keys, return_index=True, return_inverse=True)
    touched = tuple(number[firsts] for number in index)
    totals = memory[touched]
    combine_at(function, totals, slots, values.ravel())
    memory[touched] = totals


def _store(memory: Array, values: Array, combiner: str | None) -> None:
    """Stores to a view, in which all the lanes along an axis of stride 0 collide."""
    same = tuple(axis for axis, n in enumerate(memory.shape) if n > 1 and not memory.strides[axis])
    last = tuple(slice(-1, None) if axis in same else slice(None) for axis in range(memory.ndim))
    memory = memory[last]
    if combiner is None:
        np.copyto(memory, values[last])
        return
    element = BY_DTYPE[memory.dtype]
    if same and is_ordered(combiner, element):
        np.copyto(memory, product(values, same, memory), "unsafe")
        return
    if same:
        values, terms, reduce = np.empty_like(memory), values, reduce_routine(combiner, element)
        reduce.call(terms, same, values, *(np.empty(terms.shape, dtype) for dtype in reduce.temps))
    combine = map_routine(combiner, element, (None, None))
    combine.call(
        memory, values, memory, *(np.empty(memory.shape, dtype) for dtype in combine.temps)
    )
