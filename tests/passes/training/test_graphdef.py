import numpy as np
import pytest

import graphq
from graphq.errors import InputError
from graphq.passes.training import FreezeVariables, InsertFakeQuant, apply_rewriter_config, learned_ranges
from graphq.passes.training.batch_norm import FoldTrainableBatchNorm
from graphq.pipeline import parse_pipeline
from tests.passes.training.graphs import (
    STORAGES,
    WINDOW,
    Net,
    floats,
    in_each_runtime,
    in_graphq,
    nodes,
    quantizers,
)


def rewritten(net, step=None):
    """A second run must add nothing, whether the graph has been through a file or not."""
    step, model = step or InsertFakeQuant(delay=2), graphq.load(net.proto)
    assert step.apply(model)
    assert not step.apply(model.copy())
    assert not step.apply(graphq.load(model.to_graphdef()))
    return model


def activations(net):
    """The quantizers other than the weights', by scope."""
    found = quantizers(rewritten(net)).items()
    return {scope: name.removesuffix("/unquantized") for scope, name in found if "weights_quant" not in scope}


def bounds(model, values=None):
    return [(entry.low, entry.high) for entry in learned_ranges(model, values)]


def test_a_layer_is_quantized_after_its_activation_or_its_bias_or_before_another_layer():
    net = Net()
    x = net.dense("a", net.input(), activation="Relu6")
    x = net.dense("b", x, bias=None, activation=None)
    x = net.dense("c", x, activation="Identity")
    x = net.dense("d", x, activation=None)
    net.dense("e", x, bias=None, activation=None)
    expected = {"a": "Relu6", "b": "MatMul", "c": "Identity", "d": "BiasAdd"}
    assert activations(net) == {f"{scope}/act_quant": f"{scope}/{op}" for scope, op in expected.items()}


@pytest.mark.parametrize("rectified", [False, True])
def test_a_residual_add_is_quantized_before_and_after(rectified):
    net = Net()
    x = net.input()
    y = net.add("AddV2", "block/add", x, net.dense("block/layer", x, activation=None))
    after = {"block/act_quant": net.add("Relu", "block/Relu", y)} if rectified else {"block/add_quant": y}
    assert activations(net) == {"block/layer/conv_quant": "block/layer/BiasAdd", **after}


def test_adds_and_multiplies_of_quantized_tensors_are_quantized_unless_rectified():
    net = Net()
    x = net.input()
    y = net.dense("layer", x)
    net.add("Add", "skip/add", x, y)
    net.add("Relu", "rectified", net.add("Add", "other/add", y, x))
    flat = net.add("Reshape", "flat", y, net.constant("shape", [-1], np.int32))
    net.add("Relu6", "capped", net.add("Mul", "square", net.add("Mul", "scaled", flat, flat), flat))
    net.add("Mul", "unrelated", net.add("Tanh", "tanh", y), x)
    assert activations(net) == {
        "layer/act_quant": y,
        "skip/post_activation_bypass_quant": "skip/add",
        "scaled/activation_Mul_quant": "scaled",
    }


def test_layers_in_one_scope_get_numbered_quantizers_and_a_shared_weight_gets_one():
    net = Net()
    first, second = net.parameter("u", floats(2, 2)), net.parameter("v", floats(2, 2))
    x = net.input()
    for index, weight in enumerate([first, second, first]):
        x = net.add("MatMul", f"MatMul_{index}", x, weight)
    assert quantizers(rewritten(net)) == {
        "weights_quant": first,
        "weights_quant_1": second,
        "act_quant": "MatMul_0",
        "act_quant_1": "MatMul_1",
    }


def test_a_variable_that_a_layer_reads_directly_is_still_assigned_and_read_as_it_is():
    net = Net()
    read = net.parameter("w", floats(2, 2))
    net.add("MatMul", "product", net.input(), "w")
    found = nodes(rewritten(net))
    assert found["product"].input[1] == "weights_quant/delayed_quant"
    assert found["w/Assign"].input[0] == found[read].input[0] == "w"


