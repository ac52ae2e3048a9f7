"""The public ops of `cf`."""

from hfusion_py.dialect.cf import AssertOp

__all__ = ["AssertOp"]
