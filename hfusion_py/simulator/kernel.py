"""`load_kernel`: one kernel of a user's Ascend C file, called on numpy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.simulator import source, tiling
from hfusion_py.simulator.builder import DEFAULT_TARGET, Builder
from hfusion_py.simulator.launch import Region, launch
from hfusion_py.simulator.process import Executable
from hfusion_py.simulator.profile import Profile
from hfusion_py.simulator.program import preprocess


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
        self._builder, self._strict = builder, strict
        defines = {**builder.defines, "main": "npu_model_unused_main"}
        (self._text,) = preprocess(replace(builder, defines=defines), path)
        self._signature = _chosen(list(source.kernels_in(self._text)), entry, path)
        self._needs_record = tiling.lacks_struct(self._text)
        self._built: dict[np.dtype[Any] | None, Executable] = {}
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
        record = None
        if self._needs_record:
            records = [
                arg for arg in args if isinstance(arg, np.ndarray | np.void) and arg.dtype.names
            ]
            if not records:
                message = "nothing declares the struct that GET_TILING_DATA fills"
                raise HFusionError(
                    message, hint="pass the tiling as a numpy record, with its fields' names"
                )
            record = records[-1].dtype
        if record not in self._built or not self._built[record].exists:
            text = self._text if record is None else tiling.with_record(self._text, record)
            self._built[record] = self._builder.link([source.with_main(text, self._signature.name)])
        return self._built[record]

    def _run(self, cores: int, args: Sequence[Any], profile: bool) -> Profile | None:
        names = self._signature.parameters
        if len(names) != len(args):
            names = [f"argument {number}" for number in range(len(args))]
        memory = np.ndarray | np.void | bytes | bytearray
        arguments = [
            (name, Region.of(name, arg) if isinstance(arg, memory) else arg)
            for name, arg in zip(names, args, strict=True)
        ]
        executable = self._executable(args)
        return launch(executable, cores, arguments, strict=self._strict, profile=profile)


class Launch(NamedTuple):
    """Arrays are written in place, unless the kernel stops."""

    kernel: Kernel
    cores: int

    def __call__(self, *args: object) -> None:
        self.kernel._run(self.cores, args, profile=False)

    def profile(self, *args: object) -> Profile:
        """As a call, and gives what the model counted."""
        profile = self.kernel._run(self.cores, args, profile=True)
        assert profile is not None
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
