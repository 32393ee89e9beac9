"""Choosing an `InputForm`: the least estimated error wins, once it has paid for its operators."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphq.calibrate.channels import ChannelProfile
from graphq.calibrate.layers import Layer
from graphq.ir import Array
from graphq.plan.input_forms import InputForm, TokenScale
from graphq.plan.noise import WeightProfile, channel_scales, grid_step, static_step, strengths_to_try
from graphq.plan.recipe import Settings
from graphq.protos.recipe_pb2 import Activations

_PRODUCTS_PER_ELEMENT = 14
"""An elementwise operator spends on one element what an integer kernel spends on this many products."""

_PRODUCTS_PER_OPERATOR = 150_000
"""The same for starting an operator, about two microseconds."""

_PRICE_DB = 20
"""What taking as long again as a typical layer must gain, and less in proportion."""

_GREATEST_PRICE_DB = 1.5
"""For one operator. In a tiny model any operator costs as much as a layer, and yet very little."""

_GOOD_ENOUGH_DB = 46
"""Noise this far below the signal is not worth another operator."""

_CLIPPING_RISK = 12_000
"""One row in n leaves a range seen on n rows, by about 30 steps: 12 * 30**2 times one channel's noise."""

_LOUD_TOKEN = 4
"""A token counts for at most this many typical ones, as the next normalization will shrink it."""

_FEWEST_ROWS, _ENOUGH_ROWS, _INPUTS_PER_ROW = 12, 256, 16

_FLOAT_CHANNEL_COUNTS = (2, 8)
_INPUTS_PER_FLOAT_CHANNEL = 128
"""With no more than this share in float, the weight grows by at most 3%."""

_SILENCING_SCALE = 2.0**16


class _Candidate(NamedTuple):
    form: InputForm
    noise: float


def choose_form(
    site: Sequence[Layer], profile: ChannelProfile, rows: Array, settings: Settings, typical_work: float
) -> InputForm:
    """`typical_work` is the mean number of products that a sample costs at one site."""
    wanted = settings.shared_by(layer.node for layer in site).activations
    plain = InputForm(tuple(layer.name for layer in site))
    weights = [WeightProfile.of(layer) for layer in site]
    inputs, outputs = rows.shape[1], sum(layer.shape[layer.channel_axis or 0] for layer in site)
    with np.errstate(all="ignore"):  # a mask's 1e38 overflows, and its candidates then lose
        tokens = _Tokens(rows, weights)
        if tokens.distinct < np.clip(inputs / _INPUTS_PER_ROW, _FEWEST_ROWS, _ENOUGH_ROWS):
            wanted.move_outliers = False  # whatever is fitted to so few rows fails on the next
        # Rescaling a shared weight would store it twice.
        may_scale = strengths_to_try(wanted) != (None,) and all(layer.owns_weight for layer in site)
        loudness = (profile.high - profile.low) * np.max([weight.peak for weight in weights], 0)
        loudest = np.argsort(-loudness, kind="stable").tolist()
        costs = []
        for count in _float_channel_counts(wanted, inputs) if may_scale else (0,):
            start = replace(plain, float_channels=tuple(sorted(loudest[:count])))
            for form, noise in _Trial(start, weights, profile, tokens, wanted, may_scale).candidates():
                costs.append(
                    (
                        10 * np.log10(noise + tokens.negligible)
                        + _price_db(form, inputs, outputs, profile.rows_per_sample, typical_work),
                        form,
                    )
                )
    return min(
        (pair for pair in costs if np.isfinite(pair[0])), key=lambda pair: pair[0], default=(0, plain)
    )[1]


def _float_channel_counts(wanted: Activations, inputs: int) -> Sequence[int]:
    if wanted.HasField("float_channels"):
        return (min(wanted.float_channels, inputs - 1),)
    return (0, *(count for count in _FLOAT_CHANNEL_COUNTS if count * _INPUTS_PER_FLOAT_CHANNEL <= inputs))


def _price_db(form: InputForm, inputs: int, outputs: int, rows: float, typical_work: float) -> float:
    """From the elements that the form's operators go over in each row, and from starting them."""
    operators: list[float] = [inputs for part in (form.scale, form.shift) if part is not None]
    if form.tokens:
        operators += [inputs, 1, inputs, outputs] + [inputs] * form.tokens.magnitudes
    if form.float_channels:
        operators += [1, outputs * (1 + len(form.float_channels) / 4), outputs]
    products = _PRODUCTS_PER_ELEMENT * sum(operators) * rows + _PRODUCTS_PER_OPERATOR * len(operators)
    return min(_PRICE_DB * products / typical_work, _GREATEST_PRICE_DB * len(operators))


