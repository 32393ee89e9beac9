import numpy as np
import pytest

from graphq.passes.qdq import fold_fake_quant
from tests.passes.qdq.models import declines, floats, integers, model, ops, qparams, rewritten

PER_ROW = qparams("g", [0.01, 0.02, 0.03, 0.04], dtype=np.int8)


def test_a_fake_quantized_weight_is_stored_as_integers_with_its_transpose_folded_in():
    body = "q = Q<axis=0>(w, g) d = DQ<axis=0>(q, g) t = Transpose(d) y = MatMul(x, t)"
    after = rewritten(fold_fake_quant(), model("float[N,6] x", body, w=floats(4, 6), **PER_ROW))
    assert ops(after) == "DQ MatMul"
    weight = after.graph.nodes[0]
    assert (weight.input(0).dtype, weight.input(0).shape, weight.attrs["axis"]) == (np.int8, (6, 4), 1)


def test_an_activation_keeps_its_quantizer():
    assert declines(fold_fake_quant(), model("float[4,6] x", "y = Q<axis=0>(x, g)", **PER_ROW))


def test_blocks_are_transposed_with_their_weight():
    blocks = qparams("g", np.abs(floats(4, 3)), dtype=np.int8)
    before = model("", "d = DQ<axis=1, block_size=2>(w, g) y = Transpose(d)", 21, w=integers(4, 6), **blocks)
    assert ops(rewritten(fold_fake_quant(), before)) == "DQ"


@pytest.mark.parametrize("move", ["Transpose(d)", "Flatten<axis=0>(d)"])
def test_a_shared_weight_is_not_stored_twice(move):
    body = f"d = DQ(w, g) y = {move} z = Neg(d)"
    assert declines(
        fold_fake_quant(), model("", body, outputs="y, z", w=integers(4, 6), **qparams("g", 1, 0, "i1"))
    )


@pytest.mark.parametrize(
    ("move", "operand"), [("Reshape(d, s)", [1, 4, -1, 2]), ("Unsqueeze(d, s)", [0]), ("Flatten(d)", [])]
)
def test_a_reshape_that_keeps_the_axis_is_folded(move, operand):
    before = model("", f"d = DQ<axis=-3>(w, g) y = {move}", w=integers(4, 2, 3), s=operand, **PER_ROW)
    assert ops(rewritten(fold_fake_quant(), before)) == "DQ"


@pytest.mark.parametrize("shape", [[2, 12], [6, 4], [24]])
def test_a_reshape_that_mixes_channels_stays(shape):
    before = model("", "d = DQ<axis=0>(w, g) y = Reshape(d, s)", w=integers(4, 6), s=shape, **PER_ROW)
    assert declines(fold_fake_quant(), before)


def pytorch_batch_norm(shift, mismatch=1):
    gain, variance = np.float32([1.5, -0.5, 2, 1]), np.float32([0.5, 2, 1, 3])
    divisor = (mismatch * gain / np.sqrt(variance + np.float32(1e-5))).reshape(1, 4, 1, 1)
    body = "d = DQ<axis=0>(w, g) c = Conv(x, d) u = Div(c, k) s = Add(u, shift)"
    body += " y = BatchNormalization(s, a, b, b, v)"
    constants = {"w": integers(4, 2, 1, 1), "k": divisor, "a": gain, "b": floats(4), "v": variance}
    return model("float[N,2,4,4] x", body, shift=shift, **constants, **PER_ROW)


def test_a_batch_norm_that_the_weights_already_hold_becomes_a_bias():
    assert ops(rewritten(fold_fake_quant(), pytorch_batch_norm(floats(4, 1, 1)), atol=1e-5)) == "DQ Conv"


def test_a_batch_norm_that_would_change_the_qparams_stays():
    assert declines(fold_fake_quant(), pytorch_batch_norm(floats(4, 1, 1), mismatch=1.01))
    assert declines(fold_fake_quant(), pytorch_batch_norm(floats(4)))  # along the last axis
