"""What the report says must be what happened."""

import numpy as np
import pytest

import graphq
from tests.quantizer.models import build, mlp, random_weight, residual_network, samples, sqnr

SQUARE = (16, 16)


def test_a_sequence_output_is_measured_and_held_to_a_budget():
    text = "(float[N,16] x) => (seq(float[N,16]) y) { a = MatMul(x, W)  y = SequenceConstruct(a, a) }"
    proto = build(text, W=SQUARE)
    assert 30 < graphq.quantize(proto, samples(proto)).report.sqnr_db < 60
    with pytest.raises(graphq.GraphqError, match="cannot be met"):
        graphq.quantize(proto, samples(proto), min_sqnr=90)


def test_text_outputs_confirm_no_budget():
    proto = build("(float[N,16] x) => (string[N,16] y) { a = MatMul(x, W)  y = Cast<to=8>(a) }", W=SQUARE)
    assert graphq.quantize(proto, samples(proto)).report.check.startswith("not checked")
    with pytest.raises(graphq.GraphqError, match="cannot be confirmed"):
        graphq.quantize(proto, samples(proto), min_sqnr=20)


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3e38])
def test_masked_scores_do_not_flatter_an_output(mask):
    text = """(float[N,16] x) => (float[N,16] y) <float zero = {0}> {
        a = MatMul(x, W)  padding = Less(x, zero)  y = Where(padding, mask, a)
    }"""
    proto = build(text, W=SQUARE, mask=np.float32(mask))
    assert 30 < graphq.quantize(proto, samples(proto)).report.sqnr_db < 60


@pytest.mark.parametrize("mask", [-1e4, -1e9, -np.inf])
def test_banned_words_do_not_flatter_a_language_model(mask):
    text = "(float[N,T,16] x) => (float[N,T,1200] y) { a = MatMul(x, W)  y = Add(a, B) }"
    proto = build(text, W=(16, 1200), B=np.where(np.arange(1200) % 100, 0, mask).astype(np.float32))
    assert 30 < graphq.quantize(proto, samples(proto, 2)).report.sqnr_db < 60


@pytest.mark.parametrize("mask", [-1e9, -np.inf])
def test_a_mask_in_a_bias_is_not_quantized(mask):
    text = "(float[N,4,6,6] x) => (float[N,4,6,6] y) { [masked] a = Conv(x, W, B)  y = Softmax<axis=1>(a) }"
    proto = build(text, W=(4, 4, 1, 1), B=np.float32([0, 1, mask, 0]))
    decision = graphq.quantize(proto, samples(proto)).report.decisions["masked"]
    assert (decision.scheme, decision.reason) == ("weights", "it reads an attention mask")


def test_a_budget_raises_layers_that_only_store_an_8_bit_weight():
    text = "(float[N,4,6,6] x) => (float[N,4,6,6] y) { [up] a = ConvTranspose(x, T)  y = Conv(a, W) }"
    lopsided = random_weight((4, 4, 1, 1), 3) + np.float32([300, -300, 0, 0])[:, None, None, None]
    proto = build(text, T=lopsided, W=(4, 4, 1, 1))
    data = samples(proto, 32, x=lambda random, shape: random.standard_normal(shape)[:, [0, 0, 2, 3]])
    result = graphq.quantize(proto, data, min_sqnr=30)
    assert result.report.float_layers == {"up": "it fell back to meet the accuracy floor"}
    assert sqnr(proto, result.model, data) > 30


def test_convolutions_without_data_say_what_would_help():
    text = "(float[N,4,6,6] x) => (float[N,4,6,6] y) { y = Conv(x, W) }"
    report = graphq.quantize(build(text, W=(4, 4, 1, 1))).report
    assert report.decisions["y/Conv"].scheme == "weights"
    assert "--data" in report.decisions["y/Conv"].reason


def test_samples_that_are_all_zeros_get_a_warning():
    assert "all zeros" in graphq.quantize(mlp(), np.zeros((4, 32), np.float32)).report.warnings[0]


def test_statistics_may_have_seen_the_samples_of_the_check():
    data = samples(mlp())
    report = graphq.quantize(mlp(), data, stats=graphq.calibrate_activations(mlp(), data)).report
    assert "statistics may include" in report.check


@pytest.mark.parametrize(("name", "warnings"), [("inner", 0), ("head", 1)])
def test_a_result_range_without_effect_gets_a_warning(name, warnings):
    proto, recipe = residual_network(), f'layers {{ name: "{name}" result_range {{ min: 0 max: 9 }} }}'
    found = graphq.quantize(proto, samples(proto), recipe=recipe).report.warnings
    assert sum("result_range" in warning for warning in found) == warnings


def test_integer_io_names_what_stays_in_float():
    text = """(float[N,16] x, float[N,16] kept, float unread) => (float[N,16] y, float[N,16] kept) {
        a = MatMul(x, W)  y = Add(a, kept)
    }"""
    proto = build(text, W=SQUARE)
    result = graphq.quantize(proto, samples(proto), integer_io=True)
    assert [x.dtype for x in result.model.graph.inputs] == [np.uint8, np.float32, np.float32]
    assert result.report.warnings == ["These inputs and outputs could not be made integers: kept, unread."]


def test_a_layers_name_does_not_also_select_the_maker_of_a_result_so_named():
    text = "(float[N,16] x) => (float[N,16] y) { [first] a = MatMul(x, W)  [a] y = MatMul(a, W2) }"
    proto = build(text, W=SQUARE, W2=SQUARE)
    report = graphq.quantize(proto, recipe='layers { name: "a" exclude: true }').report
    assert list(report.layers) == ["first"]


@pytest.mark.parametrize(("score", "drop"), [(None, 0.1), (np.ones(3), 0.1), (np.nan, 0.1), (1, -1)])
def test_a_budget_that_means_nothing_is_refused(score, drop):
    with pytest.raises(graphq.GraphqError, match="must"):
        graphq.quantize(mlp(), metric=lambda _: score, max_drop=drop)


def test_an_agreement_that_holds_for_no_output_is_not_passed_in_silence():
    proto = build("(float[N,16] x) => (float[N,16] y) { a = MatMul(x, W)  y = Tanh(a) }", W=SQUARE)
    report = graphq.quantize(proto, samples(proto), min_agreement=0.99).report
    assert any("agreement had no effect" in warning for warning in report.warnings)
