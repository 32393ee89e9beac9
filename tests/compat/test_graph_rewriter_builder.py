"""The contract of TensorFlow's builder, and figures recorded from TensorFlow 1.15's rewrite."""

import logging

import numpy as np
import pytest

import graphq
from graphq.compat import graph_rewriter_builder as builder
from graphq.protos import graph_rewriter_pb2, quant_overrides_pb2
from tests.passes.training.graphs import STORAGES, Net, in_each_runtime, in_graphq, nodes, quantizers

X = np.float32([[1, 0.3], [0.2, 1]])
ACTIVATION, WEIGHTS = "dense/act_quant", "dense/weights_quant"


def config(**settings):
    return graph_rewriter_pb2.GraphRewriter(quantization={"delay": 10, **settings})


def overrides(**settings):
    fixed = {"quant_op_name": "act_quant", "fixed_range": True, "min": 0, "max": 6, "delay": 100}
    return quant_overrides_pb2.QuantOverrides(
        quant_configs=[{"op_name": "test_graph/add_ab", **fixed, **settings}]
    )


def arithmetic():
    net = Net()
    a, b, c = (net.constant(f"test_graph/input_{name}", 10 * n) for n, name in enumerate("abc", 1))
    net.add("Mul", "test_graph/mul_ab_c", net.add("Add", "test_graph/add_ab", a, b), c)
    return net.proto


def layer(storage="reference"):
    net = Net(storage)
    net.dense("dense", net.input())
    return net.proto


@pytest.mark.parametrize("is_export", [False, True])
def test_evaluation_rewrites_the_callers_graph_without_a_delay_and_reports_its_ranges(caplog, is_export):
    graph = layer()
    with caplog.at_level(logging.INFO):
        rewritten = builder.build(config(), is_training=False, is_export=is_export)(graph)
    assert graph == layer()
    assert rewritten == builder.create_eval_graph(graph)
    assert "fake_quantization_step" not in nodes(rewritten)
    assert caplog.messages == [
        f"{WEIGHTS}: dense/w/read in [-6, 6], 8 bits",
        f"{ACTIVATION}: dense/Relu/unquantized in [0, 6], 8 bits",
    ]


def test_training_gets_the_delay_and_reports_its_ranges(caplog):
    with caplog.at_level(logging.INFO):
        rewritten = builder.build(config(weight_bits=8, activation_bits=8), is_training=True)(layer())
    assert rewritten == builder.create_training_graph(layer(), quant_delay=10)
    assert nodes(rewritten)[f"{WEIGHTS}/activate_quant/y"].attr["value"].tensor.int64_val == [10]
    assert [message.partition(":")[0] for message in caplog.messages] == [WEIGHTS, ACTIVATION]


def test_an_override_has_its_own_range_and_delay():
    rewritten = nodes(builder.build(config(), overrides())(arithmetic()))
    fixed = rewritten["test_graph/act_quant/FakeQuantWithMinMaxArgs"]
    assert (fixed.op, fixed.input) == ("FakeQuantWithMinMaxArgs", ["test_graph/add_ab"])
    assert (fixed.attr["min"].f, fixed.attr["max"].f) == (0, 6)
    assert rewritten["test_graph/act_quant/activate_quant/y"].attr["value"].tensor.int64_val == [100]
    assert sum(node.op.startswith("FakeQuant") for node in rewritten.values()) == 1


@in_each_runtime
def test_evaluation_number_delay_is_the_first_quantized_one(start):
    run = start(builder.build(config(), overrides())(arithmetic()))
    assert [run("test_graph/mul_ab_c")[0] for _ in range(101)] == [900] * 99 + [180] * 2


def test_an_overrides_delay_applies_only_in_training():
    run = in_graphq(builder.build(config(), overrides(), is_training=False)(arithmetic()))
    assert run("test_graph/mul_ab_c") == [180]


@in_each_runtime
@pytest.mark.parametrize("storage", STORAGES)
def test_training_tracks_the_ranges_during_the_delay_and_after_it(start, storage):
    rewritten = builder.build(config(delay=3))(layer(storage))
    run, plain = start(rewritten), in_graphq(layer())
    outputs, learned = [], {}
    for step, high in enumerate([1.70002, 2.65053, 3.59893, 4.54832], 1):
        outputs += run("dense/Relu", x=step * X)
        names = [f"{scope}/{end}" for scope in (WEIGHTS, ACTIVATION) for end in ("min", "max")]
        learned = dict(zip(names, run(*names), strict=True))
        np.testing.assert_allclose(list(learned.values()), [-0.5, 2, 0, high], atol=1e-4)
    for step in (1, 2):
        np.testing.assert_allclose(outputs[step - 1], plain("dense/Relu", x=step * X)[0], atol=1e-6)
    np.testing.assert_allclose(outputs[2].ravel(), [3.33077, 0.09879, 1.43957, 3.59893], atol=1e-4)
    summary = builder.summarize_collection("quant_vars", rewritten, learned)
    assert [bound for entry in summary for bound in (entry.low, entry.high)] == list(learned.values())


