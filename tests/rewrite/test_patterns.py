"""Each feature of a pattern: where it matches, what it captures, and what `explain` says where it does not."""
# ruff: noqa: E501

import inspect

import numpy as np
import pytest

from graphq.errors import InputError
from graphq.ir import Value
from graphq.rewrite import DQ, EXACT, Q, Skip, approx, explain, op, rule, v
from tests.ir.sketches import producer, sketch

SIGNATURE = "(float[2,3] x, float[n] z, int64[2] i, uint8[4] q) => (y)"
STORED = """float one = {1}, float tenth = {0.1}, float[1] ones = {1}, float[2] mixed = {1, -1}, int64 zero = {0},
    uint8 three = {3}, float16 infinity = {31744}, int64[1] k = {1}"""


def plain(captured):
    if isinstance(captured, list):
        return [plain(item) for item in captured]
    return captured.name if isinstance(captured, Value) else captured


def attempt(pattern, body):
    """The captures of every match at the node that makes y, and the explanation."""
    matches = []

    def record(builder, **captures):
        matches.append({name: plain(captured) for name, captured in captures.items()})

    model = sketch(body, SIGNATURE, stored=STORED)
    return matches, explain(rule(pattern, keeps=EXACT)(record), producer(model, "y"))


def anything(pattern, **options):
    return rule(pattern, keeps=EXACT, **options)(lambda b, **captures: None)


halves = op.Split(v.x, num_outputs=2)

# fmt: off
MATCHES = [
    (op.Add(op.Neg(v.a), v.b), "n = Neg(x)  y = Add(z, n)", {"a": "x", "b": "z"}),
    (op.Sum(1, op.Neg(v.a), v.b), "n = Neg(x)  y = Sum(z, n, one)", {"a": "x", "b": "z"}),
    (op.Max(op.Neg(v.a), *v._), "n = Neg(x)  y = Max(z, z, z, n, z)", {"a": "x"}),
    (op.Clip(v.x, v.low.optional(), v.high.optional()), "y = Clip(x, , one)", {"x": "x", "low": None, "high": "one"}),
    (op.Clip(v.x, v.low.optional(), v.high.optional()), "y = Clip(x)", {"x": "x", "low": None, "high": None}),
    (op.Clip(v.x, None | v.low, 1), "y = Clip(x, , one)", {"x": "x", "low": None}),
    (op.Concat(*v.parts, axis=v.axis), "y = Concat<axis=1>(x, z, x)", {"parts": ["x", "z", "x"], "axis": 1}),
    (op.Concat(v.a, *op.Neg(v.b), v.c, axis=0), "n = Neg(z)  y = Concat<axis=0>(x, n, n, z)", {"a": "x", "b": ["z", "z"], "c": "z"}),
    (op.Abs(op.Neg(v.a) | op.Relu(v.b)), "r = Relu(x)  y = Abs(r)", {"a": None, "b": "x"}),
    (op.any_of("Min", "Max")(v.a, 1), "y = Max(x, one)", {"a": "x"}),
    (op.Sub(v.a, v.a), "y = Sub(x, x)", {"a": "x"}),
    (op.Sub(v._, v._), "y = Sub(x, z)", {}),
    (op.Mul(v.a, 0.1), "y = Mul(x, tenth)", {"a": "x"}),
    (op.Mul(v.a, [1]), "y = Mul(x, ones)", {"a": "x"}),
    (op.Mul(v.a, 2), "c = Constant<value_float=2.0>()  y = Mul(x, c)", {"a": "x"}),
    (op.Div(v._, v.c.constant(lambda c: c > 0)), "y = Div(x, ones)", {"c": "ones"}),
    (op.Softmax(v._, axis=v.axis), "y = Softmax(x)", {"axis": -1}),
    (op.Softmax(v.x), "y = Softmax<axis=-1>(x)", {"x": "x"}),
    (op.Transpose(v._, perm=v.perm), "y = Transpose(x)", {"perm": [1, 0]}),
    (op.MaxPool(v._, strides=v.strides, **v._), "y = MaxPool<kernel_shape=[1]>(x)", {"strides": None}),
    (op.Transpose(v.x, perm=(1, 0)), "y = Transpose<perm=[1,0]>(x)", {"x": "x"}),
    (op.Elu(v.x, alpha=0.1), "y = Elu<alpha=0.1>(x)", {"x": "x"}),
    (op.Gemm(*v._, transA=0, **v.rest), "y = Gemm<transB=1>(x, x)", {"rest": {"transB": 1}}),
    (op.Neg(v.x.dtype(np.float32).rank(1, 2).shape(2, None)), "y = Neg(x)", {"x": "x"}),
    (op.Neg(op.Abs(v._).single_use().named("a")), "a = Abs(x)  y = Neg(a)", {"a": "a"}),
    (op.Neg(v.x.where(lambda value: value.name == "z")), "y = Neg(z)", {"x": "z"}),
    (op.Neg(op.TopK(v.x, v._)[1]), "t, u = TopK(x, k)  y = Neg(u)", {"x": "x"}),
    (op.Sub(halves[0], halves[1]), "a, b = Split<num_outputs=2>(x)  y = Sub(a, b)", {"x": "x"}),
    ([op.Sin(v.x), op.Mul(op.Cos(v.x), v.w)], "c = Cos(x)  m = Mul(c, z)  y = Sin(x)", {"x": "x", "w": "z"}),
    ([op.Neg(op.Abs(v._).named("a")), op.Abs(v.x).named("a")], "a = Abs(x)  y = Neg(a)", {"a": "a", "x": "x"}),
    (op["local"].Swirl(v.x, turns=v.turns), "y = local.Swirl<turns=2>(x)", {"x": "x", "turns": 2}),
    (op.Add(v._.shape(v.M, v.N), v._.shape(..., v.M, 3)), "y = Add(x, x)", {"M": 2, "N": 3}),
    (op.Neg(v._.shape(*v.front, v.N)), "y = Neg(z)", {"front": (), "N": "n"}),
    (op.Neg(v._.shape(v._, *v.rest)), "y = Neg(x)", {"rest": (3,)}),
    (op.Concat(*v.parts.shape(v.N, ...), axis=1), "y = Concat<axis=1>(x, x)", {"parts": ["x", "x"], "N": 2}),
    (op.Split(v._.shape(v.N, ...), num_outputs=v.N), "y, u = Split<num_outputs=2>(x)", {"N": 2}),
    (op.Abs(op.Neg(v.a).named("n").maybe()), "y = Abs(x)", {"a": "x", "n": None}),
    (op.Abs(op.any_of("Mul", "Div")(op.Neg(v.a), v.c.constant()).maybe()), "n = Neg(x)  m = Mul(one, n)  y = Abs(m)", {"a": "x", "c": "one"}),
    (op.Abs(op.Mul(op.Neg(v.a), v.c).maybe()), "n = Neg(x)  y = Abs(n)", {"a": "x", "c": None}),
    (op.Mul(v._, approx(0.1001, rtol=0.01).named("c")), "y = Mul(x, tenth)", {"c": "tenth"}),
    (op.Mul(v._, approx([1.1, -0.9], atol=0.2)), "y = Mul(z, mixed)", {}),
    (op.Mul(v._, approx(np.inf)), "y = Mul(z, infinity)", {}),
]

