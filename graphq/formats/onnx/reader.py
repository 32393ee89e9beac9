"""From a ModelProto to the IR."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Collection, Iterable, Mapping, MutableMapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import onnx
from onnx import AttributeProto

from graphq import limits
from graphq.dialects import declared
from graphq.errors import InputError
from graphq.formats.onnx.inference import infer_types
from graphq.formats.onnx.inference.faults import node_fault
from graphq.formats.onnx.messages import (
    GraphSource,
    M,
    canonical_domain,
    constant_contents,
    decode_opsets,
    decode_plain_attribute,
    decode_type,
    without,
)
from graphq.formats.onnx.regions import ExternalFiles, Region
from graphq.formats.onnx.tensors import StoredTensor, embed_external_data
from graphq.formats.onnx.validation import Signature, check_functions, signature_of
from graphq.ir import Context, Function, Graph, Model, Node, Op, Port, Value
from graphq.ir.cloning import bulk_allocation

_CONSTANT = Op("", "Constant")
_NO_ATTRIBUTES: Mapping[str, Any] = {}

_Scope: TypeAlias = MutableMapping[str, Value | None]
"""What each name stands for. The empty one is an omitted operand."""


def from_proto(
    proto: onnx.ModelProto, path: Path | None = None, left_in_file: Mapping[int, Region] | None = None
) -> Model:
    """External data lies beside `path`. `left_in_file` has the bytes that initializers lack, by index."""
    if not proto.HasField("graph") or not proto.ir_version:
        raise InputError("not an ONNX model")
    if not proto.opset_import and proto.ir_version >= 3:
        raise InputError("the ONNX model names no opset; the file may be truncated")
    reader = _Reader(proto.ir_version, ExternalFiles(path))
    with bulk_allocation():
        graph = reader.main_graph(proto, left_in_file or {})
        functions = [reader.function(function) for function in proto.functions]
        graph.all_nodes()  # refuses a cycle now, while the message can still name the file
    if functions:
        check_functions(graph, functions)
    return Model(graph, "onnx", functions, reader.rest(proto, "graph", "functions"))


def _op(domain: str, name: str) -> Op:
    _check_text([domain, name])
    op = Op(canonical_domain(domain), name)
    declared.find(op)  # so that a plug-in's traits are known from the start
    return op


@cache
def _operator(domain: str, name: str, version: int) -> tuple[Op, Signature | None]:
    op = _op(domain, name)
    return op, signature_of(op, version)


def _check_text(names: Iterable[object]) -> None:
    """The parser gives bytes for a string that is not UTF-8."""
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"the name {name!r} is not UTF-8; the file may be damaged")


def _context(opsets: Iterable[onnx.OperatorSetIdProto]) -> Context:
    versions = decode_opsets(opsets)
    _check_text(versions)
    if impossible := [version for version in versions.values() if not 0 <= version < 2**31]:
        raise InputError(f"there is no opset {impossible[0]}; the file may be damaged")
    return Context(versions or {"": 1}, infer_types, find_fault=node_fault)


class _Reader:
    def __init__(self, ir_version: int, files: ExternalFiles) -> None:
        self._files = files
        # Before IR version 4 every initializer had to be listed as an input, so that meant nothing.
        self._inputs_override = ir_version >= 4
        self._context = Context()
        self._node_count = self._depth = 0

    def rest(self, proto: M, *fields: str) -> M:
        """The part of a message that the IR keeps as it is."""
        kept = without(proto, *fields)
        embed_external_data(kept, self._files)
        return kept

    def main_graph(self, proto: onnx.ModelProto, left_in_file: Mapping[int, Region]) -> Graph:
        self._context = _context(proto.opset_import)
        graph = self._graph(proto.graph, {}, left_in_file)
        _check_text(self._context.names)
        return graph

    def _subgraph(self, proto: onnx.GraphProto, outer: _Scope) -> Graph:
        self._depth += 1
        limits.check_nesting(self._depth)
        graph = self._graph(proto, outer, {})
        self._depth -= 1
        return graph

    def _graph(self, proto: onnx.GraphProto, outer: _Scope, left_in_file: Mapping[int, Region]) -> Graph:
        _check_text([proto.name])
        graph = Graph(self._context, proto.name)
        stored = {
            tensor.name: StoredTensor(tensor, self._files, left_in_file.get(index))
            for index, tensor in enumerate(proto.initializer[:])
        }
        initializers = list(stored)
        local: dict[str, Value] = {}
        for info in proto.input:
            if self._inputs_override or info.name not in stored:
                local[info.name] = graph.add_input(info.name)
                local[info.name].default = stored.pop(info.name, None)
        constants = {name: Value(graph, name, const=tensor) for name, tensor in stored.items()}
        graph.declare_all(constants.values())
        local |= constants
        for sparse in proto.sparse_initializer:
            local[sparse.values.name] = graph.declare(Value(graph, sparse.values.name))
        scope = self._add_nodes(graph, proto.node, local, outer)
        described = _describe(local, proto.value_info, graph.inputs)
        for info in proto.input:
            _declare(local[info.name], info)
        rest = self.rest(proto, "name", "node", "initializer", "input", "output", "value_info")
        graph.source = GraphSource(rest, [info.name for info in proto.input], initializers, described)
        ports = [Port(info.name, decode_type(info.type), info) for info in proto.output]
        _add_outputs(graph, ports, scope)
        return graph

    def function(self, proto: onnx.FunctionProto) -> Function:
        self._context = _context(proto.opset_import)
        graph = Graph(self._context, proto.name)
        local = {name: graph.add_input(name) for name in proto.input}
        scope = self._add_nodes(graph, proto.node, local, {})
        graph.source = GraphSource(onnx.GraphProto(), value_info=_describe(local, proto.value_info, ()))
        _add_outputs(graph, [Port(name) for name in proto.output], scope)
        _check_text(self._context.names)
        source = self.rest(proto, "node", "input", "output", "value_info")
        return Function(_op(proto.domain, proto.name), proto.overload, graph, source)

    def _add_nodes(
        self,
        graph: Graph,
        protos: Sequence[onnx.NodeProto],
        local: dict[str, Value],
        outer: _Scope,
    ) -> _Scope:
        """Results come first, so that the nodes may be stored in any order."""
        self._node_count += len(protos)
        limits.check_node_count(self._node_count)
        # A slice of a repeated field is made in one call, where iterating over it ends in an exception.
        protos, results = protos[:], []
        for proto in protos:
            outputs = []
            for name in proto.output[:]:
                outputs.append(value := Value(graph, name))
                if name and local.setdefault(name, value) is not value:
                    raise InputError(f"the tensor {name!r} is defined twice")
            results.append(tuple(outputs))
        scope: _Scope = ChainMap({**local}, outer) if outer else {**local, "": None}
        graph.insert_all([self._node(graph, x, y, scope) for x, y in zip(protos, results, strict=True)])
        return scope

    def _node(self, graph: Graph, proto: onnx.NodeProto, outputs: tuple[Value, ...], scope: _Scope) -> Node:
        try:
            inputs = tuple(map(scope.__getitem__, proto.input[:]))
        except KeyError as missing:
            raise InputError(
                f"{proto.op_type} node {proto.name!r} reads {missing}, which nothing defines"
            ) from None
        attrs = _NO_ATTRIBUTES
        if attributes := proto.attribute[:]:
            attrs = {attribute.name: self._attribute(attribute, scope) for attribute in attributes}
            _check_text(attrs)
        op, signature = _operator(proto.domain, proto.op_type, self._context.opsets.get("", 1))
        node = Node(graph, op, inputs, attrs, outputs, proto.name)
        node.source = proto
        if signature is not None and (fault := signature.fault(node, attributes)):
            raise InputError(f"{op} node {node.label!r} {fault}")
        if op == _CONSTANT and outputs:
            outputs[0].const = constant_contents(attrs)
        return node

    def _attribute(self, proto: AttributeProto, scope: _Scope) -> Any:
        if not proto.ref_attr_name:
            match proto.type:
                case AttributeProto.TENSOR:
                    return StoredTensor(proto.t, self._files)
                case AttributeProto.GRAPH:
                    return self._subgraph(proto.g, scope)
                case AttributeProto.GRAPHS if proto.graphs:
                    return [self._subgraph(graph, scope) for graph in proto.graphs]
                case AttributeProto.TENSORS | AttributeProto.SPARSE_TENSOR | AttributeProto.SPARSE_TENSORS:
                    embed_external_data(proto, self._files)
        return decode_plain_attribute(proto)


def _describe(
    values: Mapping[str, Value], infos: Iterable[onnx.ValueInfoProto], inputs: Collection[Value]
) -> list[str | onnx.ValueInfoProto]:
    """Give the values their types, and return the list as `GraphSource` keeps it."""
    entries: list[str | onnx.ValueInfoProto] = []
    for info in infos:
        value = values.get(info.name)
        if value is None or (value.producer is None and value.const is None and value in inputs):
            entries.append(info)
        else:
            _declare(value, info)
            entries.append(value.name)
    return entries


def _declare(value: Value, info: onnx.ValueInfoProto) -> None:
    value.declared, value.source = decode_type(info.type), info


def _add_outputs(graph: Graph, ports: Sequence[Port], scope: _Scope) -> None:
    values = []
    for port in ports:
        if (value := scope.get(port.name)) is None:
            raise InputError(f"nothing defines the output {port.name!r}")
        values.append(value)
        if value.producer is not None and value.graph is graph:
            value.declared = port.declared.refined_by(value.declared)
    graph.return_values(values, ports)
