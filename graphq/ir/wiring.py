"""The networkx DiGraph under a `Graph`."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import networkx as nx

from graphq.errors import InputError
from graphq.ir.node import Node, Value

Vertex: TypeAlias = Node | Value
_Adjacency: TypeAlias = dict[Vertex, dict[Any, dict[str, Any]]]

_LEVEL_GAP = 1 << 20
"""Room between two nodes' levels, so that those inserted there lift no others."""

if TYPE_CHECKING:
    _DiGraph = nx.DiGraph[Any]
else:
    _DiGraph = nx.DiGraph


class Wiring(_DiGraph):
    """A DiGraph with quick edits: networkx's own spend most of their time on attributes, unused here.

    They write its private dictionaries. So pyproject.toml bounds networkx's version, and a test holds
    the result against a DiGraph that is edited through the public interface.
    """

    _succ: _Adjacency
    _pred: _Adjacency
    _node: dict[Vertex, dict[str, Any]]

    def __init__(self) -> None:
        super().__init__()
        del self.__networkx_cache__  # the edits below would leave it stale
        self.after, self.before = self._succ, self._pred
        self._order: tuple[Node, ...] | None = None
        self._levels: dict[Vertex, int] | None = None
        """They never fall along an edge. Kept only once `leads_to` is used, so rules do not pay for them."""

    def add(self, vertices: Iterable[Vertex]) -> None:
        after, before, attributes = self.after, self.before, self._node
        for vertex in vertices:
            if vertex not in after:
                after[vertex], before[vertex], attributes[vertex] = {}, {}, {}
                if type(vertex) is not Value:
                    self._order = None

    def connect(self, source: Vertex, target: Node) -> None:
        after, self._order = self.after, None
        if source not in after:
            self.add((source,))
        after[source][target] = self.before[target][source] = {}
        if self._levels is not None:
            self._lift(target, self._levels.get(source, 0) + (not after[target]), self._levels)

    def leads_to(self, start: Node, end: Node) -> bool:
        """Whether there is a path. Only the levels between the two are searched."""
        if self._levels is None:
            depths: dict[Vertex, int] = {}
            for node in self.running_order():
                depths[node] = _LEVEL_GAP + max((depths.get(x, 0) for x in self.before[node]), default=0)
            self._levels = depths
        levels, pending, seen = self._levels, [start], {start}
        limit = levels.get(end, 0)
        while pending and end not in seen:
            for node in self.after.get(pending.pop(), ()):
                if node not in seen and levels.get(node, 0) <= limit:
                    seen.add(node)
                    pending.append(node)
        return end in seen

    def _lift(self, node: Node, level: int, levels: dict[Vertex, int]) -> None:
        pending = [node]
        while pending:
            if levels.get(node := pending.pop(), 0) < level:
                levels[node] = level
                pending += self.after[node]

    def cut(self, source: Vertex, target: Node) -> None:
        del self.after[source][target], self.before[target][source]
        self._order = None

    def disconnect(self, target: Node) -> None:
        """Remove every edge into a node."""
        for source in self.before[target]:
            del self.after[source][target]
        self.before[target].clear()
        self._order = None

    def discard(self, vertex: Vertex) -> None:
        after, before = self.after, self.before
        if vertex in after:
            for source in before.pop(vertex):
                del after[source][vertex]
            for target in after.pop(vertex):
                del before[target][vertex]
            del self._node[vertex]
            self._order = None
            if self._levels is not None:
                self._levels.pop(vertex, None)

    def running_order(self) -> tuple[Node, ...]:
        """Unlike networkx's topological sort, this leaves nodes that are in order as they are."""
        if self._order is None:
            self._order = self._sorted()
        return self._order

    def _sorted(self) -> tuple[Node, ...]:
        placed: dict[Any, None] = {vertex: None for vertex in self.before if type(vertex) is Value}
        leaves = len(placed)
        for vertex, sources in self.before.items():
            for source in sources:
                if source not in placed:
                    self._place_with_ancestors(vertex, placed)
                    break
            else:
                placed[vertex] = None
        return tuple(placed)[leaves:]

    def _place_with_ancestors(self, last: Vertex, placed: dict[Any, None]) -> None:
        pending: list[Any] = [last]
        visited = set()
        while pending:
            node = pending[-1]
            waiting = [source for source in self.before[node] if source not in placed]
            if not waiting:
                placed[pending.pop()] = None
            elif node in visited:
                cycle = [each for each in pending[pending.index(node) :] if each in visited and each.origin]
                maker = f", with a node made by {cycle[0].origin.made_by}" if cycle else ""
                raise InputError(f"the graph has a cycle through {node.op} node {node.label!r}{maker}")
            else:
                visited.add(node)
                pending += reversed(waiting)
