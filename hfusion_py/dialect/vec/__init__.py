"""`vec`, the vector IR: kernels over tiles, and the host ops that launch them.

`docs/architecture.md` has a worked example.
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
    ReduceOp,
    ReinterpretOp,
    StoreOp,
    SweepOp,
    TileOp,
    ViewOp,
    YieldOp,
)
from hfusion_py.dialect.vec.host import AllocOp, CheckOp, LaunchOp
from hfusion_py.dialect.vec.kernel import TARGET, KernelOp, kernels_of
from hfusion_py.dialect.vec.types import (
    BufferType,
    Index,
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
        AllocOp,
        BroadcastOp,
        CastOp,
        CheckOp,
        ConstantOp,
        CopyOp,
        IotaOp,
        KernelOp,
        LaunchOp,
        LoadOp,
        MapOp,
        ReduceOp,
        ReinterpretOp,
        StoreOp,
        SweepOp,
        YieldOp,
    ],
    [BufferType, SlotAttr, TileType],
)

__all__ = [
    "TARGET",
    "AllocOp",
    "BroadcastOp",
    "BufferType",
    "CastOp",
    "CheckOp",
    "ConstantOp",
    "CopyOp",
    "Index",
    "IotaOp",
    "KernelOp",
    "LaunchOp",
    "LoadOp",
    "MapOp",
    "Packing",
    "ReduceOp",
    "ReinterpretOp",
    "Role",
    "Shape",
    "Slot",
    "StoreOp",
    "SweepOp",
    "TileOp",
    "TileType",
    "Vec",
    "View",
    "ViewOp",
    "YieldOp",
    "kernels_of",
    "tile_of",
]