@in_each_runtime
@pytest.mark.parametrize("storage", STORAGES)
def test_an_untrained_evaluation_graph_has_the_starting_ranges(start, storage):
    rewritten = builder.experimental_create_eval_graph(layer(storage))
    (output,) = start(rewritten)("dense/Relu", x=X)
    np.testing.assert_allclose(output.ravel(), [1.1529412, 0, 0.5411765, 1.6705883], atol=1e-6)
    narrow = {
        x: nodes(rewritten)[f"{x}/FakeQuantWithMinMaxVars"].attr["narrow_range"].b
        for x in quantizers(rewritten)
    }
    assert narrow == {WEIGHTS: True, ACTIVATION: False}


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize("op_name", ["x", "dense/w/read", "dense/MatMul", "dense/BiasAdd", "dense/Relu"])
@pytest.mark.parametrize("kind", [lambda proto: proto, graphq.load], ids=["proto", "model"])
def test_a_second_run_adds_nothing(kind, op_name, is_training):
    rewrite = builder.build(config(delay=3), overrides(op_name=op_name), is_training)
    once = rewrite(kind(layer()))
    assert type(once) is type(kind(layer()))
    assert len(quantizers(once)) == (2 if op_name in ("dense/w/read", "dense/Relu") else 3)
    assert nodes(rewrite(once)) == nodes(once)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((config(weight_bits=4),), "Only 8bit quantization is supported"),
        ((config(activation_bits=16),), "Only 8bit quantization is supported"),
        ((config(), overrides(fixed_range=False)), "set fixed_range: true"),
        (
            (config(), overrides(op_name="test_graph/add_ba")),
            "not in the graph; did you mean 'test_graph/add_ab'",
        ),
        ((config(), overrides(min=6)), r"min \(6\) must be below max \(6\)"),
        ((config(), overrides(quant_op_name="act quant")), "'act quant' cannot name a node"),
        ((config(), overrides(activation_bits=1)), "activation_bits must be from 2 to 16"),
    ],
)
def test_a_bad_config_is_refused_when_the_rewrite_runs(arguments, message):
    rewrite = builder.build(*arguments)
    with pytest.raises(ValueError, match=message):
        rewrite(arithmetic())


@pytest.mark.parametrize(
    "op", ["ApplyAdam", "ResourceApplyMomentum", "SparseApplyFtrl", "ResourceSparseApplyAdagrad"]
)
def test_a_graph_with_an_optimizer_is_refused(op):
    graph = layer()
    graph.node.add(name="train/update", op=op, input=["dense/w"])
    with pytest.raises(graphq.GraphqError, match=f"optimizer op {op} .'train/update'"):
        builder.build(config())(graph)


def test_the_habits_of_the_older_builder_get_a_message():
    with pytest.raises(ValueError, match="pass is_training by keyword"):
        builder.build(config(), True)
    with pytest.raises(ValueError, match=r"as_graph_def\(\)"):
        builder.create_training_graph()
    with pytest.raises(ValueError, match=r"as_graph_def\(\)"):
        builder.build(config())()


def test_the_config_has_either_name():
    assert builder.build(graph_rewriter_config=config())(layer()) == builder.build(config=config())(layer())
    with pytest.raises(ValueError, match="takes one config"):
        builder.build()


@pytest.mark.parametrize("storage", STORAGES)
def test_an_override_of_a_variable_reaches_the_layer_that_reads_it(storage):
    rewrite = builder.build(config(), overrides(op_name="dense/w", quant_op_name="q", max=1), False)
    once = rewrite(layer(storage))
    assert set(quantizers(once)) == {"dense/q", ACTIVATION}
    np.testing.assert_allclose(
        in_graphq(once)("dense/MatMul", x=np.eye(2, dtype="f"))[0], [[1, 0], [0.25, 1]], atol=2e-3
    )
    assert nodes(rewrite(once)) == nodes(once)


def test_an_override_of_another_variable_is_refused():
    with pytest.raises(ValueError, match="'dense/b' is a variable, and no layer's weight"):
        builder.build(config(), overrides(op_name="dense/b"))(layer())


def test_an_override_of_a_quantized_tensor_is_named_in_a_warning():
    before = builder.create_eval_graph(layer())
    with pytest.warns(UserWarning, match="'dense/Relu' has a quantizer already"):
        after = builder.build(config(), overrides(op_name="dense/Relu"), is_training=False)(before)
    assert nodes(after) == nodes(before)


def test_a_range_without_a_value_does_not_stop_the_rewrite():
    net = Net()
    ends = [net.add("VariableV2", end, dtype=X.dtype, shape=()) for end in ("low", "high")]
    net.dense("dense", net.add("FakeQuantWithMinMaxVars", "own/quantizer", net.input(), *ends))
    ranges = builder.summarize_collection("quant_vars", builder.build(config())(net.proto))
    assert {x.scope: np.isnan(x.low) for x in ranges} == {"own": True, WEIGHTS: False, ACTIVATION: False}
