"""Built files by name, in a folder of bounded size."""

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
from pathlib import Path

from hfusion_py.errors import HFusionError

_DEFAULT_MEGABYTES = 512
_ABANDONED_SECONDS = 24 * 3600


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def cached(name: str, make: Callable[[Path], Path], needs: Path | None = None) -> Path:
    """The file of this name. If there is none, `make` builds it in the empty folder it is given.

    `needs` is a cached file that must outlast it. This takes no lock, which a fork could leave
    held: builders that race each make the same.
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
    _trim(folder, {path, needs})
    return path


def _trim(folder: Path, kept: set[Path | None]) -> None:
    """Removes what has gone unused the longest, and what killed builds have left."""
    setting = os.environ.get("HFUSION_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not setting.isdecimal():
        raise HFusionError(f"HFUSION_CACHE_MB must be a whole number, not '{setting}'")
    files, abandoned = [], time.time() - _ABANDONED_SECONDS
    for entry in os.scandir(folder):
        with suppress(OSError):  # Another process may be trimming too.
            if entry.name.endswith((".so", ".exe", ".o", ".gch")):
                files.append((entry.stat().st_mtime, entry.stat().st_size, Path(entry)))
            elif entry.name.startswith("build-") and entry.stat().st_mtime < abandoned:
                shutil.rmtree(entry)
    excess = sum(size for _, size, _ in files) - (int(setting) << 20)
    for _, size, path in sorted(files):
        if excess > 0 and path not in kept:
            excess -= size
            with suppress(OSError):
                path.with_suffix(".sha256").unlink(missing_ok=True)
                path.unlink()


def _folders() -> Iterator[Path]:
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
