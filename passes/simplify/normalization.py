"""LayerNormalization and RMSNormalization, from the arithmetic that older opsets need for them.

The bare normalization is fused first, with a gain of one. The gain and the bias then fold into it.
"""

import numpy as np

from graphq.dialects.onnx import integers
from graphq.ir import Value
from graphq.rewrite import ROUNDING, Builder, Pattern, Skip, op, rule, v
from graphq.rewrite.editing import producer

_X = v.x.dtype(np.float32, np.float16)
"""The fused operators take their statistics in float32, which would cost float64 its precision."""


def _mean(x: Pattern, name: str) -> Pattern:
    return op.ReduceMean(x, v._.constant().optional(), axes=v._).named(name)


def _divided_by_rms(first: Pattern, again: Pattern) -> Pattern:
    square = op.Pow(again, 2.0) | op.Mul(again, again)
    return op.Div(first, op.Sqrt(op.Add(_mean(square, "power"), v.epsilon.constant().rank(0))).single_use())


def _trailing_axes(mean: Value) -> int:
    """How many axes the mean is taken over, or 0 unless they are the last ones."""
    axes, rank = integers(producer(mean), "axes") or [], mean.rank
    is_trailing = rank and sorted(axis % rank for axis in axes) == list(range(rank - len(axes), rank))
    return len(axes) if is_trailing else 0


def _fuse(b: Builder, name: str, x: Value, epsilon: Value, *means: Value) -> Value | Skip:
    shape = x.shape or ()
    reduced = {_trailing_axes(mean) for mean in means}
    if len(reduced) > 1 or not (count := reduced.pop()):
        return Skip("the means are not known to be over the last axes")
    sizes = [dim for dim in shape[-count:] if isinstance(dim, int) and dim > 0]
    if len(sizes) < count:
        return Skip("the gain needs fixed sizes")
    gain = b.constant(np.ones(sizes, x.dtype), hint=f"{b.root.label}/gain")
    return b.node(name, x, gain, axis=-count, epsilon=float(epsilon.numpy())).output


_CENTRED = op.Sub(_X, _mean(v.x, "mean"))


@rule(_divided_by_rms(_CENTRED, _CENTRED), keeps=ROUNDING, opset=17)
def fuse_layer_normalization(b: Builder, x: Value, mean: Value, power: Value, epsilon: Value) -> Value | Skip:
    """With d = x - mean(x), d / sqrt(mean(d^2) + epsilon) = LayerNormalization(x)."""
    return _fuse(b, "LayerNormalization", x, epsilon, mean, power)


@rule(_divided_by_rms(_X, v.x), keeps=ROUNDING, opset=23)
def fuse_rms_normalization(b: Builder, x: Value, power: Value, epsilon: Value) -> Value | Skip:
    """x / sqrt(mean(x^2) + epsilon) = RMSNormalization(x)."""
    return _fuse(b, "RMSNormalization", x, epsilon, power)


def _normalized(*names: str) -> Pattern:
    operands = v._, v.gain.constant(), v.bias.constant().optional()
    return op.any_of(*names)(*operands, **v._).single_use().named("y")


def _fits(constant: Value, gain: Value, y: Value) -> bool:
    """Whether the constant broadcasts to the gain, apart from leading ones that the result also has."""
    shape, wanted = constant.shape or (), gain.shape or ()
    aligned = zip(reversed(shape), (*reversed(wanted), *[1] * len(shape)), strict=False)
    return len(shape) <= (y.rank or len(wanted)) and all(dim in (1, size) for dim, size in aligned)


def _fold(b: Builder, y: Value, gain: Value, bias: Value | None, constant: Value) -> Value | Skip:
    node = producer(y)
    if any(map(b.graph.is_used, node.outputs[1:])):
        return Skip("the statistics are read too")
    if not _fits(constant, gain, y) or (bias and bias.shape != gain.shape):
        return Skip("the constant or the bias does not have the gain's shape")
    with np.errstate(all="ignore"):
        if b.root.is_op("Mul"):
            parts = [value.numpy() * constant.numpy() for value in (gain, bias) if value]
        else:
            parts = [gain.numpy(), constant.numpy() + (bias.numpy() if bias else np.zeros_like(gain.numpy()))]
    if not all(np.isfinite(part).all() for part in parts):
        return Skip("the gain or the bias would not be finite")
    return b.like(node, node.input(0), *(part.reshape(gain.numpy().shape) for part in parts)).output


@rule(
    op.Mul(_normalized("LayerNormalization", "RMSNormalization"), v.factor.constant()),
    keeps=ROUNDING,
    opset=17,
)
def fold_scale_into_normalization(
    b: Builder, y: Value, gain: Value, bias: Value | None, factor: Value
) -> Value | Skip:
    """(n g + c) s = n (g s) + c s."""
    return _fold(b, y, gain, bias, factor)


@rule(op.Add(_normalized("LayerNormalization"), v.term.constant()), keeps=ROUNDING, opset=17)
def fold_bias_into_normalization(
    b: Builder, y: Value, gain: Value, bias: Value | None, term: Value
) -> Value | Skip:
    """(n g + c) + d = n g + (c + d)."""
    return _fold(b, y, gain, bias, term)


RULES = (
    fuse_layer_normalization,
    fuse_rms_normalization,
    fold_scale_into_normalization,
    fold_bias_into_normalization,
)
