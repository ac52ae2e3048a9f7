"""`load_kernel`: one kernel of a user's Ascend C file, called on numpy arrays."""

import numbers
import tempfile
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.simulator import source
from hfusion_py.simulator.profile import Profile
from hfusion_py.simulator.program import DEFAULT_TARGET, Builder, Executable

_GUARD_BYTES = 1 << 17
"""At least a page of this many lies between arrays, and cannot be touched."""
_UNTOUCHED = 0xCD
_OWN_MAIN = ("-Dmain=npu_model_unused_main",)


def load_kernel(
    path: str | PathLike[str],
    *,
    entry: str | None = None,
    target: str | None = None,
    include_dirs: Sequence[str | PathLike[str]] = (),
    defines: Mapping[str, object] | None = None,
    strict: bool = False,
) -> "Kernel":
    """A `__global__` function of an Ascend C file. `kernel[cores](*args)` runs it on the CPU model.

    This compiles and runs the file's C++, in a child process that is no sandbox. `strict` makes
    an error of each warning.
    """
    folders = [include_dirs] if isinstance(include_dirs, str | PathLike) else list(include_dirs)
    builder = Builder(target or DEFAULT_TARGET, folders, dict(defines or {}))
    return Kernel(builder, Path(path).absolute(), entry, strict)


class Kernel:
    def __init__(self, builder: Builder, path: Path, entry: str | None, strict: bool) -> None:
        self._builder, self._path, self._strict = builder, path, strict
        self._text = builder.with_tiling_struct(path, _OWN_MAIN)
        self._signature = _chosen(list(source.kernels_in(self._text)), entry, path)
        self._needs_record = source.lacks_tiling_struct(self._text)
        self._built: dict[str, Executable] = {}
        if not self._needs_record:
            self._executable(())

    def __repr__(self) -> str:
        return f"<kernel {self._signature.name}({', '.join(self._signature.parameters)})>"

    def __getitem__(self, cores: int) -> "Launch":
        if not isinstance(cores, int | np.integer) or not 1 <= cores <= 65535:
            raise HFusionError(f"a launch takes 1 to 65535 cores, not {cores!r}")
        return Launch(self, int(cores))

    def __call__(self, *args: object) -> None:
        raise HFusionError("a kernel needs its number of cores", hint="write kernel[cores](...)")

    def _executable(self, args: Sequence[Any]) -> Executable:
        struct = ""
        if self._needs_record:
            records = [
                arg for arg in args if isinstance(arg, np.ndarray | np.void) and arg.dtype.names
            ]
            if not records:
                message = "nothing declares the struct that GET_TILING_DATA fills"
                raise HFusionError(
                    message, hint="pass the tiling as a numpy record, with its fields' names"
                )
            struct = f"using NpuModelTiling = {source.struct_of(records[-1].dtype)};\n"
        if struct not in self._built or not all(map(Path.exists, self._built[struct][:2])):
            text = self._builder.preprocess(self._path, struct, _OWN_MAIN) if struct else self._text
            call = f"return npu_model::CallKernel({self._signature.name}, count, words);"
            main = f'\n# 1 "<model>"\nint main(int count, char** words) {{ {call} }}\n'
            self._built[struct] = self._builder.link([text + main])
        return self._built[struct]

    def _run(self, cores: int, args: Sequence[Any], profile: bool) -> Profile | None:
        names = self._signature.parameters
        if len(names) != len(args):
            names = [f"argument {number}" for number in range(len(args))]
        arrays = {
            n: _memory(name, arg)
            for n, (name, arg) in enumerate(zip(names, args, strict=True))
            if isinstance(arg, np.ndarray | np.void | bytes | bytearray)
        }
        offsets, size = _lay_out(arrays)
        words = [
            word
            for n, arg in enumerate(args)
            for word in _described(names[n], arg, offsets.get(n, 0), arrays.get(n))
        ]
        executable = self._executable(args)
        with tempfile.NamedTemporaryFile(prefix="hfusion-") as file:
            shared = np.memmap(file, np.uint8, "w+", shape=size)
            shared[:] = _UNTOUCHED
            places = {n: shared[offsets[n] :][: array.size] for n, array in arrays.items()}
            for number, array in arrays.items():
                places[number][:] = array
            outcome = executable.run(
                [file.name, str(cores), *words], strict=self._strict, profile=profile
            )
            if outcome.status:
                raise HFusionError(f"the kernel ended its process with status {outcome.status}")
            _require_gaps_untouched(
                shared, [(offsets[n], offsets[n] + a.size, names[n]) for n, a in arrays.items()]
            )
            for number, array in arrays.items():
                if array.flags.writeable:
                    array[:] = places[number]
        return outcome.profile


