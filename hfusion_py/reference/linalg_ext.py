"""The handlers of torch-mlir's and IREE's scan, sort and scatter."""

import numpy as np

from hfusion_py.dialect.upstream import linalg_ext
from hfusion_py.numerics import ordering, reductions
from hfusion_py.numerics.elements import Array
from hfusion_py.reference import shapes
from hfusion_py.reference.frame import Frame


def run_scan(op: linalg_ext.ScanOp, frame: Frame) -> list[Array]:
    source, init, start = frame.all(op.operands)
    shapes.require_shape("the input", source.shape, init.shape)
    assert op.combiner is not None
    return [reductions.scan(op.combiner, source, op.dim), start]


def run_sort(op: linalg_ext.SortOp, frame: Frame) -> list[Array]:
    arrays, key = frame.all(op.inits), op.key
    for array in arrays:
        shapes.require_shape("a tensor", array.shape, arrays[0].shape)
    body = frame.inner({key.argument: arrays[0]})
    for inner in op.ops_for(key.value):
        body.execute(inner)
    keys = np.moveaxis(np.broadcast_to(body[key.value], arrays[0].shape), op.dim, -1)
    order = np.moveaxis(ordering.sorting_order(keys, key.descending), -1, op.dim)
    return [np.take_along_axis(array, order, op.dim) for array in arrays]


def run_scatter(op: linalg_ext.ScatterOp, frame: Frame) -> list[Array]:
    updates, indices, init = frame.all(op.operands)
    shapes.require_shape("the indices", indices.shape, (len(updates), op.depth))
    ones = [1] * (updates.ndim - 1 - init.ndim + op.depth)
    shapes.require_shape("an update", updates.shape[1:], (*ones, *init.shape[op.depth :]))
    result = np.array(init, order="C")
    if updates.size:
        numbers = np.arange(init.size).reshape(init.shape)
        shapes.require_inside(np.broadcast_to(0, init.shape[: op.depth]), list(indices.T))
        addresses = numbers[tuple(indices.T)].reshape(-1)
        reductions.combine_at(op.combiner, result.reshape(-1), addresses, updates.reshape(-1))
    return [result]
