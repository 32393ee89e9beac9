"""The batch norm that PyTorch's quantization-aware training leaves after a layer.

It quantizes the weights times k = gain / sqrt(variance + epsilon), as they will be deployed, then
divides the result by k so that the batch norm can still run.
"""

import numpy as np

from graphq.ir import Array, Value
from graphq.rewrite import DQ, ROUNDING, Builder, Skip, op, rule, v

_LAYER = op.any_of("Conv", "Gemm")(v._, DQ(v._, v._), v.bias.constant().optional(), **v._)
_UNSCALED = op.Div(_LAYER.single_use().named("y"), v.divisor.constant()).single_use()

_CANCELLING = 1e-6
"""How far from 1 float32 can leave k / k, when each is computed in its own way."""


@rule(
    op.BatchNormalization(
        _UNSCALED | op.Add(_UNSCALED, v.shift.constant()).single_use(),
        *v.statistics.constant(),
        epsilon=v.epsilon,
        momentum=v._,
    ),
    keeps=ROUNDING,
)
def cancel_folded_batch_norm(
    b: Builder,
    y: Value,
    bias: Value | None,
    divisor: Value,
    shift: Value | None,
    statistics: list[Value],
    epsilon: float,
) -> Value | Skip:
    """BatchNorm((W x + bias) / k + shift) = W x + bias + k (shift - mean) + offset, if it scales by k."""
    layer = y.producer
    assert layer is not None
    if len(b.root.outputs) > 1 or layer.attrs.get("beta", 1) != 1:
        return Skip("the batch norm is in training mode, or the layer scales its bias")
    gain, offset, mean, variance = (value.numpy().astype(np.float64) for value in statistics)
    factor = gain / np.sqrt(variance + epsilon)
    divisors, shifts = _by_channel(divisor, y), 0 if shift is None else _by_channel(shift, y)
    if divisors is None or shifts is None:
        return Skip("the divisor or the shift varies along another axis than the channels")
    if not (divisors.all() and np.allclose(factor, divisors, rtol=_CANCELLING, atol=0)):
        return Skip(
            "the batch norm does not undo the division, so folding it would change the weight's qparams"
        )
    folded = (0 if bias is None else bias.numpy()) + factor * (shifts - mean) + offset
    return b.like(layer, layer.input(0), layer.input(1), folded.astype(divisor.numpy().dtype)).output


def _by_channel(constant: Value, y: Value) -> Array | None:
    """The constant as a vector, if it broadcasts along axis 1 of `y` alone."""
    array = constant.numpy()
    if y.rank is None or array.ndim > y.rank:
        return None
    shape = (1,) * (y.rank - array.ndim) + array.shape
    return array.ravel() if shape[1] == array.size else None
