"""From a ModelProto to the IR."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from graphq.errors import InputError
from graphq.formats.onnx.inference import infer_types
from graphq.formats.onnx.messages import decode_plain_attribute, decode_type, without
from graphq.formats.onnx.tensors import StoredTensor
from graphq.ir import Context, Function, Graph, Model, Node, Op, Port, Tensor, Value
from graphq.ir.cloning import bulk_allocation

_CONSTANT = Op("", "Constant")
_NO_ATTRIBUTES: Mapping[str, Any] = {}


def from_proto(proto: onnx.ModelProto, folder: Path | None = None) -> Model:
    """`folder` is where external data lies."""
    if not proto.HasField("graph") or not proto.ir_version:
        raise InputError("not an ONNX model")
    if not proto.opset_import and proto.ir_version >= 3:
        raise InputError("the ONNX model names no opset; the file may be truncated")
    with bulk_allocation():
        graph = _Reader(proto.opset_import, proto.ir_version, folder).graph(proto.graph, {})
        functions = [
            _Reader(function.opset_import, proto.ir_version, folder).function(function)
            for function in proto.functions
        ]
        graph.all_nodes()  # refuses a cycle now, while the message can still name the file
    return Model(graph, "onnx", functions, without(proto, "graph", "functions", "opset_import"))


@cache
def _op(domain: str, name: str) -> Op:
    return Op(_canonical(domain), name)


def _canonical(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


class _Reader:
    def __init__(
        self, opsets: Iterable[onnx.OperatorSetIdProto], ir_version: int, folder: Path | None
    ) -> None:
        versions = {_canonical(opset.domain): opset.version for opset in opsets}
        self._context = Context(versions or {"": 1}, infer_types)
        self._folder = folder
        # Before IR version 4 every initializer had to be listed as an input, so that meant nothing.
        self._inputs_override = ir_version >= 4

    def graph(self, proto: onnx.GraphProto, outer: Mapping[str, Value]) -> Graph:
        graph = Graph(self._context, proto.name)
        graph.source = without(proto, "name", "node", "initializer", "input", "output", "value_info")
        stored = {tensor.name: StoredTensor(tensor, self._folder) for tensor in proto.initializer}
        local: dict[str, Value] = {}
        for info in proto.input:
            if self._inputs_override or info.name not in stored:
                local[info.name] = graph.add_input(info.name)
                local[info.name].default = stored.pop(info.name, None)
        for name, tensor in stored.items():
            local[name] = graph.declare(Value(graph, name, const=tensor))
        for sparse in proto.sparse_initializer:
            local[sparse.values.name] = graph.declare(Value(graph, sparse.values.name))
        scope = self._add_nodes(graph, proto.node, local, outer)
        _describe(local, [*proto.value_info, *proto.input])
        ports = [Port(info.name, decode_type(info.type), info) for info in proto.output]
        _add_outputs(graph, ports, scope)
        return graph

    def function(self, proto: onnx.FunctionProto) -> Function:
        graph = Graph(self._context, proto.name)
        local = {name: graph.add_input(name) for name in proto.input}
        scope = self._add_nodes(graph, proto.node, local, {})
        _describe(local, proto.value_info)
        _add_outputs(graph, [Port(name) for name in proto.output], scope)
        source = without(proto, "node", "input", "output", "value_info", "opset_import")
        return Function(_op(proto.domain, proto.name), proto.overload, graph, source)

    def _add_nodes(
        self,
        graph: Graph,
        protos: Iterable[onnx.NodeProto],
        local: dict[str, Value],
        outer: Mapping[str, Value],
    ) -> Mapping[str, Value]:
        """Results come first, so that the nodes may be stored in any order."""
        protos = list(protos)
        results = [tuple([Value(graph, name) for name in proto.output]) for proto in protos]
        for outputs in results:
            for value in outputs:
                if value.name and local.setdefault(value.name, value) is not value:
                    raise InputError(f"the tensor {value.name!r} is defined twice")
        scope = {**outer, **local} if outer else local
        graph.insert_all([self._node(graph, *pair, scope) for pair in zip(protos, results, strict=True)])
        return scope

    def _node(
        self, graph: Graph, proto: onnx.NodeProto, outputs: tuple[Value, ...], scope: Mapping[str, Value]
    ) -> Node:
        try:
            inputs = tuple([scope[name] if name else None for name in proto.input])
        except KeyError as missing:
            raise InputError(
                f"{proto.op_type} node {proto.name!r} reads {missing}, which nothing defines"
            ) from None
        attrs = _NO_ATTRIBUTES
        if attributes := proto.attribute:
            attrs = {attribute.name: self._attribute(attribute, scope) for attribute in attributes}
        node = Node(graph, _op(proto.domain, proto.op_type), inputs, attrs, outputs, proto.name)
        node.source = proto
        if node.op == _CONSTANT and outputs:
            outputs[0].const = constant_contents(attrs)
        return node

    def _attribute(self, proto: AttributeProto, scope: Mapping[str, Value]) -> Any:
        if not proto.ref_attr_name:
            match proto.type:
                case AttributeProto.TENSOR:
                    return StoredTensor(proto.t, self._folder)
                case AttributeProto.GRAPH:
                    return self.graph(proto.g, scope)
                case AttributeProto.GRAPHS if proto.graphs:
                    return [self.graph(graph, scope) for graph in proto.graphs]
        return decode_plain_attribute(proto)


def constant_contents(attrs: Mapping[str, Any]) -> Tensor | None:
    """What such a Constant node gives, unless it is sparse, text or a function's parameter."""
    for name, attr in attrs.items():
        if isinstance(attr, Tensor):
            return attr
        if not isinstance(attr, AttributeProto) and name.startswith(("value_int", "value_float")):
            return Tensor(attr, np.int64 if name.startswith("value_int") else np.float32)
    return None


def _describe(values: Mapping[str, Value], infos: Iterable[onnx.ValueInfoProto]) -> None:
    for info in infos:
        if (value := values.get(info.name)) is not None:
            value.declared, value.source = decode_type(info.type), info


def _add_outputs(graph: Graph, ports: Sequence[Port], scope: Mapping[str, Value]) -> None:
    for port in ports:
        if port.name not in scope:
            raise InputError(f"nothing defines the output {port.name!r}")
        value = scope[port.name]
        if value.producer is not None and value.graph is graph:
            value.declared = port.declared.refined_by(value.declared)
    graph.set_outputs([scope[port.name] for port in ports], ports)
