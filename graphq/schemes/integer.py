"""What the static and the dynamic scheme share: a layer runs as an integer kernel, between quantizers."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphq.algorithms.noise import step_of, storage_dtype
from graphq.algorithms.smoothquant import InputTransform, Option, search
from graphq.ir import Model, Value
from graphq.layers import Conv, ConvTranspose, Layer, Lookup, token_scaled
from graphq.layers.editing import scaled_inputs
from graphq.numerics import QParams
from graphq.numerics.metrics import MASK_MAGNITUDE
from graphq.protos.recipe_pb2 import UINT8, Activations, Override, Weights
from graphq.recipe import Settings
from graphq.schemes.base import Candidate, Context, Group, Reason, Scheme
from graphq.schemes.qdq import FittedLayer, emit_between_quantizers
from graphq.schemes.rounding import QuantizedWeight, bias_correction, round_weight, weight_qparams
from graphq.schemes.survey import SharedInput, Survey, input_shape
from graphq.schemes.transforms import operator_widths, shift_of_bias

_MAX_BIAS = 2**30
"""Half of int32's range, which leaves the other half for the sum of products."""

_USUAL_ERROR = 10 ** (-36 / 10)
"""The assumed error of a layer whose input has not been seen."""

_CORRECTION_ROWS = 1024


class IntegerScheme(Scheme):
    """A candidate's options are an `InputTransform` for each of its layers."""

    needs_rows = computes_in_integers = True

    @abstractmethod
    def input_options(self, shared: SharedInput, survey: Survey) -> Sequence[Option] | Reason:
        """The transforms worth trying, each with its local error."""

    def propose(self, survey: Survey) -> Iterator[Candidate | Reason]:
        offers = {}
        for shared in survey.inputs:
            options = _skip_reason(shared, survey.context) or self.input_options(shared, survey)
            if isinstance(options, Reason):
                yield options
            if isinstance(options, Reason) or not options:
                return
            offers[shared] = sorted(options, key=lambda x: -x.noise)
        # Where one weight serves several inputs, these get more accurate together.
        for rank in range(max(map(len, offers.values()), default=0)):
            yield self.candidate(survey, {x: each[min(rank, len(each) - 1)] for x, each in offers.items()})

    def candidate(self, survey: Survey, chosen: Mapping[SharedInput, Option]) -> Candidate:
        operators: list[float] = []
        for shared, (transform, _) in chosen.items():
            if shared.is_linear:
                operators.append(math.prod(input_shape(shared.layers[0], survey.context)))  # QuantizeLinear
                operators += (shared.positions * width for width in operator_widths(transform, shared.layers))
        transforms = {
            layer.name: option.transform for shared, option in chosen.items() for layer in shared.layers
        }
        error = sum(option.noise for option in chosen.values()) / len(chosen)
        bits = 8 * storage_dtype(survey.wanted.weights).itemsize
        return Candidate(self, survey.group, error, bits, transforms, "static", operators)

    def fit(
        self, candidate: Candidate, context: Context, tensors: Mapping[str, QParams]
    ) -> dict[str, FittedLayer]:
        group, transforms = candidate.group, candidate.options
        inputs: dict[Layer, QParams | None] = {}
        for layers in group.by_input:
            known: dict[bytes, QParams | None] = {}
            for layer in layers:
                if (key := context.settings[layer.node].activations.SerializeToString()) not in known:
                    known[key] = self.input_qparams(layer, transforms[layer.name], context, tensors)
                inputs[layer] = known[key]
        readers: dict[tuple[Value, int | None], list[Layer]] = {}
        for layer in sorted(group.layers, key=lambda x: isinstance(x, Lookup)):
            axis = layer.weight.stored_channel_axis if layer.has_channel_scales else None
            readers.setdefault((layer.weight.stored, axis), []).append(layer)
        fitted = (_fit_weight(layers, transforms, inputs, context) for layers in readers.values())
        return {name: layer for some in fitted for name, layer in some.items()}

    @abstractmethod
    def input_qparams(
        self, layer: Layer, transform: InputTransform, context: Context, tensors: Mapping[str, QParams]
    ) -> QParams | None:
        """The qparams of what the layer reads. None if its range is found as the model runs."""

    def emit(self, group: Group, fitted: Mapping[str, FittedLayer], context: Context) -> None:
        emit_between_quantizers(group, fitted, context.settings.target, self.name)

    def opset(self, model: Model, settings: Settings) -> int:
        parts = [part for each in settings.everything for part in (each.activations, each.weights)]
        return 21 if any(storage_dtype(part).itemsize > 1 for part in parts) else 13

    def pin(
        self, candidate: Candidate, fitted: Mapping[str, FittedLayer], layer: Layer, override: Override
    ) -> None:
        if isinstance(layer, Lookup):
            return
        transform, wanted = fitted[layer.name].transform, override.activations
        override.weights.rounding = (
            Weights.COMPENSATED if fitted[layer.name].weight.used_gptq else Weights.NEAREST
        )
        if layer.window is None or layer.window.kernel is not None:
            return
        wanted.granularity = Activations.PER_TOKEN if transform.tokens else Activations.PER_TENSOR
        wanted.centre = transform.shift is not None
        if transform.scale is None:
            wanted.move_outliers = False
            return
        wanted.float_channels = len(transform.float_channels)
        if transform.alpha is not None:
            wanted.outlier_strength = transform.alpha

    def describe(
        self, candidate: Candidate, fitted: Mapping[str, FittedLayer], layer: Layer
    ) -> Iterable[str]:
        own = fitted[layer.name]
        if isinstance(layer, Lookup):
            return [f"{own.weight.values.dtype} table"]
        done = {
            f"{own.weight.values.dtype} weight": True,
            f"a scale for each {'sample' if isinstance(layer, Conv) else 'token'}": own.transform.tokens,
            "range found at run time": own.input is None,
            "SmoothQuant": own.transform.smooths,
            "outlier channels in float": own.transform.float_channels,
            "GPTQ": own.weight.used_gptq,
        }
        return [words for words, applies in done.items() if applies]


