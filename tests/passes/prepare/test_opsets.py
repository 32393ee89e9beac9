import onnx
import pytest

from graphq import GraphqError, PassManager, load
from graphq.passes.prepare import UpgradeOpset
from tests.passes.texts import SYMBOLS, ops, parse, rewritten

SCALES = "<float[4] up = {1, 1, 2.5, 3}, float[4] down = {1, 1, 0.6, 0.4}, float[4] both = {1, 1, 0.6, 2.5}>"


@pytest.mark.parametrize("version", [13, 21])
@pytest.mark.parametrize(
    ("opset", "nodes"),
    [
        (7, 'y = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 2.0]>(x)'),
        (9, "y = Upsample(x, up)"),
        (9, 'y = Upsample<mode="linear">(x, up)'),
        (10, "y = Resize(x, up)"),
        (10, "y = Resize(x, down)"),
        (10, "y = Resize(x, both)"),
        (10, 'y = Resize<mode="linear">(x, down)'),
        (9, "y = Clip<max=0.5>(x)"),
        (9, "y = Pad<pads=[0,0,1,0,0,0,0,2], value=3.0>(x)"),
        (9, "y = Slice<starts=[1], ends=[-1], axes=[2]>(x)"),
        (9, "y, indices = TopK<k=2>(x)"),
        (9, "y, mask = Dropout<ratio=0.3>(x)"),
        (11, "y = Softmax(x)"),
        (11, "y = LogSoftmax<axis=2>(x)"),
        (11, "y = Hardmax(x)"),
        (11, "y = Hardmax<axis=3>(x)"),
        (11, "rest, y = Split<axis=2, split=[1,4]>(x)"),
        (11, "rest, y = Split<axis=1>(x)"),
        (11, "t = ReduceSum<axes=[1], keepdims=0>(x) y = Unsqueeze<axes=[0]>(t)"),
        (11, "y = ReduceMean<axes=[-1]>(x)"),
    ],
)
def test_an_upgraded_operator_keeps_its_meaning(opset, nodes, version):
    text = f"(float[N,2,5,7] x) => (float[?,?,?,?] y) {SCALES} {{ {nodes} }}"
    assert rewritten(UpgradeOpset(version), text, opset, SYMBOLS[:2]).opsets == {"": version}


def test_limits_take_the_type_of_the_data():
    text = "(double[N,4] x) => (double[?,?] y) { y = Pad<pads=[0,1,0,0], value=3.0>(x) }"
    assert rewritten(UpgradeOpset(), text, opset=9).graph.nodes[0].input(2).dtype == "float64"


def test_softmax_of_unknown_rank_after_an_unknown_operator():
    proto = parse("(float[2,3,4] x) => (float[2,3,4] y) { t = com.microsoft.Gelu(x) y = Softmax(t) }", 11)
    proto.opset_import.add(domain="com.microsoft", version=1)
    assert ops(rewritten(UpgradeOpset(), proto)).startswith("Gelu")


def test_nodes_in_a_branch_are_upgraded():
    text = """(bool c, float[1,3] x) => (float[3] y) { y = If(c) <
        then_branch = a () => (float[3] p) { p = Squeeze<axes=[0]>(x) },
        else_branch = b () => (float[3] q) { q = ReduceSum<axes=[0], keepdims=0>(x) }> }"""
    model = rewritten(UpgradeOpset(), text, opset=11)
    assert [len(node.inputs) for node in model.graph.all_nodes()] == [1, 2, 2]


def test_names_metadata_and_weights_stay_and_the_ir_version_rises():
    proto = parse(
        "(float[N,3] x, float[3,3] W) => (float[N,3] y) { t = MatMul(x, W) u = Clip<min=0.0>(t) y = Neg(u) }",
        9,
    )
    proto.ir_version, proto.doc_string = 4, "about the model"
    proto.graph.node[1].name, proto.graph.node[1].doc_string = "limit", "about the node"
    original = load(proto)
    model = PassManager([UpgradeOpset(21)]).run(original)
    written = model.to_onnx()
    assert (written.ir_version, written.doc_string, original.to_onnx().ir_version) == (
        10,
        "about the model",
        4,
    )
    clip = written.graph.node[1]
    assert (clip.name, clip.doc_string, clip.output) == ("limit", "about the node", ["u"])
    assert (written.graph.input, written.graph.output) == (proto.graph.input, proto.graph.output)
    assert model.values()["W"].const is original.values()["W"].const


def test_a_newer_model_stays_as_it_is():
    assert not UpgradeOpset(13).apply(load(parse("(float[3] x) => (float[3] y) { y = Relu(x) }")))


def test_a_node_that_cannot_be_upgraded_is_named():
    proto = parse(
        "(float[N,3] x, float[3] z) => (float[N,3] y) { t = Relu(x) y = Add<broadcast=1, axis=0>(t, z) }", 6
    )
    proto.graph.node[1].name = "odd"
    with pytest.raises(GraphqError, match="Add node 'odd' cannot be upgraded from opset 6 to 13"):
        UpgradeOpset().apply(load(proto))


def test_an_opset_that_does_not_exist_is_refused():
    with pytest.raises(GraphqError, match=f"from 1 to {onnx.defs.onnx_opset_version()}"):
        UpgradeOpset(999)
