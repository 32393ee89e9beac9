"""Cross-layer equalization: one scale a channel, from the convolutions that make it to its readers.

Relu, pools and additions commute with a positive scale, so the producers divide by it, the readers
multiply by it, and the graph gains no operator.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import networkx as nx
import numpy as np

from graphq.algorithms.noise import WeightProfile, alphas_to_try, channel_scales, static_step
from graphq.calibrate.collection import observe
from graphq.calibrate.observations import Observations
from graphq.calibrate.watch import Watch
from graphq.dialects import standard_name, tflite
from graphq.evaluate.split import spread_over
from graphq.ir import Array, Model, Node, Value
from graphq.layers import Conv, Layer, Linear, Window
from graphq.layers.editing import edit_weight, refreshed, scaled_inputs
from graphq.recipe import Settings
from graphq.rewrite import Builder
from graphq.rewrite.editing import set_operand
from graphq.runtime import Feed

_HOMOGENEOUS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LeakyRelu", "MaxPool", "Relu")
_MIN_GAIN_DB = 0.3
_NAME = "equalize-channels"

_MIN_SAMPLES, _MAX_SAMPLES, _ENOUGH_ELEMENTS = 8, 128, 1_000_000
"""Ranges are calibrated afterwards, so these need only show the channels' proportions."""

_ROWS = 1024


@dataclass(frozen=True)
class ChannelGroup:
    """Layers joined by values whose channels must all be scaled alike."""

    producers: list[Layer]
    readers: list[Layer]
    quantized: list[Value]

    @property
    def channels(self) -> int:
        return self.producers[0].weight.channels


