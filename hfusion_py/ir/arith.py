"""The public ops of `arith`: constants, and the bodies of the usual reductions."""

from hfusion_py.dialect.arith import (
    AddfOp,
    AddiOp,
    ConstantOp,
    MaximumfOp,
    MaxSIOp,
    MinimumfOp,
    MinSIOp,
)

__all__ = ["AddfOp", "AddiOp", "ConstantOp", "MaxSIOp", "MaximumfOp", "MinSIOp", "MinimumfOp"]
