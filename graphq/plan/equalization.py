"""Cross-layer equalization: one scale a channel, from the convolutions that make it to its readers.

Relu, pools and additions commute with a positive scale, so the producers divide by it, the readers
multiply by it, and the graph gains no operator.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import networkx as nx
import numpy as np

from graphq.calibrate.channels import ChannelProfiles
from graphq.calibrate.layers import Layer
from graphq.ir import Array, Model, Node, Value
from graphq.plan.noise import WeightProfile, channel_scales, static_step, strengths_to_try
from graphq.plan.recipe import Settings

_HOMOGENEOUS = ("AveragePool", "GlobalAveragePool", "GlobalMaxPool", "LeakyRelu", "MaxPool", "Relu")
_LEAST_GAIN_DB = 0.3


@dataclass(frozen=True)
class ChannelGroup:
    """Layers joined by values whose channels must all be scaled alike."""

    producers: list[Layer]
    readers: list[Layer]
    quantized: list[Value]


@dataclass(frozen=True)
class Equalization:
    producers: tuple[str, ...]
    readers: tuple[str, ...]
    scale: Array


def channel_groups(model: Model, layers: Sequence[Layer]) -> list[ChannelGroup]:
    by_node = {x.node: x for x in layers if x.node.graph is model.graph and x.owns_weight}
    links: nx.Graph[Value] = nx.Graph()
    links.add_nodes_from(node.output for node, layer in by_node.items() if layer.is_conv)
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
    if node.is_op(*_HOMOGENEOUS):
        return [node.input(0)]
    if node.is_op("Flatten") and node.attrs.get("axis", 1) == 1:
        return [node.input(0)] if node.input(0).made_by("GlobalAveragePool", "GlobalMaxPool") else []
    if node.is_op("Add") and node.input(0).rank == node.input(1).rank:  # or channels would meet another axis
        return [node.input(0), node.input(1)]
    return []


def _closed(values: list[Value], layers: dict[Node, Layer]) -> ChannelGroup | None:
    """None if anything else makes or sees one of the values, since it would notice the scale."""
    group = ChannelGroup([], [], [])
    for value in values:
        if value.is_output or value.producer is None:
            return None
        if not _carried(value.producer):
            if value.producer not in layers or not layers[value.producer].is_conv:
                return None
            group.producers.append(layers[value.producer])
        for user in value.users:
            if user in layers and (layers[user].is_conv or (layers[user].is_linear and value.rank == 2)):
                group.readers.append(layers[user])
            elif value not in _carried(user) and not user.is_op("Shape"):
                return None
        if not (value.sole_user and value.sole_user.is_op("Relu")):
            group.quantized.append(value)
    same_channels = len({(len(layer.shape), layer.shape[0]) for layer in group.producers}) == 1
    return group if group.readers and same_channels else None


@np.errstate(all="ignore")
def choose_equalization(
    group: ChannelGroup, profiles: ChannelProfiles, settings: Settings
) -> Equalization | None:
    nodes = [layer.node for layer in (*group.readers, *group.producers)]
    wanted = settings.shared_by(layer.node for layer in group.readers).activations
    if any(layer.is_linear for layer in group.readers):
        wanted.ClearField("outlier_strength")  # there it is about the layer's own input form
    seen = [profiles[value.name, 1] for value in group.quantized]
    if settings.shared_by(nodes).HasField("result_range") or not all(profile.rows for profile in seen):
        return None
    readers = [(WeightProfile.of(layer), profiles[layer.input.name, 1].variance) for layer in group.readers]
    # Each reader's noise counts against its own signal, and a value reaches about half of those after it.
    signals = [float(weight.gain @ variance) or 1 for weight, variance in readers]
    peak = np.max(
        [weight.peak / np.sqrt(signal) for (weight, _), signal in zip(readers, signals, strict=True)], 0
    )
    spread = np.max([np.maximum(profile.fit_high, -profile.fit_low) for profile in seen], 0)

    def cost(strength: float | None) -> float:
        scale = channel_scales(spread, peak, strength)
        step_power = sum(static_step(x.low, x.high, scale, wanted) ** 2 for x in seen) / min(len(readers), 2)
        noise = sum(
            (step_power * weight.input_noise(scale) + weight.weight_noise(scale, variance)) / signal
            for (weight, variance), signal in zip(readers, signals, strict=True)
        )
        return float(10 * np.log10(noise)) + (0 if strength is None else _LEAST_GAIN_DB)

    best = min(strengths_to_try(wanted), key=cost)
    if best is None:
        return None
    producers, reading = (tuple(layer.name for layer in part) for part in (group.producers, group.readers))
    return Equalization(producers, reading, channel_scales(spread, peak, best))