def searched_options(shared: SharedInput, survey: Survey, *, per_token: bool) -> list[Option] | None:
    """The SmoothQuant options. None if the input cannot be transformed, or too little is known of it."""
    profile = survey.context.observations.statistics.channels.get(shared.value.name)
    if not may_transform(shared) or profile is None or shared.rows is None:
        return None
    wanted, tied = shared.wanted.activations, [x for x in shared.layers if not x.weight.is_private]
    may_scale = all(_is_tied(layer, survey.group) for layer in tied)  # or the weight would be stored twice
    if tied:
        wanted.float_channels = 0
    options = search(
        shared.weights, profile.extremes, shared.rows, wanted, per_token=per_token, may_scale=may_scale
    )
    return [Option(transform, noise / shared.rows.signal) for transform, noise in options]


def _is_tied(layer: Layer, group: Group) -> bool:
    """Whether only lookups share its weight. They can undo a scale in the rows that they take."""
    weight = layer.weight
    others = [x for x in group.layers if x is not layer and x.weight.stored is weight.stored]
    tables = (
        isinstance(x, Lookup) and x.weight.stored_channel_axis == weight.stored_channel_axis for x in others
    )
    return bool(others) and all(tables) and layer.has_channel_scales


def may_transform(shared: SharedInput) -> bool:
    return (
        shared.is_linear and not shared.value.made_by("DequantizeLinear") and not token_scaled(shared.value)
    )


def plain_error(shared: SharedInput) -> float:
    """The local error with one scale for the whole input, as it is."""
    if shared.rows is None or (seen := shared.distribution) is None:
        return _USUAL_ERROR
    step = step_of(min(seen.low, 0), max(seen.high, 0), shared.wanted.activations)
    ones, inexact = np.ones(len(shared.rows.mean)), np.mean(shared.rows.rows != 0)
    parts = (
        step**2 * inexact * x.input_noise(ones) + x.weight_noise(ones, shared.rows.variance)
        for x in shared.weights
    )
    return float(sum(parts)) / shared.rows.signal


