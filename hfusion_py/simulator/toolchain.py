"""Builds C++ against the model with the system's compiler, caches the result and runs it."""

import atexit
import ctypes
import hashlib
import json
import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from numpy.typing import NDArray

from hfusion_py.errors import HFusionError
from hfusion_py.simulator.profile import Profile, Site, at_site
from hfusion_py.simulator.timing import TIMINGS

INCLUDE_DIR = Path(__file__).with_name("include")

_NPU_ARCH = {"ascend910b": 2201, "ascend910_93": 2201, "ascend950": 3510, "ascend310p": 2002}
_COMMON_FLAGS = ("-std=c++17", "-fPIC", "-ffp-contract=off", "-fvisibility=hidden", "-pipe")
_CORE_FLAGS = ("-O2", "-fno-math-errno", "-pthread")
_CORE_SOURCES = {"core.cpp": '#include "core/core.h"\n#include "core/scalar_checks.h"\n'}
_KERNEL_FLAGS = (
    "-O0",
    # A fault is thrown and caught in the core; it only has to pass through the kernel's frames.
    "-fno-exceptions",
    "-funwind-tables",
    "-Werror=return-type",
    "-Werror=narrowing",
    # Reported to core/scalar_checks.h, so that a division by zero cannot end the process.
    "-fsanitize=integer-divide-by-zero,signed-integer-overflow,shift-exponent,float-cast-overflow",
)
_INSTALL_HINT = (
    "install g++ or clang++ (Debian, Ubuntu: `apt install g++`; Fedora, openEuler: "
    "`dnf install gcc-c++`; macOS: `xcode-select --install`), or set CXX to a C++17 compiler"
)
_DIAGNOSTIC_LINES = 30


class Counters(NamedTuple):
    """What one call did, over all its launches and cores."""

    launches: int
    bytes_read: int
    bytes_written: int
    scalar_accesses: int
    ub_bytes: int
    """The most that any core allocated."""


class _Buffer(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("bytes", ctypes.c_uint64), ("writable", ctypes.c_bool))


class _Exchange(ctypes.Structure):
    """`npu_model::Exchange` of core/interface.h."""

    _fields_ = (
        ("buffers", ctypes.POINTER(_Buffer)),
        ("buffer_count", ctypes.c_uint64),
        ("integers", ctypes.POINTER(ctypes.c_int64)),
        ("integer_count", ctypes.c_uint64),
        *((name, ctypes.c_uint64) for name in Counters._fields),
        ("timing", ctypes.POINTER(ctypes.c_double)),
        ("profile", ctypes.c_char_p),
        ("fault", ctypes.c_char * 1024),
    )


class Library:
    """Built kernels with their harness. Calls share no state, and may run on several threads."""

    def __init__(self, handle: ctypes.CDLL, target: str) -> None:
        self._handle, self._target = handle, target

    def call(
        self, entry: str, buffers: Sequence[NDArray[Any]] = (), integers: Sequence[int] = ()
    ) -> Counters:
        """Runs `MODEL_ENTRY(entry)` of model_harness.h. The buffers are written in place."""
        exchange = self._run(entry, buffers, integers, ())
        return Counters(*(getattr(exchange, name) for name in Counters._fields))

    def profile(
        self,
        entry: str,
        buffers: Sequence[NDArray[Any]] = (),
        integers: Sequence[int] = (),
        name: Callable[[Site], tuple[str, str]] = at_site,
    ) -> Profile:
        """As `call`, counting every call of the kernels."""
        exchange = self._run(entry, buffers, integers, TIMINGS[self._target])
        return Profile.read(exchange.profile, self._target, name)

    def _run(
        self,
        entry: str,
        buffers: Sequence[NDArray[Any]],
        integers: Sequence[int],
        timing: Sequence[float],
    ) -> _Exchange:
        try:
            function = self._handle[f"npu_model_entry_{entry}"]
        except AttributeError:
            raise HFusionError(f"the harness has no MODEL_ENTRY({entry})") from None
        if not all(array.flags.c_contiguous and array.flags.aligned for array in buffers):
            raise HFusionError("the Ascend C model takes only aligned, C-contiguous arrays")
        described = [_Buffer(a.ctypes.data, a.nbytes, a.flags.writeable) for a in buffers]
        exchange = _Exchange(
            (_Buffer * len(buffers))(*described),
            len(buffers),
            (ctypes.c_int64 * len(integers))(*integers),
            len(integers),
            timing=(ctypes.c_double * len(timing))(*timing) if timing else None,
        )
        if function(ctypes.byref(exchange)):
            fault = exchange.fault.decode(errors="replace")
            raise HFusionError(f"the Ascend C model stopped: {fault}")
        return exchange


