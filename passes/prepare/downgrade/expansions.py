"""Replacing an operator with its definition in simpler ones."""

from collections.abc import Callable

import numpy as np
import onnx
from onnx import helper

from graphq.dialects import attribute
from graphq.dialects.onnx import schema
from graphq.formats.onnx import from_proto
from graphq.formats.onnx.messages import encode_type, onnx_dtype
from graphq.formats.onnx.writer import encode_attributes
from graphq.ir import Node, Value
from graphq.passes.prepare.inlining import inline_call
from graphq.rewrite import Builder
from graphq.rewrite.editing import stage

_REDEFINED = {"HammingWindow": 29, "MeanVarianceNormalization": 29}
"""The opset from which each gives other numbers."""


def is_missing(node: Node, version: int) -> bool:
    """Whether a standard operator is newer than the opset. Resize is not: it was called Upsample."""
    if node.op.domain or node.is_op("Resize") or not schema(node.op, node.graph.context.opsets[""]):
        return False
    older = schema(node.op, version)
    is_redefined = version < _REDEFINED.get(node.op.name, 0) <= node.graph.context.opsets[""]
    return older is None or older.deprecated or is_redefined


def expand(node: Node, made_by: str) -> list[Node] | None:
    """The nodes that have taken its place, or None if it has no definition."""
    b = Builder(node, made_by)
    by_hand = None if any(map(node.graph.is_used, node.outputs[1:])) else _BY_HAND.get(node.op.name)
    if by_hand and (result := by_hand(b, node)):
        return b.replace([node.output], [result])
    if (body := _definition(node)) is None:
        return None
    holder = helper.make_model(onnx.GraphProto(name="holder"), functions=[body])
    return inline_call(node, from_proto(holder).functions[0], made_by)


def _definition(node: Node) -> onnx.FunctionProto | None:
    version = node.graph.context.opsets[""]
    known = schema(node.op, version)
    assert known is not None
    call = onnx.NodeProto(
        op_type=node.op.name,
        input=[f"x{index}" if value else "" for index, value in enumerate(node.inputs)],
        output=[value.name and f"y{value.index}" for value in node.outputs],
        attribute=[] if node.subgraphs else encode_attributes(node),
    )
    types = [encode_type(value.type) if value else onnx.TypeProto() for value in node.inputs]
    if fixed := [x for x in known.function_opset_versions if x <= version]:  # type: ignore[attr-defined]
        text = known.get_function_with_opset_version(max(fixed))  # type: ignore[attr-defined]
    elif varying := [x for x in known.context_dependent_function_opset_versions if x <= version]:  # type: ignore[attr-defined]
        text = known.get_context_dependent_function_with_opset_version(  # type: ignore[attr-defined]
            max(varying), call.SerializeToString(), [each.SerializeToString() for each in types]
        )
    else:
        return None
    body = onnx.FunctionProto.FromString(text)
    body.domain = "definition"
    defined = {name for step in body.node for name in step.output}
    body.output[:] = [name if name in defined else body.input[0] for name in body.output]  # if it is omitted
    body.attribute_proto.extend(x.default_value for x in known.attributes.values() if x.default_value.type)
    return body if body.node else None


def _cast_like(b: Builder, node: Node) -> Value | None:
    x, dtype = node.input(0), node.input(1).dtype
    if dtype is None or dtype == x.dtype:
        return None if dtype is None else x
    if x.const is not None and not x.const.shape and x.const.dtype.kind == dtype.kind == "f":
        return b.constant(x.numpy().astype(dtype))
    return b.Cast(x, to=onnx_dtype(dtype), **node.attrs)


def _normalization(b: Builder, node: Node) -> Value | None:
    """Expand into the form that back ends fuse. ONNX's own definition flattens the operand first."""
    x, axis = node.input(0), attribute(node, "axis")
    dtype, rank = x.dtype, x.rank
    if dtype is None or dtype != node.input(1).dtype or (axis >= 0 and rank is None):
        return None
    axes = list(range(axis if axis < 0 else axis - (rank or 0), 0))
    is_narrow = dtype.itemsize < np.dtype(np.float32).itemsize
    x = b.Cast(x, to=onnx.TensorProto.FLOAT) if is_narrow else x
    if node.is_op("LayerNormalization"):
        x = b.Sub(x, stage(b, "ReduceMean", x, axes=axes).output)
    variance = stage(b, "ReduceMean", b.Pow(x, b.constant(2, x.dtype)), axes=axes).output
    x = b.Div(x, b.Sqrt(b.Add(variance, attribute(node, "epsilon"))))
    x = b.Mul(b.Cast(x, to=onnx_dtype(dtype)) if is_narrow else x, node.input(1))
    return b.Add(x, bias) if (bias := node.optional_input(2)) else x


def _triangle(b: Builder, node: Node) -> Value | None:
    x, shift = node.input(0), node.optional_input(1)
    if x.dtype is None:
        return None
    rows, columns = (b.Range(np.int64(0), b.Gather(b.Shape(x), axis), np.int64(1)) for axis in (-2, -1))
    offsets = b.Sub(columns, stage(b, "Unsqueeze", rows, axes=[1]).output)
    outside = b.node("Less" if attribute(node, "upper") else "Greater", offsets, shift or np.int64(0)).output
    if x.dtype == np.bool_:
        return b.And(b.Not(outside), x)
    return b.Where(outside, np.zeros((), x.dtype), x)


_BY_HAND: dict[str, Callable[[Builder, Node], Value | None]] = {
    "CastLike": _cast_like,
    "LayerNormalization": _normalization,
    "RMSNormalization": _normalization,
    "Trilu": _triangle,
}
