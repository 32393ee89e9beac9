"""The types of one node's results, by way of ONNX's own inference functions."""

import itertools
from collections.abc import Sequence

import onnx

from graphq.dialects.onnx import schema
from graphq.formats.onnx.messages import decode_type, encode_type
from graphq.formats.onnx.tensors import encode_tensor
from graphq.formats.onnx.writer import encode_attributes
from graphq.ir import Node, Type
from graphq.ir.types import UNKNOWN

_LARGEST_SHAPE_OPERAND = 64


def infer_types(node: Node) -> Sequence[Type]:
    found = _from_subgraphs(node) if node.subgraphs else _from_schema(node)
    return list(itertools.islice(itertools.chain(found, itertools.repeat(UNKNOWN)), len(node.outputs)))


def _from_schema(node: Node) -> list[Type]:
    opsets = node.graph.context.opsets
    known = schema(node.op, opsets.get(node.op.domain, 1))
    if known is None:
        return []
    operands = {f"x{index}": value for index, value in enumerate(node.inputs) if value is not None}
    proto = onnx.NodeProto(
        op_type=node.op.name,
        domain=node.op.domain,
        input=[f"x{index}" if value else "" for index, value in enumerate(node.inputs)],
        output=[f"y{index}" if value.name else "" for index, value in enumerate(node.outputs)],
        attribute=encode_attributes(node),
    )
    types = {name: encode_type(value.type) for name, value in operands.items()}
    contents = {
        name: encode_tensor(value.const)
        for name, value in operands.items()
        if value.const is not None and value.const.size <= _LARGEST_SHAPE_OPERAND
    }
    imports = [onnx.helper.make_opsetid(*opset) for opset in opsets.items()]
    try:
        found = onnx.shape_inference.infer_node_outputs(known, proto, types, contents, opset_imports=imports)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError, RuntimeError):
        return []
    return [decode_type(found[name]) if name in found else UNKNOWN for name in proto.output]


def _from_subgraphs(node: Node) -> list[Type]:
    results = [[value.type for value in subgraph.outputs] for subgraph in node.subgraphs]
    if node.is_op("If") and len(results) == 2:
        return [_common(*pair) for pair in zip(*results, strict=False)]
    if node.is_op("Loop", "Scan"):
        carried = (
            results[0][1:] if node.is_op("Loop") else results[0]
        )  # a Loop's body returns its condition first
        return [Type(result.dtype) for result in carried]
    return []


def _common(a: Type, b: Type) -> Type:
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return Type(a.dtype)
    return Type(a.dtype, tuple(x if x == y else None for x, y in zip(a.shape, b.shape, strict=True)))
