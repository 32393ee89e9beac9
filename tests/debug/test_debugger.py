"""The figures are those of TensorFlow Lite's debugger on the same model."""

import csv
import io
import math

import numpy as np
import pytest

import graphq
from graphq.debug import Converter, QuantizationDebugger, QuantizationDebugOptions
from graphq.errors import InputError
from graphq.passes.probes import InsertProbes
from graphq.passes.qdq import IntegerIO
from tests.debug.models import DIGITS, digit_samples, normal, parse

KERNEL = np.array([[[[-2, -1], [1, 2]]]], np.float32)
FLOAT = parse(
    """reference (float[1, 1, 3, 3] x) => (float[1, 1, 3, 3] y) {
        [conv] sums = Conv <pads = [0, 0, 1, 1]> (x, w)
        y = Relu(sums)
    }""",
    w=KERNEL,
)
QUANTIZED = parse(
    """reference (float[1, 1, 3, 3] x) => (float[1, 1, 3, 3] y) {
        x_quantized = QuantizeLinear(x, x_scale, zero)
        x_floats = DequantizeLinear(x_quantized, x_scale, zero)
        w = DequantizeLinear(w_quantized, w_scale)
        [conv] sums = Conv <pads = [0, 0, 1, 1]> (x_floats, w)
        active = Relu(sums)
        y_quantized = QuantizeLinear(active, y_scale, zero)
        y = DequantizeLinear(y_quantized, y_scale, zero)
    }""",
    w_quantized=np.array([[[[-127, -64], [64, 127]]]], np.int8),
    w_scale=np.float32(2 / 127),
    x_scale=np.float32(32 / 255),
    y_scale=np.float32(40 / 255),
    zero=np.int8(-128),
)
RECIPE = """
    target: "onnxruntime-vnni"  hold_out_every: 0  repair: false
    activations { type: INT8 calibration: MINMAX move_outliers: false granularity: PER_TENSOR }
    weights { granularity: PER_TENSOR rounding: NEAREST correct_bias: false }
"""
OWN = {
    "num_elements": 9,
    "stddev": 0.03850026,
    "mean_error": 0.01673192,
    "max_abs_error": 0.10039272,
    "mean_squared_error": 0.0027558778,
    "l1_norm": 0.023704167,
}
ACCUMULATED = dict(zip(OWN, [9, 0.0509989, 0.00784344, 0.1058819, 0.00435729, 0.0357299], strict=True))
L1_NORM = {"l1_norm": lambda diffs: np.mean(np.abs(diffs))}

made_either_way = pytest.mark.parametrize("converts", [False, True], ids=["from a model", "from a converter"])
with_either_interface = pytest.mark.parametrize("integer_io", [False, True], ids=["float io", "int8 io"])


def dataset():
    return ([i * np.arange(9, dtype=np.float32).reshape(1, 1, 3, 3)] for i in range(5))


def debug_model(integer_io=False, accumulated=False):
    passes = [IntegerIO()] * integer_io + [InsertProbes(FLOAT, accumulated)]
    return graphq.PassManager(passes).run(QUANTIZED).to_onnx().SerializeToString()


def run(converts=False, integer_io=False, samples=dataset, **options):
    options = QuantizationDebugOptions(fully_quantize=integer_io, **options)
    if converts:
        source = {"converter": Converter(FLOAT, dataset, RECIPE)}
    else:
        model = debug_model(integer_io, options.accumulated)
        source = {"quant_debug_model_content": model, "float_model_content": FLOAT.SerializeToString()}
    debugger = QuantizationDebugger(**source, debug_dataset=samples, debug_options=options)
    assert debugger.layer_statistics is None and debugger.model_statistics is None
    debugger.run()
    return debugger


def rows_of(debugger):
    debugger.layer_statistics_dump(text := io.StringIO())
    assert " " not in text.getvalue()
    return list(csv.DictReader(text.getvalue().split()))


@made_either_way
@with_either_interface
def test_layer_metrics_and_their_csv(converts, integer_io):
    debugger = run(converts, integer_io, layer_debug_metrics=L1_NORM)
    assert debugger.layer_statistics == {"conv": pytest.approx(OWN, abs=5e-6)}
    [row] = rows_of(debugger)
    assert list(row) == ["op_name", "tensor_idx", *OWN, "scale", "zero_point", "tensor_name"]
    assert {name: float(row[name]) for name in OWN} == pytest.approx(OWN, abs=5e-6)
    assert float(row["scale"]) == pytest.approx(0.15686275, abs=1e-8)
    assert (row["op_name"], row["zero_point"], row["tensor_name"]) == ("Conv", "-128", "y")


@made_either_way
@with_either_interface
def test_model_metrics(converts, integer_io):
    debugger = run(converts, integer_io, model_debug_metrics={"stdev": lambda a, b: np.std(a[0] - b[0])})
    assert debugger.model_statistics == {"stdev": pytest.approx(0.050998904, abs=5e-6)}


@made_either_way
def test_accumulated_error(converts):
    debugger = run(converts, layer_debug_metrics=L1_NORM, accumulated=True)
    assert debugger.layer_statistics == {"conv": pytest.approx(ACCUMULATED, abs=5e-6)}


