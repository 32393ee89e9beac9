"""TensorFlow Lite's layers, whose channels come last and whose activations are fused."""

import math

import numpy as np

from graphq.dialects import attribute
from graphq.ir import Array, Node
from graphq.layers.base import Layer, WeightView, Window, is_vector, register_layer
from graphq.layers.convolutions import Conv
from graphq.layers.lookup import Lookup
from graphq.layers.products import Linear


@register_layer
class Conv2D(Conv):
    """The weight is [outputs, height, width, inputs]."""

    ops = ("tfl.CONV_2D",)

    @property
    def _channels_first(self) -> tuple[int, ...]:
        """Turns the weight into that of ONNX's Conv."""
        return 0, 3, 1, 2

    @property
    def _shape(self) -> tuple[int, ...]:
        return tuple(self.weight.shape[axis] for axis in self._channels_first)

    @classmethod
    def match(cls, node: Node) -> Layer | None:
        layer = super().match(node)
        return layer if layer and len(layer.weight.shape) == layer.input.rank == 4 else None

    @property
    def groups(self) -> int:
        channels = (self.input.shape or [None])[-1]
        return channels // self._shape[1] if isinstance(channels, int) else 1

    @property
    def is_depthwise(self) -> bool:
        return False

    @property
    def input_axis(self) -> int | None:
        return 3 if self.groups == 1 and not self.is_depthwise else None

    @property
    def window(self) -> Window:
        _, inputs, *kernel = self._shape
        dilations = tuple(attribute(self.node, f"dilation_{axis}_factor") for axis in "hw")
        return Window(self.input.name, inputs * self.groups, tuple(kernel), dilations, channels_last=True)

    def to_matrices(self, weight: Array) -> Array:
        return super().to_matrices(weight.transpose(self._channels_first))

    def from_matrices(self, matrices: Array) -> Array:
        return matrices.swapaxes(1, 2).reshape(self._shape).transpose(np.argsort(self._channels_first))

    def positions(self, input_shape: tuple[int, ...]) -> float:
        strides = (attribute(self.node, f"stride_{axis}") or 1 for axis in "hw")
        return float(math.prod(input_shape) / self.window.channels / math.prod(strides))


@register_layer
class DepthwiseConv2D(Conv2D):
    """The weight is [1, height, width, outputs]."""

    ops = ("tfl.DEPTHWISE_CONV_2D",)
    weight_axes = {1: 3}

    @property
    def _channels_first(self) -> tuple[int, ...]:
        return 3, 0, 1, 2

    @property
    def is_depthwise(self) -> bool:
        return True


@register_layer
class TransposeConv(Layer):
    ops = ("tfl.TRANSPOSE_CONV",)
    weight_axes = {1: 0}
    bias_index = 3

    @property
    def input_index(self) -> int:
        return 2

    @property
    def input_axis(self) -> int:
        return 3

    @property
    def bias(self) -> tuple[Node, int] | None:
        return (self.node, 3) if is_vector(self.node.optional_input(3)) else None


@register_layer
class FullyConnected(Linear):
    ops = ("tfl.FULLY_CONNECTED",)

    @classmethod
    def match(cls, node: Node) -> Layer | None:
        view = WeightView.at(node, 1, 0)
        return cls(node, (view,)) if view and len(view.shape) == 2 and node.input(0).const is None else None


@register_layer
class BatchMatMul(Layer):
    ops = ("tfl.BATCH_MATMUL",)

    @classmethod
    def match(cls, node: Node) -> Layer | None:
        view = WeightView.at(node, 1, -2 if attribute(node, "adj_y") else -1)
        return cls(node, (view,)) if view and node.input(0).const is None else None

    @property
    def has_channel_scales(self) -> bool:
        return False


@register_layer
class Gather(Lookup):
    """It copies quantized values, so the whole table has one scale."""

    ops = ("tfl.GATHER",)

    @property
    def has_channel_scales(self) -> bool:
        return False


@register_layer
class EmbeddingLookup(Lookup):
    """It gives floats, from a table with a scale for each row."""

    ops = ("tfl.EMBEDDING_LOOKUP",)

    @classmethod
    def match(cls, node: Node) -> Layer | None:
        view = WeightView.at(node, 1, 0)
        return cls(node, (view,)) if view and len(view.shape) == 2 else None
