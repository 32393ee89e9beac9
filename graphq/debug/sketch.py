"""What a picture of a graph shows: a box for each operation, with its weights written inside."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import networkx as nx

from graphq.dialects.qdq import qparams_of
from graphq.errors import InputError, suggest
from graphq.ir import Graph, Model, Node, Type, Value
from graphq.ir.printing import node_text
from graphq.passes.probes.layers import find_quantized_layers, tail_of
from graphq.passes.probes.operands import has_quantized_type, stored_behind
from graphq.passes.probes.tflite import is_quantized

Kind = Literal["port", "float", "quantized", "quantizer", "more"]

_QUANTIZER = re.compile(
    "^(Dynamic)?(De|Re)?quantiz(e(Linear|V2|DownAndShrinkRange)?|ationRange)$|^FakeQuant", re.I
)
_INTEGER_OPS = re.compile("^Q(Linear|Gemm|uantized)|Integer|NBits|DynamicQuantize")
_MAX_WEIGHTS_SHOWN = 2


@dataclass(frozen=True, eq=False)
class Box:
    kind: Kind
    title: str
    lines: tuple[str, ...] = ()
    tooltip: str = ""
    node: Node | None = None
    focus: bool = False


def find_node(model: Model, name: str) -> Node:
    """Find a node by its own name, or that of a value which it makes or, failing that, reads."""
    nodes = model.graph.all_nodes()
    known = {x.name: node for node in reversed(nodes) for x in node.dependencies}
    known |= {x.name: node for node in nodes for x in node.outputs} | {node.label: node for node in nodes}
    if name not in known:
        raise InputError(f"the model has no node named {name!r}{suggest(name, known)}")
    return known[name]


def sketch(model: Model, centre: Node | None = None, radius: int = 3) -> nx.DiGraph[Box]:
    """The main graph, or up to `radius` edges before and after a node. An edge has its `value`."""
    graph = centre.graph if centre else model.graph
    found = find_quantized_layers(model) if model.format == "onnx" else []
    layers = {node for layer in found for node in (layer.node, *tail_of(layer))}
    layers |= set(filter(is_quantized, graph.nodes)) if model.format == "tflite" else set()
    nodes = [
        node for node in graph.nodes if node is centre or not all(map(_is_stored, node.outputs or [None]))
    ]
    boxes: dict[Node | Value, Box] = {x: _node_box(x, x in layers, x is centre) for x in nodes}
    boxes |= {
        x: _port_box(x.name, x.type) for x in (*graph.inputs, *graph.captures) if x.producer not in boxes
    }
    drawn: nx.DiGraph[Box] = nx.DiGraph()
    drawn.add_nodes_from(boxes.values())

    def connect(value: Value, reader: Box) -> None:
        if source := boxes.get(value) or (boxes.get(value.producer) if value.producer else None):
            drawn.add_edge(source, reader, value=value)

    for node in nodes:
        for value in node.dependencies:
            connect(value, boxes[node])
        drawn.add_edges_from(((boxes[x], boxes[node]) for x in node.controls if x in boxes), value=None)
    for port, value in zip(graph.ports, graph.outputs, strict=True):
        drawn.add_node(output := _port_box(port.name, value.type))
        connect(value, output)
    return drawn if centre is None else _surroundings(drawn, boxes[centre], radius)


def _surroundings(whole: nx.DiGraph[Box], centre: Box, radius: int) -> nx.DiGraph[Box]:
    """Three dots stand for whatever lies beyond."""
    ways = whole, whole.reverse(copy=False)
    near = {box for way in ways for box in nx.single_source_shortest_path_length(way, centre, radius)}
    part: nx.DiGraph[Box] = nx.DiGraph()
    part.add_nodes_from(box for box in whole if box in near)
    for box in list(part):
        part.add_edges_from((box, x, data) for x, data in whole.succ[box].items() if x in near)
        if beyond := [x for x in whole.pred[box] if x not in near]:
            part.add_edge(Box("more", "…"), box, **whole.pred[box][beyond[0]])
        if beyond := [x for x in whole.succ[box] if x not in near]:
            part.add_edge(box, Box("more", "…"), **whole.succ[box][beyond[0]])
    return part


def _is_stored(value: Value | None) -> bool:
    return value is not None and stored_behind(value) is not None


def _port_box(name: str, declared: Type) -> Box:
    return Box("port", name, (str(declared),), name)


def _node_box(node: Node, is_layer: bool, focus: bool) -> Box:
    stored = [x for value in node.inputs if value and (x := stored_behind(value)) and x.const]
    kind: Kind = "float"
    if _QUANTIZER.search(node.op.name):
        kind = "quantizer"
    elif is_layer or _INTEGER_OPS.search(node.op.name) or any(map(has_quantized_type, node.outputs)):
        kind = "quantized"
    if node.is_op("QuantizeLinear", "DequantizeLinear") and (qparams := qparams_of(node)) is not None:
        lines = [str(qparams)]
    else:
        weights = [str(x.type) for x in stored if x.const and x.const.size > 1][:_MAX_WEIGHTS_SHOWN]
        lines = [*filter(None, [node.name, ", ".join(weights)]), *_subgraph_lines(node)]
    return Box(kind, node.op.name, tuple(lines), f"{node.label}\n{node_text(node)}", node, focus)


def _subgraph_lines(node: Node) -> Iterator[str]:
    for name, attr in node.attrs.items():
        if isinstance(attr, Graph):
            yield f"{name}: {len(attr.all_nodes())} nodes"
