"""Rotary position embeddings, which turn each pair of columns (x1, x2) by an angle."""

from typing import Any

import numpy as np

from graphq.ir import Value
from graphq.passes.fuse.columns import columns_of, is_paired, pairing, width
from graphq.passes.fuse.heads import merge_heads
from graphq.passes.fuse.sizes import FLOATS, SWAP_HEADS, dims, enlarges, reshaped, size, vector
from graphq.rewrite import FINITE, NO_OVERFLOW, NONEMPTY, ROUNDING, Builder, Pattern, Skip, op, rule, v
from graphq.rewrite.editing import producer

_ASSUMES = FINITE & NO_OVERFLOW & NONEMPTY


def _side_by_side(*parts: Pattern, rank: int = 4) -> Pattern:
    return op.Concat(*parts, axis=-1) | op.Concat(*parts, axis=rank - 1).rank(rank)


def _joined(first: Pattern, second: Pattern) -> Pattern:
    """The columns of two tensors, one tensor after the other or, if `stacked`, in turns."""
    opened = (op.Unsqueeze(part, v._).shape(..., 1) for part in (first.shape(*v.front, v.N), second))
    stacked = _side_by_side(*opened, rank=5).shape(*v.front, v.N, 2).named("stacked")
    return _side_by_side(first, second) | reshaped(stacked).shape(*v.front, v._)


@rule(
    op.Add(op.Mul(v.x, v.cos), op.Mul(_joined(op.Neg(v.x2), v.x1), v.sin)),
    keeps=ROUNDING,
    opset=23,
    assumes=_ASSUMES,
)
def fuse_rotary(
    b: Builder, x: Value, x1: Value, x2: Value, cos: Value, sin: Value, stacked: Value | None
) -> Value | Skip:
    """x cos + (-x2, x1) sin = RotaryEmbedding(x, cos, sin), if both columns of a pair have one angle."""
    interleaved = stacked is not None
    if _source(x1, x2, interleaved) is not x:
        return Skip("the swapped columns are not the pairs of x")
    if not all(width(table) == width(x) and is_paired(table, interleaved) for table in (cos, sin)):
        return Skip("the two columns of a pair are not known to have the same angle")
    return _rotate(b, x, cos, sin, interleaved)


@rule(
    _joined(
        op.Sub(op.Mul(v.x1, v.cos), op.Mul(v.x2, v.sin)), op.Add(op.Mul(v.x2, v.cos), op.Mul(v.x1, v.sin))
    ),
    keeps=ROUNDING,
    opset=23,
    assumes=_ASSUMES,
)
def fuse_rotary_by_pairs(
    b: Builder, x1: Value, x2: Value, cos: Value, sin: Value, stacked: Value | None
) -> Value | Skip:
    """(x1 cos - x2 sin, x2 cos + x1 sin) = RotaryEmbedding(x, cos, sin)."""
    if (x := _source(x1, x2, stacked is not None)) is None:
        return Skip("the columns are not the pairs of one tensor")
    if not width(cos) == width(sin) == width(x1):
        return Skip("the tables do not have one angle for each pair")
    return _rotate(b, x, cos, sin, stacked is not None)


def _source(x1: Value, x2: Value, interleaved: bool) -> Value | None:
    """The tensor whose pairs have x1 as their first columns and x2 as their second."""
    if (first := columns_of(x1)) is None or (count := width(x := first.source)) % 2:
        return None
    return x if [first, columns_of(x2)] == [(x, part) for part in pairing(count, interleaved)] else None


def _rotate(b: Builder, x: Value, cos: Value, sin: Value, interleaved: bool) -> Value | Skip:
    if x.rank != 4 or x.dtype not in FLOATS or enlarges(dims(x), dims(b.root.output)):
        return Skip("x is no float tensor of four axes, or the tables enlarge it")
    shapes = [(1,) * (4 - len(dims(table))) + dims(table) for table in (cos, sin)]
    heads = next((axis for axis in (1, 2) if shapes[0][axis] == shapes[1][axis] == 1), None)
    if heads is None:
        return Skip("the angles may differ from head to head")
    positions = 3 - heads

    def prepared(table: Value) -> Value:
        """The operator wants [batch, sequence, pairs], and does not broadcast."""
        if added := list(range(4 - len(dims(table)))):
            table = b.Unsqueeze(table, added)
        table = b.Squeeze(table, [heads])
        if width(table) == width(x):
            taken = pairing(width(x), interleaved)[0]
            table = b.Slice(table, [0], [taken.stop], [-1], [taken.step])
        if dims(table)[:2] == (dims(x)[0], dims(x)[positions]):
            return table
        return b.Expand(table, vector(b, [size(b, x, 0), size(b, x, positions), 1]))

    def swapped(value: Value) -> Value:
        return value if heads == 1 else b.Transpose(value, perm=SWAP_HEADS)

    tables = prepared(cos), prepared(sin)
    return swapped(b.RotaryEmbedding(swapped(x), *tables, interleaved=1 if interleaved else None))


def _rotated(x: Pattern) -> Pattern:
    return op.RotaryEmbedding(x, v._, v._, v._.optional(), interleaved=v._).single_use().named("y")


_SWAPPED = op.Transpose(_rotated(op.Transpose(v.part, perm=SWAP_HEADS)), perm=SWAP_HEADS).named("swapped")


@rule(_side_by_side(_SWAPPED | _rotated(v.part.rank(4)), v.rest), keeps=ROUNDING, opset=23, assumes=_ASSUMES)
def rotate_in_part(b: Builder, part: Value, rest: Value, y: Value, swapped: Value | None) -> Value | Skip:
    """RotaryEmbedding can pass the last columns of each head through."""
    first, count = columns_of(part), width(part)
    if first is None or first.taken != range(count):
        return Skip("the rotated columns are not a tensor's first")
    if columns_of(rest) != (x := first.source, range(count, width(first.source))):
        return Skip("the other columns are not the rest of that tensor")
    node, x = producer(y), b.Transpose(x, perm=SWAP_HEADS) if swapped else x
    result = b.RotaryEmbedding(x, *node.inputs[1:], **{**node.attrs, "rotary_embedding_dim": count})
    return b.Transpose(result, perm=SWAP_HEADS) if swapped else result


@rule(
    op.RotaryEmbedding(
        op.Transpose(v.x.shape(v._, v._, v.H, v.D), perm=SWAP_HEADS).single_use(), *v.tables, **v.attrs
    ),
    keeps=ROUNDING,
    opset=23,
    assumes=NONEMPTY,
)
def rotate_before_splitting(
    b: Builder, x: Value, tables: list[Value], attrs: dict[str, Any], H: int | str, D: int | str
) -> Value | Skip:
    """RotaryEmbedding takes heads side by side, which leaves their splitting to an Attention after it."""
    if not isinstance(H, int) or not isinstance(D, int):
        return Skip("the number or the width of the heads varies")
    result = b.RotaryEmbedding(merge_heads(b, x), *tables, **{**attrs, "num_heads": H})
    return b.Transpose(b.Reshape(result, np.array([0, 0, H, D], np.int64)), perm=SWAP_HEADS)


RULES = (fuse_rotary, fuse_rotary_by_pairs, rotate_in_part)
