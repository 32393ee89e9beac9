"""Attributes as plain values: numbers, text, NumPy types, tuples for shapes, tensors, and lists of them."""

from typing import Any

import numpy as np

from graphq.errors import InputError
from graphq.formats.graphdef.tensors import (
    StoredTensor,
    decode_dtype,
    decode_shape,
    encode_dtype,
    encode_shape,
    encode_tensor,
)
from graphq.ir import Tensor
from graphq.protos import graphdef_pb2 as pb


def decode_attribute(proto: pb.AttrValue, owner: str) -> Any:
    """What has no plain form, such as a function, stays the message that it is."""
    kind = proto.WhichOneof("value")
    if kind != "list":
        item = _decode_item(kind, getattr(proto, kind), owner) if kind else None
        return proto if item is None else item
    items = [_decode_item(field.name, x, owner) for field, listed in proto.list.ListFields() for x in listed]
    return proto if any(item is None for item in items) else items


def _decode_item(kind: str, item: Any, owner: str) -> Any:
    match kind:
        case "i" | "f" | "b":
            return item
        case "s":
            return item.decode(errors="surrogateescape")
        case "type":
            return decode_dtype(item)
        case "shape":
            return decode_shape(item)
        case "tensor":
            return StoredTensor(item, owner)
    return None


def encode_attribute(name: str, value: Any, default: Any = None) -> pb.AttrValue:
    """The name settles whether a sequence is a shape, and the default whether 1 is a float."""
    if isinstance(value, pb.AttrValue):
        return value
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(default, float):
        value = float(value)
    if not isinstance(value, list | tuple):
        kind, item = _encode_item(name, value)
        return pb.AttrValue(**{kind: item})
    if name.endswith("shape"):
        return pb.AttrValue(shape=encode_shape(tuple(value)))
    lists: dict[str, Any] = {}
    for kind, item in (_encode_item(name, x) for x in value):
        lists.setdefault(kind, []).append(item)
    return pb.AttrValue(list=pb.AttrValue.ListValue(**lists))


def _encode_item(name: str, value: Any) -> tuple[str, Any]:
    match value:
        case bool():
            return "b", value
        case int() | np.integer():
            return "i", value
        case float() | np.floating():
            return "f", value
        case str():
            return "s", value.encode(errors="surrogateescape")
        case bytes():
            return "s", value
        case np.dtype() | type():
            return "type", encode_dtype(value)
        case tuple():
            return "shape", encode_shape(value)
        case Tensor():
            return "tensor", encode_tensor(value)
    raise InputError(f"attribute {name!r} cannot be {value!r}")
