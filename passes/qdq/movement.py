"""Operators that only select or rearrange elements work on the quantized values instead.

DequantizeLinear sinks below them and QuantizeLinear rises above them, until the two meet and cancel.
"""

from collections.abc import Sequence

import numpy as np

from graphq.dialects import attribute
from graphq.ir import Node, Value
from graphq.numerics import QParams, integer_range
from graphq.passes.qdq.clamps import clamp, clamp_limits
from graphq.passes.qdq.requantize import drop_idle_clamp, drop_requantize
from graphq.passes.qdq.weights import (
    reshape_stored_codes,
    store_quantized_weight,
    transpose_stored_codes,
    transposed_qparams,
)
from graphq.pipeline import register
from graphq.rewrite import DQ, EXACT, Builder, Q, Rewrite, Skip, op, rule, v
from graphq.rewrite.editing import producer

_RESHAPING = ["Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"]
_REARRANGING = [*_RESHAPING, "DepthToSpace", "SpaceToDepth", "Transpose"]
_SELECTING = ["Expand", "Gather", "GatherElements", "GatherND", "Slice", "Split", "Tile"]
_ORDERING = ["MaxPool", "ReduceMax", "ReduceMin"]

_INTEGERS_SINCE = {"DepthToSpace": 11, "Pad": 11} | dict.fromkeys(
    [*_ORDERING, "GlobalMaxPool", "Clip", "Relu"], 12
)
"""The first opset in which ONNX allows 8-bit operands and ONNX Runtime has a kernel for them."""

_AXES_AS_OPERAND = 18


def is_8_bit(qparams: QParams) -> bool:
    return qparams.dtype in (np.uint8, np.int8)


def _skip_reason(b: Builder, node: Node, qparams: QParams) -> Skip | None:
    """Why the node cannot work on values quantized with these qparams."""
    if not (is_8_bit(qparams) and qparams.per_tensor and qparams.scale > 0):
        return Skip("the tensor is not 8-bit with one positive scale")
    if b.opset < _INTEGERS_SINCE.get(node.op.name, 0):
        return Skip(f"{node.op} takes no integers in opset {b.opset}")
    if node.is_op("MaxPool") and len(node.outputs) > 1:
        return Skip("the indices of equal quantized values could differ")
    return None


@rule(
    op.any_of(*_REARRANGING, *_SELECTING, *_ORDERING)(DQ(v.quantized, v.qparams), *v._, **v._),
    keeps=EXACT,
)
def sink_dequantize(b: Builder, quantized: Value, qparams: QParams) -> Sequence[Value] | Skip:
    """op(DQ(q)) = DQ(op(q)), for an operator whose results are elements of its operand."""
    if skip := _skip_reason(b, b.root, qparams):
        return skip
    return [b.DQ(moved, qparams) for moved in b.like(b.root, quantized, *b.root.inputs[1:]).outputs]


@rule(op.Transpose(DQ(v.quantized, v.qparams), perm=v.perm), keeps=EXACT)
def transpose_channels(
    b: Builder, quantized: Value, qparams: QParams, perm: list[int] | None
) -> Value | Skip:
    """Transpose(DQ(q)) = DQ(Transpose(q)), with the quantization axis moved along."""
    if not is_8_bit(qparams) or perm is None:
        return Skip("the tensor is not 8-bit, or its rank is unknown")
    return b.DQ(b.like(b.root, quantized).output, transposed_qparams(qparams, perm))


@rule(op.GlobalMaxPool(DQ(v.quantized, v.qparams)), keeps=EXACT)
def pool_codes_globally(b: Builder, quantized: Value, qparams: QParams) -> Value | Skip:
    """GlobalMaxPool(DQ(q)) = DQ(ReduceMax(q)); only the latter takes integers."""
    if skip := _skip_reason(b, b.root, qparams):
        return skip
    if quantized.rank is None or quantized.rank <= 2:
        return Skip("the spatial axes are unknown")
    axes = list(range(2, quantized.rank))
    return b.DQ(
        b.ReduceMax(quantized, axes) if b.opset >= _AXES_AS_OPERAND else b.ReduceMax(quantized, axes=axes),
        qparams,
    )


