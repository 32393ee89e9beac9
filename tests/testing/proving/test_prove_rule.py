"""Right rules are proved, and wrong ones never are, however rare the value that shows the fault."""

from functools import wraps

import numpy as np
import onnx
import pytest

from graphq.dialects.declared import DECLARED
from graphq.ir import LazyTensor
from graphq.operators import composite
from graphq.rewrite import DQ, EXACT, FINITE, NO_OVERFLOW, ROUNDING, Q, op, rule, steps, v, within
from graphq.testing import check_rule, prove_rule
from graphq.testing.models import given_example
from graphq.testing.proving import solver
from graphq.testing.proving.proofs import prove_on

X = v.x.dtype("float32")


def model(signature, body, constants=""):
    inputs, outputs = signature.split("->")
    stored = f"<{constants}>" if constants else ""
    graph = f"g ({inputs}) => ({outputs}) {stored} {{ {body} }}"
    return f'<ir_version: 10, opset_import: ["": 21, "acme": 1]> {graph}'


def unary(body, constants="", dtype="float", result=None):
    return model(f"{dtype}[2] x -> {result or dtype}[2] y", body, constants)


def as_rule(pattern, function, keeps=EXACT, **options):
    """One that leaves its own result alone."""

    @wraps(function)
    def once(b, **captures):
        return None if b.root.origin else function(b, **captures)

    return rule(pattern, keeps=keeps, **options)(once)


def prove(pattern, function, text, keeps=EXACT, **options):
    """By the prover alone, so that no test can find the fault first."""
    return prove_on(as_rule(pattern, function, keeps, **options), [given_example(text)])


def spoiled(b, x, at, by=1):
    return b.Where(b.Equal(x, at), b.Add(x, by), x)


def bump(b, x, low, high):
    """x, plus 1 between the two."""
    return b.Where(b.And(b.Greater(x, low), b.Less(x, high)), b.Add(x, 1), x)


NEGATIONS, TWO_NEGATIONS = op.Neg(op.Neg(v.x)), "n = Neg(x)  y = Neg(n)"
QPARAMS = "float s = {0.1}, uint8 z = {3}"
QUANTIZED = unary("y = QuantizeLinear(x, s, z)", QPARAMS, result="uint8")

WRONG = {
    "one float32 in four billion": (NEGATIONS, lambda b, x: spoiled(b, x, 1234.567), unary(TWO_NEGATIONS)),
    "one float16": (NEGATIONS, lambda b, x: spoiled(b, x, 77.25), unary(TWO_NEGATIONS, dtype="float16")),
    "one int64": (NEGATIONS, lambda b, x: spoiled(b, x, 2**40 + 17), unary(TWO_NEGATIONS, dtype="int64")),
    "the float just below a half": (
        op.Round(v.x),
        lambda b, x: b.Where(b.Equal(b.Sub(x, b.Floor(x)), 0.5), b.Round(x), b.Floor(b.Add(x, 0.5))),
        unary("y = Round(x)"),
    ),
    "subnormal numbers": (NEGATIONS, lambda b, x: b.Mul(b.Mul(x, 0.5), 2), unary(TWO_NEGATIONS)),
    "NaN": (op.Relu(v.x), lambda b, x: b.Where(b.Greater(x, 0), x, np.float32(0)), unary("y = Relu(x)")),
    "the sign of zero": (
        op.Reciprocal(v.x),
        lambda b, x: b.Reciprocal(b.Add(x, 0)),
        unary("y = Reciprocal(x)", dtype="float16"),
    ),
    "the least integer": (
        op.Less(op.Abs(v.x), 0),
        lambda b, x: b.Less(x, x),
        unary("a = Abs(x)  y = Less(a, c)", "int32 c = {0}", "int32", "bool"),
    ),
    "a constant that the rule never reads": (
        op.Add(v.x, v.c),
        lambda b, x, c: b.Sub(x, b.Neg(spoiled(b, c, 4242))),
        unary("y = Add(x, c)", "int32[2] c = {1, 2}", "int32"),
    ),
    "one code of 65536": (
        Q(DQ(v.x, v.qparams), v.qparams),
        lambda b, x, qparams: b.Cast(spoiled(b, b.Cast(x, to=6), 31337), to=5),
        unary(
            "f = DequantizeLinear(x, s, z)  y = QuantizeLinear(f, s, z)",
            "float s = {0.1}, int16 z = {0}",
            "int16",
        ),
    ),
    "a narrow band of reals": (
        NEGATIONS,
        lambda b, x: bump(b, x, 41.25, 41.26),
        unary(TWO_NEGATIONS),
        ROUNDING,
    ),
    "a pole": (
        NEGATIONS,
        lambda b, x: b.Div(b.Mul(x, y := b.Sub(x, 1717)), y),
        unary(TWO_NEGATIONS),
        ROUNDING,
    ),
    "a pole that the original guards": (
        op.Where(op.IsNaN(op.Div(v.y, v.y).named("one")), v.x, v._),
        lambda b, one, x, y: one,
        unary("d = Sub(x, c)  q = Div(d, d)  n = IsNaN(q)  y = Where(n, x, q)", "float c = {1717}"),
        ROUNDING,
    ),
    "a far limit": (op.Abs(v.x), lambda b, x: b.Min(b.Max(x, b.Neg(x)), 1e7), unary("y = Abs(x)"), ROUNDING),
    "integers under ROUNDING": (
        NEGATIONS,
        lambda b, x: b.Div(b.Mul(x, 2), 2),
        unary(TWO_NEGATIONS, dtype="int64"),
        ROUNDING,
    ),
    "three steps in a narrow band": (
        Q(X, v.qparams),
        lambda b, x, qparams: b.Q(bump(b, x, 7.123, 7.124), qparams),
        QUANTIZED,
        steps(1),
    ),
}


