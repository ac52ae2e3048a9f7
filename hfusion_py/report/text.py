"""A report as one screen of text, and the phrases that the page shares with it."""

import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby

from hfusion_py.report.data import KernelReport, Note, ProgramReport
from hfusion_py.runtime.memory import readable_bytes

_WIDTH = 100
_KERNELS_IN_FULL = 3
_KERNELS_IN_BRIEF = 16
_LISTED = 12
_NOTES = 6


def render_text(report: ProgramReport) -> str:
    kernels = list(zip(report.kernels, sources(report), strict=True))
    lines = [title(report), *_rows(totals(report), indent="")]
    if len(kernels) <= _KERNELS_IN_FULL:
        for kernel, source in kernels:
            lines += ["", f"kernel {kernel.name}", *_rows(details(kernel, source), indent="  ")]
    else:
        lines += ["", *_table([_brief(*kernel) for kernel in kernels[:_KERNELS_IN_BRIEF]])]
        lines += _more(len(kernels) - _KERNELS_IN_BRIEF, "kernel")
    for heading, grouped in notes(report).items():
        lines += ["", heading]
        for places, message in grouped[:_NOTES]:
            lines += _wrap(f"{places}: {message}" if places else message, "  ", "    ")
        lines += _more(len(grouped) - _NOTES, "reason")
    return "\n".join(lines)


def title(report: ProgramReport) -> str:
    kernels = _count(len(report.kernels), "kernel")
    if report.launches < len(report.kernels):
        kernels += f" in {report.launches} launch{'es' * (report.launches > 1)}"
    return f"@{report.entry} on {report.target}: {kernels}"


def totals(report: ProgramReport) -> dict[str, str]:
    moved = report.sample or report
    before, after = moved.bytes_unfused, moved.bytes_fused or 0
    rows = {"traffic": f"{readable_bytes(after)} through main memory"}
    if moved.bytes_fused is None:
        rows["traffic"] = "it depends on the loops and masks of a call, so profile one"
    if before and after:
        rows["traffic"] += f"; {readable_bytes(before)} before fusion ({before / after:.1f}x)"
    if report.sample:
        rows["traffic"] += f", if each ? is {report.sample.size}"
    times = [kernel.estimated_microseconds for kernel in report.kernels]
    if times and None not in times:
        estimate = _time(sum(filter(None, times)))
        rows["time"] = f"{estimate} (an estimate, not a measurement)"
    if report.host_ops:
        rows["on host"] = _tally(report.host_ops)
    return rows


def details(kernel: KernelReport, source: dict[str, str]) -> dict[str, str]:
    where = _some([f"{file}:{lines}" for file, lines in source.items()]) or "unknown"
    rows = {"source": where, "space": _space(kernel), "ops": _tally(kernel.ops) or "copy"}
    if kernel.bytes_read is not None and kernel.bytes_written is not None:
        read, written = map(readable_bytes, (kernel.bytes_read, kernel.bytes_written))
        rows["traffic"] = f"reads {read}, writes {written}"
    bound = "up to " if None in kernel.sizes and not kernel.native_loops else ""
    rows["tile"] = f"{bound}{_count(kernel.tile_elements, 'element')}"
    scratch = readable_bytes(kernel.scratch_bytes)
    if kernel.usable_bytes is None:
        rows["tile"] += f", {scratch} of scratch for each thread"
    else:
        buffers = _some([f"{b.name} {readable_bytes(b.bytes)}" for b in kernel.buffers])
        rows["UB"] = f"{scratch} of {readable_bytes(kernel.usable_bytes)}: {buffers}"
    if kernel.native_loops:
        rows["loops"] = kernel.native_loops
    if kernel.cores is not None:
        rows["cores"] = str(kernel.cores)
    return rows


def notes(report: ProgramReport) -> dict[str, list[tuple[str, str]]]:
    """Under each heading that applies, every distinct message with its places."""
    sections = {
        "values that go through memory, and why": [
            Note(boundary.location, boundary.reason) for boundary in report.boundaries
        ],
        "scalar loops": [note for kernel in report.kernels for note in kernel.scalar_loop_notes],
        "tiny DMA bursts": [note for kernel in report.kernels for note in kernel.tiny_bursts],
        "accuracy": [note for kernel in report.kernels for note in kernel.caveats],
    }
    return {heading: _grouped(listed) for heading, listed in sections.items() if listed}


