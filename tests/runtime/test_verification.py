from dataclasses import replace

import numpy as np
import onnx
import pytest

from graphq import load
from graphq.errors import CheckError
from graphq.numerics import LOSSY
from graphq.pipeline import Pass, PassManager, Pipeline
from graphq.rewrite import EXACT, FINITE, NO_OVERFLOW, NONEMPTY, ROUNDING, Rewrite, op, rule, v, within
from graphq.runtime.hard_values import steering_inputs
from graphq.runtime.validity import new_fault
from graphq.runtime.verification import Verify
from graphq.testing.text import as_model


def model(body):
    header = '<ir_version: 10, opset_import: ["": 21, "private": 1]>'
    return as_model(f"{header} g (float[N,4] x) => (float[N,4] y) <float cap = {{50}}> {{ {body} }}")


CHAIN = model("""
    a = Neg(x) b = Neg(a) c = Relu(b) [harmless] d = Abs(c) e = Sin(d) [culprit] f = Abs(e)
    g = Neg(f) h = Neg(g) y = Min(h, cap)
""")


@rule(op.Neg(op.Neg(v.x)), keeps=EXACT)
def drop_double_negation(b, x):
    return x


@rule(op.Abs(v.x), keeps=EXACT)
def drop_abs(b, x):
    return x


@rule(op.Min(v.x, v._.constant()), keeps=EXACT)
def drop_cap(b, x):
    return x


class ReturnTheInput(Pass):
    def apply(self, model):
        model.graph.set_outputs(model.graph.inputs)
        return False


class LoseNode(Pass):
    keeps = LOSSY

    def apply(self, model):
        model.graph.links.discard(model.graph.nodes[0])
        return True


def verified(passes, source=CHAIN, samples=None):
    verifier = Verify(samples)
    PassManager(passes, [verifier]).run(source)
    return verifier


def test_right_passes_are_counted():
    verifier = verified(
        [Pipeline([Rewrite(drop_double_negation), Rewrite(drop_double_negation)]), "optimize"]
    )
    assert verifier.checked >= 1
    assert verifier.unchecked == []


def test_a_mismatch_is_bisected_to_one_rewrite():
    with pytest.raises(CheckError) as raised:
        verified(
            [Pipeline([Rewrite(drop_double_negation, drop_abs, name="tidy")])], samples=np.full((1, 4), 4.0)
        )
    message = str(raised.value)
    assert message.startswith(f"rule drop_abs ({drop_abs.location}), on Abs node 'culprit'")
    assert "rewrite 3 of 4 in pass tidy" in message


def test_the_users_samples_reach_what_generated_inputs_do_not():
    @rule(op.Where(op.Equal(v.x, v._), v._, v.x), keeps=EXACT)
    def drop_special_case(b, x):
        return x

    special = model("low = Neg(cap) is_cap = Equal(x, cap) y = Where(is_cap, low, x)")
    assert verified([Rewrite(drop_special_case)], special).checked == 1
    samples = [{"x": np.full((1, 4), value, np.float32)} for value in (1, 2, 50, 3)]
    with pytest.raises(CheckError, match=r"drop_special_case.*is 50\.0 instead of -50\.0"):
        verified([Rewrite(drop_special_case)], special, iter(samples))


def test_hard_values_are_tried_unless_the_rule_assumes_otherwise():
    capped = model("y = Min(x, cap)")
    with pytest.raises(CheckError, match=r"(?s)drop_cap.*instead of 50\.0.*made up to be hard: 'x'"):
        verified([Rewrite(drop_cap)], capped)
    assert verified([Rewrite(replace(drop_cap, assumes=within(-50, 50)))], capped).checked == 1


def test_a_result_may_not_overflow_where_the_original_does_not_but_may_do_better():
    spell_out = rule(op.Softplus(v.x), keeps=ROUNDING)(lambda b, x: b.Log(b.Add(b.Exp(x), 1)))
    fuse = rule(op.Log(op.Add(op.Exp(v.x), 1)), keeps=ROUNDING)(lambda b, x: b.Softplus(x))
    with pytest.raises(CheckError, match="is inf instead of"):
        verified([Rewrite(spell_out)], model("y = Softplus(x)"))
    excused = Rewrite(replace(spell_out, assumes=NO_OVERFLOW))
    assert verified([excused, Rewrite(fuse)], model("y = Softplus(x)")).checked == 2


