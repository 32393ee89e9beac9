"""Integer regions stay unbroken through the activations and gates of mobile networks."""

import numpy as np
import pytest

import graphq
from graphq.algorithms.gptq import grouped_gptq
from graphq.debug import diagnose
from graphq.formats import to_bytes
from graphq.numerics import QParams
from graphq.plan.costs import EstimatedCosts
from tests.quantizer.models import NO_FLOOR, build, kernels, ops, random_weight, run, samples, sqnr

BETWEEN = {
    "HardSwish": "b = HardSwish(a)",
    "HardSigmoid": "b = HardSigmoid<alpha=0.3, beta=0.4>(a)",
    "SiLU": "s = Sigmoid(a)  b = Mul(a, s)",
    "LeakyRelu": "b = LeakyRelu<alpha=0.1>(a)",
    "Gelu": "d = Div(a, root)  e = Erf(d)  f = Add(e, one)  g = Mul(a, f)  b = Mul(g, half)",
    "squeeze-and-excite": "m = ReduceMean<axes=[2,3]>(a)  e = Conv(m, V)  g = HardSigmoid(e)  b = Mul(a, g)",
    "Resize": 'b = Resize(a, "", twice)',
}


def between_convolutions(nodes):
    return build(
        f"""(float[N,8,8,8] x) => (float[N,16,?,?] y)
        <float root = {{1.4142135}}, float one = {{1}}, float half = {{0.5}}, float[4] twice = {{1,1,2,2}}> {{
            [first] a = Conv<pads=[1,1,1,1]>(x, W1)  {nodes}  [last] y = Conv(b, W2)
        }}""",
        W1=2 * random_weight((16, 8, 3, 3)), W2=(16, 16, 1, 1), V=(16, 16, 1, 1),
    )  # fmt: skip


@pytest.mark.parametrize("nodes", BETWEEN.values(), ids=BETWEEN)
def test_nothing_is_dequantized_between_the_convolutions(nodes):
    proto = between_convolutions(nodes)
    result = graphq.quantize(proto, samples(proto), mode="static")
    running = kernels(result.model)
    assert running["QuantizeLinear"] == running["DequantizeLinear"] == 1 and not running["Conv"]
    assert sqnr(proto, result.model, samples(proto, seed=1)) > 30


def test_gelu_in_integers_is_within_a_hundredth():
    proto = build(
        "(float[1,1,1,N] x) => (float[1,1,1,N] y) { a = Conv(x, W)  b = Gelu(a)  y = Conv(b, W) }",
        opset=20,
        W=np.ones((1, 1, 1, 1), np.float32),
    )
    feeds = [{"x": np.linspace(-9, 2.5, 2000, dtype=np.float32).reshape(1, 1, 1, -1)}] * 4
    recipe = 'layers { op_type: "Conv" scheme: "static" } activations { calibration: MINMAX }'
    model = graphq.quantize(proto, feeds, recipe=recipe, target="onnxruntime-vnni").model  # an exact weight
    assert kernels(model)["QLinearSigmoid"] == 1
    error = (run(model, feeds[:1])[0] - run(proto, feeds[:1])[0]).reshape(-1, 40)
    assert np.abs(error.mean(1)).max() < 0.012  # averaged over a few steps, to leave the rounding out


def test_a_pool_of_floats_is_not_pulled_behind_the_next_quantizer():
    proto = between_convolutions("b = MaxPool<kernel_shape=[2,2]>(a)")
    recipe = 'mode: STATIC layers { name: "first" scheme: "weights" }'
    model = graphq.quantize(proto, samples(proto), recipe=recipe).model
    order = [node.op_type for node in graphq.runtime.onnxruntime.optimized_graph(model).node]
    assert order.index("MaxPool") < order.index("QuantizeLinear")


def test_grouped_gptq_beats_rounding_to_the_nearest_on_correlated_taps():
    random = np.random.default_rng(0)
    weights = random.standard_normal((32, 9, 1)).astype(np.float32)
    rows = (random.standard_normal((2000, 32, 1)) + 0.2 * random.standard_normal((2000, 32, 9))).astype("f")
    qparams = QParams.from_range(np.full(32, -4.0), np.full(32, 4.0), np.int8, symmetric=True, axis=1)
    fitted = grouped_gptq(weights, rows[:1000].reshape(1000, -1), qparams) * qparams.scale[0]
    nearest = np.rint(weights / qparams.scale[0]) * qparams.scale[0]
    errors = [np.einsum("rgi,gio->rg", rows[1000:], x - weights).var() for x in (fitted, nearest)]
    assert errors[0] < errors[1] / 3


def test_wide_groups_are_rounded_a_span_at_a_time(monkeypatch):
    random, sizes, cholesky = np.random.default_rng(0), [], np.linalg.cholesky
    monkeypatch.setattr(np.linalg, "cholesky", lambda gram: sizes.append(gram.size) or cholesky(gram))
    limits = np.geomspace(1, 100, 6)
    weights = (random.uniform(-1, 1, (3, 64, 2)) * limits.reshape(3, 1, 2)).astype(np.float32)
    rows = (random.standard_normal((2000, 3, 1)) + 0.2 * random.standard_normal((2000, 3, 64))).astype("f")
    qparams = QParams.from_range(-limits, limits, np.int8, symmetric=True, axis=1)
    scale = qparams.scale.reshape(3, 1, 2)
    fitted = grouped_gptq(weights, rows[:1000].reshape(1000, -1), qparams, span=32) * scale
    nearest = np.rint(weights / scale) * scale
    errors = [np.einsum("rgi,gio->rg", rows[1000:], x - weights).var() for x in (fitted, nearest)]
    assert errors[0] < errors[1] / 2
    assert max(sizes) == 32 * 32


