"""torch's dtypes as the builder's."""

from typing import Any

import torch

from hfusion_py.frontend.builder.types import FLOAT32, DType
from hfusion_py.frontend.specs import DTYPES

_NAMES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
FROM_TORCH: dict[Any, DType] = {getattr(torch, name): DTYPES[name] for name in _NAMES.split()}
FLOAT64 = DTYPES["float64"]


def is_float(dtype: DType) -> bool:
    return dtype.kind not in "biu"


def widened(dtype: DType) -> DType:
    """What torch computes in."""
    return FLOAT32 if is_float(dtype) and dtype.itemsize < 4 else dtype
