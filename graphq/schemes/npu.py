"""8-bit weights with 8- or 16-bit activations, for an NPU that runs every operator in integers.

These schemes quantize the layer. `plan/npu.py` gives the operators that follow it the same width.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import ClassVar

import numpy as np

from graphq.algorithms.noise import storage_dtype
from graphq.algorithms.smoothquant import InputTransform, Option
from graphq.ir import Model, Node, Value
from graphq.layers import Layer
from graphq.numerics import QParams
from graphq.protos.recipe_pb2 import UINT16, Activations, Override, Type
from graphq.recipe import Settings
from graphq.schemes.base import Candidate, Context, Group, Reason, register_scheme
from graphq.schemes.integer import IntegerScheme
from graphq.schemes.qdq import FittedLayer
from graphq.schemes.ranges import has_range, own_qparams, result_maker, result_qparams
from graphq.schemes.rounding import weight_qparams
from graphq.schemes.survey import SharedInput, Survey

OPSET = 21
"""The first whose quantizers take 16 bits."""

_8_BIT_ERROR = 10 ** (-36 / 10)
"""Only a unit: the error of a layer and its operators is measured, with noise of the real sizes."""

_16_BIT_ERROR = _8_BIT_ERROR / 256**2
_16_BIT_HEADROOM = 1.25


class NpuScheme(IntegerScheme):
    """A candidate's options are the local error of its weights alone."""

    needs_ranges = for_npu = True
    is_wide: ClassVar[bool]

    def activation_type(self, wanted: Activations) -> Type:
        return UINT16 if self.is_wide else wanted.type

    def propose(self, survey: Survey) -> Iterator[Candidate | Reason]:
        settings, wanted = survey.context.settings, survey.wanted
        if not self.is_wide and storage_dtype(wanted.activations).itemsize > 1:
            yield Reason.RECIPE
            return
        if not settings.target.is_npu or any(x.node.graph.owner is not None for x in survey.group.layers):
            yield Reason.NO_KERNEL
            return
        kernels = _with_kernels(survey.group, settings)
        for proposal in super().propose(Survey(kernels, survey.context)):
            if isinstance(proposal, Reason):
                yield proposal
                return
        weight_error = survey.weight_error(lambda x: weight_qparams(x, 1, wanted.weights).snap(x))
        error = weight_error + (_16_BIT_ERROR if self.is_wide else _8_BIT_ERROR)
        yield Candidate(self, survey.group, error, 8, weight_error, "static", in_region=True)

    def input_options(self, shared: SharedInput, survey: Survey) -> Sequence[Option] | Reason:
        """The plain input is the only option. A transform's operators would have to be quantized in turn."""
        if has_range(shared.value, shared.wanted.activations, survey.context):
            return [Option(InputTransform(), 0)]
        is_growing = shared.value.name in survey.context.observations.statistics.growing
        return Reason.GROWING if is_growing else Reason.NO_RANGE

    def fit(
        self, candidate: Candidate, context: Context, tensors: Mapping[str, QParams]
    ) -> dict[str, FittedLayer]:
        group = _with_kernels(candidate.group, context.settings)
        transforms = {layer.name: InputTransform() for layer in group.layers}
        return super().fit(replace(candidate, group=group, options=transforms), context, tensors)

    def input_qparams(
        self, layer: Layer, transform: InputTransform, context: Context, tensors: Mapping[str, QParams]
    ) -> QParams | None:
        stored = self.activation_type(context.settings[layer.node].activations)
        given = tensors.get(layer.input.name) or own_qparams(layer.input)
        if given is not None and given.dtype == storage_dtype(Activations(type=stored)):
            return given
        return calibrated_qparams(layer.input, stored, context)

    def emit(self, group: Group, fitted: Mapping[str, FittedLayer], context: Context) -> None:
        super().emit(_with_kernels(group, context.settings), fitted, context)

    def opset(self, model: Model, settings: Settings) -> int:
        return OPSET

    def pin(
        self, candidate: Candidate, fitted: Mapping[str, FittedLayer], layer: Layer, override: Override
    ) -> None:
        if layer.name in fitted:
            super().pin(candidate, fitted, layer, override)
            override.ClearField("activations")

    def describe(
        self, candidate: Candidate, fitted: Mapping[str, FittedLayer], layer: Layer
    ) -> Iterable[str]:
        weight = super().describe(candidate, fitted, layer) if layer.name in fitted else ["one scale"]
        return [*weight, f"{16 if self.is_wide else 8}-bit activations"]


@register_scheme
class A8W8(NpuScheme):
    name, steps, is_wide = "a8w8", {"static": 0}, False


@register_scheme
class A16W8(NpuScheme):
    name, steps, is_wide = "a16w8", {"static": 1}, True


def calibrated_qparams(value: Value, stored: Type, context: Context) -> QParams | None:
    """The value's qparams.

    With 16 bits, clipping what no sample showed costs far more than a coarser step.
    """
    qparams = result_qparams(value, context, stored)
    wanted = context.settings.shared_by(filter(None, [*value.users, result_maker(value)]))
    is_fixed = wanted.activations.HasField("range") or wanted.HasField("result_range")
    if qparams is None or stored != UINT16 or is_fixed or value.made_by("Clip", "Softmax"):
        return qparams
    return replace(qparams, scale=np.asarray(qparams.scale * _16_BIT_HEADROOM))


def is_plain_operator(node: Node, settings: Settings) -> bool:
    """Whether a weight of the node, such as a Gather's table, is quantized like any constant operand."""
    return str(node.op) in settings.target.spec.quantized_ops


def _with_kernels(group: Group, settings: Settings) -> Group:
    return Group(tuple(x for x in group.layers if not is_plain_operator(x.node, settings)))
