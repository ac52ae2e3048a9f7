"""`vec`, the vector IR: kernels over tiles, and the host ops that launch them.

`docs/internals/architecture.md` has a worked example.
"""

from xdsl.ir import Dialect

from hfusion_py.dialect.vec.body import (
    BroadcastOp,
    CastOp,
    ConstantOp,
    CopyOp,
    IotaOp,
    LoadOp,
    MapOp,
    MemoryOp,
    ReduceOp,
    ReductionOp,
    ReinterpretOp,
    StoreOp,
    SweepOp,
    TileOp,
    ViewOp,
    WriteOp,
    YieldOp,
)
from hfusion_py.dialect.vec.boxes import (
    AllReduceOp,
    Box,
    BoxOp,
    IotaBoxOp,
    LoadBoxOp,
    StoreBoxOp,
    box_in,
)
from hfusion_py.dialect.vec.host import AllocOp, CheckOp, Guard, LaunchOp, LayoutOp
from hfusion_py.dialect.vec.indexed import (
    ADDRESS,
    AccessOp,
    GatherOp,
    IndexOp,
    PickOp,
    ScatterOp,
    window_of,
)
from hfusion_py.dialect.vec.kernel import (
    LOCAL,
    ROUTINE,
    SLIDES,
    STANDS_IN,
    TARGET,
    KernelOp,
    kernels_of,
)
from hfusion_py.dialect.vec.marks import Progress, ProgressAttr
from hfusion_py.dialect.vec.rows import ArgReduceOp, ExpSumOp, PermuteOp, RowOp, ScanOp, SortOp
from hfusion_py.dialect.vec.taps import TapOp
from hfusion_py.dialect.vec.types import (
    BufferType,
    Index,
    Lookup,
    Packing,
    Role,
    Shape,
    Slot,
    SlotAttr,
    TileType,
    View,
    tile_of,
)

Vec = Dialect(
    "vec",
    [
        *(AllocOp, ArgReduceOp, BroadcastOp, CastOp, CheckOp, ConstantOp, CopyOp, ExpSumOp),
        *(GatherOp, IndexOp, IotaOp, KernelOp, LaunchOp, LoadOp, MapOp, PermuteOp, ReduceOp),
        *(PickOp, TapOp),
        *(LayoutOp, ReinterpretOp, ScanOp, ScatterOp, SortOp, StoreOp, SweepOp, YieldOp),
        *(AllReduceOp, IotaBoxOp, LoadBoxOp, StoreBoxOp),
    ],
    [BufferType, ProgressAttr, SlotAttr, TileType],
)
