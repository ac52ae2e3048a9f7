"""Compiles a user's C++ against the model: a kernel, a whole program, or an operator's host."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hfusion_py.cache import cached, digest
from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.simulator import diagnostics, dtypes, source
from hfusion_py.simulator.compiler import (
    COMMON_FLAGS,
    INCLUDE_DIR,
    SCALAR_CHECKS,
    arch_of,
    core_unit,
    execute,
    find_compiler,
    fingerprint,
)
from hfusion_py.simulator.headers import KERNEL, Side
from hfusion_py.simulator.process import Executable

DEFAULT_TARGET = "ascend910b"

Folder = str | os.PathLike[str]

# CANN's compiler takes conversions that the standard calls narrowing.
_FLAGS = ("-O0", "-g1", "-fpermissive", "-Wno-narrowing")
_PRELUDE = "npu_model_prelude.h"
_TYPE_MACROS = "".join(f"#define {name} {number}\n" for name, number in dtypes.NUMBERS.items())


@dataclass(frozen=True)
class Builder:
    target: str = DEFAULT_TARGET
    include_dirs: Sequence[Folder] = ()
    defines: Mapping[str, object] = field(default_factory=dict)
    side: Side = KERNEL
    operator_dirs: Sequence[Path] = ()
    """Folders of operators, whose kernels CANN installs side by side."""

    def preprocess(self, *paths: Path) -> list[str]:
        """Each text refers to the precompiled prelude, so only `link` can compile it."""
        with tempfile.TemporaryDirectory(prefix="hfusion-") as name:
            # Deep enough for a header that is named with `../../`.
            folder = Path(name, "a", "b", "c")
            prelude = f'#include "{INCLUDE_DIR / self.side.prelude}"\n'
            for header, text in {**self.side.stand_ins(), _PRELUDE: prelude}.items():
                _write(folder / header, text)
            (folder / f"{_PRELUDE}.gch").symlink_to(self._precompiled())
            return [
                self._preprocess(path, folder).replace(str(folder), "<model>") for path in paths
            ]

    def _preprocess(self, path: Path, folder: Path) -> str:
        _require_readable(path)
        # A host's own headers come before CANN's, but a kernel must never get the real ones.
        dirs = [folder, *self.include_dirs] if self.side is KERNEL else [*self.include_dirs, folder]
        command = [
            *(*self._command(), "-E", "-fpch-preprocess", "-Wundef", *(f"-I{one}" for one in dirs)),
            *("-include", str(folder / _PRELUDE), "-include", str(folder / "npu_model_macros.h")),
            *("-xc++", f"./{path}" if str(path).startswith(("-", "@")) else str(path)),
        ]
        type_macros = ""
        while True:
            _write(folder / "npu_model_macros.h", type_macros + self._macros())
            done = execute(command)
            untested = (
                diagnostics.undefined_in_conditions(done.stderr) if self.side is KERNEL else {}
            )
            if not type_macros and untested.keys() & dtypes.NUMBERS.keys():
                type_macros = _TYPE_MACROS
                continue
            for name, location in untested.items():
                if re.fullmatch(r"(DT|ORIG_DTYPE)_\w+|TILING_KEY_VAR", name):
                    hint = did_you_mean(name, [*dtypes.NUMBERS, *self._defined()], cutoff=0.85)
                    message = f"{name} is not defined, so this condition would take it for 0"
                    hints = filter(None, [hint, "-D or defines= can give it a value"])
                    raise HFusionError(message, location, " ".join(hints))
            if not done.returncode:
                return done.stdout
            if not self._supply(diagnostics.missing_header(done.stderr), folder):
                raise diagnostics.compile_error(done.stderr)

    def _supply(self, header: str | None, folder: Path) -> bool:
        """Writes a stand-in for a missing header, if it is CANN's or another operator's."""
        if header is None:
            return False
        text, file = self.side.stand_in(header), Path(os.path.normpath(folder / header))
        if other := re.fullmatch(r"(?:\.\./)+(\w+)/(?:op_kernel/)?(.+)", header):
            places = (one / other[1] / "op_kernel" / other[2] for one in self.operator_dirs)
            text = next((f'#include "{one}"\n' for one in places if one.is_file()), None)
        if text is None or file.exists() or not file.is_relative_to(folder.parents[2]):
            return False
        _write(file, text)
        return True

    def _defined(self) -> dict[str, str]:
        given = {
            name: str(1 if value is None else int(value) if isinstance(value, bool) else value)
            for name, value in self.defines.items()
        }
        return dtypes.with_type_macros(given) if self.side is KERNEL else given

    def _macros(self) -> str:
        """They follow the prelude, which is the same for all."""
        lines = [f"#define {name} {value}" for name, value in self._defined().items()]
        if "TILING_KEY_VAR" in self.defines:
            lines += [
                "#undef TILING_KEY_IS",
                "#define TILING_KEY_IS(key) (TILING_KEY_VAR == (key))",
            ]
        return "\n".join([*lines, "#include <assert.h>", source.START_MARK, ""])

    def _command(self) -> list[str]:
        arch = arch_of(self.target)
        kernel = [SCALAR_CHECKS, "-DNPU_MODEL_USER", f"-D__NPU_ARCH__={arch}"]
        kernel.append(f"-D__global__={source.KERNEL_MARK}")
        own = kernel if self.side is KERNEL else ["-DNPU_MODEL_HOST"]
        return [*find_compiler(), *COMMON_FLAGS, *_FLAGS, f"-DNPU_MODEL_ARCH={arch}", *own]

    def _name(self, kind: str, *contents: str) -> str:
        """In the cache. The headers' own paths are in messages, and a user's may be relative."""
        model = [fingerprint(find_compiler(), ("**/*.h",)), str(INCLUDE_DIR), self._command()]
        return f"{kind}-{digest(json.dumps([model, contents]).encode())[:32]}"

    def _precompiled(self) -> Path:
        def build(scratch: Path) -> Path:
            header, output = INCLUDE_DIR / self.side.prelude, scratch / "prelude.gch"
            done = execute([*self._command(), "-w", "-xc++-header", str(header), "-o", str(output)])
            if done.returncode:
                raise diagnostics.compile_error(done.stderr)
            return output

        try:
            return cached(f"{self._name('prelude')}.gch", build)
        except OSError as error:
            raise HFusionError(f"cannot build the program: {error}") from None

    def link(self, units: Sequence[str]) -> Executable:
        """From preprocessed files."""
        core, _ = core_unit(find_compiler()).load()

        def build(scratch: Path) -> Path:
            objects = []
            for number, text in enumerate(source.with_launchers(units)):
                # A copy, since the next build may push this one out of the cache.
                objects.append(scratch / f"unit{number}.o")
                objects[-1].write_bytes(self._object(text, core).read_bytes())
            # At a fixed address, a call stack can be looked up in the file.
            linking = [str(core), "-pthread", *["-no-pie"] * (sys.platform == "linux")]
            command = [*find_compiler(), *map(str, objects), *linking]
            done = execute([*command, "-o", str(scratch / "program")])
            if done.returncode:
                raise diagnostics.compile_error(done.stderr)
            return scratch / "program"

        try:
            path = cached(f"{self._name('program', str(Path.cwd()), *units)}.exe", build, core)
        except OSError as error:
            raise HFusionError(f"cannot build the program: {error}") from None
        return Executable(path, core, self.target)

    def _object(self, unit: str, core: Path) -> Path:
        def build(scratch: Path) -> Path:
            file, output = scratch / "unit.ii", scratch / "unit.o"
            prelude = json.dumps(str(self._precompiled()), ensure_ascii=False)
            text = unit.replace(f'"<model>/{_PRELUDE}.gch"', prelude, 1)
            while True:
                _write(file, source.as_cpp(text))
                done = execute([*self._command(), "-w", "-c", str(file), "-o", str(output)])
                if not done.returncode:
                    return output
                if text == (text := _as_cann_takes_it(text, done.stderr)):
                    raise diagnostics.compile_error(done.stderr)

        return cached(f"{self._name('unit', str(Path.cwd()), unit)}.o", build, core)


def _as_cann_takes_it(text: str, errors: str) -> str:
    """Mends what g++ has refused, and CANN's compiler would not."""
    # It finds `Name<T>(tensor)` in the tensor's namespace. C++17 does once any template has that
    # name.
    for name in sorted(set(re.findall(r"'(\w+)' was not declared.* mean 'AscendC::\1'", errors))):
        if (template := f"template <typename> void {name}(struct NpuModelNever*);") not in text:
            text = source.with_declarations(text, template)
    return source.without_assertions(text, diagnostics.error_lines(errors))


def _write(file: Path, text: str) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8", errors="surrogateescape")


def _require_readable(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(4)
    except OSError as error:
        raise HFusionError(f"cannot read {path}: {error.strerror}") from None
    if 0 in start or start[:2] in (b"\xff\xfe", b"\xfe\xff"):
        message = f"{path} is UTF-16 or binary, which no C++ compiler reads"
        raise HFusionError(message, hint="save it as UTF-8")
