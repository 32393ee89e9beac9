"""Sums over samples of what a layer's probes show, in memory that does not grow."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphq.calibrate.distribution import BIN_SHIFT, Distribution
from graphq.debug.masks import without_masks
from graphq.dialects import tflite
from graphq.ir import Array, Value
from graphq.layers import LAYER_OPS
from graphq.numerics import ErrorSum, QParams
from graphq.numerics.metrics import MASK_MAGNITUDE
from graphq.passes.probes.references import Probe, ReferenceKind

_MIN_COUNT_FOR_MEDIAN = 4


@dataclass(frozen=True)
class Shares:
    """What a layer's own error is due to. They add up to 1, unless there is no error."""

    weights: float = 0
    rounding: float = 0
    clipping: float = 0
    saturation: float = 0


class TensorMeter:
    """The floats that go into one quantizer."""

    def __init__(self, role: str, value: Value, qparams: QParams | None, channel_axis: int | None) -> None:
        self.role, self.value, self.qparams = role, value, qparams
        self.distribution = Distribution()
        self.holds_mask = False
        self.token_ratio = 1.0
        """By how much the loudest token of a sample has exceeded a typical one."""
        self._axis = channel_axis
        self._channel_peaks: Array | None = None

    @property
    def channel_ratio(self) -> float:
        """By how much the loudest channel exceeds a typical one."""
        return 1.0 if self._channel_peaks is None else unevenness(self._channel_peaks)

    @property
    def bounds(self) -> tuple[float, float] | None:
        """The chosen range, unless it is found as the model runs."""
        return (
            None
            if self.qparams is None
            else (float(self.qparams.bounds[0].min()), float(self.qparams.bounds[1].max()))
        )

    @property
    def relative_error(self) -> float:
        """The power that the quantizer adds over that of the values, estimated from their histogram."""
        values, counts = self.histogram
        snapped = (
            self.qparams.snap(values) if self.qparams is not None and self.qparams.per_tensor else values
        )
        return float(
            counts @ np.square(snapped - values, dtype=float) / (counts @ np.square(values, dtype=float) or 1)
        )

    @property
    def histogram(self) -> tuple[Array, Array]:
        """The middle of each occupied bin, and its count."""
        bins, counts = self.distribution.histogram
        return ((bins.astype(np.uint32) << BIN_SHIFT) | (1 << BIN_SHIFT - 1)).view(np.float32), counts

    def add(self, array: Array) -> None:
        (kept,) = without_masks(array)
        self.distribution.add(kept)
        if kept is not array:
            self.holds_mask |= bool((array <= -MASK_MAGNITUDE).any())
        elif self._axis is not None and array.ndim >= 2 and array.size:
            self._add_peaks(array, self._axis)

    def _add_peaks(self, array: Array, axis: int) -> None:
        peaks, known = channel_peaks(array, axis), self._channel_peaks
        self._channel_peaks = (
            peaks if known is None or known.shape != peaks.shape else np.maximum(known, peaks)
        )
        if axis == -1:
            self.token_ratio = max(self.token_ratio, unevenness(np.maximum(array.max(-1), -array.min(-1))))


