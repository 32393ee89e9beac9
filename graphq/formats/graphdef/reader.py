"""From a GraphDef to the IR."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message

from graphq.dialects import Trait, has_trait
from graphq.dialects.tf import DOMAIN, READY
from graphq.dialects.tf_signatures import FIXED_TYPES, SIGNATURES
from graphq.errors import InputError
from graphq.formats.graphdef.attributes import decode_attribute
from graphq.formats.graphdef.inference import infer_types
from graphq.formats.graphdef.tensors import StoredTensor, decode_dtype, decode_shape
from graphq.ir import Context, Graph, Model, Node, Op, Port, Type, Value
from graphq.ir.cloning import bulk_allocation
from graphq.limits import check_node_count
from graphq.protos import graphdef_pb2 as pb

_FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS = 22
"""Before it, an empty shape meant an unknown one."""

_MAX_RESULTS = 1 << 16


@dataclass(frozen=True)
class Source:
    """What the writer needs of the file: all but its nodes, and where each of those stood."""

    header: pb.GraphDef
    nodes: Mapping[str, pb.NodeDef]


def new_model(producer: int = 0) -> Model:
    """An empty graph to build on. `producer` is the GraphDef version whose operators it has."""
    return from_proto(pb.GraphDef(versions={"producer": producer}))


def from_proto(message: Message) -> Model:
    """A model from graphq's GraphDef or TensorFlow's. The outputs are the tensors that nothing reads."""
    proto = own_message(message)
    check_node_count(len(proto.node))
    graph = Graph(Context({DOMAIN: proto.versions.producer}, infer_types))
    with bulk_allocation():
        nodes = by_name(proto)
        _Reader(graph, nodes).read()
    header = pb.GraphDef()
    header.CopyFrom(proto)  # the only way to carry over fields that the schema does not declare
    header.ClearField("node")
    return Model(graph, "graphdef", source=Source(pb.GraphDef.FromString(header.SerializeToString()), nodes))


def own_message(message: Message) -> pb.GraphDef:
    return (
        message if isinstance(message, pb.GraphDef) else pb.GraphDef.FromString(message.SerializeToString())
    )


def by_name(proto: pb.GraphDef) -> dict[str, pb.NodeDef]:
    nodes = {node.name: node for node in proto.node}
    if len(nodes) < len(proto.node):
        [(name, count)] = Counter(node.name for node in proto.node).most_common(1)
        raise InputError(f"{count} nodes are called {name!r}")
    return nodes


def split_reference(reference: str) -> tuple[str, int]:
    """The node and the port of `node` or `node:port`."""
    name, colon, port = reference.rpartition(":")
    return (name, int(port)) if colon and port.isdecimal() else (reference, 0)


def tensor_name(node: str, port: int) -> str:
    return f"{node}:{port}" if port else node


class _Reader:
    def __init__(self, graph: Graph, protos: Mapping[str, pb.NodeDef]) -> None:
        self._graph, self._protos = graph, protos
        self._operands = {name: self._references(proto) for name, proto in protos.items()}
        self._ports_read: dict[str, int] = {}
        for references in self._operands.values():
            for name, port in references:
                self._ports_read[name] = max(port + 1, self._ports_read.get(name, 0))
        self._results: dict[str, tuple[Value, ...]] = {}
        self._nodes: dict[str, Node] = {}

    def read(self) -> None:
        """Results come first, so that the nodes may be stored in any order."""
        graph = self._graph
        for name, proto in self._protos.items():
            if (value := self._stored(proto)) is not None:
                value.source, self._results[name] = proto, (value,)
            else:
                self._nodes[name] = self._node(proto)
        graph.inputs = tuple(x for x, *_ in self._results.values() if x.const is None)
        self._results |= {name: node.outputs for name, node in self._nodes.items()}
        for node in list(self._nodes.values()):
            self._connect(node)
        graph.insert_all(list(self._nodes.values()))
        ends = [node for node in graph.nodes if node.outputs and not graph.is_used(node)]
        outputs = [node.output for node in ends if not has_trait(node.op, Trait.HAS_EFFECT)]
        graph.set_outputs(outputs, [Port(value.name) for value in outputs])

    def _references(self, proto: pb.NodeDef) -> list[tuple[str, int]]:
        for reference in proto.input:
            name, port = split_reference(reference.removeprefix("^"))
            if name not in self._protos or port >= _MAX_RESULTS:
                raise InputError(f"{proto.op} node {proto.name!r} reads {reference!r}, which no node defines")
        return [split_reference(reference) for reference in proto.input if not reference.startswith("^")]

    def _stored(self, proto: pb.NodeDef) -> Value | None:
        """The input or the constant that a node stands for."""
        if proto.op == "Placeholder":
            shape = decode_shape(proto.attr["shape"].shape) if "shape" in proto.attr else None
            if self._graph.context.opsets[DOMAIN] < _FIRST_PRODUCER_WITH_SCALAR_PLACEHOLDERS:
                shape = shape or None
            return self._graph.declare(Value(self._graph, proto.name, Type(_dtype(proto, "dtype"), shape)))
        if proto.op == "Const" and not proto.input and "value" in proto.attr:
            tensor = StoredTensor(proto.attr["value"].tensor, proto.name)
            return self._graph.declare(Value(self._graph, proto.name, const=tensor))
        return None

    def _node(self, proto: pb.NodeDef) -> Node:
        name, signature = proto.name, SIGNATURES.get(proto.op)
        implied = signature.implied if signature else ("T",)
        attrs = {
            key: decode_attribute(proto.attr[key], name)
            for key in sorted(proto.attr)
            if key not in implied and not key.startswith("_")
        }
        for counter in {"num", "num_split"} & attrs.keys() if signature else ():
            if not isinstance(attrs[counter], int) or attrs[counter] > _MAX_RESULTS:
                raise InputError(f"{proto.op} node {name!r} cannot have {attrs[counter]} results")
        dtypes = [_dtype(proto, kind) for kind in signature.result_kinds(attrs)] if signature else [None]
        stated = proto.attr["_output_shapes"].list.shape if "_output_shapes" in proto.attr else ()
        dtypes += [None] * (max(self._ports_read.get(name, 0), len(stated)) - len(dtypes))
        shapes = [*map(decode_shape, stated), *[None] * (len(dtypes) - len(stated))]
        outputs = [
            Value(self._graph, tensor_name(name, port), Type(*pair))
            for port, pair in enumerate(zip(dtypes, shapes, strict=True))
        ]
        node = Node(self._graph, Op(DOMAIN, proto.op), (), attrs, tuple(outputs), name)
        node.source = proto
        return node

    def _connect(self, node: Node) -> None:
        references = self._operands[node.name]
        for name, port in references:
            if port >= len(self._results[name]):
                raise InputError(
                    f"{node.op} node {node.name!r} reads result {port} of {name!r}, which has one"
                )
        operands = [self._results[name][port] for name, port in references]
        node.inputs = tuple(operands)
        node.controls = tuple([self._awaited(x[1:]) for x in node.source.input if x.startswith("^")])
        if node.op.name in ("Merge", "RefMerge"):
            feeders = (self._protos[name].op for name, _ in references)
            node.back_edges = tuple(i for i, op in enumerate(feeders) if op.endswith("NextIteration"))
        if signature := SIGNATURES.get(node.op.name):
            # The type of an unfamiliar operator's result is known from those that read it.
            for value, kind in zip(operands, signature.operand_kinds(len(operands)), strict=False):
                if value.producer is not None and value.declared.dtype is None:
                    value.declared = value.declared._replace(dtype=_dtype(node.source, kind))

    def _awaited(self, name: str) -> Node:
        if name not in self._nodes:
            self._nodes[name] = Node(self._graph, READY, self._results[name], {}, (), f"^{name}")
        return self._nodes[name]


def _dtype(proto: pb.NodeDef, kind: str) -> Any:
    return decode_dtype(proto.attr[kind].type) if kind in proto.attr else FIXED_TYPES.get(kind)
