"""The ops of a *program*: a function with its own loops and accesses, which a core runs whole.

Its tensors are dense arrays in UB, and its memrefs are pointers that check every access. Each of
its fused kernels is an `ascend.compute`. No op here has a loop-carried value: a scalar that changes
is a variable, and an array stays where it is.
"""

from collections.abc import Sequence

from xdsl.dialects.builtin import DenseArrayBase, IndexType, IntAttr, StringAttr, UnitAttr
from xdsl.ir import ParametrizedAttribute, SSAValue, TypeAttribute
from xdsl.irdl import (
    base,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.base import AscendOp, Effects, RegionOp, number, numbers
from hfusion_py.dialect.ascend.memory import AliasOp, ReserveOp
from hfusion_py.dialect.ascend.transfers import AddressOp
from hfusion_py.dialect.ascend.types import AtomicAttr, Pipe, TableType, TensorType, tile_in
from hfusion_py.dialect.vec.body import buffer_element
from hfusion_py.dialect.vec.syntax import require

MOST_BOX_AXES = 8
_VALUE = base(TensorType) | base(vec.TileType)


@irdl_attr_definition
class PointerType(ParametrizedAttribute, TypeAttribute):
    name = "ascend.pointer"


# Control.


@irdl_op_definition
class ForOp(RegionOp):
    """Counts in i64 from `lower` up to `upper`, by a positive `step`."""

    name = "ascend.for"
    lower = operand_def(vec.TileType)
    upper = operand_def(vec.TileType)
    step = operand_def(vec.TileType)

    def check(self) -> None:
        require(list(self.body.block.arg_types) == [self.step.type], "the body takes the counter")


@irdl_op_definition
class LoopOp(RegionOp):
    """Runs until an `ascend.continue_if` ends it."""

    name = "ascend.loop"


@irdl_op_definition
class ContinueIfOp(AscendOp):
    name = "ascend.continue_if"
    condition = operand_def(vec.TileType)

    def check(self) -> None:
        require(isinstance(self.parent_op(), LoopOp), "it must be in an ascend.loop itself")


@irdl_op_definition
class VariableOp(AscendOp):
    """Its result is what was last assigned to it, at the time of each use."""

    name = "ascend.variable"
    first = operand_def(vec.TileType)
    result = result_def(vec.TileType)


@irdl_op_definition
class AssignOp(AscendOp):
    name = "ascend.assign"
    variable = operand_def(vec.TileType)
    value = operand_def(vec.TileType)

    def check(self) -> None:
        is_variable = isinstance(self.variable.owner, VariableOp)
        require(is_variable and self.variable.type == self.value.type, "it assigns to a variable")


class CheckedOp(AscendOp):
    """With a `message`, the core stops if the op fails."""

    message = opt_prop_def(StringAttr)


@irdl_op_definition
class RequireOp(CheckedOp):
    """Fails unless `condition` holds. The `numbers` are reported with the message."""

    name = "ascend.require"
    condition = operand_def(vec.TileType)
    numbers = var_operand_def(vec.TileType)

    def check(self) -> None:
        require(self.message, "it needs a message")


# Global memory.


@irdl_op_definition
class PointerOp(AscendOp):
    """The first `length` elements of an array. With `each`, every core has so many of its own."""

    name = "ascend.pointer"
    array = operand_def(vec.BufferType)
    length = operand_def(vec.TileType)
    written = opt_prop_def(UnitAttr)
    each = opt_prop_def(IntAttr)
    result = result_def(PointerType)


def pointer_behind(pointer: SSAValue) -> PointerOp:
    require(isinstance(pointer.owner, PointerOp), "a pointer comes from ascend.pointer")
    assert isinstance(pointer.owner, PointerOp)
    return pointer.owner


@irdl_op_definition
class AddressOfOp(AscendOp):
    name = "ascend.address_of"
    pointer = operand_def(PointerType)
    result = result_def(vec.TileType)


@irdl_op_definition
class PeekOp(AscendOp):
    """One element, through the scalar unit's cache. It is 0 outside the array."""

    name = "ascend.peek"
    pointer = operand_def(PointerType)
    offset = operand_def(vec.TileType)
    result = result_def(vec.TileType)


class BoxOp(CheckedOp):
    """Moves an array with these `extents`, and fails if a lane is outside the pointer's memory.

    After the offset come a count of lanes that are on, and a stride, for each axis; then the
    indices if it is `indexed`, and the mask if it is `masked`. One that goes `by_lanes` takes any
    box. The DMA needs adjacent columns, and rows that start on a block of UB.
    """

    pointer = operand_def(PointerType)
    tensor = operand_def(TensorType)
    extra = operand_def(_VALUE)
    offset = operand_def(vec.TileType)
    rest = var_operand_def(_VALUE)
    extents = prop_def(DenseArrayBase)
    by_lanes = opt_prop_def(UnitAttr)
    indexed = opt_prop_def(UnitAttr)
    masked = opt_prop_def(UnitAttr)
    slow = opt_prop_def(StringAttr)

    @property
    def axes(self) -> list[tuple[SSAValue, SSAValue, int]]:
        return list(zip(self.rest[::2], self.rest[1::2], numbers(self.extents), strict=False))

    @property
    def picks(self) -> Sequence[SSAValue]:
        return self.rest[2 * len(self.extents) :]

    def check(self) -> None:
        count, element = 2 * len(self.extents), buffer_element(pointer_behind(self.pointer).array)
        is_counted = len(self.rest) == count + bool(self.indexed) + bool(self.masked)
        require(is_counted and 0 < len(self.extents) <= MOST_BOX_AXES, "its operands do not fit")
        require(tile_in(self.tensor).element == element, "DMA does not convert")
        require(self.by_lanes or not self.indexed, "indices go by lanes")


@irdl_op_definition
class LoadBoxOp(BoxOp):
    """`extra` fills the lanes that are off."""

    name = "ascend.load_box"

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.LOAD, self.picks, [self.tensor])


