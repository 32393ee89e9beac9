import numpy as np
import pytest

import graphq
from graphq.errors import InputError
from graphq.formats import to_bytes
from graphq.ir.verifier import verify
from graphq.quantizer import BudgetError
from graphq.runtime.samples import read_samples
from graphq.targets import litert
from tests.tflite.models import (
    IMAGES,
    RELU6,
    Interpreter,
    Net,
    branching,
    convolutional,
    floats,
    operators,
    run,
    schema,
    sqnr,
)

ANY = {"min_sqnr": 0, "min_agreement": 0}
UNSEEN = floats(8, 8, 8, 3, seed=1)


def quantized(content, data=None, **options):
    result = graphq.quantize(content, data, **options)
    verify(result.model)
    return to_bytes(result.model), result.report


def with_floats(content):
    return [name for name, *types in operators(content) if "float32" in types]


@pytest.mark.parametrize("integer_io", [False, True])
@pytest.mark.parametrize(("target", "dtype", "min_db"), [(None, "int8", 28), ("litert-int16", "int16", 38)])
def test_static_is_all_integer_and_follows_the_specification(target, dtype, min_db, integer_io):
    original = convolutional()
    content, report = quantized(original, IMAGES, mode="static", target=target, integer_io=integer_io, **ANY)
    assert with_floats(content) == ([] if integer_io else ["QUANTIZE", "DEQUANTIZE"]) and not report.warnings
    assert ("CONV_2D", dtype, "int8", "int32" if dtype == "int8" else "int64", dtype) in operators(content)
    assert sqnr(original, content, UNSEEN) > min_db

    interpreter = Interpreter(model_content=content)
    assert interpreter.get_signature_list() == {"main": {"inputs": ["x"], "outputs": ["y"]}}
    assert interpreter.get_output_details()[0]["name"] == "scores"
    qparams = {x["index"]: x["quantization_parameters"] for x in interpreter.get_tensor_details()}
    for layer in (x["inputs"] for x in interpreter._get_ops_details() if len(x["inputs"]) == 3):
        x, weight, bias = (qparams[index] for index in layer)
        np.testing.assert_allclose(bias["scales"], x["scales"] * weight["scales"], rtol=1e-6)
        assert not weight["zero_points"].any() and interpreter.get_tensor(layer[1]).min() >= -127


def test_uneven_channels_are_equalized_but_not_through_relu6():
    original = convolutional(spread=300)
    content, report = quantized(original, IMAGES, mode="static", **ANY)
    assert "channels equalized" in report.layers["depthwise"] and sqnr(original, content, UNSEEN) > 28
    _, report = quantized(convolutional(300, RELU6), IMAGES, mode="static", **ANY)
    assert "channels equalized" not in report.layers["depthwise"]


def test_dynamic_range_and_weights_need_no_data():
    original = convolutional()
    dynamic, weights = (quantized(original, mode=mode)[0] for mode in ("dynamic", "weights"))
    assert ("FULLY_CONNECTED", "float32", "int8", "float32", "float32") in operators(dynamic)
    assert operators(weights).count(("DEQUANTIZE", "int8", "float32")) == 4
    assert min(sqnr(original, x, UNSEEN) for x in (dynamic, weights)) > 30


@pytest.mark.parametrize("mode", ["auto", "dynamic", "weights"])
def test_without_data_a_layer_that_reads_raw_features_stays_in_float(mode):
    net, units = Net(), np.geomspace(0.1, 5e4, 12, dtype=np.float32)
    y = net.dense("first", net.input("x", [1, 12]), floats(64, 12) / units)
    original = net.content(net.dense("second", y, floats(32, 64)))
    content, report = quantized(original, mode=mode)
    assert list(report.layers) == ["second"] and sqnr(original, content, floats(8, 12) * units) > 30


def test_without_data_a_layer_before_a_logarithm_stays_in_float():
    net = Net()
    y = net.dense("mel", net.input("x", [1, 32]), abs(floats(16, 32)), bias=False)
    y = net.add("LOG", "log", net.add("MAXIMUM", "floor", y, np.float32([1e-6])))
    assert list(quantized(net.content(net.dense("head", y, floats(32, 16))))[1].layers) == ["head"]


