"""Einsum, and the operators of transformers."""

import math
from collections import Counter

import numpy as np

from graphq.ir import Array
from graphq.testing.proving.semantics.elementwise import exp, tanh
from graphq.testing.proving.semantics.layers import multiply
from graphq.testing.proving.semantics.reductions import reduced
from graphq.testing.proving.semantics.table import Call, defines, each
from graphq.testing.proving.terms import as_terms, constant, constants, total, where


@defines("Einsum")
def einsum(call: Call, *operands: Array) -> Array:
    inputs, arrow, output = call.attribute("equation").replace(" ", "").partition("->")
    letters = Counter(filter(str.isalpha, inputs))
    if not arrow:
        output = "..." * ("..." in inputs) + "".join(sorted(x for x, count in letters.items() if count == 1))
    call.require(call.dtype().kind == "f" and ("..." in output) == ("..." in inputs))
    summed = "".join(letter for letter in letters if letter not in output)

    def positions(chosen: int) -> Array:
        """Which element of one operand goes into each product."""
        marks = [
            np.arange(x.size).reshape(x.shape) if i == chosen else np.ones(x.shape, int)
            for i, x in enumerate(operands)
        ]
        return np.asarray(np.einsum(f"{inputs}->{output}{summed}", *marks))

    products = as_terms(
        math.prod(
            (x.ravel()[positions(i)] for i, x in enumerate(operands[1:], 1)),
            start=operands[0].ravel()[positions(0)],
        )
    )
    axes = tuple(range(products.ndim - len(summed), products.ndim))
    return reduced(total, products, axes, call.dtype()).squeeze(axes)


def _heads_first(x: Array, heads: int) -> Array:
    """[batch, heads, positions, width], from an operand of rank 3 or 4."""
    return x if x.ndim == 4 else x.reshape(*x.shape[:2], heads, x.shape[2] // heads).swapaxes(1, 2)


def _shaped_like(original: Array, x: Array) -> Array:
    return x if original.ndim == 4 else x.swapaxes(1, 2).reshape(*original.shape[:2], x.shape[1] * x.shape[3])


@defines("RotaryEmbedding")
def rotary_embedding(call: Call, x: Array, cos: Array, sin: Array, positions: Array | None = None) -> Array:
    heads = _heads_first(x, call.attribute("num_heads")).copy()
    width = call.attribute("rotary_embedding_dim") or heads.shape[-1]
    cos, sin = ((table if positions is None else table[call.known(3)])[:, None] for table in (cos, sin))
    call.require(2 * cos.shape[-1] == width)
    halves = np.s_[: width // 2], np.s_[width // 2 : width]
    first, second = (np.s_[0:width:2], np.s_[1:width:2]) if call.attribute("interleaved") else halves
    a, b = heads[..., first], heads[..., second]
    heads[..., first], heads[..., second] = a * cos - b * sin, b * cos + a * sin
    return _shaped_like(x, heads)


@defines("Attention")
def attention(call: Call, query: Array, key: Array, value: Array, *rest: Array | None) -> list[Array]:
    mask, past_key, past_value, lengths = (*rest, *[None] * 4)[:4]
    call.ignore("qk_matmul_output_mode")  # it concerns only the fourth result
    call.require(lengths is None and call.attribute("softmax_precision") in (None, 1, 11))
    q, dtype = _heads_first(query, call.attribute("q_num_heads")), call.dtype()
    k, v = (_heads_first(x, call.attribute("kv_num_heads")) for x in (key, value))
    earlier = 0 if past_key is None else past_key.shape[2]
    if past_key is not None and past_value is not None:
        k, v = np.concatenate([past_key, k], 2), np.concatenate([past_value, v], 2)
    call.require(k.size and call.dtype(2) == dtype)
    keys, values = (np.repeat(x, q.shape[1] // x.shape[1], axis=1) for x in (k, v))
    call.require(call.attribute("scale", 1) > 0)  # it is applied to both factors, as its square root
    scores = multiply(q, keys.swapaxes(2, 3), dtype) * call.attribute("scale", 1 / math.sqrt(q.shape[3]))
    if cap := call.attribute("softcap"):
        scores = each(tanh, scores / cap) * cap
    hidden = constant(-math.inf, dtype)
    if mask is not None:
        call.require(mask.shape[-1:] == scores.shape[-1:] and call.dtype(3) in (bool, dtype))
        scores = each(where, mask, scores, hidden) if call.dtype(3).kind == "b" else scores + mask
    if call.attribute("is_causal"):
        scores = each(where, constants(np.tri(q.shape[2], k.shape[2], earlier, bool)), scores, hidden)
    powers = each(exp, scores)
    sums = reduced(total, powers, [3], dtype)
    # A query from which every key is hidden gets zeros.
    weights = each(lambda x, of: where(of.equals(0), constant(0, dtype), x / of), powers, sums)
    return [_shaped_like(query, multiply(weights, values, dtype)), k, v]
