"""The handlers of the ops that move elements by an index, or put them in order."""

from collections.abc import Sequence

import numpy as np

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.base.elementwise import convert
from hfusion_py.dialect.hfusion.indexing import AlongAxisOp
from hfusion_py.dialect.types import element_of
from hfusion_py.errors import HFusionError
from hfusion_py.numerics import ordering, reductions
from hfusion_py.numerics.elements import Array
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.reference import shapes
from hfusion_py.reference.frame import Frame


def _without(shape: Sequence[int], axis: int) -> list[int]:
    return [size for dim, size in enumerate(shape) if dim != axis]


def _places(op: AlongAxisOp, frame: Frame) -> tuple[Array, tuple[Array, ...]]:
    """Which indices count, and for those the elements that they point at, in row-major order."""
    (table, moved), indices, axis = frame.all(op.sides), frame[op.indices], op.axis
    shapes.require_shape("the indices", indices.shape, moved.shape)
    off_axis = [None if dim == axis else size for dim, size in enumerate(moved.shape)]
    shapes.require_shape("the indexed operand", table.shape, off_axis)
    extent, along = table.shape[axis], indices.astype(np.int64)
    if op.out_of_range == "wrap":
        along = np.where(along < 0, along + extent, along)
    inside = (along >= 0) & (along < extent)
    if op.out_of_range != "keep" and not inside.all():
        raise shapes.out_of_bounds(indices[~inside][0], axis, table.shape)
    places = list(np.nonzero(inside))
    places[axis] = along[inside]
    return inside, tuple(places)


def gather(op: hfusion.GatherOp, frame: Frame) -> list[Array]:
    inside, places = _places(op, frame)
    result = frame[op.init].copy()
    result[inside] = frame[op.source][places]
    return [result]


def scatter(op: hfusion.ScatterOp, frame: Frame) -> list[Array]:
    inside, places = _places(op, frame)
    result, values = np.array(frame[op.init], order="C"), frame[op.source][inside]
    if values.size:
        addresses = np.ravel_multi_index(places, result.shape)
        reductions.combine_at(op.combiner, result.reshape(-1), addresses, values)
    return [result]


def scan(op: hfusion.ScanOp, frame: Frame) -> list[Array]:
    source = convert(ArrayEmitter(), frame[op.source], element_of(op.result.type))
    flipped = (op.dim,) * op.reverse
    return [np.flip(reductions.scan(op.function, np.flip(source, flipped), op.dim), flipped)]


def sort(op: hfusion.SortOp, frame: Frame) -> list[Array]:
    source = frame[op.source]
    order = ordering.sorting_order(source, op.descending)
    return [np.take_along_axis(source, order, -1), order.astype(np.int32)][: len(op.results)]


def arg_reduce(op: hfusion.ArgReduceOp, frame: Frame) -> list[Array]:
    (source, *given), inits, dim = frame.all(op.ins), frame.all(op.inits), op.dim
    for init in inits:
        shapes.require_shape("the reduced input", _without(source.shape, dim), init.shape)
    for indices in given:
        shapes.require_shape("the indices", indices.shape, source.shape)
    if not source.shape[dim]:
        if not op.may_be_empty:
            raise HFusionError(f"dimension {dim} of {shapes.show(source.shape)} is empty")
        return [np.zeros_like(init) for init in inits]
    position = ordering.extreme_position(op.function, source, dim, op.keeps_first)
    value, *index = (
        np.take_along_axis(array, np.expand_dims(position, dim), dim).squeeze(dim)
        for array in (source, *given)
    )
    return [value, *(index or [position.astype(inits[1].dtype)])]
