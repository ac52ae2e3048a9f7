"""Compiles a kernel's IR when it is first launched, and passes it the memory of its tensors."""

import ctypes
import os
import re
from typing import Any

import numpy as np

from hfusion_py import api
from hfusion_py.dialect.names import name_argument
from hfusion_py.errors import HFusionError
from hfusion_py.passes.modules import find_entry
from hfusion_py.runtime.arguments import Parameter
from hfusion_py.runtime.grid import Pointer, own_arguments, own_parameters
from hfusion_py.runtime.program import Program

VARIABLE = "HFUSION_TRITON"
_MODES = ("auto", "native", "numpy", "reference", "sanitize")


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._is_passed = [name not in source.constants for name in source.signature]
        self._names = [name for name in source.signature if name not in source.constants]
        self._name = source.name
        self._programs: dict[str, tuple[Program, list[Parameter]]] = {}

    def __call__(self, x: int, y: int, z: int, stream: object, text: str, *rest: Any) -> None:
        _, about, before, after, *args = rest
        mode = os.environ.get(VARIABLE) or "auto"
        if mode not in self._programs:
            self._programs[mode] = self._compile(text, mode)
        program, parameters = self._programs[mode]
        passed = (arg for arg, is_passed in zip(args, self._is_passed, strict=True) if is_passed)
        own = [
            _pointer(p, arg) if p.is_memref else arg
            for p, arg in zip(parameters, passed, strict=True)
        ]
        if before:
            before(about)
        program[x, y, z](*own)
        if after:
            after(about)

    def _compile(self, text: str, mode: str) -> tuple[Program, list[Parameter]]:
        if mode not in _MODES:
            raise HFusionError(f"{VARIABLE} is '{mode}', and must be one of {', '.join(_MODES)}")
        if left := re.search(r'"(tt\.\w+)"|(unrealized_conversion_cast)', text):
            what = left[1] or "a cast of a pointer"
            raise HFusionError(f"triton-ascend has not lowered {what} in the kernel {self._name}")
        module = api.parse(text, filename=f"<the IR of {self._name}>")
        kernel = find_entry(module, None)
        for number, name in zip(own_arguments(kernel), self._names, strict=True):
            name_argument(kernel.args[number], name if name.isascii() else None)
        sanitize = mode == "sanitize"
        program = api.compile(module, backend="auto" if sanitize else mode, sanitize=sanitize)
        return program, own_parameters(kernel)


def _pointer(parameter: Parameter, given: Any) -> Pointer:
    """A kernel may reach all of a tensor's storage, whatever the tensor's shape."""
    owner, dtype = given, parameter.element.dtype
    while not hasattr(owner, "untyped_storage"):  # A wrapper, such as triton.reinterpret makes.
        inner = getattr(owner, "base", None)
        if (owner := getattr(owner, "_base", None) if inner is None else inner) is None:
            raise parameter.error(f"is a {type(given).__name__}, whose memory has no known bounds")
    storage = owner.untyped_storage()
    if storage.device.type != "cpu":
        raise parameter.error(f"is on {storage.device}, and must be on the CPU")
    if not given.data_ptr():  # As for a tensor with no elements.
        return Pointer(np.empty(0, dtype), 0)
    start, odd = divmod(given.data_ptr() - storage.data_ptr(), dtype.itemsize)
    count = max(storage.nbytes() - odd, 0) // dtype.itemsize
    memory = (ctypes.c_uint8 * (count * dtype.itemsize)).from_address(storage.data_ptr() + odd)
    return Pointer(np.asarray(memory).view(dtype), start)
