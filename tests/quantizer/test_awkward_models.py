"""The kinds of model that quantizers are reported to ruin. Each must come through with no option."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import graphq
from graphq.runtime.inputs import generate_inputs
from tests.quantizer.models import build, mlp, ops, random_weight, residual_network, samples, sqnr

ROWS = "(float[N,16] x) => (float[N,16] y)"
IMAGES = "(float[N,4,6,6] x) => (float[N,4,6,6] y)"
SQUARE, POINTWISE = (16, 16), (4, 4, 1, 1)
f32 = np.float32


def holds(proto, layers, **makers):
    """Valid, accurate whether or not the runtime fuses, and with this many layers quantized."""
    result = graphq.quantize(proto, samples(proto, **makers))
    onnx.checker.check_model(result.model.to_onnx(), full_check=True)
    for fused in (False, True):
        assert sqnr(proto, result.model, samples(proto, 4, seed=1, **makers), fused) > 25
    assert len(result.report.layers) == layers
    return result.model


def test_batch_norms_after_a_shared_weight_and_a_shared_result():
    text = """{
        a = Conv(x, W)  b = BatchNormalization(a, G1, B, M, V)  c = Conv(x, W)
        d = BatchNormalization(c, G2, B, M, V)
        e = Add(b, d)  f = Conv(e, W2)  g = BatchNormalization(f, G1, B, M, V)  y = Add(f, g)
    }"""
    holds(
        build(
            IMAGES + text, W=POINTWISE, W2=POINTWISE, G1=(4,), G2=(4,), B=(4,), M=(4,), V=f32([1, 2, 3, 4])
        ),
        2,
    )


def test_a_bias_too_large_for_its_tiny_filter():
    weight = random_weight((4, 1, 1, 1)) * f32([1, 1e-12, 0, 1e-30])[:, None, None, None]
    holds(build(IMAGES + "{ y = Conv<group=4>(x, W, B) }", W=weight, B=f32([1, 2, -3, 4])), 1)


def test_dead_filters_weights_and_activations():
    text = "{ a = Conv(x, Zero, Negative)  b = Relu(a)  c = Conv(b, W, B)  d = Conv(x, W2)  y = Add(c, d) }"
    weights = {
        "Zero": np.zeros(POINTWISE, f32),
        "Negative": -np.ones(4, f32),
        "W": POINTWISE,
        "W2": POINTWISE,
    }
    holds(build(IMAGES + text, B=f32([0.3, -0.7, 0.01, 1]), **weights), 3)


def test_samples_that_start_at_zero_and_grow():
    proto = residual_network()
    data = [{"x": feed["x"] * size} for feed, size in zip(samples(proto), [0, 1e-9, *[1] * 6], strict=True)]
    assert sqnr(proto, graphq.quantize(proto, data).model, samples(proto, seed=1)) > 25


def test_clips_that_no_quantizer_can_absorb():
    text = """(float[N,4,6,6] x, float top) => (float[N,4,6,6] y) <float low = {0.5}, float high = {2}> {
        a = Conv(x, W)  b = Clip(a, low, high)  c = Conv(b, W2)  d = Clip(c, , top)  y = Conv(d, W3)
    }"""
    model = holds(
        build(text, W=POINTWISE, W2=POINTWISE, W3=POINTWISE), 3, top=lambda random, _: random.uniform(0, 1)
    )
    assert ops(model)["Clip"] == 2


def test_boxes_and_scores_in_one_tensor():
    text = """(float[N,4,6,6] x) => (float[N,4,6,6] boxes, float[N,4,6,6] scores) <int64[2] sizes = {4, 4}> {
        a = Conv(x, Large)  b = Conv(x, W)  both = Concat<axis=1>(a, b)
        boxes, scores = Split<axis=1>(both, sizes)
    }"""
    holds(build(text, Large=random_weight(POINTWISE, 5) * 640, W=POINTWISE), 2)


def test_grouped_and_transposed_convolutions():
    text = "{ a = Conv<group=2>(x, W)  b = ConvTranspose<group=2>(a, T)  y = Conv(b, W2) }"
    holds(build(IMAGES + text, W=(4, 2, 1, 1), T=(4, 2, 1, 1), W2=POINTWISE), 2)


def test_an_operator_of_another_domain():
    holds(
        build(
            ROWS + "{ a = MatMul(x, W)  b = com.microsoft.Gelu(a)  y = MatMul(b, W2) }", W=SQUARE, W2=SQUARE
        ),
        2,
    )


def test_a_float16_model():
    text = "(float16[N,16] x) => (float16[N,16] y) { a = Gemm(x, W, B)  b = Relu(a)  y = MatMul(b, W2) }"
    shapes = {"W": SQUARE, "B": (16,), "W2": (16, 16)}
    holds(
        build(text, **{name: random_weight(x, len(name)).astype(np.float16) for name, x in shapes.items()}), 2
    )


def test_a_constant_that_would_inflate_the_file():
    text = """<int64[2] times = {1024, 16}> {
        big = Tile(Small, times)  a = MatMul(x, W)  b = Gemm<transB=1>(a, big)
        m = ReduceMean<axes=[1]>(b)  y = Add(a, m)
    }"""
    assert holds(build(ROWS + text, Small=(4, 1), W=SQUARE), 1).weight_bytes < 1000


def test_gemm_attributes():
    text = """(float[16,N] x, float[N,16] c) => (float[N,16] y) {
        a = Gemm<alpha=0.5, beta=2.0, transA=1, transB=1>(x, W, B)  y = Gemm<alpha=3.0, beta=0.5>(a, W2, c)
    }"""
    holds(build(text, W=SQUARE, B=(1, 16), W2=SQUARE), 2)


@pytest.mark.parametrize(
    "options", [{}, {"mode": "dynamic"}, {"recipe": "activations { type: UINT16 }"}], ids=str
)
def test_gemm_attributes_in_float16(options):
    text = """(float16[16,N] x) => (float16[N,16] y) { y = Gemm<alpha=0.5, beta=2.0, transA=1>(x, W, B) }"""
    proto = build(text, W=random_weight(SQUARE).astype(np.float16), B=np.ones((1, 16), np.float16))
    assert sqnr(proto, graphq.quantize(proto, samples(proto), **options).model, samples(proto)) > 35


def test_16_bit_inputs_in_a_loop():
    text = """<int64 two = {2}> { y = Loop(two, , x) <body = step (int64 i, bool go, float[N,16] h)
        => (bool again, float[N,16] next) { again = Identity(go)  next = MatMul(h, W) }> }"""
    proto = build(ROWS + text, W=SQUARE)
    data = samples(proto)
    model = graphq.quantize(proto, data, recipe="activations { type: INT16 }").model
    assert sqnr(proto, model, data) > 35


@pytest.mark.parametrize("target", ["openvino", "tensorrt"])
def test_a_shortcut_that_is_an_input_and_an_output(target):
    text = "(float[N,4,6,6] x) => (float[N,4,6,6] y, float[N,4,6,6] x) { a = Conv(x, W)  y = Add(a, x) }"
    proto = build(text, W=POINTWISE)
    model = graphq.quantize(proto, samples(proto), target=target).model
    assert sqnr(proto, model, samples(proto), fused=False) > 25


def test_weights_inside_branches_are_stored_once():
    text = """(float[N,16] x, bool flag) => (float[N,16] y) { y = If(flag) <
        then_branch = yes () => (float[N,16] a) { a = MatMul(x, W) },
        else_branch = no () => (float[N,16] c) { b = MatMul(x, W)  c = MatMul(b, W2) }> }"""
    model = holds(build(text, W=SQUARE, W2=SQUARE), 3, flag=lambda random, _: random.random() < 0.5)
    assert sum(value.shape == SQUARE for value in model.graph.all_values() if value.const) == 2


def test_a_branch_that_no_sample_takes():
    proto = build(
        """(float[N,16] x, bool flag) => (float[N,16] y) { y = If(flag) <
            then_branch = yes () => (float[N,16] a) { r = Relu(x)  a = MatMul(r, W) },
            else_branch = no () => (float[N,16] b) { b = MatMul(x, W2) }> }""",
        W=SQUARE, W2=SQUARE,
    )  # fmt: skip
    model = graphq.quantize(proto, samples(proto, flag=lambda *_: False)).model
    assert sqnr(proto, model, samples(proto, flag=lambda *_: True)) > 25


def test_a_weight_in_a_loop():
    text = """<int64 three = {3}> { y = Loop(three, , x) <body = step (int64 i, bool go, float[N,16] h)
        => (bool again, float[N,16] next) { again = Identity(go)  a = MatMul(h, W)  next = Tanh(a) }> }"""
    holds(build(ROWS + text, W=SQUARE), 1)


def test_weights_behind_other_nodes():
    text = "{ a = Cast<to=1>(Half)  b = MatMul(x, a)  c = Identity(W)  d = Transpose(c)  y = MatMul(b, d) }"
    holds(build(ROWS + text, Half=random_weight(SQUARE, 3).astype(np.float16), W=SQUARE), 2)


def test_layers_inside_a_function():
    text = """{ a = local.dense(x, W)  y = local.dense(a, W2) }
        <domain: "local", opset_import: ["" : 17]> dense (x, w) => (y) { p = MatMul(x, w)  y = Tanh(p) }"""
    holds(build(ROWS + text, W=SQUARE, W2=SQUARE), 2)


def test_a_mask_that_reaches_a_layer():
    text = """<float least = {-3e38}, float limit = {-1}> {
        low = Less(x, limit)  masked = Where(low, least, x)  [masked] a = MatMul(masked, Diagonal)
        p = Softmax(a)  y = MatMul(p, W)
    }"""
    assert ops(holds(build(ROWS + text, Diagonal=np.eye(16, dtype=f32), W=SQUARE), 2))["QuantizeLinear"] == 1


def test_stacked_left_and_vector_weights():
    text = """(float[2,16,16] x) => (float[2,16] y) {
        a = MatMul(x, Stack)  b = MatMul(Left, a)  y = MatMul(b, Vector)
    }"""
    holds(build(text, Stack=(2, 16, 16), Left=SQUARE, Vector=(16,)), 3)


def test_names_that_collide_repeat_or_are_missing():
    proto = residual_network()
    for node in proto.graph.node[:4]:
        node.name = "same"
    for node in proto.graph.node[4:]:
        node.name = ""
    proto.graph.initializer[0].name = proto.graph.node[0].input[1] = "same/scale"
    proto.graph.initializer[1].name = proto.graph.node[0].input[2] = "W2/quantized"
    result = graphq.quantize(proto, samples(proto))
    assert len(result.report.layers) == 5
    assert sqnr(residual_network(), result.model, samples(proto, seed=1)) > 25


def test_nan_that_is_discarded_inside():
    text = """(float[N,16] x, float[N,1] keep) => (float[N,16] y) <float zero = {0}> {
        kept = Mul(x, keep)  a = Div(kept, keep)  b = MatMul(a, W)  real = Greater(keep, zero)
        y = Where(real, b, zero)
    }"""
    holds(build(text, W=SQUARE), 1, keep=lambda random, shape: random.random(shape) < 0.7)


def test_an_old_file_with_weights_among_its_inputs():
    text = """(float[N,4,6,6] x, float[4,4,1,1] W, float[4] scales) => (float[N,4,12,12] y) {
        a = Conv(x, W)  b = Clip<min=0.0, max=6.0>(a)  y = Upsample(b, scales)
    }"""
    model = holds(build(text, opset=9, ir_version=3, W=POINTWISE, scales=f32([1, 1, 2, 2])), 1)
    assert [value.name for value in model.graph.inputs] == ["x"]


def test_omitted_and_empty_operands():
    text = """(float[N,4,6,6] x) => (float[N,4,12,12] y) <float top = {1}, float[4] scales = {1, 1, 2, 2}> {
        a = Conv(x, W, )  b = Clip(a, , top)  c = Resize(b, Nothing, scales)  y = Conv(c, W2)
    }"""
    holds(build(text, W=POINTWISE, W2=POINTWISE, Nothing=np.zeros(0, f32)), 2)


def test_an_output_that_a_relu_also_reads():
    text = """(float[N,4,6,6] x) => (float[N,4,6,6] a, float[N,4,6,6] y) {
        a = Conv(x, W)  b = Relu(a)  y = Conv(b, W2)
    }"""
    holds(build(text, W=POINTWISE, W2=POINTWISE), 2)


def test_an_initializer_that_callers_override():
    text = "(float[N,16] x, float[16,16] W) => (float[N,16] y) { a = MatMul(x, W)  y = MatMul(a, W2) }"
    proto = build(text, W=SQUARE, W2=SQUARE)
    holds(proto, 1, W=np.random.Generator.standard_normal)
    assert "also an input" in graphq.quantize(proto).report.float_layers["a/MatMul"]


def test_a_partly_quantized_model():
    text = """<float scale = {0.01}, int64[2] shape = {16, 16}> {
        flat = DequantizeLinear(Stored, scale)  w = Reshape(flat, shape)  a = MatMul(x, w)  y = MatMul(a, W)
    }"""
    holds(build(ROWS + text, Stored=np.arange(-128, 128, dtype=np.int8), W=SQUARE), 2)


def test_learned_ranges_are_kept():
    text = """<float s = {0.03}, uint8 z = {128}, float ws = {0.005}, int8 wz = {0}> {
        q = QuantizeLinear(x, s, z)  d = DequantizeLinear(q, s, z)
        wq = QuantizeLinear(W, ws, wz)  wd = DequantizeLinear(wq, ws, wz)  wt = Transpose(wd)
        y = MatMul(d, wt)
    }"""
    proto = build(ROWS + text, W=SQUARE)
    model = holds(proto, 1)
    assert model.weight_bytes < 400
    assert sqnr(proto, model, samples(proto)) > 100


def test_quantizers_that_each_cut_something_off():
    text = """<float s = {0.02}, float fine = {0.004}, uint8 z = {0}> {
        a = QuantizeLinear(x, s, z)  b = DequantizeLinear(a, s, z)
        c = QuantizeLinear(b, fine, z)  d = DequantizeLinear(c, fine, z)  y = MatMul(d, W)
    }"""
    assert ops(holds(build(ROWS + text, W=SQUARE), 1))["QuantizeLinear"] == 2


def test_a_weight_and_a_bias_shared_by_inputs_of_different_sizes():
    text = """(float[N,4,6,6] x) => (float[N,4,6,6] a, float[N,4,6,6] b) <float fifty = {50}> {
        a = Conv(x, W, B)  t = Tanh(x)  loud = Mul(t, fifty)  r = Relu(loud)  b = Conv(r, W, B)
    }"""
    holds(build(text, W=POINTWISE, B=(4,)), 2)


def test_a_tied_embedding_is_stored_once():
    text = """(int64[N,T] ids) => (float[N,T,100] y) {
        e = Gather(Table, ids)  h = Tanh(e)  t = Transpose(Table)  y = MatMul(h, t)
    }"""
    model = holds(build(text, Table=(100, 32)), 2, ids=lambda random, shape: random.integers(0, 100, shape))
    assert model.weight_bytes < 1.4 * 100 * 32


def test_nodes_in_reverse_order():
    proto = mlp()
    proto.graph.node.reverse()
    holds(proto, 3)


def test_samples_of_varying_shape():
    text = """(float[N,4,H,W] x) => (float[N,P,16] y) <int64[3] shape = {0, 4, -1}> {
        a = Conv(x, W1)  b = Reshape(a, shape)  c = Transpose<perm=[0,2,1]>(b)  y = MatMul(c, W2)
    }"""
    model = build(text, W1=POINTWISE, W2=(4, 16))
    holds(
        model,
        2,
        x=lambda random, _: random.standard_normal((random.integers(1, 4), 4, *random.integers(3, 9, 2))),
    )


def test_random_operators_are_neither_folded_nor_merged():
    text = """<float tiny = {1e-6}> {
        a = RandomNormal<shape=[16]>()  b = RandomNormal<shape=[16]>()  c = Sub(a, b)  d = Mul(c, tiny)
        e = MatMul(x, W)  y = Add(e, d)
    }"""
    assert ops(holds(build(ROWS + text, W=SQUARE), 1))["RandomNormal"] == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "path", sorted(Path(onnx.__file__).parent.glob("backend/test/data/light/*.onnx")), ids=lambda x: x.stem
)
def test_classic_networks(path):
    """Their weights are computed from a shape, so the file must stay small."""
    data = generate_inputs(graphq.load(path), 1)
    result = graphq.quantize(path, data)
    onnx.checker.check_model(result.model.to_onnx(), full_check=True)
    assert sqnr(onnx.load(path), result.model, data) > 25
    assert len(result.model.to_onnx().SerializeToString()) < 2 * path.stat().st_size
