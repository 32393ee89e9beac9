import re
from dataclasses import replace

import numpy as np
import onnx
import pytest
from hypothesis import strategies as st

from graphq import GraphqError
from graphq.dialects.onnx import schema
from graphq.rewrite import EXACT, FINITE, NO_OVERFLOW, NONEMPTY, ROUNDING, Skip, op, rule, v, within
from graphq.testing import check_rule, generator
from graphq.testing.rules import checked_examples
from graphq.testing.site import GENERATORS, any_node
from tests.testing import planted, planted_edges

RIGHT, WRONG = planted.RIGHT | planted_edges.RIGHT, planted.WRONG | planted_edges.WRONG

QUICK = [
    "forget_saturation", "take_int8_to_start_at_zero", "round_ties_upwards", "call_reassociation_exact",
    "forget_nan", "forget_equality", "forget_negative_numbers", "take_float32_to_hold_any_int32",
    "forget_beta", "approximate_gelu", "average_before_relu", "forget_steep_slopes", "swap_two_roots",
    "hard_code_float32", "commute_for_ever", "assume_both_limits", "spell_out_softplus",
    "add_before_halving", "compare_without_subtracting", "flatten_by_reshaping", "take_a_far_end_for_the_end",
    "gate_by_multiplying", "pool_at_most_two_axes", "merge_pads_that_reflect",
    "pass_indices_through_sixteen_bits", "forget_the_training_mode",
]  # fmt: skip

HEADER = '<ir_version: 10, opset_import: ["": 21]>'


def failure_of(checked, **options):
    with pytest.raises(AssertionError) as raised:
        check_rule(checked, **options)
    return str(raised.value)


@pytest.mark.parametrize(
    "name", [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in WRONG]
)
def test_wrong_rule_is_caught_and_its_counterexample_can_be_pasted(name, monkeypatch):
    monkeypatch.setattr("graphq.testing.search._SHRINKING_ATTEMPTS", 10)
    message = failure_of(WRONG[name])
    assert re.match(rf"rule {name} \(.*planted\w*.py:\d+\) is wrong: ", message)
    code = message.partition("To reproduce it:")[2].partition("It becomes:")[0]
    with pytest.raises(AssertionError, match="is wrong"):
        exec(code, {"check_rule": check_rule, name: WRONG[name]})


