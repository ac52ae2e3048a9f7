"""Writes a command's output, and never over one of its inputs."""

import os
import stat
import sys
from argparse import Namespace
from contextlib import suppress
from pathlib import Path

from hfusion_py.cli.command_line import UsageError
from hfusion_py.cli.terminal import Terminal
from hfusion_py.output_files import write_files, writer_of


def check_output_is_no_input(options: Namespace) -> None:
    """Refuses an `-o` that names a file which the command reads, under any name or link."""
    output = getattr(options, "output", None)
    if output in (None, "-") or (written := _regular_file(output)) is None:
        return
    words = getattr(options, "inputs", [])
    inputs = {path: path for word in words for path in (word, word.partition("=")[2])}
    if options.file not in (None, "-"):
        inputs[options.file] = options.file
    elif options.formula is None and sys.stdin:
        with suppress(OSError):  # The stream may have no descriptor.
            inputs["on standard input"] = sys.stdin.fileno()
    for name, path in inputs.items():
        if _regular_file(path) == written:
            message = f"-o {output} would overwrite the input {name}"
            raise UsageError(message, hint="choose another name for the output")


def _regular_file(path: str | int) -> tuple[int, int] | None:
    """The device and inode of a regular file. None for a pipe, a device or a missing file."""
    with suppress(OSError, ValueError):
        # `f.mlir/` and `missing/../f.mlir` do not exist, but are written as `f.mlir`.
        status = os.fstat(path) if isinstance(path, int) else Path(os.path.realpath(path)).stat()
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None


def write_text(text: str, path: str | None, terminal: Terminal) -> None:
    if path in (None, "-"):
        terminal.print(text, end="")
    else:
        write_files({Path(path): writer_of(text.encode("utf-8", "backslashreplace"))})
