"""What a key in brackets means: integers, slices, None, `...`, arrays of indices, and a mask."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.indexing import AdvancedIndex
from hfusion_py.frontend.builder.types import BOOL, unify
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.builder.windows import Run, Window, read, sliced, write
from hfusion_py.frontend.numpy.refusals import depends_on_data
from hfusion_py.frontend.numpy.scalars import as_size
from hfusion_py.numerics.elements import Array


class Mask(NamedTuple):
    value: Value
    """It has the rank of what it masks, and its own sizes on `axes`."""
    axes: range


class Place(NamedTuple):
    """Some elements of an array: a window of it, and in that what indices or a mask pick."""

    window: Window
    shape: Shape
    lookup: AdvancedIndex | None = None
    mask: Mask | None = None
    """`read` and `write` leave this to the caller."""

    def read(self, whole: Value) -> Value:
        part = read(whole, self.window) if self.lookup is None else self.lookup.read(whole)
        return part.reshape(self.shape)

    def write(self, whole: Value, part: Value, combiner: str | None = None) -> Value:
        """`whole` after `whole[key] = part`; or with a `combiner`, after a ufunc's `at`."""
        while len(part.shape) > len(self.shape) and part.shape[0] == 1:
            part = part.reshape(part.shape[1:])
        part = part.broadcast_to(self.shape)
        if self.lookup is not None:
            return self.lookup.write(whole, part.reshape(self.lookup.shape), combiner)
        part = part if combiner is None else self.read(whole).apply(combiner, part)
        return write(whole, self.window, part.reshape(tuple(run.size for run in self.window)))


def place_of(whole: Value, entries: list[Any], constant: Callable[[Array], Value]) -> Place:
    """Each array among the entries of the key is a `Value`, but for a constant mask."""
    # Beside an array numpy takes an integer for one too, which decides where their axes go.
    arrays = [n for n, entry in enumerate(entries) if not _is_basic(entry)]
    leads = bool(arrays) and arrays[-1] - arrays[0] >= len(arrays)
    window, shape = list[Run](), list[Size]()
    picked = list[int]()
    indices, masks = dict[int, Value](), dict[int, Value]()
    for entry in _without_dots(entries, len(whole.shape)):
        extents = whole.shape[len(window) :]
        if entry is None:
            shape.append(1)
        elif type(entry) is slice:
            window.append(_slice(whole, entry, extents[0]))
            shape.append(window[-1].size)
        elif type(entry) in (Value, np.ndarray):
            if type(entry) is Value and entry.dtype == BOOL:
                masks[len(shape)] = entry
            elif type(entry) is Value:
                indices[len(window)] = entry
            elif entry.shape == extents[: entry.ndim]:
                indices.update(enumerate(map(constant, entry.nonzero()), len(window)))
            else:
                raise HFusionError(f"a mask of shape {entry.shape} does not fit {whole.shape}")
            window += [Run(0, extent) for extent in extents[: _rank(entry)]]
            picked += range(len(shape), len(shape) + _rank(entry))
            shape += extents[: _rank(entry)]
        else:
            window.append(_position(whole, entry, extents[0]))
    place = Place(window, tuple(shape))
    if masks:
        if indices or leads or len(masks) > 1:
            raise depends_on_data()
        return place._replace(mask=_mask(place.shape, *masks.popitem()))
    if not indices:
        return place
    lookup, at = AdvancedIndex(window, indices, leads=leads), 0 if leads else picked[0]
    rest = [size for axis, size in enumerate(shape) if axis not in picked]
    return Place(window, (*rest[:at], *lookup.index_shape, *rest[at:]), lookup)


def _is_basic(entry: Any) -> bool:
    return entry is None or entry is Ellipsis or type(entry) is slice


def _rank(entry: Any) -> int:
    """How many axes an entry indexes."""
    if type(entry) in (Value, np.ndarray) and entry.dtype == BOOL:
        return len(entry.shape)
    return int(entry is not None and entry is not Ellipsis)


def _without_dots(entries: list[Any], rank: int) -> list[Any]:
    dots = [place for place, entry in enumerate(entries) if entry is Ellipsis]
    if len(dots) > 1:
        raise HFusionError("an index can have only one '...'")
    if (given := sum(map(_rank, entries))) > rank:
        raise HFusionError(f"too many indices: {given}, for an array of {rank} dimension(s)")
    place = dots[0] if dots else len(entries)
    return [*entries[:place], *[slice(None)] * (rank - given), *entries[place + 1 :]]


def _mask(shape: Shape, axis: int, mask: Value) -> Mask:
    axes = range(axis, axis + len(mask.shape))
    pairs = zip(mask.shape, shape[axis:], strict=False)
    if any(unify(a, b) is None or (a == 1) != (b == 1) for a, b in pairs):
        raise HFusionError(f"a mask of shape {mask.shape} does not fit {shape}")
    return Mask(mask.reshape((*[1] * axis, *mask.shape, *[1] * (len(shape) - axes.stop))), axes)


def _position(whole: Value, entry: Any, extent: Size, noun: str = "index") -> Run:
    if isinstance(entry, bool | np.bool_):
        raise depends_on_data()
    index = as_size(entry)
    message = f"{noun} {index} is out of bounds for an axis of size {extent}"
    if isinstance(index, int) and isinstance(extent, int) and not -extent <= index < extent:
        raise HFusionError(message)
    offset = extent + index if isinstance(index, int) and index < 0 else index
    # The slice would check this too, but it is dead code if only its shape is used.
    whole.builder.require(0, offset, message)
    whole.builder.require(offset + 1, extent, message)
    return Run(offset, 1)


def _slice(whole: Value, entry: slice, extent: Size) -> Run:
    step = slice(None, None, entry.step).indices(0)[2]
    start, stop = (None if end is None else as_size(end) for end in (entry.start, entry.stop))
    start, stop = (max(-(2**62), min(n, 2**62)) if type(n) is int else n for n in (start, stop))
    first = start or 0
    is_single = type(first) is int and stop == (first + 1 or None) and step == 1
    if is_single and not isinstance(extent, int):
        # Its size is a static 1, which broadcasts.
        return _position(whole, first, extent, "the one-element slice at")
    return sliced(whole.builder, extent, start, stop, step)
