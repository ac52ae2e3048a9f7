"""The public ops of `linalg`."""

from hfusion_py.dialect.linalg import (
    BroadcastOp,
    ElemwiseBinaryOp,
    ElemwiseUnaryOp,
    FillOp,
    ReduceOp,
    TransposeOp,
    YieldOp,
)

__all__ = [
    "BroadcastOp",
    "ElemwiseBinaryOp",
    "ElemwiseUnaryOp",
    "FillOp",
    "ReduceOp",
    "TransposeOp",
    "YieldOp",
]
