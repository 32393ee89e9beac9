"""Replacing calls of a model's own functions with their bodies."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from onnx import AttributeProto, numpy_helper

from graphq.formats.onnx.messages import decode_plain_attribute
from graphq.formats.onnx.reader import constant_contents
from graphq.ir import Context, Function, Graph, Model, Node, Op, Tensor, Value
from graphq.ir.cloning import clone_graph
from graphq.ir.types import UNKNOWN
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
                    self._expand(call, functions[_callee(call)])
        used = {node.op.domain for node in model.graph.all_nodes()}
        for domain in {function.op.domain for function in model.functions} - used - {""}:
            model.opsets.pop(domain, None)
        model.functions = []
        model.make_names_unique()
        return True

    def _expand(self, call: Node, function: Function) -> None:
        context = call.graph.context
        body = clone_graph(function.graph, Context(dict(function.graph.context.opsets), context.infer), {})
        operands = {}
        for index, formal in enumerate(body.inputs):
            if (actual := call.optional_input(index)) is None:
                _omit(formal)
            else:
                operands[formal] = actual
        arguments = {**_defaults(function), **call.attrs}
        for node in reversed(body.all_nodes()):
            _bind_attributes(node, arguments)
        for value in body.all_values():
            value.forget_type()
        if changed_nodes(body, context.opsets[""]):
            for formal, actual in operands.items():
                formal.declared = actual.type
            upgrade_graph(body, context.opsets[""], self.name)
        for node in body.all_nodes():
            node.name = node.name and context.fresh_name(f"{call.label}/{node.name}")
        for value in body.all_values():
            value.name = value.name and context.fresh_name(f"{call.label}/{value.name}")
            if value.producer is not None:  # a function states its types once, but calls differ
                value.declared, value.source = UNKNOWN, None
            value.forget_type()
        splice(body, call, operands, self.name)


def _callee(node: Node) -> tuple[Op, str]:
    return node.op, node.source.overload if node.source is not None else ""


def _admit_opsets(model: Model, function: Function, made_by: str) -> None:
    for domain, version in function.graph.context.opsets.items():
        model.opsets.setdefault(domain, version)
    version = model.opsets.setdefault("", 1)
    needed = function.graph.context.opsets.get("", version)
    if needed > version and changed_nodes(function.graph, version):
        upgrade_model(model, needed, made_by)


def _defaults(function: Function) -> dict[str, Any]:
    protos = function.source.attribute_proto if function.source is not None else ()
    return {
        proto.name: Tensor(numpy_helper.to_array(proto.t))
        if proto.type == AttributeProto.TENSOR
        else decode_plain_attribute(proto)
        for proto in protos
    }


def _omit(formal: Value) -> None:
    for node in reversed(formal.graph.all_nodes()):
        if formal in node.inputs:
            node.graph.set_inputs(node, [None if value is formal else value for value in node.inputs])


def _bind_attributes(node: Node, arguments: Mapping[str, Any]) -> None:
    """Replace a node whose attributes refer to the function's. One that the call leaves unset is dropped."""
    references = {
        name: attr.ref_attr_name
        for name, attr in node.attrs.items()
        if isinstance(attr, AttributeProto) and attr.ref_attr_name
    }
    if not references:
        return
    graph = node.graph
    attrs = {name: attr for name, attr in node.attrs.items() if name not in references}
    for name, reference in references.items():
        if (given := arguments.get(reference)) is not None:
            attrs[name] = clone_graph(given, graph.context, {}) if isinstance(given, Graph) else given
    results = tuple(Value(graph, value.name) for value in node.outputs)
    if node.is_op("Constant"):
        results[0].const = constant_contents(attrs)
    bound = graph.insert(Node(graph, node.op, node.inputs, attrs, results, node.name))
    if overload := _callee(node)[1]:
        bound.source = type(node.source)(op_type=node.op.name, domain=node.op.domain, overload=overload)
    for old, new in zip(node.outputs, results, strict=True):
        graph.replace(old, new)
    graph.remove(node)
