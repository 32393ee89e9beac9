"""Batch norm in training mode, in graphs that TensorFlow builds and trains."""

import numpy as np
import pytest

import graphq
from graphq.compat.graph_rewriter_builder import create_eval_graph, experimental_create_training_graph
from graphq.passes.training import FreezeVariables, InsertFakeQuant
from tests.passes.training.graphs import floats, in_tensorflow, nodes, quantizers
from tests.passes.training.test_tensorflow import imported

pytestmark = pytest.mark.slow

DECAY = 0.9


def batch_norm(tf, x, form, training):
    if form == "reshaped":
        y = batch_norm(tf, tf.reshape(x, [-1, 1, 1, x.shape[-1]]), "fused", training)
        return tf.reshape(y, tf.shape(x))
    channels, is_plain = x.shape[-1], form == "plain"
    gain, offset, mean, variance = (
        tf.get_variable(name, initializer=tf.fill([channels], start), trainable=name in ("gain", "offset"))
        for name, start in {"gain": 1.0, "offset": 0.0, "mean": 0.0, "variance": 1.0}.items()
    )
    if form == "forced" and training:
        moments = tf.nn.moments(x, [0, 1, 2])
        pairs = zip((mean, variance), moments, strict=True)
        with tf.control_dependencies([tf.assign_sub(old, (old - new) * (1 - DECAY)) for old, new in pairs]):
            moments = list(map(tf.identity, moments))
        return tf.nn.batch_normalization(x, *moments, offset, gain, 1e-3)
    if form in ("spelt", "plain", "forced"):
        moments = tf.nn.moments(x, list(range(x.shape.rank - 1))) if training else (mean, variance)
        y = tf.nn.batch_normalization(x, *moments, *((None, None) if is_plain else (offset, gain)), 1e-3)
    else:
        moving = (mean, variance) if form == "averaging" or not training else (None, None)
        share = 1 - DECAY if form == "averaging" else 1
        y, *moments = tf.nn.fused_batch_norm(x, gain, offset, *moving, 1e-3, "NHWC", training, None, share)
    for variable, moment in zip((mean, variance), moments if training else (), strict=False):
        if form == "averaging":
            update = tf.assign(variable, moment)
        else:
            update = tf.assign_sub(variable, (variable - moment) * (1 - DECAY))
        tf.add_to_collection(tf.GraphKeys.UPDATE_OPS, update.op)
    return y


def one_layer(tf, product, form, use_resource, training=True):
    shape, apply = {
        "conv": ((3, 3, 4, 4), lambda x, w: tf.nn.conv2d(x, w, 1, "SAME")),
        "dilated": ((3, 3, 4, 4), lambda x, w: tf.nn.atrous_conv2d(x, w, 2, "SAME") + tf.ones(4)),
        "depthwise": ((3, 3, 4, 2), lambda x, w: tf.nn.depthwise_conv2d(x, w, [1] * 4, "SAME")),
        "dense": ((4, 3), lambda x, w: tf.nn.bias_add(tf.reshape(x, [-1, 4]) @ w, floats(3))),
    }[product]
    with tf.Graph().as_default():
        x = tf.placeholder(tf.float32, [None, 4, 4, 4], "x")
        with tf.variable_scope("layer", use_resource=use_resource):
            y = batch_norm(tf, apply(x, tf.get_variable("w", initializer=floats(*shape))), form, training)
        tf.nn.relu(y, "y")
        return tf.train.export_meta_graph()


def steps(tf, network, graph_def, count):
    """The output and the network's variables after each step of training."""
    with tf.Graph().as_default() as graph, tf.Session() as session:
        variables = imported(tf, network, graph_def)
        y, history = graph.get_tensor_by_name("y:0"), []
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            step = tf.train.GradientDescentOptimizer(0.1).minimize(tf.reduce_mean((y - 1) ** 2))
        session.run([tf.global_variables_initializer(), *{"quant_vars/init"} & nodes(graph_def).keys()])
        for seed in range(count):
            output, _ = session.run([y, step], {"x:0": floats(3, 4, 4, 4, seed=seed)})
            history.append({"y": output, **session.run(variables)})
        return history


