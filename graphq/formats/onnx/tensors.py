"""Tensors that stay in their proto, or in their file, until they are needed."""

import math
import sys
from functools import cache, partial
from typing import Any

import numpy as np
from google.protobuf.message import Message
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from graphq import limits
from graphq.errors import InputError
from graphq.formats.onnx.messages import numpy_dtype, onnx_dtype, without
from graphq.formats.onnx.regions import ExternalFiles, Region
from graphq.ir import Array, LazyTensor, Tensor

_TYPED_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")


class StoredTensor(LazyTensor):
    """A tensor as the file held it. If nothing touches it, it is written back without being decoded.

    Its bytes are in the proto, or else in `region`.
    """

    __slots__ = ("proto", "region")

    def __init__(self, proto: TensorProto, files: ExternalFiles, region: Region | None = None) -> None:
        dtype, shape = numpy_dtype(proto.data_type), tuple(proto.dims[:])
        limits.check_tensor_size(proto.name, shape, dtype.itemsize)
        length = _raw_length(dtype, shape)
        if proto.data_location == TensorProto.EXTERNAL:
            region = _locate(proto, files, length)
            proto = without(proto, "external_data", "raw_data")
            proto.data_location = TensorProto.DEFAULT
        # Not a bound method: that cycle would keep the whole file's proto alive until the next collection.
        super().__init__(dtype, shape, partial(_decode, proto, region, dtype, shape))
        self.proto, self.region = proto, region
        if not self._is_complete(length):
            raise InputError(f"tensor {proto.name!r} does not hold the {self.size} values of its shape")

    @property
    def is_raw(self) -> bool:
        return self.region is not None or self.proto.HasField("raw_data")

    def _is_complete(self, length: int) -> bool:
        if self.is_raw:
            held = len(self.proto.raw_data) if self.region is None else self.region.length
            return held == length and not (self.dtype.hasobject and self.size)
        held = len(getattr(self.proto, helper.tensor_dtype_to_field(self.proto.data_type)))
        if _bits(self.dtype) < 8:
            return held in (self.size, length)
        return held == self.size * (2 if self.dtype.kind == "c" else 1)


def encode_tensor(tensor: Tensor) -> TensorProto:
    """The tensor with its contents inside. The result may be shared, so copy it before changing it."""
    if isinstance(tensor, StoredTensor):
        return _inline(tensor.proto, tensor.region)
    return numpy_helper.from_array(tensor.numpy())


def description(tensor: Tensor) -> TensorProto:
    """A new proto that says all about a tensor of numbers but its contents."""
    if isinstance(tensor, StoredTensor):
        return without(tensor.proto, "raw_data", *_TYPED_FIELDS)
    return TensorProto(dims=tensor.shape, data_type=onnx_dtype(tensor.dtype))


def raw_length(tensor: Tensor) -> int:
    return _raw_length(tensor.dtype, tensor.shape)


def _raw_length(dtype: np.dtype[Any], shape: tuple[int, ...]) -> int:
    return -(-math.prod(shape) * _bits(dtype) // 8)


def raw_bytes(tensor: Tensor) -> bytes | bytearray | memoryview:
    """The contents as ONNX lays them out, with no more copies than that takes."""
    if isinstance(tensor, StoredTensor) and tensor.is_raw:
        return tensor.proto.raw_data if tensor.region is None else tensor.region.read()
    array = tensor.numpy()
    if (array.dtype, array.shape) != (tensor.dtype, tensor.shape):
        raise ValueError(f"{tensor!r} gave {Tensor(array)!r}")
    if _is_laid_out_alike(array.dtype):
        return array.ravel().view(np.uint8).data
    return numpy_helper.from_array(array).raw_data


def embed_external_data(message: Message, files: ExternalFiles) -> None:
    """Read in the tensors of a message that the IR keeps as it is, such as a sparse initializer."""
    if isinstance(message, SparseTensorProto):
        limits.check_tensor_size(
            message.values.name, message.dims, numpy_dtype(message.values.data_type).itemsize
        )
    if isinstance(message, TensorProto):
        if message.data_location == TensorProto.EXTERNAL:
            message.CopyFrom(encode_tensor(StoredTensor(message, files)))
        return
    for field, contents in message.ListFields():
        if field.message_type is not None:
            for inner in [contents] if isinstance(contents, Message) else contents:
                embed_external_data(inner, files)


@cache
def _bits(dtype: np.dtype[Any]) -> int:
    """The bits per element: ONNX packs the types narrower than a byte, and NumPy does not."""
    return (
        8 * dtype.itemsize
        if dtype.itemsize > 1
        else len(numpy_helper.from_array(np.zeros(8, dtype)).raw_data)
    )


@cache
def _is_laid_out_alike(dtype: np.dtype[Any]) -> bool:
    return _bits(dtype) >= 8 and sys.byteorder == "little"


def _inline(proto: TensorProto, region: Region | None) -> TensorProto:
    if region is not None:
        proto = without(proto)
        proto.raw_data = bytes(region.read())
    return proto


def _decode(proto: TensorProto, region: Region | None, dtype: np.dtype[Any], shape: tuple[int, ...]) -> Array:
    try:
        if (region is not None or proto.HasField("raw_data")) and _is_laid_out_alike(dtype):
            raw = proto.raw_data if region is None else region.read()
            return np.ndarray(shape, dtype, raw)
        return numpy_helper.to_array(_inline(proto, region))
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"tensor {proto.name!r} is damaged: {error}") from error


def _locate(proto: TensorProto, files: ExternalFiles, length: int) -> Region:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location = entries.get("location")
    try:
        offset, stated = int(entries.get("offset", 0)), int(entries.get("length", 0))
    except ValueError:
        offset = stated = -1
    if not isinstance(location, str) or offset < 0 or stated not in (0, length):
        raise InputError(f"tensor {proto.name!r} has a damaged reference to its external data")
    return files.region(location, offset, length)
