"""Choosing a weight's qparams, and rounding it to them."""

from __future__ import annotations

import tempfile
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from graphq.algorithms.gptq import PRODUCT_SPAN, gptq, grouped_gptq
from graphq.algorithms.noise import storage_dtype
from graphq.files import naming
from graphq.formats.samples.arrays import Spool
from graphq.ir import Array, LazyTensor, Tensor
from graphq.layers import Conv, Layer, WeightView
from graphq.numerics import QParams, integer_range
from graphq.numerics.saturation import safe_magnitudes, without_saturation
from graphq.protos.recipe_pb2 import Weights

MIN_ROWS = 16
"""Rounding that is fitted to fewer fails on the next."""

_CONVOLUTION_SPAN = 576
"""Most of a convolution's correlation is between the taps of one channel, which lie side by side."""

_JUDGING_ROWS = _JUDGING_COLUMNS = 256


@dataclass(frozen=True, eq=False)
class QuantizedWeight:
    """A weight is close to (values - zero_point) * scale * input_scale. Its parts wait in a file."""

    values: Tensor
    scale: Tensor
    zero_point: Tensor
    channel_axis: int
    block_size: int = 0
    """Only a matrix has blocks. They lie along the axis that is not the channels'."""
    input_scale: Array | None = None
    """The AWQ scale of a matrix: a factor for each index along the axis that is not the channels'."""
    used_gptq: bool = False

    @classmethod
    def of(cls, view: WeightView, values: Array, qparams: QParams, spool: Spool) -> QuantizedWeight:
        """Laid out like the stored weight, from parts that are laid out like the operand."""
        parts = (values, qparams.scale, qparams.zero_point)
        with naming(f"keeping weights in {tempfile.gettempdir()}"):
            kept = [spool.keep(view.as_stored(x) if x.ndim > 1 else x) for x in parts]
        first, second, third = (LazyTensor(x.dtype, x.shape, partial(np.asarray, x)) for x in kept)
        return cls(first, second, third, view.stored_channel_axis, qparams.block_size)

    def qparams(self, channel_axis: int) -> QParams:
        """The qparams of a weight without blocks, for a layout that has its channels along this axis."""
        return QParams(
            self.scale.numpy(), self.zero_point.numpy(), channel_axis if self.scale.shape else None
        )

    def transposed(self) -> QuantizedWeight:
        """The transpose of a weight that is a matrix."""

        def turned(x: Tensor) -> Tensor:
            return LazyTensor(x.dtype, x.shape[::-1], lambda: np.ascontiguousarray(x.numpy().T))

        values, scale, zero_point = (
            turned(x) if len(x.shape) == 2 else x for x in (self.values, self.scale, self.zero_point)
        )
        return replace(
            self, values=values, scale=scale, zero_point=zero_point, channel_axis=1 - self.channel_axis
        )


def weight_qparams(
    weight: Array, axis: int | None, wanted: Weights, saturating: Layer | None = None
) -> QParams:
    """The finest that hold the weight, and cannot overflow the 16-bit sums of a `saturating` layer."""
    axis = axis if wanted.granularity == Weights.PER_CHANNEL else None
    others = tuple(other for other in range(weight.ndim) if other != axis)
    low, high = weight.min(others), weight.max(others)
    if saturating and wanted.symmetric:
        high = safe_magnitudes(weight, saturating.pair_axis).max(others)
    elif saturating:  # half the levels, in the middle of the type's range
        low, high = np.minimum(low, 0), np.maximum(high, 0)
        low, high = low - (high - low) / 2, high + (high - low) / 2
    # Any scale expresses a channel of zeros, but kernels add rounding noise in proportion to it.
    peak = np.maximum(-low, high)
    high = np.where(peak > 0, high, np.min(peak, where=peak > 0, initial=1))
    return QParams.from_range(low, high, storage_dtype(wanted), symmetric=wanted.symmetric, axis=axis)


def round_weight(
    layer: Layer,
    weight: Array,
    qparams: QParams,
    wanted: Weights,
    rows: Array | None,
    *,
    saturates: bool = False,
) -> tuple[Array, bool]:
    """The quantized values, and whether GPTQ gave them. `rows` are samples of what the layer multiplies."""

    def safe(values: Array) -> Array:
        if wanted.symmetric and qparams.dtype.kind == "i":
            values = np.maximum(values, -integer_range(qparams.dtype)[1])  # TensorRT, for one, has no -128
        return without_saturation(values, layer.pair_axis) if saturates else values

    pinned = wanted.rounding if wanted.HasField("rounding") else None
    if rows is None or len(rows) < MIN_ROWS or pinned == Weights.NEAREST:
        return safe(qparams.quantize(weight)), False
    # The last rows come from other samples than the first, so they can validate the result.
    split = len(rows) - min(_JUDGING_ROWS, len(rows) // 8)
    matrices, by_column = layer.to_matrices(weight), replace(qparams, axis=None if qparams.per_tensor else 1)
    span = _CONVOLUTION_SPAN if isinstance(layer, Conv) else PRODUCT_SPAN
    if len(matrices) > 1:
        fitted = grouped_gptq(matrices, rows[:split], by_column, span)
    else:
        fitted = gptq(matrices[0], rows[:split], by_column, span)[None]
    if pinned == Weights.COMPENSATED or _beats_nearest(matrices, fitted, by_column, rows[split:]):
        return safe(np.ascontiguousarray(layer.from_matrices(fitted))), True
    return safe(qparams.quantize(weight)), False


def bias_correction(layer: Layer, error: Array, rows: Array) -> Array:
    """What to add to each output channel so that its mean stays, when the weight loses `error`."""
    matrices = layer.to_matrices(error)
    return np.ravel(rows.mean(0).reshape(len(matrices), 1, -1) @ matrices)


def _beats_nearest(matrices: Array, values: Array, qparams: QParams, rows: Array) -> bool:
    """Whether the values beat rounding to nearest, on some channels of the result, ignoring their means."""
    groups, inputs, outputs = matrices.shape
    some = np.arange(0, groups * outputs, -(-groups * outputs // _JUDGING_COLUMNS))
    if not qparams.per_tensor:
        qparams = replace(qparams, scale=qparams.scale[some], zero_point=qparams.zero_point[some])
    exact, fitted = (x[some // outputs, :, some % outputs].T for x in (matrices, values))

    def noise(rounded: Array) -> float:
        if groups == 1:
            return float((rows @ (exact - rounded)).var(0).sum())
        met = rows.reshape(len(rows), groups, inputs)[:, some // outputs]
        return float(np.einsum("rci,ic->rc", met, exact - rounded).var(0).sum())

    return noise(qparams.dequantize(fitted)) < noise(qparams.snap(exact))
