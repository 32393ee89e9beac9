"""The qnn target, against the rules of the execution provider and, where it is installed, its emulator."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphq
from graphq.errors import InputError
from graphq.evaluate.disturbance import NoisyModel
from graphq.formats import to_bytes
from graphq.numerics import sqnr as array_sqnr
from graphq.passes.quantize.planning import plan_model
from graphq.quantizer.preparation import prepared_for_npu
from graphq.recipe import Settings
from graphq.surgery import set_shapes
from tests.quantizer.models import build, mlp, ops, random_weight, run, samples, sqnr

WIDE = "activations { type: UINT16 }"
GAIN = np.linspace(0.5, 2, 16, dtype=np.float32)

PICTURES = build(
    """(float[1,8,12,12] x) => (float[1,8,24,24] y, float[1,4] z)
    <float[4] twice = {1,1,2,2}, float low = {0}, float high = {6}, float two = {2}> {
        n = Mul(x, two)  [depthwise] a = Conv<group=8, pads=[1,1,1,1]>(n, D, B)  b = HardSwish(a)
        g = GlobalAveragePool(b)  [excite] s = Conv(g, S)  h = HardSigmoid(s)  m = Mul(b, h)
        [project] c = Conv(m, W, B)  clipped = Clip(c, low, high)  e = Conv(clipped, E)
        p = PRelu(e, P)
        both = Concat<axis=1>(p, x)  normal = BatchNormalization(both, G, C, C, G)  t = Tanh(normal)
        [up] u = ConvTranspose<strides=[2,2]>(t, T)  r = Resize(m, "", twice)
        sum = Add(u, r)  y = Sigmoid(sum)
        f = ReduceMean<axes=[2,3], keepdims=0>(sum)  [head] l = Gemm(f, F)  z = Softmax(l)
    }""",
    D=(8, 1, 3, 3), B=(8,), S=(8, 8, 1, 1), W=(8, 8, 1, 1), P=(8, 1, 1), G=GAIN, C=(16,), T=(16, 8, 2, 2),
    E=(8, 8, 1, 1), F=(8, 4),
)  # fmt: skip

TEXT = build(
    """(int64[2,8] ids, int64[2,8] mask) => (float[2,8,16] y)
    <float one = {1}, float least = {-3.4028235e38}, float quarter = {0.25}, int64[1] axis = {1}> {
        [words] x = Gather(Table, ids)  n = LayerNormalization(x, Gain, Shift)
        [query] q = MatMul(n, WQ)  [key] k = MatMul(n, WK)  [value] v = MatMul(n, WV)
        kt = Transpose<perm=[0,2,1]>(k)  [scores] s = MatMul(q, kt)  scaled = Mul(s, quarter)
        m = Cast<to=1>(mask)  padding = Sub(one, m)  penalty = Mul(padding, least)
        rows = Unsqueeze(penalty, axis)  masked = Add(scaled, rows)  p = Softmax(masked)
        [mix] c = MatMul(p, v)
        [up] u = MatMul(c, WU)  ub = Add(u, BU)  r = Relu(ub)  [down] d = MatMul(r, WD)  y = Add(d, x)
    }""",
    Table=(100, 16), Gain=GAIN / 2, Shift=(16,), WQ=(16, 16), WK=(16, 16), WV=(16, 16), WU=(16, 32), BU=(32,),
    WD=(32, 16),
)  # fmt: skip

each_case = pytest.mark.parametrize(
    ("proto", "recipe"),
    [(PICTURES, None), (PICTURES, WIDE), (PICTURES, 'layers { name: "excite" scheme: "a16w8" }'),
     (TEXT, None), (TEXT, WIDE)],
    ids=["pictures", "pictures-16", "pictures-mixed", "text", "text-16"],
)  # fmt: skip


def feeds(proto, count=16):
    return samples(
        proto,
        count,
        ids=lambda random, shape: random.integers(0, 100, shape),
        mask=lambda random, shape: np.arange(8) < random.integers(3, 9, (2, 1)),
    )


def assert_follows_the_rules(model):
    """Read from the file, with no help from graphq."""
    graph = onnx.shape_inference.infer_shapes(model.to_onnx()).graph
    stored = {x.name: onnx.numpy_helper.to_array(x) for x in graph.initializer}
    types = {x.name: x.type.tensor_type.elem_type for x in (*graph.input, *graph.value_info, *graph.output)}
    floats = {name for name, x in types.items() if x == 1} | {n for n, x in stored.items() if x.dtype == "f"}
    makers = {name: node for node in graph.node for name in node.output}

    def qparams(node):
        scale, zero_point = [*(stored[name] for name in node.input[1:]), np.int32(0)][:2]
        return scale, zero_point

    scales = {}
    for node in graph.node:
        if (
            node.op_type == "DequantizeLinear"
        ):  # a tensor has one scale, and only weights one for each channel
            assert np.array_equal(scales.setdefault(node.input[0], qparams(node)[0]), qparams(node)[0])
            assert node.input[0] in stored or not qparams(node)[0].ndim
        if node.op_type in ("QuantizeLinear", "DequantizeLinear", "Cast"):
            continue
        operands = [x for x in node.input[: 1 if node.op_type in ("Clip", "Resize") else None] if x in floats]
        assert all(makers[x].op_type == "DequantizeLinear" for x in operands), node.name
        [reader] = [x for x in graph.node if node.output[0] in x.input]
        assert reader.op_type == "QuantizeLinear", node.name
        read, (scale, zero_point) = [qparams(makers[x]) for x in operands], qparams(reader)
        dtypes = [x.dtype.name for _, x in read]
        assert dtypes[0] == zero_point.dtype.name in ("uint8", "uint16")
        if node.op_type in ("Conv", "ConvTranspose", "Gemm"):
            assert (dtypes[1], read[1][1].any()) == ("int8", False)
        elif node.op_type in ("MatMul", "LayerNormalization"):
            assert (dtypes[1], read[1][0].ndim) == ("uint8", 0)
        else:
            assert len(set(dtypes)) == 1
        if node.op_type in ("Conv", "ConvTranspose", "Gemm", "LayerNormalization") and len(read) == 3:
            assert dtypes[2] == "int32"
            np.testing.assert_allclose(read[2][0], read[0][0] * read[1][0], rtol=1e-6)
        if node.op_type in ("Gather", "Reshape", "Resize", "Transpose", "Unsqueeze"):
            assert read[0] == (scale, zero_point)
        if zero_point.dtype == np.uint16 and node.op_type in ("Sigmoid", "Tanh"):
            assert (scale, zero_point) == {"Sigmoid": (1 / 65536, 0), "Tanh": (1 / 32768, 32768)}[
                node.op_type
            ]


@each_case
def test_every_operator_is_quantized_as_the_provider_demands(proto, recipe):
    result = graphq.quantize(proto, feeds(proto), target="qnn", recipe=recipe)
    assert_follows_the_rules(result.model)
    assert_follows_the_rules(graphq.optimize(result.model))
    assert (result.report.warnings, result.report.float_layers) == ([], {})
    assert any("not run on an NPU" in note for note in result.report.notes)
    assert sqnr(proto, result.model, feeds(proto), fused=False) > (32 if recipe == WIDE else 26)


@pytest.mark.parametrize("recipe", [None, WIDE])
def test_padding_is_masked_though_no_sample_had_any(recipe):
    unpadded = [feed | {"mask": np.ones((2, 8), np.int64)} for feed in feeds(TEXT)]
    model = graphq.quantize(TEXT, unpadded, target="qnn", recipe=recipe).model
    padded = [feed | {"mask": np.tile(np.int64(np.arange(8) < 6), (2, 1))} for feed in unpadded]
    other = [feed | {"ids": np.where(feed["mask"], feed["ids"], 0)} for feed in padded]
    first, second = (run(model, x, fused=False)[0].reshape(-1, 8, 16)[:, :6] for x in (padded, other))
    assert array_sqnr(first, second) > 60
    assert sqnr(TEXT, model, padded, fused=False) > 20


def test_only_what_needs_16_bits_gets_them():
    """A small signal rides on a large offset between two layers."""
    proto = build(
        """(float[4,32] x) => (float[4,32] y) <float offset = {300}> {
            [first] a = Gemm(x, W1)  b = Relu(a)  [fragile] c = Gemm(b, W2)  d = Add(c, offset)  e = Abs(d)
            f = Sub(e, offset)  [third] g = Gemm(f, W3)  h = Relu(g)  [last] y = Gemm(h, W4)
        }""",
        W1=(32, 32), W2=(32, 32), W3=(32, 32), W4=(32, 32),
    )  # fmt: skip
    result = graphq.quantize(proto, feeds(proto), target="qnn")
    schemes = {name: x.scheme for name, x in result.report.decisions.items()}
    assert schemes == {"first": "a8w8", "fragile": "a16w8", "third": "a8w8", "last": "a8w8"}
    assert_follows_the_rules(result.model)
    assert sqnr(proto, result.model, feeds(proto), fused=False) > 25
    again = graphq.quantize(proto, feeds(proto), recipe=result.report.recipe)
    assert to_bytes(again.model) == to_bytes(result.model)


def test_the_planners_noise_is_as_large_as_the_real_error_though_a_mask_is_huge():
    model, data = prepared_for_npu(graphq.load(TEXT)), feeds(TEXT)
    plan, _ = plan_model(model, data, Settings('mode: STATIC target: "qnn"'))
    noisy = NoisyModel(model, data, [x.probe.disturbances for x in plan.candidates])
    estimate = np.mean([noisy.error(range(len(plan.candidates)), index) for index in range(8)])
    real = sqnr(TEXT, graphq.quantize(TEXT, data, target="qnn").model, data, fused=False)
    assert 20 - 10 * np.log10(estimate) == pytest.approx(real, abs=4)


def test_no_layer_leaves_the_npu_while_16_bits_meet_the_floor():
    proto, data = mlp(), feeds(mlp())
    reach = graphq.quantize(proto, data, target="qnn", recipe=WIDE).report.sqnr_db
    assert not graphq.quantize(proto, data, target="qnn", min_sqnr=reach - 2).report.float_layers
    beyond = graphq.quantize(proto, data, target="qnn", min_sqnr=reach + 1)
    assert "Gemm" in beyond.report.warnings[0]
    assert sqnr(proto, beyond.model, data) > reach  # the runtime leaves the float weights alone


def test_sizes_stay_exact_and_the_report_says_what_the_npu_cannot_take():
    proto = build(
        """(float[N,T,16] x) => (float[N,?,16] y)
        <float half = {0.5}, int64[1] zero = {0}, int64[1] one = {1}> {
            [layer] a = MatMul(x, W)  b = Atanh(a)  n = Shape<start=1, end=2>(b)  f = Cast<to=1>(n)
            scaled = Mul(f, half)  end = Cast<to=7>(scaled)  y = Slice(b, zero, end, one)
        }""",
        W=random_weight((16, 16)) / 10,
    )  # fmt: skip
    result = graphq.quantize(proto, feeds(proto), target="qnn")
    longer = [{"x": np.ones((1, 1001, 16), np.float32)}]
    assert run(result.model, longer)[0].size == 500 * 16
    assert "fixed shapes" in result.report.warnings[-1]
    assert_follows_the_rules(graphq.optimize(set_shapes(result.model, {"x": (1, 8, 16)})))


def test_an_operator_that_the_npu_lacks_is_named():
    proto = build(
        "(float[4,16] x) => (float[4,16] y) { a = Gemm(x, W)  b = Sinh(a)  y = Mul(b, x) }", W=(16, 16)
    )
    [warning] = graphq.quantize(proto, feeds(proto), target="qnn").report.warnings
    assert warning.endswith("Sinh (1).")


def test_a_grouped_transposed_convolution_gets_one_scale_that_its_bias_can_share():
    text = "(float[1,8,6,6] x) => (float[1,8,7,7] y) { y = ConvTranspose<group=2>(x, W, B) }"
    proto = build(text, W=(8, 4, 2, 2), B=(8,))
    model = graphq.quantize(proto, feeds(proto), target="qnn").model
    assert_follows_the_rules(model)
    assert sqnr(proto, model, feeds(proto), fused=False) > 30


def test_float16_operators_are_named():
    text = "(float16[4,16] x) => (float16[4,16] y) { a = Gemm(x, W)  y = Tanh(a) }"
    proto = build(text, W=random_weight((16, 16)).astype(np.float16))
    assert graphq.quantize(proto, feeds(proto), target="qnn").report.warnings[0].endswith(": Tanh (1).")


def test_the_debugger_pairs_every_layer():
    from graphq.debug import diagnose

    model = graphq.quantize(TEXT, feeds(TEXT), target="qnn").model
    findings = diagnose(TEXT, model, feeds(TEXT, 2))
    assert {"query", "key", "value", "up", "down"} <= {x.name for x in findings.layers}


def test_integer_inputs_and_outputs():
    model = graphq.quantize(PICTURES, feeds(PICTURES), target="qnn", integer_io=True).model
    assert {x.dtype.name for x in (*model.graph.inputs, *model.graph.outputs)} == {"uint8"}
    assert ops(model)["QuantizeLinear"]


@pytest.mark.parametrize(
    ("options", "words"), [({}, "give samples"), ({"data": feeds(mlp()), "mode": "weights"}, "static mode")]
)
def test_what_an_npu_cannot_run_is_refused(options, words):
    with pytest.raises(InputError, match=words):
        graphq.quantize(mlp(), target="qnn", **options)


@pytest.fixture(scope="module")
def emulator():
    qnn = pytest.importorskip("onnxruntime_qnn")
    onnxruntime.register_execution_provider_library(qnn.EP_NAME, qnn.get_library_path())
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    options.add_provider_for_devices(
        [x for x in onnxruntime.get_ep_devices() if x.ep_name == qnn.EP_NAME],
        {"backend_path": qnn.get_qnn_htp_path(), "soc_model": "60", "offload_graph_io_quantization": "0"},
    )
    return options


@pytest.mark.slow
@each_case
def test_the_provider_takes_the_whole_model_and_computes_what_the_check_saw(proto, recipe, emulator):
    data = feeds(proto)
    model = graphq.quantize(proto, data, target="qnn", recipe=recipe).model
    session = onnxruntime.InferenceSession(to_bytes(model), emulator)
    expected, simulated = run(proto, data)[0], run(model, data, fused=False)[0]
    actual = np.concatenate([session.run(None, feed)[0].ravel() for feed in data])
    assert array_sqnr(expected, actual) > array_sqnr(expected, simulated) - 2
