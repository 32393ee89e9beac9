"""Element types, shapes and tensors, between their messages and the IR."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike

from graphq.dialects.tf_signatures import FIXED_TYPES, QINT32, QUINT8, marked
from graphq.errors import InputError
from graphq.ir import Array, LazyTensor, Shape, Tensor
from graphq.limits import check_tensor_size
from graphq.protos import graphdef_pb2 as pb

_REFERENCE_OFFSET = 100

_TYPES: dict[int, tuple[DTypeLike, str]] = {
    pb.DT_FLOAT: (np.float32, "float_val"),
    pb.DT_DOUBLE: (np.float64, "double_val"),
    pb.DT_HALF: (np.float16, "half_val"),
    pb.DT_BFLOAT16: (ml_dtypes.bfloat16, "half_val"),
    pb.DT_COMPLEX64: (np.complex64, "scomplex_val"),
    pb.DT_COMPLEX128: (np.complex128, "dcomplex_val"),
    pb.DT_BOOL: (np.bool_, "bool_val"),
    pb.DT_INT8: (np.int8, "int_val"),
    pb.DT_INT16: (np.int16, "int_val"),
    pb.DT_INT32: (np.int32, "int_val"),
    pb.DT_INT64: (np.int64, "int64_val"),
    pb.DT_UINT8: (np.uint8, "int_val"),
    pb.DT_UINT16: (np.uint16, "int_val"),
    pb.DT_UINT32: (np.uint32, "uint32_val"),
    pb.DT_UINT64: (np.uint64, "uint64_val"),
    pb.DT_QINT8: (marked(np.int8, "qint8"), "int_val"),
    pb.DT_QINT16: (marked(np.int16, "qint16"), "int_val"),
    pb.DT_QINT32: (QINT32, "int_val"),
    pb.DT_QUINT8: (QUINT8, "int_val"),
    pb.DT_QUINT16: (marked(np.uint16, "quint16"), "int_val"),
    pb.DT_STRING: (object, "string_val"),
    pb.DT_RESOURCE: (FIXED_TYPES["resource"], "resource_handle_val"),
    pb.DT_VARIANT: (marked(object, "variant"), "variant_val"),
}
"""Each type with the field that lists its values."""


def _name(dtype: np.dtype[Any]) -> str:
    """TensorFlow's own arrays mark a quantized type by the name of their one field."""
    if dtype.names:
        return dtype.names[0]
    return str(dtype.metadata["tf"]) if dtype.metadata else dtype.name


_DTYPES = {code: np.dtype(dtype) for code, (dtype, _) in _TYPES.items()}
_CODES = {_name(dtype): code for code, dtype in _DTYPES.items()}


def decode_dtype(code: int) -> np.dtype[Any] | None:
    return _DTYPES.get(code % _REFERENCE_OFFSET)


def encode_dtype(dtype: DTypeLike) -> Any:
    dtype = np.dtype(dtype)
    code = pb.DT_STRING if dtype.kind in "SU" else _CODES.get(_name(dtype))
    if code is None:
        raise InputError(f"a GraphDef cannot hold the type {dtype}")
    return code


def decode_shape(proto: pb.TensorShapeProto) -> Shape | None:
    return None if proto.unknown_rank else tuple([dim.size if dim.size >= 0 else None for dim in proto.dim])


def encode_shape(shape: Shape | None) -> pb.TensorShapeProto:
    if shape is None:
        return pb.TensorShapeProto(unknown_rank=True)
    return pb.TensorShapeProto(dim=[{"size": -1 if isinstance(x, str | None) else int(x)} for x in shape])


class StoredTensor(LazyTensor):
    """A tensor as the file held it. If nothing touches it, it is written back without being decoded."""

    __slots__ = ("_owner", "proto")

    def __init__(self, proto: pb.TensorProto, owner: str) -> None:
        dtype, shape = decode_dtype(proto.dtype), tuple([dim.size for dim in proto.tensor_shape.dim])
        super().__init__(np.void if dtype is None else dtype, shape, self._decode)
        check_tensor_size(owner, shape, self.dtype.itemsize)
        self.proto, self._owner = proto, owner

    def _decode(self) -> Array:
        if self.proto.dtype not in _TYPES:
            raise InputError(f"the tensor of {self._owner!r} has a type that graphq cannot read")
        try:
            content = self.proto.tensor_content
            return (np.frombuffer(content, self.dtype) if content else self._listed()).reshape(self.shape)
        except (ValueError, OverflowError) as error:
            raise InputError(f"the tensor of {self._owner!r} is damaged: {error}") from error

    def _listed(self) -> Array:
        field = _TYPES[self.proto.dtype][1]
        listed = list(getattr(self.proto, field))
        if not listed:
            return np.full(self.size, b"" if self.dtype.hasobject else 0, self.dtype)
        if field == "half_val":
            values = np.array(listed).astype(np.uint16).view(self.dtype)
        elif self.dtype.kind == "c":
            values = np.array(listed, np.finfo(self.dtype).dtype).view(self.dtype)
        else:
            values = np.array(listed, self.dtype)
        return np.concatenate([values, values[-1:].repeat(self.size - values.size)]).view(self.dtype)


def encode_tensor(tensor: Tensor) -> pb.TensorProto:
    """The result may be shared, so copy it before changing it."""
    if isinstance(tensor, StoredTensor):
        return tensor.proto
    array = tensor.numpy()
    proto = pb.TensorProto(dtype=encode_dtype(tensor.dtype), tensor_shape=encode_shape(tensor.shape))
    if proto.dtype == pb.DT_STRING:
        proto.string_val.extend(x.encode() if isinstance(x, str) else x for x in array.flat)
    elif array.size == 1 and array.dtype.kind in "fiub" and array.dtype != np.float16:
        # As TensorFlow writes a scalar, and as scripts expect to find it.
        getattr(proto, _TYPES[proto.dtype][1]).append(array.item())
    else:
        proto.tensor_content = array.tobytes()
    return proto
