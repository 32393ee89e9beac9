"""Layers beyond Conv and a plain product, in every mode, against ONNX Runtime on the original."""

import numpy as np
import pytest

import graphq
from graphq.formats import to_bytes
from graphq.layers import find_layers
from graphq.passes.quantize import unfold_convolutions
from graphq.plan.costs import MeasuredCosts
from graphq.quantizer.preparation import prepared
from graphq.recipe import Settings
from graphq.runtime.timing import TimingCache
from tests.quantizer.models import INTEGER_KERNELS, build, kernels, ops, random_weight, run, samples, sqnr


def recurrent(op, gates, attrs="", directions=1):
    return build(
        f"""(float[T,2,32] x) => (float[T,{directions},2,24] y) {{
            [layer] y = {op}<hidden_size=24{attrs}>(x, W, R, B)
        }}""",
        W=(directions, 24 * gates, 32), R=(directions, 24 * gates, 24), B=(directions, 48 * gates),
    )  # fmt: skip


def layer(call, x, rank, dtype="float", more="", **weights):
    results = ",".join("?" * rank)
    return build(f"({dtype}[{x}] x{more}) => ({dtype}[{results}] y) {{ [layer] y = {call} }}", **weights)


def attention(attrs="", operands="", more="", width=96):
    call = f"com.microsoft.Attention<num_heads=4{attrs}>(x, W, B{operands})"
    return layer(call, "2,T,32", 3, more=more, W=(32, width), B=(width,))


def einsum(equation, x, weight, rank, operands="x, W"):
    return layer(f'Einsum<equation="{equation}">({operands})', x, rank, W=weight)


def fused_conv(attrs, operands=""):
    call = f"com.microsoft.FusedConv<pads=[1,1,1,1], {attrs}>(x, W, B{operands})"
    return layer(call, "N,16,6,6", 4, W=(16, 16, 3, 3), B=(16,))


def feeds(proto):
    return samples(proto, mask=lambda random, shape: np.arange(8) < np.array([[8], [5]]))


IN_FLOAT = {
    "LSTM": recurrent("LSTM", 4),
    "GRU": recurrent("GRU", 3, ', direction="bidirectional"', directions=2),
    "RNN": recurrent("RNN", 1),
    "Einsum for each head": einsum("bhd,hde->bhe", "N,4,32", (4, 32, 24), 3),
}
IN_INTEGERS = {
    "Einsum": einsum("btd,dhe->bhte", "N,T,32", (32, 4, 16), 4),
    "left Gemm": layer("Gemm(W, x, B)", "32,N", 2, W=(64, 32), B=(64, 1)),
    "float64": layer(
        "Gemm(x, W, B)", "N,32", 2, "double", W=random_weight((32, 64)).astype(float), B=np.ones(64)
    ),
    "FusedGemm": layer('com.microsoft.FusedGemm<activation="Relu">(x, W, B)', "N,32", 2, W=(32, 64), B=(64,)),
    "FusedConv": fused_conv('activation="Relu"'),
    "FusedMatMul": layer("com.microsoft.FusedMatMul<transB=1, alpha=0.5>(x, W)", "N,T,32", 3, W=(64, 32)),
    "Attention": attention(operands=", mask", more=", int32[2,T] mask"),
}


@pytest.mark.parametrize("mode", ["auto", "static", "dynamic", "weights", "weights4", "float16"])
@pytest.mark.parametrize("name", [*IN_FLOAT, *IN_INTEGERS])
def test_every_mode_shrinks_the_weights_and_keeps_the_result(name, mode):
    proto = (IN_FLOAT | IN_INTEGERS)[name]
    result = graphq.quantize(proto, feeds(proto), mode=mode)
    assert list(result.report.layers) == ["layer"]
    assert result.model.weight_bytes < (0.62 if mode == "float16" else 0.45) * graphq.load(proto).weight_bytes
    assert sqnr(proto, result.model, feeds(proto)) > {"weights4": 18, "float16": 55}.get(mode, 30)
    if mode in ("auto", "static") or (mode == "dynamic" and name != "FusedConv"):
        assert any(kernel in INTEGER_KERNELS for kernel in kernels(result.model)) == (name in IN_INTEGERS)
        assert name == "Attention" or not any(node.op.domain for node in result.model.graph.nodes)


@pytest.mark.parametrize(
    "proto",
    [
        einsum("bhte,hed->btd", "N,4,T,8", (4, 8, 16), 3),
        einsum("...d,ed->...e", "N,T,3,16", (24, 16), 4),
        einsum("ij,jk", "16,N", (24, 16), 2, "W, x"),
        einsum("zj,aj", "N,16", (24, 16), 2),
        einsum("...ct,oc->...ot", "N,16,T", (24, 16), 3),
        einsum("ab,bacd->dc", "4,6", (6, 4, 3, 5), 2),
        layer("Gemm<transA=1, transB=1, alpha=0.5, beta=2.0>(W, x, B)", "5,16", 2, W=(16, 24), B=(5,)),
        layer("Gemm(W, x, c)", "16,5", 2, more=", float[24,5] c", W=(24, 16)),
        layer("MatMul(W, x)", "N,3,16,5", 4, W=(24, 16)),
        layer("MatMul(W, x)", "16", 1, W=(24, 16)),
        layer("com.microsoft.FusedMatMul<transA=1>(x, W)", "N,16,5", 3, W=(16, 24)),
        layer(
            'com.microsoft.FusedGemm<transB=1, activation="LeakyRelu", activation_alpha=0.3>(x, W)',
            "N,16", 2, W=(24, 16),
        ),
        fused_conv('activation="Clip", activation_params=[-0.5, 0.75]', ", x"),
        fused_conv('activation="HardSigmoid", activation_params=[0.3, 0.4]'),
        attention(", unidirectional=1, scale=0.5"),
        attention(", unidirectional=1", ", mask", ", int32[2,T] mask"),
        attention(", qkv_hidden_sizes=[16,16,48]", ', "", "", bias', ", float[2,4,T,T] bias", width=80),
    ],
)  # fmt: skip
def test_a_standard_form_computes_the_same(proto):
    ready = prepared(graphq.load(proto))
    [found] = find_layers(ready)
    assert (found.name, found.weight.index, found.window is not None) == ("layer", 1, True)
    np.testing.assert_allclose(run(ready, feeds(proto))[0], run(proto, feeds(proto))[0], atol=2e-5)


