import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from graphq import GraphqError, PassManager, load, quantize
from graphq.passes.prepare import DowngradeOpset, UpgradeOpset
from graphq.runtime import open_session
from tests.passes.qdq.models import skip_unless_it_runs
from tests.passes.texts import SYMBOLS, feeds, ops, parse, rewritten

SCALES = """<float[4] up = {1, 1, 2.5, 3}, float[4] down = {1, 1, 0.6, 0.4},
    float[4] both = {1, 1, 0.6, 2.5}, float[0] none = {}>"""
OLD_HALF_PIXEL = 'coordinate_transformation_mode="tf_half_pixel_for_nn"'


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
        (9, 'y = Pad<mode="reflect", value=0.0, pads=[0,0,1,0,0,0,0,2]>(x)'),
        (9, 'y = Pad<mode="edge", value=3.0, pads=[0,0,1,0,0,0,0,2]>(x)'),
        (11, f'y = Resize<{OLD_HALF_PIXEL}, nearest_mode="floor">(x, none, both)'),
        (11, f"y = Resize<{OLD_HALF_PIXEL}>(x, none, both)"),
        (11, f'y = Resize<{OLD_HALF_PIXEL}, mode="linear">(x, none, up)'),
        (9, "y = ImageScaler<scale=2.0, bias=[1.0, 3.0]>(x)"),
        (9, "y = Affine<alpha=2.0, beta=0.5>(x)"),
        (7, "y = Scale<scale=2.0>(x)"),
        (9, "y = Crop<border=[1,2,0,1]>(x)"),
        (9, "y = Crop<border=[1,2,0,0], scale=[2,3]>(x)"),
    ],
)
def test_an_upgraded_operator_keeps_its_meaning(opset, nodes, version):
    text = f"(float[N,2,5,7] x) => (float[?,?,?,?] y) {SCALES} {{ {nodes} }}"
    assert rewritten(UpgradeOpset(version), text, opset, SYMBOLS[:2]).opsets == {"": version}


def assert_close(step, proto, result_opset):
    """For upgrades after which the runtime takes another kernel, which rounds differently."""
    model = PassManager([step]).run(proto)
    assert model.opsets == {"": result_opset}
    onnx.checker.check_model(model.to_onnx(), full_check=True)
    [feed] = feeds(proto, SYMBOLS[:1])
    expected, actual = (open_session(x, optimize=False).run(feed)["y"] for x in (load(proto), model))
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5, strict=True)


@pytest.mark.parametrize(
    ("opset", "inputs", "nodes"),
    [
        (18, "float[N,6,5,7] x, float[2] G, float[2] B", "y = GroupNormalization<num_groups=2>(x, G, B)"),
        (18, "float[1,T,5,7] x, float[1] g, float[1] B", "y = GroupNormalization<num_groups=1>(x, g, B)"),
        (18, "float[N,6,5,7] x, float[3] g, float[3] b", "y = GroupNormalization<num_groups=3>(x, g, b)"),
        (
            7,
            "float[N,2,5,7] x, float[2,5,7] G, float[2,5,7] Variance",
            "y = BatchNormalization<spatial=0>(x, G, G, G, Variance)",
        ),
        (9, "float[N,2,5,7] x", "y = ScaledTanh<alpha=2.0, beta=0.5>(x)"),
        (9, "float[N,2,5,7] x", "y = ParametricSoftplus<alpha=2.0, beta=0.5>(x)"),
        (8, "float[N,2,5,7] x", "y = MeanVarianceNormalization<across_channels=1>(x)"),
        (8, "float[N,2,5,7] x", "y = MeanVarianceNormalization<normalize_variance=0>(x)"),
    ],
)
def test_an_operator_that_was_redefined_keeps_its_meaning(opset, inputs, nodes):
    assert_close(UpgradeOpset(21), parse(f"({inputs}) => (float[?,?,?,?] y) {{ {nodes} }}", opset), 21)


def test_a_dropout_mask_keeps_its_type():
    proto = parse("(float[3] x) => (float[3] y) { t, mask = Dropout(x) y = Mul(t, mask) }", 7)
    x = np.float32([1, 2, 3])
    assert (open_session(PassManager([UpgradeOpset()]).run(proto)).run({"x": x})["y"] == x).all()


@pytest.mark.parametrize(
    "nodes", ["y = SwiGLU<alpha=0.5>(x, x)", 'y = SpaceToDepth<blocksize=2, mode="CRD">(x)', "y = Celu(x)"]
)
def test_opset_28_becomes_27(nodes):
    proto = parse(f"(float[N,3,4,6] x) => (float[?,?,?,?] y) {{ {nodes} }}", 28)
    model = PassManager([DowngradeOpset()]).run(proto)
    assert model.opsets == {"": 27}
    onnx.checker.check_model(model.to_onnx(), full_check=True)
    [feed] = feeds(proto, SYMBOLS[:1])
    expected, actual = (ReferenceEvaluator(x).run(None, feed) for x in (proto, model.to_onnx()))
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "node"), [("float", "Mod(x, x)"), ("int8", 'BitShift<direction="LEFT">(x, x)')]
)
def test_a_model_that_needs_opset_28_keeps_it(dtype, node):
    assert not DowngradeOpset().apply(load(parse(f"({dtype}[3] x) => ({dtype}[3] y) {{ y = {node} }}", 28)))


@pytest.mark.parametrize("mode", ["static", "weights"])
def test_a_model_of_opset_28_is_quantized(mode):
    proto = parse("(float[N,64] x, float[64,64] W) => (float[N,64] y) { y = MatMul(x, W) }", 28)
    skip_unless_it_runs(load(proto))
    samples = feeds(proto, [{"N": 32}] * 4)
    model = quantize(proto, samples, mode=mode).model
    assert "DequantizeLinear" in ops(model)
    assert open_session(model).run(samples[0])["y"].shape == (32, 64)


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
