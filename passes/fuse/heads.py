"""Work around an Attention that the operator can do itself: grouping, caching and splitting heads."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphq.ir import Value
from graphq.passes.fuse.sizes import SWAP_HEADS, dims, reshaped, size, vector
from graphq.rewrite import EXACT, NONEMPTY, ROUNDING, Builder, Pattern, Skip, op, rule, v
from graphq.rewrite.editing import producer
from graphq.rewrite.patterns import Capture


def _is_only_result(value: Value) -> bool:
    return not any(map(value.graph.is_used, producer(value).outputs[1:]))


def _attention(q: Pattern, k: Pattern, values: Pattern, **attributes: Any) -> Pattern:
    return op.Attention(q, k, values, v.mask.optional(), **attributes, **v.attrs).where(_is_only_result)


def _repeated(x: Capture, length: Pattern, width: Pattern) -> Pattern:
    """Each of G heads, repeated so that there are H."""
    grouped = x.shape(v.B, v.G, length, width)
    opened = (op.Unsqueeze(grouped, v._) | reshaped(grouped)).shape(v.B, v.G, 1, length, width)
    copies = op.any_of("Expand", "Tile")(opened, v._).shape(v.B, v.G, v._, length, width)
    return (reshaped(copies) | op.Expand(grouped, v._)).shape(v.B, v.H, length, width)


@rule(
    _attention(
        v.q, _repeated(v.k, v.T, v.D), _repeated(v.values, v.U, v.E), kv_num_heads=v._, q_num_heads=v._
    ),
    keeps=ROUNDING,
    opset=23,
    assumes=NONEMPTY,
)
def share_grouped_heads(
    b: Builder, q: Value, k: Value, values: Value, mask: Value | None, attrs: dict[str, Any]
) -> Value:
    """Attention repeats the heads of keys and values itself."""
    return b.Attention(q, k, values, mask, **attrs)


def _folded(x: Capture, length: Pattern, width: Pattern) -> Pattern:
    return reshaped(x.shape(v.B, v.H, length, width)).shape(v._, length, width)


@rule(
    _attention(
        _folded(v.q, v.S, v.D),
        _folded(v.k, v.T, v.D),
        _folded(v.values, v.U, v.E),
        q_num_heads=1,
        kv_num_heads=1,
    ),
    keeps=ROUNDING,
    opset=23,
    assumes=NONEMPTY,
)
def unfold_heads(
    b: Builder, q: Value, k: Value, values: Value, mask: Value | None, attrs: dict[str, Any]
) -> Value | Skip:
    """Heads that were folded into the batch are heads again."""
    if mask is not None and mask.rank is None:
        return Skip("the mask has an unknown rank")
    if mask is not None and mask.rank == 4 and dims(mask)[0] != 1:
        # A size that varies may be 1, and then the mask is shared.
        if dims(mask)[0] != dims(b.root.input(0))[0]:
            return Skip("the mask may not have one entry for each head")
        mask = b.Reshape(mask, vector(b, [size(b, q, 0), size(b, q, 1), size(b, mask, 2), size(b, mask, 3)]))
    result = b.Attention(q, k, values, mask, **attrs)
    return b.Reshape(result, vector(b, [-1, size(b, q, 2), size(b, values, 3)]))


def _appended(past: Pattern, new: Pattern) -> Pattern:
    parts = past.rank(4), new.rank(4)
    return op.Concat(*parts, axis=2) | op.Concat(*parts, axis=-2)


def _is_attended(value: Value) -> bool:
    return any(node.is_op("Attention") and value in node.inputs[1:3] for node in value.users)


@rule(op.Shape(_appended(v.past, v.new).where(_is_attended), start=v.start, end=v.end), keeps=EXACT, opset=23)
def measure_cache_by_parts(b: Builder, past: Value, new: Value, start: int, end: int | None) -> Value:
    """A cache's size follows from its parts, so a mask of that size need not wait for the Attention."""
    sizes = [size(b, past, axis) for axis in range(4)]
    sizes[2] = b.Add(vector(b, [sizes[2]]), vector(b, [size(b, new, 2)]))
    return vector(b, sizes[start:end])


