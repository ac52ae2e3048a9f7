"""`ascend`, the last stage: what each core of an Ascend chip runs, op for statement.

    ascend.kernel @scale space [1, ?] with(%n: index, %x: !vec.buffer<f32>, ...) {
      ascend.tiling elements 11776 rows 1 columns 11776 depth 2 ...
      %xQueue = ascend.queue in bytes 47104 : !ascend.queue
      ascend.tiles [1] {
        ascend.stage "CopyIn" {
          %xLocal = ascend.alloc(%xQueue) : !ascend.tensor<f32, full>
          ascend.load(%xLocal, %x) at 0 strides [0, 1]
          ascend.enqueue(%xLocal)
        }
        ascend.stage "Compute" {
          ...
          ascend.call "exp f32"(%yLocal, %xLocal)
          ascend.barrier vector
          ascend.call "mul f32 scalar_last"(%yLocal, %yLocal, %two)

Every decision has been made by now. The printer, the time estimate and the UB map only read it.
"""

from xdsl.ir import Dialect

from hfusion_py.dialect.ascend import imperative, types
from hfusion_py.dialect.ascend.base import AscendOp, Effects, RegionOp, number, numbers
from hfusion_py.dialect.ascend.compute import CallOp, GetOp, SetOp, chip_of
from hfusion_py.dialect.ascend.control import (
    BarrierOp,
    FlagOp,
    IfOp,
    LanesOp,
    NextTileOp,
    StageOp,
    StepsOp,
    TilesOp,
)
from hfusion_py.dialect.ascend.halos import HaloOp, ReleaseOp, TapOp
from hfusion_py.dialect.ascend.indexed import BoundOp, PickOp, TableOp
from hfusion_py.dialect.ascend.memory import (
    AllocOp,
    BoxViewOp,
    BufferOp,
    DequeueOp,
    EachPartOp,
    EnqueueOp,
    FreeOp,
    GiveOp,
    PartsOp,
    QueueOp,
    RecordOp,
    ReserveOp,
    SavePartOp,
    SaveSumsOp,
    StepResultOp,
    SumColumnsOp,
    SumsOp,
    TakeOp,
    ViewOp,
    memory_behind,
)
from hfusion_py.dialect.ascend.program import (
    DeviceOp,
    KernelOp,
    LaunchOp,
    ResetOp,
    RunOp,
    TilingOp,
    array_behind,
    devices_of,
)
from hfusion_py.dialect.ascend.routines import RoutineOp, ScatterOp, SortOp
from hfusion_py.dialect.ascend.transfers import (
    AddressOp,
    AtomicOp,
    BypassOp,
    InvalidateOp,
    LoadOp,
    PositionOp,
    ReadOp,
    StoreOp,
    TransferOp,
)
from hfusion_py.dialect.ascend.types import (
    BYTES,
    Atomic,
    BufferType,
    Condition,
    HaloType,
    PartsType,
    Pipe,
    QueueType,
    SumsType,
    TableType,
    TensorType,
    tile_in,
)

# fmt: off
Ascend = Dialect("ascend", [
    DeviceOp, KernelOp, TilingOp, LaunchOp, RunOp, ResetOp,
    TilesOp, StepsOp, LanesOp, IfOp, NextTileOp, StageOp, BarrierOp, FlagOp,
    QueueOp, BoxViewOp, BufferOp, AllocOp, EnqueueOp, DequeueOp, FreeOp, ViewOp, StepResultOp,
    LoadOp, StoreOp, AtomicOp, BypassOp, PositionOp, ReadOp, InvalidateOp,
    CallOp, GetOp, SetOp,
    TableOp, BoundOp, PickOp, HaloOp, TapOp, ReleaseOp, SortOp, ScatterOp,
    PartsOp, SavePartOp, EachPartOp, SumsOp, SumColumnsOp, SaveSumsOp,
    *imperative.OPS,
], [
    TableType, HaloType, imperative.PointerType,
    TensorType, QueueType, BufferType, PartsType, SumsType, types.AtomicAttr,
    types.ConditionAttr, types.PartAttr, types.PipeAttr, types.RoleAttr, types.ShapeAttr,
])
# fmt: on
