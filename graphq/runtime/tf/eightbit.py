"""The quantized operators. Each gives three results: the integers, and the two ends of their range."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graphq.dialects.tf import QINT32, QUINT8
from graphq.ir import Array
from graphq.numerics.fake_quant import fake_quant
from graphq.numerics.tf_eightbit import BATCH_NORM_REACH, Range, round_half_away
from graphq.runtime.tf.layers import avg_pool, conv2d, global_batch_norm, matmul, max_pool

_UNITS = 2**31
"""To either side of zero, in a 32-bit result."""

_BIAS_ADD_HEADROOM = 2**17


def _check_coding(dtype: np.dtype[Any], mode: str, axis: int) -> None:
    if dtype not in (QUINT8, QINT32) or mode == "SCALED" or axis != -1:
        raise NotImplementedError(
            "only quint8 values with one range, MIN_FIRST or MIN_COMBINED, are supported"
        )


def _quantize(x: Array, low: Array, high: Array, *, T: Any, mode: str, axis: int, **attrs: Any) -> list[Any]:
    _check_coding(np.dtype(T), mode, axis)
    if high < low:
        raise ValueError(f"the range from {low} to {high} is reversed")
    span = Range.of(low, high).widened(attrs["ensure_minimum_range"])
    return [span.quantize(x, mode), *span]


def _dequantize(quantized: Array, low: Array, high: Array, *, mode: str, axis: int, **_: Any) -> Array:
    _check_coding(quantized.dtype, mode, axis)
    return Range.of(low, high).dequantize(quantized, mode)


def _requantization_range(quantized: Array, low: Array, high: Array) -> list[Any]:
    values = Range.of(low, high).dequantize(quantized)
    return [values.min(initial=0), values.max() if values.size else values.dtype.type(0)]


def _requantize(quantized: Array, low: Array, high: Array, *ends: Array, **_: Any) -> list[Any]:
    wanted = Range.of(*ends)
    if wanted.low > 0 or wanted.high < wanted.low:
        raise ValueError(f"the range from {wanted.low} to {wanted.high} must start at or below zero")
    return [wanted.quantize(Range.of(low, high).dequantize(quantized), "MIN_COMBINED"), *wanted]


def _wide(units: Array, reach: float) -> list[Any]:
    return [units.astype(np.int64).astype(np.int32), *Range.of(-reach, reach)]


def _product(multiply: Callable[..., Array]) -> Callable[..., list[Any]]:
    def kernel(a: Array, b: Array, *ends: Array, **attrs: Any) -> list[Any]:
        first, second = Range.of(*ends[:2]), Range.of(*ends[2:])
        if min(first.step, second.step) <= 0:
            raise ValueError("the range of an operand is empty")
        # Float64 holds these sums exactly, and NumPy multiplies it far faster than integers.
        sums = multiply(a - np.float64(first.zero_point), b - np.float64(second.zero_point), **attrs)
        return _wide(sums, first.step * second.step * _UNITS)

    return kernel


def _spread(values: Array, reach: float) -> list[Any]:
    return _wide(round_half_away(values * (_UNITS / reach if reach else 0.0)), reach)


def _bias_add(x: Array, bias: Array, *ends: Array, **_: Any) -> list[Any]:
    sums = Range.of(*ends[:2]).dequantize(x) + Range.of(*ends[2:]).dequantize(bias)
    return _spread(sums, float(np.abs(ends).max()) * _BIAS_ADD_HEADROOM)


def _batch_norm(*operands: Array, **attrs: Any) -> list[Any]:
    floats = [Range.of(*operands[at + 1 : at + 3]).dequantize(operands[at]) for at in range(0, 15, 3)]
    return _spread(global_batch_norm(*floats, **attrs), BATCH_NORM_REACH)


def _clipped(ceiling: float) -> Callable[..., list[Any]]:
    def kernel(quantized: Array, low: Array, high: Array, **_: Any) -> list[Any]:
        return [
            np.clip(quantized, *Range.of(low, high).quantize(np.array([0, ceiling], np.float32))),
            low,
            high,
        ]

    return kernel


def _avg_pool(quantized: Array, low: Array, high: Array, **attrs: Any) -> list[Any]:
    return [avg_pool(quantized.astype(np.float64), **attrs).astype(np.uint8), low, high]


def _concat(axis: Array, *operands: Array) -> list[Any]:
    count = len(operands) // 3
    parts, lows, highs = (operands[at : at + count] for at in range(0, 3 * count, count))
    joint = Range.of(np.min(lows, initial=0), np.max(highs))
    recoded = [
        quantized if span == joint else joint.quantize(span.dequantize(quantized))
        for quantized, span in zip(parts, map(Range.of, lows, highs), strict=True)
    ]
    return [np.concatenate(recoded, int(axis)), *joint]


def _fake_quant(x: Array, *ends: Array, num_bits: int, narrow_range: bool, **attrs: float) -> Array:
    low, high = ends or (attrs["min"], attrs["max"])
    return fake_quant(x, low, high, num_bits, narrow_range)


KERNELS: dict[str, Callable[..., Any]] = {
    "Dequantize": _dequantize,
    "FakeQuantWithMinMaxArgs": _fake_quant,
    "FakeQuantWithMinMaxVars": _fake_quant,
    "FakeQuantWithMinMaxVarsPerChannel": _fake_quant,
    "QuantizeV2": _quantize,
    "QuantizedAvgPool": _avg_pool,
    "QuantizedBatchNormWithGlobalNormalization": _batch_norm,
    "QuantizedBiasAdd": _bias_add,
    "QuantizedConcat": _concat,
    "QuantizedConv2D": _product(conv2d),
    "QuantizedMatMul": _product(matmul),
    "QuantizedMaxPool": lambda quantized, low, high, **attrs: [max_pool(quantized, **attrs), low, high],
    "QuantizedRelu": _clipped(np.inf),
    "QuantizedRelu6": _clipped(6),
    "QuantizedReshape": lambda quantized, shape, low, high: [quantized.reshape(shape.ravel()), low, high],
    "RequantizationRange": _requantization_range,
    "Requantize": _requantize,
}
