"""4-bit weights in blocks, for matrix products and embedding tables. With samples, by AWQ and GPTQ."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphq.algorithms.blocks import awq_scale, block_qparams, input_energy
from graphq.algorithms.gptq import gptq
from graphq.ir import Array, Model
from graphq.layers import Layer, Linear, Lookup, Product, WeightView, find_layers
from graphq.protos.recipe_pb2 import Override, Weights
from graphq.recipe import MIN_BLOCK, Settings
from graphq.schemes.base import Candidate, Context, Reason, register_scheme
from graphq.schemes.rounding import MIN_ROWS, QuantizedWeight
from graphq.schemes.survey import Survey
from graphq.schemes.weights import EightBitWeights, FittedWeights, in_floats, skip_reason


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
            return block_qparams(matrix, np.ones(len(matrix), np.float32), sizes[0]).snap(matrix)

        bits = 4 + (32 + 4) / sizes[0]
        yield Candidate(self, group, survey.weight_error(rounded), bits, options=True, timed_as=self.name)

    def fit_weight(
        self, view: WeightView, layer: Layer, readers: list[Layer], context: Context, fitted: FittedWeights
    ) -> QuantizedWeight:
        settings = context.settings
        wanted = settings.shared_by(reader.node for reader in readers).weights
        size, matrix = _block_size(layer, wanted, settings), layer.to_matrices(view.numpy())[0]
        rows = _input_rows(view, readers, context)
        energy = scale = np.ones(len(matrix), np.float32)
        if rows is not None:
            energy = input_energy(rows)
            scale = awq_scale(matrix, energy, size)
            matrix, rows = matrix * scale[:, None], rows / scale
        qparams = block_qparams(
            matrix, energy / scale**2, size, symmetric=settings.target.spec.symmetric_only
        )
        qparams = in_floats(qparams, layer, context)
        if wanted.HasField("rounding") and wanted.rounding == Weights.NEAREST:
            rows = None
        values = qparams.quantize(matrix) if rows is None else gptq(matrix, rows, qparams)
        if view.channel_axis == 0:
            values, qparams = (
                values.T,
                replace(qparams, scale=qparams.scale.T, zero_point=qparams.zero_point.T),
            )
        quantized = QuantizedWeight.of(view, values, qparams, context.spool)
        return replace(
            quantized, input_scale=None if (scale == 1).all() else 1 / scale, used_gptq=rows is not None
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
    """Of every product that reads the weight. Rounding that is fitted to them would harm any other layer."""
    alike = (x.weight.stored_channel_axis == view.stored_channel_axis for x in readers)
    if not all(alike) or not all(isinstance(x, Linear | Lookup) for x in readers):
        return None
    found = [rows for layer in readers if (rows := context.observations.rows(layer.window)) is not None]
    return np.concatenate(found) if sum(map(len, found)) >= MIN_ROWS else None
