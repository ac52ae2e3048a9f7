"""`vec`, the vector IR: kernels over tiles, and the host ops that launch them.

`docs/internals/architecture.md` has a worked example.
"""

from xdsl.ir import Dialect

from hfusion_py.dialect.vec.body import BroadcastOp
from hfusion_py.dialect.vec.body import CastOp
from hfusion_py.dialect.vec.body import ConstantOp
from hfusion_py.dialect.vec.body import CopyOp
from hfusion_py.dialect.vec.body import IotaOp
from hfusion_py.dialect.vec.body import LoadOp
from hfusion_py.dialect.vec.body import MapOp
from hfusion_py.dialect.vec.body import MemoryOp
from hfusion_py.dialect.vec.body import ReduceOp
from hfusion_py.dialect.vec.body import ReductionOp
from hfusion_py.dialect.vec.body import ReinterpretOp
from hfusion_py.dialect.vec.body import StoreOp
from hfusion_py.dialect.vec.body import SweepOp
from hfusion_py.dialect.vec.body import TileOp
from hfusion_py.dialect.vec.body import ViewOp
from hfusion_py.dialect.vec.body import WriteOp
from hfusion_py.dialect.vec.body import YieldOp
from hfusion_py.dialect.vec.host import AllocOp
from hfusion_py.dialect.vec.host import CheckOp
from hfusion_py.dialect.vec.host import LaunchOp
from hfusion_py.dialect.vec.host import LayoutOp
from hfusion_py.dialect.vec.indexed import ADDRESS
from hfusion_py.dialect.vec.indexed import GatherOp
from hfusion_py.dialect.vec.indexed import IndexOp
from hfusion_py.dialect.vec.indexed import ScatterOp
from hfusion_py.dialect.vec.indexed import window_of
from hfusion_py.dialect.vec.kernel import KernelOp
from hfusion_py.dialect.vec.kernel import TARGET
from hfusion_py.dialect.vec.kernel import kernels_of
from hfusion_py.dialect.vec.marks import Progress
from hfusion_py.dialect.vec.marks import ProgressAttr
from hfusion_py.dialect.vec.rows import ArgReduceOp
from hfusion_py.dialect.vec.rows import ExpSumOp
from hfusion_py.dialect.vec.rows import PermuteOp
from hfusion_py.dialect.vec.rows import RowOp
from hfusion_py.dialect.vec.rows import ScanOp
from hfusion_py.dialect.vec.rows import SortOp
from hfusion_py.dialect.vec.types import BufferType
from hfusion_py.dialect.vec.types import Index
from hfusion_py.dialect.vec.types import Lookup
from hfusion_py.dialect.vec.types import Packing
from hfusion_py.dialect.vec.types import Role
from hfusion_py.dialect.vec.types import Shape
from hfusion_py.dialect.vec.types import Slot
from hfusion_py.dialect.vec.types import SlotAttr
from hfusion_py.dialect.vec.types import TileType
from hfusion_py.dialect.vec.types import View
from hfusion_py.dialect.vec.types import tile_of

Vec = Dialect(
    "vec",
    [
        *(AllocOp, ArgReduceOp, BroadcastOp, CastOp, CheckOp, ConstantOp, CopyOp, ExpSumOp),
        *(GatherOp, IndexOp, IotaOp, KernelOp, LaunchOp, LoadOp, MapOp, PermuteOp, ReduceOp),
        *(LayoutOp, ReinterpretOp, ScanOp, ScatterOp, SortOp, StoreOp, SweepOp, YieldOp),
    ],
    [BufferType, ProgressAttr, SlotAttr, TileType],
)

__all__ = [
    "ADDRESS",
    "TARGET",
    "AllocOp",
    "ArgReduceOp",
    "BroadcastOp",
    "BufferType",
    "CastOp",
    "CheckOp",
    "ConstantOp",
    "CopyOp",
    "ExpSumOp",
    "GatherOp",
    "Index",
    "IndexOp",
    "IotaOp",
    "KernelOp",
    "LaunchOp",
    "LayoutOp",
    "LoadOp",
    "Lookup",
    "MapOp",
    "MemoryOp",
    "Packing",
    "PermuteOp",
    "Progress",
    "ReduceOp",
    "ReductionOp",
    "ReinterpretOp",
    "Role",
    "RowOp",
    "ScanOp",
    "ScatterOp",
    "Shape",
    "Slot",
    "SortOp",
    "StoreOp",
    "SweepOp",
    "TileOp",
    "TileType",
    "Vec",
    "View",
    "ViewOp",
    "WriteOp",
    "YieldOp",
    "kernels_of",
    "tile_of",
    "window_of",
]
