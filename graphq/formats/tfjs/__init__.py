"""Weights in the TensorFlow.js format: binary shards and a JSON manifest."""

from graphq.formats.tfjs.reader import decode_weights, read_weights
from graphq.formats.tfjs.type_map import map_layers_to_quantization_dtype
from graphq.formats.tfjs.writer import write_weights
from graphq.numerics.packing import dequantize_weights, quantize_weights

__all__ = [
    "decode_weights",
    "dequantize_weights",
    "map_layers_to_quantization_dtype",
    "quantize_weights",
    "read_weights",
    "write_weights",
]
