"""What ONNX's own inference function says of one node."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import onnx

from graphq.dialects.onnx import operands_sharing_type, schema
from graphq.formats.onnx.checker import gist
from graphq.formats.onnx.inference.symbols import MAX_SHAPE_LENGTH, shape_of
from graphq.formats.onnx.messages import decode_type, encode_type
from graphq.formats.onnx.writer import encode_attributes
from graphq.ir import Node, Op, Type, Value
from graphq.ir.types import UNKNOWN

_COMPARISONS_WITHOUT_INFERENCE = ("GreaterOrEqual", "LessOrEqual")


class _Operand(NamedTuple):
    type: Type
    contents: bytes | None


def schema_types(node: Node) -> list[Type]:
    """The types of the results, by ONNX's inference.

    Empty if ONNX does not know the operator, or finds fault with the node.
    """
    operands, found = _ask(node)
    if isinstance(found, str):
        return []
    if found and node.is_op(*_COMPARISONS_WITHOUT_INFERENCE):
        return [found[0]._replace(dtype=np.dtype(bool))]
    # ONNX hands symbols back as plain text, which has forgotten how they were computed.
    symbols = {dim: dim for operand in operands if operand for dim in operand.type.shape or ()}
    return [Type(dtype, shape and tuple(symbols.get(dim, dim) for dim in shape)) for dtype, shape, _ in found]


def schema_fault(node: Node) -> str | None:
    """Why ONNX refuses the node. It is not checked if it has subgraphs, or an operand of unknown type."""
    if node.subgraphs or node.is_op("Constant") or any(value.dtype is None for value in node.dependencies):
        return None
    _, found = _ask(node)
    return found if isinstance(found, str) else None


def _ask(node: Node) -> tuple[tuple[_Operand | None, ...], list[Type] | str]:
    version = node.graph.context.opsets.get(node.op.domain, 1)
    if schema(node.op, version) is None:
        return (), []
    operands = tuple(_operand(node, index, version) if x else None for index, x in enumerate(node.inputs))
    attributes = tuple(attribute.SerializeToString() for attribute in encode_attributes(node))
    wanted = tuple(bool(value.name) for value in node.outputs)
    return operands, _infer(node.op, version, attributes, operands, wanted)


def _operand(node: Node, index: int, version: int) -> _Operand:
    value = node.input(index)
    dtype = value.dtype
    if dtype is None:  # after an unknown operator, a weight still tells the type
        siblings = (node.inputs[i] for i in operands_sharing_type(node.op, version, index, len(node.inputs)))
        dtype = next((other.dtype for other in siblings if other and other.dtype is not None), None)
    return _Operand(Type(dtype, shape_of(value)), _contents(value))


def _contents(value: Value) -> bytes | None:
    """The bytes of an operand that may decide a shape."""
    tensor, elements = value.const, value.type.elements
    if tensor is not None and tensor.size <= MAX_SHAPE_LENGTH and tensor.dtype.kind in "if":
        return tensor.numpy().tobytes()
    if elements is not None and all(isinstance(element, int) for element in elements):
        return np.array(elements, value.dtype).tobytes()
    return None


@lru_cache(maxsize=1024)  # a network repeats the same few kinds of node
def _infer(
    op: Op,
    version: int,
    attributes: tuple[bytes, ...],
    operands: tuple[_Operand | None, ...],
    wanted: tuple[bool, ...],
) -> list[Type] | str:
    """The types of the results, or else the fault."""
    proto = onnx.NodeProto(
        op_type=op.name,
        domain=op.domain,
        input=[f"x{index}" if operand else "" for index, operand in enumerate(operands)],
        output=[f"y{index}" if is_wanted else "" for index, is_wanted in enumerate(wanted)],
        attribute=map(onnx.AttributeProto.FromString, attributes),
    )
    given = {f"x{index}": operand for index, operand in enumerate(operands) if operand}
    types = {name: encode_type(operand.type) for name, operand in given.items()}
    contents = {
        name: onnx.TensorProto(
            data_type=types[name].tensor_type.elem_type,
            dims=[dim for dim in operand.type.shape or () if isinstance(dim, int)],
            raw_data=operand.contents,
        )
        for name, operand in given.items()
        if operand.contents is not None
    }
    known, imports = schema(op, version), [onnx.helper.make_opsetid(op.domain, version)]
    assert known is not None
    try:
        found = onnx.shape_inference.infer_node_outputs(known, proto, types, contents, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError) as e:
        return gist(e)
    return [decode_type(found[name]) if name in found else UNKNOWN for name in proto.output]
