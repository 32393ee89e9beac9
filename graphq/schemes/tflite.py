"""The ways to run a layer in LiteRT. They fit weights as the integer schemes do, and emit its operators."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphq.algorithms.smoothquant import InputTransform, Option
from graphq.dialects.tflite import DEQUANTIZE, DOMAIN, graphs_run_by, set_qparams
from graphq.ir import Model, Value
from graphq.layers import Layer, Lookup
from graphq.layers.tflite import BatchMatMul, Conv2D, FullyConnected, Gather
from graphq.numerics import QParams
from graphq.protos.recipe_pb2 import Override
from graphq.recipe import Settings
from graphq.rewrite import Builder
from graphq.schemes.base import Candidate, Context, Float, Group, Probe, Reason, register_scheme
from graphq.schemes.integer import IntegerScheme, plain_error
from graphq.schemes.qdq import FittedLayer
from graphq.schemes.ranges import has_range, is_mask
from graphq.schemes.rounding import QuantizedWeight, weight_qparams
from graphq.schemes.static import rounding_noises
from graphq.schemes.survey import SharedInput, Survey, input_shape
from graphq.schemes.weights import skip_reason

_MAX_REQUANTIZATION = 64
"""The result's steps in one step of the input times one of the weight. XNNPACK refuses 256."""


class _Lite(IntegerScheme):
    format = "tflite"

    def input_options(self, shared: SharedInput, survey: Survey) -> Sequence[Option] | Reason:
        """Rescaling an input would cost operators that LiteRT does not fuse."""
        return [Option(InputTransform(), plain_error(shared))]

    def _candidate(self, survey: Survey, error: float) -> Candidate:
        layers = (layer for shared in survey.inputs for layer in shared.layers)
        return Candidate(self, survey.group, error, 8, {layer.name: InputTransform() for layer in layers})

    def input_qparams(
        self, layer: Layer, transform: InputTransform, context: Context, tensors: Mapping[str, QParams]
    ) -> QParams | None:
        return None

    def emit(self, group: Group, fitted: Mapping[str, FittedLayer], context: Context) -> None:
        stored: dict[QuantizedWeight, Value] = {}
        for layer in group.layers:
            own, view, node = fitted[layer.name], layer.weight, layer.node
            if own.weight not in stored:
                values = node.graph.constant(own.weight.values, f"{view.stored.name}/quantized")
                stored[own.weight] = set_qparams(values, own.weight.qparams(view.channel_axis))
            b, operands = Builder(node, self.name), dict(enumerate(node.inputs))
            operands[view.index] = stored[own.weight]
            if (bias := _bias(layer, own)) is not None:
                operands[layer.bias_index] = bias
            inputs = [operands.get(index) for index in range(max(operands) + 1)]
            if isinstance(layer, Gather):
                rows = set_qparams(b.like(node, *inputs).output, own.weight.qparams(0), node.output.shape)
                result = b.node(DEQUANTIZE, rows).output
            else:
                result = (
                    b.like(node, *inputs).output if isinstance(layer, Lookup) else self._run(b, layer, inputs)
                )
            b.replace([node.output], [result])

    def _run(self, b: Builder, layer: Layer, inputs: list[Value | None]) -> Value:
        return b.like(layer.node, *inputs).output

    def opset(self, model: Model, settings: Settings) -> int:
        return 1

    def pin(
        self, candidate: Candidate, fitted: Mapping[str, FittedLayer], layer: Layer, override: Override
    ) -> None:
        super().pin(candidate, fitted, layer, override)
        override.ClearField("activations")

    def describe(
        self, candidate: Candidate, fitted: Mapping[str, FittedLayer], layer: Layer
    ) -> Iterable[str]:
        words = super().describe(candidate, fitted, layer)
        return [x for x in words if self.name == "dynamic" or x != "range found at run time"]


@register_scheme
class LiteStatic(_Lite):
    """The layer reads and gives quantized values. The emitter sees to those."""

    name = "static"
    steps = {"auto": 0, "static": 0}
    needs_ranges = True

    def propose(self, survey: Survey) -> Iterator[Candidate | Reason]:
        context, inputs = survey.context, survey.inputs
        if not survey.group.layers[0].node.graph.is_main:
            yield Reason.SUBGRAPH
            return
        for layer in (layer for shared in inputs for layer in shared.layers):
            if layer.node.optional_input(layer.bias_index) and not layer.bias:
                yield Reason.NO_KERNEL
                return
            for value in (layer.input, layer.node.output):
                if not has_range(value, survey.wanted.activations, context) or is_mask(value, context):
                    yield Reason.MASK if is_mask(value, context) else Reason.NO_RANGE
                    return
            if _is_too_coarse(layer, context):
                yield Reason.COARSE
                return
        error = float(np.mean([plain_error(shared) for shared in inputs] or [_weight_error(survey)]))
        candidate = replace(self._candidate(survey, error), timed_as="static", in_region=True)
        if inputs and all(shared.rows and shared.distribution for shared in inputs):
            noises = [noise for shared in inputs for noise in rounding_noises(shared, context)]
            candidate = replace(candidate, probe=Probe(noises, error))
        if inputs or context.settings.mode == "static":
            yield replace(candidate, extra_operators=_ends(survey, outside=Conv2D))

    def input_qparams(
        self, layer: Layer, transform: InputTransform, context: Context, tensors: Mapping[str, QParams]
    ) -> QParams | None:
        return tensors[layer.input.name]


