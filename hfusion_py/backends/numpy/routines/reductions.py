"""Routines that reduce one tile. The order of combining follows from the tile's shape alone."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

from hfusion_py.backends.numpy.routines.bits import sign_masks
from hfusion_py.backends.numpy.routines.casts import cast_routine
from hfusion_py.backends.numpy.routines.integers import BOOL_UFUNCS
from hfusion_py.backends.numpy.routines.routine import Routine, convert
from hfusion_py.numerics.elements import F32, Array, Element
from hfusion_py.numerics.emitter import CastRule
from hfusion_py.numerics.reductions import LOG_ADD, identity, reduce

Axes = tuple[int, ...]
ReduceCall = Callable[[Array, Axes, Array, Array], None]

# numpy pays for each row that it reduces; below this length it is faster to transpose.
_LONG_ROW = 80
_LONG_ROW_TO_SUM = 32
# This many rows are combined in turn. More are first folded, for accuracy and for longer loops.
_FEW_ROWS = 16
_WIDE, _FEW_WIDE_ROWS = 1024, 64

UFUNCS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    LOG_ADD: np.logaddexp,
    "vand": np.bitwise_and,
    "vor": np.bitwise_or,
    "vxor": np.bitwise_xor,
    **dict.fromkeys(("maxf", "maxnumf", "max_signed", "max_unsigned"), np.maximum),
    **dict.fromkeys(("minf", "minnumf", "min_signed", "min_unsigned"), np.minimum),
}


def reduce_routine(name: str, element: Element) -> Routine:
    """Called as `call(tile, axes, out, *temps)`: `out` keeps the axes, temps are as the tile."""
    ufunc = (BOOL_UFUNCS if element.is_bool else UFUNCS)[name]
    if element.is_float and element.bits < F32.bits:
        return _through_f32(name, element)
    if element.is_float and ufunc in (np.maximum, np.minimum):
        return Routine(_float_extreme(name, element), (element.dtype,))
    start = identity(name, element)
    if name.endswith("unsigned") and not element.is_bool:
        start = start.view(element.unsigned_dtype)
    return Routine(_combining(ufunc, start), (element.dtype,))


def _combining(ufunc: np.ufunc, start: Array) -> ReduceCall:
    """Reduces from `start`, reading every array as its type."""
    held = start.dtype
    long_row = _LONG_ROW_TO_SUM if ufunc is np.add else _LONG_ROW

    def call(tile: Array, axes: Axes, out: Array, temp: Array) -> None:
        tile, out, temp = tile.view(held), out.view(held), temp.view(held)
        order, count, along_rows = _arrange(tile.shape, axes, long_row)
        rows = _as_rows(tile.transpose(order), count if along_rows else out.size, temp)
        result = out.reshape(-1) if out.flags.c_contiguous else np.empty(out.size, held)
        if along_rows:
            ufunc.reduce(rows, 1, held, result, initial=start)
        else:
            ufunc.reduce(_fold(ufunc, rows, start), 0, held, result, initial=start)
        if not out.flags.c_contiguous:
            np.copyto(out, result.reshape(out.shape))

    return call


@lru_cache(maxsize=256)
def _arrange(shape: tuple[int, ...], axes: Axes, long_row: int) -> tuple[Axes, int, bool]:
    """An order of axes, the elements per result, and whether the reduced axes are put last."""
    # An axis of size 1 must not decide which kind is innermost.
    units = [axis for axis, size in enumerate(shape) if size == 1]
    reduced = [axis for axis, size in enumerate(shape) if size > 1 and axis in axes]
    kept = [axis for axis, size in enumerate(shape) if size > 1 and axis not in axes]
    count = math.prod(shape[axis] for axis in reduced)
    if count >= long_row and (not kept or kept[-1] < reduced[-1]):
        return (*units, *kept, *reduced), count, True
    return (*units, *reduced, *kept), count, False


def _as_rows(array: Array, length: int, temp: Array) -> Array:
    """A matrix whose rows have that length and are contiguous, in `temp` if it must be copied."""
    matrix = array.squeeze()
    if matrix.shape[1:] == (length,):
        down, along = matrix.strides
        if along == matrix.itemsize and down >= length * along:
            return matrix
    if not array.flags.c_contiguous:
        array, strided = temp.reshape(array.shape), array
        np.copyto(array, strided)
    return array.reshape(-1, length)


def _fold(ufunc: np.ufunc, rows: Array, start: Array) -> Array:
    """Combines groups of rows, until few are left."""
    length = rows.shape[1]
    few = _FEW_ROWS if length < _WIDE else _FEW_WIDE_ROWS
    while len(rows) > few:
        count, rest = divmod(len(rows), few)
        folded = np.empty((count + bool(rest), length), rows.dtype)
        # Wide rows are read in order. Short ones are grouped far apart, for longer loops.
        shape, axis = ((few, count), 0) if length < _WIDE else ((count, few), 1)
        groups = rows[rest:].reshape(*shape, length)
        ufunc.reduce(groups, axis, rows.dtype, folded[:count], initial=start)
        if rest:
            ufunc.reduce(rows[:rest], 0, rows.dtype, folded[count], initial=start)
        rows = folded
    return rows


def _float_extreme(name: str, element: Element) -> ReduceCall:
    greater, nan_wins = name.startswith("max"), name in ("maxf", "minf")
    by_value = _combining(UFUNCS[name], identity("maxf" if greater else "minf", element))
    # The greatest is negative only if all are; the least, if any is.
    merge, isolate = (np.bitwise_and, np.bitwise_or) if greater else (np.bitwise_or, np.bitwise_and)
    sign, magnitude = sign_masks(element)
    mask = magnitude if greater else sign
    merge_signs = _combining(merge, sign | magnitude if greater else sign & magnitude)

    def call(tile: Array, axes: Axes, out: Array, temp: Array) -> None:
        by_value(tile, axes, out, temp)
        if not nan_wins and np.isnan(out.max()):
            np.copyto(out, reduce(name, tile, axes).reshape(out.shape))
        elif not out.all():  # numpy leaves the sign of a zero to the CPU
            signs, bits = np.empty(out.shape, mask.dtype), out.view(mask.dtype)
            merge_signs(tile, axes, signs, temp)
            merge(bits, isolate(signs, mask, signs), bits)

    return call


def _through_f32(name: str, element: Element) -> Routine:
    """An extreme of narrow floats, which is one of them and so converts back exactly."""
    widen = cast_routine(element, F32, CastRule())
    in_f32 = reduce_routine(name, F32).call

    def call(tile: Array, axes: Axes, out: Array, wide: Array, temp: Array, *temps: Array) -> None:
        result = np.empty(out.shape, F32.dtype)
        widen.call(tile, wide, *temps)
        in_f32(wide, axes, result, temp)
        convert(result, out)

    return Routine(call, (F32.dtype, F32.dtype, *widen.temps))
