"""Reads and writes the elements that tensors of indices point at.

`mode` is the op's `out_of_range`: under "wrap" a negative index counts from the end, and under
"error" it does not. In both, an index outside its axis refuses the call.
"""

from collections.abc import Iterable, Mapping
from math import gcd
from typing import Any, NamedTuple

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size, estimate, product
from hfusion_py.dialect import hfusion
from hfusion_py.dialect.vec.boxes import MOST_COUNTED
from hfusion_py.frontend.builder.types import (
    INT32,
    INT64,
    DType,
    broadcast_shapes,
    index_dtype,
    static,
)
from hfusion_py.frontend.builder.values import Value, iota, size_value
from hfusion_py.frontend.builder.windows import Run, Window, all_of, read
from hfusion_py.numerics.emitter import RoundMode

_TOO_MANY = f"positions are counted in 32 bits here, so indices reach at most {MOST_COUNTED}"
_LINE = 64
"""On Ascend, reading one element by its index costs about as much as copying this many in order."""


def _replaced(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _signed(indices: Value) -> Value:
    return indices.convert(INT32 if indices.dtype == INT32 or indices.element.bits < 32 else INT64)


def _with_rank(index: Value, rank: int) -> Value:
    return index.reshape((*[1] * (rank - len(index.shape)), *index.shape))


def _counts(index: Value, extent: Size) -> bool:
    """Whether `index` is `iota(extent)`, with any number of unit axes."""
    is_iota = isinstance((index.origin or index).ssa.owner, hfusion.ArangeOp)
    return is_iota and [size for size in index.shape if size != 1] == [extent]


def gather(
    table: Value, indices: Value, axis: int, mode: str = "wrap", outside: Value | None = None
) -> Value:
    """`take_along_axis`. The ranks are the same, and the other axes broadcast.

    Under the mode "keep", an index that is out of range gives `outside`.
    """
    shape = broadcast_shapes([_replaced(table.shape, axis, 1), indices.shape])
    table = table.broadcast_to(_replaced(shape, axis, table.shape[axis]))
    indices, init = _signed(indices).broadcast_to(shape), table.builder.empty(shape, table.dtype)
    init = init if outside is None else outside.broadcast_to(shape).tensor
    return table.derive(hfusion.GatherOp(table.ssa, indices.ssa, init, axis, mode), shape)


def scatter(
    table: Value,
    indices: Value,
    updates: Value,
    axis: int,
    combiner: str | None = None,
    mode: str = "wrap",
) -> Value:
    """`table` after `put_along_axis`. With no `combiner`, the last of equal indices wins."""
    shape = _replaced(table.shape, axis, indices.shape[axis])
    indices, updates = _signed(indices).broadcast_to(shape), updates.broadcast_to(shape)
    combiner = combiner and table.variant(combiner)
    op = hfusion.ScatterOp(updates.ssa, indices.ssa, table.ssa, axis, combiner, mode)
    return table.derive(op, table.shape)


class AdvancedIndex(NamedTuple):
    """Indexing of a window by tensors on some of its axes, as numpy and torch mean it."""

    window: Window
    """It has the whole of each indexed axis."""
    indices: Mapping[int, Value]
    mode: str = "wrap"
    leads: bool = False
    """Whether the axes of the indices come first, and not where the first indexed axis was."""
    on_ascend: bool = False
    """If that is known, places are counted in i32, and a call that has too many is refused."""

    @property
    def index_shape(self) -> Shape:
        return broadcast_shapes(index.shape for index in self.indices.values())

    def _order(self, place: int) -> tuple[list[int], list[int]]:
        """The axes that are not indexed, before that place and after it."""
        others = [axis for axis in range(len(self.window)) if axis not in self.indices]
        return others[:place], others[place:]

    def _sizes(self, axes: Iterable[int]) -> Shape:
        return tuple(self.window[axis].size for axis in axes)

    @property
    def _sides(self) -> tuple[list[int], list[int]]:
        return self._order(0 if self.leads else min(self.indices))

    @property
    def shape(self) -> Shape:
        before, after = map(self._sizes, self._sides)
        return (*before, *self.index_shape, *after)

    def read(self, whole: Value) -> Value:
        if len(self.indices) == 1 and self.window != all_of(whole):
            part = read(whole, self.window)
            return self._replace(window=all_of(part)).read(part)
        if len(self.indices) > 1 and self.window == all_of(whole) and 0 not in self.shape:
            for shortcut in self._along_arange, self._axis_by_axis, self._by_rows:
                if (found := shortcut(whole)) is not None:
                    return found
        table, flat, axis, mode = self._on_one_axis(whole)
        (outer, inner), count = self._order(axis), product(self.index_shape)
        found = gather(table, flat, axis, mode)
        found = found.reshape((*self._sizes(outer), count, *self._sizes(inner)))
        return found.untranspose(self._permutation(axis)).reshape(self.shape)

    def _along_arange(self, whole: Value) -> Value | None:
        """In `x[arange(n), at]` the first index only walks its axis, so it needs no lookup."""
        counting = (a for a, index in self.indices.items() if _counts(index, whole.shape[a]))
        if (axis := next(counting, None)) is None:
            return None
        shape, (before, after) = self.index_shape, self._sides
        others = {a: _with_rank(index, len(shape)) for a, index in self.indices.items()}
        dim = others.pop(axis).shape.index(whole.shape[axis])
        rest = [d for d in range(len(shape)) if d != dim]
        # The result's dimensions are labelled by the axes of `whole`, and the indices' by ~d.
        wanted = [*before, *(axis if d == dim else ~d for d in range(len(shape))), *after]
        if all(index.shape[dim] == 1 for index in others.values()):
            indices = {a: x.reshape(tuple(x.shape[d] for d in rest)) for a, x in others.items()}
            found = self._replace(indices=indices, leads=True).read(whole)
            held = [*(~d for d in rest), *sorted([axis, *before, *after])]
        elif len(others) == 1:
            ((along, index),), sizes = others.items(), tuple(shape[d] for d in rest)
            index = index.broadcast_to(_replaced(shape, dim, whole.shape[axis]))
            index = index.transpose([dim, *rest] if axis < along else [*rest, dim])
            own = {axis: whole.shape[axis], along: product(sizes)}
            index = index.reshape(tuple(own.get(a, 1) for a in range(len(whole.shape))))
            found = gather(whole, index, along, self.mode)
            found = found.reshape((*whole.shape[:along], *sizes, *whole.shape[along + 1 :]))
            held = [*range(along), *(~d for d in rest), *range(along + 1, len(whole.shape))]
        else:
            return None
        return found.transpose([held.index(label) for label in wanted])

    def _axis_by_axis(self, whole: Value) -> Value | None:
        """Where each index has an axis of the result to itself, in order, as in a resize."""
        shapes = (self.indices[axis].shape[::-1] for axis in sorted(self.indices, reverse=True))
        is_apart = all(
            size == 1 or place == own
            for own, shape in enumerate(shapes)
            for place, size in enumerate(shape)
        )
        if self.leads or not is_apart or len(self.indices) != len(self.index_shape):
            return None
        for axis, index in sorted(self.indices.items(), reverse=True):
            along = (product(index.shape), *[1] * (len(whole.shape) - 1 - axis))
            whole = gather(whole, index.reshape((*[1] * axis, *along)), axis, self.mode)
        return whole

    def _by_rows(self, whole: Value) -> Value | None:
        """`x[b, :, y, x]` reads single elements. If many, a channels-last copy makes them rows."""
        indexed, last = sorted(self.indices), len(whole.shape) - 1
        between = [axis for axis in range(indexed[0], last) if axis not in self.indices]
        picked, places = (estimate(product(s)) for s in (self.index_shape, self._sizes(indexed)))
        pays = picked * (_LINE if self.on_ascend else 1) >= places
        if not (self.leads and between and indexed[-1] == last and pays):
            return None
        turned = whole.transpose([*range(indexed[0]), *indexed, *between])
        indices = dict(enumerate((self.indices[axis] for axis in indexed), indexed[0]))
        return self._replace(window=all_of(turned), indices=indices).read(turned)

    def write(self, whole: Value, updates: Value, combiner: str | None = None) -> Value:
        """One scatter into a reshape of the whole, which can therefore be updated in place."""
        table, flat, axis, mode = self._on_one_axis(whole)
        before, after = map(self._sizes, self._sides)
        updates = updates.broadcast_to(self.shape)
        updates = updates.reshape((*before, product(self.index_shape), *after))
        updates = updates.transpose(self._permutation(axis))
        updates = updates.reshape(_replaced(table.shape, axis, flat.shape[axis]))
        return scatter(table, flat, updates, axis, combiner, mode).reshape(whole.shape)

    def _permutation(self, place: int) -> list[int]:
        """Moves the indices' axes, taken as one, from where `shape` has them to `place`."""
        (before, after), (outer, inner) = self._sides, self._order(place)
        return [[*before, None, *after].index(axis) for axis in (*outer, None, *inner)]

    def _on_one_axis(self, whole: Value) -> tuple[Value, Value, int, str]:
        """Merges the axes that are not taken whole: gives the table, indices, axis and mode."""
        pairs = enumerate(zip(self.window, all_of(whole), strict=True))
        moved = [axis for axis, (run, full) in pairs if axis in self.indices or run != full]
        first, last = moved[0], moved[-1]
        # Along the last of these axes, as much as can be moves in one piece.
        offset, size, stride = self.window[last]
        numbers: Any = offset, size, whole.shape[last]
        is_even = last not in self.indices and stride == 1 and None not in static(numbers)
        piece = (gcd(*numbers) or 1) if is_even else 1

        walked = [axis for axis in range(first, last + 1) if axis not in self.indices]
        parts = {}
        for axis in range(first, last + 1):
            run, extent = self.window[axis], whole.shape[axis]
            if axis == last and piece > 1:
                run, extent = Run(numbers[0] // piece, numbers[1] // piece), numbers[2] // piece
            index = self.indices.get(axis) or _positions(whole, run, index_dtype(extent))
            later = sum(other > axis or axis in self.indices for other in walked)
            parts[axis] = index.reshape((*index.shape, *[1] * later)), extent
        flat, mode = self._flat(parts)
        head, tail = whole.shape[:first], (*[piece] * (piece > 1), *whole.shape[last + 1 :])
        table = whole.reshape((*head, product(extent for _, extent in parts.values()), *tail))
        flat = flat.reshape((*[1] * len(head), product(flat.shape), *[1] * len(tail)))
        return table, flat, first, mode

    def _flat(self, parts: Mapping[int, tuple[Value, Size]]) -> tuple[Value, str]:
        """One index in row-major order and its mode, from each axis's index and extent.

        It is just past the end where any of them is outside its axis.
        """
        indices = [_signed(index) for index, _ in parts.values()]
        if len(parts) == 1:
            return indices[0], self.mode
        count, builder = product(extent for _, extent in parts.values()), indices[0].builder
        dtype = index_dtype(count)
        if self.on_ascend and not isinstance(count, int):
            builder.require(count, MOST_COUNTED, _TOO_MANY)
            dtype = INT32
        flat = inside = None
        for index, (axis, (_, size)) in zip(indices, parts.items(), strict=True):
            if index.element.bits > 8 * dtype.itemsize:  # What was outside stays outside.
                index = index.cast(dtype, RoundMode.RINT, saturate=True)
            index, extent = index.convert(dtype), size_value(builder, size, dtype)
            if self.mode == "wrap" and axis in self.indices:
                index = (index < 0).select(index + extent, index)
            flat = index if flat is None else flat * extent + index
            if axis in self.indices or None in static((size, *self.window[axis])):
                fits = (index >= 0) & (index < extent)
                inside = fits if inside is None else inside & fits
        assert flat is not None and inside is not None
        return inside.select(flat, size_value(builder, count, dtype)), "error"


def _positions(whole: Value, run: Run, dtype: DType) -> Value:
    steps = iota(whole.builder, run.size, dtype) * run.stride
    return steps + size_value(whole.builder, run.offset, dtype)
