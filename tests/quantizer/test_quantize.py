import numpy as np
import onnx
import pytest

import graphq
from graphq.formats import to_bytes
from graphq.quantizer import BudgetError
from graphq.runtime.padding import without_padding
from tests.quantizer.models import (
    INTEGER_KERNELS,
    NO_FLOOR,
    build,
    encoder,
    kernels,
    mlp,
    ops,
    residual_network,
    run,
    samples,
    sentences,
    sqnr,
)

MODELS = {
    "mlp": (mlp(), lambda **options: samples(mlp(), **options)),
    "convolutional": (residual_network(), lambda **options: samples(residual_network(), **options)),
    "encoder": (encoder(), sentences),
}
each_model = pytest.mark.parametrize(("proto", "data"), MODELS.values(), ids=MODELS)


@each_model
def test_the_result_is_accurate_standard_and_has_the_same_interface(proto, data):
    before = proto.SerializeToString()
    result = graphq.quantize(proto, data())
    written = result.model.to_onnx()
    onnx.checker.check_model(written, full_check=True)
    assert (written.graph.input, written.graph.output) == (proto.graph.input, proto.graph.output)
    assert {node.domain for node in written.graph.node} == {""}
    assert sqnr(proto, written, data(seed=1)) > 32
    held_out = without_padding(graphq.load(proto), data())[3::4]
    assert result.report.sqnr_db == pytest.approx(sqnr(proto, written, held_out), abs=0.1)
    assert not result.report.warnings
    assert proto.SerializeToString() == before


@each_model
@pytest.mark.parametrize(
    "recipe", [None, "activations { granularity: PER_TOKEN }", "activations { granularity: PER_TENSOR }"]
)
def test_every_quantized_layer_runs_as_an_integer_kernel(proto, data, recipe):
    result = graphq.quantize(proto, data(), recipe=recipe)
    running = kernels(result.model)
    layers = sum("int8 weight" in steps for steps in result.report.layers.values())
    assert sum(running[name] for name in INTEGER_KERNELS) == layers >= 3


def test_a_convolutional_network_is_one_integer_chain():
    proto = residual_network()
    running = kernels(graphq.quantize(proto, samples(proto)).model)
    assert (running["QLinearConv"], running["QLinearAdd"], running["Relu"], running["DequantizeLinear"]) == (
        4,
        1,
        0,
        1,
    )


def test_attention_stays_in_float_and_the_embedding_does_not():
    result = graphq.quantize(encoder(), sentences())
    assert result.report.float_layers.keys() == {"scores", "mix"}
    assert result.report.layers["words"] == ("int8 table",)
    assert result.model.weight_bytes < 0.3 * graphq.load(encoder()).weight_bytes


@pytest.mark.parametrize("data", [sentences(), None], ids=["static", "dynamic"])
def test_a_sentence_gives_the_same_however_it_is_padded(data):
    model = graphq.quantize(encoder(), data).model
    ids = np.array([[5, 17, 42, 0, 0, 0], [1, 2, 3, 4, 5, 6]])
    [alone] = run(model, [{"ids": ids[:1, :3], "mask": np.ones((1, 3), np.int64)}])
    [padded] = run(model, [{"ids": ids, "mask": (ids > 0).astype(np.int64)}])
    np.testing.assert_allclose(padded[: alone.size], alone, atol=1e-5)


@each_model
def test_without_data_the_result_is_unchecked(proto, data):
    result = graphq.quantize(proto)
    assert (result.report.mode, result.report.comparison) == ("auto", None)
    assert "not checked" in result.report.check
    assert "dynamic" in {decision.scheme for decision in result.report.decisions.values()}
    assert result.model.weight_bytes < 0.35 * graphq.load(proto).weight_bytes
    assert sqnr(proto, result.model, data()) > 18


def test_dynamic_ranges_can_be_for_the_whole_tensor():
    model = graphq.quantize(mlp(), recipe="activations { granularity: PER_TENSOR }").model
    assert kernels(model)["DynamicQuantizeMatMul"] == 3
    assert sqnr(mlp(), model, samples(mlp())) > 30


@each_model
def test_the_same_input_gives_the_same_bytes(proto, data):
    assert to_bytes(graphq.quantize(proto, data()).model) == to_bytes(graphq.quantize(proto, data()).model)