@pytest.mark.parametrize(
    ("product", "form", "use_resource"),
    [
        ("conv", "fused", False),
        ("depthwise", "averaging", True),
        ("dilated", "spelt", True),
        ("dense", "plain", False),
        ("dense", "reshaped", True),
        ("conv", "forced", False),
    ],
)
def test_the_folded_graph_trains_as_the_original_until_it_is_frozen(tf, product, form, use_resource):
    network = one_layer(tf, product, form, use_resource)
    step = InsertFakeQuant(delay=99, freeze_bn_delay=4)
    folded = experimental_create_training_graph(network.graph_def, quant_delay=99, freeze_bn_delay=4)
    evaluation = one_layer(tf, product, form, use_resource, training=False).graph_def
    assert quantizers(folded) == quantizers(create_eval_graph(evaluation))
    assert not step.apply(graphq.load(folded))

    actual = steps(tf, network, folded, 5)
    for expected, found in zip(steps(tf, network, network.graph_def, 3), actual, strict=False):
        for name, value in expected.items():
            np.testing.assert_allclose(found[name], value, atol=1e-4, err_msg=name)
    for name in ("layer/mean", "layer/variance"):
        np.testing.assert_array_equal(actual[4][name], actual[2][name])
    assert (actual[4]["layer/w"] != actual[3]["layer/w"]).any()
    fixed = graphq.PassManager([FreezeVariables(actual[3], "y")]).run(evaluation)
    np.testing.assert_allclose(
        actual[4]["y"], in_tensorflow(fixed)("y", x=floats(3, 4, 4, 4, seed=4))[0], atol=1e-4
    )


def classifier(tf, training):
    with tf.Graph().as_default():
        x = tf.placeholder(tf.float32, [None, 8, 8, 1], "x")
        for index, (shape, form) in enumerate([((3, 3, 1, 8), "fused"), ((3, 3, 8, 16), "spelt")]):
            with tf.variable_scope(f"conv{index}"):
                x = tf.nn.conv2d(x, tf.get_variable("w", initializer=floats(*shape) / 20), 1, "SAME")
                x = tf.nn.relu(batch_norm(tf, x, form, training))
        x = tf.reshape(tf.nn.max_pool2d(x, 2, 2, "VALID"), [-1, 256])
        with tf.variable_scope("dense"):
            x = x @ tf.get_variable("w", initializer=floats(256, 10) / 16)
            x = tf.nn.bias_add(x, tf.get_variable("b", initializer=tf.zeros(10)))
        tf.identity(x, "y")
        return tf.train.export_meta_graph()


def test_the_evaluation_graph_and_the_integer_model_keep_the_accuracy_of_training(tf):
    digits = pytest.importorskip("sklearn.datasets").load_digits()
    images, labels = np.float32(digits.images[..., None] / 16), digits.target
    training_set, test_set = np.split(np.random.default_rng(0).permutation(len(labels)), [1300])

    def accuracy(logits):
        return np.mean(logits.argmax(1) == labels[test_set])

    network = classifier(tf, training=True)
    training = experimental_create_training_graph(network.graph_def, quant_delay=100, freeze_bn_delay=200)
    with tf.Graph().as_default() as graph, tf.Session() as session:
        variables, targets = imported(tf, network, training), tf.placeholder(tf.int64, [None])
        loss = tf.losses.sparse_softmax_cross_entropy(targets, graph.get_tensor_by_name("y:0"))
        with tf.control_dependencies(tf.get_collection(tf.GraphKeys.UPDATE_OPS)):
            step = tf.train.AdamOptimizer(0.003).minimize(loss)
        session.run([tf.global_variables_initializer(), "quant_vars/init"])
        for batch in np.random.default_rng(0).choice(training_set, (300, 32)):
            session.run(step, {"x:0": images[batch], targets: labels[batch]})
        values = session.run(variables)
        trained = accuracy(session.run("y:0", {"x:0": images[test_set]}))
    assert trained > 0.9

    for graph_def in (create_eval_graph(classifier(tf, training=False).graph_def), training):
        frozen = graphq.PassManager([FreezeVariables(values, "y")]).run(graph_def)
        integer = graphq.PassManager(["eightbit"]).run(frozen)
        assert not {"Conv2D", "MatMul", "Rsqrt", "Mean"} & {node.op for node in nodes(integer).values()}
        for model in (frozen, integer):
            found = accuracy(in_tensorflow(model)("y", x=images[test_set])[0])
            print(f"training {trained:.1%}, exported {found:.1%}")
            assert abs(found - trained) <= 0.01
