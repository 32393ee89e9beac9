"""From the IR to a ModelProto."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto

from graphq.dialects.declared import DECLARED, is_standard
from graphq.dialects.onnx import schema
from graphq.errors import InputError
from graphq.formats.onnx.messages import (
    GraphSource,
    decode_opsets,
    decode_type,
    encode_plain_attribute,
    encode_type,
    without,
)
from graphq.formats.onnx.tensors import encode_tensor
from graphq.ir import Function, Graph, Model, Node, Tensor, Type, Value

StoreTensor = Callable[[Tensor], onnx.TensorProto]
_Taken = dict[str, None]
"""The names in scope, innermost last."""

_FIRST_IR_VERSION_WITH_PLAIN_INITIALIZERS = 4
_FIRST_IR_VERSION_WITH_FUNCTIONS = 8
_NO_SOURCE = GraphSource(onnx.GraphProto())


def to_proto(model: Model, store: StoreTensor = encode_tensor) -> onnx.ModelProto:
    """`store` gives each tensor's proto, and may put its contents elsewhere."""
    if model.format != "onnx":
        raise InputError("a TensorFlow graph cannot be written as ONNX")
    proto = onnx.ModelProto()
    if model.source is not None:
        proto.CopyFrom(model.source)
    _set_opsets(proto, model.opsets)
    if not proto.ir_version:
        needed = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
        proto.ir_version = max(needed, _FIRST_IR_VERSION_WITH_PLAIN_INITIALIZERS)
    if model.functions:
        proto.ir_version = max(proto.ir_version, _FIRST_IR_VERSION_WITH_FUNCTIONS)
    writer = _Writer(store, lists_constants=proto.ir_version < _FIRST_IR_VERSION_WITH_PLAIN_INITIALIZERS)
    writer.graph(model.graph, proto.graph, {})
    for function in model.functions:
        writer.function(function, proto.functions.add())
    return proto


def encode_attributes(node: Node) -> list[AttributeProto]:
    """The attributes of a node that has no subgraph."""
    known = _schema_of(node)
    return [_attribute(name, attr, known, encode_tensor) for name, attr in node.attrs.items()]


def _schema_of(node: Node) -> onnx.defs.OpSchema | None:
    return schema(node.op, node.graph.context.opsets.get(node.op.domain, 1)) if node.attrs else None


def _has_plain_attributes(node: Node) -> bool:
    """Whether they can be copied from the file's node as they are."""
    complete = len(node.source.attribute) == len(node.attrs)
    return complete and not node.subgraphs and not any(isinstance(x, Tensor) for x in node.attrs.values())


def _holds_graphs(attr: Any) -> bool:
    return isinstance(attr[0] if isinstance(attr, list) and attr else attr, Graph)


def _attribute(name: str, attr: Any, known: onnx.defs.OpSchema | None, store: StoreTensor) -> AttributeProto:
    if isinstance(attr, np.ndarray) and name == "value":
        attr = Tensor(attr)
    if isinstance(attr, Tensor):
        return AttributeProto(name=name, type=AttributeProto.TENSOR, t=store(attr))
    return encode_plain_attribute(name, attr, known)


def _set_opsets(proto: onnx.ModelProto | onnx.FunctionProto, opsets: Mapping[str, int]) -> None:
    if decode_opsets(proto.opset_import) != opsets:
        del proto.opset_import[:]
        proto.opset_import.extend(onnx.helper.make_opsetid(*opset) for opset in opsets.items())


def _in_order(values: Iterable[Value], names: Sequence[str]) -> list[Value]:
    """The values as the file listed them, and then the new ones."""
    ranks = {name: rank for rank, name in enumerate(names)}
    return sorted(values, key=lambda value: ranks.get(value.name, len(ranks)))


def _info(name: str, known: Type, source: onnx.ValueInfoProto | None) -> onnx.ValueInfoProto:
    """The file's own description stands for as long as the type is the one that it gave."""
    info = onnx.ValueInfoProto()
    if source is not None:
        info.CopyFrom(source)
    if source is None or decode_type(source.type) != known:
        info.type.CopyFrom(encode_type(known))
    info.name = name
    return info


class _Names(dict[Value | None, str]):
    def __missing__(self, value: Value | None) -> str:
        """An omitted operand, or a sparse initializer, which the graph's source still holds."""
        return "" if value is None else value.name


