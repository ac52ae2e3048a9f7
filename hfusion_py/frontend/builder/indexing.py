"""Reads and writes the elements that tensors of indices point at.

`mode` is the op's `out_of_range`: under "wrap" a negative index counts from the end, and under
"error" it does not. In both, an index outside its axis refuses the call.
"""

from collections.abc import Mapping
from typing import NamedTuple

from hfusion_py.analysis.shapes import Shape
from hfusion_py.analysis.sizes import Size, product
from hfusion_py.dialect import hfusion
from hfusion_py.frontend.builder.types import INT32, INT64, broadcast_shapes, index_dtype
from hfusion_py.frontend.builder.values import Value, size_value


def _replaced(shape: Shape, axis: int, size: Size) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _signed(indices: Value) -> Value:
    return indices.convert(INT32 if indices.dtype == INT32 or indices.element.bits < 32 else INT64)


def gather(table: Value, indices: Value, axis: int, mode: str = "wrap") -> Value:
    """`take_along_axis`. The ranks are the same, and the other axes broadcast."""
    shape = broadcast_shapes([_replaced(table.shape, axis, 1), indices.shape])
    table = table.broadcast_to(_replaced(shape, axis, table.shape[axis]))
    indices, init = _signed(indices).broadcast_to(shape), table.builder.empty(shape, table.dtype)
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


class Lookup(NamedTuple):
    """Indexing by tensors on some axes, as numpy and torch mean it, brought down to one axis."""

    order: list[int]
    """Brings the indexed axes together."""
    axis: int
    merged: Shape
    """The table's shape in that order, with those axes as one."""
    indices: Value
    shape: Shape
    """Of the elements that are meant."""
    mode: str

    @staticmethod
    def of(
        shape: Shape, indices: Mapping[int, Value], mode: str = "wrap", leads: bool = False
    ) -> "Lookup":
        """The indices' axes stand where the indexed ones did; if those lie apart, they lead."""
        axes = sorted(indices)
        axis = 0 if leads or axes[-1] - axes[0] >= len(axes) else axes[0]
        others = [other for other in range(len(shape)) if other not in indices]
        rest = [shape[other] for other in others]
        before, after = rest[:axis], rest[axis:]
        flat = indices[axes[0]] if len(axes) == 1 else _flattened(shape, indices, mode)
        return Lookup(
            [*others[:axis], *axes, *others[axis:]],
            axis,
            (*before, product(shape[one] for one in axes), *after),
            flat.reshape((*[1] * len(before), product(flat.shape), *[1] * len(after))),
            (*before, *flat.shape, *after),
            mode if len(axes) == 1 else "error",
        )

    def read(self, table: Value) -> Value:
        table = table.transpose(self.order).reshape(self.merged)
        return gather(table, self.indices, self.axis, self.mode).reshape(self.shape)

    def write(self, table: Value, updates: Value, combiner: str | None = None) -> Value:
        ordered, count = table.transpose(self.order), self.indices.shape[self.axis]
        updates = updates.broadcast_to(self.shape).reshape(_replaced(self.merged, self.axis, count))
        merged = ordered.reshape(self.merged)
        merged = scatter(merged, self.indices, updates, self.axis, combiner, self.mode)
        return merged.reshape(ordered.shape).untranspose(self.order)


def _flattened(shape: Shape, indices: Mapping[int, Value], mode: str) -> Value:
    """One index in row-major order. It is just past the end where any part is outside its axis."""
    count = product(shape[axis] for axis in indices)
    parts = {axis: _signed(indices[axis]) for axis in sorted(indices)}
    dtype = INT64 if any(part.dtype == INT64 for part in parts.values()) else index_dtype(count)
    flat = inside = None
    for axis, index in parts.items():
        index, extent = index.convert(dtype), size_value(index.builder, shape[axis], dtype)
        if mode == "wrap":
            index = (index < 0).select(index + extent, index)
        fits = (index >= 0) & (index < extent)
        flat = index if flat is None else flat * extent + index
        inside = fits if inside is None else inside & fits
    assert flat is not None and inside is not None
    return inside.select(flat, size_value(flat.builder, count, dtype))
