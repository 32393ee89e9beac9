"""The graph: a networkx DiGraph behind the few edits that keep it consistent."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import networkx as nx
from numpy.typing import ArrayLike

from graphq.errors import InputError
from graphq.ir import checks, retyping
from graphq.ir.context import Context
from graphq.ir.links import Links
from graphq.ir.node import Node, Op, Origin, Value, consumers, graphs_among
from graphq.ir.ports import Port, needs_types, new_port, ports_for, renamed_ports
from graphq.ir.tensor import Tensor
from graphq.ir.types import UNKNOWN, Type

T = TypeVar("T")


class Graph:
    """Nodes and the values between them.

    An edit that would leave the model invalid raises an `InputError`, and changes nothing. Readers,
    copying and the rewrite engine use the unchecked edits further down.
    """

    def __init__(self, context: Context, name: str = "") -> None:
        self.context = context
        self.name = name
        self.owner: Node | None = None
        self.is_main = False
        """Whether this is a model's own graph, whose inputs and ports are its interface."""
        self.source: Any = None
        self.inputs: tuple[Value, ...] = ()
        self.outputs: tuple[Value, ...] = ()
        self.ports: tuple[Port, ...] = ()
        self.links = Links(self)
        """For this package alone."""
        self._wiring = self.links.wiring

    # Reading

    def __contains__(self, item: Node | Value) -> bool:
        vertices = self._wiring.after
        return item in vertices or (isinstance(item, Value) and item.producer in vertices)

    @property
    def nodes(self) -> tuple[Node, ...]:
        """The nodes in an order in which they can run, as near to the file's as that allows."""
        return self._wiring.running_order()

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
        return list(self.links.captures)

    def outputs_by_name(self) -> dict[str, Value]:
        """The outputs, under the names of their ports, which may differ from their own."""
        return {port.name: value for port, value in zip(self.ports, self.outputs, strict=True)}

    def as_networkx(self) -> nx.DiGraph[Node]:
        """A live, read-only view whose vertices are the nodes, for any networkx algorithm."""
        view: nx.DiGraph[Node] = nx.subgraph_view(self._wiring, filter_node=lambda x: isinstance(x, Node))
        return view

    def readers(self, value: Value) -> list[Node]:
        """The nodes here that read `value`, which may belong to an enclosing graph."""
        return list(self.links.readers(value))

    def sole_reader(self, value: Value) -> Node | None:
        readers = self.links.readers(value)
        first = next(readers, None)
        return first if next(readers, None) is None else None

    def waiters(self, node: Node) -> list[Node]:
        """The nodes that have this one as a control input."""
        return [later for later in self._wiring.after.get(node, ()) if node in later.controls]

    def returns(self, value: Value) -> bool:
        return value in self.links.returned

    def is_used(self, item: Node | Value) -> bool:
        """Whether anything here reads, returns or waits for a value or a node."""
        return self.links.is_used(item)

    def is_wired(self, node: Node) -> bool:
        """Whether the DiGraph has an edge for each thing that the node depends on."""
        sources = self._wiring.before[node]
        return all(value in sources or value.producer in sources for value in node.dependencies)

    def leads_to(self, earlier: Node, later: Node) -> bool:
        """Whether `later` is `earlier`, or depends on it."""
        return self._wiring.leads_to(earlier, later)

    # Checked edits

    def add_input(self, name: str, declared: Type = UNKNOWN) -> Value:
        if not name or (name in self.context.names and any(name == x.name for x in self.inputs)):
            raise InputError(f"an input needs a name of its own, not {name!r}")
        if declared.dtype is None and needs_types(self):
            raise InputError(f"the input {name!r} needs a type, as in Type(np.dtype('float32'), ('N', 3))")
        value = self.declare(Value(self, name, declared))
        self.inputs += (value,)
        return value

    def add_output(self, value: Value, port: Port | None = None) -> None:
        checks.check_visible(self, value)
        self.set_outputs([*self.outputs, value], [*self.ports, port or new_port(self, value)])

    def constant(self, contents: Tensor | ArrayLike, hint: str = "constant") -> Value:
        tensor = contents if isinstance(contents, Tensor) else Tensor(contents)
        return self.declare(Value(self, self.context.fresh_name(hint), const=tensor))

    def add(
        self, op: Op, inputs: Iterable[Value | None], attrs: Mapping[str, Any] | None = None, outputs: int = 1
    ) -> Node:
        """Add a node with fresh names. `graphq.rewrite.Builder` is the more convenient way."""
        context, operands = self.context, tuple(inputs)
        if not isinstance(op, Op):
            raise InputError(f"expected an operator such as Op('', 'Relu'), not {op!r}")
        for value in operands:
            if value is not None:
                checks.check_visible(self, value)
        checks.check_subgraphs(self, graphs_among(attrs or {}, Graph))
        name = context.fresh_name(op.name)
        results = tuple(Value(self, context.fresh_name(f"{name}_out")) for _ in range(outputs))
        node = Node(self, op, operands, attrs or {}, results, name)
        if context.editor:
            node.origin = Origin(context.editor, ())
        if context.find_fault is not None:
            if context.unchecked is not None:
                context.unchecked.append(node)
            elif fault := context.find_fault(node):
                raise InputError(fault)
            context.opsets.setdefault(op.domain, 1)
        return self.insert(node)

    def set_outputs(self, values: Iterable[Value], ports: Iterable[Port] | None = None) -> None:
        """Return these values, through `ports` if they are given.

        Otherwise a value that is returned already keeps its port. Another is declared with its own type,
        and has the name of the output that it displaces or, if the number of outputs changes, its own.
        """
        values = tuple(values)
        for value in values:
            checks.check_visible(self, value)
        ports = ports_for(self, values) if ports is None else tuple(ports)
        checks.check_ports(self, values, ports)
        present = {(value, id(port)) for value, port in zip(self.outputs, self.ports, strict=True)}
        for value, port in zip(values, ports, strict=True) if self.context.find_fault else ():
            if (value, id(port)) not in present and (fault := retyping.port_fault(value, port)):
                raise InputError(fault)
        self.return_values(values, ports)

    def set_inputs(
        self, node: Node, inputs: Iterable[Value | None], controls: Iterable[Node] | None = None
    ) -> None:
        """Give a node other operands, and other control inputs if any are passed."""
        checks.check_member(self, node)
        if node not in self:
            raise InputError(f"{node!r} is not in the graph")
        operands, earlier = tuple(inputs), node.controls if controls is None else tuple(controls)
        for index, value in enumerate(operands):
            if value is not None and value is not node.optional_input(index):
                checks.check_visible(self, value)
                if index not in node.back_edges:
                    checks.check_acyclic(node, value)
        for control in set(earlier).difference(node.controls):
            checks.check_member(self, control)
            checks.check_acyclic(node, control)
        retyping.edit_checked(self, [node], lambda: self.rewire(node, operands, earlier))

    def set_input(self, node: Node, index: int, value: Value | None) -> None:
        inputs = [*node.inputs, *[None] * (index + 1 - len(node.inputs))]
        inputs[index] = value
        self.set_inputs(node, inputs)

    def replace(self, old: Value, new: Value, *, sparing: Iterable[Node] = ()) -> None:
        """Make everything that reads or returns `old` use `new`, in subgraphs too."""
        if not isinstance(old, Value) or old.graph.context is not self.context:
            checks.check_visible(self, old)
        checks.check_visible(self, new)
        spared = set(sparing)
        for node in self.links.readers(old):
            if node not in spared and (not node.back_edges or old in node.dependencies):
                checks.check_acyclic(node, new)
        if self.context.find_fault and retyping.may_retype(old, new):
            readers = [node for node in dict.fromkeys(consumers(old, self)) if node not in spared]
            _ = new.type  # so that it is held against the ports
            retyping.edit_checked(self, readers, lambda: self.redirect(old, new, spared))
        else:
            self.redirect(old, new, spared)

    def remove(self, *items: Node | Value) -> None:
        """Remove nodes, stored constants or inputs. Nothing that stays may still use them."""
        checks.check_removable(self, dict.fromkeys(items))
        read: list[Value | None] = []
        for item in [item for item in dict.fromkeys(items) if item in self]:
            if isinstance(item, Node):
                read += [*item.inputs, *item.dependencies]
                self.links.discard(item)
            else:
                if item.const is None:
                    self.inputs = tuple(value for value in self.inputs if value is not item)
                self._wiring.discard(item)
        self.links.release(read)

    def sweep(
        self, values: Iterable[Value | None], removable: Callable[[Node], bool] = lambda _: True
    ) -> None:
        """Remove what defines these values if nothing uses it, and so on upstream."""
        pending = list(values)
        while pending:
            value = pending.pop()
            if value is None:
                continue
            links, node = value.graph.links, value.producer
            if node is None:
                if value.const is not None and not links.is_used(value):
                    links.wiring.discard(value)
            elif node in links.wiring.after and not links.is_used(node) and removable(node):
                read = node.dependencies
                pending += read
                for control in node.controls:
                    pending += control.outputs
                links.discard(node)
                if links.captures:
                    links.release([*node.inputs, *read])

    def retyping(self) -> AbstractContextManager[None]:
        """Around edits that change types step by step. They are checked at the end, and not undone."""
        return retyping.deferring(self)

    def rename_interface(self, value: Value, name: str) -> None:
        """What follows from giving an input or an output another name. `Value.name` calls this."""
        self.ports = renamed_ports(self, value, name)
        self.context.names.setdefault(name, 0)

    # Unchecked edits

    def declare(self, value: Value) -> Value:
        """Add a value that no node produces, under the name that it has."""
        self.declare_all((value,))
        return value

    def declare_all(self, values: Collection[Value]) -> None:
        for value in values:
            self.context.names.setdefault(value.name, 0)
        self._wiring.add(values)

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
        self.links.link(nodes)

    def return_values(self, values: Iterable[Value], ports: Iterable[Port]) -> None:
        """`set_outputs`, unchecked."""
        before, self.outputs, self.ports = self.outputs, tuple(values), tuple(ports)
        self.links.returned = set(self.outputs)
        for value in self.outputs:
            if value.graph is not self:
                self.links.vertex(value)
        self.links.release(before)
        if self.owner is not None:
            self.owner.refresh_types()

    def rewire(self, node: Node, inputs: Iterable[Value | None], controls: Iterable[Node]) -> None:
        """`set_inputs`, unchecked."""
        before = node.inputs
        self.links.unlink(node)
        node.inputs, node.controls = tuple(inputs), tuple(controls)
        self.links.link((node,))
        self.links.release(before)
        node.refresh_types()

    def redirect(self, old: Value, new: Value, spared: Container[Node] = ()) -> None:
        """`replace`, unchecked."""
        if old.producer and new.producer and new.producer.origin:
            new.producer.origin.adopt([old.producer])
        for node in self.readers(old):
            if node in spared:
                continue
            for subgraph in node.subgraphs:
                if old in subgraph.links.captures:
                    subgraph.redirect(old, new, spared)
            self._swap_operand(node, old, new)
        if old in self.links.returned:
            self.outputs = _swapped(self.outputs, old, new)
            self.links.move_return(old, new)
            if self.owner is not None:
                self.owner.refresh_types()

    def _swap_operand(self, node: Node, old: Value, new: Value) -> None:
        """Where one edge stands for `old` alone, only it moves: the node may have thousands of others."""
        inputs = _swapped(node.inputs, old, new)
        if node.subgraphs or node.controls or node.back_edges or (old.producer and old.producer.outputs[1:]):
            self.rewire(node, inputs, node.controls)
            return
        self.links.move_edge(node, old, new)
        node.inputs = inputs
        self.links.release((old,))
        node.refresh_types()


def _swapped(items: tuple[T, ...], old: T, new: T) -> tuple[T, ...]:
    """The items with `old` replaced by `new`. There may be thousands, so this has no Python loop."""
    swapped, index = list(items), -1
    for _ in range(items.count(old)):
        swapped[index := items.index(old, index + 1)] = new
    return tuple(swapped)
