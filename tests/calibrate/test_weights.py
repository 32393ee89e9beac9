import numpy as np
import onnx
import pytest

from graphq import GraphqError
from graphq.calibrate import HistogramCalibrator, MaxCalibrator, calibrate_weights

_rng = np.random.default_rng(0)
SHAPES = {"conv1": (10, 1, 5, 5), "conv2": (20, 10, 5, 5), "fc1": (50, 320), "fc2": (10, 50)}
WEIGHTS = {name: np.float32(_rng.laplace(size=shape)) for name, shape in SHAPES.items()}


def model_of(body, weights):
    proto = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["" : 17]> g (float[] x) => (float[] y) {{ {body} }}'
    )
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return proto


NET = model_of(
    "a = Conv(x, conv1) b = Conv(a, conv2) c = Flatten(b) "
    "d = Gemm<transB = 1>(c, fc1) y = Gemm<transB = 1>(d, fc2)",
    WEIGHTS,
)


def amax_of(calibrator, x, *method):
    calibrator.collect(x)
    return calibrator.compute_amax(*method)


@pytest.mark.parametrize("axis", [0, None])
def test_max_equals_the_calibrator(axis):
    ranges = calibrate_weights(NET, "max", perchannel=axis is not None)
    assert ranges.keys() == WEIGHTS.keys()
    for name, weight in WEIGHTS.items():
        np.testing.assert_array_equal(ranges[name], amax_of(MaxCalibrator(8, axis), weight), strict=True)


@pytest.mark.parametrize("num_bins", [2048, 300])
@pytest.mark.parametrize("method", ["percentile", "mse"])
def test_searches_equal_the_calibrator(method, num_bins):
    whole = calibrate_weights(NET, method, perchannel=False, num_bins=num_bins)
    by_channel = calibrate_weights(NET, method, num_bins=num_bins)
    for name, weight in WEIGHTS.items():
        assert whole[name].shape == ()
        assert whole[name] == amax_of(HistogramCalibrator(num_bins=num_bins), weight, method)
        assert by_channel[name].shape == (len(weight), *[1] * (weight.ndim - 1))
    expected = [amax_of(HistogramCalibrator(num_bins=num_bins), x, method) for x in WEIGHTS["conv2"]]
    assert by_channel["conv2"].ravel().tolist() == expected


@pytest.mark.parametrize(
    ("body", "shape", "expected"),
    [
        ("y = ConvTranspose(x, w)", (2, 3, 4, 4), (1, 3, 1, 1)),
        ("y = MatMul(x, w)", (2, 3), (1, 3)),
        ("y = Gemm(x, w)", (2, 3), (1, 3)),
        ("t = Transpose(w) y = MatMul(x, t)", (2, 3), (2, 1)),
        ("t = Identity(w) y = MatMul(x, t)", (2, 3), (1, 3)),
        ("q = QuantizeLinear(w, x) t = DequantizeLinear(q, x) y = MatMul(x, t)", (2, 3), (1, 3)),
        ("y = MatMul(w, x)", (2, 3), (2, 1)),
        ("y = MatMul(x, w)", (2, 3, 4), (1, 1, 4)),
        ("y = MatMul(x, w)", (3,), (1,)),
    ],
)
def test_channel_axes(body, shape, expected):
    assert calibrate_weights(model_of(body, {"w": np.ones(shape, np.float32)}))["w"].shape == expected


@pytest.mark.parametrize("method", ["max", "percentile", "mse"])
def test_a_dead_channel(method):
    ranges = calibrate_weights(model_of("y = MatMul(x, w)", {"w": np.float32([[0, 2], [0, -2]])}), method)
    assert ranges["w"].ravel().tolist() == [0, pytest.approx(2, abs=1e-3)]


def test_a_layer_inside_a_local_function():
    model = onnx.parser.parse_model("""<ir_version: 8, opset_import: ["" : 17, "local" : 1]>
        g (float[1,2] x) => (float[1,2] y) <float[2,2] w = {1, -2, 3, 4}> { y = local.Linear(x, w) }
        <domain: "local", opset_import: ["" : 17]> Linear (a, b) => (c) { c = Gemm<transB = 1>(a, b) }""")
    assert calibrate_weights(model, "max")["w"].tolist() == [[2], [4]]


def test_refusals():
    with pytest.raises(TypeError, match="unknown calibration method 'entropy'"):
        calibrate_weights(NET, "entropy")
    with pytest.raises(GraphqError, match="'w' holds NaN"):
        calibrate_weights(model_of("y = MatMul(x, w)", {"w": np.float32([[np.nan]])}))


def test_a_weight_that_is_also_an_input():
    model = model_of("y = MatMul(x, w)", {"w": np.float32([[1, -2]])})
    model.graph.input.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, [1, 2]))
    assert {name: x.tolist() for name, x in calibrate_weights(model, "max").items()} == {"w": [[1, 2]]}