def test_without_data_a_depthwise_convolution_may_come_first():
    net = Net()
    original = net.content(net.depthwise("y", net.input("x", [1, 8, 8, 3]), floats(1, 3, 3, 6)))
    assert sqnr(original, quantized(original)[0], UNSEEN) > 30


@pytest.mark.parametrize(
    ("trained_on", "given", "fault"), [(1, 255, "values near"), (255, 1, "may take 0 to 255")]
)
def test_pixels_on_the_wrong_scale_are_noticed(trained_on, given, fault, recwarn):
    net, pixels = Net(), np.random.default_rng(0).random((8, 8, 8, 3), np.float32)
    y = net.add("MUL", "scaled", net.input("x", [1, 8, 8, 3]), np.float32([1 / trained_on]))
    model = graphq.load(net.content(net.conv("y", y, floats(16, 3, 3, 3) / 3, RELU6)))
    read_samples(pixels * trained_on, model)
    assert not recwarn
    with pytest.warns(UserWarning, match=fault):
        read_samples(pixels * given, model)


def test_auto_falls_back_to_meet_the_floor_and_static_refuses(tmp_path):
    (target := tmp_path / "fast.txtpb").write_text('version: 2 base: "litert" speeds { float_product: 1000 }')
    original, options = convolutional(), {"target": target, "min_agreement": 0}
    _, first = quantized(original, IMAGES, min_sqnr=0, **options)
    assert first.decisions["depthwise"].scheme == "static"
    content, report = quantized(original, IMAGES, min_sqnr=first.sqnr_db + 6, **options)
    assert report.layers and report.sqnr_db >= first.sqnr_db + 6
    assert quantized(original, IMAGES, recipe=report.recipe)[0] == content
    with pytest.raises(BudgetError):
        quantized(original, IMAGES, mode="static", min_sqnr=first.sqnr_db + 20)


def test_what_stays_in_float_is_named():
    recipe = 'layers { op_type: "DEPTHWISE_CONV_2D" exclude: true } layers { name: "scores" exclude: true }'
    content, report = quantized(convolutional(), IMAGES, mode="static", recipe=recipe, **ANY)
    assert {*with_floats(content)} == {"QUANTIZE", "DEQUANTIZE", "DEPTHWISE_CONV_2D", "SOFTMAX"}
    assert "DEPTHWISE_CONV_2D (1), SOFTMAX (1)" in report.warnings[0]


@pytest.mark.parametrize(
    ("mode", "has_samples", "schemes"),
    [
        ("dynamic", False, ["dynamic", "dynamic", "dynamic"]),
        ("dynamic", True, ["dynamic", "dynamic", "weights"]),
        ("weights", True, ["weights"] * 3),
        ("auto", True, None),
    ],
)
def test_branches_and_other_signatures_are_quantized(mode, has_samples, schemes):
    original, rows = branching(), floats(16, 64)
    content, report = quantized(
        original, rows if has_samples else None, mode=mode, min_sqnr=30 * has_samples or None
    )
    assert len(report.layers) == 3 and schemes in (None, [x.scheme for x in report.decisions.values()])
    assert len(content) < 3 * 64 * 64 + 2000, "the weight that two subgraphs share is stored once"
    assert 30 < sqnr(original, content, rows) < 60
    other = (Interpreter(model_content=x).get_signature_runner("other") for x in (original, content))
    np.testing.assert_allclose(*(x(x=rows[:1])["y"] for x in other), atol=0.05)
    assert report.warnings == ["Only the first signature was run, and not 'other'."]


def test_the_static_mode_says_why_a_branch_stays_in_float():
    _, report = quantized(branching(), floats(16, 64), mode="static")
    assert [x.scheme for x in report.decisions.values()] == ["float", "float", "weights"]
    assert all("a branch" in x for x in report.float_layers.values())


@pytest.mark.parametrize("op", ["ADD", "SUB"])
def test_16_bit_scales_may_be_powers_of_two(op):
    net, rows = Net(), np.random.default_rng(0).uniform(0, 2, (16, 32)).astype(np.float32)
    rows[:, :2] = 0, 2
    options = getattr(schema, f"{op.title()}OptionsT")()
    y = net.add(
        op, "centred", net.input("x", [1, 32]), np.float32([1 if op == "SUB" else -1]), options=options
    )
    original = net.content(net.dense("y", y, floats(8, 32)))
    assert sqnr(original, quantized(original, rows, mode="static", target="litert-int16")[0], rows) > 35