def _grouped(listed: Iterable[Note]) -> list[tuple[str, str]]:
    places: dict[str, list[str]] = defaultdict(list)
    for note in listed:
        places[note.message].append(note.location or "")
    return [(_places(where), message) for message, where in places.items()]


def _places(locations: list[str]) -> str:
    """`a.mlir:3:5` and `a.mlir:7:5` as `a.mlir:3:5, 7:5`."""
    places: dict[str, list[str]] = defaultdict(list)
    for file, *place in (text.rsplit(":", 2) for text in dict.fromkeys(locations) if ":" in text):
        places[file].append(":".join(place))
    return _some([f"{file}:{_some(listed)}" for file, listed in places.items()])


def sources(report: ProgramReport) -> list[dict[str, str]]:
    """Each kernel's lines by file, as ranges that no line of another kernel interrupts."""
    used = {(file, n) for k in report.kernels for file, lines in k.lines.items() for n in lines}
    rank = {line: number for number, line in enumerate(sorted(used))}

    def ranges(file: str, lines: list[int]) -> str:
        grouped = groupby(enumerate(lines), lambda pair: rank[file, pair[1]] - pair[0])
        runs = [[line for _, line in run] for _, run in grouped]
        return _some([f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs])

    return [{file: ranges(file, n) for file, n in k.lines.items()} for k in report.kernels]


def _space(kernel: KernelReport) -> str:
    axes = [
        f"{'?' if size is None else size}{' (reduced)' * (axis in kernel.reduced_axes)}"
        for axis, size in enumerate(kernel.sizes)
        if size != 1
    ]
    sweeps = f", in {kernel.sweeps} sweeps" if kernel.sweeps > 1 else ""
    return (" x ".join(axes) or "1") + sweeps


def _brief(kernel: KernelReport, source: dict[str, str]) -> dict[str, str]:
    read, written = kernel.bytes_read, kernel.bytes_written
    return {
        "kernel": kernel.name,
        "lines": textwrap.shorten(", ".join(source.values()), 24, placeholder=" ..."),
        "space": _space(kernel),
        "ops": str(len(kernel.ops)),
        "traffic": "?" if read is None or written is None else readable_bytes(read + written),
        "tile": f"{kernel.tile_elements:,}",
        "scratch" if kernel.usable_bytes is None else "UB": readable_bytes(kernel.scratch_bytes),
    } | ({} if kernel.usable_bytes is None else {"cores": str(kernel.cores or "?")})


def _table(rows: list[dict[str, str]]) -> list[str]:
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def _rows(rows: dict[str, str], indent: str) -> list[str]:
    return [
        line
        for key, text in rows.items()
        for line in _wrap(text, f"{indent}{key:<9}", f"{indent}{'':<9}")
    ]


def _wrap(text: str, first: str, rest: str) -> list[str]:
    """A size stays on one line with its unit and what it measures."""
    wrapper = textwrap.TextWrapper(
        _WIDTH, first, rest, break_long_words=False, break_on_hyphens=False
    )
    joined = re.sub(r" ([\d.]+) (\w?i?B\b)", "\0\\1\0\\2", text)
    return [line.replace("\0", " ") for line in wrapper.wrap(joined)]


def _tally(names: Iterable[str]) -> str:
    return _some([name if n == 1 else f"{name} x{n}" for name, n in Counter(names).items()])


def _some(items: Sequence[str]) -> str:
    rest = f" and {len(items) - _LISTED} more" if len(items) > _LISTED else ""
    return ", ".join(items[:_LISTED]) + rest


def _more(count: int, noun: str) -> list[str]:
    return [f"... and {_count(count, f'more {noun}')}; --json lists all"] if count > 0 else []


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _time(microseconds: float) -> str:
    if microseconds < 1:
        return "under 1 us"
    if microseconds >= 1000:
        return f"about {microseconds / 1000:,.1f} ms"
    return f"about {microseconds:.0f} us"
