"""What a loaded model must satisfy, so that passes can rely on it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import networkx as nx
import onnx
from onnx import AttributeProto

from graphq import limits
from graphq.dialects.onnx import schema
from graphq.errors import InputError
from graphq.formats.onnx.messages import attribute_type
from graphq.ir import Function, Graph, Node, Op

_OPTIONAL = onnx.defs.OpSchema.FormalParameterOption.Optional


@dataclass(frozen=True, slots=True)
class Signature:
    """What ONNX demands of an operator's nodes. Attributes that it does not define are not checked."""

    min_inputs: int
    max_inputs: int
    min_outputs: int
    max_outputs: int
    optional_inputs: frozenset[int]
    attribute_types: Mapping[str, int]
    required_attributes: frozenset[str]

    def fault(self, node: Node, attributes: Sequence[AttributeProto]) -> str | None:
        inputs, outputs = len(node.inputs), len(node.outputs)
        if not (
            self.min_inputs <= inputs <= self.max_inputs and self.min_outputs <= outputs <= self.max_outputs
        ):
            return f"cannot have {inputs} inputs and {outputs} outputs"
        if None in node.inputs:
            for index, value in enumerate(node.inputs[: self.min_inputs]):
                if value is None and index not in self.optional_inputs:
                    return f"lacks its input {index}"
        if self.required_attributes and (missing := self.required_attributes - node.attrs.keys()):
            return f"lacks its attribute {min(missing)!r}"
        for attribute in attributes:
            wanted = self.attribute_types.get(attribute.name, attribute.type)
            if attribute.type != wanted and not attribute.ref_attr_name:
                kind = AttributeProto.AttributeType.Name(wanted)
                return f"needs its attribute {attribute.name!r} to be of type {kind}"
        return None


def signature_of(op: Op, version: int) -> Signature | None:
    """The operator's signature.

    None for an operator that ONNX does not define, which is kept and not checked.
    """
    known = None if op.domain else schema(op, version)
    if known is None:
        return None
    return Signature(
        known.min_input,
        known.max_input,
        known.min_output,
        known.max_output,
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
