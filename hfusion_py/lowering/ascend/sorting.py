"""Recipes for sorts, built on the chip's `Sort`: stable, descending, and for non-NaN f32 only."""

import numpy as np

from hfusion_py.dialect import vec
from hfusion_py.dialect.vec import Shape
from hfusion_py.lowering.ascend.lanes import Lanes
from hfusion_py.numerics.elements import F16, F32, I8, I32, I64
from hfusion_py.numerics.terms import select

_DIGIT_BITS = 22
"""An integer is sorted in digits of this many bits, which f32 holds exactly."""
_GREATEST = float(np.finfo(np.float32).max)


def _keys(x: Lanes) -> list[Lanes]:
    """The f32 keys for a radix sort of `x`, least significant first."""
    if x.element == F32:  # Its values leave no room above infinity.
        return [select(x.is_number, x, np.inf), select(x.is_number, x.like(0), 1)]
    if x.element.is_float:
        wide = x.to(F32)
        return [select(wide.is_number, wide.at_most(_GREATEST).at_least(-_GREATEST), np.inf)]
    digits = []
    for _ in range(x.element.bits // _DIGIT_BITS):
        digits.append(x & (1 << _DIGIT_BITS) - 1)
        x = x >> _DIGIT_BITS
    return [digit.to(F32) for digit in (*digits, x)]


def sorted_positions(x: Lanes, descending: bool) -> Lanes:
    builder, positions = x.builder, None
    builder.require(builder.has("sort", F32), "sort")
    for key in _keys(x):
        key = builder.broadcast(key if descending else -key, Shape.FULL)
        key = key if positions is None else permuted(key, positions)
        order = builder.build(vec.SortOp(key.value, True, I32, None))
        positions = order if positions is None else permuted(positions, order)
    assert positions is not None
    return positions


def permuted(x: Lanes, positions: Lanes) -> Lanes:
    builder = x.builder
    if x.element.is_bool:
        return permuted(x.to(F16), positions) > 0
    if x.element == I8 and not builder.has("permute", I8):
        return permuted(x.to(F16), positions).to(I8, saturate=True)
    if x.element == I64 and not builder.has("permute", I64):
        low, high = (permuted(word.to(I32), positions) for word in (x, x >> 32))
        return high.to(I64) << 32 | low.to(I64, unsigned=True)
    return builder.build(vec.PermuteOp(builder.broadcast(x, Shape.FULL).value, positions.value))


def row_of(kernel: vec.KernelOp, op: vec.GatherOp) -> vec.View | None:
    """The view of the whole row, if `op` only permutes it by this kernel's own argsort."""
    (index, stride, extent), *others = op.lookups
    while isinstance(index.owner, vec.CastOp):
        index = index.owner.source
    is_sorted = isinstance(index.owner, vec.SortOp) and index.owner.gives_position
    if not is_sorted or others or op.view.strides[-1] != 0 or extent != kernel.sizes[-1]:
        return None
    return vec.View(op.view.offset, (*op.view.strides[:-1], stride))
