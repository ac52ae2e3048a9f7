"""One core's pipes over time, as SVG that needs no style sheet."""

from collections.abc import Sequence
from html import escape
from typing import NamedTuple

PIPES = ("scalar", "vector", "load", "store")
"""In the order of `pipe_t`."""

_COLOURS = {"load": "#0072b2", "vector": "#e69f00", "store": "#009e73", "scalar": "#cc79a7"}
_LEFT, _WIDTH, _ROW = 56, 640, 22


class Span(NamedTuple):
    """A time for which a pipe is busy."""

    pipe: str
    label: str
    start_us: float
    end_us: float


def draw(spans: Sequence[Span]) -> str:
    pipes = [pipe for pipe in _COLOURS if any(span.pipe == pipe for span in spans)]
    end = max((span.end_us for span in spans), default=0)
    if not end:
        return ""

    def text(x: float, row: int, anchor: str, words: str) -> str:
        style = f"font:11px sans-serif;text-anchor:{anchor}"
        return f'<text x="{x}" y="{row * _ROW + 14}" style="{style}">{words}</text>'

    def box(span: Span) -> str:
        x, width = (_WIDTH * us / end for us in (span.start_us, span.end_us - span.start_us))
        return (
            f'<rect x="{_LEFT + x:.1f}" y="{pipes.index(span.pipe) * _ROW + 2}" height="16" '
            f'width="{max(width, 0.5):.1f}" '
            f'style="fill:{_COLOURS[span.pipe]};stroke:Canvas;stroke-width:.5">'
            f"<title>{escape(span.label)}: {span.end_us - span.start_us:.3g} us</title></rect>"
        )

    parts = [
        *(text(0, row, "start", pipe) for row, pipe in enumerate(pipes)),
        *map(box, spans),
        text(_LEFT, len(pipes), "start", "0"),
        text(_LEFT + _WIDTH, len(pipes), "end", f"{end:.3g} us"),
    ]
    size = f"0 0 {_LEFT + _WIDTH} {_ROW * (len(pipes) + 1)}"
    return f'<svg class="timeline" viewBox="{size}" role="img">{"".join(parts)}</svg>'
