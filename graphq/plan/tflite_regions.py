"""Which operators of a TensorFlow Lite model run on quantized values."""

from collections.abc import Iterable, Sequence

import numpy as np

from graphq.algorithms.noise import storage_dtype
from graphq.dialects.masks import masked_values
from graphq.dialects.tflite import DEQUANTIZE, DOMAIN, OPAQUE, QUANTIZE, tensor_qparams
from graphq.ir import Model, Node, Value
from graphq.layers import Layer, layer_of
from graphq.layers.tflite import Conv2D
from graphq.recipe import Settings
from graphq.targets.litert import has_integer_kernel, keeps_scale

_BETWEEN_CONVOLUTIONS = "ADD", "HARD_SWISH", "LEAKY_RELU", "LOGISTIC", "MEAN", "MUL", "RELU", "RELU6", "SUB"


def floats(values: Iterable[Value | None]) -> list[Value]:
    """The float32 values among these that are computed as the model runs."""
    return [x for x in values if x is not None and x.dtype == np.float32 and x.const is None]


def integer_nodes(model: Model, layers: Sequence[Layer], settings: Settings) -> list[Node]:
    """The layers and, in the static mode, all operators that can; otherwise those between convolutions."""
    chosen, nodes = {layer.node for layer in layers}, model.graph.nodes
    masked = masked_values(model)
    unmasked = (node for node in nodes if masked.isdisjoint((*node.inputs, *node.outputs)))
    able = [node for node in unmasked if node not in chosen and _can_run(node, settings)]
    if settings.mode == "static":
        chosen.update(able)
        return [node for node in nodes if node in chosen]
    quantized = {layer.node.output for layer in layers if isinstance(layer, Conv2D)}
    reached = []
    for node in able:
        is_usual = keeps_scale(node) or node.is_op(*_BETWEEN_CONVOLUTIONS, domain=DOMAIN)
        if is_usual and quantized.issuperset(floats(node.inputs)):
            quantized.update(node.outputs)
            reached.append(node)
    for node in reversed(reached):  # a result that no later layer reads would only gain error
        if any(user in chosen for value in floats(node.outputs) for user in value.users):
            chosen.add(node)
    return [node for node in nodes if node in chosen]


def quantized_values(model: Model, layers: Sequence[Layer], settings: Settings) -> list[Value]:
    """The values to quantize, in running order."""
    values = [x for node in integer_nodes(model, layers, settings) for x in (*node.inputs, *node.outputs)]
    if settings.recipe.integer_io:
        values = [*model.graph.inputs, *values, *model.graph.outputs]
    return list(dict.fromkeys(floats(values)))


def float_operators(model: Model) -> list[Node]:
    """The nodes that compute with floats, other than to convert them."""
    nodes = (node for node in model.graph.all_nodes() if node.op not in (QUANTIZE, DEQUANTIZE, OPAQUE))
    return [node for node in nodes if floats((*node.inputs, *node.outputs))]


def _can_run(node: Node, settings: Settings) -> bool:
    wanted = settings[node]
    if wanted.exclude or layer_of(node) or not has_integer_kernel(node, storage_dtype(wanted.activations)):
        return False
    is_float = any(x is not None and x.dtype == np.float32 for x in node.inputs)
    return is_float and not any(map(tensor_qparams, node.dependencies))