@register_scheme
class LiteDynamic(_Lite):
    """LiteRT's dynamic range: the kernel quantizes each row of its input, and gives floats."""

    name = "dynamic"
    steps = {"auto": 0, "dynamic": 0}

    def propose(self, survey: Survey) -> Iterator[Candidate | Reason]:
        layers = [layer for shared in survey.inputs for layer in shared.layers]
        if reason := skip_reason(survey.group, survey.context.settings):
            yield reason
        elif not all(map(_has_hybrid_kernel, layers)):
            yield Reason.NO_KERNEL
        elif survey.context.samples and not _is_run(survey.group.layers[0]):
            yield Reason.SIGNATURE
        elif layers:
            # A row's own range is narrower than the calibrated one, and the result is not rounded.
            error = max(sum(map(plain_error, survey.inputs)) / len(survey.inputs) / 2, _weight_error(survey))
            yield replace(self._candidate(survey, error), timed_as="static", extra_operators=_ends(survey))

    def _run(self, b: Builder, layer: Layer, inputs: list[Value | None]) -> Value:
        if isinstance(layer, Conv2D):
            return super()._run(b, layer, inputs)
        attrs = {**layer.node.attrs, "asymmetric_quantize_inputs": True}
        return b[DOMAIN].node(layer.node.op.name, *inputs, **attrs).output


@register_scheme
class LiteWeights(_Lite):
    """The layer computes in float, and reads its weight through DEQUANTIZE."""

    name = "weights"
    steps = {"auto": 0, "static": 1, "dynamic": 1, "weights": 0}
    computes_in_integers = False

    def propose(self, survey: Survey) -> Iterator[Candidate | Reason]:
        settings = survey.context.settings
        # A device that has only integers runs the first signature. The others need not grow the file.
        if settings.mode != "static" or survey.wanted.scheme or not _is_run(survey.group.layers[0]):
            yield skip_reason(survey.group, settings) or self._candidate(survey, _weight_error(survey))

    def _run(self, b: Builder, layer: Layer, inputs: list[Value | None]) -> Value:
        inputs[layer.weight.index] = b.node(DEQUANTIZE, inputs[layer.weight.index]).output
        return super()._run(b, layer, inputs)


@register_scheme
class LiteFloat(Float):
    """The static mode is for devices that have only integers, so nothing falls back in it."""

    format = "tflite"
    steps = dict.fromkeys(("auto", "dynamic", "weights"), 3)


def _is_run(layer: Layer) -> bool:
    holder = layer.node.graph.owner
    return holder is None or layer.node.graph in graphs_run_by(holder.graph)


def _is_too_coarse(layer: Layer, context: Context) -> bool:
    seen = (context.observations.statistics.get(x.name) for x in (layer.input, layer.node.output))
    spans = [max(x.high, 0) - min(x.low, 0) for x in seen if x is not None and not x.empty]
    step = float(np.abs(layer.weight.numpy()).max()) / np.iinfo(np.int8).max
    return len(spans) == 2 and spans[0] * step > _MAX_REQUANTIZATION * spans[1] > 0


def _has_hybrid_kernel(layer: Layer) -> bool:
    """Whether a hybrid kernel is worth using. That of a depthwise convolution is slower than float's."""
    is_plain = type(layer) is Conv2D and layer.groups == 1
    return is_plain or isinstance(layer, FullyConnected | BatchMatMul)


def _weight_error(survey: Survey) -> float:
    by_channel = all(layer.has_channel_scales for layer in survey.group.layers)
    return survey.weight_error(
        lambda x: weight_qparams(x, 1 if by_channel else None, survey.wanted.weights).snap(x)
    )


def _ends(survey: Survey, outside: type[Layer] | tuple[()] = ()) -> list[float]:
    """The elements to convert before and after the layers. A region's ends are priced apart."""
    inputs = [shared for shared in survey.inputs if not isinstance(shared.layers[0], outside)]
    sizes = [math.prod(input_shape(shared.layers[0], survey.context)) for shared in inputs]
    return [
        *sizes,
        *(shared.positions * layer.weight.channels for shared in inputs for layer in shared.layers),
    ]


def _bias(layer: Layer, fitted: FittedLayer) -> Value | None:
    """Corrected and, for a kernel that gives integers, in units of both scales. None if it stays as it is."""
    correction, reading = fitted.bias_correction, fitted.input
    old = layer.node.optional_input(layer.bias_index)
    if (
        isinstance(layer, Lookup | BatchMatMul)
        or (old and not layer.bias)
        or (correction is None and not reading)
    ):
        return None
    bias = np.zeros(layer.weight.channels) + (0 if old is None else old.numpy())
    bias += 0 if correction is None else correction
    name = f"{layer.name}/bias"
    if reading is None:
        return layer.node.graph.constant(bias.astype(np.float32), name)
    scale, dtype = (
        np.asarray(reading.scale * fitted.weight.scale.numpy()),
        np.int32 if reading.dtype == np.int8 else np.int64,
    )
    qparams = QParams(scale, np.zeros(scale.shape, dtype), 0 if scale.ndim else None)
    return set_qparams(layer.node.graph.constant(qparams.quantize(bias), name), qparams)
