"""Constant scales and biases, folded into one another and into the layer before them.

A scale is never folded into the layer after it: that would take apart the activations that runtimes
recognize by their constants, such as GELU's last factor of a half.
"""

import numpy as np

from graphq.ir import Array, Node, Value
from graphq.passes.prepare.affine import FLOATS, fold_affine, layer, output_channels
from graphq.rewrite import NO_OVERFLOW, ROUNDING, Builder, Skip, op, rule, v
from graphq.rewrite.editing import producer
from graphq.rewrite.guards import only_reader

_SCALED = op.any_of("Mul", "Div")
_MAX_CANCELLATION = 1024


def _per_channel(constant: Value, node: Node) -> Array | None:
    """The constant as one number for each of a layer's output channels, if that is how it broadcasts."""
    if node.is_op("MatMul"):
        return _along(constant, output_channels(node), rank=node.output.rank or 1, trailing=0)
    rank = node.input(1).rank or 0  # the others have as many axes as their weight, and the channels second
    return _along(constant, output_channels(node), rank, trailing=rank - 2)


def _along(constant: Value, channels: int, rank: int, trailing: int) -> Array | None:
    array = constant.numpy()
    along_channels = array.ndim > trailing and array.size == array.shape[-1 - trailing] == channels
    if array.ndim > rank or not (along_channels or array.size == 1):
        return None
    return np.broadcast_to(array.astype(np.float64).ravel(), channels)


def _fold_scale(b: Builder, node: Node, factor: Value, bias: Array | None = None) -> Value | Skip:
    scale = _per_channel(factor, node)
    if scale is None:
        return Skip("the factor is not one number a channel")
    if only_reader(node.input(1)) is not node:
        return Skip("the weight is shared, and a copy would make the file larger")
    with np.errstate(all="ignore"):
        scale = 1 / scale if b.root.is_op("Div") else scale
        if not _is_moderate(scale):
            return Skip("the factor could overflow a weight")
        return fold_affine(b, node, scale, None if bias is None else bias * scale)


def _is_moderate(scale: Array) -> bool:
    """A mask's -3e38 is a factor too, and belongs in no weight."""
    return bool((np.abs(scale) < 1e12).all())


@rule(
    _SCALED(layer("Conv", "ConvTranspose", "Gemm", "MatMul"), v.factor.constant()),
    keeps=ROUNDING,
    opset=7,
    assumes=NO_OVERFLOW,
)
def fold_scale_into_layer(b: Builder, y: Value, factor: Value) -> Value | Skip:
    """(W x + c) s = (s W) x + s c."""
    return _fold_scale(b, producer(y), factor)


@rule(
    _SCALED(op.Add(layer("MatMul"), v.bias.constant()).single_use(), v.factor.constant()),
    keeps=ROUNDING,
    opset=7,
    assumes=NO_OVERFLOW,
)
def fold_scale_into_biased_product(b: Builder, y: Value, bias: Value, factor: Value) -> Value | Skip:
    """The same, where the layer is a MatMul and an Add."""
    shift = _per_channel(bias, producer(y))
    if shift is None:
        return Skip("the bias is not one number a channel")
    return _fold_scale(b, producer(y), factor, shift)


@rule(
    op.any_of("Add", "Sub")(layer("Conv", "ConvTranspose", "Gemm"), v.term.constant()),
    keeps=ROUNDING,
    opset=7,
)
def fold_bias_into_layer(b: Builder, y: Value, term: Value) -> Value | Skip:
    """(W x + c) + d = W x + (c + d)."""
    shift = _per_channel(term, producer(y))
    if shift is None:
        return Skip("the term is not one number a channel")
    return fold_affine(b, producer(y), None, -shift if b.root.is_op("Sub") else shift)


_BATCH_NORM = op.BatchNormalization(
    v._, v.gain.constant().dtype(*FLOATS).rank(1), v.offset.constant(), v._, v._, epsilon=v._, momentum=v._
)


@rule(
    op.any_of("Mul", "Add")(_BATCH_NORM.single_use().named("y"), v.term.constant()), keeps=ROUNDING, opset=7
)
def fold_constant_into_batch_norm(
    b: Builder, y: Value, gain: Value, offset: Value, term: Value
) -> Value | Skip:
    """(n g + c) s = n (g s) + c s, and (n g + c) + d = n g + (c + d)."""
    node, rank = producer(y), y.rank or 0
    given = _along(term, gain.numpy().size, rank, trailing=rank - 2) if rank >= 2 else None
    if given is None or len(node.outputs) > 1:
        return Skip("the constant is not one number a channel, or the statistics are being trained")
    if gain.dtype != term.dtype:
        return Skip("the gain has another precision than the constant")
    scale, shift = (given, 0) if b.root.is_op("Mul") else (1, given)
    with np.errstate(all="ignore"):
        parts = [
            np.asarray(part, gain.dtype) for part in (gain.numpy() * scale, offset.numpy() * scale + shift)
        ]
    if not (np.isfinite(parts).all() and _is_moderate(np.asarray(scale))):
        return Skip("the gain or the offset could overflow")
    return b.like(node, node.input(0), *parts, *node.inputs[3:]).output


@rule(
    _SCALED(_SCALED(v.x, v.first.constant().dtype(*FLOATS)).single_use().named("inner"), v.second.constant()),
    keeps=ROUNDING,
    opset=7,
)
def merge_scales(b: Builder, x: Value, inner: Value, first: Value, second: Value) -> Value | Skip:
    """(x s) t = x (s t), and likewise with divisions."""
    if _would_grow(first, second):
        return Skip("together the constants would be larger than apart")
    with np.errstate(all="ignore"):
        s, t = (
            value.numpy().astype(np.float64) ** (-1 if node.is_op("Div") else 1)
            for value, node in ((first, producer(inner)), (second, b.root))
        )
        merged = np.asarray(s * t, first.dtype)
    underflows = (np.abs(merged) < np.finfo(merged.dtype).tiny) & (s != 0) & (t != 0)
    if underflows.any() or not (np.isfinite(merged).all() and _is_moderate(s) and _is_moderate(t)):
        return Skip("a product could overflow or underflow")
    return b.Mul(x, merged)


@rule(
    op.Add(op.Add(v.x, v.first.constant().dtype(*FLOATS)).single_use(), v.second.constant()),
    keeps=ROUNDING,
    opset=7,
)
def merge_biases(b: Builder, x: Value, first: Value, second: Value) -> Value | Skip:
    """(x + c) + d = x + (c + d)."""
    if _would_grow(first, second):
        return Skip("together the constants would be larger than apart")
    with np.errstate(all="ignore"):
        merged = np.asarray(first.numpy() + second.numpy())
    if not np.isfinite(merged).all():
        return Skip("the sum is not finite")
    if np.abs(first.numpy()).max(initial=0) / _MAX_CANCELLATION > np.abs(merged).max(initial=0):
        return Skip("the terms cancel, which is a known way of rounding x")
    return b.Add(x, merged)


def _would_grow(first: Value, second: Value) -> bool:
    a, b = first.numpy(), second.numpy()
    return np.broadcast(a, b).size > max(a.size, b.size)


RULES = (
    fold_scale_into_layer,
    fold_scale_into_biased_product,
    fold_bias_into_layer,
    fold_constant_into_batch_norm,
    merge_scales,
    merge_biases,
)
