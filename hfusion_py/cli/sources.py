"""The program that a command is given: a file, standard input or a formula."""

import os
import sys
from argparse import Namespace
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.cli.command_line import blaming_usage
from hfusion_py.cli.terminal import Terminal
from hfusion_py.dialect.asm import parse_module
from hfusion_py.dialect.asm.source import decode_source
from hfusion_py.dialect.limits import MAX_SOURCE_BYTES
from hfusion_py.errors import HFusionError, did_you_mean
from hfusion_py.targets import target_named

_FORMULA, _STDIN = "<formula>", "<stdin>"


def load_module(options: Namespace, terminal: Terminal) -> ModuleOp:
    text, name = read_source(options, terminal)
    with terminal.progress("parsing"):
        return parse_source(options, text, name)


def check_target(options: Namespace) -> None:
    if options.target is not None:
        with blaming_usage():
            target_named(options.target)


def read_source(options: Namespace, terminal: Terminal) -> tuple[str, str]:
    """The text, and its name in messages."""
    check_target(options)
    if options.formula is not None:
        text, name = options.formula, _FORMULA
    else:
        path = None if options.file in (None, "-") else options.file
        name = _STDIN if path is None else os.fsencode(path).decode("utf-8", "replace")
        text = decode_source(_read(path, terminal), name)
    terminal.sources[name] = text
    return text, name


def parse_source(options: Namespace, text: str, name: str, first_line: int = 1) -> ModuleOp:
    if options.formula is not None:
        from hfusion_py.frontend.formula.interpreter import formula_module

        return formula_module(text, options.arguments, name)
    unregistered = getattr(options, "allow_unregistered_dialect", False)
    return parse_module(text, name, allow_unregistered=unregistered, first_line=first_line)


def unreadable(path: str, error: OSError) -> HFusionError:
    hint = None
    if isinstance(error, FileNotFoundError) and Path(path).parent.is_dir():
        near = [str(other) for other in Path(path).parent.glob(f"*{Path(path).suffix}")]
        hint = did_you_mean(path, near[:1000], cutoff=0.85)
    return HFusionError(f"cannot read {path}: {error.strerror}", hint=hint)


def _read(path: str | None, terminal: Terminal) -> bytes:
    try:
        if path is not None:
            with Path(path).open("rb") as file:
                return file.read(MAX_SOURCE_BYTES + 1)
        if sys.stdin is None:
            raise HFusionError("standard input is closed")
        if sys.stdin.isatty():
            terminal.note("reading MLIR from the terminal: Ctrl-D ends it, and --help may help")
        return sys.stdin.buffer.read(MAX_SOURCE_BYTES + 1)
    except OSError as error:
        raise unreadable(_STDIN if path is None else path, error) from None
