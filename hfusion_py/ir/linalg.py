"""The public ops of `linalg`."""

from hfusion_py.dialect.upstream.linalg import (
    BatchMatmulOp,
    BroadcastOp,
    ElemwiseBinaryOp,
    ElemwiseUnaryOp,
    FillOp,
    MatmulOp,
    ReduceOp,
    TransposeOp,
    YieldOp,
)

__all__ = [
    "BatchMatmulOp",
    "BroadcastOp",
    "ElemwiseBinaryOp",
    "ElemwiseUnaryOp",
    "FillOp",
    "MatmulOp",
    "ReduceOp",
    "TransposeOp",
    "YieldOp",
]
