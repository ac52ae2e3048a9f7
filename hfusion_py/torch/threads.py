"""Has native kernels run on torch's own threads."""

import ctypes
from collections.abc import Callable
from contextvars import copy_context
from functools import cache
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")


@cache
def _team() -> Any:
    """None if torch was built without OpenMP."""
    from hfusion_py.backends.native.pool import OpenMP

    try:
        return (
            OpenMP(ctypes.CDLL(torch._C.__file__)) if torch.backends.openmp.is_available() else None
        )
    except (OSError, AttributeError):
        return None


def on_torchs_threads(compile: Callable[[], Result]) -> Result:
    from hfusion_py.backends.native.pool import SHARING

    context = copy_context()
    context.run(SHARING.set, _team() or SHARING.get())
    return context.run(compile)
