"""TensorFlow Lite flatbuffers, read and written through LiteRT's schema."""

from graphq.formats.tflite.interface import input_aliases, other_signatures, with_interface_of
from graphq.formats.tflite.reader import is_tflite, parse
from graphq.formats.tflite.writer import tensor_places, to_bytes, write

__all__ = [
    "input_aliases",
    "is_tflite",
    "other_signatures",
    "parse",
    "tensor_places",
    "to_bytes",
    "with_interface_of",
    "write",
]
