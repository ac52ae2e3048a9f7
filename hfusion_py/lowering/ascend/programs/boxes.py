"""The lanes of an access as a *box*: an offset, and a count and a stride along each axis."""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from xdsl.ir import Operation, SSAValue

from hfusion_py.analysis.control import root_of
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.layouts import strided_layout
from hfusion_py.dialect.locations import error_at
from hfusion_py.dialect.types import element_of, shape_of
from hfusion_py.dialect.upstream import memref
from hfusion_py.passes.rewrite import constant_index
from hfusion_py.targets.ascend import BLOCK_BYTES


class Axis(NamedTuple):
    """Of the tile's `extent` lanes, the first `count * factor` are on."""

    count: Mixed  # type: ignore[assignment]
    stride: Mixed
    extent: int
    factor: int = 1


class Box(NamedTuple):
    root: SSAValue
    offset: Mixed
    axes: list[Axis]

    @property
    def block_lanes(self) -> int:
        return BLOCK_BYTES // element_of(self.root.type).bytes

    @property
    def extents(self) -> list[int]:
        return [axis.extent for axis in self.axes]

    @property
    def suits_dma(self) -> bool:
        """Whether its columns are adjacent, and each row of its dense tile starts on a block."""
        *outer, last = self.extents
        return self.axes[-1].stride == 1 and (prod(outer) == 1 or not last % self.block_lanes)

    def merged(self) -> "Box":
        """The same lanes in the same order, with as few axes as will do."""
        units = [a._replace(stride=1) for a in self.axes if a.extent == 1 and a.count != 1]
        axes: list[Axis] = []
        for axis in (axis for axis in self.axes if axis.extent != 1):
            is_whole = axis.count == axis.extent and isinstance(axis.stride, int)
            if axes and is_whole and axes[-1].stride == axis.stride * axis.extent:  # type: ignore[operator]
                count, _, extent, factor = axes.pop()
                axis = Axis(count, axis.stride, extent * axis.extent, factor * axis.extent)
            axes.append(axis)
        return self._replace(axes=units + axes or [Axis(1, 1, 1)])


def is_fixed(root: SSAValue) -> bool:
    """Whether a memref is always the same buffer, and not one that a loop or a branch chooses."""
    owner = root.owner if isinstance(root.owner, Operation) else root.owner.parent_op()
    return owner is None or owner.dialect_name() != "scf"


def folded(index: Mixed) -> Mixed:
    number = None if isinstance(index, int) else constant_index(index)
    return index if number is None else number


def static_shape(value: SSAValue, user: Operation) -> list[int]:
    if None in (shape := shape_of(value.type)):
        message = f"a function with loops or views holds {value.type} in UB, and so needs its sizes"
        raise error_at(user, message, "work on a tile of a fixed size, and mask it with a view")
    return [size or 0 for size in shape]


def box_of(memory: SSAValue, extents: Sequence[int], user: Operation) -> Box:
    """`memory` is a whole buffer, or one `memref.reinterpret_cast` of it."""
    view = memory.owner
    if isinstance(view, memref.ReinterpretCastOp):
        sizes, strides = map(folded, view.sizes), map(folded, view.strides)
        return Box(root_of(memory), folded(view.offsets[0]), [*map(Axis, sizes, strides, extents)])
    if strided_layout(memory.type):
        raise error_at(user, f"on Ascend, loops and views need a dense memref, not {memory.type}")
    shape = static_shape(memory, user)
    dense = (prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return Box(root_of(memory), 0, [*map(Axis, shape, dense, extents)])
