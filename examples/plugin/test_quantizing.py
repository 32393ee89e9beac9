"""graphq finds the installed scheme, operator and target by itself."""

import numpy as np
import onnx

import graphq

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((256, 32), np.float32)
HEAD = '<ir_version: 10, opset_import: ["": 21, "acme": 1]> g (float[N,32] x) => (float[N,32] y)'


def model_of(body):
    proto = onnx.parser.parse_model(f"{HEAD} {{ {body} }}")
    weights = {name: RANDOM.standard_normal((32, 32), np.float32) / 6 for name in "AB"}
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(x, name) for name, x in weights.items())
    return proto


def test_the_scheme_is_a_step_of_fallback():
    result = graphq.quantize(model_of("a = MatMul(x, A) y = MatMul(a, B)"), X, mode="weights", min_sqnr=50)
    assert {decision.scheme for decision in result.report.decisions.values()} == {"bfloat16"}


def test_the_operator_runs_between_quantizers_whose_scales_are_powers_of_two():
    result = graphq.quantize(model_of("a = acme.Dense(x, A) y = MatMul(a, B)"), X, target="shifter")
    nodes = result.model.graph.nodes
    [dense] = (node for node in nodes if node.op.name == "Dense")
    assert all(operand.made_by("DequantizeLinear") for operand in dense.inputs)
    scales = [node.input(1).numpy().ravel() for node in nodes if node.is_op("DequantizeLinear")]
    assert set(np.frexp(np.concatenate(scales))[0]) == {0.5}
    assert result.report.sqnr_db > 28
