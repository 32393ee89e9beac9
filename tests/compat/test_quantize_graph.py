"""The cases that TensorFlow 1's tool was held to, through its names."""

import subprocess
import sys

import numpy as np
import pytest

import graphq
from graphq.compat import quantize_graph as qg
from graphq.compat.quantize_graph_flags import main
from graphq.protos import graphdef_pb2 as pb
from tests.graphdefs import Net, count_up, nodes, normal, on_both, ops, with_numpy, with_tensorflow


def rewritten(net, mode="eightbit", *ranges, **options):
    return qg.GraphRewriter(net.proto, mode, *ranges, **options).rewrite(["y"])


def conversions(proto):
    return ops(proto)["QuantizeV2"] + ops(proto)["Quantize"], ops(proto)["Dequantize"]


def assert_near(run, net, tolerance):
    expected = run(net.proto, "y")
    np.testing.assert_allclose(run(rewritten(net), "y"), expected, atol=tolerance)
    np.testing.assert_allclose(run(rewritten(net, "weights_rounded"), "y"), expected, atol=1)


@pytest.mark.parametrize(
    ("mode", "ranges"),
    [
        ("weights_rounded", [[0, 1]]),
        ("eightbit", [[0, -1]]),
        ("eightbit", [None, [2, 2]]),
        ("eightbit", [[0, float("nan")]]),
        ("eightbit", [["0", "1"]]),
        ("weights", [None, [0, 1]]),
    ],
)
def test_the_constructor_refuses_a_bad_range(mode, ranges):
    with pytest.raises(ValueError, match="range") as caught:
        qg.GraphRewriter(pb.GraphDef(), mode, *ranges)
    assert isinstance(caught.value, graphq.GraphqError)


@on_both
def test_a_fake_quant_gives_its_range_before_the_fallback(run):
    net = Net()
    net.FakeQuantWithMinMaxVars("y", net.BiasAdd("sum", count_up(1, 1, 2, 5), count_up(5)), -0.5, 15.5)
    assert_near(run, net, 0.064)
    result = rewritten(net, "eightbit", None, [-100, 100])
    assert conversions(result) == (0, 1)
    assert nodes(result)["y"].op == "Dequantize"
    assert not [name for name in nodes(result) if "fallback" in name]


@on_both
def test_the_fallback_range_replaces_the_measured_one(run):
    net = Net()
    net.BiasAdd("y", count_up(1, 1, 2, 5), count_up(5))
    assert_near(run, net, 0.001)
    result = rewritten(net, "eightbit", None, [-0.5, 15.5])
    assert conversions(result) == (0, 1)
    assert "RequantizationRange" not in ops(result)
    for end, value in (("min", -0.5), ("max", 15.5)):
        assert with_numpy(result, f"fallback_quantization_{end}_value") == value
    np.testing.assert_allclose(run(result, "y"), run(net.proto, "y"), atol=0.04)


@on_both
def test_relu_into_a_fake_quant(run):
    net = Net()
    net.FakeQuantWithMinMaxVars("y", net.Relu("relu", count_up(1, 2, 6, 1)), 0, 12)
    assert_near(run, net, 1e-5)
    assert conversions(rewritten(net)) == (0, 1)
    assert "FakeQuantWithMinMaxVars" not in ops(rewritten(net))


@on_both
def test_quantized_values_pass_through_a_reshape(run):
    net = Net()
    net.MatMul("first", count_up(4, 1, start=0), [[0.5, 0.6, 0.7, 0.8, 0.9]])
    net.MatMul("y", net.Reshape("reshape", "first", np.int32([10, 2])), [[1.5], [2.5]])
    assert_near(run, net, 0.02)
    assert conversions(rewritten(net)) == (0, 1)
    assert ops(rewritten(net))["QuantizedReshape"] == 1


@on_both
def test_concat(run):
    net = Net()
    net.Concat("y", np.int32(0), count_up(2, 2, 3), count_up(2, 2, 3, start=13), N=2)
    assert_near(run, net, 0.072)
    assert ops(rewritten(net))["QuantizedConcat"] == 1


def bias_add_of_an_input():
    net = Net()
    net.BiasAdd("y", net.input("x", 1, 1, 2, 6), count_up(6))
    return net, {"x": count_up(1, 1, 2, 6)}


def product_of_inputs():
    net = Net()
    net.MatMul("y", net.input("a", 3, 2), net.input("b", 2, 4))
    return net, {"a": count_up(3, 2), "b": np.linspace(0.8, 0.1, 8, dtype=np.float32).reshape(2, 4)}


@on_both
@pytest.mark.parametrize(
    ("case", "low", "high", "tolerance"),
    [
        (bias_add_of_an_input, -1, 20, 0.08),
        (bias_add_of_an_input, 0, 12, 0.048),
        (product_of_inputs, -1, 20, 0.42),
        (product_of_inputs, 0, 6, 0.068),
    ],
)
def test_inputs_can_be_quantized(run, case, low, high, tolerance):
    net, feed = case()
    result = rewritten(net, "eightbit", [low, high])
    quantized = {name: np.round((x - low) * 255 / (high - low)).astype(np.uint8) for name, x in feed.items()}
    np.testing.assert_allclose(run(result, "y", quantized), run(net.proto, "y", feed), atol=tolerance)
    assert conversions(result) == (0, 1)
    assert {nodes(result)[name].attr["dtype"].type for name in feed} == {pb.DT_QUINT8}
    assert with_numpy(result, "quantized_input_max_value") == high