def test_scope_limits_the_edit():
    net = Net()
    net.dense("head", net.dense("body_2", net.dense("body", net.input())))
    assert list(quantizers(rewritten(net, InsertFakeQuant(scope="body")))) == [
        "body/weights_quant",
        "body/act_quant",
    ]
    with pytest.warns(UserWarning, match="no layer under 'tail/'"):
        assert not InsertFakeQuant(scope="tail").apply(graphq.load(net.proto))


def test_the_graphs_own_initializer_covers_the_new_variables():
    net = Net("constant")
    net.dense("layer", net.input())
    net.add("NoOp", "init")
    found = nodes(rewritten(net))
    variables = {name for name, node in found.items() if node.op == "VariableV2"}
    assert found["init"].input == ["^quant_vars/init"]
    assert set(found["quant_vars/init"].input) == {f"^{name}/Assign" for name in variables}


@in_each_runtime
@pytest.mark.parametrize("bits", [2, 4, 16])
def test_symmetric_ranges_at_other_widths(start, bits):
    net = Net()
    y = net.dense("layer", net.input(), floats(2, 2) - 3, activation=None)
    run = start(rewritten(net, InsertFakeQuant(weight_bits=bits, activation_bits=bits, symmetric=True)))
    (output,) = run(y, x=floats(500, 2))
    low, high, act_low, act_high = run(
        *(f"layer/{x}_quant/{end}" for x in ("weights", "act") for end in ("min", "max"))
    )
    assert low == -high == (floats(2, 2) - 3).min()
    assert act_high / act_low == pytest.approx(-(2**bits - 2) / 2**bits, rel=1e-5)
    assert 2 ** min(bits - 1, 9) <= len(np.unique(output)) <= 2**bits


def test_an_override_takes_the_width_of_what_it_names():
    net = Net()
    net.dense("layer", net.input())
    fixed = 'quant_op_name: "q" fixed_range: true weight_bits: 3 activation_bits: 5'
    blocks = [f'quant_configs {{ op_name: "{name}" {fixed} }}' for name in ("layer/w/read", "x")]
    step = apply_rewriter_config(overrides="".join(blocks))
    widths = {entry.scope: entry.bits for entry in learned_ranges(rewritten(net, step))}
    assert widths == {"layer/w/q": 3, "q": 5, "layer/act_quant": 8}


@pytest.mark.parametrize(
    "options", [{"weight_bits": 1}, {"activation_bits": 17}, {"delay": -1}, {"freeze_bn_delay": -1}]
)
def test_impossible_settings_are_refused(options):
    with pytest.raises(InputError, match=f"{next(iter(options))} must be"):
        InsertFakeQuant(**options)


def normalized(product, norm, storage="reference", biased=True, is_training=False):
    net, shapes = (
        Net(storage),
        {"Conv2D": (3, 3, 3, 6), "DepthwiseConv2dNative": (3, 3, 3, 2), "MatMul": (6, 3)},
    )
    attrs = {"transpose_b": True} if product == "MatMul" else WINDOW
    y = net.add(product, "layer/product", net.input(), net.parameter("w", floats(*shapes[product])), **attrs)
    y = net.add("BiasAdd", "layer/BiasAdd", y, net.parameter("b", floats(6))) if biased else y
    gain, offset, mean, variance = (
        net.parameter(f"bn/{n}", floats(6, seed=n) ** 2 + 0.5) for n in range(1, 5)
    )
    if norm == "Mul":
        variance = (
            net.add("Mean", "moments", y, net.constant("axis", 0, np.int32)) if is_training else variance
        )
        factor = net.add("Mul", "bn/factor", net.add("Rsqrt", "bn/Rsqrt", variance), gain)
        shift = net.add("Sub", "bn/shift", offset, net.add("Mul", "bn/centre", mean, factor))
        y = net.add("AddV2", "bn/add", net.add("Mul", "bn/norm", y, factor), shift)
    else:
        y = net.add(norm, "bn/norm", y, gain, offset, mean, variance, epsilon=0.1, is_training=is_training)
    net.add("Relu", "y", y)
    return net


