import numpy as np
import pytest

from graphq.passes.qdq import lower_to_integers
from graphq.runtime.onnxruntime import optimized_graph
from tests.passes.qdq.models import declines, floats, integers, model, ops, qparams, rewritten

STEP = 0.05
SCALES = np.float32([0.004, 0.002, 0.003, 0.001])
CONSTANTS = {
    **qparams("channels", SCALES, 0, np.int8),
    **qparams("shifted", SCALES, [0, 1, 2, 3], np.int8),
    **qparams("sums", np.float32(0.02) * SCALES, 0, np.int32),
    "columns": integers(6, 4),
    "rows": integers(4, 6),
    "kernel": integers(4, 3, 3, 3),
    "bias": floats(4),
    "huge": np.float32([1e9, 0, 0, 0]),
    "bias_integers": integers(4, limit=9000, dtype=np.int32),
}
MATRIX = "w = DQ<axis=1>(columns, channels)"
TRANSPOSED = "w = DQ<axis=0>(rows, channels)"
KERNEL = "w = DQ<axis=0>(kernel, channels)"
INT32 = "b = DQ<axis=0>(bias_integers, sums)"
IMAGE = "N,3,5,5"

# The input's shape, the layer, and what it becomes without and with a quantizer after it.
LAYERS = [
    ("N,6", f"{MATRIX} t = MatMul(a, w)", "MatMulInteger", "QLinearMatMul"),
    ("N,2,6", f"{MATRIX} t = MatMul(a, w)", "MatMulInteger", "QLinearMatMul"),
    ("6", f"{MATRIX} t = MatMul(a, w)", "MatMulInteger", "QLinearMatMul"),
    ("N,6", "w = DQ<axis=1>(columns, shifted) t = MatMul(a, w)", "MatMulInteger", "QLinearMatMul"),
    ("N,6,6", "t = MatMul(a, a)", "MatMulInteger", "QLinearMatMul"),
    ("N,6", f"{MATRIX} p = MatMul(a, w) t = Add(p, bias)", "MatMulInteger", "MatMulInteger"),
    ("N,2,6", f"{MATRIX} p = MatMul(a, w) t = Add(p, bias)", "MatMulInteger", "MatMulInteger"),
    ("3,2,6", f"{MATRIX} p = MatMul(a, w) t = Add(bias, p)", "MatMulInteger", "MatMulInteger"),
    ("N,6", f"{TRANSPOSED} t = Gemm<transB=1, alpha=0.5>(a, w)", "MatMulInteger", "QLinearMatMul"),
    ("6,N", f"{MATRIX} t = Gemm<transA=1, alpha=-1.0>(a, w)", "MatMulInteger", "MatMulInteger"),
    ("N,6", f"{MATRIX} t = Gemm(a, w, bias)", "MatMulInteger", "MatMulInteger"),
    ("N,6", f"{MATRIX} {INT32} t = Gemm(a, w, b)", "MatMulInteger", "MatMulInteger"),
    ("N,6", f"{MATRIX} {INT32} t = Gemm<beta=2.0>(a, w, b)", "MatMulInteger", "MatMulInteger"),
    ("N,6", f"{MATRIX} {INT32} g = Gemm(a, w, b) t = Relu(g)", "MatMulInteger", "MatMulInteger"),
    ("N,6", f"{MATRIX} b = Neg(bias) t = Gemm<beta=2.0>(a, w, b)", "MatMulInteger", "MatMulInteger"),
    (IMAGE, f"{KERNEL} t = Conv<pads=[1,1,1,1], strides=[2,1]>(a, w)", "ConvInteger", "QLinearConv"),
    (IMAGE, f"{KERNEL} t = Conv(a, w, bias)", "ConvInteger", "QLinearConv"),
    ("N,6,5,5", f"{KERNEL} {INT32} t = Conv<group=2>(a, w, b)", "ConvInteger", "QLinearConv"),
    (IMAGE, f"{KERNEL} b = Neg(bias) t = Conv(a, w, b)", "ConvInteger", "ConvInteger"),
]


