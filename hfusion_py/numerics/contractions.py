"""Sums of products, as one call of numpy's BLAS on views of the operands."""

from collections.abc import Sequence
from math import prod

import numpy as np

from hfusion_py.numerics.elements import Array

_WHOLE_IN_F64 = 1 << 53


def contract(lhs: Array, rhs: Array, out: Array, loops: Sequence[Sequence[int]]) -> None:
    """Fills `out`. The three have one type, and `loops` names their axes, as for `einsum`."""
    left, right, kept = map(list, loops)
    sizes = dict(zip((*left, *right, *kept), (*lhs.shape, *rhs.shape, *out.shape), strict=True))
    summed = [loop for loop in sizes if loop not in kept]
    # The last loops of the result that one input has alone are its matrix's rows, or columns.
    if kept and kept[-1] in left and kept[-1] not in right:
        lhs, left, rhs, right = rhs, right, lhs, left
    batch, columns = _split(kept, set(right) - set(left))
    batch, rows = _split(batch, set(left) - set(right))

    def matrices(array: Array, own: list[int], *sides: list[int]) -> Array:
        order = [*batch, *sides[0], *sides[1]]
        array = array.transpose([own.index(loop) for loop in order if loop in own])
        array = array[(*(slice(None) if loop in own else None for loop in order), ...)]
        outer = array.shape[: len(batch)]
        shape = (*outer, *(sizes[loop] for loop in order[len(batch) :]))
        whole = array if array.shape == shape else np.broadcast_to(array, shape)
        return whole.reshape(*outer, *(prod(sizes[loop] for loop in side) for side in sides))

    a, b = matrices(lhs, left, rows, summed), matrices(rhs, right, summed, columns)
    result = out.reshape(*out.shape[: len(batch)], a.shape[-2], b.shape[-1])
    with np.errstate(all="ignore"):
        if out.dtype.kind == "i" and _largest(a) * _largest(b) * a.shape[-1] < _WHOLE_IN_F64:
            # numpy has only a slow loop for integers.
            result[...] = np.matmul(a.astype(np.float64), b.astype(np.float64)).astype(np.int64)
        else:
            np.matmul(a, b, out=result)


def _split(loops: list[int], last: set[int]) -> tuple[list[int], list[int]]:
    """Cuts off the longest end of `loops` that is among `last`."""
    cut = max((n + 1 for n, loop in enumerate(loops) if loop not in last), default=0)
    return loops[:cut], loops[cut:]


def _largest(array: Array) -> int:
    return max(int(array.max(initial=0)), -int(array.min(initial=0)))
