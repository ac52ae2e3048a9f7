"""`Spec`, which describes an argument without its data, and the names of dtypes."""

import operator
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from hfusion_py.dialect.layouts import overlaps_itself
from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.frontend.builder.types import SUPPORTED, UNSIGNED, DType, element_for, static
from hfusion_py.numerics.elements import ELEMENTS

DTYPES: dict[str, DType] = {
    **{name: element.dtype for name, element in ELEMENTS.items()},
    **{f"{u}{e.bits}": dtype for dtype, e in UNSIGNED.items() for u in ("u", "ui")},
    **{dtype.name: dtype for dtype in SUPPORTED},
}
"""Each dtype, under MLIR's name and under numpy's."""

_WRITTEN = re.compile(r"\s*(\w+)\s*(?:\[([^\[\]]*)\]\s*)?")


def as_dtype(given: Any) -> DType:
    """What numpy means by `given`, in this machine's byte order."""
    dtype: DType = np.dtype(given)
    dtype = dtype if dtype.isnative else dtype.newbyteorder("=")
    element_for(dtype)
    return dtype


def dtype_named(given: Any) -> DType:
    """Like `as_dtype`, but a string counts bits as MLIR does: to numpy, "i8" is int64."""
    if not isinstance(given, str):
        return as_dtype(given)
    if given not in DTYPES:
        hint = did_you_mean(given, DTYPES) or f"the types are {', '.join(DTYPES)}"
        raise HFusionError(f"there is no type '{given[:40]}'", hint=hint)
    return DTYPES[given]


class Spec:
    """An argument of `trace` that has a type and no data.

    `Spec(np.float32, ("n", 128))` and `Spec("f32[n, 128]")` are the same array. A size that is a
    name, `?` or None is dynamic. With no shape at all, as in `Spec("f32")`, it is a scalar.
    `strides`, in elements, are the layout of an argument that the function writes.
    """

    def __init__(
        self,
        dtype: Any,
        shape: Iterable[int | str | None] | None = None,
        *,
        strides: Iterable[int] | None = None,
    ) -> None:
        if isinstance(dtype, str) and shape is None:
            if not (written := _WRITTEN.fullmatch(dtype)):
                hint = "write a type as f32, f16[?] or i8[n, 128]"
                raise HFusionError(f"cannot read the type '{dtype[:40]}'", hint=hint)
            dtype, sizes = written.groups()
            if sizes is not None:
                shape = [size.strip() for size in sizes.split(",")] if sizes.strip() else []
        try:
            self.dtype = dtype_named(dtype)
            self.shape = None if shape is None else tuple(map(_size, shape))
            self.strides = None if strides is None else tuple(map(operator.index, strides))
            if self.strides is not None and not _is_valid_layout(self.shape or (), self.strides):
                raise ValueError(
                    f"the strides {self.strides} do not give each element its own place"
                )
        except (TypeError, ValueError) as error:
            hint = 'write Spec(np.float32, ("n", 128)) or Spec("f32[n, 128]")'
            raise HFusionError(f"cannot make this Spec: {error}", hint=hint) from None

    @staticmethod
    def of(array: Any) -> "Spec":
        """The spec of an example. If its rows have gaps between them, it keeps the strides."""
        if isinstance(array, np.generic):
            return Spec(array.dtype)
        strides = [step // array.itemsize for step in array.strides]
        has_gaps = not array.flags.c_contiguous and array.flags.aligned and strides[-1] == 1
        has_gaps = has_gaps and _is_valid_layout(array.shape, strides)
        return Spec(array.dtype, array.shape, strides=strides if has_gaps else None)

    def __repr__(self) -> str:
        layout = "" if self.strides is None else f", strides={self.strides}"
        return f"Spec({self.dtype.name!r}, {self.shape}{layout})"


def _is_valid_layout(shape: Sequence[object], strides: Sequence[int]) -> bool:
    sizes = [2 if size is None else size for size in static(shape)]
    is_forward = len(strides) == len(sizes) and min(strides, default=0) > 0
    return is_forward and not overlaps_itself(sizes, strides)


def is_written_spec(given: object) -> bool:
    """Whether this is a string such as "f32[n]". A bare "f32" may be meant for the function."""
    written = isinstance(given, str) and _WRITTEN.fullmatch(given)
    return bool(written and written[2] is not None)


def _size(given: int | str | None) -> int | str | None:
    if given is None or given == "?":
        return None
    if isinstance(given, str) and given.isidentifier():
        return given
    if not str(given).isdecimal():
        raise ValueError(f"a size is a whole number, a name or ?, not '{given}'")
    return int(given) if isinstance(given, str) else operator.index(given)
