"""Changes to a layer's operands that leave the node, and so its name, in place."""

from collections.abc import Callable

import numpy as np

from graphq.calibrate.layers import Layer, layer_of
from graphq.ir import Array, LazyTensor, Node, Value
from graphq.rewrite import Builder


def set_operand(b: Builder, node: Node, index: int, value: Value) -> None:
    """Commit `value` as an operand of `node`, and remove whatever made only the old one."""
    old = node.optional_input(index)
    b.commit(value)
    node.graph.set_input(node, index, value)
    node.graph.sweep([old], lambda _: True)


def put_after(b: Builder, old: Value, new: Value) -> None:
    """Commit `new`, which is computed from `old`, and have everything else read it instead."""
    old.graph.replace(old, new, sparing=b.commit(new))


def refreshed(layer: Layer) -> Layer:
    """The layer as it is after an edit of its weight."""
    current = layer_of(layer.node)
    assert current is not None
    return current


def edit_weight(layer: Layer, edit: Callable[[Array], Array], made_by: str) -> None:
    """The new weight is computed whenever it is read, so that no second copy is held."""
    stored, perm = layer.stored.const, layer.perm
    assert stored is not None

    def edited() -> Array:
        weight = stored.numpy().astype(np.float32, copy=False)
        return edit(weight if perm is None else weight.transpose(perm))

    b = Builder(layer.node, made_by)
    weight = b.constant(LazyTensor(np.float32, layer.shape, edited), hint=f"{layer.name}/weight")
    set_operand(b, layer.node, layer.weight_index, weight)


def scale_inputs(layer: Layer, scale: Array, made_by: str) -> None:
    """Multiply the weights that read input channel k by scale[k]."""
    if layer.is_conv:
        by_output = np.repeat(scale.reshape(layer.groups, -1), layer.shape[0] // layer.groups, 0)
        factor = by_output.reshape(*by_output.shape, *[1] * (len(layer.shape) - 2))
    else:
        factor = scale[None] if layer.channel_axis == 0 else scale[:, None]
    factor = factor.astype(np.float32)
    edit_weight(layer, lambda weight: weight * factor, made_by)


def add_to_bias(layer: Layer, delta: Array, made_by: str) -> None:
    """A MatMul that has no bias gains an Add."""
    node, index = layer.bias or (layer.node, 2)
    b = Builder(node, made_by)
    if node.is_op("MatMul"):
        put_after(b, node.output, b.Add(node.output, delta.astype(np.float32)))
        return
    old = node.optional_input(index)
    bias = (delta + (0 if old is None else old.numpy())).astype(np.float32)
    set_operand(b, node, index, b.constant(bias, hint=f"{layer.name}/bias"))