class _Writer:
    def __init__(self, store: StoreTensor, lists_constants: bool) -> None:
        self._store = store
        self._lists_constants = lists_constants
        self._names = _Names()

    def graph(self, graph: Graph, proto: onnx.GraphProto, taken: _Taken) -> None:
        source: GraphSource = graph.source or _NO_SOURCE
        proto.CopyFrom(source.rest)
        proto.name = graph.name or "graph"
        constants = graph.constants
        # An old subgraph could hold constants only as nodes: an input would change its signature.
        as_nodes = self._lists_constants and graph.owner is not None
        outer_names = len(taken)
        taken |= dict.fromkeys(tensor.values.name for tensor in proto.sparse_initializer)
        returned = self._body(graph, proto, taken, constants, as_nodes)
        while len(taken) > outer_names:  # a sibling may use them again
            taken.popitem()
        leaves = graph.inputs if as_nodes else (*graph.inputs, *constants)
        add_initializer = proto.initializer.add
        for value in _in_order(leaves, source.initializers):
            if (tensor := value.const or value.default) is not None:
                stored = add_initializer()
                stored.CopyFrom(self._store(tensor))
                stored.name = self._names[value]
        inputs, described = list(graph.inputs), [] if self._lists_constants else constants
        if self._lists_constants and not as_nodes:
            inputs = _in_order([*inputs, *constants], source.inputs)
        for value in inputs:
            known = value.declared if value.const is None else value.type
            proto.input.append(_info(self._names[value], known, value.source))
        self._describe(graph, described, proto)
        for name, value, port in zip(returned, graph.outputs, graph.ports, strict=True):
            known = port.declared if port.source is not None else port.declared.refined_by(value.type)
            proto.output.append(_info(name, known, port.source))

    def function(self, function: Function, proto: onnx.FunctionProto) -> None:
        graph = function.graph
        if function.source is not None:
            proto.CopyFrom(function.source)
        proto.domain, proto.name = function.op
        _set_opsets(proto, graph.context.opsets)
        proto.output.extend(self._body(graph, proto, {}, graph.constants, constants_as_nodes=True))
        proto.input.extend(self._names[value] for value in graph.inputs)
        self._describe(graph, graph.inputs, proto)

    def _body(
        self,
        graph: Graph,
        proto: onnx.GraphProto | onnx.FunctionProto,
        taken: _Taken,
        constants: list[Value],
        constants_as_nodes: bool,
    ) -> list[str]:
        """Write the nodes, and give the names under which the outputs are returned."""
        results = [value for node in graph.nodes for value in node.outputs]
        returned = self._assign_names(graph, [*constants, *results], taken)
        for value in constants if constants_as_nodes else ():
            contents = _attribute("value", value.const, None, self._store)
            proto.node.add(op_type="Constant", output=[self._names[value]], attribute=[contents])
        node_names, add_node = _Taken(), proto.node.add
        for node in graph.nodes:
            written = add_node()
            self._node(node, written, taken)
            if node.name:  # ONNX Runtime refuses a repeated node name
                written.name = _claim(node.name, node_names)
        for name, value in dict(zip(returned, graph.outputs, strict=True)).items():
            if self._names[value] != name:
                proto.node.add(op_type="Identity", input=[self._names[value]], output=[name])
        return returned

    def _assign_names(self, graph: Graph, values: list[Value], taken: _Taken) -> list[str]:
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
                name = value.name
                names[value] = name and _claim(name, taken)
        return [by_port[port.name] for port in graph.ports]

    def _node(self, node: Node, proto: onnx.NodeProto, taken: _Taken) -> None:
        source, names = node.source, self._names
        inputs, outputs = [*map(names.__getitem__, node.inputs)], [*map(names.__getitem__, node.outputs)]
        if source is not None and (not (node.attrs or source.attribute) or _has_plain_attributes(node)):
            proto.CopyFrom(source)
        else:
            if source is not None:
                proto.CopyFrom(without(source, "input", "output", "attribute"))
            elif node.op.domain:
                proto.domain = node.op.domain
            proto.op_type = node.op.name
            self._attributes(node, proto, taken)
        if proto.input[:] != inputs:
            proto.input[:] = inputs
        if proto.output[:] != outputs:
            proto.output[:] = outputs

    def _attributes(self, node: Node, proto: onnx.NodeProto, taken: _Taken) -> None:
        known = _schema_of(node)
        read = {} if node.source is None else {each.name: each for each in node.source.attribute}
        for name, attr in node.attrs.items():
            if not isinstance(attr, Tensor) and not _holds_graphs(attr):
                proto.attribute.append(read.get(name) or _attribute(name, attr, known, self._store))
                continue
            written = proto.attribute.add(name=name)
            if name in read:
                written.CopyFrom(without(read[name], "t", "g", "graphs"))
            if isinstance(attr, Tensor):
                written.type = AttributeProto.TENSOR
                written.t.CopyFrom(self._store(attr))
            elif isinstance(attr, Graph):
                written.type = AttributeProto.GRAPH
                self.graph(attr, written.g, taken)
            else:
                written.type = AttributeProto.GRAPHS
                for graph in attr:
                    self.graph(graph, written.graphs.add(), taken)

    def _describe(
        self, graph: Graph, leaves: Iterable[Value], proto: onnx.GraphProto | onnx.FunctionProto
    ) -> None:
        """Write the entries of the nodes' results and of these leaves, in the file's order."""
        values = [*leaves, *(value for node in graph.nodes for value in node.outputs)]
        names = self._names
        infos = {names[x]: _info(names[x], x.declared, x.source) for x in values if x.source is not None}
        made = (value for node in graph.nodes if node.origin for value in node.outputs)
        for value in filter(_needs_stated_type, made):
            infos[names[value]] = _info(names[value], Type(value.dtype, value.shape), None)
        entries = (graph.source or _NO_SOURCE).value_info
        named: dict[str, Value] = {}
        if not all(isinstance(entry, str) for entry in entries):
            named = {name: value for value, name in names.items() if value is not None}
        for entry in entries:
            if isinstance(entry, str):
                if entry in infos:
                    proto.value_info.append(infos.pop(entry))
            elif entry.name not in named or named[entry.name].declared == decode_type(entry.type):
                proto.value_info.append(entry)
        proto.value_info.extend(infos.values())


def _needs_stated_type(value: Value) -> bool:
    """Other tools cannot infer what a new declared operator gives, or a function that may hold one."""
    node = value.producer
    if node is None or value.source is not None or is_standard(node.op):
        return False
    is_opaque = node.op in DECLARED or node.graph.context.callee(node) is not None
    return is_opaque and bool(value.name) and not value.is_output and value.dtype is not None


def _claim(wanted: str, taken: _Taken) -> str:
    name, suffix = wanted, len(taken)
    while name in taken:
        name, suffix = f"{wanted}_{suffix}", suffix + 1
    taken[name] = None
    return name
