"""Pairing and measuring the layers of models from several tools."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper
from onnxruntime.quantization import QuantFormat, QuantType

import graphq
from graphq.debug import Converter, QuantizationDebugger, QuantizationDebugOptions, diagnose
from graphq.evaluate import Comparer
from graphq.evaluate.interface import recorded_interface
from graphq.numerics import sqnr
from tests.debug.models import DIGITS, by_onnxruntime, digit_samples, normal, parse, perceptron, sequences
from tests.quantizer.models import sqnr as runtime_sqnr

DIGIT_LAYERS = ["/conv1/Conv", "/conv2/Conv", "/conv3/Conv", "/hidden/Gemm", "/classifier/Gemm"]

TOOLS = {
    "qdq": lambda *args: by_onnxruntime(*args),
    "qoperator": lambda *args: by_onnxruntime(*args, quant_format=QuantFormat.QOperator),
    "dynamic": lambda model, _, folder: by_onnxruntime(
        model, None, folder, weight_type=QuantType.QUInt8, per_channel=False, reduce_range=False
    ),
    "graphq": lambda model, feeds, _: graphq.quantize(model, feeds).model,
    "graphq-integer": lambda model, feeds, _: graphq.quantize(model, feeds, target="integer").model,
    "graphq-integer-io": lambda model, feeds, _: graphq.quantize(model, feeds, integer_io=True).model,
    "graphq-openvino": lambda model, feeds, _: graphq.quantize(model, feeds, target="openvino").model,
    "graphq-weights": lambda model, *_: graphq.quantize(model, mode="weights").model,
}


def by_name(findings):
    return {layer.name: layer for layer in findings.layers}


@pytest.mark.parametrize("tool", TOOLS)
def test_every_layer_is_paired_and_the_error_reaches_the_output(tool, tmp_path):
    model, feeds = onnx.load(DIGITS / "model.onnx"), digit_samples(4)
    findings = diagnose(model, TOOLS[tool](model, feeds, tmp_path), feeds)
    layers = [layer for layer in findings.layers if layer.op in ("Conv", "Gemm")]
    assert (
        [x.name for x in layers] == DIGIT_LAYERS[-len(layers) :]
        and len(layers) >= 4
        and not findings.unpaired
    )
    for layer in layers:
        assert 25 < layer.own_sqnr_db < 70 and layer.accumulated_sqnr_db > 20 and layer.kernel, layer
    assert findings.layers[-1].accumulated_sqnr_db == pytest.approx(findings.comparison.sqnr_db, abs=1.5)


def test_own_error_and_its_shares_match_numpy():
    weight, x = normal(32, 16), normal(1, 24, 32, seed=1)
    text = "g (float[1, 24, 32] x) => (float[1, 24, 16] y) {{ {} [dense] y = MatMul({}, w) }}"
    integers, w_scale, x_scale = np.rint(weight * 12).astype(np.int8), np.float32(1 / 12), np.float32(0.02)
    quantizers = "q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) w = DequantizeLinear(c, t)"
    quantized = parse(text.format(quantizers, "d"), c=integers, t=w_scale, s=x_scale, z=np.uint8(128))
    [layer] = diagnose(parse(text.format("", "x"), w=weight), quantized, [{"x": x}]).layers
    snapped = np.clip(np.rint(x / x_scale), -128, 127) * x_scale
    actual = snapped @ (integers * w_scale)
    from_weights, from_input = (
        np.square(e).sum() for e in (actual - snapped @ weight, (snapped - x) @ weight)
    )
    assert layer.own_sqnr_db == pytest.approx(sqnr(x @ weight, actual), abs=0.01)
    assert layer.shares.weights == pytest.approx(from_weights / (from_weights + from_input), abs=0.01)
    assert layer.shares.clipping > 10 * layer.shares.rounding > 0
    assert layer.kernel.is_integer


@pytest.mark.parametrize(
    "settings",
    [
        "granularity: PER_TOKEN",
        "outlier_strength: 0.6",
        "outlier_strength: 0.6 float_channels: 2 granularity: PER_TOKEN",
    ],
)
def test_rescaled_channels_and_tokens_are_no_error(settings):
    feeds = sequences(scale=np.geomspace(0.05, 3, 32))
    feeds = [{"x": feed["x"] + np.float32(0.5)} for feed in feeds]
    quantized = graphq.quantize(perceptron(), feeds, recipe=f"activations {{ {settings} }}").model
    findings = diagnose(perceptron(), quantized, feeds, layer_samples=6)
    assert list(by_name(findings)) == ["first", "second"]
    assert all(x.kernel.is_integer for x in findings.layers) and not findings.causes
    assert all(x.own_sqnr_db > 30 and x.accumulated_sqnr_db > 27 for x in findings.layers)
    assert findings.layers[-1].accumulated_sqnr_db == pytest.approx(findings.comparison.sqnr_db, abs=0.1)


@pytest.mark.parametrize("tool", ["qdq", "graphq"])
@pytest.mark.parametrize("factor", [0.25, 3])
@pytest.mark.parametrize("name", DIGIT_LAYERS[:3])
def test_a_spoiled_weight_scale_ranks_first(tool, factor, name, tmp_path):
    model, feeds = onnx.load(DIGITS / "model.onnx"), digit_samples(2)
    recipe = "activations { outlier_strength: 0.7 }"
    spoiled = (
        graphq.quantize(model, feeds, recipe=recipe).model.to_onnx()
        if tool == "graphq"
        else TOOLS[tool](model, feeds, tmp_path)
    )
    weight = next(node for node in spoiled.graph.node if node.name == name).input[1]
    scale_name = next(node for node in spoiled.graph.node if weight in node.output).input[1]
    scale = next(x for x in spoiled.graph.initializer if x.name == scale_name)
    scale.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(scale) * np.float32(factor), scale_name))
    findings = diagnose(model, spoiled, feeds)
    assert findings.ranked[0].name == name


def test_layers_are_paired_by_weight_when_names_are_gone_and_strangers_are_listed(tmp_path):
    quantized = by_onnxruntime(perceptron(), sequences(), tmp_path, op_types_to_quantize=["MatMul"])
    original = perceptron(("one", "two"))
    for node in original.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"{name}2" if name in "abc" else name for name in names]
    original.graph.initializer[2].CopyFrom(numpy_helper.from_array(normal(48, 16, seed=9), "w2"))
    original.graph.node[3].output[0] = "last"
    original.graph.node.append(onnx.helper.make_node("Neg", ["last"], ["y"]))
    findings = diagnose(original, quantized, sequences())
    assert (list(by_name(findings)), findings.unpaired) == (["one"], ("second",))


def test_equalized_sums_and_a_relu_inside_a_quantizer_are_no_error():
    model = parse(
        """g (float[1, 4, 8, 8] x) => (float[1, 4, 8, 8] y, float[1, 4, 8, 8] z) {
            a = Conv(x, uneven)
            b = Conv(x, other)
            [sum] c = Add(a, b)
            y = Conv(c, w)
            d = Relu(y)
            [last] z = Conv(d, v)
        }""",
        uneven=normal(8, 4, 1, 1) * np.geomspace(0.1, 3, 8, dtype=np.float32).reshape(8, 1, 1, 1),
        other=normal(8, 4, 1, 1, seed=1) / 10,
        w=normal(4, 8, 1, 1, seed=2),
        v=normal(4, 4, 1, 1, seed=3),
    )
    feeds = [{"x": normal(1, 4, 8, 8, seed=seed)} for seed in range(4)]
    quantized = graphq.quantize(model, feeds, recipe="activations { outlier_strength: 0.6 }").model
    layers = by_name(diagnose(model, quantized, feeds))
    assert layers["sum"].accumulated_sqnr_db > 28 and layers["last"].own_sqnr_db > 28


def test_layers_inside_branches_are_measured():
    model = parse(
        """g (float[1, 24, 32] x, bool flag) => (float[1, 24, 16] y) {
            y = If(flag) <then_branch = a () => (float[1, 24, 16] p) { [taken] p = MatMul(x, w) },
                else_branch = b () => (float[1, 24, 16] q) { [skipped] q = MatMul(x, v) }>
        }""",
        w=normal(32, 16),
        v=normal(32, 16, seed=1),
    )
    feeds = [feed | {"flag": np.array(True)} for feed in sequences(2)]
    findings = diagnose(model, graphq.quantize(model).model, feeds)
    assert by_name(findings)["taken"].own_sqnr_db == pytest.approx(findings.comparison.sqnr_db, abs=1.5)
    assert by_name(findings)["skipped"].own_sqnr_db is None


def test_a_model_in_which_the_runtime_has_inlined_an_operator(tmp_path):
    text = "g (float[1, 24, 32] x) => (float[1, 24, 16] y) { a = HardSwish(x) [dense] y = MatMul(a, w) }"
    model, options = parse(text, w=normal(32, 16)), onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(tmp_path / "inlined.onnx")
    onnxruntime.InferenceSession(model.SerializeToString(), options)
    quantized = by_onnxruntime(onnx.load(tmp_path / "inlined.onnx"), sequences(), tmp_path)
    assert by_name(diagnose(model, quantized, sequences()))["dense"].accumulated_sqnr_db > 20


def by_nncf(monkeypatch, overflow_fix):
    monkeypatch.setenv("NNCF_CI", "1")
    nncf = pytest.importorskip("nncf")
    feeds = sequences(scale=np.geomspace(0.05, 3, 32))
    model = perceptron()
    model.opset_import[0].version = 17
    quantized = nncf.quantize(
        model,
        nncf.Dataset(feeds),
        subset_size=len(feeds),
        model_type=nncf.ModelType.TRANSFORMER,
        advanced_parameters=nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix[overflow_fix]),
    )
    return quantized, feeds


@pytest.mark.slow
def test_a_model_from_nncf(monkeypatch):
    findings = diagnose(perceptron(), *by_nncf(monkeypatch, "ENABLE"))
    assert list(by_name(findings)) == ["first", "second"] and all(x.own_sqnr_db > 25 for x in findings.layers)


@pytest.mark.slow
def test_the_saturation_that_nncf_allows_by_default_is_measured(monkeypatch):
    quantized, feeds = by_nncf(monkeypatch, "FIRST_LAYER")
    findings = diagnose(perceptron(), quantized, feeds, layer_samples=len(feeds))
    assert list(by_name(findings)) == ["first", "second"]
    real = runtime_sqnr(perceptron(), quantized, feeds)
    assert findings.layers[-1].accumulated_sqnr_db == pytest.approx(real, abs=0.1)
    assert {"saturation", "saturation-risk"} & {cause.kind for cause in findings.causes}


def test_probes_leave_signed_activations_on_the_kernels_that_really_run(tmp_path):
    model, feeds = onnx.load(DIGITS / "model.onnx"), digit_samples(2)
    defaults = {"activation_type": QuantType.QInt8, "per_channel": False, "reduce_range": False}
    typed = onnx.shape_inference.infer_shapes(by_onnxruntime(model, feeds, tmp_path, **defaults))
    findings = diagnose(model, typed, feeds)
    assert [layer.name for layer in findings.layers] == DIGIT_LAYERS
    assert findings.layers[-1].accumulated_sqnr_db == pytest.approx(findings.comparison.sqnr_db, abs=0.05)


@pytest.mark.parametrize(
    "settings", ["", "granularity: PER_TOKEN", "granularity: PER_TENSOR outlier_strength: 0.5 centre: true"]
)
def test_integer_inputs_and_outputs_are_converted(settings):
    model, feeds = perceptron(), sequences()
    quantized = graphq.quantize(model, feeds, recipe=f"activations {{ {settings} }}", integer_io=True).model
    assert graphq.compare(model, quantized, feeds).sqnr_db > 20
    interface = recorded_interface(quantized)  # the rounding of an input is no layer's error
    rounded = [interface.decode_inputs(interface.encode(feed)) for feed in feeds]
    findings = diagnose(model, quantized, rounded, layer_samples=len(feeds))
    assert [layer.name for layer in findings.layers] == ["first", "second"]
    assert all(min(layer.own_sqnr_db, layer.accumulated_sqnr_db) > 20 for layer in findings.layers)
    assert findings.layers[-1].accumulated_sqnr_db == pytest.approx(findings.comparison.sqnr_db, abs=0.05)


def test_scores_of_many_rows_are_measured_like_one_array():
    model = parse(
        "words (float[1, 40, 2] x) => (float[1, 40, 5000] y) { y = MatMul(x, w) }", w=normal(2, 5000)
    )
    expected = normal(1, 40, 5000) * 3 - 50
    actual = expected + normal(1, 40, 5000, seed=1) / 4
    (error,) = Comparer(graphq.load(model)).compare([({"y": expected}, {"y": actual})])
    p, q = (
        np.exp(x, dtype=float) / np.exp(x, dtype=float).sum(-1, keepdims=True) for x in (expected, actual)
    )
    assert error.kl_divergence == pytest.approx((p * np.log(p / q)).sum(-1).mean(), rel=1e-3)
    assert error.top1_agreement == (expected.argmax(-1) == actual.argmax(-1)).mean()
    centred = (x - x.mean(-1, keepdims=True) for x in (expected, actual))
    assert error.sqnr_db == pytest.approx(sqnr(*centred), abs=1e-3)


def test_model_metrics_see_the_outputs_of_a_fully_quantized_model():
    feeds = digit_samples(2)
    metrics = {"sqnr": lambda expected, actual: sqnr(expected[0], actual[0])}
    debugger = QuantizationDebugger(
        converter=Converter(DIGITS / "model.onnx", feeds, "hold_out_every: 0"),
        debug_dataset=lambda: feeds,
        debug_options=QuantizationDebugOptions(model_debug_metrics=metrics, fully_quantize=True),
    )
    debugger.run()
    deployed = graphq.compare(DIGITS / "model.onnx", debugger.get_nondebug_quantized_model(), feeds)
    assert debugger.model_statistics["sqnr"] == pytest.approx(deployed.sqnr_db, abs=1)
    assert deployed.sqnr_db > 25
    assert graphq.load(debugger.get_nondebug_quantized_model()).graph.inputs[0].dtype == np.int8
