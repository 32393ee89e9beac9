import json

import numpy as np
import onnx
import pytest

import graphq
from graphq.dialects.qdq import qparams_of
from graphq.formats import to_bytes
from graphq.numerics import sqnr as array_sqnr
from graphq.recipe import Settings
from graphq.runtime.onnxruntime import cpu_saturates
from tests.quantizer.models import encoder, mlp, ops, residual_network, run, samples, sentences, sqnr

each_model = pytest.mark.parametrize(
    ("proto", "data"),
    [(mlp(), samples(mlp())), (residual_network(), samples(residual_network())), (encoder(), sentences())],
    ids=["mlp", "convolutional", "encoder"],
)


def quantized_weight(model, layer):
    node = next(node for node in model.graph.nodes if node.name == layer)
    return node.input(1).producer.input(0).numpy().astype(int)


def worst_pair(integers, axis):
    """The largest sum of two neighbouring products that a kernel can meet."""
    pairs = np.moveaxis(integers, axis, -1).reshape(-1, 2)
    return 255 * max(np.maximum(pairs, 0).sum(1).max(), np.maximum(-pairs, 0).sum(1).max())


def test_default_weights_go_as_far_as_16_bits_allow_and_no_further():
    proto = residual_network()
    model = graphq.quantize(proto, samples(proto)).model
    for layer, axis in (("inner", 1), ("head", 0)):
        assert 32000 < worst_pair(quantized_weight(model, layer), axis) < 2**15
        assert np.abs(quantized_weight(model, layer)).max() > 100
    assert np.abs(quantized_weight(model, "stem")).max() == 64  # three channels pair up across taps


def test_vnni_weights_use_the_whole_range():
    proto = residual_network()
    result = graphq.quantize(proto, samples(proto), target="onnxruntime-vnni")
    assert worst_pair(quantized_weight(result.model, "inner"), 1) > 2**15
    assert result.report.sqnr_db == pytest.approx(
        sqnr(proto, result.model, samples(proto)[3::4], fused=not cpu_saturates()), abs=0.1
    )


@each_model
def test_tensorrt_gets_what_its_documentation_asks_for(proto, data):
    model = graphq.quantize(proto, data, target="tensorrt").model
    for node in model.graph.nodes:
        if node.is_op("QuantizeLinear", "DequantizeLinear"):
            qparams = qparams_of(node)
            assert (qparams.dtype, qparams.scale.dtype) == (np.int8, np.float32)
            assert (qparams.scale > 0).all()
            assert not qparams.zero_point.any()
            assert qparams.per_tensor or node.input(0).const is not None
        if node.is_op("Conv", "Gemm", "MatMul") and node.name not in ("scores", "mix"):
            assert all(node.input(index).made_by("DequantizeLinear") for index in (0, 1))
            assert qparams_of(node.input(1).producer).axis == (
                0 if node.is_op("Conv") or node.attrs.get("transB") else 1
            )
            assert quantized_weight(model, node.name).min() >= -127
            assert node.optional_input(2) is None or node.input(2).const.dtype == np.float32
        if node.name == "shortcut":
            assert node.input(0).made_by("Conv")
            assert node.input(1).made_by("DequantizeLinear")
    assert not [op for op in ops(model) if "Integer" in op or op.startswith(("QLinear", "Dynamic"))]
    assert sqnr(proto, model, data, fused=False) > 30


@each_model
def test_the_integer_target_has_no_float_layer(proto, data):
    model = graphq.quantize(proto, data, target="integer").model
    assert {node.name for node in model.graph.nodes if node.is_op("Conv", "Gemm", "MatMul")} <= {
        "scores",
        "mix",
    }
    assert sqnr(proto, model, data) > 30


@pytest.mark.parametrize("proto", [mlp(), residual_network()])
def test_integer_inputs_and_outputs(proto):
    data = samples(proto)
    model = graphq.quantize(proto, data, target="integer", integer_io=True).model.to_onnx()
    all_qparams = json.loads({entry.key: entry.value for entry in model.metadata_props}["graphq.integer_io"])
    x, y = all_qparams["inputs"]["x"], all_qparams["outputs"]["y"]
    feeds = [
        {"x": np.clip(np.rint(f["x"] / x["scale"]) + x["zero_point"], 0, 255).astype(np.uint8)} for f in data
    ]
    [integers] = run(model, feeds)
    assert integers.dtype == np.uint8
    assert array_sqnr(run(proto, data)[0], (integers.astype(float) - y["zero_point"]) * y["scale"]) > 28


def test_a_target_file_extends_a_built_in_one(tmp_path):
    path = tmp_path / "accelerator.txtpb"
    path.write_text('version: 1 base: "tensorrt" layer_ops: "Conv" weights { granularity: PER_TENSOR }')
    proto = residual_network()
    result = graphq.quantize(proto, samples(proto), target=path)
    assert [name for name, x in result.report.decisions.items() if x.scheme != "static"] == ["head"]
    all_qparams = [qparams_of(node) for node in result.model.graph.nodes if node.is_op("DequantizeLinear")]
    assert all(qparams.per_tensor and qparams.dtype == np.int8 for qparams in all_qparams)


@pytest.mark.slow
@each_model
def test_openvino_runs_the_result_on_integer_kernels(proto, data, monkeypatch):
    monkeypatch.setenv("OPENVINO_TELEMETRY_OPTOUT", "1")
    openvino = pytest.importorskip("openvino")
    result = graphq.quantize(proto, data, target="openvino")
    core = openvino.Core()
    compiled = core.compile_model(
        core.read_model(to_bytes(result.model)), "CPU", {"INFERENCE_PRECISION_HINT": "f32"}
    )
    actual = np.concatenate([compiled(feed)[0].ravel() for feed in data])
    assert array_sqnr(run(proto, data)[0], actual) > 30
    running = [node.get_rt_info() for node in compiled.get_runtime_model().get_ops()]
    layers = [x for x in running if x["layerType"].astype(str) in ("Convolution", "FullyConnected")]
    assert layers
    assert {x["runtimePrecision"].astype(str) for x in layers} <= {"u8", "i8"}


@pytest.mark.parametrize(
    ("target", "activation", "expected"),
    [
        ("onnxruntime", "Relu", False),
        ("onnxruntime", "com.microsoft.Gelu", True),
        ("onnxruntime-contrib", "Relu", True),
        ("openvino", "com.microsoft.Gelu", False),
    ],
)
def test_contrib_operators_need_the_target_or_a_model_that_has_some(target, activation, expected):
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>
        m (float[4] x) => (float[4] y) {{ y = {activation}(x) }}
    """)
    assert Settings(f'target: "{target}"', graphq.load(model)).target.has_contrib == expected
