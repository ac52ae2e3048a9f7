"""Builds a user's Ascend C against the model, and runs it as a child process.

That keeps a crash from Python. It is no sandbox: the program can do all that its user can.
"""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from hfusion_py.errors import HFusionError, Location, warn_at
from hfusion_py.simulator import diagnostics, source
from hfusion_py.simulator.cache import cached, digest
from hfusion_py.simulator.compiler import (
    COMMON_FLAGS,
    INCLUDE_DIR,
    SCALAR_CHECKS,
    arch_flag,
    core_unit,
    execute,
    find_compiler,
)
from hfusion_py.simulator.profile import Profile
from hfusion_py.simulator.timing import TIMINGS

DEFAULT_TARGET = "ascend910b"

_USER_DIR = INCLUDE_DIR / "user"
_OTHER_NAMES = {
    "": """kernel_operator_intf.h kernel_basic_intf.h kernel_vec_intf.h kernel_common.h
        kernel_type.h kernel_tensor.h kernel_tpipe.h kernel_utils.h kernel_log.h
        kernel_operator_list_tensor_intf.h kernel_tiling/kernel_tiling.h cpu_debug_launch.h
        basic_api/kernel_basic_intf.h basic_api/kernel_vec_intf.h adv_api/kernel_api.h
        utils/debug/asc_printf.h utils/debug/asc_assert.h utils/debug/asc_dump.h""",
    "acl/acl.h": "acl.h acl/acl_rt.h acl/acl_base.h",
    "tiling/tiling_api.h": "tiling_api.h tiling/platform/platform_ascendc.h",
}
"""The vendor's headers, by the one that stands for them. The prelude stands for most."""
# CANN's compiler takes conversions that the standard calls narrowing.
_FLAGS = ("-O0", "-g1", "-w", "-fpermissive", "-Wno-narrowing", SCALAR_CHECKS)
_DEATHS = {
    "SIGSEGV": "touched memory that is not its own, or ran out of stack",
    "SIGBUS": "touched memory that is not its own",
    "SIGABRT": "aborted",
    "SIGFPE": "divided an integer by zero",
}


class Outcome(NamedTuple):
    status: int
    profile: Profile | None


@dataclass(frozen=True)
class Builder:
    target: str = DEFAULT_TARGET
    include_dirs: Sequence[str | os.PathLike[str]] = ()
    defines: Mapping[str, object] = field(default_factory=dict)

    def preprocess(self, path: Path, before: str = "", flags: Sequence[str] = ()) -> str:
        """`before` is C++ to put between the model's prelude and the file."""
        try:
            path.open("rb").close()
        except OSError as error:
            raise HFusionError(f"cannot read {path}: {error.strerror}") from None
        with tempfile.TemporaryDirectory(prefix="hfusion-") as folder:
            headers = {"npu_model_before.h": before} | {
                name: f'#include "{real}"\n' if real else ""
                for real, names in _OTHER_NAMES.items()
                for name in names.split()
            }
            for name, text in headers.items():
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, name).write_text(text, encoding="utf-8")
            command = [
                *(*find_compiler(), *COMMON_FLAGS, "-E", "-w", arch_flag(self.target), *flags),
                *("-DNPU_MODEL_USER", f"-D__global__={source.KERNEL_MARK}"),
                *(f"-D{name}={_macro(value)}" for name, value in self.defines.items()),
                *(f"-I{one}" for one in (INCLUDE_DIR, _USER_DIR, folder, *self.include_dirs)),
                *(
                    "-include",
                    str(_USER_DIR / "prelude.h"),
                    "-include",
                    f"{folder}/npu_model_before.h",
                ),
                *("-xc++", f"./{path}" if str(path).startswith(("-", "@")) else str(path)),
            ]
            done = execute(command)
        if done.returncode:
            raise diagnostics.compile_error(done.stderr)
        return done.stdout.replace(folder, "<model>")

    def with_tiling_struct(self, path: Path, flags: Sequence[str] = ()) -> str:
        """As CANN's build does, this takes a missing tiling struct from the host's header."""
        text = self.preprocess(path, flags=flags)
        folders = (path.parent, path.parent / "../op_host", *map(Path, self.include_dirs))
        headers = (folder / f"{path.stem}_tiling.h" for folder in folders)
        if not source.lacks_tiling_struct(text):
            return text
        for header in filter(Path.is_file, headers):
            declared = header.read_text(errors="replace")
            if found := re.search(r"REGISTER_TILING_DATA_CLASS\(\s*\w+\s*,\s*(\w+)", declared):
                before = (
                    f'#include "{header.resolve()}"\nusing NpuModelTiling = optiling::{found[1]};\n'
                )
                return self.preprocess(path, before, flags)
        return text

    def link(self, units: Sequence[str]) -> "Executable":
        """From preprocessed files."""
        if len(keys := source.tested_keys("".join(units))) > 1:
            message = (
                f"the kernels have {len(keys)} tiling keys, and each takes the first that it tests"
            )
            warn_at(
                None,
                message,
                f"choose one by defining TILING_KEY_VAR, as in TILING_KEY_VAR={keys[0]}",
            )
        compiler = find_compiler()
        core, _ = core_unit(compiler).load()

        def build(scratch: Path) -> Path:
            files = [scratch / f"unit{number}.ii" for number in range(len(units))]
            for file, text in zip(files, units, strict=True):
                file.write_text(source.as_cpp(text), encoding="utf-8", errors="surrogateescape")
            # At a fixed address, a call stack can be looked up in the file.
            linking = [str(core), "-pthread", *["-no-pie"] * (sys.platform == "linux")]
            output = scratch / "program"
            command = [*compiler, *COMMON_FLAGS, *_FLAGS, *map(str, files), *linking]
            done = execute([*command, "-o", str(output)])
            # CANN's compiler finds `Name<T>(tensor)` in the tensor's namespace, as only C++20 must.
            if re.search(r"'(\w+)' was not declared.* mean 'AscendC::\1'", done.stderr):
                done = execute([*command, "-std=c++20", "-o", str(output)])
            if done.returncode:
                raise diagnostics.compile_error(done.stderr)
            return output

        key = json.dumps([core.name, _FLAGS, str(Path.cwd()), *units])
        try:
            path = cached(f"program-{digest(key.encode())[:32]}.exe", build, core)
        except OSError as error:
            raise HFusionError(f"cannot build the program: {error}") from None
        return Executable(path, core, self.target)

    def build(self, paths: Sequence[Path]) -> "Executable":
        """A whole program, with its `main`."""
        units = [self.with_tiling_struct(path) for path in paths]
        if any(map(source.lacks_tiling_struct, units)):
            hint = "name the struct with REGISTER_TILING_DEFAULT(Struct);"
            raise HFusionError("GET_TILING_DATA has no struct to fill", hint=hint)
        return self.link(units)


