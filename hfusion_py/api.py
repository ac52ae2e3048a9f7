"""The public functions."""

from os import PathLike
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp

from hfusion_py.dialect.source import decode_source
from hfusion_py.dialect.text import parse_module, print_module


def parse(text: str, *, filename: str = "<string>") -> ModuleOp:
    return parse_module(text, filename)


def load(path: str | PathLike[str]) -> ModuleOp:
    return parse(decode_source(Path(path).read_bytes(), str(path)), filename=str(path))


def to_text(module: ModuleOp, *, generic: bool = False) -> str:
    return print_module(module, generic=generic)
