import numpy as np
import onnx
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays
from onnx.reference import ReferenceEvaluator

from graphq.numerics import QParams, sqnr
from graphq.numerics.saturation import can_saturate, without_saturation

TYPES = st.sampled_from([np.uint8, np.int8, np.uint16, np.int16])
MATRICES = arrays(np.float32, (4, 6), elements=st.floats(-100, 100, width=32))


def reference(op, x, qparams):
    node = onnx.helper.make_node(op, ["x", "s", "z"], ["y"], axis=qparams.axis or 0)
    return ReferenceEvaluator(node).run(None, {"x": x, "s": qparams.scale, "z": qparams.zero_point})[0]


@settings(max_examples=40)
@given(MATRICES, TYPES, st.booleans(), st.sampled_from([None, 0, 1]))
def test_the_arithmetic_is_onnx_s(x, dtype, symmetric, axis):
    others = None if axis is None else 1 - axis
    qparams = QParams.from_range(x.min(others) / 2, x.max(others), dtype, symmetric=symmetric, axis=axis)
    integers = qparams.quantize(x)
    np.testing.assert_array_equal(integers, reference("QuantizeLinear", x, qparams))
    np.testing.assert_array_equal(
        qparams.dequantize(integers), reference("DequantizeLinear", integers, qparams)
    )
    assert not qparams.snap(np.zeros_like(x)).any()


def test_ties_go_to_even():
    qparams = QParams(np.array(1, np.float32), np.array(0, np.int8))
    assert qparams.quantize(np.float32([-1.5, -0.5, 0.5, 1.5, 2.5, 300])).tolist() == [-2, 0, 0, 2, 2, 127]


@pytest.mark.parametrize(
    ("integers", "floats", "holds"), [("int8", "float16", True), ("int16", "float16", False)]
)
def test_round_trips(integers, floats, holds):
    qparams = QParams(np.array(0.013, floats), np.array(3, integers))
    every = np.arange(np.iinfo(integers).min, np.iinfo(integers).max + 1).astype(integers)
    assert qparams.round_trips == holds == np.array_equal(qparams.quantize(qparams.dequantize(every)), every)


@settings(max_examples=40)
@given(arrays(np.int8, (5, 3), elements=st.integers(-127, 127)))
def test_no_pair_of_products_leaves_16_bits(integers):
    def overflows(integers):
        pairs = integers[:4].astype(int).reshape(2, 2, 3)
        sums = np.array([255 * np.maximum(pairs, 0).sum(1), 255 * np.minimum(pairs, 0).sum(1)])
        return (sums != sums.astype(np.int16)).any()

    assert can_saturate(integers, 0) == overflows(integers)
    assert not overflows(without_saturation(integers, 0))
    assert overflows(integers) or np.array_equal(without_saturation(integers, 0), integers)


def test_sqnr():
    expected = np.float32([3, 4, np.inf])
    assert sqnr(expected, np.float32([3, 4.5, np.inf])) == pytest.approx(20)
    assert (sqnr(expected, expected), sqnr(expected, np.float32([np.nan, 4, 0]))) == (np.inf, -np.inf)
