"""What the model counted while kernels ran, and its estimate of their time."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

from hfusion_py.errors import printable
from hfusion_py.simulator.timeline import PIPES, Span, draw

TINY_BURST_BYTES = 32
FEW_BURSTS = 64
"""For each core. So few cost little, however short."""
_SHOWN_LINES, _SHOWN_LAUNCHES = 30, 16


class Site(NamedTuple):
    """A call in the C++ text."""

    file: str
    line: int
    call: str
    mark: int
    """The latest `npu_model::Mark`, or 0."""
    array: str
    """What a DMA reads or writes."""
    pipe: str


class Counts(NamedTuple):
    bytes_read: int = 0
    bytes_written: int = 0
    bursts: int = 0
    vector_calls: int = 0
    repeats: int = 0
    scalar_accesses: int = 0


class Line(NamedTuple):
    place: str
    what: str
    counts: Counts
    busy_us: float
    """How long it keeps its pipe busy, on the average core."""

    @property
    def burst_bytes(self) -> float:
        return (self.counts.bytes_read + self.counts.bytes_written) / max(self.counts.bursts, 1)


class Launch(NamedTuple):
    cores: int
    time_us: float
    busy_us: dict[str, float]
    """For each pipe, on the average core."""
    timeline: list[Span]
    """The first calls of the first core."""


def at_site(site: Site) -> tuple[str, str]:
    array = site.array and f" {'from' if site.pipe == 'load' else 'to'} {site.array}"
    return f"{site.file}:{site.line}", site.call + array


@dataclass(frozen=True)
class Profile:
    """Counts on the CPU model. Times are estimates, not measurements of an NPU."""

    target: str
    launches: Sequence[Launch]
    lines: Sequence[Line]

    @classmethod
    def read(
        cls, report: dict[str, Any], target: str, name: Callable[[Site], tuple[str, str]] = at_site
    ) -> "Profile":
        """From the report of core/report.h. Sites to which `name` gives one name are one line."""
        merged: dict[tuple[str, str], Line] = {}
        names = []
        for *site, pipe, counts, busy_us in report["sites"]:
            names.append(key := name(Site._make([*site, PIPES[pipe]])))
            known = merged.get(key, Line(*key, Counts(), 0))
            merged[key] = Line(*key, _total([known.counts, counts]), known.busy_us + busy_us)
        launches = [
            Launch(
                cores,
                time_us,
                dict(zip(PIPES, busy_us, strict=True)),
                [
                    Span(PIPES[pipe], " ".join(names[site]).strip(), *times)
                    for pipe, site, *times in spans
                ],
            )
            for cores, time_us, busy_us, spans in report["launches"]
        ]
        return cls(target, launches, list(merged.values()))

    @property
    def counts(self) -> Counts:
        return _total(line.counts for line in self.lines)

    @property
    def time_us(self) -> float:
        return sum(launch.time_us for launch in self.launches)

    @property
    def cores(self) -> int:
        """The most that a launch keeps busy."""
        return max((launch.cores for launch in self.launches), default=0)

    @property
    def busy_us(self) -> dict[str, float]:
        return {pipe: sum(launch.busy_us[pipe] for launch in self.launches) for pipe in PIPES}

    @property
    def warnings(self) -> list[str]:
        few = FEW_BURSTS * sum(launch.cores for launch in self.launches)
        return [
            f"{line.place} {line.what}: DMA bursts of {line.burst_bytes:.3g} bytes".strip()
            for line in self.lines
            if line.counts.bursts > few and line.burst_bytes < TINY_BURST_BYTES
        ]

    def to_dict(self) -> dict[str, Any]:
        return {
            "target": self.target,
            "launches": len(self.launches),
            "cores": self.cores,
            **self.counts._asdict(),
            "time_us": self.time_us,
            "busy_us": self.busy_us,
            "lines": [
                {"place": place, "what": what, **counts._asdict(), "busy_us": busy_us}
                for place, what, counts, busy_us in self.lines
            ],
            "warnings": self.warnings,
        }

    def to_html(self) -> str:
        """One page that needs no other file: the table, and a timeline of each launch."""
        figures = (
            f"<h2>Launch {number}, on the first of {launch.cores} cores</h2>{draw(launch.timeline)}"
            for number, launch in enumerate(self.launches[:_SHOWN_LAUNCHES], 1)
        )
        head = '<!DOCTYPE html><meta charset="utf-8"><title>Profile</title>'
        return f"{head}<pre>{escape(str(self))}</pre>{''.join(figures)}\n"

    def __str__(self) -> str:
        busy = ", ".join(f"{pipe} {us:.3g}" for pipe, us in self.busy_us.items() if us)
        launches = f"{len(self.launches)} launch{'es' * (len(self.launches) != 1)}"
        heaviest = sorted(self.lines, key=lambda line: -line.busy_us)
        shown = [line for line in self.lines if line in heaviest[:_SHOWN_LINES]]
        rows = [["busy us", "read", "written", "bursts", "calls", "repeats", "scalar", ""]]
        rows += [_row(f"{one.place} {one.what}", one.counts, one.busy_us) for one in shown]
        if rest := heaviest[_SHOWN_LINES:]:
            counts = _total(line.counts for line in rest)
            rows.append(_row(f"{len(rest)} more", counts, sum(line.busy_us for line in rest)))
        rows.append(_row("in all", self.counts, 0))
        widths = [*(max(len(row[column]) for row in rows) for column in range(7)), 0]
        return "\n".join(
            [
                f"profile on the model of {self.target}: {launches} on up to {self.cores} "
                f"core{'s' * (self.cores != 1)}, an estimated {self.time_us:.4g} us",
                f"a core's pipes are busy for, in us: {busy or 'no time'}",
                *("  ".join(map(str.rjust, row, widths)).rstrip() for row in rows),
                *(f"warning: {printable(warning)}" for warning in self.warnings),
            ]
        )


def _total(many: Iterable[Sequence[int]]) -> Counts:
    return Counts(*map(sum, zip(*many, strict=True)))


def _row(label: str, counts: Counts, busy_us: float) -> list[str]:
    numbers = [f"{count:,}" if count else "" for count in counts]
    return [f"{busy_us:.2f}" if busy_us else "", *numbers, printable(label.strip())]
