"""Reads the CPU tensors of other libraries, such as torch and jax, without copying them."""

import ctypes
from typing import Any

import numpy as np

from hfusion_py.errors import HFusionError
from hfusion_py.numerics.elements import BF16, F8E4M3FN, F8E5M2, Array, Element

_UNSIGNED = 1
_BEYOND_NUMPY = {(4, 16): BF16, (10, 8): F8E4M3FN, (12, 8): F8E5M2}
"""By DLPack's type code and width."""


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


class _VersionedTensor(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p * 2),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def _tensor_in(capsule: object) -> _Tensor | None:
    """The DLTensor in a capsule, or None for an unknown version, which is left to numpy."""
    arguments = ctypes.py_object, ctypes.c_char_p
    is_valid = ctypes.PYFUNCTYPE(ctypes.c_int, *arguments)(("PyCapsule_IsValid", ctypes.pythonapi))
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, *arguments)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    if is_valid(capsule, b"dltensor"):
        return _Tensor.from_address(pointer(capsule, b"dltensor"))
    if is_valid(capsule, b"dltensor_versioned"):
        managed = _VersionedTensor.from_address(pointer(capsule, b"dltensor_versioned"))
        return managed.tensor if managed.version[0] == 1 else None
    return None


class _AsBits:
    """Exports a float type that numpy lacks as the unsigned integers of its width."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.element: Element | None = None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._source.__dlpack__(**options)
        tensor = _tensor_in(capsule)
        if tensor is not None and (tensor.code, tensor.bits) in _BEYOND_NUMPY:
            self.element = _BEYOND_NUMPY[tensor.code, tensor.bits]
            tensor.code = _UNSIGNED  # The description is made for this one export, and is ours.
        return capsule


def from_dlpack(source: Any) -> Array:
    """An array that shares the memory of `source`."""
    kind = type(source).__name__
    if getattr(source, "is_neg", bool)():  # torch exports such a view without its negation.
        raise HFusionError(f"the {kind} is a negated view", hint="pass x.resolve_neg()")
    exporter = _AsBits(source)
    try:
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        hint = "it must be in the CPU's memory; for torch, pass x.detach().cpu()"
        raise HFusionError(f"cannot read the {kind} through DLPack: {error}", hint=hint) from None
    return array if exporter.element is None else array.view(exporter.element.dtype)