@in_each_runtime
@pytest.mark.parametrize("biased", [False, True])
@pytest.mark.parametrize(
    ("product", "norm", "storage"),
    [
        ("Conv2D", "FusedBatchNormV3", "reference"),
        ("DepthwiseConv2dNative", "FusedBatchNorm", "resource"),
        ("MatMul", "Mul", "constant"),
    ],
)
def test_batch_norm_with_fixed_statistics_is_folded_before_the_weights_are_quantized(
    start, product, norm, storage, biased
):
    net, x = (
        normalized(product, norm, storage, biased),
        floats(*(5, 3) if product == "MatMul" else (2, 4, 4, 3)),
    )
    folded = rewritten(net, FoldTrainableBatchNorm())
    assert "bn/norm" not in nodes(folded)
    assert nodes(folded)["y"].input == ["layer/add_fold"]
    np.testing.assert_allclose(start(folded)("y", x=x), start(net.proto)("y", x=x), atol=1e-4)
    assert quantizers(rewritten(net)) == {
        "layer/weights_quant": "layer/mul_fold",
        "layer/act_quant": "y/unquantized",
    }


@pytest.mark.parametrize(("product", "norm"), [("Conv2D", "FusedBatchNormV3"), ("MatMul", "Mul")])
def test_batch_norm_without_moving_statistics_stays_and_is_named_in_a_warning(product, norm):
    with pytest.warns(UserWarning, match="is not folded into the weights: bn/norm"):
        model = rewritten(normalized(product, norm, is_training=True))
    assert quantizers(model) == {"layer/weights_quant": "w/read", "layer/act_quant": "y/unquantized"}


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_batch_statistics_are_used_and_tracked_until_the_freeze(layout):
    net, x, axes = Net(), floats(2, 3, 3, 3), tuple(i for i, name in enumerate(layout) if name != "C")
    weight = net.parameter("w", floats(3, 3, 3, 6))
    y = net.add("Conv2D", "conv", net.input(), weight, data_format=layout, **WINDOW)
    product = in_graphq(net.proto)(y, x=x)[0]
    operands = [net.parameter(name, np.ones(6)) for name in ("gain", "offset", "mean", "variance")]
    net.add("FusedBatchNorm", "norm", y, *operands, epsilon=0.1, data_format=layout)
    updates = [
        net.add("Assign", f"{x}/update", x, f"norm:{i}") for i, x in enumerate(["mean", "variance"], 1)
    ]
    net.add("Identity", "y", "norm")
    run = in_graphq(rewritten(net, FoldTrainableBatchNorm(freeze_delay=2)))

    mean = product.mean(axes, keepdims=True)
    for factor, ddof in [(1, 0), (2, 1)]:
        found, *moving = run("y", *updates, x=factor * x)
        deviation = np.sqrt(product.var(axes, keepdims=True, ddof=ddof) + 0.1)
        np.testing.assert_allclose(found, (factor * product - mean) / deviation + 1, atol=1e-4)
        np.testing.assert_allclose(moving, [mean.ravel(), product.var(axes, ddof=1)], atol=1e-4)


@pytest.mark.parametrize("is_training", [False, True])
@pytest.mark.parametrize(("layout", "sizes"), [("NHWC", [-1, 1, 1, 3]), ("NCHW", [-1, 3, 1, 1])])
def test_a_fused_batch_norm_is_folded_into_a_dense_layer_through_its_reshapes(layout, sizes, is_training):
    net, x, weight = Net(), floats(5, 2), floats(2, 3)
    y = net.add("MatMul", "layer/product", net.input(), net.parameter("w", weight))
    view = net.add("Reshape", "view", y, net.constant("sizes", sizes, np.int32))
    operands = [net.parameter(name, np.full(3, 2)) for name in ("gain", "offset", "mean", "variance")]
    net.add(
        "FusedBatchNorm", "norm", view, *operands, epsilon=0.1, data_format=layout, is_training=is_training
    )
    for index, name in enumerate(["mean", "variance"] if is_training else (), 1):
        net.add("Assign", f"{name}/update", name, f"norm:{index}")
    net.add(
        "Relu",
        "y",
        net.add("Reshape", "back", net.add("Identity", "copy", "norm"), net.add("Shape", "shape", y)),
    )

    mean, variance = ((x @ weight).mean(0), (x @ weight).var(0)) if is_training else (2, 2)
    expected = np.maximum(2 * (x @ weight - mean) / np.sqrt(variance + 0.1) + 2, 0)
    [found] = in_graphq(rewritten(net, FoldTrainableBatchNorm()))("y", x=x)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert quantizers(rewritten(net)) == {
        "layer/weights_quant": "layer/mul_fold",
        "layer/act_quant": "y/unquantized",
    }


