"""The handlers of the atomics, of loads and stores by address, and of print and assert."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.ir import SSAValue

from hfusion_py.dialect import hfusion, vec
from hfusion_py.dialect.hfusion.atomics import AtomicOp
from hfusion_py.dialect.hfusion.indirect import IndirectOp
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import is_shaped
from hfusion_py.dialect.upstream import cf
from hfusion_py.errors import HFusionError
from hfusion_py.numerics import reductions
from hfusion_py.numerics.elements import Array
from hfusion_py.numerics.evaluator import ArrayEmitter
from hfusion_py.numerics.terms import Term
from hfusion_py.reference import shapes
from hfusion_py.reference.frame import Frame


@dataclass
class _Tile:
    frame: Frame
    shape: tuple[int, ...]

    def position(self, axis: int) -> Term:
        return Term(ArrayEmitter(), np.indices(self.shape, np.int64, sparse=True)[axis])

    def term(self, value: SSAValue, axes: Sequence[int] | None = None) -> Term:
        array, every = self.frame[value], range(len(self.shape))
        if is_shaped(value.type):
            axes = every if axes is None else axes
            shapes.require_shape("an operand", array.shape, [self.shape[axis] for axis in axes])
            array = np.expand_dims(array, [axis for axis in every if axis not in axes])
        return Term(ArrayEmitter(), array)

    def axis(self, value: SSAValue) -> int:
        if not 0 <= (axis := int(self.frame[value])) < len(self.shape):
            raise HFusionError(f"{shapes.show(self.shape)} has no dimension {axis}")
        return axis


def atomic(op: AtomicOp, frame: Frame) -> list[Array]:
    tile = _Tile(frame, frame[op.dest].shape)
    updated = op.updated({value: tile.term(value) for value in op.operands})
    return [*(term.value.copy() for term in updated), *(frame[op.dest].copy() for _ in op.results)]


def indirect(op: IndirectOp, frame: Frame) -> list[Array]:
    base, tile = frame[op.base], _Tile(frame, frame[op.tile].shape)
    addresses, mask = op.addresses(tile)
    counts = np.broadcast_to(True if mask is None else mask.value, tile.shape)
    places = np.broadcast_to(addresses.value, tile.shape)[counts].astype(np.int64)
    if op.IS_LOAD:
        result = np.broadcast_to(tile.term(op.fallback).value, tile.shape).copy()
        result[counts] = shapes.gather(base.reshape(-1), [places])
        return [result]
    flat = base.flatten()
    shapes.require_inside(flat, [places])
    reductions.combine_at(None, flat, places, frame[op.tile][counts])
    return [flat.reshape(base.shape)]


def check(op: cf.AssertOp | hfusion.AssertOp, frame: Frame) -> list[Array]:
    if not frame[op.condition].all():
        raise error_at(op, op.msg.data)
    return []


def check_sizes(op: vec.CheckOp, frame: Frame) -> list[Array]:
    if fault := op.fault(frame.ints(op.indices)):
        raise error_at(op, fault)
    return []


def show(op: hfusion.PrintOp, frame: Frame) -> list[Array]:
    array = frame[op.value]
    if op.hex.value.data:
        bits = array.view(f"u{array.itemsize}")
        text = np.array2string(bits, threshold=array.size, formatter={"int": hex})
    else:
        text = np.array2string(array, threshold=array.size)
    print(op.prefix.data, text, sep="\n" if "\n" in text else "", flush=True)
    return []
