import numpy as np
import pytest

from graphq.rewrite import EXACT, ROUNDING, steps
from graphq.runtime import CannotRun
from graphq.runtime.inputs import generate_inputs
from graphq.runtime.reference import ReferenceSession
from graphq.testing import assert_equivalent
from graphq.testing.text import as_model


def model(body, constants="", signature="(float[N,4] x) => (float[N,4] y)"):
    return f'<ir_version: 10, opset_import: ["": 21]> g {signature} <{constants}> {{ {body} }}'


def differ(a, b, complaint, **options):
    with pytest.raises(AssertionError, match=complaint):
        assert_equivalent(a, b, **options)


def test_rounding_allows_for_cancellation_and_for_no_more():
    cancelling = model("t = Add(x, a) y = Add(t, b)", "float a = {1000.125}, float b = {-1000}")
    assert_equivalent(cancelling, model("y = Add(x, c)", "float c = {0.125}"))
    differ(cancelling, model("y = Add(x, c)", "float c = {0.125}"), "breaks EXACT", keeps=EXACT)
    differ(cancelling, model("y = Add(x, c)", "float c = {0.135}"), "breaks ROUNDING")
    differ(model("y = Identity(x)"), model("y = Mul(x, c)", "float c = {1.0001}"), "breaks ROUNDING")


def test_rounding_may_tip_a_value_over_a_threshold():
    divided = model("t = Div(x, c) y = Floor(t)", "float c = {41}")
    multiplied = model("r = Reciprocal(c) t = Mul(x, r) y = Floor(t)", "float c = {41}")
    data = {"x": np.full((1, 4), 41, np.float32)}
    differ(divided, multiplied, "is 0.0 instead of 1.0", data=data, keeps=EXACT)
    assert_equivalent(divided, multiplied, data, ROUNDING)


def test_an_attention_mask_excuses_nothing():
    def attention(factor):
        return model(
            """m = Cast<to = 1>(flags) off = Sub(one, m) bias = Mul(off, least) s = Mul(x, c) t = Add(s, bias)
            y = Softmax(t)""",
            f"float one = {{1}}, float least = {{-3.4028235e38}}, float c = {{{factor}}}",
            "(float[N,4] x, int64[N,4] flags) => (float[N,4] y)",
        )

    differ(attention(1), attention(1.01), "breaks ROUNDING")


def test_nan_equals_nan_and_zero_has_no_sign():
    assert_equivalent(model("y = Sqrt(x)"), model("t = Identity(x) y = Sqrt(t)"), keeps=EXACT)
    assert_equivalent(model("y = Sub(x, x)"), model("t = Sub(x, x) y = Neg(t)"), keeps=EXACT)
    differ(model("y = Sqrt(x)"), model("t = Abs(x) y = Sqrt(t)"), "instead of nan")


def test_steps_are_those_of_the_outputs_qparams():
    def shifted(amount):
        constants = f"float s = {{0.25}}, int8 z = {{0}}, float c = {{{amount}}}"
        return model("t = Add(x, c) q = QuantizeLinear(t, s, z) y = DequantizeLinear(q, s, z)", constants)

    assert_equivalent(shifted(0), shifted(0.2), keeps=steps(1))
    differ(shifted(0), shifted(0.3), r"breaks steps\(1\)", keeps=steps(1))
    assert_equivalent(shifted(0), shifted(0.3), keeps=steps(2))


def test_names_types_and_shapes_count():
    same = model("y = Identity(x)")
    differ(same, model("z = Identity(x)", signature="(float[N,4] x) => (float[N,4] z)"), "outputs are")
    differ(same, model("y = Cast<to = 11>(x)", signature="(float[N,4] x) => (double[N,4] y)"), "is float64")
    differ(same, model("y = Transpose(x)", signature="(float[N,4] x) => (float[4,N] y)"), r"float32\[4, 2\]")


def test_the_reference_runs_what_onnx_runtime_cannot():
    signature = "(int16[N] x) => (int16[N] y)"
    assert_equivalent(model("y = Relu(x)", "", signature), model("y = Max(x, z)", "int16 z = {0}", signature))
    differ(model("y = Relu(x)", "", signature), model("y = Abs(x)", "", signature), "instead of 0")


def test_the_reference_dequantizes_in_old_opsets_too():
    text = model("y = DequantizeLinear(x, s)", "float s = {0.5}", "(uint8[N] x) => (float[N] y)")
    session = ReferenceSession(as_model(text.replace("21", "13")))
    assert session.run({"x": np.uint8([3])})["y"].tolist() == [1.5]


def test_a_model_that_nothing_runs_is_no_evidence():
    with pytest.raises(CannotRun):
        assert_equivalent(model("y = Reshape(x, s)", "int64[2] s = {7, 4}"), model("y = Identity(x)"))


def test_generated_inputs_suit_a_transformer():
    text = model(
        "flat = Flatten(ids) y = Gather(table, flat)",
        "float[3] table = {1, 2, 3}, float gain = {2}",
        "(int64[batch,length] ids, int64[n,m] attention_mask, float gain) => (float[?,?] y)",
    )
    feeds = generate_inputs(as_model(text), 3)
    assert len({feed["ids"].shape for feed in feeds}) == 3
    assert {int(x) for feed in feeds for x in feed["ids"].flat} == {0, 1, 2}
    for feed in feeds:
        assert feed.keys() == {"ids", "attention_mask"}
        assert feed["attention_mask"].shape == feed["ids"].shape
        assert feed["attention_mask"][:, 0].all()
        assert (np.diff(feed["attention_mask"]) <= 0).all()
