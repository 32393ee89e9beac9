"""What rounding adds to a layer's result when its input channels are divided by scales.

A step of size d adds noise of power d**2 / 12. Dividing channel k by s[k] narrows the input's
step, but multiplies row k of the weights by s[k], which widens theirs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphq.calibrate.layers import Layer
from graphq.ir import Array
from graphq.plan.recipe import code_dtype
from graphq.protos.recipe_pb2 import Activations

_STRENGTHS = (0.25, 0.4, 0.55, 0.7, 0.85)
_SAMPLED_COLUMNS = 96
_LOUDEST_COLUMNS = 32
_WEIGHT_LEVELS = 160
"""The codes to either side of zero that weights are worth: about 100, and compensation does the rest."""

_QUIETEST_CHANNEL = 0.25
"""As a share of an ordinary one. A channel that calibration barely saw must not be blown up."""


@dataclass(frozen=True)
class WeightProfile:
    """A layer's weight as seen from its input channels."""

    gain: Array
    """How much of a channel's noise power reaches the result."""
    peak: Array
    magnitudes: Array
    """[group, channel, column], for some of the columns."""
    stands_for: Array
    """How many weights of its channel each of those stands for."""

    @classmethod
    def of(cls, layer: Layer) -> WeightProfile:
        matrices = np.abs(layer.to_matrices(layer.weight()))
        groups, inputs, _ = matrices.shape
        channels = layer.shape[1] if layer.is_conv else inputs
        gain = np.einsum("gio,gio->gi", matrices, matrices).reshape(groups * channels, -1).sum(1)
        peak = matrices.max(2).reshape(groups * channels, -1).max(1)
        # One column with an outlier can make most of the noise, so the loudest are never sampled away.
        loudest, others = np.split(np.argsort(-matrices.max((0, 1)), kind="stable"), [_LOUDEST_COLUMNS])
        sampled = others[:: len(others) // _SAMPLED_COLUMNS + 1]
        counts = np.concatenate(
            [np.ones(len(loudest)), np.full(len(sampled), len(others) / max(len(sampled), 1))]
        )
        magnitudes = matrices[..., np.concatenate([loudest, sampled])].reshape(
            groups, channels, -1, len(counts)
        )
        return cls(gain.astype(np.float64), peak, magnitudes.max(2), counts * inputs / channels)

    def only(self, kept: Array) -> WeightProfile:
        """With zeros for the channels that the mask does not keep."""
        return replace(
            self, gain=self.gain * kept, peak=self.peak * kept, magnitudes=self.magnitudes * kept[:, None]
        )

    def input_noise(self, scale: Array) -> float:
        """For an input step of 1."""
        return float(self.gain @ np.square(scale)) / 12

    def weight_noise(self, scale: Array, variance: Array) -> float:
        """Bias correction removes what the input's mean contributes, so only its variance counts."""
        groups = len(self.magnitudes)
        steps = (self.magnitudes * scale.reshape(groups, -1, 1).astype(np.float32)).max(1) / _WEIGHT_LEVELS
        power = (variance / np.square(scale)).reshape(groups, -1).sum(1)
        return float(power @ np.square(steps) @ self.stands_for) / 12


def strengths_to_try(settings: Activations) -> tuple[float | None, ...]:
    """None leaves the channels as they are."""
    if settings.HasField("range") or (settings.HasField("move_outliers") and not settings.move_outliers):
        return (None,)
    return (settings.outlier_strength,) if settings.HasField("outlier_strength") else (None, *_STRENGTHS)


def channel_scales(spread: Array, weight_peak: Array, strength: float | None) -> Array:
    """Strength 1 gives every input channel the same spread, and 0 every row of weights the same peak."""
    if strength is None:
        return np.ones(len(spread))
    scale = _floored(spread) ** strength / _floored(weight_peak) ** (1 - strength)
    normalized: Array = scale / np.median(scale)
    return normalized


def static_step(low: Array, high: Array, scale: Array, settings: Activations) -> float:
    """Of one grid for channels with these extremes, once they are divided by their scales."""
    return float(grid_step(min((low / scale).min(), 0), max((high / scale).max(), 0), settings))


def grid_step(low: float, high: float, settings: Activations) -> float:
    width = 2 * max(-low, high) if settings.symmetric else high - low
    return width / float(2 ** (8 * code_dtype(settings).itemsize) - 1)


def ordinary_mean(magnitudes: Array) -> float:
    """It ignores outliers, but unlike the median is not zero when most channels are silent."""
    return float(
        np.minimum(magnitudes, np.quantile(magnitudes, 0.95, method="lower")).mean() or magnitudes.mean()
    )


def _floored(magnitudes: Array) -> Array:
    floored: Array = np.maximum(
        magnitudes, _QUIETEST_CHANNEL * ordinary_mean(magnitudes) or 1, dtype=np.float64
    )
    return floored
