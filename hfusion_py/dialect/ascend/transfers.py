"""Global memory: DMA to and from UB, and the scalar unit's own reads.

Each has a view as in `vec`, and starts at the current tile, or the current lane of one.
"""

from collections.abc import Sequence
from typing import ClassVar

from xdsl.dialects.builtin import DenseArrayBase, IndexType, IntAttr, UnitAttr
from xdsl.ir import SSAValue
from xdsl.irdl import (
    base,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.base import AscendOp, Effects, RegionOp, numbers
from hfusion_py.dialect.ascend.memory import BoxViewOp
from hfusion_py.dialect.ascend.types import AtomicAttr, Pipe, TensorType, tile_in
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.dialect.vec.syntax import require


class AddressOp(AscendOp, vec.ViewOp):
    """An op with a view. The indices of its lookups are scalars."""

    @property
    def data_operands(self) -> Sequence[SSAValue]:
        return [value for value in self.operands if not isinstance(value.type, IndexType)]

    @property
    def index_tiles(self) -> Sequence[SSAValue]:
        return [value for value in self.operands if isinstance(value.type, vec.TileType)]

    def set_view(self, view: vec.View, lookups: Sequence[vec.Lookup]) -> None:
        """Completes an op that was made with only its tensor and array."""
        self.layout, more = self.layout_of(view, lookups)
        self.operands = [*self.operands, *more]


@irdl_op_definition
class PositionOp(AddressOp):
    """The number of the element that the view addresses here."""

    name = "ascend.position"
    indices = var_operand_def(IndexType)
    result = result_def(vec.TileType)


@irdl_op_definition
class ReadOp(AddressOp):
    """One element, through the scalar unit's cache. It is 0 if a lookup is out of range."""

    name = "ascend.read"
    array = operand_def(vec.BufferType)
    indices = var_operand_def(base(vec.TileType) | base(IndexType))
    result = result_def(vec.TileType)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.SCALAR, [self.array])

    def check(self) -> None:
        require(self.result.type.element == buffer_element(self.array), "a read does not convert")


@irdl_op_definition
class InvalidateOp(AscendOp):
    """Empties the scalar unit's cache, which DMA stores do not update."""

    name = "ascend.invalidate"
    array = operand_def(vec.BufferType)


@irdl_op_definition
class BypassOp(AscendOp):
    """Loads of these arrays bypass L2, if the kernel has more elements than `above`."""

    name = "ascend.bypass_l2"
    arrays = var_operand_def(vec.BufferType)
    above = prop_def(IntAttr)


class TransferOp(AddressOp):
    """One DMA of the tile, or of the row or element that the `ascend.lanes` around it select.

    The tensor's packing says how the elements lie in UB. An `indexed` transfer moves only the lanes
    whose lookups are in range. For each lookup, `windows` is -2 or -1 if its index is a position
    that counts along the rows or the columns, and 0 if it is one number for the whole transfer.
    """

    tensor = operand_def(TensorType)
    array = operand_def(vec.BufferType)
    indices = var_operand_def(base(vec.TileType) | base(IndexType) | base(TensorType))
    indexed = opt_prop_def(UnitAttr)
    windows = opt_prop_def(DenseArrayBase)

    @property
    def box_view(self) -> BoxViewOp | None:
        """Of a boxed tensor, the operand after the array. It has the strides."""
        owner = self.indices[0].owner if self.indices else None
        return owner if isinstance(owner, BoxViewOp) else None

    def windows_along(self, axis: int) -> list[vec.Lookup]:
        pairs = zip(self.lookups, numbers(self.windows), strict=True)
        return [lookup for lookup, along in pairs if along == axis]

    def check(self) -> None:
        require(tile_in(self.tensor).element == buffer_element(self.array), "DMA does not convert")
        is_boxed = tile_in(self.tensor).packing is vec.Packing.BOXED
        require(is_boxed == (self.box_view is not None), "a boxed tensor goes with a box view")
        windows = numbers(self.windows)
        is_listed = len(windows) == len(self.lookups) and {*windows} <= {-2, -1, 0}
        require(is_listed, "windows has -2, -1 or 0 for each lookup")
        require(self.indexed or not windows, "only an indexed transfer has lookups")
        is_strided = isinstance(self.view.strides[-1], int)
        is_span = tile_in(self.tensor).packing is vec.Packing.INTERLEAVED
        require(is_strided or not is_span, "an interleaved tile has a static stride")


@irdl_op_definition
class LoadOp(TransferOp):
    """An interleaved row ends `short` elements early."""

    name = "ascend.load"
    short = opt_prop_def(IntAttr)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.LOAD, [self.array], [self.tensor])


@irdl_op_definition
class StoreOp(TransferOp):
    """One that `collides` may store where it has stored before.

    Stores with the same `partition` number never touch the same element.
    """

    name = "ascend.store"
    collides = opt_prop_def(UnitAttr)
    partition = opt_prop_def(IntAttr)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.STORE, [self.tensor], [self.array])


@irdl_op_definition
class AtomicOp(RegionOp):
    """The store inside combines its tile with what is in memory."""

    name = "ascend.atomic"
    LABEL: ClassVar[str] = "kind"
    kind = prop_def(AtomicAttr)

    def check(self) -> None:
        require(len(list(self.find(StoreOp))) == 1, "it holds one store")
