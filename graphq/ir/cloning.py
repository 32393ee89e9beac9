"""Copying graphs and nodes. Tensors are shared, so the cost does not depend on the weights."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from graphq.ir.context import Context
from graphq.ir.graph import Graph
from graphq.ir.node import Node, Value, graphs_among


@contextmanager
def bulk_allocation() -> Iterator[None]:
    """Pause the cycle collector, which would scan a growing graph over and over and free nothing."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def clone_closed_graph(graph: Graph) -> Graph:
    """An independent copy of a graph that captures nothing, with the types inferred so far."""
    value_map: dict[Value, Value] = {}
    clone = clone_graph(graph, graph.context.copy(), value_map)
    for value, cloned in value_map.items():
        cloned._type = value._type
    return clone


def clone_graph(graph: Graph, context: Context, value_map: dict[Value, Value]) -> Graph:
    """Copy a graph. `value_map` maps captured values to their counterparts, and gains each copied value."""
    clone = Graph(context, graph.name)
    clone.source = graph.source
    for value in graph.leaves:
        value_map[value] = clone.declare(clone_value(value, clone))
    clone.inputs = tuple(value_map[value] for value in graph.inputs)
    clone_nodes(graph.nodes, clone, value_map)
    clone.return_values([value_map.get(value, value) for value in graph.outputs], graph.ports)
    return clone


def clone_value(value: Value, graph: Graph) -> Value:
    clone = Value(graph, value.name, value.declared, value.const)
    clone.default, clone.source = value.default, value.source
    return clone


def clone_nodes(nodes: Sequence[Node], graph: Graph, value_map: dict[Value, Value]) -> list[Node]:
    """Copy nodes into `graph`, names and all. Operands that are not in `value_map` stay as they are."""
    for node in nodes:
        for value in node.outputs:
            value_map[value] = clone_value(value, graph)
    clones: dict[Node, Node] = {}
    for node in nodes:
        attrs = node.attrs
        if node.subgraphs:
            attrs = {name: _clone_attribute(attr, graph.context, value_map) for name, attr in attrs.items()}
        inputs = tuple([value and value_map.get(value, value) for value in node.inputs])
        outputs = tuple([value_map[value] for value in node.outputs])
        clone = clones[node] = Node(graph, node.op, inputs, attrs, outputs, node.name)
        clone.back_edges, clone.origin, clone.source = node.back_edges, node.origin, node.source
        if node.controls:
            clone.controls = tuple(clones.get(control, control) for control in node.controls)
    copied = list(clones.values())
    graph.insert_all(copied)
    return copied


def take_subgraphs(node: Node) -> None:
    """Make a new node the owner of its subgraphs. A node that had them before is left with copies."""
    for subgraph in node.subgraphs:
        former = subgraph.owner
        if former is not None and former is not node:
            context = former.graph.context
            former.attrs = {name: _clone_attribute(attr, context, {}) for name, attr in former.attrs.items()}
            former.subgraphs = graphs_among(former.attrs, Graph)
            for copy in former.subgraphs:
                copy.owner = former
        subgraph.owner = node


def _clone_attribute(attr: Any, context: Context, value_map: dict[Value, Value]) -> Any:
    if isinstance(attr, list):
        return [_clone_attribute(item, context, value_map) for item in attr]
    return clone_graph(attr, context, value_map) if isinstance(attr, Graph) else attr
