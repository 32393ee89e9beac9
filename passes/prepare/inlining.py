"""Replacing calls of a model's own functions with their bodies."""

from dataclasses import dataclass

from graphq.formats.onnx.calls import instantiate, operands_by_input
from graphq.ir import Function, Model, Node, Op
from graphq.numerics import EXACT
from graphq.passes.prepare.conversion import changed_nodes, upgrade_graph, upgrade_model
from graphq.pipeline import Pass, register
from graphq.rewrite.editing import splice


@register
@dataclass
class Inline(Pass):
    """Replace each call of a local function with the function's body, and remove the functions.

    If a function and the model use opsets in which an operator differs, the older one is upgraded.
    """

    keeps = EXACT

    def apply(self, model: Model) -> bool:
        if model.format != "onnx" or not model.functions:
            return False
        for function in model.functions:
            _admit_opsets(model, function, self.name)
        functions = {(function.op, function.overload): function for function in model.functions}
        while calls := [node for node in model.graph.all_nodes() if _callee(node) in functions]:
            for call in reversed(calls):  # a call inside another's graph attribute goes first
                if call in call.graph:
                    inline_call(call, functions[_callee(call)], self.name)
        used = {node.op.domain for node in model.graph.all_nodes()}
        for domain in {function.op.domain for function in model.functions} - used - {""}:
            model.opsets.pop(domain, None)
        model.functions = []
        model.make_names_unique()
        return True


def inline_call(call: Node, function: Function, made_by: str) -> list[Node]:
    """Put the function's body in place of a call, and give the new nodes."""
    context = call.graph.context
    body = instantiate(function, call)
    operands = operands_by_input(body, call)
    if changed_nodes(body, context.opsets[""]):
        for formal, actual in operands.items():
            formal.declared = actual.type
            formal.forget_type()
        upgrade_graph(body, context.opsets[""], made_by)
    for node in body.all_nodes():
        node.name = node.name and context.fresh_name(f"{call.label}/{node.name}")
    for value in body.all_values():
        value.name = value.name and context.fresh_name(f"{call.label}/{value.name}")
        value.forget_type()
    return splice(body, call, operands, made_by)


def _callee(node: Node) -> tuple[Op, str]:
    return node.op, node.source.overload if node.source is not None else ""


def _admit_opsets(model: Model, function: Function, made_by: str) -> None:
    for domain, version in function.graph.context.opsets.items():
        model.opsets.setdefault(domain, version)
    version = model.opsets.setdefault("", 1)
    needed = function.graph.context.opsets.get("", version)
    if needed > version and changed_nodes(function.graph, version):
        upgrade_model(model, needed, made_by)
