"""Builds scalar computations as ops on whole tensors. Several passes share these tools."""
