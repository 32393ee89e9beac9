"""Searching for the transform of a matrix product's input that leaves the least rounding noise.

It combines SmoothQuant (scale each channel into the weight), centring (shift it into the bias),
LLM.int8's outlier decomposition (a few channels stay in float), and a scale for each token.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from graphq.algorithms.noise import (
    InputRows,
    WeightProfile,
    alphas_to_try,
    channel_scales,
    static_step,
    step_of,
)
from graphq.ir import Array
from graphq.protos.recipe_pb2 import Activations

_CLIPPING_RISK = 12_000
"""One row in n leaves a range seen on n rows, by about 30 steps: 12 * 30**2 times one channel's noise."""

MIN_ROWS, _ENOUGH_ROWS, _INPUTS_PER_ROW = 12, 256, 16

_FLOAT_CHANNEL_COUNTS = (2, 8)
_INPUTS_PER_FLOAT_CHANNEL = 128
"""With no more than this share in float, the weight grows by at most 3%."""

_SILENCING_SCALE = 2.0**16
"""Makes a float channel too small for the quantizer to notice, but not for a float."""


class TokenScale(NamedTuple):
    """Each row is divided by its greatest magnitude or its greatest value, but at least by `floor`."""

    floor: float = 1e-12
    magnitudes: bool = True


@dataclass(frozen=True, eq=False)
class InputTransform:
    """The layers read (x - shift) / scale. Some channels may go round in float, and tokens be scaled."""

    alpha: float | None = None
    scale: Array | None = None
    shift: Array | None = None
    tokens: TokenScale | None = None
    float_channels: tuple[int, ...] = ()

    @property
    def smooths(self) -> bool:
        return self.scale is not None or self.shift is not None

    def smooth(self, rows: Array) -> Array:
        rows = rows if self.shift is None else rows - self.shift.astype(np.float32)
        return rows if self.scale is None else rows / self.scale.astype(np.float32)

    def apply(self, rows: Array) -> Array:
        """What the quantizer sees."""
        rows = self.smooth(rows)
        if self.tokens is None:
            return rows
        peaks = (np.abs(rows) if self.tokens.magnitudes else rows).max(1, keepdims=True)
        return np.asarray(rows / np.maximum(peaks, np.float32(self.tokens.floor)))

    @property
    def weight_scale(self) -> Array | None:
        """The factor for each row of the integer weight.

        It is zero for the outlier channels, which stay float.
        """
        if self.scale is None:
            return None
        scale = self.scale.copy()
        scale[list(self.float_channels)] = 0
        return scale


class Extremes(NamedTuple):
    """The extremes of each channel.

    Scales are fitted to half of the samples and scored on all, to expose overfitting.
    """

    low: Array
    high: Array
    fit_low: Array
    fit_high: Array
    rows: int


class Option(NamedTuple):
    transform: InputTransform
    noise: float
    """The power that rounding adds to a row's results."""


@np.errstate(all="ignore")  # a mask's 1e38 overflows, and its options then lose
def search(
    weights: Sequence[WeightProfile],
    extremes: Extremes,
    rows: InputRows,
    wanted: Activations,
    *,
    per_token: bool,
    may_scale: bool,
) -> list[Option]:
    """The best transform of each kind that the settings allow, for layers that share their input."""
    inputs = len(rows.mean)
    if rows.distinct < np.clip(inputs / _INPUTS_PER_ROW, MIN_ROWS, _ENOUGH_ROWS):
        wanted.move_outliers = wanted.centre = False  # whatever is fitted to so few rows fails on the next
    may_scale &= alphas_to_try(wanted) != (None,)
    loudness = (extremes.high - extremes.low) * np.max([weight.peak for weight in weights], 0)
    loudest = np.argsort(-loudness, kind="stable").tolist()
    options: list[Option] = []
    for count in _float_channel_counts(wanted, inputs) if may_scale else (0,):
        trial = _Trial(tuple(sorted(loudest[:count])), weights, extremes, rows, wanted, may_scale)
        options += trial.per_token() if per_token else trial.per_tensor()
    # A saved recipe names only the kind, so within one the choice must not depend on anything else.
    best: dict[object, Option] = {}
    for option in sorted((x for x in options if np.isfinite(x.noise)), key=lambda x: x.noise):
        found = option.transform
        best.setdefault((found.scale is None, found.shift is None, len(found.float_channels)), option)
    return list(best.values())


