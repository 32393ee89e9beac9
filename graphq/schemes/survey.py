"""What is known of one group, worked out once for all the schemes that make proposals for it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from graphq.algorithms.noise import InputRows, WeightProfile
from graphq.calibrate.distribution import Distribution
from graphq.evaluate.disturbance import Disturbance
from graphq.ir import Array
from graphq.layers import Layer, Linear
from graphq.protos.recipe_pb2 import Override
from graphq.schemes.base import Context, Group, Probe

_SEARCHED_ROWS = 768
_SAMPLED_CHANNELS = 128
_ASSUMED_POSITIONS = 128
"""Along the dynamic axes of a value that no sample has shown."""

_PROBING_NOISE = 10 ** (-35 / 10)
"""The noise power, relative to a layer's result: about what quantizing adds, and small enough to add up."""


def input_shape(layer: Layer, context: Context) -> tuple[int, ...]:
    """The input's shape as observed, or else as declared, with an ordinary size for what is dynamic."""
    value, window = layer.input, layer.window
    seen = context.observations.statistics.shapes.get(value.name)
    if seen and all(seen) and value.graph.owner is None:  # a subgraph's values are seen flat
        return seen
    dims = list(value.shape or [None] * len(layer.weight.shape))
    if window is not None:
        dims[window.channel_axis] = window.channels
    free = sum(not isinstance(dim, int) for dim in dims)
    return tuple(dim if isinstance(dim, int) else round(_ASSUMED_POSITIONS ** (1 / free)) for dim in dims)


class SharedInput:
    """One input, and the layers of a group that read it."""

    def __init__(self, layers: Sequence[Layer], context: Context) -> None:
        self.layers, self.value, self._context = layers, layers[0].input, context
        self.positions = layers[0].positions(input_shape(layers[0], context))

    @property
    def wanted(self) -> Override:
        return self._context.settings.shared_by(layer.node for layer in self.layers)

    @property
    def is_linear(self) -> bool:
        return isinstance(self.layers[0], Linear)

    @property
    def distribution(self) -> Distribution | None:
        seen = self._context.observations.statistics.get(self.value.name)
        return None if seen is None or seen.empty else seen

    @cached_property
    def weights(self) -> list[WeightProfile]:
        """The weight profiles of layers that have a window."""
        channels = (layer.window.channels for layer in self.layers if layer.window)
        matrices = (layer.to_matrices(layer.weight.numpy()) for layer in self.layers)
        return list(map(WeightProfile.of, matrices, channels))

    @cached_property
    def rows(self) -> InputRows | None:
        """[rows, channels] of the input: sampled or, from stored statistics, made up."""
        window = self.layers[0].window
        if window is None or (rows := self._context.observations.likely_rows(window, _SEARCHED_ROWS)) is None:
            return None
        taps = rows.reshape(len(rows), window.channels, -1)
        with np.errstate(all="ignore"):
            found = InputRows(taps[..., taps.shape[2] // 2], np.sum([x.gain for x in self.weights], 0))
        return found if 0 < found.signal < math.inf else None

    @property
    def gain(self) -> float:
        """The relative noise of the results, for noise of power 1 in every input channel."""
        assert self.rows is not None
        return float(sum(weight.gain.sum() for weight in self.weights)) / self.rows.signal


class Survey:
    def __init__(self, group: Group, context: Context) -> None:
        self.group, self.context = group, context
        self.inputs = [SharedInput(layers, context) for layers in group.by_input]

    @property
    def wanted(self) -> Override:
        """What the recipe and the target say of the group's layers."""
        return self.context.settings.shared_by(layer.node for layer in self.group.layers)

    def weight_error(self, rounded: Callable[[Array], Array]) -> float:
        """The local error if each weight, as a matrix [inputs, channels], becomes `rounded` of it."""
        noise = signal = 0.0
        for matrix, variance, share in self._sampled_weights:
            noise += float((np.square(rounded(matrix) - matrix, dtype=np.float64) * variance).sum()) / share
            signal += float((np.square(matrix, dtype=np.float64) * variance).sum()) / share
        return noise / signal if signal else 0

    @property
    def probe(self) -> Probe:
        """White noise on the inputs where their size is known, and otherwise on the results."""
        if self.inputs and all(shared.rows and shared.gain for shared in self.inputs):
            # Uniform noise of amplitude a has the power a**2 / 3.
            amplitudes = [math.sqrt(3 * _PROBING_NOISE / shared.gain) for shared in self.inputs]
            return Probe(list(map(on_input, self.inputs, amplitudes)), _PROBING_NOISE)
        results = (next(x for x in layer.node.outputs if x.name) for layer in self.group.layers)
        amplitude = math.sqrt(3 * _PROBING_NOISE)
        return Probe([Disturbance(x.name, amplitude, relative=True) for x in results], _PROBING_NOISE)

    @cached_property
    def _sampled_weights(self) -> list[tuple[Array, Array, float]]:
        """Some channels of each, with the variance of the input that each element meets, and their share."""
        rows = {layer: shared.rows for shared in self.inputs for layer in shared.layers}
        found = []
        for stored, layer in self.group.weights.items():
            view = next(view for view in layer.weights if view.stored is stored)
            channels = np.arange(0, view.channels, -(-view.channels // _SAMPLED_CHANNELS))
            matrix = np.moveaxis(view.numpy(), view.channel_axis, 0)[channels].reshape(len(channels), -1).T
            variance = np.ones((1, 1))
            if (seen := rows.get(layer)) is not None:
                by_group = seen.variance.reshape(getattr(layer, "groups", 1), -1)
                variance = by_group[channels * len(by_group) // view.channels].T
                variance = np.repeat(variance, len(matrix) // len(variance), axis=0)
            found.append((matrix, variance, len(channels) / view.channels))
        return found


def on_input(shared: SharedInput, amplitude: float, *, keeps_zeros: bool = False) -> Disturbance:
    readers = tuple(layer.name for layer in shared.layers)
    return Disturbance(shared.value.name, amplitude, readers, keeps_zeros=keeps_zeros)