_KEYS = _appended(v.past_k, v.k).named("present_k")
_VALUES = _appended(v.past_values, v.values).named("present_values")


@rule(
    [_attention(v.q, _KEYS, _VALUES, is_causal=0, kv_num_heads=v._, q_num_heads=v._), _KEYS, _VALUES],
    keeps=ROUNDING,
    opset=23,
    assumes=NONEMPTY,
)
def extend_cache(
    b: Builder, q: Value, mask: Value | None, attrs: dict[str, Any], **cache: Value
) -> Sequence[Value] | Skip:
    """Attention appends the new keys and values to the past ones itself."""
    k, values, past_k, past_values = (cache[name] for name in ("k", "values", "past_k", "past_values"))
    if "left_window_size" in attrs or "right_window_size" in attrs:
        return Skip("the window would move with the cache")
    if dims(k)[2] != dims(values)[2] and dims(past_k)[2] != dims(past_values)[2]:
        return Skip("keys and values may be split at different places")
    return b.node("Attention", q, k, values, mask, past_k, past_values, outputs=3, **attrs).outputs


def _split(x: Pattern) -> Pattern:
    return op.Transpose(
        x.where(lambda x: all(isinstance(dim, int) for dim in dims(x)[2:])).rank(4), perm=SWAP_HEADS
    )


def _merged(y: Pattern) -> Pattern:
    return op.Transpose(y.single_use(), perm=SWAP_HEADS)


def merge_heads(b: Builder, x: Value) -> Value:
    """Reshape from [batch, sequence, heads, width], whose last two sizes are fixed, to three axes."""
    return b.Reshape(x, [0, 0, int(np.prod(np.array(dims(x)[2:], np.int64)))])


def _attend_unsplit(
    b: Builder, operands: Sequence[Value], rest: Sequence[Value | None], attrs: dict[str, Any]
) -> list[Value]:
    q, k, values = operands
    heads = {"q_num_heads": dims(q)[2], "kv_num_heads": dims(k)[2]}
    inputs = [merge_heads(b, x) for x in operands]
    y, *cache = b.node("Attention", *inputs, *rest, outputs=max(len(rest), 1), **(attrs | heads)).outputs
    return [b.Reshape(y, np.array([0, 0, dims(q)[2], dims(values)[3]], np.int64)), *cache]


_SPLIT = _split(v.q), _split(v.k), _split(v.values)
_CACHING = op.Attention(*_SPLIT, v.mask.optional(), v.past_k, v.past_values, **v.attrs)


@rule(_merged(_attention(*_SPLIT)), keeps=ROUNDING, opset=23, assumes=NONEMPTY)
def split_heads_inside(
    b: Builder, q: Value, k: Value, values: Value, mask: Value | None, attrs: dict[str, Any]
) -> Value:
    """Attention splits the heads of its operands, and merges those of its result, itself."""
    return _attend_unsplit(b, (q, k, values), [mask], attrs)[0]


@rule([_merged(_CACHING[0]), _CACHING[1], _CACHING[2]], keeps=ROUNDING, opset=23, assumes=NONEMPTY)
def split_heads_inside_with_cache(
    b: Builder, q: Value, k: Value, values: Value, attrs: dict[str, Any], **rest: Value | None
) -> Sequence[Value] | Skip:
    """The same, where Attention also extends a cache."""
    if len(producer(b.root.input(0)).outputs) > 3:
        return Skip("the scores are a result too")
    return _attend_unsplit(b, (q, k, values), [rest["mask"], rest["past_k"], rest["past_values"]], attrs)


CACHE_RULES = (unfold_heads, share_grouped_heads, measure_cache_by_parts, extend_cache)
SPLIT_RULES = (split_heads_inside, split_heads_inside_with_cache)
