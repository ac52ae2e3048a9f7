"""The system's C++ compiler, and the model's core as it builds it."""

import ctypes
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from hfusion_py.cache import cached, digest
from hfusion_py.errors import HFusionError

INCLUDE_DIR = Path(__file__).with_name("include")
COMMON_FLAGS = (
    *("-std=c++17", "-fPIC", "-ffp-contract=off", "-fvisibility=hidden", "-pipe"),
    "-DNPU_MODEL_SEPARATE_CORE",
)
SCALAR_CHECKS = (
    "-fsanitize=integer-divide-by-zero,signed-integer-overflow,shift-exponent,float-cast-overflow"
)
"""Reported to core/scalar_checks.h, so that a division by zero cannot end the process."""

NPU_ARCH = {"ascend910b": 2201, "ascend910_93": 2201, "ascend950": 3510, "ascend310p": 2002}
_CORE_FLAGS = ("-O2", "-fno-math-errno", "-pthread")
_CORE_SOURCES = {"core.cpp": '#include "core/core.h"\n#include "core/scalar_checks.h"\n'}
_INSTALL_HINT = (
    "install g++ or clang++ (Debian, Ubuntu: `apt install g++`; Fedora, openEuler: "
    "`dnf install gcc-c++`; macOS: `xcode-select --install`), or set CXX to a C++17 compiler"
)
_DIAGNOSTIC_LINES = 30


def arch_of(target: str) -> int:
    if target not in NPU_ARCH:
        known = ", ".join(NPU_ARCH)
        raise HFusionError(f"the Ascend C model has no target '{target}'", hint=f"use {known}")
    return NPU_ARCH[target]


def core_unit(compiler: tuple[str, ...]) -> "Unit":
    return Unit(compiler, _CORE_SOURCES, "core.cpp", _CORE_FLAGS)


class Unit(NamedTuple):
    """One translation unit, which becomes one shared library."""

    compiler: tuple[str, ...]
    sources: Mapping[str, str]
    main: str
    flags: tuple[str, ...]
    core: Path | None = None

    def load(self) -> tuple[Path, ctypes.CDLL]:
        headers = ("*.h", "api/*.h") if self.core else ("core/*.h",)
        identity = (fingerprint(self.compiler, headers), sorted(self.sources.items()), self.main)
        key = json.dumps([identity, COMMON_FLAGS, self.flags, self.core and self.core.name])
        name = f"{'kernel' if self.core else 'core'}-{digest(key.encode())[:32]}.so"
        try:
            path = cached(name, lambda scratch: self._build(scratch, name), self.core)
            return path, ctypes.CDLL(str(path))
        except OSError as error:
            raise HFusionError(f"cannot build or load the Ascend C model: {error}") from None

    def _build(self, scratch: Path, name: str) -> Path:
        root = scratch / "sources"
        for source, text in self.sources.items():
            (root / source).parent.mkdir(parents=True, exist_ok=True)
            (root / source).write_text(text, encoding="utf-8")
        folders = sorted({".", *(str(PurePosixPath(source).parent) for source in self.sources)})
        includes = [f"-I{INCLUDE_DIR}", *(f"-iquote./{folder}" for folder in folders)]
        flags = [*COMMON_FLAGS, *self.flags, *includes]
        self._run([*flags, "-c", "-xc++", f"./{self.main}", "-o", "../unit.o"], root)
        self._run(["-shared", "../unit.o", *self._link_flags(name), "-o", "../unit.so"], root)
        return scratch / "unit.so"

    def _link_flags(self, name: str) -> list[str]:
        """A kernel finds the core, which is loaded first, by name: the cache may be moved."""
        if sys.platform == "darwin":
            return [str(self.core) if self.core else f"-Wl,-install_name,@loader_path/{name}"]
        # The core brings the C++ runtime along, and reading it again would double the link time.
        return (
            [str(self.core), "-nodefaultlibs"] if self.core else [f"-Wl,-soname,{name}", "-pthread"]
        )

    def _run(self, arguments: Sequence[str], folder: Path) -> None:
        done = execute([*self.compiler, *arguments], folder)
        if done.returncode:
            diagnostics = "\n".join(done.stderr.splitlines()[:_DIAGNOSTIC_LINES])
            raise HFusionError(
                f"{self.compiler[0]} could not build {self.main}:\n{diagnostics}",
                hint=None if self.core else _INSTALL_HINT,
            )


def execute(command: Sequence[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command,
            cwd=folder,
            env={**os.environ, "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
        )
    except OSError as error:
        raise HFusionError(f"cannot run {command[0]}: {error}", hint=_INSTALL_HINT) from None


def find_compiler() -> tuple[str, ...]:
    setting = os.environ.get("CXX", "")
    chosen = [setting]  # A path may hold spaces and quotes.
    if not shutil.which(setting):
        with suppress(ValueError):
            chosen = shlex.split(setting)
    for program, *options in [chosen] if chosen else [["c++"], ["g++"], ["clang++"]]:
        if found := shutil.which(program):
            return (str(Path(found).absolute()), *options)
    problem = f"CXX names '{chosen[0]}', which was not found" if chosen else "none was found"
    raise HFusionError(f"running Ascend C needs a C++ compiler, and {problem}", hint=_INSTALL_HINT)


@cache
def fingerprint(compiler: tuple[str, ...], patterns: tuple[str, ...]) -> str:
    """Of the compiler, and of the model's headers that match the patterns."""
    version = execute([*compiler, "--version"]).stdout
    headers = [path.read_bytes() for one in patterns for path in sorted(INCLUDE_DIR.glob(one))]
    return digest(b"".join([repr((compiler, version, platform.machine())).encode(), *headers]))
