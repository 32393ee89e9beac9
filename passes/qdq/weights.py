"""Weights that are quantized in the graph become stored integers."""

import math
from dataclasses import replace

import numpy as np

from graphq.ir import Array, LazyTensor, Tensor, Value
from graphq.numerics import QParams
from graphq.passes.qdq.batch_norm import cancel_folded_batch_norm
from graphq.pipeline import register
from graphq.rewrite import DQ, EXACT, Builder, Q, Rewrite, Skip, op, rule, v

_FIRST_OPSET_WITH_PRECISION = 23

_OWN_WEIGHT = DQ(v.quantized.constant().single_use(), v.qparams).single_use()
"""Rearranging a weight that something else reads would store it twice."""


def stored(value: Value) -> Tensor:
    assert value.const is not None
    return value.const


def transposed_tensor(tensor: Tensor, perm: list[int]) -> Tensor:
    shape = tuple(tensor.shape[axis] for axis in perm)
    return LazyTensor(tensor.dtype, shape, lambda: tensor.numpy().transpose(perm))


def transposed_qparams(qparams: QParams, perm: list[int]) -> QParams:
    if qparams.axis is None:
        return qparams
    axis = perm.index(qparams.axis % len(perm))
    if not qparams.block_size:
        return replace(qparams, axis=axis)
    return QParams(
        qparams.scale.transpose(perm), qparams.zero_point.transpose(perm), axis, qparams.block_size
    )


@rule(Q(v.weight.constant(), v.qparams), keeps=EXACT)
def store_quantized_weight(b: Builder, weight: Value, qparams: QParams) -> Value:
    """Q(constant) is a constant."""
    floats = stored(weight)

    # Before opset 23, which says to divide in the scale's type, ONNX Runtime divides in float32.
    dtype = qparams.scale.dtype if b.opset >= _FIRST_OPSET_WITH_PRECISION else np.float32

    def quantized() -> Array:
        return qparams.quantize(floats.numpy().astype(dtype, copy=False))

    return b.constant(LazyTensor(qparams.dtype, floats.shape, quantized))


@rule(op.Transpose(_OWN_WEIGHT, perm=v.perm), keeps=EXACT)
def transpose_stored_codes(b: Builder, quantized: Value, qparams: QParams, perm: list[int]) -> Value:
    """Transpose(DQ(q)) = DQ(transposed q), with the quantization axis moved along."""
    transposed = b.constant(transposed_tensor(stored(quantized), perm), hint=quantized.name)
    return b.DQ(transposed, transposed_qparams(qparams, perm))


@rule(
    op.any_of("Reshape", "Flatten", "Squeeze", "Unsqueeze")(_OWN_WEIGHT, v._.constant().optional(), **v._),
    keeps=EXACT,
)
def reshape_stored_codes(b: Builder, quantized: Value, qparams: QParams) -> Value | Skip:
    """Reshape(DQ(q)) = DQ(reshaped q), if the quantization axis comes through whole."""
    tensor, dims = stored(quantized), b.root.output.shape
    shape = tuple(dim for dim in dims or () if isinstance(dim, int))
    if shape != dims:
        return Skip("the new shape is not known")
    if qparams.block_size:
        return Skip("the weight is quantized in blocks")
    if qparams.axis is not None:
        axis = _same_axis(tensor.shape, qparams.axis, shape)
        if axis is None:
            return Skip("the quantization axis is split or merged with another")
        qparams = replace(qparams, axis=axis)
    reshaped = LazyTensor(tensor.dtype, shape, lambda: np.reshape(tensor.numpy(), shape))
    return b.DQ(b.constant(reshaped, hint=quantized.name), qparams)


def _same_axis(before: tuple[int, ...], axis: int, after: tuple[int, ...]) -> int | None:
    """The axis of `after` that has the same size, and as many elements before it."""
    wanted = math.prod(before[:axis]), before[axis]
    return next((i for i, size in enumerate(after) if (math.prod(after[:i]), size) == wanted), None)


@register
def fold_fake_quant() -> Rewrite:
    """Store each weight that the graph quantizes as integers, behind one DequantizeLinear.

    Its qparams are kept. A Transpose or Reshape of it is folded in, unless the weight is shared.
    So is the batch norm after a layer whose weights PyTorch has already scaled by it.
    """
    rules = store_quantized_weight, transpose_stored_codes, reshape_stored_codes, cancel_folded_batch_norm
    return Rewrite(*rules, name="fold-fake-quant")
