"""Basic indexing: integers, slices, None and `...`."""

import operator
from typing import Any

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size
from hfusion_py.errors import HFusionError
from hfusion_py.frontend.builder.values import Value
from hfusion_py.frontend.builder.windows import Run, Window, read, sliced, write
from hfusion_py.frontend.numpy.scalars import as_size


def indexed(whole: Value, key: Any) -> Value:
    window, shape = _window(whole, key)
    return read(whole, window).reshape(shape)


def replaced(whole: Value, key: Any, part: Value) -> Value:
    """`whole` after `whole[key] = part`."""
    window, shape = _window(whole, key)
    while len(part.shape) > len(shape) and part.shape[0] == 1:
        part = part.reshape(part.shape[1:])
    return write(whole, window, part.broadcast_to(shape).reshape(tuple(n for _, n, _ in window)))


def _window(whole: Value, key: Any) -> tuple[Window, Shape]:
    """The elements that `whole[key]` means, and the shape that it gives them."""
    entries, rank = list(key) if type(key) is tuple else [key], len(whole.shape)
    dots = [place for place, entry in enumerate(entries) if entry is Ellipsis]
    given = sum(entry is not None for entry in entries) - len(dots)
    if len(dots) > 1:
        raise HFusionError("an index can have only one '...'")
    if given > rank:
        raise HFusionError(f"too many indices: {given}, for an array of {rank} dimension(s)")
    place = dots[0] if dots else len(entries)
    entries[place : place + 1] = [slice(None)] * (rank - given)
    window, shape = list[Run](), list[Size]()
    for entry in entries:
        if entry is None:
            shape.append(1)
        elif type(entry) is slice:
            window.append(_slice(whole, entry, whole.shape[len(window)]))
            shape.append(window[-1].size)
        else:
            window.append(_position(entry, whole.shape[len(window)]))
    return window, tuple(shape)


def _position(entry: Any, extent: Size) -> Run:
    if getattr(getattr(entry, "dtype", None), "kind", None) == "b" or isinstance(entry, bool):
        hint = "keep the shape: np.where(mask, x, 0), or np.sum(x, where=mask)"
        raise HFusionError("cannot index with a mask: the shape would depend on data", hint=hint)
    if isinstance(entry, list | tuple) or getattr(entry, "shape", None):
        hint = "use slices, or index before the call and pass the result"
        raise HFusionError("indexing with an array is not supported", hint=hint)
    index = operator.index(entry)
    if isinstance(extent, int) and not -extent <= index < extent:
        raise HFusionError(f"index {index} is out of bounds for an axis of size {extent}")
    return Run(index if index >= 0 else extent + index, 1)


def _slice(whole: Value, entry: slice, extent: Size) -> Run:
    step = slice(None, None, entry.step).indices(0)[2]
    start, stop = (None if end is None else as_size(end) for end in (entry.start, entry.stop))
    start, stop = (max(-(2**62), min(n, 2**62)) if type(n) is int else n for n in (start, stop))
    first = start or 0
    is_single = type(first) is int and stop == (first + 1 or None) and step == 1
    if is_single and not isinstance(extent, int):
        return _position(first, extent)  # A static 1, which broadcasts.
    return sliced(whole.builder, extent, start, stop, step)
