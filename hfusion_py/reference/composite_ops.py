"""The handlers of the ops that move or count elements, and of softmax."""

import numpy as np

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.types import element_of
from hfusion_py.dialect.upstream import linalg
from hfusion_py.errors import HFusionError
from hfusion_py.numerics import reductions
from hfusion_py.numerics.casts import round_float
from hfusion_py.numerics.elements import Array
from hfusion_py.numerics.functions import evaluate
from hfusion_py.reference import shapes
from hfusion_py.reference.frame import Frame


def flip(op: hfusion.FlipOp, frame: Frame) -> list[Array]:
    return [np.flip(frame[op.source], op.axis)]


def interleave(op: hfusion.InterleaveOp, frame: Frame) -> list[Array]:
    even, odd = frame.all(op.operands)
    shapes.require_shape("the second input", odd.shape, even.shape)
    return [np.stack([even, odd], -1).reshape(*even.shape[:-1], 2 * even.shape[-1])]


def deinterleave(op: hfusion.DeinterleaveOp, frame: Frame) -> list[Array]:
    source = frame[op.source]
    if source.shape[-1] % 2:
        raise HFusionError(f"the last size of {shapes.show(source.shape)} must be even")
    return [source[..., channel::2] for channel in op.channels]


def _selected(source: Array, mask: Array) -> Array:
    shapes.require_shape("the mask", mask.shape, source.shape)
    return np.asarray(source[mask != 0])


def histogram(op: hfusion.HistogramOp, frame: Frame) -> list[Array]:
    source = frame[op.source]
    values = (_selected(source, frame[op.mask]) if op.mask else source).astype(np.uint64)
    values &= np.uint64((1 << 8 * source.itemsize) - 1)
    counts = np.bincount(values[values < op.bins].astype(np.int64), minlength=op.bins)
    return [counts.astype(element_of(op.result.type).dtype)]


def gather_mask(op: hfusion.GatherMaskOp, frame: Frame) -> list[Array]:
    source, mask, init, count = frame.all(op.operands)
    shapes.require_shape("the input", source.shape, init.shape)
    packed, result = _selected(source, mask), np.array(init, order="C")
    result.reshape(-1)[: packed.size] = packed
    return [result, np.full_like(count, packed.size)]


def softmax(op: linalg.SoftmaxOp, frame: Frame) -> list[Array]:
    source, element = frame[op.source], element_of(op.source.type)
    shapes.require_shape("the input", source.shape, frame[op.init].shape)

    def reduced(function: str, array: Array) -> Array:
        total = reductions.reduce(function, array, [op.dim])
        return np.expand_dims(round_float(total.astype(np.float64), element), op.dim)

    weights = evaluate("exp", evaluate("sub", source, reduced("maxf", source)))
    return [evaluate("div", weights, reduced("add", weights))]
