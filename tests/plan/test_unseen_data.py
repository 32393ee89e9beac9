"""Results must hold on data that the samples did not show, and where there were no samples."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import graphq
from graphq.formats import to_bytes
from tests.quantizer.models import build, encoder, random_weight, samples, sentences, sqnr

SIZES = np.float32([1e5, 40, 1, 1, 0.01, 5, 1000, 1] * 2)
FIRST = random_weight((16, 32)) / SIZES[:, None]
WAVES = {"Cos": np.cos, "Sin": np.sin}
RAW_LAYERS = {
    "matmul": ("a = MatMul(x, A)", {"A": FIRST}),
    "transposed": ("a = Gemm<transB=1>(x, A)", {"A": FIRST.T.copy()}),
    "joined": (
        "l = Tanh(x)  j = Concat<axis=1>(l, x)  a = MatMul(j, A)",
        {"A": np.vstack([FIRST * 0 + 0.01, FIRST])},
    ),
    "conv": (
        "i = Unsqueeze(x, Two)  c = Conv(i, A)  a = Flatten(c)",
        {"A": FIRST.T[..., None].copy(), "Two": np.int64([2])},
    ),
    "grouped conv": (
        "i = Unsqueeze(x, Two)  c = Conv<group=2>(i, A)  a = Flatten(c)",
        {"A": FIRST[:8].T[..., None].copy(), "Two": np.int64([2])},
    ),
    "stacked": (
        "c = MatMul(x, A)  a = ReduceMax<axes=[0], keepdims=0>(c)",
        {"A": np.stack([FIRST, FIRST[:, ::-1]])},
    ),
}


@pytest.mark.parametrize("how", ["auto", "dynamic", "weights", "weights4", "stats"])
@pytest.mark.parametrize(("layer", "weights"), RAW_LAYERS.values(), ids=RAW_LAYERS)
def test_raw_features_of_very_different_sizes(layer, weights, how):
    text = f"(float[N,16] x) => (float[N,8] y) {{ {layer}  b = Relu(a)  y = MatMul(b, W) }}"
    proto = build(text, W=(32, 8), **weights)
    data = samples(proto, 16, x=lambda random, shape: random.normal(size=shape) * SIZES)
    options = {"stats": graphq.calibrate_activations(proto, data)} if how == "stats" else {"mode": how}
    assert sqnr(proto, graphq.quantize(proto, **options).model, data) > (17 if how == "weights4" else 28)


@pytest.mark.parametrize(("layer", "weights"), RAW_LAYERS.values(), ids=RAW_LAYERS)
def test_large_raw_features_do_not_overflow_float16(layer, weights):
    text = f"(float[N,16] x) => (float[N,8] y) {{ {layer}  b = Relu(a)  y = MatMul(b, W) }}"
    proto = build(text, W=(32, 8), **weights)
    [feed] = samples(proto, 1, x=lambda random, shape: random.normal(size=shape) * SIZES)
    result = graphq.quantize(proto, mode="float16")
    [expected], [actual] = (ReferenceEvaluator(x).run(None, feed) for x in (proto, result.model.to_onnx()))
    assert result.report.layers and np.abs(actual - expected).max() < 0.02


@pytest.mark.parametrize("how", ["auto", "weights4", "stats"])
@pytest.mark.parametrize("compression", ["Log(floored)", "Pow(floored, Low)"])
def test_a_spectrum_that_a_logarithm_reads_stays_in_float(compression, how):
    text = f"""(float[N,64] x) => (float[N,8] y) <float Tiny = {{1e-10}}, float Low = {{0.1}}> {{
        [real] re = MatMul(x, Cos)  [imaginary] im = MatMul(x, Sin)  a = Mul(re, re)  b = Mul(im, im)
        power = Add(a, b)  [bands] m = MatMul(power, Bands)  floored = Max(m, Tiny)  l = {compression}
        [head] y = MatMul(l, W)
    }}"""
    angles = np.outer(np.arange(64), np.arange(32)) * np.pi / 32
    basis = {name: np.float32(f(angles) * np.hanning(64)[:, None]) for name, f in WAVES.items()}
    proto = build(text, Bands=np.eye(16, dtype=np.float32).repeat(2, 0), W=(16, 8), **basis)
    tones = samples(proto, x=lambda random, shape: np.sin(random.uniform(0.2, 1, (8, 1)) * np.arange(64)))
    options = {"stats": graphq.calibrate_activations(proto, tones)} if how == "stats" else {"mode": how}
    result = graphq.quantize(proto, **options)
    assert [*result.report.layers] == ["head"] and "logarithm" in result.report.float_layers["bands"]
    assert sqnr(proto, result.model, tones) > (15 if how == "weights4" else 30)


def test_a_logarithm_of_probabilities_keeps_no_layer_in_float():
    text = "(float[N,16] x) => (float[N,8] y) { a = MatMul(x, W)  p = Sigmoid(a)  y = Log(p) }"
    assert not graphq.quantize(build(text, W=(16, 8))).report.float_layers


def test_a_raw_feature_with_a_large_offset():
    weight = random_weight((16, 32))
    proto = build(
        "(float[N,16] x) => (float[N,32] y) { y = Gemm(x, A, B) }", A=weight, B=-2000 * weight.sum(0)
    )
    data = samples(proto, x=lambda random, shape: random.normal(2000, 1, shape))
    result = graphq.quantize(proto)
    assert sqnr(proto, result.model, data) > 30 and "--data" in result.report.float_layers["y/Gemm"]


@pytest.mark.parametrize("mode", ["auto", "weights"])
def test_a_table_of_raw_features(mode):
    text = "(int64[N] ids) => (float[N,16] y) { a = Gather(T, ids)  y = Div(a, S) }"
    proto = build(text, T=random_weight((100, 16)) * SIZES, S=SIZES)
    assert sqnr(proto, graphq.quantize(proto, mode=mode).model, [{"ids": np.arange(100)}]) > 38


SUMS = {
    "sum": "s = ReduceSum(r, One)",
    "running sum": "s = CumSum(r, Axis)",
    "norm": "s = ReduceL2<axes=[1]>(r)",
    "gram": "t = Transpose<perm=[0,2,1]>(r)  s = MatMul(t, r)",
}


@pytest.mark.parametrize("stored", [False, True])
@pytest.mark.parametrize("summing", SUMS.values(), ids=SUMS)
def test_a_range_that_grows_with_a_dynamic_axis_is_not_frozen(summing, stored):
    text = f"(float[N,T,16] x) => (float[N,?,8] y) {{ r = Relu(x)  {summing}  y = MatMul(s, V) }}"
    proto = build(text, V=(16, 8), One=np.int64([1]), Axis=np.int64(1))
    data = samples(proto, 16)
    evidence = {"stats": graphq.calibrate_activations(proto, data)} if stored else {"data": data}
    result = graphq.quantize(proto, mode="static", recipe="max_overhead: 0", **evidence)
    longer = samples(proto, 2, x=lambda random, _: random.normal(size=(2, 200, 16)))
    assert sqnr(proto, result.model, longer) > 30


def test_a_mean_does_not_count_as_growing():
    text = (
        "(float[N,T,16] x) => (float[N,1,8] y) { r = Relu(x)  m = ReduceMean<axes=[1]>(r)  y = MatMul(m, V) }"
    )
    proto = build(text, V=(16, 8))
    assert not graphq.calibrate_activations(proto, samples(proto)).growing


def test_padding_does_not_count_in_calibration():
    def padded_with(token):
        return [feed | {"ids": np.where(feed["mask"], feed["ids"], token)} for feed in sentences()]

    first, second = (to_bytes(graphq.quantize(encoder(), padded_with(token)).model) for token in (0, 57))
    assert first == second


def test_depthwise_networks_are_not_trusted_to_statistics_alone():
    text = (
        "(float[N,8,6,6] x) => (float[N,8,6,6] y) { a = Conv<group=8, pads=[1,1,1,1]>(x, D)  y = Conv(a, W) }"
    )
    proto = build(text, D=(8, 1, 3, 3), W=(8, 8, 1, 1))
    report = graphq.quantize(proto, stats=graphq.calibrate_activations(proto, samples(proto))).report
    assert {decision.scheme for decision in report.decisions.values()} == {"weights"}


def test_scales_are_not_fitted_to_the_chance_extremes_of_one_batch():
    text = "(float[N,T,16] x) => (float[N,T,1200] y) { a = MatMul(x, W)  y = Add(a, B) }"
    proto = build(text, W=(16, 1200), B=(1200,))
    model = graphq.quantize(proto, samples(proto, 2)).model
    assert sqnr(proto, model, samples(proto, seed=1)) > 33
