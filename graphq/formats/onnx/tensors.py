"""Tensors that stay in their proto, or in their external file, until they are needed."""

from pathlib import Path

import onnx
from onnx import TensorProto, numpy_helper

from graphq.errors import InputError
from graphq.formats.onnx.messages import numpy_dtype, without
from graphq.ir import Array, LazyTensor, Tensor


class StoredTensor(LazyTensor):
    """A tensor as the file held it. If nothing touches it, it is written back without being decoded."""

    __slots__ = ("_folder", "proto")

    def __init__(self, proto: TensorProto, folder: Path | None) -> None:
        super().__init__(numpy_dtype(proto.data_type), tuple(proto.dims), self._decode)
        self.proto, self._folder = proto, folder
        if self.is_external:
            self._locate()

    @property
    def is_external(self) -> bool:
        return self.proto.data_location == TensorProto.EXTERNAL

    def inline(self) -> TensorProto:
        """The proto with its contents inside. This reads the external file, if there is one."""
        if not self.is_external:
            return self.proto
        path, offset, length = self._locate()
        proto = without(self.proto, "external_data", "data_location")
        with path.open("rb") as file:
            file.seek(offset)
            proto.raw_data = file.read(length)
        return proto

    def _decode(self) -> Array:
        try:
            return numpy_helper.to_array(self.inline())
        except (ValueError, TypeError) as error:
            raise InputError(f"tensor {self.proto.name!r} is damaged: {error}") from error

    def _locate(self) -> tuple[Path, int, int]:
        entries = {entry.key: entry.value for entry in self.proto.external_data}
        location = entries.get("location", "")
        about = f"tensor {self.proto.name!r} is stored in the external-data file {location!r}"
        if self._folder is None:
            raise InputError(f"{about}; load the model from its path so that the file can be found")
        path = (self._folder / location).resolve()
        if not path.is_relative_to(self._folder.resolve()):
            raise InputError(f"{about}, which is outside the model's folder")
        if not path.is_file():
            raise InputError(f"{about}, which is missing")
        available = path.stat().st_size
        offset = int(entries.get("offset", 0))
        length = int(entries.get("length", min(self.nbytes, available - offset)))
        if offset + length > available:
            raise InputError(f"{about}, which is truncated")
        return path, offset, length


def encode_tensor(tensor: Tensor) -> onnx.TensorProto:
    """The tensor with its contents inside. The result may be shared, so copy it before changing it."""
    if isinstance(tensor, StoredTensor):
        return tensor.inline()
    return numpy_helper.from_array(tensor.numpy())
