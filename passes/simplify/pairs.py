"""Two nodes of a kind that one can do the work of."""

from typing import Any

import numpy as np

from graphq.dialects.onnx import integers
from graphq.ir import Node, Value
from graphq.rewrite import EXACT, Builder, Pattern, Skip, op, rule, v
from graphq.rewrite.editing import producer, stage

_ACTIVATIONS = op.any_of("Abs", "Erf", "Exp", "HardSwish", "Neg", "Relu", "Sigmoid", "Sqrt", "Tanh")


def _transposed_twice(b: Builder, x: Value, first: list[int] | None, second: list[int] | None) -> Value:
    if first is None and second is None:
        return x
    reversal = list(range(len(first or second or ())))[::-1]  # what a Transpose without `perm` does
    perm = [(first or reversal)[axis] for axis in second or reversal]
    return x if perm == sorted(perm) else b.Transpose(x, perm=perm)


@rule(op.Transpose(op.Transpose(v.x, perm=v.first), perm=v.second), keeps=EXACT)
def merge_transposes(b: Builder, x: Value, first: list[int] | None, second: list[int] | None) -> Value:
    """Two permutations are one, or none."""
    return _transposed_twice(b, x, first, second)


@rule(
    op.Transpose(
        _ACTIVATIONS(op.Transpose(v.x, perm=v.first).single_use()).single_use().named("y"), perm=v.second
    ),
    keeps=EXACT,
)
def merge_transposes_around_activation(
    b: Builder, x: Value, y: Value, first: list[int] | None, second: list[int] | None
) -> Value:
    """Transpose(f(Transpose(x))) = f(Transpose(Transpose(x))) for an elementwise f."""
    return b.like(producer(y), _transposed_twice(b, x, first, second)).output


@rule(op.Cast(op.Cast(v.x, to=v._).named("between"), to=v.to), keeps=EXACT, opset=6)
def merge_casts(b: Builder, x: Value, between: Value, to: int) -> Value | Skip:
    """A Cast that loses nothing need not come before another."""
    source, middle, target = x.dtype, between.dtype, b.root.output.dtype
    if source is None or middle is None or target is None or not _holds_every(middle, source):
        return Skip("the first cast may change the values")
    if target == source:
        return x
    # An integer that overflows wraps around, but by way of a float its result is undefined.
    if not _is_native(target) or (source.kind in "iu" and middle.kind == "f" and target.kind in "iu"):
        return Skip("a direct cast may round or overflow in another way")
    return b.Cast(x, to=to)


def _is_native(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


def _holds_every(wide: np.dtype[Any], narrow: np.dtype[Any]) -> bool:
    if not _is_native(wide) or not _is_native(narrow):
        return False
    # NumPy also calls it safe to put 64-bit integers in float64.
    return np.can_cast(narrow, wide) and (wide.itemsize > narrow.itemsize or narrow.kind == "b")


def _slice(x: Pattern) -> Pattern:
    bound = v._.constant()
    return op.Slice(x, bound, bound, bound.optional(), bound.optional())


@rule(_slice(_slice(v.x).single_use().named("inner")), keeps=EXACT, opset=10)
def merge_slices(b: Builder, x: Value, inner: Value) -> Value | Skip:
    """Slices along different axes are one Slice."""
    starts, ends, axes, steps = (
        first + second for first, second in zip(_bounds(producer(inner)), _bounds(b.root), strict=True)
    )
    if x.rank:
        axes = [axis % x.rank for axis in axes]
    if len(set(axes)) < len(axes) or min(axes, default=0) < 0 <= max(axes, default=0):
        return Skip("both may cut the same axis")
    return stage(b, "Slice", x, starts=starts, ends=ends, axes=axes, steps=steps).output


def _bounds(node: Node) -> list[list[int]]:
    count = len(integers(node, "starts") or ())
    defaults = {"starts": None, "ends": None, "axes": range(count), "steps": [1] * count}
    return [integers(node, name, default) or [] for name, default in defaults.items()]


@rule(op.Concat(*v.parts, axis=v.axis), keeps=EXACT, opset=4)
def merge_concats(b: Builder, parts: list[Value], axis: int) -> Value | Skip:
    """A Concat inside another along the same axis can hand over its parts."""
    if _is_nested(b.root.output):  # merging a chain link by link would take quadratic time
        return Skip("the outermost Concat takes all the parts at once")
    flat, pending = [], parts[::-1]
    while pending:
        if _is_nested(part := pending.pop()):
            pending += reversed(producer(part).dependencies)
        else:
            flat.append(part)
    return b.Concat(*flat, axis=axis) if flat != parts else Skip("no part is such a Concat, read only here")


def _is_nested(value: Value) -> bool:
    """Whether it is a Concat's result that only another along the same axis reads, and only once."""
    inner = value.made_by("Concat")
    if inner is None or (outer := value.sole_user) is None or not outer.is_op("Concat"):
        return False
    return outer.attrs["axis"] == inner.attrs["axis"] and outer.inputs.count(value) == 1


@rule(op.Relu(op.Relu(v._).named("once")), keeps=EXACT)
def drop_second_relu(b: Builder, once: Value) -> Value:
    """Relu(Relu(x)) = Relu(x)."""
    return once


@rule(op.Not(op.Not(v.x)) | op.Neg(op.Neg(v.x)), keeps=EXACT)
def drop_two_negations(b: Builder, x: Value) -> Value:
    """not not x = -(-x) = x."""
    return x


RULES = (
    merge_transposes,
    merge_transposes_around_activation,
    merge_casts,
    merge_slices,
    merge_concats,
    drop_second_relu,
    drop_two_negations,
)
