"""`--verify-diagnostics`: compares the diagnostics with the source's `expected-*` comments."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hfusion_py.errors import HFusionError, HFusionWarning, Location

_COMMENT = re.compile(
    r"expected-(error|warning|note|remark)(-re)? *(?:@([+-]\d{1,9}|above|below|unknown))? *"
    r"\{\{(.*)\}\}\s*$"
)


class _Expectation(NamedTuple):
    severity: str
    line: int | None
    text: str
    pattern: re.Pattern[str]
    written_at: Location


def mismatches(
    text: str, start: Location, diagnostics: Sequence[HFusionError | HFusionWarning]
) -> list[HFusionError]:
    """An error for each diagnostic that was not expected, and each expected one that is missing.

    A hint counts as a note, which a comment may expect but need not.
    """
    waiting = list(_expectations(text, start))

    def claim(severity: str, place: Location | None, message: str) -> bool:
        for one in waiting:
            is_here = one.line == (place.line if place else None)
            if one.severity == severity and is_here and one.pattern.search(message):
                waiting.remove(one)
                return True
        return False

    faults = []
    for found in diagnostics:
        if not claim(found.severity, found.location, found.message):
            message = f"unexpected {found.severity}: {found.message}"
            faults.append(HFusionError(message, found.location, found.hint))
        if found.hint:
            claim("note", found.location, found.hint)
    return faults + [
        HFusionError(f'expected {one.severity} "{one.text}" was not produced', one.written_at)
        for one in waiting
    ]


def _expectations(text: str, start: Location) -> Iterator[_Expectation]:
    comments = {
        number: match
        for number, line in enumerate(text.split("\n"), start.line)
        if (match := _COMMENT.search(line))
    }
    for number, match in comments.items():
        severity, is_regex, offset, wanted = match.groups()
        place = Location(start.file, number, match.start() + 1)
        line: int | None = None
        if offset in ("above", "below"):  # The nearest line that is not such a comment.
            line = number
            while line in comments:
                line += 1 if offset == "below" else -1
        elif offset != "unknown":
            line = number + int(offset or 0)
        parts = re.split(r"\{\{(.*?\}*)\}\}", wanted) if is_regex else [wanted]
        pattern = "".join(f"(?:{p})" if n % 2 else re.escape(p) for n, p in enumerate(parts))
        try:
            yield _Expectation(severity, line, wanted, re.compile(pattern), place)
        except (re.error, OverflowError) as error:
            raise HFusionError(f"this is not a regular expression: {error}", place) from None
