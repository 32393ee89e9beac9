import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

from graphq.passes.qdq import avoid_saturation, lower_to_integers, saturating_layers
from graphq.runtime import open_session
from graphq.runtime.onnxruntime import optimized_graph
from tests.passes.qdq.models import declines, feed, integers, model, qparams, rewritten, run

STEP = 0.1
LAYERS = [("MatMul", "4,64", (64, 8)), ("Gemm<transB=1>", "4,64", (8, 64)), ("Conv", "1,8,5,5", (4, 8, 3, 3))]


def layer(op, shape, weight, dtype=np.uint8):
    zero = 128 if dtype == np.uint8 else 0
    all_qparams = {
        **qparams("g", 0.02, zero, dtype),
        **qparams("o", STEP, zero, dtype),
        **qparams("h", 0.001, 0, np.int8),
    }
    body = f"q = Q(x, g) a = DQ(q, g) w = DQ(weight, h) t = {op}(a, w) r = Q(t, o) y = DQ(r, o)"
    return model(f"float[{shape}] x", body, weight=weight, **all_qparams)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize("step", [avoid_saturation(), lower_to_integers()], ids=lambda step: step.name)
@pytest.mark.parametrize(("op", "shape", "weight_shape"), LAYERS)
def test_full_range_weights_are_right_in_the_fused_kernels(op, shape, weight_shape, step, dtype):
    before = layer(op, shape, integers(*weight_shape, limit=127), dtype)
    assert [node.label for node in saturating_layers(before)] == ["t"]
    after = rewritten(step, before, atol=STEP * 1.001)
    assert not saturating_layers(after)
    assert_fused_is_right(before, after)


def test_weights_that_cannot_saturate_stay_signed():
    opposite_neighbours = np.tile(np.int8([[127], [-127]]), (32, 8))
    assert declines(avoid_saturation(), layer("MatMul", "4,64", opposite_neighbours))
    assert declines(avoid_saturation(), layer("Conv<group=8>", "1,8,5,5", integers(8, 1, 3, 3, limit=127)))


def test_lowering_for_other_processors_leaves_weights_signed():
    subject = layer("MatMul", "4,64", integers(64, 8, limit=127))
    lower_to_integers(x86_safe=False).apply(subject)
    assert subject.graph.nodes[1].input(3).dtype == np.int8


CARRIED = {
    "transposed-after": "d = DQ(wide, h) w = Transpose(d)",
    "transposed-before": "c = Transpose(wide) w = DQ(c, h)",
    "reshaped": "d = DQ(wide, h) w = Reshape(d, tall)",
    "copied": "d = DQ(weight, h) e = Identity(d) w = Cast<to=1>(e)",
    "split": "c = Concat<axis=1>(weight, weight) e, f = Split<axis=1>(c) w = DQ(f, h)",
    "fake-quantized": "c = Q(real, h) w = DQ(c, h)",
    "computed": "e = Transpose(x) f = Concat<axis=1>(e, e) c = Q(f, h) i = Identity(c) w = DQ(i, h)",
}


def carried(nodes, product="t = MatMul(a, w)"):
    all_qparams = {**qparams("g", 0.02, 128), **qparams("o", STEP, 128), **qparams("h", 0.001, 0, np.int8)}
    weight = integers(64, 8, limit=127)
    weights = {"weight": weight, "wide": weight.T, "real": weight / np.float32(1000), "tall": [64, 8]}
    body = f"q = Q(x, g) a = DQ(q, g) {nodes} {product} r = Q(t, o) y = DQ(r, o)"
    return model("float[4,64] x", body, **weights, **all_qparams)


def assert_fused_is_right(before, after):
    fused = open_session(after, optimize=True).run(feed(after))["y"]
    np.testing.assert_allclose(fused, run(before)["y"], rtol=0, atol=STEP * 1.001)


