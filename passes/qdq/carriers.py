"""Looking through the nodes that only carry values along, as ONNX Runtime does before it fuses a layer."""

import networkx as nx

from graphq.dialects import Trait, has_trait, is_pure
from graphq.dialects.qdq import qparams_of
from graphq.ir import Array, Node, Value
from graphq.runtime.folding import compute

_ALSO_CARRY = ("Cast", "Clip", "Dropout", "MaxPool", "Relu")
"""The runtime drops these where they change nothing, or moves quantizers through them."""


def carries(node: Node) -> bool:
    return has_trait(node.op, Trait.MOVES_DATA) or node.is_op(*_ALSO_CARRY)


def dequantizer_behind(value: Value) -> Node | None:
    """The DequantizeLinear whose result the value is, perhaps rearranged."""
    while (node := value.producer) and carries(node):
        value = node.input(0)
    return value.made_by("DequantizeLinear")


def carried_from(dequantized: Value) -> list[Value]:
    """The value, and each that is a rearrangement of it."""
    values = [dequantized]
    for value in values:
        carriers = (node for node in readers(value) if carries(node) and node.input(0) is value)
        values += [result for node in carriers for result in node.outputs]
    return values


def readers(value: Value) -> list[Node]:
    """The nodes that have the value as an operand, in its own graph or in a subgraph."""
    nodes = (x for user in value.users for x in (user, *(n for g in user.subgraphs for n in g.all_nodes())))
    return [node for node in nodes if value in node.inputs]


def constant_sources(value: Value) -> list[Node] | None:
    """The nodes that compute the value from constants, in order. None if it depends on an input."""
    sources: nx.DiGraph[Node] = nx.DiGraph()
    waiting: list[tuple[Value, Node | None]] = [(value, None)]
    while waiting:
        operand, reader = waiting.pop()
        if operand.const is not None:
            continue
        if (node := operand.producer) is None or not is_pure(node):
            return None
        if node not in sources:
            sources.add_node(node)
            waiting += [(x, node) for x in node.dependencies]
        if reader is not None:
            sources.add_edge(node, reader)
    return list(nx.topological_sort(sources))


def carried_integers(value: Value, dequantize: Node) -> Array | None:
    """The integers that `dequantize` reads, laid out as they reach `value`. None unless they are constant."""
    if (nodes := constant_sources(value)) is None:
        return None
    known: dict[Value, Array] = {}
    for node in nodes:
        arrays = [known[x] if x in known else x.numpy() for x in node.inputs if x is not None]
        if node is dequantize:
            results = arrays[:1]
        elif node.is_op("QuantizeLinear") and (qparams := qparams_of(node)):
            results = [qparams.quantize(arrays[0])]
        elif not (results := compute(node, arrays)):
            return None
        known.update(zip(node.outputs, results, strict=True))
    return known[value] if known[value].dtype == dequantize.input(0).dtype else None
