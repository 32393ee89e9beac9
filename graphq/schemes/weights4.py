"""4-bit weights in blocks, for matrix products and embedding tables. With samples, by AWQ and GPTQ."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphq.algorithms.blocks import awq_scale, block_qparams, input_energy, relative_energy
from graphq.algorithms.gptq import Feedback
from graphq.ir import Array, Model
from graphq.layers import Layer, Linear, Lookup, Product, WeightView, find_layers
from graphq.numerics import QParams
from graphq.protos.recipe_pb2 import Override, Weights
from graphq.recipe import MIN_BLOCK, Settings
from graphq.schemes.base import Candidate, Context, Reason, register_scheme
from graphq.schemes.norm_gains import foldable_gain
from graphq.schemes.rounding import MIN_ROWS, QuantizedWeight
from graphq.schemes.survey import Survey
from graphq.schemes.weights import EightBitWeights, FittedWeights, in_floats, skip_reason

_SHRINKAGE = 0.6
"""More than at 8 bits. On text that it has not seen, that leaves a language model 0.2 dB less error."""

_MIN_AWQ_GAIN_DB = 0.75
"""For a scale that needs an operator of its own in every step of decoding."""


@register_scheme
class FourBitWeights(EightBitWeights):
    name = "weights4"
    steps = {"weights4": 0}
    needs_rows = True

    def propose(self, survey: Survey) -> Iterator[Candidate | Reason]:
        group, settings, wanted = survey.group, survey.context.settings, survey.wanted.weights
        sizes = [_block_size(layer, wanted, settings) for layer in group.weights.values()]
        if (reason := skip_reason(group, settings)) or not all(sizes):
            yield reason or Reason.NO_BLOCKS
            return

        def rounded(matrix: Array) -> Array:
            energy = np.ones(len(matrix), np.float32)
            return _qparams(matrix, energy, sizes[0], wanted, survey.context).snap(matrix)

        bits = 4 + (32 + 4) / sizes[0]
        yield Candidate(self, group, survey.weight_error(rounded), bits, options=True, timed_as=self.name)

    def fit_weight(
        self, view: WeightView, layer: Layer, readers: list[Layer], context: Context, fitted: FittedWeights
    ) -> QuantizedWeight:
        settings = context.settings
        wanted = settings.shared_by(reader.node for reader in readers).weights
        size, matrix = _block_size(layer, wanted, settings), layer.to_matrices(view.numpy())[0]
        rows = _input_rows(view, readers, context)
        is_nearest = wanted.HasField("rounding") and wanted.rounding == Weights.NEAREST
        feedback = None if rows is None or is_nearest else Feedback(rows, shrinkage=_SHRINKAGE)
        energy = scale = np.ones(len(matrix), np.float32)
        if rows is not None:
            energy = relative_energy(feedback.energy) if feedback else input_energy(rows)
            costs_time = context.decoder and not foldable_gain(layer.input, [layer.node])
            scale = awq_scale(matrix, energy, size, _MIN_AWQ_GAIN_DB if costs_time else 0)
            matrix = matrix * scale[:, None]
        qparams = in_floats(_qparams(matrix, energy / scale**2, size, wanted, context), layer, context)
        values = feedback.quantize(matrix, qparams, scale) if feedback else qparams.quantize(matrix)
        if view.channel_axis == 0:
            values, qparams = (
                values.T,
                replace(qparams, scale=qparams.scale.T, zero_point=qparams.zero_point.T),
            )
        quantized = QuantizedWeight.of(view, values, qparams, context.spool)
        return replace(
            quantized, input_scale=None if (scale == 1).all() else 1 / scale, used_gptq=feedback is not None
        )

    def describe(self, candidate: Candidate, fitted: FittedWeights, layer: Layer) -> list[str]:
        return [
            "AWQ" if x == "a scale for each input" else x for x in super().describe(candidate, fitted, layer)
        ]

    def opset(self, model: Model, settings: Settings) -> int:
        """21 brought blocks."""
        layers = find_layers(model)
        has_blocks = any(_block_size(layer, settings[layer.node].weights, settings) for layer in layers)
        return 21 if has_blocks else super().opset(model, settings)

    def pin(self, candidate: Candidate, fitted: FittedWeights, layer: Layer, override: Override) -> None:
        pass


def _qparams(matrix: Array, energy: Array, size: int, wanted: Weights, context: Context) -> QParams:
    """Zero points gain 0.7 dB and slow a step of decoding by a tenth. 8-bit layers gain more in that time."""
    target = context.settings.target
    if target.spec.symmetric_only or target.keeps_qdq:
        return block_qparams(matrix, energy, size, symmetric=target.spec.symmetric_only)
    symmetric = wanted.symmetric if wanted.HasField("symmetric") else context.decoder is not None
    return block_qparams(matrix, energy, size, symmetric=symmetric, signed=symmetric)


def _block_size(layer: Layer, wanted: Weights, settings: Settings) -> int:
    """0 if the layer's weight cannot be in blocks."""
    inputs = layer.weight.tensor.size // layer.weight.channels
    if not (isinstance(layer, Product | Lookup) and layer.has_channel_scales) or inputs < MIN_BLOCK:
        return 0
    size = (
        min(wanted.block_size, inputs & -inputs) if settings.target.spec.whole_blocks else wanted.block_size
    )
    return size if size >= MIN_BLOCK else 0


def _input_rows(view: WeightView, readers: list[Layer], context: Context) -> Array | None:
    """The input rows of every product that reads the weight. GPTQ on them would hurt any other reader."""
    alike = (x.weight.stored_channel_axis == view.stored_channel_axis for x in readers)
    if not all(alike) or not all(isinstance(x, Linear | Lookup) for x in readers):
        return None
    found = [rows for layer in readers if (rows := context.observations.rows(layer.window)) is not None]
    return np.concatenate(found) if sum(map(len, found)) >= MIN_ROWS else None
