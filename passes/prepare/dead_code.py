"""Removing what no output depends on."""

from dataclasses import dataclass

from graphq.dialects import Trait, has_trait
from graphq.ir import Function, Graph, Model, Node
from graphq.numerics import EXACT
from graphq.pipeline import Pass, register


@register
@dataclass
class RemoveDeadCode(Pass):
    """Remove the nodes, constants and local functions that no output depends on.

    Inputs stay, and so do nodes that have an effect of their own.
    """

    keeps = EXACT

    def apply(self, model: Model) -> bool:
        changed = [prune(graph) for graph in (model.graph, *(function.graph for function in model.functions))]
        called = _called_functions(model)
        changed.append(len(called) < len(model.functions))
        model.functions = called
        return any(changed)


def prune(graph: Graph) -> bool:
    # Innermost first: a dead node in a subgraph may be all that reads a value outside it.
    return sum(map(_prune_one, reversed(list(graph.graphs())))) > 0


def _prune_one(graph: Graph) -> bool:
    pending = [value.producer for value in graph.outputs]
    pending += [node for node in graph.nodes if _has_effect(node)]
    live: set[Node] = set()
    while pending:
        node = pending.pop()
        if node is not None and node.graph is graph and node not in live:
            live.add(node)
            pending += [value.producer for value in (*node.inputs, *node.dependencies) if value]
            pending += node.controls
    dead = [node for node in graph.nodes if node not in live]
    if dead:
        graph.remove(*dead)
    unread = [value for value in graph.constants if not graph.is_used(value)]
    if unread:
        graph.remove(*unread)
    return bool(dead or unread)


def _has_effect(node: Node) -> bool:
    inner = (nested for subgraph in node.subgraphs for nested in subgraph.nodes)
    return has_trait(node.op, Trait.HAS_EFFECT) or any(map(_has_effect, inner))


def _called_functions(model: Model) -> list[Function]:
    uncalled, pending = list(model.functions), [model.graph]
    while pending and uncalled:
        ops = {node.op for node in pending.pop().all_nodes()}
        pending += [function.graph for function in uncalled if function.op in ops]
        uncalled = [function for function in uncalled if function.op not in ops]
    return [function for function in model.functions if function not in uncalled]
