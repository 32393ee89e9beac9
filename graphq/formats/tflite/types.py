"""The types of tensors: as the schema writes them, and as they follow from a new node's operands."""

from collections.abc import Sequence
from functools import cache
from itertools import zip_longest
from typing import Any

import ml_dtypes  # noqa: F401  # gives NumPy the names of the narrow types
import numpy as np

from graphq.dialects import Trait, attribute, has_trait
from graphq.dialects.tflite import members, schema
from graphq.errors import InputError
from graphq.ir import Node, Shape, Type
from graphq.numerics import QParams

_GIVE_TRUTH = ("EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "NOT_EQUAL")
_TYPE_ATTRIBUTES = {
    "ARG_MAX": "output_type",
    "ARG_MIN": "output_type",
    "CAST": "out_data_type",
    "SHAPE": "out_type",
}


@cache
def dtypes() -> dict[int, np.dtype[Any]]:
    """The element types, by the schema's code. Resources and variants have none."""
    names = {code: name.lower().replace("string", "object") for code, name in members("TensorType").items()}
    return {code: np.dtype(name) for code, name in names.items() if name in np.sctypeDict}


def type_code(dtype: np.dtype[Any] | None, name: str) -> int:
    for code, known in dtypes().items():
        if dtype is not None and known == dtype:
            return code
    raise InputError(f"TensorFlow Lite cannot store {name!r}, whose element type is {dtype or 'unknown'}")


def is_plain(dtype: np.dtype[Any] | None) -> bool:
    """Whether a buffer holds such elements as NumPy does."""
    return dtype is not None and not dtype.hasobject and dtype.name not in ("int2", "int4", "uint4")


def type_of(tensor: Any) -> Type:
    dims = tensor.shapeSignature or tensor.shape or ()
    return Type(dtypes().get(tensor.type), tuple(None if size < 0 else int(size) for size in dims))


def read_qparams(tensor: Any, found: Type) -> QParams | None:
    """A tensor's qparams. None for blocks of scales and the like, which stay in the message."""
    stored, dtype = tensor.quantization, found.dtype
    if (
        stored is None
        or stored.scale is None
        or not len(stored.scale)
        or dtype is None
        or "int" not in dtype.name
    ):
        return None
    scale = np.asarray(stored.scale, np.float32)
    zero_point = np.resize(0 if stored.zeroPoint is None else stored.zeroPoint, scale.size).astype(dtype)
    if scale.size == 1:
        return QParams(scale.reshape(()), zero_point.reshape(()))
    # Old converters give a bias the axis of its weight.
    return QParams(scale, zero_point, 0 if len(found.shape or ()) == 1 else stored.quantizedDimension)


def qparams_message(qparams: QParams) -> Any:
    scale, zero_point = qparams.scale.astype(np.float32).ravel(), qparams.zero_point.astype(np.int64).ravel()
    return schema().QuantizationParametersT(
        scale=scale, zeroPoint=zero_point, quantizedDimension=qparams.axis or 0
    )


def infer_types(node: Node) -> Sequence[Type]:
    """A file declares every tensor. For a new node, the interpreter works out what is left unknown here."""
    name, operands = node.op.name, node.dependencies
    if not operands or all(x.declared.dtype is not None for x in node.outputs):
        return [Type()] * len(node.outputs)
    dtype = operands[
        -1 if name in ("SELECT", "SELECT_V2", "SPLIT", "EMBEDDING_LOOKUP", "TRANSPOSE_CONV") else 0
    ].dtype
    if name in _TYPE_ATTRIBUTES:
        dtype = dtypes().get(attribute(node, _TYPE_ATTRIBUTES[name]))
    elif name in (*_GIVE_TRUTH, "DEQUANTIZE"):
        dtype = np.dtype(np.float32 if name == "DEQUANTIZE" else np.bool_)
    shapes = [x.shape for x in operands if x.shape is not None]
    is_known = has_trait(node.op, Trait.ELEMENTWISE) and len(shapes) == len(operands)
    return [Type(dtype, _broadcast(shapes) if is_known else None)] * len(node.outputs)


def _broadcast(shapes: Sequence[Shape]) -> Shape:
    columns = zip_longest(*map(reversed, shapes), fillvalue=1)
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in columns)[::-1]
