"""Ways to spell attention and rotary embeddings, as text. `EXAMPLES` gives each rule one that it fires on."""
# ruff: noqa: E501

import re

_INPUTS = {
    "q": "float[B,4,S,2]", "kt": "float[B,4,2,T]", "k": "float[B,4,T,2]", "values": "float[B,4,T,3]",
    "keep": "bool[B,1,S,T]", "padding": "bool[B,1,1,T]", "bias": "float[4,S,T]", "gains": "float[4,1,1]",
    "few_k": "float[B,2,T,2]", "few_values": "float[B,2,T,3]", "past_k": "float[B,4,P,2]", "past_values": "float[B,4,P,3]",
    "rows_q": "float[B,S,4,2]", "rows_k": "float[B,T,4,2]", "rows_values": "float[B,T,4,3]", "learned": "float[1,4,S,2]",
    "other_k": "float[C,4,2,T]", "other_values": "float[C,4,T,3]", "one_kt": "float[B,1,2,T]", "one_values": "float[B,1,T,3]",
    "x": "float[B,2,S,4]", "wide": "float[B,2,S,6]", "rows": "float[B,S,2,4]", "angles": "float[1,S,2]", "table": "float[B,S,2]", "free": "float[S,4]",
}  # fmt: skip

_NAMED = {"zero": 0, "half": 0.5, "three": 3, "minus": -2, "large": -1e4, "lowest": -3.4028234663852886e38, "never": "-inf"}  # fmt: skip


def model(body, outputs="y"):
    """Declares the inputs and constants that the body names. An operand such as [0,1] becomes a constant."""
    lists = {}

    def stored(found):
        return lists.setdefault(found[0], f"c{len(lists)}")

    body = re.sub(r"(?<=[ (])\[[-\d,]+\]", stored, body)
    words = set(re.findall(r"\w+", body))
    constants = [f"float {name} = {{{number}}}" for name, number in _NAMED.items() if name in words]
    constants += [f"int64[{text.count(',') + 1}] {name} = {{{text[1:-1]}}}" for text, name in lists.items()]
    inputs = ", ".join(f"{kind} {name}" for name, kind in _INPUTS.items() if name in words)
    stored_part = f"<{', '.join(constants)}>" if constants else ""
    return f'<ir_version: 11, opset_import: ["": 23]> g ({inputs}) => ({outputs}) {stored_part} {{ {body} }}'


def block(steps, outputs="y"):
    """`steps` lead from the product `s` to the scores `z`."""
    return model(f"s = MatMul(q, kt)  {steps}  p = Softmax(z)  y = MatMul(p, values)", outputs)


def _shape(name, *parts):
    """A run-time shape of numbers and (value, axis) pairs."""
    nodes = [
        f"{name}{i} = Shape<start={x[1]}, end={x[1] + 1}>({x[0]})"
        for i, x in enumerate(parts)
        if isinstance(x, tuple)
    ]
    operands = [f"{name}{i}" if isinstance(x, tuple) else f"[{x}]" for i, x in enumerate(parts)]
    return f" {' '.join(nodes)}  {name} = Concat<axis=0>({', '.join(operands)}) "


def _folded(x, rows, columns):
    return _shape(f"{x}_to", -1, rows, columns) + f"{x}_3 = Reshape({x}, {x}_to) "


def _repeated(x, width):
    target = _shape(f"{x}_to", (x, 0), 4, (x, 2), width)
    return f"{x}_5 = Unsqueeze({x}, [2])  {x}_e = Expand({x}_5, [2,1,1]) {target} {x}_all = Reshape({x}_e, {x}_to) "


_FOLDED = _folded("q", ("q", 2), 2) + _folded("k", ("k", 2), 2) + _folded("values", ("k", 2), 3)
_TO_FOUR = _shape("four", ("q", 0), 4, ("q", 2), ("k", 2))
_REPEATED = _repeated("few_k", 2) + _repeated("few_values", 3)
_APPENDED = "all_k = Concat<axis=2>(past_k, k)  all_values = Concat<axis=-2>(past_values, values) "
_SPLIT = " ".join(f"{x}_t = Transpose<perm=[0,2,1,3]>(rows_{x})" for x in ("q", "k", "values"))
_MERGE = " y = Transpose<perm=[0,2,1,3]>(a)"

