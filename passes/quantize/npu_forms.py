"""Operators in the forms that an NPU runs most accurately.

It gives a Gemm a bias and a scale for each channel, and a MatMul neither. It rounds a batch normalization's
factors again, and coarsely.
"""

import numpy as np

from graphq.ir import Value
from graphq.pipeline import Pipeline, register
from graphq.rewrite import FINITE, NO_OVERFLOW, NONEMPTY, ROUNDING, Builder, Rewrite, Skip, op, rule, v

_PRODUCT = op.MatMul(v.x.dtype(np.float32), v.w.constant().rank(2))


@rule(op.Add(_PRODUCT.single_use(), v.bias.constant().rank(1)), keeps=ROUNDING, assumes=NONEMPTY, opset=15)
def affine_to_gemm(b: Builder, x: Value, w: Value, bias: Value) -> Value | Skip:
    """x W + b is a Gemm over the rows of x."""
    if bias.numpy().shape != w.numpy().shape[1:]:
        return Skip("the bias is broadcast")
    return _gemm(b, x, w, bias)


@rule(_PRODUCT, keeps=ROUNDING, assumes=NONEMPTY, opset=15)
def product_to_gemm(b: Builder, x: Value, w: Value) -> Value:
    """x W is a Gemm over the rows of x."""
    return _gemm(b, x, w, None)


@rule(
    op.BatchNormalization(
        v.x.dtype(np.float32),
        v.gain.constant(),
        v.bias.constant(),
        v.mean.constant(),
        v.variance.constant(),
        epsilon=v.epsilon,
        training_mode=0,
    ),
    keeps=ROUNDING,
    assumes=FINITE & NO_OVERFLOW,
    opset=15,
)
def batch_norm_to_affine(
    b: Builder, x: Value, gain: Value, bias: Value, mean: Value, variance: Value, epsilon: float
) -> Value | Skip:
    """With stored statistics, a batch normalization is a Mul and an Add."""
    if x.rank is None:
        return Skip("the axis of the channels is not known")
    scale = gain.numpy() / np.sqrt(variance.numpy().astype(np.float64) + epsilon)
    factor, shift = (
        part.astype(np.float32).reshape(-1, *[1] * (x.rank - 2))
        for part in (scale, bias.numpy() - mean.numpy() * scale)
    )
    return b.Add(b.Mul(x, factor), shift)


@register
def prepare_for_npu() -> Pipeline:
    """Turn a MatMul with a stored matrix into a Gemm, and a batch normalization into a Mul and an Add."""
    # In a single rewrite, a product would be taken before its bias had been seen.
    stages = Rewrite(affine_to_gemm), Rewrite(product_to_gemm, batch_norm_to_affine)
    return Pipeline(stages, name="prepare-for-npu")


def _gemm(b: Builder, x: Value, w: Value, bias: Value | None) -> Value:
    assert w.const is not None
    inputs, channels = w.const.shape
    if x.rank == 2:
        return b.Gemm(x, w, bias)
    rows = b.Gemm(b.Reshape(x, [-1, inputs]), w, bias)
    sizes = [size if isinstance(size, int) else -1 for size in (x.shape or ())[:-1]]
    if x.shape is not None and sizes.count(-1) <= 1:
        return b.Reshape(rows, [*sizes, channels])
    return b.Reshape(rows, b.Concat(b.Shape(x, end=-1), np.array([channels], np.int64), axis=0))
