"""What `explain` returns."""

from dataclasses import asdict
from typing import Any

from hfusion_py.report.data import Facts
from hfusion_py.report.graph import Node
from hfusion_py.report.page import render_page
from hfusion_py.report.text import render_text


class Report:
    """The kernels of a function. `str` gives one screen of text."""

    def __init__(self, facts: Facts, graph: list[Node]) -> None:
        self._facts, self._graph = facts, graph

    def to_dict(self) -> dict[str, Any]:
        """Plain data, fit for JSON."""
        return asdict(self._facts)

    def to_html(self) -> str:
        """One page that needs no other file."""
        return render_page(self._facts, self._graph)

    def __repr__(self) -> str:
        return render_text(self._facts)
