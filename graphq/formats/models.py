"""Loading and saving a model in whichever format it has."""

import os
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, Message

from graphq.errors import InputError
from graphq.files import PathLike, read_bytes
from graphq.formats import onnx as onnx_format
from graphq.ir import Model

ModelSource: TypeAlias = Model | PathLike | bytes | Message


def load(source: ModelSource) -> Model:
    """A model that the caller may edit, from a path, bytes, a proto or another `Model`.

    Weights are not copied: they stay in the proto or in the external file until they are needed.
    """
    if isinstance(source, Model):
        return source.copy()
    if isinstance(source, onnx.ModelProto):
        return onnx_format.from_proto(source)
    if isinstance(source, bytes):
        return _parse(source, None)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a model's path, bytes or proto, not a {type(source).__name__}")
    content = read_bytes(source)
    try:
        return _parse(content, Path(source).absolute().parent)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def save(model: Model, path: PathLike) -> None:
    """Write the model whole or not at all. Weights too large for one file go beside it, in PATH.data."""
    onnx_format.write(model, Path(path))


def to_bytes(model: Model) -> bytes:
    return onnx_format.to_bytes(model)


def _parse(content: bytes, folder: Path | None) -> Model:
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise InputError("not an ONNX model, or a truncated one") from error
    return onnx_format.from_proto(proto, folder)
