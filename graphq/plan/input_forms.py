"""How each matrix product's input is conditioned before it is quantized.

The candidates divide each channel by a scale, subtract a shift from it, and divide each token by
its own maximum. The one with the least estimated error wins, once it has paid for its operators.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphq.calibrate.channels import ChannelProfile
from graphq.calibrate.layers import Layer
from graphq.ir import Array, Value
from graphq.plan.noise import WeightProfile, channel_scales, grid_step, static_step, strengths_to_try
from graphq.plan.recipe import Settings
from graphq.protos.recipe_pb2 import Activations

_PRICE_DB = {"scale": 0.3, "shift": 0.3, "tokens": 1.5, "magnitudes": 0.2}
"""What each addition to the graph must gain, in rough proportion to its cost in latency."""

_GOOD_ENOUGH_DB = 46
"""Noise this far below the signal is not worth another operator."""

_CLIPPING_RISK = 30_000
"""One row in n leaves a range seen on n rows, by about 50 steps: 12 * 50**2 times one channel's noise."""

_LOUD_TOKEN = 4
"""A token counts for at most this many typical ones, as the next normalization will shrink it."""

_SMALLEST_TOKEN = 1e-12


@dataclass(frozen=True)
class TokenScale:
    """Each row is divided by its greatest magnitude or its greatest value, but at least by `floor`."""

    floor: float = _SMALLEST_TOKEN
    magnitudes: bool = True


@dataclass(frozen=True)
class InputForm:
    """The layers read (x - shift) / scale, and then perhaps scale each token."""

    layers: tuple[str, ...]
    strength: float | None = None
    scale: Array | None = None
    shift: Array | None = None
    tokens: TokenScale | None = None


def linear_sites(layers: Sequence[Layer]) -> list[list[Layer]]:
    """The linear layers, grouped by the input that they share. Inputs that have a grid are left alone."""
    sites: dict[object, list[Layer]] = {}
    for layer in layers:
        if layer.is_linear and not layer.input.made_by("DequantizeLinear") and not token_scaled(layer.input):
            sites.setdefault((layer.input, layer.node.graph), []).append(layer)
    return list(sites.values())


def token_scaled(value: Value) -> TokenScale | None:
    """How the value has been divided by each token's maximum, if it has."""
    division = value.made_by("Div")
    floored = division and division.input(1).made_by("Max")
    peak = floored and floored.input(0).made_by("ReduceMax")
    if not (division and floored and peak) or (floor := floored.inputs[-1]) is None or floor.const is None:
        return None
    magnitudes = peak.input(0).made_by("Abs")
    if (magnitudes or peak).input(0) is not division.input(0) or floor.const.size != 1:
        return None
    return TokenScale(floor.numpy().item(), magnitudes is not None)


def blind_form(site: Sequence[Layer], settings: Settings, *, calibrated: bool) -> InputForm:
    """Without rows to try anything on, tokens are scaled unless there is a range to use."""
    wanted = settings.shared_by(layer.node for layer in site).activations
    per_token = (
        wanted.granularity == Activations.PER_TOKEN if wanted.HasField("granularity") else not calibrated
    )
    return InputForm(
        _names(site), tokens=TokenScale() if per_token and not wanted.HasField("range") else None
    )


def choose_form(site: Sequence[Layer], profile: ChannelProfile, rows: Array, settings: Settings) -> InputForm:
    wanted = settings.shared_by(layer.node for layer in site).activations
    with np.errstate(all="ignore"):  # a mask's 1e38 overflows, and its candidates then lose
        trial = _Trial(site, profile, rows, wanted)
        priced = [(cost, form) for cost, form in trial.candidates() if np.isfinite(cost)]
    return min(priced, key=lambda pair: pair[0])[1] if priced else InputForm(_names(site))


def _names(site: Sequence[Layer]) -> tuple[str, ...]:
    return tuple(layer.name for layer in site)


