"""The `hfusion` dialect. `core.py` has the eight core ops, which are the place to start."""

from xdsl.ir import Dialect

from hfusion_py.dialect.attributes import (
    ArgKindAttr,
    AtomicKindAttr,
    BinaryFnAttr,
    CacheModifierAttr,
    CompareFnAttr,
    EvictionPolicyAttr,
    FusionKindAttr,
    RoundModeAttr,
    TernaryFnAttr,
    TypeFnAttr,
    UnaryFnAttr,
    UnsignedModeAttr,
)
from hfusion_py.dialect.hfusion.atomics import AtomicCasOp, AtomicOp, AtomicRmwOp, AtomicXchgOp
from hfusion_py.dialect.hfusion.core import (
    BitcastOp,
    CastOp,
    CompareOp,
    ElemwiseBinaryOp,
    ElemwiseUnaryOp,
    LoadOp,
    SelectOp,
    StoreOp,
)
from hfusion_py.dialect.hfusion.debugging import AssertOp, BarrierOp, DebuggingOp, PrintOp
from hfusion_py.dialect.hfusion.indexing import AlongAxisOp, GatherOp, ScatterOp
from hfusion_py.dialect.hfusion.indirect import (
    EmbeddingGatherOp,
    GatherLoadOp,
    GatherTOp,
    IndexPutOp,
    IndirectLoadOp,
    IndirectOp,
    IndirectStoreOp,
    ScatterStoreOp,
    ScatterTOp,
    StrideLoadOp,
    StrideStoreOp,
)
from hfusion_py.dialect.hfusion.ordering import (
    ArgReduceOp,
    CummaxOp,
    CumminOp,
    CumprodOp,
    CumsumOp,
    LogCumSumExpOp,
    ScanOp,
    SortOp,
)
from hfusion_py.dialect.hfusion.rearranging import (
    ArangeOp,
    DeinterleaveOp,
    FlipOp,
    GatherMaskOp,
    HistogramOp,
    InterleaveOp,
)
from hfusion_py.dialect.hfusion.special_functions import (
    BesselI0Op,
    ElemwiseTernaryOp,
    ErfInvOp,
    HypotOp,
    IsFiniteOp,
    IsInfOp,
    IsNanOp,
    MulExtOp,
    MulExtUIOp,
    NextAfterOp,
    SignBitOp,
)
from hfusion_py.dialect.hfusion.views import ViewOp

HFusion = Dialect(
    "hfusion",
    [
        *(LoadOp, StoreOp, ElemwiseUnaryOp, ElemwiseBinaryOp, CompareOp, SelectOp, CastOp),
        BitcastOp,
        *(ElemwiseTernaryOp, IsNanOp, IsInfOp, IsFiniteOp, SignBitOp, ErfInvOp, BesselI0Op),
        *(NextAfterOp, HypotOp, MulExtOp, MulExtUIOp, LogCumSumExpOp),
        *(CumsumOp, CumprodOp, CummaxOp, CumminOp, SortOp, ArgReduceOp),
        *(GatherOp, ScatterOp, ViewOp),
        *(FlipOp, InterleaveOp, DeinterleaveOp, HistogramOp, GatherMaskOp, ArangeOp),
        *(GatherLoadOp, IndirectLoadOp, ScatterStoreOp, IndirectStoreOp, StrideLoadOp),
        *(StrideStoreOp, EmbeddingGatherOp, GatherTOp, ScatterTOp, IndexPutOp),
        *(AtomicXchgOp, AtomicCasOp, AtomicRmwOp),
        *(PrintOp, AssertOp, BarrierOp),
    ],
    [
        *(UnaryFnAttr, BinaryFnAttr, TernaryFnAttr, CompareFnAttr, TypeFnAttr, RoundModeAttr),
        *(UnsignedModeAttr, AtomicKindAttr, ArgKindAttr, FusionKindAttr, CacheModifierAttr),
        EvictionPolicyAttr,
    ],
)
