"""A GraphDef names neither its outputs nor where it is fed. Callers choose them here."""

from collections.abc import Iterable, Mapping

from graphq.errors import InputError, one_line, suggest
from graphq.formats.graphdef.reader import split_reference, tensor_name
from graphq.ir import Graph, Model, Node, Port, Value

_MAX_LISTED = 8


def find_tensor(values: Mapping[str, Value], name: str) -> Value | None:
    """Among `model.values()`, by `node`, `node:0` or `node:port`."""
    return values.get(tensor_name(*split_reference(name)))


def keep_outputs(model: Model, names: Iterable[str] | str) -> None:
    """Make these the outputs, and remove whatever they do not need. A string may list several, by commas."""
    graph, values = model.graph, model.values()
    values |= graph.outputs_by_name()
    actions = {node.name: node for node in graph.nodes if not node.outputs}
    outputs: dict[str, Value] = {}
    kept: list[Node] = []
    for name in filter(None, map(str.strip, names.split(",") if isinstance(names, str) else names)):
        if (value := find_tensor(values, name)) is not None:
            outputs[tensor_name(*split_reference(name))] = value
        elif name in actions:
            kept.append(actions[name])
        else:
            raise InputError(f"the graph has no node {name!r}{suggest(name, values) or '.'} {_ends(graph)}")
    if not outputs and not kept:
        raise InputError(f"no output is named. {_ends(graph)}")
    graph.set_outputs(outputs.values(), map(Port, outputs))
    _prune(graph, kept)


def feed_at(model: Model, names: Iterable[str]) -> None:
    """Make inputs of these tensors, and remove whatever the outputs no longer need."""
    graph, values = model.graph, model.values()
    for name in names:
        value = find_tensor(values, name)
        if value is None:
            raise InputError(f"the graph has no tensor {name!r}{suggest(name, values)}")
        if value not in graph.inputs:
            fed = graph.add_input(value.name, value.type)
            value.relabel(graph.context.fresh_name(value.name))
            graph.replace(value, fed)
    _prune(graph, [])


def _ends(graph: Graph) -> str:
    names = [port.name for port in graph.ports]
    listed = ", ".join(map(one_line, names[:_MAX_LISTED])) + (", ..." if len(names) > _MAX_LISTED else "")
    return f"Its outputs are: {listed}" if names else "It has no outputs"


def _prune(graph: Graph, kept: list[Node]) -> None:
    needed: set[Node | Value] = set()
    pending = [*kept, *(value.producer or value for value in graph.outputs)]
    while pending:
        if (item := pending.pop()) not in needed:
            needed.add(item)
            if isinstance(item, Node):
                pending += [*item.controls, *(value.producer or value for value in item.inputs if value)]
    items: list[Node | Value] = [*graph.nodes, *graph.constants, *graph.inputs]
    graph.remove(*(item for item in items if item not in needed))