class _Tokens:
    """The sampled rows, each with its say in the error."""

    def __init__(self, rows: Array, weights: Sequence[WeightProfile]) -> None:
        gain = np.sum([weight.gain for weight in weights], 0).astype(np.float32)
        energy = np.square(rows - np.median(rows[:: len(rows) // 64 + 1], 0)) @ gain
        typical = float(np.median(energy) or energy.mean() or 1)
        say = _LOUD_TOKEN * typical / np.maximum(energy, _LOUD_TOKEN * typical)
        self.rows, self.say = rows, say / say.sum()
        self.distinct = len(np.unique(rows @ gain))
        self.mean = self.say @ rows
        self.variance = self.say @ np.square(rows - self.mean)
        self.negligible = typical * 10 ** (-_GOOD_ENOUGH_DB / 10)


class _Trial:
    """The candidates that keep the same channels in float."""

    def __init__(
        self,
        form: InputForm,
        weights: Sequence[WeightProfile],
        profile: ChannelProfile,
        tokens: _Tokens,
        wanted: Activations,
        may_scale: bool,
    ) -> None:
        self._form, self._profile, self._tokens, self._wanted = form, profile, tokens, wanted
        self._kept = np.ones(len(tokens.mean), bool)
        self._kept[list(form.float_channels)] = False
        self._weights = [weight.only(self._kept) for weight in weights]
        self._peak = np.max([weight.peak for weight in self._weights], 0)
        self._strengths = strengths_to_try(wanted) if may_scale else (None,)

    def candidates(self) -> Iterator[_Candidate]:
        wanted, profile, mean = self._wanted, self._profile, self._tokens.mean
        may_shift = strengths_to_try(wanted) != (None,)
        fixed = wanted.granularity if wanted.HasField("granularity") else None
        if fixed != Activations.PER_TOKEN or wanted.HasField("range"):
            for shift in (None, mean, (profile.fit_low + profile.fit_high) / 2) if may_shift else (None,):
                yield from self._per_tensor(shift)
        if fixed != Activations.PER_TENSOR and not wanted.HasField("range"):
            for shift in (None, mean) if may_shift else (None,):
                yield from self._per_token(shift)

    def _per_tensor(self, shift: Array | None) -> Iterator[_Candidate]:
        profile, centre = self._profile, 0 if shift is None else shift
        spread = np.maximum(profile.fit_high - centre, centre - profile.fit_low)
        seen = profile.rows * self._tokens.distinct / len(self._tokens.rows)
        risk = 1 + _CLIPPING_RISK / (seen * len(spread))
        for form, scale in self._scaled(spread, shift):
            step = static_step(profile.low - centre, profile.high - centre, scale, self._wanted)
            yield self._candidate(form, scale, step**2 * risk)

    def _per_token(self, shift: Array | None) -> Iterator[_Candidate]:
        rows, say = self._tokens.rows, self._tokens.say
        centred = rows if shift is None else rows - shift
        spread = (say[::2] @ np.square(np.square(centred[::2]))) ** 0.25
        for form, scale in self._scaled(spread, shift):
            steps = np.abs(centred / scale.astype(np.float32)).max(1) * grid_step(-1, 1, self._wanted)
            yield self._candidate(replace(form, tokens=TokenScale()), scale, say @ np.square(steps))
        # After a Relu or a Gelu nothing is far below zero, and the grid need not reach there, so long
        # as no channel is made louder.
        for form, scale in self._scaled(spread, None, least=1) if shift is None else ():
            highs = (rows / scale.astype(np.float32)).max(1)
            if (floor := float(np.median(highs))) > 0:
                lowest = min(float((self._profile.low / scale).min()) / floor, 0)
                steps = np.maximum(highs, floor) * grid_step(lowest, 1, self._wanted)
                tokens = TokenScale(floor, magnitudes=False)
                yield self._candidate(replace(form, tokens=tokens), scale, say @ np.square(steps))

    def _scaled(
        self, spread: Array, shift: Array | None, least: float = 0
    ) -> Iterator[tuple[InputForm, Array]]:
        for strength in self._strengths:
            scale = np.where(
                self._kept, channel_scales(spread, self._peak, strength).clip(least), _SILENCING_SCALE
            )
            needed = strength is not None or self._form.float_channels
            yield replace(self._form, strength=strength, scale=scale if needed else None, shift=shift), scale

    def _candidate(self, form: InputForm, scale: Array, step_power: float) -> _Candidate:
        variance = self._tokens.variance
        parts = (step_power * x.input_noise(scale) + x.weight_noise(scale, variance) for x in self._weights)
        return _Candidate(form, float(sum(parts)))
