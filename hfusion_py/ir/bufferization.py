"""The public ops of `bufferization`."""

from hfusion_py.dialect.upstream.bufferization import MaterializeInDestinationOp, ToTensorOp

__all__ = ["MaterializeInDestinationOp", "ToTensorOp"]
