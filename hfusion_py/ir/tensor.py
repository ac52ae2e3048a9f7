"""The public ops of `tensor`."""

from hfusion_py.dialect.tensor import (
    CollapseShapeOp,
    DimOp,
    EmptyOp,
    ExpandShapeOp,
    ExtractSliceOp,
    InsertSliceOp,
)

__all__ = [
    "CollapseShapeOp",
    "DimOp",
    "EmptyOp",
    "ExpandShapeOp",
    "ExtractSliceOp",
    "InsertSliceOp",
]
