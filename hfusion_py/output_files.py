"""Writes files atomically, and never over one that the user has edited."""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import IO

from hfusion_py.errors import HFusionError

Writer = Callable[[IO[bytes]], object]

_LEDGER = ".hfusion-emit.json"
"""The digest of each file that `emit` wrote in a directory."""


def write_files(writers: Mapping[Path, Writer], *, make_folders: bool = False) -> None:
    """Writes every file under a temporary name, and renames them only once all are complete."""
    staged: dict[Path, Path] = {}
    made: list[Path] = []
    path = Path()
    try:
        for path, write in writers.items():
            for folder in reversed(path.parents) if make_folders else ():
                if not folder.is_dir():
                    folder.mkdir()
                    made.append(folder)
            _stage(path, write, staged)
        for temporary, path in staged.items():
            temporary.replace(path)
    except BaseException as error:
        for temporary in staged:
            with suppress(OSError):
                temporary.unlink()
        for folder in reversed(made):
            with suppress(OSError):
                folder.rmdir()
        if isinstance(error, OSError) and not isinstance(error, BrokenPipeError):
            raise HFusionError(f"cannot write {path}: {error.strerror or error}") from None
        raise


def _stage(path: Path, write: Writer, staged: dict[Path, Path]) -> None:
    if path.exists():
        # Opening changes nothing yet, and refuses a folder or a read-only file.
        descriptor = _descriptor_named(path)
        with path.open("ab") if descriptor is None else os.fdopen(os.dup(descriptor), "wb") as file:
            if descriptor is not None or not path.is_file():
                write(file)  # An open stream, a device or a pipe cannot be replaced.
                return
    final = Path(os.path.realpath(path))
    temporary = final.with_name(f".hfusion-{os.urandom(6).hex()}.tmp")
    with temporary.open("xb") as file:
        staged[temporary] = final
        write(file)
    if final.exists():
        shutil.copymode(final, temporary)


def _descriptor_named(path: Path) -> int | None:
    """The open file descriptor that a path such as /dev/stdout or /dev/fd/3 stands for."""
    folder = path.parent.resolve()
    if folder == Path("/dev/fd").resolve() and path.name.isdecimal():
        return int(path.name)
    return _descriptor_named(folder / path.readlink()) if path.is_symlink() else None


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Writes `files` into `folder`. It overwrites only what it wrote itself and nobody edited."""
    contents = {name: text.encode() for name, text in files.items()}
    try:
        if folder.exists() and not folder.is_dir():
            raise HFusionError(f"cannot write into {folder}: it is not a directory")
        ledger = _read_ledger(folder / _LEDGER)
        changed = {
            name: data
            for name, data in contents.items()
            if _must_write(folder / name, data, ledger.get(name))
        }
    except OSError as error:
        raise HFusionError(f"cannot read {error.filename}: {error.strerror}") from None
    ledger.update({name: _digest(data) for name, data in changed.items()})
    if changed:
        changed[_LEDGER] = json.dumps(ledger, indent=2, sort_keys=True).encode() + b"\n"
    writers = {folder / name: writer_of(data) for name, data in changed.items()}
    write_files(writers, make_folders=True)


def _must_write(path: Path, data: bytes, written: str | None) -> bool:
    if not os.path.lexists(path):
        return True
    present = path.read_bytes() if path.is_file() else None
    if present == data:
        return False
    if present is None or path.is_symlink() or _digest(present) != written:
        why = "has been changed since emit wrote it" if written else "was not written by emit"
        hint = "move or delete it, or choose another directory; nothing has been written"
        raise HFusionError(f"will not overwrite {path}, which {why}", hint=hint)
    return True


def _read_ledger(path: Path) -> dict[str, str]:
    if not os.path.lexists(path):
        return {}
    with suppress(ValueError, RecursionError):
        if path.is_file() and isinstance(ledger := json.loads(path.read_bytes()), dict):
            return ledger
    raise HFusionError(f"{path} is not the record that emit keeps", hint="move or delete it")


def _digest(data: bytes) -> str:
    return sha256(data).hexdigest()


def writer_of(data: bytes) -> Writer:
    return lambda file: file.write(data)
