"""The grid and the codes of each weight and embedding table."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphq.calibrate.layers import Layer
from graphq.ir import Array, Tensor
from graphq.numerics import QParams, code_range
from graphq.numerics.saturation import safe_magnitudes, without_saturation
from graphq.plan.recipe import code_dtype
from graphq.plan.rounding import PRODUCT_SPAN, compensated_codes
from graphq.protos.recipe_pb2 import UINT8, Target, Weights

_LARGEST_BIAS_CODE = 2**30
"""Half of int32's range, which leaves the other half for the sum of products."""

_CONVOLUTION_SPAN = 576
"""Most of a convolution's correlation is between the taps of one channel, which lie side by side."""

_FEWEST_ROWS = 16
_JUDGING_ROWS = 256
_JUDGING_COLUMNS = 256


@dataclass(frozen=True)
class WeightPlan:
    """The codes are laid out as the layer reads them."""

    grid: QParams
    codes: Tensor
    compensated: bool = False
    bias_correction: Array | None = None
    """To add to each output channel, so that its mean stays what it was."""


@dataclass(frozen=True)
class TablePlan:
    """A table is codes * row scales * column scales."""

    grid: QParams
    codes: Tensor
    column_scale: Array | None = None


def weight_grid(
    layer: Layer, weight: Array, wanted: Weights, target: Target, input_step: float | None
) -> QParams:
    """The finest grid that cannot saturate the target's kernels, nor overflow an integer bias."""
    if layer.weight_index == 0 and code_dtype(wanted) == np.int8 and UINT8 in target.types:
        wanted = Weights(type=UINT8, symmetric=False)  # kernels take no signed left operand
    dtype = code_dtype(wanted)
    axis = layer.channel_axis if wanted.granularity == Weights.PER_CHANNEL else None
    others = tuple(other for other in range(weight.ndim) if other != axis)
    low, high = weight.min(others), weight.max(others)
    if must_leave_room(layer, dtype, target):
        if wanted.symmetric:
            high = safe_magnitudes(weight, layer.pair_axis).max(others)
        else:  # half the codes, in the middle of the type's range
            low, high = np.minimum(low, 0), np.maximum(high, 0)
            low, high = low - (high - low) / 2, high + (high - low) / 2
    grid = QParams.from_range(low, high, dtype, symmetric=wanted.symmetric, axis=axis)
    if input_step is None or (bias := layer.node.optional_input(2)) is None or target.float_bias:
        return grid
    # A channel of zeros fits any grid, so it takes the one on which its bias is most exact.
    magnitudes = np.abs(bias.numpy()).ravel() if axis is not None else np.abs(bias.numpy()).max()
    finest = magnitudes / (input_step * _LARGEST_BIAS_CODE)
    scale = np.where((high == 0) & (low == 0) & (finest > 0), finest, np.maximum(grid.scale, finest))
    return replace(grid, scale=scale.astype(np.float32))


def must_leave_room(layer: Layer, dtype: np.dtype[np.generic], target: Target) -> bool:
    """Depthwise kernels widen before they add, and unsigned weights use another kernel."""
    return target.saturates and dtype == np.int8 and not layer.is_depthwise


def plan_weight(
    layer: Layer, weight: Array, grid: QParams, wanted: Weights, target: Target, rows: Array | None
) -> WeightPlan:
    """`rows` are samples of what the layer multiplies. Without them, weights round to the nearest code."""

    def safe(codes: Array) -> Array:
        if wanted.symmetric and grid.dtype.kind == "i":
            codes = np.maximum(codes, -code_range(grid.dtype)[1])  # TensorRT, for one, has no -128
        leaves_room = must_leave_room(layer, grid.dtype, target)
        return without_saturation(codes, layer.pair_axis) if leaves_room else codes

    nearest = safe(grid.quantize(weight))
    if rows is None:
        return WeightPlan(grid, Tensor(nearest))
    codes = nearest
    pinned = wanted.rounding if wanted.HasField("rounding") else None
    if pinned != Weights.NEAREST and layer.groups == 1 and len(rows) >= _FEWEST_ROWS:
        # The last rows come from other samples than the first, so they can judge the result.
        split = len(rows) - min(_JUDGING_ROWS, len(rows) // 8)
        on_columns = grid if grid.per_tensor else replace(grid, axis=1)
        span = _CONVOLUTION_SPAN if layer.is_conv else PRODUCT_SPAN
        matrix = compensated_codes(layer.to_matrices(weight)[0], rows[:split], on_columns, span)
        compensated = safe(np.ascontiguousarray(layer.from_matrices(matrix[None])))
        errors = [_error(layer, weight, x, on_columns, rows[split:]) for x in (compensated, nearest)]
        if pinned == Weights.COMPENSATED or errors[0] < errors[1]:
            codes = compensated
    correction = None
    if wanted.correct_bias:
        means = rows.mean(0).reshape(layer.groups, 1, -1)
        correction = (means @ layer.to_matrices(weight - grid.dequantize(codes))).ravel()
    return WeightPlan(grid, Tensor(codes), codes is not nearest, correction)


def _error(layer: Layer, weight: Array, codes: Array, grid: QParams, rows: Array) -> float:
    """Of the layer's result, on some of its channels and apart from their means."""
    wanted, got = layer.to_matrices(weight)[0], layer.to_matrices(codes)[0]
    some = slice(None, None, -(-wanted.shape[1] // _JUDGING_COLUMNS))
    if not grid.per_tensor:
        grid = replace(grid, scale=grid.scale[some], zero_point=grid.zero_point[some])
    return float((rows @ (wanted[:, some] - grid.dequantize(got[:, some]))).var(0).sum())


def plan_table(table: Array, wanted: Weights) -> TablePlan:
    """One scale a row. If a few columns dominate every row, each column gets a scale too."""
    sample = np.abs(table[:: len(table) // 2048 + 1]).astype(np.float32)
    columns = np.sqrt(np.square(sample).mean(0))
    columns = np.sqrt(np.maximum(columns / (np.median(columns) or 1), 1))
    plain = np.square(sample.max(1)).sum()
    evened = np.square((sample / columns).max(1)).sum() * np.square(columns).mean()
    column_scale = columns if evened < 0.8 * plain else None
    if column_scale is not None:
        table = table / column_scale
    grid = QParams.from_range(table.min(1), table.max(1), code_dtype(wanted), symmetric=True, axis=0)
    return TablePlan(grid, Tensor(grid.quantize(table)), column_scale)
