"""The operators of an `InputTransform`: what they cost, and putting them into the graph."""

from collections.abc import Sequence

import numpy as np

from graphq.algorithms.smoothquant import InputTransform, TokenScale
from graphq.ir import Array
from graphq.layers import Layer
from graphq.layers.editing import add_to_bias
from graphq.rewrite import Builder
from graphq.rewrite.editing import put_after, set_operand, stage
from graphq.schemes.norm_gains import fold_into, foldable_gain


def operator_widths(transform: InputTransform, layers: Sequence[Layer]) -> list[float]:
    """For each operator that the transform adds, the elements that it goes over in a row."""
    assert layers[0].window is not None
    inputs, outputs = layers[0].window.channels, [layer.weight.channels for layer in layers]
    shifted, widths = transform.shift is not None, list[float]()
    for layer in layers:  # a Gemm's kernel adds the bias, unless the tokens are scaled back first
        is_inside = layer.node.is_op("Gemm")
        if (transform.tokens and (shifted or layer.bias)) if is_inside else (shifted and not layer.bias):
            widths.append(layer.weight.channels)
    places = len(foldable_gain(layers[0].input, [layer.node for layer in layers]))
    widths += [inputs] * ((transform.scale is not None and not places) + (shifted and places < 2))
    if transform.tokens:
        widths += [inputs / 2, 1, inputs, *outputs] + [inputs] * transform.tokens.magnitudes
    if count := len(transform.float_channels):
        widths += [count, *(n * (1 + count / 8) for n in outputs), *outputs]
    return widths


def shift_of_bias(layer: Layer, transform: InputTransform) -> Array | None:
    """What the bias gains when the input is centred."""
    return None if transform.shift is None else transform.shift @ layer.to_matrices(layer.weight.numpy())[0]


def smooth_input(layers: Sequence[Layer], transform: InputTransform, made_by: str) -> None:
    """xW = ((x - shift) / scale)(scale * W) + shift W. The caller puts `weight_scale` into the weights."""
    for layer in layers:
        if (delta := shift_of_bias(layer, transform)) is not None:
            add_to_bias(layer, delta, made_by)
    factor = np.ones(()) if transform.scale is None else 1 / transform.scale
    offset = None if transform.shift is None else -transform.shift * factor
    value, readers = layers[0].input, [layer.node for layer in layers]
    fold_into(places := foldable_gain(value, readers), factor, offset, made_by)
    if len(places) < 2:
        b = Builder(readers[0], made_by)
        value = value if places or transform.scale is None else b.Mul(value, factor.astype(np.float32))
        value = value if offset is None else b.Add(value, offset.astype(np.float32))
        for reader in readers:
            set_operand(b, reader, 0, value)
    if transform.float_channels:
        _decompose(layers, list(transform.float_channels), 1 / factor, made_by)


def scale_tokens(layers: Sequence[Layer], tokens: TokenScale, made_by: str) -> None:
    """Divide each row of the input by its own maximum, and multiply the results back.

    A convolution mixes positions, so there each item of the batch has one maximum.
    """
    x, b = layers[0].input, Builder(layers[0].node, made_by)
    positions = len(layers[0].weight.shape) - 2
    axes = list(range(-positions - 1, 0))
    peak = stage(b, "ReduceMax", b.Abs(x) if tokens.magnitudes else x, axes=axes).output
    scale = b.Max(peak, np.float32(tokens.floor))
    scaled = b.Div(x, scale)
    for node in (layer.node for layer in layers):
        set_operand(b, node, 0, scaled)
        after = Builder(node, made_by)
        result = after.Mul(node.output, scale)
        if (bias := node.optional_input(2)) is not None:
            result = after.Add(result, bias.numpy().reshape(-1, *[1] * positions) if positions else bias)
            node.graph.set_inputs(node, node.inputs[:2])
        put_after(after, node.output, result)


def _decompose(layers: Sequence[Layer], channels: list[int], scale: Array, made_by: str) -> None:
    """The channels go round each layer, through a small product in float."""
    b = Builder(layers[0].node, made_by)
    picked = b.Gather(layers[0].input, np.array(channels), axis=-1)
    b.commit(picked)
    for layer in layers:
        rows = layer.to_matrices(layer.weight.numpy())[0][channels] * scale[channels, None]
        result, b = (layer.bias or (layer.node,))[0].output, Builder(layer.node, made_by)
        total = b.Add(result, b.MatMul(picked, rows.astype(np.float32)))
        # ONNX Runtime 1.28 would fuse the Add into a normalization whose variance a large mean ruins.
        is_normalized = any(user.is_op("LayerNormalization", "ReduceMean") for user in result.users)
        put_after(b, result, b.Sum(total) if is_normalized else total)
