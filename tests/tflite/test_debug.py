import csv
import io

import numpy as np
import pytest
from click.testing import CliRunner

import graphq
from graphq.cli import main
from graphq.debug import Converter, QuantizationDebugger, QuantizationDebugOptions, diagnose
from graphq.debug.advice import Advice, advise
from graphq.debug.wording import count_kernels
from graphq.errors import InputError
from graphq.formats import to_bytes
from tests.tflite.models import IMAGES, REAL, Net, branching, convolutional, floats, operators, schema

ANY = {"min_sqnr": -99, "min_agreement": 0}
CLIPPED = 'layers { name: "pointwise" result_range { min: -0.1 max: 0.1 } }'


def static(original, recipe=None, data=IMAGES):
    return to_bytes(graphq.quantize(original, data, mode="static", recipe=recipe, **ANY).model)


def test_an_equalized_model_is_measured_in_its_own_units():
    findings = diagnose(original := convolutional(spread=300), static(original), IMAGES)
    assert [x.name for x in findings.layers] == [
        "stem",
        "depthwise",
        "pointwise",
        "sum",
        "pooled",
        "logits",
        "scores",
    ]
    assert all(
        x.kernel.is_integer and min(x.own_sqnr_db, x.accumulated_sqnr_db) > 22 for x in findings.layers
    )
    assert not findings.causes and not findings.unpaired and count_kernels(findings.layers) == (4, 4)


@pytest.mark.parametrize(
    ("mode", "schemes"),
    [
        ("static", ["static"] * 4),
        ("dynamic", ["dynamic", "weights", "dynamic", "dynamic"]),
        ("weights", ["weights"] * 4),
    ],
)
def test_each_layers_scheme_is_recognized(mode, schemes):
    result = graphq.quantize(original := convolutional(), IMAGES, mode=mode, min_sqnr=0, min_agreement=0)
    assert [x.scheme for x in diagnose(original, result.model).layers if x.scheme] == schemes


@pytest.mark.parametrize("integer_io", [False, True])
@pytest.mark.parametrize(("target", "dtype"), [("litert", "int8"), ("litert-int16", "int16")])
def test_the_advice_for_an_all_integer_model_keeps_its_types(target, dtype, integer_io):
    original, recipe = convolutional(), f'{CLIPPED} target: "{target}" integer_io: {integer_io}'
    advice = diagnose(original, static(original, recipe), IMAGES).advice
    advised = to_bytes(graphq.quantize(original, IMAGES, recipe=advice.recipe, **ANY).model)
    ends = [] if integer_io else [("QUANTIZE", "float32", dtype), ("DEQUANTIZE", dtype, "float32")]
    assert [x for x in operators(advised) if "float32" in x] == ends and operators(advised)[1][-1] == dtype
    assert not advice.changes and advice.comparison.sqnr_db > 25


def test_the_planners_own_model_gets_no_advice():
    original, feeds = graphq.load(convolutional()), [{"image": x[None]} for x in IMAGES]
    content = to_bytes(graphq.quantize(original, feeds, mode="static").model)
    assert advise(original, graphq.load(content), {}, feeds, None, None) == Advice()


def test_a_concatenation_of_uneven_parts_is_blamed():
    net = Net()
    x, joining = net.input("x", [1, 8]), {"shape": [1, 8], "options": schema.ConcatenationOptionsT(1)}
    scores = net.add("LOGISTIC", "scores", net.dense("logits", x, floats(4, 8)))
    boxes = net.dense("boxes", x, floats(4, 8) * 300)
    original = net.content(net.add("CONCATENATION", "y", boxes, scores, **joining))
    findings = diagnose(original, static(original, data=floats(32, 8)), floats(8, 8))
    assert [(x.kind, x.layers) for x in findings.causes] == [("concat", ("y",))]


def test_the_layers_of_other_subgraphs_are_named():
    findings = diagnose(branching(), graphq.quantize(branching(), mode="dynamic").model, floats(4, 64))
    assert len(findings.unpaired) == 3 and not findings.layers


