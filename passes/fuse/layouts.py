"""Normalizing how the heads of an attention block are laid out, so that its steps all have the same axes."""

import math
import re

import numpy as np

from graphq.ir import Shape, Value
from graphq.passes.fuse.blocks import is_score, path_through
from graphq.passes.fuse.scores import MODERATE, SCORES
from graphq.passes.fuse.sizes import FLOATS, dims, regrouping, reshaped, size, swap_last_axes, vector
from graphq.rewrite import (
    EXACT,
    NO_UNKNOWN_BROADCAST,
    NONEMPTY,
    ROUNDING,
    Builder,
    Skip,
    op,
    rule,
    v,
)
from graphq.rewrite.editing import producer


@rule(
    op.Einsum(v.x.dtype(*FLOATS), v.y.where(lambda y: y.const is None), equation=v.equation),
    keeps=ROUNDING,
    opset=23,
    assumes=MODERATE & NONEMPTY & NO_UNKNOWN_BROADCAST,
)
def multiply_matrices(b: Builder, x: Value, y: Value, equation: str) -> Value | Skip:
    """An Einsum that is a batch of matrix products is a MatMul between Transposes."""
    found = re.fullmatch(r"(\w{3,4}),(\w{3,4})->(\w{3,4})", equation.replace(" ", ""))
    if found is None or any(
        len(set(term)) != len(found[1]) or len(term) != len(found[1]) for term in found.groups()
    ):
        return Skip("it is no batch of matrix products")
    left, right, result = found.groups()
    batch = "".join(axis for axis in result if axis in left and axis in right)
    rows, inner = (set(left) - set(right)) & set(result), (set(left) & set(right)) - set(result)
    columns = (set(right) - set(left)) & set(result)
    if not len(rows) == len(inner) == len(columns) == 1 or len(batch) != len(result) - 2:
        return Skip("it is no batch of matrix products")
    [i], [j], [k] = rows, inner, columns
    if {1} < {*dims(x)[left.index(j) :][:1], *dims(y)[right.index(j) :][:1]}:
        return Skip("the summed axis broadcasts")

    def arranged(value: Value, axes: str, order: str) -> Value:
        return value if axes == order else b.Transpose(value, perm=[axes.index(axis) for axis in order])

    product = b.MatMul(arranged(x, left, batch + i + j), arranged(y, right, batch + j + k))
    return arranged(product, batch + i + k, result)


@rule(
    reshaped(
        op.Transpose(reshaped(v.x.shape(*v.batch, v.M, v.N)).shape(v._, v.M, v.N), perm=[0, 2, 1])
    ).shape(*v.batch, v.N, v.M),
    keeps=EXACT,
    opset=23,
)
def transpose_without_folding(b: Builder, x: Value) -> Value:
    """The leading axes need not be folded into one to swap the last two."""
    return b.Transpose(x, perm=swap_last_axes(len(dims(x))))


_FOLDED = reshaped(op.Transpose(v._, perm=v._).single_use().shape(..., v.M, v.N).named("x")).single_use()


@rule(op.Transpose(_FOLDED.shape(*v.batch, v.M, v.N), perm=v.perm), keeps=EXACT, opset=23, assumes=NONEMPTY)
def transpose_before_folding(b: Builder, x: Value, perm: list[int], batch: Shape) -> Value | Skip:
    """Swapping the last two axes before the others are regrouped lets two Transposes merge."""
    if perm != swap_last_axes(len(batch) + 2) or (leading := regrouping(batch)) is None:
        return Skip("other axes move, or more than one of the leading sizes varies")
    target = vector(b, [*leading, size(b, x, -1), size(b, x, -2)])
    return b.Reshape(b.Transpose(x, perm=swap_last_axes(len(dims(x)))), target)


@rule(op.Shape(SCORES, start=v.start, end=v.end), keeps=EXACT, opset=23)
def measure_scores_by_operands(b: Builder, s: Value, start: int, end: int | None) -> Value | Skip:
    """The shape of the scores follows from the queries and keys, so nothing needs the scores for it."""
    path = path_through(s)
    q, k = (producer(path[0]).input(index) for index in (0, 1))
    sizes = [*(size(b, s, axis) for axis in range(len(dims(s)) - 2)), size(b, q, -2), size(b, k, -1)]
    if any(x in path for node in b.staged for x in node.inputs):
        return Skip("only the scores have one of the sizes")
    return vector(b, sizes[start:end])


@rule(reshaped(SCORES).where(is_score), keeps=ROUNDING, opset=23, assumes=NONEMPTY)
def regroup_earlier(b: Builder, s: Value) -> Value | Skip:
    """A Reshape of the leading axes moves up through the scores, until it reaches the queries and keys."""
    node, before, after = producer(s), dims(s)[:-2], dims(b.root.output)[:-2]
    if regrouping(before) is None or (leading := regrouping(after)) is None:
        return Skip("more than one of the leading sizes varies")
    if node.is_op("Softmax") and node.attrs.get("axis", -1) not in (-1, len(before) + 1):
        return Skip("the Softmax is not over the last axis")
    if any(x is None or x.rank is None for x in node.inputs):
        return Skip("an operand's rank is unknown")
    path = path_through(s)

    def regrouped(x: Value) -> Value:
        if len(dims(x)) <= 2:
            return x
        # Scores are measured at their source, so that nothing else comes to read them.
        rows, columns = (producer(path[0]).input(0), producer(path[0]).input(1)) if x in path else (x, x)
        target = [
            *leading,
            size(b, rows, -2),
            size(b, columns, -1),
        ]
        if x not in path and dims(x)[:-2] != before:
            x = b.Expand(x, vector(b, [*_leading_sizes(b, path[0], before), 1, 1]))
        return b.Reshape(x, vector(b, target))

    if node.is_op("Reshape"):
        return regrouped(node.input(0))
    operands = [regrouped(node.input(index)) for index in range(len(node.inputs))]
    return b.Softmax(*operands) if node.is_op("Softmax") else b.like(node, *operands).output


def _leading_sizes(b: Builder, product: Value, axes: Shape) -> list[Value | int]:
    """The sizes of axes that regroup the product's leading ones. At most one of them varies."""
    fixed = math.prod(dim for dim in axes if isinstance(dim, int))
    q, k = (producer(product).input(index) for index in (0, 1))
    leading = [vector(b, [size(b, x, axis) for axis in range(len(dims(x)) - 2)]) for x in (q, k)]
    count = b.ReduceProd(leading[0] if dims(q)[:-2] == dims(product)[:-2] else b.Max(*leading))
    return [dim if isinstance(dim, int) else b.Div(count, np.array([fixed], np.int64)) for dim in axes]


RULES = (multiply_matrices, transpose_without_folding, transpose_before_folding, regroup_earlier)