MISMATCHES = [
    (op.Abs(op.Neg(op.Relu(v.a)).maybe()), "e = Exp(x)  y = Abs(e)", "%e comes from Exp, not from Neg or Relu"),
    (op.Sub(v._.shape(..., v.N), v._.shape(v.N)), "y = Sub(x, z)", "N is 3 in one place and n in another"),
    (op.Neg(v.x.shape(v.N, v.N)), "y = Neg(x)", "N is 2 in one place and 3 in another"),
    (op.Neg(v.x.shape(v.M, ..., v.N)), "y = Neg(z)", "x must be of shape [M,...,N]"),
    (op.Neg(v.x.shape(...)), "u = local.Swirl(x)  y = Neg(u)", "x must be of shape [...]"),
    (op.Sum(*v._.shape(..., v.N)), "y = Sum(x, x, z)", "N is 3 in one place"),
    (op.Abs(op.Neg(op.Relu(v.a)).maybe()), "e = Exp(x)  n = Neg(e)  y = Abs(n)", "%e comes from Exp, not from Relu"),
    (op.Mul(v.a, approx(0.1001)), "y = Mul(x, tenth)", "%tenth is not the constant approx(0.1001)"),
    (op.Mul(v.a, approx(1)), "y = Mul(x, ones)", "its shape is [1], not []"),
    (op.Neg(v.x), "y = Abs(x)", "%y comes from Abs, not from Neg"),
    (op.Neg(op.Neg(v.x)), "y = Neg(x)", "%x is an input or a constant, not from Neg"),
    (op.Sub(op.Neg(v.a), v.b), "n = Neg(x)  y = Sub(z, n)", "%z is an input"),
    (op.Add(op.Neg(op.Abs(v.a)), v.b), "r = Relu(x)  n = Neg(r)  y = Add(z, n)", "%r comes from Relu, not from Abs"),
    (op.Clip(v.x), "y = Clip(x, one)", "has more operands than the pattern"),
    (op.Clip(v.x, v.low), "y = Clip(x)", "the operand for low is omitted"),
    (op.Clip(v.x, None), "y = Clip(x, one)", "%one is given where the pattern omits the operand"),
    (op.Concat(*op.Neg(v.parts), axis=0), "n = Neg(x)  y = Concat<axis=0>(n, x)", "%x is an input"),
    (op.Sub(v.a, v.a), "y = Sub(x, z)", "a is %x in one place and %z in another"),
    (op.Div(v.a, 1), "y = Div(x, ones)", "%ones is not the constant 1"),
    (op.Div(v.a, 0.5), "y = Div(i, zero)", "is not the constant 0.5"),
    (op.Div(v.a, 1e9), "y = Div(x, infinity)", "is not the constant"),
    (op.Div(v._, v.c.constant()), "y = Div(x, z)", "c must be a constant, and %z is not"),
    (op.Div(v._, v.c.constant(np.signbit)), "y = Div(x, mixed)", "a constant that satisfies signbit"),
    (op.Softmax(v.x), "y = Softmax<axis=0>(x)", "has axis=0, which the pattern does not mention"),
    (op.Softmax(v.x, axis=0), "y = Softmax(x)", "has axis=-1, not 0"),
    (op.Softmax(op.Softmax(v.x, axis=v.a), axis=v.a), "s = Softmax<axis=0>(x)  y = Softmax(s)", "a is -1 in one place and 0"),
    (op.Transpose(v.x, perm=v.p), "u = local.Swirl(x)  y = Transpose(u)", "their number is unknown"),
    (op.Neg(v.x.dtype("float32")), "y = Neg(i)", "x must be of type float32"),
    (op.Neg(v.x.rank(2)), "y = Neg(z)", "x must be of rank 2"),
    (op.Neg(v.x.shape(4)), "y = Neg(z)", "x must be of shape [4]"),
    (op.Neg(op.Abs(v.x).single_use()), "a = Abs(x)  b = Exp(a)  y = Neg(a)", "Abs(x) must be read by one node only"),
    (op.Neg(op.TopK(v.x, v._)), "t, u = TopK(x, k)  y = Neg(u)", "%u is result 1"),
    (op.Sub(halves[0], halves[1]), "a, b = Split<num_outputs=2>(x)  c, d = Split<num_outputs=2>(x)  y = Sub(a, d)", "come from different nodes"),
    ([op.Sin(v.x), op.Cos(v.x)], "c = Cos(z)  y = Sin(x)", "nothing near it matches Cos(x)"),
    ([op.Sin(v.x), op.Mul(v.x, v.w)], "y = Sin(x)  w = Abs(y)  m = Mul(x, w)", "feeds another"),
    ([op.Sin(v.x), op.Neg(op.Abs(op.Sin(v.x)).named("a"))], "y = Sin(x)  a = Abs(y)  n = Neg(a)", "feeds another"),
    (op.Swirl(v.x), "y = local.Swirl(x)", "comes from local.Swirl, not from Swirl"),
    (DQ(v.q, v.qparams), "y = DequantizeLinear(q, z)", "has no constant integer qparams"),
]
# fmt: on


