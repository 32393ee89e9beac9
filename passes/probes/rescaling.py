"""A layer's original weight and bias, with its channels scaled as the quantizer has scaled them.

Tools divide a channel in one place and multiply it back in another, which is no error. A wrong
scale has no such counterpart, so a factor is accepted only where the graph or the bias confirms it.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from graphq.dialects import Trait, has_trait
from graphq.ir import Array, LazyTensor, Node, Tensor, Value
from graphq.layers import Conv, Layer, Lookup, layer_of, token_scaled
from graphq.passes.probes.layers import QuantizedLayer, tail_of
from graphq.passes.probes.operands import Operand, contents
from graphq.passes.probes.pairing import float_weight, likeness, weight_shape
from graphq.schemes.norm_gains import GAINS

_KEEPS_CHANNELS = (
    "AveragePool", "Cast", "DequantizeLinear", "DynamicQuantizeLinear", "GlobalAveragePool", "GlobalMaxPool",
    "LeakyRelu", "MaxPool", "QuantizeLinear", "Relu", "Sum",
)  # fmt: skip

_MIN_UNEVENNESS = 0.03
"""Rounding alone moves a channel's fitted factor by less than this, as a share."""
_MIN_WRONG_FACTOR = 1.3
_FITTING_ROUNDS = 6


@dataclass(frozen=True)
class Originals:
    weight: Tensor
    bias: Array | None
    """None if the layer's own bias must serve, because it makes up for a shifted input."""
    input_is_rescaled: bool


class Rescaling:
    """Must see the layers in running order: a convolution passes its factors on to the next."""

    def __init__(self) -> None:
        self._output_scales: dict[Node, Array] = {}
        self._tails: set[Node] = set()
        """Among these, a Mul brings integer sums to scale, and so changes no channel."""

    def originals(self, layer: QuantizedLayer, original: Node) -> Originals | None:
        self._tails.update(tail_of(layer))
        found = layer_of(original)
        if found is None or isinstance(found, Lookup) or layer.weight is None:
            return None
        bias = None
        if found.bias is not None:
            bias = found.bias[0].input(found.bias[1]).numpy().ravel() * original.attrs.get("beta", 1)
        input_scale, shifted = self._input_form(layer, found)
        factor, output_scale = np.ones((), np.float32), None
        if (input_scale is not None or isinstance(found, Conv)) and (own := layer.weight.numpy()) is not None:
            weight = float_weight(layer, found)
            if input_scale is not None:
                factor = _confirmed(_along_inputs(input_scale, layer, weight.shape), own, weight, found)
            if isinstance(found, Conv):
                output_scale = _output_scale(own, weight * factor, _own_bias(layer), bias)
        rescaled = factor.ndim > 0
        if output_scale is not None:
            self._output_scales[layer.node] = output_scale.reshape(-1, *[1] * (len(found.weight.shape) - 2))
            factor = factor * output_scale.reshape(-1, *[1] * (len(found.weight.shape) - 1))
            bias = None if bias is None else bias * output_scale
        return Originals(_scaled_weight(layer, found, factor), None if shifted else bias, rescaled)

    def result_scale(self, layer: QuantizedLayer) -> Array | None:
        """The factor by which each channel of the result is larger than in the float model."""
        node: Node | None = layer.node
        while node is not None and node not in self._output_scales:
            node = node.input(0).producer if node.is_op("Add", *_KEEPS_CHANNELS) else None
        return self._output_scales.get(node) if node else None

    def _input_form(self, layer: QuantizedLayer, found: Layer) -> tuple[Array | None, bool]:
        """By what the channels of the input have been divided, if by anything, and whether shifted."""
        if found.window is None:
            return None, False
        gain, offset = self._affine_part(found.input, found.window.channels)
        own_gain, own_offset = self._affine_part(layer.inputs[0].value, found.window.channels)
        with np.errstate(divide="ignore", invalid="ignore"):
            scale = np.nan_to_num(gain / own_gain, nan=1, posinf=0, neginf=0)
            scale[np.isnan(own_gain) & ~np.isnan(gain)] = 0
            shifted = not np.allclose(offset, own_offset * scale, rtol=1e-3, atol=1e-6, equal_nan=True)
        return None if np.allclose(scale, 1) else scale.astype(np.float32), shifted

    def _affine_part(self, value: Value, channels: int) -> tuple[Array, Array]:
        """The gain and the offset of each channel since the last operator that mixed the channels.

        They are NaN for a channel that goes round the layer.
        """
        gain, offset = np.ones(channels), np.zeros(channels)

        def vector(operand: Value | None) -> Array | None:
            array = contents(operand) if operand else None
            return array.ravel() if array is not None and array.size in (1, channels) else None

        while (node := value.producer) is not None:
            gain[_bypassed(value)] = np.nan
            first, second = vector(node.optional_input(0)), vector(node.optional_input(1))
            constant = second if first is None else first
            if node.op.name in GAINS and value is node.output:
                scale = vector(node.input(GAINS[node.op.name]))
                return gain if scale is None else gain * scale, offset
            if node in self._output_scales or node.is_op("LayerNormalization"):
                scale = self._output_scales.get(node, second)
                if node not in self._output_scales and (bias := vector(node.optional_input(2))) is not None:
                    offset = offset + gain * bias
                return gain * scale.ravel() if scale is not None and scale.size == channels else gain, offset
            if node.is_op("Mul") and constant is not None:
                gain = gain if node in self._tails else gain * constant
            elif node.is_op("Mul") and (gated := _gated(node)) is not None:
                value = gated
                continue
            elif node.is_op("Add"):
                offset = offset if constant is None else offset + gain * constant
            elif not (_keeps_channels(node) or token_scaled(value)):
                break
            value = node.input(first is not None)
        return gain, offset


