"""Folding batch normalization into the layer before it."""

from collections.abc import Sequence

import numpy as np

from graphq.ir import Array, Value
from graphq.passes.prepare.affine import fold_affine, layer, output_channels
from graphq.pipeline import Pass, register
from graphq.rewrite import NO_OVERFLOW, ROUNDING, Builder, Pattern, Rewrite, Skip, op, rule, v
from graphq.rewrite.editing import producer


def _normalized(source: Pattern) -> Pattern:
    statistics = (v.gain.constant(), v.offset.constant(), v.mean.constant(), v.variance.constant())
    return op.BatchNormalization(source, *statistics, epsilon=v.epsilon, momentum=v._)


@rule(
    _normalized(layer("Conv", "ConvTranspose", "Gemm", "MatMul")),
    keeps=ROUNDING,
    opset=7,
    assumes=NO_OVERFLOW,
)
def fold_batch_norm_into_layer(
    b: Builder, y: Value, gain: Value, offset: Value, mean: Value, variance: Value, epsilon: float
) -> Value | Skip:
    """BatchNorm(W x + c) = (s W) x + s (c - mean) + offset, where s = gain / sqrt(variance + epsilon)."""
    return _fold(b, y, [gain, offset, mean, variance], epsilon, np.zeros(()))


@rule(
    _normalized(op.Add(layer("MatMul"), v.bias.constant().rank(1)).single_use()),
    keeps=ROUNDING,
    opset=7,
    assumes=NO_OVERFLOW,
)
def fold_batch_norm_into_biased_product(
    b: Builder,
    y: Value,
    bias: Value,
    gain: Value,
    offset: Value,
    mean: Value,
    variance: Value,
    epsilon: float,
) -> Value | Skip:
    """The same, where the layer is a MatMul and an Add."""
    if bias.shape != mean.shape:
        return Skip("the bias is not one number a channel")
    return _fold(b, y, [gain, offset, mean, variance], epsilon, bias.numpy())


def _fold(b: Builder, y: Value, statistics: Sequence[Value], epsilon: float, bias: Array) -> Value | Skip:
    node = producer(y)
    if any(result.name for result in b.root.outputs[1:]):
        return Skip("it is in training mode")
    if node.is_op("MatMul") and y.rank != 2:
        return Skip("the normalized axis is not the product's columns")
    if any(value.shape != (output_channels(node),) for value in statistics):
        return Skip("the statistics are not one number a channel")
    gain, offset, mean, variance = (value.numpy().astype(np.float64) for value in statistics)
    with np.errstate(all="ignore"):
        scale = gain / np.sqrt(variance + epsilon)
        return fold_affine(b, node, scale, offset + (bias - mean) * scale)


RULES = (fold_batch_norm_into_layer, fold_batch_norm_into_biased_product)


@register
def fold_batch_norm() -> Pass:
    """Fold each BatchNormalization into the Conv, ConvTranspose, Gemm or MatMul before it.

    A layer whose result has other readers is left alone. One that shares its weight gets a copy.
    """
    return Rewrite(*RULES, name="fold-batch-norm")
