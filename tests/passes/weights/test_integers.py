import numpy as np
import pytest

import graphq
from graphq.passes.weights import TieTables, Weights, Weights4
from graphq.runtime.onnxruntime import optimized_graph
from graphq.testing import assert_equivalent
from tests.passes.weights.models import executed, fidelity, model_of, normal, shrunk, stored

both = pytest.mark.parametrize(
    ("step", "stored_type", "least"), [(Weights(), "int8", 37), (Weights4(), "uint4", 19)]
)
PRODUCT = "(float[n, 72] x) => (float[n, 24] y) { y = MatMul(x, w) }"


def feed_for(model):
    return {
        x.name: normal(*(n if isinstance(n, int) else 5 for n in x.shape), dtype=x.dtype)
        for x in model.graph.inputs
    }


@both
@pytest.mark.parametrize(
    ("body", "shape"),
    [
        ("y = MatMul(x, w)", (72, 24)),
        ("y = Gemm<transB = 1>(x, w, bias)", (24, 72)),
        ("t = Transpose(w) y = MatMul(x, t)", (24, 72)),
    ],
)
def test_a_product_becomes_matmul_nbits(step, stored_type, least, body, shape):
    model = model_of(f"(float[n, 72] x) => (float[n, 24] y) {{ {body} }}", w=normal(*shape), bias=normal(24))
    result = shrunk(model, step)
    assert stored(result) == [stored_type]
    assert executed(result) == {"MatMulNBits": 1}
    assert fidelity(model, result, feed_for(model)) > least


@both
@pytest.mark.parametrize(
    "text",
    [
        "(float[72, n] x) => (float[n, 24] y) { y = Gemm<transA = 1, alpha = 0.5, beta = 2.0>(x, w, bias) }",
        "(float[n, 72] x) => (float[n, 72] y) { h = MatMul(x, w) y = Gemm<transB = 1>(h, w) }",
        "(float[n, 72] x) => (float[n, 24] y, float[72, 24] z) { y = MatMul(x, w) z = Neg(w) }",
    ],
)
def test_odd_readers_share_one_copy(step, stored_type, least, text):
    model = model_of(text, w=normal(72, 24), bias=normal(24))
    result = shrunk(model, step)
    assert stored(result) == [stored_type]
    assert fidelity(model, result, feed_for(model)) > least - 2


@both
def test_branches_share_one_copy_and_are_each_fused(step, stored_type, least):
    text = """(float[n, 72] x, bool c) => (float[n, 24] y) {
        y = If(c) <then_branch = a () => (float[n, 24] p) { p = MatMul(x, w) },
                   else_branch = b () => (float[n, 24] q) { q = Gemm(x, w) }> }"""
    model = model_of(text, w=normal(72, 24))
    result = shrunk(model, step)
    assert stored(result) == [stored_type]
    (choice,) = optimized_graph(result).node
    assert [[node.op_type for node in branch.g.node] for branch in choice.attribute] == [["MatMulNBits"]] * 2
    for candidate in (result, graphq.optimize(result)):
        assert fidelity(model, candidate, {"x": normal(5, 72), "c": np.array(True)}) > least


@pytest.mark.parametrize("step", [Weights(), Weights4(), Weights(fold_at_load=True)])
@pytest.mark.parametrize(
    ("text", "shape", "axis"),
    [
        ("(float[1, 4, 6, 6] x) => (float[1, 8, 4, 4] y) { y = Conv(x, w) }", (8, 4, 3, 3), 0),
        ("(float[1, 8, 2, 2] x) => (float[1, 4, 4, 4] y) { y = ConvTranspose(x, w) }", (8, 4, 3, 3), 1),
        ("(float[32, n] x) => (float[8, n] y) { y = MatMul(w, x) }", (8, 32), 0),
        ("(float[2, n, 16] x) => (float[2, n, 8] y) { y = MatMul(x, w) }", (2, 16, 8), 2),
        ("(float[n, 8] x) => (float[n, 32] y) { y = MatMul(x, w) }", (8, 32), 1),
        ('(float[n, 32] x) => (float[n, 8] y) { y = Einsum<equation = "nk,kc->nc">(x, w) }', (32, 8), 1),
    ],
)
def test_other_weights_get_eight_bits_and_a_scale_for_each_channel(step, text, shape, axis):
    channels = np.logspace(-3, 0, shape[axis], dtype=np.float32)
    model = model_of(text, w=np.moveaxis(np.moveaxis(normal(*shape), axis, -1) * channels, -1, axis))
    result = shrunk(model, step)
    assert stored(result) == ["int8"]
    (scale,) = (x.numpy() for x in result.graph.constants if x.name == "w/scale")
    np.testing.assert_allclose(np.log10(scale.ravel() / channels), -1.8, atol=0.6)
    assert fidelity(model, result, feed_for(model)) > 35


