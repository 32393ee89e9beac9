"""From the IR to a ModelProto."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from graphq.dialects.onnx import schema
from graphq.errors import InputError
from graphq.formats.onnx.messages import decode_type, encode_plain_attribute, encode_type, without
from graphq.formats.onnx.tensors import encode_tensor
from graphq.ir import Function, Graph, Model, Node, Tensor, Type, Value

StoreTensor = Callable[[Tensor], onnx.TensorProto]

_FIRST_IR_VERSION_WITH_PLAIN_INITIALIZERS = 4


def to_proto(model: Model, store: StoreTensor = encode_tensor) -> onnx.ModelProto:
    """`store` gives each tensor's proto, and may put its contents elsewhere."""
    if model.format != "onnx":
        raise InputError("a TensorFlow graph cannot be written as ONNX")
    proto = onnx.ModelProto()
    if model.source is not None:
        proto.CopyFrom(model.source)
    proto.opset_import.extend(_opset_ids(model.opsets))
    if not proto.ir_version:
        needed = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
        proto.ir_version = max(needed, _FIRST_IR_VERSION_WITH_PLAIN_INITIALIZERS)
    writer = _Writer(store, lists_constants=proto.ir_version < _FIRST_IR_VERSION_WITH_PLAIN_INITIALIZERS)
    writer.graph(model.graph, proto.graph, set())
    for function in model.functions:
        writer.function(function, proto.functions.add())
    return proto


def encode_attributes(node: Node, store: StoreTensor = encode_tensor) -> list[AttributeProto]:
    """The attributes of a node that has no subgraph."""
    known = schema(node.op, node.graph.context.opsets.get(node.op.domain, 1)) if node.attrs else None
    return [_attribute(name, attr, known, store) for name, attr in node.attrs.items()]


def _attribute(name: str, attr: Any, known: onnx.defs.OpSchema | None, store: StoreTensor) -> AttributeProto:
    if isinstance(attr, np.ndarray) and name == "value":
        attr = Tensor(attr)
    if isinstance(attr, Tensor):
        return AttributeProto(name=name, type=AttributeProto.TENSOR, t=store(attr))
    return encode_plain_attribute(name, attr, known)


def _opset_ids(opsets: Mapping[str, int]) -> list[onnx.OperatorSetIdProto]:
    return [onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()]


def _info(name: str, known: Type, source: onnx.ValueInfoProto | None) -> onnx.ValueInfoProto:
    """The file's own description stands for as long as the type is the one that it gave."""
    info = onnx.ValueInfoProto()
    if source is not None:
        info.CopyFrom(source)
    if source is None or decode_type(source.type) != known:
        info.type.CopyFrom(encode_type(known))
    info.name = name
    return info


