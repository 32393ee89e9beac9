"""The two pipelines as wholes."""

from collections import Counter

import numpy as np
import pytest

from benchmarks.measure import SHARED
from graphq import PassManager, load
from graphq.passes.prepare import prepare
from graphq.passes.simplify import optimize
from graphq.runtime.onnxruntime import optimized_graph
from graphq.testing import assert_equivalent
from tests.passes.texts import ops, parse, rewritten

EXPORTED_BLOCK = """(float[N,S,8] x, float[8,8] W, float[8] B, float[8] G, float[8] C) => (float[N,S,2,4] y)
    <int64 zero = {0}, int64 one = {1}, int64[1] axis = {0}, int64[2] heads = {-1, 4}, float two = {2},
     float tiny = {1e-5}, float root = {1.41421356}, float unit = {1}, float half = {0.5}> {
    mean = ReduceMean<axes=[-1]>(x) d = Sub(x, mean) square = Pow(d, two)
    variance = ReduceMean<axes=[-1]>(square)
    safe = Add(variance, tiny) deviation = Sqrt(safe) n = Div(d, deviation) scaled = Mul(n, G)
    h = Add(scaled, C)
    w = Transpose(W) p = MatMul(h, w) a = Add(B, p) same = Cast<to=1>(a)
    t = Div(same, root) e = Erf(t) gate = Add(e, unit) gated = Mul(same, gate) g = Mul(gated, half)
    shape = Shape(g) batch = Gather(shape, zero) again = Shape(g) length = Gather(again, one)
    b = Unsqueeze(batch, axis) s = Unsqueeze(length, axis) target = Concat<axis=0>(b, s, heads)
    y = Reshape(g, target) }"""

SIZES = [{"N": 2, "S": 5}]
FUSIONS = ("BiasGelu", "FastGelu", "FusedConv", "FusedMatMul", "Gelu", "LayerNormalization")


def fusions(model):
    return Counter(node.op_type for node in optimized_graph(model).node if node.op_type in FUSIONS)


def test_an_exported_block_keeps_its_opset_and_the_runtimes_fusions():
    model = rewritten(optimize(), EXPORTED_BLOCK, symbols=SIZES)
    assert ops(model) == "LayerNormalization MatMul Add Div Erf Add Mul Mul Reshape"
    assert model.opsets == {"": 17}
    assert fusions(model) >= fusions(load(parse(EXPORTED_BLOCK))) | Counter(BiasGelu=1)


def test_a_newer_opset_fuses_more():
    model = PassManager([prepare(opset=21), optimize()]).run(parse(EXPORTED_BLOCK))
    assert ops(model) == "LayerNormalization MatMul Add Gelu Reshape"
    assert_equivalent(parse(EXPORTED_BLOCK), model)


def test_quantizers_stay_as_they_are():
    text = """(float[N,3] x, float[4,3] W, float[4] B)
        => (float[N,4] y) <float s = {0.05}, int8 z = {0}, float c = {3}> {
        xq = QuantizeLinear(x, s, z) xd = DequantizeLinear(xq, s, z)
        wq = QuantizeLinear(W, s, z) wd = DequantizeLinear(wq, s, z) w = Transpose(wd)
        p = MatMul(xd, w) a = Add(p, B) y = Mul(a, c) }"""
    assert not optimize().apply(load(parse(text)))


def test_rules_apply_inside_a_loop():
    text = """(float[2,3] x) => (float[2,3] y) <int64 count = {3}, bool go = {1}> {
        y = Loop(count, go, x) <body = step (int64 i, bool c, float[2,3] a) => (bool more, float[2,3] b) {
            more = Identity(c) k = Constant<value_float=2.0>() h = Sqrt(k)
            t = Transpose(a) u = Transpose(t) b = Mul(u, h) }> }"""
    assert ops(rewritten(optimize(), text)) == "Loop Identity Mul"


@pytest.mark.slow
@pytest.mark.parametrize(
    "step", [optimize(), prepare(), prepare(opset=21)], ids=["optimize", "prepare", "21"]
)
def test_awkward_models_keep_their_outputs(step):
    folders = [path.parent for path in sorted(SHARED.glob("cases/*/eval"))]
    if not folders:
        pytest.skip("the awkward models are not beside the project")
    for folder in folders:
        model = PassManager([step]).run(folder / "model.onnx")
        assert_equivalent(folder / "model.onnx", model, [dict(np.load(min(folder.glob("eval/*.npz"))))])
        assert model.weight_bytes <= 2 * load(folder / "model.onnx").weight_bytes
        assert not step.apply(load(model.to_onnx())), folder.name


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool<kernel_shape=[2], strides=[3], pads=[0,1], ceil_mode=1>(x)",
        "AveragePool<kernel_shape=[1], strides=[2], ceil_mode=1>(x)",
        "Resize(x, , scales)",
        "Slice(x, last, largest, last, last)",
    ],
)
def test_a_size_that_runtimes_compute_otherwise_is_not_folded(node):
    constants = (
        "float[3] scales = {1, 1, 0.7}, int64[1] last = {-1}, int64[1] largest = {9223372036854775807}"
    )
    size = 9 if node.startswith("MaxPool") else 10
    text = f"(float[1,1,{size}] x) => (int64[3] y) <{constants}> {{ t = {node} y = Shape(t) }}"
    assert ops(rewritten(optimize(), text)).endswith("Shape")


@pytest.mark.parametrize("name", ["Expand", "Reshape"])
def test_an_output_that_only_claims_the_inputs_symbols_is_still_computed(name):
    text = f"(float[N,S] x, int64[T] target) => (float[N,S] y) {{ y = {name}(x, target) }}"
    assert not optimize().apply(load(parse(text)))
