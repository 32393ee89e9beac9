"""LSTM, GRU and RNN."""

from collections.abc import Sequence

import numpy as np

from graphq.ir import Array, Node
from graphq.layers.base import Layer, register_layer
from graphq.numerics import QParams
from graphq.rewrite import Builder

_LSTM_OPERANDS = 8


@register_layer
class Recurrent(Layer):
    """The input's weight and the state's are both [direction, gates x hidden, features]."""

    ops = ("GRU", "LSTM", "RNN")
    weight_axes = {1: 1, 2: 1}

    @property
    def input_axis(self) -> int:
        return 2

    @property
    def pair_axis(self) -> int:
        return 2

    @property
    def has_contrib_kernel(self) -> bool:
        return self.node.is_op("LSTM") and len(self.weights) == 2 and not self.node.attrs.get("layout")

    def contrib_kernel(self, b: Builder, weights: Sequence[tuple[Array, QParams]]) -> Node:
        """DynamicQuantizeLSTM takes its weights transposed, and qparams for each direction."""
        operands, scales = [self.node.optional_input(index) for index in range(_LSTM_OPERANDS)], list[Array]()
        for view, (values, qparams) in zip(self.weights, weights, strict=True):
            operands[view.index] = b.constant(
                values.swapaxes(1, 2).copy(), hint=f"{view.stored.name}/quantized"
            )
            scales += (np.stack([part] * len(values)) for part in (qparams.scale, qparams.zero_point))
        attrs = {name: attr for name, attr in self.node.attrs.items() if name != "layout"}
        attrs["hidden_size"] = self.weights[1].shape[2]
        return b["com.microsoft"].node(
            "DynamicQuantizeLSTM", *operands, *scales, outputs=len(self.node.outputs), **attrs
        )
