import numpy as np
import pytest

import graphq
from graphq.formats import to_bytes
from graphq.plan.sensitivity import attribute_error
from graphq.quantizer import BudgetError
from tests.quantizer.models import (
    NO_FLOOR,
    build,
    kernels,
    mlp,
    random_weight,
    residual_network,
    samples,
    sqnr,
)

FELL_BACK = "it fell back to meet the accuracy floor"


def fragile(offset):
    """Six layers, of which the fourth reads a small signal on a large offset that varies by row."""
    weights = {f"W{i}": (32, 32) for i in range(6)}
    cancelling = random_weight((32, 32), 9)
    weights["W3"] = cancelling - cancelling.mean(0)
    return build(
        """(float[N,32] x, float[N,1] level) => (float[N,32] y) {
            [l0] a = MatMul(x, W0)  [l1] b = MatMul(a, W1)  [l2] c = MatMul(b, W2)
            lift = Mul(level, offset)  lifted = Add(c, lift)
            [l3] d = MatMul(lifted, W3)  [l4] e = MatMul(d, W4)  [l5] y = MatMul(e, W5)
        }""",
        offset=np.float32(offset),
        **weights,
    )


def test_a_budget_raises_only_the_layer_that_breaks_it():
    proto = fragile(20)
    assert graphq.quantize(proto, samples(proto), **NO_FLOOR).report.sqnr_db < 27
    result = graphq.quantize(proto, samples(proto), min_sqnr=29)
    assert result.report.float_layers == {"l3": FELL_BACK}
    assert result.report.sqnr_db >= 29
    assert "not calibrated on" in result.report.check


def test_a_collapse_is_repaired_unasked():
    proto = fragile(300)
    result = graphq.quantize(proto, samples(proto))
    assert result.report.float_layers == {"l3": FELL_BACK}
    assert sqnr(proto, result.model, samples(proto, seed=1)) > 25
    assert to_bytes(graphq.quantize(proto, samples(proto), recipe=result.report.recipe).model) == to_bytes(
        result.model
    )


def test_a_budget_that_cannot_be_met_gives_the_closest():
    with pytest.raises(BudgetError, match=r"closest result.* \d+\.\d dB, where 150 dB") as raised:
        graphq.quantize(mlp(), samples(mlp()), min_sqnr=150)
    assert len(raised.value.closest.report.layers) == 1


def test_the_budget_can_be_in_the_users_own_metric():
    proto = fragile(20)
    tests = samples(proto, seed=5)

    def score(model):
        return 1 - 10 ** (-sqnr(proto, model, tests) / 10)

    result = graphq.quantize(proto, samples(proto), metric=score, max_drop=0.0015)
    assert list(result.report.float_layers) == ["l3"]
    assert score(result.model) >= 1 - 0.0015


def test_a_budget_needs_a_sample_to_confirm_on():
    with pytest.raises(graphq.GraphqError, match="kept out of calibration"):
        graphq.quantize(mlp(), np.ones((1, 32), np.float32), min_sqnr=20)


def test_the_runtime_does_not_quantize_a_convolution_that_was_left_in_float():
    proto = residual_network()
    model = graphq.quantize(proto, samples(proto), recipe='layers { name: "inner" exclude: true }').model
    assert kernels(model)["QLinearConv"] == 3


def test_trials_trace_the_error_in_few_runs():
    sensitivity = {f"l{i}": 1e-4 for i in range(128)} | {"l17": 1, "l90": 0.2}
    runs = []

    def trial(names):
        runs.append(names)
        return sum(sensitivity[name] for name in names)

    found = attribute_error(dict.fromkeys(sensitivity, 1.0), trial)
    assert (found["l17"], found["l90"]) == pytest.approx((1, 0.2))
    assert len(runs) < 32


def test_a_culprit_that_the_estimates_miss_is_found_by_trials():
    """Noise on the layer's result is harmless here; its weight's rounding meets an offset that cancels."""
    proto = fragile(3000)
    result = graphq.quantize(proto, samples(proto, 16), mode="weights")
    assert result.report.float_layers == {"l3": FELL_BACK}


def test_a_model_that_bears_no_quantized_layer_is_written_as_it_is():
    weight = random_weight((32, 32), 9)
    proto = build("(float[N,32] x) => (float[N,32] y) { y = MatMul(x, W) }", W=weight - weight.mean(0))
    data = samples(
        proto, 16, x=lambda random, shape: random.normal(size=shape) + random.normal(0, 1e4, (shape[0], 1))
    )
    result = graphq.quantize(proto, data)
    assert result.model.to_onnx().graph.initializer == proto.graph.initializer
    assert "Nothing was quantized" in result.report.warnings[0]