@irdl_op_definition
class StoreBoxOp(BoxOp):
    """`extra` is the temporary buffer, through which single elements go."""

    name = "ascend.store_box"
    atomic = opt_prop_def(AtomicAttr)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.STORE, [self.tensor, *self.picks])

    def check(self) -> None:
        super().check()
        require(pointer_behind(self.pointer).written, "this pointer is not written")
        require(self.by_lanes or not self.masked, "a masked store goes by lanes")


@irdl_op_definition
class LookupsOp(ReserveOp):
    """The table of one `ascend.look_up`, and the greatest index so far of each of its `lanes`."""

    name = "ascend.lookups"
    lanes = prop_def(IntAttr)
    result = result_def(TableType)

    def check(self) -> None:
        require(number(self.bytes) >= 4 * number(self.lanes) + 1280, "it has no room for a table")


@irdl_op_definition
class LookUpOp(CheckedOp):
    """Loads the first `count` lanes by their indices. A bad one gives 0, and may fail later."""

    name = "ascend.look_up"
    table = operand_def(TableType)
    out = operand_def(TensorType)
    pointer = operand_def(PointerType)
    indices = operand_def(TensorType)
    tmp = operand_def(TensorType)
    count = operand_def(vec.TileType)
    fill = operand_def(vec.TileType)
    mask = var_operand_def(TensorType)
    """At most one. The lanes that it turns off must have the index 0."""

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.VECTOR, [self.indices, *self.mask], [self.out, self.tmp], waits=True)


@irdl_op_definition
class CheckLookupsOp(CheckedOp):
    """Fails if any index of the table's `ascend.look_up` has been bad."""

    name = "ascend.check_lookups"
    table = operand_def(TableType)
    tmp = operand_def(TensorType)


# UB.


@irdl_op_definition
class ElementOp(AscendOp):
    """An element of an array, once the vector unit has finished."""

    name = "ascend.element"
    array = operand_def(TensorType)
    offset = operand_def(vec.TileType)
    result = result_def(vec.TileType)


@irdl_op_definition
class ComputeOp(RegionOp):
    """Runs its body for each tile of a static `space`. `tile` is rows, columns and an alignment.

    The body takes each scalar operand as an `index` for its views, and each array as a buffer that
    the scalar unit can address.
    """

    name = "ascend.compute"
    given = var_operand_def(_VALUE)
    space = prop_def(DenseArrayBase)
    reduces = opt_prop_def(DenseArrayBase)
    tile = prop_def(DenseArrayBase)

    @property
    def sizes(self) -> tuple[int, ...]:
        return numbers(self.space)

    @property
    def reduced_shape(self) -> vec.Shape:
        rank, reduced = len(self.space), numbers(self.reduces)
        return vec.Shape.of(rank - 2 not in reduced, rank - 1 not in reduced)

    def check(self) -> None:
        is_sized = len(self.space) >= 2 and len(self.tile) == 3
        require(is_sized and min(*self.sizes, *numbers(self.tile)) > 0, "its sizes are positive")
        require(len(self.given) == len(self.body.block.args), "the body takes each operand")


@irdl_op_definition
class WindowOp(AddressOp, AliasOp):
    """The current tile of an array, which lies there as a tile does."""

    name = "ascend.window"
    array = operand_def(TensorType)
    indices = var_operand_def(IndexType)
    result = result_def(TensorType)


class MoveOp(AddressOp):
    """Copies the current tile by rows that start on blocks, or else with `Gather`.

    `gathered` is the array's length. A `joined` tile has no padding, and is moved as one row.
    """

    tensor = operand_def(TensorType)
    array = operand_def(TensorType)
    tmp = operand_def(TensorType)
    indices = var_operand_def(IndexType)
    gathered = opt_prop_def(IntAttr)
    joined = opt_prop_def(UnitAttr)

    def check(self) -> None:
        require(tile_in(self.tensor).element == tile_in(self.array).element, "it does not convert")


@irdl_op_definition
class UnpackOp(MoveOp):
    """From the array to the tensor."""

    name = "ascend.unpack"

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.VECTOR, [self.array], [self.tensor, *[self.tmp] * bool(self.gathered)])


@irdl_op_definition
class PackOp(MoveOp):
    """From the tensor to the array. `Gather` can fill only adjacent elements."""

    name = "ascend.pack"

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.VECTOR, [self.tensor], [self.array, *[self.tmp] * bool(self.gathered)])


@irdl_op_definition
class WriteOp(AddressOp):
    """The scalar unit writes the current lane of an array in UB."""

    name = "ascend.write"
    array = operand_def(vec.BufferType)
    value = operand_def(vec.TileType)
    indices = var_operand_def(IndexType)

    @property
    def index_tiles(self) -> Sequence[SSAValue]:
        return ()

    def check(self) -> None:
        require(self.enclosing(ComputeOp), "it must be in an ascend.compute")


# fmt: off
OPS = (
    ForOp, LoopOp, ContinueIfOp, VariableOp, AssignOp, RequireOp,
    PointerOp, AddressOfOp, PeekOp, LoadBoxOp, StoreBoxOp, LookupsOp, LookUpOp, CheckLookupsOp,
    ElementOp, ComputeOp, WindowOp, UnpackOp, PackOp, WriteOp,
)
# fmt: on
