import numpy as np
import pytest
from hypothesis import given, settings, strategies as st
from hypothesis.extra.numpy import arrays

from graphq import GraphqError
from graphq.formats.tfjs import dequantize_weights, map_layers_to_quantization_dtype, quantize_weights

RANGES = [(-3, -1), (-3, 0), (-3, 3), (0, 3), (1, 3)]
AFFINE = [np.uint8, np.uint16]


def test_a_constant_array_decodes_exactly():
    ones = np.ones(5, np.float32)
    quantized, metadata = quantize_weights(ones, np.uint8)
    assert (quantized.dtype, quantized.tolist(), metadata) == (np.uint8, [0] * 5, {"min": 1.0, "scale": 1.0})
    np.testing.assert_array_equal(dequantize_weights(quantized, metadata), ones, strict=True)


def test_float16_is_a_cast_without_metadata():
    ones = np.ones(5, np.float32)
    quantized, metadata = quantize_weights(ones, np.float16)
    assert (quantized.dtype, metadata) == (np.float16, {})
    np.testing.assert_array_equal(dequantize_weights(quantized, metadata), ones, strict=True)


def test_floats_are_not_rounded_to_integers():
    data = np.float32([-0.29098126, -0.24776903, -0.27248842, 0.23848203])
    quantized, metadata = quantize_weights(data, np.uint16)
    assert quantized.tolist() == [0, 5349, 2289, 65535]
    np.testing.assert_allclose(dequantize_weights(quantized, metadata), data, rtol=0, atol=1.5e-5)


def test_the_range_moves_to_make_zero_representable():
    quantized, metadata = quantize_weights(np.float32([0, -0.1, 1.2]), "uint8")
    assert quantized.tolist() == [20, 0, 255]
    assert metadata == pytest.approx({"min": -0.10196078817, "scale": 0.00509803940852}, rel=1e-10)


@pytest.mark.parametrize("packed", AFFINE)
@pytest.mark.parametrize("original", [np.float32, np.int32])
@pytest.mark.parametrize(("low", "high"), RANGES)
def test_small_integers_survive(low, high, original, packed):
    data = np.arange(low, high + 1, dtype=original)
    quantized, metadata = quantize_weights(data, packed)
    assert quantized.dtype == packed
    assert metadata["scale"] == pytest.approx((high - low) / np.iinfo(packed).max, abs=1e-12)
    exact = original is np.int32 or 0 in (low, high)
    decoded = dequantize_weights(quantized, metadata, original)
    np.testing.assert_allclose(decoded, data, rtol=0, atol=0 if exact else 0.015, strict=True)
    if low <= 0 <= high:
        zero = np.array(round(-metadata["min"] / metadata["scale"]), packed)
        assert dequantize_weights(zero, metadata, original) == 0


@settings(max_examples=60)
@given(
    arrays(np.float32, st.integers(1, 9), elements=st.floats(-(2.0**100), 2.0**100, width=32)),
    st.sampled_from(AFFINE),
)
def test_no_value_moves_by_more_than_half_a_step(data, packed):
    quantized, metadata = quantize_weights(data, packed)
    error = np.abs(dequantize_weights(quantized, metadata, np.float64) - data)
    assert error.max() <= metadata["scale"] * 0.500001 + np.abs(data).max() * 1e-15


@pytest.mark.parametrize(
    ("data", "packed", "message"),
    [
        (np.array([]), bool, "not bool"),
        (np.float32([1]), "int3", "not int3"),
        (np.int32([1]), np.float16, "only float32"),
        (np.float32([]), np.uint8, "empty"),
        (np.float32([1, np.nan]), np.uint8, "NaN"),
        (np.float32([1, np.nan]), np.float16, "NaN"),
        (np.float32([1, -np.inf]), np.uint16, "infinity"),
        (np.float32([1, 1e5]), np.float16, "100000 overflows float16"),
        (np.complex64([1j]), np.uint8, "real numbers"),
    ],
)
def test_quantizing_refuses(data, packed, message):
    with pytest.raises(ValueError, match=message) as refusal:
        quantize_weights(data, packed)
    assert isinstance(refusal.value, GraphqError)


@pytest.mark.parametrize(
    ("quantized", "metadata", "original", "message"),
    [
        (np.uint8([1]), {"scale": 1}, np.float32, "'min'"),
        (np.uint16([1]), {"min": 0}, np.float32, "'scale'"),
        (np.uint8([1]), {"min": np.nan, "scale": 1}, np.float32, "finite"),
        (np.int8([1]), {"min": 0, "scale": 1}, np.float32, "not int8"),
        (np.float16([1]), {}, np.int32, "only to float32"),
    ],
)
def test_decoding_refuses(quantized, metadata, original, message):
    with pytest.raises(ValueError, match=message):
        dequantize_weights(quantized, metadata, original)


@pytest.mark.parametrize(
    ("type_map", "expected"),
    [
        (None, {}),
        ({"uint8": "*/kernel"}, {"a/kernel": np.uint8, "b/kernel": np.uint8}),
        ({"uint16": ["a/*", "a/bias"]}, {"a/kernel": np.uint16, "a/bias": np.uint16}),
        (
            {"float16": True, "uint8": "a/*"},
            {"a/kernel": np.uint8, "a/bias": np.uint8, "b/kernel": np.float16},
        ),
        ({"uint8": False, "uint16": "b*"}, {"b/kernel": np.uint16}),
    ],
)
def test_type_map(type_map, expected):
    assert map_layers_to_quantization_dtype(["a/kernel", "a/bias", "b/kernel"], type_map) == expected


@pytest.mark.parametrize(
    ("type_map", "message"),
    [
        ({"uint8": True, "float16": True}, "only one type"),
        ({"uint8": "a*", "float16": "*b"}, "'ab' matches the patterns of both"),
        ({"int8": True}, "not int8"),
        ({"uint8": 3}, "not 3"),
        (np.uint8, "is a dict"),
    ],
)
def test_type_map_refuses(type_map, message):
    with pytest.raises(ValueError, match=message):
        map_layers_to_quantization_dtype(["ab"], type_map)


def test_a_shifted_range_never_leaves_its_type():
    ends = np.int32([-(2**31), 2**31 - 1])
    decoded = dequantize_weights(*quantize_weights(ends, np.uint8), np.int32)
    np.testing.assert_allclose(decoded, ends, rtol=1 / 250)
    with pytest.raises(GraphqError, match="overflows float32"):
        quantize_weights(np.float32([-3.4e38, 3.4028e38]), np.uint8)
    mask = np.float32([np.finfo(np.float32).min, 0])
    np.testing.assert_array_equal(dequantize_weights(*quantize_weights(mask, np.uint8)), mask)


def test_quantized_values_without_metadata_are_refused():
    with pytest.raises(ValueError, match="'min'"):
        dequantize_weights(np.uint8([1]), None)