def test_a_layer_whose_scales_no_kernel_takes_stays_in_float():
    net, units = Net(), np.geomspace(0.1, 5e4, 12, dtype=np.float32)
    y = net.dense("first", net.input("x", [1, 12]), floats(64, 12) / units)
    original, rows = net.content(net.dense("second", y, floats(32, 64))), floats(32, 12) * units
    content, report = quantized(original, rows, mode="static")
    assert "raw features" in report.float_layers["first"] and sqnr(original, content, rows) > 20


def test_a_mask_is_not_quantized():
    net = Net()
    y = net.dense("logits", net.input("x", [1, 8]), floats(4, 8) / 3)
    y = net.add("ADD", "masked", y, np.float32([0, 0, 0, -1e9]))
    original = net.content(net.add("SOFTMAX", "y", y, options=schema.SoftmaxOptionsT(1)))
    content, _ = quantized(original, floats(32, 8), mode="static", **ANY)
    assert {"ADD", "SOFTMAX"} < {*with_floats(content)} and sqnr(original, content, floats(8, 8)) > 30


@pytest.mark.parametrize("penalty", [-1e4, -1e9])
def test_a_mask_that_no_sample_uses_still_works(penalty):
    net = Net()
    x, kept = net.input("x", [1, 8]), net.input("kept", [1, 4])
    mask = net.add("MUL", "mask", net.add("SUB", "hidden", np.ones((1, 4), "f"), kept), np.float32([penalty]))
    y = net.add("ADD", "masked", net.dense("logits", x, floats(4, 8) / 3), mask)
    original = net.content(net.add("SOFTMAX", "y", y, options=schema.SoftmaxOptionsT(1)))
    content, _ = quantized(original, {"x": floats(32, 8), "kept": np.ones((32, 4))}, mode="static", **ANY)
    padded = floats(1, 8), np.float32([[1, 1, 0, 0]])
    np.testing.assert_allclose(run(content, *padded)[0], run(original, *padded)[0], atol=0.02)


@pytest.mark.parametrize("name", ["x", "image"])
def test_samples_have_the_signatures_name_or_the_tensors(name, tmp_path):
    np.savez(tmp_path / "samples.npz", **{name: IMAGES, "label": np.arange(48)})
    original = convolutional()
    sources = IMAGES, {name: IMAGES}, tmp_path / "samples.npz"
    assert len({quantized(original, x, mode="static", **ANY)[0] for x in sources}) == 1
    with pytest.raises(InputError, match="the input 'x' is missing"):
        graphq.quantize(original, {"picture": IMAGES})


def test_a_layer_goes_by_the_first_of_its_fused_names():
    net = Net()
    y = net.input("x", [1, 8])
    for name in ("a/Relu;a/BiasAdd", "b/Relu;b/BiasAdd", "twice;first", "twice;second"):
        y = net.dense(name, y, floats(8, 8))
    recipe = 'layers { name: "b/Relu;b/BiasAdd" exclude: true }'
    _, report = quantized(net.content(y), mode="weights", recipe=recipe)
    assert list(report.layers) == ["a/Relu", "twice;first", "twice;second"]


