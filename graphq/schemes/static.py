"""8-bit weights and activations, with one calibrated range for each input."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from graphq.algorithms.noise import step_of
from graphq.algorithms.smoothquant import MIN_ROWS, InputTransform, Option
from graphq.evaluate.disturbance import Disturbance
from graphq.layers import Conv, Layer
from graphq.numerics import QParams
from graphq.protos.recipe_pb2 import Activations
from graphq.schemes.activations import relevant_range
from graphq.schemes.base import Candidate, Context, Probe, Reason, register_scheme
from graphq.schemes.integer import IntegerScheme, may_transform, plain_error, searched_options
from graphq.schemes.ranges import after_activation, has_range, input_qparams
from graphq.schemes.survey import SharedInput, Survey, on_input


@register_scheme
class Static(IntegerScheme):
    """The dynamic mode calibrates no range, and so uses this only where the model or the recipe gives one."""

    name = "static"
    steps = {"auto": 0, "static": 0, "dynamic": 0}
    needs_ranges = True

    def input_options(self, shared: SharedInput, survey: Survey) -> Sequence[Option] | Reason:
        wanted, growing = shared.wanted.activations, survey.context.observations.statistics.growing
        if (
            wanted.granularity == Activations.PER_TOKEN
            and may_transform(shared)
            and not wanted.HasField("range")
        ):
            return []
        if not has_range(shared.value, wanted, survey.context):
            return Reason.GROWING if shared.value.name in growing else Reason.NO_RANGE
        if (
            may_transform(shared)
            and shared.rows
            and shared.rows.distinct < MIN_ROWS
            and not (wanted.HasField("granularity") or wanted.HasField("range"))
        ):
            return Reason.FEW_ROWS
        return searched_options(shared, survey, per_token=False) or [
            Option(InputTransform(), plain_error(shared))
        ]

    def candidate(self, survey: Survey, chosen: Mapping[SharedInput, Option]) -> Candidate:
        candidate = super().candidate(survey, chosen)
        in_region = not any(option.transform.smooths for option in chosen.values())
        if not all(
            isinstance(shared.layers[0], Conv) and shared.rows and shared.distribution for shared in chosen
        ):
            return replace(candidate, in_region=in_region)
        # Channels differ so much in range and in weight that only noise of the real sizes tells the error.
        noises = [noise for shared in chosen for noise in rounding_noises(shared, survey.context)]
        return replace(candidate, in_region=True, probe=Probe(noises, candidate.local_error))

    def input_qparams(
        self, layer: Layer, transform: InputTransform, context: Context, tensors: Mapping[str, QParams]
    ) -> QParams | None:
        return tensors.get(layer.input.name) or input_qparams(layer, transform, context)


def rounding_noises(shared: SharedInput, context: Context) -> list[Disturbance]:
    """Noise that imitates rounding: on the input, for it and the weights, and on each quantized result."""
    assert shared.rows is not None
    inexact = float(np.mean(shared.rows.rows != 0))
    noises = [
        on_input(shared, math.sqrt(3 * plain_error(shared) / (shared.gain * inexact)), keeps_zeros=True)
    ]
    for layer in shared.layers if context.settings.target.spec.quantize_results else ():
        result = after_activation(layer.node.output)
        if (seen := context.observations.statistics.get(result.name)) is not None and not seen.empty:
            low, high = np.clip([seen.low, seen.high], *relevant_range(result, context.settings))
            step = step_of(min(low, 0), max(high, 0), shared.wanted.activations)
            noises.append(Disturbance(result.name, step / 2, keeps_zeros=True))
    return noises