def layer(shape, body, quantized=False, dtype=np.uint8):
    zero = 120 if dtype == np.uint8 else -8
    ending = "r = Q(t, out) y = DQ(r, out)" if quantized else "y = Abs(t)"
    all_qparams = {**qparams("act", 0.02, zero, dtype), **qparams("out", STEP, zero, dtype)}
    return model(
        f"float[{shape}] x", f"q = Q(x, act) a = DQ(q, act) {body} {ending}", **all_qparams, **CONSTANTS
    )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(("shape", "body", "to_float", "to_integers"), LAYERS)
def test_a_layer_between_quantizers_is_lowered(shape, body, to_float, to_integers, dtype):
    assert to_float in ops(rewritten(lower_to_integers(), layer(shape, body, False, dtype), atol=2e-5))
    assert to_integers in ops(
        rewritten(lower_to_integers(), layer(shape, body, True, dtype), atol=STEP * 1.001)
    )


@pytest.mark.parametrize("quantized", [False, True])
@pytest.mark.parametrize(("shape", "body"), [case[:2] for case in LAYERS if "Neg" not in case[1]])
def test_only_the_layers_that_the_runtime_leaves_in_float_are_unfused(shape, body, quantized):
    def runs_in_float(model):
        return any(
            node.op_type in ("Conv", "Gemm", "FusedGemm", "MatMul") for node in optimized_graph(model).node
        )

    subject = layer(shape, body, quantized)
    assert runs_in_float(subject) == lower_to_integers(only_unfused=True).apply(subject)
    assert not runs_in_float(subject)


def test_a_weight_on_the_left_may_have_a_scale_for_each_row():
    before = layer("N,6,2", f"{TRANSPOSED} t = MatMul(w, a)")
    assert "MatMulInteger" in ops(rewritten(lower_to_integers(), before, atol=2e-5))


def test_a_bias_too_large_for_int32_is_added_in_float():
    before = layer(IMAGE, f"{KERNEL} t = Conv(a, w, huge)", quantized=True)
    assert ops(rewritten(lower_to_integers(), before, atol=STEP * 1.001)) == "Q ConvInteger Cast Mul Add Q DQ"


def test_float16_sums_are_scaled_in_float32():
    all_qparams = {**qparams("act", 0.02, 0, floats="f2"), **qparams("g", 0.004, 0, np.int8, "f2")}
    body = "q = Q(x, act) a = DQ(q, act) w = DQ(large, g) y = MatMul(a, w)"
    before = model("float16[2,64] x", body, 19, large=np.full((64, 2), 63, np.int8), **all_qparams)
    assert ops(rewritten(lower_to_integers(), before, atol=0.02)) == "Q MatMulInteger Cast Mul Cast"


@pytest.mark.parametrize(
    "pool",
    [
        "GlobalAveragePool",
        "AveragePool<kernel_shape=[2,3], strides=[2,1]>",
        "AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>",
    ],
)
def test_an_average_pool_becomes_a_depthwise_convolution(pool):
    before = layer(IMAGE, f"t = {pool}(a)", quantized=True)
    assert ops(rewritten(lower_to_integers(), before, atol=STEP * 1.001)) == "Q QLinearConv DQ"


@pytest.mark.parametrize(
    ("shape", "body"),
    [
        ("N,4", f"{TRANSPOSED} t = MatMul(a, w)"),
        ("N,6", f"{MATRIX} t = MatMul(x, w) unused = Neg(a)"),
        (IMAGE, "w = DQ<axis=0>(kernel, shifted) t = Conv(a, w)"),
        (IMAGE, "t = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(a)"),
        ("N,3,H,W", "t = GlobalAveragePool(a)"),
    ],
)
def test_what_no_integer_operator_computes_stays(shape, body):
    assert declines(lower_to_integers(), layer(shape, body, quantized=True))
