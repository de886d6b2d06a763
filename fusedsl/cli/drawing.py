"""Small graphs as SVG, laid out in layers from top to bottom."""

from collections.abc import Iterable, Mapping
from html import escape
from statistics import fmean
from typing import NamedTuple

import networkx as nx

from fusedsl.errors import printable

_HEIGHT, _ROW, _GAP, _CHARACTER = 24, 42, 14, 7.3


class Box(NamedTuple):
    label: str
    kind: str
    """The CSS class: op, outside, fused or fault."""


def text(value: object) -> str:
    """Users' text, safe to put in a page."""
    return escape(printable(str(value)))


def draw(
    boxes: Mapping[str, Box], edges: Iterable[tuple[str, str]], back: Iterable[tuple[str, str]]
) -> str:
    """`back` holds the edges that close loops. Each box shows its key as a tooltip."""
    graph: nx.DiGraph[str] = nx.DiGraph()
    graph.add_nodes_from(sorted(boxes))
    graph.add_edges_from(edges)
    labels = {
        key: box.label if len(box.label) <= 28 else "…" + box.label[-27:]
        for key, box in boxes.items()
    }
    widths = {key: 16 + _CHARACTER * len(label) for key, label in labels.items()}
    centres = _layout(graph, widths)
    left = min(x - widths[key] / 2 for key, (x, _) in centres.items()) - 30
    right = max(x + widths[key] / 2 for key, (x, _) in centres.items()) + 30
    bottom = max(y for _, y in centres.values()) + _HEIGHT + 2
    parts = [
        f'<svg width="{right - left:.0f}" viewBox="{left:.0f} -2 {right - left:.0f} {bottom + 2}" role="img">'
    ]
    for style, pairs in (("", list(graph.edges)), ("back", back)):
        for source, target in pairs:
            (x1, y1), (x2, y2) = centres[source], centres[target]
            y1 += _HEIGHT
            # An edge that passes other layers bows out, so that it does not hide behind them.
            bow = 0 if 0 < y2 - y1 < _ROW else 70 if x1 > x2 else -70
            curve = (
                f"M{x1:.0f} {y1}C{x1 + bow:.0f} {y1 + 14} {x2 + bow:.0f} {y2 - 14} {x2:.0f} {y2}"
            )
            parts.append(f'<path class="{style}" d="{curve}"/>')
    for key, (x, y) in centres.items():
        parts.append(
            f'<g class="{boxes[key].kind}"><title>{text(key)}</title>'
            f'<rect x="{x - widths[key] / 2:.0f}" y="{y}" width="{widths[key]:.0f}" height="{_HEIGHT}" rx="5"/>'
            f'<text x="{x:.0f}" y="{y + 16}">{text(labels[key])}</text></g>'
        )
    return "".join(parts) + "</svg>"


def _layout(graph: "nx.DiGraph[str]", widths: Mapping[str, float]) -> dict[str, tuple[float, int]]:
    """Each node as late as it can be, and as near to the middle of its readers as there is room."""
    condensed = nx.condensation(graph.reverse())  # a damaged model may have other cycles
    generations = nx.topological_generations(condensed)
    layers = [
        sorted(key for c in layer for key in condensed.nodes[c]["members"]) for layer in generations
    ]
    centres: dict[str, tuple[float, int]] = {}
    for index, layer in enumerate(layers):
        wishes = {k: fmean([centres[r][0] for r in graph[k] if r in centres] or [0]) for k in layer}
        placed, edge = {}, -float("inf")
        for key in sorted(layer, key=wishes.__getitem__):
            placed[key] = max(wishes[key], edge + _GAP + widths[key] / 2)
            edge = placed[key] + widths[key] / 2
        drift = fmean(placed[key] - wishes[key] for key in layer)
        centres.update(
            (key, (x - drift, (len(layers) - 1 - index) * _ROW)) for key, x in placed.items()
        )
    return centres
