"""Each cause is planted, must be named, and must be gone once its advice is followed."""

import numpy as np
import onnx
import pytest

import graphq
from graphq.debug import diagnose
from tests.debug.models import DIGITS, by_onnxruntime, digit_samples, normal, parse, perceptron, sequences
from tests.quantizer.models import NO_FLOOR

PLAIN = "repair: false activations { granularity: PER_TENSOR move_outliers: false calibration: MINMAX }\n"


def kinds(findings):
    return [cause.kind for cause in findings.causes]


def gain_from_advice(model, quantized, feeds, kind):
    before = diagnose(model, quantized, feeds)
    assert kind in kinds(before)
    after = diagnose(model, graphq.quantize(model, feeds, recipe=before.recipe).model, feeds)
    assert kind not in kinds(after)
    return after.comparison.sqnr_db - before.comparison.sqnr_db


def test_a_sound_model_has_no_cause():
    model, feeds = DIGITS / "model.onnx", digit_samples(4)
    assert kinds(diagnose(model, graphq.quantize(model, feeds).model, feeds)) == []


def test_saturation_is_named_whether_or_not_this_processor_shows_it(tmp_path):
    weight = np.float32(1) + normal(32, 16) / 50
    model = parse("g (float[1, 24, 32] x) => (float[1, 24, 16] y) { [dense] y = MatMul(x, w) }", w=weight)
    feeds = [{"x": np.abs(np.tanh(3 * feed["x"]))} for feed in sequences()]
    quantized = by_onnxruntime(model, feeds, tmp_path, reduce_range=False)
    if graphq.compare(model, quantized, feeds).sqnr_db < 20:
        assert diagnose(model, quantized, feeds).layers[0].shares.saturation > 0.9
        assert gain_from_advice(model, quantized, feeds, "saturation") > 20
    assert kinds(diagnose(model, quantized)) == ["saturation-risk"]


@pytest.mark.parametrize("padded", [True, False])
def test_a_quantized_mask(padded, tmp_path):
    model = parse(
        """g (float[1, 24, 32] x, bool[1, 1, 16] keep) => (float[1, 24, 16] y) {
            [scores] s = MatMul(x, w)
            [mask] m = Where(keep, zero, least)
            [masked] t = Add(s, m)
            y = Softmax(t)
        }""",
        w=normal(32, 16) / 3,
        zero=np.float32(0),
        least=np.float32(-1e30),
    )
    feeds = [feed | {"keep": (np.arange(16) < 16 - 4 * padded)[None, None]} for feed in sequences()]
    quantized = by_onnxruntime(model, feeds, tmp_path)
    assert gain_from_advice(model, quantized, feeds, "mask") > (20 if padded else 0)
    assert "masked" in diagnose(model, quantized, feeds).causes[0].layers


def test_a_concat_of_very_different_ranges(tmp_path):
    model = parse(
        """g (float[1, 24, 32] x) => (float[1, 24, 4] y) {
            boxes = MatMul(x, large)
            scores = MatMul(x, small)
            [join] both = Concat <axis = 2> (boxes, scores)
            [head] y = MatMul(both, w)
        }""",
        large=normal(32, 4) * 300,
        small=normal(32, 4, seed=1),
        w=np.concatenate([normal(4, 4) / 300, normal(4, 4, seed=2)]),
    )
    assert gain_from_advice(model, by_onnxruntime(model, sequences(), tmp_path), sequences(), "concat") > 15


@pytest.mark.parametrize(
    ("kind", "loudness"),
    [
        ("outlier-channel", np.where(np.arange(32) == 5, 100, 1)),
        ("outlier-token", np.where(np.arange(24) == 5, 100, 1)[:, None]),
    ],
)
def test_outliers(kind, loudness):
    model, feeds = perceptron(), sequences(scale=loudness)
    if kind == "outlier-channel":
        weight = normal(32, 48, seed=1) / 8 / loudness[:, None]
        model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(weight.astype(np.float32), "w1"))
    quantized = graphq.quantize(model, feeds, recipe=PLAIN, **NO_FLOOR).model
    assert [x for x in kinds(diagnose(model, quantized, feeds)) if "outlier" in x] == [kind]
    assert gain_from_advice(model, quantized, feeds, kind) > 10


def test_outliers_that_remain_after_smoothquant():
    loudness = np.where(np.arange(32) == 5, 300, 1)
    weight = (normal(32, 16) / np.sqrt(loudness[:, None])).astype(np.float32)
    model = parse("g (float[1, 24, 32] x) => (float[1, 24, 16] y) { [dense] y = MatMul(x, w) }", w=weight)
    feeds = sequences(scale=loudness)
    recipe = "repair: false activations { outlier_strength: 0.1 float_channels: 0 granularity: PER_TENSOR }"
    quantized = graphq.quantize(model, feeds, recipe=recipe, **NO_FLOOR).model
    assert kinds(diagnose(model, quantized, feeds)) == ["outlier-remains"]
    assert gain_from_advice(model, quantized, feeds, "outlier-remains") > 6


def with_a_loud_output_channel():
    return parse(
        "g (float[1, 24, 32] x) => (float[1, 24, 16] y) { [dense] a = MatMul(x, w) y = Tanh(a) }",
        w=normal(32, 16) / np.where(np.arange(16) == 3, 0.05, 8).astype(np.float32),
    )


def test_outliers_in_a_quantized_result(tmp_path):
    model = with_a_loud_output_channel()
    quantized = by_onnxruntime(model, sequences(), tmp_path)
    assert gain_from_advice(model, quantized, sequences(), "outlier-result") > 10


@pytest.mark.parametrize(("kind", "scale"), [("clipping", 0.1), ("wide-range", 60)])
def test_a_range_from_unlike_samples(kind, scale):
    quantized = graphq.quantize(perceptron(), sequences(scale=scale), recipe=PLAIN, **NO_FLOOR).model
    assert gain_from_advice(perceptron(), quantized, sequences(), kind) > 10


def test_one_scale_for_uneven_weights():
    feeds, recipe = sequences(), PLAIN + "weights { granularity: PER_TENSOR }\n"
    model = with_a_loud_output_channel()
    assert (
        gain_from_advice(
            model, graphq.quantize(model, feeds, recipe=recipe, **NO_FLOOR).model, feeds, "weights"
        )
        > 5
    )


def test_a_weight_dequantized_on_every_call():
    text = "g (float[8, 32] x) => (float[8, 16] y) {{ {} [dense] y = Gemm({}, w, b) }}"
    integers, bias, feeds = (
        np.rint(normal(32, 16) * 15).astype(np.int8),
        normal(16),
        [{"x": normal(8, 32)}] * 2,
    )
    model = parse(text.format("", "x"), w=integers / np.float32(16), b=bias)
    quantizers = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) w = DequantizeLinear(c, s)"
    quantized = parse(text.format(quantizers, "d"), c=integers, s=np.float32(1 / 16), z=np.uint8(128), b=bias)
    assert str(diagnose(model, quantized).layers[0].kernel) == "float (Gemm)"
    gain_from_advice(model, quantized, feeds, "dequantized-weight")