def test_recurrent_weights_get_eight_bits():
    text = "(float[n, 1, 8] x) => (float[n, 1, 1, 8] y) { y = LSTM<hidden_size = 8>(x, w, r) }"
    model = model_of(text, w=normal(1, 32, 8) / 3, r=normal(1, 32, 8, seed=1) / 3)
    result = shrunk(model, Weights())
    assert stored(result) == ["int8", "int8"]
    assert fidelity(model, result, feed_for(model)) > 35


def test_a_convolution_runs_as_it_did_in_float():
    text = "(float[1, 8, 6, 6] x) => (float[1, 8, 4, 4] y) { c = Conv(x, w, bias) y = Relu(c) }"
    model = model_of(text, w=normal(8, 8, 3, 3), bias=normal(8) * 9)
    result = shrunk(model, Weights())
    assert executed(result) == executed(model)
    assert fidelity(model, result, feed_for(model)) > 37


@pytest.mark.parametrize("layer", ["p = MatMul(x, w)", "p = Gemm(x, w, bias)"])
@pytest.mark.parametrize("width", [24, 1000])
def test_weights_folded_at_load_cost_nothing_to_run(layer, width):
    text = f"(float[n, 72] x) => (float[n, {width}] y) {{ {layer} y = Relu(p) }}"
    model = model_of(text, w=normal(72, width), bias=normal(width))
    result = shrunk(model, Weights(fold_at_load=True))
    assert executed(result).total() <= executed(model).total()
    assert fidelity(model, result, feed_for(model)) > 37


@both
@pytest.mark.parametrize("layers", ["p = Gemm(x, w, bias)", "q = MatMul(x, w) p = Add(q, bias)"])
@pytest.mark.parametrize("clamp", ["Relu", "Clip"])
def test_a_clamp_does_not_keep_a_product_from_matmul_nbits(step, stored_type, least, layers, clamp):
    text = f"(float[n, 72] x) => (float[n, 24] y) {{ {layers} c = {clamp}(p) y = Neg(c) }}"
    model = model_of(text, w=normal(72, 24), bias=normal(24))
    assert executed(shrunk(model, step))["MatMulNBits"] == 1


@both
@pytest.mark.parametrize("ids", [np.array(3), np.array([[0, 39, -1]])])
def test_a_lookup_decodes_only_its_rows(step, stored_type, least, ids):
    dims = "".join(f"{n}, " for n in ids.shape)
    text = f"(int64{list(ids.shape) or ''} ids) => (float[{dims}40] y) {{ y = Gather(w, ids) }}"
    model = model_of(text, w=normal(40, 40))
    result = shrunk(model, step)
    assert stored(result) == [stored_type]
    assert not any(x.dtype == np.float32 and x.shape == (40, 40) for x in result.graph.all_values())
    assert fidelity(model, result, {"ids": ids}) > least


@both
@pytest.mark.parametrize("head", ["y = Gemm<transB = 1>(x, table)", "y = MatMul(x, copy)"])
def test_a_tied_table_is_stored_once_and_still_fused(step, stored_type, least, head):
    table = normal(48, 32)
    weights = {"table": table} | ({"copy": table.T.copy()} if "copy" in head else {})
    model = model_of(f"(int64[n] ids) => (float[n, 48] y) {{ x = Gather(table, ids) {head} }}", **weights)
    tied = shrunk(model, TieTables())
    assert_equivalent(model, tied)
    result = shrunk(tied, step)
    assert stored(result) == [stored_type]
    kernels = executed(result)
    assert (kernels["MatMulNBits"], kernels["DequantizeLinear"], kernels["Transpose"]) == (1, 0, 0)
    assert fidelity(model, result, {"ids": np.arange(48)}) > least - 1


@both
def test_a_table_that_is_the_transpose_of_the_head_is_never_dequantized_whole(step, stored_type, least):
    body = "table = Transpose(head) x = Gather(table, ids) y = MatMul(x, head)"
    model = model_of(f"(int64[n] ids) => (float[n, 48] y) {{ {body} }}", head=normal(32, 48))
    tied = shrunk(model, TieTables())
    assert_equivalent(model, tied)
    assert not TieTables().apply(tied)
    result = shrunk(tied, step)
    assert stored(result) == [stored_type]
    kernels = executed(result)
    assert (kernels["MatMulNBits"], kernels["DequantizeLinear"], kernels["Transpose"]) == (1, 0, 0)


def test_a_weight_that_differs_from_the_table_is_not_tied():
    table = normal(48, 32)
    head = table.T.copy()
    head[-1, -1] += 1
    text = "(int64[n] ids) => (float[n, 48] y) { x = Gather(table, ids) y = MatMul(x, head) }"
    assert not TieTables().apply(model_of(text, table=table, head=head))


