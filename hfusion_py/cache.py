"""The disk cache: what has been built, by name, in a folder of bounded size.

The model's C++ builds are files that are loaded or run (`cached`). Lowered modules and native
code are bytes (`load` and `store`). Every entry has a checksum, and nothing here takes a lock,
which a fork could leave held: writers that race each make the same, and rename it into place.
"""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from hfusion_py.errors import HFusionError

_DEFAULT_MEGABYTES = 512
_ABANDONED_SECONDS = 24 * 3600
_BUILDS, _ENTRIES = "ascendc", "native"
_DISK_BLOCK = 4096
_TRIMS = 128
"""About how often `store` lists the folder while it writes as much as the cache holds."""


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def cached(name: str, make: Callable[[Path], Path], needs: Path | None = None) -> Path:
    """The file of this name. If there is none, `make` builds it in the empty folder it is given.

    `needs` is a cached file that must outlast it.
    """
    for folder in _folders():
        path = folder / name
        # Loading a library that has been cut short would end the process.
        with suppress(OSError):
            if path.with_suffix(".sha256").read_bytes() == digest(path.read_bytes()).encode():
                with suppress(OSError):
                    os.utime(path)
                return path
        if os.access(folder, os.W_OK):
            break
    # No TemporaryDirectory, which a forked child would remove as it exits.
    scratch = Path(tempfile.mkdtemp(dir=folder, prefix="build-"))
    try:
        built = make(scratch)
        (scratch / "sum").write_text(digest(built.read_bytes()))
        # A rename is atomic: other processes see a whole file or none.
        built.replace(path)
        (scratch / "sum").replace(path.with_suffix(".sha256"))
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    _trim(folder.parent, _limit(), {path, needs})
    return path


def key_of(facts: object, *data: bytes) -> str:
    """Names what this installation makes of `data`, given `facts`, whose repr must be stable."""
    return digest(repr((_installation(), facts, *map(digest, data))).encode())


def load(key: str) -> bytes | None:
    """What was stored under this key, unless it is gone or damaged."""
    with suppress(OSError, RuntimeError):
        path = _root() / _ENTRIES / f"{key}.entry"
        whole = path.read_bytes()
        if whole.startswith(_checksum(key, data := whole[len(key) :])):
            with suppress(OSError):
                os.utime(path)
            return data
    return None


def store(key: str, data: bytes) -> None:
    """Does nothing if the cache is full or cannot be written."""
    limit, size = _limit(), max(len(data), _DISK_BLOCK)
    if size > limit // 8:
        return
    with suppress(OSError, RuntimeError):
        folder = _root() / _ENTRIES
        if not folder.is_dir():
            folder.mkdir(0o700, parents=True, exist_ok=True)
        scratch = folder / f"build-{os.urandom(8).hex()}"
        try:
            scratch.write_bytes(_checksum(key, data) + data)
            scratch.replace(folder / f"{key}.entry")
        except BaseException:
            scratch.unlink(missing_ok=True)
            raise
        # Listing a full cache takes longer than a compile. So only a random few do, and leave room.
        if int(key[:12], 16) % limit < _TRIMS * size:
            _trim(folder.parent, limit - limit // 8, set())


def _checksum(key: str, data: bytes) -> bytes:
    return digest(key.encode() + data).encode()


@cache
def _installation() -> str:
    """Differs once a file of this package, Python or a library that it needs has been replaced."""
    specs = map(find_spec, ("xdsl", "numpy", "ml_dtypes", "llvmlite"))
    files = [Path(spec.origin) for spec in specs if spec and spec.origin]
    files = [file for file in (Path(sys.executable), *files) if file.exists()]
    for folder, folders, names in os.walk(Path(__file__).parent):
        folders[:] = sorted(set(folders) - {"__pycache__", "simulator"})
        files += [Path(folder, name) for name in sorted(names) if name.endswith(".py")]
    stamps = [(str(file), (status := file.stat()).st_size, status.st_mtime_ns) for file in files]
    return digest(repr((sys.version, stamps)).encode())


def _limit() -> int:
    setting = os.environ.get("HFUSION_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise HFusionError(f"HFUSION_CACHE_MB must be a whole number, not '{setting}'")
    return int(setting) << 20


def _trim(root: Path, limit: int, kept: set[Path | None]) -> None:
    """Removes what has gone unused the longest, and what killed writers have left."""
    files, abandoned = [], time.time() - _ABANDONED_SECONDS
    for path in (*root.glob(f"{_BUILDS}/*"), *root.glob(f"{_ENTRIES}/*")):
        with suppress(OSError):  # Another process may be trimming too.
            status = path.stat()
            if path.suffix in (".so", ".exe", ".o", ".gch", ".entry"):
                files.append((status.st_mtime, max(status.st_size, _DISK_BLOCK), path))
            elif path.name.startswith("build-") and status.st_mtime < abandoned:
                (shutil.rmtree if path.is_dir() else Path.unlink)(path)
    excess = sum(size for _, size, _ in files) - limit
    for _, size, path in sorted(files):
        if excess > 0 and path not in kept:
            excess -= size
            with suppress(OSError):
                path.with_suffix(".sha256").unlink(missing_ok=True)
                path.unlink()


def _root() -> Path:
    """Raises RuntimeError if there is no home directory."""
    usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
    root = os.environ.get("HFUSION_CACHE_DIR") or Path(
        os.environ.get("XDG_CACHE_HOME") or Path.home() / usual, "hfusion-py"
    )
    return Path(root).absolute()


def _folders() -> Iterator[Path]:
    """The user's folder of builds, and then one that can surely be written."""
    with suppress(OSError, RuntimeError):
        (folder := _root() / _BUILDS).mkdir(parents=True, exist_ok=True)
        yield folder
    yield _private_folder()


@cache
def _private_folder() -> Path:
    """Lasts as long as the process: a fixed name in /tmp would load what other users put there."""
    root, owner = tempfile.mkdtemp(prefix="hfusion-"), os.getpid()
    atexit.register(lambda: shutil.rmtree(root, True) if os.getpid() == owner else None)
    (folder := Path(root, _BUILDS)).mkdir()
    return folder
