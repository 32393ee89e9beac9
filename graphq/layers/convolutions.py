"""Conv and ConvTranspose."""

import math

from graphq.ir import Array, Node
from graphq.layers.base import Layer, Window, is_vector, register_layer


class _Convolution(Layer):
    @property
    def groups(self) -> int:
        return int(self.node.attrs.get("group", 1))

    @property
    def bias(self) -> tuple[Node, int] | None:
        return (self.node, 2) if is_vector(self.node.optional_input(2)) else None


@register_layer
class Conv(_Convolution):
    ops = ("Conv",)
    weight_axes = {1: 0}

    @property
    def is_depthwise(self) -> bool:
        return self.weight.shape[:2] == (self.groups, 1) and self.groups > 1

    @property
    def can_saturate(self) -> bool:
        return not self.is_depthwise  # those kernels widen each product at once

    @property
    def pair_axis(self) -> int | None:
        return None if self.weight.shape[1] % 2 else 1

    @property
    def input_axis(self) -> int | None:
        return 1 if self.groups == 1 else None

    @property
    def window(self) -> Window:
        _, inputs, *kernel = self.weight.shape
        dilations = self.node.attrs.get("dilations", [1] * len(kernel))
        return Window(self.input.name, inputs * self.groups, tuple(kernel), tuple(dilations))

    def to_matrices(self, weight: Array) -> Array:
        return weight.reshape(self.groups, len(weight) // self.groups, -1).swapaxes(1, 2)

    def from_matrices(self, matrices: Array) -> Array:
        return matrices.swapaxes(1, 2).reshape(self.weight.shape)

    def positions(self, input_shape: tuple[int, ...]) -> float:
        return math.prod(input_shape) / self.window.channels / math.prod(self.node.attrs.get("strides", ()))


@register_layer
class ConvTranspose(_Convolution):
    ops = ("ConvTranspose",)
    weight_axes = {1: 1}

    @property
    def input_axis(self) -> int:
        return 0
