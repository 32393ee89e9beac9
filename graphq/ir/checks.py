"""What `Graph`'s edits demand of the structure. Each check raises before anything has changed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from graphq.errors import InputError
from graphq.ir.node import Node, Value

if TYPE_CHECKING:
    from graphq.ir.graph import Graph
    from graphq.ir.ports import Port


def check_member(graph: Graph, item: Node | Value) -> None:
    if not isinstance(item, Node | Value):
        raise InputError(f"expected a Node or a Value, not {item!r}")
    if item.graph.context is not graph.context:
        raise InputError(f"{item!r} belongs to another model, or to another copy of this one")
    if item.graph is not graph:
        raise InputError(f"{item!r} belongs to another graph of the model; edit it through its own `.graph`")


def check_visible(graph: Graph, value: Value) -> None:
    """A graph may use its own values, and those of the graphs around it."""
    if not isinstance(value, Value):
        remedy = "take its .output" if isinstance(value, Node) else "wrap numbers in graph.constant(...)"
        raise InputError(f"expected a Value, not {value!r}; {remedy}")
    if value.graph.context is not graph.context:
        raise InputError(f"{value!r} belongs to another model, or to another copy of this one")
    scope = list(_scope(graph))
    # A subgraph that no node owns yet may be put anywhere, and read what is staged beside that node.
    is_loose = not scope[-1].is_main and scope[-1] not in _scope(value.graph)
    if value not in value.graph and not is_loose:
        raise InputError(f"{value!r} is not in the graph: it was removed, or a Builder has yet to commit it")
    if not value.name:
        raise InputError(f"result {value.index} of {value.producer!r} is omitted, so nothing can use it")
    if value.graph not in scope and not is_loose:
        raise InputError(f"{value!r} is inside the subgraph {value.graph.name!r}, and is not visible here")


def check_acyclic(reader: Node, source: Node | Value) -> None:
    """Refuse to make `reader` depend on something that depends on it."""
    earlier = source if isinstance(source, Node) else source.producer
    node: Node | None = reader
    while node is not None and node.graph is not source.graph:
        node = node.graph.owner
    if earlier is not None and node is not None and source.graph.leads_to(node, earlier):
        hint = "; to insert a node, pass it in `sparing`" if node is earlier else ""
        raise InputError(
            f"{reader!r} cannot use {source!r}, which depends on it: that would be a cycle{hint}"
        )


def check_subgraphs(graph: Graph, subgraphs: Iterable[Graph]) -> None:
    for subgraph in subgraphs:
        owner = subgraph.owner
        if subgraph.context is not graph.context or subgraph.is_main:
            raise InputError(f"the graph {subgraph.name!r} is not a subgraph made for this model")
        if owner is not None and owner in owner.graph:
            raise InputError(f"the subgraph {subgraph.name!r} belongs to {owner!r}; Builder.like copies it")
        for value in subgraph.captures:
            check_visible(graph, value)


def check_removable(graph: Graph, items: Collection[Node | Value]) -> None:
    for item in items:
        check_member(graph, item)
        if isinstance(item, Value) and item.producer is not None:
            raise InputError(f"{item!r} is a node's result; remove the node, its `.producer`")
        if graph.owner is not None and item in graph.inputs:
            raise InputError(f"cannot remove {item!r}: {graph.owner!r} feeds it")
        for value in item.outputs if isinstance(item, Node) else (item,):
            if graph.returns(value):
                raise InputError(f"cannot remove {item!r}: {value!r} is an output; replace it first")
            for reader in graph.readers(value):
                if reader not in items:
                    raise InputError(f"cannot remove {item!r}: {reader!r} still reads {value!r}")
        for waiter in graph.waiters(item) if isinstance(item, Node) else ():
            if waiter not in items:
                raise InputError(f"cannot remove {item!r}: {waiter!r} still waits for it")


def check_ports(graph: Graph, values: Sequence[Value], ports: Sequence[Port]) -> None:
    if len(values) != len(ports):
        raise InputError(f"{len(values)} values cannot be returned through {len(ports)} ports")
    named = {value.name: value for value in graph.inputs if graph.is_main}
    present = set(zip(graph.outputs, (port.name for port in graph.ports), strict=True))
    for value, port in zip(values, ports, strict=True):
        if not port.name or not isinstance(port.name, str):
            raise InputError(f"an output needs a name, not {port.name!r}")
        if named.setdefault(port.name, value) is not value and (value, port.name) not in present:
            raise InputError(f"the name {port.name!r} is taken by another input or output")
        named[port.name] = value


def _scope(graph: Graph) -> Iterator[Graph]:
    """The graph, then each one around it."""
    yield graph
    while graph.owner is not None:
        graph = graph.owner.graph
        yield graph
