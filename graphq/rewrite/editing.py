"""Questions and edits that passes share, yours included."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.dialects.onnx import operand_position
from graphq.ir import Graph, Node, Op, Origin, Value
from graphq.ir.cloning import clone_nodes
from graphq.rewrite.builder import Builder

__all__ = ["producer", "prune", "put_after", "set_operand", "splice", "stage"]


class SizeTracker:
    """Follows what is computed from Shape and Size, so that a graph without them needs no inference."""

    def __init__(self) -> None:
        self._sizes: set[Value] = set()

    def computes_sizes(self, node: Node) -> bool:
        """Whether the node's one result has `Type.elements`. Ask in the graph's order."""
        if not node.is_op("Shape", "Size") and self._sizes.isdisjoint(node.inputs):
            return False
        if len(node.outputs) != 1 or node.output.type.elements is None:
            return False
        self._sizes.add(node.output)
        return True


def only_renames(identity: Node) -> bool:
    """Whether an Identity gives an output's name to a value that cannot take it, so that a file needs it."""
    source, result = identity.input(0), identity.output
    return result.is_output and (
        source.graph is not result.graph or source.is_output or source in source.graph.inputs
    )


def splice(body: Graph, node: Node, operands: Mapping[Value, Value], made_by: str) -> list[Node]:
    """Put a copy of `body` in place of `node`, and give its nodes. `operands` maps its inputs to values."""
    graph, value_map = node.graph, dict(operands)
    for value in body.constants:
        assert value.const is not None
        value_map[value] = graph.constant(value.const, value.name)
    origin = Origin(made_by, [node])
    copies = clone_nodes(body.nodes, graph, value_map)
    for copy in copies:
        copy.origin = copy.origin or origin
    results = [value_map.get(value, value) for value in body.outputs]
    _take_over(node, results, set(copies), made_by)
    made = [*(value for copy in copies for value in copy.outputs), *map(value_map.get, body.constants)]
    graph.sweep(made)
    return [copy for copy in copies if copy in graph]


def _take_over(node: Node, results: Sequence[Value], copies: set[Node], made_by: str) -> None:
    pairs = list(zip(node.outputs, results, strict=False))  # a call may leave out its last results
    for old, new in pairs:
        if old.name and new.producer in copies:
            new.name = old.name
    Builder(node, made_by).replace([old for old, _ in pairs], [new for _, new in pairs])


def stage(b: Builder, name: str, data: Value, outputs: int = 1, **parameters: Any) -> Node:
    """Stage a node, giving each parameter (`axes`, say) as an attribute or an operand, as the opset wants."""
    positions = {key: operand_position(Op("", name), b.opset, key) for key in parameters}
    given = {position: np.array(parameters[key], np.int64) for key, position in positions.items() if position}
    operands = [given.get(position) for position in range(1, max(given, default=0) + 1)]
    attrs = {key: parameters[key] for key, position in positions.items() if position is None}
    return b.node(name, data, *operands, outputs=outputs, **attrs)


def set_operand(b: Builder, node: Node, index: int, value: Value) -> None:
    """Commit `value` as an operand of `node`, and remove whatever made only the old one."""
    old = node.optional_input(index)
    b.commit(value)
    node.graph.set_input(node, index, value)
    node.graph.sweep([old], lambda _: True)


def put_after(b: Builder, old: Value, new: Value) -> None:
    """Commit `new`, which is computed from `old`, and have everything else read it instead."""
    old.graph.replace(old, new, sparing=b.commit(new))


def producer(value: Value) -> Node:
    """The node behind a value that a pattern has matched as an operator's result."""
    assert value.producer is not None
    return value.producer


def prune(graph: Graph) -> bool:
    """Remove the nodes and constants that no output depends on, and say whether there were any."""
    # Innermost first: a dead node in a subgraph may be all that reads a value outside it.
    return sum(map(_prune_one, reversed(list(graph.graphs())))) > 0


def _prune_one(graph: Graph) -> bool:
    pending = [value.producer for value in graph.outputs]
    pending += [node for node in graph.nodes if _has_effect(node)]
    live: set[Node] = set()
    while pending:
        node = pending.pop()
        if node is not None and node.graph is graph and node not in live:
            live.add(node)
            pending += [value.producer for value in (*node.inputs, *node.dependencies) if value]
            pending += node.controls
    dead = [node for node in graph.nodes if node not in live]
    if dead:
        graph.remove(*dead)
    unread = [value for value in graph.constants if not graph.is_used(value)]
    if unread:
        graph.remove(*unread)
    return bool(dead or unread)


def _has_effect(node: Node) -> bool:
    inner = (nested for subgraph in node.subgraphs for nested in subgraph.nodes)
    return has_trait(node.op, Trait.HAS_EFFECT) or any(map(_has_effect, inner))
