"""Writes files whole or not at all."""

import json
import os
import shutil
from collections.abc import Callable, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import IO

from hfusion_py.cli.terminal import Terminal
from hfusion_py.errors import HFusionError

Writer = Callable[[IO[bytes]], object]

_LEDGER = ".hfusion-emit.json"
"""The digest of each file that `emit` wrote in a directory."""


def write_text(text: str, path: str | None, terminal: Terminal) -> None:
    if path in (None, "-"):
        terminal.print(text, end="")
    else:
        write_files({Path(path): _writer(text.encode("utf-8", "backslashreplace"))})


def write_files(writers: Mapping[Path, Writer], *, make_folders: bool = False) -> None:
    """Each file is written beside its place, and none takes it until all are complete."""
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
        with path.open("ab") as file:  # Refuses a folder or a read-only file, and changes nothing.
            if not path.is_file() or path.absolute().is_relative_to("/dev"):
                write(file)  # A device or a pipe cannot be replaced.
                return
    final = Path(os.path.realpath(path))
    temporary = final.with_name(f".hfusion-{os.urandom(6).hex()}.tmp")
    with temporary.open("xb") as file:
        staged[temporary] = final
        write(file)
    if final.exists():
        shutil.copymode(final, temporary)


def write_folder(folder: Path, files: Mapping[str, str]) -> None:
    """Replaces a file only if it is just as an earlier call left it."""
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
    writers = {folder / name: _writer(data) for name, data in changed.items()}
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


def _writer(data: bytes) -> Writer:
    return lambda file: file.write(data)