@pytest.mark.parametrize("fault", WRONG)
def test_a_rare_fault_is_refuted_with_a_counterexample_that_reproduces(fault):
    pattern, function, text, *keeps = WRONG[fault]
    wrong = as_rule(pattern, function, *keeps)
    with pytest.raises(AssertionError, match="is wrong: output") as failure:
        prove_on(wrong, [given_example(text)])
    script = str(failure.value).split("To reproduce it:")[1].split("It becomes:")[0]
    with pytest.raises(AssertionError, match="is wrong: output"):
        exec(script.replace("<lambda>", "wrong"), {"check_rule": check_rule, "wrong": wrong})


NOT_PROVED = {
    "a factor that is 30 roundings off": (
        NEGATIONS,
        lambda b, x: b.Mul(x, 1 + 2e-6),
        unary(TWO_NEGATIONS),
        ROUNDING,
    ),
    "a tiny term": (NEGATIONS, lambda b, x: b.Add(x, 1e-30), unary(TWO_NEGATIONS), ROUNDING),
    "a term beside a huge fill": (
        op.Add(op.Where(v.m, v.x, v.c.constant(lambda c: c < 0)).named("masked"), v.x),
        lambda b, masked, m, x, c: b.Add(b.Where(m, b.Add(x, 5), c), x),
        model("bool[2] m, float[2] x -> float[2] y", "w = Where(m, x, c)  y = Add(w, x)", "float c = {-1e9}"),
        ROUNDING,
    ),
    "a term beside a far limit": (
        op.Add(op.Max(v.x, -1e9).named("floored"), v.x),
        lambda b, floored, x: b.Add(floored, b.Add(x, 5)),
        unary("m = Max(x, c)  y = Add(m, x)", "float c = {-1e9}"),
        ROUNDING,
    ),
    "a detour through float16": (
        NEGATIONS,
        lambda b, x: b.Cast(b.Cast(x, to=10), to=1),
        unary(TWO_NEGATIONS),
        ROUNDING,
    ),
    "a detour of integers through floats": (
        op.Equal(v.x, v.z),
        lambda b, x, z: b.Equal(b.Cast(x, to=1), b.Cast(z, to=1)),
        model("int64[2] x, int64[2] z -> bool[2] y", "y = Equal(x, z)"),
        ROUNDING,
    ),
    "a function that the table lacks, on wider integers": (
        op.Cast(op.BitwiseNot(v.x), to=1),
        lambda b, x: b.Cast(b.BitwiseNot(b.Cast(x, to=6)), to=1),
        unary("n = BitwiseNot(x)  y = Cast<to=1>(n)", dtype="uint8", result="float"),
        ROUNDING,
    ),
    "other indices, where the model's own are not negative": (
        op.Gather(v.x, v.i),
        lambda b, x, i: b.Gather(x, b.Abs(i)),
        model("float[3] x, int64[1] i -> float[1] y", "y = Gather(x, i)"),
    ),
    "a formula for an approximated function": (
        op.Sigmoid(v.x),
        lambda b, x: b.Div(1, b.Add(b.Exp(b.Neg(x)), 1)),
        unary("y = Sigmoid(x)", dtype="float16"),
    ),
    "another function that the table lacks": (
        op.Sinh(v.x),
        lambda b, x: b.Tan(x),
        unary("y = Sinh(x)"),
        ROUNDING,
    ),
    "another attribute of it": (
        op.Shrink(v.x),
        lambda b, x: b.Shrink(x, lambd=0.50001),
        unary("y = Shrink(x)"),
    ),
    "a cast that is undefined for some floats": (
        op.Floor(v.x),
        lambda b, x: b.Cast(b.Cast(b.Neg(b.Ceil(b.Neg(x))), to=7), to=1),
        unary("y = Floor(x)"),
    ),
    "an infinite mask": (
        op.Where(v.m, v.x, v.c.constant(np.isinf)),
        lambda b, m, x, c: b.Add(b.Mul(k := b.Cast(m, to=1), x), b.Mul(b.Sub(1, k), c)),
        model("bool[2] m, float[2] x -> float[2] y", "y = Where(m, x, c)", "float c = {-inf}"),
        ROUNDING,
    ),
}