@pytest.mark.parametrize(("pattern", "body", "captures"), MATCHES, ids=[case[1] for case in MATCHES])
def test_matches(pattern, body, captures):
    assert attempt(pattern, body)[0] == [captures]


@pytest.mark.parametrize(("pattern", "body", "reason"), MISMATCHES, ids=[case[2] for case in MISMATCHES])
def test_does_not_match(pattern, body, reason):
    matches, explanation = attempt(pattern, body)
    assert not matches
    assert reason in explanation


def test_a_declined_match_is_followed_by_the_other_operand_order():
    assert attempt(op.Add(v.a, v.b), "y = Add(x, z)")[0] == [{"a": "x", "b": "z"}, {"a": "z", "b": "x"}]


def test_a_quantizer_captures_its_qparams():
    body = "d = DequantizeLinear(q, tenth, three)  y = QuantizeLinear(d, tenth)"
    [match], _ = attempt(Q(DQ(v.q, v.old), v.new), body)
    assert str(match["old"]) == "uint8(scale 0.1, zero point 3)"
    assert str(match["new"]) == "uint8(scale 0.1, zero point 0)"
    assert "qparams is" in attempt(Q(DQ(v.q, v.qparams), v.qparams), body)[1]


@pytest.mark.parametrize(("inner", "matches"), [("t = Neg(a)", True), ("n = Neg(a)  t = Add(n, a)", False)])
def test_single_use_counts_the_readers_inside_subgraphs(inner, matches):
    branches = f"then_branch = t () => (t) {{ {inner} }}, else_branch = e () => (e) {{ e = Exp(x) }}"
    model = sketch(f"a = Abs(x)  y = If(c) <{branches}>", "(float[2] x, bool c) => (float[2] y)")
    lonely = rule(op.Neg(op.Abs(v.x).single_use()), keeps=EXACT)(lambda b, x: x)
    negation = next(node for node in model.graph.all_nodes() if node.is_op("Neg"))
    assert ("applies" in explain(lonely, negation)) == matches


