"""The private copies that `lowering/cpu/collisions.py` plans."""

import numpy as np

from hfusion_py.backends.numpy.routines import map_routine
from hfusion_py.lowering.cpu.collisions import Private
from hfusion_py.numerics.elements import Array
from hfusion_py.numerics.reductions import neutral


def new_copies(private: Private, chunks: int) -> Array:
    return np.full((chunks, private.length), neutral(private.function, private.element))


def combine_copies(private: Private, copies: Array, buffer: Array) -> None:
    routine = map_routine(private.function, private.element, (None, None))
    total = buffer.reshape(-1)[: private.length]
    temps = [np.empty(total.shape, dtype) for dtype in routine.temps]
    with np.errstate(all="ignore"):
        for copy in copies:
            routine.call(total, copy, total, *temps)
