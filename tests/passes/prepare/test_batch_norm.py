import pytest

from graphq import load
from graphq.passes.prepare import fold_batch_norm
from tests.passes.texts import ops, parse, rewritten

STATISTICS = "float[4] Gain, float[4] Offset, float[4] Mean, float[4] Variance"
NORMALIZED = "BatchNormalization<epsilon=0.01>(t, Gain, Offset, Mean, Variance)"


def model(x, weight, nodes, more_outputs=""):
    result = f"float[{','.join('?' * len(x.split(',')))}] y{more_outputs}"
    return f"""(float[{x}] x, float[{weight}] W, float[4] B, {STATISTICS})
        => ({result}) {{ {nodes} y = {NORMALIZED} }}"""


@pytest.mark.parametrize(
    ("x", "weight", "nodes", "leaving"),
    [
        ("2,3,5,5", "4,3,3,3", "t = Conv(x, W)", "Conv"),
        ("2,4,5", "4,2,3", "t = Conv<group=2>(x, W, B)", "Conv"),
        ("2,3,5,5", "3,4,2,2", "t = ConvTranspose(x, W, B)", "ConvTranspose"),
        ("2,6,5,5", "6,2,2,2", "t = ConvTranspose<group=2>(x, W)", "ConvTranspose"),
        ("3,2", "4,3", "t = Gemm<alpha=0.5, beta=3.0, transA=1, transB=1>(x, W, B)", "Gemm"),
        ("2,4", "4,4", "t = Gemm<beta=0.0>(x, W)", "Gemm"),
        ("2,3", "3,4", "t = MatMul(x, W)", "MatMul Add"),
        ("2,3", "3,4", "p = MatMul(x, W) t = Add(B, p)", "MatMul Add"),
    ],
)
def test_batch_norm_folds_into_each_kind_of_layer(x, weight, nodes, leaving):
    assert ops(rewritten(fold_batch_norm(), model(x, weight, nodes))) == leaving


def test_the_other_reader_of_a_shared_weight_is_unaffected():
    text = model("2,4,5", "4,4,1", "u = Conv(x, W) t = Conv(u, W)")
    assert ops(rewritten(fold_batch_norm(), text)) == "Conv Conv"


def test_the_layer_keeps_its_name():
    proto = parse(model("2,4,5", "4,4,1", "t = Conv(x, W)"))
    proto.graph.node[0].name, proto.graph.node[1].name = "conv", "norm"
    assert [node.name for node in rewritten(fold_batch_norm(), proto).graph.nodes] == ["conv"]


@pytest.mark.parametrize(
    "text",
    [
        model("2,4,5", "4,4,1", "t = Conv(x, W)", ", float[2,4,5] t"),
        model("2,4,4", "4,4", "t = MatMul(x, W)"),
        model("2,4,4", "4,4", "p = MatMul(x, W) t = Add(p, B)"),
        model("2,4,5", "4,4,1", "t = Conv(x, W)")
        .replace("0.01", "0.01, training_mode=1")
        .replace("y =", "y, m, v ="),
        model("2,4,5", "4,4,1", "t = Conv(x, W)").replace("Gain", "gain"),
    ],
    ids=["result also read", "other axis", "other axis, with a bias", "training", "gain is an input"],
)
def test_batch_norm_stays(text):
    assert not fold_batch_norm().apply(load(parse(text)))
