"""The files that can be packed, each opened as groups of weights that are read on demand."""

import json
import zipfile
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from graphq.errors import InputError
from graphq.files import read_bytes
from graphq.formats.models import load
from graphq.formats.signatures import identify
from graphq.formats.tfjs.encoding import Json
from graphq.formats.tfjs.reader import Weight, open_weights
from graphq.formats.tfjs.topology import graph_model
from graphq.formats.tfjs.writer import MANIFEST, MODEL
from graphq.ir import Array, LazyTensor, Model, Tensor
from graphq.overwrites import note_external_data

_OPEN_END = 2**62
"""Graphs spell "to the end" of a slice as an int64 beyond this."""


@dataclass(frozen=True)
class Source:
    groups: list[list[Weight]]
    weight_bytes: int
    """As the source stores them, which may be packed already."""
    document: Json | None = None
    """What model.json holds beside its manifest. None for weights alone."""


def open_source(path: Path, outputs: str | None = None) -> Source:
    """A folder stands for the model.json or the manifest in it."""
    path = next((path / name for name in (MODEL, MANIFEST) if (path / name).is_file()), path)
    suffix = path.suffix.lower()
    if outputs and suffix in (".json", ".npz"):
        raise InputError("outputs are chosen only for a GraphDef")
    if suffix == ".json":
        return _from_json(path)
    if suffix == ".npz":
        return _from_tensors(_npz_tensors(path))
    model = load(path, outputs=outputs)
    if model.format == "graphdef":
        document, constants = graph_model(model)
        return _from_tensors(constants, document)
    return _from_tensors(_onnx_tensors(model))


def read_json(path: Path) -> Any:
    content = read_bytes(path)
    try:
        return json.loads(content.decode("utf-8-sig"))
    except ValueError as error:
        kind = identify(content)
        raise InputError(f"{path}: this is {kind or f'not JSON in UTF-8: {error}'}") from error


def _from_json(path: Path) -> Source:
    content = read_json(path)
    if not isinstance(content, list) and (not isinstance(content, dict) or "weightsManifest" not in content):
        raise InputError(f"{path}: neither a weights manifest nor a model with a 'weightsManifest'")
    manifest, document = (
        (content, None) if isinstance(content, list) else (content["weightsManifest"], content)
    )
    source = Source(*open_weights(manifest, path.parent), document)
    for name in (name for group in manifest for name in group["paths"]):
        note_external_data(path.parent / name, path)
    return source


def _from_tensors(tensors: dict[str, Tensor], document: Json | None = None) -> Source:
    weights = [Weight({"name": name}, _widened(tensor)) for name, tensor in tensors.items()]
    return Source([weights], sum(tensor.nbytes for tensor in tensors.values()), document)


def _onnx_tensors(model: Model) -> dict[str, Tensor]:
    """The initializers, and those Constant nodes that hold an array of floats: the others are shapes."""
    model.make_names_unique()
    return {
        value.name: tensor
        for value in model.graph.all_values()
        if (tensor := value.const or value.default) is not None
        and (value.producer is None or (tensor.size > 1 and "float" in tensor.dtype.name))
    }


def _npz_tensors(path: Path) -> dict[str, Tensor]:
    def read(name: str) -> Array:
        with np.load(path) as archive:
            return np.asarray(archive[name])

    try:
        with zipfile.ZipFile(path) as archive:
            names = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        # Each array is read once now and let go, so that a damaged one is found before any work is done.
        arrays = ((name, read(name)) for name in names)
        return {name: LazyTensor(x.dtype, x.shape, partial(read, name)) for name, x in arrays}
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path}: not an .npz file of plain arrays: {error}") from error


def _widened(tensor: Tensor) -> Tensor:
    """The tensor in a type that the writer takes, and then narrows with a check."""
    name = tensor.dtype.name
    if name.startswith(("int", "uint")) and name not in ("int32", "uint64"):
        return LazyTensor(np.int64, tensor.shape, lambda: _with_int32_ends(tensor.numpy().astype(np.int64)))
    if "float" in name and tensor.dtype.itemsize < 4:
        return LazyTensor(np.float32, tensor.shape, lambda: tensor.numpy().astype(np.float32))
    return tensor


def _with_int32_ends(values: Array) -> Array:
    ends = np.iinfo(np.int32)
    return np.select([values >= _OPEN_END, values <= -_OPEN_END], [ends.max, ends.min], values)