@pytest.mark.parametrize("count", [3, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [name for name in RIGHT if name != "attend_by_einsum"])
def test_right_rule_raises_no_alarm(name, count):
    assert check_rule(RIGHT[name], count=count) is None


def test_counterexample_is_shrunk_and_the_same_every_time():
    message = failure_of(WRONG["round_ties_upwards"])
    assert message.count(" = Round ") == 1
    assert re.search(r"inputs = \{'x': \[?-?\d+\.5\]?\}", message)
    assert failure_of(WRONG["round_ties_upwards"]) == message


def test_rule_that_never_fires_fails_with_its_own_reason(monkeypatch):
    monkeypatch.setattr("graphq.testing.rules._SCOUTED", 20)

    @rule(op.Relu(v.x), keeps=EXACT)
    def decline(b, x):
        return Skip("not today")

    message = failure_of(decline, count=10)
    assert "rarely fires: on 0 of" in message
    assert "not today" in message


def test_examples_stand_in_for_a_pattern_that_cannot_be_grown():
    @rule(op.Neg(v.x).where(lambda y: y.name == "special"), keeps=EXACT)
    def forget_the_sign(b, x):
        return b.Abs(x)

    model = f"{HEADER} g (float[N] x) => (float[N] special) {{ special = Neg(x) }}"
    assert "is wrong" in failure_of(forget_the_sign, examples=[model])
    check_rule(forget_the_sign, examples=[(model, {"x": [-1, -2]})], count=0)
    assert "does not fire" in failure_of(forget_the_sign, examples=[model.replace("special", "y")])


def test_rule_that_is_wrong_in_one_opset_fails_and_is_told_which():
    message = failure_of(WRONG["be_one_opset_late"])
    assert "That is in opset 18" in message
    assert "That is in opset" not in failure_of(WRONG["forget_negative_numbers"])


def test_a_rule_on_another_domain_is_not_advised_to_name_an_opset():
    @rule(op["com.microsoft"].Gelu(v.x.dtype("float32")), keeps=ROUNDING)
    def standardize(b, x):
        return b.Gelu(x)

    message = failure_of(standardize)
    assert "testing b.opset" in message and "opset=" not in message


def test_an_exception_is_reported_at_a_line_of_the_rule_and_not_of_graphq():
    reads_an_input = rule(op.Relu(v.x), keeps=EXACT)(lambda b, x: b.constant(np.maximum(x.numpy(), 0)))
    assert re.search(r"it raises .* at \S*test_check_rule.py:\d+", failure_of(reads_an_input))
    assert "opset=N)')\n" in failure_of(WRONG["fuse_mish_in_any_opset"])


def test_an_assumption_excuses_only_what_it_names():
    naive = WRONG["spell_out_softplus"]
    assert "inf instead of" in failure_of(replace(naive, assumes=FINITE & NONEMPTY))
    assert "inf instead of" in failure_of(replace(naive, assumes=within(-100, 100)))
    check_rule(replace(naive, assumes=NO_OVERFLOW), count=5)


def test_large_pattern_fires_on_most_of_the_models_that_are_asked_for():
    fired = checked_examples(RIGHT["attend_by_einsum"], (), 5)
    assert len(fired) >= 3


def test_matches_in_a_large_model_are_cut_out_and_searched():
    """The layers before the match never give it a value on which the rule fails."""
    model = onnx.parser.parse_model(
        f"{HEADER} g (float[N,300] x) => (float[N,300] y) {{ p = MatMul(x, w) t = Tanh(p) y = Softplus(t) }}"
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(300, dtype=np.float32), "w"))
    naive = rule(op.Softplus(v.x), keeps=ROUNDING)(lambda b, x: b.Log(b.Add(b.Exp(x), 1)))
    message = failure_of(naive, examples=[model], count=0)
    assert "inf instead of" in message
    assert "MatMul" not in message
    check_rule(replace(naive, assumes=within(-5, 5)), examples=[model], count=0)


def test_users_generator_teaches_it_a_custom_operator(monkeypatch):
    monkeypatch.setitem(GENERATORS, ("com.microsoft", "FusedMatMul"), None)

    @generator("FusedMatMul", domain="com.microsoft")
    def fused_matmul(site):
        a = site.operand(0, site.shape(2, 2))
        site.operand(1, (a.shape[1], site.draw(st.integers(1, 3))))
        site.attribute("alpha", [2.0, 1.0])

    def unfuse(factor):
        pattern = op["com.microsoft"].FusedMatMul(v.x.dtype("float32"), v.w, alpha=v.alpha)
        return rule(pattern, keeps=ROUNDING)(lambda b, x, w, alpha: b.Mul(b.MatMul(x, w), factor(alpha)))

    check_rule(unfuse(lambda alpha: alpha), count=10)
    assert "is wrong" in failure_of(unfuse(lambda alpha: 1.0))


def test_rules_on_tensorflow_operators_are_checked_too():
    tf = op["tf"]

    @rule(tf.Relu(tf.Relu6(v.x)), keeps=EXACT)
    def forget_the_six(b, x):
        return b["tf"].Relu(x)

    code = failure_of(forget_the_six).partition("To reproduce it:")[2].partition("It becomes:")[0]
    with pytest.raises(AssertionError, match=r"instead of 6\.0"):
        exec(code, {"check_rule": check_rule, "forget_the_six": forget_the_six})


def test_a_function_that_is_no_rule_is_refused():
    with pytest.raises(GraphqError, match="not a rule"):
        check_rule(np.negative)


ONNX_OPS = [known for known in GENERATORS if not known.domain and schema(known, 24)]


def test_it_knows_the_common_operators():
    assert len(ONNX_OPS) >= 100


@pytest.mark.parametrize("known", ONNX_OPS, ids=str)
def test_generator_grows_nodes_that_run(known):
    """A rule that makes the node anew fires only on models that a runtime accepts."""
    seen = set()

    def copy(b):
        if not b.root.origin:
            seen.add(b.root.op)
            return b.like(b.root, *b.root.inputs).outputs
        return None

    check_rule(rule(any_node(known), keeps=EXACT)(copy), count=2)
    assert seen == {known}
