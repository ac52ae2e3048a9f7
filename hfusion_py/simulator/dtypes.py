"""Element types and formats, by their names in CANN, in C++ and in numpy."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from hfusion_py.simulator.compiler import INCLUDE_DIR

NUMBERS = {
    name: int(number)
    for name, number in re.findall(r"X\((\w+), (\d+)", (INCLUDE_DIR / "user/types.h").read_text())
}
"""Of each `DT_*` and `FORMAT_*`."""
TYPE_NAMES = {number: name for name, number in NUMBERS.items() if name.startswith("DT_")}
FORMAT_NAMES = {number: name for name, number in NUMBERS.items() if name.startswith("FORMAT_")}


class Type(NamedTuple):
    in_cpp: str
    dtype: np.dtype[Any]


TYPES = {
    name: Type(in_cpp, np.dtype(scalar))
    for name, in_cpp, scalar in (
        ("DT_FLOAT", "float", np.float32),
        ("DT_FLOAT16", "half", np.float16),
        ("DT_BF16", "bfloat16_t", ml_dtypes.bfloat16),
        ("DT_DOUBLE", "double", np.float64),
        ("DT_BOOL", "bool", np.bool_),
        ("DT_COMPLEX64", "complex64", np.complex64),
        *((f"DT_INT{bits}", f"int{bits}_t", f"int{bits}") for bits in (8, 16, 32, 64)),
        *((f"DT_UINT{bits}", f"uint{bits}_t", f"uint{bits}") for bits in (8, 16, 32, 64)),
    )
}
"""Those that arrays can have."""
NAME_OF_DTYPE = {one.dtype: name for name, one in TYPES.items()}


def in_cpp(name: str) -> str:
    """`DT_FLOAT16` is `half`. The model declares few of the types that no array can have."""
    return (
        TYPES[name].in_cpp if name in TYPES else {"DT_INT4": "int4b_t"}.get(name, name[3:].lower())
    )


def with_type_macros(defines: Mapping[str, str]) -> dict[str, str]:
    """CANN defines `DTYPE_X`, `ORIG_DTYPE_X` and `FORMAT_X` together, so one implies the others."""
    implied = {}
    for macro, value in defines.items():
        found = re.fullmatch(r"(?:ORIG_)?DTYPE_(\w+)", macro)
        for name, one in TYPES.items():
            if found and value in (name, one.in_cpp):
                implied[f"DTYPE_{found[1]}"] = one.in_cpp
                implied[f"ORIG_DTYPE_{found[1]}"] = name
                if f"FORMAT_{found[1]}" not in NUMBERS:
                    implied[f"FORMAT_{found[1]}"] = "FORMAT_ND"
    return implied | dict(defines)
