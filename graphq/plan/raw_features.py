"""What the weights alone show of a layer that reads raw features, such as an income beside an age."""

from collections.abc import Collection

import numpy as np

from graphq.algorithms.input_scales import has_unlike_inputs
from graphq.ir import Model, Node, Value
from graphq.layers import Conv, Layer, Lookup, layer_of
from graphq.schemes import Reason, Scheme, Survey

_LARGE_BIAS = 8
"""A trained layer's results are near 1, so such a bias takes off an offset that dwarfs the features."""


def raw_values(model: Model) -> set[Value]:
    """The values that an input reaches on some path through no layer and no normalization."""
    raw = set(model.graph.inputs)
    for node in model.graph.all_nodes():
        layer = layer_of(node)
        is_tamed = node.op.name.endswith(("Normalization", "Softmax")) or (
            layer and not isinstance(layer, Lookup)
        )
        if not is_tamed and not node.is_op("Shape") and not raw.isdisjoint(node.dependencies):
            raw.update(node.outputs, *(subgraph.inputs for subgraph in node.subgraphs))
    return raw


def safe_schemes(
    allowed: dict[Scheme, int], survey: Survey, raw: Collection[Value], logged: Collection[Node]
) -> tuple[dict[Scheme, int], Reason | None]:
    """The schemes that are safe where nothing is known of the input, and why any others are not."""
    layers = [
        layer
        for shared in survey.inputs
        if shared.value in raw and not shared.rows
        for layer in shared.layers
    ]
    uneven = [layer for layer in layers if _has_unlike_inputs(layer)]
    reason = Reason.RAW
    if any(layer.node in logged for layer in survey.group.layers):
        safe, reason = {"float"}, Reason.LOGARITHM
    elif any(map(_has_offset, layers)) or any(len(layer.weight.shape) != 2 for layer in uneven):
        safe = {"float"}
    elif uneven:  # ONNX's weights scheme evens out a matrix's inputs
        safe = {"float", "weights"} if survey.context.settings.target.format == "onnx" else {"float"}
    else:
        return allowed, None
    return {scheme: step for scheme, step in allowed.items() if scheme.name in safe}, reason


def _has_unlike_inputs(layer: Layer) -> bool:
    """Each group of a convolution has inputs of its own. Where a layer names no axis, any may be theirs."""
    weight = layer.weight.numpy()
    parts, axes = [weight], {*range(weight.ndim)} - {layer.weight.channel_axis}
    if isinstance(layer, Conv):
        inputs = layer.window.channels // layer.groups
        parts, axes = [x.T.reshape(x.shape[1], inputs, -1) for x in layer.to_matrices(weight)], {1}
    elif layer.input_axis is not None:
        axes = {layer.input_axis}
    matrices = (np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) for x in parts for axis in axes)
    return any(map(has_unlike_inputs, matrices))


def _has_offset(layer: Layer) -> bool:
    if layer.bias is None:
        return False
    node, index = layer.bias
    return bool(np.median(np.abs(node.input(index).numpy())) > _LARGE_BIAS)