@pytest.mark.parametrize("fault", NOT_PROVED)
def test_a_doubtful_rule_is_refuted_or_left_undecided(fault):
    try:
        proof = prove(*NOT_PROVED[fault])
    except AssertionError as failure:
        assert "is wrong: output" in str(failure)
    else:
        assert not proof.proved and proof.reason and not proof.scope


RIGHT = {
    "doubling": (op.Add(v.x, v.x), lambda b, x: b.Mul(x, 2), unary("y = Add(x, x)")),
    "an operator that the table lacks": (
        op.Tan(NEGATIONS),
        lambda b, x: b.Tan(x),
        unary("m = Neg(x)  n = Neg(m)  y = Tan(n)"),
    ),
    "the largest of two": (op.Abs(v.x), lambda b, x: b.Max(x, b.Neg(x)), unary("y = Abs(x)"), ROUNDING),
    "softmax with its maximum": (
        op.Softmax(v.x),
        lambda b, x: b.Div(e := b.Exp(b.Sub(x, b.ReduceMax(x))), b.ReduceSum(e)),
        unary("y = Softmax(x)"),
        ROUNDING,
    ),
    "a factor in the scale": (
        Q(op.Mul(v.x, v.c.constant()), v.qparams),
        lambda b, x, c, qparams: b.Q(
            x, type(qparams)(np.asarray(qparams.scale / c.numpy()), qparams.zero_point)
        ),
        unary("m = Mul(x, c)  y = QuantizeLinear(m, s, z)", QPARAMS + ", float c = {0.3}", result="uint8"),
        steps(1),
    ),
}


@pytest.mark.parametrize("identity", RIGHT)
def test_a_right_rule_is_proved(identity):
    proof = prove(*RIGHT[identity])
    assert proof.proved, proof.reason


@pytest.mark.parametrize(
    ("assumes", "pattern", "function", "text"),
    [
        (FINITE, op.Sub(v.x, v.x), lambda b, x: b.constant(np.zeros(2, "f")), unary("y = Sub(x, x)")),
        (NO_OVERFLOW, NEGATIONS, lambda b, x: b.Div(b.Add(x, x), 2), unary(TWO_NEGATIONS, dtype="int32")),
        (within(0, 9), op.Abs(v.x), lambda b, x: x, unary("y = Abs(x)")),
    ],
    ids=["finite", "no overflow", "within"],
)
def test_a_rule_is_proved_only_under_what_it_assumes(assumes, pattern, function, text):
    assert f"assuming {assumes}" in prove(pattern, function, text, assumes=assumes).scope
    with pytest.raises(AssertionError, match="is wrong"):
        prove(pattern, function, text)


@pytest.mark.parametrize("keeps", [EXACT, ROUNDING], ids=str)
def test_the_ends_of_an_assumed_range_belong_to_it(keeps):
    arguments = NEGATIONS, lambda b, x: spoiled(b, x, 9), unary(TWO_NEGATIONS), keeps
    assert prove(*arguments, assumes=within(0, 8.99))
    with pytest.raises(AssertionError, match="is wrong"):
        prove(*arguments, assumes=within(0, 9))


def test_an_assumed_range_does_not_bound_free_constants():
    text = model("float[1] x -> float[1] y, float[1] z", "y = Abs(x)  z = Abs(c)", "float[1] c = {1}")
    with pytest.raises(AssertionError, match="output 'z'"):
        prove(op.Abs(v.x), lambda b, x: x, text, assumes=within(0, 9))


