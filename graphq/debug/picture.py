"""A graph as an SVG picture, with its quantized parts marked."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from xml.etree import ElementTree

import networkx as nx

from graphq.debug.layout import lay_out
from graphq.debug.sketch import Box
from graphq.errors import InputError
from graphq.ir import Value
from graphq.passes.probes.operands import has_quantized_type

_MAX_BOXES = 10_000
_MAX_LINE_LENGTH = 44
_MARGIN, _LEGEND_HEIGHT, _LEGEND_WIDTH, _ROW_GAP, _LINE_HEIGHT = 24, 36, 440, 34, 14
_TITLE_LETTER, _LETTER = 7.9, 6.1
"""The widths of a letter in the two sizes of the monospaced font."""

_STYLE = """
text { font: 10px ui-monospace, Menlo, Consolas, "DejaVu Sans Mono", monospace; fill: #5b6676 }
g text { text-anchor: middle }
text.title { font-size: 13px; font-weight: bold; fill: #1b2430 }
rect { fill: white; stroke: #b4bcc9 }
.port rect, rect.port { fill: #eceff4; stroke: #5b6676 }
.quantized rect, rect.quantized { fill: #dce9fd; stroke: #2f6fde }
.quantizer rect, rect.quantizer { fill: #fdf0dc; stroke: #e8962e }
.more rect, rect.paper { stroke: none }
.focus rect { stroke: #d6453d; stroke-width: 3 }
path { fill: none; stroke: #9aa4b3; stroke-width: 1.2; marker-end: url(#arrow) }
path.integers { stroke: #2f6fde; stroke-width: 2.2 }
path.control { stroke-dasharray: 4 3 }
"""


def to_svg(graph: nx.DiGraph[Box]) -> bytes:
    if len(graph) > _MAX_BOXES:
        raise InputError(f"{len(graph):,} nodes are too many for one picture; choose one with --around")
    layout = lay_out(graph, {box: _width(box) for box in graph})
    heights = [0.0] * (max((row for _, row in layout.places.values()), default=0) + 1)
    for box, (_, row) in layout.places.items():
        heights[row] = max(heights[row], _height(box))
    tops = [*itertools.accumulate((x + _ROW_GAP for x in heights), initial=_MARGIN + _LEGEND_HEIGHT)]
    width, height = max(layout.width, _LEGEND_WIDTH) + 2 * _MARGIN, tops[-1]
    svg, left = _canvas(width, height), (width - layout.width) / 2
    for (source, reader), lanes in layout.routes.items():
        (start, first), (end, last) = layout.places[source], layout.places[reader]
        stops = [(start, tops[first] + _height(source), tops[first] + heights[first])]
        stops += [(x, tops[row], tops[row] + heights[row]) for row, x in enumerate(lanes, first + 1)]
        entry = end + max(-_width(reader) / 3, min(_width(reader) / 3, (stops[-1][0] - end) / 4))
        stops.append((entry, tops[last] - 6, tops[last] - 1))
        _draw_edge(
            svg, [(left + x, top, bottom) for x, top, bottom in stops], graph.edges[source, reader]["value"]
        )
    for box, (x, row) in layout.places.items():
        _draw_box(svg, box, left + x, tops[row])
    return bytes(ElementTree.tostring(svg, "utf-8", xml_declaration=True))


def _canvas(width: float, height: float) -> ElementTree.Element:
    size = {"width": f"{width:.0f}", "height": f"{height:.0f}", "viewBox": f"0 0 {width:.0f} {height:.0f}"}
    svg = ElementTree.Element("svg", size, xmlns="http://www.w3.org/2000/svg")
    _add(svg, "style", _STYLE)
    marker = _add(
        svg,
        "marker",
        id="arrow",
        markerUnits="userSpaceOnUse",
        markerWidth=7,
        markerHeight=8,
        refX=6,
        refY=4,
        orient="auto",
    )
    _add(marker, "polygon", points="0,0 7,4 0,8", fill="#5b6676")
    _add(svg, "rect", kind="paper", width="100%", height="100%")
    for x, kind in zip((0, 70, 165), ("float", "quantized", "quantizer"), strict=True):
        _add(svg, "rect", kind=kind, x=_MARGIN + x, y=_MARGIN - 10, width=14, height=12, rx=3)
        _add(svg, "text", kind, x=_MARGIN + x + 20, y=_MARGIN)
    _add(svg, "path", kind="integers", d=f"M{_MARGIN + 262},{_MARGIN - 4} h26")
    _add(svg, "text", "quantized values", x=_MARGIN + 296, y=_MARGIN)
    return svg


def _draw_edge(
    svg: ElementTree.Element, stops: Sequence[tuple[float, float, float]], value: Value | None
) -> None:
    """Draw an edge through its stops.

    Each stop is a vertical stretch: its x, its top and its bottom. Curves join them.
    """
    steps = [f"M{stops[0][0]:.0f},{stops[0][1]:.0f}"]
    for (x, _, leaves), (next_x, arrives, _) in itertools.pairwise(stops):
        if round(x) != round(next_x):
            middle = (leaves + arrives) / 2
            steps.append(
                f"V{leaves:.0f}C{x:.0f},{middle:.0f} {next_x:.0f},{middle:.0f} {next_x:.0f},{arrives:.0f}"
            )
    kind = "control" if value is None else "integers" if has_quantized_type(value) else "floats"
    path = _add(svg, "path", kind=kind, d="".join(steps) + f"V{stops[-1][2]:.0f}")
    if value is not None:
        _add(path, "title", f"{value.name}: {value.type}")


def _draw_box(svg: ElementTree.Element, box: Box, x: float, top: float) -> None:
    group = _add(svg, "g", kind=box.kind + " focus" * box.focus, transform=f"translate({x:.0f},{top:.0f})")
    _add(group, "title", box.tooltip)
    width, height = _width(box), _height(box)
    _add(
        group,
        "rect",
        x=round(-width / 2),
        width=round(width),
        height=height,
        rx=16 if box.kind == "port" else 6,
    )
    _add(group, "text", _shortened(box.title), kind="title", y=17)
    for index, line in enumerate(box.lines, 1):
        _add(group, "text", _shortened(line), y=17 + index * _LINE_HEIGHT)


def _add(
    parent: ElementTree.Element, tag: str, text: str = "", kind: str = "", **attrs: object
) -> ElementTree.Element:
    element = ElementTree.SubElement(parent, tag, {name: str(value) for name, value in attrs.items()})
    # XML has no way to write a control character.
    element.text = "".join(x if x.isprintable() or x == "\n" else "\ufffd" for x in text)
    if kind:
        element.set("class", kind)
    return element


def _shortened(text: str) -> str:
    """Names differ most at their ends."""
    return text if len(text) <= _MAX_LINE_LENGTH else f"…{text[1 - _MAX_LINE_LENGTH :]}"


def _width(box: Box) -> float:
    lengths = [len(_shortened(box.title)) * _TITLE_LETTER, *(len(_shortened(x)) * _LETTER for x in box.lines)]
    return max(lengths) + 22


def _height(box: Box) -> int:
    return 25 + _LINE_HEIGHT * len(box.lines)
