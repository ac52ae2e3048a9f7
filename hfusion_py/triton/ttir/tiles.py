"""A builder for Triton's operations on tiles, and the two kinds of pointer."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from xdsl.dialects.builtin import MemRefType, i64
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from hfusion_py.dialect import hfusion
from hfusion_py.dialect.interfaces import Mixed
from hfusion_py.dialect.types import is_shaped, scalar_type, static_sizes, tensor_type, with_element
from hfusion_py.dialect.upstream import arith, linalg, scf
from hfusion_py.numerics.elements import Element
from hfusion_py.passes.rewrite import Rewriter, constant_index
from hfusion_py.triton.ttir.offsets import Offsets, sizes_of


class Pointer(NamedTuple):
    """A pointer, or a tile of them, into one argument."""

    base: SSAValue
    offset: SSAValue
    """In elements, as i64."""


class BlockPointer(NamedTuple):
    """A window on a strided array. A tensor descriptor is one with no starts yet."""

    array: Pointer
    shape: tuple[SSAValue, ...]
    strides: tuple[SSAValue, ...]
    starts: tuple[SSAValue, ...] = ()


Held = SSAValue | Pointer | BlockPointer


def memory_type(element: Element) -> Attribute:
    return MemRefType(tensor_type((), element).element_type, static_sizes([None]))


class TileBuilder(Rewriter):
    """Builds ops on tiles, and tells `offsets` what each does to its operands' lanes."""

    def __init__(self, block: Block, offsets: Offsets) -> None:
        super().__init__(block)
        self.offsets = offsets
        self.splats: dict[SSAValue, SSAValue] = {}

    def inner(self, argument_types: Sequence[Attribute] = ()) -> "TileBuilder":
        builder = TileBuilder(Block(arg_types=argument_types), self.offsets)
        builder.location, builder.splats = self.location, self.splats
        return builder

    def loop(
        self,
        start: Mixed,
        stop: Mixed,
        body: "TileBuilder",
        inits: Sequence[SSAValue] = (),
        yielded: Sequence[SSAValue] = (),
    ) -> Sequence[SSAValue]:
        body.insert(scf.YieldOp(*yielded))
        lower, upper, step = map(self.index, (start, stop, 1))
        return self.insert(scf.ForOp(lower, upper, step, inits, Region(body.block))).results

    def elementwise(self, op: Operation) -> SSAValue:
        self.offsets.note_result(result := self.add(op), self)
        return result

    def splat(self, scalar: SSAValue, sizes: Sequence[int]) -> SSAValue:
        if not sizes:
            return scalar
        tile = self.add(linalg.FillOp(scalar, self.empty(sizes, scalar.type)))
        self.splats[tile] = scalar
        self.offsets.note_splat(tile, scalar, self)
        return tile

    def full(self, number: int | float, type: Attribute) -> SSAValue:
        sizes = type.get_shape() if is_shaped(type) else ()
        return self.splat(self.constant(number, scalar_type(type)), sizes)

    def scalar_of(self, value: SSAValue) -> SSAValue | None:
        """The scalar that every lane equals."""
        return self.splats.get(value) if is_shaped(value.type) else value

    def arange(self, start: int, size: int, element: Attribute) -> SSAValue:
        offset = self.index(start) if start else None
        tile = self.add(hfusion.ArangeOp([self.index(1)], self.empty([size], element), offset))
        self.offsets.note_range(tile, start)
        return tile

    def viewed(self, value: SSAValue, axes: Sequence[int | None], sizes: Sequence[int]) -> SSAValue:
        """Transposes and broadcasts: axis `n` of the result is `axes[n]` of `value`, or is new."""
        if scalar := self.scalar_of(value):
            return self.splat(scalar, sizes)
        before = sizes_of(value)
        kept = {n: axis for n, axis in enumerate(axes) if axis is not None and before[axis] > 1}
        order = sorted(kept.values())
        tile = self.reshaped(value, [before[axis] for axis in order])
        tile = self.transposed(tile, [order.index(axis) for axis in kept.values()])
        if np.prod(sizes) == np.prod(before):
            tile = self.reshaped(tile, sizes)
        else:
            added = [n for n in range(len(sizes)) if n not in kept]
            tile = self.add(
                linalg.BroadcastOp(tile, self.empty(sizes, scalar_type(tile.type)), added)
            )
        if tile is not value:
            self.offsets.note_view(tile, value, axes, self)
        return tile

    def along(self, line: SSAValue, axis: int, sizes: Sequence[int]) -> SSAValue:
        """A tile that varies along one axis, as `line` does."""
        return self.viewed(line, [0 if n == axis else None for n in range(len(sizes))], sizes)

    def wide(self, value: SSAValue) -> SSAValue:
        """Sign-extends to i64."""
        if scalar_type(value.type) == i64:
            return value
        if is_shaped(value.type) and (scalar := self.scalar_of(value)):
            return self.splat(self.wide(scalar), sizes_of(value))
        extend = arith.IndexCastOp if value.type.name == "index" else arith.ExtSIOp
        if (known := constant_index(value)) is not None:
            return self.constant(known, i64)
        return self.elementwise(extend(value, with_element(value.type, i64)))

    def advanced(self, pointer: Pointer, step: SSAValue) -> Pointer:
        start, step = self.scalar_of(pointer.offset), self.wide(step)
        if start and constant_index(start) == 0:
            return Pointer(pointer.base, step)
        return Pointer(pointer.base, self.elementwise(arith.AddiOp(pointer.offset, step)))