@both
@pytest.mark.parametrize(("name", "dtype"), [("float16", np.float16), ("double", np.float64)])
def test_other_floats_keep_their_type(step, stored_type, least, name, dtype):
    model = model_of(PRODUCT.replace("float", name), w=normal(72, 24, dtype=dtype))
    result = shrunk(model, step)
    assert stored(result) == [stored_type]
    assert fidelity(model, result, feed_for(model)) > least


@both
@pytest.mark.parametrize("magnitude", [1e-12, 1e15])
def test_dead_channels_and_extreme_magnitudes(step, stored_type, least, magnitude):
    weight = normal(72, 24) * np.float32(magnitude)
    weight[:32], weight[:, 3] = 0, 0
    model = model_of(PRODUCT, w=weight)
    assert fidelity(model, shrunk(model, step), feed_for(model)) > least


@pytest.mark.parametrize(("kind", "mode"), [(Weights, "weights"), (Weights4, "weights4")])
@pytest.mark.parametrize(
    ("corner", "excluded", "reason"), [(1, ["y"], "excludes"), (np.inf, [], "NaN or infinity")]
)
def test_a_weight_is_left_with_a_reason(kind, mode, corner, excluded, reason):
    weight = normal(72, 24)
    weight[0, 0] = corner
    model = model_of(PRODUCT, w=weight)
    assert stored(shrunk(model, kind(excluded=excluded))) == ["float32"]
    recipe = 'layers { name: "y" exclude: true }' if excluded else None
    assert reason in graphq.quantize(model, mode=mode, recipe=recipe).report.float_layers["y/MatMul"]


def correlated_rows(count, seed):
    """Few directions carry most of the energy, and two inputs are far louder than the rest."""
    rows = normal(count, 12, seed=seed) @ normal(12, 72) + 0.3 * normal(count, 72, seed=seed)
    rows[:, [5, 40]] *= 20
    return {"x": rows}


def test_samples_make_four_bits_far_more_accurate():
    model, unseen = model_of(PRODUCT, w=normal(72, 24)), correlated_rows(64, seed=2)
    fitted = shrunk(model, Weights4([correlated_rows(512, seed=1)]))
    assert stored(fitted) == ["uint4"]
    assert executed(fitted) == {"Mul": 1, "MatMulNBits": 1}
    assert fidelity(model, fitted, unseen) > fidelity(model, shrunk(model, Weights4()), unseen) + 9


def test_samples_reach_a_layer_inside_a_branch():
    text = """(float[n, 72] x) => (float[n, 24] y) { sum = ReduceSum<keepdims = 0>(x) c = Cast<to = 9>(sum)
        y = If(c) <then_branch = a () => (float[n, 24] p) { p = MatMul(x, w) },
                   else_branch = b () => (float[n, 24] q) { q = MatMul(x, unused) }> }"""
    model, unseen = (
        model_of(text, w=normal(72, 24), unused=normal(72, 24, seed=1)),
        correlated_rows(64, seed=2),
    )
    fitted = shrunk(model, Weights4([correlated_rows(512, seed=1)]))
    assert stored(fitted) == ["uint4", "uint4"]
    assert fidelity(model, fitted, unseen) > fidelity(model, shrunk(model, Weights4()), unseen) + 9


@pytest.mark.parametrize(
    ("count", "share", "eight_bits"),
    [(4, 0, []), (4, 0.125, ["w2"]), (4, 0.5, ["w2", "w3"]), (64, 0.04, ["w2", "w3"])],
)
def test_the_weights_that_hurt_the_output_most_keep_eight_bits(count, share, eight_bits):
    """Every layer is as noisy as any other. What follows it makes the difference."""
    gains = {f"g{i}": np.float32({2: 30, 3: 5}.get(i, 1)) for i in range(count)}
    body = " ".join(f"p{i} = MatMul(x, w{i}) q{i} = Mul(p{i}, g{i})" for i in range(count))
    terms = ", ".join(f"q{i}" for i in range(count))
    text = f"(float[n, 16] x) => (float[n, 8] y) {{ {body} y = Sum({terms}) }}"
    model = model_of(text, **gains, **{f"w{i}": normal(16, 8, seed=i) for i in range(count)})
    result = shrunk(model, Weights4([{"x": normal(64, 16)}], eight_bit_share=share))
    assert [
        x.name.removesuffix("/quantized") for x in result.graph.constants if x.dtype == np.int8
    ] == eight_bits


@pytest.mark.parametrize("options", [{"block_size": 8}, {"block_size": 48}, {"eight_bit_share": 2}])
def test_bad_options_are_refused(options):
    with pytest.raises(graphq.GraphqError, match=next(iter(options))):
        Weights4(**options)
