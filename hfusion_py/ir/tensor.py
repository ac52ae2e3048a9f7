"""The public ops of `tensor`."""

from hfusion_py.dialect.upstream.tensor import (
    CastOp,
    CollapseShapeOp,
    ConcatOp,
    DimOp,
    EmptyOp,
    ExpandShapeOp,
    ExtractOp,
    ExtractSliceOp,
    InsertSliceOp,
    PadOp,
    YieldOp,
)

__all__ = [
    "CastOp",
    "CollapseShapeOp",
    "ConcatOp",
    "DimOp",
    "EmptyOp",
    "ExpandShapeOp",
    "ExtractOp",
    "ExtractSliceOp",
    "InsertSliceOp",
    "PadOp",
    "YieldOp",
]
