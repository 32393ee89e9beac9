"""Where an ONNX model's bytes go: one file, or a file and its external data."""

from pathlib import Path
from typing import BinaryIO

import onnx

from graphq.errors import InputError
from graphq.files import replacing, write_bytes
from graphq.formats.onnx.messages import without
from graphq.formats.onnx.tensors import encode_tensor
from graphq.formats.onnx.writer import to_proto
from graphq.ir import Model, Tensor

_LARGEST_INLINE_WEIGHTS = 1_900_000_000
"""A protobuf ends at 2 GiB, and the nodes need room too."""

_SMALLEST_EXTERNAL_TENSOR = 4096
_ALIGNMENT = 4096
"""Runtimes map external data into memory only from the start of a page."""


def to_bytes(model: Model) -> bytes:
    if model.weight_bytes > _LARGEST_INLINE_WEIGHTS:
        raise InputError("the model is too large for one protobuf; save it to a path")
    return to_proto(model).SerializeToString(deterministic=True)


def write(model: Model, path: Path) -> None:
    if model.weight_bytes <= _LARGEST_INLINE_WEIGHTS:
        write_bytes(path, to_bytes(model))
        return
    side = path.with_name(f"{path.name}.data")
    with replacing(path) as file, replacing(side) as side_file:
        write_with_side_file(model, file, side_file, side.name)


def write_with_side_file(model: Model, file: BinaryIO, side_file: BinaryIO, location: str) -> None:
    """Stream the weights into `side_file` one at a time. The model refers to it as `location`."""

    def store(tensor: Tensor) -> onnx.TensorProto:
        proto = encode_tensor(tensor)
        if tensor.nbytes < _SMALLEST_EXTERNAL_TENSOR or not proto.HasField("raw_data"):
            return proto
        side_file.write(bytes(-side_file.tell() % _ALIGNMENT))
        offset, length = side_file.tell(), side_file.write(proto.raw_data)
        reference = without(proto, "raw_data")
        reference.data_location = onnx.TensorProto.EXTERNAL
        for key, value in (("location", location), ("offset", offset), ("length", length)):
            reference.external_data.add(key=key, value=str(value))
        return reference

    file.write(to_proto(model, store).SerializeToString(deterministic=True))