@pytest.mark.parametrize("storage", STORAGES)
def test_a_frozen_training_graph_is_the_evaluation_graph_with_the_learned_ranges(tmp_path, storage):
    net, x = Net(storage), floats(9, 2)
    y = net.dense("layer", net.input())
    training, evaluation = rewritten(net, InsertFakeQuant(delay=99)), rewritten(net, InsertFakeQuant(False))
    run = in_graphq(training)
    run(y, x=x)
    names = [name for name, node in nodes(training).items() if node.op in ("VariableV2", "VarHandleOp")]
    np.savez(tmp_path / "values.npz", **dict(zip(names, run(*names), strict=True)))

    steps = parse_pipeline(f"freeze-variables(values={str(tmp_path / 'values.npz')!r})")
    frozen = [graphq.PassManager(steps).run(model) for model in (training, evaluation)]
    for model in frozen:
        ops = {node.op for node in nodes(model).values()} - {"Const", "Identity", "Placeholder"}
        assert ops == {"MatMul", "BiasAdd", "Relu", "FakeQuantWithMinMaxVars"}
        assert [port.name for port in model.graph.ports] == [y]
        assert bounds(model) == bounds(training, tmp_path / "values.npz") != bounds(training)
    np.testing.assert_array_equal(*(in_graphq(model)(y, x=x) for model in frozen))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"layer/b": [0, 0]}, "no value is given for the variable 'layer/w'"),
        ({"layer/w": [1], "layer/b": [0, 0]}, r"'layer/w' has the shape \[2, 2\], not \[1\]"),
        (__file__, "not an .npz file"),
    ],
)
def test_freezing_needs_a_fitting_value_for_each_variable(values, message):
    net = Net()
    net.dense("layer", net.input())
    with pytest.raises(InputError, match=message):
        FreezeVariables(values).apply(graphq.load(net.proto))


@pytest.mark.parametrize("has_gain", [False, True])
def test_the_oldest_batch_norm_is_folded_too(has_gain):
    net, x = Net("constant"), floats(2, 4, 4, 3)
    y = net.add("Conv2D", "conv", net.input(), net.parameter("w", floats(3, 3, 3, 6)), **WINDOW)
    statistics = (net.parameter(f"bn/{n}", floats(6, seed=n) ** 2 + 0.5) for n in range(4))
    attrs = {"variance_epsilon": 0.1, "scale_after_normalization": has_gain}
    net.add("BatchNormWithGlobalNormalization", "y", y, *statistics, **attrs)
    folded = rewritten(net, FoldTrainableBatchNorm())
    np.testing.assert_allclose(in_graphq(folded)("y", x=x), in_graphq(net.proto)("y", x=x), atol=1e-4)


def test_a_graph_frozen_by_tensorflow_2_folds_with_its_learned_ranges():
    """Its output waits for every read, and Keras reshapes a bias before it adds it."""
    net, x = Net("constant"), floats(9, 2)
    weight = net.add("Identity", "w/read", net.constant("w", floats(2, 2)))
    bias = net.add("Identity", "b/read", net.constant("b", floats(1, 2)))
    y = net.add(
        "BiasAdd",
        "biased",
        net.add("MatMul", "product", net.input(), weight),
        net.add("Squeeze", "flat", bias),
    )
    net.add("Identity", "y", y, "^" + net.add("NoOp", "reads", f"^{weight}", f"^{bias}"))
    frozen = graphq.PassManager([InsertFakeQuant(training=False), FreezeVariables()]).run(net.proto)
    folded = graphq.PassManager(["eightbit"]).run(frozen)
    ops = [node.op for node in nodes(folded).values()]
    assert ops.count("QuantizeV2") == ops.count("Dequantize") == 1
    assert not {"FakeQuantWithMinMaxVars", "RequantizationRange"} & set(ops)
    np.testing.assert_allclose(in_graphq(folded)("y", x=x), in_graphq(frozen)("y", x=x), atol=3 * 6 / 255)
