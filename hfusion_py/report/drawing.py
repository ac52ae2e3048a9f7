"""Draws the graph as SVG, in layers from top to bottom."""

from collections import defaultdict
from dataclasses import dataclass, field
from html import escape
from itertools import pairwise
from statistics import fmean

from hfusion_py.report.graph import Node

_HEIGHT, _PITCH, _GAP, _MARGIN = 40, 68, 18, 8
_CHARACTER = 7.4
_LONGEST_LABEL = 30


@dataclass(eq=False)
class _Cell:
    """Room in one layer, for a node or for the edges that pass through from one."""

    width: float
    y: float
    above: list["_Cell"] = field(default_factory=list)
    x: float = 0.0


def colour_class(kernel: int | None) -> str:
    return "outside" if kernel is None else f"k{kernel % 8}"


def draw(nodes: list[Node]) -> str:
    ranks = _ranks(nodes)
    layers: dict[int, list[_Cell]] = defaultdict(list)
    cells: dict[tuple[Node, int], _Cell] = {}

    def add(node: Node, rank: int, width: float, above: list[_Cell]) -> None:
        cells[node, rank] = _Cell(width, _MARGIN + rank * _PITCH, above)
        layers[rank].append(cells[node, rank])

    for node in nodes:
        for source in node.inputs:
            for rank in range(ranks[source] + 1, ranks[node]):
                if (source, rank) not in cells:
                    add(source, rank, 0, [cells[source, rank - 1]])
        width = 24 + _CHARACTER * max(len(_short(node.label)), len(_short(node.detail)), 6)
        add(node, ranks[node], width, [cells[source, ranks[node] - 1] for source in node.inputs])
    width = _place([layers[rank] for rank in sorted(layers)])

    shapes = []
    for node in nodes:
        for source in node.inputs:
            passed = [cells[source, rank] for rank in range(ranks[source], ranks[node])]
            in_tile = node.kernel is not None and node.kernel == source.kernel
            shapes.append(_edge([*passed, cells[node, ranks[node]]], in_tile=in_tile))
    shapes += [_box(node, cells[node, ranks[node]]) for node in nodes]
    height = 2 * _MARGIN + max(layers) * _PITCH + _HEIGHT
    return (
        f'<svg role="img" aria-label="Data flow" width="{width:.0f}" height="{height}">'
        f"{''.join(dict.fromkeys(shapes))}</svg>"
    )


def _ranks(nodes: list[Node]) -> dict[Node, int]:
    """Each node below its inputs, and then as near above its users as it can be."""
    ranks: dict[Node, int] = {}
    for node in nodes:
        ranks[node] = 1 + max((ranks[source] for source in node.inputs), default=-1)
    lowest: dict[Node, int] = {}
    for node in reversed(nodes):
        ranks[node] = lowest.get(node, ranks[node])
        for source in node.inputs:
            lowest[source] = min(lowest.get(source, ranks[node]), ranks[node] - 1)
    return ranks


def _place(layers: list[list[_Cell]]) -> float:
    """Puts each cell near the mean of those above it, and gives the width of the whole."""
    for layer in layers:
        wishes = {cell: fmean(a.x for a in cell.above) for cell in layer if cell.above}
        layer.sort(key=lambda cell: (wishes.get(cell, float("inf")), -cell.width))
        right = float("-inf") if wishes else 0.0
        for cell in layer:
            cell.x = max(wishes.get(cell, right), right + _GAP + cell.width / 2)
            right = cell.x + cell.width / 2
        shift = fmean(cell.x - x for cell, x in wishes.items()) if wishes else 0.0
        for cell in layer:
            cell.x -= shift
    cells = [cell for layer in layers for cell in layer]
    left = min(cell.x - cell.width / 2 for cell in cells) - _MARGIN
    for cell in cells:
        cell.x -= left
    return max(cell.x + cell.width / 2 for cell in cells) + _MARGIN


def _edge(cells: list[_Cell], *, in_tile: bool) -> str:
    steps = []
    for upper, lower in pairwise(cells):
        middle = (upper.y + _HEIGHT + lower.y) / 2
        steps.append(
            f"V{upper.y + _HEIGHT}C{upper.x:.0f} {middle} {lower.x:.0f} {middle} "
            f"{lower.x:.0f} {lower.y}"
        )
    start = f"M{cells[0].x:.0f} {cells[0].y + _HEIGHT}"
    return f'<path class="{"tile" if in_tile else "memory"}" d="{start}{"".join(steps)}"/>'


def _box(node: Node, cell: _Cell) -> str:
    return (
        f'<g class="{colour_class(node.kernel)}" transform="translate({cell.x:.0f} {cell.y})">'
        f"<title>{escape(node.label)} {escape(node.detail)}</title>"
        f'<rect x="{-cell.width / 2:.0f}" width="{cell.width:.0f}" height="{_HEIGHT}" rx="6"/>'
        f'<text y="17">{escape(_short(node.label))}</text>'
        f'<text y="32" class="detail">{escape(_short(node.detail))}</text></g>'
    )


def _short(text: str) -> str:
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 1] + "…"
