"""Known causes of a wrong or a slow model, in plain words."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphq.debug.layers import LayerFinding, Survey
from graphq.debug.meters import LayerMeter, channel_peaks, unevenness
from graphq.dialects.masks import masked_values
from graphq.ir import Model
from graphq.layers import layer_of, token_scaled
from graphq.numerics.metrics import MASK_MAGNITUDE

_RUINED_DB = 6
_FAULTY_DB, _FAULTY_FOUR_BITS_DB = 20, 10
_STUBBORN_DB = 25
_SOUND_DB = 35
_OUTLYING_CHANNEL = 16
_OUTLYING_TOKEN = 8
_UNEVEN_PARTS = 16
_UNUSED_RANGE = 4
"""The last four are ratios: 16 leaves the typical value four bits of the eight."""

_FLOAT_NOISE = 1e-6

_MAX_TINY_WEIGHT = 1024
"""Dequantizing so few elements on every call costs no more than starting an operator."""


@dataclass(frozen=True)
class Cause:
    kind: str
    """A fixed word for programs, such as "saturation"."""
    title: str
    explanation: str
    layers: tuple[str, ...]
    """The worst first."""


@dataclass(frozen=True, eq=False)
class _Suspect:
    layer: LayerFinding
    meter: LayerMeter
    inherits_ruin: bool
    """Whether the model has collapsed before this layer, whose ranges then say nothing about it."""

    @property
    def sqnr_db(self) -> float:
        return math.inf if self.layer.own_sqnr_db is None else self.layer.own_sqnr_db

    @property
    def is_faulty(self) -> bool:
        limit = _FAULTY_FOUR_BITS_DB if self.layer.scheme == "weights4" else _FAULTY_DB
        return self.sqnr_db < limit and not self._gives_zeros

    @property
    def _gives_zeros(self) -> bool:
        """Whether the result is zero but for rounding, as a mean of centred values in a layer norm is."""
        layer = self.meter.probe.layer
        scales = [x.qparams.scale.max() for x in layer.inputs if x.qparams]
        if layer.weight or not scales or not layer.result.qparams:
            return False
        return bool(layer.result.qparams.scale.max() < _FLOAT_NOISE * min(scales))

    @property
    def is_treated(self) -> bool:
        """Whether outliers have been moved out of the input already."""
        return self.meter.probe.input_is_rescaled

    @property
    def has_weight(self) -> bool:
        return self.layer.is_product and self.meter.probe.layer.weight is not None


def find_causes(survey: Survey, reference: Model) -> list[Cause]:
    """The causes of a model's error and slowness.

    Those that ruin a model come first, and those that only slow it last.
    """
    before = (x.accumulated_sqnr_db for x in survey.layers)
    ruined = itertools.accumulate((x is not None and x < _RUINED_DB for x in before), max, initial=False)
    suspects = sorted(map(_Suspect, survey.layers, survey.meters, ruined), key=lambda x: x.sqnr_db)
    case = _Case(suspects, reference)
    checks: Sequence[Callable[[], Cause | None]] = (
        case.saturation, case.mask, case.concat, case.narrow_range, case.wide_range, case.coarse_weights,
        case.outlier_tokens, case.outlier_channels, case.remaining_outliers, case.outliers_in_results,
        case.risk_of_saturation, case.dequantized_weights,
    )  # fmt: skip
    if reference.format == "tflite":  # the others are about ONNX Runtime, or need operators that LiteRT lacks
        checks = (
            case.mask, case.concat, case.narrow_range, case.wide_range, case.coarse_weights,
            case.uneven_results,
        )  # fmt: skip
    return [cause for check in checks if (cause := check()) is not None]


class _Case:
    def __init__(self, suspects: Sequence[_Suspect], reference: Model) -> None:
        self._suspects = suspects
        self._masked = {value.name for value in masked_values(reference)}

    def saturation(self) -> Cause | None:
        if not (found := self._where(_saturates)):
            return None
        text = (
            "On x86 CPUs without VNNI, 8-bit kernels add pairs of products in 16 bits, and these weights "
            f"are large enough to overflow them. The worst layer falls to {found[0].sqnr_db:.1f} dB. "
            "Weights must leave room, as graphq's do by default, or ONNX Runtime's with reduce_range=True."
        )
        return _cause("saturation", "Kernel saturation", text, found)

    def risk_of_saturation(self) -> Cause | None:
        if self._where(_saturates) or not (found := self._where(lambda x: x.meter.can_saturate)):
            return None
        text = (
            "No error was measured here, but these weights are large enough to overflow the 16-bit sums of "
            "the 8-bit kernels on x86 CPUs without VNNI. If the model may run on one, they must leave "
            "room."
        )
        return _cause("saturation-risk", "A risk of kernel saturation", text, found)

    def mask(self) -> Cause | None:
        if not (found := self._where(self._quantizes_mask)):
            return None
        text = (
            "These values hold an attention mask, whose huge negative numbers share no 8-bit range with the "
            "scores. If the range covers the mask, every score rounds to zero; if not, the mask is clipped "
            "and padding leaks into attention. Leave them in float, and quantize only layers with weights."
        )
        return _cause("mask", "A quantized mask", text, found)

    def concat(self) -> Cause | None:
        if not (found := self._where(lambda x: x.meter.part_ratio >= _UNEVEN_PARTS)):
            return None
        text = (
            f"One part of a Concat is {max(x.meter.part_ratio for x in found):,.0f} times as large as "
            "another, as boxes are beside scores, and on their common scale the small part is rounded away. "
            "Leave the Concat in float, with the layers that read it."
        )
        return _cause("concat", "A Concat of very different ranges", text, found)

    def narrow_range(self) -> Cause | None:
        if not (found := self._faulty(lambda x: x.layer.shares.clipping > 0.5 and not x.inherits_ruin)):
            return None
        text = (
            f"Values lie outside the chosen range and are clipped, down to {found[0].sqnr_db:.1f} dB. The "
            "calibration samples were unlike these, or the method cut off too much. Calibrate on samples "
            "like these, and keep their extremes."
        )
        return _cause("clipping", "A range that is too narrow", text, found)

    def wide_range(self) -> Cause | None:
        coarse = self._faulty(lambda x: x.layer.shares.rounding > 0.5 and not x.inherits_ruin)
        found = [x for x in coarse if _unused(x.meter) >= _UNUSED_RANGE]
        if not found:
            return None
        text = (
            f"The chosen range is {max(_unused(x.meter) for x in found):,.0f} times as wide as the values, "
            "so few of its levels are used. A rare extreme in the calibration samples does this."
        )
        return _cause("wide-range", "A range that is too wide", text, found)

    def coarse_weights(self) -> Cause | None:
        far = self._faulty(lambda x: x.layer.shares.weights > 0.5)
        if not (found := self._where(lambda x: x in far or _wastes_weight_range(x))):
            return None
        text = (
            "The stored weights or biases are far from the float model's. Their scale is wrong (a bias's "
            "includes that of the layer's input), or one scale serves channels of very different sizes. "
            "Quantize them again, with a scale for each channel."
        )
        return _cause("weights", "Badly stored weights", text, found)

    def outlier_tokens(self) -> Cause | None:
        found, ratio = self._outlying(_token_ratio, _OUTLYING_TOKEN)
        text = (
            f"In the inputs of these layers a few tokens are up to {ratio:,.0f} times as large as a typical "
            "one. They set the range, and leave the others a few levels. Give each token a scale of its "
            "own."
        )
        return _cause("outlier-token", "Outlier tokens", text, found) if found else None

    def outlier_channels(self) -> Cause | None:
        found, ratio = self._outlying(lambda x: 1 if x.is_treated else _channel_ratio(x), _OUTLYING_CHANNEL)
        text = (
            f"In the inputs of these layers a few channels are up to {ratio:,.0f} times as large as a "
            "typical one. They set the range, and leave the others a few levels. SmoothQuant moves their "
            "scale into the weights."
        )
        return _cause("outlier-channel", "Outlier channels", text, found) if found else None

    def uneven_results(self) -> Cause | None:
        noisy = self._where(lambda x: x.sqnr_db < _SOUND_DB)
        if not (found := list(filter(_has_uneven_8_bit_result, noisy))):
            return None
        text = (
            "In the results of these layers a few channels are far larger than a typical one, and leave the "
            "others a few levels. graphq's quantizer evens out the channels between convolutions. Where that "
            "is not enough, use 16-bit activations: the target litert-int16."
        )
        return _cause("outlier-result", "Outliers in quantized results", text, found)

    def remaining_outliers(self) -> Cause | None:
        treated = self._where(lambda x: x.is_treated and x.sqnr_db < _STUBBORN_DB)
        if not (found := [x for x in treated if _channel_ratio(x) >= _OUTLYING_CHANNEL]):
            return None
        text = (
            "The inputs of these layers are rescaled already, but outlier channels remain, and the worst "
            f"layer has {found[0].sqnr_db:.1f} dB. Leave them in float, which costs speed, or let --min-sqnr "
            "find the fewest that must be."
        )
        return _cause("outlier-remains", "Outliers that remain", text, found)

    def outliers_in_results(self) -> Cause | None:
        def ratio(suspect: _Suspect) -> float:
            result = suspect.meter.result
            channels, tokens = (result.channel_ratio, result.token_ratio) if result else (1, 1)
            return max(channels, tokens) if channels >= _OUTLYING_CHANNEL or tokens >= _OUTLYING_TOKEN else 0

        if not (found := self._where(lambda x: ratio(x) > 0 and not self._quantizes_mask(x))):
            return None
        text = (
            "The results of these layers are quantized, though an outlier channel or token is up to "
            f"{max(map(ratio, found)):,.0f} times the size of a typical one. An SQNR hides the loss, since "
            "the outliers make up the signal. The results of matrix products can stay in float, "
            "and the channels between convolutions can be equalized."
        )
        return _cause("outlier-result", "Outliers in quantized results", text, found)

    def dequantized_weights(self) -> Cause | None:
        if not (found := self._where(_dequantizes_weight)):
            return None
        text = (
            "ONNX Runtime has no integer kernel for these layers as they are written, so on every call it "
            "turns the whole weight into floats. That is slower than the float model."
        )
        return _cause("dequantized-weight", "A weight dequantized on every call", text, found)

    def _where(self, test: Callable[[_Suspect], bool]) -> list[_Suspect]:
        return list(filter(test, self._suspects))

    def _faulty(self, test: Callable[[_Suspect], bool]) -> list[_Suspect]:
        return self._where(lambda x: x.is_faulty and test(x) and not self._quantizes_mask(x))

    def _outlying(self, ratio: Callable[[_Suspect], float], limit: float) -> tuple[list[_Suspect], float]:
        found = self._where(lambda x: x.has_weight and x.sqnr_db < _SOUND_DB and ratio(x) >= limit)
        return found, max(map(ratio, found), default=1)

    def _quantizes_mask(self, suspect: _Suspect) -> bool:
        meter, original = suspect.meter, suspect.meter.probe.original
        if any(x.holds_mask or (x.bounds and x.bounds[0] <= -MASK_MAGNITUDE / 2) for x in meter.tensors):
            return True
        if original is None:
            return False
        quantized = [*(original.outputs if meter.result else ()), *(original.inputs if meter.inputs else ())]
        return not self._masked.isdisjoint(value.name for value in quantized if value)


def _cause(kind: str, title: str, text: str, found: Sequence[_Suspect]) -> Cause:
    return Cause(kind, title, text, tuple(x.layer.name for x in found))


def _channel_ratio(suspect: _Suspect) -> float:
    return max((tensor.channel_ratio for tensor in suspect.meter.inputs), default=1)


def _token_ratio(suspect: _Suspect) -> float:
    if any(token_scaled(tensor.value) for tensor in suspect.meter.inputs):
        return 1
    return max((tensor.token_ratio for tensor in suspect.meter.inputs), default=1)


def _has_uneven_8_bit_result(suspect: _Suspect) -> bool:
    result = suspect.meter.result
    if result is None or result.qparams is None or result.qparams.dtype.itemsize > 1:
        return False
    return result.channel_ratio >= _OUTLYING_CHANNEL


def _saturates(suspect: _Suspect) -> bool:
    return suspect.layer.shares.saturation > 0.25 and suspect.sqnr_db < _SOUND_DB


def _wastes_weight_range(suspect: _Suspect) -> bool:
    """An SQNR would not show it, since the loud channel makes up the signal."""
    layer, original = suspect.meter.probe.layer, suspect.meter.probe.original
    qparams = layer.weight.qparams if layer.weight else None
    found = layer_of(original) if original and qparams and qparams.per_tensor else None
    if found is None or not found.has_channel_scales:
        return False
    return unevenness(channel_peaks(found.weight.numpy(), found.weight.channel_axis)) >= _OUTLYING_CHANNEL


def _dequantizes_weight(suspect: _Suspect) -> bool:
    kernel, weight = suspect.layer.kernel, suspect.meter.probe.layer.weight
    if kernel is None or not kernel.dequantizes_weight or weight is None or weight.stored is None:
        return False
    return suspect.layer.scheme != "weights" or weight.stored.numpy().size > _MAX_TINY_WEIGHT


def _unused(meter: LayerMeter) -> float:
    """By how much the widest of the layer's ranges exceeds what went into it."""
    ratios = [1.0]
    for tensor in meter.tensors:
        seen = max(tensor.distribution.high, -tensor.distribution.low)
        if tensor.bounds is not None and seen > 0:
            ratios.append(max(map(abs, tensor.bounds)) / seen)
    return max(ratios)
