"""The eight-bit modes on graphs that are easy to get wrong."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import graphq
from graphq.dialects.tf import QUINT8
from graphq.ir import verify
from graphq.numerics.tf_eightbit import Range
from graphq.passes.tensorflow import (
    eightbit,
    eightbit_weights,
    remove_redundant_quantization,
    weights_rounded,
)
from graphq.rewrite import EXACT, Rewrite, op, rule, v
from tests.graphdefs import (
    SAME,
    Net,
    count_up,
    counting_loop,
    nodes,
    normal,
    on_both,
    ops,
    with_numpy,
    with_tensorflow,
)


def after(step, proto, outputs="y"):
    model = graphq.PassManager([step]).run(graphq.load(proto, outputs=outputs))
    verify(model)
    return model.to_graphdef()


def checked(run, net, feed=None, *, share=0.03, calibrated=False):
    """The eight-bit graph, whose error must be within this share of the largest output."""
    result, expected = after(eightbit([feed] if calibrated else None), net.proto), run(net.proto, "y", feed)
    np.testing.assert_allclose(run(result, "y", feed), expected, atol=share * np.abs(expected).max() + 1e-6)
    return result


IMAGE = {"x": normal(1, 6, 6, 2)}


def with_image():
    net = Net()
    net.input("x", 1, 6, 6, 2)
    return net


@on_both
def test_a_network_stays_quantized_throughout(run):
    net = with_image()
    net.Relu6("a", net.BiasAdd("bias", net.Conv2D("conv", "x", normal(3, 3, 2, 4), **SAME), normal(4)))
    window = {"ksize": [1, 2, 2, 1], "strides": [1, 2, 2, 1], "padding": "VALID"}
    net.ConcatV2(
        "both", net.MaxPool("max", "a", **window), net.AvgPool("avg", "a", **window), np.int32(-1), N=2
    )
    net.MatMul("y", net.Reshape("flat", "both", np.int32([-1, 72])), normal(5, 72), transpose_b=True)
    result = checked(run, net, IMAGE)
    assert (ops(result)["QuantizeV2"], ops(result)["Dequantize"]) == (1, 1)
    assert sum(count for name, count in ops(result).items() if name.startswith("Quantized")) == 8
    assert all(
        "_eightbit_" in node.name for node in result.node if node.op != "Const" and node.name not in "xy"
    )
    assert after(eightbit(), result) == result


def summing_layer():
    """Its weights have one sign, so that a shift of all inputs adds up."""
    net = Net()
    net.MatMul("y", net.input("x", 16, 256), np.abs(normal(256, 8)))
    return net.proto


@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(("scale", "offset"), [(1, 0), (1, 9), (1, -9), (1e-3, 0), (500, 100)])
def test_a_quantizer_has_zero_on_a_code(scale, offset, calibrated):
    feed = {"x": normal(16, 256) * scale + offset}
    result = after(eightbit([feed] if calibrated else None), summing_layer())
    [name] = [node.name for node in result.node if node.op == "QuantizeV2"]
    span = Range.of(*(with_numpy(result, f"{name}:{port}", feed) for port in (1, 2)))
    assert -span.low / span.step == pytest.approx(span.zero_point, abs=1e-3)
    assert span.low - span.step <= feed["x"].min() and feed["x"].max() <= span.high + span.step


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("tensorflow"), reason="needs TensorFlow")
def test_onednn_is_as_accurate_as_the_plain_kernels(tmp_path):
    (tmp_path / "graph.pb").write_bytes(after(eightbit(), summing_layer()).SerializeToString())
    script = f"""from tests.graphdefs import *
