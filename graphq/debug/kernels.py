"""What ONNX Runtime really runs for each quantized layer, read from the graph that it has optimized."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx

from graphq.ir import Model, Node
from graphq.layers import LAYER_OPS
from graphq.numerics.saturation import can_saturate
from graphq.passes.probes.layers import QuantizedLayer, activation_of, tail_of
from graphq.passes.probes.operands import contents
from graphq.runtime.onnxruntime import optimized_graph

_INTEGER_KERNEL = re.compile(
    "^Q(Linear|Gemm|Attention)|Integer|DynamicQuantize(MatMul|LSTM)|NBits|BlockQuantized"
)
_PLUMBING = ("DequantizeLinear", "QuantizeLinear", "ReorderInput", "ReorderOutput", "Reshape", "Transpose")
_LAST_WORD = re.compile(r"[/_][^/_]*$")


@dataclass(frozen=True)
class Kernel:
    op: str
    is_integer: bool
    dequantizes_weight: bool = False
    """Whether the whole weight is turned into floats on every call."""

    def __str__(self) -> str:
        return f"{'integer' if self.is_integer else 'float'} ({self.op})"


def find_kernels(
    model: Model, layers: Sequence[QuantizedLayer], provider: str | None = None
) -> dict[QuantizedLayer, Kernel]:
    """A layer that the runtime has merged into something beyond recognition is left out."""
    nodes = list(_all_nodes(optimized_graph(model, provider)))
    makers = {name: node for node in nodes for name in node.output if name}
    # Other nodes have names that extend a layer's too, as has the float product of its outlier channels.
    owners: dict[str, QuantizedLayer | None] = {node.name: None for node in model.graph.all_nodes()}
    owners |= {
        name: layer
        for layer in layers
        for node in filter(None, (layer.node, *tail_of(layer), activation_of(layer.result.value)))
        for name in (node.name, node.output.name)
    }
    kernels = {x: Kernel(x.node.op.name, True) for x in layers if is_integer_op(x.node.op.name)}
    for node in nodes:
        layer = next((owners[x] for x in _former_names(node) if x in owners), None)
        if layer is None or layer in kernels or not _could_run(node, layer):
            continue
        integer = is_integer_op(node.op_type)
        weight = "" if layer.weight_index is None or integer else node.input[layer.weight_index]
        decoded = _is_decoded(weight, makers)
        kernels[layer] = Kernel(node.op_type, integer or (layer.op == "Gather" and not decoded), decoded)
    return kernels


def make_activations_unsigned(layers: Iterable[QuantizedLayer]) -> None:
    """Shift the layers' int8 inputs and results to uint8. Their dequantized values stay the same.

    On x86 the runtime does so itself before it fuses a layer, but not to a tensor that a probe reads too.
    The layer would be measured as a float kernel, which cannot saturate.
    """
    quantizers = (x.quantizer for layer in layers for x in (*layer.inputs, layer.result))
    for quantizer in dict.fromkeys(filter(None, quantizers)):
        quantized = quantizer.outputs[0]
        nodes = [quantizer, *quantized.users]
        if (
            quantized.is_output
            or quantizer.attrs.get("output_dtype")
            or not all(map(_has_signed_zero_point, nodes))
        ):
            continue
        with quantized.graph.retyping():
            for node in nodes:
                shifted = (node.input(2).numpy().astype(np.int16) + 128).astype(np.uint8)
                node.graph.set_input(node, 2, node.graph.constant(shifted, "zero_point"))


def _has_signed_zero_point(node: Node) -> bool:
    zero_point = node.optional_input(2) if node.is_op("QuantizeLinear", "DequantizeLinear") else None
    return zero_point is not None and zero_point.const is not None and zero_point.dtype == np.int8


def is_integer_op(name: str) -> bool:
    return _INTEGER_KERNEL.search(name) is not None


def could_saturate(layer: QuantizedLayer) -> bool:
    """Whether the quantized weights are too large for the 8-bit kernels of x86 CPUs without VNNI."""
    if (
        layer.op not in LAYER_OPS
        or layer.weight_index != 1
        or not layer.weight
        or not layer.inputs[0].quantized
    ):
        return False
    stored = layer.weight.quantized
    if stored is None or stored.dtype != np.int8 or (quantized := contents(stored)) is None:
        return False
    if layer.op != "Conv":
        return can_saturate(quantized, 1 if layer.attrs.get("transB") else max(quantized.ndim - 2, 0))
    is_depthwise = quantized.shape[:2] == (layer.attrs.get("group", 1), 1)
    return not is_depthwise and can_saturate(quantized, None if quantized.shape[1] % 2 else 1)


def _all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _all_nodes(attribute.g)


def _former_names(node: onnx.NodeProto) -> Iterator[str]:
    """The runtime names a fused node after one of its parts, with words appended."""
    name = node.name.removeprefix("fused ")
    yield from (name, *node.output)
    while (shorter := _LAST_WORD.sub("", name)) != name:
        yield (name := shorter)


def _could_run(node: onnx.NodeProto, layer: QuantizedLayer) -> bool:
    if layer.op in LAYER_OPS:
        return any(op in node.op_type for op in LAYER_OPS)
    return node.op_type not in _PLUMBING or node.op_type == layer.op


def _is_decoded(name: str, makers: dict[str, onnx.NodeProto]) -> bool:
    while (node := makers.get(name)) is not None and node.input:
        if node.op_type == "DequantizeLinear":
            return True
        name = node.input[0]
    return False