ATTENTION = {
    "fuse_attention": block("d = Div(s, three)  z = Add(bias, d)"),
    "add_mask": block("a = Add(s, bias)  z = Where(keep, a, lowest)"),
    "add_mask_before_softmax": block("z = Where(padding, large, s)"),
    "clamp_bias": block("m = Where(keep, zero, never)  a = Add(s, m)  z = Max(a, lowest)"),
    "add_negated_bias": block("z = Sub(s, bias)"),
    "add_biases_first": block("m = Where(padding, zero, lowest)  a = Add(s, bias)  z = Add(m, a)"),
    "multiply_by_reciprocal": block("a = Add(s, bias)  z = Div(a, three)"),
    "scale_before_bias": block("a = Add(s, bias)  z = Mul(half, a)"),
    "scale_queries": block("z = Mul(s, gains)"),
    "drop_shift_by_maximum": block("top = ReduceMax(s, [-1])  z = Sub(s, top)"),
    "multiply_matrices": model('s = Einsum<equation="bihd,bjhd->bhij">(rows_q, rows_k)  p = Softmax(s)  y = Einsum<equation="bhij,bjhd->bihd">(p, rows_values)'),
    "transpose_without_folding": model(_folded("k", ("k", 2), 2) + _shape("back", ("k", 0), 4, 2, ("k", 2)) + "t = Transpose<perm=[0,2,1]>(k_3)  u = Reshape(t, back)  s = MatMul(q, u)  p = Softmax(s)  y = MatMul(p, values)"),
    "transpose_before_folding": model("t = Transpose<perm=[0,2,3,1]>(rows_k)" + _folded("t", 2, ("rows_k", 1)) + _folded("q", ("q", 2), 2) + "u = Transpose<perm=[0,2,1]>(t_3)  y = Attention<q_num_heads=1, kv_num_heads=1>(q_3, u, u)"),
    "regroup_earlier": model(_FOLDED + _TO_FOUR + "t = Transpose<perm=[0,2,1]>(k_3)  s = MatMul(q_3, t)  r = Reshape(s, four)  m = Where(keep, zero, lowest)  a = Add(r, m)" + _folded("a", ("q", 2), ("k", 2)) + "p = Softmax<axis=2>(a_3)  y = MatMul(p, values_3)"),
    "measure_scores_by_operands": block("to = Shape(s)  m = Expand(padding, to)  z = Where(m, lowest, s)"),
    "unfold_heads": model(_FOLDED + "y = Attention<q_num_heads=1, kv_num_heads=1>(q_3, k_3, values_3)"),
    "share_grouped_heads": model(_REPEATED + "y = Attention(q, few_k_all, few_values_all, keep)"),
    "measure_cache_by_parts": model(_APPENDED + _shape("to", ("q", 2), ("all_k", 2)) + "m = Expand(half, to)  y = Attention(q, all_k, all_values, m)", "y, all_k, all_values"),
    "extend_cache": model(_APPENDED + "y = Attention(q, all_k, all_values)", "y, all_k, all_values"),
    "split_heads_inside": model(_SPLIT + " a = Attention<is_causal=1>(q_t, k_t, values_t)" + _MERGE),
    "split_heads_inside_with_cache": model(_SPLIT + " a, all_k, all_values = Attention(q_t, k_t, values_t, , past_k, past_values)" + _MERGE, "y, all_k, all_values"),
}  # fmt: skip


def _tables(angles, axis):
    return f"{angles}  u = Unsqueeze(both, [{axis}])  cos = Cos(u)  sin = Sin(u) "


HALVES = _tables("both = Concat<axis=-1>(angles, angles)", 1)
NEIGHBOURS = _tables(
    "open = Unsqueeze(angles, [3])  two = Tile(open, [1,1,1,2])  both = Reshape(two, [0,0,4])", 2
)
_STACK = "f = Unsqueeze({0}, [-1])  g = Unsqueeze({1}, [-1])  h = Concat<axis=-1>(f, g)  {2} = Reshape(h, [0,0,0,4]) "
_TURN = "left = Mul({0}, cos)  right = Mul(turned, sin)  {1} = Add(left, right) "
_PAIRS = "a = Mul(x1, cos)  c = Mul(x2, sin)  d = Mul(cos, x2)  e = Mul(x1, sin)  first = Sub(a, c)  second = Add(e, d) "
_ALTERNATE = "x1 = Slice(rows, [0], [4], [3], [2])  x2 = Slice(rows, [1], [4], [-1], [2]) "
_SWAP_NEIGHBOURS = (
    _ALTERNATE + "n = Neg(x2) " + _STACK.format("n", "x1", "turned") + _TURN.format("rows", "y")
)


def half_turn(x="x", result="y", order="n, x1"):
    return (
        f"x1 = Slice({x}, [0], [2], [3])  x2 = Slice({x}, [2], [99], [-1])  n = Neg(x2)  turned = Concat<axis=3>({order}) "
        + _TURN.format(x, result)
    )


ROTARY = {
    "fuse_rotary": model(HALVES + half_turn()),
    "fuse_rotary_by_pairs": model(_tables("both = Neg(angles)", 1) + "x1, x2 = Split<axis=-1, num_outputs=2>(x) " + _PAIRS + "y = Concat<axis=-1>(first, second)"),
    "rotate_in_part": model("part, rest = Split<axis=3>(wide, [4,2])  r = RotaryEmbedding(part, table, table)  y = Concat<axis=-1>(r, rest)"),
    "rotate_before_splitting": model("t = Transpose<perm=[0,2,1,3]>(rows)  y = RotaryEmbedding<interleaved=1>(t, table, table)"),
}  # fmt: skip

MORE_ROTARY = {
    "neighbours": model(NEIGHBOURS + _SWAP_NEIGHBOURS),
    "neighbours by pairs": model(_tables("both = Neg(angles)", 2) + _ALTERNATE + _PAIRS + _STACK.format("first", "second", "y")),
    "in part": model(HALVES + "part = Slice(wide, [0], [4], [3])  rest = Slice(wide, [4], [6], [3]) " + half_turn("part", "r") + "y = Concat<axis=3>(r, rest)"),
}  # fmt: skip

NOT_ROTARY = {
    "not known to have the same angle": [
        model("cos = Cos(free)  sin = Sin(free) " + half_turn()),
        model(_tables("n2 = Neg(angles)  both = Concat<axis=-1>(angles, n2)", 1) + half_turn()),
        model(_tables("both = Concat<axis=-1>(angles, angles)", 2) + _SWAP_NEIGHBOURS),
    ],
    "not the pairs of x": [model(HALVES + half_turn().replace("Neg(x2)", "Neg(x1)"))],
    "from head to head": [model("both = Concat<axis=-1>(q, q)  cos = Cos(both)  sin = Sin(both) " + half_turn("both"))],
}  # fmt: skip

EXAMPLES = {name: [text] for name, text in (ATTENTION | ROTARY).items()}
