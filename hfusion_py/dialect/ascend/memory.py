"""UB: its queues and buffers, the tensors in them, and the totals that cores exchange."""

from collections.abc import Iterator
from typing import ClassVar

from xdsl.dialects.builtin import IndexType, IntAttr, UnitAttr
from xdsl.ir import Operation, SSAValue
from xdsl.irdl import (
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    result_def,
    var_operand_def,
)

from hfusion_py.dialect import vec
from hfusion_py.dialect.ascend.base import AscendOp, Effects, RegionOp, number
from hfusion_py.dialect.ascend.types import (
    BufferType,
    PartsType,
    Pipe,
    QueueType,
    RoleAttr,
    SumsType,
    TensorType,
    tile_in,
)
from hfusion_py.dialect.vec.syntax import require
from hfusion_py.targets.ascend import BLOCK_BYTES


class ReserveOp(AscendOp):
    """Takes `bytes` of UB for as long as the kernel runs."""

    bytes = prop_def(IntAttr)


@irdl_op_definition
class QueueOp(ReserveOp):
    """A `TQue` of so many `buffers` of `bytes`, or else of as many as the tiling's `depth`.

    It orders the DMA with the vector unit: the one that fills a buffer allocates and enqueues
    it, and the other dequeues and frees it.
    """

    name = "ascend.queue"
    LABEL: ClassVar[str] = "role"
    role = prop_def(RoleAttr)
    buffers = opt_prop_def(IntAttr)
    result = result_def(QueueType)

    def check(self) -> None:
        require(self.role.data is not vec.Role.TEMP, "a queue carries tiles in or out")


@irdl_op_definition
class BufferOp(ReserveOp):
    """A `TBuf`, which orders nothing."""

    name = "ascend.buffer"
    result = result_def(BufferType)


@irdl_op_definition
class BoxViewOp(ReserveOp, vec.BoxOp):
    """One way in which arrays lie in a boxed kernel's tile, with a table of offsets of `bytes`.

    It serves loads, stores or counts, by its `role`. The host keeps a tile's runs within `lanes`,
    and with `gaps` may join runs that lie close together.
    """

    name = "ascend.box_view"
    LABEL: ClassVar[str] = "role"
    role = prop_def(RoleAttr)
    indices = var_operand_def(IndexType)
    lanes = prop_def(IntAttr)
    gaps = opt_prop_def(UnitAttr)
    result = result_def(TensorType)

    def set_box(self, box: vec.Box) -> None:
        self.layout, self.operands = box.split()

    def limits(self) -> tuple[int, int, bool]:
        """The fields of a `tiling.BoxAccess` after its strides."""
        return BLOCK_BYTES // tile_in(self.result).element.bytes, self.lanes.data, bool(self.gaps)

    def check(self) -> None:
        require(not self.gaps or self.role.data is vec.Role.IN, "only a load may cover gaps")


class TakeOp(AscendOp):
    """Takes a buffer from a queue. The same block must give it back, after its last use."""

    queue = operand_def(QueueType)
    result = result_def(TensorType)

    def check(self) -> None:
        *others, last = sorted(_users(self.result), key=self._position) or [self]
        gives = EnqueueOp if isinstance(self, AllocOp) else FreeOp
        is_given = isinstance(last, gives) and last.parent is self.parent
        is_once = not any(isinstance(op, GiveOp) for op in others)
        require(is_given and is_once, f"the last use of this tensor must be its one {gives.name}")

    def _position(self, user: Operation) -> int:
        assert self.parent is not None
        return self.parent.get_operation_index(self.parent.find_ancestor_op_in_block(user) or self)


class GiveOp(AscendOp):
    tensor = operand_def(TensorType)

    def check(self) -> None:
        require(isinstance(self.tensor.owner, TakeOp), "this tensor is not a queue's buffer")


@irdl_op_definition
class AllocOp(TakeOp):
    name = "ascend.alloc"


@irdl_op_definition
class EnqueueOp(GiveOp):
    name = "ascend.enqueue"


@irdl_op_definition
class DequeueOp(TakeOp):
    name = "ascend.dequeue"


