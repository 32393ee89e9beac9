"""The noise that rounding adds to a layer's result, when its input channels are divided by scales.

A step of size d adds noise of power d**2 / 12. Dividing channel k by s[k] narrows the input's
step, but multiplies row k of the weights by s[k], which widens theirs.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from graphq.ir import Array
from graphq.protos.recipe_pb2 import Activations, Type, Weights

_ALPHAS = (0.25, 0.4, 0.55, 0.7, 0.85)
_SAMPLED_COLUMNS, _LOUDEST_COLUMNS = 96, 32
_WEIGHT_LEVELS = 160
"""The levels to either side of zero that weights are worth: about 100, and GPTQ does the rest."""

_QUIETEST_CHANNEL = 0.25
"""As a share of an ordinary one. A channel that calibration barely saw must not be blown up."""

_MIN_VARIATION = 1e-6
"""As a share of the mean's power, for samples that are all alike."""

_LOUD_TOKEN = 4
"""A token counts for at most this many typical ones, as the next normalization will shrink it."""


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
    def of(cls, matrices: Array, input_channels: int) -> WeightProfile:
        """`matrices` is [group, inputs, outputs], with the inputs of one channel side by side."""
        matrices = np.abs(matrices)
        groups, inputs, _ = matrices.shape
        gain = np.einsum("gio,gio->gi", matrices, matrices).reshape(input_channels, -1).sum(1)
        peak = matrices.max(2).reshape(input_channels, -1).max(1)
        # One column with an outlier can make most of the noise, so the loudest are never sampled away.
        loudest, others = np.split(np.argsort(-matrices.max((0, 1)), kind="stable"), [_LOUDEST_COLUMNS])
        sampled = others[:: len(others) // _SAMPLED_COLUMNS + 1]
        counts = np.append(np.ones(len(loudest)), np.full(len(sampled), len(others) / max(len(sampled), 1)))
        channels = input_channels // groups
        magnitudes = matrices[..., np.append(loudest, sampled)].reshape(groups, channels, -1, len(counts))
        return cls(gain.astype(np.float64), peak, magnitudes.max(2), counts * inputs / channels)

    def only(self, kept: Array) -> WeightProfile:
        """A copy with zeros for the channels that the mask does not keep."""
        return replace(
            self, gain=self.gain * kept, peak=self.peak * kept, magnitudes=self.magnitudes * kept[:, None]
        )

    def input_noise(self, scale: Array) -> float:
        """The noise that rounding the input adds to the result, for an input step of 1."""
        return float(self.gain @ np.square(scale)) / 12

    def weight_noise(self, scale: Array, variance: Array) -> float:
        """Bias correction removes what the input's mean contributes, so only its variance counts."""
        groups = len(self.magnitudes)
        steps = (self.magnitudes * scale.reshape(groups, -1, 1).astype(np.float32)).max(1) / _WEIGHT_LEVELS
        power = (variance / np.square(scale)).reshape(groups, -1).sum(1)
        return float(power @ np.square(steps) @ self.stands_for) / 12


class InputRows:
    """Sampled activation rows, weighted so that outlier tokens do not dominate the error."""

    def __init__(self, rows: Array, gain: Array) -> None:
        """`gain` is how much of each channel's power reaches the results."""
        gain = gain.astype(np.float32)
        energy = np.square(rows - np.median(rows[:: len(rows) // 64 + 1], 0)) @ gain
        loud = _LOUD_TOKEN * float(np.median(energy) or energy.mean() or 1)
        weights = loud / np.maximum(energy, loud)
        self.rows, self.weights = rows, weights / weights.sum()
        self.distinct = len(np.unique(rows @ gain))
        self.mean = self.weights @ rows
        self.variance = self.weights @ np.square(rows - self.mean)
        self.signal = float(max(self.variance @ gain, _MIN_VARIATION * np.square(self.mean) @ gain))
        """The power of a row's results."""


def storage_dtype(settings: Activations | Weights) -> np.dtype[Any]:
    return np.dtype(Type.Name(settings.type).lower())


def alphas_to_try(settings: Activations) -> tuple[float | None, ...]:
    """SmoothQuant's alphas that the recipe allows. None leaves the channels as they are."""
    if settings.HasField("range") or (settings.HasField("move_outliers") and not settings.move_outliers):
        return (None,)
    return (settings.outlier_strength,) if settings.HasField("outlier_strength") else (None, *_ALPHAS)


def channel_scales(spread: Array, weight_peak: Array, alpha: float | None) -> Array:
    """An alpha of 1 gives every input channel the same spread, and 0 every row of weights the same peak."""
    if alpha is None:
        return np.ones(len(spread))
    scale = _floored(spread) ** alpha / _floored(weight_peak) ** (1 - alpha)
    normalized: Array = scale / np.median(scale)
    return normalized


def static_step(low: Array, high: Array, scale: Array, settings: Activations) -> float:
    """The one step for channels with these extremes, once they are divided by their scales."""
    return float(step_of(min((low / scale).min(), 0), max((high / scale).max(), 0), settings))


def step_of(low: float, high: float, settings: Activations) -> float:
    width = 2 * max(-low, high) if settings.symmetric else high - low
    return width / float(2 ** (8 * storage_dtype(settings).itemsize) - 1)


def ordinary_mean(magnitudes: Array) -> float:
    """A mean that ignores outliers, but unlike the median is not zero when most channels are silent."""
    return float(
        np.minimum(magnitudes, np.quantile(magnitudes, 0.95, method="lower")).mean() or magnitudes.mean()
    )


def _floored(magnitudes: Array) -> Array:
    floor = _QUIETEST_CHANNEL * ordinary_mean(magnitudes) or 1
    floored: Array = np.maximum(magnitudes, floor, dtype=np.float64)
    return floored
