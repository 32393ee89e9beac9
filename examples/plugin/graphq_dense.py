"""A quantizable operator: acme.Dense, whose weight is [outputs, inputs]."""

from graphq.ir import Value
from graphq.layers import Layer, register_layer
from graphq.operators import composite
from graphq.rewrite import Builder


@composite("acme")
def Dense(b: Builder, x: Value, weight: Value) -> Value:
    return b.Tanh(b.MatMul(x, b.Transpose(weight, perm=[1, 0])))


@register_layer
class DenseLayer(Layer):
    ops = ("acme.Dense",)
    weight_axes = {1: 0}
