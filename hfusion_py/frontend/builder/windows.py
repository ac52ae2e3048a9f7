"""Reads and writes windows of a value, and assembles values from parts."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size
from hfusion_py.dialect.types import tensor_type
from hfusion_py.dialect.upstream import tensor
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.function import FunctionBuilder
from hfusion_py.frontend.builder.types import static, unify
from hfusion_py.frontend.builder.values import Value

_MAX_PATCHES = 8


class Run(NamedTuple):
    """The elements taken along one axis."""

    offset: Size
    size: Size
    stride: int = 1


Window = list[Run]


def all_of(value: Value) -> Window:
    return [Run(0, size) for size in value.shape]


def sliced(
    builder: FunctionBuilder, extent: Size, start: Size | None, stop: Size | None, step: int = 1
) -> Run:
    """What Python's `start:stop:step` takes of an axis."""
    low, high = (0, extent) if step > 0 else (-1, extent - 1)

    def bound(given: Size | None, default: Size) -> Size:
        if given is None:
            return default
        sign = builder.maximum(builder.minimum(given, 0), -1)  # -1 if it counts from the end.
        index = given if sign == 0 else builder.maximum(given - sign * extent, low)
        return index if sign == -1 else builder.minimum(index, high)

    ends = (low, high) if step > 0 else (high, low)
    start, stop = map(bound, (start, stop), ends)
    span = builder.maximum(stop - start if step > 0 else start - stop, 0)
    count = builder.floor_divide(span + abs(step) - 1, abs(step))
    return Run(builder.maximum(start, 0), count, 1 if count in (0, 1) else step)


def _lists(value: Value, window: Window) -> list[Any]:
    return [list(map(value.builder.mixed, column)) for column in zip(*window, strict=True)]


def write(whole: Value, window: Window, part: Value) -> Value:
    """`whole`, with `part` in the window. Their ranks are the same."""
    if window == all_of(whole) or 0 in part.shape:
        return part if window == all_of(whole) else whole
    op = tensor.InsertSliceOp(part.tensor, whole.ssa, *_lists(whole, window))
    return replace(whole.derive(op, whole.shape), written=(whole, window, part))


def read(whole: Value, window: Window) -> Value:
    """Takes the elements from the writes that made them, where a few did.

    A tensor that is read between two writes cannot be updated in place: each write would copy it.
    """
    shape = tuple(run.size for run in window)
    if window == all_of(whole) or 0 in shape:
        return whole.reshape(shape)
    source, wanted, patches = whole, window, list[tuple[Window, Value, Window]]()
    while source.written:
        source, target, part = source.written
        if () in (shared := list(map(_shared, window, target))):
            continue
        if None in shared or len(patches) == _MAX_PATCHES:
            source, patches = whole, []
            break
        here, there = map(list, zip(*shared, strict=True))
        if tuple(run.size for run in here) == shape:
            source, wanted = part, there
            break
        patches.append((here, part, there))
    if wanted != all_of(source):
        source = source.derive(tensor.ExtractSliceOp(source.tensor, *_lists(whole, wanted)), shape)
    for here, part, there in reversed(patches):
        source = write(source, here, read(part, there))
    return source


def _shared(first: Any, second: Any) -> tuple[Run, ...] | None:
    """Where in each run the elements of both are: () if there are none, and None if unknown."""
    if first == second:
        return (Run(0, first.size),) * 2
    if None in static((*first, *second)):
        return None
    a, b = (range(start, start + size * step, step) for start, size, step in (first, second))
    low, high = max(min(a[0], a[-1]), min(b[0], b[-1])), min(max(a[0], a[-1]), max(b[0], b[-1]))
    if low > high or (low == high and not (low in a and low in b)):
        return ()
    if low < high and not a.step == b.step == 1:
        return None
    return Run(a.index(low), high - low + 1), Run(b.index(low), high - low + 1)


def assembled(whole: Value) -> Value:
    """Many writes of bands along one axis become one concat, whose parts fuse with each other."""
    bands: dict[Any, Any] = {}
    source, rest = whole, all_of(whole)
    while source.written:
        source, window, part = source.written
        axis, *others = [axis for axis, run in enumerate(window) if run != rest[axis]]
        if others or None in static((*window[axis], whole.shape[axis])):
            return whole
        bands.setdefault((axis, window[axis]), part)
    if len(bands) <= 2 or len({axis for axis, _ in bands}) > 1:
        return whole
    parts, end = [], 0
    bands[axis, Run(whole.shape[axis], 0)] = None
    for (_, run), band in sorted(bands.items()):
        if run.offset < end or run.stride != 1:
            return whole
        rest[axis] = Run(end, run.offset - end)
        parts += [read(source, rest)] * (run.offset > end) + [band] * (band is not None)
        end = run.offset + run.size
    return concat(parts, axis)


def concat(parts: Sequence[Value], axis: int) -> Value:
    first, shape = parts[0], parts[0].shape
    for part in parts[1:]:
        pairs = enumerate(zip(shape, part.shape, strict=False))
        sizes: Any = tuple(a + b if dim == axis else unify(a, b) for dim, (a, b) in pairs)
        if len(part.shape) != len(shape) or None in sizes:
            raise HFusionError(f"cannot join {first.shape} and {part.shape} along axis {axis}")
        shape = sizes
    for part in parts:
        first.builder.require_equal(
            part.shape, (*shape[:axis], part.shape[axis], *shape[axis + 1 :])
        )
    type = tensor_type(static(shape), first.element)
    return first.derive(tensor.ConcatOp([part.ssa for part in parts], axis, type), shape)


def tiled(value: Value, counts: Shape) -> Value:
    """Copies of the whole, end to end. The shorter of its shape and `counts` gains leading 1s."""
    rank = max(len(value.shape), len(counts))
    shape, counts = (((1,) * rank + sizes)[len(sizes) :] for sizes in (value.shape, counts))
    spread = value.reshape(tuple(chain(*((1, size) for size in shape))))
    spread = spread.broadcast_to(tuple(chain(*zip(counts, shape, strict=True))))
    return spread.reshape(tuple(a * b for a, b in zip(counts, shape, strict=True)))


def pad(value: Value, low: Sequence[Size], high: Sequence[Size], filler: Value) -> Value:
    """A negative amount cuts elements off."""
    shape = tuple(a + size + b for a, size, b in zip(low, value.shape, high, strict=True))
    low_, high_ = (list(map(value.builder.mixed, sizes)) for sizes in (low, high))
    type = tensor_type(static(shape), value.element)
    return value.derive(tensor.PadOp(value.ssa, low_, high_, filler.scalar, type), shape)
