"""Sizes and layouts that the fusions share."""

from collections.abc import Sequence
from functools import reduce

import numpy as np

from graphq.formats.onnx.inference import shape_of
from graphq.formats.onnx.inference.symbols import Expression
from graphq.ir import Dim, Shape, Value
from graphq.rewrite import Builder, Pattern, op, v

FLOATS = np.float32, np.float16
"""The fused operators keep their scale in float32, which would cost float64 its precision."""

SWAP_HEADS = [0, 2, 1, 3]
"""Between [batch, sequence, heads, width] and [batch, heads, sequence, width]."""

_MAX_STEPS_BACK = 32


def reshaped(x: Pattern) -> Pattern:
    return op.Reshape(x, v._, allowzero=v._)


def dims(value: Value) -> Shape:
    """The shape, or no axes if it is unknown."""
    return shape_of(value) or ()


def enlarges(before: Shape, after: Shape) -> bool:
    """Whether broadcasting adds an axis or stretches one of size 1. Sizes that vary are taken to agree."""
    return len(after) != len(before) or any(old == 1 != new for old, new in zip(before, after, strict=True))


def regrouping(axes: Shape) -> list[int] | None:
    """The start of a Reshape's target that gives these leading axes, unless more than one of them varies."""
    target = [dim if isinstance(dim, int) else -1 for dim in axes]
    return None if target.count(-1) > 1 or 0 in target else target


def swap_last_axes(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


def size(b: Builder, value: Value, axis: int) -> Value | int:
    """The size of an axis: a number, or else a vector of one element.

    It is read as early in the model as possible, so that blocks share it and `value` may be fused away.
    """
    dim = dims(value)[axis]
    if (found := _from_inputs(b, dim)) is not None:
        return found
    for _ in range(_MAX_STEPS_BACK):
        operands = value.producer.inputs if value.producer and dim is not None else ()
        if (earlier := next((x for x in operands if x and dim in dims(x)), None)) is None:
            break
        value, axis = earlier, dims(earlier).index(dim)
    return _measure(b, value, axis % len(dims(value)))


def vector(b: Builder, sizes: Sequence[Value | int]) -> Value:
    if all(isinstance(each, int) for each in sizes):
        return b.constant(np.array(sizes, np.int64))
    parts = [each if isinstance(each, Value) else b.constant([each]) for each in sizes]
    return parts[0] if len(parts) == 1 else b.Concat(*parts, axis=0)


def _measure(b: Builder, value: Value, axis: int) -> Value:
    return b.Shape(value, start=axis, end=axis + 1)


def _from_inputs(b: Builder, dim: Dim) -> Value | int | None:
    if not isinstance(dim, str):
        return dim
    graph = b.graph
    while graph.owner is not None:
        graph = graph.owner.graph
    for value in graph.inputs:
        if dim in dims(value):
            return _measure(b, value, dims(value).index(dim))
    if isinstance(dim, Expression) and dim.operator in ("+", "*"):
        found = [part for operand in dim.operands if (part := _from_inputs(b, operand)) is not None]
        if len(found) == len(dim.operands):
            return reduce(b.Add if dim.operator == "+" else b.Mul, [vector(b, [part]) for part in found])
    return None
