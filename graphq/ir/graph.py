"""The graph: a networkx DiGraph behind the few edits that keep it consistent."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import networkx as nx
from numpy.typing import ArrayLike

from graphq.errors import InputError
from graphq.ir.node import Node, Op, Value
from graphq.ir.tensor import Tensor
from graphq.ir.types import UNKNOWN, Type


def _infer_nothing(node: Node) -> Sequence[Type]:
    return [UNKNOWN] * len(node.outputs)


@dataclass
class Context:
    """What a graph shares with its subgraphs."""

    opsets: dict[str, int] = field(default_factory=dict)
    infer: Callable[[Node], Sequence[Type]] = _infer_nothing
    """The types of a node's results, given those of its operands."""
    names: dict[str, int] = field(default_factory=dict)
    """Each name in use, with the last suffix tried after it."""

    def fresh_name(self, hint: str) -> str:
        name = hint
        while name in self.names:
            self.names[hint] += 1
            name = f"{hint}_{self.names[hint]}"
        self.names[name] = 0
        return name

    def copy(self) -> Context:
        return Context(dict(self.opsets), self.infer, dict(self.names))


class Port(NamedTuple):
    """An output as callers know it. It stays the same whichever value comes to feed it."""

    name: str
    declared: Type = UNKNOWN
    source: Any = None