@pytest.mark.parametrize("target", ["litert", "litert-int16"])
def test_every_operator_that_rescales_has_its_kernel(target):
    net, samples = Net(), np.abs(floats(16, 4, 4)) + 0.5
    x, outputs = net.input("x", [1, 4, 4]), []
    is_wide, reduced = target != "litert", {"shape": [1, 4], "options": schema.ReducerOptionsT()}
    special = {
        **{name: ([x], {}) for name in ("ADD", "MUL", "PRELU")},
        **{name: ([floats(4)], {}) for name in ("SUB", "SQUARED_DIFFERENCE", "MAXIMUM", "MINIMUM")},
        **{name: ([np.int32([1])], reduced) for name in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN")},
        "BATCH_MATMUL": ([x], {"options": schema.BatchMatMulOptionsT()}),
        "SOFTMAX": ([], {"options": schema.SoftmaxOptionsT(1)}),
        "LEAKY_RELU": ([], {"options": schema.LeakyReluOptionsT(0.1)}),
        "CONCATENATION": (
            [net.add("NEG", "negated", x)],
            {"shape": [2, 4, 4], "options": schema.ConcatenationOptionsT()},
        ),
        "PAD": ([np.int32([[1, 0], [0, 0], [0, 0]])], {"shape": [2, 4, 4]}),
    }
    names = {
        *litert._RESCALE,
        *(() if is_wide else litert._RESCALE_8_BITS),
        "MAXIMUM",
        "MINIMUM",
        "REDUCE_MAX",
        "REDUCE_MIN",
        "CONCATENATION",
        "PAD",
        "SQUARE",
    }
    for name in sorted(names - {"ARG_MAX", "ARG_MIN"}):
        operands, fields = special.get(name, ([], {}))
        outputs.append(net.add(name, name, x, *operands, **fields))
    original = net.content(*outputs, net.dense("layer", x, floats(4, 4), bias=False))
    content, _ = quantized(original, samples, mode="static", target=target, **ANY)
    assert {*with_floats(content)} == {"QUANTIZE", "DEQUANTIZE"}
    for expected, actual in zip(run(original, samples[:1]), run(content, samples[:1]), strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.08 * np.abs(expected).max())


@pytest.mark.parametrize("mode", ["static", "dynamic", "weights"])
@pytest.mark.parametrize("lookup", ["GATHER", "EMBEDDING_LOOKUP"])
def test_tables_stacked_products_and_transposed_convolutions(mode, lookup):
    net, indices = Net(), np.random.default_rng(0).integers(32, size=(32, 1), dtype=np.int32)
    operands = floats(32, 16), net.input("x", [1], "int32")
    y = net.add(lookup, "rows", *operands[:: 1 if lookup == "GATHER" else -1], shape=[1, 16])
    y = net.add("BATCH_MATMUL", "product", y, floats(16, 16), options=schema.BatchMatMulOptionsT())
    y = net.add("RESHAPE", "picture", y, np.int32([1, 2, 2, 4]), shape=[1, 2, 2, 4])
    operands, options = (
        (np.int32([1, 4, 4, 3]), floats(3, 2, 2, 4), y, floats(3)),
        schema.TransposeConvOptionsT(0, 2, 2),
    )
    original = net.content(net.add("TRANSPOSE_CONV", "y", *operands, shape=[1, 4, 4, 3], options=options))
    content, report = quantized(original, [{"x": x} for x in indices], mode=mode, **ANY)
    assert len(report.layers) == 3 and sqnr(original, content, indices[:8, 0]) > 25
    assert mode != "static" or with_floats(content) == ["DEQUANTIZE"]


def test_half_and_hybrid_weights_become_integers():
    net = Net()
    weight = net.add("DEQUANTIZE", "weight", floats(8, 8).astype(np.float16))
    options = schema.FullyConnectedOptionsT()
    half = net.content(net.add("FULLY_CONNECTED", "y", net.input("x", [1, 8]), weight, -1, options=options))
    for original in (half, quantized(half, mode="dynamic")[0], quantized(half, mode="weights")[0]):
        content, _ = quantized(original, floats(32, 8), integer_io=True, **ANY)
        assert not with_floats(content) and sqnr(half, content, floats(32, 8)[:3]) > 25


def test_a_transposed_convolution_s_8_bit_weight_becomes_all_integer():
    net, shape = Net(), [1, 16, 16, 4]
    operands = np.int32(shape), floats(4, 3, 3, 3), net.input("x", [1, 8, 8, 3]), floats(4)
    options = schema.TransposeConvOptionsT(0, 2, 2)
    original = net.content(net.add("TRANSPOSE_CONV", "y", *operands, shape=shape, options=options))
    content, _ = quantized(quantized(original, mode="weights")[0], IMAGES, integer_io=True)
    assert not with_floats(content) and sqnr(original, content, UNSEEN) > 25


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "weights4"}, "modes for a TensorFlow Lite model"),
        ({"mode": "int8"}, "modes for a TensorFlow Lite model"),
        ({"target": "onnxruntime"}, "does not run a TensorFlow Lite model"),
        ({"recipe": "weights { symmetric: false }"}, "symmetric int8"),
        ({"recipe": 'layers { name: "stem" activations { type: INT16 } }'}, "one type"),
    ],
)
def test_what_litert_cannot_run_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        graphq.quantize(convolutional(), IMAGES, **options)
