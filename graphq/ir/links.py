"""Keeping a graph's DiGraph in step with what its nodes read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from graphq.ir.node import Node, Value
from graphq.ir.wiring import Vertex, Wiring

if TYPE_CHECKING:
    from graphq.ir.graph import Graph


class Links:
    """The only record of what is in a graph, and of who reads what.

    The DiGraph's vertices are the nodes, and the values that no node here produces: inputs, stored
    constants, and values captured from an enclosing graph. A captured value is also an edge into the
    owning node out there, so ordering, replacement and dead-code removal see through subgraphs.
    """

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self.wiring = Wiring()
        self.captures: dict[Value, None] = {}
        self.returned: set[Value] = set()
        self._loop_readers: dict[Value, list[Node]] = {}
        """Back edges are kept beside the DiGraph, which stays acyclic."""

    def readers(self, value: Value) -> Iterator[Node]:
        producer = value.producer if value.graph is self._graph else None
        successors = self.wiring.after.get(producer or value, ())
        is_alone = producer is None or len(producer.outputs) == 1
        for node in successors:
            # An edge from a node may stand for another of its results, or for a control input.
            if (is_alone and producer not in node.controls) or _reads(node, value):
                yield node
        if value in self._loop_readers:
            yield from (node for node in dict.fromkeys(self._loop_readers[value]) if node not in successors)

    def is_used(self, item: Node | Value) -> bool:
        if self.wiring.after.get(item):
            return True
        if isinstance(item, Value):
            if item in self.returned or item in self._loop_readers:
                return True
            return item.producer is not None and any(self.readers(item))
        return not (
            self.returned.isdisjoint(item.outputs) and self._loop_readers.keys().isdisjoint(item.outputs)
        )

    def vertex(self, value: Value) -> Vertex:
        """What stands for a value in the DiGraph. One from outside is captured on the way."""
        if value.graph is self._graph:
            return value.producer or value
        if value not in self.captures:
            self.captures[value] = None
            self.wiring.add((value,))
            if (owner := self._graph.owner) is not None and owner in owner.graph:
                owner.graph.links.link((owner,))
        return value

    def link(self, nodes: Iterable[Node]) -> None:
        """Add the edges into these nodes."""
        graph, connect = self._graph, self.wiring.connect
        for node in nodes:
            for value in node.dependencies if node.subgraphs or node.back_edges else node.inputs:
                if value is not None:
                    connect((value.producer or value) if value.graph is graph else self.vertex(value), node)
            for control in node.controls:
                connect(control, node)
            for index in node.back_edges:
                self._loop_readers.setdefault(node.input(index), []).append(node)

    def unlink(self, node: Node) -> None:
        """Remove the edges into a node."""
        self._forget_back_edges(node)
        self.wiring.disconnect(node)

    def move_edge(self, node: Node, old: Value, new: Value) -> None:
        self.wiring.cut(self.vertex(old), node)
        self.wiring.connect(self.vertex(new), node)

    def move_return(self, old: Value, new: Value) -> None:
        self.returned.remove(old)
        self.returned.add(new)
        self.vertex(new)
        self.release((old,))

    def discard(self, node: Node) -> None:
        """Remove a node. What it captured is the caller's to `release`."""
        if node.back_edges:
            self._forget_back_edges(node)
        self.wiring.discard(node)

    def release(self, values: Iterable[Value | None]) -> None:
        """Stop capturing those of the values that nothing here reads any more."""
        for value in values if self.captures else ():
            if value is not None and value in self.captures and not self.is_used(value):
                del self.captures[value]
                self.wiring.discard(value)
                if (owner := self._graph.owner) is not None and owner in owner.graph:
                    outer = owner.graph.links
                    outer.unlink(owner)
                    outer.link((owner,))
                    outer.release([value])

    def _forget_back_edges(self, node: Node) -> None:
        for index in node.back_edges:
            value = node.input(index)
            self._loop_readers[value].remove(node)
            if not self._loop_readers[value]:
                del self._loop_readers[value]


def _reads(node: Node, value: Value) -> bool:
    return value in node.inputs or any(value in subgraph.links.captures for subgraph in node.subgraphs)
