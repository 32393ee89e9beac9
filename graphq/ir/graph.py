"""The graph: a networkx DiGraph behind the few edits that keep it consistent."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import networkx as nx
from numpy.typing import ArrayLike

from graphq.ir.node import Node, Op, Origin, Value
from graphq.ir.tensor import Tensor
from graphq.ir.types import UNKNOWN, Type
from graphq.ir.wiring import Vertex, Wiring


@dataclass(eq=False)
class Function:
    """A model-local operator, defined by a graph that has its own opsets."""

    op: Op
    overload: str
    graph: Graph
    source: Any = None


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
    editor: str = ""
    """The name of the running pass, which `Graph.add` records as a node's origin."""
    functions: list[Function] = field(default_factory=list)
    """The model's local functions."""

    def callee(self, node: Node) -> Function | None:
        """The local function that a node calls, if it is a call."""
        overload = getattr(node.source, "overload", "")
        return next((x for x in self.functions if x.op == node.op and x.overload == overload), None)

    def fresh_name(self, hint: str) -> str:
        name = hint
        while name in self.names:
            self.names[hint] += 1
            name = f"{hint}_{self.names[hint]}"
        self.names[name] = 0
        return name

    def copy(self) -> Context:
        return Context(dict(self.opsets), self.infer, dict(self.names), functions=list(self.functions))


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
        self._wiring = Wiring()
        self._captures: dict[Value, None] = {}
        self._loop_readers: dict[Value, list[Node]] = {}
        self._returned: set[Value] = set()
        self._order: tuple[Node, ...] | None = None

    # Reading

    def __contains__(self, item: Node | Value) -> bool:
        vertices = self._wiring.after
        return item in vertices or (isinstance(item, Value) and item.producer in vertices)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes in an order in which they can run, as near to the file's as that allows."""
        if self._order is None:
            self._order = self._wiring.running_order()
        return self._order

    def graphs(self) -> Iterator[Graph]:
        """This graph, then every graph nested in it."""
        yield self
        for node in self.nodes:
            for subgraph in node.subgraphs:
                yield from subgraph.graphs()

    def all_nodes(self) -> list[Node]:
        """The nodes of this graph and of every graph nested in it."""
        return [*itertools.chain.from_iterable(graph.nodes for graph in self.graphs())]

    def all_values(self) -> list[Value]:
        """Every value defined in this graph or in one nested in it."""
        values: list[Value] = []
        for graph in self.graphs():
            values += [*graph.inputs, *graph.constants]
            values += [value for node in graph.nodes for value in node.outputs if value.name]
        return values

    @property
    def leaves(self) -> list[Value]:
        """The values defined here that no node produces."""
        return [x for x in self._wiring.after if type(x) is Value and x.graph is self]

    @property
    def constants(self) -> list[Value]:
        """The stored constants, which no node produces."""
        return [value for value in self.leaves if value.const is not None]

    @property
    def captures(self) -> list[Value]:
        """The values of enclosing graphs that this one reads."""
        return list(self._captures)

    def outputs_by_name(self) -> dict[str, Value]:
        """Under the names of their ports, which may differ from their own."""
        return {port.name: value for port, value in zip(self.ports, self.outputs, strict=True)}

    def as_networkx(self) -> nx.DiGraph[Node]:
        """A live, read-only view whose vertices are the nodes, for any networkx algorithm."""
        view: nx.DiGraph[Node] = nx.subgraph_view(self._wiring, filter_node=lambda x: isinstance(x, Node))
        return view

    def readers(self, value: Value) -> list[Node]:
        """The nodes here that read `value`, which may belong to an enclosing graph."""
        return list(self._readers(value))

    def sole_reader(self, value: Value) -> Node | None:
        readers = self._readers(value)
        first = next(readers, None)
        return first if next(readers, None) is None else None

    def waiters(self, node: Node) -> list[Node]:
        """The nodes that have this one as a control input."""
        return [later for later in self._wiring.after.get(node, ()) if node in later.controls]

    def returns(self, value: Value) -> bool:
        return value in self._returned

    def is_used(self, item: Node | Value) -> bool:
        """Whether anything here reads, returns or waits for a value or a node."""
        if self._wiring.after.get(item):
            return True
        if isinstance(item, Value):
            return item in self._returned or any(self._readers(item))
        return not (
            self._returned.isdisjoint(item.outputs) and self._loop_readers.keys().isdisjoint(item.outputs)
        )

    def is_wired(self, node: Node) -> bool:
        """Whether the DiGraph has an edge for each thing that the node depends on."""
        sources = self._wiring.before[node]
        return all(value in sources or value.producer in sources for value in node.dependencies)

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
        node = Node(self, op, tuple(inputs), attrs or {}, results, name)
        if self.context.editor:
            node.origin = Origin(self.context.editor, ())
        return self.insert(node)

    def declare(self, value: Value) -> Value:
        """Add a value that no node produces, under the name that it has."""
        self.context.names.setdefault(value.name, 0)
        self._wiring.add((value,))
        return value

    def insert(self, node: Node) -> Node:
        """Add a node under the names that it has."""
        self.insert_all((node,))
        return node

    def insert_all(self, nodes: Sequence[Node]) -> None:
        """Add nodes that may read one another in any order."""
        names = self.context.names
        self._wiring.add(nodes)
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
        self._returned = set(self.outputs)
        for value in self.outputs:
            if value.graph is not self:
                self._vertex(value)
        self._release(before)
        if self.owner is not None:
            self.owner.refresh_types()

    def set_inputs(
        self, node: Node, inputs: Iterable[Value | None], controls: Iterable[Node] | None = None
    ) -> None:
        """Give a node other operands, and other control inputs if any are passed."""
        before = node.inputs
        self._forget_back_edges(node)
        self._wiring.disconnect(node)
        node.inputs = tuple(inputs)
        if controls is not None:
            node.controls = tuple(controls)
        self._link(node)
        self._release(before)
        node.refresh_types()

    def set_input(self, node: Node, index: int, value: Value | None) -> None:
        inputs = [*node.inputs, *[None] * (index + 1 - len(node.inputs))]
        inputs[index] = value
        self.set_inputs(node, inputs)

    def replace(self, old: Value, new: Value, *, sparing: Iterable[Node] = ()) -> None:
        """Make everything that reads or returns `old` use `new`, in subgraphs too."""
        if old.producer and new.producer and new.producer.origin:
            new.producer.origin.adopt([old.producer])
        spared = set(sparing)
        for node in self.readers(old):
            if node in spared:
                continue
            for subgraph in node.subgraphs:
                if old in subgraph._captures:
                    subgraph.replace(old, new, sparing=spared)
            self._redirect(node, old, new)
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
            self._wiring.discard(item)
        self._order = None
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
                if value.const is not None and value in graph and not graph.is_used(value):
                    graph.remove(value)
            elif node in graph._wiring.after and not graph.is_used(node) and removable(node):
                pending += node.dependencies
                for control in node.controls:
                    pending += control.outputs
                graph.remove(node)

    # Keeping the DiGraph in step

    def _readers(self, value: Value) -> Iterator[Node]:
        producer = value.producer if value.graph is self else None
        successors = self._wiring.after.get(producer or value, {})
        for node in successors:
            # An edge from a node may stand for another of its results, or for a control input.
            if producer is None or value in node.inputs or any(value in g._captures for g in node.subgraphs):
                yield node
        if value in self._loop_readers:
            yield from (node for node in dict.fromkeys(self._loop_readers[value]) if node not in successors)

    def _vertex(self, value: Value) -> Vertex:
        """What stands for a value in the DiGraph. One from outside is captured on the way."""
        if value.graph is self:
            return value.producer or value
        if value not in self._captures:
            self._captures[value] = None
            self._wiring.add((value,))
            if (owner := self.owner) is not None and owner in owner.graph:
                owner.graph._link(owner)
        return value

    def _link(self, node: Node) -> None:
        self._wiring.connect(map(self._vertex, node.dependencies), node)
        if node.controls:
            self._wiring.connect(node.controls, node)
        for index in node.back_edges:
            self._loop_readers.setdefault(node.input(index), []).append(node)
        self._order = None

    def _redirect(self, node: Node, old: Value, new: Value) -> None:
        """Where one edge stands for `old` alone, only it moves: the node may have thousands of others."""
        inputs = tuple([new if value is old else value for value in node.inputs])
        if node.subgraphs or node.controls or node.back_edges or (old.producer and old.producer.outputs[1:]):
            self.set_inputs(node, inputs)
            return
        self._wiring.cut(self._vertex(old), node)
        self._wiring.connect((self._vertex(new),), node)
        node.inputs, self._order = inputs, None
        self._release((old,))
        node.refresh_types()

    def _forget_back_edges(self, node: Node) -> None:
        for index in node.back_edges:
            value = node.input(index)
            self._loop_readers[value].remove(node)
            if not self._loop_readers[value]:
                del self._loop_readers[value]

    def _release(self, values: Iterable[Value | None]) -> None:
        """Stop capturing those of the values that nothing here reads any more."""
        for value in values if self._captures else ():
            if value is not None and value in self._captures and not self.is_used(value):
                del self._captures[value]
                self._wiring.discard(value)
                if (owner := self.owner) is not None and owner in owner.graph:
                    owner.graph._wiring.disconnect(owner)
                    owner.graph._link(owner)
                    owner.graph._release([value])
