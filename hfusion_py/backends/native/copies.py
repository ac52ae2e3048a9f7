"""Copies between arrays in different layouts, as a kernel that transposes."""

from functools import cache

from xdsl.dialects.builtin import IndexType
from xdsl.ir import Block

from hfusion_py.backends.native.launch import compile_launch
from hfusion_py.dialect import vec
from hfusion_py.numerics.elements import INT_OF_WIDTH, Array
from hfusion_py.runtime import copies
from hfusion_py.runtime.launches import Bind

_WORTH_COMPILING = 1 << 20


@cache
def _transposing_copy(rank: int, itemsize: int, threads: int) -> Bind:
    """Its indices are the sizes, then the source's and the destination's strides."""
    buffer = vec.BufferType(INT_OF_WIDTH[8 * itemsize])
    block = Block(arg_types=[*[IndexType()] * (3 * rank), buffer, buffer])
    *indices, source, dest = block.args
    reads, writes = indices[rank : 2 * rank], indices[2 * rank :]
    load = vec.LoadOp(source, vec.View(0, (*reads[:-2], 1, reads[-1])))
    block.add_ops([load, vec.StoreOp(load.result, dest, vec.View(0, (*writes[:-1], 1)))])
    return compile_launch([vec.KernelOp("copy", [None] * rank, [], block)], threads)


def copy_into(dest: Array, source: Array, threads: int) -> None:
    """The two must have one shape, and not overlap."""
    width, (across, along) = dest.itemsize, map(copies.finest_axis, (source, dest))
    if not (
        dest.size >= _WORTH_COMPILING
        and (dest.shape, dest.dtype) == (source.shape, source.dtype)
        and across != along
        and source.strides[across] == dest.strides[along] == width
        and all(stride % width == 0 for stride in (*source.strides, *dest.strides))
    ):
        copies.copy_into(dest, source, threads)
        return
    order = [*(axis for axis in range(dest.ndim) if axis not in (across, along)), across, along]
    sizes = [dest.shape[axis] for axis in order]
    strides = [array.strides[axis] // width for array in (source, dest) for axis in order]
    _transposing_copy(dest.ndim, width, threads)((*sizes, *strides))(source, dest)
