"""Graphs that TensorFlow itself builds, trains, saves and freezes."""

import numpy as np
import pytest

import graphq
from graphq.compat.graph_rewriter_builder import create_eval_graph, create_training_graph
from graphq.passes.training import FreezeVariables, learned_ranges
from tests.passes.training.graphs import floats, in_tensorflow, nodes, quantizers

pytestmark = pytest.mark.slow

X = floats(8, 6, 6, 4)


def residual_block(tf, use_resource):
    """A dilated convolution, a batch norm with fixed statistics, a residual add and a Relu."""
    with tf.Graph().as_default(), tf.variable_scope("block", use_resource=use_resource):
        x = tf.placeholder(tf.float32, [None, 6, 6, 4], "x")
        with tf.variable_scope("conv"):
            weight = tf.get_variable("w", initializer=floats(3, 3, 4, 4) / 6)
            gain, offset, mean, variance = (
                tf.get_variable(name, initializer=floats(4, seed=n) ** 2 + 0.5, trainable=n < 2)
                for n, name in enumerate(["gain", "offset", "mean", "variance"])
            )
            y = tf.nn.atrous_conv2d(x, weight, 2, "SAME")
            y = tf.nn.fused_batch_norm(y, gain, offset, mean, variance, is_training=False)[0]
        tf.nn.relu(y + x, "y")
        return tf.train.export_meta_graph()


def imported(tf, network, graph_def):
    """Its variables by name, in the default graph."""
    tf.train.import_meta_graph(tf.MetaGraphDef(graph_def=graph_def, collection_def=network.collection_def))
    added = {x.name: x.outputs[0] for x in tf.get_default_graph().get_operations() if x.type == "VariableV2"}
    return added | {x.op.name: x for x in tf.global_variables()}


@pytest.mark.parametrize("use_resource", [False, True])
def test_training_reaches_folded_variables_and_a_checkpoint_carries_the_ranges(tf, tmp_path, use_resource):
    network, checkpoint = residual_block(tf, use_resource), str(tmp_path / "trained")
    training = create_training_graph(network.graph_def, quant_delay=3)
    assert isinstance(training, tf.GraphDef)
    assert len(quantizers(training)) == 3 and "FusedBatchNormV3" not in {node.op for node in training.node}

    with tf.Graph().as_default() as graph, tf.Session() as session:
        variables = imported(tf, network, training)
        step = tf.train.GradientDescentOptimizer(0.05).minimize(
            tf.reduce_mean(graph.get_tensor_by_name("block/y:0"))
        )
        session.run([tf.global_variables_initializer(), "quant_vars/init"])
        for _ in range(5):
            session.run(step, {"block/x:0": X})
        before = session.run(variables)
        session.run(step, {"block/x:0": X})
        values = session.run(variables)
        tf.train.Saver(variables).save(session, checkpoint)
    assert values["fake_quantization_step"] == 6
    assert all(
        (values[f"block/conv/{x}"] != before[f"block/conv/{x}"]).any() for x in ("w", "gain", "offset")
    )

    evaluation = create_eval_graph(network.graph_def)
    with tf.Graph().as_default(), tf.Session() as session:
        tf.train.Saver(imported(tf, network, evaluation)).restore(session, checkpoint)
        expected = session.run("block/y:0", {"block/x:0": X})
        theirs = tf.graph_util.convert_variables_to_constants(session, evaluation, ["block/y"])
    ours = graphq.PassManager([FreezeVariables(values)]).run(training)
    (output_range,) = (entry for entry in learned_ranges(ours) if entry.scope == "block/act_quant")
    for frozen in (theirs, ours):
        np.testing.assert_allclose(in_tensorflow(frozen)("block/y", **{"block/x": X})[0], expected, atol=1e-5)
        eightbit = graphq.PassManager(["eightbit"]).run(frozen)
        assert "QuantizedConv2D" in {node.op for node in nodes(eightbit).values()}
        (found,) = in_tensorflow(eightbit)("block/y", **{"block/x": X})
        np.testing.assert_allclose(found, expected, atol=4 * output_range.high / 255)


def test_the_variables_of_a_function_are_weights(tf):
    weight = tf.compat.v2.Variable(floats(4, 2))
    function = tf.function(lambda x: tf.nn.relu(x @ weight)).get_concrete_function(floats(3, 4))
    assert list(quantizers(create_eval_graph(function.graph.as_graph_def()))) == [
        "weights_quant",
        "act_quant",
    ]


def test_a_layer_in_a_loop_is_named_in_a_warning(tf):
    from tensorflow.python.ops import control_flow_util

    with pytest.MonkeyPatch.context() as patch, tf.Graph().as_default() as graph:
        patch.setattr(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
        weight = tf.Variable(floats(2, 2))
        tf.while_loop(lambda x: x[0, 0] < 9, lambda x: x @ weight, [tf.matmul(tf.ones([2, 2]), weight)])
    with pytest.warns(UserWarning, match="inside a loop or a branch are not fake-quantized: while/matmul"):
        create_eval_graph(graph.as_graph_def())