@pytest.mark.parametrize("attrs", ["pads=[2,1], dilations=[2]", 'auto_pad="SAME_UPPER", strides=[2]'])
def test_a_convolution_of_one_dimension_runs_in_two_if_that_is_faster(attrs, monkeypatch):
    def timed(self, layer, shape, kinds):
        return {kind: 1.0 if kind == "weights-2d" else 2.0 for kind in kinds}

    monkeypatch.setattr(EstimatedCosts, "kernels", timed)
    proto = build(
        f"(float[N,16,300] x) => (float[N,32,?] y) {{ [wave] y = Conv<{attrs}>(x, W, B) }}",
        W=(32, 16, 3),
        B=(32,),
    )
    result = graphq.quantize(proto, samples(proto))
    assert result.report.decisions["wave"].scheme == "weights-2d"
    assert sqnr(proto, result.model, samples(proto, seed=1)) > 40
    again = graphq.quantize(proto, samples(proto), recipe=result.report.recipe)
    assert to_bytes(again.model) == to_bytes(result.model)


TRANSPOSED = [
    ((64, 8, 8), "strides=[4], pads=[2,2]"),
    ((64, 8, 7), "strides=[4], pads=[3,2], output_padding=[1]"),
    ((128, 8, 2, 2), "strides=[2,2]"),
    ((64, 8, 4, 3), "strides=[2,3], pads=[1,0,1,1]"),
    ((128, 4, 2, 1, 2), "strides=[2,1,2]"),
]


@pytest.mark.parametrize(("shape", "attrs"), TRANSPOSED)
def test_a_transposed_convolution_computes_in_integers(shape, attrs):
    sizes = ",".join("HWD"[: len(shape) - 2])
    text = f"""(float[N,{shape[0]},{sizes}] x) => (float[N,{shape[1]},{",".join("?" * (len(shape) - 2))}] y)
        {{ [up] y = ConvTranspose<{attrs}>(x, W, B) }}"""
    proto = build(text, W=shape, B=shape[1:2])
    unseen = [{"x": x["x"][:2, :, 1:][..., :5]} for x in samples(proto, 2, seed=1)]
    split = graphq.PassManager(["split-transposed-convolutions"]).run(proto)
    assert not ops(split)["ConvTranspose"] and sqnr(proto, split, unseen) > 110
    result = graphq.quantize(proto, samples(proto, 4))
    assert result.report.decisions["up"].scheme == "static" and kernels(result.model)["QLinearConv"] == 1
    assert sqnr(proto, result.model, unseen) > 28
    again = graphq.quantize(proto, samples(proto, 4), recipe=result.report.recipe)
    assert to_bytes(again.model) == to_bytes(result.model)


def test_a_recipe_that_names_the_operator_keeps_it():
    proto = build(
        "(float[N,128,T] x) => (float[N,8,?] y) { y = ConvTranspose<strides=[2]>(x, W) }", W=(128, 8, 2)
    )
    recipe = 'layers { op_type: "ConvTranspose" exclude: true }'
    assert ops(graphq.quantize(proto, samples(proto), recipe=recipe).model) == {"ConvTranspose": 1}


def test_the_dynamic_mode_runs_wide_convolutions_in_integers_whatever_their_batch():
    proto = build(
        """(float[N,128,H,W] x) => (float[N,4,H,W] y) {
            [wide] a = Conv<pads=[1,1,1,1]>(x, U, B)  [thin] y = Conv(a, V)
        }""",
        U=(128, 128, 3, 3), B=(128,), V=(4, 128, 1, 1),
    )  # fmt: skip
    result = graphq.quantize(proto, samples(proto, 4), mode="dynamic")
    assert [result.report.decisions[x].scheme for x in ("wide", "thin")] == ["dynamic", "weights"]
    assert kernels(result.model)["ConvInteger"] == 1
    [x] = samples(proto, 1, seed=1)[0].values()
    x[1:] *= 1000
    assert min(sqnr(proto, result.model, [{"x": part}]) for part in (x, x[:1])) > 30
    alone, together = (run(result.model, [{"x": part}])[0] for part in (x[:1], x))
    np.testing.assert_allclose(together[: alone.size], alone, atol=1e-4)


def test_channels_are_equalized_through_squeeze_and_excite():
    loud = np.where(np.arange(16) % 8, 1, 50).astype(np.float32)
    proto = build(
        """(float[N,8,8,8] x) => (float[N,16,8,8] y) {
            a = Conv(x, W1)  r = Relu(a)  m = GlobalAveragePool(r)  e = Conv(m, V)  g = Sigmoid(e)
            b = Mul(r, g)  [last] y = Conv(b, W2)
        }""",
        W1=random_weight((16, 8, 1, 1)) * loud[:, None, None, None],
        V=random_weight((16, 16, 1, 1), 1) / loud[:, None, None],
        W2=random_weight((16, 16, 1, 1), 2) / loud[:, None, None],
    )
    result = graphq.quantize(proto, samples(proto), mode="static", **NO_FLOOR)
    assert "channels equalized" in result.report.layers["last"]
    assert sqnr(proto, result.model, samples(proto, seed=1)) > 28


@pytest.mark.parametrize("nodes", BETWEEN.values(), ids=BETWEEN)
def test_the_debugger_takes_no_harmless_clipping_for_an_error(nodes):
    proto = between_convolutions(nodes)
    data = [{"x": 3 * feed["x"]} for feed in samples(proto, 4)]
    findings = diagnose(proto, graphq.quantize(proto, data, mode="static").model, data)
    assert [cause.kind for cause in findings.causes] == []
    assert min(layer.own_sqnr_db for layer in findings.layers) > 24