@pytest.mark.parametrize(("opset", "applies"), [(12, False), (13, True), (17, True), (18, False)])
def test_opset_ranges(opset, applies):
    limited = rule(op.Abs(v.x), keeps=EXACT, opset=range(13, 18))(lambda b, x: x)
    explanation = explain(limited, producer(sketch("y = Abs(x)", opset=opset), "y"))
    assert explanation.endswith("applies to <Abs 'y'>" if applies else f"it does not hold in opset {opset}")


def test_explain_gives_the_rules_own_reason():
    @rule(op.Add(v.a, v.b), keeps=EXACT)
    def hesitate(builder, a, b):
        return Skip("not today")

    node = producer(sketch("y = Add(x, x)"), "y")
    assert explain(hesitate, node) == "hesitate does not apply to <Add 'y'>: not today"
    assert hesitate.location == f"{__file__}:{inspect.getsourcelines(hesitate.function)[1]}"


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: op.Rellu(v.x), "no operator 'Rellu'; did you mean 'Relu'"),
        (lambda: op.matmul(v.x, v.y), "did you mean 'MatMul'"),
        (lambda: op.Transpose(v.x, prem=v.p), "no attribute 'prem'; did you mean 'perm'"),
        (lambda: op.Neg("x"), "a pattern like v.x"),
        (lambda: op.Neg(v.x.constant), "call it"),
        (lambda: op.Softmax(v.x, axis=v.a | 1), "a value or a bare capture"),
        (lambda: op.Concat(*v.a, *v.b), "only one starred operand"),
        (lambda: op.Relu(v.x, v.y), r"never match: Relu takes the operands \(X\), but is given 2"),
        (lambda: op.any_of("Add", "Sub")(v.x), "Add takes the operands"),
        (lambda: op.Add(v.x, None), "cannot omit its operand B"),
        (lambda: op.Relu(v.x)[1], "Relu has no result 1"),
        (lambda: op.Cast(v.x), "always has the attribute to"),
        (lambda: op.Softmax(v.x, axis=[1]), "has a number as its axis"),
        (lambda: op.Sigmoid(v.x.dtype("int32")), "Sigmoid takes .*float64 as its X, which x cannot be"),
        (lambda: op.Add(v.x.dtype("float32"), v.y.dtype("int8")), "Add takes float32 as its B"),
        (lambda: op.Sqrt(op.Neg(op.Shape(v.x) | op.Cast(v.x, to=6))), "Sqrt takes .* as its X"),
        (lambda: anything(op.Relu(v.x.dtype("int32")), opset=range(7, 14)), "Relu takes .* as its X"),
        (lambda: anything(op.Relu(v.x.dtype("float32")).dtype("int8")), "cannot be of type int8"),
        (lambda: v.x.shape(-1, 3), "no axis has the size -1"),
        (lambda: v.x.shape([2, 3]), "no axis has the size"),
        (lambda: v.x.shape(..., *v.rest), "only one"),
        (lambda: v.x.rank(2).named("y").shape(3), r"cannot be of rank 2 and of shape \[3\]"),
        (lambda: v.x.shape(2, ...).shape(3, 4), "cannot be of shape"),
        (lambda: v.x.dtype("int8").dtype("float32"), "cannot be of type int8 and of type float32"),
        (lambda: v.x.maybe(), r"may be omitted is optional\(\)"),
        (lambda: approx(np.nan), "nothing is close"),
        (lambda: anything(op.Add(v.x.rank(1), v.x.rank(2))), "x cannot be of rank 1 and of rank 2"),
        (lambda: anything(op.Neg(v.x.shape(v.x))), "v.x stands for a value and for a size"),
        (lambda: anything(op.Neg(v.x).named("x")), "and a value inside it"),
        (lambda: anything(op.Neg(op.Squeeze(v.x, axes=[0])), opset=13), "Squeeze has no attribute axes"),
        (lambda: anything(op.Concat(*v.parts)), "always has the attribute axis"),
        (lambda: anything([op.Neg(v.x.shape(v.N)), op.Abs(v.y.shape(v.N))]), "must share a capture"),
        (lambda: Q(v.x, 0.5), "capture whole qparams"),
        (lambda: rule(op.Neg, keeps=EXACT), "needs a pattern"),
        (lambda: rule(op.Neg(v.x), keeps=1e-5), "keeps must be"),
        (lambda: rule(op.Neg(v.x), keeps=EXACT, assumes="finite"), "assumes must be"),
        (lambda: rule(op.Neg(v.x), keeps=EXACT, opset=(13, 18)), "opset must be"),
        (lambda: rule(v.x, keeps=EXACT)(lambda b, x: x), "must start with an operator"),
        (lambda: rule(op.Neg(v.x), keeps=EXACT)(lambda b, y: y), r"must take \(b, x\)"),
        (lambda: rule(op.Add(v.a, v.b), keeps=EXACT)(lambda b, a: a), "needs another name"),
        (lambda: rule([op.Neg(v.x), op.Abs(v.y)], keeps=EXACT)(lambda b, x, y: x), "must share a capture"),
    ],
)
def test_a_mistake_is_named_where_it_is_made(mistake, message):
    with pytest.raises(InputError, match=message):
        mistake()


