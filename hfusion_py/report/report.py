"""What `explain` returns."""

from dataclasses import asdict
from typing import Any

from hfusion_py.report.data import ProgramReport
from hfusion_py.report.graph import Node
from hfusion_py.report.page import render_page
from hfusion_py.report.text import render_text
from hfusion_py.simulator.timeline import Span


class Report:
    """The kernels of a function. `str` gives one screen of text."""

    def __init__(
        self, report: ProgramReport, graph: list[Node], timelines: list[list[Span]]
    ) -> None:
        self._report, self._graph, self._timelines = report, graph, timelines

    def to_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        return asdict(self._report)

    def to_html(self) -> str:
        """One page that needs no other file."""
        return render_page(self._report, self._graph, self._timelines)

    def __repr__(self) -> str:
        return render_text(self._report)
