"""The errors and warnings that users see."""

import codecs
import sys
import unicodedata
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from traceback import walk_stack
from typing import NamedTuple

_LIBRARIES = (__package__, "xdsl", "contextlib")
"""What the stack passes through on the way from a public function to a warning."""
# UTF-32 comes first: its little-endian mark starts with UTF-16's.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


class Location(NamedTuple):
    """A place in the user's source. Lines and columns count from 1."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{printable(self.file)}:{self.line}:{self.column}"


class _Diagnostic(Exception):
    severity: str

    def __init__(
        self, message: str, location: Location | None = None, hint: str | None = None
    ) -> None:
        super().__init__(message, location, hint)
        self.message = message
        self.location = location
        self.hint = hint

    @property
    def headline(self) -> str:
        place = f"{self.location}: " if self.location else ""
        return f"{place}{self.severity}: {self.message}"

    def __str__(self) -> str:
        return f"{self.headline}\nhint: {self.hint}" if self.hint else self.headline


class HFusionError(_Diagnostic):
    """The base of every error: what is wrong, where, and (`hint`) how to put it right."""

    severity = "error"


class HFusionWarning(_Diagnostic, UserWarning):
    """The program compiles, but may not do what its author meant."""

    severity = "warning"


def warn_at(location: Location | None, message: str, hint: str | None = None) -> None:
    """Python is told of the line that called into this package, which is the user's."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in walk_stack(sys._getframe()))
    inside = [name.partition(".")[0] in _LIBRARIES for name in modules]
    level = inside.index(False) + 1 if False in inside else 1
    warnings.warn(HFusionWarning(message, location, hint), stacklevel=level)


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """A hint naming the known word nearest to `name`, if one is near."""
    nearest = get_close_matches(name[:100], list(known), n=1, cutoff=cutoff)
    return f"did you mean '{nearest[0]}'?" if nearest else None


def printable(text: str) -> str:
    """A file's control characters must not reach the terminal."""
    return "".join("?" if unicodedata.category(c) in ("Cc", "Cs") else c for c in text)


def decode_text(data: bytes) -> str:
    """A source file, however an editor saved it, as a message can show it."""
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if data.startswith(mark):
            return data.decode(encoding, "replace")
    if data[:2].count(0) == 1:  # Source starts with ASCII, half of which is zero in UTF-16
        return data.decode("utf-16-be" if data[0] == 0 else "utf-16-le", "replace")
    for encoding in ("utf-8", "gb18030"):
        try:
            return data.decode(encoding)
        except UnicodeDecodeError:
            continue
    return data.decode("utf-8", "replace")  # comments in some other encoding do no harm
