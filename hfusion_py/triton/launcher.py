"""Compiles a kernel when it is first launched, and passes it the memory of its tensors."""

import ctypes
import json
import os
import warnings
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from triton.runtime.errors import OutOfResources
from xdsl.dialects.builtin import ModuleOp

from hfusion_py import api
from hfusion_py.dialect.names import name_argument
from hfusion_py.errors import HFusionError, HFusionWarning, Location, warn_at
from hfusion_py.lowering.ascend.programs.memory import OVERFLOW
from hfusion_py.numerics.elements import Array
from hfusion_py.passes.modules import find_entry
from hfusion_py.runtime.arguments import Parameter
from hfusion_py.runtime.grid import Grid, Pointer, own_parameters
from hfusion_py.runtime.memory import restored_on_error
from hfusion_py.runtime.program import Program
from hfusion_py.triton import tally
from hfusion_py.triton.projects import PROJECTS, TARGET
from hfusion_py.triton.ttir import import_kernel

VARIABLE = "HFUSION_TRITON"
_MODES = ("auto", "native", "numpy", "reference", "sanitize", "ascendc-sim")
is_tuning = ContextVar("is_tuning", default=False)


@dataclass(frozen=True)
class Binary:
    """What Triton caches in place of a chip's code."""

    ttir: str
    linalg: str
    """What triton-ascend makes of it, or nothing if it cannot."""
    failure: str | None
    """Why it cannot."""
    overflow: tuple[str, int, int] | None

    def encode(self) -> bytes:
        return json.dumps(vars(self)).encode()

    @staticmethod
    def decode(data: bytes) -> "Binary":
        return Binary(**json.loads(data))


class _Compiled(NamedTuple):
    program: Program
    parameters: list[Parameter]
    sources: list[int]
    """For each parameter, the number of the launch's argument."""


_PROGRAMS = WeakKeyDictionary[Any, dict[tuple[object, ...], _Compiled]]()
"""For each `@triton.jit` function. Configs that differ only in `num_warps` share a program."""


class Launcher:
    def __init__(self, source: Any, metadata: Any) -> None:
        self._is_passed = [name not in source.constants for name in source.signature]
        self._names = [name for name in source.signature if name not in source.constants]
        self._source, self._compiled = source, dict[str, _Compiled]()
        self._is_emitted = False

    def __call__(self, x: int, y: int, z: int, stream: object, binary: Binary, *rest: Any) -> None:
        _, about, before, after, *args = rest
        mode, self._binary = os.environ.get(VARIABLE) or "auto", binary
        if is_tuning.get() and (binary.overflow or binary.failure):
            space, needed, available = binary.overflow or (binary.failure, 0, 0)
            raise OutOfResources(needed, available, space)  # The tuner passes over this config.
        if mode not in self._compiled:
            shared = _PROGRAMS.setdefault(self._source.fn, {})
            if (key := (binary.ttir, mode, os.environ.get(TARGET), *self._names)) not in shared:
                shared[key] = self._compile(mode)
            self._report_refusal(is_error=mode == "sanitize")
            self._compiled[mode] = shared[key]
        program, parameters, sources = self._compiled[mode]
        passed = [arg for arg, is_passed in zip(args, self._is_passed, strict=True) if is_passed]
        own = [
            _pointer(p, passed[n], mode == "sanitize") if p.is_memref else passed[n]
            for p, n in zip(parameters, sources, strict=True)
        ]
        if PROJECTS.folder and not (self._is_emitted or is_tuning.get()):
            self._is_emitted, name = True, self._source.name
            PROJECTS.add(self._import()[0], name, os.environ.get(TARGET), (x, y, z), own)
        if before:
            before(about)
        if mode == "sanitize":
            self._run_beside_linalg(program, (x, y, z), own)
        else:
            program[x, y, z](*own)
        tally.launches += 1
        if after:
            after(about)

    @cached_property
    def _place(self) -> Location:
        code = self._source.fn.fn.__code__
        return Location(code.co_filename, code.co_firstlineno, 1)

    def _import(self) -> tuple[ModuleOp, list[int]]:
        module, sources = import_kernel(self._binary.ttir, f"<the IR of {self._source.name}>")
        kernel = find_entry(module, self._source.name)
        for argument, name in zip(kernel.args, self._names, strict=False):
            name_argument(argument, name if name.isascii() else None)
        return module, sources

    def _compile(self, mode: str) -> _Compiled:
        if mode not in _MODES:
            raise HFusionError(f"{VARIABLE} is '{mode}', and must be one of {', '.join(_MODES)}")
        (module, sources), name, sanitize = self._import(), self._source.name, mode == "sanitize"
        parameters = own_parameters(find_entry(module, name))
        target = os.environ.get(TARGET) if mode == "ascendc-sim" else None
        try:
            program = api.compile_own(
                module, name, "auto" if sanitize else mode, target, sanitize=sanitize
            )
        except HFusionError as error:
            if is_tuning.get() and error.message.startswith(OVERFLOW):
                raise OutOfResources(0, 0, "ub") from error
            raise
        return _Compiled(program, parameters, sources)

    def _report_refusal(self, is_error: bool) -> None:
        """Tells the user if the vendor's tools would not compile this kernel for a chip."""
        name, constants, hint = self._source.name, self._source.constants, None
        if failure := self._binary.failure:
            message = f"triton-ascend 3.2.0 cannot compile {name} for a chip: {failure}"
        elif self._binary.overflow:
            space, needed, available = self._binary.overflow
            fixed = [p.name for p in self._source.fn.params if p.is_constexpr]
            sizes = ", ".join(f"{n}={constants[n]}" for n in fixed if type(constants.get(n)) is int)
            what = f"{name} with {sizes}" if sizes else name
            message = (
                f"{space} overflow: {what} needs {needed:,} bytes, and a chip has {available:,}"
            )
            hint = "use smaller blocks, or loop over parts of each block"
        else:
            return
        if is_error:
            raise HFusionError(message, self._place, hint)
        warn_at(self._place, message, hint)

    @cached_property
    def _linalg(self) -> Program | None:
        """The kernel as triton-ascend lowers it, unless we cannot run that, or it would print."""
        try:
            with warnings.catch_warnings(action="ignore", category=HFusionWarning):
                program = api.compile(self._binary.linalg, backend="reference")
        except HFusionError:
            return None
        return None if "triton_print" in self._binary.linalg else program

    def _run_beside_linalg(self, program: Program, grid: Grid, own: list[Any]) -> None:
        """Also runs what the vendor's compiler would get, to find faults that no rule knows."""
        if self._linalg is None:
            return program[grid](*own)
        named = zip(self._names, own, strict=False)
        buffers = {name: given.buffer for name, given in named if isinstance(given, Pointer)}
        with restored_on_error(list(buffers.values())) as restore:
            program[grid](*own)
            wanted = {name: buffer.copy() for name, buffer in buffers.items()}
            restore()
            try:
                self._linalg[grid](*own[: len(self._names)])
                wrong = [name for name in buffers if not _agree(buffers[name], wanted[name])]
                fault = wrong and f"gives other values in {', '.join(wrong)}"
            except HFusionError as error:
                fault = f"fails: {error.message}"
            for name, buffer in buffers.items():
                buffer[...] = wanted[name]
        if fault:
            self._linalg, lowered = None, f"triton-ascend 3.2.0 lowers {self._source.name} to IR"
            warn_at(
                self._place, f"a chip will not give Triton's value here: {lowered} that {fault}"
            )
        return None


