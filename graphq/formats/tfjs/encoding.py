"""One weight as its entry in the manifest and its bytes in the shards."""

import math
import struct
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from graphq.errors import InputError
from graphq.files import naming
from graphq.ir import Array, LazyTensor, Tensor
from graphq.limits import check_tensor_size
from graphq.numerics.packing import dequantize_weights, narrow, packed_type, quantize_weights

Json: TypeAlias = dict[str, Any]

Read: TypeAlias = Callable[[int, int], bytes]
"""Takes an offset and a length."""

_WRITTEN_AS = {
    **dict.fromkeys(("float16", "float32", "float64"), "float32"),
    **dict.fromkeys(("int32", "int64"), "int32"),
    **dict.fromkeys(("complex64", "complex128"), "complex64"),
    "bool": "bool",
}
# TensorFlow.js refuses the last two, but its Python writer has always let them through.
_READABLE = (*dict.fromkeys(_WRITTEN_AS.values()), "string", "uint8", "uint16")

_STRING_LENGTH = struct.Struct("<I")


class Encoded(NamedTuple):
    entry: Json
    content: bytes


def encode(name: str, data: Array, packed: DTypeLike | None) -> Encoded:
    """Encode a weight. Only floats are packed. Other arrays are stored as they are."""
    entry: Json = {"name": name, "shape": list(data.shape)}
    with naming(f"weight {name!r}"):
        if data.dtype.kind in "OSTU":
            return Encoded(entry | {"dtype": "string"}, b"".join(map(_encode_string, data.flat)))
        if data.dtype.name not in _WRITTEN_AS:
            raise InputError(f"TensorFlow.js has no type for {data.dtype.name}")
        entry["dtype"] = _WRITTEN_AS[data.dtype.name]
        data = narrow(data, entry["dtype"])
        if packed is not None and entry["dtype"] == "float32":
            data, metadata = quantize_weights(data, packed)
            entry["quantization"] = {"dtype": data.dtype.name, **metadata, "original_dtype": "float32"}
    return Encoded(entry, data.astype(data.dtype.newbyteorder("<"), copy=False).tobytes())


def locate(entry: Mapping[str, Any], read: Read, offset: int) -> tuple[Tensor, int]:
    """The weight whose bytes start at `offset`, and where they end. Only strings are read at once."""
    name, dtype, shape = entry["name"], entry.get("dtype"), entry.get("shape")
    with naming(f"weight {name!r}"):
        if not isinstance(shape, list | tuple) or not all(isinstance(n, int) and n >= 0 for n in shape):
            raise InputError(f"{shape!r} is not a shape")
        if dtype not in _READABLE:
            raise InputError(f"TensorFlow.js has no type {dtype!r}")
        if dtype == "string":
            return _read_strings(tuple(shape), read, offset)
        quantization = entry.get("quantization")
        if quantization is not None and not (isinstance(quantization, dict) and "dtype" in quantization):
            raise InputError("its quantization names no dtype")
        stored = np.dtype(dtype) if quantization is None else packed_type(quantization["dtype"])
    check_tensor_size(name, shape, stored.itemsize)
    length = math.prod(shape) * stored.itemsize

    def decode() -> Array:
        data = np.frombuffer(read(offset, length), stored.newbyteorder("<")).reshape(shape)
        with naming(f"weight {name!r}"):
            return (
                data.astype(dtype) if quantization is None else dequantize_weights(data, quantization, dtype)
            )

    return LazyTensor(dtype, tuple(shape), decode), offset + length


def reading(buffer: bytes) -> Read:
    return lambda offset, length: buffer[offset : offset + length]


def _encode_string(text: object) -> bytes:
    if not isinstance(text, str | bytes):
        raise InputError(f"an array of objects may hold only text, not {type(text).__name__}")
    content = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return _STRING_LENGTH.pack(len(content)) + content


def _read_strings(shape: tuple[int, ...], read: Read, offset: int) -> tuple[Tensor, int]:
    strings = []
    for _ in range(math.prod(shape)):
        prefix = read(offset, _STRING_LENGTH.size)
        if len(prefix) < _STRING_LENGTH.size:
            raise InputError("the data ends before its strings do; a shard is truncated")
        (length,) = _STRING_LENGTH.unpack(prefix)
        strings.append(read(offset + len(prefix), length))
        offset += len(prefix) + length
    return Tensor(np.array(strings, object).reshape(shape)), offset
