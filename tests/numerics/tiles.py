"""Calls a tile routine as the executor does, on memory that holds garbage."""

import numpy as np

from hfusion_py.backends.numpy.routines import map_routine
from hfusion_py.numerics.functions import FUNCTIONS


def garbage(shape, dtype):
    return np.full(shape, 0x5B, f"u{dtype.itemsize}").view(dtype)


def call(routine, ins, out):
    with np.errstate(all="ignore"):
        routine.call(*ins, out, *[garbage(out.shape, dtype) for dtype in routine.temps])
    return out


def run(routine, ins, result):
    frozen = [np.broadcast_to(operand, operand.shape) for operand in ins]  # read-only
    shape = np.broadcast_shapes(*(operand.shape for operand in ins))
    return call(routine, frozen, garbage(shape, result.dtype))


def tile_routine(name, element):
    return map_routine(name, element, [None] * FUNCTIONS[name].arity)
