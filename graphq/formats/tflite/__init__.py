"""TensorFlow Lite flatbuffers, read and written through LiteRT's schema."""

from graphq.formats.tflite.interface import with_interface_of
from graphq.formats.tflite.reader import is_tflite, parse
from graphq.formats.tflite.writer import to_bytes, write

__all__ = ["is_tflite", "parse", "to_bytes", "with_interface_of", "write"]