def test_the_scope_tells_free_constants_from_those_that_the_rule_reads():
    proof = prove(
        op.Mul(op.Add(v.x, v.c), v.k.constant()),
        lambda b, x, c, k: b.Div(b.Add(c, x), np.asarray(1 / k.numpy())),
        model(
            "float[N,2] x -> float[N,2] y",
            "s = Add(x, c)  y = Mul(s, k)",
            "float[2] c = {1, 2}, float k = {3}",
        ),
        ROUNDING,
    )
    [case] = proof.cases
    assert (list(case.inputs), list(case.free_constants), list(case.fixed)) == (["x"], ["c"], ["k"])
    assert "float32[2] c; fixed float32[] k" in str(case)
    assert "in real arithmetic" in proof.scope and "on 1 model (opsets 21; float32;" in proof.scope


def test_a_constant_that_is_read_only_when_the_model_is_written_is_not_free():
    def negate_lazily(b, x, c):
        return b.Add(x, b.constant(LazyTensor(c.dtype, c.shape, lambda: -c.numpy())))

    proof = prove(op.Sub(v.x, v.c), negate_lazily, unary("y = Sub(x, c)", "int32[2] c = {1, 2}", "int32"))
    assert list(proof.cases[0].fixed) == ["c"]


def test_a_model_with_nothing_free_is_a_test_and_no_proof():
    text = model(" -> float[2] y", "y = Neg(c)", "float[2] c = {1, 2}")
    proof = prove(op.Neg(v.c.constant()), lambda b, c: b.constant(-c.numpy()), text)
    assert not proof and "only constants and shapes" in proof.reason


def test_a_branch_that_only_models_beyond_the_limits_take_is_not_proved():
    def spoil_long_rows(b, x):
        return spoiled(b, x, 1234.567) if x.shape[0] > 100 else x

    def prove_at(*sizes):
        texts = (model(f"float[{n}] x -> float[{n}] y", TWO_NEGATIONS) for n in sizes)
        return prove_on(as_rule(NEGATIONS, spoil_long_rows), list(map(given_example, texts)))

    assert "sizes up to 2" in prove_at(2).scope
    assert prove_at(2, 300).reason == "it makes Add nodes only in models that are too large"


def test_running_out_of_work_is_no_proof(monkeypatch):
    solve = solver.solve
    monkeypatch.setattr("graphq.testing.proving.bits.solve", lambda script, _: solve(script, 100))
    proof = prove(*RIGHT["doubling"])
    assert not proof and "limit of work" in proof.reason


def test_control_flow_and_graphdefs_are_left_undecided():
    branch = "() => (float[2] r) { r = Identity(x) }"
    text = model(
        "float[2] x, bool c -> float[2] y",
        f"i = If<then_branch = a {branch}, else_branch = e {branch}>(c)  n = Neg(i)  y = Neg(n)",
    )
    assert "control flow" in prove(NEGATIONS, lambda b, x: x, text).reason
    drop = rule(op["tf"].Relu(op["tf"].Relu(v._).named("once")), keeps=EXACT)(lambda b, once: once)
    assert "GraphDef" in prove_rule(drop, count=3).reason


def test_a_declared_operator_is_proved_through_its_body():
    @composite("acme")
    def Gated(b, x):
        return b.Mul(x, b.Sigmoid(x))

    try:
        pattern, text = (
            op.Div(v.x, op.Add(op.Exp(op.Neg(v.x)), 1)),
            unary("n = Neg(x)  e = Exp(n)  s = Add(e, c)  y = Div(x, s)", "float c = {1}"),
        )
        proof = prove(pattern, lambda b, x: b["acme"].Gated(x), text, ROUNDING)
        assert proof and not proof.cases[0].opaque
        with pytest.raises(AssertionError, match="is wrong"):
            prove(pattern, lambda b, x: b["acme"].Gated(bump(b, x, 41.25, 41.26)), text, ROUNDING)
    finally:
        del DECLARED[("acme", "Gated")]


def test_a_local_function_is_proved_through_its_body():
    function = '<domain: "acme", opset_import: ["": 21]> Flip (a) => (r) { r = Neg(a) }'
    text = onnx.parser.parse_model(unary("y = acme.Flip(x)") + function)
    assert prove(op["acme"].Flip(v.x), lambda b, x: b.Mul(x, -1), text)


def test_a_rule_is_tested_before_it_is_proved():
    """Real numbers do not overflow, so only the test can see this fault."""
    naive = rule(op.Softplus(X), keeps=ROUNDING)(lambda b, x: b.Log(b.Add(b.Exp(x), 1)))
    with pytest.raises(AssertionError, match="is wrong"):
        prove_rule(naive, count=20)


def test_a_rule_is_proved_on_grown_models():
    proof = prove_rule(rule(NEGATIONS, keeps=EXACT)(lambda b, x: x), count=12)
    assert proof.proved and len(proof.cases) > 5 and str(proof).startswith("proved bit for bit")
