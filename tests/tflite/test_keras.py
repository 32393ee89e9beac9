"""Models that TensorFlow converts, and TensorFlow's own debugger."""

import csv
import io

import numpy as np
import pytest

import graphq
from graphq.debug import Converter, QuantizationDebugger, QuantizationDebugOptions, diagnose
from graphq.formats import to_bytes
from tests.tflite.models import floats, operators, sqnr

pytestmark = pytest.mark.slow

PICTURES = floats(32, 32, 32, 3)


@pytest.fixture(scope="module")
def tf():
    module = pytest.importorskip("tensorflow")
    module.keras.utils.set_random_seed(0)
    return module


def mobilenet(tf):
    """Untrained, so batch norm takes the samples' statistics."""
    model = tf.keras.applications.MobileNetV3Small(
        (32, 32, 3), weights=None, classes=10, classifier_activation=None, include_preprocessing=False
    )
    for layer in model.layers:
        layer.momentum = 0
    model(PICTURES, training=True)
    return model, PICTURES


def transformer(tf):
    layers, tokens = tf.keras.layers, tf.keras.Input((8,), dtype="int32")
    x = layers.Embedding(50, 32, embeddings_initializer=tf.keras.initializers.RandomNormal(0, 1))(tokens)
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(2, 16)(x, x))
    x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, "gelu")(x)))
    model = tf.keras.Model(tokens, layers.Dense(4)(layers.GlobalAveragePooling1D()(x)))
    return model, np.random.default_rng(0).integers(50, size=(64, 8), dtype=np.int32)


@pytest.mark.parametrize("build", [mobilenet, transformer])
def test_a_converted_model_quantizes_and_runs(tf, build):
    model, samples = build(tf)
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    original = converter.convert()
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    seen = np.delete(samples, np.s_[3::4], 0)  # graphq holds the others out
    converter.representative_dataset = lambda: ([x[None]] for x in seen)
    in_tensorflow = sqnr(original, converter.convert(), seen)
    for mode in ("auto", "dynamic", "weights", "static"):
        floor = {"min_sqnr": 0} if mode == "static" else {}
        result = graphq.quantize(original, samples, mode=mode, min_agreement=0, **floor)
        content = to_bytes(result.model)
        least = in_tensorflow - 3 if floor else 18
        assert result.report.layers and sqnr(original, content, seen) > least, mode
    assert {name for name, *types in operators(content) if "float32" in types} <= {"QUANTIZE", "DEQUANTIZE"}
    findings = diagnose(original, content, samples[:4])
    assert not findings.unpaired and "clipping" not in [cause.kind for cause in findings.causes]


def test_an_attention_mask_survives_graphq_and_is_blamed_in_tensorflows_model(tf):
    layers = tf.keras.layers
    x, kept = layers.Input((8, 16), name="x"), layers.Input((1, 8), dtype="bool", name="kept")
    model = tf.keras.Model([x, kept], layers.MultiHeadAttention(2, 8)(x, x, attention_mask=kept))
    full = [{"x": x[None], "kept": np.ones((1, 1, 8), bool)} for x in floats(32, 8, 16)]
    padded = [{**feed, "kept": np.arange(8)[None, None] < 6} for feed in full]
    converter = tf.lite.TFLiteConverter.from_keras_model(model)
    original = converter.convert()
    ours = graphq.quantize(original, full, mode="static", min_sqnr=0, min_agreement=0).model
    assert graphq.compare(original, ours, padded).sqnr_db > 20
    converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], lambda: padded
    assert [cause.kind for cause in diagnose(original, converter.convert(), padded).causes] == ["mask"]


def test_the_figures_are_those_of_tensorflows_debugger(tf):
    def dataset():
        return ([x[None, :8, :8]] for x in PICTURES[:6])

    def figures(debugger):
        debugger.run(), debugger.layer_statistics_dump(table := io.StringIO())
        rows = list(csv.DictReader(io.StringIO(table.getvalue())))
        numbers = [[float(x) for name, x in row.items() if not name.endswith("_name")] for row in rows]
        return (
            list(debugger.layer_statistics),
            [row["op_name"] for row in rows],
            numbers,
            debugger.model_statistics,
        )

    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Input((8, 8, 3)), layers.Conv2D(4, 3, activation="relu"), layers.Flatten(), layers.Dense(3)]
    )
    converter, theirs = tf.lite.TFLiteConverter.from_keras_model(model), tf.lite.experimental
    original = converter.convert()
    converter.optimizations, converter.representative_dataset = [tf.lite.Optimize.DEFAULT], dataset
    made_there = theirs.QuantizationDebugger(converter=converter, debug_dataset=dataset)
    made_here = QuantizationDebugger(converter=Converter(original, PICTURES[:, :8, :8]))
    metrics = {
        "layer_debug_metrics": {"l1": lambda diffs: np.abs(diffs).mean()},
        "layer_direct_compare_metrics": {
            "worst": lambda floats, values, scale, zero: np.abs(
                (np.int32(values) - zero) * scale - floats
            ).max()
        },
        "model_debug_metrics": {"gap": lambda first, second: np.abs(first[0] - second[0]).max()},
    }
    for content in (x.get_debug_quantized_model() for x in (made_there, made_here)):
        given = {
            "quant_debug_model_content": content,
            "float_model_content": original,
            "debug_dataset": dataset,
        }
        expected = figures(
            theirs.QuantizationDebugger(**given, debug_options=theirs.QuantizationDebugOptions(**metrics))
        )
        actual = figures(QuantizationDebugger(**given, debug_options=QuantizationDebugOptions(**metrics)))
        assert actual[:2] == expected[:2] and actual[3] == pytest.approx(expected[3], rel=1e-4)
        np.testing.assert_allclose(actual[2], expected[2], rtol=1e-3, atol=1e-6)
    findings = diagnose(original, made_there.get_nondebug_quantized_model(), PICTURES[:4, :8, :8])
    assert not findings.unpaired and min(x.own_sqnr_db for x in findings.layers) > 15