@on_both
@pytest.mark.parametrize("case", [bias_add_of_an_input, product_of_inputs])
def test_float_inputs_are_quantized_at_run_time(run, case):
    net, feed = case()
    np.testing.assert_allclose(run(rewritten(net), "y", feed), run(net.proto, "y", feed), atol=0.1)
    assert conversions(rewritten(net)) == (len(feed), 1)


def test_redundant_pairs_are_bypassed_even_in_an_invalid_graph():
    def add(graph, op, name, inputs, **types):
        node = qg.create_node(op, name, inputs)
        for key, dtype in types.items():
            qg.set_attr_dtype(node, key, dtype)
        graph.node.append(node)

    graph, expected = pb.GraphDef(), pb.GraphDef(versions={}, library={})
    for p, end in (("a", 2), ("b", 3)):
        constants = [qg.create_constant_node(f"{p}_constant", (0,), pb.DT_QUINT8, [])]
        constants += [
            qg.create_constant_node(f"{p}_constant_{x}", end, np.float32, []) for x in ("min", "max")
        ]
        graph.node.extend(constants)
        expected.node.extend(constants)
        add(graph, "Dequantize", f"{p}_dq", [node.name for node in constants], T=np.uint8)
        add(graph, "QuantizeV2", f"{p}_q", [f"{p}_dq", f"{p}_dq:1", f"{p}_dq:2"], T=np.uint8)
    types = {"T1": np.uint8, "T2": np.int32}
    add(graph, "QuantizedMatMul", "mat_mul", ["a_q", "b_q", "a_q:1", "a_q:2", "b_q:1", "b_q:2"], **types)
    ends = [f"{p}_constant_{end}" for p in "ab" for end in ("min", "max")]
    add(expected, "QuantizedMatMul", "mat_mul", ["a_constant", "b_constant", *ends], **types)

    before = graph.SerializeToString(deterministic=True)
    result = qg.GraphRewriter(graph, ["mat_mul"]).remove_redundant_quantization(graph=graph)
    assert list(nodes(result)) == list(nodes(graph))
    assert qg.extract_sub_graph(graph=result, names=["mat_mul"]) == expected
    assert graph.SerializeToString(deterministic=True) == before


@on_both
def test_pairs_that_were_left_in_can_be_removed_later(run):
    net = Net()
    net.Relu("y", net.Reshape("flat", net.MatMul("product", normal(2, 3), normal(3, 4)), np.int32([-1])))
    kept = rewritten(net, strip_redundant_quantization=False)
    stripped = qg.extract_sub_graph(
        qg.GraphRewriter(kept, "eightbit").remove_redundant_quantization(kept), ["y"]
    )
    assert conversions(kept) == (2, 3)
    assert conversions(stripped)[0] < 2
    np.testing.assert_allclose(run(stripped, "y"), run(net.proto, "y"), atol=0.1)


@on_both
def test_weights_are_quantized_behind_their_own_name(run):
    net, weights = Net(), normal(40, 3)
    net.MatMul("y", net.input("x", 1, 40), net.const("w", weights))
    result = rewritten(net, "weights")
    assert list(nodes(result)["w"].input) == ["w_quint8_const", "w_min", "w_max"]
    assert nodes(result)["w"].attr["mode"].s == b"MIN_COMBINED"
    np.testing.assert_allclose(run(result, "w"), weights, atol=np.ptp(weights) / 510 + 1e-6)
    assert qg.GraphRewriter(result, "weights").rewrite(["y"]) == result


def test_buckets():
    np.testing.assert_allclose(qg.quantize_array([0, 0.3, 0.6, 1], 2), [0.25, 0.25, 0.75, 0.75])
    np.testing.assert_allclose(qg.quantize_array(np.array([[0, 1]]), 1), [[0.5, 0.5]])
    np.testing.assert_array_equal(qg.quantize_array([7, 7], 10), [7, 7])
    for array, buckets in (([1, 2], 0), ([], 2), ([0, np.nan], 2)):
        with pytest.raises(ValueError):
            qg.quantize_array(array, buckets)
    net = Net()
    net.Neg("y", net.const("w", normal(100)))
    assert len(set(with_numpy(rewritten(net, "weights_rounded", bitdepth=2), "w"))) == 4


@pytest.mark.parametrize("mode", ["round", "quantize", "eight_bit"])
def test_other_modes_are_refused_when_rewriting(mode):
    rewriter = qg.GraphRewriter(bias_add_of_an_input()[0].proto, mode)
    with pytest.raises(ValueError, match="the modes are"):
        rewriter.rewrite(["y"])


