"""Any function of 16 bits or fewer, as a table of the reference's results."""

from collections.abc import Callable

import numpy as np

from hfusion_py.backends.numpy.routines.routine import Routine, constant
from hfusion_py.numerics.elements import Array, Element

_INDEX = np.dtype(np.intp)
# For fewer elements than this, filling a table takes longer than it is likely to save.
_WORTH_A_TABLE = 4096


def tabulated(compute: Callable[..., Array], element: Element, arity: int = 1) -> Routine:
    """Looks up `compute` of one operand of 8 or 16 bits, or of two of 8 bits."""
    bits = element.unsigned_dtype
    width = constant(element.bits, _INDEX)
    table: Array | None = None

    def fill() -> Array:
        patterns = np.arange(1 << element.bits, dtype=bits).view(element.dtype)
        results = compute(*np.meshgrid(*[patterns] * arity, indexing="ij")).ravel()
        return results.view(f"u{results.itemsize}")

    def call(*arrays: Array) -> None:
        nonlocal table
        *ins, out, index = arrays
        if table is None:
            if out.size < _WORTH_A_TABLE:
                np.copyto(out, compute(*ins))
                return
            table = fill()  # threads may race here, to the same end
        np.copyto(index, ins[0].view(bits))
        for operand in ins[1:]:
            np.left_shift(index, width, index)
            np.bitwise_or(index, operand.view(bits), index)
        table.take(index, out=out.view(table.dtype), mode="wrap")  # the default mode buffers `out`

    return Routine(call, (_INDEX,))
