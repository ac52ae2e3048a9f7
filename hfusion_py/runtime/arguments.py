"""Checks what a caller passes against the types that a function declares."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import dataclass
from typing import Any

import numpy as np
from xdsl.dialects.builtin import IntegerType, MemRefType, Signedness
from xdsl.ir import Attribute

from hfusion_py.dialect.layouts import overlaps_itself, strided_layout, strides_at
from hfusion_py.dialect.types import element_of, is_shaped, scalar_type, shape_of
from hfusion_py.dialect.upstream.func import ANY_RANK, EXTENSIONS
from hfusion_py.errors import HFusionError
from hfusion_py.numerics.casts import scalar
from hfusion_py.numerics.elements import Array, Element
from hfusion_py.runtime.dlpack import from_dlpack
from hfusion_py.runtime.memory import span_bytes


@dataclass(frozen=True)
class Parameter:
    """An argument or a result of a compiled program."""

    label: str
    """How messages name it."""
    name: str | None
    declared: Attribute
    element: Element
    shape: tuple[int | None, ...]
    is_scalar: bool
    is_memref: bool
    dtype: np.dtype[Any]
    """The element's dtype; or for a `uiN` type, numpy's unsigned one."""
    strides: tuple[int | None, ...] | None = None
    """The strides that its type declares, or None if it is dense."""
    attributes: Container[str] = ()

    @staticmethod
    def of(
        label: str, type: Attribute, name: str | None = None, attributes: Container[str] = ()
    ) -> Parameter:
        element = element_of(type)
        held = scalar_type(type)
        unsigned = isinstance(held, IntegerType) and held.signedness.data is Signedness.UNSIGNED
        return Parameter(
            label=f"{label} (%{name})" if name else label,
            name=name,
            declared=type,
            element=element,
            shape=shape_of(type),
            is_scalar=not is_shaped(type),
            is_memref=isinstance(type, MemRefType),
            dtype=element.unsigned_dtype if unsigned and not element.is_bool else element.dtype,
            strides=strided_layout(type),
            attributes=attributes,
        )

    @property
    def type(self) -> str:
        return str(self.declared)

    def accept(self, given: object) -> Array:
        """`given` as an array of the element's own dtype, sharing its memory where it is one."""
        if self.is_scalar and isinstance(given, int | float | np.generic):
            return self._number(given)
        array = self.as_array(given)
        dtype = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
        if dtype != self.element.dtype:
            if not (dtype == self.element.unsigned_dtype and self.element.dtype.kind == "i"):
                hint = f"convert it with .astype({_dtype_name(self.dtype)})"
                raise self.error(
                    f"has dtype {array.dtype}, but {self.type} needs {self.dtype}", hint
                )
            array = array.view(self.element.dtype.newbyteorder(array.dtype.byteorder))
        if array.ndim != 1 and ANY_RANK in self.attributes:
            if not array.flags.c_contiguous:
                raise self.error("is unranked, so it must be dense", "pass np.ascontiguousarray(x)")
            array = array.reshape(-1)
        if not self.admits(array.shape):
            raise self.error(f"has shape {array.shape}, but its type is {self.type}")
        return array

    def admits(self, shape: tuple[int, ...]) -> bool:
        return len(shape) == len(self.shape) and all(
            wanted in (None, size) for wanted, size in zip(self.shape, shape, strict=True)
        )

    def is_laid_out(self, array: Array) -> bool:
        """Whether kernels can work on `array` where it lies."""
        if not (array.flags.aligned and array.dtype.isnative):
            return False
        if self.strides is None or not array.size:
            return array.flags.c_contiguous
        steps = zip(array.shape, array.strides, self._steps(array.shape), strict=True)
        return all(size == 1 or given == wanted for size, given, wanted in steps)

    def empty(self, shape: tuple[int, ...]) -> Array:
        """A new array in the declared layout."""
        dtype = self.element.dtype
        if self.strides is None or 0 in shape:
            return np.empty(shape, dtype)
        steps = self._steps(shape)
        memory = np.empty(span_bytes(shape, steps, dtype.itemsize), np.uint8)
        return np.ndarray(shape, dtype, memory, 0, steps)

    def _steps(self, shape: tuple[int, ...]) -> list[int]:
        strides = strides_at(self.strides or (), shape)
        if overlaps_itself(shape, strides):
            raise self.error(f"has shape {shape}, whose elements would overlap in {self.type}")
        return [stride * self.element.bytes for stride in strides]

    def error(self, problem: str, hint: str | None = None) -> HFusionError:
        return HFusionError(f"{self.label} {problem}", hint=hint)

    def as_array(self, given: object) -> Array:
        if hasattr(given, "mask") and isinstance(given, np.ndarray):
            raise self.error("is a masked array, and the mask would be ignored", "pass .filled()")
        if isinstance(given, np.ndarray) or (isinstance(given, np.generic) and not self.is_memref):
            return np.asarray(given)
        if hasattr(given, "__dlpack__"):
            try:
                return from_dlpack(given)
            except HFusionError as error:
                raise HFusionError(f"{self.label}: {error.message}", hint=error.hint) from None
        wanted = "a number" if self.is_scalar else f"a numpy array of {self.dtype}"
        raise self.error(f"is a {type(given).__name__}, but {self.type} needs {wanted}")

    def _number(self, given: int | float | np.generic) -> Array:
        element = self.element
        if isinstance(given, np.generic):
            if given.dtype == element.dtype:
                return np.array(given)
            given = given.item()
        if element.is_float and isinstance(given, int | float):
            try:
                return scalar(given, element)
            except OverflowError:
                raise self.error(f"is too large for {self.type}") from None
        if not isinstance(given, int):
            raise self.error(f"is {given!r}, but {self.type} needs a number of its own kind")
        least = 0 if EXTENSIONS[False] in self.attributes else -(1 << element.bits - 1)
        if not least <= given < 1 << element.bits - (EXTENSIONS[True] in self.attributes):
            raise self.error(f"does not fit {self.type}")
        return scalar(given, element)


def _dtype_name(dtype: np.dtype[Any]) -> str:
    return f"{dtype.type.__module__.partition('.')[0]}.{dtype.name}"
