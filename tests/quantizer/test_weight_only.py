import numpy as np
import pytest

import graphq
from graphq.formats import to_bytes
from tests.passes.weights.models import (
    decoding_step,
    executed,
    fidelity,
    language_model,
    model_of,
    normal,
    stored,
)
from tests.quantizer.models import build, mlp, samples, sqnr


@pytest.mark.parametrize("with_data", [False, True])
@pytest.mark.parametrize(
    ("mode", "storage", "least"),
    [("weights", "int8", 35), ("weights4", "uint4", 16), ("float16", "float16", 55)],
)
def test_a_language_model_with_a_cache(mode, storage, least, with_data):
    model = language_model()
    data = [decoding_step(24, past, seed=past) for past in (0, 3, 9)] if with_data else None
    result = graphq.quantize(model, data, mode=mode).model
    assert len(stored(result)) == 4
    assert stored(result).count(storage) >= (2 if with_data else 4)
    assert executed(result)["MatMulNBits"] == (0 if mode == "float16" else 4)
    for feed in (decoding_step(7, past=0, seed=20), decoding_step(1, past=7, seed=21)):
        assert fidelity(model, result, feed) > least


@pytest.mark.parametrize("mode", ["weights", "weights4", "float16"])
def test_an_excluded_layer_keeps_its_weight(mode):
    result = graphq.quantize(language_model(), mode=mode, recipe='layers { name: "k" exclude: true }')
    assert result.report.float_layers["k/MatMul"] == "the recipe excludes it"
    assert stored(result.model).count("float32") == 1


def test_four_bits_fall_back_to_eight_before_float():
    data = samples(mlp(), 32)
    result = graphq.quantize(mlp(), data, mode="weights4", min_sqnr=30)
    assert sqnr(mlp(), result.model, samples(mlp(), seed=1)) > 30
    assert "weights" in {x.scheme for x in result.report.decisions.values()} <= {"weights", "weights4"}
    assert to_bytes(graphq.quantize(mlp(), data, recipe=result.report.recipe).model) == to_bytes(result.model)


def test_a_recipe_sets_single_layers_in_a_weight_only_mode():
    recipe = """layers { name: "first" scheme: "weights" weights { type: UINT8 symmetric: false } }
        layers { name: "second" weights { block_size: 16 } }"""
    result = graphq.quantize(mlp(), mode="weights4", recipe=recipe)
    assert stored(result.model) == ["uint4", "uint4", "uint8"]
    assert {node.attrs.get("block_size") for node in result.model.graph.nodes} == {None, 16, 32}
    assert sqnr(mlp(), result.model, samples(mlp())) > 17


@pytest.mark.parametrize(
    ("inputs", "storage", "block"), [(96, "uint4", 32), (48, "uint4", 16), (72, "int8", None)]
)
def test_openvino_gets_only_whole_blocks(inputs, storage, block):
    model = model_of(
        f"(float[n, {inputs}] x) => (float[n, 24] y) {{ y = MatMul(x, w) }}", w=normal(inputs, 24)
    )
    result = graphq.quantize(model, mode="weights4", target="openvino").model
    assert stored(result) == [storage]
    assert result.graph.nodes[0].attrs.get("block_size") == block


@pytest.mark.parametrize("mode", ["static", "weights", "weights4"])
def test_tensorrt_reads_integers_only_by_dequantizing_them_symmetrically(mode):
    data = [decoding_step(24, past, seed=past) for past in (0, 3, 9, 4)]
    result = graphq.quantize(language_model(), data, mode=mode, target="tensorrt").model
    weights = [x for x in result.graph.constants if x.const.size >= 256 and x.dtype != np.float32]
    assert {x.dtype.name for x in weights} <= {"int4", "int8"} and len(weights) == 4
    assert {user.op.name for x in weights for user in x.users} == {"DequantizeLinear"}


def test_four_bits_raise_no_opset_where_no_layer_takes_them():
    proto = build("(float[N,32,4,4] x) => (float[N,8,4,4] y) { y = Conv(x, W) }", 13, W=(8, 32, 1, 1))
    result = graphq.quantize(proto, mode="weights4")
    assert result.report.layers and result.model.opsets[""] == 13


@pytest.mark.parametrize("mode", ["weights", "weights4"])
@pytest.mark.parametrize("outer", ["MatMul(x, W)", "Gemm<transB=1>(x, W)"])
def test_a_weight_that_is_read_inside_and_outside_a_subgraph(outer, mode):
    text = f"""(float[N,32] x) => (float[N,32] y) {{
        h = {outer}  s = ReduceSum<keepdims=0>(x)  c = Greater(s, Zero)
        y = If(c) <then_branch = t () => (float[N,32] p) {{ p = MatMul(h, W) }},
                   else_branch = e () => (float[N,32] q) {{ q = Neg(h) }}>
    }}"""
    proto = build(text, W=(32, 32), Zero=np.float32(0))
    result = graphq.quantize(proto, mode=mode)
    assert len(result.report.layers) == 2
    for model in (result.model, graphq.optimize(result.model)):
        assert sqnr(proto, model, samples(proto)) > (30 if mode == "weights" else 15)
