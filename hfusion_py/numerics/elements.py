"""The element types."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


@dataclass(frozen=True)
class Element:
    """An element type. Integers are signless and held as numpy's signed types; i1 is bool."""

    name: str
    scalar: str
    """The module and the name of its scalar type."""
    bits: int

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        # ml_dtypes 0.7 takes longer to import than most programs take to compile, and few need it.
        module, _, name = self.scalar.partition(".")
        dtype: np.dtype[Any] = np.dtype(getattr(import_module(module), name))
        return dtype

    @property
    def is_int(self) -> bool:
        """True for i1 too."""
        return self.name[0] == "i"

    @property
    def is_bool(self) -> bool:
        return self.bits == 1

    @property
    def is_float(self) -> bool:
        return not self.is_int

    @property
    def bytes(self) -> int:
        return (self.bits + 7) // 8

    @property
    def unsigned_dtype(self) -> np.dtype[Any]:
        """The unsigned integer type that holds this type's bit patterns."""
        return np.dtype(f"u{self.bytes}")

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        """Each is pickled as the name of its one instance."""
        return self.name.upper()


I1 = Element("i1", "numpy.bool", 1)
I8 = Element("i8", "numpy.int8", 8)
I16 = Element("i16", "numpy.int16", 16)
I32 = Element("i32", "numpy.int32", 32)
I64 = Element("i64", "numpy.int64", 64)
F8E4M3FN = Element("f8E4M3FN", "ml_dtypes.float8_e4m3fn", 8)
F8E5M2 = Element("f8E5M2", "ml_dtypes.float8_e5m2", 8)
F16 = Element("f16", "numpy.float16", 16)
BF16 = Element("bf16", "ml_dtypes.bfloat16", 16)
F32 = Element("f32", "numpy.float32", 32)
F64 = Element("f64", "numpy.float64", 64)

ELEMENTS = {e.name: e for e in (I1, I8, I16, I32, I64, F8E4M3FN, F8E5M2, F16, BF16, F32, F64)}
INT_OF_WIDTH = {element.bits: element for element in ELEMENTS.values() if element.is_int}


class _ByDtype(Mapping[np.dtype[Any], Element]):
    """Finds a dtype by the name of its scalar type, which does not import ml_dtypes."""

    def __init__(self) -> None:
        self._found: dict[np.dtype[Any], Element] = {}

    def __getitem__(self, dtype: np.dtype[Any]) -> Element:
        if (element := self._found.get(dtype)) is None:
            named = (e for e in ELEMENTS.values() if e.scalar.endswith(f".{np.dtype(dtype).name}"))
            if (element := next(named, None)) is None or element.dtype != dtype:
                raise KeyError(dtype)
            self._found[dtype] = element
        return element

    def __iter__(self) -> Iterator[np.dtype[Any]]:
        return (element.dtype for element in ELEMENTS.values())

    def __len__(self) -> int:
        return len(ELEMENTS)


BY_DTYPE = _ByDtype()
