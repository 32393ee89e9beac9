import numpy as np
import pytest

from graphq.passes.qdq import remove_requantize
from tests.passes.qdq.models import declines, model, ops, qparams, rewritten

X = "float[8,64] x"
LIMITS = {"low": np.float32(0), "high": np.float32(2.55), "inside": np.float32(0.4)}


def two_pairs(first, second, inputs=X):
    return model(inputs, "a = Q(x, f) b = DQ(a, f) c = Q(b, s) y = DQ(c, s)", 21, **first, **second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (qparams("f", 0.01, 3), qparams("s", 0.01, 3)),
        (qparams("f", 0.01, 128), qparams("s", 0.01, 0, np.int8)),
        (qparams("f", 0.01, 0, np.int16), qparams("s", 0.01, 7)),
    ],
)
def test_a_pair_that_changes_no_value_goes(first, second):
    assert ops(rewritten(remove_requantize(), two_pairs(first, second))) == "Q DQ"


@pytest.mark.parametrize("second", [qparams("s", 0.01, 128), qparams("s", 0.02, 0), qparams("s", 0.005, 0)])
def test_a_pair_that_clips_or_rounds_stays(second):
    assert declines(remove_requantize(), two_pairs(qparams("f", 0.01, 0), second))


def test_levels_that_float16_cannot_hold_are_really_requantized():
    first, second = (qparams(name, 0.01, 0, np.int16, np.float16) for name in "fs")
    assert declines(remove_requantize(), two_pairs(first, second, "float16[8] x"))


@pytest.mark.parametrize("clamp", ["Relu({})", "Clip({}, low, high)", 'Clip({}, "", high)'])
@pytest.mark.parametrize("zero", [qparams("g", 0.009, 0), qparams("g", 0.009, -128, np.int8)])
def test_a_clamp_beyond_the_range_goes_on_either_side(clamp, zero):
    body = f"a = {clamp.format('x')} q = Q(a, g) d = DQ(q, g) y = {clamp.format('d')}"
    assert ops(rewritten(remove_requantize(), model(X, body, **zero, **LIMITS))) == "Q DQ"


@pytest.mark.parametrize(
    ("clamp", "quantizer"),
    [
        ("Relu({})", qparams("g", 0.01, 1)),
        ("Clip({}, inside, high)", qparams("g", 0.009)),
        ("Clip({}, low, high)", qparams("g", 0.011)),
        ("Clip({}, low, limit)", qparams("g", 0.001)),
        ("Relu({})", qparams("g", np.full(64, 0.01), np.arange(64) == 63)),
    ],
)
def test_a_clamp_inside_the_range_stays_on_either_side(clamp, quantizer):
    body = f"a = {clamp.format('x')} q = Q(a, g) d = DQ(q, g) y = {clamp.format('d')}"
    assert declines(remove_requantize(), model(f"{X}, float limit", body, **quantizer, **LIMITS))


def test_limits_are_attributes_in_opset_10():
    def clipped(high):
        return model(X, f"a = Clip<min=0.0, max={high}>(x) y = Q(a, g)", 10, **qparams("g", 0.01))

    assert ops(rewritten(remove_requantize(), clipped(6.0))) == "Q"
    assert declines(remove_requantize(), clipped(2.0))
