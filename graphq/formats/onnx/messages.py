"""Conversions between the IR's plain values and ONNX's small messages."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, SupportsInt, TypeVar, cast

import numpy as np
import onnx
from google.protobuf.message import Message
from google.protobuf.unknown_fields import UnknownFieldSet
from onnx import AttributeProto

from graphq.errors import InputError
from graphq.ir import Tensor, Type
from graphq.ir.types import UNKNOWN

M = TypeVar("M", bound=Message)


class GraphSource(NamedTuple):
    """What a GraphProto holds beyond the IR, down to the order of its lists."""

    rest: onnx.GraphProto
    inputs: Sequence[str] = ()
    initializers: Sequence[str] = ()
    value_info: Sequence[str | onnx.ValueInfoProto] = ()
    """A name where a value has taken the entry as its source, and otherwise the entry."""


def without(message: M, *fields: str) -> M:
    """A copy of the message less some fields, made without copying them where that is possible."""
    kept = {
        field.name: getattr(message, field.name)
        for field in message.DESCRIPTOR.fields
        if field.name not in fields and (not field.has_presence or message.HasField(field.name))
    }
    if not len(UnknownFieldSet(message)):
        with suppress(ValueError):  # text that is not UTF-8 can be copied but not assigned
            return type(message)(**kept)
    copy = type(message)()
    copy.CopyFrom(message)
    for name in fields:
        copy.ClearField(name)
    return type(message).FromString(copy.SerializeToString())  # clearing frees no memory


def canonical_domain(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def decode_opsets(opsets: Iterable[onnx.OperatorSetIdProto]) -> dict[str, int]:
    return {canonical_domain(opset.domain): opset.version for opset in opsets}


@cache
def numpy_dtype(code: int) -> np.dtype[Any]:
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        raise InputError(f"{code} is not an ONNX element type") from None


def onnx_dtype(dtype: np.dtype[Any]) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(dtype)


def decode_type(proto: onnx.TypeProto) -> Type:
    if not proto.HasField("tensor_type"):
        return UNKNOWN
    tensor = proto.tensor_type
    dtype = numpy_dtype(tensor.elem_type) if tensor.elem_type else None
    if not tensor.HasField("shape"):
        return Type(dtype)
    return Type(dtype, tuple(_decode_dim(dim) for dim in tensor.shape.dim))


def _decode_dim(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
    # Exporters spell "unknown" as -1 or "?" too, and two of those are not the same size.
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    symbol = dim.dim_param
    return symbol if isinstance(symbol, str) and symbol not in ("", "?", "*", "-1", "None") else None


def encode_type(known: Type) -> onnx.TypeProto:
    if known.dtype is None:
        return onnx.TypeProto()
    return onnx.helper.make_tensor_type_proto(onnx_dtype(known.dtype), known.shape)


def decode_plain_attribute(proto: AttributeProto) -> Any:
    """Numbers, text and lists of them. Anything else stays the message that it is."""
    if proto.ref_attr_name:
        return proto
    match proto.type:
        case AttributeProto.INT:
            return proto.i
        case AttributeProto.INTS:
            return proto.ints[:]
        case AttributeProto.FLOAT:
            return proto.f
        case AttributeProto.FLOATS:
            return list(proto.floats)
        case AttributeProto.STRING:
            return proto.s.decode(errors="surrogateescape")
        case AttributeProto.STRINGS:
            return [text.decode(errors="surrogateescape") for text in proto.strings]
    return proto


def constant_contents(attrs: Mapping[str, Any]) -> Tensor | None:
    """What such a Constant node gives, unless it is sparse, text or a function's parameter."""
    for name, attr in attrs.items():
        if isinstance(attr, Tensor):
            return attr
        if not isinstance(attr, AttributeProto) and name.startswith(("value_int", "value_float")):
            return Tensor(attr, np.int64 if name.startswith("value_int") else np.float32)
    return None


def attribute_type(declared: onnx.defs.OpSchema.Attribute) -> int:
    """The attribute's type, as `AttributeProto.type` numbers it."""
    return int(cast(SupportsInt, declared.type))


def encode_plain_attribute(name: str, value: Any, schema: onnx.defs.OpSchema | None) -> AttributeProto:
    """The schema settles what Python leaves open: whether 1 is a float, or what an empty list holds."""
    if isinstance(value, AttributeProto):
        proto = AttributeProto()
        proto.CopyFrom(value)
        proto.name = name
        return proto
    declared = schema.attributes.get(name) if schema else None
    kind: Any = attribute_type(declared) if declared else None
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, str):
        value = value.encode(errors="surrogateescape")
    elif kind == AttributeProto.FLOAT:
        value = float(value)
    elif kind is None and value == []:
        kind = AttributeProto.INTS
    try:
        return onnx.helper.make_attribute(name, value, attr_type=kind)
    except (TypeError, ValueError) as error:
        raise InputError(f"attribute {name!r} cannot be {value!r}: {error}") from error
