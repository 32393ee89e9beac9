"""Loading and saving a model in whichever format it has."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import TypeAlias

import onnx
from google.protobuf.message import DecodeError, Message

from graphq.errors import InputError
from graphq.files import PathLike, read_bytes
from graphq.formats import graphdef
from graphq.formats import onnx as onnx_format
from graphq.formats.graphdef.storage import SAVED_MODEL
from graphq.ir import Model

ModelSource: TypeAlias = Model | PathLike | bytes | Message


def load(source: ModelSource, *, outputs: Iterable[str] | str | None = None) -> Model:
    """A model that the caller may edit, from a path, bytes, a proto or another `Model`.

    Weights are not copied: they stay in the proto or in the external file until they are needed.
    A GraphDef does not name its outputs: with `outputs`, only what those nodes need is kept.
    """
    model = _read(source)
    if outputs:
        if model.format != "graphdef":
            raise InputError("outputs are chosen only for a GraphDef; an ONNX model names its own")
        graphdef.keep_outputs(model, outputs)
    return model


def save(model: Model, path: PathLike) -> None:
    """Write the model whole or not at all.

    ONNX weights too large for one file go beside it, in PATH.data. A GraphDef is text in a .pbtxt.
    """
    (graphdef if model.format == "graphdef" else onnx_format).write(model, Path(path))


def to_bytes(model: Model) -> bytes:
    return graphdef.to_bytes(model) if model.format == "graphdef" else onnx_format.to_bytes(model)


def _read(source: ModelSource) -> Model:
    if isinstance(source, Model):
        return source.copy()
    if isinstance(source, onnx.ModelProto):
        return onnx_format.from_proto(source)
    if isinstance(source, Message) and source.DESCRIPTOR.name == "GraphDef":
        return graphdef.from_proto(source)
    if isinstance(source, bytes):
        return _parse(source, None)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a model's path, bytes or proto, not a {type(source).__name__}")
    if any(Path(source).glob("saved_model.pb*")):
        raise InputError(f"{source}: {SAVED_MODEL}")
    content = read_bytes(source)
    try:
        return _parse(content, Path(source).absolute().parent)
    except InputError as error:
        raise InputError(f"{source}: {error}") from error


def _parse(content: bytes, folder: Path | None) -> Model:
    if graphdef.is_graphdef(content):
        return graphdef.parse(content)
    try:
        proto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        raise InputError("not an ONNX model or a GraphDef, or a truncated one") from error
    return onnx_format.from_proto(proto, folder)
