"""ONNX models in and out, losing nothing."""

from graphq.formats.onnx.reader import from_proto
from graphq.formats.onnx.storage import to_bytes, write, write_with_side_file
from graphq.formats.onnx.writer import to_proto

__all__ = ["from_proto", "to_bytes", "to_proto", "write", "write_with_side_file"]