def build(sources: Mapping[str, str], main: str, target: str) -> Library:
    """Compiles the file named `main`, one of `sources` (relative path: text), for `target`.

    The folder of every source is on the include path, and so is the model.
    """
    if target not in _NPU_ARCH:
        known = ", ".join(_NPU_ARCH)
        raise HFusionError(f"the Ascend C model has no target '{target}'", hint=f"use {known}")
    if main not in sources:
        raise HFusionError(f"the main file '{main}' is not among the sources")
    for path in map(PurePosixPath, sources):
        if path.is_absolute() or ".." in path.parts or not path.name:
            raise HFusionError(f"the source name '{path}' is not a path inside the project")
    compiler = _find_compiler()
    core, _ = _Unit(compiler, _CORE_SOURCES, "core.cpp", _CORE_FLAGS).load()
    flags = (*_KERNEL_FLAGS, f"-D__NPU_ARCH__={_NPU_ARCH[target]}")
    return Library(_Unit(compiler, sources, main, flags, core).load()[1], target)


class _Unit(NamedTuple):
    """One translation unit, which becomes one shared library."""

    compiler: tuple[str, ...]
    sources: Mapping[str, str]
    main: str
    flags: tuple[str, ...]
    core: Path | None = None

    def load(self) -> tuple[Path, ctypes.CDLL]:
        """Takes no lock, which a fork could leave held: builders that race each make the same."""
        identity = (_fingerprint(self.compiler), sorted(self.sources.items()), self.main)
        key = json.dumps([identity, _COMMON_FLAGS, self.flags, self.core and self.core.name])
        name = f"{'kernel' if self.core else 'core'}-{_digest(key.encode())[:32]}.so"
        for folder in _cache_folders():
            path = folder / name
            # Loading a library that has been cut short would end the process.
            with suppress(OSError):
                if path.with_suffix(".sha256").read_bytes() == _digest(path.read_bytes()).encode():
                    return path, ctypes.CDLL(str(path))
            if os.access(folder, os.W_OK):
                break
        try:
            self._build(path)
            return path, ctypes.CDLL(str(path))
        except OSError as error:
            raise HFusionError(f"cannot build or load the Ascend C model: {error}") from None

    def _build(self, path: Path) -> None:
        # No TemporaryDirectory, which a forked child would remove as it exits.
        scratch = Path(tempfile.mkdtemp(dir=path.parent, prefix="build-"))
        try:
            root = scratch / "sources"
            for name, text in self.sources.items():
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                (root / name).write_text(text, encoding="utf-8")
            folders = sorted({".", *(str(PurePosixPath(name).parent) for name in self.sources)})
            includes = [f"-I{INCLUDE_DIR}", *(f"-iquote./{folder}" for folder in folders)]
            flags = [*_COMMON_FLAGS, *self.flags, "-DNPU_MODEL_SEPARATE_CORE", *includes]
            self._run([*flags, "-c", "-xc++", f"./{self.main}", "-o", "../unit.o"], root)
            self._run(["-shared", "../unit.o", *self._link_flags(path), "-o", "../unit.so"], root)
            (scratch / "unit.sha256").write_text(_digest((scratch / "unit.so").read_bytes()))
            # A rename is atomic: other processes see a whole file or none.
            for suffix in ".so", ".sha256":
                (scratch / f"unit{suffix}").replace(path.with_suffix(suffix))
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _link_flags(self, path: Path) -> list[str]:
        """A kernel finds the core, which is loaded first, by name: the cache may be moved."""
        if sys.platform == "darwin":
            name = f"-Wl,-install_name,@loader_path/{path.name}"
            return [str(self.core) if self.core else name]
        # The core brings the C++ runtime along, and reading it again would double the link time.
        return (
            [str(self.core), "-nodefaultlibs"]
            if self.core
            else [f"-Wl,-soname,{path.name}", "-pthread"]
        )

    def _run(self, arguments: Sequence[str], folder: Path) -> None:
        done = _execute([*self.compiler, *arguments], folder)
        if done.returncode:
            diagnostics = "\n".join(done.stderr.splitlines()[:_DIAGNOSTIC_LINES])
            raise HFusionError(
                f"{self.compiler[0]} could not build {self.main}:\n{diagnostics}",
                hint=None if self.core else _INSTALL_HINT,
            )


def _execute(command: Sequence[str], folder: Path | None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except OSError as error:
        raise HFusionError(f"cannot run {command[0]}: {error}", hint=_INSTALL_HINT) from None


def _find_compiler() -> tuple[str, ...]:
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


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


@cache
def _fingerprint(compiler: tuple[str, ...]) -> str:
    """Everything but its own sources that a library depends on."""
    version = _execute([*compiler, "--version"], None).stdout
    headers = [header.read_bytes() for header in sorted(INCLUDE_DIR.rglob("*.h"))]
    return _digest(b"".join([repr((compiler, version, platform.machine())).encode(), *headers]))


def _cache_folders() -> Iterator[Path]:
    """The user's cache, and then a folder that can surely be written."""
    usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
    with suppress(OSError, RuntimeError):  # RuntimeError: there is no home directory.
        root = os.environ.get("HFUSION_CACHE_DIR") or Path(
            os.environ.get("XDG_CACHE_HOME") or Path.home() / usual, "hfusion-py"
        )
        folder = Path(root, "ascendc").absolute()
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    yield _private_folder()


@cache
def _private_folder() -> Path:
    """Lasts as long as the process: a fixed name in /tmp would load what other users put there."""
    folder, owner = tempfile.mkdtemp(prefix="hfusion-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(folder, True) if os.getpid() == owner else None)
    return Path(folder)
