"""The qparams of activations: from the model's own quantizers, the recipe or calibration, in that order."""

import numpy as np

from graphq.algorithms.noise import storage_dtype
from graphq.algorithms.smoothquant import InputTransform
from graphq.calibrate.distribution import Distribution
from graphq.calibrate.ranges import choose_range
from graphq.dialects.qdq import qparams_of
from graphq.ir import Node, Value
from graphq.layers import Layer, token_scaled
from graphq.numerics import QParams
from graphq.numerics.metrics import MASK_MAGNITUDE
from graphq.protos.recipe_pb2 import Activations, Type
from graphq.schemes.activations import relevant_range
from graphq.schemes.base import Context

_RANGE_ROWS = 4096


def own_qparams(value: Value) -> QParams | None:
    """The qparams of the model's own quantizer, if that gives the value and has one scale."""
    node = value.made_by("DequantizeLinear")
    return qparams if node and (qparams := qparams_of(node)) and qparams.per_tensor else None


def has_range(value: Value, wanted: Activations, context: Context) -> bool:
    tokens = token_scaled(value)
    given = own_qparams(value) or wanted.HasField("range") or (tokens and tokens.magnitudes)
    return bool(given) or _distribution(value, context) is not None


def is_mask(value: Value, context: Context) -> bool:
    """Whether calibration saw the huge numbers of an attention mask in it."""
    seen = _distribution(value, context)
    return seen is not None and max(-seen.low, seen.high) >= MASK_MAGNITUDE


def input_qparams(layer: Layer, transform: InputTransform, context: Context) -> QParams | None:
    """The qparams of what the layer reads after the transform.

    None if its range must be found as the model runs.
    """
    value, wanted = layer.input, context.settings[layer.node].activations
    if qparams := own_qparams(value):
        return qparams
    seen, tokens = _distribution(value, context), transform.tokens or token_scaled(value)
    if tokens and tokens.magnitudes:
        wanted.range.min, wanted.range.max = -1, 1
    elif transform.tokens:
        lowest = transform.smooth(context.observations.statistics.channels[value.name].extremes.low).min()
        wanted.range.min, wanted.range.max = min(lowest / transform.tokens.floor, 0), 1
    elif tokens:
        wanted.calibration = Activations.MINMAX
    elif transform.smooths:
        assert layer.window is not None
        extremes, seen = context.observations.statistics.channels[value.name].extremes, Distribution()
        for rows in (context.observations.likely_rows(layer.window, _RANGE_ROWS), np.stack(extremes[:2])):
            assert rows is not None
            seen.add(transform.smooth(rows))
    return _qparams(seen, wanted, context)


def result_qparams(value: Value, context: Context, stored: Type | None = None) -> QParams | None:
    """The qparams of a value of an integer region.

    Its readers' settings decide, as those are about what they read.
    """
    maker = result_maker(value)
    own = context.settings.shared_by([maker] if maker else [])
    wanted = context.settings.shared_by(value.users).activations
    wanted.type = stored or wanted.type
    if own.HasField("result_range"):
        wanted.range.CopyFrom(own.result_range)
    if value.made_by("HardSigmoid") and not wanted.HasField("range") and not wanted.symmetric:
        wanted.range.min, wanted.range.max = 0, 1
    return _qparams(_distribution(value, context), wanted, context, relevant_range(value, context.settings))


def result_maker(value: Value) -> Node | None:
    """The node under whose name a recipe fixes the value's range: a Relu or Clip counts as part of it."""
    if (activation := value.made_by("Relu", "Clip")) is not None:
        return activation.input(0).producer or activation
    return value.producer


def after_activation(value: Value) -> Value:
    """The result of the Relu, or the Clip around zero, for which a quantizer's saturation can stand in."""
    user = value.sole_user
    if user is None or not user.is_op("Relu", "Clip") or user.input(0) is not value:
        return value
    bounds = (user.optional_input(1), 1), (user.optional_input(2), -1)
    spans_zero = all(x is None or (x.const is not None and sign * x.numpy() <= 0) for x, sign in bounds)
    return user.output if spans_zero else value


def _distribution(value: Value, context: Context) -> Distribution | None:
    statistics = context.observations.statistics
    seen = statistics.get(value.name)
    return None if seen is None or seen.empty or value.name in statistics.growing else seen


def _qparams(
    seen: Distribution | None,
    wanted: Activations,
    context: Context,
    within: tuple[float, float] = (-np.inf, np.inf),
) -> QParams | None:
    dtype, symmetric = storage_dtype(wanted), wanted.symmetric
    if wanted.HasField("range"):
        low, high = wanted.range.min, wanted.range.max
    elif seen is None:
        return None
    else:
        method = Activations.Calibration.Name(wanted.calibration).lower()
        low, high = choose_range(seen, method, dtype=dtype, symmetric=symmetric, percentile=wanted.percentile)
        low, high = max(low, within[0]), min(high, within[1])
    return context.settings.target.supported(QParams.from_range(low, high, dtype, symmetric=symmetric))