class _Trial:
    def __init__(
        self, site: Sequence[Layer], profile: ChannelProfile, rows: Array, wanted: Activations
    ) -> None:
        self._site, self._profile, self._rows, self._wanted = site, profile, rows, wanted
        self._weights = [WeightProfile.of(layer) for layer in site]
        self._peak = np.max([weight.peak for weight in self._weights], 0)
        gain = np.sum([weight.gain for weight in self._weights], 0).astype(np.float32)
        energy = np.square(rows - np.median(rows[:: len(rows) // 64 + 1], 0)) @ gain
        typical = float(np.median(energy) or energy.mean() or 1)
        say = _LOUD_TOKEN * typical / np.maximum(energy, _LOUD_TOKEN * typical)
        self._say = say / say.sum()
        self._mean = self._say @ rows
        self._variance = self._say @ np.square(rows - self._mean)
        self._negligible = typical * 10 ** (-_GOOD_ENOUGH_DB / 10)

    def candidates(self) -> Iterator[tuple[float, InputForm]]:
        wanted, profile = self._wanted, self._profile
        strengths = strengths_to_try(wanted)
        may_shift = strengths != (None,)
        if not all(layer.stored.sole_user for layer in self._site):
            strengths = (None,)  # rescaling a shared weight would store it twice
        fixed = wanted.granularity if wanted.HasField("granularity") else None
        if fixed != Activations.PER_TOKEN or wanted.HasField("range"):
            for shift in (
                (None, self._mean, (profile.fit_low + profile.fit_high) / 2) if may_shift else (None,)
            ):
                yield from self._per_tensor(shift, strengths)
        if fixed != Activations.PER_TENSOR and not wanted.HasField("range"):
            for shift in (None, self._mean) if may_shift else (None,):
                yield from self._per_token(shift, strengths)

    def _per_tensor(
        self, shift: Array | None, strengths: Sequence[float | None]
    ) -> Iterator[tuple[float, InputForm]]:
        profile, centre = self._profile, 0 if shift is None else shift
        spread = np.maximum(profile.fit_high - centre, centre - profile.fit_low)
        risk = 1 + _CLIPPING_RISK / (profile.rows * len(spread))
        for strength in strengths:
            scale = channel_scales(spread, self._peak, strength)
            step = static_step(profile.low - centre, profile.high - centre, scale, self._wanted)
            yield self._priced(step**2 * risk, strength, scale, shift, None)

    def _per_token(
        self, shift: Array | None, strengths: Sequence[float | None]
    ) -> Iterator[tuple[float, InputForm]]:
        centred = self._rows if shift is None else self._rows - shift
        spread = (self._say[::2] @ np.square(np.square(centred[::2]))) ** 0.25
        for strength in strengths:
            scale = channel_scales(spread, self._peak, strength)
            scaled = centred / scale.astype(np.float32)
            lows, highs = scaled.min(1), scaled.max(1)
            steps = np.maximum(-lows, highs) * grid_step(-1, 1, self._wanted)
            yield self._priced(self._say @ np.square(steps), strength, scale, shift, TokenScale())
            if shift is None and (floor := float(np.quantile(highs, 0.25))) > 0:
                # After a Relu or a Gelu nothing is far below zero, and the grid need not reach there.
                lowest = min(float((self._profile.low / scale).min()) / floor, 0)
                steps = np.maximum(highs, floor) * grid_step(lowest, 1, self._wanted)
                yield self._priced(
                    self._say @ np.square(steps), strength, scale, None, TokenScale(floor, False)
                )

    def _priced(
        self,
        step_power: float,
        strength: float | None,
        scale: Array,
        shift: Array | None,
        tokens: TokenScale | None,
    ) -> tuple[float, InputForm]:
        noise = self._negligible
        for weight in self._weights:
            noise += step_power * weight.input_noise(scale) + weight.weight_noise(scale, self._variance)
        uses = {
            "scale": strength is not None,
            "shift": shift is not None,
            "tokens": tokens is not None,
            "magnitudes": tokens is not None and tokens.magnitudes,
        }
        cost = 10 * np.log10(noise) + sum(price for part, price in _PRICE_DB.items() if uses[part])
        return float(cost), InputForm(
            _names(self._site), strength, None if strength is None else scale, shift, tokens
        )
