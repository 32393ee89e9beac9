"""Operators that only select or rearrange elements work on the codes instead.

DequantizeLinear sinks below them and QuantizeLinear rises above them, until the two meet and cancel.
"""

from collections.abc import Sequence

import numpy as np

from graphq.dialects import attribute
from graphq.ir import Node, Value
from graphq.numerics import QParams, code_range
from graphq.passes.qdq.clamps import clamp, clamp_limits
from graphq.passes.qdq.requantize import drop_idle_clamp, drop_requantize
from graphq.passes.qdq.weights import (
    reshape_stored_codes,
    store_quantized_weight,
    transpose_stored_codes,
    transposed_grid,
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


def is_8_bit(grid: QParams) -> bool:
    return grid.dtype in (np.uint8, np.int8)


def _obstacle(b: Builder, node: Node, grid: QParams) -> Skip | None:
    """Why the node cannot work on the codes of this grid."""
    if not (is_8_bit(grid) and grid.per_tensor and grid.scale > 0):
        return Skip("the grid is not 8-bit with one positive scale")
    if b.opset < _INTEGERS_SINCE.get(node.op.name, 0):
        return Skip(f"{node.op} takes no integers in opset {b.opset}")
    if node.is_op("MaxPool") and len(node.outputs) > 1:
        return Skip("the indices of equal codes could differ")
    return None


@rule(
    op.any_of(*_REARRANGING, *_SELECTING, *_ORDERING)(DQ(v.codes, v.grid), *v._, **v._),
    keeps=EXACT,
)
def sink_dequantize(b: Builder, codes: Value, grid: QParams) -> Sequence[Value] | Skip:
    """op(DQ(codes)) = DQ(op(codes)), for an operator whose results are elements of its operand."""
    if obstacle := _obstacle(b, b.root, grid):
        return obstacle
    return [b.DQ(moved, grid) for moved in b.like(b.root, codes, *b.root.inputs[1:]).outputs]


@rule(op.Transpose(DQ(v.codes, v.grid), perm=v.perm), keeps=EXACT)
def transpose_channels(b: Builder, codes: Value, grid: QParams, perm: list[int] | None) -> Value | Skip:
    """Transpose(DQ(codes)) = DQ(Transpose(codes)), with the grid's axis moved along."""
    if not is_8_bit(grid) or perm is None:
        return Skip("the codes are not 8-bit, or their rank is unknown")
    return b.DQ(b.like(b.root, codes).output, transposed_grid(grid, perm))


@rule(op.GlobalMaxPool(DQ(v.codes, v.grid)), keeps=EXACT)
def pool_codes_globally(b: Builder, codes: Value, grid: QParams) -> Value | Skip:
    """GlobalMaxPool(DQ(codes)) = DQ(ReduceMax(codes)); only the latter takes integers."""
    if obstacle := _obstacle(b, b.root, grid):
        return obstacle
    if codes.rank is None or codes.rank <= 2:
        return Skip("the spatial axes are unknown")
    axes = list(range(2, codes.rank))
    return b.DQ(
        b.ReduceMax(codes, axes) if b.opset >= _AXES_AS_OPERAND else b.ReduceMax(codes, axes=axes), grid
    )


@rule(op.Resize(DQ(v.codes, v.grid), *v._, mode="nearest", **v._), keeps=EXACT)
def resize_codes(b: Builder, codes: Value, grid: QParams) -> Value | Skip:
    """Resize(DQ(codes)) = DQ(Resize(codes)), when it takes the nearest element."""
    if obstacle := _obstacle(b, b.root, grid):
        return obstacle
    if attribute(b.root, "coordinate_transformation_mode") == "tf_crop_and_resize":
        return Skip("the extrapolation value is not a code")
    return b.DQ(b.like(b.root, codes, *b.root.inputs[1:]).output, grid)


@rule(
    op.Pad(DQ(v.codes, v.grid), v.pads, v.filler.constant().optional(), v.axes.optional(), mode=v._),
    keeps=EXACT,
)
def pad_codes(
    b: Builder, codes: Value, grid: QParams, pads: Value, filler: Value | None, axes: Value | None
) -> Value | Skip:
    """Pad(DQ(codes), c) = DQ(Pad(codes, Q(c))), if c is on the grid, as zero always is."""
    if obstacle := _obstacle(b, b.root, grid):
        return obstacle
    fill = np.zeros((), grid.scale.dtype) if filler is None else filler.numpy()
    if (grid.snap(fill) != fill).any():
        return Skip("the padding value is not on the grid")
    return b.DQ(b.like(b.root, codes, pads, grid.quantize(fill), axes).output, grid)


@rule(clamp(DQ(v.codes, v.grid)), keeps=EXACT)
def clamp_codes(b: Builder, codes: Value, grid: QParams) -> Value | Skip:
    """Clip(DQ(codes), low, high) = DQ(Clip(codes, Q(low), Q(high))), if the limits are on the grid."""
    if obstacle := _obstacle(b, b.root, grid):
        return obstacle
    if (reader := b.root.output.sole_user) is not None and reader.is_op("QuantizeLinear"):
        return Skip("the quantizer that follows may do the clamp's work")
    low, high = clamp_limits(b.root)
    with np.errstate(over="ignore", invalid="ignore"):
        lowest, highest = grid.dequantize(np.array(code_range(grid.dtype), grid.dtype))
        limits = np.array([max(low, lowest), min(high, highest)], grid.scale.dtype)
        if (grid.snap(limits) != limits).any():
            return Skip("a limit is not on the grid")
        return b.DQ(b.Clip(codes, *map(np.asarray, grid.quantize(limits))), grid)


@rule(op.Concat(*DQ(v.parts, v.grids), axis=v.axis), keeps=EXACT)
def concat_codes(b: Builder, parts: list[Value], grids: list[QParams], axis: int) -> Value | Skip:
    """Concat(DQ(a), DQ(b)) = DQ(Concat(a, b)), if they share a grid."""
    if len(set(grids)) != 1:
        return Skip("the grids differ")
    return _obstacle(b, b.root, grids[0]) or b.DQ(b.Concat(*parts, axis=axis), grids[0])


@rule(Q(op.Concat(*v.parts, axis=v.axis).single_use(), v.grid), keeps=EXACT)
def quantize_before_concat(b: Builder, parts: list[Value], axis: int, grid: QParams) -> Value | Skip:
    """Q(Concat(a, b)) = Concat(Q(a), Q(b))."""
    return _obstacle(b, b.root, grid) or b.Concat(*(b.Q(part, grid) for part in parts), axis=axis)


@rule(
    Q(op.any_of(*_REARRANGING, "MaxPool")(v.x, *v._, **v._).single_use().named("moved"), v.grid), keeps=EXACT
)
def raise_quantize(b: Builder, x: Value, moved: Value, grid: QParams) -> Value | Skip:
    """Q(op(x)) = op(Q(x)), which brings the quantizer to the layer that can produce its codes."""
    node = producer(moved)
    if node.graph is not b.graph:
        return Skip("the operator is outside this subgraph")
    return _obstacle(b, node, grid) or b.like(node, b.Q(x, grid), *node.inputs[1:]).output


@register
def move_integers() -> Rewrite:
    """Have Concat, Reshape, other data movement, max pools, Relu and Clip work on 8-bit codes."""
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
