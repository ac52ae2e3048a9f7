"""The element types."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Element:
    """An element type. Integers are signless and held as numpy's signed types; i1 is bool."""

    name: str
    dtype: np.dtype[Any]
    bits: int

    @property
    def is_int(self) -> bool:
        """True for i1 too."""
        return self.dtype.kind in "bi"

    @property
    def is_bool(self) -> bool:
        return self.bits == 1

    @property
    def is_float(self) -> bool:
        return not self.is_int

    @property
    def bytes(self) -> int:
        return self.dtype.itemsize

    @property
    def unsigned_dtype(self) -> np.dtype[Any]:
        """The unsigned integer type that holds this type's bit patterns."""
        return np.dtype(f"u{self.bytes}")

    def __str__(self) -> str:
        return self.name


I1 = Element("i1", np.dtype(np.bool_), 1)
I8 = Element("i8", np.dtype(np.int8), 8)
I16 = Element("i16", np.dtype(np.int16), 16)
I32 = Element("i32", np.dtype(np.int32), 32)
I64 = Element("i64", np.dtype(np.int64), 64)
F8E4M3FN = Element("f8E4M3FN", np.dtype(ml_dtypes.float8_e4m3fn), 8)
F8E5M2 = Element("f8E5M2", np.dtype(ml_dtypes.float8_e5m2), 8)
F16 = Element("f16", np.dtype(np.float16), 16)
BF16 = Element("bf16", np.dtype(ml_dtypes.bfloat16), 16)
F32 = Element("f32", np.dtype(np.float32), 32)
F64 = Element("f64", np.dtype(np.float64), 64)

ELEMENTS = {e.name: e for e in (I1, I8, I16, I32, I64, F8E4M3FN, F8E5M2, F16, BF16, F32, F64)}
BY_DTYPE = {element.dtype: element for element in ELEMENTS.values()}
INT_OF_WIDTH = {element.bits: element for element in ELEMENTS.values() if element.is_int}
