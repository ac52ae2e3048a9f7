"""Lends torch's own threads to native kernels."""

import ctypes
from functools import cache

import torch

from hfusion_py.backends.registry import Lent


@cache
def torchs_threads() -> Lent:
    """None if torch was built without OpenMP."""
    from hfusion_py.backends.native.pool import OpenMP

    try:
        return (
            OpenMP(ctypes.CDLL(torch._C.__file__)) if torch.backends.openmp.is_available() else None
        )
    except (OSError, AttributeError):
        return None
