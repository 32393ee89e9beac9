"""Loading and saving a model in whichever format it has."""

import io
import os
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO, TypeAlias

import onnx
from google.protobuf.message import Message

from graphq.errors import InputError
from graphq.files import PathLike, naming
from graphq.formats import graphdef, onnx as onnx_format, tflite
from graphq.formats.graphdef.storage import SAVED_MODEL
from graphq.formats.onnx.storage import NotOnnx, parse
from graphq.formats.signatures import identify
from graphq.ir import Model
from graphq.ir.model import ENCODERS
from graphq.overwrites import note_model

ModelSource: TypeAlias = Model | PathLike | bytes | Message

ENCODERS.update(onnx=onnx_format.to_proto, graphdef=graphdef.to_proto)

_FORMATS = {"onnx": onnx_format, "graphdef": graphdef, "tflite": tflite}

_HEAD = 1 << 16
"""Enough of a file to tell its format, past a licence in comments."""


def load(source: ModelSource, *, outputs: Iterable[str] | str | None = None) -> Model:
    """A model that the caller may edit, from a path, bytes, a proto or another `Model`.

    Weights are not copied: they stay in the proto, or in their file if it is large, until they are needed.
    A GraphDef does not name its outputs: with `outputs`, only what those nodes need is kept.
    """
    model = _read(source)
    if outputs:
        if model.format != "graphdef":
            raise InputError("outputs are chosen only for a GraphDef; other models name their own")
        graphdef.keep_outputs(model, outputs)
    return model


def save(model: Model, path: PathLike) -> None:
    """Write the model whole or not at all.

    ONNX weights too large for one file go beside it, in PATH.data. A GraphDef is text in a .pbtxt.
    The external data of a model that was loaded is overwritten only together with that model.
    """
    require_fitting_suffix(model, path)
    _FORMATS[model.format].write(model, Path(path))


def require_fitting_suffix(model: Model, path: PathLike) -> None:
    """Refuse a name that promises a conversion to or from TensorFlow Lite."""
    suffix = Path(path).suffix.lower()
    if suffix in ((".onnx", ".pb", ".pbtxt") if model.format == "tflite" else (".tflite",)):
        raise InputError(f"{path}: graphq does not convert between formats, and the model is no {suffix} one")


def to_bytes(model: Model) -> bytes:
    content: bytes = _FORMATS[model.format].to_bytes(model)
    return content


def _read(source: ModelSource) -> Model:
    if isinstance(source, Model):
        return source.copy()
    if isinstance(source, onnx.ModelProto):
        return onnx_format.from_proto(source)
    if isinstance(source, Message) and source.DESCRIPTOR.name == "GraphDef":
        return graphdef.from_proto(source)
    if isinstance(source, bytes):
        return _parse(io.BytesIO(source), None)
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"expected a model's path, bytes or proto, not a {type(source).__name__}")
    path = Path(source)
    with naming(source):
        if path.is_dir():
            raise InputError(_about_folder(path))
        note_model(path)
        with path.open("rb") as file:
            model = _parse(file if file.seekable() else io.BytesIO(file.read()), path)
    model.path = path.absolute()
    return model


def _parse(file: BinaryIO, path: Path | None) -> Model:
    head = file.read(_HEAD)
    file.seek(0)
    if tflite.is_tflite(head):
        return tflite.parse(file.read())
    if graphdef.is_graphdef(head):
        return graphdef.parse(file.read())
    try:
        return parse(file, path)
    except NotOnnx as error:
        file.seek(0)
        kind = identify(path if path is not None and path.is_file() else file.read())
        raise InputError(
            f"this is {kind}"
            if kind
            else "not an ONNX model or a GraphDef or a .tflite file, or a truncated one"
        ) from error


def _about_folder(folder: Path) -> str:
    if any(folder.glob("saved_model.pb*")):
        return SAVED_MODEL
    inside = sorted(folder.glob("*.onnx"))
    return "this is a folder, not a model" + (f"; did you mean {inside[0]}?" if inside else "")
