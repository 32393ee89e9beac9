"""LSTM, GRU and RNN."""

from graphq.layers.base import Layer, register_layer


@register_layer
class Recurrent(Layer):
    """The input's weight and the state's are both [direction, gates x hidden, features]."""

    ops = ("GRU", "LSTM", "RNN")
    weight_axes = {1: 1, 2: 1}

    @property
    def input_axis(self) -> int:
        return 2
