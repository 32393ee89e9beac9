import numpy as np
import pytest

from graphq.passes.qdq import move_integers
from graphq.runtime.onnxruntime import optimized_graph
from tests.passes.qdq.models import declines, integers, model, ops, qparams, rewritten

X = "float[1,4,6,6] x"
CONSTANTS = {
    **qparams("g", 0.02, 100),
    **qparams("h", 0.03, 7),
    **qparams("wide", 0.001, 0, np.int16),
    **qparams("channels", [0.01, 0.02, 0.03, 0.04], 9),
    "shape": [4, -1],
    "one": [1],
    "three": [3],
    "repeats": [2, 1, 1, 1],
    "pads": [0, 0, 1, 1, 0, 0, 2, 0],
    "scales": np.float32([1, 1, 2, 2]),
    "inexact": np.float32(0.013),
}


def dequantized(body, opset=17, on="g", **options):
    return model(X, f"q = Q(x, {on}) d = DQ(q, {on}) {body}", opset, **options, **CONSTANTS)


@pytest.mark.parametrize(
    "move",
    [
        "Reshape(d, shape)",
        "Flatten<axis=2>(d)",
        "Transpose<perm=[0,2,3,1]>(d)",
        "Unsqueeze(d, one)",
        "Squeeze(d)",
        "Slice(d, one, three, one)",
        "Gather<axis=1>(d, three)",
        "Tile(d, repeats)",
        "Expand(d, repeats)",
        "DepthToSpace<blocksize=2>(d)",
        "SpaceToDepth<blocksize=2>(d)",
        "MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(d)",
        "ReduceMin<axes=[1]>(d)",
        "Pad(d, pads)",
        'Pad<mode="reflect">(d, pads)',
        'Resize(d, "", scales)',
        "Concat<axis=1>(d, d)",
    ],
)
def test_an_operator_between_two_pairs_works_on_integers(move):
    after = rewritten(move_integers(), dequantized(f"m = {move} r = Q(m, g) y = DQ(r, g)"))
    assert ops(after).split() == ["Q", move.replace("<", "(").partition("(")[0], "DQ"]


@pytest.mark.parametrize("opset", [17, 18])
def test_a_global_max_pool_becomes_a_reduction(opset):
    assert ops(rewritten(move_integers(), dequantized("y = GlobalMaxPool(d)", opset))) == "Q ReduceMax DQ"


def test_every_part_of_a_split_is_dequantized():
    before = dequantized("y, z = Split<axis=1>(d)", outputs="y, z")
    assert ops(rewritten(move_integers(), before)) == "Q Split DQ DQ"


def test_a_transpose_moves_the_channel_axis():
    after = rewritten(move_integers(), dequantized("y = Transpose<perm=[0,2,3,1]>(d)", on="channels"))
    assert ops(after) == "Q Transpose DQ"


def test_only_the_parts_with_other_qparams_are_requantized_before_a_concat():
    before = dequantized("p = Q(x, h) e = DQ(p, h) c = Concat<axis=1>(d, e) y = Q(c, g)")
    assert ops(rewritten(move_integers(), before)) == "Q Q DQ Q Concat"


def test_a_quantizer_rises_to_the_layer():
    body = "r = Relu(x) p = MaxPool<kernel_shape=[2,2]>(r) f = Flatten(p) y = Q(f, g)"
    assert ops(rewritten(move_integers(), model(X, body, **CONSTANTS))) == "Relu Q MaxPool Flatten"


@pytest.mark.parametrize(
    "before",
    [
        dequantized("y = Reshape(d, shape)", on="channels"),
        dequantized("y = Transpose(d)", 21, on="wide"),
        dequantized("y = MaxPool<kernel_shape=[2,2]>(d)", 11),
        dequantized("y = GlobalMaxPool(d)", 11),
        dequantized("y, z = MaxPool<kernel_shape=[2,2]>(d)", outputs="y, z"),
        dequantized("y = Pad(d, pads, inexact)"),
        dequantized('y = Resize<mode="linear">(d, "", scales)'),
        dequantized("p = Q(x, h) e = DQ(p, h) y = Concat<axis=1>(d, e)"),
        model(X, "c = Concat<axis=0>(x, x) y = Q(c, channels)", **CONSTANTS),
        model(X, "z = Flatten(x) y = Q(z, g)", outputs="y, z", **CONSTANTS),
        model(X, "s = Slice(x, one, three, one) y = Q(s, g)", **CONSTANTS),
    ],
    ids=ops,
)
def test_what_would_change_values_or_add_work_stays(before):
    assert declines(move_integers(), before)


@pytest.mark.parametrize("move", ["Transpose(d)", "Reshape(d, shape)"])
def test_a_stored_weight_stays_a_constant(move):
    """Behind a node, nothing could tell whether its integers saturate."""
    integers = np.arange(16, dtype=np.uint8).reshape(2, 8)
    before = model(X, f"d = DQ(integers, g) y = {move}", integers=integers, **CONSTANTS)
    assert ops(rewritten(move_integers(), before)) == "DQ"


CLAMPED = {
    **qparams("g", 0.25, 100),
    **qparams("w", 0.01, 0, np.int8),
    **{name: np.float32(x) for name, x in {"zero": 0, "two": 2, "far": 1e9, "between": 1.1}.items()},
    "kernel": integers(4, 4, 3, 3),
}


def clamp_before_conv(clamp, opset=17):
    layer = "k = DQ(kernel, w) t = Conv(c, k) r = Q(t, g) y = DQ(r, g)"
    return model(X, f"q = Q(x, g) d = DQ(q, g) c = {clamp} {layer}", opset, **CLAMPED)


@pytest.mark.parametrize("clamp", ["Relu(d)", "Clip(d, zero, two)", "Clip(d, zero, far)", 'Clip(d, "", two)'])
def test_a_convolution_after_an_unfused_clamp_runs_on_integers(clamp):
    after = rewritten(move_integers(), clamp_before_conv(clamp))
    assert "QLinearConv" in [node.op_type for node in optimized_graph(after).node]


@pytest.mark.parametrize(
    ("clamp", "opset"), [("Clip(d, zero, between)", 17), ("Clip(d, far)", 17), ("Relu(d)", 11)]
)
def test_a_clamp_that_integers_cannot_express_stays(clamp, opset):
    assert declines(move_integers(), clamp_before_conv(clamp, opset))