def _float_channel_counts(wanted: Activations, inputs: int) -> Sequence[int]:
    if wanted.HasField("float_channels"):
        return (min(wanted.float_channels, inputs - 1),)
    return (0, *(count for count in _FLOAT_CHANNEL_COUNTS if count * _INPUTS_PER_FLOAT_CHANNEL <= inputs))


class _Trial:
    """The options that keep the same channels in float."""

    def __init__(
        self,
        float_channels: tuple[int, ...],
        weights: Sequence[WeightProfile],
        extremes: Extremes,
        rows: InputRows,
        wanted: Activations,
        may_scale: bool,
    ) -> None:
        self._float_channels, self._extremes, self._rows = float_channels, extremes, rows
        self._wanted = wanted
        self._kept = np.ones(len(rows.mean), bool)
        self._kept[list(float_channels)] = False
        self._weights = [weight.only(self._kept) for weight in weights]
        self._peak = np.max([weight.peak for weight in self._weights], 0)
        self._alphas = alphas_to_try(wanted) if may_scale else (None,)
        if may_scale and wanted.move_outliers:  # asked for, so it does not compete for time
            self._alphas = tuple(x for x in self._alphas if x is not None)

    def per_tensor(self) -> Iterator[Option]:
        seen, rows = self._extremes, self._rows
        risk = _CLIPPING_RISK / (seen.rows * rows.distinct / len(rows.rows) * len(rows.mean))
        # One batch has no other half to expose overfitting, and then every scaled channel touches the range.
        is_one_batch = np.array_equal(seen[:2], seen[2:4])
        for shift in self._shifts(rows.mean, (seen.fit_low + seen.fit_high) / 2):
            centre = 0 if shift is None else shift
            spread = np.maximum(seen.fit_high - centre, centre - seen.fit_low)
            for transform, scale in self._scaled(spread, shift):
                step = static_step(seen.low - centre, seen.high - centre, scale, self._wanted)
                at_risk = len(rows.mean) if is_one_batch and transform.alpha is not None else 1
                yield self._option(transform, scale, step**2 * (1 + risk * at_risk))

    def per_token(self) -> Iterator[Option]:
        rows, weights = self._rows.rows, self._rows.weights
        for shift in self._shifts(self._rows.mean):
            centred = rows if shift is None else rows - shift
            spread = (weights[::2] @ np.square(np.square(centred[::2]))) ** 0.25
            magnitudes = np.abs(centred)
            for transform, scale in self._scaled(spread, shift):
                steps = (magnitudes / scale.astype(np.float32)).max(1) * step_of(-1, 1, self._wanted)
                yield self._option(replace(transform, tokens=TokenScale()), scale, weights @ np.square(steps))
            if shift is None:
                yield from self._one_sided(spread)

    def _one_sided(self, spread: Array) -> Iterator[Option]:
        """After a Relu or a Gelu nothing is far below zero, so long as no channel is made louder."""
        for transform, scale in self._scaled(spread, None, least=1):
            highs = (self._rows.rows / scale.astype(np.float32)).max(1)
            if (floor := float(np.median(highs))) > 0:
                lowest = min(float((self._extremes.low / scale).min()) / floor, 0)
                steps = np.maximum(highs, floor) * step_of(lowest, 1, self._wanted)
                transform = replace(transform, tokens=TokenScale(floor, magnitudes=False))
                yield self._option(transform, scale, self._rows.weights @ np.square(steps))

    def _shifts(self, *centres: Array) -> Sequence[Array | None]:
        wanted = self._wanted
        if wanted.HasField("centre") and not wanted.HasField("range"):
            return centres if wanted.centre else (None,)
        return (None,) if alphas_to_try(wanted) == (None,) else (None, *centres)

    def _scaled(
        self, spread: Array, shift: Array | None, least: float = 0
    ) -> Iterator[tuple[InputTransform, Array]]:
        for alpha in self._alphas:
            scale = channel_scales(spread, self._peak, alpha).clip(least)
            scale = np.where(self._kept, scale, _SILENCING_SCALE)
            needed = alpha is not None or self._float_channels
            yield InputTransform(alpha, scale if needed else None, shift, None, self._float_channels), scale

    def _option(self, transform: InputTransform, scale: Array, step_power: float) -> Option:
        variance = self._rows.variance
        parts = (step_power * x.input_noise(scale) + x.weight_noise(scale, variance) for x in self._weights)
        return Option(transform, float(sum(parts)))