def test_naming_the_domain_allows_any_operator():
    assert str(op[""].Relu6(v.x, cap=v.cap)) == "Relu6(x, cap=cap)"


def test_what_can_match_in_one_way_is_accepted():
    anything(op.any_of("Relu", "Add")(v.x))
    anything(op.Neg(v.x.rank(1) | v.x.rank(2)))
    anything(op.Sigmoid(v.x.dtype("int32", "float32") | op.Shape(v.x)))
    anything(op.Clip(v.x.dtype("float32"), v.low.dtype("int8").optional()))
    anything(op.Loop(None, None, v.x.dtype("float32"), v.y.dtype("int8"), body=v._))
    anything(op.Add(v.x, v.y, broadcast=1), opset=range(1, 7))


def test_an_optional_node_is_tried_first():
    assert attempt(op.Abs(op.Neg(v.a).maybe()), "n = Neg(x)  y = Abs(n)")[0] == [{"a": "x"}, {"a": "n"}]


@pytest.mark.parametrize(("operands", "applies"), [("p, p", True), ("p, q", False)])
def test_an_unknown_size_equals_only_itself(operands, applies):
    model = sketch(f"y = Sub({operands})", "(float[?] p, float[?] q) => (y)")
    alike = rule(op.Sub(v.p.shape(v.N), v._.shape(v.N)), keeps=EXACT)(lambda b, p: p)
    assert ("applies" in explain(alike, producer(model, "y"))) == applies


def test_explaining_a_model_ranks_the_nearest_misses():
    @rule(op.Neg(op.Abs(op.Relu(v.x))), keeps=EXACT)
    def deep(b, x):
        return Skip("not today") if x.name == "c" else x

    body = """a = Neg(x)  b = Neg(x)  c = Abs(b)  d = Neg(c)  e = Relu(c)  f = Abs(e)  g = Neg(f)
        h = Relu(g)  i = Abs(h)  y = Neg(i)"""
    assert explain(deep, sketch(body), limit=2).splitlines() == [
        "deep applies to 1 of 5 Neg nodes: <Neg 'y'>",
        "nearest misses:",
        "  1. <Neg 'g'>: the pattern matches, but not today",
        "  2. <Neg 'd'>: %b comes from Neg, not from Relu",
        "  and 2 more, none of them nearer",
    ]
    assert "3. <Neg 'a'> and 1 more: %x is an input" in explain(deep, sketch(body))
    assert explain(deep, sketch("y = Abs(x)")) == "deep applies nowhere: the model has no Neg node"