def test_broken_graphs_are_refused():
    net = Net()
    net.Relu("y", "missing")
    with pytest.raises(ValueError, match="'missing'"):
        rewritten(net)
    net.Relu("y", "y")
    with pytest.raises(ValueError, match="2 nodes are called 'y'"):
        qg.GraphRewriter(net.proto, "eightbit")


def test_the_builders_set_each_kind_of_attribute():
    node = qg.create_node("Op", "n", ["a"])
    qg.set_attr_shape(node, "dims", [None, 2])
    qg.set_attr_tensor(node, "tensor", [1, 2], np.int32, [2, 2])
    qg.set_attr_string(node, "text", "SAME")
    qg.set_attr_int(node, "zero", 0)
    qg.set_attr_int_list(node, "none", [])
    qg.set_attr_bool(node, "no", False)
    qg.set_attr_float(node, "one", 1)
    kinds = {key: attr.WhichOneof("value") for key, attr in node.attr.items()}
    assert kinds == dict(dims="shape", tensor="tensor", text="s", zero="i", none="list", no="b", one="f")  # noqa: C408
    assert [dim.size for dim in node.attr["dims"].shape.dim] == [-1, 2]
    assert node.attr["tensor"].tensor.tensor_content == np.int32([1, 2, 2, 2]).tobytes()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: qg.GraphRewriter("frozen.pb", "eightbit"), "expected a GraphDef"),
        (lambda: qg.extract_sub_graph(b"", ["y"]), "expected a GraphDef"),
        (lambda: qg.use_node_class(pb.GraphDef), "expected a NodeDef"),
        (lambda: qg.create_constant_node("c", 300, pb.DT_QUINT8), "300 is not"),
        (lambda: qg.create_constant_node("c", [1, 1.5], np.int32), "1.5 is not"),
        (lambda: qg.create_constant_node("c", 1, "real"), "not a dtype"),
        (lambda: qg.create_constant_node("c", 1, np.int32, [None]), "do not fit"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(graphq.GraphqError, match=message):
        call()


@pytest.fixture
def flags(tmp_path):
    (tmp_path / "in.pb").write_bytes(bias_add_of_an_input()[0].proto.SerializeToString())
    return [f"--input={tmp_path}/in.pb", f"--output={tmp_path}/out.pb", "--output_node_names=y"]


def test_the_module_takes_the_old_flags(flags, tmp_path):
    more = "--mode=eightbit --quantized_input --quantized_input_max=12 --nostrip_redundant_quantization"
    more += " --quantized_fallback_min -1 --quantized_fallback_max=20"
    subprocess.run([sys.executable, "-m", "graphq.compat.quantize_graph", *flags, *more.split()], check=True)
    result = nodes(graphq.load(tmp_path / "out.pb").to_graphdef())
    assert {"x_dequantize", "quantized_input_min_value", "fallback_quantization_max_value"} <= result.keys()


def test_one_end_of_the_fallback_range_is_not_enough(flags, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([*flags, "--quantized_fallback_min=0", "--quantized_input=false"])
    assert "or neither" in capsys.readouterr().err


@pytest.mark.slow
def test_tensorflows_own_objects_are_accepted():
    tf = pytest.importorskip("tensorflow").compat.v1
    with tf.Graph().as_default() as graph:
        tf.nn.relu(tf.matmul(tf.placeholder(tf.float32, [1, 2], "x"), [[1.0], [2.0]]), "y")
    result = qg.GraphRewriter(graph.as_graph_def(), "eightbit").rewrite(["y"])
    assert isinstance(result, tf.GraphDef)
    assert with_tensorflow(result, "y", {"x": [[1, 1]]}) == pytest.approx(3, abs=0.02)
    node = tf.NodeDef()
    qg.set_attr_tensor(node, "value", [1, 2], tf.quint8)
    qg.set_attr_shape(node, "shape", tf.TensorShape([None, 3]))
    assert node.attr["value"].tensor.dtype == tf.quint8.as_datatype_enum
    assert node.attr["shape"].shape == tf.TensorShape([None, 3]).as_proto()
    for shape in ([tf.Dimension(None), tf.Dimension(2)], tf.TensorShape([None, 2]).as_proto()):
        qg.set_attr_shape(node, "shape", shape)
        assert [dim.size for dim in node.attr["shape"].shape.dim] == [-1, 2]


@pytest.mark.slow
def test_the_builders_can_fill_tensorflows_graphdef(request):
    tf = pytest.importorskip("tensorflow").compat.v1
    request.addfinalizer(lambda: qg.use_node_class(pb.NodeDef))
    qg.use_node_class(tf.NodeDef)
    graph, relu = tf.GraphDef(), qg.create_node("Relu", "y", ["c"])
    qg.set_attr_dtype(relu, "T", tf.float32)
    graph.node.extend([qg.create_constant_node("c", [-1, 2], tf.float32, [2]), relu])
    result = qg.GraphRewriter(graph, "eightbit").rewrite(["y"])
    assert with_tensorflow(result, "y") == pytest.approx([0, 2], abs=0.01)
