"""Quantizers and clamps that change no value."""

import numpy as np

from graphq.ir import Array, Value
from graphq.numerics import QParams, integer_range
from graphq.passes.qdq.clamps import clamp, clamp_limits
from graphq.pipeline import register
from graphq.rewrite import DQ, EXACT, Builder, Q, Rewrite, Skip, rule, v
from graphq.rewrite.editing import producer


def _by_entry(qparams: QParams) -> QParams:
    """The same qparams, for a vector that has one element for each scale."""
    return QParams(qparams.scale.ravel(), qparams.zero_point.ravel(), axis=0)


def _ends(qparams: QParams) -> list[Array]:
    return [np.full(qparams.scale.size, end) for end in integer_range(qparams.dtype)]


def _contains(outer: QParams, inner: QParams) -> bool:
    """Whether the outer qparams represent every value of the inner ones, and a float holds it unchanged."""
    if not (outer.per_tensor and inner.per_tensor and outer.round_trips and outer.scale == inner.scale):
        return False
    return bool(outer.bounds[0] <= inner.bounds[0] and inner.bounds[1] <= outer.bounds[1])


@rule(Q(DQ(v.quantized, v.old), v.new), keeps=EXACT)
def drop_requantize(b: Builder, quantized: Value, old: QParams, new: QParams) -> Value | Skip:
    """Q(DQ(q)) = q, if both have the same qparams."""
    if old != new:
        return Skip("the qparams differ")
    if not old.round_trips:
        return Skip("the float type cannot hold every level")
    return quantized


@rule(Q(DQ(Q(v.x, v.first), v.first), v.second), keeps=EXACT)
def drop_wider_quantizer(b: Builder, x: Value, first: QParams, second: QParams) -> Value | Skip:
    """Q(DQ(Q(x))) = Q(x), if the first quantizer has the second's scale and at least its range."""
    if not _contains(first, second):
        return Skip("the first quantizer rounds differently, or cuts off values that the second keeps")
    return b.Q(x, second)


@rule(Q(clamp(v.x).single_use().named("clamped"), v.qparams), keeps=EXACT)
def absorb_clamp(b: Builder, x: Value, clamped: Value, qparams: QParams) -> Value | Skip:
    """Q(Clip(x)) = Q(x), if the quantizer saturates at or inside both limits. Relu is a Clip."""
    if not (qparams.scale > 0).all():
        return Skip("a scale is not positive")
    for limit, end in zip(clamp_limits(producer(clamped)), _ends(qparams), strict=True):
        with np.errstate(over="ignore"):
            limits = np.full(end.shape, limit).astype(qparams.scale.dtype)
        if (_by_entry(qparams).round(limits) != end).any():
            return Skip(f"the quantized range reaches beyond the limit {limit:g}")
    return b.Q(x, qparams)


@rule(clamp(DQ(v._, v.qparams).named("x")), keeps=EXACT)
def drop_idle_clamp(b: Builder, x: Value, qparams: QParams) -> Value | Skip:
    """Clip(DQ(q)) = DQ(q), if the whole quantized range lies within the limits. Relu is a Clip."""
    low, high = clamp_limits(b.root)
    with np.errstate(over="ignore"):
        reached = np.concatenate([_by_entry(qparams).dequantize(end) for end in _ends(qparams)])
    if not low <= float(reached.min()) <= float(reached.max()) <= high:
        return Skip("the quantized range reaches beyond the limits")
    return x


@register
def remove_requantize() -> Rewrite:
    """Remove quantizers that change no value, and each Relu or Clip whose work a quantizer does.

    A pair that rounds to another step, or cuts off part of the range, is not redundant and stays.
    """
    rules = drop_requantize, drop_wider_quantizer, absorb_clamp, drop_idle_clamp
    return Rewrite(*rules, name="remove-requantize")