def test_direct_compare_metrics_see_the_quantized_values():
    seen = []

    def error(floats, quantized, scale, zero_point):
        seen.append(quantized.ravel()[:5].tolist())
        return np.mean((quantized.astype(np.float32) - zero_point) * scale - floats)

    debugger = run(layer_direct_compare_metrics={"error": error})
    assert debugger.layer_statistics["conv"]["error"] == pytest.approx(OWN["mean_error"], abs=5e-6)
    assert (seen[2], seen[4]) == ([0, 0, -115, 0, -1], [127, 126, -102, 127, 127])
    assert list(rows_of(debugger)[0])[-4] == "error"


def test_a_metric_replaces_a_built_in_one_and_nan_is_skipped():
    figures = iter([math.nan, 1, 2, math.nan, 6])
    statistics = run(layer_debug_metrics={"stddev": lambda diffs: next(figures)}).layer_statistics["conv"]
    assert list(statistics.items())[1] == ("stddev", 3)


def test_floats_beyond_an_integer_input_are_clamped():
    def of(value):
        return run(
            integer_io=True, samples=lambda: [[np.reshape([1, 2, 3, 4, value, 6, 7, 8, 9], (1, 1, 3, 3))]]
        ).layer_statistics

    assert of(1000.0) == of(32.0) != of(16.0)


def test_models_are_read_from_paths(tmp_path):
    (path := tmp_path / "debug.onnx").write_bytes(debug_model())
    debugger = QuantizationDebugger(quant_debug_model_path=path, debug_dataset=dataset)
    debugger.run()
    assert debugger.layer_statistics["conv"]["stddev"] == pytest.approx(OWN["stddev"], abs=5e-6)
    with pytest.raises(ValueError, match="no converter"):
        debugger.get_nondebug_quantized_model()


def test_an_ordinary_model_is_refused():
    with pytest.raises(ValueError, match="Please check if the quantized model is in debug mode"):
        QuantizationDebugger(quant_debug_model_content=QUANTIZED.SerializeToString(), debug_dataset=dataset)


def test_a_sample_of_the_wrong_length_is_refused_by_run():
    samples = [[np.ones((1, 1, 3, 3), np.float32)] * 2] * 5
    debugger = QuantizationDebugger(quant_debug_model_content=debug_model(), debug_dataset=lambda: samples)
    with pytest.raises(ValueError, match=r"inputs provided \(2\).+inputs to the model \(1\)"):
        debugger.run()


def test_the_creation_hook_fires_once(monkeypatch):
    calls = []
    hook = staticmethod(lambda: calls.append(1))
    monkeypatch.setattr(QuantizationDebugger, "increase_counter_debugger_creation", hook)
    run()
    assert calls == [1]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: QuantizationDebugOptions(L1_NORM, L1_NORM), "'l1_norm' is used in more than one"),
        (lambda: QuantizationDebugger(converter=Converter(FLOAT)), "needs calibration data"),
        (lambda: QuantizationDebugger(converter=Converter(FLOAT, dataset, "mode: FLOAT16")), "must quantize"),
        (lambda: run(True, denylisted_nodes=["convv"]), "did you mean 'conv'"),
        (lambda: run(samples=list), "no samples"),
        (lambda: run(layer_debug_metrics={"all": abs}), "must give one number"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(InputError, match=message):
        make()


def test_denying_what_the_csv_names_leaves_it_in_float():
    samples = digit_samples(4)
    debugger = QuantizationDebugger(
        converter=Converter(DIGITS / "model.onnx", samples),
        debug_dataset=lambda: ([x["image"]] for x in samples),
    )
    debugger.run()
    rows = dict(zip(debugger.layer_statistics, rows_of(debugger), strict=True))
    noise = math.sqrt(float(rows["/conv1/Conv"]["mean_squared_error"])) / float(rows["/conv1/Conv"]["scale"])
    assert 0.1 < noise < 1
    debugger.options = QuantizationDebugOptions(
        denylisted_ops=["Gemm"], denylisted_nodes=[rows["/conv2/Conv"]["tensor_name"]]
    )
    debugger.run()
    assert [name for name in debugger.layer_statistics if "Conv" in name or "Gemm" in name] == [
        "/conv1/Conv",
        "/conv3/Conv",
    ]
    assert (
        graphq.compare(DIGITS / "model.onnx", debugger.get_nondebug_quantized_model(), samples).sqnr_db > 25
    )
    QuantizationDebugger(quant_debug_model_content=debugger.get_debug_quantized_model())


def test_samples_may_differ_in_shape():
    model = parse("g (float[n, 16] x) => (float[n, 4] y) { [dense] y = MatMul(x, w) }", w=normal(16, 4))
    samples = [[normal(rows, 16)] for rows in (1, 3, 8)]
    debugger = QuantizationDebugger(converter=Converter(model, samples), debug_dataset=lambda: samples)
    debugger.run()
    assert debugger.layer_statistics["dense"]["num_elements"] == 16
