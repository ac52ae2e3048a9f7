"""The errors and warnings that users see."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import NamedTuple


class Location(NamedTuple):
    """A place in the user's source. Lines and columns count from 1."""

    file: str
    line: int
    column: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column}"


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


def did_you_mean(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """A hint naming the known word nearest to `name`, if one is near."""
    nearest = get_close_matches(name[:100], list(known), n=1, cutoff=cutoff)
    return f"did you mean '{nearest[0]}'?" if nearest else None
