"""Layers in the one form that integer kernels take: float32, no factors, and a vector for a bias."""

from typing import Any

import numpy as np
import onnx

from graphq.dialects.onnx import integers
from graphq.ir import Value
from graphq.layers import layer_of
from graphq.pipeline import register
from graphq.rewrite import NONEMPTY, ROUNDING, Builder, Rewrite, Skip, op, rule, v


@rule(
    op.Gemm(
        v.x.dtype(np.float32),
        v.w,
        v.c.optional(),
        alpha=v.alpha,
        beta=v.beta,
        transA=v.flip,
        transB=v.transB,
    ),
    keeps=ROUNDING,
    opset=11,
)
def normalize_gemm(
    b: Builder, x: Value, w: Value, c: Value | None, alpha: float, beta: float, flip: int, transB: int
) -> Value | Skip:
    """alpha A'B + beta C = A'(alpha B) + (beta C), and a C that is no stored vector is added after."""
    if (layer := layer_of(b.root)) is None or layer.weight.index != 1:
        return Skip("the Gemm's right operand is no stored weight")
    width = layer.weight.shape[0 if transB else 1]
    is_vector = c is not None and c.const is not None and c.const.shape == (width,)
    if alpha == 1 and not flip and (c is None or (is_vector and beta == 1)):
        return Skip("the Gemm is in normal form")
    operands = (
        b.Transpose(x, perm=[1, 0]) if flip else x,
        w if alpha == 1 else layer.weight.numpy() * np.float32(alpha),
    )
    if c is None or beta == 0:
        return b.Gemm(*operands, transB=transB or None)
    if c.const is not None and c.const.size in (1, *c.const.shape[-1:]):
        bias = np.broadcast_to(c.numpy().ravel() * np.float32(beta), width)
        return b.Gemm(*operands, bias, transB=transB or None)
    return b.Add(b.Gemm(*operands, transB=transB or None), c if beta == 1 else b.Mul(c, beta))


@rule(op.any_of("Conv", "Gemm", "MatMul")(*v.operands, **v.attrs).dtype(np.float16), keeps=ROUNDING)
def widen_half_layer(b: Builder, operands: list[Value | None], attrs: dict[str, Any]) -> Value | Skip:
    """A float16 layer computes in float32, between casts. Its weight stays stored as float16."""
    if layer_of(b.root) is None:
        return Skip("the node has no stored weight")

    def widened(index: int, value: Value | None) -> Value | None:
        if value is not None and value.const is not None and index == 2:
            return b.constant(value.numpy().astype(np.float32))
        return value and b.Cast(value, to=onnx.TensorProto.FLOAT)

    layer = b.like(b.root, *(widened(*pair) for pair in enumerate(operands)))
    return b.Cast(layer.output, to=onnx.TensorProto.FLOAT16)


@rule(op.ReduceMean(v.x.dtype(np.float32), *v._, keepdims=1, **v._), keeps=ROUNDING, assumes=NONEMPTY)
def pool_globally(b: Builder, x: Value) -> Value | Skip:
    """The mean over all axes but the first two is a GlobalAveragePool, which has an integer kernel."""
    axes, rank = integers(b.root, "axes"), x.rank or 0
    if rank < 4 or axes is None or sorted(axis % rank for axis in axes) != list(range(2, rank)):
        return Skip("the mean is not over an image's positions")
    return b.GlobalAveragePool(x)


@register
def normalize_layers() -> Rewrite:
    """Put layers in the form that integer kernels take: float32, no factors, and a vector for a bias."""
    return Rewrite(widen_half_layer, normalize_gemm, pool_globally, name="normalize-layers")
