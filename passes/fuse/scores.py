"""Normalizing attention's scores to `softmax(q kᵀ * scale + bias)`, however the model spells them."""

import math

import numpy as np

from graphq.dialects.onnx import integers
from graphq.ir import Array, Value
from graphq.passes.fuse.blocks import is_score, path_through
from graphq.passes.fuse.sizes import FLOATS, dims
from graphq.rewrite import (
    EXACT,
    FINITE,
    NO_OVERFLOW,
    ROUNDING,
    Builder,
    Pattern,
    Skip,
    op,
    rule,
    v,
    within,
)
from graphq.rewrite.editing import producer

_HUGE = 1e30
"""Adding a score to a float32 of this size leaves it as it is."""
_LARGE = 1e4
"""A score this far below the others gets a weight of zero."""

SCORES = v.s.dtype(*FLOATS).where(is_score)
MODERATE = FINITE & NO_OVERFLOW & within(-10, 10)


def is_positive_number(array: Array) -> bool:
    return array.size == 1 and bool(0 < array.item() < math.inf)


def _is_huge(array: Array) -> Array:
    return array.astype(np.float64) <= -_HUGE


def _filled(kept: Pattern, fill: Pattern) -> Pattern:
    return op.Where(v.condition, kept, fill) | op.Where(v.condition, fill, kept)


def _add_fill(b: Builder, where: Value, s: Value, bias: Value | None, fill: Value | Array) -> Value:
    condition, *choices = producer(where).inputs
    kept = bias or np.zeros((), s.dtype)
    return b.Add(s, b.Where(condition, *(fill if x and x.const else kept for x in choices)))


@rule(
    _filled(op.Add(SCORES, v.bias).maybe(), v.fill.constant(_is_huge)),
    keeps=ROUNDING,
    opset=23,
    assumes=within(-10, 10),
)
def add_mask(b: Builder, s: Value, bias: Value | None, condition: Value, fill: Value) -> Value:
    """where(keep, s + bias, -huge) = s + where(keep, bias, -huge)."""
    return _add_fill(b, b.root.output, s, bias, fill)


_LARGE_FILL = v._.constant(lambda fill: fill <= -_LARGE).dtype(np.float32)


@rule(
    op.Softmax(_filled(SCORES, _LARGE_FILL.named("fill")), axis=v.axis),
    keeps=ROUNDING,
    opset=23,
    assumes=MODERATE,
)
def add_mask_before_softmax(b: Builder, s: Value, condition: Value, fill: Value, axis: int) -> Value | Skip:
    """Right before the Softmax, a large fill acts like a huge one, in fully masked rows too."""
    path = path_through(s)
    if any(x.made_by("Add", "Sub", "Where") for x in path[: path.index(s) + 1]) or fill.numpy().size > 1:
        return Skip("the fill may compete with another mask")
    huge = np.full_like(fill.numpy(), min(fill.numpy().item(), -_HUGE))
    return b.Softmax(_add_fill(b, b.root.input(0), s, None, huge), axis=axis)


@rule(
    op.any_of("Max", "Clip")(op.Add(SCORES, v.bias), v.floor.constant(_is_huge)),
    keeps=ROUNDING,
    opset=23,
    assumes=within(-10, 10),
)
def clamp_bias(b: Builder, s: Value, bias: Value, floor: Value) -> Value:
    """max(s + bias, -huge) = s + max(bias, -huge)."""
    return b.Add(s, b.Max(bias, floor))


@rule(op.Sub(SCORES, v.bias), keeps=EXACT, opset=23)
def add_negated_bias(b: Builder, s: Value, bias: Value) -> Value:
    """s - bias = s + (-bias)."""
    return b.Add(s, b.Neg(bias))


@rule(op.Add(op.Add(SCORES, v.first), v.second), keeps=ROUNDING, opset=23, assumes=MODERATE)
def add_biases_first(b: Builder, s: Value, first: Value, second: Value) -> Value:
    """(s + a) + c = s + (a + c)."""
    return b.Add(s, b.Add(first, second))


@rule(op.Div(SCORES, v.divisor), keeps=ROUNDING, opset=23, assumes=MODERATE)
def multiply_by_reciprocal(b: Builder, s: Value, divisor: Value) -> Value:
    """s / c = s (1 / c)."""
    if divisor.const is None:
        return b.Mul(s, b.Reciprocal(divisor))
    with np.errstate(all="ignore"):
        return b.Mul(s, np.asarray(1 / divisor.numpy()))


@rule(
    op.Mul(op.Add(SCORES, v.bias), v.scale.constant(is_positive_number)),
    keeps=ROUNDING,
    opset=23,
    assumes=MODERATE,
)
def scale_before_bias(b: Builder, s: Value, bias: Value, scale: Value) -> Value:
    """(s + bias) c = s c + bias c."""
    return b.Add(b.Mul(s, scale), b.Mul(bias, scale))


@rule(op.Mul(op.MatMul(v.q, v.k).where(is_score), v.scale), keeps=ROUNDING, opset=23, assumes=MODERATE)
def scale_queries(b: Builder, q: Value, k: Value, scale: Value) -> Value | Skip:
    """(q k) c = (q c) k, for a scale that no attribute can hold, such as one for each head."""
    if scale.const is not None and is_positive_number(scale.numpy()):
        return Skip("the scale can be an attribute")
    if scale.rank is None or dims(scale)[-1:] not in ((), (1,)):
        return Skip("the scale may differ from key to key")
    return b.MatMul(b.Mul(q, scale), k)


@rule(
    op.Softmax(op.Sub(v.x.dtype(*FLOATS), op.ReduceMax(v.x, v._.constant()).named("top")), axis=v.axis),
    keeps=ROUNDING,
    opset=23,
    assumes=FINITE & NO_OVERFLOW,
)
def drop_shift_by_maximum(b: Builder, x: Value, top: Value, axis: int) -> Value | Skip:
    """softmax(x - max(x)) = softmax(x)."""
    if not x.rank or [each % x.rank for each in integers(producer(top), "axes") or ()] != [axis % x.rank]:
        return Skip("the maximum is over other axes")
    return b.Softmax(x, axis=axis)


RULES = (
    drop_shift_by_maximum,
    add_mask,
    add_mask_before_softmax,
    clamp_bias,
    add_negated_bias,
    add_biases_first,
    multiply_by_reciprocal,
    scale_before_bias,
    scale_queries,
)
