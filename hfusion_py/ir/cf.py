"""The public ops of `cf`."""

from hfusion_py.dialect.upstream.cf import AssertOp

__all__ = ["AssertOp"]
