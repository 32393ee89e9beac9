"""The stored weights of a model, each with all that reads it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphq.calibrate.layers import Layer, find_layers, find_lookups
from graphq.ir import Array, Model, Node, Tensor, Value
from graphq.passes.weights.base import StoredWeight

_FEWEST_ELEMENTS = 16

_OTHER_WEIGHTS = {"Einsum": ((0, 1), -1), **dict.fromkeys(("GRU", "LSTM", "RNN"), ((1, 2), 1))}
"""Operators that are no `Layer`: the positions of their weights, and the axis of channels."""


@dataclass(eq=False)
class Weight:
    """A float constant. A table's rows count as its channels, as they do in the layer that it is tied to."""

    value: Value
    tensor: Tensor
    channel_axis: int
    products: list[Layer] = field(default_factory=list)
    """The Gemm and MatMul nodes that have its channels as their outputs."""
    lookups: list[Node] = field(default_factory=list)
    others: list[Node] = field(default_factory=list)
    """The remaining layers, such as convolutions, which read it in the shape that it has."""
    excluded: bool = False

    @property
    def readers(self) -> list[Node]:
        return [*(layer.node for layer in self.products), *self.lookups, *self.others]

    @property
    def is_matrix(self) -> bool:
        return bool(self.products or self.lookups)

    @property
    def inputs(self) -> int:
        """The number of elements in each channel."""
        return self.tensor.size // self.tensor.shape[self.channel_axis]

    @property
    def floats(self) -> np.dtype[Any]:
        """The type of its scales. Other floats than these two are reached by a Cast."""
        computed = self.products[0].node.input(1).dtype if self.products else self.tensor.dtype
        return np.dtype(np.float16 if computed == np.float16 else np.float32)

    def matrix(self) -> Array:
        """As [inputs, channels] in float32. This decodes the tensor."""
        array = self.tensor.numpy().astype(np.float32, copy=False)
        return np.moveaxis(array, self.channel_axis, -1).reshape(self.inputs, -1)

    def stored_as(self, storage: str, reason: str = "") -> StoredWeight:
        return StoredWeight(
            self.value.name, tuple(node.label for node in self.readers), storage, True, reason
        )

    def left(self, reason: str) -> StoredWeight:
        return replace(self.stored_as(self.tensor.dtype.name, reason), changed=False)

    def obstacle(self) -> str | None:
        """Why it cannot become integers, if the graph alone tells."""
        if self.excluded:
            return "excluded"
        if self.value.is_output:
            return "it is an output"
        return "too small to gain" if self.tensor.size < _FEWEST_ELEMENTS or self.inputs < 2 else None


def find_weights(model: Model, excluded: Collection[str] = ()) -> list[Weight]:
    """The first product that reads a weight decides which axis its channels lie along."""
    weights: dict[Value, Weight] = {}

    def weight_of(value: Value, axis: int) -> Weight:
        assert value.const is not None
        return weights.setdefault(value, Weight(value, value.const, axis % len(value.const.shape)))

    layers = [layer for layer in find_layers(model) if layer.shape]
    for layer in sorted(layers, key=lambda layer: not _is_product(layer)):
        axis = layer.stored_channel_axis
        weight = weight_of(layer.stored, axis)
        if _is_product(layer) and axis == weight.channel_axis:
            weight.products.append(layer)
        else:
            weight.others.append(layer.node)
    for node in find_lookups(model):
        weight = weight_of(node.input(0), 0)
        (weight.lookups if weight.channel_axis == 0 else weight.others).append(node)
    for node in model.graph.all_nodes():
        if node.is_op(*_OTHER_WEIGHTS):
            positions, axis = _OTHER_WEIGHTS[node.op.name]
            for value in filter(None, map(node.optional_input, positions)):
                if (
                    value.const
                    and len(value.const.shape) > 1
                    and value.const.size
                    and value.const.dtype.kind == "f"
                ):
                    weight_of(value, axis).others.append(node)
    for weight in weights.values():
        weight.excluded = any(node.label in excluded for node in weight.readers)
    return list(weights.values())


def _is_product(layer: Layer) -> bool:
    return layer.node.is_op("Gemm", "MatMul") and layer.channel_axis is not None