def _gated(product: Node) -> Value | None:
    """What squeeze-and-excite multiplies by one number for each channel."""
    wide = [x for x in product.inputs if x and x.shape and set(x.shape[2:]) != {1}]
    return wide[0] if len(wide) == 1 and product.input(0).rank == product.input(1).rank else None


def _keeps_channels(node: Node) -> bool:
    return node.is_op(*_KEEPS_CHANNELS) or has_trait(node.op, Trait.MOVES_DATA)


def _bypassed(value: Value) -> list[int]:
    """The channels that go round the layer in float, so that its weight has zeros for them."""
    if not any(user.is_op("QuantizeLinear", "DynamicQuantizeLinear", "Div") for user in value.users):
        return []
    picks = (user for user in value.users if user.is_op("Gather") and user.attrs.get("axis") == -1)
    return [
        int(channel)
        for pick in picks
        if pick.input(1).const is not None and all(x.is_op("MatMul", "Gemm") for x in pick.output.users)
        for channel in pick.input(1).numpy().ravel()
    ]


def _along_inputs(scale: Array, layer: QuantizedLayer, shape: tuple[int, ...]) -> Array:
    if layer.op != "Conv":
        return scale[None] if layer.attrs.get("transB") else scale[:, None]
    groups = layer.attrs.get("group", 1)
    by_output = np.repeat(scale.reshape(groups, -1), shape[0] // groups, 0)
    return by_output.reshape(*by_output.shape, *[1] * (len(shape) - 2))


def _own_bias(layer: QuantizedLayer) -> Array | None:
    bias: Operand | None = layer.operands[2] if len(layer.operands) > 2 else layer.added_bias
    values = bias and bias.numpy()
    return None if values is None else values.ravel()


def _scaled_weight(layer: QuantizedLayer, found: Layer, factor: Array) -> Tensor:
    stored = found.weight.tensor
    if factor.ndim == 0 and found.weight.perm is None and layer.attrs == found.node.attrs:
        return stored
    return LazyTensor(np.float32, weight_shape(layer, found), lambda: float_weight(layer, found) * factor)


def _confirmed(factor: Array, own: Array, weight: Array, found: Layer) -> Array:
    """The factor that the graph suggests for the input's channels, if the weights bear it out."""

    def level(x: Array) -> Array:  # a convolution's outputs may have factors as well
        peaks = np.abs(x).max(tuple(range(1, x.ndim)), keepdims=True) if isinstance(found, Conv) else None
        return x if peaks is None else x / np.where(peaks > 0, peaks, 1)

    is_depthwise = isinstance(found, Conv) and found.is_depthwise
    if not is_depthwise and likeness(level(own), level(weight * factor)) < likeness(
        level(own), level(weight)
    ):
        return np.ones((), np.float32)
    return (
        factor * _input_correction(own, weight * factor)
        if isinstance(found, Conv) and found.groups == 1
        else factor
    )


def _input_correction(own: Array, weight: Array) -> Array:
    """A channel that the convolution before has rounded to nothing says little about its factor."""
    kernels = [x.reshape(*x.shape[:2], -1) for x in (own, weight)]
    overlap, energy = (np.einsum("oik,oik->oi", x, kernels[1]) for x in kernels)
    by_input = np.ones(own.shape[1], np.float32)
    for _ in range(_FITTING_ROUNDS):
        by_output = _ratio(overlap @ by_input, energy @ by_input**2)
        by_input = _ratio(by_output @ overlap, by_output**2 @ energy)
    return np.reshape(by_input / np.median(by_input), (-1, *[1] * (own.ndim - 2)))


def _ratio(overlap: Array, energy: Array) -> Array:
    """The factor of least squares, or 1 where there is nothing to fit."""
    return np.asarray(
        np.divide(overlap, energy, out=np.ones_like(energy), where=(overlap > 0) & (energy > 0))
    )


def _output_scale(own: Array, weight: Array, own_bias: Array | None, bias: Array | None) -> Array | None:
    own, weight = (x.reshape(len(x), -1) for x in (own, weight))
    scale = _ratio(np.einsum("ij,ij->i", own, weight), np.einsum("ij,ij->i", weight, weight))
    if np.quantile(np.abs(scale / np.median(scale) - 1), 0.8) < _MIN_UNEVENNESS:
        return None
    if own_bias is not None and bias is not None and own_bias.shape == bias.shape and bias.any():
        confirmed = np.median(own_bias[bias != 0] / (bias * scale)[bias != 0])
        if confirmed > 0 and not 1 / _MIN_WRONG_FACTOR < confirmed < _MIN_WRONG_FACTOR:
            scale *= confirmed
    return np.asarray(scale, np.float32)
