"""The same model as exporters and editing tools really save it."""

import onnx
from onnx import helper

from graphq.testing.choices import Chooser


def saved_awkwardly(proto: onnx.ModelProto, choices: Chooser) -> onnx.ModelProto:
    """Edits the proto, and gives it back."""
    for quirk in _QUIRKS:
        if choices.chance(0.15):
            quirk(proto, choices)
    return proto


def _state_inner_types(proto: onnx.ModelProto, choices: Chooser) -> None:
    proto.CopyFrom(onnx.shape_inference.infer_shapes(proto))


def _leave_dead_code(proto: onnx.ModelProto, choices: Chooser) -> None:
    if len(proto.graph.output) > 1:
        del proto.graph.output[-1]


def _hold_constants_in_nodes(proto: onnx.ModelProto, choices: Chooser) -> None:
    for tensor in proto.graph.initializer:
        proto.graph.node.insert(0, helper.make_node("Constant", [], [tensor.name], value=tensor))
    del proto.graph.initializer[:]


def _let_a_weight_be_overridden(proto: onnx.ModelProto, choices: Chooser) -> None:
    if weights := [x for x in proto.graph.initializer if x.data_type == onnx.TensorProto.FLOAT]:
        weight = choices.choose(weights)
        proto.graph.input.append(helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims))


def _hide_a_node_in_a_function(proto: onnx.ModelProto, choices: Chooser) -> None:
    nodes = [x for x in proto.graph.node if x.op_type not in ("If", "Constant") and all(x.input)]
    if not nodes:
        return
    call, body = choices.choose(nodes), onnx.NodeProto()
    body.CopyFrom(call)
    body.input[:] = [f"operand_{index}" for index in range(len(call.input))]
    proto.functions.append(
        helper.make_function("local", "Hidden", body.input, body.output, [body], proto.opset_import)
    )
    proto.opset_import.append(helper.make_opsetid("local", 1))
    proto.ir_version = max(proto.ir_version, onnx.IR_VERSION_2021_7_30)
    call.domain, call.op_type = "local", "Hidden"
    del call.attribute[:]


def _give_nodes_one_name(proto: onnx.ModelProto, choices: Chooser) -> None:
    name = choices.choose(("", "layer"))
    for node in proto.graph.node:
        node.name = name


def _store_nodes_backwards(proto: onnx.ModelProto, choices: Chooser) -> None:
    proto.graph.node.reverse()


_QUIRKS = (
    _state_inner_types,
    _leave_dead_code,
    _hold_constants_in_nodes,
    _let_a_weight_be_overridden,
    _hide_a_node_in_a_function,
    _give_nodes_one_name,
    _store_nodes_backwards,
)
