"""What a loaded model must satisfy, so that passes can rely on it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import NamedTuple

import networkx as nx
import onnx
from onnx import AttributeProto

from graphq import limits
from graphq.dialects.onnx import schema
from graphq.errors import InputError
from graphq.formats.onnx.messages import attribute_type
from graphq.ir import Function, Graph, Node, Op

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


class _Signature(NamedTuple):
    inputs: range
    outputs: range
    optional_inputs: frozenset[int]
    attribute_types: Mapping[str, int]
    required_attributes: frozenset[str]


def check_node(node: Node, proto: onnx.NodeProto, version: int) -> None:
    """Operators and attributes that ONNX does not define are kept, and not checked."""
    signature = _signature(node.op, version)
    if signature is not None and (fault := _fault(node, proto, signature)):
        raise InputError(f"{node.op} node {node.label!r} {fault}")


def _fault(node: Node, proto: onnx.NodeProto, signature: _Signature) -> str | None:
    if len(node.inputs) not in signature.inputs or len(node.outputs) not in signature.outputs:
        return f"cannot have {len(node.inputs)} inputs and {len(node.outputs)} outputs"
    if None in node.inputs:
        for index, value in enumerate(node.inputs[: signature.inputs.start]):
            if value is None and index not in signature.optional_inputs:
                return f"lacks its input {index}"
    if signature.required_attributes and (missing := signature.required_attributes - node.attrs.keys()):
        return f"lacks its attribute {min(missing)!r}"
    for attribute in proto.attribute[:] if node.attrs else ():
        wanted = signature.attribute_types.get(attribute.name, attribute.type)
        if attribute.type != wanted and not attribute.ref_attr_name:
            kind = AttributeProto.AttributeType.Name(wanted)
            return f"needs its attribute {attribute.name!r} to be of type {kind}"
    return None


@cache
def _signature(op: Op, version: int) -> _Signature | None:
    known = None if op.domain else schema(op, version)
    if known is None:
        return None
    return _Signature(
        range(known.min_input, known.max_input + 1),
        range(known.min_output, known.max_output + 1),
        frozenset(index for index, formal in enumerate(known.inputs) if formal.option == _OPTIONAL),
        {name: attribute_type(attribute) for name, attribute in known.attributes.items()},
        frozenset(name for name, attribute in known.attributes.items() if attribute.required),
    )


def check_functions(graph: Graph, functions: Sequence[Function]) -> None:
    """The limits hold for the model with its functions inlined, and no function may call itself."""
    bodies = {(function.op, function.overload): function.graph for function in functions}
    callees: dict[Graph, Counter[Graph]] = {}
    for body in (graph, *bodies.values()):
        callees[body] = Counter()
        for node in body.all_nodes():
            if (callee := bodies.get((node.op, node.source.overload))) is not None:
                if len(node.inputs) > len(callee.inputs) or len(node.outputs) > len(callee.outputs):
                    raise InputError(
                        f"node {node.label!r} has more inputs or outputs than the function {node.op}"
                    )
                callees[body][callee] += 1
    calls: nx.DiGraph[Graph] = nx.DiGraph()
    calls.add_edges_from((body, callee) for body, called in callees.items() for callee in called)
    if not nx.is_directed_acyclic_graph(calls):
        raise InputError(f"the function {nx.find_cycle(calls)[0][0].name!r} calls itself")
    sizes: dict[Graph, int] = {}
    for depth, generation in enumerate(nx.topological_generations(calls.reverse())):
        limits.check_nesting(depth)
        for body in generation:
            inlined = sum(sizes[callee] * count for callee, count in callees[body].items())
            sizes[body] = len(body.all_nodes()) + inlined
            limits.check_node_count(sizes[body])
