"""What the user sees: results on standard output; diagnostics and progress on standard error."""

import os
import unicodedata
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path

from hfusion_py.errors import HFusionError, HFusionWarning, Location, printable
from hfusion_py.progress import Progress

_STYLES = {"error": "1;31", "warning": "1;35", "hint": "1;36", "caret": "1;32", "bold": "1"}
_BEFORE, _AFTER = 70, 50
"""How much of a long line is shown on either side of the caret."""
_LONGEST_MESSAGE = 1000


class Terminal:
    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        """The text of each file that has been read, by the name that locations give it."""
        self.reader: Callable[[Path], str] | None = None
        """Reads any other file that a location names, such as a header."""
        self._lines: dict[str, list[str]] = {}
        self._warned: set[str] = set()
        self._progress = Progress()
        self._has_colour = self._progress.is_live and not os.getenv("NO_COLOR")

    def print(self, text: str, end: str = "\n") -> None:
        try:
            print(text, end=end, flush=True)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise HFusionError(f"cannot write to standard output: {error.strerror}") from None

    def note(self, text: str, end: str = "\n") -> None:
        self._progress.write(text + end)

    def report(self, diagnostic: object) -> None:
        if not isinstance(diagnostic, HFusionError | HFusionWarning):
            return
        if isinstance(diagnostic, HFusionWarning):  # --check may compile the same op again.
            if diagnostic.headline in self._warned:
                return
            self._warned.add(diagnostic.headline)
        place, severity = diagnostic.location, diagnostic.severity
        lines = [
            (self._styled("bold", f"{place}: ") if place else "")
            + self._styled(severity, f"{severity}: ")
            + self._styled("bold", _abridged(diagnostic.message)),
            *(self._excerpt(place) if place else ()),
        ]
        if diagnostic.hint:
            lines.append(self._styled("hint", "hint: ") + _abridged(diagnostic.hint))
        self.note("\n".join(lines))

    def progress(self, doing: str) -> AbstractContextManager[None]:
        return self._progress.shown(doing)

    def _styled(self, style: str, text: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._has_colour else text

    def _excerpt(self, place: Location) -> list[str]:
        if self.reader and place.file not in self.sources:
            with suppress(OSError):
                self.sources[place.file] = self.reader(Path(place.file))
        if place.file in self.sources and place.file not in self._lines:
            self._lines[place.file] = self.sources[place.file].split("\n")
        lines = self._lines.get(place.file, [])
        if not 1 <= place.line <= len(lines) or not lines[place.line - 1].strip():
            return []
        line, column = lines[place.line - 1], max(place.column - 1, 0)
        before, after = line[:column], line[column:]
        if len(line) > 2 * (_BEFORE + _AFTER):
            before = before if len(before) <= _BEFORE else "..." + before[-_BEFORE:]
            after = after if len(after) <= _AFTER else after[:_AFTER] + "..."
        before, after = (printable(part.replace("\t", "    ")) for part in (before, after))
        return [before + after, " " * sum(map(_width, before)) + self._styled("caret", "^")]


def _abridged(text: str) -> str:
    if len(text) > _LONGEST_MESSAGE:
        text = f"{text[: _LONGEST_MESSAGE // 2]} ... {text[-_LONGEST_MESSAGE // 2 :]}"
    return "\n".join(map(printable, text.split("\n")))


def _width(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1
