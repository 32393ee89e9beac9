"""Dividing a graph into stages that the host and a back end run in turn.

A node's stage is the least number, even for the host and odd for the back end, that is not below the
stage of any node that it reads. Stages never fall along an edge, so no path leaves one and comes back.
Each is reached from the one before it, so no division has fewer, and no two can be merged.
"""

from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeAlias

from graphq.dialects import is_pure
from graphq.errors import InputError
from graphq.ir import Graph, Node, Value
from graphq.rewrite.outlining import can_outline, in_running_order
from graphq.rewrite.spelling import operator_names

Takes: TypeAlias = Callable[[Node], bool] | Iterable[str]
"""A test of a node, or operators such as "Conv", "acme.Gelu" and "acme.*"."""


class Stage(NamedTuple):
    nodes: list[Node]
    """In running order. One that computes a constant is in each stage that needs it and can run it."""
    results: list[Value]
    """The values that later stages read, or that the graph returns."""
    taken: bool


def node_test(takes: Takes) -> Callable[[Node], bool]:
    """Whether the back end takes a node, along with all that is nested in it."""
    accepts = takes if callable(takes) else _by_operator(operator_names(takes))

    def test(node: Node) -> bool:
        inner = (x for subgraph in node.subgraphs for x in subgraph.nodes if not x.is_op("Constant"))
        return bool(accepts(node)) and can_outline(node) and all(map(test, inner))

    return test


def find_stages(graph: Graph, takes: Callable[[Node], bool], min_nodes: int = 1) -> list[Stage]:
    """The stages of a graph that has no dead code. The host keeps a region of fewer than `min_nodes`."""
    constant = _constant_nodes(graph)
    taken = {node for node in graph.nodes if not node.is_op("Constant") and takes(node)}
    while True:
        groups = _grouped((node for node in graph.nodes if node not in constant), taken)
        small = [x for group in groups if group[0] in taken and len(group) < min_nodes for x in group]
        if not small:
            break
        taken.difference_update(small)
    kinds = [group[0] in taken for group in groups]
    if not kinds or kinds[0]:  # constants that the back end cannot compute need a stage before it
        groups, kinds = [[], *groups], [False, *kinds]
    copyable = {False: {x for x in constant if x.output.const is None}, True: constant & taken}
    order = {node: index for index, node in enumerate(graph.nodes)}
    needed, stages = set(graph.outputs), []
    for index, (group, kind) in reversed(list(enumerate(zip(groups, kinds, strict=True)))):
        owned = group if index else [*group, *sorted(copyable[False], key=order.__getitem__)]
        results = [value for node in owned for value in node.outputs if value in needed]
        read = [value for node in group for value in node.dependencies]
        nodes = {*group, *in_running_order(copyable[kind], [*read, *results])}
        needed.update(x for node in nodes for x in node.dependencies if x.producer not in nodes)
        if results:
            stages.append(Stage(sorted(nodes, key=order.__getitem__), results, kind))
    return stages[::-1]


def _grouped(nodes: Iterable[Node], taken: set[Node]) -> list[list[Node]]:
    stage_of: dict[Node | None, int] = {}
    groups: dict[int, list[Node]] = {}
    for node in nodes:
        latest = max((stage_of.get(value.producer, 0) for value in node.dependencies), default=0)
        stage = stage_of[node] = latest + (latest % 2 != (node in taken))
        groups.setdefault(stage, []).append(node)
    return [groups[stage] for stage in sorted(groups)]


def _constant_nodes(graph: Graph) -> set[Node]:
    """The nodes that depend on no input, such as the DequantizeLinear of a weight."""
    found: set[Node] = set()
    for node in graph.nodes:
        if all(x.const is not None or x.producer in found for x in node.dependencies) and is_pure(node):
            found.add(node)
    return found


def _by_operator(names: list[str]) -> Callable[[Node], bool]:
    if not names:
        raise InputError("say which nodes the back end takes, as in partition(takes=[Conv, Relu])")
    return lambda node: any(fnmatchcase(str(node.op), name) for name in names)