def _macro(value: object) -> object:
    return 1 if value is None else int(value) if isinstance(value, bool) else value


class Executable(NamedTuple):
    path: Path
    core: Path
    target: str

    def run(self, words: Sequence[str], *, strict: bool = False, profile: bool = False) -> Outcome:
        """The program shares our standard streams. Warnings are issued, and a fault is raised."""
        with tempfile.NamedTemporaryFile(prefix="hfusion-") as report:
            libraries = filter(None, [str(self.core.parent), os.environ.get("LD_LIBRARY_PATH")])
            settings = {"NPU_MODEL_REPORT": report.name, "LD_LIBRARY_PATH": ":".join(libraries)}
            if strict:
                settings["NPU_MODEL_STRICT"] = "1"
            if profile:
                settings["NPU_MODEL_TIMING"] = " ".join(map(str, TIMINGS[self.target]))
            if sys.stdout:
                sys.stdout.flush()
            try:
                status = subprocess.run([self.path, *words], env=os.environ | settings).returncode
            except OSError as error:
                raise HFusionError(f"cannot run the program: {error}") from None
            lines = report.read().decode(errors="replace").split("\n")[:-1]
        return self._outcome(status, [json.loads(line) for line in lines])

    def _outcome(self, status: int, events: Sequence[dict[str, Any]]) -> Outcome:
        for event in events:
            if "warning" in event:
                warn_at(*self._located(*event["warning"]))
        last = events[-1] if events else {}
        if "fault" in last:
            location, message = self._located(*last["fault"])
            raise HFusionError(message, location)
        if status == -signal.SIGINT:
            raise KeyboardInterrupt
        if status < 0:
            core, frames = last.get("signal", (-1, ()))
            name = {one.value: one.name for one in signal.Signals}.get(-status, f"signal {-status}")
            who = "the program" if core < 0 else f"the kernel, on core {core},"
            message = f"{who} {_DEATHS.get(name, 'was killed')} ({name})"
            raise HFusionError(message, diagnostics.innermost(self.path, frames))
        return Outcome(
            status, Profile.read(last["profile"], self.target) if "profile" in last else None
        )

    def _located(
        self, file: str, line: int, message: str, frames: Sequence[int]
    ) -> tuple[Location | None, str]:
        return diagnostics.locate(file, line) if file else diagnostics.innermost(
            self.path, frames
        ), message