@pytest.mark.parametrize("step", [avoid_saturation(), lower_to_integers()], ids=lambda step: step.name)
@pytest.mark.parametrize("form", CARRIED)
def test_a_weight_is_found_behind_whatever_carries_it(form, step):
    before = carried(CARRIED[form])
    assert [node.label for node in saturating_layers(before)] == ["t"]
    after = rewritten(step, before, atol=STEP * 1.001)
    assert not saturating_layers(after)
    assert_fused_is_right(before, after)


def test_an_input_is_found_behind_what_carries_it():
    before = carried("w = DQ(weight, h)", "e = Transpose(a) f = Transpose(e) t = MatMul(f, w)")
    assert_fused_is_right(before, rewritten(avoid_saturation(), before))


def test_neighbours_are_those_that_the_layer_sees():
    def transposing(weight):
        body = "a = DQ(x, g) c = Transpose(weight) w = DQ(c, h) y = MatMul(a, w)"
        return model("uint8[4,8] x", body, weight=weight, **qparams("g", 1), **qparams("h", 1, 0, np.int8))

    opposite_in_rows = np.tile(np.int8([127, -127]), (8, 4))
    assert not saturating_layers(transposing(opposite_in_rows))
    assert saturating_layers(transposing(opposite_in_rows.T))


@pytest.mark.parametrize(
    "convolution",
    [
        "t = Conv(a, real)",
        "c = Cast<to=1>(weight) w = Mul(c, unit) t = Conv(a, w)",
        "w = Cast<to=1>(weight) s = Conv(a, w) k = Identity(unit) t = Mul(s, k)",
    ],
)
def test_the_runtime_does_not_quantize_a_float_weight_itself(convolution):
    stored, unit = integers(4, 8, 3, 3, limit=127), np.float32(0.001)
    body = f"q = Q(x, g) a = DQ(q, g) {convolution} u = Relu(t) r = Q(u, o) y = DQ(r, o)"
    constants = {
        "weight": stored,
        "unit": unit,
        "real": stored * unit,
        **qparams("g", 0.02, 128),
        **qparams("o", STEP),
    }
    before = model("float[1,8,5,5] x", body, **constants)
    after = rewritten(avoid_saturation(), before)
    assert "QLinearConv" in [node.op_type for node in optimized_graph(before).node]
    assert "QLinearConv" not in [node.op_type for node in optimized_graph(after).node]
    assert_fused_is_right(before, after)


OPERANDS = "x, g_scale, g_zero, weight, h_scale, h_zero, o_scale, o_zero"


@pytest.mark.parametrize(
    ("call", "shape", "weight_shape"),
    [
        ("MatMulInteger(x, weight)", "4,64", (64, 8)),
        ("ConvInteger(x, weight, g_zero, h_zero)", "1,8,5,5", (4, 8, 3, 3)),
        (f"QLinearMatMul({OPERANDS})", "4,64", (64, 8)),
        (f"QLinearConv({OPERANDS})", "1,8,5,5", (4, 8, 3, 3)),
    ],
)
def test_a_models_own_integer_kernels(call, shape, weight_shape):
    def with_weights_up_to(limit):
        all_qparams = {
            **qparams("g", 0.02, 128),
            **qparams("o", STEP, 128),
            **qparams("h", 0.001, 0, np.int8),
        }
        return model(
            f"uint8[{shape}] x", f"y = {call}", weight=integers(*weight_shape, limit=limit), **all_qparams
        )

    before, after = with_weights_up_to(127), with_weights_up_to(127)
    assert avoid_saturation().apply(after)
    assert np.dtype(np.int8) not in {x.dtype for x in after.graph.nodes[0].inputs if x}
    [expected] = ReferenceEvaluator(before.to_onnx()).run(None, feed(before))
    np.testing.assert_allclose(run(after)["y"].astype(int), expected, atol=1)
    assert declines(avoid_saturation(), with_weights_up_to(63))
