"""8-bit layers whose input's range is found as the model runs, by default for each token."""

import math
from collections.abc import Mapping, Sequence

from graphq.algorithms.smoothquant import InputTransform, Option, TokenScale
from graphq.layers import Conv, Layer
from graphq.numerics import QParams
from graphq.protos.recipe_pb2 import Activations
from graphq.schemes.base import Context, Reason, register_scheme
from graphq.schemes.integer import IntegerScheme, may_transform, plain_error, searched_options
from graphq.schemes.ranges import has_range, input_qparams, own_qparams
from graphq.schemes.survey import SharedInput, Survey

_MIN_PRODUCTS = 512
"""For each element that a convolution reads or writes. With fewer, scaling them costs what integers save."""


@register_scheme
class Dynamic(IntegerScheme):
    """One range for the whole tensor makes a sample depend on its batch, so only a recipe chooses that."""

    name = "dynamic"
    steps = {"auto": 0, "static": 0, "dynamic": 0}

    def input_options(self, shared: SharedInput, survey: Survey) -> Sequence[Option] | Reason:
        wanted, context = shared.wanted, survey.context
        if own_qparams(shared.value) or wanted.activations.HasField("range"):
            return []
        if not shared.is_linear:
            # Only a check can tell whether one range suits all of a convolution's channels.
            is_chosen = (
                context.settings.mode == "dynamic" and context.samples and all(map(_gains, shared.layers))
            )
            is_possible = isinstance(shared.layers[0], Conv) and not context.settings.target.keeps_qdq
            option = Option(InputTransform(tokens=TokenScale()), plain_error(shared))
            return [option] if is_possible and (is_chosen or wanted.scheme) else []
        activations = wanted.activations
        per_tensor = activations.HasField("granularity") and activations.granularity == Activations.PER_TENSOR
        if per_tensor or not may_transform(shared):
            is_needless = has_range(shared.value, activations, context) and not wanted.scheme
            if is_needless or context.settings.target.keeps_qdq:
                return []
            return [Option(InputTransform(), plain_error(shared))]
        options = searched_options(shared, survey, per_token=True) or []
        if shared.value.name in context.observations.statistics.growing:  # no fixed floor or centre would fit
            options = [x for x in options if x.transform.tokens == TokenScale() and x.transform.shift is None]
        return options or [Option(InputTransform(tokens=TokenScale()), plain_error(shared))]

    def input_qparams(
        self, layer: Layer, transform: InputTransform, context: Context, tensors: Mapping[str, QParams]
    ) -> QParams | None:
        return input_qparams(layer, transform, context) if transform.tokens else None


def _gains(layer: Layer) -> bool:
    outputs, inputs, *_ = layer.weight.shape
    moved = inputs * math.prod(layer.node.attrs.get("strides", ())) + outputs
    return bool(layer.node.attrs.get("group", 1) == 1 and layer.weight.tensor.size >= _MIN_PRODUCTS * moved)