class _Writer:
    def __init__(self, store: StoreTensor, lists_constants: bool) -> None:
        self._store = store
        self._lists_constants = lists_constants
        self._names: dict[Value | None, str] = {None: ""}

    def graph(self, graph: Graph, proto: onnx.GraphProto, outer: set[str]) -> None:
        if graph.source is not None:
            proto.CopyFrom(graph.source)
        proto.name = graph.name or "graph"
        constants = graph.constants
        # An old subgraph could hold constants only as nodes: an input would change its signature.
        as_nodes = self._lists_constants and graph.owner is not None
        returned = self._body(graph, proto, outer, constants, as_nodes)
        proto.input.extend(_info(self._names[x], x.declared, x.source) for x in graph.inputs)
        for value in graph.inputs if as_nodes else (*graph.inputs, *constants):
            if (tensor := value.const or value.default) is not None:
                stored = proto.initializer.add()
                stored.CopyFrom(self._store(tensor))
                stored.name = self._names[value]
        if self._lists_constants and not as_nodes:
            proto.input.extend(_info(self._names[x], x.type, x.source) for x in constants)
        elif not as_nodes:
            self._describe(constants, proto)
        for name, value, port in zip(returned, graph.outputs, graph.ports, strict=True):
            known = port.declared if port.source is not None else port.declared.refined_by(value.type)
            proto.output.append(_info(name, known, port.source))

    def function(self, function: Function, proto: onnx.FunctionProto) -> None:
        graph = function.graph
        if function.source is not None:
            proto.CopyFrom(function.source)
        proto.domain, proto.name = function.op
        proto.opset_import.extend(_opset_ids(graph.context.opsets))
        proto.output.extend(self._body(graph, proto, set(), graph.constants, constants_as_nodes=True))
        proto.input.extend(self._names[value] for value in graph.inputs)
        self._describe(graph.inputs, proto)

    def _body(
        self,
        graph: Graph,
        proto: onnx.GraphProto | onnx.FunctionProto,
        outer: set[str],
        constants: list[Value],
        constants_as_nodes: bool,
    ) -> list[str]:
        """Write the nodes, and give the names under which the outputs are returned."""
        taken = set(outer)
        results = [value for node in graph.nodes for value in node.outputs]
        returned = self._assign_names(graph, [*constants, *results], taken)
        for value in constants if constants_as_nodes else ():
            contents = _attribute("value", value.const, None, self._store)
            proto.node.add(op_type="Constant", output=[self._names[value]], attribute=[contents])
        node_names: set[str] = set()
        for node in graph.nodes:
            written = proto.node.add()
            self._node(node, written, taken)
            if node.name:  # ONNX Runtime refuses a repeated node name
                written.name = _claim(node.name, node_names)
        for name, value in dict(zip(returned, graph.outputs, strict=True)).items():
            if self._names[value] != name:
                proto.node.add(op_type="Identity", input=[self._names[value]], output=[name])
        self._describe(results, proto)
        return returned

    def _assign_names(self, graph: Graph, values: list[Value], taken: set[str]) -> list[str]:
        """The interface gets its names first. A clash among the others is settled with a suffix."""
        names = self._names
        for value in graph.inputs:
            names[value] = _claim(value.name, taken)
        by_port: dict[str, str] = {}
        for value, port in zip(graph.outputs, graph.ports, strict=True):
            if value.graph is graph and names.get(value) == port.name:
                by_port[port.name] = port.name
            elif port.name not in by_port:
                by_port[port.name] = _claim(port.name, taken)
                if value.graph is graph:
                    names.setdefault(value, by_port[port.name])
        for value in values:
            if value not in names:
                names[value] = value.name and _claim(value.name, taken)
        return [by_port[port.name] for port in graph.ports]

    def _node(self, node: Node, proto: onnx.NodeProto, taken: set[str]) -> None:
        source, names = node.source, self._names
        if (
            source is not None
            and not node.subgraphs
            and not any(isinstance(x, Tensor) for x in node.attrs.values())
        ):
            proto.CopyFrom(source)
            del proto.input[:], proto.output[:]
        else:
            if source is not None:
                proto.CopyFrom(without(source, "input", "output", "attribute"))
            proto.op_type = node.op.name
            if node.op.domain:
                proto.domain = node.op.domain
            self._attributes(node, proto, taken)
        proto.input.extend([names.get(value) or self._unlisted(value) for value in node.inputs])
        proto.output.extend([names[value] for value in node.outputs])

    def _unlisted(self, value: Value | None) -> str:
        """An omitted operand, or a sparse initializer, which the graph's source still holds."""
        return "" if value is None else value.name

    def _attributes(self, node: Node, proto: onnx.NodeProto, taken: set[str]) -> None:
        if not node.subgraphs:
            proto.attribute.extend(encode_attributes(node, self._store))
            return
        known = schema(node.op, node.graph.context.opsets.get(node.op.domain, 1))
        for name, attr in node.attrs.items():
            if isinstance(attr, Graph):
                self.graph(attr, proto.attribute.add(name=name, type=AttributeProto.GRAPH).g, taken)
            elif isinstance(attr, list) and attr and isinstance(attr[0], Graph):
                graphs = proto.attribute.add(name=name, type=AttributeProto.GRAPHS).graphs
                for graph in attr:
                    self.graph(graph, graphs.add(), taken)
            else:
                proto.attribute.append(_attribute(name, attr, known, self._store))

    def _describe(self, values: Iterable[Value], proto: onnx.GraphProto | onnx.FunctionProto) -> None:
        described = (value for value in values if value.source is not None)
        proto.value_info.extend(_info(self._names[x], x.declared, x.source) for x in described)


def _claim(wanted: str, taken: set[str]) -> str:
    name, suffix = wanted, len(taken)
    while name in taken:
        name, suffix = f"{wanted}_{suffix}", suffix + 1
    taken.add(name)
    return name
