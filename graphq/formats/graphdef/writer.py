"""From the IR to a GraphDef. A node is written under the name of its first result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from graphq.dialects.tf import DOMAIN, READY
from graphq.dialects.tf_signatures import SIGNATURES
from graphq.errors import InputError
from graphq.formats.graphdef.attributes import encode_attribute
from graphq.formats.graphdef.inference import operand_dtypes
from graphq.formats.graphdef.loops import crosses_frames, enter_frames
from graphq.formats.graphdef.reader import Source, split_reference, tensor_name
from graphq.formats.graphdef.tensors import encode_dtype, encode_shape, encode_tensor
from graphq.ir import Model, Node, Value
from graphq.ir.cloning import bulk_allocation
from graphq.protos import graphdef_pb2 as pb

_COLOCATED_WITH = b"loc:@"


def to_proto(model: Model) -> pb.GraphDef:
    if model.format != "graphdef":
        raise InputError("the model is not a GraphDef, and graphq does not translate between formats")
    if crosses_frames(model.graph):
        model = model.copy()
        enter_frames(model.graph)
    with bulk_allocation():
        return _Writer(model).write()


class _Writer:
    def __init__(self, model: Model) -> None:
        self._graph = graph = model.graph
        self._source: Source = model.source or Source(pb.GraphDef(), {})
        self._items: list[Node | Value] = [*graph.inputs, *graph.constants]
        self._items += [node for node in graph.nodes if node.op != READY]
        self._aliases = self._misnamed_outputs()
        self._names: dict[Node | Value, str] = {}
        self._taken = set(self._aliases)
        context = graph.context.copy()
        for item in self._items:
            name = _wanted_name(item)
            while name in self._taken or ":" in name:
                name = context.fresh_name(name.replace(":", "_"))
            self._names[item] = name
            self._taken.add(name)

    def write(self) -> pb.GraphDef:
        proto = pb.GraphDef()
        proto.CopyFrom(self._source.header)
        for item in self._in_file_order():
            written = proto.node.add()
            if isinstance(item, Node):
                self._node(item, written)
            else:
                self._value(item, written)
            written.name = self._names[item]
            if "_class" in written.attr:
                self._forget_lost_colocations(written)
        for name, ports in self._aliases.items():
            self._alias(name, ports, proto.node.add())
        return proto

    def _misnamed_outputs(self) -> dict[str, dict[int, Value]]:
        """The nodes that must be added for callers to fetch each output by the name that they know."""
        wanted: dict[str, dict[int, Value]] = {}
        for port, value in zip(self._graph.ports, self._graph.outputs, strict=True):
            name, index = split_reference(port.name)
            wanted.setdefault(name, {})[index] = value
        return {
            name: ports
            for name, ports in wanted.items()
            if any((_wanted_name(x.producer or x), x.index) != (name, index) for index, x in ports.items())
        }

    def _in_file_order(self) -> list[Node | Value]:
        """What was in the file keeps its place, and what is new goes before its first reader."""
        places = {name: place for place, name in enumerate(self._source.nodes)}
        last = len(places)
        found: dict[Node | Value, int] = {}
        for item in reversed(self._items):
            place = found[item] = places.get(self._names[item], found.get(item, last))
            for value in item.dependencies if isinstance(item, Node) else ():
                feeder = value.producer or value
                found[feeder] = min(place, found.get(feeder, last))
        return sorted(self._items, key=found.__getitem__)

    def _value(self, value: Value, proto: pb.NodeDef) -> None:
        proto.op = "Placeholder" if value.const is None else "Const"
        if isinstance(value.source, pb.NodeDef) and value.source.op == proto.op:
            proto.CopyFrom(value.source)
            proto.input[:] = [control for control in value.source.input if control[1:] in self._taken]
        elif value.const is None and value.declared.shape is not None:
            proto.attr["shape"].shape.CopyFrom(encode_shape(value.declared.shape))
        if value.const is not None:
            tensor = encode_tensor(value.const)
            proto.attr["value"].tensor.CopyFrom(tensor)
            proto.attr["dtype"].type = tensor.dtype
        elif value.declared.dtype is not None:
            proto.attr["dtype"].type = encode_dtype(value.declared.dtype)
        proto.device = proto.device or self._device_of(value.name)

    def _node(self, node: Node, proto: pb.NodeDef) -> None:
        if node.op.domain != DOMAIN:
            raise InputError(f'a GraphDef cannot hold {node!r}; build TensorFlow operators with b["tf"]')
        if node.source is not None:
            proto.CopyFrom(node.source)
        if node.source is None or node.origin is not None:
            proto.op = node.op.name
            proto.attr.pop("_output_shapes", None)
            for name, attr in _attributes(node):
                proto.attr[name].CopyFrom(attr)
        if node.origin and not proto.device:
            proto.device = self._device_of(node.origin.root)
        inputs = [self._reference(node.input(index)) for index in range(len(node.inputs))]
        inputs += [f"^{self._names[_awaited(control)]}" for control in node.controls]
        if inputs != [reference.removesuffix(":0") for reference in proto.input]:
            proto.input[:] = inputs

    def _alias(self, name: str, ports: dict[int, Value], proto: pb.NodeDef) -> None:
        values = [ports.get(index, ports[max(ports)]) for index in range(max(ports) + 1)]
        dtypes = [value.dtype for value in values]
        if any(dtype is None for dtype in dtypes):
            raise InputError(f"the type of the output {name!r} is unknown, so it cannot keep its name")
        proto.name, proto.op = name, "IdentityN" if len(values) > 1 else "Identity"
        proto.input.extend(map(self._reference, values))
        proto.attr["T"].CopyFrom(encode_attribute("T", dtypes if len(values) > 1 else dtypes[0]))

    def _device_of(self, name: str) -> str:
        return self._source.nodes[name].device if name in self._source.nodes else ""

    def _reference(self, value: Value) -> str:
        return tensor_name(self._names[value.producer or value], value.index)

    def _forget_lost_colocations(self, proto: pb.NodeDef) -> None:
        """TensorFlow refuses a node that asks for the device of one that is gone."""
        groups = proto.attr["_class"].list.s
        for group in list(groups):
            name = group.removeprefix(_COLOCATED_WITH).decode(errors="replace")
            if name in self._source.nodes and name not in self._taken:
                groups.remove(group)
                if not groups:
                    del proto.attr["_class"]


def _wanted_name(item: Node | Value) -> str:
    return item.outputs[0].name if isinstance(item, Node) and item.outputs else item.name


def _awaited(control: Node) -> Node | Value:
    return control.input(0).producer or control.input(0) if control.op == READY else control


def _attributes(node: Node) -> Iterator[tuple[str, pb.AttrValue]]:
    """The attributes of a new node, with the ones that its operands imply."""
    signature = SIGNATURES.get(node.op.name)
    defaults = signature.defaults if signature else {}
    attrs: dict[str, Any] = operand_dtypes(node)
    if signature:
        attrs |= signature.repeats(len(node.inputs))
    attrs |= node.attrs
    for name in sorted(signature.implied - attrs.keys()) if signature and node.source is None else ():
        raise InputError(f"the operands of {node!r} have no known type; give it the attribute {name}")
    return ((name, encode_attribute(name, value, defaults.get(name))) for name, value in attrs.items())
