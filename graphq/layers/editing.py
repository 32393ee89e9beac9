"""Changes to a layer's weight and bias that leave the node, and so its name, in place."""

from collections.abc import Callable

import numpy as np

from graphq.ir import Array, LazyTensor
from graphq.layers.base import Layer, layer_of
from graphq.rewrite import Builder
from graphq.rewrite.editing import put_after, set_operand


def refreshed(layer: Layer) -> Layer:
    """The layer as it is after an edit of its operands."""
    current = layer_of(layer.node)
    assert current is not None
    return current


def edit_weight(layer: Layer, edit: Callable[[Array], Array], made_by: str) -> None:
    """Replace the weight with `edit` of it, computed whenever it is read so that no copy is held."""
    view, b = layer.weight, Builder(layer.node, made_by)
    edited = LazyTensor(np.float32, view.shape, lambda: edit(view.numpy()))
    set_operand(b, layer.node, view.index, b.constant(edited, hint=f"{layer.name}/weight"))


def scaled_inputs(layer: Layer, weight: Array, scale: Array) -> Array:
    """The weight with the elements that read input channel k multiplied by scale[k]."""
    matrices = layer.to_matrices(weight)
    by_channel = scale.astype(np.float32).reshape(len(matrices), -1)
    by_input = np.repeat(by_channel, matrices.shape[1] // by_channel.shape[1], axis=1)
    return layer.from_matrices(matrices * by_input[..., None])


def add_to_bias(layer: Layer, delta: Array, made_by: str) -> None:
    """Add a constant to each output channel. A MatMul that has no bias gains an Add."""
    node, index = layer.bias or (layer.node, 2)
    b = Builder(node, made_by)
    if node.is_op("MatMul"):
        put_after(b, node.output, b.Add(node.output, delta.astype(np.float32)))
        return
    old = node.optional_input(index)
    bias = (delta + (0 if old is None else old.numpy())).astype(np.float32)
    set_operand(b, node, index, b.constant(bias, hint=f"{layer.name}/bias"))