@rule(op.Resize(DQ(v.quantized, v.qparams), *v._, mode="nearest", **v._), keeps=EXACT)
def resize_codes(b: Builder, quantized: Value, qparams: QParams) -> Value | Skip:
    """Resize(DQ(q)) = DQ(Resize(q)), when it takes the nearest element."""
    if skip := _skip_reason(b, b.root, qparams):
        return skip
    if attribute(b.root, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return Skip("the extrapolation value is not quantized")
    return b.DQ(b.like(b.root, quantized, *b.root.inputs[1:]).output, qparams)


@rule(
    op.Pad(DQ(v.quantized, v.qparams), v.pads, v.filler.constant().optional(), v.axes.optional(), mode=v._),
    keeps=EXACT,
)
def pad_codes(
    b: Builder, quantized: Value, qparams: QParams, pads: Value, filler: Value | None, axes: Value | None
) -> Value | Skip:
    """Pad(DQ(q), c) = DQ(Pad(q, Q(c))), if c is exactly representable, as zero always is."""
    if skip := _skip_reason(b, b.root, qparams):
        return skip
    fill = np.zeros((), qparams.scale.dtype) if filler is None else filler.numpy()
    if (qparams.snap(fill) != fill).any():
        return Skip("the padding value is not exactly representable")
    return b.DQ(b.like(b.root, quantized, pads, qparams.quantize(fill), axes).output, qparams)


@rule(clamp(DQ(v.quantized, v.qparams)), keeps=EXACT)
def clamp_codes(b: Builder, quantized: Value, qparams: QParams) -> Value | Skip:
    """Clip(DQ(q), low, high) = DQ(Clip(q, Q(low), Q(high))), if the limits are exactly representable."""
    if skip := _skip_reason(b, b.root, qparams):
        return skip
    if (reader := b.root.output.sole_user) is not None and reader.is_op("QuantizeLinear"):
        return Skip("the quantizer that follows may do the clamp's work")
    low, high = clamp_limits(b.root)
    with np.errstate(over="ignore", invalid="ignore"):
        lowest, highest = qparams.dequantize(np.array(integer_range(qparams.dtype), qparams.dtype))
        limits = np.array([max(low, lowest), min(high, highest)], qparams.scale.dtype)
        if (qparams.snap(limits) != limits).any():
            return Skip("a limit is not exactly representable")
        return b.DQ(b.Clip(quantized, *map(np.asarray, qparams.quantize(limits))), qparams)


@rule(op.Concat(*DQ(v.parts, v.all_qparams), axis=v.axis), keeps=EXACT)
def concat_codes(b: Builder, parts: list[Value], all_qparams: list[QParams], axis: int) -> Value | Skip:
    """Concat(DQ(a), DQ(b)) = DQ(Concat(a, b)), if their qparams are equal."""
    if len(set(all_qparams)) != 1:
        return Skip("the qparams differ")
    return _skip_reason(b, b.root, all_qparams[0]) or b.DQ(b.Concat(*parts, axis=axis), all_qparams[0])


@rule(Q(op.Concat(*v.parts, axis=v.axis).single_use(), v.qparams), keeps=EXACT)
def quantize_before_concat(b: Builder, parts: list[Value], axis: int, qparams: QParams) -> Value | Skip:
    """Q(Concat(a, b)) = Concat(Q(a), Q(b))."""
    return _skip_reason(b, b.root, qparams) or b.Concat(*(b.Q(part, qparams) for part in parts), axis=axis)


@rule(
    Q(op.any_of(*_REARRANGING, "MaxPool")(v.x, *v._, **v._).single_use().named("moved"), v.qparams),
    keeps=EXACT,
)
def raise_quantize(b: Builder, x: Value, moved: Value, qparams: QParams) -> Value | Skip:
    """Q(op(x)) = op(Q(x)), which brings the quantizer to the layer that can absorb it."""
    node = producer(moved)
    if node.graph is not b.graph:
        return Skip("the operator is outside this subgraph")
    return _skip_reason(b, node, qparams) or b.like(node, b.Q(x, qparams), *node.inputs[1:]).output


@register
def move_integers() -> Rewrite:
    """Have Concat, Reshape, other data movement, max pools, Relu and Clip work on quantized values."""
    return Rewrite(
        drop_requantize,
        store_quantized_weight,
        transpose_stored_codes,  # a weight that stays a constant can be checked for saturation
        reshape_stored_codes,
        sink_dequantize,
        transpose_channels,
        pool_codes_globally,
        resize_codes,
        pad_codes,
        drop_idle_clamp,
        clamp_codes,
        concat_codes,
        quantize_before_concat,
        raise_quantize,
        name="move-integers",
    )
