import csv
import io

import numpy as np
import pytest
from click.testing import CliRunner

import graphq
from graphq.cli import main
from graphq.debug import Converter, QuantizationDebugger, QuantizationDebugOptions, diagnose
from graphq.formats import to_bytes
from tests.tflite.models import IMAGES, REAL, convolutional, floats, operators


def static(original, recipe=None):
    return to_bytes(
        graphq.quantize(original, IMAGES, mode="static", recipe=recipe, min_sqnr=-99, min_agreement=0).model
    )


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
    assert not findings.causes and not findings.unpaired


def test_a_clipped_layer_is_found_and_reported(tmp_path):
    files = [tmp_path / name for name in ("float.tflite", "int8.tflite", "samples.npy", "report.html")]
    files[0].write_bytes(convolutional())
    files[1].write_bytes(static(files[0], 'layers { name: "pointwise" result_range { min: -0.1 max: 0.1 } }'))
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
