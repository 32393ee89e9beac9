"""A frozen GraphDef as TensorFlow.js wants it: JSON, with the contents of its constants kept apart."""

import json
from collections.abc import Iterable
from importlib.metadata import version

from google.protobuf.json_format import MessageToDict

from graphq.dialects import attribute_defaults
from graphq.dialects.tf import DOMAIN
from graphq.errors import InputError
from graphq.formats.graphdef import to_proto
from graphq.formats.graphdef.attributes import encode_attribute
from graphq.formats.graphdef.reader import split_reference
from graphq.formats.graphdef.storage import HOW_TO_FREEZE
from graphq.formats.graphdef.tensors import StoredTensor, encode_dtype, encode_shape
from graphq.formats.tfjs.encoding import Json
from graphq.ir import Model, Op, Tensor, Type
from graphq.protos import graphdef_pb2 as pb


def graph_model(model: Model) -> tuple[Json, dict[str, Tensor]]:
    """What model.json holds beside its manifest, and the constants by name."""
    graph, proto = model.graph, to_proto(model)
    for node in proto.node:
        if node.op in ("Variable", "VariableV2", "VarHandleOp"):
            raise InputError(f"the graph has a variable, {node.name!r}; {HOW_TO_FREEZE}")
        if node.op.startswith(("Dequantize", "Quantize", "Requantiz")):
            raise InputError(f"TensorFlow.js cannot run {node.op} (node {node.name!r}); pack the float graph")
    placeholders = {value.name: value.declared for value in graph.inputs}
    # TensorFlow.js takes a control input for one more operand. Only branches and loops need theirs.
    branches = any(node.op in ("Switch", "Enter") for node in proto.node)
    for node in proto.node:
        node.input[:] = [name for name in node.input if branches or not name.startswith("^")]
        if node.name in placeholders:  # in old graphs an empty shape means any
            node.attr["shape"].shape.CopyFrom(encode_shape(placeholders[node.name].shape))
    for function in proto.library.function:
        _qualify_constants(function)
    nodes = [*proto.node, *(node for function in proto.library.function for node in function.node_def)]
    constants = {node.name: _take_contents(node) for node in nodes if node.op == "Const"}
    for node in nodes:
        _state_defaults(node, proto.versions.producer)
    proto.versions.SetInParent()
    proto.ClearField("debug_info")
    outputs = ((port.name, value.type) for port, value in zip(graph.ports, graph.outputs, strict=True))
    document = {
        "format": "graph-model",
        "generatedBy": f"GraphDef version {proto.versions.producer}",
        "convertedBy": f"graphq {version('graphq')}",
        "signature": {"inputs": _tensor_infos(placeholders.items()), "outputs": _tensor_infos(outputs)},
        "modelTopology": _with_sorted_keys(MessageToDict(proto)),
    }
    return document, constants


def _qualify_constants(function: pb.FunctionDef) -> None:
    """Prefix a function's constants with its name, since all weights share one namespace."""
    constants = {node.name for node in function.node_def if node.op == "Const"}

    def qualified(reference: str) -> str:
        mark, name = ("^", reference[1:]) if reference.startswith("^") else ("", reference)
        return f"{mark}{function.signature.name}/{name}" if name.partition(":")[0] in constants else reference

    for node in function.node_def:
        node.name, node.input[:] = qualified(node.name), map(qualified, list(node.input))
    function.ret.update({name: qualified(reference) for name, reference in function.ret.items()})


def _take_contents(node: pb.NodeDef) -> Tensor:
    tensor, contents = node.attr["value"].tensor, pb.TensorProto()
    contents.CopyFrom(tensor)
    tensor.CopyFrom(pb.TensorProto(dtype=contents.dtype, tensor_shape=contents.tensor_shape))
    return StoredTensor(contents, node.name)


def _state_defaults(node: pb.NodeDef, producer: int) -> None:
    """TensorFlow.js has defaults of its own, such as another epsilon for batch normalization."""
    for name, default in attribute_defaults(Op(DOMAIN, node.op), {DOMAIN: producer}).items():
        if name not in node.attr and default is not None:
            node.attr[name].CopyFrom(encode_attribute(name, default))


def _tensor_infos(tensors: Iterable[tuple[str, Type]]) -> Json:
    infos = {}
    for name, known in tensors:
        info: Json = {"name": "{}:{}".format(*split_reference(name))}
        if known.dtype is not None:
            info["dtype"] = pb.DataType.Name(encode_dtype(known.dtype))
        infos[name] = info | {"tensorShape": MessageToDict(encode_shape(known.shape))}
    return infos


def _with_sorted_keys(document: Json) -> object:
    """A protobuf map has another order in each process."""
    return json.loads(json.dumps(document, sort_keys=True))
