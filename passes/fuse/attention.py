"""The one form of attention, which `scores` leads to, as the Attention operator."""

import math

import numpy as np
from onnx import TensorProto

from graphq.formats.onnx.inference.symbols import broadcast
from graphq.ir import Value
from graphq.passes.fuse.blocks import path_through
from graphq.passes.fuse.columns import width
from graphq.passes.fuse.masks import as_mask
from graphq.passes.fuse.scores import is_positive_number
from graphq.passes.fuse.sizes import FLOATS, dims, size, swap_last_axes, vector
from graphq.rewrite import (
    FINITE,
    NO_OVERFLOW,
    NO_UNKNOWN_BROADCAST,
    NONEMPTY,
    ROUNDING,
    Builder,
    Pattern,
    Skip,
    op,
    rule,
    v,
)
from graphq.rewrite.editing import producer


def _scaled(x: Pattern, name: str) -> Pattern:
    return op.any_of("Mul", "Div")(x, v._.constant(is_positive_number)).named(name).maybe()


def _factor(scaled: Value) -> float:
    node = producer(scaled)
    number = float(
        next(x for x in reversed(node.inputs) if x and x.const and x.const.size == 1).numpy().item()
    )
    return 1 / number if node.is_op("Div") else number


def _cast(x: Pattern) -> Pattern:
    return op.Cast(x, to=v._).maybe()


def _without_nan(x: Pattern) -> Pattern:
    """PyTorch's way to give a fully masked row no weight, which is also what Attention does."""
    return op.Where(op.IsNaN(v.softmax), v._.constant(lambda c: c == 0), x) | x


_Q, _K = (each.dtype(*FLOATS).rank(3, 4) for each in (v.q, v.k))
_SCALED = _scaled(op.MatMul(_scaled(_Q, "scaled_q"), _scaled(_K, "scaled_k")).named("product"), "scaled")
_CAPPED = op.Mul(op.Tanh(_SCALED), v.cap.constant(is_positive_number)) | _SCALED
_WEIGHTS = op.Softmax(_cast(op.Add(_CAPPED, v.bias).maybe()), axis=v.axis).named("softmax")


@rule(
    op.MatMul(_cast(_without_nan(_WEIGHTS)), v.values),
    keeps=ROUNDING,
    opset=23,
    assumes=FINITE & NO_OVERFLOW & NONEMPTY & NO_UNKNOWN_BROADCAST,
)
def fuse_attention(
    b: Builder,
    q: Value,
    k: Value,
    values: Value,
    product: Value,
    softmax: Value,
    axis: int,
    bias: Value | None,
    cap: Value | None,
    **scalings: Value | None,
) -> Value | Skip:
    """softmax(q kᵀ * scale + bias) v = Attention(q, k, v, bias), with or without a soft cap on the scores."""
    rank = len(dims(q))
    if not q.rank == k.rank == values.rank or axis % rank != rank - 1:
        return Skip("the operands differ in rank, or the Softmax is not over the keys")
    if path_through(softmax)[:1] != [product]:
        return Skip("something else reads the scores or the weights, or the bias enlarges them")
    if q.dtype != values.dtype or softmax.dtype not in (q.dtype, np.float32):
        return Skip("the operands differ in type, or the Softmax is in neither theirs nor float32")
    if rank == 3 and width(values) < 2:  # a width of 1 becomes unknown where the batch is expanded
        return Skip("ONNX would infer an empty result from values of three axes and an unknown width")
    softcap = cap.numpy().item() if cap else None
    scale = math.prod(_factor(x) for x in scalings.values() if x) * (softcap or 1.0)
    if not np.finfo(np.float32).tiny < scale < float(np.finfo(np.float32).max):
        return Skip("the scale does not fit a float32")
    mask = bias and as_mask(b, bias, q, k)
    q, k, values = _with_equal_batches(b, q, k, values)
    heads = 1 if rank == 3 else None
    return b.Attention(
        q,
        b.Transpose(k, perm=swap_last_axes(rank)),
        values,
        mask,
        scale=scale,
        softcap=softcap,
        softmax_precision=None if softmax.dtype == q.dtype else TensorProto.FLOAT,
        q_num_heads=heads,
        kv_num_heads=heads,
    )


def _with_equal_batches(b: Builder, *operands: Value) -> list[Value]:
    """MatMul broadcasts the batch and the heads, but Attention only one head of keys and values."""
    shapes, result = [dims(x) for x in operands], list(operands)
    rank = len(shapes[0])
    for axis in range(rank - 2):
        if axis == 1 and shapes[1][axis] == shapes[2][axis] == 1:
            continue
        sources = {shape[axis]: x for shape, x in zip(shapes, operands, strict=True) if shape[axis] != 1}
        for index, shape in enumerate(shapes):
            for dim, source in sources.items():
                if broadcast([shape[axis], dim]) != shape[axis]:
                    target = vector(b, [size(b, source, axis), *[1] * (rank - axis - 1)])
                    result[index] = b.Expand(result[index], target)
    return result
