"""The structural invariants that every pass must leave intact."""

from collections.abc import Iterator

from graphq.errors import CheckError, InputError
from graphq.ir.graph import Graph
from graphq.ir.model import Model
from graphq.ir.node import Node, Value
from graphq.ir.types import Type


def verify(model: Model) -> None:
    """Raise a `CheckError` that names the first thing wrong with the model's structure."""
    for graph in (model.graph, *(function.graph for function in model.functions)):
        try:
            fault = next(_faults(graph, ()), None)
        except InputError as cycle:
            fault = str(cycle)
        if fault:
            raise CheckError(f"invalid graph: {fault}")


def _faults(graph: Graph, enclosing: tuple[Graph, ...]) -> Iterator[str]:
    scope = (*enclosing, graph)

    def visible(value: Value) -> bool:
        return value.graph in scope and value in value.graph

    for node in graph.nodes:
        for value in node.inputs:
            if value is not None and not visible(value):
                yield f"{node!r} reads {value!r}, which is not defined there"
        for subgraph in node.subgraphs:
            if subgraph.owner is not node:
                yield f"{node!r} shares a subgraph with another node"
            yield from _faults(subgraph, scope)
        yield from _node_faults(node, graph)
    if len(graph.outputs) != len(graph.ports):
        yield f"{len(graph.outputs)} values are returned through {len(graph.ports)} outputs"
    for value, port in zip(graph.outputs, graph.ports, strict=False):
        if not visible(value):
            yield f"output {port.name!r} is {value!r}, which is not defined there"
        elif _contradict(port.declared, value.type):
            yield f"output {port.name!r} is declared as {port.declared} but is {value.type}"


def _node_faults(node: Node, graph: Graph) -> Iterator[str]:
    if node.graph is not graph:
        yield f"{node!r} belongs to another graph"
    if any(value.producer is not node for value in node.outputs):
        yield f"{node!r} shares a result with another node"
    if not graph.is_wired(node):
        yield f"the operands of {node!r} were changed behind the graph's back; use Graph.set_inputs"
    for control in node.controls:
        if control not in graph:
            yield f"{node!r} waits for {control!r}, which is not in the graph"


def _contradict(declared: Type, found: Type) -> bool:
    """Whether two types conflict.

    Only element types count: exporters often declare stale shapes, and runtimes accept them.
    """
    return declared.dtype is not None and found.dtype is not None and declared.dtype != found.dtype