class Launch(NamedTuple):
    """Arrays are written in place, unless the kernel stops."""

    kernel: Kernel
    cores: int

    def __call__(self, *args: object) -> None:
        self.kernel._run(self.cores, args, profile=False)

    def profile(self, *args: object) -> Profile:
        """As a call, and gives what the model counted."""
        profile = self.kernel._run(self.cores, args, profile=True)
        if profile is None:
            raise HFusionError("the kernel ended its process before the launch was over")
        return profile


def _chosen(kernels: Sequence[source.Signature], entry: str | None, path: Path) -> source.Signature:
    """`entry` may leave out namespaces, and may give template arguments."""
    names = [kernel.name for kernel in kernels]
    listed = f"it has {', '.join(names)}"
    if not kernels:
        raise HFusionError(f"{path} has no __global__ function")
    if entry is None and len(kernels) > 1:
        raise HFusionError(f"{path} has several kernels; choose one with entry=", hint=listed)
    name, bracket, arguments = (entry or names[0]).partition("<")
    found = [k for k in kernels if k.name == name] or [
        k for k in kernels if k.name.endswith(f"::{name}")
    ]
    if len(found) != 1:
        problem = "several kernels named" if found else "no kernel"
        raise HFusionError(
            f"{path} has {problem} '{name}'", hint=did_you_mean(name, names) or listed
        )
    if found[0].is_template and not bracket:
        raise HFusionError(
            f"'{name}' is a template", hint=f"give its arguments, as in entry='{name}<float>'"
        )
    return found[0]._replace(name=found[0].name + bracket + arguments)


def _memory(name: str, arg: NDArray[Any] | np.void | bytes | bytearray) -> NDArray[np.uint8]:
    if not isinstance(arg, np.ndarray):
        return np.frombuffer(arg.tobytes() if isinstance(arg, np.void) else arg, np.uint8)
    if not arg.flags.c_contiguous or not arg.dtype.isnative or arg.dtype.hasobject:
        raise HFusionError(
            f"'{name}' is not an array of plain numbers in C order", hint="use np.ascontiguousarray"
        )
    return np.asarray(arg).reshape(-1).view(np.uint8)


def _lay_out(arrays: Mapping[int, NDArray[np.uint8]]) -> tuple[dict[int, int], int]:
    """Where each array lies in the file, and its size. Arrays that overlap here do so there."""
    offsets, shift, end = {}, 0, 0
    for number, array in sorted(arrays.items(), key=lambda item: item[1].ctypes.data):
        address = array.ctypes.data
        if address + shift >= end or not end:
            shift = (end // _GUARD_BYTES + 2) * _GUARD_BYTES - address
        offsets[number] = address + shift
        end = max(end, address + shift + array.size)
    return offsets, end + _GUARD_BYTES


def _require_gaps_untouched(shared: NDArray[np.uint8], spans: list[tuple[int, int, str]]) -> None:
    """A raw pointer can write the rest of an array's last page, and no signal tells."""
    for _, end, name in spans:
        is_last = not any(start <= end < stop for start, stop, _ in spans)
        if is_last and (touched := np.flatnonzero(shared[end:][:_GUARD_BYTES] != _UNTOUCHED)).size:
            raise HFusionError(f"a raw pointer wrote {touched[0]} bytes past the end of '{name}'")


def _described(name: str, arg: Any, offset: int, memory: NDArray[np.uint8] | None) -> list[str]:
    """`npu_model::Argument` of user/launch.h."""
    if memory is not None:
        is_array = isinstance(arg, np.ndarray)
        kind = "w" if memory.flags.writeable else "r" if is_array else "b"
        return [kind, name, str(offset), str(memory.size), str(arg.itemsize if is_array else 1)]
    if arg is None:
        return ["n", name, "", "0", "0"]
    if isinstance(arg, numbers.Integral | np.bool_):
        return ["i", name, str(int(arg)), "0", "0"]
    if isinstance(arg, float) or (isinstance(arg, np.generic) and arg.dtype.kind in "fV"):
        return ["f", name, float(arg).hex(), "0", "0"]
    hint = "pass numpy arrays, numbers, None, and a struct as bytes or a numpy record"
    raise HFusionError(f"'{name}' is a {type(arg).__name__}", hint=hint)
