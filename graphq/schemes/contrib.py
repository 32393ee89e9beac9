"""ONNX Runtime's own integer kernel for a whole layer, which finds its ranges as the model runs."""

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import numpy as np

from graphq.algorithms.noise import storage_dtype
from graphq.layers import Layer, WeightView
from graphq.numerics import QParams
from graphq.rewrite import Builder
from graphq.schemes.base import Candidate, Context, Group, Reason, Scheme, register_scheme
from graphq.schemes.rounding import QuantizedWeight, round_weight, weight_qparams
from graphq.schemes.survey import Survey
from graphq.schemes.weights import skip_reason

_INPUT_ERROR = 10 ** (-38 / 10)
"""The assumed error of an input and a state that get one 8-bit range each."""

_Fitted: TypeAlias = Mapping[str, list[QuantizedWeight]]
"""Each layer's weights, by its name."""


@register_scheme
class Contrib(Scheme):
    name = "contrib"
    steps = {"auto": 0, "static": 0, "dynamic": 0}
    computes_in_integers = True

    def propose(self, survey: Survey) -> Iterator[Candidate | str]:
        group, settings, wanted = survey.group, survey.context.settings, survey.wanted.weights
        views = [view for layer in group.layers for view in layer.weights]
        fits = storage_dtype(wanted) == np.int8 and wanted.symmetric and len(views) == len(group.weights)
        if not all(layer.has_contrib_kernel for layer in group.layers):
            yield from [Reason.NO_KERNEL] if survey.wanted.scheme else []
        elif not (fits and settings.target.has_contrib and all(x.operand.dtype == np.float32 for x in views)):
            yield Reason.NO_KERNEL
        elif reason := skip_reason(group, settings):
            yield reason
        else:
            error = survey.weight_error(lambda matrix: weight_qparams(matrix, 1, wanted).snap(matrix))
            yield Candidate(self, group, error + _INPUT_ERROR, bits=8, timed_as=self.name)

    def fit(self, candidate: Candidate, context: Context, tensors: Mapping[str, QParams]) -> _Fitted:
        return {x.name: [_fit(x, view, context) for view in x.weights] for x in candidate.group.layers}

    def emit(self, group: Group, fitted: _Fitted, context: Context) -> None:
        for layer in group.layers:
            b, pairs = Builder(layer.node, self.name), zip(layer.weights, fitted[layer.name], strict=True)
            weights = [(view.as_operand(x.values.numpy()), x.qparams(view.channel_axis)) for view, x in pairs]
            kernel = layer.contrib_kernel(b, weights)
            b.replace(layer.node.outputs, kernel.outputs)

    def describe(self, candidate: Candidate, fitted: _Fitted, layer: Layer) -> Iterable[str]:
        return ["int8 weight", "range found at run time"]


def _fit(layer: Layer, view: WeightView, context: Context) -> QuantizedWeight:
    weight, wanted, target = view.numpy(), context.settings[layer.node].weights, context.settings.target
    saturates = target.spec.saturates
    qparams = target.supported(
        weight_qparams(weight, view.channel_axis, wanted, layer if saturates else None)
    )
    values, _ = round_weight(layer, weight, qparams, wanted, rows=None, saturates=saturates)
    return QuantizedWeight.of(view, values, qparams, context.spool)