@irdl_op_definition
class FreeOp(GiveOp):
    name = "ascend.free"


class AliasOp(AscendOp):
    """Its result may lie in the memory of its first operand."""


@irdl_op_definition
class ViewOp(AliasOp):
    """The memory of a buffer or a tensor, as another tensor.

    It starts `offset` bytes in, or at the `second` halves of the pairs that an arg-reduction keeps.
    """

    name = "ascend.view"
    source = operand_def(BufferType | TensorType)
    offset = opt_prop_def(IntAttr)
    second = opt_prop_def(UnitAttr)
    result = result_def(TensorType)

    def check(self) -> None:
        require(number(self.offset) % BLOCK_BYTES == 0, "a tensor starts on a block")
        is_typed = isinstance(self.source.type, TensorType) and self.source.type.data is not None
        require(not (is_typed and self.offset), "an offset is into untyped bytes")
        require(is_typed or not self.second, "only a tile has pairs")


@irdl_op_definition
class StepResultOp(AscendOp):
    """Where a step of a sweep reduces to: the first to `total` itself, later ones to `spare`."""

    name = "ascend.step_result"
    total = operand_def(TensorType)
    spare = operand_def(BufferType)
    result = result_def(TensorType)


def _users(tensor: SSAValue) -> Iterator[Operation]:
    for use in tensor.uses:
        yield use.operation
        if isinstance(use.operation, AliasOp | StepResultOp):
            yield from _users(use.operation.results[0])


def memory_behind(value: SSAValue) -> set[tuple[SSAValue, int]]:
    """The queues, buffers or arrays that a value may lie in, each with the offset of its slot."""
    op = value.owner
    if isinstance(op, ViewOp):
        return {(root, start + number(op.offset)) for root, start in memory_behind(op.source)}
    if isinstance(op, AliasOp):
        return memory_behind(op.operands[0])
    if isinstance(op, TakeOp | StepResultOp):
        return set().union(*map(memory_behind, op.operands))
    return {(value, 0)}


@irdl_op_definition
class PartsOp(ReserveOp):
    """The UB through which the parts of a sweep exchange totals: `bytes` to load, `saved` to save.

    Each part has a record in the workspace, of the tiling's `record_bytes`.
    """

    name = "ascend.parts"
    saved = prop_def(IntAttr)
    result = result_def(PartsType)


class RecordOp(AscendOp):
    """Accesses the total at `offset` in a record. A `pair` has a second half."""

    parts = operand_def(PartsType)
    offset = prop_def(IntAttr)
    pair = opt_prop_def(UnitAttr)


@irdl_op_definition
class SavePartOp(RecordOp):
    name = "ascend.save_part"
    parts = operand_def(PartsType)
    total = operand_def(TensorType)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.VECTOR, [self.total], waits=True)


@irdl_op_definition
class EachPartOp(RecordOp, RegionOp):
    """Runs its body on the saved total of each part of this tile, or of only the `earlier` ones."""

    name = "ascend.each_part"
    earlier = opt_prop_def(UnitAttr)

    def check(self) -> None:
        require(len(self.body.block.args) == 1, "the body takes the total")
        tile_in(self.body.block.args[0])


@irdl_op_definition
class SumsOp(ReserveOp):
    """One core's sums of columns, in f32, at `offset` in its record.

    In the launch's second phase, the cores' sums are added in order to `array`, from `start` on.
    """

    name = "ascend.sums"
    array = operand_def(vec.BufferType)
    start = prop_def(IntAttr)
    offset = prop_def(IntAttr)
    result = result_def(SumsType)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.STORE, [self.array], [self.array])


@irdl_op_definition
class SumColumnsOp(AscendOp):
    """Adds the rows of a tile to the sums, and clobbers the tile."""

    name = "ascend.sum_columns"
    sums = operand_def(SumsType)
    tensor = operand_def(TensorType)

    @property
    def effects(self) -> Effects:
        return Effects(Pipe.VECTOR, self.operands, self.operands, waits=True)


@irdl_op_definition
class SaveSumsOp(AscendOp):
    name = "ascend.save_sums"
    sums = operand_def(SumsType)
