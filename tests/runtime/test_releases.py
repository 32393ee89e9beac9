"""The oldest ONNX Runtime that a report names, against those releases themselves."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

import graphq
from graphq.runtime.releases import oldest_onnxruntime
from tests.graphdefs import counting_loop
from tests.passes.texts import parse

PRODUCT = """(int64[N] ids, float[256,256] W) => (float[N,256] y) <int64 n = {256}, float[2] v = {0, 1}> {
    x = OneHot(ids, n, v) y = MatMul(x, W) }"""
TABLE = """(int64[N] ids, float[300,256] E, float[256,256] W) => (float[N,256] y) {
    x = Gather(E, ids) y = MatMul(x, W) }"""
RESULTS = [(PRODUCT, "weights", 25), (PRODUCT, "weights4", 19), (TABLE, "weights4", 23)]

RUNS_WELL = """
import numpy, onnxruntime
options = onnxruntime.SessionOptions()
options.optimized_model_filepath = "optimized.onnx"
onnxruntime.InferenceSession("model.onnx", options).run(None, {"ids": numpy.arange(3)})
"""


def quantized(text, mode):
    proto = parse(text, 13)
    proto.ir_version = 7
    return graphq.quantize(proto, [{"ids": np.arange(256)}] * 4, mode=mode, min_sqnr=5, min_agreement=0.1)


@pytest.mark.parametrize(("text", "mode", "minor"), [*RESULTS, (TABLE, "static", 16)])
def test_the_report_names_the_release(text, mode, minor):
    assert quantized(text, mode).report.oldest_onnxruntime == f"1.{minor}"


@pytest.mark.parametrize(
    ("ir_version", "opset", "node", "expected"),
    [
        (8, 17, "Neg(x)", ("1.16", "")),
        (11, 17, "Neg(x)", ("1.23", "IR version 11")),
        (8, 24, "Neg(x)", ("1.24", "opset 24")),
        (9, 20, "Gelu(x)", ("1.18", "Gelu in opset 20")),
        (8, 99, "Neg(x)", None),
    ],
)
def test_versions_and_late_kernels_count(ir_version, opset, node, expected):
    proto = parse(f"(float[3] x) => (float[3] y) {{ y = {node} }}")
    proto.ir_version = ir_version
    model = graphq.load(proto)
    model.opsets[""] = opset
    assert oldest_onnxruntime(model) == expected


def test_a_graphdef_needs_none():
    assert oldest_onnxruntime(graphq.load(counting_loop())) is None


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the old releases have no wheels for this Python")
@pytest.mark.parametrize(("text", "mode", "minor"), [RESULTS[0], RESULTS[2]], ids=["weights", "4-bit-table"])
def test_that_release_runs_it_well_and_the_one_before_does_not(text, mode, minor, tmp_path):
    graphq.save(quantized(text, mode).model, tmp_path / "model.onnx")

    def runs_well(minor):
        folder = tmp_path / str(minor)
        install = ["install", "--quiet", "--no-deps", "--no-compile", "--target", folder]
        subprocess.run([sys.executable, "-m", "pip", *install, f"onnxruntime==1.{minor}.*"], check=True)
        environment = {**os.environ, "PYTHONPATH": str(folder)}
        if subprocess.run([sys.executable, "-c", RUNS_WELL], cwd=tmp_path, env=environment).returncode:
            return False
        return "MatMulNBits" in [node.op_type for node in onnx.load(tmp_path / "optimized.onnx").graph.node]

    assert (runs_well(minor - 1), runs_well(minor)) == (False, True)
