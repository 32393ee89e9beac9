"""Which nodes TensorFlow has an eight-bit kernel for."""

import numpy as np

from graphq.dialects import attribute
from graphq.dialects.tf import DOMAIN
from graphq.ir import Node, Value
from graphq.passes.tensorflow.tensors import extremes

_QUANTIZED_OPERANDS = {
    **dict.fromkeys(("BiasAdd", "Conv2D", "MatMul"), slice(0, 2)),
    **dict.fromkeys(("AvgPool", "MaxPool", "Relu", "Relu6", "Reshape"), slice(0, 1)),
    "BatchNormWithGlobalNormalization": slice(0, 5),
    "Concat": slice(1, None),
    "ConcatV2": slice(0, -1),
}

_FIRST_PRODUCER_WITHOUT_GLOBAL_BATCH_NORM = 9


def has_kernel(node: Node) -> bool:
    return node.op.domain == DOMAIN and node.op.name in _QUANTIZED_OPERANDS


def quantized_positions(node: Node) -> range:
    """The positions of the operands that the eight-bit kernel takes quantized."""
    return range(len(node.inputs))[_QUANTIZED_OPERANDS[node.op.name]]


def skip_reason(node: Node) -> str | None:
    """Why the node must stay in float, if it must."""
    if not has_kernel(node):
        return "it has no eight-bit kernel"
    operands = [node.input(index) for index in quantized_positions(node)]
    if any(value.dtype != np.float32 for value in operands):
        return "its operands are not float32"
    if any(value.const is not None and extremes(value.const) is None for value in operands):
        return "a constant operand is empty or not finite"
    if attribute(node, "data_format") not in (None, "NHWC"):
        return "its layout is not NHWC"
    match node.op.name:
        case "Conv2D":
            return _window_skip_reason(node) or _convolution_skip_reason(node)
        case "AvgPool" | "MaxPool":
            return _window_skip_reason(node)
        case "Concat" | "ConcatV2" if concat_axis(node) is None:
            return "its axis is not known"
        case "Reshape" if {reader.op.name for reader in node.output.users} in ({"Max"}, {"Min", "Max"}):
            return "it only serves to measure a range"
        case "BatchNormWithGlobalNormalization":
            if node.graph.context.opsets[DOMAIN] >= _FIRST_PRODUCER_WITHOUT_GLOBAL_BATCH_NORM:
                return "TensorFlow has dropped the operator in this GraphDef version"
    return None


def concat_axis(node: Node) -> int | None:
    """Counted from the front, as QuantizedConcat demands."""
    axis: Value = node.input(0 if node.op.name == "Concat" else len(node.inputs) - 1)
    if axis.const is None:
        return None
    index = int(axis.numpy().item())
    ranks = (node.input(position).rank for position in quantized_positions(node))
    return index if index >= 0 else next((index + rank for rank in ranks if rank), None)


def _window_skip_reason(node: Node) -> str | None:
    if node.attrs.get("padding") not in ("SAME", "VALID"):
        return "its padding is explicit"
    for sizes in (node.attrs.get("strides", ()), node.attrs.get("ksize", (1, 1, 1, 1))):
        if len(sizes) != 4 or sizes[0] != 1 or sizes[3] != 1:
            return "its window moves across the batch or the channels"
    return None


def _convolution_skip_reason(node: Node) -> str | None:
    if set(attribute(node, "dilations")) != {1}:
        return "it is dilated"
    if node.attrs["strides"][1] != node.attrs["strides"][2]:
        return "its row and column strides differ"
    image, weights = node.input(0).shape, node.input(1).shape
    if image and weights and None not in (image[-1], weights[-2]) and image[-1] != weights[-2]:
        return "it is grouped"
    return None
