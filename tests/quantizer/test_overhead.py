"""The time that accuracy may cost goes where it does the outputs most good."""

from functools import partial

import numpy as np
import pytest

import graphq
from graphq.evaluate import Floor
from graphq.evaluate.disturbance import Disturbance, NoisyModel
from graphq.formats import to_bytes
from tests.quantizer.models import NO_FLOOR, build, encoder, ops, random_weight, samples, sentences, sqnr

quantize = partial(graphq.quantize, mode="static")
PER_TOKEN = "a scale for each token"
ENOUGH_FOR_ONE = "max_overhead: 0.25"


def two_branches(first, second, loud=30):
    """Two layers with the same trouble, whose results reach the output with these weights."""
    proto = build(
        """(float[1,256,256] a, float[1,256,256] b) => (float[1,256,256] y) {
            [first] p = MatMul(a, W)  [second] q = MatMul(b, V)
            m = LayerNormalization(p, F)  n = LayerNormalization(q, S)  y = Add(m, n)
        }""",
        W=(256, 256),
        V=random_weight((256, 256), 5),
        F=np.full(256, first, np.float32),
        S=np.full(256, second, np.float32),
    )

    def tokens(random, shape):
        return random.standard_normal(shape) * np.float32([loud, *[1] * 255])[:, None]

    return proto, samples(proto, a=tokens, b=tokens)


def scaled(result):
    return [name for name, treatments in result.report.layers.items() if PER_TOKEN in treatments]


@pytest.mark.parametrize(("weights", "favoured"), [((1, 0.05), "first"), ((0.05, 1), "second")])
def test_the_layer_that_the_output_depends_on_is_served_first(weights, favoured):
    proto, data = two_branches(*weights)
    assert scaled(quantize(proto, data, recipe=ENOUGH_FOR_ONE)) == [favoured]


def test_the_latency_budget_trades_operators_for_accuracy():
    proto, data = two_branches(1, 1)
    fast, best = (quantize(proto, data, recipe=f"max_overhead: {x}", **NO_FLOOR) for x in ("0", "inf"))
    assert (scaled(fast), scaled(best)) == ([], ["first", "second"])
    assert "Div" not in ops(fast.model)
    assert sqnr(proto, best.model, data) > sqnr(proto, fast.model, data) + 10


def test_the_default_latency_budget_grows_for_a_large_gain_and_a_given_one_does_not():
    proto, data = two_branches(1, 0.001, loud=100)
    assert scaled(graphq.quantize(proto, data, **NO_FLOOR)) == ["first"]
    assert not scaled(graphq.quantize(proto, data, recipe="max_overhead: 0.06", **NO_FLOOR))
    assert not scaled(graphq.quantize(*two_branches(1, 0.001, loud=2), **NO_FLOOR))


def test_the_small_head_of_a_large_model_does_not_clip_a_louder_sample():
    proto = build(
        """(float[1,256,256] x) => (float[1,64] y) {
            p = MatMul(x, W)  mean = ReduceMean<axes = [1], keepdims = 0>(p)  [head] y = MatMul(mean, V)
        }""",
        W=(256, 256),
        V=(256, 64),
    )
    result = quantize(proto, samples(proto, 32))
    assert "head" in scaled(result)
    louder = samples(proto, seed=1, x=lambda random, shape: random.standard_normal(shape) + 0.3)
    assert sqnr(proto, result.model, louder) > 30


def test_a_written_recipe_repeats_the_choices():
    proto, data = two_branches(1, 0.05)
    result = quantize(proto, data, recipe=ENOUGH_FOR_ONE)
    assert to_bytes(quantize(proto, data, recipe=result.report.recipe).model) == to_bytes(result.model)


@pytest.mark.parametrize(
    ("loud", "options"), [(30, {"min_sqnr": 33}), (3000, {})], ids=["budget", "collapse"]
)
def test_the_latency_budget_is_lifted_before_any_layer_goes_back_to_float(loud, options):
    proto, data = two_branches(1, 1, loud)
    result = quantize(proto, data, **options)
    assert scaled(result) == ["first", "second"] and result.report.sqnr_db > 33
    assert to_bytes(quantize(proto, data, recipe=result.report.recipe).model) == to_bytes(result.model)