def equalize(
    model: Model, layers: Sequence[Layer], samples: Sequence[Feed], settings: Settings, **options: Any
) -> list[str]:
    """Edit the model where the samples show that it pays, and name the layers whose input has changed."""
    if not (groups := _channel_groups(model, layers)):
        return []
    elements = sum(array.size for array in samples[0].values())
    samples = spread_over(samples, min(max(_ENOUGH_ELEMENTS // max(elements, 1), _MIN_SAMPLES), _MAX_SAMPLES))
    axis = -1 if model.format == "tflite" else 1
    watch = Watch(
        channels={value.name: (axis, group.channels) for group in groups for value in group.quantized},
        windows=list(dict.fromkeys(_pixels(layer) for group in groups for layer in group.readers)),
        rows_per_sample=_ROWS / len(samples),
    )
    seen = observe(model, samples, watch, description="Equalizing channels", **options)
    scales = [(group, scale) for group in groups if (scale := _scale(group, seen, settings)) is not None]
    for group, scale in scales:
        for layer in group.producers:
            _divide_results(refreshed(layer), scale.astype(np.float32))
        for layer in group.readers:
            _multiply_inputs(refreshed(layer), scale)
    return [layer.name for group, _ in scales for layer in group.readers]


def _pixels(layer: Layer) -> Window:
    assert layer.window is not None
    ones = layer.window.kernel and (1,) * len(layer.window.kernel)
    return layer.window._replace(kernel=ones, dilations=ones or ())


def _divide_results(layer: Layer, scale: Array) -> None:
    by_channel = scale.reshape(-1, *[1] * (len(layer.weight.shape) - 1 - layer.weight.channel_axis))
    edit_weight(layer, lambda weight: weight / by_channel, _NAME)
    if (bias := layer.node.optional_input(2)) is not None:
        b = Builder(layer.node, _NAME)
        set_operand(b, layer.node, 2, b.constant(bias.numpy() / scale, hint=f"{layer.name}/bias"))


def _multiply_inputs(layer: Layer, scale: Array) -> None:
    edit_weight(layer, lambda weight: scaled_inputs(layer, weight, scale), _NAME)


def _channel_groups(model: Model, layers: Sequence[Layer]) -> list[ChannelGroup]:
    def is_plain(layer: Layer) -> bool:
        has_own_bias = layer.bias or layer.node.optional_input(2) is None
        return bool(has_own_bias) and layer.weight.is_private and layer.weight.operand.dtype == np.float32

    by_node = {x.node: x for x in layers if x.node.graph is model.graph and is_plain(x)}
    links: nx.Graph[Value] = nx.Graph()
    links.add_nodes_from(node.output for node, layer in by_node.items() if isinstance(layer, Conv))
    for node in model.graph.nodes:
        links.add_edges_from((value, node.output) for value in _carried(node))
    position = {value: index for index, value in enumerate(links)}
    groups = (
        _closed(sorted(values, key=position.__getitem__), by_node)
        for values in nx.connected_components(links)
    )
    return [group for group in groups if group is not None]


def _carried(node: Node) -> list[Value]:
    """The operands whose channels pass through the node, and any scale with them."""
    if node.op.domain == tflite.DOMAIN:
        return _carried_channels_last(node)
    if node.is_op(*_HOMOGENEOUS):
        return [node.input(0)]
    if node.is_op("Flatten") and node.attrs.get("axis", 1) == 1:
        return [node.input(0)] if node.input(0).made_by("GlobalAveragePool", "GlobalMaxPool") else []
    if node.is_op("Mul"):  # by a gate, as in squeeze-and-excite
        gated = [x for x in node.inputs if x and not x.made_by("HardSigmoid", "Sigmoid")]
        return gated if len(gated) == 1 and gated[0].rank == node.output.rank and gated[0].producer else []
    if node.is_op("Add") and node.input(0).rank == node.input(1).rank:  # or channels would meet another axis
        return [node.input(0), node.input(1)]
    return []


def _carried_channels_last(node: Node) -> list[Value]:
    name, operands = node.op.name, node.dependencies
    if not node.outputs or not operands or (operands[0].shape or ())[-1:] != (node.output.shape or ())[-1:]:
        return []
    if name == "MEAN" and operands[1].const is not None and (rank := operands[0].rank):
        return operands[:1] if rank - 1 not in operands[1].numpy().ravel() % rank else []
    if name == "ADD":
        return operands if operands[0].rank == operands[1].rank else []
    return operands[:1] if name in ("PAD", "RESHAPE") or standard_name(node.op) in _HOMOGENEOUS else []


def _closed(values: list[Value], layers: dict[Node, Layer]) -> ChannelGroup | None:
    """The channel group of these values.

    None if anything else makes or sees one of the values, since it would notice the scale.
    """
    group = ChannelGroup([], [], [])
    for value in values:
        if value.is_output or not value.producer or tflite.activation(value.producer) not in ("NONE", "RELU"):
            return None
        if not _carried(value.producer):
            if value.producer not in layers or not isinstance(layers[value.producer], Conv):
                return None
            group.producers.append(layers[value.producer])
        for user in value.users:
            if user in layers and isinstance(layers[user], (Conv, Linear) if value.rank == 2 else Conv):
                group.readers.append(layers[user])
            elif value not in _carried(user) and not user.is_op("Shape"):
                return None
        if not (value.sole_user and value.sole_user.is_op("Relu")):
            group.quantized.append(value)
    same_channels = len({(len(layer.weight.shape), layer.weight.channels) for layer in group.producers}) == 1
    return group if group.readers and same_channels else None


@np.errstate(all="ignore")
def _scale(group: ChannelGroup, observations: Observations, settings: Settings) -> Array | None:
    # A matrix product's own settings are about the transform of its input, unless they fix its range.
    wanted = settings.shared_by(x.node for x in group.readers if isinstance(x, Conv)).activations
    fixed = settings.shared_by(x.node for x in (*group.readers, *group.producers)).HasField("result_range")
    fixed |= settings.shared_by(x.node for x in group.readers).activations.HasField("range")
    seen = [observations.statistics.channels[value.name].extremes for value in group.quantized]
    rows = [x for layer in group.readers if (x := observations.rows(_pixels(layer))) is not None]
    if fixed or not all(extremes.rows for extremes in seen) or len(rows) < len(group.readers):
        return None
    weights = (WeightProfile.of(x.to_matrices(x.weight.numpy()), group.channels) for x in group.readers)
    readers = [(weight, x.var(0, np.float64)) for weight, x in zip(weights, rows, strict=True)]
    # Each reader's noise counts against its own signal, and a value reaches about half of those after it.
    signals = [float(weight.gain @ variance) or 1 for weight, variance in readers]
    peak = np.max(
        [weight.peak / np.sqrt(signal) for (weight, _), signal in zip(readers, signals, strict=True)], 0
    )
    spread = np.max([np.maximum(profile.fit_high, -profile.fit_low) for profile in seen], 0)

    def cost(alpha: float | None) -> float:
        scale = channel_scales(spread, peak, alpha)
        step_power = sum(static_step(x.low, x.high, scale, wanted) ** 2 for x in seen) / min(len(readers), 2)
        noise = sum(
            (step_power * weight.input_noise(scale) + weight.weight_noise(scale, variance)) / signal
            for (weight, variance), signal in zip(readers, signals, strict=True)
        )
        return float(10 * np.log10(noise)) + (0 if alpha is None else _MIN_GAIN_DB)

    best = min(alphas_to_try(wanted), key=cost)
    return None if best is None else channel_scales(spread, peak, best)
