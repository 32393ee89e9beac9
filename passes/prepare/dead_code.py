"""Removing what no output depends on."""

from dataclasses import dataclass

from graphq.ir import Function, Model
from graphq.numerics import EXACT
from graphq.pipeline import Pass, register
from graphq.rewrite.editing import prune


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


def _called_functions(model: Model) -> list[Function]:
    uncalled, pending = list(model.functions), [model.graph]
    while pending and uncalled:
        ops = {node.op for node in pending.pop().all_nodes()}
        pending += [function.graph for function in uncalled if function.op in ops]
        uncalled = [function for function in uncalled if function.op not in ops]
    return [function for function in model.functions if function not in uncalled]
