"""The `InputForm`s that are worth their operators at one site, each with its estimated error."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from graphq.calibrate.channels import ChannelProfile
from graphq.calibrate.layers import Layer
from graphq.ir import Array
from graphq.plan.input_forms import InputForm, TokenScale
from graphq.plan.noise import WeightProfile, channel_scales, grid_step, static_step, strengths_to_try
from graphq.plan.overhead import PRODUCTS_PER_OPERATOR, cost_of, operator_widths
from graphq.plan.recipe import Settings
from graphq.protos.recipe_pb2 import Activations

_LEAST_GAIN_DB = 0.4
"""For each operator that a form adds, however much time there is."""

_SMALL_WORK = 10 * PRODUCTS_PER_OPERATOR
_GAIN_DB_FOR_A_LAYER, _MOST_GAIN_DB = 20, 1.5
"""Beside a small layer an operator costs its start, which matters only if the other layers are small too."""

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


class Option(NamedTuple):
    form: InputForm
    noise: float
    """As a share of the power of the layers' results."""
    cost: float
    """In products for each sample."""
    operators: int


class Menu(NamedTuple):
    options: list[Option]
    """Each costs more than the one before, and has less noise."""
    work: float
    """The layers' own products for each sample."""
    gain: float
    """The relative noise of the results, for noise of power 1 in every input channel."""

    @property
    def layers(self) -> tuple[str, ...]:
        return self.options[0].form.layers


def menu_of(
    site: Sequence[Layer], profile: ChannelProfile, rows: Array, settings: Settings, typical_work: float
) -> Menu:
    """`typical_work` is the mean number of products that a sample costs at one of the model's sites."""
    weights = [WeightProfile.of(layer) for layer in site]
    wanted = settings.shared_by(layer.node for layer in site).activations
    with np.errstate(all="ignore"):  # a mask's 1e38 overflows, and its candidates then lose
        tokens = _Tokens(rows, weights)
        options = []
        for form, noise in _best_of_each_kind(_candidates(site, weights, profile, tokens, wanted)):
            widths = operator_widths(form, site)
            cost = cost_of(widths, profile.rows_per_sample)
            options.append(Option(form, noise / tokens.typical, cost, len(widths)))
    plain = Option(InputForm(tuple(layer.name for layer in site)), 0, 0, 0)
    work = sum(math.prod(layer.shape) for layer in site) * profile.rows_per_sample
    gain = float(sum(weight.gain.sum() for weight in weights)) / tokens.typical
    start_db = min(_GAIN_DB_FOR_A_LAYER * PRODUCTS_PER_OPERATOR / max(typical_work, 1), _MOST_GAIN_DB)
    least_gain_db = start_db if work < _SMALL_WORK else _LEAST_GAIN_DB
    return Menu(
        _worthwhile(options, least_gain_db) or [plain], work, gain if 0 < gain < math.inf else math.inf
    )


def _candidates(
    site: Sequence[Layer],
    weights: Sequence[WeightProfile],
    profile: ChannelProfile,
    tokens: _Tokens,
    wanted: Activations,
) -> Iterator[_Candidate]:
    inputs = len(tokens.mean)
    if tokens.distinct < np.clip(inputs / _INPUTS_PER_ROW, _FEWEST_ROWS, _ENOUGH_ROWS):
        wanted.move_outliers = wanted.centre = False  # whatever is fitted to so few rows fails on the next
    # Rescaling a shared weight would store it twice.
    may_scale = strengths_to_try(wanted) != (None,) and all(layer.owns_weight for layer in site)
    loudness = (profile.high - profile.low) * np.max([weight.peak for weight in weights], 0)
    loudest = np.argsort(-loudness, kind="stable").tolist()
    for count in _float_channel_counts(wanted, inputs) if may_scale else (0,):
        start = InputForm(tuple(layer.name for layer in site), float_channels=tuple(sorted(loudest[:count])))
        yield from _Trial(start, weights, profile, tokens, wanted, may_scale).candidates()


def _best_of_each_kind(candidates: Iterable[_Candidate]) -> Iterable[_Candidate]:
    """A written recipe names the kind, so within one the choice must not depend on the time allowed."""
    best: dict[object, _Candidate] = {}
    for candidate in sorted((x for x in candidates if np.isfinite(x.noise)), key=lambda x: x.noise):
        form = candidate.form
        kind = form.scale is None, form.shift is None, form.tokens is None, len(form.float_channels)
        best.setdefault(kind, candidate)
    return best.values()


def _worthwhile(options: Iterable[Option], least_gain_db: float) -> list[Option]:
    def level_db(option: Option) -> float:
        heard = option.noise + 10 ** (-_GOOD_ENOUGH_DB / 10)
        return 10 * math.log10(heard) + least_gain_db * option.operators

    kept: list[Option] = []
    for option in sorted(options, key=lambda x: (x.cost, x.noise)):
        if not kept or (option.noise < kept[-1].noise and level_db(option) < level_db(kept[-1])):
            kept.append(option)
    return kept


def _float_channel_counts(wanted: Activations, inputs: int) -> Sequence[int]:
    if wanted.HasField("float_channels"):
        return (min(wanted.float_channels, inputs - 1),)
    return (0, *(count for count in _FLOAT_CHANNEL_COUNTS if count * _INPUTS_PER_FLOAT_CHANNEL <= inputs))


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
        self.typical = typical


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
        if may_scale and wanted.move_outliers:  # asked for, so it does not compete for time
            self._strengths = tuple(x for x in self._strengths if x is not None)

    def candidates(self) -> Iterator[_Candidate]:
        wanted, profile, mean = self._wanted, self._profile, self._tokens.mean
        fixed = wanted.granularity if wanted.HasField("granularity") else None
        if fixed != Activations.PER_TOKEN or wanted.HasField("range"):
            for shift in self._shifts(mean, (profile.fit_low + profile.fit_high) / 2):
                yield from self._per_tensor(shift)
        if fixed != Activations.PER_TENSOR and not wanted.HasField("range"):
            for shift in self._shifts(mean):
                yield from self._per_token(shift)

    def _shifts(self, *centres: Array) -> Sequence[Array | None]:
        wanted = self._wanted
        if wanted.HasField("centre") and not wanted.HasField("range"):
            return centres if wanted.centre else (None,)
        return (None,) if strengths_to_try(wanted) == (None,) else (None, *centres)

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