def test_a_table_that_became_a_gather_is_paired():
    net, indices = Net(), [{"x": np.int32([x])} for x in range(32)]
    rows = net.add("EMBEDDING_LOOKUP", "rows", net.input("x", [1], "int32"), floats(32, 16), shape=[1, 16])
    original = net.content(net.dense("y", rows, floats(4, 16)))
    findings = diagnose(original, static(original, data=indices), indices)
    assert [(x.name, x.scheme) for x in findings.layers] == [("rows", "static"), ("y", "static")]


def test_what_cannot_be_compared_is_refused():
    net = Net()
    other = net.content(net.conv("y", net.input("image", [1, 4, 4, 3]), floats(2, 1, 1, 3)))
    with pytest.raises(InputError, match=r"input 'image' is .*8,8,3\], and the other's .*4,4,3\]"):
        diagnose(convolutional(), other, IMAGES)
    with pytest.raises(InputError, match="all-integer already"):
        diagnose(static(convolutional(), "integer_io: true"), convolutional(), IMAGES)
    with pytest.raises(InputError, match=r"must be a graphq\.debug\.Converter"):
        QuantizationDebugger(converter=object())


def test_a_clipped_layer_is_found_and_reported(tmp_path):
    files = [tmp_path / name for name in ("float.tflite", "int8.tflite", "samples.npy", "report.html")]
    files[0].write_bytes(convolutional())
    files[1].write_bytes(static(files[0], CLIPPED))
    np.save(files[2], IMAGES)
    findings = diagnose(*files[:3])
    assert findings.ranked[0].name == "pointwise" and findings.ranked[0].shares.clipping > 0.9
    assert findings.causes[0].kind == "clipping"
    assert graphq.compare(files[0], static(files[0], findings.recipe), IMAGES).sqnr_db > 25
    command = "debug {} {} --data {} --report {}".format(*files)
    assert CliRunner().invoke(main, command, catch_exceptions=False).exit_code == 0
    assert "A range that is too narrow" in files[3].read_text("utf-8")


def test_a_converter_gives_a_model_with_numeric_verify():
    options = QuantizationDebugOptions(denylisted_ops=["SOFTMAX"], fully_quantize=True)
    arguments = {"debug_dataset": lambda: ([x[None]] for x in IMAGES[:4]), "debug_options": options}
    debugger = QuantizationDebugger(converter=Converter(convolutional(), IMAGES), **arguments)
    content = debugger.get_debug_quantized_model()
    assert operators(content).count(("NumericVerify", "int8", "float32", "float32")) == 6
    reloaded, table = QuantizationDebugger(quant_debug_model_content=content, **arguments), io.StringIO()
    debugger.run(), reloaded.run(), reloaded.layer_statistics_dump(table)
    assert debugger.layer_statistics == reloaded.layer_statistics
    rows = {row["tensor_name"]: row for row in csv.DictReader(io.StringIO(table.getvalue()))}
    assert rows["sum"]["op_name"] == "ADD"  # its only error is one rounding, which is uniform
    assert float(rows["sum"]["stddev"]) == pytest.approx(float(rows["sum"]["scale"]) / 12**0.5, rel=0.2)


@pytest.mark.slow
@pytest.mark.skipif(not REAL.exists(), reason="needs ../shared")
@pytest.mark.parametrize(
    ("original", "quantized", "side", "count"),
    [("pretrainedResnet", "pretrainedResnet_quant", 32, 16), ("vww_96_float", "vww_96_int8", 96, 31)],
)
def test_published_files_are_paired(original, quantized, side, count):
    samples = np.abs(floats(4, side, side, 3)).clip(0, 2) / 2 * (255 if side == 32 else 1)
    findings = diagnose(REAL / f"{original}.tflite", REAL / f"{quantized}.tflite", samples)
    assert len(findings.layers) == count and not findings.unpaired
    assert all(x.accumulated_sqnr_db is not None for x in findings.layers)
    assert findings.layers[0].own_sqnr_db > 25