class Graph:
    """Nodes and the values between them.

    The DiGraph is the only record of membership and of who reads what. Its vertices are the nodes,
    and the values that no node here produces: inputs, stored constants, and values captured from an
    enclosing graph. A captured value is also an edge into the owning node out there, so ordering,
    replacement and dead-code removal see through subgraphs.
    """

    def __init__(self, context: Context, name: str = "") -> None:
        self.context = context
        self.name = name
        self.owner: Node | None = None
        self.source: Any = None
        self.inputs: tuple[Value, ...] = ()
        self.outputs: tuple[Value, ...] = ()
        self.ports: tuple[Port, ...] = ()
        self._digraph: nx.DiGraph[Any] = nx.DiGraph()
        self._captures: dict[Value, None] = {}
        self._loop_readers: dict[Value, list[Node]] = {}
        self._returned: Counter[Value] = Counter()
        self._order: tuple[Node, ...] | None = None

    # Reading

    def __contains__(self, item: Node | Value) -> bool:
        return item in self._digraph or (isinstance(item, Value) and item.producer in self._digraph)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes in an order in which they can run, as near to the file's as that allows."""
        if self._order is None:
            self._order = self._sorted()
        return self._order

    def graphs(self) -> Iterator[Graph]:
        """This graph, then every graph nested in it."""
        yield self
        for node in self.nodes:
            for subgraph in node.subgraphs:
                yield from subgraph.graphs()

    def all_nodes(self) -> list[Node]:
        """The nodes of this graph and of every graph nested in it."""
        return [node for graph in self.graphs() for node in graph.nodes]

    def all_values(self) -> list[Value]:
        """Every value defined in this graph or in one nested in it."""
        values: list[Value] = []
        for graph in self.graphs():
            values += [*graph.inputs, *graph.constants]
            values += [value for node in graph.nodes for value in node.outputs if value.name]
        return values

    @property
    def constants(self) -> list[Value]:
        """The stored constants, which no node produces."""
        return [x for x in self._digraph if isinstance(x, Value) and x.const is not None and x.graph is self]

    @property
    def captures(self) -> list[Value]:
        """The values of enclosing graphs that this one reads."""
        return list(self._captures)

    def as_networkx(self) -> nx.DiGraph[Node]:
        """A live, read-only view whose vertices are the nodes, for any networkx algorithm."""
        view: nx.DiGraph[Node] = nx.subgraph_view(self._digraph, filter_node=lambda x: isinstance(x, Node))
        return view

    def readers(self, value: Value) -> list[Node]:
        """The nodes here that read `value`, which may belong to an enclosing graph."""
        return list(self._readers(value))

    def sole_reader(self, value: Value) -> Node | None:
        first_two = list(itertools.islice(self._readers(value), 2))
        return first_two[0] if len(first_two) == 1 else None

    def returns(self, value: Value) -> bool:
        return value in self._returned

    def is_used(self, item: Node | Value) -> bool:
        """Whether anything here reads, returns or waits for a value or a node."""
        if isinstance(item, Value):
            return item in self._returned or next(self._readers(item), None) is not None
        if next(self._digraph.successors(item), None) is not None:
            return True
        return any(value in self._returned or value in self._loop_readers for value in item.outputs)

    # Adding

    def add_input(self, name: str, declared: Type = UNKNOWN) -> Value:
        value = self.declare(Value(self, name, declared))
        self.inputs += (value,)
        return value

    def add_output(self, value: Value, port: Port | None = None) -> None:
        self.set_outputs([*self.outputs, value], [*self.ports, port or Port(value.name, value.declared)])

    def constant(self, contents: Tensor | ArrayLike, hint: str = "constant") -> Value:
        tensor = contents if isinstance(contents, Tensor) else Tensor(contents)
        return self.declare(Value(self, self.context.fresh_name(hint), const=tensor))

    def add(
        self, op: Op, inputs: Iterable[Value | None], attrs: Mapping[str, Any] | None = None, outputs: int = 1
    ) -> Node:
        """Add a node with fresh names. `graphq.rewrite.Builder` is the more convenient way."""
        name = self.context.fresh_name(op.name)
        results = tuple(Value(self, self.context.fresh_name(f"{name}_out")) for _ in range(outputs))
        return self.insert(Node(self, op, tuple(inputs), attrs or {}, results, name))

    def declare(self, value: Value) -> Value:
        """Add a value that no node produces, under the name that it has."""
        self.context.names.setdefault(value.name, 0)
        self._digraph.add_node(value)
        return value

    def insert(self, node: Node) -> Node:
        """Add a node under the names that it has."""
        self.insert_all((node,))
        return node

    def insert_all(self, nodes: Sequence[Node]) -> None:
        """Add nodes that may read one another in any order."""
        names = self.context.names
        self._digraph.add_nodes_from(nodes)
        for node in nodes:
            names.setdefault(node.name, 0)
            for value in node.outputs:
                names.setdefault(value.name, 0)
            for subgraph in node.subgraphs:
                subgraph.owner = node
            self._link(node)

    # Changing

    def set_outputs(self, values: Iterable[Value], ports: Iterable[Port] | None = None) -> None:
        """Return these values, through the present ports unless others are given."""
        before, self.outputs = self.outputs, tuple(values)
        if ports is not None:
            self.ports = tuple(ports)
        self._returned = Counter(self.outputs)
        for value in self.outputs:
            self._vertex(value)
        self._release(before)

    def set_inputs(
        self, node: Node, inputs: Iterable[Value | None], controls: Iterable[Node] | None = None
    ) -> None:
        """Give a node other operands, and other control inputs if any are passed."""
        before = node.inputs
        self._unlink(node)
        node.inputs = tuple(inputs)
        if controls is not None:
            node.controls = tuple(controls)
        self._link(node)
        self._release(before)

    def set_input(self, node: Node, index: int, value: Value | None) -> None:
        inputs = [*node.inputs, *[None] * (index + 1 - len(node.inputs))]
        inputs[index] = value
        self.set_inputs(node, inputs)

    def replace(self, old: Value, new: Value, *, sparing: Iterable[Node] = ()) -> None:
        """Make everything that reads or returns `old` use `new`, in subgraphs too."""
        spared = set(sparing)
        for node in self.readers(old):
            if node in spared:
                continue
            for subgraph in node.subgraphs:
                if old in subgraph._captures:
                    subgraph.replace(old, new, sparing=spared)
            self.set_inputs(node, [new if value is old else value for value in node.inputs])
        if old in self._returned:
            self.set_outputs([new if value is old else value for value in self.outputs])

    def remove(self, *items: Node | Value) -> None:
        """Remove nodes, stored constants or inputs. Nothing that stays may still read them."""
        read: list[Value | None] = []
        for item in items:
            if isinstance(item, Node):
                read += [*item.inputs, *item.dependencies] if item.subgraphs else item.inputs
                self._forget_back_edges(item)
            elif item.const is None:
                self.inputs = tuple(value for value in self.inputs if value is not item)
        self._digraph.remove_nodes_from(items)
        self._order = None
        if self._captures:
            self._release(read)

    def sweep(self, values: Iterable[Value | None], removable: Callable[[Node], bool]) -> None:
        """Remove what defines these values if nothing uses it, and so on upstream."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value is None:
                continue
            graph, node = value.graph, value.producer
            if node is None:
                if value.const is not None and value in graph._digraph and not graph.is_used(value):
                    graph.remove(value)
            elif node in graph._digraph and not graph.is_used(node) and removable(node):
                pending += node.dependencies
                graph.remove(node)

    # Keeping the DiGraph in step

    def _readers(self, value: Value) -> Iterator[Node]:
        node = value.producer if value.graph is self else None
        vertex = node or value
        if vertex in self._digraph:
            for reader in self._digraph.successors(vertex):
                if (
                    node is None
                    or value in reader.inputs
                    or (reader.subgraphs and value in reader.dependencies)
                ):
                    yield reader
        yield from self._loop_readers.get(value, ())

    def _vertex(self, value: Value) -> Node | Value:
        if value.graph is self:
            return value.producer or value
        if value not in self._captures:
            self._captures[value] = None
            self._digraph.add_node(value)
            if self.owner is not None:
                self.owner.graph._link(self.owner)
        return value

    def _link(self, node: Node) -> None:
        add_edge = self._digraph.add_edge
        for value in node.dependencies:
            add_edge(self._vertex(value), node)
        for control in node.controls:
            add_edge(control, node)
        for index in node.back_edges:
            self._loop_readers.setdefault(node.input(index), []).append(node)
        self._order = None

    def _unlink(self, node: Node) -> None:
        for vertex in list(self._digraph.predecessors(node)):
            self._digraph.remove_edge(vertex, node)
        self._forget_back_edges(node)

    def _forget_back_edges(self, node: Node) -> None:
        for index in node.back_edges:
            value = node.input(index)
            self._loop_readers[value].remove(node)
            if not self._loop_readers[value]:
                del self._loop_readers[value]

    def _release(self, values: Iterable[Value | None]) -> None:
        """Stop capturing those of the values that nothing here reads any more."""
        for value in values:
            if value is not None and value in self._captures and not self.is_used(value):
                del self._captures[value]
                self._digraph.remove_node(value)
                if (owner := self.owner) is not None and owner in owner.graph:
                    owner.graph.set_inputs(owner, owner.inputs)
                    owner.graph._release([value])

    def _sorted(self) -> tuple[Node, ...]:
        """Depth first from each node in turn. Unlike networkx's sort, it leaves a sorted graph as it is."""
        predecessors = self._digraph.predecessors
        placed: dict[Node, None] = {}
        visiting: set[Node] = set()
        pending = [vertex for vertex in self._digraph if isinstance(vertex, Node)][::-1]
        while pending:
            node = pending[-1]
            waiting = [x for x in predecessors(node) if x not in placed and isinstance(x, Node)]
            if not waiting:
                placed[pending.pop()] = None
            elif node in visiting:
                raise InputError(f"the graph has a cycle through {node.op} node {node.label!r}")
            else:
                visiting.add(node)
                pending += reversed(waiting)
        return tuple(placed)