def test_what_the_recipe_demands_is_done_whatever_it_costs():
    proto, data = two_branches(1, 1)
    recipe = "max_overhead: 0 activations { granularity: PER_TOKEN move_outliers: true centre: true }"
    found = ops(quantize(proto, data, recipe=recipe).model)
    assert (found["Div"], found["Mul"]) == (2, 4) and found["Add"] > 2


def test_stored_statistics_are_enough_to_move_outliers():
    proto, data = encoder(), sentences(32)
    with_data, with_statistics = (
        sqnr(proto, quantize(proto, **evidence).model, sentences(seed=1))
        for evidence in ({"data": data}, {"stats": graphq.calibrate_activations(proto, data)})
    )
    plain = quantize(
        proto, data, recipe="activations { move_outliers: false } repair: false", **NO_FLOOR
    ).model
    assert with_statistics > max(with_data - 3, sqnr(proto, plain, sentences(seed=1)) + 6)


def test_random_operators_play_no_part_in_the_choice():
    proto, data = two_branches(0.05, 1)
    proto.graph.node[-1].output[0] = "sum"
    proto.graph.node.add(op_type="RandomNormalLike", input=["sum"], output=["noise"])
    proto.graph.node.add(op_type="Add", input=["sum", "noise"], output=["y"])
    assert NoisyModel(graphq.load(proto), data, [[Disturbance("a", 0)]]).error([0], 0) == 0
    assert scaled(quantize(proto, data, recipe=ENOUGH_FOR_ONE)) == ["second"]


@pytest.mark.parametrize("share", ["-1", "nan"])
def test_a_latency_budget_below_nothing_is_refused(share):
    with pytest.raises(graphq.GraphqError, match="max_overhead"):
        quantize(*two_branches(1, 1), recipe=f"max_overhead: {share}")


def test_noise_is_followed_to_the_output_from_inside_a_branch_too():
    proto = build(
        """(float[64,64] x) => (float[64,64] y) {
            [outer] p = Mul(x, Two)
            yes = Constant<value = bool {1}>()
            q = If(yes) <
                then_branch = taken () => (float[64,64] r) { [inner] r = Mul(x, Three) },
                else_branch = other () => (float[64,64] s) { [idle] s = Neg(x) }
            >
            y = Add(p, q)
        }""",
        Two=np.float32([2]),
        Three=np.float32([3]),
    )
    probes = [[Disturbance("x", 0.3, [name])] for name in ("outer", "inner", "idle")]
    noisy = NoisyModel(graphq.load(proto), [{"x": np.ones((64, 64), np.float32)}], probes, Floor(min_sqnr=0))
    found = [noisy.error([index], 0) for index in range(3)]
    assert found == pytest.approx([gain**2 * 0.3**2 / 3 / 5**2 for gain in (2, 3, 0)], rel=0.05)


def test_a_head_that_shares_its_table_is_smoothed_and_the_table_stored_once():
    gain = np.where(np.arange(64) % 32, 1, 30).astype(np.float32)
    proto = build(
        """(int64[N,T] ids) => (float[N,T,512] y) {
            x = Gather(Table, ids)  h = MatMul(x, W)  n = LayerNormalization(h, Gain, Shift)
            t = Transpose(Table)  [head] y = MatMul(n, t)
        }""",
        Table=random_weight((512, 64)) / np.sqrt(gain), W=(64, 64), Gain=gain, Shift=(64,),
    )  # fmt: skip
    data, unseen = (samples(proto, 16, x, ids=lambda rng, shape: rng.integers(0, 512, shape)) for x in (0, 1))
    plain = quantize(proto, data, recipe="activations { move_outliers: false }", **NO_FLOOR).model
    result = quantize(proto, data, **NO_FLOOR)
    assert "SmoothQuant" in result.report.layers["head"]
    assert result.model.weight_bytes < 1.1 * plain.weight_bytes
    assert sqnr(proto, result.model, unseen) > sqnr(proto, plain, unseen) + 1
