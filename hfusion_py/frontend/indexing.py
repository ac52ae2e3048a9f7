"""Basic indexing: integers, slices, None and `...`."""

import operator
from typing import Any, NamedTuple

from hfusion_py.dialect import arith, tensor
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder import Builder
from hfusion_py.frontend.sizes import Shape, Size
from hfusion_py.frontend.values import Value


class Run(NamedTuple):
    """The elements taken along one axis."""

    offset: Size
    size: Size
    stride: int


class Window:
    """The elements of `whole` that `whole[key]` means."""

    def __init__(self, whole: Value, key: Any) -> None:
        self._whole = whole
        self._runs: list[Run] = []
        shape: list[Size] = []
        for entry in _expanded(key, len(whole.shape)):
            if entry is None:
                shape.append(1)
                continue
            extent = whole.shape[len(self._runs)]
            if type(entry) is slice:
                self._runs.append(_slice(whole.builder, entry, extent))
                shape.append(self._runs[-1].size)
            else:
                self._runs.append(Run(_position(whole.builder, entry, extent), 1, 1))
        self.shape: Shape = tuple(shape)
        self._sizes = tuple(run.size for run in self._runs)
        self._is_all = self._runs == [Run(0, size, 1) for size in whole.shape]

    def read(self) -> Value:
        whole = self._whole
        if not self._is_all and 0 not in self.shape:
            op = tensor.ExtractSliceOp(whole.ssa, *self._lists())
            whole = whole.with_shape(whole.builder.add(op), self._sizes)
        return whole.reshape(self.shape)

    def replaced(self, part: Value) -> Value:
        """`whole`, with `part` in the window."""
        whole = self._whole
        while len(part.shape) > len(self.shape) and part.shape[0] == 1:
            part = part.reshape(part.shape[1:])
        part = part.broadcast_to(self.shape).reshape(self._sizes)
        if self._is_all or 0 in self.shape:
            return part if self._is_all else whole
        op = tensor.InsertSliceOp(part.tensor, whole.ssa, *self._lists())
        return whole.with_shape(whole.builder.add(op), whole.shape)

    def _lists(self) -> list[Any]:
        return [self._whole.builder.mixed(column) for column in zip(*self._runs, strict=True)]


def _expanded(key: Any, rank: int) -> list[Any]:
    """One entry for each axis, with the Nones between them."""
    entries = list(key) if type(key) is tuple else [key]
    dots = [place for place, entry in enumerate(entries) if entry is Ellipsis]
    given = sum(entry is not None for entry in entries) - len(dots)
    if len(dots) > 1:
        raise HFusionError("an index can have only one '...'")
    if given > rank:
        raise HFusionError(f"too many indices: {given}, for an array of {rank} dimension(s)")
    place = dots[0] if dots else len(entries)
    entries[place : place + 1] = [slice(None)] * (rank - given)
    return entries


def _position(builder: Builder, entry: Any, extent: Size) -> Size:
    kind = getattr(getattr(entry, "dtype", None), "kind", None)
    if kind == "b" or isinstance(entry, bool):
        hint = "keep the shape: np.where(mask, x, 0), or np.sum(x, where=mask)"
        raise HFusionError("cannot index with a mask: the shape would depend on data", hint=hint)
    if isinstance(entry, list | tuple) or getattr(entry, "shape", None):
        hint = "use slices, or index before the call and pass the result"
        raise HFusionError("indexing with an array is not supported", hint=hint)
    index = operator.index(entry)
    if not isinstance(extent, int):
        return index if index >= 0 else builder.compute(arith.AddiOp, extent, index)
    if not -extent <= index < extent:
        raise HFusionError(f"index {index} is out of bounds for an axis of size {extent}")
    return index % extent


def _slice(builder: Builder, entry: slice, extent: Size) -> Run:
    if isinstance(extent, int):
        taken = range(*entry.indices(extent))
        return Run(taken.start, len(taken), taken.step if len(taken) > 1 else 1)
    step = entry.indices(0)[2]
    if entry.start is None and entry.stop is None and step == 1:
        return Run(0, extent, 1)
    if step == 1 and (first := _only_position(entry)) is not None:
        return Run(_position(builder, first, extent), 1, 1)  # A static 1, which broadcasts.
    # What slice.indices does, in ops.
    low = 0 if step > 0 else -1
    high = extent if step > 0 else builder.compute(arith.SubiOp, extent, 1)

    def bound(given: Any, default: Size) -> Size:
        if given is None:
            return default
        index = max(-(2**62), min(operator.index(given), 2**62))
        if index < 0:
            return builder.compute(arith.MaxSIOp, builder.compute(arith.AddiOp, extent, index), low)
        return builder.compute(arith.MinSIOp, index, high)

    start = bound(entry.start, low if step > 0 else high)
    stop = bound(entry.stop, high if step > 0 else low)
    if entry.start is None and entry.stop is None and step == -1:
        return Run(builder.compute(arith.MaxSIOp, start, 0), extent, -1)
    count = builder.compute(arith.SubiOp, *((stop, start) if step > 0 else (start, stop)))
    count = builder.compute(arith.MaxSIOp, count, 0)
    if abs(step) > 1:
        count = builder.compute(arith.CeilDivSIOp, count, abs(step))
    return Run(start if step > 0 else builder.compute(arith.MaxSIOp, start, 0), count, step)


def _only_position(entry: slice) -> int | None:
    """The i of a slice that is written as i:i+1."""
    start = operator.index(entry.start or 0)
    is_single = entry.stop is None if start == -1 else entry.stop == start + 1
    return start if is_single else None