def _agree(got: Array, wanted: Array) -> bool:
    if got.dtype.kind == "i" or got.tobytes() == wanted.tobytes():
        return bool(got.tobytes() == wanted.tobytes())
    with np.errstate(all="ignore"):  # The order of a sum may differ.
        tolerance = 2e-2 if got.itemsize == 2 else 1e-4
        return np.allclose(got.astype(float), wanted.astype(float), tolerance, tolerance, True)


def _pointer(parameter: Parameter, given: Any, is_strict: bool) -> Pointer:
    """A kernel may reach all of a tensor's storage. The sanitizer holds it to the tensor."""
    owner, dtype = given, parameter.element.dtype
    while not hasattr(owner, "untyped_storage"):  # A wrapper, such as triton.reinterpret makes.
        inner = getattr(owner, "base", None)
        if (owner := getattr(owner, "_base", None) if inner is None else inner) is None:
            raise parameter.error(f"is a {type(given).__name__}, whose memory has no known bounds")
    storage = owner.untyped_storage()
    if storage.device.type != "cpu" and not hasattr(storage, "host"):
        raise parameter.error(f"is on {storage.device}, and must be on the CPU")
    if not given.data_ptr():  # As for a tensor with no elements.
        return Pointer(np.empty(0, dtype), 0)
    start, odd = divmod(given.data_ptr() - storage.data_ptr(), dtype.itemsize)
    count = max(storage.nbytes() - odd, 0) // dtype.itemsize
    memory = (ctypes.c_uint8 * (count * dtype.itemsize)).from_address(storage.data_ptr() + odd)
    buffer = np.asarray(memory).view(dtype)
    return Pointer(buffer, start, _own_elements(owner, buffer) if is_strict else None)


def _own_elements(tensor: Any, buffer: Array) -> Array:
    """Which elements of `buffer`, a view of the tensor's storage, belong to the tensor."""
    storage, width = tensor.untyped_storage(), tensor.element_size()
    is_own, steps = np.zeros(storage.nbytes(), bool), [width * n for n in tensor.stride()]
    start = tensor.storage_offset() * width
    np.ndarray((*tensor.shape, width), bool, is_own, start, (*steps, 1))[...] = True
    skipped = buffer.ctypes.data - storage.data_ptr()
    return is_own[skipped : skipped + buffer.nbytes : buffer.itemsize]