class LayerMeter:
    def __init__(self, probe: Probe, can_saturate: bool, parts: Sequence[Value] = ()) -> None:
        """`parts` are the floats that a Concat joins, if the quantized model has them only as integers."""
        self.probe, self.can_saturate = probe, can_saturate
        self.own, self.accumulated = ErrorSum(), ErrorSum()
        layer = probe.layer
        axis = _channel_axis(probe)
        operand_qparams = [operand.qparams if operand else None for operand in layer.operands]
        self.inputs = [
            TensorMeter("input", x, operand_qparams[index], axis) for index, x in probe.own_inputs.items()
        ]
        qparams = layer.result.qparams if layer.result.scale is not None else None
        self.result = (
            TensorMeter("result", probe.pairs[ReferenceKind.SIMULATED][1], qparams, axis) if qparams else None
        )
        self._parts = parts or _concatenated(probe)
        self._part_peaks = np.zeros(len(self._parts))
        self._energies: defaultdict[str, float] = defaultdict(float)

    @property
    def tensors(self) -> list[TensorMeter]:
        return [*self.inputs, *filter(None, [self.result])]

    @property
    def names(self) -> Iterator[str]:
        """The names of the values that `add` needs."""
        yield from (value.name for pair in self.probe.pairs.values() for value in pair)
        yield from (value.name for value in (*self._parts, *(tensor.value for tensor in self.inputs)))

    @property
    def part_ratio(self) -> float:
        """By how much the loudest part of a Concat that is quantized here exceeds the quietest."""
        peaks = self._part_peaks[self._part_peaks > 0]
        return float(peaks.max() / peaks.min()) if peaks.size else 1.0

    @property
    def shares(self) -> Shares:
        energies = {name: min(energy, 1e300) for name, energy in self._energies.items() if energy > 0}
        return Shares(**{name: energy / sum(energies.values()) for name, energy in energies.items()})

    def add(self, values: Mapping[str, Array]) -> None:
        pairs = {kind: [values[x.name] for x in pair] for kind, pair in self.probe.pairs.items()}
        if (pair := pairs.get(ReferenceKind.ACCUMULATED)) and pair[0].shape == pair[1].shape:
            self.accumulated.add(*without_masks(pair[1], pair[0]))
        for tensor in self.tensors:
            tensor.add(values[tensor.value.name])
        for index, part in enumerate(self._parts):
            (kept,) = without_masks(values[part.name])
            self._part_peaks[index] = np.abs(kept).max(initial=self._part_peaks[index])
        (actual, exact), local, simulated = (
            pairs[ReferenceKind.EXACT],
            pairs[ReferenceKind.LOCAL][1],
            pairs[ReferenceKind.SIMULATED][1],
        )
        clipped = snapped = simulated
        if self.result and self.result.qparams and (self.result.qparams.per_tensor or simulated.ndim > 1):
            clipped, snapped = _clip_and_snap(simulated, self.result.qparams)
        exact, local, simulated, clipped, snapped, actual = without_masks(
            exact, local, simulated, clipped, snapped, actual
        )
        self.own.add(exact, actual)
        from_inputs, clipped_share = _distance(exact, local), self._clipped_share(values)
        energies = self._energies
        energies["weights"] += _distance(local, simulated)
        energies["clipping"] += _distance(simulated, clipped) + from_inputs * clipped_share
        energies["rounding"] += _distance(clipped, snapped) + from_inputs * (1 - clipped_share)
        energies["saturation" if self.can_saturate else "rounding"] += _distance(snapped, actual)

    def _clipped_share(self, values: Mapping[str, Array]) -> float:
        """Clipping's share of the error that the layer's own quantizers put into its inputs."""
        clipping = total = 0.0
        for tensor in self.inputs:
            if tensor.qparams is not None and tensor.qparams.per_tensor:
                (array,) = without_masks(values[tensor.value.name])
                clipped, snapped = _clip_and_snap(array, tensor.qparams)
                clipping, total = clipping + _distance(array, clipped), total + _distance(array, snapped)
        return min(clipping / total, 1) if 0 < total < math.inf else 0.0


def _clip_and_snap(array: Array, qparams: QParams) -> tuple[Array, Array]:
    """The array clipped to the range of the qparams, and the array quantized and dequantized."""
    snapped = qparams.snap(array)
    low, high = qparams.bounds
    if qparams.per_tensor:
        return np.clip(array, float(low), float(high)), snapped
    return np.where(np.abs(snapped - array) > qparams.broadcast(array.shape)[0] / 2, snapped, array), snapped


def _distance(first: Array, second: Array) -> float:
    """Squared."""
    if first is second:
        return 0.0
    difference = np.subtract(first, second, dtype=np.float32).ravel()
    return float(np.nan_to_num(difference @ difference))


def channel_peaks(array: Array, axis: int) -> Array:
    others = tuple(other for other in range(array.ndim) if other != axis % array.ndim)
    return np.asarray(np.maximum(array.max(others), -array.min(others)))


def unevenness(peaks: Array) -> float:
    """The greatest over the median, not counting what is always zero."""
    alive = peaks[peaks > 0]
    return float(alive.max() / np.median(alive)) if alive.size >= _MIN_COUNT_FOR_MEDIAN else 1.0


def _channel_axis(probe: Probe) -> int | None:
    """The layer's channel axis. None where channels and tokens have no fixed place, as in attention."""
    layer = probe.layer
    if layer.op in LAYER_OPS and layer.node.op.domain == tflite.DOMAIN:
        return -1
    if layer.op in LAYER_OPS:
        return None if layer.weight_index != 1 else 1 if layer.op.startswith("Conv") else -1
    return -1 if layer.op in ("Add", "LayerNormalization") and layer.result.value.rank == 3 else None


def _concatenated(probe: Probe) -> list[Value]:
    """The parts, as floats, of a Concat whose result the layer quantizes."""
    makers = [probe.pairs[ReferenceKind.SIMULATED][1].producer]
    makers += [value.producer for value in probe.own_inputs.values()]
    node = next((x for x in makers if x is not None and x.is_op("Concat")), None)
    return [x for x in node.inputs if x is not None] if node else []