@pytest.mark.parametrize(
    "proto",
    [
        einsum("bd,de->e", "N,16", (16, 24), 1),
        einsum("bd,de->be", "N,1", (16, 24), 2),
        einsum("bdd,de->be", "N,16,16", (16, 24), 2),
        attention(operands=", lengths", more=", int32[2] lengths"),
    ],
)
def test_what_is_no_plain_product_keeps_its_operator(proto):
    assert ops(prepared(graphq.load(proto))) == ops(graphq.load(proto))


def test_a_recipe_names_a_layer_by_the_operator_that_it_had():
    proto, recipe = IN_INTEGERS["Einsum"], 'layers { op_type: "Einsum" scheme: "weights" }'
    assert graphq.quantize(proto, feeds(proto), recipe=recipe).report.decisions["layer"].scheme == "weights"


def test_an_excluded_layer_keeps_its_precision():
    settings = Settings('layers { name: "layer" exclude: true }')
    assert ops(prepared(graphq.load(IN_INTEGERS["float64"]), settings)) == {"Gemm": 1}


BIDIRECTIONAL = build(
    """(float[T,2,31] x, float[2,2,24] h) => (float[2,2,24] y) {
        [layer] "", y = LSTM<hidden_size=24, direction="bidirectional", clip=2.0>(x, W, R, B, "", h, "", P)
    }""",
    W=(2, 96, 31), R=(2, 96, 24), B=(2, 192), P=(2, 72),
)  # fmt: skip


@pytest.mark.parametrize("recipe", [None, "mode: DYNAMIC weights { granularity: PER_TENSOR }"])
@pytest.mark.parametrize("proto", [IN_FLOAT["LSTM"], BIDIRECTIONAL], ids=["forward", "bidirectional"])
def test_the_contrib_target_runs_an_lstm_in_integers(proto, recipe):
    result = graphq.quantize(proto, feeds(proto), target="onnxruntime-contrib", recipe=recipe)
    assert kernels(result.model) == {"DynamicQuantizeLSTM": 1}
    assert sqnr(proto, result.model, feeds(proto)) > 30
    weight = result.model.graph.nodes[0].input(2).numpy().astype(int)
    assert 120 < np.abs(weight[:, ::2] + weight[:, 1::2]).max() <= 128  # no pair saturates
    assert to_bytes(graphq.quantize(proto, feeds(proto), recipe=result.report.recipe).model) == to_bytes(
        result.model
    )


def test_an_lstm_stays_in_float_where_that_is_faster(speeds):
    speeds.integer_product = 2 * speeds.float_product
    result = graphq.quantize(BIDIRECTIONAL, feeds(BIDIRECTIONAL), target="onnxruntime-contrib")
    assert result.report.decisions["layer"].reason == "integers would be no faster"
    assert kernels(result.model) == {"LSTM": 1}


def test_an_lstm_with_a_first_state_is_timed_and_not_estimated():
    settings = Settings('target: "onnxruntime-contrib"')
    settings.target.spec.speeds.float_product = settings.target.spec.speeds.integer_product = np.inf
    [found] = find_layers(graphq.load(BIDIRECTIONAL))
    seconds = MeasuredCosts(settings, TimingCache()).kernels(found, (8, 2, 31), ["contrib", "float"])
    assert np.isfinite([seconds["contrib"], seconds["float"]]).all()


def short_convolution(length, attrs, taps=3, channels=64):
    return layer(f"Conv<{attrs}>(x, W, B)", f"N,{channels},{length}", 3, W=(128, channels, taps), B=(128,))


@pytest.mark.parametrize(
    ("proto", "inputs"),
    [
        (short_convolution(4, "pads=[1,1]"), 192),
        (short_convolution(7, "pads=[2,0], strides=[3]"), 192),
        (short_convolution(2, "pads=[1,1], strides=[2]"), 128),
        (short_convolution(1, "pads=[1,1]"), 64),
        (short_convolution(300, "strides=[64]", taps=128, channels=1), 128),
        (short_convolution(40, "pads=[1,1]"), None),
        (short_convolution("T", "pads=[1,1]"), None),
        (short_convolution(6, "dilations=[2]"), None),
        (short_convolution(4, 'auto_pad="SAME_UPPER"'), None),
    ],
)
def test_a_short_convolution_unfolds_into_a_product(proto, inputs):
    ready = prepared(graphq.load(proto), rewrites=[unfold_convolutions()])
    [found] = find_layers(ready)
    assert (found.name, found.node.is_op("Conv")) == ("layer", inputs is None)
    assert inputs in (None, found.weight.shape[0])
    np.testing.assert_allclose(run(ready, feeds(proto))[0], run(proto, feeds(proto))[0], atol=2e-5)


def test_the_debugger_pairs_an_unfolded_convolution():
    from graphq.debug import diagnose

    proto = short_convolution(4, "pads=[1,1]")
    model = graphq.quantize(proto, feeds(proto)).model
    findings = diagnose(proto, model, feeds(proto))
    assert not ops(model)["Conv"]
    assert ([x.name for x in findings.layers], findings.unpaired) == (["layer"], ())