@pytest.mark.parametrize(
    ("graph", "pattern", "function"),
    [
        (
            "(float[9] x, float[9] z) => (float[9] y) { s = Add(x, z) y = Exp(s) }",
            op.Exp(op.Add(v.x, v.z)),
            lambda b, x, z: b.Mul(b.Exp(x), b.Exp(z)),
        ),
        (
            "(bool[30] m) => (float[30] y) <float x = {1}, float c = {-1e4}> "
            "{ w = Where(m, x, c) y = Softmax(w) }",
            op.Softmax(op.Where(v.m, v.x, -1e4)),
            lambda b, m, x: b.Softmax(b.Where(m, x, -np.inf)),
        ),
        (
            "(float[?,?] x, float[?,?] z) => (float[?,?] y) { s = Shape(z) y = Reshape(x, s) }",
            op.Reshape(v.x, op.Shape(v._)),
            lambda b, x: x,
        ),
    ],
    ids=["inputs that cancel", "everything masked", "other shapes of one size"],
)
def test_inputs_that_are_hard_only_together_are_tried(graph, pattern, function):
    wrong = rule(pattern, keeps=ROUNDING, assumes=FINITE & NONEMPTY)(function)
    with pytest.raises(CheckError, match="made up to be hard"):
        verified([Rewrite(wrong)], as_model(f'<ir_version: 10, opset_import: ["": 21]> g {graph}'))


@pytest.mark.parametrize("width", [2, 3000], ids=["small", "large"])
def test_long_sequences_are_tried(width):
    @rule(op.Gather(v.table.constant(), v.positions), keeps=EXACT, opset=13)
    def reuse_the_last_position(b, table, positions):
        return None if b.root.origin else b.Gather(table, b.Min(positions, 63))

    positional = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["": 21]>
        g (int64[B,T] ids) => (float[T,?] y) <int64 zero = {0}, int64 one = {1}> {
            shape = Shape(ids)  length = Gather(shape, one)  positions = Range(zero, length, one)
            y = Gather(table, positions)
        }""")
    table = np.random.default_rng(0).random((100, width), np.float32)
    positional.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    with pytest.raises(CheckError, match=r"(?s)reuse_the_last_position.*'ids' \[\d, (65|99|100)\]"):
        verified([Rewrite(reuse_the_last_position)], load(positional))


def test_an_input_that_decides_a_size_gets_no_hard_value():
    sized = as_model("""<ir_version: 10, opset_import: ["": 21]> g (float[2] x, float n) => (float[?] y) {
        length = Cast<to=7>(n)  one = Size(n)  steps = Range(one, length, one)  ramp = Cast<to=1>(steps)
        y = Concat<axis=0>(x, ramp)
    }""")
    assert steering_inputs(sized) == {"n"}


def test_a_rule_that_does_not_fire_lends_no_tolerance():
    @rule(op.Mul(v.x, v._), keeps=EXACT)
    def drop_factor(b, x):
        return x

    @rule(op.Tan(v.x), keeps=ROUNDING)
    def expand_tangent(b, x):
        return b.Div(b.Sin(x), b.Cos(x))

    with pytest.raises(CheckError, match="breaks EXACT"):
        nearly = model("c = Constant<value_float = 1.0000002>() y = Mul(x, c)")
        verified([Rewrite(drop_factor, expand_tangent)], nearly)


def test_a_pass_without_rules_is_named_even_if_it_reports_no_change():
    with pytest.raises(CheckError, match="pass return-the-input broke the model"):
        verified([ReturnTheInput()])


def test_a_lossy_pass_is_held_to_a_valid_structure_only():
    with pytest.raises(CheckError, match="pass lose-node broke the model: invalid graph"):
        verified([LoseNode()])
    lossy = ReturnTheInput()
    lossy.keeps = LOSSY
    assert "return-the-input" in verified([lossy]).unchecked[0]


@pytest.mark.parametrize(
    ("last", "why"), [("private.Secret(b)", "Secret"), ("RandomNormalLike(b)", "change from run to run")]
)
def test_it_says_why_it_cannot_check(last, why):
    verifier = verified([Rewrite(drop_double_negation)], model(f"a = Neg(x) b = Neg(a) y = {last}"))
    [line] = verifier.unchecked
    assert (verifier.checked, line.startswith("not checked: "), why in line) == (0, True, True)


def test_the_first_rewrite_that_mixes_types_is_blamed_though_a_later_one_reaches_the_output():
    @rule(op.Neg(v.x), keeps=EXACT)
    def multiply_in_float64(b, x):
        return b.Mul(np.array(-1.0), x) if b.root.output.is_output else b.Mul(x, np.array(-1.0))

    with pytest.raises(CheckError, match="on Neg node 'a'"):
        verified([Rewrite(multiply_in_float64)], model("a = Neg(x) y = Neg(a)"))


def test_a_loop_may_carry_values_of_different_types():
    text = """
        <ir_version: 10, opset_import: ["": 21]>
        g (int64 n, bool go, float[2] x) => (float[2] y, int64 m) {
            y, m = Loop<body = step (int64 i, bool c, float[2] a, int64 k) => (bool d, float[2] b, int64 l) {
                d = Identity(c)  b = Neg(a)  l = Neg(k)
            }>(n, go, x, n)
        }"""
    sound = load(onnx.parser.parse_model(text.split("g (")[0] + "g (float x) => (float y) { y = Neg(x) }"))
    assert new_fault(sound, load(onnx.parser.parse_model(text))) is None
