"""Layers that store few bits and compute in float. With one layer, its error is the model's."""

import numpy as np
import onnx
import pytest

import graphq
from graphq.debug import diagnose
from tests.debug.models import normal, parse
from tests.quantizer.models import sqnr

FOLDED = "weights { fold_at_load: true }"
UNSIGNED = "weights { fold_at_load: true type: UINT8 symmetric: false }"
UNEVEN = np.geomspace(0.01, 1, 64, dtype=np.float32)[:, None]


def product(rows, weight, line="y = MatMul(x, w)", **constants):
    text = f"g (float[{rows}, 64] x) => (float[{rows}, 48] y) {{ [layer] {line} }}"
    return parse(text, w=weight, **constants), {"x": normal(*map(int, rows.split(",")), 64, seed=5)}


def convolution():
    text = "g (float[1, 8, 6, 6] x) => (float[1, 12, 4, 4] y) { [layer] y = Conv(x, w, b) }"
    return parse(text, w=normal(12, 8, 3, 3), b=normal(12)), {"x": normal(1, 8, 6, 6, seed=5)}


def lookup():
    text = "g (int64[1, 40] x) => (float[1, 40, 64] y) { [layer] y = Gather(w, x) }"
    return parse(text, w=normal(40, 64) + 1), {"x": np.arange(40)[None]}


def recurrent():
    text = "g (float[5, 1, 16] x) => (float[5, 1, 1, 8] y) { [layer] y = LSTM <hidden_size = 8> (x, w, r) }"
    return parse(text, w=normal(1, 32, 16) / 4, r=normal(1, 32, 8) / 4), {"x": normal(5, 1, 16, seed=5)}


GEMM = product("8", normal(48, 64), "y = Gemm <transB = 1> (x, w, b)", b=normal(48))
CASES = {
    "batch normalization": (GEMM, "weights", FOLDED, "BatchNormalization"),
    "scaled result": (product("1, 8", normal(64, 48)), "weights", FOLDED, "Mul"),
    "scaled weight": (product("1, 200", normal(64, 48)), "weights", FOLDED, "Mul"),
    "zero points": (GEMM, "weights", UNSIGNED, "Sub"),
    "uneven inputs": (product("1, 8", normal(64, 48) * UNEVEN), "weights", "", "DequantizeLinear"),
    "uneven inputs, folded": (product("1, 8", normal(64, 48) * UNEVEN), "weights", FOLDED, "Cast"),
    "blocks": (GEMM, "weights4", "", "DequantizeLinear"),
    "convolution": (convolution(), "weights", "", "Mul"),
    "table": (lookup(), "weights", UNSIGNED, "Sub"),
    "table in blocks": (lookup(), "weights4", "", "Cast"),
    "recurrent": (recurrent(), "weights", "", "Cast"),
}


def assert_measured(model, quantized, feed, scheme):
    findings = diagnose(model, quantized, [feed])
    [layer] = findings.layers
    expected = pytest.approx(sqnr(model, quantized, [feed]), abs=0.3)
    assert (layer.name, layer.scheme, findings.unpaired, findings.causes) == ("layer", scheme, (), ())
    assert layer.own_sqnr_db == expected and layer.accumulated_sqnr_db == expected
    assert layer.shares.weights > 0.3 and layer.kernel
    return layer


@pytest.mark.parametrize("case", CASES)
def test_each_form_that_graphq_writes(case):
    (model, feed), mode, recipe, op = CASES[case]
    quantized = graphq.quantize(model, mode=mode, recipe=recipe or None).model.to_onnx()
    assert op in [node.op_type for node in quantized.graph.node]
    assert_measured(model, quantized, feed, mode)


@pytest.mark.parametrize(
    ("bits", "symmetric", "block_size"), [(4, True, 32), (4, False, 16), (8, False, 128)]
)
def test_matmul_nbits_from_onnxruntime(bits, symmetric, block_size):
    nbits = pytest.importorskip("onnxruntime.quantization.matmul_nbits_quantizer")
    model, feed = product("1, 8", normal(64, 48) + 0.5)
    config = nbits.DefaultWeightOnlyQuantConfig(block_size=block_size, is_symmetric=symmetric, bits=bits)
    tool = nbits.MatMulNBitsQuantizer(onnx.load_from_string(model.SerializeToString()), algo_config=config)
    tool.process()
    layer = assert_measured(model, tool.model.model, feed, "weights4" if bits == 4 else "weights")
    assert layer.kernel.op == "MatMulNBits" and layer.shares.weights > 0.99
