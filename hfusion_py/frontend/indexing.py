"""Basic indexing: integers, slices, None and `...`."""

import operator
from typing import Any, NamedTuple

from hfusion_py.dialect import arith, tensor
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder import Builder
from hfusion_py.frontend.sizes import Shape, Size, static
from hfusion_py.frontend.values import Value

_MAX_PATCHES = 8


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

    def read(self) -> Value:
        whole = self._whole
        return (whole if 0 in self.shape else _read(whole, self._runs)).reshape(self.shape)

    def replaced(self, part: Value) -> Value:
        """`whole`, with `part` in the window."""
        while len(part.shape) > len(self.shape) and part.shape[0] == 1:
            part = part.reshape(part.shape[1:])
        part = part.broadcast_to(self.shape).reshape(tuple(run.size for run in self._runs))
        return self._whole if 0 in self.shape else _written(self._whole, self._runs, part)


def _lists(builder: Builder, runs: list[Run]) -> list[Any]:
    return [builder.mixed(column) for column in zip(*runs, strict=True)]


def _is_all(whole: Value, runs: list[Run]) -> bool:
    return runs == [Run(0, size, 1) for size in whole.shape]


def _written(whole: Value, runs: list[Run], part: Value) -> Value:
    if _is_all(whole, runs):
        return part
    op = tensor.InsertSliceOp(part.tensor, whole.ssa, *_lists(whole.builder, runs))
    ssa = whole.builder.add(op)
    return Value(whole.builder, ssa, whole.dtype, whole.shape, written=(whole, runs, part))


def _read(whole: Value, runs: list[Run]) -> Value:
    """Takes the elements from the writes that made them, where a few did.

    A tensor that is read between two writes cannot be updated in place: each write would copy it.
    """
    if _is_all(whole, runs):
        return whole
    source, window, patches = whole, runs, list[tuple[list[Run], Value, list[Run]]]()
    while source.written:
        before, target, part = source.written
        shared = list(map(_shared, runs, target))
        if () not in shared:
            if None in shared or len(patches) == _MAX_PATCHES:
                source, patches = whole, []
                break
            here, there = map(list, zip(*shared, strict=True))
            if [run.size for run in here] == [run.size for run in runs]:
                source, window = part, there
                break
            patches.append((here, part, there))
        source = before
    if not _is_all(source, window):
        op = tensor.ExtractSliceOp(source.tensor, *_lists(whole.builder, window))
        source = source.with_shape(whole.builder.add(op), tuple(run.size for run in runs))
    for here, part, there in reversed(patches):
        source = _written(source, here, _read(part, there))
    return source


def assembled(whole: Value) -> Value:
    """Many writes of bands along one axis become one concat, whose parts fuse with each other."""
    bands: dict[Any, Any] = {}
    source = whole
    while source.written:
        source, runs, part = source.written
        cut = [axis for axis, run in enumerate(runs) if run != Run(0, whole.shape[axis], 1)]
        if len(cut) > 1 or None in static((*runs[cut[0]], whole.shape[cut[0]])):
            return whole
        bands.setdefault((cut[0], runs[cut[0]]), part)
    if len(bands) <= 2 or len({axis for axis, _ in bands}) > 1:
        return whole
    parts, end, axis = [], 0, cut[0]
    rest = [Run(0, size, 1) for size in whole.shape]
    bands[axis, Run(whole.shape[axis], 0, 1)] = None
    for (_, run), band in sorted(bands.items()):
        if run.offset < end or run.stride != 1:
            return whole
        if run.offset > end:
            rest[axis] = Run(end, run.offset - end, 1)
            parts.append(_read(source, rest))
        parts += [] if band is None else [band]
        end = run.offset + run.size
    op = tensor.ConcatOp([part.tensor for part in parts], axis, whole.ssa.type)
    return whole.with_shape(whole.builder.add(op), whole.shape)


def _shared(first: Run, second: Run) -> tuple[Run, ...] | None:
    """Where in each run the elements of both are: () if there are none, and None if unknown."""
    if first == second:
        return (Run(0, first.size, 1),) * 2
    if not all(isinstance(size, int) for size in (*first, *second)):
        return None
    runs: Any = first, second
    a, b = (range(start, start + size * step, step) for start, size, step in runs)
    low, high = max(min(a[0], a[-1]), min(b[0], b[-1])), min(max(a[0], a[-1]), max(b[0], b[-1]))
    if low > high or (low == high and not (low in a and low in b)):
        return ()
    if low < high and not a.step == b.step == 1:
        return None
    return Run(a.index(low), high - low + 1, 1), Run(b.index(low), high - low + 1, 1)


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
