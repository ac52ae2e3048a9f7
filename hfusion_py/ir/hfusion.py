"""The public ops of `hfusion`."""

from hfusion_py.dialect.hfusion import (
    ArangeOp,
    BitcastOp,
    CastOp,
    CompareOp,
    ElemwiseBinaryOp,
    ElemwiseUnaryOp,
    LoadOp,
    SelectOp,
    StoreOp,
)

__all__ = [
    "ArangeOp",
    "BitcastOp",
    "CastOp",
    "CompareOp",
    "ElemwiseBinaryOp",
    "ElemwiseUnaryOp",
    "LoadOp",
    "SelectOp",
    "StoreOp",
]
