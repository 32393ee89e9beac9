import numpy as np
import pytest

import graphq
from graphq.passes.weights import Float16
from tests.passes.weights.models import fidelity, model_of, normal, shrunk, stored

LAYERS = "(float[n, 32] x) => (float[n, 32] y) { h = MatMul(x, a) r = Relu(h) y = MatMul(r, b) }"


def computed_in(model):
    return [f"{node.op} {node.output.dtype}" for node in model.graph.all_nodes() if not node.is_op("Cast")]


def test_only_the_interface_stays_float32():
    model = model_of(LAYERS, a=normal(32, 32), b=normal(32, 32, seed=1))
    result = shrunk(model, Float16())
    assert [node.op.name for node in result.graph.nodes] == ["Cast", "MatMul", "Relu", "MatMul", "Cast"]
    assert stored(result) == ["float16", "float16"]
    assert fidelity(model, result, {"x": normal(4, 32)}) > 55


@pytest.mark.parametrize(("weight_scale", "input_scale", "data"), [(1e4, 1, False), (100, 1000, True)])
def test_a_large_activation_stays_float32_while_its_weight_shrinks(weight_scale, input_scale, data):
    model = model_of(LAYERS, a=normal(32, 32) * weight_scale, b=normal(32, 32, seed=1) / 100)
    feed = {"x": normal(4, 32) * input_scale}
    result = shrunk(model, Float16([feed] if data else None))
    assert computed_in(result) == ["MatMul float32", "Relu float32", "MatMul float32"]
    assert stored(result) == ["float16", "float16"]
    assert fidelity(model, result, feed) > 55


@pytest.mark.parametrize(
    ("scale", "excluded", "reason"),
    [(1e6, [], "cannot hold"), (1e-9, [], "cannot hold"), (1, ["h"], "excludes")],
)
def test_a_weight_is_left_with_a_reason(scale, excluded, reason):
    model = model_of(LAYERS, a=normal(32, 32) * scale, b=normal(32, 32, seed=1))
    result = shrunk(model, Float16(excluded=excluded))
    assert stored(result) == ["float16", "float32"]
    report = graphq.quantize(
        model, mode="float16", recipe='layers { name: "h" exclude: true }' * len(excluded) or None
    ).report
    assert list(report.layers) == ["y/MatMul"] and reason in report.float_layers["h/MatMul"]
    assert fidelity(model, result, {"x": normal(4, 32)}) > 55


def test_a_mask_stays_float32_though_the_samples_never_use_it():
    model = model_of(
        """(float[2, 32] x, float[2, 32] padding) => (float[2, 32] y) <float lowest = {-3.4e38}> {
            scores = MatMul(x, a)
            penalty = Mul(padding, lowest)
            masked = Add(scores, penalty)
            weights = Softmax(masked)
            y = MatMul(weights, a)
        }""",
        a=normal(32, 32) / 6,
    )
    feed = {"x": normal(2, 32), "padding": np.zeros((2, 32), np.float32)}
    result = shrunk(model, Float16([feed]))
    assert sorted(computed_in(result)) == [
        "Add float32",
        *["MatMul float16"] * 2,
        "Mul float32",
        "Softmax float32",
    ]
    assert fidelity(model, result, feed | {"padding": np.float32([[0] * 20 + [1] * 12, [1] * 32])}) > 55


@pytest.mark.parametrize(
    ("body", "feed"),
    [
        (
            "s = Mul(x, x) m = ReduceMean<axes = [1]>(s) e = Add(m, tiny) r = Sqrt(e) y = Div(x, r)",
            [[900, -400], [0, 0]],
        ),
        (
            "i = Cast<to = 7>(x) j = Mul(i, i) p = Cast<to = 1>(j) a = Mul(p, third) y = Sin(a)",
            [[101, 203], [5, 7]],
        ),
    ],
)
def test_squares_epsilons_and_positions_need_no_data(body, feed):
    text = (
        f"(float[2, 2] x) => (float[2, 2] y) <float tiny = {{1e-12}}, float third = {{0.3333}}> {{ {body} }}"
    )
    model = model_of(text)
    assert fidelity(model, shrunk(model, Float16()), {"x": np.float32(feed)}) > 55


def test_branches_fixed_operands_and_sequences_stay_valid():
    model = model_of(
        """(float[1, 1, 4, 32] x, bool c)
        => (float[1, 1, 8, 32] y, int64[1, 1, 8, 1] best, float[1, 1, 8, 32] z)
        <float[4] scales = {1, 1, 2, 1}, int64 first = {0}> {
            big = Resize(x, , scales)
            y = If(c) <then_branch = t () => (float[1, 1, 8, 32] p) { p = MatMul(big, a) },
                       else_branch = e () => (float[1, 1, 8, 32] q) { q = Mul(big, x0) }>
            top, best = TopK(y, one)
            list = SequenceConstruct(y, big)
            z = SequenceAt(list, first)
        }""",
        a=normal(32, 32),
        x0=normal(32),
        one=np.int64([1]),
    )
    result = shrunk(model, Float16())
    assert {"Resize float16", "MatMul float16", "Mul float16"} <= set(computed_in(result))
    for condition in (True, False):
        assert fidelity(model, result, {"x": normal(1, 1, 4, 32), "c": np.array(condition)}) > 55


def test_an_epsilon_among_larger_numbers_does_not_vanish():
    model = model_of("(float[2] x) => (float[2] y) <float[2] e = {1e-12, 1}> { s = Add(x, e) y = Log(s) }")
    assert "Add float32" in computed_in(shrunk(model, Float16()))


def test_a_batch_first_lstm_loads_in_onnx_runtime():
    """The runtime would crash on the Transpose before the last product."""
    model = model_of(
        """(float[5, n, 8] x) => (float[n, 5, 32] y) <int64[3] rows = {0, 0, -1}> {
            s, h, c = LSTM<hidden_size=8>(x, w, r)  u = Transpose<perm=[0, 2, 1, 3]>(s)  f = Reshape(u, rows)
            t = Transpose<perm=[1, 0, 2]>(f)  y = MatMul(t, a)
        }""",
        w=normal(1, 32, 8) / 3, r=normal(1, 32, 8, seed=1) / 3, a=normal(8, 32),
    )  # fmt: skip
    result, feed = graphq.quantize(model, mode="float16").model, {"x": normal(5, 2, 8)}
    assert sum(node.is_op("Cast") for node in result.graph.nodes) == 2
    assert graphq.compare(model, result, [feed]).sqnr_db > 50 and fidelity(model, result, feed) > 50


def test_attention_with_the_sequence_first_loads_in_onnx_runtime():
    """The runtime makes one Transpose of v's rearrangements, and would crash on that."""
    model = model_of(
        """(float[8, 1, 32] x) => (float[1, 4, 8, 8] y)
        <int64[3] heads = {8, 4, 8}, int64[4] batch = {1, 4, 8, 8}> {
            h = MatMul(x, a)  s = Reshape(h, heads)  t = Transpose<perm=[1, 0, 2]>(s)  v = Reshape(t, batch)
            p = Softmax(v)  y = MatMul(p, v)
        }""",
        a=normal(32, 32) / 6,
    )
    feed = {"x": normal(8, 1, 32)}
    assert fidelity(model, graphq.quantize(model, [feed], mode="float16").model, feed) > 50