graph = GraphDef.FromString(open({str(tmp_path / "graph.pb")!r}, "rb").read())
np.save({str(tmp_path / "y.npy")!r}, with_tensorflow(graph, "y", {{"x": normal(16, 256)}}))"""
    environment = {**os.environ, "TF_ENABLE_ONEDNN_OPTS": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=Path(__file__).parents[2], env=environment, check=True)
    expected = with_numpy(summing_layer(), "y", {"x": normal(16, 256)})
    assert np.linalg.norm(np.load(tmp_path / "y.npy") - expected) < 0.02 * np.linalg.norm(expected)


@on_both
def test_the_earliest_batch_norm(run):
    net = with_image()
    statistics = [0.5, -0.5], [1, 2], [0.1, 0.6], [1, 2]
    net.BatchNormWithGlobalNormalization(
        "y", "x", *statistics, variance_epsilon=1e-3, scale_after_normalization=True
    )
    assert "QuantizedBatchNormWithGlobalNormalization" in ops(checked(run, net, IMAGE))


@on_both
def test_constants_are_stored_with_the_range_that_encoded_them(run):
    net = Net()
    net.MatMul("y", [[-4, -3], [-2, -1]], [[1, 2], [3, 4]])
    checked(run, net, share=0.01)


@on_both
@pytest.mark.parametrize("bias", [-9, 0])
@pytest.mark.parametrize("between", ["Relu", "Identity"])
@pytest.mark.parametrize("calibrated", [False, True])
def test_a_layer_may_be_all_negative_or_all_zero(run, bias, between, calibrated):
    net = Net()
    net.BiasAdd("sum", net.MatMul("product", net.input("x", 1, 3), normal(3, 2)), [bias, bias])
    net.MatMul("y", getattr(net, between)("hidden", "sum"), count_up(2, 2))
    checked(run, net, {"x": np.zeros((1, 3), np.float32)}, calibrated=calibrated)


@on_both
def test_a_relu_keeps_a_small_value_beside_a_vast_negative_one(run):
    net = Net()
    net.Relu("y", net.MatMul("product", net.input("x", 2, 1), [[-255, 1]]))
    checked(run, net, {"x": [[1], [1]]})


@pytest.mark.slow
def test_no_range_makes_tensorflow_shift_a_bias_add():
    tf = pytest.importorskip("tensorflow").compat.v1
    net = Net()
    net.BiasAdd("y", net.input("x", 1, 2), [0.5, 0])
    tops = np.geomspace(1, 100, 300, dtype=np.float32)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.import_graph_def(tf.GraphDef.FromString(after(eightbit(), net.proto).SerializeToString()), name="")
        for top in tops:
            np.testing.assert_allclose(session.run("y:0", {"x:0": [[0, top]]}), [[0.5, top]], atol=top / 150)
    zero = tf.constant([[0]], tf.quint8)
    for top in tops:
        units, *_ = tf.raw_ops.QuantizedBiasAdd(
            input=zero,
            bias=tf.constant([0], tf.quint8),
            min_input=0,
            max_input=Range.covering(0, top).high,
            min_bias=0,
            max_bias=0.5,
            out_type=tf.qint32,
        )
        assert abs(units.numpy().item()) <= 2


@on_both
@pytest.mark.parametrize(
    ("between", "attrs", "absorbed"),
    [
        ("Relu", {}, True),
        ("Relu6", {}, True),
        ("MaxPool", {"ksize": [1, 2, 2, 1], **SAME}, True),
        ("AvgPool", {"ksize": [1, 2, 2, 1], **SAME}, False),
        ("Tanh", {}, False),
    ],
)
def test_a_fake_quant_clips(run, between, attrs, absorbed):
    net = with_image()
    getattr(net, between)("between", net.Conv2D("conv", "x", normal(1, 1, 2, 3), **SAME), **attrs)
    net.FakeQuantWithMinMaxVars("y", "between", -0.1, 0.8)
    assert ("FakeQuantWithMinMaxVars" not in ops(checked(run, net, IMAGE, share=0.06))) == absorbed


@on_both
@pytest.mark.parametrize("attrs", [{"num_bits": 4}, {"narrow_range": True}, {"num_bits": 12}])
def test_other_widths_are_exact_on_weights_and_stay_in_float_on_activations(run, attrs):
    net = Net()
    net.FakeQuantWithMinMaxArgs("y", normal(4, 4), min=-1.0, max=1.5, **attrs)
    assert "FakeQuantWithMinMaxArgs" not in ops(checked(run, net, share=1e-6))
    net = Net()
    net.FakeQuantWithMinMaxArgs("y", net.Relu("relu", count_up(4)), min=0.0, max=3.0, **attrs)
    assert "FakeQuantWithMinMaxArgs" in ops(checked(run, net, share=0.01))


@on_both
def test_a_trained_graph_measures_no_range(run):
    net, x = Net(), "x"
    net.input(x, 4, 3)
    for layer in "ab":
        x = net.FakeQuantWithMinMaxArgs(f"{layer}/in", x, min=-3.0, max=3.0)
        folded = net.Mul(f"{layer}/fold", normal(3, 3), net.Rsqrt(f"{layer}/k", [2, 3, 4]))
        w = net.FakeQuantWithMinMaxVars(f"{layer}/w", folded, -2, 2, narrow_range=True)
        x = net.Relu(layer, net.BiasAdd(f"{layer}/sum", net.MatMul(f"{layer}/product", x, w), normal(3)))
    net.FakeQuantWithMinMaxVars("y", x, 0, 3)
    result = checked(run, net, {"x": normal(4, 3)}, share=0.06)
    kernels = "QuantizedMatMul", "QuantizedBiasAdd", "QuantizedRelu", "Requantize"
    assert set(ops(result)) == {"Placeholder", "Const", "QuantizeV2", "Dequantize", *kernels}
    assert ops(result)["QuantizeV2"] == 1


@on_both
def test_training_nodes_go_but_an_output_keeps_its_name(run):
    net = Net()
    x = net.CheckNumerics("check", net.Identity("read", net.input("x", 3, 3)), message="x")
    net.Identity("y", net.MatMul("square", x, x))
    result = checked(run, net, {"x": normal(3, 3)})
    assert (ops(result)["Identity"], ops(result)["CheckNumerics"], ops(result)["QuantizeV2"]) == (1, 0, 1)


@on_both
@pytest.mark.parametrize(
    "attrs",
    [
        {"dilations": [1, 2, 2, 1]},
        {"strides": [1, 2, 1, 1]},
        {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]},
    ],
)
def test_a_convolution_that_has_no_kernel_is_left_alone(run, attrs):
    net = with_image()
    net.Conv2D("y", "x", normal(2, 2, 2, 3), **{**SAME, **attrs})
    assert checked(run, net, IMAGE, share=0) == net.proto


@pytest.mark.parametrize(
    "build",
    [
        lambda net: net.BiasAdd("y", "x", normal(6), data_format="NCHW"),
        lambda net: net.Conv2D("y", "x", normal(1, 1, 1, 4), **SAME),
        lambda net: net.BiasAdd("y", "x", [0, -np.inf]),
        lambda net: net.Relu("y", np.int32([1, -1]), T=np.int32),
        lambda net: net.MatMul("y", np.eye(2), np.eye(2), T=np.float64),
    ],
)
def test_so_are_other_layouts_types_and_infinities(build):
    net = with_image()
    build(net)
    assert ops(after(eightbit(), net.proto)).keys() <= ops(net.proto).keys()


@on_both
@pytest.mark.parametrize("order", [1, -1])
def test_a_shared_constant_is_stored_once_and_stays_exact_for_float_readers(run, order):
    net, weights = Net(), normal(3, 3)
    net.const("w", weights)
    terms = [net.MatMul("twice", net.MatMul("once", net.input("x", 3, 3), "w"), "w"), net.Neg("exact", "w")]
    net.Add("y", *terms[::order])
    result = checked(run, net, {"x": normal(3, 3, seed=1)})
    assert [name for name in nodes(result) if "quint8" in name] == ["w_quint8_const"]
    np.testing.assert_array_equal(run(result, "exact"), -weights)


@on_both
def test_controls_devices_and_versions_survive(run):
    net = Net(producer=27)
    net.NoOp("wait", "^" + net.Identity("read", net.const("w", normal(3, 2))), "^x")
    net.Relu("y", net.MatMul("product", net.input("x", 2, 3), "read", "^wait"))
    net.proto.library.SetInParent()
    nodes(net.proto)["product"].device = "/device:CPU:0"
    result = checked(run, net, {"x": normal(2, 3)})
    [kernel] = [node for node in result.node if node.op == "QuantizedMatMul"]
    assert (kernel.input[-1], kernel.device) == ("^wait", "/device:CPU:0")
    assert list(nodes(result)["wait"].input) == ["^read", "^x"]
    assert nodes(result)[nodes(result)["read"].input[0]].op == "Dequantize"
    assert result.versions.producer == 27 and result.HasField("library")


@on_both
@pytest.mark.parametrize("taken", [False, True])
def test_branches(run, taken):
    net = Net()
    net.Switch("switch", net.input("x", 2, 3), net.input("p", dtype=np.bool_))
    net.Merge("y", net.MatMul("no", "switch", normal(3, 3)), net.Relu("yes", "switch:1"), N=2)
    assert "QuantizedMatMul" in ops(checked(run, net, {"x": normal(2, 3), "p": taken}))


@pytest.mark.parametrize("mode", [eightbit, eightbit_weights])
def test_new_constants_enter_a_loop(mode):
    result = after(mode(), counting_loop())
    assert ops(result)["Enter"] > 2
    assert graphq.load(result).to_graphdef() == result


@pytest.mark.slow
@pytest.mark.parametrize("mode", [eightbit, eightbit_weights, weights_rounded])
def test_a_rewritten_loop_runs(mode):
    feed = {"x": normal(2, 3)}
    expected, actual = (
        with_tensorflow(x, "y", feed) for x in (counting_loop(), after(mode(), counting_loop()))
    )
    assert 0 < np.abs(actual - expected).max() < 0.06 * np.abs(expected).max()


def test_a_deep_graph_needs_no_recursion():
    net, x = Net(), "x"
    net.input(x, 2)
    for index in range(1200):
        x = net.Relu(f"relu{index}", x)
    assert ops(after(eightbit(), net.proto, x))["QuantizedRelu"] == 1200


@pytest.mark.parametrize(("mode", "ports"), [("MIN_FIRST", ["q", "q:1", "q:2"]), ("MIN_COMBINED", None)])
def test_cancelling_heeds_the_mode_and_the_ports(mode, ports):
    net = Net()
    net.QuantizeV2("q", net.input("x", 4), -1, 1, T=QUINT8, mode="MIN_FIRST")
    net.Dequantize("between", "q", "q:1", "q:2", T=QUINT8, mode="MIN_FIRST")
    ends = [getattr(net, name)(name, "between", np.int32([0])) for name in ("Min", "Max")]
    net.QuantizeV2("again", "between", *ends, T=QUINT8, mode=mode)
    net.Dequantize("y", "again", "again:1", "again:2", T=QUINT8, mode=mode)
    result = after(remove_redundant_quantization(), net.proto)
    assert list(nodes(result)["y"].input) == (ports or ["again", "again:1", "again:2"])


@on_both
def test_balanced_weights_cancel_in_each_channel(run):
    net, weights = Net(), normal(300, 4)
    net.MatMul("y", net.input("x", 1, 300), net.Identity("read", net.const("w", weights)))
    errors = (run(after(eightbit_weights(), net.proto), "w") - weights) / (np.ptp(weights) / 255)
    assert np.abs(errors.sum(0)).max() <= 0.51
    assert np.abs(errors).max() < 0.6


@on_both
@pytest.mark.parametrize("mode", [eightbit_weights, weights_rounded])
@pytest.mark.parametrize("values", [[3, 3], [0], [1, np.inf], [np.nan, 1], [], -1e-30])
def test_constants_without_a_range_keep_their_values(run, mode, values):
    net = Net()
    net.const("y", values)
    np.testing.assert_array_equal(run(after(mode(), net.proto), "y"), np.float32(values))


@on_both
def test_a_user_rule_on_tensorflow_operators(run):
    @rule(op["tf"].Add(v.x, v.x), keeps=EXACT)
    def double(b, x):
        return b["tf"].Mul(x, 2)

    net = with_image()
    net.Add("y", "x", "x")
    result = after(Rewrite(double), net.proto)
    assert nodes(result)["y"].op == "Mul"
    np.testing.assert_array_equal(run(result, "y", IMAGE), 2 * IMAGE["x"])


@on_both
@pytest.mark.parametrize("rectifier", ["Relu", "Relu6"])
def test_an_input_of_a_relu_may_be_all_negative(run, rectifier):
    net = Net()
    getattr(net, rectifier)("y", net.input("x", 2))
    checked(run, net, {"x": [-1, -2]})


@on_both
@pytest.mark.parametrize("calibrated", [False, True])
@pytest.mark.parametrize(("largest", "tolerance"), [(255, 0.02), (2550, 0.2)])
def test_a_relu6_spends_its_levels_below_six(run, calibrated, largest, tolerance):
    net, feed = Net(), {"x": np.float32([[largest, 1]])}
    net.Relu6("y", net.MatMul("product", [[1], [0]], [[largest, 0]]))
    net.Relu6("z", net.input("x", 1, 2))
    result = after(eightbit([feed] if calibrated else None), net.proto, "y,z")
    for name, fed in (("y", None), ("z", feed)):
        np.testing.assert_allclose(run(result, name, fed), run(net.proto, name, fed), atol=tolerance)


@pytest.mark.parametrize(
    ("operator", "operands", "folded"),
    [
        ("Mul", (normal(50, 1), normal(1, 50)), False),
        ("Reshape", (normal(3), np.int32([2])), False),
        ("RealDiv", ([1], [0]), True),
        ("Squeeze", (normal(1, 3),), True),
    ],
)
def test_parameters_are_folded_unless_they_grow_or_fail(operator, operands, folded):
    net = Net()
    net.Add("y", net.input("x", 1), getattr(net, operator)("parameter", *operands))
    assert (nodes(after(eightbit(), net.proto))["parameter"].op == "Const") == folded