def _skip_reason(shared: SharedInput, context: Context) -> Reason | None:
    if (seen := shared.distribution) is not None and max(-seen.low, seen.high) >= MASK_MAGNITUDE:
        return Reason.MASK
    for layer in shared.layers:
        bias = layer.node.optional_input(2)
        has_kernel = str(layer.node.op) in context.settings.target.spec.layer_ops and len(layer.weights) == 1
        if not has_kernel or layer.weight.operand.dtype != np.float32 or (bias and layer.bias is None):
            return Reason.NO_KERNEL
        if bias is not None and not float(np.abs(bias.numpy()).max()) < MASK_MAGNITUDE:
            return Reason.MASK
    return None


def _fit_weight(
    readers: Sequence[Layer],
    transforms: Mapping[str, InputTransform],
    inputs: Mapping[Layer, QParams | None],
    context: Context,
) -> dict[str, FittedLayer]:
    """One weight for all of its readers, so that it is stored once."""
    layer, target = readers[0], context.settings.target
    transform, wanted = transforms.get(layer.name, InputTransform()), context.settings[layer.node].weights
    weight = layer.weight.numpy()
    if (scale := transform.weight_scale) is not None:
        weight = scaled_inputs(layer, weight, scale)
    is_on_left = layer in inputs and layer.input_index
    if is_on_left and storage_dtype(wanted) == np.int8 and UINT8 in target.spec.types:
        wanted.type, wanted.symmetric = UINT8, False  # kernels take no signed left operand
    saturates = target.spec.saturates and storage_dtype(wanted) == np.int8 and layer.can_saturate
    axis = layer.weight.channel_axis if layer.has_channel_scales else None
    if isinstance(layer, ConvTranspose) and layer.groups > 1 and not target.spec.float_bias:
        axis = None  # its axis holds one group's channels, which the bias's scales would not match
    qparams = weight_qparams(weight, axis, wanted, layer if saturates else None)
    for reader in () if target.spec.float_bias else readers:
        qparams = _with_room_for_bias(qparams, reader, transforms.get(reader.name), inputs.get(reader))
    qparams = target.supported(qparams)

    # Rounding that suits one layer's inputs would not suit another's.
    window = layer.window if sum(reader in inputs for reader in readers) == 1 else None
    rows = context.observations.rows(window)
    rows = None if rows is None else transform.apply(rows)
    values, used_gptq = round_weight(layer, weight, qparams, wanted, rows, saturates=saturates)
    stored = replace(QuantizedWeight.of(layer.weight, values, qparams, context.spool), used_gptq=used_gptq)
    if scale is not None and len(readers) > 1:
        stored = replace(stored, input_scale=(1 / scale).astype(np.float32))
    fitted = {x.name: FittedLayer(transforms.get(x.name, transform), inputs.get(x), stored) for x in readers}
    # The error's mean is no constant once it is multiplied by each token's scale.
    if window and wanted.correct_bias and not (transform.tokens or token_scaled(layer.input)):
        likely = context.observations.likely_rows(window, _CORRECTION_ROWS) if rows is None else None
        if likely is not None:
            rows = transform.apply(likely)
        if rows is not None:
            correction = bias_correction(layer, weight - qparams.dequantize(values), rows)
            fitted[layer.name] = replace(fitted[layer.name], bias_correction=correction)
    return fitted


def _with_room_for_bias(
    qparams: QParams, layer: Layer, transform: InputTransform | None, reading: QParams | None
) -> QParams:
    """The qparams, made coarser if the layer's bias would not fit in int32 in units of both scales."""
    if transform is None or reading is None or transform.tokens or layer.node.is_op("MatMul"):
        return qparams
    own, shift = layer.node.optional_input(layer.bias_index), shift_of_bias(layer, transform)
    bias = np.abs((0 if own is None else own.numpy()) + (0 if shift is None else shift))
    finest = (bias.max() if qparams.per_tensor else bias.ravel()) / (float(reading.scale) * _MAX_BIAS)
    return replace(qparams, scale=np.asarray(np.maximum(qparams.scale, finest), np.float32))
