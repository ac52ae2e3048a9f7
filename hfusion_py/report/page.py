"""A report as one HTML page. Every string from the program passes through `escape`."""

from collections.abc import Iterable
from html import escape
from importlib.resources import files
from string import Template

from hfusion_py.report import text
from hfusion_py.report.data import KernelReport, ProgramReport
from hfusion_py.report.drawing import colour_class, draw
from hfusion_py.report.graph import Node
from hfusion_py.runtime.memory import readable_bytes
from hfusion_py.simulator import timeline

_MOST_NODES = 400


def render_page(
    report: ProgramReport, graph: list[Node], timelines: list[list[timeline.Span]]
) -> str:
    kernels = zip(report.kernels, text.sources(report), timelines, strict=True)
    sections = [_kernel(number, *parts) for number, parts in enumerate(kernels)]
    sections += [
        f"<section><h2>{escape(heading[0].upper() + heading[1:])}</h2>{_list(rows)}</section>"
        for heading, rows in text.notes(report).items()
    ]
    template = files(__package__).joinpath("page.html").read_text("utf-8")
    return Template(template).substitute(
        title=escape(text.title(report)),
        totals=_list(text.totals(report).items()),
        graph=_graph(report, graph),
        sections="\n".join(sections),
    )


def _graph(report: ProgramReport, nodes: list[Node]) -> str:
    if len(nodes) > _MOST_NODES:
        nodes = _by_kernel(report, nodes)
    if not 0 < len(nodes) <= _MOST_NODES:
        return "<p>The graph is too large to draw.</p>" if nodes else "<p>No data flows.</p>"
    return draw(nodes)


def _by_kernel(report: ProgramReport, nodes: list[Node]) -> list[Node]:
    """The graph with one node for each kernel."""
    whole = [Node(k.name, f"{len(k.ops)} ops", n) for n, k in enumerate(report.kernels)]
    merged = {n: Node(n.label, n.detail) if n.kernel is None else whole[n.kernel] for n in nodes}
    for node, into in merged.items():
        sources = (merged[source] for source in node.inputs if merged[source] is not into)
        into.inputs = list(dict.fromkeys([*into.inputs, *sources]))
    return list(dict.fromkeys(merged.values()))


def _kernel(
    number: int, kernel: KernelReport, source: dict[str, str], spans: list[timeline.Span]
) -> str:
    pipes = f"<h3>One core's first tiles, estimated</h3>{timeline.draw(spans)}" if spans else ""
    return (
        f'<section class="kernel {colour_class(number)}"><h2>{escape(kernel.name)}</h2>'
        f"{_list(text.details(kernel, source).items())}{_memory_map(kernel)}{pipes}</section>"
    )


def _memory_map(kernel: KernelReport) -> str:
    parts = [(buffer.name, buffer.bytes, "used") for buffer in kernel.buffers]
    if kernel.usable_bytes is not None:
        parts.append(("free", kernel.usable_bytes - kernel.scratch_bytes, "free"))
    cells = [
        f'<div class="{kind}" style="flex-grow:{size}" '
        f'title="{escape(name)}: {readable_bytes(size)}">'
        f"<span>{escape(name)}<br>{readable_bytes(size)}</span></div>"
        for name, size, kind in parts
        if size > 0
    ]
    caption = "Scratch of one thread" if kernel.usable_bytes is None else "UB of one core"
    return f'<h3>{caption}</h3><div class="map">{"".join(cells)}</div>' if cells else ""


def _list(rows: Iterable[tuple[str, str]]) -> str:
    entries = (f"<dt>{escape(key)}</dt><dd>{escape(value)}</dd>" for key, value in rows)
    return f"<dl>{''.join(entries)}</dl>"
