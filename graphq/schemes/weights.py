"""8-bit weights, for layers that compute in float."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from graphq.algorithms.input_scales import input_scale
from graphq.algorithms.noise import storage_dtype
from graphq.ir import Array, Model
from graphq.layers import Conv, Layer, Linear, Lookup, Product, WeightView, find_layers, layer_of
from graphq.layers.editing import add_to_bias
from graphq.numerics import QParams
from graphq.protos.recipe_pb2 import Override, Recipe
from graphq.recipe import Settings
from graphq.schemes.base import Candidate, Context, Group, Reason, Scheme, register_scheme
from graphq.schemes.rounding import QuantizedWeight, bias_correction, round_weight, weight_qparams
from graphq.schemes.stored import StoredWeight
from graphq.schemes.survey import Survey, input_shape

_MIN_SIZE = 16
_FEW_ROWS = 8
"""With more, a kernel for quantized weights is slower than one for quantized activations too."""

_SMALL_WEIGHT, _SMALL_RESULT = 1 << 16, 1 << 13
"""Where it costs next to nothing, a product reads the integers itself, so that other tools see them."""

_KERNEL_ERROR = 10 ** (-46 / 10)
"""MatMulNBits rounds its input to 8 bits, in blocks."""


@dataclass(frozen=True)
class FittedWeights:
    in_kernel: bool
    """Whether matrix products keep the weight quantized as they run."""
    weights: dict[str, QuantizedWeight] = field(default_factory=dict)
    """By the name of the stored weight."""
    bias_corrections: dict[str, Array] = field(default_factory=dict)
    """By the name of the layer."""


@register_scheme
class EightBitWeights(Scheme):
    """A candidate's option is whether matrix products keep the weight quantized as they run."""

    name = "weights"
    steps = {"auto": 0, "static": 1, "dynamic": 1, "weights": 0, "weights4": 1}

    def propose(self, survey: Survey) -> Iterator[Candidate | Reason]:
        group, settings, wanted = survey.group, survey.context.settings, survey.wanted.weights
        if reason := skip_reason(group, settings):
            yield reason
            return

        def rounded(matrix: Array) -> Array:
            factors = _input_scale(group.layers[0].weight, matrix.T, group.layers[0])
            scale = np.float32(1) if factors is None else factors[:, None]
            return weight_qparams(matrix / scale, 1, wanted).snap(matrix / scale) * scale

        error = survey.weight_error(rounded)
        folded = Candidate(self, group, error, 8 * storage_dtype(wanted).itemsize, options=False)
        in_kernel = replace(folded, local_error=error + _KERNEL_ERROR, options=True, timed_as=self.name)
        if not any(shared.is_linear for shared in survey.inputs):
            yield folded
        elif wanted.HasField("fold_at_load"):
            yield folded if wanted.fold_at_load else in_kernel
        elif settings.recipe.mode in (Recipe.WEIGHTS, Recipe.WEIGHTS4):
            yield in_kernel
        else:
            yield folded
            is_timed = settings.recipe.mode == Recipe.AUTO and not settings.target.spec.HasField("speeds")
            has_few_rows = all(
                shared.distribution and shared.positions <= _FEW_ROWS for shared in survey.inputs
            )
            if is_timed and (has_few_rows or survey.context.decoder):
                yield in_kernel

    def fit(self, candidate: Candidate, context: Context, tensors: Mapping[str, QParams]) -> FittedWeights:
        fitted = FittedWeights(candidate.options)
        for stored, layer in candidate.group.weights.items():
            view = next(view for view in layer.weights if view.stored is stored)
            readers = [x for x in candidate.group.layers if any(y.stored is stored for y in x.weights)]
            fitted.weights[stored.name] = self.fit_weight(view, layer, readers, context, fitted)
        return fitted

    def fit_weight(
        self, view: WeightView, layer: Layer, readers: list[Layer], context: Context, fitted: FittedWeights
    ) -> QuantizedWeight:
        """`layer` is the one among the weight's `readers` that sees it as `view`."""
        wanted = context.settings.shared_by(reader.node for reader in readers).weights
        weight = view.numpy()
        factors = _input_scale(view, weight.T if view.channel_axis else weight, layer)
        weight = weight if factors is None else weight / np.expand_dims(factors, view.channel_axis)
        qparams = in_floats(weight_qparams(weight, view.channel_axis, wanted), layer, context)
        is_alone = sum(not isinstance(reader, Lookup) for reader in readers) == 1
        rows = (
            context.observations.rows(layer.window)
            if is_alone and qparams.scale.dtype == np.float32
            else None
        )
        rows = rows if rows is None or factors is None else rows * factors
        values, used_gptq = round_weight(layer, weight, qparams, wanted, rows)
        takes_bias = layer.bias or (isinstance(layer, Conv) and layer.node.optional_input(2) is None)
        is_plain = view.operand.dtype == np.float32 and not {"alpha", "beta"} & layer.node.attrs.keys()
        if rows is not None and wanted.correct_bias and takes_bias and is_plain:
            fitted.bias_corrections[layer.name] = bias_correction(
                layer, weight - qparams.dequantize(values), rows
            )
        quantized = QuantizedWeight.of(view, values, qparams, context.spool)
        return replace(quantized, input_scale=factors, used_gptq=used_gptq)

    def emit(self, group: Group, fitted: FittedWeights, context: Context) -> None:
        target = context.settings.target
        for layer in (x for x in group.layers if x.name in fitted.bias_corrections):
            add_to_bias(layer, fitted.bias_corrections[layer.name], self.name)
        for original in group.weights:
            weight = fitted.weights[original.name]
            axis = weight.channel_axis
            readers = [
                x
                for x in group.layers
                if x.weight.stored is original and x.weight.stored_channel_axis == axis
            ]
            products = [
                x for x in readers if isinstance(x, Linear) and fitted.in_kernel and not target.keeps_qdq
            ]
            # ONNX Runtime fails to load a subgraph that dequantizes an outer weight, but not its transpose.
            if products and axis != all(layer.node.graph is original.graph for layer in products):
                weight = weight.transposed()
            stored = StoredWeight(original, weight, target, self.name)
            for layer in readers:
                if layer in products:
                    stored.replace_product(layer)
                elif isinstance(layer, Lookup):
                    stored.replace_lookup(layer.node)
                elif (
                    not target.keeps_qdq and _scales_result(layer, context) and stored.can_scale_result(layer)
                ):
                    stored.scale_result(layer)
            is_tiny = weight.values.size <= _SMALL_RESULT // 8 and all(type(x) is Product for x in readers)
            stored.replace_whole(axis, at_load=not is_tiny)
            stored.sweep()

    def opset(self, model: Model, settings: Settings) -> int:
        """19 brought float16 scales, and 21 wider integers."""
        if any(storage_dtype(each.weights).itemsize > 1 for each in settings.everything):
            return 21
        return 19 if any(layer.weight.operand.dtype == np.float16 for layer in find_layers(model)) else 13

    def pin(self, candidate: Candidate, fitted: FittedWeights, layer: Layer, override: Override) -> None:
        if isinstance(layer, Linear):
            override.weights.fold_at_load = not fitted.in_kernel

    def describe(self, candidate: Candidate, fitted: FittedWeights, layer: Layer) -> Iterable[str]:
        weight = fitted.weights[layer.weight.stored.name]
        if isinstance(layer, Lookup):
            return [f"{weight.values.dtype} table"]
        done = {
            f"{weight.values.dtype} weight": True,
            "a scale for each input": weight.input_scale is not None,
            "GPTQ": weight.used_gptq,
        }
        return [words for words, applies in done.items() if applies]


