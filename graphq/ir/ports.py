"""A graph's outputs as its callers know them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from graphq.errors import InputError
from graphq.ir.node import Value
from graphq.ir.types import UNKNOWN, Type

if TYPE_CHECKING:
    from graphq.ir.graph import Graph


class Port(NamedTuple):
    """An output as callers know it. It stays the same whichever value comes to feed it."""

    name: str
    declared: Type = UNKNOWN
    source: Any = None


def needs_types(graph: Graph) -> bool:
    """Whether its file must state the type of each input and output."""
    return graph.is_main and graph.context.find_fault is not None


def ports_for(graph: Graph, values: Sequence[Value]) -> tuple[Port, ...]:
    """The ports that `Graph.set_outputs` chooses when it is given none."""
    same_count = len(values) == len(graph.outputs)
    if graph.owner is not None and not same_count:
        raise InputError(f"{graph.owner!r} needs {len(graph.outputs)} outputs, not {len(values)}")
    if needs_types(graph) and not values:
        raise InputError("a model needs at least one output")
    free: dict[Value, list[Port]] = {}
    for value, port in zip(graph.outputs, graph.ports, strict=True):
        free.setdefault(value, []).append(port)
    kept = [free[value].pop(0) if free.get(value) else None for value in values]
    names = {port.name for port in kept if port}
    ports = []
    for index, (value, own) in enumerate(zip(values, kept, strict=True)):
        displaced = graph.ports[index] if same_count and graph.ports[index].name not in names else None
        # The owner of a subgraph has the types of its results to keep.
        ports.append(own or (graph.owner and displaced) or new_port(graph, value, displaced))
    return tuple(ports)


def new_port(graph: Graph, value: Value, displaced: Port | None = None) -> Port:
    """One with the value's type, and with the name of the port that it displaces or else the value's."""
    if needs_types(graph) and value.dtype is None and value.source is None:
        if displaced is not None and displaced.declared.dtype is not None:
            return displaced
        raise InputError(f"the type of {value!r} is unknown; return it through a Port(name, Type(...))")
    if displaced is not None and all(displaced.name != x.name for x in graph.inputs):
        name = displaced.name
    elif graph.outputs_by_name().get(value.name, value) is value:
        name = value.name
    else:
        name = graph.context.fresh_name(value.name)
    if not needs_types(graph):
        return Port(name, value.declared)
    return Port(name, Type(value.dtype, value.shape), value.source if value.dtype is None else None)


def renamed_ports(graph: Graph, value: Value, name: str) -> tuple[Port, ...]:
    """Of several ports that return the value, the one with its name is renamed, or else the first."""
    ports = list(graph.ports)
    taken = [x.name for x in graph.inputs if x is not value]
    taken += [port.name for port, x in zip(ports, graph.outputs, strict=True) if x is not value]
    if not name or name in taken:
        raise InputError(f"{value!r} cannot be named {name!r}: each input and output needs its own name")
    if indices := [index for index, output in enumerate(graph.outputs) if output is value]:
        index = next((i for i in indices if ports[i].name == value.name), indices[0])
        ports[index] = ports[index]._replace(name=name)
    return tuple(ports)
