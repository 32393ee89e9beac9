"""The operators that have a stored weight, one file for each kind."""

from graphq.layers import contrib, einsum, recurrent, tflite  # noqa: F401  # they register themselves
from graphq.layers.base import (
    Layer,
    WeightView as WeightView,
    Window as Window,
    find_layers as find_layers,
    layer_of as layer_of,
    register_layer,
)
from graphq.layers.convolutions import Conv as Conv, ConvTranspose as ConvTranspose
from graphq.layers.lookup import Lookup as Lookup
from graphq.layers.products import Linear as Linear, Product as Product, token_scaled as token_scaled

LAYER_OPS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
"""The standard operators that quantization tools write between QuantizeLinear and DequantizeLinear."""

__all__ = ["Layer", "register_layer"]