def skip_reason(group: Group, settings: Settings) -> Reason | None:
    """Why the group's weights cannot be replaced by smaller ones."""
    nodes = {layer.node for layer in group.layers}
    for stored in group.weights:
        if stored.is_output:
            return Reason.OUTPUT
        near = [x for user in stored.users for x in (user, *(user.output.users if user.outputs else ()))]
        others = filter(None, (layer_of(node) for node in near if node not in nodes))
        if any(view.stored is stored for layer in others for view in layer.weights):
            return Reason.SHARED
    views = [view for layer in group.layers for view in layer.weights]
    if group.size < _MIN_SIZE or all(view.channels == view.tensor.size for view in views):
        return Reason.SMALL
    return None


def in_floats(qparams: QParams, layer: Layer, context: Context) -> QParams:
    """The qparams with scales that the target can apply, in float16 if the layer computes in it."""
    floats = np.float16 if layer.weight.operand.dtype == np.float16 else np.float32
    scale = context.settings.target.supported(qparams).scale.astype(floats)
    size = np.maximum(np.abs(scale), np.finfo(floats).smallest_subnormal)
    return replace(qparams, scale=np.asarray(np.copysign(size, scale)))


def _input_scale(view: WeightView, by_channel: Array, layer: Layer) -> Array | None:
    """A factor for each input of a matrix. In float16 it might not fit."""
    if len(view.shape) != 2 or view.operand.dtype == np.float16:
        return None
    return input_scale(by_channel, is_table=isinstance(layer, Lookup))


def _scales_result(layer: Layer, context: Context) -> bool:
    """A convolution's fast layouts need a weight that folds into a constant before the runtime fuses it."""
    if isinstance(layer, Linear) and layer.weight.tensor.size <= _SMALL_WEIGHT:
        results = layer.positions(input_shape(layer, context)) * layer.weight.channels
        return (
            layer.input.rank == 2 and layer.weight.operand.dtype == np.float32
        ) or results <= _SMALL_RESULT
    return isinstance(layer, Conv)
