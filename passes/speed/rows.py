"""Which operators treat the positions along an axis independently, and where they get each one from."""

from collections.abc import Callable
from typing import TypeAlias

from graphq.dialects import Trait, attribute, has_trait
from graphq.dialects.onnx import integers
from graphq.formats.onnx.inference import shape_of
from graphq.ir import Node, Shape

Sources: TypeAlias = dict[int, int]
"""For each operand that varies along the result's axis: its position, and its own matching axis."""

_FIRST_SOFTMAX_ALONG_ONE_AXIS = 13


def sources_along(node: Node, axis: int) -> Sources | None:
    """The operand axes that an axis of the result comes from.

    None unless position i of the result, along `axis`, depends on position i of the operands alone.
    """
    shape = node.output.shape
    if node.op.domain or shape is None or any(map(node.graph.is_used, node.outputs[1:])):
        return None
    if any(value.made_by("DequantizeLinear") for value in node.dependencies):
        return None  # a Slice in between would keep the runtime from using its integer kernel
    if has_trait(node.op, Trait.ELEMENTWISE) and "broadcast" not in node.attrs:
        return _broadcast(node, shape, axis)
    return _RULES[node.op.name](node, shape, axis) if node.op.name in _RULES else None


def _broadcast(node: Node, shape: Shape, axis: int) -> Sources | None:
    sources = {}
    for index, value in enumerate(node.inputs):
        own = () if value is None else shape_of(value)
        if own is None:
            return None
        own_axis = axis - len(shape) + len(own)
        if own_axis >= 0 and own[own_axis] != 1:
            if own[own_axis] != shape[axis]:  # it may turn out to be 1
                return None
            sources[index] = own_axis
    return sources or None


def _normalization(node: Node, shape: Shape, axis: int) -> Sources | None:
    return _broadcast(node, shape, axis) if axis < attribute(node, "axis") % len(shape) else None


def _softmax(node: Node, shape: Shape, axis: int) -> Sources | None:
    along = attribute(node, "axis") % len(shape)
    mixes_later_axes = node.graph.context.opsets[""] < _FIRST_SOFTMAX_ALONG_ONE_AXIS
    return None if axis == along or (axis > along and mixes_later_axes) else {0: axis}


def _reduction(node: Node, shape: Shape, axis: int) -> Sources | None:
    axes = integers(node, "axes")
    if not axes or not attribute(node, "keepdims") or axis in (each % len(shape) for each in axes):
        return None
    return {0: axis}


def _matmul(node: Node, shape: Shape, axis: int) -> Sources | None:
    left, right = node.input(0).rank or 0, node.input(1).rank or 0
    if min(left, right) < 2 or axis == len(shape) - 1:
        return None
    return {0: left - 2} if axis == len(shape) - 2 else _broadcast(node, shape, axis)


def _transpose(node: Node, shape: Shape, axis: int) -> Sources | None:
    return {0: node.attrs["perm"][axis] if "perm" in node.attrs else len(shape) - 1 - axis}


def _reshape(node: Node, shape: Shape, axis: int) -> Sources | None:
    """Only a Reshape that regroups fixed sizes after the axis, as splitting into heads does."""
    keeps_leading = (shape_of(node.input(0)) or ())[: axis + 1] == shape[: axis + 1]
    is_fixed = all(isinstance(dim, int) and dim > 0 for dim in shape[axis + 1 :])
    return {0: axis} if keeps_leading and is_fixed else None


_RULES: dict[str, Callable[[Node, Shape, int], Sources | None]] = {
    **dict.fromkeys(("LayerNormalization", "RMSNormalization"), _normalization),
    **dict.fromkeys(("LogSoftmax", "Softmax"), _softmax),
    **dict.fromkeys(("ReduceL2", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"), _reduction),
    "MatMul": _matmul,
    "Reshape": _reshape,
    "Transpose": _transpose,
}
