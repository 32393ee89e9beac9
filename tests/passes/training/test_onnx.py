import numpy as np
import onnx
import pytest

import graphq
from graphq.compat.graph_rewriter_builder import build
from graphq.numerics.fake_quant import covering_range, fake_quant
from graphq.passes.training import InsertFakeQuant, learned_ranges
from graphq.runtime import open_session
from tests.passes.qdq.models import floats, model, ops

W, B, X = floats(6, 6), floats(6), floats(40, 6)


def dense(opset=11):
    return model("float[N,6] x", "p = MatMul(x, w) s = Add(p, b) y = Relu(s)", opset, w=W, b=B)


def rewritten(step, before):
    after = graphq.PassManager([step]).run(before)
    assert not step.apply(graphq.load(after.to_onnx()))
    onnx.checker.check_model(after.to_onnx(), full_check=True)
    return after


def output(model, x=X):
    return open_session(model, optimize=False).run({"x": x})["y"]


def simulated(x, bits, symmetric, batch=None):
    """What TensorFlow's training graph computes in its first step, or after a step on `batch`."""

    def quantized(tensor, sample, narrow):
        low, high = covering_range(sample.min(), sample.max(), bits, narrow=narrow, symmetric=symmetric)
        return fake_quant(tensor, low, high, bits, narrow)

    y, seen = (np.maximum(rows @ quantized(W, W, True) + B, 0) for rows in (x, x if batch is None else batch))
    return quantized(y, seen, False)


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("bits", [3, 8, 10])
@pytest.mark.parametrize("batch", [None, X[:3]], ids=["own-range", "measured"])
def test_the_pairs_round_as_fake_quant_does(batch, bits, symmetric):
    data = None if batch is None else [{"x": batch}, {"x": batch}]
    step = InsertFakeQuant(weight_bits=bits, activation_bits=bits, symmetric=symmetric, data=data)
    found = output(rewritten(step, dense()))
    np.testing.assert_allclose(found, simulated(X, bits, symmetric, batch), atol=1e-5)


def test_a_batch_of_zeros_stays_zero():
    before = model("float[N,6] x", "p = MatMul(x, w) y = Relu(p)", w=W)
    assert not output(rewritten(InsertFakeQuant(), before), 0 * X).any()


def test_the_builder_takes_the_same_config_and_overrides():
    before = model("float x", "sum = Add(x, b) y = Mul(sum, c)", b=np.float32(20), c=np.float32(30)).to_onnx()
    override = 'quant_configs { op_name: "sum" quant_op_name: "act_quant" fixed_range: true min: 0 max: 6 }'
    rewrite = build("quantization { delay: 10 }", override)
    after = rewrite(before)
    assert [node.op_type for node in after.graph.node] == ["Add", "QuantizeLinear", "DequantizeLinear", "Mul"]
    assert output(graphq.load(after), np.array(10, np.float32)) == 180
    assert rewrite(after) == after


@pytest.mark.parametrize("bits", [4, 8])
def test_batch_norm_is_folded_and_a_residual_block_is_quantized(bits):
    body = "c = Conv(x, k) n = BatchNormalization(c, v, b, b, v) s = Add(n, x) r = Relu(s) y = Mul(r, r)"
    before = model("float[N,6,2,2] x", body, k=floats(6, 6, 1, 1), b=B, v=B**2 + 1)
    after = rewritten(InsertFakeQuant(activation_bits=bits, data=floats(5, 6, 2, 2)), before)
    assert ops(after).replace("Clip ", "") == "Q DQ Conv Q DQ Add Relu Q DQ Mul Q DQ"


def test_a_layer_in_a_branch_is_quantized():
    branch = "{0}_branch = {0} () => (float[N,6] {0}_y) {{ {0}_p = MatMul(x, w) {0}_y = {1}({0}_p) }}"
    body = f"y = If<{branch.format('then', 'Relu')}, {branch.format('else', 'Neg')}>(yes)"
    after = rewritten(InsertFakeQuant(), model("float[N,6] x", body, w=W, yes=True))
    assert sum(node.is_op("QuantizeLinear") for node in after.graph.all_nodes()) == 2
    assert 0 < np.abs(output(after) - np.maximum(X @ W, 0)).max() < 0.1


def test_a_float16_layer_is_named_in_a_warning():
    before = model("float16[N,6] x", "y = MatMul(x, w)", w=W.astype(np.float16))
    with pytest.warns(UserWarning, match="not float32 are not fake-quantized: y"):
        assert not InsertFakeQuant().apply(before)


@pytest.mark.parametrize("bits", [4, 8, 12])
def test_the_summary_has_the_stored_ranges(bits):
    step = InsertFakeQuant(weight_bits=bits, activation_bits=bits, data=[{"x": X}])
    after = rewritten(step, dense())
    found = {entry.scope: (entry.low, entry.high, entry.bits) for entry in learned_ranges(after)}
    assert found == {
        "weights_quant": pytest.approx((W.min(), W.max(), bits), abs=float(np.ptp(W)) / 2**bits),
        "act_quant": pytest.approx((0, output(after).max(), bits)),
    }


def test_batch_norm_in_training_mode_is_named_in_a_warning():
    body = "p = MatMul(x, w) y, mean, variance = BatchNormalization<training_mode = 1>(p, v, b, b, v)"
    with pytest.warns(UserWarning, match="is not folded into the weights: y"):
        assert InsertFakeQuant().apply(model("float[N,6] x", body, w=W, b=B, v=B**2 + 1))
