"""The public ops of `math`."""

from hfusion_py.dialect.upstream.math import AbsIOp, CopySignOp, CoshOp, IPowIOp

__all__ = ["AbsIOp", "CopySignOp", "CoshOp", "IPowIOp"]
