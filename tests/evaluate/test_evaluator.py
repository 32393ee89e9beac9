"""What the evaluator runs, and what `quantize` does with its answer."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphq
from graphq.evaluate import Comparer, Evaluator, pin_draws, split_samples
from graphq.evaluate.generated import likely_inputs
from graphq.formats import to_bytes
from graphq.quantizer import BudgetError
from graphq.runtime import open_session
from tests.quantizer.models import build, mlp, random_weight, samples, sqnr


def evaluate(reference, other, count=4):
    return Evaluator(graphq.load(reference), samples(reference, count)).compare(graphq.load(other))


@pytest.mark.parametrize(
    ("draw", "mean", "deviation"),
    [
        ("RandomNormalLike<mean=1.0, scale=2.0>(x)", 1, 2),
        ("RandomUniform<low=2.0, high=4.0, shape=[64,64]>()", 3, 0.577),
        ("Bernoulli(x)", 0.2, 0.4),
    ],
)
def test_pinned_draws_repeat_and_keep_their_distribution(draw, mean, deviation):
    model = graphq.load(build(f"(float[N,64] x) => (float[N,64] y) {{ y = {draw} }}"))
    session, feed = open_session(pin_draws(model)), {"x": np.full((64, 64), 0.2, np.float32)}
    first, second = session.run(feed)["y"], session.run(feed)["y"]
    np.testing.assert_array_equal(first, second)
    assert (first.mean(), first.std()) == pytest.approx((mean, deviation), rel=0.1)


@pytest.mark.parametrize("draw", ["RandomNormalLike(x)", "Dropout(x, half, yes)"])
def test_random_operators_are_no_error(draw):
    proto = build(
        f"(float[N,8] x) => (float[N,8] y) <float half = {{0.5}}, bool yes = {{1}}> {{ y = {draw} }}"
    )
    assert graphq.compare(proto, proto, samples(proto)).sqnr_db == np.inf


@pytest.mark.parametrize("size", [1, 1000])
def test_float16_rounds_and_overflows_as_in_the_reference_implementation(size):
    text = "(float[N,8] x) => (float[N,8] y) {{ h = Cast<to={}>(x) a = Add(h, K) b = Mul(a, a) c = Div(b, a)"
    text += " d = Sub(c, K) y = Cast<to=1>(d) }}"
    wide, narrow = build(text.format(1), K=np.float32(99)), build(text.format(10), K=np.float16(99))
    x = samples(wide)[0]["x"] * size
    with np.errstate(all="ignore"):
        [y] = ReferenceEvaluator(narrow).run(None, {"x": x})
        expected = 10 * np.log10(np.square(x).sum() / np.square(x - y).sum())
    assert graphq.compare(wide, narrow, x).sqnr_db == pytest.approx(expected, abs=0.1)


def test_a_state_is_judged_by_what_it_does_to_the_next_run():
    text = """(float[1,8] a, float[1,8] b) => (float[1,8] c, float[1,8] d) {
        heard = Mul(b, Gain)  sum = Add(a, heard)  c = Sin(sum)  kept = Add(a, b)  d = Mul(kept, Keep)
    }"""

    def with_gain(gain):
        return evaluate(*(build(text, Gain=np.float32(gain), Keep=np.float32(keep)) for keep in (0.5, 0.57)))

    deaf = with_gain(0.01)
    assert (deaf["d"].kind, deaf.shortfall, deaf.samples) == ("state", None, 4) and deaf["d"].sqnr_db < 20
    assert with_gain(3).shortfall.startswith("output 'c'")


def test_a_cache_is_judged_by_the_outputs_that_read_it():
    text = """(float[1,T,8] x, float[1,P,8] old) => (float[1,8] y, float[1,S,8] new) {
        k = Mul(x, Gain)  new = Concat<axis=1>(old, k)  m = ReduceMean<axes=[1], keepdims=0>(new)  y = Cos(m)
    }"""
    found = evaluate(build(text, Gain=np.float32(1)), build(text, Gain=np.float32(1.2)))
    assert (found["new"].kind, found.shortfall) == ("state", None) and found["new"].sqnr_db < 20


def test_labels_are_judged_by_the_scores_behind_them():
    text = "(float[1,8] x) => (int64[1] y) { a = MatMul(x, W)  y = ArgMax<axis=1, keepdims=0>(a) }"
    weight, noise = random_weight((8, 10)), random_weight((8, 10), 1)
    loud, quiet = (
        evaluate(build(text, W=weight), build(text, W=weight + noise / x), 16) for x in (500, 1000)
    )
    assert (loud["y"].kind, loud["y"].top1_agreement) == ("labels", 1)
    assert quiet.headroom_db - loud.headroom_db == pytest.approx(6, abs=0.1)


@pytest.mark.parametrize(("count", "held_out"), [(2, 1), (16, 4), (128, 32), (1024, 32)])
@pytest.mark.parametrize("calibrates", [True, False])
def test_the_confirmation_sees_no_sample_of_the_other_parts(count, held_out, calibrates):
    split = split_samples(range(count), calibrates=calibrates)
    assert len(split.confirmation) == (held_out if calibrates else count - held_out)
    assert split.search and {*split.confirmation}.isdisjoint([*split.calibration, *split.search])
    assert not calibrates or [*split_samples(range(count), split.hold_out_every).calibration] == [
        *split.calibration
    ]


def test_generated_features_are_as_large_as_their_weights_suggest():
    sizes = np.float32([1e4, 1, 1e-2, 1])
    model = graphq.load(
        build(
            "(float[N,K] x) => (float[N,64] y) { y = MatMul(x, W) }",
            W=random_weight((4, 64)) / sizes[:, None],
        )
    )
    found = np.concatenate([feed["x"] for feed in likely_inputs(model, 30)]).std(0)
    assert found == pytest.approx(sizes, rel=0.4)


def test_a_result_that_does_not_run_is_refused_without_samples(monkeypatch):
    broken = build(
        "(float[N,32] x) => (float[N,10] y) { s = Shape(W)  r = Flatten<axis=0>(x)  y = Reshape(r, s) }",
        W=(7, 10),
    )
    monkeypatch.setattr("graphq.quantizer.stages.Job._build", lambda *_: graphq.load(broken))
    with pytest.raises(graphq.GraphqError, match="faulty"):
        graphq.quantize(mlp())


def test_a_recipe_that_forbids_fallback_is_refused_and_a_saved_recipe_keeps_a_lowered_floor():
    weight = random_weight((64, 64)) + np.float32([500, -500] * 32)[:, None]
    proto = build("(float[N,64] x) => (float[N,64] y) { y = MatMul(x, W) }", W=weight)
    data = samples(proto, x=lambda random, shape: random.standard_normal((shape[0], 32)).repeat(2, 1))
    with pytest.raises(BudgetError, match="20 dB are needed"):
        graphq.quantize(proto, data, mode="weights", recipe="repair: false")
    lowered = graphq.quantize(proto, data, mode="weights", min_sqnr=-20)
    assert to_bytes(graphq.quantize(proto, data, recipe=lowered.report.recipe).model) == to_bytes(
        lowered.model
    )


def test_an_agreement_is_a_share():
    with pytest.raises(graphq.GraphqError, match="from 0 to 1"):
        graphq.quantize(mlp(), samples(mlp()), min_agreement=95)


def test_an_output_that_eight_bits_cannot_hold_stays_a_float():
    text = """(float[N,16] x) => (float[N,9] y, float[N,5] z) <float pixels = {900}> {
        a = MatMul(x, A)  p = Mul(a, pixels)  b = MatMul(x, B)  z = Tanh(b)  y = Concat<axis=1>(p, z)
    }"""
    proto = build(text, A=(16, 4), B=(16, 5))
    data = samples(proto, 32)
    result = graphq.quantize(proto, data, integer_io=True)
    assert [x.dtype for x in result.model.graph.outputs] == [np.float32, np.uint8]
    assert 25 < result.report.comparison["z"].sqnr_db < 50
    again = graphq.quantize(proto, data, recipe=result.report.recipe)
    assert to_bytes(again.model) == to_bytes(result.model)


def test_a_recurrent_operators_state_has_no_floor_of_its_own():
    text = """(float[T,1,4] x, float[1,1,4] h) => (float[T,1,1,4] y, float[1,1,4] last) {
        y, last = GRU<hidden_size=4>(x, W, R, "", "", h)
    }"""
    comparer = Comparer(graphq.load(build(text, W=(1, 12, 4), R=(1, 12, 4))))
    ones = {"y": np.ones((2, 1, 1, 4), np.float32), "last": np.ones((1, 1, 4), np.float32)}
    assert comparer.feedback == {"last": "h"}
    assert comparer.compare([(ones, ones | {"last": 2 * ones["last"]})]).shortfall is None
    assert comparer.compare([(ones, ones | {"last": np.nan * ones["last"]})]).shortfall


def test_a_bias_may_be_wider_than_its_product():
    proto = build("(float[N,16] x) => (float[N,6] y) { a = MatMul(x, W)  y = Add(a, B) }", W=(16, 1), B=(6,))
    for recipe in (None, "activations { granularity: PER_TENSOR }"):
        result = graphq.quantize(proto, mode="dynamic", recipe=recipe)
        assert sqnr(proto, result.model, samples(proto)) > 30
