"""The body of a local function, as one call of it runs it."""

from collections.abc import Mapping
from typing import Any

from onnx import AttributeProto, numpy_helper

from graphq.formats.onnx.messages import constant_contents, decode_plain_attribute
from graphq.ir import Context, Function, Graph, Node, Tensor, Value
from graphq.ir.cloning import clone_graph
from graphq.ir.types import UNKNOWN


def instantiate(function: Function, call: Node) -> Graph:
    """A copy of the body with the call's attributes, and one input for each operand that the call has."""
    outer = call.graph.context
    context = Context(dict(function.graph.context.opsets), outer.infer, functions=outer.functions)
    body = clone_graph(function.graph, context, {})
    for index, formal in enumerate(body.inputs):
        if call.optional_input(index) is None:
            _omit(formal)
    arguments = {**_defaults(function), **call.attrs}
    for node in reversed(body.all_nodes()):
        _bind_attributes(node, arguments)
    for value in body.all_values():
        if value.producer is not None:  # a function states its types once, but calls differ
            value.declared, value.source = UNKNOWN, None
        value.forget_type()
    return body


def operands_by_input(body: Graph, call: Node) -> dict[Value, Value]:
    """Which of the call's operands each input of its body stands for."""
    return dict(zip(body.inputs, filter(None, call.inputs), strict=True))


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
    formal.graph.inputs = tuple(value for value in formal.graph.inputs if value is not formal)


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
    if overload := getattr(node.source, "overload", ""):
        bound.source = type(node.source)(op_type=node.op.name, domain=node.op.domain, overload=overload)
    for old, new in zip(node.outputs, results, strict=True):
        graph.redirect(old, new)
    graph.remove(node)
