"""Copying a group of nodes into a graph of its own: a local function's body, or a whole model's."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any

from graphq.dialects import Trait, has_trait
from graphq.ir import Context, Function, Graph, Node, Op, Port, Tensor, Value
from graphq.ir.cloning import clone_nodes, clone_value
from graphq.ir.types import UNKNOWN

_MAX_EMBEDDED = 64
"""In elements. A longer vector of integers is data, and no shape or list of axes."""


def extract(
    nodes: Sequence[Node], results: Sequence[Value], name: str, embeds: Callable[[Value], bool]
) -> tuple[Graph, list[Value]]:
    """A graph that computes `results` with copies of `nodes`, and the values that its inputs stand for.

    The constants that `embeds` accepts are stored in it. Whatever else the nodes read becomes an input.
    """
    outer = nodes[0].graph.context
    graph = Graph(Context({}, outer.infer, find_fault=outer.find_fault), name)
    inside = set(nodes)
    read = dict.fromkeys(x for node in nodes for x in node.dependencies if x.producer not in inside)
    value_map = {value: graph.declare(clone_value(value, graph)) for value in read}
    operands = [value for value in read if value.const is None or not embeds(value)]
    graph.inputs = tuple(value_map[value] for value in operands)
    for value in graph.inputs:
        value.const = None
    clone_nodes(nodes, graph, value_map)
    graph.return_values([value_map[value] for value in results], [Port(value.name) for value in results])
    domains = {"", *(node.op.domain for node in graph.all_nodes())}
    graph.context.opsets.update({name: version for name, version in outer.opsets.items() if name in domains})
    return graph, operands


def outline(nodes: Sequence[Node], results: Sequence[Value], op: Op) -> tuple[Function, list[Value]]:
    """A function that does what the nodes do, and the operands to call it with.

    Weights are operands, so they stay stored in the model. Scalars, shapes and axes are in the body.
    """
    body, operands = extract(nodes, results, op.name, _is_parameter)
    for value in body.all_values():
        if value.graph is body:  # a function is typed by each call
            value.declared, value.source, value.default = UNKNOWN, None, None
    return Function(op, "", body), operands


def can_outline(node: Node) -> bool:
    """Whether a copy of the node may run in its place, or beside it."""
    inner = (nested for subgraph in node.subgraphs for nested in subgraph.nodes)
    acts = has_trait(node.op, Trait.HAS_EFFECT) or has_trait(node.op, Trait.STATEFUL)
    return not acts and all(map(can_outline, inner))


def in_running_order(nodes: Iterable[Node], results: Sequence[Value]) -> list[Node]:
    """The nodes that the results need, each after its operands' nodes, from left to right."""
    waiting, ordered = set(nodes), []
    pending = [(value.producer, False) for value in reversed(results)]
    while pending:
        node, is_ready = pending.pop()
        if node is not None and is_ready:
            ordered.append(node)
        elif node is not None and node in waiting:
            waiting.remove(node)
            pending += [(node, True), *((value.producer, False) for value in reversed(node.dependencies))]
    return ordered


def unused_ops(op: Op, functions: Iterable[Function]) -> Iterator[Op]:
    """The operators NAME, NAME_1, NAME_2 and so on that no function has."""
    taken = {function.op for function in functions}
    names = (Op(op.domain, f"{op.name}_{index}") if index else op for index in count())
    return (name for name in names if name not in taken)


def equal_function(function: Function, others: Iterable[Function]) -> Function | None:
    """One with the same body, under the same name or a numbered form of it."""
    domain, name = function.op
    signature = _signature(function.graph)
    namesakes = (
        other
        for other in others
        if other.op.domain == domain and name in (other.op.name, other.op.name.rpartition("_")[0])
    )
    return next((x for x in namesakes if not x.overload and _signature(x.graph) == signature), None)


def _is_parameter(constant: Value) -> bool:
    tensor = constant.const
    assert tensor is not None
    is_list = tensor.dtype == "int64" and len(tensor.shape) == 1 and tensor.size <= _MAX_EMBEDDED
    return is_list or not tensor.shape


def _signature(body: Graph) -> list[Hashable]:
    """What a body computes, without its names."""
    numbers: dict[Value | None, int] = {value: index for index, value in enumerate((None, *body.inputs))}

    def refer(value: Value | None) -> Hashable:
        if value is not None and value.const is not None:
            return _literal(value.const)
        return numbers.setdefault(value, len(numbers))

    signature: list[Hashable] = [len(body.inputs)]
    for node in (node for node in body.nodes if node.output.const is None):
        attrs = frozenset((name, _literal(attr)) for name, attr in node.attrs.items())
        overload = getattr(node.source, "overload", "")
        signature += [node.op, overload, attrs, *map(refer, node.inputs), *map(refer, node.outputs)]
    return [*signature, *map(refer, body.outputs)]


def _literal(attr: Any) -> Hashable:
    """A subgraph is equal only to itself, since its text has its address."""
    if isinstance(attr, Tensor):
        attr = attr.numpy()
    return (attr.dtype, attr.shape, attr.tobytes()) if hasattr(attr, "tobytes") else repr(attr)
