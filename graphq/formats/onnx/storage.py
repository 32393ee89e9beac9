"""Where an ONNX model's bytes lie: in one file, or in a file and its external data."""

import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from graphq.errors import InputError
from graphq.files import draft_beside, flush_to_disk, is_stream, replacing
from graphq.formats.onnx import wire
from graphq.formats.onnx.reader import from_proto
from graphq.formats.onnx.regions import PinnedFile, Region
from graphq.formats.onnx.tensors import StoredTensor, description, encode_tensor, raw_bytes, raw_length
from graphq.formats.onnx.writer import to_proto
from graphq.ir import Model, Tensor

_MAX_BYTES_READ_WHOLE = 16 << 20
_MAX_INLINE_WEIGHT_BYTES = 1_900_000_000
"""A protobuf ends at 2 GiB, and the nodes need room too."""

_ALIGNMENT = 4096
"""Runtimes map external data into memory only from the start of a page."""


class NotOnnx(InputError):
    """The bytes are no ONNX protobuf at all."""


def parse(file: BinaryIO, path: Path | None = None) -> Model:
    """Read the contents of `path`, which are open as `file`. The weights of a large file stay in it."""
    left: dict[int, Region] = {}
    try:
        if path is not None and path.stat().st_size > _MAX_BYTES_READ_WHOLE:
            pinned = PinnedFile(path)
            content, places = wire.without_weights(file)
            left = {index: Region(pinned, *place) for index, place in places.items()}
        else:
            content = file.read()
        proto = onnx.ModelProto.FromString(content)
    except DecodeError as error:
        wire.check_nesting(file)
        raise NotOnnx from error
    if not proto.HasField("graph") or not proto.ir_version:
        raise NotOnnx
    return from_proto(proto, path, left)


def to_bytes(model: Model) -> bytes:
    if _needs_side_file(model):
        raise InputError("the model is too large for one protobuf; save it to a file")
    return b"".join(_pieces(model))


def write(model: Model, path: Path) -> None:
    side = path.with_name(f"{path.name or 'model'}.data") if _needs_side_file(model) else None
    if side is None:
        with replacing(path, model=path) as file:
            file.writelines(_pieces(model))
    elif is_stream(path):
        raise InputError(f"the model needs an external-data file, which cannot lie beside {path}")
    elif path.exists() and side.exists():
        _replace_pair(model, path, side)
    else:
        with replacing(path, model=path) as file, replacing(side, model=path) as side_file:
            write_with_side_file(model, file, side_file, side.name)
            flush_to_disk(file)


def write_with_side_file(model: Model, file: BinaryIO, side_file: BinaryIO, location: str) -> None:
    """Stream the weights into `side_file` one at a time. The model refers to it as `location`."""
    file.write(_SideFile(side_file).serialize(model, location))


def _replace_pair(model: Model, path: Path, side: Path) -> None:
    """No rename changes two files at once, so the new model first reads a copy of its data.

    The renames come as the blocks end: the copy, the model that reads it, the data, the final model.
    The copy is no hard link because `onnx.load` refuses those.
    """
    copy, earlier = draft_beside(side), path.stat().st_ino
    try:
        with replacing(path, model=path) as final, replacing(side, model=path) as data:
            weights = _SideFile(data)
            final.write(weights.serialize(model, side.name))
            with replacing(path, model=path) as interim, replacing(copy) as copied:
                interim.write(weights.serialize(model, copy.name))
                data.flush()
                shutil.copy(data.name, copied.name)
                for file in (final, data, interim):
                    flush_to_disk(file)
    except BaseException:
        if path.stat().st_ino == earlier:
            copy.unlink(missing_ok=True)
        raise
    copy.unlink()


def _needs_side_file(model: Model) -> bool:
    return model.weight_bytes > _MAX_INLINE_WEIGHT_BYTES


def _is_weight(tensor: Tensor) -> bool:
    return tensor.nbytes >= wire.MIN_WEIGHT_BYTES and tensor.dtype.kind not in "OSU"


def _pieces(model: Model) -> Iterator[bytes | bytearray | memoryview]:
    """The model as one protobuf, with only one weight in memory at a time."""
    mark = secrets.token_bytes(16)
    weights: dict[bytes, tuple[Tensor, int]] = {}

    def store(tensor: Tensor) -> onnx.TensorProto:
        if not _is_weight(tensor) or (isinstance(tensor, StoredTensor) and not tensor.is_raw):
            return encode_tensor(tensor)
        proto = description(tensor)
        proto.raw_data = key = mark + len(weights).to_bytes(4)
        weights[key] = tensor, raw_length(tensor)
        return proto

    for piece in wire.spliced(to_proto(model, store).SerializeToString(deterministic=True), mark, weights):
        yield raw_bytes(piece) if isinstance(piece, Tensor) else piece


class _SideFile:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._offsets: dict[Tensor, int] = {}

    def serialize(self, model: Model, location: str) -> bytes:
        """The model less its weights, which are appended to the file unless they are in it already."""

        def store(tensor: Tensor) -> onnx.TensorProto:
            if not _is_weight(tensor):
                return encode_tensor(tensor)
            proto = description(tensor)
            proto.data_location = onnx.TensorProto.EXTERNAL
            place = {"location": location, "offset": self._offset(tensor), "length": raw_length(tensor)}
            for key, value in place.items():
                proto.external_data.add(key=key, value=str(value))
            return proto

        return to_proto(model, store).SerializeToString(deterministic=True)

    def _offset(self, tensor: Tensor) -> int:
        if tensor not in self._offsets:
            self._file.write(bytes(-self._file.tell() % _ALIGNMENT))
            self._offsets[tensor] = self._file.tell()
            self._file.write(raw_bytes(tensor))
        return self._offsets[tensor]