@each_model
def test_quantizing_a_quantized_model_changes_no_value(proto, data):
    once = graphq.quantize(proto, data()).model
    twice = graphq.quantize(once.to_onnx(), data()).model
    assert ops(twice)["QuantizeLinear"] <= ops(once)["QuantizeLinear"]
    assert sqnr(once, twice, data(), fused=False) > 60


def test_the_check_uses_samples_that_calibration_did_not():
    data = samples(mlp(), 16)
    data[7] = {"x": data[7]["x"] * 50}
    with pytest.raises(BudgetError) as raised:
        graphq.quantize(mlp(), data, recipe="activations { granularity: PER_TENSOR } repair: false")
    assert raised.value.closest.report.check == "checked on 4 batches, not calibrated on"


def test_stored_statistics_stand_in_for_the_samples():
    proto = residual_network()
    statistics = graphq.calibrate_activations(proto, samples(proto))
    result = graphq.quantize(proto, stats=statistics, recipe="activations { calibration: PERCENTILE }")
    assert (result.report.mode, result.report.comparison) == ("auto", None)
    assert sqnr(proto, result.model, samples(proto)) > 30
    with pytest.raises(graphq.GraphqError, match="another model"):
        graphq.quantize(mlp(), stats=statistics)


def test_labels_are_judged_by_agreement():
    proto = build(
        "(float[N,32] x) => (int64[N] y) { s = MatMul(x, W)  y = ArgMax<axis=1, keepdims=0>(s) }", W=(32, 10)
    )
    report = graphq.quantize(proto, samples(proto, 64)).report
    assert report.comparison["y"].top1_agreement > 0.95
    assert not report.warnings


def test_a_model_without_layers_says_so():
    proto = build("(float[N,4] x) => (float[N,4] y) { y = Relu(x) }")
    assert "Nothing was quantized" in graphq.quantize(proto, samples(proto)).report.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "static"}, "needs data"),
        ({"mode": "eightbit"}, "modes for an ONNX model"),
        ({"min_sqnr": 30}, "give some data"),
        ({"target": "tpu"}, "onnxruntime-vnni"),
        ({"max_drop": 0.1}, "go together"),
        ({"input_range": (0, 1)}, "does not apply"),
        ({"provider": "abacus"}, "not installed"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(graphq.GraphqError, match=message):
        graphq.quantize(mlp(), **options)


@pytest.mark.parametrize("layer", ["Gemm(x, W, B)", "MatMul(x, W)"])
@pytest.mark.parametrize(
    "readers",
    [
        "r = Relu(a)  y = Sin(r)",
        "r = Relu(a)  y = MatMul(r, W2)",
        "s = MatMul(a, W2)  y = Add(s, a)",
        "y = Relu(a)",
    ],
)
def test_no_reader_keeps_a_layer_from_its_integer_kernel(layer, readers):
    proto = build(
        f"(float[N,16] x) => (float[N,16] y) {{ a = {layer}  {readers} }}", W=(16, 16), W2=(16, 16), B=(16,)
    )
    result = graphq.quantize(
        proto,
        samples(proto, 2),
        recipe="activations { granularity: PER_TENSOR move_outliers: false }",
        **NO_FLOOR,
    )
    assert sum(kernels(result.model)[name] for name in INTEGER_KERNELS) == len(result.report.layers)


def test_a_patch_embedding_gives_the_residual_stream_floats():
    text = """(float[N,3,8,8] x) => (float[N,16,32] y) <int64[3] shape = {0, 32, 16}> {
        a = Conv<strides=[2,2]>(x, W)  b = Reshape(a, shape)  c = Transpose<perm=[0,2,1]>(b)  d = Tanh(c)
        e = MatMul(d, W2)  f = Relu(e)  g = MatMul(f, W3)  y = Add(c, g)
    }"""
    proto = build(text, W=(32, 3, 2, 2), W2=(32, 64), W3=(64, 32))
    running = kernels(graphq.quantize(proto, samples(proto)).model)
    assert (running["ConvInteger"], running["DequantizeLinear"]) == (1, 0)


@pytest.mark.parametrize("copies", [1, 40])
def test_nothing_is_fitted_to_a_single_row(copies):
    row = samples(mlp())[0]["x"][:1]
    result = graphq.quantize(mlp(), [{"x": row}] * copies)
    assert sqnr(mlp(), result.model, samples(mlp(), seed=1)) > 20
    assert copies > 1 or "uncertain" in result.report.warnings[0]
